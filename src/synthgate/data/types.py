"""A column's type, how its values are written as text, and their place on one number line.

Numbers are themselves, booleans 0 and 1, dates are days since 1970, timestamps are seconds since
1970 UTC, and times and durations are seconds. Null is NaN.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from synthgate.data.text.cells import (
    parse_booleans,
    parse_remaining,
    per_distinct,
    tidy_cells,
    unescape_formulas,
)
from synthgate.data.text.dates import (
    CALENDAR_DAYS,
    MONTH,
    calendar_seconds,
    format_dates,
    parse_dates,
)
from synthgate.data.text.durations import duration_parts, format_durations, seconds_of
from synthgate.data.text.numerals import cast_numbers, format_plain, format_styled, parse_numbers
from synthgate.spec.sections import ColumnName, Kind

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
TimeUnit = Literal["ms", "us", "ns"]

NUMBERS = ("integer", "float", "decimal")
CATEGORICAL = ("Categorical", "Enum")
MOMENTS = ("date", "datetime", "time")
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SECONDS_PER_DAY = 86_400
_NANOSECOND_REACH = 2**63 // 10**9 - SECONDS_PER_DAY
"""The seconds either side of 1970 that nanoseconds can count, with room for any zone's offset."""


@dataclass(frozen=True)
class Spelling:
    """What is None is not known. By default, the cells were stored as values and not as text."""

    from_text: bool = False
    """Whether the cells were text that had to be read."""
    format: str | None = None
    """The strftime pattern of a date, time or duration."""
    day_first: bool | None = None
    truth: str | None = None
    """The words for true and false, as in `Yes/No`."""
    mark: str | None = None
    """The decimal mark."""
    group: str = ""
    """The mark between thousands."""
    affix: str = "|"
    """What stands before and after a number, on either side of the bar: `$|` or `|%`."""
    padding: int | None = None
    """The fewest decimal places that a number is written with."""
    latest_year: int | None = None
    """The last year that a two-digit year stands for."""

    @property
    def says_true_and_false(self) -> bool:
        """Whether a format's own booleans would keep its words for them."""
        return (self.truth or "true").lower().startswith("true")

    def parse(self, text: pl.Series, dtype: pl.DataType) -> pl.Series:
        """Values of any `dtype` but a duration. A cell that does not parse is null."""
        if dtype.is_numeric():  # which is quicker than finding the distinct cells
            return parse_numbers(text, dtype, self.mark or ".")
        if dtype == pl.String and not self.from_text:
            return text
        return per_distinct(text, lambda cells: self._parse_words(cells, dtype))

    def _parse_words(self, text: pl.Series, dtype: pl.DataType) -> pl.Series:
        if dtype == pl.String:
            return tidy_cells(unescape_formulas(text))
        if dtype == pl.Boolean:
            return parse_booleans(text)
        return parse_dates(text, dtype, self.format, self.day_first, self.latest_year)

    def write(self, values: pl.Series, decimals: int | None = None) -> pl.Series:
        """Values as text, from which they parse again."""
        if values.dtype == pl.Boolean:
            words = pl.Series((self.truth or "true/false").split("/"))
            return words.gather((~values).cast(pl.UInt32))
        if isinstance(values.dtype, pl.Duration):
            if self.format:
                per_second = TICKS_PER_SECOND[values.dtype.time_unit]
                return format_durations(values.to_physical(), per_second, self.format)
            values = pl.Series(to_numbers(values), nan_to_null=True)
        if values.dtype.is_temporal():
            return format_dates(values, self.format)
        if values.dtype.is_numeric():
            plain = format_plain(values, decimals, self.padding)
            values = format_styled(plain, self.group, self.mark or ".", self.affix)
        return values.cast(pl.String)


@dataclass(frozen=True)
class ColumnType:
    """What a column's values are. It holds no value from a row but its codes."""

    kind: Kind
    storage: str = "String"
    """The name of the Polars type, such as `UInt16`, or `Int64` for dates coded as 20300131."""
    decimals: int | None = None
    time_unit: TimeUnit = "us"
    time_zone: str | None = None
    resolution: float | None = None
    """The seconds that every timestamp, time or duration is a multiple of."""
    precision: int = 38
    """The digits that a stored decimal has room for."""
    spelling: Spelling = Spelling()
    codes: tuple[str, ...] = ()
    """The words that stand among its numbers or dates. See `synthgate.data.parsing`."""
    code_of: ColumnName | None = None
    """For the companion that holds such words, the name of their column."""
    levels: tuple[str, ...] = ()
    """The declared order of stored categories, in which they are given back."""
    is_settled: Annotated[bool, Field(exclude=True)] = field(
        default=False, compare=False, repr=False
    )
    """Whether discovery has finished with it, so that it is not inferred again from a sample."""

    def __post_init__(self) -> None:
        # A model file names the storage, which is looked up in the polars module.
        stored = getattr(pl, self.storage, None)
        if not (isinstance(stored, type) and issubclass(stored, pl.DataType)):
            raise ValueError(f"{self.storage!r} is not a Polars type")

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
        is_sized = self.kind in NUMBERS and self.storage != "String"
        dtype: pl.DataType = getattr(pl, self.storage if is_sized else STORAGE[self.kind])()
        return dtype

    @property
    def step(self) -> float:
        """The spacing of values on the number line, or 0 if they are continuous."""
        if self.kind in ("integer", "boolean", "date"):
            return 1.0
        return self.resolution or (0.0 if self.decimals is None else 10.0**-self.decimals)

    @property
    def is_monthly(self) -> bool:
        """Whether its dates stand for whole months."""
        return self.spelling.format == MONTH

    def with_spelling(self, **changes: Any) -> Self:
        return replace(self, spelling=replace(self.spelling, **changes))

    def parse(self, cells: pl.Series) -> pl.Series:
        """Values from cells, each on its own. A cell that does not parse is null."""
        values = null_outside_calendar(_without_nan(cells))
        if self.kind == "text" or values.dtype != self.dtype:
            values = null_outside_calendar(_without_nan(self._convert(values)))
        return values.alias(cells.name)

    def _convert(self, cells: pl.Series) -> pl.Series:
        is_number = cells.dtype.is_numeric() or cells.dtype == pl.Boolean
        if is_number and self.kind in NUMBERS:
            return cast_numbers(cells, self.dtype)
        if cells.dtype in (pl.Date, pl.Datetime) and self.kind in ("date", "datetime"):
            return cells.dt.date() if self.kind == "date" else self._in_own_unit(cells)
        if self.kind != "duration":
            return self.spelling.parse(_as_text(cells), self.dtype)
        if cells.dtype == pl.Duration:
            return self._in_own_unit(cells)
        text = _as_text(cells)  # a number of seconds, or as on a clock
        seconds = self.spelling.parse(text, pl.Float64())
        seconds = parse_remaining(seconds, text, lambda rest: seconds_of(duration_parts(rest)))
        seconds = _null_outside(seconds, seconds, *self._range())
        return replace(self, resolution=None).from_numbers(seconds.to_numpy())

    def _in_own_unit(self, values: pl.Series) -> pl.Series:
        moments = values.cast(pl.Datetime("ms")) if values.dtype == pl.Date else values
        return _null_outside(values, pl.Series(to_numbers(moments)), *self._range()).cast(
            self.dtype
        )

    def spell(self, values: pl.Series) -> pl.Series:
        """Values as text, in the input's spelling. `parse` is its inverse."""
        write = partial(self.spelling.write, decimals=self.decimals)
        is_slow = values.dtype.is_float() or values.dtype.is_temporal()
        return (per_distinct(values, write) if is_slow else write(values)).alias(values.name)

    def from_numbers(self, numbers: Floats, name: str = "") -> pl.Series:
        """The inverse of `to_numbers`, rounded to this type's precision and cut to its range."""
        numbers = np.clip(np.asarray(numbers, dtype=np.float64), *self._range())
        if self.kind in ("datetime", "duration", "time"):
            return self._from_seconds(numbers).alias(name)
        if self.step:
            with np.errstate(over="ignore"):
                rounded = np.round(numbers, self.decimals or 0) + 0.0  # no negative zero
            numbers = np.where(np.isfinite(rounded), rounded, numbers)
        values = pl.Series(numbers, nan_to_null=True)
        if self.kind == "date":
            values = values.cast(pl.Int32)
        return values.cast(self.dtype).alias(name)

    def _from_seconds(self, seconds: Floats) -> pl.Series:
        per_second = TICKS_PER_SECOND["ns" if self.kind == "time" else self.time_unit]
        stride = max(1, round(self.step * per_second))
        # Whole strides are counted in floats and multiplied as integers, so none is left uneven.
        strides = pl.Series(np.round(seconds * (per_second / stride)), nan_to_null=True)
        low, high = (round(end) * per_second for end in self._range())
        strides = strides.cast(pl.Int64).clip(-(-low // stride), (high - 1) // stride)
        if self.time_zone and self.time_unit != "ns":
            # A float cannot tell the last microsecond of the zone's own calendar from its end.
            end = calendar_seconds(self.time_zone)[1] * per_second
            strides -= (strides * stride == end).cast(pl.Int64)
        return (strides * stride).cast(self.dtype)

    def _range(self) -> tuple[float, float]:
        """The ends of the number line that the type can hold."""
        if self.kind == "integer":
            size = 2 ** int(str(self.dtype).partition("Int")[2])
            low = -size // 2 if self.dtype.is_signed_integer() else 0
            high = low + size - 1
            return float(low), float(high if float(high) <= high else np.nextafter(float(high), 0))
        if self.kind in ("datetime", "duration"):
            if self.time_unit == "ns":
                return -_NANOSECOND_REACH, _NANOSECOND_REACH
            first, *_, last = sorted([*calendar_seconds(None), *calendar_seconds(self.time_zone)])
            return (first - last, last - first) if self.kind == "duration" else (first, last)
        if self.kind == "decimal":
            top = 10.0 ** (self.precision - (self.decimals or 0))
            largest = top - max(self.step, top * 1e-15)
            return -largest, largest
        ranges = {"date": CALENDAR_DAYS, "time": (0, SECONDS_PER_DAY), "boolean": (0, 1)}
        return ranges.get(self.kind, (-np.inf, np.inf))


Types = Mapping[str, ColumnType]

STORAGE: dict[Kind, str] = {
    "integer": "Int64",
    "float": "Float64",
    "decimal": "Decimal",
    "boolean": "Boolean",
    "text": "String",
    "date": "Date",
    "datetime": "Datetime",
    "time": "Time",
    "duration": "Duration",
}
"""The storage of each kind when it is read from text."""


def type_of(dtype: pl.DataType) -> ColumnType:
    """The type that a stored Polars type stands for. Its list of levels is left behind."""
    storage = dtype.base_type().__name__
    if isinstance(dtype, pl.Datetime):
        return ColumnType("datetime", storage, None, dtype.time_unit, dtype.time_zone)
    if isinstance(dtype, pl.Duration):
        return ColumnType("duration", storage, time_unit=dtype.time_unit)
    if isinstance(dtype, pl.Decimal):
        return ColumnType("decimal", storage, dtype.scale, precision=dtype.precision or 38)
    if dtype.is_numeric():
        return ColumnType("integer" if dtype.is_integer() else "float", storage)
    kinds: dict[str, Kind] = {"Boolean": "boolean", "Date": "date", "Time": "time"}
    return ColumnType(kinds.get(storage, "text"), storage)


def to_numbers(values: pl.Series) -> Floats:
    """Parsed values of any kind but text, on the number line."""
    numbers = values.to_physical() if values.dtype.is_temporal() else values
    array: Floats = numbers.cast(pl.Float64).to_numpy()
    if isinstance(values.dtype, pl.Datetime | pl.Duration):
        return array / TICKS_PER_SECOND[values.dtype.time_unit]
    return array / TICKS_PER_SECOND["ns"] if values.dtype == pl.Time else array


def null_outside_calendar(values: pl.Series) -> pl.Series:
    """The values with null for a date, time or duration that no calendar or clock could show."""
    if not values.dtype.is_temporal():
        return values
    column = type_of(values.dtype)
    unit = "ns" if column.kind == "time" else column.time_unit
    low, high = map(round, column._range())
    if column.kind != "date":
        low, high = low * TICKS_PER_SECOND[unit], high * TICKS_PER_SECOND[unit] - 1
    return _null_outside(values, values.to_physical(), low, high)


def _null_outside(values: pl.Series, numbers: pl.Series, low: float, high: float) -> pl.Series:
    fits = numbers.is_between(low, high)
    return values if fits.all() else values.zip_with(fits, values.clear(len(values)))


def is_ordered(values: pl.Series) -> bool:
    return values.dtype.is_numeric() or values.dtype.is_temporal()


def _without_nan(values: pl.Series) -> pl.Series:
    return values.fill_nan(None) if values.dtype.is_float() and values.is_nan().any() else values


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_temporal():
        return Spelling().write(values)
    text = values.cast(pl.String)
    # A code of 471 becomes 471.0 in a pandas column with a null in it.
    return text.str.strip_suffix(".0") if values.dtype.is_float() else text


def without_infinities(values: pl.Series) -> pl.Series:
    """The values with null for an infinity, which no generator's bins can hold."""
    if not values.dtype.is_float():
        return values
    return values.clone().scatter(np.flatnonzero(np.isinf(values.to_numpy())), None)
