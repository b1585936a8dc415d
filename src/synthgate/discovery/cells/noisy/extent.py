"""Where a variable's ordinary values end, so that its tails start there and nowhere else."""

import numpy as np
from numpy.typing import NDArray

from synthgate.data.magnitudes import far_values
from synthgate.data.types import Floats
from synthgate.discovery.cells.noisy.histogram import CLEAR, CREDIBLE, Histogram

_WIDE = 4
"""An outermost bin says little of where its rows are from this many times the median width."""
_FAR_FROM_ZERO = 4
"""In multiples of the values' own range."""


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
