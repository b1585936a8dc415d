"""Parquet files, folders of them, and the same Arrow types in memory."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import synthgate as sg
from synthgate.data import source
from synthgate.discovery.types.exact import read_table
from synthgate.errors import InputError
from synthgate.io.arrow import EXTENSION_NAME, PARQUET_INTERVAL, from_arrow
from synthgate.io.reading import open_table


def save(path, cells, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": cells}), path, **options)
    return path


def test_int96_timestamps_reach_the_ends_of_the_calendar(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "PARTITION_CELLS", 10)
    moments = [datetime(9999, 12, 31), datetime(1, 1, 1), None, datetime(2030, 1, 2, 3, 4, 5, 6)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False, "row_group_size": 1}
    path = save(tmp_path / "t.parquet", pa.array(moments), **options)
    assert len(open_table(path).partitions) == 2
    assert read_table(path)["x"].to_list() == moments


INDIA = datetime(2030, 1, 2, tzinfo=timezone(timedelta(hours=5, minutes=30)))
KEY = "123e4567-e89b-12d3-a456-426614174000"
CASES = {
    "offset": (pa.array([INDIA, None]), INDIA),
    "odd offset": (pa.array([INDIA, None], pa.timestamp("us", "-03:30")), INDIA),
    "uuid": (pa.array([UUID(KEY).bytes, None], pa.uuid()), KEY),
    "json": (pa.array(["{}", None], pa.json_()), "{}"),
    "flag": (pa.array([1, None], pa.bool8()), True),
    "day": (pa.array(pd.array(["2030-01-02", None], "period[D]")), date(2030, 1, 2)),
    "quarter": (pa.array(pd.array(["1969Q3", None], "period[Q]")), "1969Q3"),
    "interval": (pa.array(pd.array([pd.Interval(2, 5), None], "interval[float]")), "(2.0, 5.0]"),
    "wide decimal": (pa.array([Decimal("1.5"), None], pa.decimal256(76, 38)), 1.5),
    "half": (pa.array(np.array([1.5, np.nan], "f2")), 1.5),
    "seconds": (pa.array([5, 2**61], pa.duration("s")), timedelta(seconds=5)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_type_is_read_alike_from_a_file_and_from_memory(tmp_path, case):
    cells, value = CASES[case]
    table = pa.table({"x": cells})
    path = save(tmp_path / "t.parquet", cells)
    for given in (path, table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert read_table(given)["x"].to_list() == [value, None]


def test_a_local_midnight_stays_one(tmp_path):
    assert read_table(save(tmp_path / "t.parquet", pa.array([INDIA])))["x"].dt.hour()[0] == 0


@pytest.mark.filterwarnings("ignore:.*(BDay|PeriodDtype):FutureWarning")
@pytest.mark.parametrize("freq", ["Y", "Q-MAR", "M", "W", "W-WED", "B", "D", "2D", "h", "min", "s"])
def test_periods_agree_with_pandas(freq):
    periods = pd.Series(pd.period_range("1969-12-20", periods=20, freq=freq))
    expected = [str(period).partition("/")[0] for period in periods]
    assert open_table(periods.to_frame("x")).collect()["x"].to_list() == expected


def test_periods_are_read_where_pandas_is_not_loaded_and_from_polars(tmp_path):
    path = save(tmp_path / "t.parquet", CASES["quarter"][0])
    script = "import sys, synthgate; print(synthgate.read_table(sys.argv[1])['x'][0])"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "1969Q3\n"
    assert read_table(pl.read_parquet(path))["x"][0] == "1969Q3"


def test_intervals_of_time_are_durations():
    expected = [timedelta(days=32, milliseconds=3), None]
    spans = pa.array([(1, 2, 3_000_000), None], pa.month_day_nano_interval())
    assert read_table(pa.table({"x": spans}))["x"].to_list() == expected
    stored = pa.array([np.array([1, 2, 3], "<u4").tobytes(), None], pa.binary(12))
    field = pa.field("x", stored.type, metadata={EXTENSION_NAME: PARQUET_INTERVAL})
    assert from_arrow(field, stored).to_list() == expected


def test_a_numpy_moment_does_not_wrap_around():
    moments = read_table(np.array([2**61, 5], "M8[s]")).to_series()
    assert moments.to_list() == [None, datetime(1970, 1, 1, 0, 0, 5)]


@pytest.mark.parametrize("unit", ["row", "at"])
def test_moments_off_the_calendar_do_not_stop_a_fit(tmp_path, unit):
    def column(kind, step, bits=64):
        ticks = [*range(0, 2_000 * step, step), 2 ** (bits - 1) - 1, -(2 ** (bits - 1))]
        return pa.array(ticks, kind)

    table = {
        "at": column(pa.timestamp("us", "Europe/Paris"), 10**9),
        "day": column(pa.date32(), 1, 32),
        "clock": column(pa.time64("us"), 10**6),
        "took": column(pa.duration("ms"), 10**3),
    }
    pq.write_table(pa.table(table), path := tmp_path / "t.parquet")
    assert read_table(path)[-2:].null_count().row(0) == (2, 2, 2, 2)
    spec = {} if unit == "row" else {"drop": [unit], "privacy": {"drop_rows_without_unit": True}}
    rows = sg.fit(path, spec=spec, unit=unit).sample(50)
    assert abs(rows["day"].median() - datetime(1972, 9, 27)) < timedelta(days=1_000)


def test_an_index_that_repeats_is_not_lost_from_a_strict_reading():
    table = pd.DataFrame({"patient": [1, 1, 2], "dose": [3, 9, 5]}).set_index("patient")
    with pytest.raises(InputError, match=r"'patient' repeats.*reset_index"):
        open_table(table, strict=True)
    assert open_table(table.reset_index(), strict=True).names == ["patient", "dose"]


def test_every_file_of_a_folder_is_read_once_whatever_its_name(tmp_path):
    folder = tmp_path / "table"
    for number, name in enumerate(["000000_0", "000001_0.snappy", "a/b.parquet", "../far/c"]):
        save(folder / name, [number])
    (folder / "linked").symlink_to(tmp_path / "far")
    (folder / "latest").symlink_to(folder / "a")
    for other in ("_SUCCESS", "000002_0"):
        (folder / other).touch()
    for other in (".000000_0.crc", "README.md", "_metadata", "schema.json"):
        (folder / other).write_text("about")
    assert read_table(folder)["x"].to_list() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "name",
    ["more.csv", "000001_0", "_more.parquet", "_temporary/0.parquet", "part-1.json", "a.html"],
)
def test_a_file_that_may_hold_rows_is_not_passed_over(tmp_path, name):
    save(tmp_path / "000000_0", [1])
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("x\n2\n")
    with pytest.raises(InputError, match=f"{name}.*move it out"):
        read_table(tmp_path)


def test_a_subfolder_that_cannot_be_listed_is_refused(tmp_path, not_root):
    save(tmp_path / "a" / "0.parquet", [1])
    save(tmp_path / "b" / "0.parquet", [2]).parent.chmod(0)
    try:
        with pytest.raises(InputError, match="b: Permission denied"):
            read_table(tmp_path)
    finally:
        (tmp_path / "b").chmod(0o700)


def test_an_empty_path_is_not_the_current_folder():
    with pytest.raises(InputError, match="path of the table is empty"):
        read_table("")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((1, pa.int32()), (2**40, pa.int64())),
        ((-1, pa.int8()), (2**64 - 1, pa.uint64())),
        ((1, pa.int64()), (1.5, pa.float64())),
        ((0.1, pa.float32()), (0.2, pa.float64())),
        ((Decimal("123.4"), pa.decimal128(4, 1)), (Decimal("0.125"), pa.decimal128(3, 3))),
        (("a", pa.dictionary(pa.int8(), pa.string())), ("b", pa.string())),
        ((None, pa.null()), (1, pa.int8())),
        ((datetime(9999, 12, 31), pa.timestamp("ms")), (datetime(2030, 1, 1), pa.timestamp("ns"))),
        ((INDIA, pa.timestamp("us", "+05:30")), (INDIA.astimezone(UTC), pa.timestamp("us", "UTC"))),
    ],
)
def test_like_types_are_widened(tmp_path, first, second):
    for number, (value, kind) in enumerate([first, second, first]):
        save(tmp_path / f"{number}.parquet", pa.array([value], kind))
    assert read_table(tmp_path)["x"].to_list() == [first[0], second[0], first[0]]


def test_zoned_and_unzoned_times_are_not_mixed(tmp_path):
    save(tmp_path / "0.parquet", [INDIA])
    save(tmp_path / "1.parquet", [datetime(2030, 1, 1)])
    with pytest.raises(InputError, match="disagree on column 'x'"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_no_part_of_a_table_with_a_log_is_read(tmp_path, log, kind):
    table = tmp_path / "table"
    file = save(table / "data" / "year=2030" / "0.parquet", [1])
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    for given in (tmp_path, table, file.parent, file):
        with pytest.raises(InputError, match=f"{kind} table.*deleted"):
            read_table(given)
    assert read_table(file.rename(tmp_path / "copy.parquet")).height == 1
