"""The searches for equations and orders, replayed on a table with one more row."""

from datetime import date, datetime
from itertools import cycle

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.dataset import Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.discovery.cells.discover import discover_cells
from synthgate.discovery.structure.numbers import shapes
from synthgate.discovery.structure.numbers.equation_search import derive_declared
from synthgate.discovery.structure.search import StructureSearch
from synthgate.expressions.typecheck import parse_condition
from synthgate.model.fitting import fit_model
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from tests.privacy.replay import LeakError, Recording

ROWS = 4_000
SPEC = load_spec({"rules": {"checks": ["twice = 2 * whole"]}})


def structured():
    rng = np.random.default_rng(0)
    start = np.datetime64("2030-01-01T00:00:00") + rng.integers(3e7, size=ROWS)
    price, qty, whole = (
        rng.integers(100, 5_000, ROWS),
        rng.integers(1, 9, ROWS),
        rng.poisson(rng.gamma(3, 9, ROWS)),
    )
    return pl.DataFrame(
        {
            "start": start.astype("M8[us]"),
            "end": (start + rng.integers(9_000, size=ROWS)).astype("M8[us]"),
            "day": start.astype("M8[D]"),
            "price": price,
            "qty": qty,
            "net": price * qty + 500 * (rng.random(ROWS) < 0.1),
            "lprice": np.log(price),
            "whole": whole,
            "part": rng.binomial(whole, rng.random(ROWS)),
            "twice": np.where(rng.random(ROWS) < 0.2, np.nan, 2 * whole),
        }
    ).fill_nan(None)


def fitted(frame, recording, spec=SPEC):
    types = {name: type_of(dtype) for name, dtype in frame.schema.items()}
    table = Table.declared(types, spec)
    curator = Curator(Dataset.of(Source.of(frame, types), table), Account("training", 1.0, 1e-8))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("measure", "select", "frequent"):
            patch.setattr(Curator, name, recording.listening_to(name))
        return fit_model(curator, spec, rows=ROWS, seed=0)


def neighbours(real):
    times = {"start": datetime(1, 1, 1), "end": datetime(9999, 12, 31), "day": date(9999, 12, 31)}
    whole = ("price", "qty", "net", "whole", "part")
    rows = [
        times | dict.fromkeys(whole, 2**63 - 1) | {"lprice": 1e308, "twice": -1e308},
        dict.fromkeys(whole, -(2**63)) | {"qty": 0, "lprice": 5e-324},
        {"qty": None},
        *real.head(3).rows(named=True),
    ]
    return [pl.concat([pl.DataFrame([row], real.schema), real]) for row in rows]


def test_one_more_row_changes_a_model_only_through_the_mechanisms():
    real, first = structured(), Recording()
    model = fitted(real, first)
    rules = {each.rule for each in model.findings}
    assert {"net = price * qty", "day = date(start)", "part <= whole"} <= rules
    assert {"end >= start", "start <= end"} & rules
    moved = set()
    for longer in neighbours(real):
        again = Recording(first)
        assert fitted(longer, again).theta_ref == model.theta_ref
        pairs = zip(first.calls, again.calls, strict=True)
        moved |= {a[0].purpose for a, b in pairs if not np.array_equal(a[1], b[1])}
    assert {f"{step} an equation" for step in ("choice of", "constants of", "form of")} <= moved
    assert {"rows that keep an equation", "rows that keep an order"} <= moved


def test_the_replay_notices_a_window_that_is_scaled_by_the_rows(monkeypatch):
    def by_own_range(term, values):
        numbers = honest(term, values)
        is_public = values is term.column.drawn
        return numbers if is_public else numbers - 1e-9 * np.nanmax(np.abs(numbers))

    honest = shapes.Term.of
    monkeypatch.setattr(shapes.Term, "of", by_own_range)
    real, first = structured(), Recording()
    fitted(real, first)
    with pytest.raises(LeakError, match="choice of an equation"):
        fitted(neighbours(real)[0], Recording(first))


def test_many_declared_equations_do_not_overspend():
    rng, spec = np.random.default_rng(0), [f"y{n} = x + {n}" for n in range(75)]
    x = rng.integers(0, 9, ROWS)
    made = {f"y{n}": np.where(rng.random(ROWS) < 0.3, np.nan, x + n) for n in range(75)}
    real = pl.DataFrame({"x": x} | made).fill_nan(None).cast(pl.Int64)
    # Declared bounds make the cells cheap enough for a budget at which every count is dear.
    columns = {name: {"bounds": [0, 90]} for name in real.columns}
    spec = load_spec({"rules": {"checks": spec}, "columns": columns})
    types = {name: type_of(dtype) for name, dtype in real.schema.items()}
    dataset = Dataset.of(Source.of(real, types), Table.declared(types, spec))
    curator = Curator(dataset, Account("training", 20.0, 1e-8))
    cells = discover_cells(curator, ROWS, rng)
    curator = curator.reserving(curator.rho_left - 0.01)
    search = StructureSearch(cells, curator, spec.structure, (), rng)
    derive_declared(search, {rule: parse_condition(rule, types) for rule in spec.rules.checks})
    assert len(search.relations) == 75
    assert curator.rho_left > 0.006


@pytest.mark.parametrize(("units", "is_found"), [(9, False), (50, True)])
def test_without_noise_an_equation_needs_the_rows_of_ten_units(units, is_found):
    rng = np.random.default_rng(0)
    x, is_large = rng.integers(0, 10**5, ROWS), np.arange(ROWS) < 0.9 * ROWS
    real = pl.DataFrame(
        {
            "person": np.where(is_large, np.arange(ROWS) % units, np.arange(ROWS)),
            "x": x,
            "y": np.where(is_large, x, rng.permutation(x)) + 4_321,
        }
    )
    spec = {"privacy": {"unit": "person", "max_rows": ROWS}, "generator": {"kind": "copula"}}
    rules = [each.rule for each in sg.fit(real, spec=spec, no_dp=True, seed=0).findings]
    assert any("4321" in rule for rule in rules) == is_found


def stored_in_other_ways():
    real, zone = structured(), "America/New_York"
    at = pl.col("start").dt
    real = real.select(
        pl.col("start", "end").dt.replace_time_zone("UTC").dt.convert_time_zone(zone),
        pl.col("price", "net").cast(pl.Decimal(38, 2)),
        pl.col("lprice").cast(pl.Float32),
        pl.col("whole", "part").cast(pl.UInt64),
        "qty",
    )
    return real.with_columns(
        day=at.date(),
        hour=at.hour(),
        month=at.strftime("%B"),
        length=pl.col("end") - pl.col("start"),
        size=pl.when(pl.col("price") < 2_000).then(pl.lit("small")).otherwise(pl.lit("large")),
    )


def at_the_end(dtype, sign):
    """The largest or smallest value that is read into a column of this type."""
    if dtype in (pl.Date, pl.Datetime):
        end = datetime(9999, 12, 31, 23, 59, 59) if sign > 0 else datetime(1, 1, 1)
        return pl.Series([end]).cast(dtype)
    if dtype.is_integer():
        return pl.select(dtype.max() if sign > 0 else dtype.min()).to_series()
    ends = {pl.Duration: 2**63 - 1, pl.Decimal: 10**36 - 1, pl.Float32: 3.4e38, pl.String: 0}
    return pl.Series([sign * ends[dtype.base_type()]]).cast(dtype)


@pytest.mark.filterwarnings("error")
def test_no_value_of_any_type_raises_or_warns():
    real, first = stored_in_other_ways(), Recording()
    model = fitted(real, first, load_spec({}))
    assert len(model.generator.relations) >= 6
    for signs in ([1], [-1], [1, -1]):
        pairs = zip(real.schema.items(), cycle(signs))
        row = pl.DataFrame({name: at_the_end(dtype, sign) for (name, dtype), sign in pairs})
        again = fitted(pl.concat([row, real]), Recording(first), load_spec({}))
        assert again.theta_ref == model.theta_ref
