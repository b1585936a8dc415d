"""Files as people save them give the clean file's table, or a message that names the cause."""

import gzip
import json
from datetime import UTC, date, datetime, time

import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from synthgate.errors import InputError
from synthgate.limits import MAX_CELL_BYTES, MAX_COLUMNS
from synthgate.spec.document import load_spec
from synthgate.tables.cells import tidied
from synthgate.tables.reading import open_table, read_table

CLEAN = "name,amount,day\nJosé,1234.5,2030-03-04\nAnn Lee,-2.25,2030-11-23\n"
TABLE = pl.DataFrame(
    {
        "name": ["José", "Ann Lee"],
        "amount": [1234.5, -2.25],
        "day": [date(2030, 3, 4), date(2030, 11, 23)],
    }
)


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


SAME_TABLE = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "spaces": CLEAN.replace(",", ", ").replace(" 1234.5", ' "1,234.5"'),
    "quoted": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.splitlines()),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "title": "Customers\n" + CLEAN,
    "title set apart": "Customers, by day\n\n" + CLEAN,
    "padded title": "Customers,,\n,,\n" + CLEAN,
    "comments": "# Exported: 2030-12-01\n# By: us\n" + CLEAN,
    "hint for Excel": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\nAnn", "\n\n  \n,,\nAnn") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("04\n", "04,\n"),
    "day first": CLEAN.replace("2030-03-04", "04/03/2030").replace("2030-11-23", "23/11/2030"),
    "month first": CLEAN.replace("2030-03-04", "3/4/30").replace("2030-11-23", "11/23/30"),
    "month names": CLEAN.replace("2030-03-04", "4 March 2030").replace("2030-11-23", "23-NOV-2030"),
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_a_saved_variant_is_the_clean_table(saved, text):
    assert_frame_equal(read_table(saved(text)), TABLE)


@pytest.mark.parametrize(
    ("text", "message", "settings"),
    [
        (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN + "Total,1232.25,\n", "skip_footer", {"skip_footer": 1}),
        (CLEAN + "Subtotal,1232.25,\n", "skip_footer = 1", {"skip_footer": 1}),
        (CLEAN + "Total (2 orders),1232.25,\n", "skip_footer = 1", {"skip_footer": 1}),
        (CLEAN + "Total,1232.25,\n,,\nSource: sales,,\n", "skip_footer = 2", {"skip_footer": 2}),
        (CLEAN + "\nSource: sales\nNot audited\n", "skip_footer = 2", {"skip_footer": 2}),
        (CLEAN.split("\n", 1)[1], "names = ", {"names": TABLE.columns}),
        ("Made,2030-12-01\n" + CLEAN, "skip_rows", {"skip_rows": 1}),
    ],
)
def test_a_refusal_names_the_setting_that_settles_it(saved, text, message, settings):
    with pytest.raises(InputError, match=message):
        read_table(saved(text))
    assert_frame_equal(read_table(saved(text), {"input": settings}), TABLE)


def test_a_row_of_units_can_be_skipped(saved):
    path = saved(CLEAN.replace("day\n", "day\n,$,\n"))
    assert_frame_equal(read_table(path, {"input": {"skip_after_header": 1}}), TABLE)


def test_a_row_of_units_is_not_taken_for_data(saved):
    rows = "".join(f"site {n},{n}.5,{n}\n" for n in range(9))
    with pytest.raises(InputError, match=r"'depth', 'mass'.*skip_after_header"):
        read_table(saved("place,depth,mass\n,m,kg\n" + rows))
    assert read_table(saved("place,depth,mass\n" + rows + ",m,kg\n")).height == 10


def test_gzip_and_json_lines(saved):
    lines = "\n".join(json.dumps(row, default=str) for row in TABLE.to_dicts())
    assert_frame_equal(read_table(saved(gzip.compress(CLEAN.encode()), "T.CSV.gz")), TABLE)
    assert_frame_equal(read_table(saved("\ufeff" + lines + "\n\n", "t.jsonl")), TABLE)
    assert_frame_equal(read_table(saved(gzip.compress(lines.encode()), "t.ndjson.gz")), TABLE)


def test_json_lines_as_python_writes_them(saved):
    path = saved('{"a": NaN, "b": "NaN \\" NaN"}\n{"a": -Infinity}\n', "t.jsonl")
    assert read_table(path).rows() == [(None, 'NaN " NaN'), (float("-inf"), None)]


def test_a_workbook_with_a_title_an_empty_row_and_a_margin(tmp_path):
    book = openpyxl.Workbook()
    first, second = TABLE.with_columns(tiny=1.25e-12, at=time(9, 30)).rows()
    for row in (["Customers"], [], [*TABLE.columns, "tiny", "at"], first, [], second):
        book.active.append([None, *row])
    book.create_sheet("other").append(["a", "b"])
    book["other"].append([1, "007"])
    book.save(path := tmp_path / "table.xlsx")

    assert_frame_equal(read_table(path), TABLE.with_columns(tiny=1.25e-12, at=time(9, 30)))
    assert read_table(path)["tiny"][0] == 1.25e-12
    assert read_table(path, {"input": {"sheet": "other"}}).rows() == [(1, "007")]
    with pytest.raises(InputError, match="Did you mean 'other'"):
        read_table(path, {"input": {"sheet": "others"}})


INSTANT = datetime(2031, 3, 9, 9, tzinfo=UTC)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["7", "", str(2**53 + 1)], [7, None, 2**53 + 1]),
        (["7", "NA", "None", " 8 ", "#DIV/0!"], [7, None, None, 8, None]),
        (["UK", "NA", "None", ""], ["UK", "NA", "None", None]),
        (["00471", "08830", "51200"], ["00471", "08830", "51200"]),
        (["1", str(2**64)], ["1", str(2**64)]),
        (["+4915112345678"], ["+4915112345678"]),
        (["1"] * 200 + ["1.5"], [1.0] * 200 + [1.5]),
        (["1.5E+03", "inf", ".5", "NaN"], [1500.0, float("inf"), 0.5, None]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1,234", "12"], [1234, 12]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["1.234.567", "2.000"], [1234567, 2000]),
        (["1\u00a0234,5", "2,125"], [1234.5, 2.125]),
        (["1'234.5"], [1234.5]),
        (["$1,200.50", "-$3", "($4.10)"], [1200.5, -3.0, -4.1]),
        (["$1", "€1"], ["$1", "€1"]),
        (["12%", "−3%", "4%-"], [12, -3, -4]),
        (["Yes", "NO", "", "yes"], [True, False, None, True]),
        (["Y", "N"], [True, False]),
        (["F", "F"], ["F", "F"]),
        (["1.2.10", "3.4.11"], ["1.2.10", "3.4.11"]),
        (["2030-02-30", "2030-02-03"], ["2030-02-30", "2030-02-03"]),
        (["1492-08-03", "9999-12-31"], [date(1492, 8, 3), date(9999, 12, 31)]),
        (["13/01/2030", "02/01/30"], [date(2030, 1, 13), date(2030, 1, 2)]),
        (["Mar 4, 2030", "May 5, 2030"], [date(2030, 3, 4), date(2030, 5, 5)]),
        (["2031-03-09 10:00+01:00", "2031-03-09 04:00-05:00"], [INSTANT, INSTANT]),
        (["2031-03-09T09:00:00Z", "2031-03-09 10:00:00.0 +0100"], [INSTANT, INSTANT]),
        (
            ["1/13/2030 2:05 PM", "1/2/2030"],
            [datetime(2030, 1, 13, 14, 5), datetime(2030, 1, 2)],
        ),
        (["9:30", "23:59:01.5"], [time(9, 30), time(23, 59, 1, 500_000)]),
    ],
)
def test_cells_become_values(column, cells, values):
    read = column(cells).to_list()
    assert read == values
    assert list(map(type, read)) == list(map(type, values))


def test_an_ambiguous_date_needs_a_setting_or_another_column(column, saved):
    with pytest.raises(InputError, match=r"'x'.*day_first"):
        column(["03/04/2030", "05/06/2030"])
    with pytest.raises(InputError, match="some rows"):
        column(["13/04/2030", "04/13/2030"])
    assert column(["03/04/2030"], input={"day_first": False})[0] == date(2030, 3, 4)
    assert column(["03/04/2030"], columns={"x": {"format": "%d/%m/%Y"}})[0] == date(2030, 4, 3)
    assert read_table(saved("a,b\n03/04/2030,25/04/2030\n"))["a"][0] == date(2030, 4, 3)


def test_an_ambiguous_number_needs_a_setting_or_another_column(column, saved):
    with pytest.raises(InputError, match=r"'x'.*decimal ="):
        column(["1.234", "12"], ";")
    assert column(["1.234"], ";", input={"decimal": ","}).to_list() == [1234]
    assert column(["1.234"], ";", input={"decimal": "."}).to_list() == [1.234]
    assert read_table(saved("a;b\n1.234;0,5\n")).row(0) == (1234, 0.5)
    assert read_table(saved("a;b\n1.234;0.5\n")).row(0) == (1.234, 0.5)


def test_declared_types(column, caplog):
    assert column(["20280115"], columns={"x": {"format": "%Y%m%d"}})[0] == date(2028, 1, 15)
    assert column(["", ""], columns={"x": {"type": "date"}}).dtype == pl.Date
    assert column(["1", "2"], columns={"x": {"levels": ["1", "2"]}}).to_list() == ["1", "2"]
    assert column(["1", "2"], columns={"x": {"levels": [1, 2.5]}}).dtype == pl.Float64
    assert column(["0", "1"], columns={"x": {"type": "boolean"}}).to_list() == [False, True]
    assert str(column(["1.10"], columns={"x": {"type": "decimal"}})[0]) == "1.10"
    assert not caplog.text
    assert column(["1", "about 2"], columns={"x": {"bounds": [0, 9]}}).to_list() == [1, None]
    assert "'about 2'" in caplog.text
    with pytest.raises(InputError, match="None of the cells"):
        column(["red"], columns={"x": {"type": "integer"}})
    with pytest.raises(InputError, match="strftime"):
        column(["2030"], columns={"x": {"format": "DD/MM/YYYY"}})


def test_a_stray_word_among_numbers_is_kept_and_reported(column, caplog):
    assert column(["1", "2", "3", "about 4"]).dtype == pl.String
    assert "[columns.x]" in caplog.text


def test_a_stray_number_among_dates_is_reported(column, caplog):
    assert column(["2030-01-01", "2030-01-02", "2030-01-03", "47486"]).dtype == pl.String
    assert "[columns.x]" in caplog.text


def test_serial_dates_stay_numbers_and_are_reported(saved, caplog):
    table = read_table(saved("Order Date,day,candidates\n45691,3,45000\n45700,9,46000\n,4,47000\n"))
    assert table["Order Date"].to_list() == [45691, 45700, None]
    assert len(caplog.messages) == 1
    assert "'Order Date' seems to hold dates as serial numbers" in caplog.text


@pytest.mark.parametrize(
    "last", ["Total Fitness,5,2030-01-01\n", "Bo Chan,,\n", "\nBo,,\n", 'Bo,1,"a\n\nlong note"\n']
)
def test_a_last_record_is_no_footer(saved, last):
    assert read_table(saved(CLEAN + last)).height == 3


def test_notes_below_a_sheet_are_refused(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "notes.xlsx"
    for row in [TABLE.columns, *TABLE.rows(), [], ["Source: sales"]]:
        book.active.append(row)
    book.save(path)
    with pytest.raises(InputError, match="skip_footer = 1"):
        read_table(path)
    assert_frame_equal(read_table(path, {"input": {"skip_footer": 1}}), TABLE)


def test_one_column_keeps_its_blanks_and_commas(saved):
    assert read_table(saved("x\n1,5\n\n2,5\n"))["x"].to_list() == [1.5, None, 2.5]
    assert read_table(saved("who\nLee, Ann\nBo\nCy\n"))["who"].to_list() == ["Lee, Ann", "Bo", "Cy"]


def test_a_stray_quote_is_part_of_its_cell(saved):
    assert read_table(saved('a,b\n5" pipe,1\n"x\ny",2\n')).rows() == [('5" pipe', 1), ("x\ny", 2)]


def test_names_that_look_like_patterns_or_years(saved):
    table = read_table(saved("*,^a$,2019,2020\n1,x,2.5,2030-01-02\n"))
    assert table.to_dicts() == [{"*": 1, "^a$": "x", "2019": 2.5, "2020": date(2030, 1, 2)}]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "is empty"),
        ("\n \n", "t.csv", "is empty"),
        ("a,b\n", "t.csv", "no rows"),
        ("price,qty,price\n1,2,3\n", "t.csv", "'price'"),
        ("a,b\n1,2\n1,2,3\n", "t.csv", "Line 3 .* 3 cells"),
        ('a,b\n1,2\n"open,2\n3,4\n', "t.csv", "Line 3 .* quote"),
        (",".join(f"c{i}" for i in range(MAX_COLUMNS + 1)), "t.csv", "limit of 1,000"),
        (f"a,b\n{'x' * (MAX_CELL_BYTES + 1)},1\n", "t.csv", "limit of 1 MiB"),
        ('{"a": 1}\n[2]\n', "t.jsonl", "Line 2"),
        ('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", "t.jsonl", "nest"),
        ("a,b\n1,2\n", "t.csv.gz", "Cannot read"),
        (gzip.compress(b"a,b\n1,2\n" * 99, mtime=0)[:-9], "t.csv.gz", "Cannot read"),
        ("a,b\n1,2\n", "t.parquet", "as Parquet"),
        ("a,b\n1,2\n", "t.xlsx", "as a workbook"),
        ("a,b\n1,2\n", "t.docx", "extension"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_file_gets_one_sentence(saved, content, name, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(content, name))


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_table(tmp_path / "absent.csv")


@pytest.mark.parametrize(
    "text",
    [
        "Ann,34,Paris\nBo,51,Rome\n",
        "0,1\n1,1\n",
        "Ann,1,2\nBo,5,7\n",
        "ann@example.org,red\nbo@example.org,blue\n",
        "Ann,NA,Paris\nBo,51,Rome\n",
        "Ann,red,Paris\nBo,red,Paris\nCy,red,Paris\n",
        "who\nLee, Ann\nDoe, Jo\nRoe, Al\n",
    ],
)
def test_a_private_run_takes_no_row_for_the_header(saved, text):
    with pytest.raises(InputError, match=r"\[input\]"):
        open_table(saved(text), private=True)


def test_a_private_run_accepts_a_title_and_a_vouched_header(saved):
    assert open_table(saved("Customers\n" + CLEAN), private=True).names == TABLE.columns
    spec = load_spec({"input": {"header": True}})
    assert open_table(saved("a,2019\nx,1\n"), spec, private=True).names == ["a", "2019"]


def test_a_note_beside_one_column_is_not_a_header(tmp_path):
    book = openpyxl.Workbook()
    for row in (["job"], ["cook"], ["falconer", "retired"], ["cook"], ["nurse"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert open_table(tmp_path / "t.xlsx", private=True).names == ["job"]


def test_one_record_cannot_name_a_column_in_a_private_run(saved):
    usual, odd = '{"a": 1, "b": 2}\n' * 20, '{"falconer": 1, "b": 2, "a": 1}\n'
    assert open_table(saved(odd + usual, "t.jsonl"), private=True).names == ["a", "b"]
    assert open_table(saved(usual + odd, "t.jsonl")).names == ["a", "b", "falconer"]
    with pytest.raises(InputError, match="names = "):
        open_table(saved(odd * 20 + usual, "t.jsonl"), private=True)


def test_cells_are_tidied_under_a_name_that_looks_like_a_pattern():
    assert tidied(pl.Series("^a$", [" x", ""])).to_list() == ["x", None]
