"""What has been released about one variable so far, and the histogram to ask for next."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.generators.codec.cells import Cells, LevelCells, NumberCells
from synthgate.generators.marginal.denoise import nonnegative
from synthgate.generators.marginal.histogram import Histogram, Tally
from synthgate.generators.marginal.pieces import pieces_of
from synthgate.generators.marginal.sample import Counts
from synthgate.generators.marginal.variables import Variable
from synthgate.tables.binning import POOLED, Levels
from synthgate.tables.types import Floats

EVIDENT = 3.5
"""A count is taken to be above zero from this many standard deviations."""


@dataclass(frozen=True)
class Finding:
    """A variable's levels or pieces, one to a cell, with their noisy counts."""

    cells: Cells
    tally: Tally
    """One count a cell: null's is last, if there is one."""


class LevelSurvey:
    """Counts of null, of each level that is declared or was discovered, and of all others."""

    def __init__(self, variable: Variable, found: dict[object, tuple[float, float]]) -> None:
        self.variable = variable
        known = found if variable.levels is None else variable.levels
        self._levels = tuple(level for level in known if isinstance(level, str))
        if variable.levels is None:
            self._levels = tuple(level for level in self._levels if level != POOLED)
        self._tally = _tally_of([None, *self._levels, POOLED], found)
        self.size = len(self._levels) + 2

    def count(self, frame: pl.DataFrame) -> Counts:
        codes = Levels(self._levels).codes(self.variable.part.values(frame))
        return np.bincount(codes, minlength=self.size)

    def update(self, noisy: Floats, sigma: float) -> None:
        self._tally = self._tally.updated(noisy, sigma)

    def finding(self) -> Finding:
        null, tally, levels = self._tally[:1], self._tally[1:], [*self._levels, POOLED]
        is_declared, nullable = self.variable.levels is not None, _has_nulls(self.variable, null)
        is_pooled = tally.exceeds(EVIDENT)[-1] or not (self._levels or nullable)
        if is_declared or not is_pooled:
            tally, levels = tally[:-1], levels[:-1]
        tally = _possible(tally, nullable, is_declared)
        order = np.argsort(-tally.counts, kind="stable")
        cells = LevelCells.of(tuple(levels[index] for index in order), nullable)
        return _finding(cells, tally[order], null)


class NumberSurvey:
    """Counts of null, of single values, and of the other values in bins."""

    def __init__(
        self, variable: Variable, found: dict[object, tuple[float, float]], rows: float
    ) -> None:
        self.variable = variable
        low, high = variable.limits
        # Values gather at zero and, once clipped, at the bounds: these need no discovery.
        likely = {0, *(variable.limits if variable.is_bounded else ())}
        known = {key for key in found if key is not None}
        if variable.levels is not None:
            known, likely = set(variable.levels.tolist()), set()
        self._spikes = variable.array(sorted(x for x in known | likely if low <= x <= high))  # type: ignore[operator, type-var]
        self._is_known = np.array([spike in known for spike in self._spikes.tolist()], bool)
        self._tally = _tally_of([None, *self._spikes.tolist()], found)
        if variable.is_bounded:
            others = rows - self._tally.counts.sum()
            self._histogram = Histogram.between(low, high + variable.grid, others)
        else:
            self._histogram = Histogram.over_octaves(low, high, variable.grid)
        self._parts = np.ones(len(self._histogram.edges) + 1, np.intp)
        self._edges = self._histogram.edges

    @property
    def size(self) -> int:
        return len(self._tally.counts) + len(self._edges) + 1

    def plan(self, sigma: float) -> bool:
        """Choose the next bins, and say whether they would tell much that is new."""
        least_width = 7 if self.variable.part.role == "day" else self.variable.grid
        self._parts = self._histogram.parts(sigma, least_width)
        self._edges = self._histogram.cut(self._parts, self.variable.grid)
        if not self._histogram.is_located:
            return not self._tally[1:].exceeds(2 * EVIDENT).any()
        return bool(self._parts.max() >= 4)

    def count(self, frame: pl.DataFrame) -> Counts:
        positions, null = self.variable.positions(self.variable.part.values(frame))
        values = np.sort(positions[~null])
        at_spikes = np.searchsorted(values, self._spikes, "right")
        at_spikes -= np.searchsorted(values, self._spikes, "left")
        in_bins = np.diff(np.r_[0, np.searchsorted(values.astype(float), self._edges), len(values)])
        np.subtract.at(in_bins, self._bins_of(self._spikes, self._edges), at_spikes)
        return np.r_[null.sum(), at_spikes, in_bins]

    def update(self, noisy: Floats, sigma: float) -> None:
        singles, bins = np.split(noisy, [len(self._tally.counts)])
        self._tally = self._tally.updated(singles, sigma)
        self._histogram = self._histogram.measured(self._parts, self._edges, bins, sigma)

    def finding(self) -> Finding:
        variable, null, tally = self.variable, self._tally[:1], self._tally[1:]
        nullable = _has_nulls(variable, null)
        is_spike = self._is_known | tally.exceeds(EVIDENT)
        histogram = None
        if variable.levels is None and self._histogram.is_located:
            histogram = self._histogram
            counts = histogram.tally.counts.copy()
            bins = self._bins_of(self._spikes[~is_spike], histogram.edges)
            np.add.at(counts, bins, tally.counts[~is_spike])
            histogram = replace(histogram, tally=replace(histogram.tally, counts=counts))
        if variable.limits[0] == variable.limits[1]:
            is_spike[:], histogram = True, None
        lows, highs, tally = pieces_of(variable, self._spikes[is_spike], tally[is_spike], histogram)
        if not (len(lows) or nullable):
            return Finding(NumberCells.of(lows, highs, 0.0, True), Tally.unknown(1))
        ends = variable.numbers(lows), variable.numbers(highs)
        cells = NumberCells.of(*ends, variable.type.step, nullable)
        return _finding(cells, _possible(tally, nullable, variable.levels is not None), null)

    @staticmethod
    def _bins_of(positions: NDArray, edges: Floats) -> NDArray[np.intp]:
        return np.searchsorted(edges, positions.astype(float), "right")


def _tally_of(keys: list, found: dict[object, tuple[float, float]]) -> Tally:
    return Tally(*np.array([found.get(key, (0.0, np.inf)) for key in keys]).T)


def _has_nulls(variable: Variable, null: Tally) -> bool:
    return variable.nullable and bool(null.exceeds(EVIDENT)[0])


def _possible(tally: Tally, nullable: bool, is_declared: bool) -> Tally:
    """Counts above zero. Declared values that no row has must not gain rows from the noise."""
    if not len(tally.counts):
        return tally
    counts = nonnegative(tally.counts) if is_declared else tally.counts
    return replace(tally, counts=np.maximum(counts, 1e-3))


def _finding(cells: Cells, tally: Tally, null: Tally) -> Finding:
    cells = replace(cells, mass=tally.counts)
    if cells.nullable:
        tally = Tally(np.r_[tally.counts, null.counts], np.r_[tally.variances, null.variances])
    return Finding(cells, tally)
