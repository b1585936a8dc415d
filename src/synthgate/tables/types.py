"""A column's type, and its values on one number line.

Numbers are themselves, booleans 0 and 1, dates are days since 1970, timestamps are seconds since
1970 UTC, and times and durations are seconds. Null is NaN.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.spec.columns import Kind

Floats = NDArray[np.float64]
TimeUnit = Literal["ms", "us", "ns"]
_TICKS_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass(frozen=True)
class ColumnType:
    """How a column is stored and written. It holds no value from any row."""

    kind: Kind
    storage: str = "String"
    """The name of the Polars type, such as `UInt16`."""
    decimals: int | None = None
    time_unit: TimeUnit = "us"
    time_zone: str | None = None

    @property
    def is_ordered(self) -> bool:
        return self.kind not in ("text", "boolean")

    @property
    def dtype(self) -> pl.DataType:
        """The Polars type of parsed values. Text is String, however it was stored."""
        if self.kind == "datetime":
            return pl.Datetime(self.time_unit, self.time_zone)
        if self.kind == "duration":
            return pl.Duration(self.time_unit)
        if self.kind == "decimal":
            return pl.Decimal(38, self.decimals or 0)
        if self.kind == "text":
            return pl.String()
        dtype: pl.DataType = getattr(pl, self.storage)()
        return dtype

    @property
    def step(self) -> float:
        """The spacing of values on the number line, or 0 if they are continuous."""
        if self.kind in ("integer", "boolean", "date"):
            return 1.0
        return 0.0 if self.decimals is None else 10.0**-self.decimals

    def parse(self, cells: pl.Series) -> pl.Series:
        """Values from cells, each on its own. A cell that does not parse is null."""
        return cells.cast(self.dtype, strict=False)

    def from_numbers(self, numbers: Floats, name: str = "") -> pl.Series:
        """The inverse of `to_numbers`, rounded to this type's precision."""
        if self.step:
            numbers = np.round(numbers, self.decimals or 0)
        values = pl.Series(name, numbers, nan_to_null=True)
        if self.kind in ("datetime", "duration", "time"):
            unit = "ns" if self.kind == "time" else self.time_unit
            values = (values * _TICKS_PER_SECOND[unit]).round().cast(pl.Int64)
        return values.cast(self.dtype)


def to_numbers(values: pl.Series) -> Floats:
    """Parsed values of any kind but text, on the number line."""
    numbers = values.to_physical() if values.dtype.is_temporal() else values
    array: Floats = numbers.cast(pl.Float64).to_numpy()
    if isinstance(values.dtype, pl.Datetime | pl.Duration):
        return array / _TICKS_PER_SECOND[values.dtype.time_unit]
    return array / _TICKS_PER_SECOND["ns"] if values.dtype == pl.Time else array


def is_ordered(values: pl.Series) -> bool:
    return values.dtype.is_numeric() or values.dtype.is_temporal()


def type_of(dtype: pl.DataType) -> ColumnType:
    """The type that a stored Polars type stands for."""
    storage = dtype.base_type().__name__
    if isinstance(dtype, pl.Datetime):
        return ColumnType("datetime", storage, None, dtype.time_unit, dtype.time_zone)
    if isinstance(dtype, pl.Duration):
        return ColumnType("duration", storage, time_unit=dtype.time_unit)
    if isinstance(dtype, pl.Decimal):
        return ColumnType("decimal", storage, dtype.scale)
    if dtype.is_numeric():
        return ColumnType("integer" if dtype.is_integer() else "float", storage)
    kinds: dict[str, Kind] = {"Boolean": "boolean", "Date": "date", "Time": "time"}
    return ColumnType(kinds[storage], storage) if storage in kinds else ColumnType("text")
