"""Cutting sorted numbers into spikes, stretches and tails, none of which shows a rare value.

A spike is a value that at least FEWEST_UNITS units share. Every other edge is the roundest number
that will do, with as many units on each side. Beyond the outermost edges lie exponential tails,
whose scale comes from the rows further in.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from synthgate.codec.cells import Numbers
from synthgate.data.types import ColumnType
from synthgate.discovery.cells.exact.sample import Units, rows_for_units, units_in_groups
from synthgate.limits import FEWEST_UNITS

_MAX_STRETCHES = 500
_TAIL_LADDER = (0.125, 0.25, 0.5, 1, 1.5, 2, 3, 4.5)
"""Where a tail's pieces end, in multiples of its scale."""
_NARROWEST_TAIL = 3
"""The scale, in grid steps, below which a tail would list the rare values themselves."""
_MAX_DECIMALS = 9
_FEWEST_VALUES_FOR_A_STRIDE = 5


class Piece(NamedTuple):
    low: float
    high: float
    rows: float = 0


def pieces_of(ticks: Numbers, units: Units) -> list[Piece]:
    """Sorted pieces for integer ticks or continuous floats; none if too few units have a value."""
    order = np.argsort(ticks, kind="stable")
    line = _SortedValues(ticks[order], units[order])
    if not line.is_shared(0, line.size):
        return []
    spikes = line.spikes()
    below, start = line.lower_tail(spikes[0][0] if spikes else line.size, math.inf)
    mirrored, outer = line.mirrored().lower_tail(
        line.size - (spikes[-1][1] if spikes else start),
        line.before(-below[-1].high) if below else math.inf,
    )
    above = [Piece(-high, -low, rows) for low, high, rows in reversed(mirrored)]
    stop = line.size - outer
    if not spikes and not (below and above):
        middle = line.middle()
        return [Piece(middle, middle, line.size)]

    pieces = list(below)
    for first, last in [*spikes, (stop, stop)]:
        if pieces and (first < last or above) and line.is_shared(start, first):
            ceiling = line.at(first) if first < last else above[0].low
            pieces += line.stretches(start, first, pieces[-1].high, ceiling)
        if first < last:
            pieces.append(Piece(line.at(first), line.at(first), last - first))
        start = last
    return _without_lone_edges(pieces + above, bool(below), bool(above))


def _without_lone_edges(pieces: list[Piece], has_lower: bool, has_upper: bool) -> list[Piece]:
    """A tail of one value would pass for a spike: its rows go to the piece beside it."""
    for end, beside, is_tail in ((0, 1, has_lower), (-1, -2, has_upper)):
        if not is_tail or len(pieces) < 2:
            continue
        tail, next_piece = pieces[end], pieces[beside]
        if tail.low == tail.high and tail.rows >= FEWEST_UNITS:
            pieces[beside] = next_piece._replace(rows=next_piece.rows + tail.rows)
            del pieces[end]
    return pieces


class _SortedValues:
    """Sorted values with their units. Positions are row numbers; values are Python numbers."""

    def __init__(self, values: Numbers, units: Units) -> None:
        self.values, self.units = values, units
        self.size, self.is_grid = values.size, values.dtype.kind != "f"

    def at(self, row: int) -> float:
        return self.values.item(row)

    def after(self, value: float) -> float:
        return value + 1 if self.is_grid else math.nextafter(value, math.inf)

    def before(self, value: float) -> float:
        return -self.after(-value)

    def mirrored(self) -> "_SortedValues":
        # Python integers, since the negative of a 64-bit integer may not be one.
        values = self.values.astype(object) if self.is_grid else self.values
        return _SortedValues(-values[::-1], self.units[::-1])

    def reach(self, start: int, units: int, rows: int = 0) -> int | None:
        """The first boundary between values that has so many units and rows since `start`."""
        stop = rows_for_units(self.units, start, units)
        if stop is None:
            return None
        last = min(max(stop, start + rows), self.size) - 1
        return int(self.values.searchsorted(self.values[last], side="right"))

    def is_shared(self, start: int, stop: int) -> bool:
        end = self.reach(start, FEWEST_UNITS) if stop - start >= FEWEST_UNITS else None
        return end is not None and end <= stop

    def spikes(self) -> list[tuple[int, int]]:
        """The rows of each value that is kept exactly."""
        is_new = np.append(True, self.values[1:] != self.values[:-1])
        edges = np.append(np.flatnonzero(is_new), self.size)
        shared = units_in_groups(np.cumsum(is_new) - 1, self.units, edges.size - 1)
        common = np.flatnonzero(shared >= FEWEST_UNITS)
        spans = list(zip(edges[common].tolist(), edges[common + 1].tolist(), strict=True))
        # A few rare values between two spikes must join the lower one. On a well filled grid that
        # would leave a hole and double its share, so unless it dwarfs them it is no spike.
        kept: list[tuple[int, int]] = []
        for (start, stop), (following, _) in pairwise([*spans, (self.size, 0)]):
            crowded = (
                self.is_grid
                and 0 < start < stop < following < self.size
                and self.at(following) - self.at(start) <= 1 + following - stop
                and stop - start < 4 * (following - stop)
                and not self.is_shared(stop, following)
            )
            if not crowded:
                kept.append((start, stop))
        return kept

    def middle(self) -> float:
        """A round number among the values of the middle units, however many rows each has."""
        firsts = np.sort(np.unique(self.units, return_index=True)[1])
        low, high = (self.at(firsts[firsts.size // 2 + side]) for side in (-2, 1))
        return self.roundest(low, high) if low < high else self.roundest(self.at(0), self.at(-1))

    def roundest(self, above: float, most: float) -> float:
        """The number with the fewest digits strictly between two, or else the higher one."""
        if above < most:
            top = math.floor(math.log10(most / 2 - above / 2 or most - above)) + 2
            for power in range(min(top, 308), -1 if self.is_grid else max(top - 4, -320), -1):
                found = (above // 10**power + 1) * 10**power
                if above < found < most:
                    return found
        return most

    def outside(self, value: float, slack: float) -> float:
        """A round number just above `value`, by at most `slack`."""
        return self.roundest(value, value + (int(slack) if self.is_grid else slack))

    def stretches(self, start: int, stop: int, floor: float, ceiling: float) -> list[Piece]:
        """Pieces for the rows between two spikes or tails, which end at the two limits."""
        edges = [start]
        while edges[-1] < stop:
            edge = self.reach(edges[-1], FEWEST_UNITS, self.size // _MAX_STRETCHES) or stop
            edges.append(edge if self.is_shared(edge, stop) else stop)
        cuts = [self.roundest(self.at(edge - 1), self.at(edge)) for edge in edges[1:-1]]
        spacing = [(self.at(b - 1) - self.at(a)) / (b - a) for a, b in pairwise(edges)]
        low = max(self.after(floor), -self.outside(-self.at(start), 4 * spacing[0]))
        high = min(self.before(ceiling), self.outside(self.at(stop - 1), 4 * spacing[-1]))
        ends = zip([low, *cuts], [*map(self.before, cuts), high], pairwise(edges), strict=True)
        return [Piece(low, high, b - a) for low, high, (a, b) in ends]

    def lower_tail(self, free: int, highest: float) -> tuple[list[Piece], int]:
        """Pieces for the lowest of the first `free` rows, and how many rows they stand for.

        Of the lowest units' values they depend only on how many rungs of the ladder lie above all.
        """
        rows = self.reach(0, FEWEST_UNITS)
        if rows is None or rows > free:
            return [], 0
        further = self.reach(0, 3 * FEWEST_UNITS, rows + 1) or self.size
        from_the_top = rows_for_units(self.units[::-1], 0, FEWEST_UNITS)
        further = max(rows, min(further, self.size - (from_the_top or 0)))
        edge, inner = self.at(rows - 1), self.at(further - 1)
        # The scale of an exponential distribution, from a sample censored at `edge`.
        total = rows * (inner - edge) + sum(inner - self.at(row) for row in range(rows, further))
        scale = total / max(further - rows, 1)
        if self.is_shared(rows, free):
            cut = -self.roundest(-self.at(rows), -edge)
        else:
            rows, cut = free, self.outside(self.at(free - 1), scale / 4)
            cut = min(cut, self.before(self.at(free))) if free < self.size else cut
            scale = max(scale, cut - edge)
        return self._ladder(min(cut, highest), scale, rows), rows

    def _ladder(self, cut: float, scale: float, rows: int) -> list[Piece]:
        pieces, high, left = [], cut, 1.0
        for rung in _TAIL_LADDER if scale >= _NARROWEST_TAIL * self.is_grid else ():
            reach = rung * scale
            low = -self.outside(-cut + (round(reach) if self.is_grid else reach), scale / 16)
            if not low > self.at(0):
                break
            if low <= high:
                pieces.append(Piece(low, high, left - math.exp(-rung)))
                high, left = self.before(low), math.exp(-rung)
        shaped = [piece._replace(rows=piece.rows * rows / (1 - left)) for piece in reversed(pieces)]
        return shaped or [Piece(cut, cut, rows)]


@dataclass(frozen=True)
class Grid:
    """Tick t stands for (t·stride + offset) / 10^decimals; without decimals, for itself."""

    decimals: int | None
    stride: int = 1
    offset: int = 0
    whole: bool = False
    """Whether the numbers are integers, and not floats."""

    @classmethod
    def of(cls, numbers: Numbers, column_type: ColumnType) -> Self:
        whole = numbers.dtype.kind != "f"
        distinct = np.unique(numbers)
        decimals = 0 if whole else _decimals(distinct, column_type)
        if decimals is None or distinct.size < _FEWEST_VALUES_FOR_A_STRIDE:
            return cls(decimals, whole=whole)
        ticks = cls(decimals, whole=whole).ticks(distinct)
        stride = max(int(np.gcd.reduce(np.diff(ticks).view(np.uint64))), 1)
        return cls(decimals, stride, int(ticks[0]) % stride, whole)

    @property
    def step(self) -> float:
        return 0.0 if self.decimals is None else self.stride / 10**self.decimals

    def ticks(self, numbers: Numbers) -> Numbers:
        if self.decimals is None:
            return numbers
        if not self.whole:
            numbers = np.rint(numbers * 10**self.decimals).astype(np.int64)
        return numbers // self.stride

    def numbers(self, ticks: Numbers) -> Numbers:
        if self.decimals is None:
            return ticks
        scaled = ticks * self.stride + self.offset
        return scaled if self.whole else scaled / 10**self.decimals


def _decimals(distinct: Numbers, column_type: ColumnType) -> int | None:
    """The fewest decimal places that hold every number, or None if floats cannot count them."""
    precision = np.float32 if column_type.dtype == pl.Float32 else np.float64
    largest = np.abs(distinct).max(initial=0)
    for decimals in range(_MAX_DECIMALS + 1):
        if largest >= 2**52 / 10**decimals:
            return None
        if decimals == column_type.decimals or np.array_equal(
            distinct.round(decimals).astype(precision), distinct.astype(precision)
        ):
            return decimals
    return None
