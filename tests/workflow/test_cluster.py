import os

import polars as pl
from distributed import Client, LocalCluster

import synthgate as sg
from synthgate.workflow import trial
from tests.support import people


def test_a_worker_killed_mid_release_spends_once_and_moves_no_row(tmp_path, monkeypatch):
    folder, split, sides = tmp_path / "real", trial.split, []
    folder.mkdir()
    real = people(30_000).with_row_index("order_id")
    for number, part in enumerate(real.iter_slices(5_000)):
        part.write_parquet(folder / f"{number}.parquet")

    def logged(side):
        def log(frame, number):
            """Each load notes its rows, and the first of training partition 3 kills its worker."""
            frame["order_id"].to_frame().write_parquet(
                tmp_path / f"{side}-{os.urandom(8).hex()}.log"
            )
            if (side, number) == ("training", 3) and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return frame

        return log

    def watched_split(source, coins):
        training, holdout = split(source, coins)
        return training.map(logged("training")), holdout.map(logged("holdout"))

    monkeypatch.setattr(trial, "split", watched_split)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(2, local_directory=tmp_path, **options) as cluster, Client(cluster) as client:
        release = sg.release(folder, tmp_path / "out", scheduler=client)

    for side in ("training", "holdout"):
        sides.append(set(pl.read_parquet(tmp_path / f"{side}-*.log")["order_id"]))
    assert (tmp_path / "died").exists()
    assert (len(sides[0] & sides[1]), len(sides[0] | sides[1])) == (0, 30_000)
    assert sg.verify(release.folder)
    assert [entry.epsilon for entry in sg.Ledger().standings()[0].history] == [3]
