"""NumPy's `searchsorted` and `interp`, several times as fast for many values in no order."""

from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

_MANY = 4_000
"""From so many values on, Polars' search repays the cost of calling it."""


def search_sorted(
    points: ArrayLike, values: NDArray[Any], side: Literal["left", "right"] = "left"
) -> NDArray[np.intp]:
    points = np.asarray(points)
    if values.ndim != 1 or values.size < _MANY or not points.size:
        return np.searchsorted(points, values, side)
    common = np.result_type(points, values)
    line, wanted = (pl.Series(each.astype(common, copy=False)) for each in (points, values))
    return line.search_sorted(wanted, side).to_numpy().astype(np.intp)


def interpolate(values: NDArray[Any], xs: NDArray[Any], ys: NDArray[Any]) -> NDArray[np.float64]:
    """Along the broken line through (xs, ys), which is level beyond its ends. All are finite."""
    with np.errstate(all="ignore"):
        slopes = np.nan_to_num(np.r_[0, np.diff(ys) / np.diff(xs), 0], posinf=0, neginf=0)
    piece = search_sorted(xs, values, "right")
    along = values - np.r_[xs[0], xs].take(piece)
    return np.asarray(np.r_[ys[0], ys].take(piece) + slopes.take(piece) * along)
