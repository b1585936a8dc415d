"""What is public about each variable, from its column's type and domain alone."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import Numbers, exact_numbers
from synthgate.codec.declared import DeclaredColumn, declared_columns
from synthgate.codec.parts import ColumnPart, calendar_parts
from synthgate.data.schema import Table
from synthgate.data.types import SECONDS_PER_DAY, ColumnType

_YEARS_1_TO_9999 = (-719_162, 2_932_896)
_DAYS_OF_NANOSECONDS = (-106_750, 106_749)
_SHORT_GRID = 128
"""Between bounds with fewer positions than this, no search for spikes is needed."""
SMALL = 16
"""Flags, ratings and most counts are whole numbers from 0 up to this, and not including it."""
_HOUR = 3600
_USUAL_DATES = "0001-01-01 1753-01-01 1899-12-30 1900-01-01 2099-12-31 2999-12-31 9999-12-31"
_USUAL_DAYS = np.array(_USUAL_DATES.split(), "datetime64[D]").astype(int).tolist()
_NINES = [10**digits - 1 for digits in range(2, 11)]
_INTEGER_LIMITS = [-(2**31), 2**31 - 1, -(2**15), 2**15 - 1, 2**16 - 1]
_USUAL_NUMBERS = [*_NINES, *(-n for n in _NINES), *_INTEGER_LIMITS]


@dataclass(frozen=True, eq=False)
class Variable:
    """A part of a column. Numbers are handled as positions: counts of the type's step, if any."""

    part: ColumnPart
    type: ColumnType
    nullable: bool
    levels: NDArray | None = None
    """The only values it may take, as texts or sorted positions."""
    limits: tuple[float, float] = (0, 0)
    """The lowest and highest position: declared, or else all that the type can hold."""
    is_bounded: bool = False

    @property
    def grid(self) -> int:
        """The distance between neighbouring positions."""
        return 1 if self.type.step else 0

    @property
    def has_unknown_values(self) -> bool:
        """Whether its levels or spikes are too many to list, so that they must be discovered."""
        is_short = self.is_bounded and self.grid and self.limits[1] - self.limits[0] < _SHORT_GRID
        return self.levels is None and not is_short

    @property
    def has_order(self) -> bool:
        """Whether its levels are declared text, whose order is kept."""
        return self.levels is not None and self.type.kind == "text"

    @property
    def may_be_small(self) -> bool:
        return self.has_unknown_values and self.type.dtype.is_numeric() and self.type.step == 1

    @property
    def usual_sentinels(self) -> list[float]:
        """Positions that often stand for "none" or "never", and so are worth counting unfound."""
        if self.type.kind == "date":
            return list(_USUAL_DAYS)
        if not self.type.dtype.is_numeric() or self.part.role != "value" or self.type.step > 1:
            return []
        return [number * round(1 / (self.type.step or 1)) for number in _USUAL_NUMBERS]

    def positions(self, values: pl.Series) -> tuple[Numbers, NDArray[np.bool_]]:
        """The values' positions, clipped to the limits, and where the nulls are."""
        numbers, null = exact_numbers(values)
        if numbers.dtype.kind != "f":
            return np.clip(numbers, *self.limits), null
        with np.errstate(over="ignore"):
            places = np.rint(numbers / self.type.step) if self.grid else numbers
        # Adding zero turns -0.0 into 0.0: which of them a published key has must not tell of a row.
        return np.clip(places, *self.limits) + 0.0, null

    def keys(self, frame: pl.DataFrame) -> pl.Series:
        """Each row's text or position, or null."""
        values = self.part.values(frame)
        if not self.type.is_ordered:
            return values
        positions, null = self.positions(values)
        return pl.Series(positions).scatter(np.flatnonzero(null), None)

    def array(self, positions: list[float]) -> Numbers:
        """Positions in the type that `positions` gives."""
        dtype = exact_numbers(pl.Series(dtype=self.type.dtype))[0].dtype
        return np.array(positions, dtype)

    def numbers(self, positions: Numbers) -> Numbers:
        if positions.dtype.kind != "f" or not self.grid:
            return positions
        # Dividing by 10 gives the float nearest to a decimal; multiplying by 0.1 does not.
        step = self.type.step
        return positions * step if step >= 1 else positions / round(1 / step)


def variables_of(table: Table) -> list[Variable]:
    return [variable for column in declared_columns(table) for variable in _variables(column)]


def _variables(column: DeclaredColumn) -> list[Variable]:
    name, column_type, levels, bounds = column.name, column.type, column.levels, column.bounds
    nullable = column.nullable is not False
    if not column_type.is_ordered:
        if levels is None and column_type.kind == "boolean":
            levels = pl.Series([False, True])
        texts = None if levels is None else levels.cast(pl.String).to_numpy()
        return [Variable(ColumnPart(name), column_type, nullable, texts)]
    parts = calendar_parts(name, column_type) if levels is None else (ColumnPart(name),)
    variables = []
    for part in parts:
        own = part.type(column_type)
        if part.role == "clock" and column_type.resolution:
            own = replace(own, resolution=min(column_type.resolution, _HOUR))
        variable = Variable(part, own, nullable, None, *_limits(part, own, column_type.time_unit))
        if bounds is not None and part.role in ("value", "day"):
            low, high = variable.positions(part.of(bounds))[0].tolist()
            variable = replace(variable, limits=(low, high), is_bounded=True)
        if levels is not None:
            variable = replace(variable, levels=np.unique(variable.positions(levels)[0]))
        variables.append(variable)
    return variables


def _limits(part: ColumnPart, own: ColumnType, time_unit: str) -> tuple[tuple[float, float], bool]:
    """The positions that a part's type can hold, and whether they are few enough to be bounds."""
    step = own.step or 1.0
    if part.role == "weekday":
        return (0, 6), True
    if own.kind == "time":
        return (0, round(SECONDS_PER_DAY / step) - 1 if own.step else SECONDS_PER_DAY - 1e-6), True
    if own.kind == "date":
        return _DAYS_OF_NANOSECONDS if time_unit == "ns" else _YEARS_1_TO_9999, False
    if own.kind == "integer" and "128" not in str(own.dtype):
        held = np.iinfo(str(own.dtype).lower())
        return (held.min, held.max), False
    if own.dtype.is_temporal():
        most = {"ms": 9e15, "us": 9e12, "ns": 9e9}[own.time_unit] / step
    elif own.dtype == pl.Float64:
        most = 2.0**1021  # Two such lengths still add up to a float.
    else:
        most = 6e4 / step if own.dtype == pl.Float16 else 1e37
    return (0 if own.dtype.is_unsigned_integer() else -most, most), False
