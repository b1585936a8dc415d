"""What is listed is true, is said once, and can be turned off as it is listed."""

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.codec.cells import LevelCells
from synthgate.codec.parts import ColumnPart
from synthgate.codec.table import Codec
from synthgate.data.types import ColumnType
from synthgate.discovery.structure.categories.keys import Key
from synthgate.discovery.structure.exclusions.blocks import blocks_among
from synthgate.discovery.structure.exclusions.empty_cells import by_chance
from synthgate.discovery.structure.listing import as_listed, never_together
from synthgate.discovery.structure.relation import Finding
from synthgate.expressions.evaluation import is_false
from synthgate.expressions.typecheck import parse_condition
from tests.discovery.test_categories import RHO, searched

ROWS = 2_000


def fitted(real, **spec):
    return sg.fit(real, no_dp=True, seed=0, spec={"generator": {"kind": "copula"}} | spec)


def rules(model):
    return [each.rule for each in model.findings]


def every_kind():
    rng = np.random.default_rng(0)
    net, tax = rng.integers(100, 9000, ROWS), rng.integers(0, 900, ROWS)
    town, whole, job = (
        rng.integers(0, 12, ROWS),
        rng.integers(0, 60, ROWS),
        rng.integers(0, 3, ROWS),
    )
    day = pl.Series(np.datetime64("2030-01-01") + rng.integers(0, 700, ROWS))
    paid = pl.Series(np.datetime64("2040-01-01") + rng.integers(0, 700, ROWS))
    paid = paid.scatter(np.flatnonzero(rng.random(ROWS) < 0.3), None)
    columns = {"net": net, "tax": tax, "total": net + tax, "day": day, "q": day.dt.quarter()}
    columns |= {"town": [f"t{n}" for n in town], "state": [f"s{n // 4}" for n in town]}
    columns |= {"lat": (town * 7 % 12 + rng.normal(0, 0.03, ROWS)).round(4)}
    columns |= {"whole": whole, "part": rng.integers(0, whole + 1), "big": whole >= 40}
    columns |= {"paid on": paid, "status": np.where(paid.is_null(), "open", "paid")}
    columns |= {f"job{n}": (job == n).astype(int) for n in range(3)}
    return pl.DataFrame(columns | {"loan": 25 * rng.integers(1, 4000, ROWS)})


def test_every_kind_is_turned_off_by_its_listed_text_and_does_not_come_back_reworded():
    real = every_kind()
    found = fitted(real).findings
    assert {
        "total = net + tax",
        "q = quarter(day)",
        "town decides state",
        "town sets the range of lat",
        "part <= whole",
        "if whole < 40 then big = false else big = true",
        'whether "paid on" is null decides status',
        "job0 + job1 + job2 = 1",
        "loan % 25 = 0",
    } <= {each.rule for each in found}
    left = fitted(real, structure={"off": list(map(str, found))}).findings
    assert not {frozenset(f.columns) for f in left} & {frozenset(f.columns) for f in found}


@pytest.mark.parametrize(
    ("entry", "hint"),
    [
        ("totl", "Did you mean 'total'"),
        ("totl = net + tax", "Did you mean 'total'"),
        ("twon decides sate", "no column and no finding"),
        ("1 = 1", "no column and no finding"),
    ],
)
def test_a_mistyped_entry_of_off_is_refused_before_the_spend(entry, hint, monkeypatch):
    monkeypatch.setattr("synthgate.workflow.fit.discover_and_fit", None)
    with pytest.raises(sg.InputError, match=hint):
        sg.fit(every_kind(), spec={"structure": {"off": [entry]}})


def test_an_entry_of_off_may_keep_its_listed_share():
    off = {"off": ["net = total - tax (in 98.2% of rows)"]}
    assert not rules(fitted(every_kind().select("net", "tax", "total"), structure=off))


def test_a_listed_check_holds_in_the_rows_with_a_sentinel_too():
    rng = np.random.default_rng(0)
    celsius, is_lost = rng.normal(15, 6, ROWS).round(1), rng.random(ROWS) < 0.05
    columns = {"c": celsius, "f": (1.8 * celsius + 32).round(2)}
    real = pl.DataFrame({name: np.where(is_lost, -999, own) for name, own in columns.items()})
    model = fitted(real.with_columns(low=(celsius - rng.gamma(2, 2, ROWS)).round(1)))
    assert any("1.8" in rule and rule.endswith("= -999") for rule in rules(model))
    for rows in (real.with_columns(low=-50.0), model.sample(ROWS, seed=0)):
        for each in (each for each in model.findings if each.is_check and each.share == 1):
            assert not is_false(parse_condition(each.rule, model.types), rows, model.types).any()


def test_a_column_with_codes_is_listed_and_turned_off_under_its_own_name(tmp_path):
    rng = np.random.default_rng(0)
    group = rng.integers(0, 4, ROWS)
    pay = np.where(group == 3, "N/K", rng.integers(100, 900, ROWS).astype(str))
    pl.DataFrame({"group": group, "pay": pay}).write_csv(path := tmp_path / "real.csv")
    listed = rules(sg.fit(path, no_dp=True, seed=0))
    assert listed == ["some combinations of group and pay never occur"]
    assert not rules(sg.fit(path, no_dp=True, seed=0, spec={"structure": {"off": listed}}))


def test_what_other_findings_imply_is_not_listed():
    pairs = ("ac", "ab", "bc")
    found = [Finding(f"{low} <= {high}", (low, high)) for low, high in pairs]
    nulls = ("ab", "ba", "ac", "bc")
    found += [
        Finding(f"if {one} is null then {other} is null", (one, other)) for one, other in nulls
    ]
    found += [never_together(pair, tuple(pair)) for pair in ("ab", "ad")]
    types = dict.fromkeys("abcd", ColumnType("integer", "Int64"))
    assert [each.rule for each in as_listed(found, types)] == [
        "a <= b",
        "b <= c",
        "(a is null) = (b is null)",
        "if b is null then c is null",
        "some combinations of a and d never occur",
    ]


def test_a_condition_ends_on_no_value_that_its_rows_hardly_have():
    """Noise has left a few rows of a rare race where `seen` is null."""
    parts = ColumnPart("seen"), ColumnPart("race")
    cells = (LevelCells.of(levels, True) for levels in (("yes", "no"), ("a", "b", "rare")))
    types = dict.fromkeys(("seen", "race"), ColumnType("text"))
    codec = Codec(types, dict(zip(parts, cells, strict=True)))
    counts = np.array([[3000, 2000, 300, 0], [2000, 3000, 300, 0], [0, 0, 30, 2000]], float)
    blocks = blocks_among(counts == 0, counts, by_chance(counts), parts, codec)
    assert not [each for each in blocks if "rare" in each.finding(codec).rule]


def test_a_value_that_is_written_as_a_member_has_its_code():
    points = np.array([0.0, 5.1])
    key = Key("high", lows=points, highs=points, rounding=0.0499)
    assert key.codes(pl.DataFrame({"high": [0.04, 0.0, 5.1, 0.1]})).tolist() == [1, 1, 2, 3]


def test_under_noise_ranges_that_overlap_a_little_are_not_taken_for_bands():
    rng, rows = np.random.default_rng(0), 20_000
    ward = rng.integers(0, 8, rows)
    lat = (ward + rng.uniform(-0.015, 1.015, rows)).round(5)
    search = searched(pl.DataFrame({"ward": [f"w{n}" for n in ward], "lat": lat}), RHO)
    assert "ward" not in [each.column for each in search.relations]


def test_no_finding_involves_a_column_whose_quantiles_a_release_would_map():
    real = every_kind().select("net", "tax", "total", "part", "whole")
    assert rules(fitted(real, reweight={"quantiles": ["total"]})) == ["part <= whole"]
