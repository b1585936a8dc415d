"""Each column's own values make sense: grids, heaps, calendars, limits, few values, rare levels."""

import math
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import synthgate as sg
from synthgate.codec.cells import NumberCells
from synthgate.codec.heaps import Heaps, Subgrid
from synthgate.codec.parts import ColumnPart
from synthgate.data.dataset import Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import ColumnType
from synthgate.discovery.cells.discover import discover_cells
from synthgate.discovery.cells.findings import findings_of
from synthgate.discovery.cells.noisy.histogram import Histogram, NoisyCounts
from synthgate.discovery.cells.noisy.pieces import pieces_of
from synthgate.discovery.cells.noisy.variables import variables_of
from synthgate.discovery.types.exact import parse_exactly
from synthgate.expressions.evaluation import is_false
from synthgate.expressions.regions import Region
from synthgate.expressions.typecheck import parse_condition
from synthgate.io.reading import open_table
from synthgate.io.writing import write_table
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from tests.privacy.replay import Recording

ROWS = 8000
RHO = 0.108
"""What a fit has at ε = 3."""
with_and_without_noise = pytest.mark.parametrize("rho", [RHO, math.inf])


def discovered(frame, rho, types=None, rows=None, **spec):
    spec = load_spec(spec)
    types = types or parse_exactly(open_table(frame)).types
    curator = Curator(Dataset.of(Source.of(frame, types)), Account("training", rho, delta=5e-7))
    curator = curator.mapped(Table.declared(types, spec))
    return discover_cells(curator, rows or frame.height, np.random.default_rng(0), spec.structure)


def drawn(frame, rho, **spec):
    """Rows, and the findings, each of which all those rows are checked to obey."""
    cells = discovered(frame, rho, **spec)
    rows, types = cells.independent(20_000, np.random.default_rng(0)), cells.codec.types
    findings = findings_of(cells.codec)
    for each in findings:
        assert not (
            each.is_check and is_false(parse_condition(each.rule, types), rows, types).any()
        )
    return rows, [each.rule for each in findings]


def amounts():
    rng = np.random.default_rng(0)
    heap = rng.choice([1, 100, 1000], ROWS, p=[0.2, 0.3, 0.5])
    cents = np.where(rng.random(ROWS) < 0.7, 99, rng.integers(0, 100, ROWS))
    return pl.DataFrame(
        {
            "salary": rng.lognormal(6.2, 0.5, ROWS).astype(int) * 100,
            "loan": rng.integers(40, 1600, ROWS) * 25 + 3,
            "halves": rng.integers(0, 3000, ROWS) / 2,
            "income": (rng.lognormal(11, 0.6, ROWS) / heap).round().astype(int) * heap,
            "price": (rng.lognormal(4.5, 0.8, ROWS).astype(int) * 100 + cents) / 100,
            "hhmm": rng.integers(5, 24, ROWS) * 100 + rng.integers(0, 60, ROWS),
        }
    )


def bounded():
    rng = np.random.default_rng(0)
    rates = np.sort(rng.choice(np.arange(500, 3000), 30, replace=False)) / 100
    return pl.DataFrame(
        {
            "score": (100 * rng.beta(6, 0.9, ROWS)).round(1),
            "share": rng.beta(5, 1, ROWS),
            "age": rng.integers(18, 71, ROWS),
            "rate": rng.choice(rates, ROWS),
            "size": rng.choice([3750, 15000, 25000, 62500, 250000], ROWS),
        }
    )


def calendars():
    rng = np.random.default_rng(0)
    months = np.datetime64("1960-01") + rng.integers(0, 720, ROWS)
    quarters = np.datetime64("1900-04") + 3 * rng.integers(0, 480, ROWS)
    days = np.busday_offset("2015-01-01", rng.integers(0, 1500, ROWS))
    minutes = (8 * 60 + 15 * rng.integers(0, 40, ROWS)).astype("timedelta64[m]")
    return pl.DataFrame(
        {
            "first": months.astype("datetime64[D]"),
            "quarter": quarters.astype("datetime64[D]") - 1,
            "weekly": np.datetime64("2001-01-03") + 7 * rng.integers(0, 900, ROWS),
            "visit": (days + minutes).astype("datetime64[us]"),
        }
    )


@with_and_without_noise
def test_grids_are_kept_and_round_values_keep_their_shares(rho):
    real = amounts()
    rows, findings = drawn(real, rho)
    assert {"salary % 100 = 0", "loan % 25 = 3", "halves % 0.5 = 0"} <= {*findings}
    assert (rows["hhmm"] % 100).max() == 59
    cents = (pl.col("price") * 100).round() % 100
    for test in (pl.col("income") % 100 == 0, pl.col("income") % 1000 == 0, cents == 99):
        shares = [each.select(test.mean()).item() for each in (rows, real)]
        assert shares[0] == pytest.approx(shares[1], abs=0.04)
    for name in real.columns:
        assert rows[name].median() == pytest.approx(real[name].median(), rel=0.06)


def test_decimals_that_passed_through_single_precision_keep_their_grid():
    tenths = np.random.default_rng(0).normal(50, 9, ROWS).round(1).astype(np.float32)
    rows, _ = drawn(pl.DataFrame({"x": tenths.astype(float)}), RHO)
    assert rows["x"].to_numpy() == pytest.approx(rows["x"].round(1).to_numpy(), rel=1e-6)


@with_and_without_noise
def test_values_end_at_their_limits_and_few_values_stay_few(rho):
    real = bounded()
    rows, findings = drawn(real, rho)
    assert {"0 <= score <= 100", "size in (3750, 15000, 25000, 62500, 250000)"} <= {*findings}
    assert 0.99 < rows["share"].max() <= 1
    assert (rows["age"].min(), rows["age"].max()) == (18, 70)
    assert {*rows["rate"]} == {*real["rate"]}


@with_and_without_noise
def test_dates_and_times_keep_to_their_calendar(rho):
    _, findings = drawn(calendars(), rho)
    assert {*findings} == {
        "day(first) = 1",
        "quarter is the last day of its month",
        "month(quarter) in (3, 6, 9, 12)",
        "weekday(weekly) = 3",
        "weekday(visit) <= 5",
        "hour(visit) between 8 and 17",
        "minute(visit) % 15 = 0",
    }


@with_and_without_noise
def test_plain_columns_yield_no_finding(rho):
    rng = np.random.default_rng(0)
    plain = {
        "uniform": rng.random(ROWS),
        "percent": rng.integers(0, 101, ROWS),
        "normal": rng.normal(50, 10, ROWS).round(1),
        "skewed": rng.lognormal(3, 1.5, ROWS).astype(int),
        "zeros": rng.exponential(40, ROWS).round(2) * (rng.random(ROWS) < 0.2),
        "count": rng.poisson(1.5, ROWS),
        "day": [date(2020, 1, 1) + timedelta(int(n)) for n in rng.integers(0, 900, ROWS)],
    }
    assert drawn(pl.DataFrame(plain), rho)[1] == []


@with_and_without_noise
@pytest.mark.parametrize("structure", [{"find": False}, {"off": ["day(first) = 1"]}])
def test_a_finding_can_be_turned_off(rho, structure):
    rows, findings = drawn(calendars().select("first"), rho, structure=structure)
    assert findings == []
    assert (rows["first"].dt.day() != 1).any()


@pytest.mark.parametrize("values", [(0, 1), (False, True), ("fine", "fraud")])
def test_a_rare_outcome_is_kept_among_many_columns(values):
    rng = np.random.default_rng(0)
    columns = {f"x{n}": rng.integers(0, 2, 20_000) for n in range(20)}
    real = pl.DataFrame({"fraud": [values[n < 103] for n in range(20_000)], **columns})
    rows = discovered(real, RHO).independent(200_000, rng)
    # The count has a noise of about 20 rows, which the marginals go on to reduce.
    assert 30 < (rows["fraud"] == values[1]).sum() / 10 < 200


def test_flags_leave_most_of_the_budget_to_their_ties():
    flags = np.random.default_rng(0).random((ROWS, 20)) < 0.3
    cells = discovered(pl.DataFrame(flags.astype(int)), RHO)
    assert cells.sealed.curator.rho_left > 0.86 * RHO


def test_heaps_are_drawn_and_restricted_by_their_weights():
    heaps = Heaps(1.0, (Subgrid(10, 0, 6), Subgrid(5)), (0.25, 1.0))
    ends = np.array([-7]), np.array([12])
    cells = NumberCells(
        lows=ends[0],
        highs=ends[1],
        step=1.0,
        heaps=heaps,
        cell=np.r_[0],
        mass=np.r_[1.0],
        nullable=False,
    )
    values = np.arange(-7, 13)
    weights = 0.25 * (values % 10 < 6) + (values % 5 == 0)
    numbers = cells.draw_numbers(np.zeros(100_000, np.int32), np.random.default_rng(0))
    assert np.bincount(numbers + 7) / 100_000 == pytest.approx(weights / weights.sum(), abs=0.006)
    share, _ = cells.restricted(Region(intervals=((0, 4),)))
    assert share == pytest.approx([weights[7:12].sum() / weights.sum()])


SIZES = ["small", "medium", "large", "huge"]


@pytest.mark.parametrize("no_dp", [False, True])
def test_declared_levels_keep_their_order(no_dp, tmp_path):
    sizes = np.random.default_rng(0).choice(SIZES, 2000, p=[0.1, 0.5, 0.3, 0.1])
    options = {"spec": {"columns": {"size": {"levels": SIZES}}}, "no_dp": no_dp}
    model = sg.fit(pd.DataFrame({"size": pd.Categorical(sizes)}), home=tmp_path / "a", **options)
    cells = model.generator.codec.cells[ColumnPart("size")]
    assert cells.is_ordered
    assert list(cells.levels) == SIZES
    ordered = pd.CategoricalDtype(SIZES, ordered=True)
    assert model.sample(1)["size"].dtype == ordered
    write_table(model.batches(5), tmp_path / "out.parquet", model.types, model.origin)
    assert pq.read_table(tmp_path / "out.parquet").to_pandas()["size"].dtype == ordered
    frame = pl.DataFrame({"size": sizes}).cast(pl.Enum(sorted(SIZES)))
    assert sg.fit(frame, home=tmp_path / "b", **options).sample(1)["size"].dtype == pl.Enum(SIZES)


def test_values_that_are_faint_one_by_one_keep_their_spread():
    rng = np.random.default_rng(0)
    flags = {f"flag{n}": rng.integers(0, 2, ROWS) for n in range(18)}
    reports = rng.integers(1, 12, ROWS) * (rng.random(ROWS) < 0.08)
    frame = pl.DataFrame(flags | {"reports": reports})
    means = [drawn(frame, RHO)[0].filter(pl.col("reports") > 0)["reports"].mean() for _ in range(5)]
    assert 4 < np.median(means) < 9


def test_the_values_between_spikes_get_all_the_rows_of_their_bin():
    (variable,) = variables_of(Table.declared({"n": ColumnType("integer", "Int64")}, load_spec({})))
    tally = NoisyCounts(np.array([0.0, 300.0, 0.0]), np.ones(3))
    histogram = Histogram(np.array([8.0, 16.0]), tally, True, (0, 99))
    spikes, counts = np.array([8, 9, 10, 12, 13]), NoisyCounts(np.full(5, 200.0), np.ones(5))
    pieces = pieces_of(variable, spikes, counts, histogram, spikes[:0])
    assert [each[:3] for each in pieces if each.bin > 0] == [(11, 11, 100), (14, 15, 200)]


@pytest.mark.parametrize(("rare", "written"), [("Yes", "Yes"), ("Maybe", "(other)")])
def test_a_rare_level_is_guessed_from_its_opposite_only_if_the_rows_have_it(rare, written):
    frame = pl.DataFrame({"answer": ["No"] * (ROWS - 24) + [rare] * 24})
    runs = [set(drawn(frame, RHO)[0]["answer"]) for _ in range(15)]
    assert {"No", written} in runs
    assert sum("Yes" in each for each in runs) < 5 or rare == "Yes"


def extreme(dtype, sign):
    if dtype.is_temporal():
        moment = datetime(9999, 12, 31, 23, 59, 59) if sign > 0 else datetime(1, 1, 1)
        return moment.date() if dtype == pl.Date else moment
    return sign * (1.7e308 if dtype.is_float() else 2**63 - 1)


def test_one_more_row_moves_no_question_past_its_sensitivity():
    rare = {"flag": np.arange(ROWS) // (ROWS - 30), "word": ["a"] * (ROWS - 110) + ["b"] * 110}
    rare["answer"] = ["no"] * (ROWS - 110) + ["yes"] * 110
    rare["note"] = [f"note {n}" if n % 5 else "usual" for n in range(ROWS)]
    real = pl.concat([amounts(), bounded(), calendars(), pl.DataFrame(rare)], how="horizontal")
    types = parse_exactly(open_table(real)).types

    def listened(frame, recording):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("measure", "select", "frequent"):
                patch.setattr(Curator, name, recording.listening_to(name))
            codec = discovered(frame, RHO, types, ROWS).codec
        return codec.independent(500, np.random.default_rng(0))

    first = Recording()
    expected = listened(real, first)
    asked = {event.purpose.split(" of ")[0] for event, *_ in first.calls}
    assert {"small numbers", "numbers with few values", "limits", "grid", "calendar"} <= asked
    assert {"rare values", "other levels", "nulls"} <= asked
    assert any("answer" in e.purpose and "exponential" in e.mechanism for e, *_ in first.calls)
    ordered = {name: dtype for name, dtype in real.schema.items() if dtype != pl.String}
    added = [{name: extreme(dtype, sign) for name, dtype in ordered.items()} for sign in (1, -1)]
    for row in (*added, {}, real.row(0, named=True)):
        longer = pl.concat([real, pl.DataFrame([{"word": None} | row], real.schema)])
        assert listened(longer, Recording(first)).equals(expected)


@pytest.mark.parametrize(
    ("sigma", "spikes", "is_filled"), [(40, [], True), (15, [], False), (40, [12], False)]
)
def test_a_faint_bin_between_full_ones_gets_rows_unless_it_is_clearly_empty(
    sigma, spikes, is_filled
):
    tally = NoisyCounts(np.array([0.0, 100, 100, 25, 100, 0]), np.full(6, sigma**2.0))
    histogram = Histogram(np.arange(10.0, 15), tally, True, (0, 99))
    after = histogram.without_holes(np.array(spikes, float)).tally
    assert (25 < after.counts[3] < 100) == is_filled
    assert np.array_equal(np.delete(after.counts, 3), np.delete(tally.counts, 3))
