"""Files as people save them give the clean file's table, or a message that names the cause."""

import gzip
import json
import unicodedata
from datetime import date

import pytest
from faker import Faker
from polars.testing import assert_frame_equal

import synthgate as sg
from synthgate.discovery.types.exact import read_table
from synthgate.errors import InputError
from synthgate.io.reading import open_table
from synthgate.limits import MAX_CELL_BYTES, MAX_COLUMNS
from synthgate.spec.document import load_spec
from tests.io.samples import CLEAN, TABLE
from tests.support import COPULA, OPEN

SAME_TABLE = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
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
        (
            CLEAN.replace("é", "e\u0301").encode("utf-16-le"),
            "--encoding",
            {"encoding": "utf-16-le"},
        ),
        ("Who,,When\n" + CLEAN, "merged cells", {"skip_rows": 1}),
        ("Customers, by day\n" + CLEAN.replace(",", ";"), "skip_rows = 1", {"skip_rows": 1}),
        (CLEAN.split("\n", 1)[1], "names = ", {"names": TABLE.columns}),
        ("Made,2030-12-01\n" + CLEAN, "skip_rows", {"skip_rows": 1}),
    ],
)
def test_a_refusal_names_the_setting_that_settles_it(saved, text, message, settings):
    with pytest.raises(InputError, match=message):
        read_table(saved(text))
    assert_frame_equal(read_table(saved(text), {"input": settings}), TABLE)


def test_gzip_and_json_lines(saved):
    lines = "\n".join(json.dumps(row, default=str) for row in TABLE.to_dicts())
    assert_frame_equal(read_table(saved(gzip.compress(CLEAN.encode()), "T.CSV.gz")), TABLE)
    assert_frame_equal(read_table(saved("\ufeff" + lines + "\n\n", "t.jsonl")), TABLE)
    assert_frame_equal(read_table(saved(gzip.compress(lines.encode()), "t.ndjson.gz")), TABLE)


def test_json_lines_as_python_writes_them(saved):
    path = saved('{"a": NaN, "b": "NaN \\" NaN"}\n{"a": -Infinity, "b": null}\n', "t.jsonl")
    assert read_table(path).rows() == [(None, 'NaN " NaN'), (float("-inf"), None)]


def test_one_column_keeps_its_blanks_and_commas(saved):
    assert read_table(saved("x\n1,5\n\n2,5\n"))["x"].to_list() == [1.5, None, 2.5]
    assert read_table(saved("who\nLee, Ann\nBo\nCy\n"))["who"].to_list() == ["Lee, Ann", "Bo", "Cy"]


def test_a_stray_quote_is_part_of_its_cell(saved):
    assert read_table(saved('a,b\n5" pipe,1\n"x,y",2\n')).rows() == [('5" pipe', 1), ("x,y", 2)]
    path = saved('a,b\n5" pipe,1\n"x\ny",2\n')
    with pytest.raises(InputError, match="line_breaks = true"):
        read_table(path)
    assert read_table(path, {"input": {"line_breaks": True}})["a"].to_list() == ['5" pipe', "x\ny"]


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
        ("a\tb\n1\t2\n", "t.xls", "wrong extension"),
        ('[\n{"a": 1},\n{"a": 2}\n]\n', "t.jsonl", r"end its name in \.json\."),
        (gzip.compress(b"\n", mtime=0), "t.json.gz", "is empty"),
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
def test_a_strict_reading_takes_no_row_for_the_header(saved, text):
    with pytest.raises(InputError, match=r"\[input\]"):
        open_table(saved(text), strict=True)


def test_a_strict_reading_accepts_a_title_and_a_vouched_header(saved):
    assert open_table(saved("Customers\n" + CLEAN), strict=True).names == TABLE.columns
    spec = load_spec({"input": {"header": True}})
    assert open_table(saved("a,2019\nx,1\n"), spec, strict=True).names == ["a", "2019"]


def test_cells_are_tidied_under_a_name_that_looks_like_a_pattern(saved):
    table = read_table(saved("^a$,n\n x,1\n,2\n"))
    assert table.to_dict(as_series=False) == {"^a$": ["x", None], "n": [1, 2]}


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    "providers",
    [("name", "job", "city"), ("last_name", "word"), ("name", "sentence", "city", "day_of_week")],
)
def test_a_file_of_words_needs_a_header_that_is_unlike_its_rows(saved, providers, strict):
    faker = Faker()
    faker.seed_instance(0)
    rows = "".join(
        ";".join(getattr(faker, each)() for each in providers) + "\n" for _ in range(200)
    )
    with pytest.raises(InputError, match="names = "):
        open_table(saved(rows), strict=strict)
    with_header = saved(";".join(providers) + "\n" + rows)
    assert open_table(with_header, strict=strict).names == list(providers)


def test_a_json_number_too_large_to_read_is_refused_with_a_remedy_that_works(tmp_path):
    (path := tmp_path / "large.jsonl").write_text(f'{{"a": {10**40}}}\n' * 20)
    with pytest.raises(InputError, match="write it in quotes"):
        read_table(path)
    path.write_text(f'{{"a": "{10**40}"}}\n' * 20)
    assert read_table(path).height == 20


@pytest.mark.parametrize("rows", ["north\nsouth\neast\n", "Ohio,OH\nUtah,UT\nIowa,IA\n"])
def test_a_first_row_that_recurs_whole_is_not_taken_for_the_header(tmp_path, rows):
    (path := tmp_path / "bare.csv").write_text(rows * 20)
    with pytest.raises(InputError, match="looks like a row of data"):
        open_table(path, strict=True)


def test_a_name_above_names_is_no_header_though_the_other_cells_are_unlike_theirs(saved):
    faker = Faker()
    faker.seed_instance(0)
    rows = [f"{faker.first_name()} {faker.last_name()},cold,York\n" for _ in range(100)]
    with pytest.raises(InputError, match="names = "):
        open_table(saved(rows[0].replace("cold,York", "flu,Hull") + "".join(rows[1:])))


@pytest.mark.parametrize(
    "typed", [unicodedata.normalize("NFD", "São Paulo"), "São\N{NO-BREAK SPACE}Paulo", "São Paulo "]
)
def test_a_declared_level_is_read_as_its_cells_are(saved, typed):
    path = saved("town,age\n" + "".join(f"{typed},{n}\nLima,{n}\n" for n in range(50)))
    spec = COPULA | {"columns": {"town": {"levels": [typed, "Lima"]}}}
    towns = sg.fit(path, spec=spec, **OPEN).sample(1_000, seed=0)["town"]
    assert (towns == "São Paulo").mean() == pytest.approx(0.5, abs=0.1)


def test_a_name_that_differs_only_in_how_its_accents_are_stored_says_so(saved):
    spec = {"columns": {unicodedata.normalize("NFD", "größe"): {"bounds": [0, 9]}}}
    with pytest.raises(InputError, match="accents stored in another way"):
        sg.fit(saved("größe,age\n1,2\n3,4\n"), spec=spec, **OPEN)


@pytest.mark.parametrize("typed", [unicodedata.normalize("NFD", "São Paulo"), "São\xa0Paulo"])
def test_text_in_a_rule_is_read_as_its_cells_are(saved, typed):
    path = saved("town,age\n" + "".join(f"{typed},{n}\nLima,{n}\n" for n in range(50)))
    spec = COPULA | {"rules": {"checks": [f"town != '{typed}' or age >= 10"]}}
    rows = sg.fit(path, spec=spec, **OPEN).sample(1_000, seed=0)
    assert rows.filter(town="São Paulo")["age"].min() >= 10 > rows["age"].min()
