import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets its own ledger and key."""
    folder = tmp_path / "synthgate-home"
    monkeypatch.setenv("SYNTHGATE_HOME", str(folder))
    return folder
