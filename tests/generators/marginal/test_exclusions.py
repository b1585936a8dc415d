"""Combinations that never occur, checks as empty cells, and the ties of rare outcomes."""

from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.codec.cells import LevelCells, NumberCells
from synthgate.codec.parts import ColumnPart
from synthgate.codec.table import Codec
from synthgate.data.types import ColumnType
from synthgate.discovery.cells.noisy.sample import SampleRows
from synthgate.discovery.structure.exclusions.broken_cells import broken_cells
from synthgate.discovery.structure.exclusions.empty_cells import empty_cells
from synthgate.expressions.evaluation import is_false
from synthgate.expressions.typecheck import parse_condition
from synthgate.generators.marginal import empty_sets
from synthgate.generators.marginal.field import MarkovField
from synthgate.privacy.units import Coins
from synthgate.spec import load_spec
from tests.generators.fitted import fit
from tests.privacy.replay import Reading, Recording, published
from tests.privacy.test_neighbours import POLICY

RULE = "if age < 13 then spend = 0"
INTEGER = ColumnType("integer", "Int64")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def customers(rng, rows, exceptions=0):
    age = rng.integers(0, 80, rows)
    spends = (age >= 13) & (rng.random(rows) < 0.7)
    spends[np.flatnonzero(age < 13)[:exceptions]] = True
    spend = rng.lognormal(4, 1, rows).round(2) * spends
    return pl.DataFrame({"age": age, "spend": spend, "shop": rng.choice(list("abcde"), rows)})


def rules(model):
    return [finding.rule for finding in model.findings]


def spending(rows, *ages):
    return (rows.filter(pl.col("age").is_between(*ages))["spend"] > 0).mean()


@pytest.mark.parametrize(("rows", "options"), [(20_000, {}), (2_000, {"no_dp": True})])
def test_a_condition_ends_at_its_own_value_and_is_listed(rng, tmp_path, rows, options):
    sg.fit(customers(rng, rows), tmp_path / "model", **options)
    model = sg.load_model(tmp_path / "model")
    synthetic = model.sample(40_000, seed=0)
    assert RULE in rules(model)
    assert spending(synthetic, 0, 12) == 0
    assert spending(synthetic, 13, 15) == pytest.approx(0.7, abs=0.2)


def test_exceptions_that_stand_out_from_the_noise_stay(rng):
    real = customers(rng, 20_000, exceptions=100)
    model = sg.fit(real)
    assert RULE not in rules(model)
    kept = spending(model.sample(40_000, seed=0), 0, 12)
    assert kept == pytest.approx(spending(real, 0, 12), rel=0.6)


@pytest.mark.parametrize("structure", [{"find": False}, {"off": ["age"]}, {"off": [RULE]}])
@pytest.mark.parametrize("kind", ["marginal", "autoregressive"])
def test_the_spec_turns_an_exclusion_off(rng, kind, structure):
    generator = fit(customers(rng, 1_500), kind, structure=structure).generator
    assert RULE not in [finding.rule for finding in generator.findings()]
    assert spending(generator.draw(100_000, rng), 0, 12) > 0


START = datetime(2024, 1, 1)
ORDERED = {
    "date": lambda n: date(2024, 1, 1) + timedelta(days=7 * n),
    "timestamp": lambda n: START.replace(tzinfo=UTC) + timedelta(days=7 * n, hours=n % 20),
    "time": lambda n: time(n // 2, 30 * (n % 2)),
    "duration": lambda n: timedelta(minutes=n),
    "float": lambda n: n / 10,
}


@pytest.mark.parametrize("value", ORDERED.values(), ids=ORDERED)
def test_a_listed_condition_is_a_rule_that_real_and_drawn_rows_obey(rng, value):
    places = rng.integers(0, 40, 1_500).tolist()
    notes = [None if place < 15 else str(rng.choice(["it's", "b"])) for place in places]
    real = pl.DataFrame({"seen at": list(map(value, places)), "note": notes})
    model = fit(real, "marginal")
    generator, types = model.generator, model.types
    found = [f.rule for f in generator.findings() if f.is_check and "note" in f.columns]
    assert any(rule.endswith("then note is null") for rule in found)
    for rule in found:
        for rows in (real, generator.draw(3_000, rng)):
            assert not is_false(parse_condition(rule, types), rows, types).any()


def test_without_noise_no_gap_in_an_exclusion_shows_a_lone_unit():
    counts = np.array([[0.0, 0, 0, 0, 0, 0, 4, 30], [0, 1, 0, 0, 0, 0, 0, 40], [50] * 8])
    assert not empty_cells(counts, 0).any()
    along_a_line = empty_cells(counts, 0, (0, 8))
    assert along_a_line[0].tolist() == [True] * 6 + [False] * 2
    assert not along_a_line[1:].any()


def test_independent_columns_hardly_ever_leave_a_pair_worth_listing(rng):
    for _ in range(500):
        margins = [rng.dirichlet(np.full(size, 0.5)) for size in rng.integers(2, 60, 2)]
        expected = np.outer(*margins) * rng.choice([300, 3_000, 30_000])
        counts = rng.poisson(expected) * 1.0
        assert expected[empty_cells(counts, 0, counts.shape)].sum() < 40


def tens(*names):
    cells = NumberCells.of(np.arange(0, 1000, 100), np.arange(99, 1000, 100), 1, nullable=False)
    return Codec(dict.fromkeys(names, INTEGER), {ColumnPart(name): cells for name in names})


def test_broken_cells_are_those_in_which_no_value_obeys(rng):
    codec, rising = tens("a", "b"), np.arange(1, 11) / 55

    def broken(text, shares=(rising[::-1], rising)):
        return broken_cells([parse_condition(text, codec.types)], codec, shares, 3, rng)

    assert (broken("a <= b")[0, 1] == np.tri(10, k=-1, dtype=bool)).all()
    assert not broken("a = b + 1", (rising, rising))
    assert not broken("a >= b")


def test_a_declared_order_keeps_both_distributions_when_its_pair_is_not_measured(rng):
    low, high = np.sort(rng.integers(0, 12, (2, 3_000)), axis=0)
    real = pl.DataFrame({"low": low, "high": high})
    spec = {"rules": {"checks": ["low <= high"]}, "structure": {"find": False}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("synthgate.generators.marginal.selection.Selection._spend", lambda *_: None)
        rows = fit(real, "marginal", **spec).generator.draw(50_000, rng)
    assert (rows["low"] <= rows["high"]).all()
    assert rows.mean().row(0) == pytest.approx(real.mean().row(0), abs=0.08)


def test_a_target_in_a_cell_that_is_ruled_out_does_not_flatten_its_factor():
    tie = np.array([[9.0, 1], [1, 9]])[:, :, None] * np.ones(2)
    field = MarkovField([2, 2, 2], {(0, 1, 2): tie, (1, 2): np.array([[0.0, 1], [1, 1]])})
    before = field.marginal((0, 1, 2))
    field.sweep(lambda _, now: np.where(now > 0, 1, 1e3), 10)
    assert field.marginal((0, 1, 2)) == pytest.approx(before)


def test_a_row_in_any_number_of_sets_has_a_norm_of_at_most_one():
    cells = LevelCells.of(("x",), nullable=False)
    codec = Codec(
        dict.fromkeys("ab", ColumnType("text", "String")), {ColumnPart(n): cells for n in "ab"}
    )
    one = empty_sets.EmptySet((0, 1), np.ones((1, 1), bool), None, 0, 0)
    row = SampleRows(pl.DataFrame({"a": ["x"], "b": ["x"]}))
    for count in range(1, 65):
        norm = np.linalg.norm(empty_sets._rows_in(codec, [one] * count, row)) / empty_sets._WHOLE
        assert 0.96 < norm <= 1


def test_frauds_keep_their_large_amounts(rng):
    fraud = np.arange(20_000) < 103
    amount = np.where(fraud, rng.lognormal(7, 0.6, 20_000), rng.lognormal(3.5, 1, 20_000)).round(2)
    others = {f"c{n}": rng.choice(list("abcde"), 20_000) for n in range(3)}
    model = sg.fit(pl.DataFrame({"fraud": fraud, "amount": amount} | others))
    frauds = model.sample(100_000, seed=0).filter("fraud")
    assert frauds.height / 5 == pytest.approx(103, rel=0.35)
    assert frauds["amount"].median() > 300


def test_a_tenfold_risk_is_kept_and_not_taken_for_a_rule(rng):
    frail = rng.random(6_000) < 0.3
    died = rng.random(6_000) < np.where(frail, 0.1, 0.01)
    model = sg.fit(pl.DataFrame({"frail": frail, "died": died}))
    risks = model.sample(100_000, seed=0).group_by("frail").mean().sort("frail")["died"]
    assert risks.to_list() == pytest.approx([0.01, 0.1], rel=0.6)
    assert not model.findings


def test_added_rows_move_each_search_within_its_sensitivity_and_nothing_else(rng, tmp_path):
    real = customers(rng, 3_000).with_columns(
        limit=pl.col("age") // 2 + rng.integers(0, 30, 3_000), floor=rng.integers(0, 5, 3_000)
    )
    real = real.with_columns(floor=pl.min_horizontal("limit", pl.col("floor") * 8))
    spec = POLICY | {"privacy": {"unit": "row", "epsilon": 10}}
    spec |= {"rules": {"checks": ["floor <= limit"]}}
    odd = [(5, 1e300, "a", 9, 0), (12, 7.5, None, 0, 32), (-(2**63), None, "z", 2**63 - 1, None)]
    path, coins, first = tmp_path / "real.parquet", Coins.seeded(0), Recording()

    def release(table, recording, added):
        table.write_parquet(path)
        with Reading.of(path, load_spec(spec)).coupled(coins, added):
            return published(path, tmp_path, recording, spec=spec, rows=200)

    expected = release(real, first, None)
    purposes = " ".join(event.purpose for event, _, _ in first.calls)
    for asked in ("at which spend changes", "seem not to occur", "that the model lacks"):
        assert asked in purposes
    for row in odd:
        table = real.vstack(pl.DataFrame([row], real.schema, orient="row"))
        assert release(table, Recording(first), np.arange(3_001) == 3_000) == expected
