"""From a histogram and spikes to the pieces of the number line that values are drawn from."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

import numpy as np

from synthgate.generators.codec.cells import Numbers
from synthgate.generators.marginal.histogram import Histogram, Tally
from synthgate.generators.marginal.variables import Variable
from synthgate.tables.types import Floats

_TAIL_SCALES = 6.0
"""An exponential fall is followed for this many of its scales."""

Piece = tuple[float, float, float, float]
"""Its lowest and highest position, its count and the count's variance."""


def pieces_of(
    variable: Variable, spikes: Numbers, tally: Tally, histogram: Histogram | None
) -> tuple[Numbers, Numbers, Tally]:
    """The lows, highs and counts of disjoint pieces in order. `tally` counts the spikes."""
    points = spikes.tolist()
    pieces: list[Piece] = list(zip(points, points, tally.counts, tally.variances, strict=True))
    for start, end, count, variance in _sloped(variable, histogram) if histogram else ():
        stretches = list(_around(variable, start, end, points))
        widths = np.array([float(high - low + variable.grid) for low, high in stretches])
        for (low, high), share in zip(stretches, widths / (widths.sum() or 1), strict=True):
            pieces.append((low, high, count * share, variance * share))
    pieces.sort()
    lows, highs, counts, variances = ([piece[i] for piece in pieces] for i in range(4))
    return variable.array(lows), variable.array(highs), Tally(np.array(counts), np.array(variances))


def _sloped(variable: Variable, histogram: Histogram) -> Iterator[Piece]:
    """Half-open slices of the bins, with counts that fall away from denser neighbours."""
    edges = _closed_edges(variable, histogram)
    widths = np.diff(edges)
    needed = np.r_[2.0, np.ones(len(widths) - 2), 2.0]
    if variable.grid:
        needed[[0, -1]] = 2.5
    # A tail that would give values a sign that no bin has needs better evidence.
    needed[[0, -1]] += 2 * (histogram.edges[[0, -1]] == 0)
    is_kept = histogram.tally.exceeds(needed) & (widths > 0)
    counts = np.where(is_kept, histogram.tally.counts, 0.0)
    if variable.is_bounded and not counts[1:-1].any():
        counts = np.r_[0, widths[1:-1] / widths[1:-1].sum() * 1e-3, 0]
    falls = _falls(widths, counts)
    for index in np.flatnonzero(counts):
        start, end, fall = edges[index], edges[index + 1], falls[index]
        if abs(fall) > _TAIL_SCALES:
            reach = max(widths[index] * (_TAIL_SCALES / abs(fall)), variable.grid)
            start, end = (start, start + reach) if fall > 0 else (end - reach, end)
            fall = math.copysign(_TAIL_SCALES, fall)
        # Days stay in whole bins, inside which the weekday picks one.
        slices = 1 if variable.part.role == "day" else 4 + 2 * int(abs(fall))
        cuts = np.linspace(start, end, slices + 1)
        cuts = np.unique(np.rint(cuts) if variable.grid else cuts)
        if len(cuts) < 2:
            continue
        places = (cuts - cuts[0]) / (cuts[-1] - cuts[0])
        shares = np.diff(np.expm1(-fall * places) / np.expm1(-fall) if fall else places)
        variance = min(histogram.tally.variances[index], 1e18)
        yield from zip(cuts[:-1], cuts[1:], counts[index] * shares, variance * shares, strict=True)


def _closed_edges(variable: Variable, histogram: Histogram) -> Floats:
    """The edges with an end for each tail: within the limits, and not across zero."""
    first, last = histogram.edges[[0, -1]]
    reach = 4 * (last - first)
    low = max(first - reach, variable.limits[0], 0 if first > 0 else -math.inf)
    high = min(last + reach, variable.limits[1] + variable.grid, 0 if last < 0 else math.inf)
    return np.r_[min(float(low), first), histogram.edges, max(float(high), last)]


def _falls(widths: Floats, counts: Floats) -> Floats:
    """By how much the log of the density falls across each bin, from its low end to its high.

    A bin between a denser and a sparser one gets the exponential that, carried on, meets the
    denser one's density at its middle: t·exp(t·w'/2w) / (1 - exp(-t)) = d'/d.
    """
    with np.errstate(all="ignore"):
        logs = np.r_[-np.inf, np.where(counts > 0, np.log(counts / widths), -np.inf), -np.inf]
        before, own, after = logs[:-2], logs[1:-1], logs[2:]
        rise, drop = np.maximum(before, after) - own, own - np.minimum(before, after)
        beside = np.where(before > after, np.r_[0, widths[:-1]], np.r_[widths[1:], 0]) / widths
        low, high = np.full(len(widths), 1e-3), np.full(len(widths), 1e9)
        for _ in range(12):
            fall = np.sqrt(low * high)
            is_short = np.log(fall / -np.expm1(-fall)) + fall * beside / 2 < rise
            low, high = np.where(is_short, fall, low), np.where(is_short, high, fall)
        falls = np.minimum(low, 2 * drop) * np.where(before > after, 1, -1)
        return np.where((rise > 0) & (drop > 0) & (counts > 0), falls, 0.0)


def _around(
    variable: Variable, start: float, end: float, spikes: list[float]
) -> Iterator[tuple[float, float]]:
    """The closed stretches of start <= x < end that are free of spikes."""

    def beside(position: float, direction: int) -> float:
        if variable.grid:
            return position + direction
        return math.nextafter(position, direction * math.inf)

    if variable.type.kind == "integer":
        start, end = int(start), int(end)
    low, high = max(start, variable.limits[0]), min(beside(end, -1), variable.limits[1])
    inner = spikes[bisect_left(spikes, low) : bisect_right(spikes, high)]
    lows, highs = [low, *(beside(x, 1) for x in inner)], [*(beside(x, -1) for x in inner), high]
    return ((low, high) for low, high in zip(lows, highs, strict=True) if low <= high)
