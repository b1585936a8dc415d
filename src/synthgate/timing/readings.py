"""Clock readings, kept to the nanosecond.

A float holds a time near today's epoch only to 0.24 µs, so a reading is split into whole seconds
and a fraction, and differences are taken part by part.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.event_time import TOO_LARGE_FOR_SECONDS
from synthgate.data.types import TICKS_PER_SECOND, Floats
from synthgate.errors import InputError

_SECONDS_AT_2000, _SECONDS_AT_2100 = 946_684_800, 4_102_444_800


@dataclass(frozen=True)
class ClockReadings:
    whole: Floats
    fraction: Floats
    precision: float
    """The smallest difference that their type can show, in seconds. Whole seconds are exact."""

    @property
    def seconds(self) -> Floats:
        return self.whole + self.fraction

    @property
    def resolution(self) -> float:
        """The precision, or else the millisecond or microsecond to which all were rounded."""
        for tick in (1e-3, 1e-6):
            off = np.abs(self.fraction - np.round(self.fraction / tick) * tick)
            if off.max() <= self.precision / 2 + 1e-15:
                return max(tick, self.precision)
        return self.precision


def as_series(name: str, values: Any) -> pl.Series:
    """Numbers, timestamps or durations from any 1-D container, none of them missing."""
    try:
        if hasattr(values, "__arrow_c_stream__") or isinstance(values, list | tuple):
            series = pl.Series(name, values, strict=False)
        else:
            array = np.atleast_1d(values)
            if array.dtype.kind in "mM":
                array = array.astype(f"{array.dtype.kind}8[ns]")
            series = pl.Series(name, array.tolist() if array.dtype == object else array)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{name} must be a 1-D list of numbers or times.") from error
    if not (series.dtype.is_numeric() or isinstance(series.dtype, pl.Datetime | pl.Duration)):
        raise InputError(f"{name} must hold numbers or times, not {series.dtype}.")
    missing = ~series.to_physical().cast(pl.Float64).is_finite().fill_null(False)
    if missing.any():
        raise InputError(
            f"{name} has a missing or infinite value at position {missing.arg_max()}; drop it."
        )
    return series


def unit_of(values: pl.Series) -> str:
    """Numbers are seconds, except integers too large to be, which are nanoseconds."""
    if not values.dtype.is_integer():
        return "s"
    sizes = np.abs(values.cast(pl.Float64).to_numpy())
    for unit in ("ms", "us"):
        seconds = sizes / TICKS_PER_SECOND[unit]
        if np.all((seconds > _SECONDS_AT_2000) & (seconds < _SECONDS_AT_2100)):
            raise InputError(
                f"{values.name} could be {unit} since 1970, or ns: its first value is "
                f"{values[0]}. Say which with ts_unit."
            )
    return "ns" if np.any(sizes >= TOO_LARGE_FOR_SECONDS) else "s"


def readings_of(values: pl.Series, unit: str) -> ClockReadings:
    """`unit` is what plain numbers count; timestamps and durations carry their own."""
    if isinstance(values.dtype, pl.Datetime | pl.Duration):
        unit = values.dtype.time_unit
    if unit not in TICKS_PER_SECOND:
        raise InputError(f"The unit of {values.name} must be s, ms, us or ns, not {unit!r}.")
    per_second = TICKS_PER_SECOND[unit]
    if values.dtype.is_integer() or values.dtype.is_temporal():
        ticks = values.to_physical().cast(pl.Int64).to_numpy()
        precision = float(per_second > 1)
    else:
        ticks = values.cast(pl.Float64).to_numpy()
        kind = np.float32 if values.dtype == pl.Float32 else np.float64
        precision = float(np.spacing(kind(np.abs(ticks).max(initial=0))))
    whole, rest = np.divmod(ticks, per_second)
    return ClockReadings(whole.astype(np.float64), rest / per_second, precision / per_second)
