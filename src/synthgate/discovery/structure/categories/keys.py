"""The categories of a row by which another of its columns may be decided."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.stored import Array
from synthgate.data.binning import Levels
from synthgate.data.searching import search_sorted
from synthgate.data.types import Floats, Indices, to_numbers
from synthgate.expressions.regions import Region, union
from synthgate.expressions.syntax import name_text
from synthgate.spec.sections import ColumnName

Part = Literal[
    "year", "quarter", "month", "week", "ordinal_day", "day", "weekday", "hour", "minute"
]

PARTS_IN_RULES = ("year", "month", "day", "weekday", "hour", "minute")
_FAR = 1e308
"""It stands for no end, since a model file holds only finite numbers."""


def calendar_part(values: pl.Series, part: Part) -> pl.Series:
    """In the column's own zone. Weeks are ISO weeks, and Monday is 1."""
    numbers: pl.Series = getattr(values.dt, part)()
    return numbers


@dataclass(frozen=True, eq=False)
class Key:
    """Code 0 is null, the next are the members, and the last is every other value.

    The members are levels, or else closed intervals of the column or of its calendar part.
    """

    column: ColumnName
    part: Part | None = None
    levels: tuple[str, ...] = ()
    lows: Array[Floats] = field(default_factory=lambda: np.empty(0))
    highs: Array[Floats] = field(default_factory=lambda: np.empty(0))
    rounding: float = 0.0
    """A real value this close to a member is one, since it is written as that."""

    def __post_init__(self) -> None:
        if self.lows.shape != self.highs.shape or self.lows.ndim != 1:
            raise ValueError("a key's intervals need two ends")
        if bool(self.levels) == bool(self.lows.size) or (self.lows[1:] <= self.highs[:-1]).any():
            raise ValueError("a key needs levels, or intervals in order")
        if not 0 <= 2 * self.rounding < np.diff(self.lows).min(initial=np.inf):
            raise ValueError("a key's rounding must keep its members apart")

    @property
    def size(self) -> int:
        return len(self.levels) + self.lows.size + 2

    @property
    def text(self) -> str:
        return f"{self.part}({name_text(self.column)})" if self.part else name_text(self.column)

    def codes(self, frame: pl.DataFrame) -> Indices:
        values = frame[self.column]
        if self.levels:
            return Levels(self.levels).codes(values.cast(pl.String))
        numbers = to_numbers(calendar_part(values, self.part) if self.part else values)
        codes = search_sorted(self.lows - self.rounding, numbers, "right")
        is_member = (codes > 0) & (numbers <= self.highs[codes - 1] + self.rounding)
        return np.where(is_member, codes, np.where(np.isnan(numbers), 0, self.size - 1))

    def region(self, allowed: NDArray[np.bool_]) -> Region:
        """The values that have the allowed codes, or a few more."""
        null, members, other = bool(allowed[0]), allowed[1:-1], bool(allowed[-1])
        if self.levels:
            listed = frozenset(np.array(self.levels, object)[members != other])
            return Region(null, levels=listed, excluding=other)
        if self.part:
            return Region(null, ((-np.inf, np.inf),) * bool(other or members.any()))
        lows, highs = self.lows[members], self.highs[members]
        if other:
            lows = np.nextafter(np.r_[-np.inf, self.highs[~members]], np.inf)
            highs = np.nextafter(np.r_[self.lows[~members], np.inf], -np.inf)
        is_real = (lows <= highs) & (lows < _FAR) & (highs > -_FAR)
        ends = np.c_[lows, highs][is_real]
        ends[np.abs(ends) >= _FAR] *= np.inf
        return union([Region(null, tuple(map(tuple, ends.tolist())))])


def bands_key(column: str, cuts: Floats) -> Key:
    """Each cut is the first value of a band. The outer bands have no end."""
    return Key(column, lows=np.r_[-_FAR, cuts], highs=np.r_[np.nextafter(cuts, -np.inf), _FAR])


def joint_codes(keys: tuple[Key, ...], frame: pl.DataFrame) -> Indices:
    codes = np.ravel_multi_index([key.codes(frame) for key in keys], [key.size for key in keys])
    return np.asarray(codes)
