"""A throwaway PostgreSQL server on the loopback address, from the programs on this machine."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "s3cret-w0rd"


def programs():
    """Debian keeps them off the PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(each).parent for each in found if each), None)


@contextmanager
def server():
    """Gives its URL, without a database. It refuses to run as root."""
    assert programs(), "PostgreSQL's server is not installed"
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name, socket.socket() as probe:
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *options):
            command = [programs() / program, "-D", folder / "data", *options]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        login = ("-U", "steward", "-A", "scram-sha-256", "--pwfile", folder / "password")
        run("initdb", "--no-sync", "--no-locale", "-E", "UTF8", *login)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        settings = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c timezone=Asia/Tokyo"
        run("pg_ctl", "-l", folder / "log", "-o", settings, "start")
        try:
            yield f"postgresql://steward:{PASSWORD}@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
