import os

import polars as pl
import pytest
from distributed import Client, LocalCluster

import synthgate as sg
from synthgate.errors import InputError
from synthgate.io import cluster as clusters
from synthgate.io.reading import open_table
from synthgate.privacy import units
from synthgate.workflow.payment import Charge
from tests.support import people

# Even with no dashboard, a scheduler serves HTTP, by default on one fixed port.
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


def test_a_worker_killed_mid_release_spends_once_and_loses_no_row(tmp_path, monkeypatch):
    folder, by_unit = tmp_path / "real", units.by_unit
    folder.mkdir()
    real = people(30_000).with_row_index("order_id")
    for number, part in enumerate(real.iter_slices(5_000)):
        part.write_parquet(folder / f"{number}.parquet")

    def log(frame, number):
        """Each load after the spend notes its rows. The first of partition 3 kills its worker."""
        if (tmp_path / "paid").exists():
            frame["order_id"].to_frame().write_parquet(tmp_path / f"{os.urandom(8).hex()}.log")
            if number == 3 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
        return frame

    def paid(*arguments):
        (tmp_path / "paid").touch()
        return pay(*arguments)

    pay = Charge.pay
    monkeypatch.setattr(Charge, "pay", paid)
    monkeypatch.setattr(units, "by_unit", lambda *a: by_unit(*a).map(lambda rows: rows.map(log)))
    options = LOOPBACK | {"threads_per_worker": 1}
    with LocalCluster(2, local_directory=tmp_path, **options) as cluster, Client(cluster) as client:
        release = sg.release(folder, tmp_path / "out", scheduler=client)

    assert (tmp_path / "died").exists()
    assert pl.read_parquet(tmp_path / "*.log")["order_id"].n_unique() == 30_000
    assert release.metrics["tv"].n_eff == pytest.approx(30_000, abs=300)
    assert sg.verify(release.folder)
    assert [entry.epsilon for entry in sg.Ledger().standings()[0].history] == [3]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A scheduler on the loopback address with no workers yet, and a client of short patience."""
    for name in ("_POLL_SECONDS", "_FIRST_WORKER_SECONDS", "_LOST_WORKERS_SECONDS"):
        monkeypatch.setattr(clusters, name, 0.2)
    options = LOOPBACK | {"protocol": "tcp"}
    with LocalCluster(
        n_workers=0, threads_per_worker=1, processes=False, local_directory=tmp_path, **options
    ) as started:
        yield started


def with_a_worker(cluster):
    cluster.scale(1)
    cluster.wait_for_workers(1)
    return cluster.scheduler_address


def test_a_scheduler_with_no_workers_is_refused_before_the_spend(cli, cluster, home):
    people(3_000).write_csv("real.csv")
    status, _, message = cli("fit", "real.csv", "-o", "m", "--scheduler", cluster.scheduler_address)
    assert (status, home.exists()) == (2, False)
    assert "no workers; waiting" in message
    assert "dask worker" in message.splitlines()[-1]


@pytest.mark.parametrize(("lost", "cause"), [("workers", "no workers left"), ("all", "failed")])
def test_a_cluster_that_vanishes_stops_the_run(cluster, lost, cause):
    table = open_table(people(10), scheduler=with_a_worker(cluster))
    assert table.summarise(len) == 10
    if lost == "all":
        cluster.close()
    else:
        cluster.scale(0)
        cluster.sync(cluster._correct_state)
    with pytest.raises(InputError, match=cause):
        table.summarise(len)


def test_the_run_says_once_that_rows_in_memory_pass_through_the_scheduler(
    cluster, tmp_path, caplog
):
    address = with_a_worker(cluster)
    people(10).write_parquet(tmp_path / "real.parquet")
    for table, notes in ((tmp_path / "real.parquet", 0), (people(10), 1)):
        source = open_table(table, scheduler=address).select(["pay"])
        assert source.summarise(len) == source.summarise(len) == 10
        assert caplog.text.count("sent through the scheduler") == notes
