"""A number or a date that follows from others, exactly or but for a small remainder."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from synthgate.codec.cells import add_steps
from synthgate.data.schema import Column
from synthgate.data.types import ColumnType, Floats, Types, to_numbers
from synthgate.discovery.structure.relation import Finding, Relation
from synthgate.expressions.regions import Region, Regions

REMAINDER = ColumnType("float", "Float64")
FIRST_SENTINEL = 2.0**51
"""This remainder, and those after it, stand for the column's sentinels."""


@dataclass(frozen=True, kw_only=True)
class Formula(Relation):
    kind: ClassVar[str] = "formula"

    terms: Mapping[str, float]
    step: float
    origin: float
    low: float
    high: float
    sentinels: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        numbers = [self.step, self.origin, self.low, self.high, *self.terms.values()]
        if not (self.terms and np.isfinite(numbers).all()):
            raise ValueError("a sum needs terms, and finite numbers")

    def findings(self, types: Types) -> list[Finding]:
        rule = f"{self.column} is near " + " + ".join(f"{c:g} * {t}" for t, c in self.terms.items())
        return [Finding(rule, (self.column, *self.inputs), is_check=False)]

    def remainder(self) -> Column:
        return Column(REMAINDER)

    def forward(self, frame: pl.DataFrame, types: Types) -> pl.Series:
        own = to_numbers(frame[self.column])
        left = np.rint((own - self.origin) / self.step) if self.step else own
        left = left - self._total(frame)
        for index, sentinel in enumerate(self.sentinels):
            left[own == sentinel] = FIRST_SENTINEL + index
        return pl.Series(left, nan_to_null=True)

    def backward(self, frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
        remainder = to_numbers(frame[self.column])
        total = remainder + self._total(frame)
        if self.step:
            total = add_steps(np.full(total.size, self.origin), total, self.step)
        total = total.clip(self.low, self.high)
        for index, sentinel in enumerate(self.sentinels):
            total[remainder == FIRST_SENTINEL + index] = sentinel
        return frame.with_columns(types[self.column].from_numbers(total, self.column))

    def enclosing(self, within: Regions, types: Types) -> Regions:
        """The remainder can tell only whether the column is null."""
        region = within[self.column]
        return {self.column: Region(region.null, ((-math.inf, math.inf),) * bool(region.intervals))}

    def _total(self, frame: pl.DataFrame) -> Floats:
        parts = [c * np.nan_to_num(to_numbers(frame[name])) for name, c in self.terms.items()]
        total = np.sum(parts, axis=0)
        return np.asarray(np.rint(total / self.step) if self.step else total)
