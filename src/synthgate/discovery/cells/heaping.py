"""Which values between a column's spikes are likelier than their neighbours, or never occur.

One choice finds the subgrid with the most rows beyond what flat pieces would give it. The rows are
then counted by the smallest subgrid that holds them, among that one and the round ones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import NumberCells, Numbers
from synthgate.codec.heaps import MAX_TICKS, Heaps, Subgrid, Ticks, members_between, ticks_of
from synthgate.codec.numerics import ratio
from synthgate.data.types import Floats
from synthgate.discovery.significance import CLEAR

CLOCK = Subgrid(100, 0, 60)
"""Times of day written as hhmm."""
MONTHS = Subgrid(100, 1, 12)
"""Months written as yyyymm."""
_SHORT_PERIODS = (2, 3, 4, 5, 6, 7, 10, 12, 15, 20, 25, 30, 50, 60, 100)
_LONG_PERIODS = (250, 300, 500, 600, 900, 1000, 3600)
_CYCLE = math.lcm(*_SHORT_PERIODS, *_LONG_PERIODS)
_CANDIDATES = [
    *(Subgrid(period, offset) for period in _SHORT_PERIODS for offset in range(period)),
    *map(Subgrid, _LONG_PERIODS),
    CLOCK,
    MONTHS,
]
_DECIMAL = [digit * 10**power for power in range(8) for digit in (5, 10)]
_ROUND = {Subgrid(period) for period in _DECIMAL}
_FOR_DECIMAL = 3.0
"""In units of the choice's noise."""
_SEXAGESIMAL = [5, 15, 30, 60, 300, 900, 1800, 3600]
_NOTABLE = 0.03
"""The share of the rows that a subgrid must have in excess."""
_MOST_IGNORED = 0.1
"""The share of rows off a grid that may pass for noise."""
_FIT_ROUNDS = 30


@dataclass(frozen=True)
class HeapSearch:
    cells: NumberCells
    unit: float
    is_loose: NDArray[np.bool_]
    """Which pieces have a guessed shape. The others are spikes, whose rows are left out."""
    is_time: bool

    @cached_property
    def _ends(self) -> tuple[Ticks, Ticks]:
        lows, highs = self.cells.lows[self.is_loose], self.cells.highs[self.is_loose]
        return ticks_of(lows, self.unit), ticks_of(highs, self.unit)

    @cached_property
    def rows(self) -> float:
        return float(self.cells.mass[self.is_loose].sum())

    @cached_property
    def _root(self) -> Subgrid:
        """The grid that the pieces already have."""
        stride = round(self.cells.step / self.unit)
        return Subgrid(stride, int(self._ends[0][0]) % stride)

    @cached_property
    def candidates(self) -> list[Subgrid]:
        """Those that repeat within the values' range. None, if ticks cannot count the values."""
        if not (self.unit and self.rows) or np.abs(self._ends).max() >= MAX_TICKS:
            return []
        middle = self.cells.mass[self.is_loose].cumsum().searchsorted(self.rows * np.r_[0.02, 0.98])
        reach = self._ends[1][middle[1]] - self._ends[0][middle[0]]
        inside = (each for each in _CANDIDATES if _is_inside(each, self._root))
        return [each for each in inside if self._root.period < each.period <= reach / 2]

    def loose_ticks(self, numbers: Numbers) -> tuple[Ticks, NDArray[np.bool_]]:
        """The ticks of the numbers that are no spikes, and which those are."""
        ticks = ticks_of(numbers, self.unit)
        is_loose = ~np.isin(ticks, ticks_of(self.cells.lows[~self.is_loose], self.unit))
        return ticks[is_loose], is_loose

    def scores(self, ticks: Ticks, rows: float, scale: float) -> Floats:
        """Each candidate's rows in excess, and last the score of none: counts, less constants."""
        counts = np.bincount(ticks % _CYCLE)
        residues = np.flatnonzero(counts)
        folded = {
            period: np.bincount(residues % period, counts[residues], period)
            for period in {each.period for each in self.candidates}
        }
        held = [
            folded[period][start : start + span].sum() for period, start, span in self.candidates
        ]
        expected = self._flat(self.candidates).sum(axis=0) * (rows / self.rows)
        # Where all rows lie on a grid, they lie on its divisors too.
        prior = np.log([each.period / each.span for each in self.candidates])
        # Heaps at fives and tens are usual, and the count that follows must bear them out too.
        prior += [_FOR_DECIMAL * (each in _ROUND) for each in self.candidates]
        none = _NOTABLE * rows + 2 * math.sqrt(rows) + 10 * scale
        return np.r_[held, 0] + np.rint(np.r_[scale * prior - expected, none])

    def family(self, chosen: Subgrid) -> list[Subgrid]:
        """The subgrids to count, of which any two are nested or disjoint. Larger ones are first."""
        family = [self._root, chosen]
        reach = self._ends[1][-1] - self._ends[0][0]
        for each in self._relatives(chosen):
            is_new = each not in family and each.period <= reach and _is_inside(each, self._root)
            if is_new and all(_is_nested_or_apart(each, other) for other in family):
                family.append(each)
        return sorted(family, key=lambda each: each.period / each.span)

    def _relatives(self, chosen: Subgrid) -> Iterator[Subgrid]:
        periods = _SEXAGESIMAL + _DECIMAL if self.is_time else _DECIMAL + _SEXAGESIMAL
        offsets = [chosen.offset and chosen.offset - chosen.period]
        if chosen.offset and is_round(chosen):
            offsets += [0, -5]  # Beside prices that end in .99 are those in .00 and in .95.
        for offset in offsets:
            yield from (Subgrid(n, offset % n) for n in periods if n <= 1000 or not offset)

    def fit(
        self, family: list[Subgrid], counts: Floats, sigma: float, bins: NDArray[np.intp]
    ) -> Heaps | None:
        """The weights that give these `class_counts`, if the pieces of a bin share its rows."""
        parents = [_parent(index, family) for index in range(len(family))]
        flat = self._flat(family)
        for index, parent in list(enumerate(parents))[1:]:
            flat[:, parent] -= flat[:, index]
        table = np.zeros((bins.max() + 1, len(family)))
        np.add.at(table, bins[self.is_loose], np.where(flat > 1e-9, flat, 0))
        counts, noise = counts.astype(float), np.full(len(family), sigma**2)
        kept: list[int] = []
        for index in range(len(family) - 1, 0, -1):
            both = [index, parents[index]]
            if _stands_out(counts[both], noise[both], table[:, both].sum(axis=0)):
                kept.insert(0, index)
                continue
            for each in (counts, noise, table.T):
                each[parents[index]] += each[index]
        if not kept:
            return None
        if counts[0] < min(CLEAR * math.sqrt(noise[0]), _MOST_IGNORED * counts[kept].sum()):
            counts[0] = 0
        family = [family[index] for index in (0, *kept)]
        whole = _class_weights(table[:, np.r_[0, kept]], counts[[0, *kept]].clip(0))
        own = whole - np.r_[0, whole[[_parent(n, family) for n in range(1, len(family))]]]
        subgrids = tuple(each for each, weight in zip(family, own, strict=True) if weight > 0)
        return Heaps(self.unit, subgrids, tuple((own[own > 0] / own.max()).tolist()))

    def _flat(self, subgrids: list[Subgrid]) -> Floats:
        """The rows that each piece would give each subgrid without heaping."""
        density = self.cells.mass[self.is_loose] / self._root.between(*self._ends).clip(1)
        return np.asarray(members_between(subgrids, *self._ends) * density[:, None])


def class_counts(family: list[Subgrid], ticks: Ticks) -> Ticks:
    """The rows by the last subgrid that holds them, so a row adds 1 to one count."""
    classes = np.zeros(ticks.size, np.intp)
    for index, subgrid in enumerate(family):
        classes[subgrid.holds(ticks)] = index
    return np.bincount(classes, minlength=len(family))


def is_round(subgrid: Subgrid) -> bool:
    """Whether it holds round values, or those just below them."""
    return subgrid.period % 5 == 0 and subgrid.offset in (0, subgrid.period - 1)


def _is_inside(inner: Subgrid, outer: Subgrid) -> bool:
    start = (inner.offset - outer.offset) % outer.period
    fits = inner.period % outer.period == 0 and start + inner.span <= outer.span
    return fits or outer.period == 1


def _is_nested_or_apart(points: Subgrid, other: Subgrid) -> bool:
    """`points` has a span of 1."""
    is_apart = (points.offset - other.offset) % math.gcd(points.period, other.period) >= other.span
    return is_apart or _is_inside(points, other) or _is_inside(other, points)


def _parent(index: int, family: list[Subgrid]) -> int:
    return max((n for n in range(index) if _is_inside(family[index], family[n])), default=0)


def _stands_out(counts: Floats, noise: Floats, flat: Floats) -> bool:
    """Whether the first of two classes has more rows to a value than the second."""
    if not flat[0]:
        return False
    weights = np.array([1, -flat[0] / flat[1] if flat[1] else 0])
    deviation = math.sqrt(weights**2 @ (noise + counts.clip(0)))
    return bool(weights @ counts.clip(0) > CLEAR * deviation)


def _class_weights(table: Floats, counts: Floats) -> Floats:
    """Iterative proportional fitting of bins by classes, to the bins' own rows and to `counts`."""
    weights = np.ones(counts.size)
    for _ in range(_FIT_ROUNDS):
        scales = ratio(table.sum(axis=1), table @ weights)
        weights = ratio(counts, scales @ table)
    return weights
