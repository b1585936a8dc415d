"""A noisy histogram that is refined round by round: full bins split, and faint ones merge."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from synthgate.data.searching import search_sorted
from synthgate.data.types import Floats
from synthgate.discovery.significance import CLEAR, CREDIBLE

BINS = 64
BIN_SIGMAS = 7.0
"""A bin is split into parts that are expected to hold this many σ of rows."""
_OCTAVES = 2.0 ** np.r_[-1040:-40:40, -40:70, 70:1030:30, 1021]
"""Unusual sizes share a bin, which is cut into its octaves if it proves to hold rows."""
_CLEAR_AMONG_MANY = 4.2
"""Standard deviations for a bin among empty ones to keep its edges."""
_MANY_PARTS = 8
_FULL_TAIL = 4.0
"""In standard deviations."""
_TAIL_WIDTHS = np.array([1.0, 3.0, 7.0, 15.0])
"""Where a tail is cut, in widths of the bin beside it."""
_WIDE = 8
"""A bin is wide from this many times the median width."""
_HOLE_ODDS, _UNEVEN = 2.0, 1 / 3
"""The log odds against an empty bin between full ones, and how far its density is from theirs."""


@dataclass(frozen=True)
class NoisyCounts:
    """Unbiased estimates of counts, which may be negative."""

    counts: Floats
    variances: Floats

    def __getitem__(self, index: slice | NDArray) -> "NoisyCounts":
        return NoisyCounts(self.counts[index], self.variances[index])

    def exceeds(self, deviations: float | Floats) -> NDArray[np.bool_]:
        return self.counts >= deviations * np.sqrt(self.variances)

    def updated(self, noisy: Floats, sigma: float, parts: NDArray | None = None) -> "NoisyCounts":
        """The least-squares estimate given new counts, for which cell i was cut in `parts[i]`."""
        parts = np.ones(len(noisy), int) if parts is None else parts
        parent = np.repeat(np.arange(len(parts)), parts)
        sums = np.bincount(parent, noisy, len(parts))
        variances = 1 / (1 / self.variances + 1 / (parts * sigma**2))
        totals = variances * (self.counts / self.variances + sums / (parts * sigma**2))
        return NoisyCounts(
            noisy + ((totals - sums) / parts)[parent],
            (sigma**2 * (1 - 1 / parts) + variances / parts**2)[parent],
        )

    def joined(self, other: "NoisyCounts") -> "NoisyCounts":
        return NoisyCounts(np.r_[self.counts, other.counts], np.r_[self.variances, other.variances])

    def summed(self, groups: NDArray) -> "NoisyCounts":
        return NoisyCounts(sums_by(groups, self.counts), sums_by(groups, self.variances))


@dataclass(frozen=True)
class Histogram:
    """Bin i holds edges[i - 1] <= x < edges[i]. The first and the last are the open tails."""

    edges: Floats
    tally: NoisyCounts
    is_located: bool
    """Whether the edges are known to lie around the values, and not over the whole line."""
    limits: tuple[float, float]
    """No edge lies outside them."""
    is_bounded: bool = False

    @classmethod
    def over_octaves(cls, low: float, high: float, grid: int, pins: Floats) -> "Histogram":
        powers = _OCTAVES[grid <= _OCTAVES]
        limits = float(low), float(high + grid)
        edges = np.unique(np.clip(np.r_[-powers, 0, powers, pins], *limits))
        tally = NoisyCounts(np.zeros(len(edges) + 1), np.full(len(edges) + 1, np.inf))
        return cls(edges, tally, is_located=False, limits=limits)

    @classmethod
    def between(cls, low: float, high: float, rows: float, pins: Floats) -> "Histogram":
        """Bounds, with a guess of the rows inside that only guides the first cut."""
        edges = np.unique(np.r_[float(low), pins, float(high)])
        counts = np.r_[0, rows * np.diff(edges / (edges[-1] - edges[0] or 1)), 0]
        tally = NoisyCounts(counts, np.full(len(counts), np.inf))
        return cls(edges, tally, is_located=True, limits=(edges[0], edges[-1]), is_bounded=True)

    @property
    def is_gap(self) -> NDArray[np.bool_]:
        """Which bins are runs of faint octaves. Their rows say nothing of where their ends are."""
        sizes = np.abs(self.edges)
        inner, outer = np.minimum(sizes[:-1], sizes[1:]), np.maximum(sizes[:-1], sizes[1:])
        return np.r_[False, (inner > 0) & (outer / 4 > inner) & (not self.is_bounded), False]

    def bins_of(self, positions: NDArray) -> NDArray[np.intp]:
        return search_sorted(self.edges, positions.astype(float), "right")

    def parts(self, sigma: float, least_width: float) -> NDArray[np.intp]:
        """How many parts each bin is worth cutting into."""
        if not self.is_located:
            return self._octaves_to_count()
        counts = np.maximum(self.tally.counts * ~self.is_gap, 0)[1:-1]
        total = counts.sum() + np.maximum(self.tally.counts[[0, -1]], 0).sum()
        wanted = counts / max(BIN_SIGMAS * sigma, total / BINS)
        # Values that fill one bin may sit in a small corner of it, which noise would not hide.
        wanted = np.where(counts > 0.7 * total, np.minimum(counts / (2 * sigma), BINS), wanted)
        # So may those of a wide bin with nothing beside it, however small their share.
        is_clear, widths = self.tally.exceeds(CLEAR) & ~self.is_gap, np.diff(self.edges)
        if is_clear[1:-1].any():
            is_wide = widths / _WIDE > np.median(widths[is_clear[1:-1]])
            is_lone = is_wide & ~(is_clear[:-2] & is_clear[2:])
            wanted = np.where(is_lone, np.minimum(counts / (BIN_SIGMAS * sigma), BINS), wanted)
        if least_width:
            room = np.floor(widths / least_width)
            wanted = np.where(room <= 2 * wanted, room, wanted)
        # Bins that were too faint one by one may add up to a full tail.
        tails = self.tally[np.array([0, -1])]
        cuts = tails.exceeds(_FULL_TAIL) * (tails.counts // (CLEAR * sigma))
        low, high = 1 + np.minimum(cuts, [each.size for each in self._tail_edges])
        return np.r_[low, np.maximum(np.rint(wanted), 1), high].astype(np.intp)

    @property
    def _tail_edges(self) -> list[Floats]:
        """Where each tail may be cut, outward, in bins of doubling width that do not reach zero."""
        first, last = self.edges[[0, -1]]
        before, after = np.diff(self.edges)[[0, -1]] if first < last else (np.nan, np.nan)
        with np.errstate(over="ignore"):
            lows, highs = first - before * _TAIL_WIDTHS, last + after * _TAIL_WIDTHS
        low = max(self.limits[0], 0 if first > 0 else -np.inf)
        high = min(self.limits[1], 0 if last < 0 else np.inf)
        return [lows[lows > low], highs[highs < high]]

    def _octaves_to_count(self) -> NDArray[np.intp]:
        parts = np.ones(len(self.edges) + 1, np.intp)
        is_full = self.is_gap & self.tally.exceeds(_CLEAR_AMONG_MANY)
        # A full bin's rows may spill into the next.
        full = np.flatnonzero(self.is_gap & (np.convolve(is_full, np.ones(3), "same") > 0))
        parts[full] = np.rint(np.abs(np.log2(self.edges[full] / self.edges[full - 1])))
        return parts

    def cut(self, parts: NDArray[np.intp], grid: int) -> Floats:
        spaced = np.linspace if self.is_located else np.geomspace
        bins = zip(self.edges[:-1], self.edges[1:], parts[1:-1], strict=True)
        starts = [spaced(a, b, k, endpoint=False) if k > 1 else [a] for a, b, k in bins]
        lows, highs = (
            each[: k - 1] for each, k in zip(self._tail_edges, parts[[0, -1]], strict=True)
        )
        edges: Floats = np.concatenate([lows[::-1], *starts, self.edges[-1:], highs])
        return np.rint(edges) if grid else edges

    def measured(
        self, parts: NDArray, grid: int, noisy: Floats, sigma: float, pins: Floats, may_search: bool
    ) -> "Histogram":
        """This histogram after counting its parts. Faint bins merge, but not across `pins`."""
        edges = self.cut(parts, grid)
        cut = replace(self, edges=edges, tally=self.tally.updated(noisy, sigma, parts))
        if not self.is_located and may_search and cut._octaves_to_count().max() > 1:
            return cut
        # Judging later rounds against their own σ lets them refute a fluke of the first.
        scores = np.where(cut.is_gap, 0, cut.tally.counts / sigma)
        clear = _clear_parts(scores, parts) if self.is_located else _clear_octaves(edges, cut.tally)
        clear &= np.r_[False, np.diff(edges) > 0, False]
        kept = clear[:-1] | clear[1:] | np.isin(edges, pins)
        is_part = np.repeat(parts > 1, parts) & np.r_[False, np.diff(edges) > 0, False]
        if (held := np.flatnonzero(_clear_together(scores) & is_part)).size:
            kept[[held[0] - 1, held[-1]]] = True
        if not kept.any():
            return cut
        return replace(cut.merged(kept), is_located=True)

    def without_holes(self, spikes: Floats) -> "Histogram":
        """With rows in each faint bin that is likelier to be like its neighbours than to be empty.

        Among dozens of full bins the noise hides one or two, whose values would never be drawn.
        """
        inner, widths = self.tally[1:-1], np.diff(self.edges)
        is_full = inner.exceeds(CREDIBLE) & ~self.is_gap[1:-1]
        counts, variances = self.tally.counts.copy(), self.tally.variances.copy()
        faint = 1 + np.flatnonzero(is_full[:-2] & ~inner.exceeds(CREDIBLE)[1:-1] & is_full[2:])
        # The rows at a spike are counted apart, so its bin may well have no others.
        for place in np.setdiff1d(faint, self.bins_of(spikes) - 1):
            beside, count = [place - 1, place + 1], inner.counts[place]
            expected = (inner.counts[beside] * (widths[place] / widths[beside])).min()
            noise, doubt = inner.variances[place], (_UNEVEN * expected) ** 2
            if expected * (expected / 2 - count) < _HOLE_ODDS * noise:
                counts[place + 1] = (count * doubt + expected * noise) / (doubt + noise)
                variances[place + 1] = doubt * noise / (doubt + noise)
        return replace(self, tally=NoisyCounts(counts, variances))

    def merged(self, kept: NDArray[np.bool_]) -> "Histogram":
        """This histogram with only some of its edges."""
        tally = self.tally.summed(np.r_[0, kept.cumsum()])
        return replace(self, edges=self.edges[kept], tally=tally)


def sums_by(groups: NDArray, values: Floats, size: int = 0) -> Floats:
    return np.bincount(groups, values, size).astype(np.float64)


def _clear_together(scores: Floats) -> NDArray[np.bool_]:
    """Bins that are faint alone but clear with their neighbours. They are no part of a tail."""
    together = np.convolve(np.minimum(scores, 3), np.ones(5))[2:-2]
    return (scores >= 1) & (together >= 3 * np.sqrt(5))


def _clear_parts(scores: Floats, parts: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Among the many parts of a bin, one that stands alone may well be a fluke."""
    clear = scores >= CLEAR
    is_alone = ~(np.r_[False, clear[:-1]] | np.r_[clear[1:], False])
    is_doubtful = is_alone & np.repeat(parts >= _MANY_PARTS, parts)
    return np.where(is_doubtful, scores >= _CLEAR_AMONG_MANY, clear)


def _clear_octaves(edges: Floats, tally: NoisyCounts) -> NDArray[np.bool_]:
    """Octaves that stand out from hundreds of empty ones, alone or with their neighbours."""
    scores = tally.counts / np.sqrt(tally.variances)
    together = np.convolve(scores, np.ones(3), "same") / np.sqrt(3)
    clear = (scores >= _CLEAR_AMONG_MANY) | ((together >= _CLEAR_AMONG_MANY) & (scores >= 2))
    # Those of about the same magnitude, of either sign, are likely to hold rows too.
    sizes = np.log2(np.abs(np.r_[edges[0], edges] + np.r_[edges, edges[-1]]) + np.finfo(float).tiny)
    is_near = (np.abs(sizes[:, None] - sizes[clear]) < 1.5).any(axis=1)
    return clear | (is_near & (scores >= 2))
