"""Sets of one column's values: making, combining and testing them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import polars as pl

from synthgate.data.types import ColumnType, Mask, is_ordered, to_numbers

Interval = tuple[float, float]


@dataclass(frozen=True)
class Region:
    """The values that one column may take under a condition."""

    null: bool = False
    intervals: tuple[Interval, ...] = ()
    """For an ordered column: closed intervals on its number line."""
    levels: frozenset[str] = frozenset()
    """For any other column: levels as text, or with `excluding` the levels it may not take."""
    excluding: bool = False


Regions = Mapping[str, Region]

NULL = Region(null=True)
_BOOLEANS = frozenset({"true", "false"})
_HUGE = Fraction(10) ** 300


def present(column_type: ColumnType) -> Region:
    """Every value but null."""
    if column_type.is_ordered:
        return Region(intervals=((-math.inf, math.inf),))
    return Region(levels=_BOOLEANS) if column_type.kind == "boolean" else Region(excluding=True)


def of_levels(values: Iterable[object], column_type: ColumnType, *, inside: bool) -> Region:
    texts = frozenset(str(v).lower() if isinstance(v, bool) else str(v) for v in values)
    return intersection(Region(levels=texts, excluding=not inside), present(column_type))


def half_line(limit: Fraction, column_type: ColumnType, *, above: bool, strict: bool) -> Region:
    """The values of an ordered column on one side of a point of its number line."""
    sign = 1 if above else -1
    start = sign * min(max(limit, -_HUGE), _HUGE)
    if column_type.step:
        step = Fraction(repr(round(column_type.step, 18)))
        end = float(step * (math.floor(start / step) + 1 if strict else math.ceil(start / step)))
    else:
        stored = np.float32 if column_type.dtype == pl.Float32 and abs(start) < 1e38 else np.float64
        end = float(np.nextafter(stored(start), stored(np.inf)) if strict else stored(start))
    return Region(intervals=((end, math.inf) if above else (-math.inf, 0 - end),))


def is_empty(region: Region) -> bool:
    return not (region.null or region.intervals or region.levels or region.excluding)


def intersection(a: Region, b: Region) -> Region:
    if a.excluding and b.excluding:
        levels = a.levels | b.levels
    elif a.excluding or b.excluding:
        levels = b.levels - a.levels if a.excluding else a.levels - b.levels
    else:
        levels = a.levels & b.levels
    overlaps = ((max(x[0], y[0]), min(x[1], y[1])) for x in a.intervals for y in b.intervals)
    intervals = tuple((low, high) for low, high in overlaps if low <= high)
    return Region(a.null and b.null, intervals, levels, a.excluding and b.excluding)


def union(regions: Iterable[Region]) -> Region:
    regions = list(regions)
    intervals: list[Interval] = []
    for low, high in sorted(interval for region in regions for interval in region.intervals):
        if intervals and low <= intervals[-1][1]:
            earlier = intervals.pop()
            low, high = earlier[0], max(high, earlier[1])
        intervals.append((low, high))
    levels = frozenset[str]().union(*(r.levels for r in regions if not r.excluding))
    merged = Region(any(region.null for region in regions), tuple(intervals), levels)
    if excluded := [region.levels for region in regions if region.excluding]:
        return replace(merged, levels=frozenset.intersection(*excluded) - levels, excluding=True)
    return merged


def contains(regions: Regions, frame: pl.DataFrame) -> Mask:
    """The rows in which every column is in its region."""
    inside = np.ones(frame.height, dtype=bool)
    for name, region in regions.items():
        values = frame[name]
        if is_ordered(values):
            numbers = to_numbers(values)
            lows, highs = np.array([(-np.inf, np.nan), *region.intervals]).T
            if values.dtype == pl.Float32:
                lows, highs = lows.astype(np.float32), highs.astype(np.float32)
            is_null = np.isnan(numbers)
            matches = numbers <= highs[np.searchsorted(lows, numbers, side="right") - 1]
        else:
            listed = values.cast(pl.String).is_in(list(region.levels)).fill_null(False)
            matches, is_null = listed.to_numpy() != region.excluding, values.is_null().to_numpy()
        inside &= np.where(is_null, region.null, matches)
    return inside
