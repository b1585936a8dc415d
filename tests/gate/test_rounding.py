"""The last digits of a computed float are no fault, and any more than that still is."""

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.metrics.rounding import _to_points
from tests.support import contract, people

ROWS = 8_000
KNOT = 1.15078
COMPUTED = {
    "a product": lambda knots: knots * KNOT,
    "single precision": lambda knots: ((knots / 7).astype("f") ** 2).astype(float),
}
EXACT = {
    "a product": lambda knots: (knots * KNOT).round(5),
    "single precision": lambda knots: (knots / 7) ** 2,
}


def winds(formula, seed):
    knots = np.random.default_rng(seed).integers(3, 14, ROWS)
    return people(ROWS, seed).with_columns(wind=pl.Series(formula(knots)))


@pytest.mark.parametrize("kind", COMPUTED)
@pytest.mark.parametrize(("factor", "result"), [(1, "pass"), (1.0001, "fail")])
def test_only_a_rounding_error_is_overlooked(kind, factor, result):
    synthetic = winds(lambda knots: factor * EXACT[kind](knots), 1)
    found = sg.evaluate(winds(COMPUTED[kind], 0), synthetic)
    assert {contract(found.assessment, name).result for name in ("tv", "covg")} == {result}


def test_a_private_release_keeps_and_passes_a_column_of_computed_values(tmp_path):
    release = sg.release(winds(COMPUTED["a product"], 0).select("wind", "sex"), tmp_path / "out")
    assert {contract(release.manifest, name).result for name in ("tv", "covg")} == {"pass"}


@pytest.mark.parametrize(("start", "span", "places"), [(2_459_000, 2, 5), (47.1, 4e-5, 14)])
def test_a_narrow_column_far_from_its_sentinel_is_not_taken_for_a_constant(start, span, places):
    """Julian dates, and the latitudes of one site."""
    rng = np.random.default_rng(0)
    real, synthetic = (
        people(ROWS, seed).with_columns(at=np.where(rng.random(ROWS) < 0.1, -999, values))
        for seed, values in enumerate(
            [(start + rng.uniform(0, span, ROWS)).round(places), start + span / 2]
        )
    )
    assert contract(sg.evaluate(real, synthetic).assessment, "tv").result == "fail"


@pytest.mark.parametrize("step", [0, 0.1, 1])
def test_one_row_does_not_decide_whether_the_others_move(step):
    """It would have more say in a private score than its sensitivity allows."""
    rows, points = [2e6 + 1] * 3, np.array([2e6, 4e6])
    without, beside = (_to_points(pl.Series(each), points, step) for each in (rows, [*rows, 0.5]))
    assert beside.head(3).equals(without)
