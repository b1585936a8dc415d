"""The last digits of a computed float are no fault, and any more than that still is."""

import numpy as np
import polars as pl
import pytest

import synthgate as sg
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
