import numpy as np
import polars as pl
import pytest

from synthgate.cli.main import main
from synthgate.data import source
from tests.generators.fitted import fit


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(source, "PARTITION_CELLS", 5000)


def fitted(unique):
    rng = np.random.default_rng(0)
    table = {"user": range(2000), "a": rng.integers(0, 100, 2000), "b": rng.integers(0, 100, 2000)}
    return fit(pl.DataFrame(table), rules={"checks": ["a < b + 50"], "unique": [unique]})


def files(folder):
    return [pl.read_parquet(path) for path in sorted(folder.iterdir())]


@pytest.mark.parametrize("key", [["user"], ["a", "b"]], ids=str)
def test_keys_are_unique_across_the_files_of_a_folder(key, tmp_path):
    fitted(key).save(tmp_path / "model")
    options = ["--rows", "3500", "--where", "b > 9", "--seed", "1"]
    assert main(["sample", str(tmp_path / "model"), "-o", f"{tmp_path}/out/", *options]) == 0
    parts = files(tmp_path / "out")
    rows = pl.concat(parts)
    assert [part.height for part in parts] == [1000, 1000, 1000, 500]
    assert rows.n_unique(key) == rows["user"].n_unique() == 3500
    assert rows["b"].min() == 10
    assert not parts[0]["a"].equals(parts[1]["a"])


def test_a_cluster_writes_the_same_files(tmp_path):
    from distributed import Client, LocalCluster

    model = fitted(["user"])
    model.save_partitions(tmp_path / "here", 2500, seed=1)
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(local_directory=tmp_path, **options) as cluster, Client(cluster) as client:
        model.save_partitions(tmp_path / "there", 2500, seed=1, scheduler=client)
    assert pl.concat(files(tmp_path / "there")).equals(pl.concat(files(tmp_path / "here")))


def test_a_cluster_needs_a_folder(tmp_path, capsys):
    fitted(["user"]).save(model := str(tmp_path / "model"))
    assert main(["sample", model, "-o", str(tmp_path / "a.csv"), "--scheduler", "unused"]) == 2
    assert "end the output with /" in capsys.readouterr().err
