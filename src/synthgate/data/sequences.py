"""Rows that stand together by parent, each parent's in order."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.dataset import PARENT, UNIT
from synthgate.data.types import Floats, Indices, to_numbers


def positions_of(counts: Indices) -> Indices:
    """For parents with so many rows, the place of each row among its parent's."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


class Sequences:
    def __init__(self, frame: pl.DataFrame) -> None:
        """`frame` has UNIT and PARENT. A row with no parent is a sequence of its own."""
        self.frame, parents = frame, frame[PARENT]
        self.is_first = (parents != parents.shift()).fill_null(True).to_numpy()
        self.starts = np.flatnonzero(self.is_first)
        self.counts = np.diff(np.append(self.starts, frame.height))
        self.parent = np.repeat(np.arange(self.starts.size), self.counts)
        self.position = positions_of(self.counts)
        self.is_last = self.position == self.counts[self.parent] - 1
        self._numbers: dict[tuple[str, bool], Floats] = {}

    @cached_property
    def units(self) -> Indices:
        """Each row's unit, numbered from 0."""
        numbers = self.frame[UNIT].to_numpy()[self.starts]
        return np.unique(numbers, return_inverse=True)[1][self.parent]

    def units_with(self, marks: NDArray[np.bool_]) -> int:
        return int(np.count_nonzero(np.bincount(self.units[marks])))

    def numbers(self, name: str, is_previous: bool = False) -> Floats:
        """A column on the number line, or the last value of it that is known before each row."""
        if (name, is_previous) not in self._numbers:
            numbers = to_numbers(self.frame[name])
            numbers = np.where(np.isfinite(numbers), numbers, np.nan)
            if is_previous:
                places = np.where(np.isnan(numbers), -1, np.arange(numbers.size))
                latest = np.append(-1, np.maximum.accumulate(places))[:-1]
                numbers = np.where(latest >= self.starts[self.parent], numbers[latest], np.nan)
            self._numbers[name, is_previous] = numbers
        return self._numbers[name, is_previous]

    def previous(self, values: pl.Series) -> pl.Series:
        """Each row's predecessor's value, or null."""
        return values.shift().scatter(self.starts, None)

    def changes(self, name: str) -> NDArray[np.bool_]:
        values = self.frame[name]
        return np.asarray(values.ne_missing(values.shift()).to_numpy() & ~self.is_first)
