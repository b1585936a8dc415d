"""Floats that differ by rounding alone, such as 13.80936 and 13.809359999999998, are one value."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.searching import search_sorted
from synthgate.data.types import Floats, to_numbers
from synthgate.privacy.curator import Curator

_RELATIVE = 1e-6
"""A few roundings in single precision, which is how Stata and SAS users often store numbers."""
_OF_A_GAP = 1e-3


def rounded_like(real: Curator, synthetic: pl.DataFrame) -> Curator:
    """The real rows, in which such a float takes the form that the synthetic table repeats.

    Each row is treated on its own, by what is public, so no sensitivity changes.
    """
    repeated = {}
    for values in synthetic:
        if (stored := real.types.get(values.name)) and stored.dtype == pl.Float64:
            points, counts = np.unique(to_numbers(values), return_counts=True)
            if (points := points[(counts > 1) & np.isfinite(points)]).size > 1:
                repeated[values.name] = points
    return real.mapped(real.table, partial(_moved, repeated)) if repeated else real


def _moved(repeated: Mapping[str, Floats], frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(_to_points(frame[name], each) for name, each in repeated.items())


def _to_points(values: pl.Series, points: Floats) -> pl.Series:
    """Distances are halved, so that none overflows."""
    numbers, gaps = to_numbers(values), np.diff(points / 2)
    if not (points % 1).any() and np.array_equal(numbers, np.rint(numbers), equal_nan=True):
        return values  # Whole numbers carry no rounding error.
    gaps_beside = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
    reach = np.minimum(_RELATIVE * np.abs(points / 2), _OF_A_GAP * gaps_beside)
    nearest = search_sorted(points[:-1] + gaps, numbers)
    misses = np.abs(numbers / 2 - points[nearest] / 2)
    rows = np.flatnonzero((misses > 0) & (misses <= reach[nearest]))
    return values.clone().scatter(rows, points[nearest[rows]]) if rows.size else values
