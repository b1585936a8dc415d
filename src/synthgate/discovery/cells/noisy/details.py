"""What bins leave open of a number: its limits, grid, heaping, calendar, and if it has few values.

Each choice is among counts of rows, plus whole numbers that follow from released values. So a row
moves each score by at most 1, and all of them the same way.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import NumberCells, add_steps, exact_numbers
from synthgate.codec.heaps import Heaps, Subgrid, ticks_of
from synthgate.data.types import Floats
from synthgate.discovery.cells.calendars import CALENDARS, CalendarSearch, calendar_scores
from synthgate.discovery.cells.heaping import HeapSearch, class_counts
from synthgate.discovery.cells.noisy.budget import DiscoveryBudget
from synthgate.discovery.cells.noisy.few_values import are_apart, nearest_spikes
from synthgate.discovery.cells.noisy.histogram import NoisyCounts, sums_by
from synthgate.discovery.cells.noisy.limits import LimitSearch
from synthgate.discovery.cells.noisy.sample import Counts, SealedSample
from synthgate.discovery.cells.noisy.searches import NoisyCells
from synthgate.discovery.cells.noisy.variables import Variable
from synthgate.discovery.cells.reshaping import Reshaped
from synthgate.discovery.significance import CLEAR
from synthgate.privacy.budget import SHARES

_CHOICE_SIGMA, _COUNT_SIGMA, _LIMIT_SIGMA = 0.01, 0.004, 0.002
"""The noise, as a share of the rows, below which no more ρ is spent on a question."""
_FEWEST_LIMITS = 4
"""The budget for limits is divided as if there were at least so many."""
_FEW = 100
"""Among more values, the many rare ones are better invented than moved to the common ones."""
_DIGITS = 6
"""To so many digits, a single-precision float is the decimal that it was read from."""
_NEARLY_ALL, _MOST = 0.9, 0.5
"""The share of rows in known values from which they alone are written; the same, given peaks."""
_FEWEST_SIGMAS = 6
"""With fewer rows outside the spikes, no grid or calendar could win a choice."""

Count = Callable[[float], None]
"""Counts the rows on what was chosen, for at most this ρ, and keeps it if they bear it out."""


def with_details(
    sample: SealedSample,
    results: Mapping[Variable, NoisyCells],
    peaked: Collection[Variable],
    budget: DiscoveryBudget,
) -> dict[Variable, NoisyCells]:
    """Of numbers in bins. Most of the values of those that are `peaked` stand apart."""
    columns = [_Details(sample, variable, result) for variable, result in results.items()]
    columns = [column for column in columns if column.is_loose.any()]
    ends = [
        (each, side) for each in columns for side in (1, -1) if each.limit(side).candidates[0].size
    ]
    for column, side in ends:
        column.find_limit(side, budget.part(SHARES.limits, max(len(ends), _FEWEST_LIMITS)))
    # A limit may have left nothing but spikes.
    loose = [column for column in columns if column.is_loose.any()]
    rho = budget.part(SHARES.grid_choices, max(len(loose), 2))
    # This is settled first: on a coarse grid, heaps no longer look round.
    few = {each.variable: each for each in loose if each.has_few_values(each.variable in peaked)}
    chosen = [
        column.choose_calendar(rho)
        if column.variable.type.kind == "date"
        else column.choose_grid(rho)
        for column in loose
        if column.variable not in few
    ]
    counts = [count for count in chosen if count]
    rho = budget.part(SHARES.grid_counts, max(len(counts), 4))
    for count in counts:
        count(rho)
    for column in few.values():
        column.keep_to_spikes()
    return {column.variable: column.result for column in columns}


@dataclass
class _Details:
    sample: SealedSample
    variable: Variable
    result: NoisyCells

    @property
    def cells(self) -> NumberCells:
        assert isinstance(self.result.cells, NumberCells)
        return self.result.cells

    @property
    def is_loose(self) -> NDArray[np.bool_]:
        return self.result.bins >= 0

    @property
    def is_ordinary(self) -> NDArray[np.bool_]:
        return ~np.isin(np.arange(self.cells.filled), self.result.sentinels)

    @property
    def _bins(self) -> NDArray[np.intp]:
        """With one for each spike."""
        bins = self.result.bins
        return np.where(self.is_loose, bins, bins.max() + 1 + np.arange(bins.size))

    @property
    def _is_time(self) -> bool:
        return self.variable.type.kind in ("time", "duration")

    def limit(self, side: int) -> LimitSearch:
        return LimitSearch(self.cells, self.is_loose, self.is_ordinary, side, self._is_time)

    def find_limit(self, side: int, most: float) -> None:
        search = self.limit(side)
        limits, _ = search.candidates
        if limits.size:
            rho = self.sample.rho_for(_LIMIT_SIGMA * self.cells.mass.sum(), most)
            chosen = self._choose(search.scores, rho, "limits")
            if chosen < limits.size:
                self._reshape(search.within(limits[chosen]))

    def choose_calendar(self, most: float) -> Count | None:
        search = CalendarSearch(self.cells, self.is_loose)
        rows = self.cells.mass[self.is_loose].sum()
        rho = self.sample.rho_for(_CHOICE_SIGMA * rows, most)
        if not search.is_possible or rows < _FEWEST_SIGMAS * self.sample.curator.sigma(1, rho):
            return None
        chosen = self._choose(lambda x, _: calendar_scores(search.loose(x), rows), rho, "calendar")
        if chosen == len(CALENDARS):
            return None

        def rows_off(days: Floats) -> Counts:
            return np.array([(~CALENDARS[chosen].holds(search.loose(days))).sum()])

        def count(most: float) -> None:
            rho = self.sample.rho_for(_COUNT_SIGMA * rows, most)
            off, sigma = self._count(rows_off, rho, "calendar")
            if off[0] < min(CLEAR * sigma, (1 - _NEARLY_ALL) * rows):
                self._reshape(search.on(CALENDARS[chosen]))

        return count

    def choose_grid(self, most: float) -> Count | None:
        column = self if self.cells.step else self._in_digits()
        search = HeapSearch(column.cells, column.cells.step, column.is_loose, self._is_time)
        rows = search.rows
        rho = self.sample.rho_for(_CHOICE_SIGMA * rows, most)
        if rows < _FEWEST_SIGMAS * self.sample.curator.sigma(1, rho) or not search.candidates:
            return None
        chosen = self._choose(
            lambda x, scale: search.scores(search.loose_ticks(x)[0], rows, scale), rho, "grid"
        )
        if chosen == len(search.candidates):
            return None
        family = search.family(search.candidates[chosen])

        def count(most: float) -> None:
            rho = self.sample.rho_for(_COUNT_SIGMA * rows, most)
            counts, sigma = self._count(
                lambda numbers: class_counts(family, search.loose_ticks(numbers)[0]), rho, "grid"
            )
            if heaps := search.fit(family, counts, sigma, column._bins):
                self.result = column.result
                self._heap(heaps)

        return count

    def _in_digits(self) -> "_Details":
        """Continuous values to their first digits, in which some of them may still be round."""
        cells, is_loose, column = self.cells, self.is_loose, replace(self)
        size = np.abs(np.r_[cells.lows[is_loose], cells.highs[is_loose]]).max()
        if not (self.variable.type.dtype.is_float() and 1e-3 < size < 1e12):
            return column
        unit = 10.0 ** (math.ceil(math.log10(size)) - _DIGITS)
        first, last = ticks_of(cells.lows, unit), ticks_of(cells.highs, unit) - 1
        first += np.isin(first, first[~is_loose])
        lows, highs = (
            np.where(is_loose, add_steps(np.zeros(ticks.size), ticks, unit), ends)
            for ticks, ends in ((first, cells.lows), (last, cells.highs))
        )
        weights = ~is_loose | (first <= last)
        if cells.mass[weights].sum() > _NEARLY_ALL * cells.mass.sum():
            column._reshape(Reshaped(np.arange(lows.size), lows, highs, weights.astype(float)))
            column.result = replace(column.result, cells=replace(column.cells, step=unit))
        return column

    def _heap(self, heaps: Heaps) -> None:
        """Weigh the pieces, and put them on the coarsest grid that holds all ordinary values."""
        cells, is_loose, unit = self.cells, self.is_loose, heaps.unit
        weights = np.where(is_loose, heaps.weigh(cells.lows, cells.highs).sum(axis=1), 1)
        periods, offsets, spans = np.transpose(heaps.subgrids)
        spikes = ticks_of(cells.lows[self.is_ordinary & ~is_loose], unit)
        stride = (
            math.gcd(*periods, *(np.r_[offsets, spikes] - offsets[0])) if spans.max() == 1 else 1
        )
        grid = Subgrid(stride, offsets[0] % stride)
        first, last = ticks_of(cells.lows, unit), ticks_of(cells.highs, unit)
        moves = grid.member(grid.rank(first)) - first, grid.member(grid.rank(last + 1) - 1) - last
        lows, highs = (
            np.where(is_loose, add_steps(ends, move, unit), ends)
            for ends, move in zip((cells.lows, cells.highs), moves, strict=True)
        )
        self._reshape(Reshaped(np.arange(lows.size), lows, highs, weights / cells.widths))
        step = add_steps(np.zeros(1), np.array([stride]), unit).item()
        cells = replace(self.cells, step=step, heaps=None if heaps.subgrids == (grid,) else heaps)
        self.result = replace(self.result, cells=cells)

    def has_few_values(self, is_peaked: bool) -> bool:
        """Whether the other rows are better moved to the spikes than given invented values."""
        cells, is_spike = self.cells, self.is_ordinary & ~self.is_loose
        values, known = cells.lows[is_spike].astype(float), cells.mass[is_spike]
        if self.variable.part.role == "day" or not are_apart(values, cells.step):
            return False
        others = cells.mass[self.is_loose].sum()
        share = known.sum() / (known.sum() + others)
        if share >= _NEARLY_ALL or not is_peaked or share < _MOST:
            return bool(share >= _NEARLY_ALL)
        # Round spikes are heaps, and the values between them are as real as they are.
        is_heaped = cells.step and np.mean(ticks_of(values, cells.step) % 5 == 0) > _MOST
        # So are those on a grid that the column's type does not show.
        gaps = np.diff(values)
        is_heaped = is_heaped or np.isclose(gaps, np.median(gaps)).mean() > _MOST
        # An unknown value is taken to have half the rows of the rarest known one.
        return bool(not is_heaped and known.size + 2 * others / known.min() <= _FEW)

    def keep_to_spikes(self) -> None:
        cells, tally = self.cells, self.result.tally
        targets = nearest_spikes(cells, self.is_loose, self.is_ordinary)
        kept, targets = np.unique(targets, return_inverse=True)
        new = NumberCells.of(cells.lows[kept], cells.highs[kept], cells.step, cells.nullable)
        mass = sums_by(targets, cells.mass)
        moved = 1 - cells.mass[kept].sum() / mass.sum()
        is_clear = moved * mass.sum() > CLEAR * math.sqrt(
            np.delete(tally.variances[: cells.filled], kept).sum()
        )
        new = replace(new, mass=mass, heaps=cells.heaps, moved=float(moved * is_clear))
        self._replace(new, kept, tally.summed(np.r_[targets, kept.size][: tally.counts.size]))

    def _reshape(self, reshaped: Reshaped) -> None:
        if not (reshaped.weights[self.is_loose[reshaped.owners]] > 0).any() and self.is_loose.all():
            return
        old, tally = self.cells, self.result.tally
        cells, owners = reshaped.applied(old, self._bins)
        cells = replace(cells, cell=np.arange(owners.size))
        # The pieces of an owner divide its variance, and that of any owner before it that is gone.
        heirs = np.searchsorted(owners, np.arange(old.filled)).clip(max=owners.size - 1)
        variances = sums_by(owners[heirs], tally.variances[: old.filled])[owners]
        own = NoisyCounts(cells.mass, variances / np.bincount(owners)[owners])
        self._replace(cells, owners, own.joined(tally[old.filled :]))

    def _replace(self, cells: NumberCells, owners: NDArray[np.intp], tally: NoisyCounts) -> None:
        old = self.result
        far = tuple(np.flatnonzero(np.isin(owners, old.sentinels)).tolist())
        self.result = replace(old, cells=cells, tally=tally, bins=old.bins[owners], sentinels=far)

    def _numbers(self, frame: pl.DataFrame) -> Floats:
        numbers, null = exact_numbers(self.variable.part.values(frame))
        return numbers[~null].astype(float)

    def _choose(self, scores: Callable[[Floats, float], Floats], rho: float, what: str) -> int:
        """`scores` takes the rows' numbers, and the scale of the choice's noise."""
        curator = self.sample.curator
        scale = curator.sigma(1, rho) / 2
        return curator.select(
            self.sample.sealed,
            lambda rows: scores(self._numbers(rows.frame), scale),
            sensitivity=1,
            rho=rho,
            purpose=f"{what} of {self.variable.part.column}",
            monotonic=True,
        )

    def _count(
        self, counts: Callable[[Floats], Counts], rho: float, what: str
    ) -> tuple[Floats, float]:
        purpose = f"{what} of {self.variable.part.column}"
        return self.sample.histograms([lambda frame: counts(self._numbers(frame))], rho, purpose)
