"""Finding a row whose numbers are the sums, or the means, of other rows.

Small integers add up by chance all the time, so a match counts only if an ordinary row would
hardly ever give it. Each `chance` below estimates how often one would.
"""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from synthgate.data.source import Source
from synthgate.data.types import NUMBERS, ColumnType, Floats, Types, to_numbers

TOTAL_LABEL = re.compile(r"\b(?:(?:grand |sub-?)?totals?|sum)\b:?", re.IGNORECASE)

# Round numbers, not tuned.
_MAX_CHANCE = 1e-6
"""The share of ordinary tables that may be taken to hold a total."""
_TELLING = 0.05
"""A match that chance gives more often than this adds nothing."""
_CLOSE = 0.2
"""Nor does a column in which chance gives as close a match more often than this."""
_LABEL_CHANCE = 1e-4
_CLOSING_ROWS = 8
_SUSPECTS = 12
_NEARBY = 1_000
_RUN = 256
_FACTORS = 32
"""A product of so many ratios cannot overflow, as each is at most the number of rows."""
_STALE = 0.05
"""How far a total may be from the sum, if rows were changed after it was worked out."""
_PRECISION = 1e-7
"""Of a sum that was worked out, or stored, in single precision."""


@dataclass(frozen=True)
class Total:
    row: int
    cells: pl.DataFrame
    columns: tuple[str, ...]
    """Those in which the row is a sum or a mean."""
    chance: float
    is_closing: bool = False
    """Whether it begins a footer, in which a total covers all the rows above."""


class RowBlock:
    """Consecutive rows, as cells and as numbers. A cell with none is NaN, and an amount of 0."""

    def __init__(self, cells: pl.DataFrame, types: Types) -> None:
        self.cells, self.types = cells, types
        # By column, so that each is worked on while it is in the processor's cache.
        shape = cells.height, len(types)
        self.numbers, self.amounts = np.empty(shape, order="F"), np.empty(shape, order="F")
        self._gaps = []
        for place, (name, column) in enumerate(types.items()):
            numbers = _numbers(cells[name], column)
            self.numbers[:, place] = self.amounts[:, place] = numbers
            self._gaps.append(gaps := np.flatnonzero(~np.isfinite(numbers)))
            self.numbers[gaps, place], self.amounts[gaps, place] = np.nan, 0.0

    def sums(self, start: int = 0, end: int | None = None) -> Floats:
        """Each column's sum, and below it the count of its numbers."""
        end = len(self.numbers) if end is None else end
        first, last = -(-start // _RUN), end // _RUN
        if first >= last:
            return self._sums_between(start, end)
        ends = self._sums_between(start, first * _RUN) + self._sums_between(last * _RUN, end)
        return ends + self._run_sums[:, first:last].sum(axis=1)

    def _sums_between(self, start: int, end: int) -> Floats:
        counts = np.count_nonzero(~np.isnan(self.numbers[start:end]), axis=0)
        return np.array([self.amounts[start:end].sum(axis=0), counts])

    @cached_property
    def _run_sums(self) -> Floats:
        """`sums` of each whole run of rows, along the middle axis."""
        runs = len(self.numbers) // _RUN
        sums = [column[: runs * _RUN].reshape(runs, _RUN).sum(axis=1) for column in self.amounts.T]
        counts = [_RUN - np.bincount(gaps // _RUN, minlength=runs)[:runs] for gaps in self._gaps]
        return np.array([sums, counts]).transpose(0, 2, 1)

    @cached_property
    def sizes(self) -> Floats:
        """How far each row's numbers exceed those that are usual in their columns."""
        total = np.zeros(len(self.amounts))
        for start in range(0, self.amounts.shape[1], _FACTORS):
            product = np.ones(len(total))
            for column in self.amounts.T[start : start + _FACTORS]:
                if whole := (sizes := np.abs(column)).sum():
                    sizes /= whole / np.count_nonzero(sizes != 0)
                    product *= np.fmax(sizes, 1, out=sizes)
            total += np.log(product)
        return total

    @cached_property
    def suspects(self) -> list[int]:
        count = min(_SUSPECTS, len(self.sizes))
        largest = np.argpartition(self.sizes, -count)[-count:]
        return sorted(row for row in largest.tolist() if self.sizes[row])


@dataclass(frozen=True)
class PartitionSums:
    """What one partition adds to the search."""

    height: int
    sums: Floats
    subtotal: Total | None
    shortfalls: Floats
    """For each suspect, what earlier partitions must add up to if it totals all above it."""


@np.errstate(all="ignore")
def partition_sums(frame: pl.DataFrame, types: Types, partitions: int) -> PartitionSums:
    rows = RowBlock(frame, types)
    short = [rows.numbers[row] - rows.sums(0, row)[0] for row in rows.suspects]
    shortfalls = np.reshape(short, (-1, len(types)))
    return PartitionSums(frame.height, rows.sums(), _subtotal(rows, partitions), shortfalls)


@np.errstate(all="ignore")
def find_total(
    source: Source, parts: list[PartitionSums], head: RowBlock, tail: RowBlock
) -> Total | None:
    """A total at either end of the table, or failing that one inside it."""
    height, whole = sum(part.height for part in parts), np.sum([p.sums for p in parts], axis=0)
    last, above = tail.cells.height, whole - tail.sums()
    covered: dict[int, Floats] = {}
    for row in range(max(2, last - _CLOSING_ROWS), last):
        covered[row] = above + tail.sums(0, row)
        # A count or a maximum may stand above the total.
        sure = [
            replace(total, row=height - last + first, cells=tail.cells[first], is_closing=True)
            for first in reversed(covered)
            if (total := _first_sure([_match(tail, row, covered[first])]))
        ]
        if sure:
            return min(sure, key=lambda total: total.chance)
    upturned = RowBlock(head.cells.reverse(), head.types)
    top = _match(upturned, head.cells.height - 1, whole - head.sums(0, 1))
    if total := _first_sure([top]):
        return replace(total, row=0)

    start, above = 0, np.zeros_like(whole)
    for load, part in zip(source.partitions, parts, strict=True):
        total = part.subtotal
        is_near = np.abs(part.shortfalls - above[0]) < 1e-3 * np.abs(above[0])
        if not total and is_near.any():
            rows = RowBlock(next(source.run([load])), head.types)
            tries = part.height * len(parts)
            matches = [_match(rows, row, above + rows.sums(0, row), tries) for row in rows.suspects]
            total = _first_sure(matches)
        if total:
            return replace(total, row=start + total.row)
        start, above = start + part.height, above + part.sums
    return None


def _numbers(cells: pl.Series, column: ColumnType) -> Floats:
    if column.kind == "duration":
        values = column.parse(cells)
    elif column.kind == "time" and column.spelling.from_text:  # hours worked look like times of day
        values = ColumnType("duration").parse(cells)
    elif column.kind in NUMBERS:
        values = ColumnType("float", spelling=column.spelling).parse(cells)
    elif column.kind == "text" and column.spelling.from_text and cells.dtype == pl.String:
        values = cells.cast(pl.Float64, strict=False)  # a label may have made it text
    else:
        return np.full(len(cells), np.nan)
    return to_numbers(values)


def _first_sure(matches: list[Total | None]) -> Total | None:
    """The first of some rows that together are beyond chance."""
    telling = [match for match in matches if match and match.chance < _TELLING]
    if math.prod(match.chance for match in telling) > _MAX_CHANCE:
        return None
    least = min(match.chance for match in telling)
    return next(match for match in telling if match.chance <= max(least, _TELLING**2))


def _subtotal(rows: RowBlock, partitions: int) -> Total | None:
    matches = []
    for row in rows.suspects:
        found = []
        for start in _starts(rows, row):
            # Some start is likely to fit, but hardly the top or the row after another subtotal.
            is_natural = not start or rows.sizes[start - 1] > rows.sizes[start:row].max()
            tries = rows.cells.height * partitions * (1 if is_natural else row - start)
            found.append(_match(rows, row, rows.sums(start, row), tries))
        matches.append(min(filter(None, found), key=lambda match: match.chance, default=None))
    return _first_sure(matches)


def _starts(rows: RowBlock, row: int) -> set[int]:
    """Where a run of rows may begin that adds up to `row`, judging by its largest numbers."""
    if row < 2:
        return set()
    sizes = np.abs(rows.amounts[max(0, row - _NEARBY) : row + 1])
    leading = np.argsort(-np.nan_to_num(sizes[-1] / sizes.mean(axis=0)))[:3]
    columns = [rows.amounts[:, place] for place in leading if rows.amounts[row, place]]
    misses = [np.abs(np.cumsum(each[row - 1 :: -1])[1:] / each[row] - 1) for each in columns]
    lengths = {int(each.argmin()) for each in (*misses, sum(misses, np.zeros(row - 1)))}
    after = [earlier + 1 for earlier in rows.suspects if earlier < row - 2]
    return {0, *after[-1:], *(row - 2 - length for length in lengths)}


def _match(rows: RowBlock, row: int, covered: Floats, tries: int = 1) -> Total | None:
    """`row` as a total of the rows whose sums and counts are `covered`, one of `tries` places.

    Means and stale sums are looked for only where there is one place to try, at an end.
    """
    numbers, (sums, counts) = rows.numbers[row], covered
    sizes = np.abs(numbers)
    is_sum = np.abs(numbers - sums) <= _slack(np.fmax(1, _PRECISION * sizes), counts)
    is_mean = (np.abs(numbers - sums / counts) <= 0.5) & (tries == 1)
    is_stale = (np.abs(numbers - sums) <= _STALE * sizes) & (tries == 1)
    if is_stale.any():  # unlike the largest value of a heavy tail, it is far beyond all the others
        is_stale &= sizes > 10 * np.abs(np.delete(rows.amounts, row, axis=0)).max(axis=0, initial=0)
    found: dict[bytes, tuple[int, float, float]] = {}
    is_match = (is_sum | is_mean | is_stale) & (sizes > 0) & (counts > 1)
    for place in np.flatnonzero(is_match).tolist():
        column = rows.numbers[:, place]
        slack = float(_slack(_rounding(sizes[place]), counts[place]))
        slack = max(slack, _STALE * sizes[place] * is_stale[place])
        as_close, as_large = _sum_chance(column, row, sums[place], slack)
        if is_mean[place] and as_close >= _CLOSE:
            as_close, as_large = _mean_chance(column, row, sums[place] / counts[place]), 1.0
        if as_close < _CLOSE:
            # Columns that are multiples of each other match or miss together.
            shares = np.round(column[max(0, row - 20) : row] / column[row], 3)
            found[shares.tobytes()] = place, as_close, as_large
    if not found:
        return None
    places, close, large = zip(*found.values(), strict=True)
    choices = math.comb(int(np.count_nonzero(sizes > 0)), len(places))
    # A row that is large in one column is often large in all, so that counts once.
    chance = math.exp(min(0, math.log(tries * choices) + np.log([*close, min(large)]).sum()))
    if chance < 1:
        chance *= _oddness(rows, row)
    return Total(row, rows.cells[row], tuple(rows.cells.columns[p] for p in places), chance)


def _slack(unit: Floats | float, count: Floats | float) -> Floats:
    """A sum of unrounded numbers differs from the sum of those shown: σ is unit · √(count/12)."""
    return unit * (0.5 + np.sqrt(count))


def _sum_chance(column: Floats, row: int, total: float, slack: float) -> tuple[float, float]:
    """How often a number of this size would be as close to the sum, and how often as large."""
    value, size, others = column[row], abs(column[row]), _others(column, row)
    rounding, miss = _rounding(size), abs(value - total)
    # In 1, 2, 4, 8 each term is nearly the sum of those before.
    is_doubling = abs(value * column[row - 2] / column[row - 1] ** 2 - 1) < 0.05
    if is_doubling or miss > slack or np.count_nonzero(others) < 2:
        return 1.0, 1.0
    # Numbers that repeat lie on a grid, such as thirds or multiples of 25.
    gaps = np.diff(np.sort(others))
    is_tie = gaps <= 100 * _PRECISION * np.median(np.abs(others[others != 0]))
    grid = gaps[~is_tie].min(initial=size) if is_tie.any() else _last_digit(size)
    as_close = max(grid, rounding, 2 * miss) / size
    if (others == value).any():  # such as a top code
        as_close = max(as_close, np.mean(others[np.abs(others) >= size / 2] == value) / 2)
    # Past the largest of the others, the tail is taken to fall as 1/x.
    beyond = min(1, np.nanmax(np.abs(np.delete(column, row))) / size)
    return float(as_close), float(np.mean(np.abs(column) >= size) * beyond)


def _mean_chance(column: Floats, row: int, mean: float) -> float:
    value, others = column[row], _others(column, row)
    if len(others) < 2 or abs(value - mean) > _rounding(abs(value)) / 2:
        return 1.0
    width = max(_last_digit(abs(value)), _rounding(abs(value)))
    return float(max(width / others.std(), np.mean(np.abs(others - value) <= width)))


def _others(column: Floats, row: int) -> Floats:
    nearby = np.delete(column[max(0, row - _NEARBY) : row + _NEARBY], min(row, _NEARBY))
    return nearby[~np.isnan(nearby)]


def _rounding(size: float) -> float:
    return max(min(_last_digit(size), 1), _PRECISION * size)


def _last_digit(size: float) -> float:
    """The worth of the last of seven digits that is not zero: 100 for 1,200."""
    digits, exponent = f"{size:.6e}".split("e")
    return 10.0 ** (int(exponent) - len(digits.rstrip("0")) + 2)


def _oddness(rows: RowBlock, row: int) -> float:
    """How often a row has a gap, or a label, as rare as the rarest of this one's."""
    start = max(0, row - _NEARBY)
    shares = []
    for place, cells in enumerate(rows.cells[start : row + _NEARBY]):
        is_gap = np.isnan(rows.numbers[start : row + _NEARBY, place])
        if not is_gap[row - start]:
            continue
        cells = cells.to_physical() if cells.dtype.is_temporal() else cells
        if isinstance(label := cells[row - start], str) and TOTAL_LABEL.search(label):
            return _LABEL_CHANCE
        if label is None or label == "":
            shares.append(np.mean((cells.is_null() | cells.eq_missing(label)).to_numpy()))
        else:
            counts = cells.to_frame("cell").select(pl.len().over("cell")).to_series().to_numpy()
            shares.append(np.mean(is_gap & (counts <= counts[row - start])))
    return min(1.0, float(min(shares)) * len(shares)) if shares else 1.0
