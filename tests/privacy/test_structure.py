"""The searches for equations and orders, replayed on a table with one more row."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

from synthgate.data.dataset import Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.discovery.structure.numbers import shapes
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


def fitted(frame, recording):
    types = {name: type_of(dtype) for name, dtype in frame.schema.items()}
    table = Table.declared(types, SPEC)
    curator = Curator(Dataset.of(Source.of(frame, types), table), Account("training", 1.0, 1e-8))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("measure", "select", "frequent"):
            patch.setattr(Curator, name, recording.listening_to(name))
        return fit_model(curator, SPEC, rows=ROWS, seed=0)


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
