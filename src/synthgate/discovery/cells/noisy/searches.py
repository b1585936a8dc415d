"""What has been released about one variable so far, and the histogram to ask for next."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import Cells, LevelCells, NumberCells
from synthgate.data.binning import POOLED, Levels
from synthgate.data.types import Floats
from synthgate.discovery.cells.noisy.denoise import nonnegative
from synthgate.discovery.cells.noisy.histogram import Histogram, NoisyCounts
from synthgate.discovery.cells.noisy.pieces import (
    NoisyPiece,
    pieces_of,
    sentinels_among,
    tally_of,
    trim_tails,
)
from synthgate.discovery.cells.noisy.sample import Counts
from synthgate.discovery.cells.noisy.variables import SMALL, Variable
from synthgate.discovery.significance import CLEAR, CREDIBLE, EVIDENT
from synthgate.privacy.curator import Frequent

TOLERABLE = 0.04
"""A share of rows in rare levels that is not worth a last search."""
NOTABLE = 0.015
"""A share of rows that must not go missing unsaid."""
_EVIDENT_UNFOUND = 4.7
"""For a usual sentinel: there are many, and a false one would be far from any real row."""
_NULL_DOUBT = 1.5
"""In standard deviations. Every column has a count of nulls, so 1 would pass too many."""
_SMALL_ROUNDS, _MIN_ROUNDS, _SEARCH_ROUNDS = 2, 3, 4
_PAIRS = {"no": "yes", "n": "y", "false": "true", "female": "male", "negative": "positive"}
_OPPOSITES = {
    case(one): case(other)
    for pair in _PAIRS.items()
    for one, other in (pair, pair[::-1])
    for case in (str.lower, str.title, str.upper)
}
_MOSTLY, _MOST_CODES = 0.9, 20

Found = dict[Any, tuple[float, float]]
"""Common values, each with its noisy count and that count's variance. Null is None."""


@dataclass(frozen=True)
class NoisyCells:
    """A variable's levels or pieces, one to a cell, with their noisy counts."""

    cells: Cells
    tally: NoisyCounts
    """One count a cell: null's is last, if there is one."""
    bins: NDArray[np.intp]
    """For each level or piece, the bin of whose count it has a guessed part, or -1."""
    sentinels: tuple[int, ...] = ()
    """The pieces that are spikes far from the other values."""
    hidden: float = 0.0
    """The most rows that may have a level, a code or a sentinel that the cells do not show."""


class LevelSearch:
    """Counts of null, of each level that is declared or was discovered, and of all others."""

    def __init__(self, variable: Variable, found: Found) -> None:
        self.variable = variable
        known = found if variable.levels is None else variable.levels
        self._levels = tuple(level for level in known if isinstance(level, str))
        if variable.levels is None:
            self._levels = tuple(level for level in self._levels if level != POOLED)
        self._tally = _found_counts([None, *self._levels, POOLED], found)
        self.size = len(self._levels) + 2

    def count(self, frame: pl.DataFrame) -> Counts:
        codes = Levels(self._levels).codes(self.variable.part.values(frame))
        return np.bincount(codes, minlength=self.size)

    def unnamed(self, frame: pl.DataFrame) -> pl.Series:
        """Each row's key, or null if its level has a name."""
        keys = self.variable.keys(frame)
        return keys.set(keys.is_in(self._levels).fill_null(False), None)

    def update(self, noisy: Floats, sigma: float) -> None:
        self._tally = self._tally.updated(noisy, sigma)

    @property
    def named(self) -> NoisyCounts:
        return self._tally[1:-1]

    @property
    def others(self) -> NoisyCounts:
        return self._tally[-1:]

    @property
    def opposite(self) -> str | None:
        """The level that usually goes with the only one that has a name."""
        return _OPPOSITES.get(self._levels[0]) if len(self._levels) == 1 else None

    def add(self, frequent: Frequent) -> None:
        """Take the levels that a later search found out of the others."""
        known = (None, POOLED, *self._levels)
        new = {level: rows for level, rows in frequent.counts.items() if level not in known}
        tally = NoisyCounts(np.array([*new.values()]), np.full(len(new), frequent.sigma**2))
        left = self.others.joined(replace(tally, counts=-tally.counts))
        left = left.summed(np.zeros(len(new) + 1, int))
        self._tally = self._tally[:-1].joined(tally).joined(left)
        self._levels, self.size = (*self._levels, *map(str, new)), self.size + len(new)

    def is_in_doubt(self, least_rows: float) -> bool:
        """Whether so many rows seem to be null or of other levels, but the noise could be all."""
        seems_so = _is_in_doubt(self.others)[0] and self.others.counts[0] >= least_rows
        may_be_null = _may_be_null(self.variable, self._tally, least_rows)
        return bool(self.variable.levels is None and seems_so) or may_be_null

    @property
    def rarer(self) -> NoisyCounts:
        """The counts of all levels but the commonest."""
        tally = self._tally[1:] if self.variable.levels is None else self.named
        return tally[np.argsort(-tally.counts)[1:]]

    def result(self) -> NoisyCells:
        null, tally, levels = self._tally[:1], self._tally[1:], [*self._levels, POOLED]
        is_declared = self.variable.levels is not None
        nullable = self.variable.nullable and bool(null.exceeds(EVIDENT)[0])
        is_pooled = tally.exceeds(EVIDENT)[-1] or not (self._levels or nullable)
        hidden = 0.0 if is_declared or is_pooled else _at_most(tally[-1:])
        if is_declared or not is_pooled:
            tally, levels = tally[:-1], levels[:-1]
        if is_declared and _is_empty(tally, nullable):
            tally = tally[:0]
        is_ordered = self.variable.has_order
        order = np.argsort(-tally.counts * (not is_ordered), kind="stable")
        cells = LevelCells.of(tuple(levels[index] for index in order), nullable)
        cells = replace(cells, is_ordered=is_ordered)
        cells = replace(cells, mass=_mass(tally.counts[order], is_declared))
        tally = tally[order].joined(null) if nullable else tally[order]
        return NoisyCells(cells, tally, np.full(len(order), -1), hidden=hidden)


class NumberSearch:
    """Counts of null, of single values, and of the other values in bins."""

    def __init__(self, variable: Variable, found: Found, rows: float, is_small: bool) -> None:
        self.variable, self.is_small = variable, is_small
        low, high = variable.limits
        # Values gather at zero and, once clipped, at the bounds: these need no discovery.
        likely = {0, int(is_small), *(variable.limits if variable.is_bounded else ())}
        known = {key for key in found if key is not None}
        usual = {x for x in variable.usual_sentinels if low <= x <= high} - known - likely
        if variable.levels is not None:
            known, likely, usual = set(variable.levels.tolist()), set(), set()
        self._spikes = variable.array(sorted(x for x in known | likely | usual if low <= x <= high))
        self._is_guess = np.isin(self._spikes, variable.array(list(usual)))
        self._is_known = np.array([spike in known for spike in self._spikes.tolist()], bool)
        self._tally = _found_counts([None, *self._spikes.tolist()], found)
        self._others = rows - self._tally.counts.sum()
        self._rows, self._rounds = rows, 0
        # The outermost spikes get bins of their own, so that the tails can start beside them.
        points = self._spikes[self._is_known].astype(float)
        ordinary = points[~sentinels_among(points, self._tally.counts[1:][self._is_known], None)]
        outer = np.r_[points[:1], points[-1:], ordinary[:1], ordinary[-1:]][: 4 * variable.grid]
        self._pins = np.unique(np.add.outer(outer, [0, 1]))
        edges = np.r_[self._pins, np.arange((SMALL + 2) * is_small).clip(low, min(high, 2 * SMALL))]
        if variable.is_bounded:
            self._histogram = Histogram.between(low, high + variable.grid, self._others, edges)
        else:
            self._histogram = Histogram.over_octaves(low, high, variable.grid, edges)
        self._parts = np.ones(len(self._histogram.edges) + 1, np.intp)
        self._edges = self._histogram.edges

    @property
    def size(self) -> int:
        return len(self._tally.counts) + len(self._edges) + 1

    @property
    def has_wide_bins(self) -> bool:
        """Small numbers are counted one by one, unless the noise hid some that are not small."""
        return not self.is_small or self._histogram.edges[-1] > SMALL + 1

    def is_in_doubt(self, least_rows: float) -> bool:
        return _may_be_null(self.variable, self._tally, least_rows)

    def plan(self, sigma: float) -> bool:
        """Choose the next bins, and say whether they would tell much that is new."""
        least_width = 7 if self.variable.part.role == "day" else self.variable.grid
        self._parts = self._histogram.parts(sigma, least_width)
        self._edges = self._histogram.cut(self._parts, self.variable.grid)
        if self._parts[[0, -1]].max() > (1 if self.is_small else 2):
            return True
        if self.is_small:
            # Whether there is a third value decides between a flag and a count.
            bins = self._histogram.tally
            is_open = _is_in_doubt(bins).any() and not bins.exceeds(EVIDENT).any()
            return self._rounds < _SMALL_ROUNDS or bool(is_open)
        if self._rounds < _MIN_ROUNDS:
            return True
        if not self._histogram.is_located:
            return self._others > EVIDENT * sigma
        return bool(self._parts.max() >= 4)

    @property
    def rarer(self) -> NoisyCounts:
        """The counts of all single values and bins but the fullest."""
        tally = self._tally[1:][~self._is_guess]
        if self.variable.levels is None:
            tally = tally.joined(self._histogram.tally)
        return tally[np.argsort(-tally.counts)[1:]]

    def count(self, frame: pl.DataFrame) -> Counts:
        positions, null = self.variable.positions(self.variable.part.values(frame))
        values = np.sort(positions[~null])
        at_spikes = np.searchsorted(values, self._spikes, "right")
        at_spikes -= np.searchsorted(values, self._spikes, "left")
        in_bins = np.diff(np.r_[0, np.searchsorted(values.astype(float), self._edges), len(values)])
        bins = np.searchsorted(self._edges, self._spikes.astype(float), "right")
        np.subtract.at(in_bins, bins, at_spikes)
        return np.r_[null.sum(), at_spikes, in_bins]

    def update(self, noisy: Floats, sigma: float) -> None:
        singles, bins = np.split(noisy, [len(self._tally.counts)])
        self._tally = self._tally.updated(singles, sigma)
        self._rounds += 1
        if self.is_small:
            # Its tails start beside the 0 and the 1, as they do beside spikes that were found.
            shown = self._tally[1:].exceeds(EVIDENT) & ~self._is_guess
            self._pins = np.unique(np.add.outer(self._spikes[shown].astype(float), [0, 1]))
        # While many rows are still to be located, the octaves must stay to be counted again.
        may_search = self._rounds < _SEARCH_ROUNDS
        is_searching = not self._histogram.is_located and self._others > 2 * EVIDENT * sigma
        is_free = is_searching and may_search and not self.is_small
        pins = self._pins[:0] if is_free else self._pins
        self._histogram = self._histogram.measured(
            self._parts, self.variable.grid, bins, sigma, pins, may_search
        )

    def result(self) -> NoisyCells:
        variable, null, tally = self.variable, self._tally[:1], self._tally[1:]
        nullable = variable.nullable and bool(null.exceeds(EVIDENT)[0])
        evident = tally.exceeds(np.where(self._is_guess, _EVIDENT_UNFOUND, EVIDENT))
        is_spike = self._is_known | evident
        histogram, sentinels = None, self._spikes[:0]
        if variable.levels is None and self._histogram.is_located:
            histogram = self._with_single_values(~is_spike)
            spikes = self._spikes[is_spike].astype(float)
            is_sentinel = sentinels_among(spikes, tally.counts[is_spike], histogram)
            sentinels = self._spikes[is_spike][is_sentinel]
            histogram = trim_tails(histogram, spikes, is_sentinel, variable.grid)
            histogram = histogram.without_holes(spikes)
        if variable.levels is not None and _is_empty(tally, nullable):
            is_spike[:] = False
        pieces = pieces_of(variable, self._spikes[is_spike], tally[is_spike], histogram, sentinels)
        # Only a timestamp's day says whether it is null: its other parts always need values.
        may_be_empty = nullable and variable.part.role in ("value", "day")
        if variable.is_bounded and not (pieces or may_be_empty):
            histogram = None
            filled = max(self._rows - nullable * null.counts[0], 1e-3)
            pieces = [NoisyPiece(*variable.limits, filled, null.variances[0])]
        lows = variable.numbers(variable.array([piece.low for piece in pieces]))
        highs = variable.numbers(variable.array([piece.high for piece in pieces]))
        cells = NumberCells.of(lows, highs, variable.type.step, nullable or not pieces)
        rows = np.array([piece.rows for piece in pieces])
        cells = replace(cells, mass=_mass(rows, variable.levels is not None))
        bins = np.array([piece.bin for piece in pieces], np.intp)
        far = tuple(index for index, piece in enumerate(pieces) if piece.low in sentinels.tolist())
        hidden = max(self._hidden_codes(tally[is_spike], null), self._hidden_sentinels(is_spike))
        tally = tally_of(variable, pieces, histogram, far)
        return NoisyCells(cells, tally.joined(null) if cells.nullable else tally, bins, far, hidden)

    def _with_single_values(self, returned: NDArray[np.bool_]) -> Histogram:
        """The histogram with the rows of some values that were counted alone back in their bins."""
        histogram = self._histogram
        bins, counts = histogram.bins_of(self._spikes), histogram.tally.counts.copy()
        # Outside the bins that have rows, a wrong guess would add nothing but noise.
        returned = returned & ~self._is_far_guess()
        np.add.at(counts, bins[returned], self._tally.counts[1:][returned])
        return replace(histogram, tally=replace(histogram.tally, counts=counts))

    def _is_far_guess(self) -> NDArray[np.bool_]:
        """Which single values are usual sentinels that lie outside the bins with rows."""
        histogram = self._histogram
        has_rows = histogram.tally.exceeds(CREDIBLE) & ~histogram.is_gap
        has_rows[[0, -1]] = False
        return self._is_guess & ~has_rows[histogram.bins_of(self._spikes)]

    def _hidden_sentinels(self, is_spike: NDArray[np.bool_]) -> float:
        """The rows of usual sentinels that seem to be there, but too faintly to be written."""
        tally = self._tally[1:]
        return _at_most(tally[self._is_far_guess() & ~is_spike & tally.exceeds(CLEAR)])

    def _hidden_codes(self, spikes: NoisyCounts, null: NoisyCounts) -> float:
        """A few numbers that hold nearly all rows are codes, and a tail stands in for none."""
        filled, bins = self._rows - null.counts[0], self._histogram.tally
        if self.is_small:
            is_single = np.r_[False, np.diff(self._histogram.edges) == 1, False]
            is_single &= bins.exceeds(CLEAR)
            spikes, bins = spikes.joined(bins[is_single]), bins[~is_single]
        is_code = 1 < len(spikes.counts) <= _MOST_CODES and spikes.counts.sum() > _MOSTLY * filled
        if not is_code or self.variable.levels is not None or self.variable.part.role != "value":
            return 0.0
        left = NoisyCounts(np.r_[filled, -spikes.counts], np.r_[null.variances, spikes.variances])
        return _at_most(min(left, bins, key=lambda tally: tally.variances.sum()))


def _found_counts(keys: list, found: Found) -> NoisyCounts:
    return NoisyCounts(*np.array([found.get(key, (0.0, np.inf)) for key in keys]).T)


def _is_in_doubt(tally: NoisyCounts) -> NDArray[np.bool_]:
    return tally.exceeds(1) & ~tally.exceeds(EVIDENT)


def _may_be_null(variable: Variable, tally: NoisyCounts, least_rows: float) -> bool:
    """Whether it is in doubt if so many rows are null. Their count is the tally's first."""
    is_open = tally.exceeds(_NULL_DOUBT)[0] and not tally.exceeds(EVIDENT)[0]
    return bool(variable.nullable and is_open and tally.counts[0] >= least_rows)


def _at_most(tally: NoisyCounts) -> float:
    """A bound on the sum of the counts, which noise passes once in 700 times."""
    return float(max(tally.counts.sum(), 0) + 3 * np.sqrt(tally.variances.sum()))


def _is_empty(tally: NoisyCounts, nullable: bool) -> bool:
    """Whether nothing shows that a column with nulls has any of its declared values."""
    together = tally.summed(np.zeros(len(tally.counts), int))
    return nullable and not (together.exceeds(EVIDENT).any() or tally.exceeds(5).any())


def _mass(counts: Floats, is_declared: bool) -> Floats:
    """Weights above zero. Declared values that no row has must not gain rows from the noise."""
    return np.maximum(nonnegative(counts) if is_declared else counts, 1e-3)


Search = LevelSearch | NumberSearch
