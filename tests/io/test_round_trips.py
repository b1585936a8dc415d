"""What is written reads back the same, and is in the form of its input."""

import csv
import io
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal, assert_series_equal
from pydantic import TypeAdapter

from synthgate.column_names import with_given_names
from synthgate.data.source import Origin
from synthgate.data.types import ColumnType, to_numbers, type_of
from synthgate.discovery.types.exact import parse_exactly, parse_like, read_table
from synthgate.errors import InputError
from synthgate.io.output_frames import to_input_form
from synthgate.io.reading import open_table
from synthgate.io.writing import write_stream, write_table
from synthgate.spec.document import load_spec
from synthgate.spec.sections import ColumnName

WORDS = ["a", "=1+1", 'say "hi"', "x,y;z", "two\nlines", "NA", "007", "é", "{=A1}"]
NAMES = ["*", "^a$", "net mass (kg)", "a,b", "é", "=A1", "x", "y"]
MAKERS = [
    lambda rng, n: pl.Series(rng.integers(-(2**62), 2**62, n)),
    lambda rng, n: pl.Series(rng.integers(0, 5, n)),
    lambda rng, n: pl.Series(rng.normal(size=n) * 10.0 ** rng.integers(-12, 12)),
    lambda rng, n: pl.Series(rng.normal(size=n).round(rng.integers(1, 7))),
    lambda rng, n: pl.Series(rng.random(n) < 0.5),
    lambda rng, n: pl.Series(rng.choice(WORDS, n)),
    lambda rng, n: pl.Series(rng.integers(-719_162, 2_932_896, n), dtype=pl.Int32).cast(pl.Date),
    lambda rng, n: pl.Series(rng.integers(0, 2**31, n) * 10**6).cast(pl.Datetime("us")),
    lambda rng, n: pl.Series(rng.integers(0, 2**51, n)).cast(pl.Datetime("us", "UTC")),
    lambda rng, n: pl.Series(rng.integers(0, 2**61, n)).cast(pl.Datetime("ns")),
    lambda rng, n: pl.Series(rng.integers(1, 86_400, n) * 10**9).cast(pl.Time),
]


def random_table(rng, rows=40):
    columns = {}
    for name in rng.permutation(NAMES)[: rng.integers(2, 7)]:
        values = MAKERS[rng.integers(len(MAKERS))](rng, rows)
        columns[str(name)] = values.scatter(np.flatnonzero(rng.random(rows) < 0.3), None)
    return pl.DataFrame(columns)


def parts(table, spec=None):
    """Rows, types and origin, the last two by way of JSON as a model file holds them."""
    source = parse_exactly(open_table(table, load_spec(spec)), load_spec(spec))
    stored = TypeAdapter(tuple[dict[ColumnName, ColumnType], Origin])
    return source.collect(), *stored.validate_json(stored.dump_json((source.types, source.origin)))


@pytest.mark.parametrize("extension", [".csv", ".tsv", ".csv.gz", ".jsonl", ".parquet", ".xlsx"])
@pytest.mark.parametrize("seed", range(12))
def test_random_tables_read_back(tmp_path, seed, extension):
    frame, types, origin = parts(random_table(np.random.default_rng(seed)))
    write_table([frame[:15], frame[15:]], path := tmp_path / f"t{extension}", types, origin)
    read = read_table(path)
    frame = with_given_names(frame)
    assert read.schema == frame.schema
    for values in frame:
        before, after = values.alias(""), read[values.name].alias("")
        # A workbook has no way to mark a row of nulls, and keeps 15 digits of a float.
        if extension == ".xlsx":
            before, after = before.drop_nulls(), after.drop_nulls()
        assert_series_equal(after, before, rel_tol=1e-14 * (extension == ".xlsx"), abs_tol=0)


@pytest.mark.parametrize(
    "text",
    [
        "code;price;paid;day\n00471;1.234,50 €;Yes;31.01.2030\n51200;-2,00 €;No;01.02.2030\n",
        'n,share,at\n"$1,200",12.5%,1/13/2030 2:05 PM\n$7,3%,2/1/2030 11:00 AM\n',
        "a\tb\tc\n517.0\tTRUE\t4 Mar 2030\n\tFALSE\t23 Nov 2030\n",
        "at,t\n2031-03-09T10:00:00.250Z,09:30\n2031-03-09T10:00:01.000Z,10:00\n",
        'a,b\n0.000001,x\n"",\n',
    ],
)
def test_output_keeps_the_spelling_of_the_input(tmp_path, text):
    (tmp_path / "in.csv").write_text(text, encoding="utf-8")
    frame, types, origin = parts(tmp_path / "in.csv")
    write_stream([frame], stream := io.BytesIO(), types, origin)
    assert stream.getvalue().decode() == text


def test_dates_coded_as_integers_come_back_so():
    table = pl.DataFrame({"d": pl.Series([20280115, None], dtype=pl.Int32)})
    frame, types, origin = parts(table, {"columns": {"d": {"format": "%Y%m%d"}}})
    assert frame["d"].to_list() == [date(2028, 1, 15), None]
    assert_frame_equal(to_input_form(frame, types, origin), table)


STORED = pl.DataFrame(
    {
        "id": [7, None, 2**53 + 1],
        "rating": pl.Series([1, 2, 3], dtype=pl.UInt16),
        "mass": pl.Series([0.1, None, 2.5], dtype=pl.Float32),
        "price": pl.Series([Decimal("1.10"), None, Decimal("2.00")], dtype=pl.Decimal(9, 2)),
        "^never$": pl.Series([None] * 3, dtype=pl.Date),
        "at": pl.Series([datetime(2030, 1, 1)] * 3).dt.replace_time_zone("Asia/Kolkata"),
        "took": [timedelta(seconds=1.5), None, timedelta(days=1)],
        "job": pl.Series(["a", "b", None], dtype=pl.Categorical),
        "grade": pl.Series(["x", "y", "x"], dtype=pl.Enum(["x", "y"])),
        "ok": [True, None, False],
    }
)


def test_polars_and_arrow_come_back_as_given(tmp_path):
    assert to_input_form(*parts(STORED)).equals(STORED)
    assert to_input_form(*parts(STORED)).schema == STORED.schema
    assert to_input_form(*parts(STORED.lazy())).collect().equals(STORED)
    arrow = pa.table(
        {
            "s": ["a", None],
            "d": pa.array(["u", "v"]).dictionary_encode(),
            "t": pa.array([0, 61], pa.timestamp("s", "UTC")),
            "c": pa.array([5, None], pa.time32("s")),
            "m": pa.array([Decimal("1.5"), None], pa.decimal128(5, 1)),
            "n": pa.nulls(2),
        }
    )
    assert to_input_form(*parts(arrow)).equals(arrow)
    frame, types, origin = parts(STORED.drop("grade"))
    write_table([frame], tmp_path / "t.parquet", types, origin)
    assert pl.read_parquet(tmp_path / "t.parquet").schema == STORED.drop("grade").schema


def test_pandas_comes_back_as_given():
    table = pd.DataFrame(
        {
            0: pd.array([7, None, 2**53 + 1], dtype="Int64"),
            1: np.array([1, 2, 3], dtype="uint16"),
            2: [0.5, np.nan, 2.0],
            "flag": [True, False, True],
            "blanks": pd.Series([True, None, False], dtype=object),
            "masked": pd.array([True, None, False], dtype="boolean"),
            "text": ["a", None, "NA"],
            "digits": pd.Series(["1", "2", None], dtype=object),
            "price": [Decimal("1.10"), None, Decimal("12345678901234567.89")],
            "born": [date(1492, 8, 3), None, date(9999, 12, 31)],
            "job": pd.Categorical(["a", None, "b"]),
            "stars": pd.Categorical([1, 5, 5]),
            "at": pd.to_datetime(["2030-01-01", None, "2030-06-01"]).tz_localize("Europe/Oslo"),
            "offset": pd.to_datetime(["2030-01-01 10:00+05:30"] * 3),
            "second": np.array([0, 1, 2], dtype="datetime64[s]"),
            "took": pd.to_timedelta([1, None, 3], unit="s"),
            "month": pd.PeriodIndex(["2030-01", None, "2030-03"], freq="M"),
            "day": pd.PeriodIndex(["2030-01-05", None, "2030-03-06"], freq="D"),
            "arrow": pd.array([1, None, 3], dtype="int32[pyarrow]"),
        }
    )
    pd.testing.assert_frame_equal(to_input_form(*parts(table.set_axis([9, 9, 4]))), table)
    pd.testing.assert_series_equal(to_input_form(*parts(table[2])), table[2])
    assert open_table(table).types["blanks"] is None


@pytest.mark.parametrize(
    "array",
    [
        np.array([1.5, np.nan], dtype=np.float32),
        np.arange(6, dtype=np.uint8).reshape(3, 2),
        np.array([[1], [2]]),
        np.array(["a", "bc"]),
        np.array([[1, "a"], [2, "b"]], dtype=object),
        np.array([(1, 2.5)], dtype=[("a", "i4"), ("b", "f8")]),
    ],
)
def test_arrays_come_back_as_given(array):
    np.testing.assert_array_equal(to_input_form(*parts(array)), array, strict=True)


def test_a_level_that_no_row_has_goes_nowhere(tmp_path):
    table = pd.DataFrame({"job": pd.Categorical(["cook"], categories=["cook", "falconer"])})
    table.attrs["note"] = "falconer"
    table.to_parquet(tmp_path / "in.parquet")
    enum = pl.DataFrame({"job": pl.Series(["cook"], dtype=pl.Enum(["cook", "falconer"]))})
    for given in (table, tmp_path / "in.parquet", enum, pa.table(table)):
        frame, types, origin = parts(given)
        write_table([frame], tmp_path / "out.parquet", types, origin, force=True)
        written = pq.read_table(tmp_path / "out.parquet")
        back = pa.table(to_input_form(frame, types, origin))
        assert pa.types.is_dictionary(written.schema.field("job").type)
        assert "falconer" not in f"{types}{origin}{written}{written.schema.metadata}{back}"


def test_the_origin_does_not_tell_how_many_levels_there_are():
    few, many = (pd.DataFrame({"x": pd.Categorical(list(map(str, range(n))))}) for n in (127, 129))
    assert open_table(few).origin == open_table(many).origin
    assert open_table(pa.table(few)).origin == open_table(pa.table(many)).origin


def test_a_workbook_holds_no_formula(tmp_path):
    frame = pl.DataFrame({"=A1": ["=1+1", "{=A1}", "http://example.org"]})
    write_table([frame], tmp_path / "t.xlsx", {})
    cells = [row[0] for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active]
    assert [cell.value for cell in cells] == ["=A1", *frame["=A1"]]
    assert all(cell.data_type == "s" and not cell.hyperlink for cell in cells)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
def test_a_failed_write_leaves_nothing(tmp_path, name):
    def frames():
        yield pl.DataFrame({"a": [1]})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_table(frames(), tmp_path / name, {})
    with pytest.raises(InputError, match="which format"):
        write_table([], tmp_path / "t.docx", {})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("dtype", "lowest", "highest"),
    [
        (pl.UInt8(), 0, 255),
        (pl.Int64(), -(2**63), 2**63 - 1024),
        (pl.UInt64(), 0, 2**64 - 2048),
        (pl.Date(), date.min, date.max),
        (pl.Datetime("us"), datetime.min, datetime.max),
        (pl.Decimal(4, 2), Decimal("-99.99"), Decimal("99.99")),
        (pl.Boolean(), False, True),
    ],
)
def test_numbers_out_of_range_are_cut_to_the_type(dtype, lowest, highest):
    values = type_of(dtype).from_numbers(np.array([-1e300, np.nan, np.inf]))
    assert values.to_list() == [lowest, None, highest]


def test_timestamps_are_rounded_to_the_resolution_of_the_input():
    hours = pl.Series([1_900_000_800 * 10**9, 1_900_004_400 * 10**9]).cast(pl.Datetime("ns", "UTC"))
    column = parts(pl.DataFrame({"at": hours}))[1]["at"]
    assert column.from_numbers(to_numbers(hours) + 1_000.3).equals(hours)


class TestConformed:
    REAL = pl.DataFrame(
        {
            "Age": pl.Series([30], dtype=pl.UInt8),
            "code": ["00471"],
            "day": [date(2030, 1, 2)],
            "mass": pl.Series([0.1], dtype=pl.Float32),
        }
    )

    def conform(self, tmp_path, text):
        (tmp_path / "other.csv").write_text(text)
        return parse_like(open_table(tmp_path / "other.csv"), parts(self.REAL)[1]).collect()

    def test_order_case_spelling_and_extra_columns_do_not_matter(self, tmp_path):
        other = self.conform(tmp_path, "MASS;extra;day;code;age\n0,1;x;2 Jan 2030;00471;30.0\n")
        assert_frame_equal(other, self.REAL, check_exact=True)

    @pytest.mark.parametrize("age", [1.5, -3, 300])
    def test_no_value_is_damaged(self, tmp_path, age):
        other = self.conform(tmp_path, f"Age,code,day,mass\n{age},51200,,\n")
        assert other.row(0) == (age, "51200", None, None)
        assert other.dtypes[1:] == self.REAL.dtypes[1:]

    def test_a_declared_integer_does_not_round_the_other_table(self):
        spec = load_spec({"columns": {"Age": {"type": "integer"}}})
        other = open_table(self.REAL.with_columns(Age=1.5), spec)
        assert parse_like(other, parts(self.REAL)[1], spec).collect()["Age"][0] == 1.5

    def test_what_cannot_be_compared_is_named(self, tmp_path):
        with pytest.raises(InputError, match=r"no column 'mass'.*'masses'"):
            self.conform(tmp_path, "Age,code,day,masses\n1,a,,\n")
        with pytest.raises(InputError, match=r"'Age'.*'old'"):
            self.conform(tmp_path, "Age,code,day,mass\nold,a,,\n")

    def test_the_real_table_settles_an_ambiguous_date(self, tmp_path):
        (tmp_path / "real.csv").write_text("day,k\n25/04/2030,a\n")
        other = open_table(pl.DataFrame({"day": ["03/04/2030"], "k": ["a"]}))
        types = parts(tmp_path / "real.csv")[1]
        assert parse_like(other, types).collect()["day"][0] == date(2030, 4, 3)

    def test_a_stored_table_and_its_csv_agree(self, tmp_path):
        frame, types, origin = parts(STORED)
        write_table([frame], tmp_path / "t.csv", types, origin)
        other = parse_like(open_table(tmp_path / "t.csv"), types).collect()
        assert other.schema == frame.schema
        assert other.equals(frame)


FORMULAS = ["=1+1", "@SUM(A1)", "+1+1", "-2+3", "-ve", "+cmd|' /C calc'!A0", "=A1\n+2"]
LABELS = ["-", "+", "--", "+/-", "+30", "-5", "-5.5 %", "=", "a=b", "'quoted'", "+44 20 7946 0000"]


@pytest.mark.parametrize(("name", "separator"), [("t.csv", ","), ("t.tsv", "\t")])
def test_a_delimited_file_holds_no_formula_and_reads_back_the_same(tmp_path, name, separator):
    frame = pl.DataFrame({"=A1": FORMULAS + LABELS, "n": -1.5})
    write_table([frame], tmp_path / name, {})
    with (tmp_path / name).open(newline="") as file:
        rows = list(csv.reader(file, delimiter=separator))
    assert rows[0] == ["'=A1", "n"]
    assert rows[1:] == [[cell, "-1.5"] for cell in [f"'{each}" for each in FORMULAS] + LABELS]
    assert parse_like(open_table(tmp_path / name), parts(frame)[1]).collect().equals(frame)


@pytest.mark.parametrize("extension", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_tiny_values_keep_their_digits(tmp_path, extension):
    tiny = pl.DataFrame({"x": [1.25e-18, -3.0000001e-19, 0.0], "k": "a"})
    frame, types, origin = parts(tiny)
    assert types["x"].from_numbers(to_numbers(frame["x"]), "x").equals(tiny["x"])
    write_table([frame], path := tmp_path / f"t{extension}", types, origin)
    read, types, _ = parts(path)
    assert read.equals(tiny)
    assert types["x"].step == 0
