"""Partitions, caches and samples, on one machine and on a cluster."""

import gzip
import os
import weakref
from collections import Counter

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from synthgate.data import source, spooling
from synthgate.data.source import Source
from synthgate.discovery.types.exact import parse_exactly, read_table
from synthgate.errors import InputError
from synthgate.io import blocks
from synthgate.io.reading import open_table
from synthgate.io.writing import write_partitions

ROWS = 12_000
TABLE = pl.DataFrame(
    {
        "n": np.arange(ROWS),
        "note": [f'é "{n}",\nnext line' if n % 3 else "plain" for n in range(ROWS)],
        "x": np.random.default_rng(0).normal(size=ROWS),
    }
)


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 60_000)
    monkeypatch.setattr(source, "PARTITION_CELLS", 10_000)


SAVERS = {
    "t.csv": TABLE.write_csv,
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(TABLE.write_csv().encode(), 1)),
    "t.jsonl": TABLE.write_ndjson,
    "t.parquet": TABLE.write_parquet,
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_partition_loads_on_its_own_in_any_order(tmp_path, name):
    SAVERS[name](tmp_path / name)
    opened = open_table(tmp_path / name)
    assert len(opened.partitions) > 4
    backwards = [load() for load in reversed(opened.partitions)]
    assert_frame_equal(pl.concat(reversed(backwards)), opened.collect())
    assert_frame_equal(parse_exactly(opened).collect(), TABLE, check_exact=True)


def test_a_late_cell_settles_the_type_and_a_late_fault_names_its_line(tmp_path):
    path = tmp_path / "t.csv"
    path.write_bytes(("a,b\n" + "é,1\n" * 50_000 + "x,1.5\nTotal,9\n").encode("cp1252"))
    spec = {"input": {"encoding": "cp1252", "skip_footer": 1}}
    assert read_table(path, spec)[-2:].rows() == [("é", 1.0), ("x", 1.5)]
    path.write_text("a,b\n" + "x,1\n" * 50_000 + "x,1,2\n")
    with pytest.raises(InputError, match="Line 50,002"):
        read_table(path)


def test_a_folder_with_keys_in_its_names(tmp_path):
    for year, part in ((2030, TABLE[:5]), (2031, TABLE[5:9])):
        (tmp_path / f"year={year}").mkdir()
        part.write_parquet(tmp_path / f"year={year}" / "0.parquet")
    (tmp_path / "_SUCCESS").touch()
    expected = TABLE[:9].with_columns(year=pl.Series([2030] * 5 + [2031] * 4))
    assert_frame_equal(read_table(tmp_path), expected)
    TABLE[:1].cast({"n": pl.String}).write_parquet(tmp_path / "year=2031" / "1.parquet")
    with pytest.raises(InputError, match="disagree on column 'n'"):
        read_table(tmp_path)


def test_a_file_that_changes_between_passes_is_refused(tmp_path):
    TABLE.write_csv(tmp_path / "t.csv")
    opened = open_table(tmp_path / "t.csv")
    TABLE[1:].write_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match="changed"):
        opened.collect()


def test_small_tables_are_cached_and_large_ones_stream(monkeypatch):
    loads = Counter()

    def counting(frame, number):
        loads[number] += 1
        return frame

    kept = open_table(TABLE).map(counting).cached()
    assert kept.summarise(len) == kept.cached().summarise(len) == ROWS
    assert set(loads.values()) == {1}

    first = weakref.ref(kept.partitions[0])
    kept = kept.map(counting).cached()
    assert first() is None

    monkeypatch.setattr(source, "CACHE_BYTES", 200_000)
    streamed = open_table(TABLE).map(counting)
    assert streamed.cached() is streamed


def test_a_sample_is_uniform_ordered_and_repeatable():
    opened = open_table(TABLE)
    samples = [opened.sample(600, np.random.default_rng(seed))["n"] for seed in range(40)]
    assert all(s.n_unique() == 600 and s.is_sorted() for s in samples)
    assert samples[0].equals(opened.sample(600, np.random.default_rng(0))["n"])
    # 2,400 expected in each tenth, with a standard deviation of about 45.
    assert np.abs(np.bincount(pl.concat(samples) // 1_200) - 2_400).max() < 200
    assert_frame_equal(opened.sample(ROWS, np.random.default_rng(0)), TABLE)


def test_a_cluster_gives_the_local_answers_though_a_worker_dies(tmp_path):
    from distributed import Client, LocalCluster

    SAVERS["t.csv.gz"](path := tmp_path / "t.csv.gz")
    local = parse_exactly(open_table(path))

    def dying_once(frame, number):
        if number == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return frame

    def ordered_sums(frame):
        return [(frame["n"][0], frame["x"].sum())]

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, local_directory=tmp_path, **options) as cluster,
        Client(cluster) as client,
    ):
        remote = parse_exactly(open_table(path, scheduler=cluster.scheduler_address))
        assert remote.types == local.types
        assert os.getpid() not in remote.summarise(lambda _: [os.getpid()])
        assert remote.map(dying_once).summarise(ordered_sums) == local.summarise(ordered_sums)
        assert (tmp_path / "died").exists()
        assert_frame_equal(*(s.sample(50, np.random.default_rng(1)) for s in (remote, local)))

        in_memory = parse_exactly(open_table(TABLE, scheduler=client))
        (tmp_path / "out").mkdir()
        write_partitions(in_memory, tmp_path / "out", in_memory.types)
    assert_frame_equal(read_table(tmp_path / "out"), TABLE)


def test_a_text_file_that_is_read_often_is_parsed_once(saved, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200_000)
    rows = "".join(f"{n},{n % 300},{'é' * (n % 3)},\n" for n in range(15_000))
    path = saved("key,few,*,none\n" + rows)
    expected, kept = open_table(path).collect(), open_table(path, often=True)
    monkeypatch.setattr(spooling, "_free_bytes", lambda: 1_000)
    without_room = open_table(path, often=True)
    assert without_room.collect().equals(expected)
    path.unlink()
    assert len(kept.partitions) > 1
    assert kept.collect().equals(expected)
    with pytest.raises(InputError, match="Cannot read"):
        without_room.collect()


def test_rows_that_are_counted_or_left_out_are_never_transformed():
    seen = []

    def doubled(frame):
        seen.append(frame.height)
        return frame * 2

    plain = Source.of(pl.DataFrame({"x": range(1_200_000)}), {"x": None})
    source = plain.map_rows(doubled).select(["x"])
    assert (source.count(), seen) == (1_200_000, [])
    some = source.thinned(0.01, seed=3).collect()
    assert sum(seen) == some.height == pytest.approx(12_000, rel=0.05)
    assert some.equals(plain.thinned(0.01, seed=3).collect() * 2)
