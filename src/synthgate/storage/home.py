"""The data folder, which holds the ledger, the key and kept models; and the names of files."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from platformdirs import user_data_path

from synthgate.errors import InputError

# In a data folder.
KEY_FILE = "signing-key.pem"
LEDGER_FILE = "ledger.sqlite"
MODELS_FOLDER = "models"
RUNS_FOLDER = "runs"
REAL_TABLES_FILE = "real-tables-v1"
# In a release.
DATA_STEM = "synthetic"
MANIFEST_FILE = "manifest.synth.json"
REPORT_FILE = "report.html"
RECIPIENT_FILE = "README.html"
DICTIONARY_FILE = "dictionary.json"
MODEL_FILE = "model.synthgate"
ATTESTATION_FILE = "attestation.dsse.json"


PathLike = str | os.PathLike[str]


def name_in_release(path: Path) -> str:
    """Related tables lie in a folder of their own."""
    return f"{DATA_STEM}/{path.name}" if path.parent.name == DATA_STEM else path.name


def data_path(home: PathLike | None = None) -> Path:
    """The folder of the ledger, the key and kept models: `home`, SYNTHGATE_HOME or the user's."""
    if named := home or os.environ.get("SYNTHGATE_HOME"):
        return Path(named)
    # With no home to be found, platformdirs raises, or in older versions leaves the ~ in place.
    with suppress(RuntimeError):
        if (default := user_data_path("synthgate", False)).is_absolute():
            return default
    raise InputError("This user has no home folder: set SYNTHGATE_HOME to a folder for the ledger.")


def data_paths(home: PathLike | None) -> set[Path]:
    """The run's data folder and the user's usual one, if there are any."""
    paths = set()
    for each in (home, None):
        with suppress(InputError):
            paths.add(data_path(each))
    return paths


def data_folder(home: PathLike | None = None) -> Path:
    """`data_path`, made if it is not there."""
    folder = data_path(home)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _unusable(folder, error) from error
    return folder


def record_real_tables(tables: Iterable[object], home: PathLike | None = None) -> None:
    """Note where real tables are, so that no later output replaces one.

    A model cannot hold their paths, since it may be published.
    """
    named = (table for table in tables if isinstance(table, str | os.PathLike))
    # A server's URL names no file, and may hold a password.
    paths = {Path(table).resolve() for table in named if os.path.exists(table)}  # noqa: PTH110
    if not (new := paths - real_tables(data_path(home))):
        return
    folder = data_folder(home)
    try:
        with open(folder / REAL_TABLES_FILE, "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(b"".join(b"\0" + os.fsencode(path) for path in new))
    except OSError as error:
        raise _unusable(folder, error) from error


def real_tables(folder: Path) -> set[Path]:
    """The files and folders that `record_real_tables` has noted in a data folder."""
    try:
        listed = (folder / REAL_TABLES_FILE).read_bytes()
    except OSError:  # a user who cannot reach the data folder has recorded nothing in it
        return set()
    return {Path(os.fsdecode(path)) for path in listed.split(b"\0") if path}


def _unusable(folder: Path, error: OSError) -> InputError:
    reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
    return InputError(
        f"Cannot use {folder} as the data folder: {reason}. It must be a folder that you "
        "can read and write; SYNTHGATE_HOME says where it is."
    )
