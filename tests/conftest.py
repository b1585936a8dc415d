import pytest

from synthgate.discovery.types.exact import read_table
from tests.unprivileged import without_privileges

pytest_plugins = ["tests.seeded_noise"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets its own ledger and key."""
    folder = tmp_path / "synthgate-home"
    monkeypatch.setenv("SYNTHGATE_HOME", str(folder))
    return folder


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty folder, and gives its status, output and messages."""
    from synthgate.cli.main import main

    work = tmp_path / "work"
    work.mkdir()
    monkeypatch.chdir(work)

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def not_root():
    """File permissions bind the test and its subprocesses, even if the tests are run as root."""
    with without_privileges():
        yield


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def column(saved):
    """The values that cells are read as, beside a second column."""

    def read(cells, separator=",", **spec):
        lines = [f"x{separator}k", *(f'"{cell}"{separator}a' for cell in cells)]
        return read_table(saved("\n".join(lines)), spec)["x"]

    return read
