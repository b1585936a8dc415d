"""Finding a column that behaves like a person's key: many values, each with several rows.

The rows are read exactly, so what is found may stop a run and must never steer one. An ordinary
code also repeats, and fixes other columns: a postcode its town, an age its square. What tells a
key is that neighbouring values have nothing in common, and that no value is very common.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.text.cells import is_null_word
from synthgate.data.types import MOMENTS
from synthgate.discovery.roles.identifiers import FEW_VALUES
from synthgate.discovery.roles.name_hints import Hint, hint_of
from synthgate.discovery.types.evidence import ROWS, count_answers

Codes = NDArray[np.int64]

# These were set on the 643 tables of Rdatasets that have 500 rows or more.
_FEWEST_ADJACENT, _FEWEST_SCATTERED = 30, 200
_FEWEST_REPEATS, _LEAST_REPEATED = 30, 0.1
_UNLIKE, _ADJACENT, _BALANCED = 0.6, 0.9, 0.8
_CONSTANT, _MISTYPED = 0.02, 0.12
"""How often a constant may differ, against chance. The looser bar is for three rows a value or
more: a survey weight has fewer, and nearly fixes the sex and region that it was computed from."""
_SHORT, _WEEKS = 20, 53
_MOST_PAIRS = 5_000


def person_key(sample: pl.DataFrame, rate: float = 1.0) -> tuple[str, str] | None:
    """The likeliest key among columns as they are stored, and what shows it.

    `sample` holds a uniform share `rate` of the rows, in their order.
    """
    columns = {
        values.name: StoredColumn(values)
        for values in sample
        if not (values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Object, pl.Null))
    }
    found = []
    for name, column in columns.items():
        hint = hint_of(name)
        if hint.is_ordinary or not (hint.of == "person" or column.may_be_key()):
            continue
        key = _Grouping(column)
        others = [other for other in columns.values() if other is not column]
        if sign := _sign(key, others, hint, rate):
            rank = ("record", "maybe person", "person").index(hint.of) if _is_own(hint) else -1
            found.append((rank, key.groups, name, sign))
    return max(found, key=lambda each: each[:2])[2:] if found else None


def _is_own(hint: Hint) -> bool:
    return hint.of in ("person", "maybe person") or hint == Hint("identifier", "record")


def _sign(key: "_Grouping", others: list["StoredColumn"], hint: Hint, rate: float) -> str | None:
    named = "its name says so, and its values repeat"
    codes = key.column.codes
    if hint.of == "person" and FEW_VALUES < codes.max(initial=-1) + 1 < np.sum(codes >= 0):
        return named
    if key.groups < 3 or not len(key.pairs[0]):
        return None
    if hint.of == "maybe person" and key.groups > _FEWEST_ADJACENT:
        return named
    is_repeated = len(key.pairs[0]) >= max(_FEWEST_REPEATS, _LEAST_REPEATED * rate * key.rows)
    if _is_own(hint) and is_repeated and key.groups >= _FEWEST_ADJACENT:
        return named
    if hint.of != "person" and not (is_repeated and key.common_groups >= _FEWEST_ADJACENT):
        return None
    return None if key.is_amount() else _behaviour(key, others, hint)


def _behaviour(key: "_Grouping", others: list["StoredColumn"], hint: Hint) -> str | None:
    # A table sorted by region or by week has long runs too, but few of them.
    is_short = key.rows <= _SHORT * key.groups
    is_fine = is_short or key.common_groups >= _FEWEST_SCATTERED or hint.of == "person"
    is_regular = key.is_balanced and key.groups > _WEEKS
    is_adjacent = key.adjacency() >= _ADJACENT and (is_fine or is_regular)
    if not (is_adjacent or hint.of == "person" or key.common_groups >= _FEWEST_SCATTERED):
        return None
    # A product has many scattered rows and one price, which so shows nothing.
    telling = [other for other in others if is_short or is_adjacent or not other.has_fractions]
    if constant := next((other for other in telling if key.fixes(other)), None):
        return f"its values repeat, and {constant.values.name!r} is constant within each"
    if key.column.step > 1 and not key.is_balanced:
        return None
    if is_adjacent:
        return "its values repeat, and their rows are together"
    if key.is_balanced and hint.of != "person":
        return "each of its values has the same number of rows"
    return None


@dataclass
class StoredColumn:
    """What a column's cells show, before its type is known."""

    values: pl.Series

    @cached_property
    def numbers(self) -> pl.Series | None:
        """The values as numbers, if nearly all are."""
        values = self.values
        if values.dtype.is_temporal() or values.dtype == pl.Boolean:
            return values.to_physical().cast(pl.Float64)
        if values.dtype.is_numeric():
            return values.cast(pl.Float64).fill_nan(None)
        text = values.cast(pl.String).str.strip_chars()
        numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
        words, rows = text.filter(numbers.is_null()).drop_nulls().value_counts()
        return numbers if rows.filter(~is_null_word(words)).sum() <= 0.1 * numbers.count() else None

    @cached_property
    def codes(self) -> Codes:
        """Each row's value, numbered in order from 0. Null is -1."""
        values = self.values
        is_exact = self.numbers is not None and not (self.numbers.abs() > 2**53).any()
        ordered = self.numbers if is_exact and self.numbers is not None else values.cast(pl.String)
        return ordered.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1

    @cached_property
    def has_fractions(self) -> bool:
        return self.numbers is not None and not (self.numbers % 1 == 0).all()

    @cached_property
    def step(self) -> int:
        """What all its numbers are a multiple of."""
        if self.numbers is None:
            return 1
        whole = self.numbers.cast(pl.Int64, strict=False).drop_nulls().to_numpy()
        return max(int(np.gcd.reduce(whole)), 1)

    def may_be_key(self) -> bool:
        """Whole numbers and words may be. Fractions, dates and booleans are not."""
        values = self.values
        if values.dtype.is_temporal() or values.dtype == pl.Boolean:
            return False
        if self.numbers is not None:
            return not self.has_fractions
        counts = count_answers(values.drop_nulls().head(200).to_frame(), {values.name: None})
        timed = sum(counts[values.name, "family", family] for family in (*MOMENTS, "duration"))
        return 2 * (timed + counts[values.name, "family", "styled"]) < counts[ROWS]


class _Grouping:
    """The groups of rows that share a value of a column."""

    def __init__(self, column: StoredColumn) -> None:
        self.column, codes = column, column.codes
        # A value far commoner than any other, such as 0 for all guests, is no group.
        sizes = np.bincount(codes[codes >= 0])
        if len(sizes) > FEW_VALUES and sizes.max() >= 5 * np.partition(sizes, -2)[-2]:
            top = sizes.argmax()
            codes, sizes = np.where(codes == top, -1, codes), np.delete(sizes, top)
        self.is_grouped, self.sizes = codes >= 0, sizes
        self.groups, self.rows = len(sizes), int(sizes.sum())
        order = np.argsort(codes, kind="stable")[len(codes) - self.rows :]
        # Each row with the next one of the same value.
        same = codes[order[:-1]] == codes[order[1:]]
        self.pairs = order[:-1][same], order[1:][same]
        # One row of each value with one of the next value.
        firsts = order[np.cumsum(sizes) - sizes]
        self.neighbours = firsts[:-1], firsts[1:]

    @cached_property
    def common_groups(self) -> float:
        """How many values there would be if all were as common as that of the median row."""
        sizes = np.sort(self.sizes)
        return float(self.rows / sizes[np.searchsorted(np.cumsum(sizes), self.rows / 2)])

    def adjacency(self) -> float:
        before, after = (np.cumsum(self.is_grouped)[rows] for rows in self.pairs)
        return float(np.mean(after - before == 1))

    @property
    def is_balanced(self) -> bool:
        usual = np.bincount(self.sizes).argmax()
        return bool(usual > 1 and np.mean(self.sizes == usual) >= _BALANCED)

    def is_amount(self) -> bool:
        """Amounts heap on round numbers, go below zero, or grow common and rare by degrees."""
        if self.column.numbers is None:
            return False
        numbers, step = self.column.numbers.filter(self.is_grouped), self.column.step
        if (numbers % (5 * step) == 0).mean() > 0.4 or (numbers < 0).mean() > 0.05:  # type: ignore[operator]
            return True
        ranks = pl.Series(self.sizes).rank().to_numpy()
        ranks = ranks - ranks.mean()
        return not self.is_balanced and bool(ranks[:-1] @ ranks[1:] > 0.4 * (ranks @ ranks))

    def fixes(self, other: StoredColumn) -> bool:
        """Whether the other column is constant within each value, but not between neighbours."""
        stride = -(-len(self.pairs[0]) // _MOST_PAIRS)
        before, after = (other.codes[rows[::stride]] for rows in self.pairs)
        by_chance = np.mean(before != np.roll(after, len(after) // 2 + 1))
        most = _MISTYPED if self.rows >= 3 * self.groups else _CONSTANT
        if by_chance * len(before) < 10 or np.mean(before != after) > most * by_chance:
            return False
        first, second = (other.codes[rows] for rows in self.neighbours)
        shuffled = np.random.default_rng(0).permutation(second)
        return bool(np.abs(first - second).mean() > _UNLIKE * np.abs(first - shuffled).mean())
