"""Floats that differ by rounding alone, such as 13.80936 and 13.809359999999998, are one value."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.searching import search_sorted
from synthgate.data.types import Floats, to_numbers
from synthgate.privacy.curator import Curator

_SINGLE, _DOUBLE = 1e-6, 1e-12
"""A few roundings in each precision. Stata and SAS users often store numbers in single."""
_OF_A_GAP, _OF_A_STEP = 1e-3, 0.25


def rounded_like(real: Curator, synthetic: pl.DataFrame) -> Curator:
    """The real rows, in which such a float takes the form that the synthetic table repeats.

    Each row is treated on its own, by what is public, so no sensitivity changes.
    """
    repeated = {}
    for values in synthetic:
        if (stored := real.types.get(values.name)) and stored.dtype == pl.Float64:
            points, counts = np.unique(to_numbers(values), return_counts=True)
            if (points := points[(counts > 1) & np.isfinite(points)]).size > 1:
                repeated[values.name] = points, stored.step
    return real.mapped(real.table, partial(_moved, repeated)) if repeated else real


def _moved(repeated: Mapping[str, tuple[Floats, float]], frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(_to_points(frame[name], *each) for name, each in repeated.items())


def _to_points(values: pl.Series, points: Floats, step: float) -> pl.Series:
    """None moves a whole step, or a whole unit. Distances are halved, so that none overflows."""
    numbers, gaps = to_numbers(values), np.diff(points / 2)
    if not (points % 1).any() and np.array_equal(numbers, np.rint(numbers), equal_nan=True):
        return values  # This only saves time: one row must never decide whether another moves.
    gaps_beside = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
    reach = np.minimum(_SINGLE * np.abs(points / 2), _OF_A_GAP * gaps_beside)
    reach = np.minimum(reach, _OF_A_STEP * (step or 1) / 2)
    nearest = search_sorted(points[:-1] + gaps, numbers)
    misses = np.abs(numbers / 2 - points[nearest] / 2)
    rows = np.flatnonzero((misses > 0) & (misses <= reach[nearest]))
    if not step:
        rows = rows[
            _is_single(numbers[rows]) | (misses[rows] <= _DOUBLE * np.abs(numbers[rows] / 2))
        ]
    return values.clone().scatter(rows, points[nearest[rows]]) if rows.size else values


def _is_single(numbers: Floats) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        return np.equal(numbers.astype(np.float32), numbers)
