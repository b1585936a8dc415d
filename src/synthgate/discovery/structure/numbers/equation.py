"""A number or a date that follows from others, exactly or but for a remainder."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np
import polars as pl

from synthgate.codec.cells import add_steps
from synthgate.codec.table import Codec
from synthgate.data.schema import Column, Domain
from synthgate.data.types import ColumnType, Floats, Types, to_numbers
from synthgate.discovery.structure.numbers.columns import (
    Stored,
    as_stored,
    unless_sentinels,
    without,
)
from synthgate.discovery.structure.relation import Finding, Relation
from synthgate.expressions.evaluation import number_line_unit, values_of
from synthgate.expressions.regions import Region, Regions
from synthgate.expressions.solving import solved_for
from synthgate.expressions.syntax import name_text
from synthgate.expressions.typecheck import parse_condition
from synthgate.spec.sections import ColumnName

FIRST_SENTINEL = 2**51
"""This remainder, and those after it, stand for the column's sentinels."""


@dataclass(frozen=True, kw_only=True)
class Equation(Relation):
    """column = the rule's value + remainder. On a grid, the remainder counts steps."""

    kind: ClassVar[str] = "equation"

    rule: str
    leaves: Literal["nothing", "flag", "difference"] = "difference"
    """A flag says only whether the column is null, a sentinel, or the rule's value."""
    step: float
    origin: float = 0.0
    low: float
    high: float
    """A difference is clipped to these limits. Without one, a row beyond them is dropped."""
    tolerance: float = 0.0
    """A difference up to this is rounding, and counts as none."""
    sign: Literal[-1, 0, 1] = 0
    """The one that no difference goes against, if there is one."""
    share: float = 0.0
    """Of the rows to which the rule applies, those in which it holds."""
    sentinels: Mapping[ColumnName, tuple[Stored, ...]] = field(default_factory=dict)
    """Of the column, and of the inputs, in which they count as null."""
    nulls_as_zero: bool = False
    has_own_nulls: bool = True
    """Whether the column can be null where the rule has a value."""
    alone: float = 0.0
    """The chance that the column has a value where the rule has none."""
    own: Codec | None = None
    """What that value is drawn from."""

    def __post_init__(self) -> None:
        numbers = [self.step, self.origin, self.low, self.high, self.tolerance]
        if not np.isfinite(numbers).all() or self.step < 0 or (self.alone and not self.own):
            raise ValueError("an equation needs finite numbers, and values to fall back on")

    def findings(self, types: Types) -> list[Finding]:
        return [unless_sentinels(self._finding, self.sentinels, types)]

    @property
    def _finding(self) -> Finding:
        columns, (left, _, right) = (self.column, *self.inputs), self._sides
        if self.leaves == "difference" and self.share < 0.5:
            if self.sign:
                return Finding(f"{left} {'>=' if self.sign > 0 else '<='} {right}", columns)
            return Finding(f"{left} is close to {right}", columns, is_check=False)
        if self.leaves != "difference" and self.share < 1:
            return Finding(f"{self.rule}, but for rounding", columns, is_check=False)
        return Finding(self.rule, columns, self.share)

    def remainder(self) -> Column | None:
        if self.leaves == "nothing":
            return None
        flags = (0, *range(FIRST_SENTINEL, FIRST_SENTINEL + len(self._own_sentinels)))
        is_whole = self.step or self.leaves == "flag"
        stored = ColumnType("integer", "Int64") if is_whole else ColumnType("float", "Float64")
        return Column(stored, domain=Domain(levels=flags if self.leaves == "flag" else None))

    def value(self, frame: pl.DataFrame, types: Types) -> Floats:
        """What the rule makes the column in each row, on its number line."""
        node = solved_for(parse_condition(self.rule, types), self.column)
        if node is None:
            raise ValueError("the rule does not give the column")
        inputs = [without(frame[name], self.sentinels.get(name, ())) for name in self.inputs]
        if self.nulls_as_zero:
            inputs = [as_stored(each).fill_null(0).cast(each.dtype) for each in inputs]
        values = values_of(node, pl.DataFrame(inputs), types).cast(pl.Float64).to_numpy()
        return np.asarray(values / number_line_unit(types[self.column]))

    def differences(self, frame: pl.DataFrame, types: Types) -> tuple[Floats, Floats]:
        """The rule's value in each real row, and how far the column is above it once rounded."""
        own, value = (
            to_numbers(without(frame[self.column], self._own_sentinels)),
            self.value(frame, types),
        )
        with np.errstate(all="ignore"):
            if not self.step:
                return value, own - value
            return value, (self._steps(own) - self._steps(value)) * self.step

    def forward(self, frame: pl.DataFrame, types: Types) -> pl.Series:
        value, left = self.differences(frame, types)
        with np.errstate(all="ignore"):
            is_none = (np.abs(left) <= self.tolerance) | (left * self.sign < 0)
            left[is_none | ((self.leaves == "flag") & ~np.isnan(left))] = 0
            left = np.rint(left / self.step) if self.step else left
        left = left.clip(-FIRST_SENTINEL / 4, FIRST_SENTINEL / 4)
        for index, sentinel in enumerate(self._own_sentinels):
            is_sentinel = (as_stored(frame[self.column]) == sentinel).fill_null(False).to_numpy()
            left[is_sentinel & ~np.isnan(value)] = FIRST_SENTINEL + index
        remainder = self.remainder()
        assert remainder and remainder.type  # noqa: PT018
        return pl.Series(left, nan_to_null=True).cast(remainder.type.dtype)

    def backward(self, frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
        stored, value = types[self.column], self.value(frame, types)
        drawn = (
            np.zeros(frame.height) if self.leaves == "nothing" else to_numbers(frame[self.column])
        )
        is_sentinel = (drawn > FIRST_SENTINEL / 2) & ~np.isnan(value) & bool(self._own_sentinels)
        total = self._total(value, np.where(is_sentinel | (drawn * self.sign < 0), 0, drawn))
        is_lost = np.isnan(total) & ~np.isnan(value) & (not self.has_own_nulls)
        if self.leaves != "difference":
            is_lost |= ((total < self.low) | (total > self.high)) & ~is_sentinel
        values = stored.from_numbers(total.clip(self.low, self.high), self.column)
        if is_sentinel.any():
            places = (drawn[is_sentinel] - FIRST_SENTINEL).clip(0, len(self._own_sentinels) - 1)
            sentinels = pl.Series(self._own_sentinels, strict=False).cast(stored.dtype)
            values = _with_values(values, is_sentinel, sentinels.gather(places.astype(int)))
        if (
            self.own
            and (is_alone := np.isnan(value) & (rng.random(frame.height) < self.alone)).any()
        ):
            fresh = self.own.independent(int(is_alone.sum()), rng)[self.column]
            values = _with_values(values, is_alone, fresh)
        if not (self.own or self.has_own_nulls):
            is_lost |= np.isnan(value)
        return frame.with_columns(values).filter(~is_lost)

    def enclosing(self, within: Regions, types: Types) -> Regions:
        """A remainder can tell only that the column is not null."""
        if self.leaves == "nothing" or self.alone or within[self.column].null:
            return {}
        return {self.column: Region(intervals=((-math.inf, math.inf),))}

    def implied(self, types: Types) -> list[str]:
        if self.leaves == "nothing" or self.nulls_as_zero:
            return []
        column, inputs = name_text(self.column), list(map(name_text, self.inputs))
        return [f"if {name} is null then {column} is null" for name in inputs]

    @property
    def _sides(self) -> tuple[str, str, str]:
        """A found rule has its column, and no other name, before the sign."""
        name = name_text(self.column)
        before, _, after = self.rule.partition(name)
        left, sign, right = after.partition(" = ")
        return before + name + left, sign, right

    @property
    def _own_sentinels(self) -> tuple[Stored, ...]:
        return self.sentinels.get(self.column, ())

    def _steps(self, numbers: Floats) -> Floats:
        # Halves go up, as people round, though binary fractions may leave them a hair short.
        return np.floor((numbers - self.origin) / self.step + (0.5 + 1e-9))

    def _total(self, value: Floats, remainder: Floats) -> Floats:
        if not self.step:
            return value + remainder
        with np.errstate(all="ignore"):
            return add_steps(
                np.full(value.size, self.origin), self._steps(value) + remainder, self.step
            )


def _with_values(values: pl.Series, rows: np.ndarray, new: pl.Series) -> pl.Series:
    places = np.where(rows, values.len() + rows.cumsum() - 1, np.arange(values.len()))
    return pl.concat([values, new.alias(values.name)]).gather(places)
