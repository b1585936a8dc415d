"""An event time column as whole microseconds, on the UTC line and on the local clock."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.types import TICKS_PER_SECOND, ColumnType, to_numbers
from synthgate.errors import InputError, suggestion
from synthgate.spec import Spec
from synthgate.spec.sections import ColumnName

Micros = NDArray[np.int64]

SECOND_US = TICKS_PER_SECOND["us"]
MINUTE_US = 60 * SECOND_US
HOUR_US = 60 * MINUTE_US
DAY_US = 24 * HOUR_US
WEEK_US = 7 * DAY_US
MONDAY_US = 4 * DAY_US
"""The first Monday of 1970."""
TOO_LARGE_FOR_SECONDS = 10**11
"""As seconds since 1970, this is the year 5138."""
_FURTHEST = 2**61
"""Sums and differences of two such times still fit in 64 bits."""


def check_event_column(types: Mapping[str, ColumnType | None], spec: Spec) -> None:
    name = spec.time.column
    if name is None:
        return
    if name not in types:
        raise InputError(f"The time column {name!r} is not in the table.{suggestion(name, types)}")
    column_type = types[name]
    if column_type and not column_type.is_ordered:
        raise InputError(
            f"The time column {name!r} holds {column_type.kind}, not timestamps, dates or "
            f"numbers; declare its type and format under [columns.{name}]."
        )


@dataclass(frozen=True)
class EventAxis:
    column: ColumnName
    unit: str = "s"
    """What plain numbers count."""
    zone: str | None = None

    @classmethod
    def of(cls, values: pl.Series, spec: Spec) -> "EventAxis":
        """The axis of parsed `values`. Plain numbers are seconds, unless too large to be."""
        unit: str = spec.time.unit or "s"
        if spec.time.unit is None and values.dtype.is_numeric() and values.count():
            size = abs(np.nanmedian(to_numbers(values)))
            fitting = (u for u, n in TICKS_PER_SECOND.items() if size < n * TOO_LARGE_FOR_SECONDS)
            unit = next(fitting, "ns")
        own_zone = getattr(values.dtype, "time_zone", None)
        is_instant = own_zone or values.dtype.is_numeric()
        return cls(values.name, unit, (spec.time.zone or own_zone) if is_instant else None)

    def micros(self, values: pl.Series) -> Micros:
        """Null becomes 0, and a time beyond any calendar is clipped."""
        per_tick = self._micros_per_tick(values.dtype)
        ticks = (values.to_physical() if values.dtype.is_temporal() else values).fill_null(0)
        if not ticks.dtype.is_integer():
            limit = _FURTHEST / per_tick
            scaled = np.nan_to_num(ticks.cast(pl.Float64).to_numpy()).clip(-limit, limit) * per_tick
            return scaled.round().astype(np.int64)
        whole = ticks.cast(pl.Int64, strict=False).fill_null(_FURTHEST).to_numpy()
        return _rescaled(whole, per_tick, _FURTHEST)

    def values(self, micros: Micros, column_type: ColumnType) -> pl.Series:
        """The inverse of `micros`. A time that the type cannot hold is refused."""
        dtype = column_type.dtype
        per_tick = self._micros_per_tick(dtype)
        if column_type.kind in ("float", "decimal"):
            return column_type.from_numbers(micros / per_tick, self.column)
        ticks = _rescaled(micros, 1 / per_tick, 2**63 - 1)
        values = pl.Series(ticks).cast(dtype, strict=False)
        if values.has_nulls() or np.any(np.abs(micros / per_tick) >= 2**63):
            raise InputError(
                f"The events have run past the last time that {self.column!r} can hold as "
                f"{column_type.storage}; ask for fewer rows."
            )
        return values.alias(self.column)

    def local(self, micros: Micros) -> Micros:
        """What the local clock shows at each instant."""
        if self.zone in (None, "UTC"):
            return micros
        instants = pl.Series(micros).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(self.zone)
        return instants.dt.replace_time_zone(None).to_physical().fill_null(0).to_numpy()

    def instants(self, local: Micros) -> Micros:
        """The inverse of `local`. An hour that the clocks skip moves to the one beside it."""
        guess = 2 * local - self.local(local)
        return local - (self.local(guess) - guess)

    def _micros_per_tick(self, dtype: pl.DataType) -> float:
        if dtype == pl.Date:
            return DAY_US
        unit = "ns" if dtype == pl.Time else getattr(dtype, "time_unit", self.unit)
        return SECOND_US / TICKS_PER_SECOND[unit]


def hour_of_week(local: Micros) -> Micros:
    """0 is the first hour of Monday, and 167 the last of Sunday."""
    return (local - MONDAY_US) % WEEK_US // HOUR_US


def _rescaled(ticks: Micros, factor: float, furthest: int) -> Micros:
    """Exactly, for a factor that is a whole number or one over a whole number."""
    if factor < 1:
        return ticks // round(1 / factor)
    limit = furthest // round(factor)
    return ticks.clip(-limit, limit) * round(factor)
