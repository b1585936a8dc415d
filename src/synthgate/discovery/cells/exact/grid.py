"""The coarsest regular grid on which a column's numbers lie."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from synthgate.codec.cells import Numbers
from synthgate.data.types import ColumnType

_MAX_DECIMALS = 9
_FEWEST_VALUES_FOR_A_STRIDE = 5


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
