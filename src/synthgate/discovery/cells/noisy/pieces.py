"""From a histogram and spikes to sentinels, tails, and the pieces that values are drawn from."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Numbers
from synthgate.data.magnitudes import far_values
from synthgate.data.types import Floats
from synthgate.discovery.cells.noisy.histogram import Histogram, NoisyCounts, sums_by
from synthgate.discovery.cells.noisy.variables import Variable
from synthgate.discovery.significance import CLEAR, CREDIBLE

_WIDE = 4
"""An outermost bin says little of where its rows are from this many times the median width."""
_FAR_FROM_ZERO = 4
"""In multiples of the values' own range."""
_TAIL_SCALES = 6.0
"""An exponential fall is followed until it holds less than a row, or for this many scales."""


def sentinels_among(spikes: Floats, rows: Floats, histogram: Histogram | None) -> NDArray[np.bool_]:
    """Which spikes lie far from the other values."""
    lows, highs, counts = _clear_bins(histogram)
    points, places = np.unique(np.r_[spikes, lows, highs], return_inverse=True)
    weights = np.bincount(places, np.r_[np.maximum(rows, 1), counts / 2, counts / 2])
    return far_values(points, weights)[places[: spikes.size]]


def trim_tails(
    histogram: Histogram, spikes: Floats, is_sentinel: NDArray[np.bool_], grid: int
) -> Histogram:
    """The histogram with each tail beginning where the ordinary values end.

    An edge at a sentinel would draw the tail to it. And far from zero, the outermost bin may reach
    to a power of two that has nothing to do with its rows: years away, for a thin first day.
    """
    lows, highs, _ = _clear_bins(histogram)
    ordinary = spikes[~is_sentinel]
    order = np.argsort(np.r_[lows, ordinary], kind="stable")
    lows, highs = np.r_[lows, ordinary][order], np.r_[highs, ordinary + grid][order]
    if not lows.size:
        return histogram
    start = _start(lows, highs, spikes[is_sentinel])
    order = np.argsort(-highs, kind="stable")
    end = -_start(-highs[order], -lows[order], -spikes[is_sentinel])
    # A tail beyond an empty bin would have nothing to fall away from, and would lie flat.
    edges, filled = histogram.edges, np.flatnonzero(histogram.tally[1:-1].exceeds(CREDIBLE))
    start = max(start, edges[filled].min(initial=lows.min()))
    end = min(end, edges[filled + 1].max(initial=highs.max()))
    # The edges just outside are kept: a spike in mid-bin has none of its own.
    first = max(np.searchsorted(edges, start, "right") - 1, 0)
    places = np.arange(edges.size)
    return histogram.merged((first <= places) & (places <= np.searchsorted(edges, end)))


def _start(lows: Floats, highs: Floats, sentinels: Floats) -> float:
    """Where the lower tail ends, given the clear bins and ordinary spikes in order."""
    if lows.size > 3:
        span, width = highs.max() - lows[1], highs[0] - lows[0]
        if min(abs(lows[1]), abs(highs.max())) / _FAR_FROM_ZERO > span:
            is_wide = width / _WIDE > np.median(np.diff(lows[1:]))
            is_beside = lows[1] - highs[0] < width / _WIDE
            return float(lows[1] if is_wide and is_beside else lows[0])
    return float(lows[0]) if (sentinels < lows[0]).any() else -np.inf


def _clear_bins(histogram: Histogram | None) -> tuple[Floats, Floats, Floats]:
    """The ends and the rows of each bin that clearly has some between known ends."""
    if histogram is None:
        return np.empty(0), np.empty(0), np.empty(0)
    tally = histogram.tally[1:-1]
    bins = np.flatnonzero(tally.exceeds(CLEAR) & ~histogram.is_gap[1:-1])
    return histogram.edges[bins], histogram.edges[bins + 1], tally.counts[bins]


class NoisyPiece(NamedTuple):
    low: float
    high: float
    rows: float
    variance: float
    bin: int = -1
    """The bin of whose count it has a guessed part; -1 for a spike, which was counted alone."""


def pieces_of(
    variable: Variable,
    spikes: Numbers,
    tally: NoisyCounts,
    histogram: Histogram | None,
    sentinels: Numbers,
) -> list[NoisyPiece]:
    """Closed, disjoint pieces in order. `tally` counts the spikes."""
    points = spikes.tolist()
    pieces = list(map(NoisyPiece, points, points, tally.counts, tally.variances))
    ordinary = ~np.isin(spikes, sentinels)
    slices = (
        _slice_bins(variable, histogram, spikes[ordinary], tally[ordinary]) if histogram else ()
    )
    for index, group in groupby(slices, lambda each: each.bin):
        # A bin's rows are those at no spike, so its other values share them all.
        stretches = [
            (low, high, each.rows * (float(high - low + variable.grid) / (each.high - each.low)))
            for each in group
            for low, high in _around(variable, each.low, each.high, points)
        ]
        assert histogram
        rows, variance = histogram.tally.counts[index], histogram.tally.variances[index]
        total = sum(weight for *_, weight in stretches)
        pieces += [
            NoisyPiece(low, high, rows * weight / total, variance * weight / total, index)
            for low, high, weight in stretches
            if total
        ]
    return sorted(pieces)


def tally_of(
    variable: Variable, pieces: list[NoisyPiece], histogram: Histogram | None, far: Sequence[int]
) -> NoisyCounts:
    """The rows that each piece stands for: a bin that got no piece counts in the piece below."""
    tally = NoisyCounts(*np.reshape([(piece.rows, piece.variance) for piece in pieces], (-1, 2)).T)
    if not (histogram and pieces):
        return tally
    edges = _closed_edges(variable, histogram)
    lost = np.setdiff1d(np.flatnonzero(np.diff(edges)), [piece.bin for piece in pieces])
    below = np.searchsorted([float(piece.low) for piece in pieces], edges[lost], "right") - 1
    ordinary = np.setdiff1d(np.arange(len(pieces)), far)
    below = below.clip(*ordinary[[0, -1]]) if ordinary.size else below.clip(0)
    return tally.joined(histogram.tally[lost]).summed(np.r_[np.arange(len(pieces)), below])


def _slice_bins(
    variable: Variable, histogram: Histogram, spikes: Numbers, tally: NoisyCounts
) -> Iterator[NoisyPiece]:
    """Half-open slices of the bins, with counts that fall away from denser neighbours."""
    edges = _closed_edges(variable, histogram)
    widths = np.diff(edges)
    at_spikes = sums_by(histogram.bins_of(spikes), tally.counts, len(widths))
    counts = _credible(histogram, widths, at_spikes)
    # A tail, or a gap that leads to far values, falls away from its denser side whatever is beyond.
    is_tail = histogram.is_gap | np.isin(np.arange(len(widths)), [0, len(widths) - 1])
    with_spikes = counts + np.where(is_tail, 0, at_spikes)
    falls = np.where(is_tail, _falls(widths, with_spikes, np.inf), _falls(widths, counts, 2.0))
    for index in np.flatnonzero(counts).tolist():
        start, end, fall = edges[index], edges[index + 1], falls[index]
        # Days stay in flat bins with sharp ends, inside which the weekday picks one.
        is_flat = variable.part.role == "day"
        scales = 1.0 if is_flat else float(np.clip(math.log1p(counts[index]), 1, _TAIL_SCALES))
        if abs(fall) > scales:
            reach = max(widths[index] * (scales / abs(fall)), variable.grid)
            start, end = (start, start + reach) if fall > 0 else (end - reach, end)
            fall = math.copysign(scales, fall)
        slices = 1 if is_flat else 4 + 2 * int(abs(fall))
        cuts = np.linspace(start, end, slices + 1)
        cuts = np.unique(np.rint(cuts) if variable.grid else cuts)
        if len(cuts) < 2:
            continue
        places = (cuts - cuts[0]) / (cuts[-1] - cuts[0])
        shares = np.diff(np.expm1(-fall * places) / np.expm1(-fall) if fall else places)
        variance = histogram.tally.variances[index]
        for low, high, share in zip(cuts[:-1], cuts[1:], shares, strict=True):
            yield NoisyPiece(low, high, counts[index] * share, variance * share, index)


def _credible(histogram: Histogram, widths: Floats, at_spikes: Floats) -> Floats:
    """The counts of the bins that are likelier to hold rows than not, and 0 for the others."""
    tally, tails, inner = histogram.tally, [0, -1], [1, -2]
    needed = np.full(len(widths), CREDIBLE)
    # A tail may hold anything up to its neighbour's count. The wider that range, in standard
    # deviations, the less a small count speaks for it (the Bayes factor against an empty tail).
    ranges = (tally.counts + at_spikes)[inner] / np.sqrt(tally.variances[tails])
    needed[tails] = np.minimum(np.sqrt(2 * np.log(np.maximum(ranges, 2))), 4)
    # A tail that would give values a sign that no bin has needs more.
    needed[tails] += 2.5 * (histogram.edges[tails] == 0)
    return np.where(tally.exceeds(needed) & (widths > 0), tally.counts, 0.0)


def _closed_edges(variable: Variable, histogram: Histogram) -> Floats:
    """The edges with an end for each tail: within the limits, and not across zero."""
    first, last = histogram.edges[[0, -1]]
    counts = np.maximum(histogram.tally.counts, 1)
    # There must be room for the tails' rows at the density of those between them.
    reach = 4 * float(last - first) * float(counts.sum() / (counts[1:-1].sum() or counts.sum()))
    low = max(first - reach, variable.limits[0], 0 if first > 0 else -math.inf)
    high = min(last + reach, variable.limits[1] + variable.grid, 0 if last < 0 else math.inf)
    return np.r_[min(float(low), first), histogram.edges, max(float(high), last)]


def _falls(widths: Floats, counts: Floats, limiter: float) -> Floats:
    """By how much the log of the density falls across each bin, from its low end to its high.

    A bin between a denser and a sparser one gets the exponential that, carried on, meets the
    denser one's density at its middle: t·exp(t·w'/2w) / (1 - exp(-t)) = d'/d. It falls by
    at most `limiter` times the fall to the sparser one.
    """
    with np.errstate(all="ignore"):
        logs = np.where(counts > 0, np.log(counts) - np.log(widths), -np.inf)
        logs = np.r_[-np.inf, logs, -np.inf]
        before, own, after = logs[:-2], logs[1:-1], logs[2:]
        rise, drop = np.maximum(before, after) - own, own - np.minimum(before, after)
        beside = np.where(before > after, np.r_[0, widths[:-1]], np.r_[widths[1:], 0]) / widths
        low, high = np.full(len(widths), 1e-3), np.full(len(widths), 1e300)
        for _ in range(16):
            fall = np.sqrt(low) * np.sqrt(high)
            is_short = np.log(fall / -np.expm1(-fall)) + fall * beside / 2 < rise
            low, high = np.where(is_short, fall, low), np.where(is_short, high, fall)
        most = limiter * np.maximum(drop, 1e-9)
        falls = np.minimum(low, most) * np.where(before > after, 1, -1)
        return np.where((rise > 0) & (counts > 0), falls, 0.0)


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
