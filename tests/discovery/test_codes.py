"""Words among numbers or dates are codes, and the column stays numbers or dates."""

import json
import math
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from synthgate.data.binning import POOLED
from synthgate.data.dataset import UNIT, Dataset
from synthgate.data.parsing import VALUE, parse_frame, reconcile_codes
from synthgate.data.source import Source
from synthgate.discovery.types.exact import (
    check_readable,
    parse_exactly,
    parse_like,
    read_table,
    rows_per_code,
    vote_noise,
)
from synthgate.discovery.types.inference import discover_types
from synthgate.errors import InputError
from synthgate.io.output_frames import to_input_form
from synthgate.io.reading import open_table
from synthgate.io.writing import write_table
from synthgate.privacy.curator import Account, Curator
from synthgate.spec.document import load_spec

NUMBERS = [str(1_000 + 37 * n) for n in range(3_000)]


@pytest.fixture
def opened(tmp_path):
    def open_cells(cells, **columns):
        pl.DataFrame({"x": cells, "k": "a"} | columns).write_csv(tmp_path / "in.csv")
        return open_table(tmp_path / "in.csv")

    return open_cells


def given_back(table):
    source = parse_exactly(open_table(table))
    return to_input_form(source.collect(), source.types, source.origin)


@pytest.mark.parametrize(
    ("cells", "values", "codes"),
    [
        (["12", "N", "", "NA", "7"], [12, None, None, None, 7], [VALUE, "N", None, "NA", VALUE]),
        (["5.5", "<5", "9.1"], [5.5, None, 9.1], [VALUE, "<5", VALUE]),
        (["$1,200", " 不明 ", "$7"], [1200, None, 7], [VALUE, "不明", VALUE]),
        (
            ["2030-01-02", "ongoing", "2030-01-03"],
            [date(2030, 1, 2), None, date(2030, 1, 3)],
            [VALUE, "ongoing", VALUE],
        ),
    ],
)
def test_a_word_goes_to_the_companion(opened, cells, values, codes):
    rows = parse_exactly(opened(cells)).collect()
    assert rows.columns == ["x", "x (code)", "k"]
    assert (rows["x"].to_list(), rows["x (code)"].to_list()) == (values, codes)


@pytest.mark.parametrize(
    "cells",
    [
        NUMBERS[:300] + [f"V{n}" for n in range(10)],
        NUMBERS[:300] + [f"00{n}" for n in range(10)],
        NUMBERS[:300] + [f"flat {n}" for n in range(100)],
        ["red", "green", "5"],
        ["0", "1", "2", "3+"] * 5,
        ["-", "10", "20", "+30"] * 5,
        ["1", "1,2", "2,3", "no answer"] * 5,
    ],
    ids=["diagnoses", "postcodes", "many words", "few numbers", "levels", "labels", "choices"],
)
def test_codes_and_text_that_hold_numerals_stay_text(opened, cells):
    assert parse_exactly(opened(cells)).collect()["x"].to_list() == cells


def test_declared_codes_may_look_like_numbers():
    table, spec = pl.DataFrame({"x": [5, -99, None]}), {"columns": {"x": {"codes": [-99]}}}
    source = parse_exactly(open_table(table), load_spec(spec))
    assert source.collect().rows() == [(5, VALUE), (None, "-99"), (None, None)]
    assert_frame_equal(to_input_form(source.collect(), source.types, source.origin), table)


def test_a_companion_takes_no_real_name(opened):
    rows = parse_exactly(opened(["1", "2", "N"], **{"x (code)": "b"})).collect()
    assert rows.columns == ["x", "x (code) (code)", "k", "x (code)"]


def test_stored_strings_and_objects_come_back_as_given():
    cells = ["52000", "N", None, "NA", "31000", "7"]
    strings = pl.DataFrame({"x": cells})
    assert parse_exactly(open_table(strings)).collect()["x"].sum() == 83_007
    assert_frame_equal(given_back(strings), strings)
    assert given_back(strings.to_arrow()).equals(strings.to_arrow())
    for objects in (cells, [52_000, "N", None, 7], [date(2030, 1, 2), date(2030, 1, 3), "open"]):
        table = pd.DataFrame({"x": pd.Series(objects, dtype=object)})
        assert parse_exactly(open_table(table)).types["x"].is_ordered
        pd.testing.assert_frame_equal(given_back(table), table)


@pytest.mark.parametrize("cells", [NUMBERS[:50], ["1.10", "2.5"] * 9, ["yes", "no"], ["9:30"] * 2])
def test_stored_strings_of_digits_or_of_few_values_stay_as_they_are(cells):
    assert parse_exactly(open_table(pl.DataFrame({"x": cells}))).collect()["x"].to_list() == cells


@pytest.mark.parametrize("extension", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_every_format_has_one_column_and_reads_back(opened, tmp_path, extension):
    cells = ["1.50", "=none", None, "2.25"]
    source = parse_exactly(opened(cells))
    write_table([source.collect()], path := tmp_path / f"t{extension}", source.types, source.origin)
    assert open_table(path).names == ["x", "k"]
    assert_frame_equal(parse_like(open_table(path), source.types).collect(), source.collect())
    if extension == ".jsonl":
        written = [json.loads(line)["x"] for line in path.read_text().splitlines()]
    elif extension == ".xlsx":
        written = [row[0].value for row in openpyxl.load_workbook(path).active][1:]
    else:
        assert read_table(path)["x"].to_list() == cells
        return
    assert written == [1.5, "=none", None, 2.25]


def test_another_tables_words_are_counted_or_refused(opened):
    coded, plain = (parse_exactly(opened(cells)).types for cells in (["1", "2", "N"], ["1", "2"]))
    other = opened(["3", "4", "5", "N", "who knows"])
    assert parse_like(other, coded).collect()["x (code)"][2:].to_list() == [VALUE, "N", "(other)"]
    with pytest.raises(InputError, match="'N'"):
        parse_like(other, plain)


def test_the_number_decides_whether_a_drawn_row_has_a_code(opened):
    types = parse_exactly(opened(["1", "2", "N"])).types
    drawn = pl.DataFrame({"x": [1, 2, None, None], "x (code)": [VALUE, "N", VALUE, "N"]})
    for rows in (drawn, drawn[2:3]):
        codes = reconcile_codes(rows, types, np.random.default_rng(0))["x (code)"]
        assert codes.to_list() == ["N" if x is None else VALUE for x in rows["x"]]


def test_a_private_run_pays_for_common_words_and_drops_rare_ones(opened):
    cells = NUMBERS + ["N"] * 1_000 + ["Ada's secret"] * 2
    few = NUMBERS + NUMBERS[:752] + ["unknown"] * 250
    curator = Curator(Dataset.of(opened(cells, y=few)), Account("training", 0.1, 1e-9))
    types = discover_types(curator, load_spec(None), 0.003)
    assert (types["x"].kind, types["x"].codes, types["y"].codes) == (
        "integer",
        ("N",),
        ("unknown",),
    )
    searches = [e for e in curator.account.events if e.mechanism == "thresholded_gaussian"]
    assert searches
    assert all(event.rho > 0 and event.delta > 0 for event in searches)
    assert parse_frame(pl.DataFrame({"x": cells[-1:], "y": "1", "k": "a"}), types).row(0)[:2] == (
        None,
        None,
    )


def test_without_privacy_ten_units_must_share_a_word():
    cells = NUMBERS + ["of one person"] * 40 + ["of ten"] * 10
    rows = pl.DataFrame({"x": cells, UNIT: [*range(3_000), *[0] * 40, *range(10)]})
    curator = Curator(Dataset.of(Source.of(rows, {"x": None})), Account("training", math.inf))
    assert discover_types(curator, load_spec(None), math.inf)["x"].codes == ("of ten", POOLED)


@pytest.mark.parametrize("rho", [0.1, math.inf])
def test_a_contact_or_a_name_is_never_a_code(opened, rho):
    words = ["Not Applicable", "ann@example.org", "Mary Smith"]
    curator = Curator(Dataset.of(opened(NUMBERS + words * 400)), Account("training", rho, 1e-9))
    codes = discover_types(curator, load_spec(None), 0.03 * rho)["x"].codes
    assert codes == ("Not Applicable", POOLED)


THIN = [f"reason {letter}" for letter in "abcdefgh"]


def test_codes_too_rare_to_find_are_pooled_and_the_column_stays_numbers(opened):
    source = opened(NUMBERS + THIN * 60)
    types = discover_types(
        Curator(Dataset.of(source), Account("training", 0.1, 1e-12)), load_spec(None), 0.003
    )
    rows = parse_frame(source.collect(), types)
    assert rows["x"].drop_nulls().to_list() == list(map(int, NUMBERS))
    assert POOLED in types["x"].codes
    assert not rows["x (code)"].has_nulls()


def test_codes_that_a_private_run_may_miss_are_refused_with_a_remedy(opened):
    source, noise = opened(NUMBERS + THIN * 95), vote_noise(2, 0.003)
    with pytest.raises(InputError, match=r"760 cells.*codes = \["):
        check_readable(source, noise=noise)
    for remedy, kind in (({"codes": THIN}, "integer"), ({"type": "text"}, "text")):
        spec = load_spec({"columns": {"x": remedy}})
        assert check_readable(source, spec, noise=noise)["x"].kind == kind


def test_stored_digits_that_noise_could_turn_to_text_are_refused():
    source = open_table(pl.DataFrame({"x": NUMBERS * 3 + THIN * 35}))
    with pytest.raises(InputError, match="strings of digits"):
        check_readable(source, noise=50)
    for kind in ("integer", "text"):
        spec = load_spec({"columns": {"x": {"type": kind}}})
        assert check_readable(source, spec, noise=50)["x"].kind == kind


@pytest.mark.parametrize(("columns", "searches", "max_rows"), [(2, 1, 1), (9, 4, 5), (30, 16, 1)])
def test_the_check_asks_a_little_more_of_a_code_than_the_run(opened, columns, searches, max_rows):
    curator = Curator(Dataset.of(opened(NUMBERS)), Account("training", 0.1, 5e-10), max_rows)
    rho, delta = 0.1 * min(0.015, 0.06 / searches), 0.05 * 5e-10 / searches
    least = rows_per_code(vote_noise(columns, 0.003, max_rows), columns, searches)
    assert 1 < (0.8 * least - curator.threshold(rho, delta)) / curator.sigma(1, rho) < 3


def test_without_privacy_the_check_counts_units_as_the_run_does(opened):
    source = opened(NUMBERS + ["withheld"] * 600, pid=[*range(3_000), *[0, 1, 2, 3] * 150])
    assert check_readable(source)["x"].codes == ("withheld",)
    with pytest.raises(InputError, match="600 cells"):
        check_readable(source, load_spec({"privacy": {"unit": "pid"}}))


def test_a_companion_can_be_compared_without_its_column(opened):
    source = opened(["1", "2", "N"])
    types = {"x (code)": parse_exactly(source).types["x (code)"]}
    assert parse_like(source, types).collect().rows() == [(VALUE,), (VALUE,), ("N",)]


def test_a_rare_word_is_reported_and_many_are_refused_before_the_spend(opened, caplog):
    assert check_readable(opened([*NUMBERS, "about 4"]))["x"].kind == "integer"
    assert "'about 4'" in caplog.text
    source = opened(NUMBERS[:500] + ["N"] * 60)
    with pytest.raises(InputError, match=r"60 cells.*codes = \["):
        check_readable(source, noise=50)
    spec = load_spec({"columns": {"x": {"codes": ["N"]}}})
    assert check_readable(source, spec, noise=50)["x"].codes == ("N",)


@pytest.mark.parametrize(
    ("cells", "message", "remedy"),
    [
        (["03:10:00"] * 3_000 + ["25:10:00"] * 30, '"duration"', {"type": "duration"}),
        (["1"] * 1_000 + ["0.5"] * 100, "would round 100", {"type": "float", "decimals": 1}),
        (
            ["2030-01-02"] * 1_000 + ["2030-01-02 10:30"] * 100,
            "would round 100",
            {"format": "%Y-%m-%d %H:%M"},
        ),
        (NUMBERS[:90] + [""] * 1_000, "too few filled", {"type": "integer"}),
    ],
)
def test_what_the_vote_would_lose_is_refused_with_a_remedy(opened, cells, message, remedy):
    with pytest.raises(InputError, match=message):
        check_readable(opened(cells), noise=50)
    spec = load_spec({"columns": {"x": remedy}})
    types = check_readable(opened(cells), spec, noise=50)
    values = parse_frame(opened(cells).collect(), types)["x"]
    assert values.drop_nulls().n_unique() == len({*cells} - {""})


def test_diagnoses_and_versions_keep_their_zeros(column):
    for codes in (["250.0", "250.00", "401.9"], ["1.1", "1.10", "1.2"], ["1.9", "1.10", "1.11"]):
        assert column(codes * 20).to_list() == codes * 20


def test_amounts_with_varying_places_stay_numbers(column):
    rng = np.random.default_rng(0)
    for amounts in (rng.integers(1, 10**5, 2_000) / 100, rng.integers(360, 400, 2_000) / 10):
        cells = [f"{x:.2f}" if rng.random() < 0.5 else f"{x:g}" for x in amounts]
        assert column(cells).to_list() == amounts.tolist()
    assert column(["1.5", "2.50", "3", "3.0"] * 20).dtype == pl.Float64
