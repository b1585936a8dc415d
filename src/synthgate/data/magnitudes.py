"""Spreads of numbers of any size, and the sentinels that would swamp them."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthgate.data.types import Floats

_MOST_FAR_VALUES = 6
"""At each end: room for a few codes, such as 97, 98 and 99, and for strays among them."""
_FAR = 10.0
"""The gap before a far value, in standard deviations and in mean steps of the other values."""
_FEWEST_REPEATS = 5
_FEWEST_ORDINARY = 12
"""A column with no more values than this is compared value by value, and needs no sentinels."""


def magnitude(numbers: Floats) -> float:
    """A power of two near the largest size. Dividing by it is exact, and makes squares safe."""
    return float(np.ldexp(0.5, np.frexp(np.abs(numbers).max(initial=0))[1]))


def mean_and_spread(numbers: Floats, weights: Floats | None = None) -> tuple[float, float]:
    """The mean and standard deviation of finite numbers. A constant's spread is exactly 0."""
    unit = magnitude(numbers)
    offsets = numbers / unit - numbers[0] / unit
    shift = np.average(offsets, weights=weights)
    variance = np.average((offsets - shift) ** 2, weights=weights)
    return float((numbers[0] / unit + shift) * unit), float(np.sqrt(variance) * unit)


def far_values(points: Floats, rows: NDArray[Any], fewest_others: int = 2) -> NDArray[np.bool_]:
    """Which of some distinct, rising points a wide gap parts from the others, at either end."""
    size, is_far = points.size, np.zeros(points.size, bool)
    ends = sorted(product(range(_MOST_FAR_VALUES + 1), repeat=2), key=sum, reverse=True)
    halves = points / 2
    gaps = np.diff(halves)
    for below, above in ends[:-1]:
        if size - below - above < max(fewest_others, max(below, above)):
            continue
        gap = min(gaps[below - 1] if below else np.inf, gaps[-above] if above else np.inf)
        others = slice(below, size - above)
        # The mean step is quick to find, and rules out nearly every column.
        if gap / _FAR <= (halves[size - above - 1] - halves[below]) / (size - below - above - 1):
            continue
        if gap / _FAR > mean_and_spread(halves[others], rows[others])[1]:
            is_far[:below] = is_far[size - above :] = True
            break
    return is_far


def sentinels_of(*columns: Floats) -> Floats:
    """The values that repeat far from a column's others, as -999 and 9999-12-31 do."""
    found = []
    for numbers in columns:
        points, rows = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
        repeats = rows >= _FEWEST_REPEATS
        if repeats[:_MOST_FAR_VALUES].any() or repeats[-_MOST_FAR_VALUES:].any():
            found += points[repeats & far_values(points, rows, _FEWEST_ORDINARY + 1)].tolist()
    return np.unique(found)
