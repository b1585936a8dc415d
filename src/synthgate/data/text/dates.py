"""Dates and times as people write them.

A cell's shape is the cell with every digit made 0. Shapes are few, so each is matched to a
strftime pattern once, in Python, and Polars parses all the cells that share the pattern.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache, lru_cache
from itertools import product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.text.cells import MARKERS, parse_remaining

ISO_DATE = "%Y-%m-%d"
# Numeric layouts with the year last are listed day first; `month_first` gives their mirror.
LAYOUTS = (
    *(ISO_DATE, "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
    *(f"%d{mark}%m{mark}{year}" for year, mark in product(("%Y", "%y"), "/-.")),
    *("%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%d %b %y", "%d-%b-%y", "%d%b%Y", "%d %B %Y"),
    *("%b %d, %Y", "%b %d %Y", "%B %d, %Y", "%B %d %Y"),
)
JOINS = ("T", " ", ", ")
# From coarse to fine.
CLOCKS = (
    *("%-I:%M %p", "%H:%M", "%-I:%M:%S %p", "%H:%M:%S"),
    *("%H:%M:%S%.3f", "%H:%M:%S%.6f", "%H:%M:%S%.9f"),
)
ZONES = ("", "Z", " UTC", "%:z", "%z")
MONTH = "%Y%m"
CODINGS = (MONTH, "%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%d%m%Y", "%m%d%Y")
"""The ways in which a whole number stands for a date."""
EITHER_CODING = "%?%?%Y"
"""For 3042030, which may have the day or the month first."""

_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_FIELDS = {
    "%Y": "0000",
    "%y": "00",
    "%m": "00?",
    "%d": "00?",
    "%b": f"(?i:{'|'.join(month[:3] for month in _MONTHS.split('|'))})",
    "%B": f"(?i:{_MONTHS})",
}
# Short forms of these are more often version numbers or codes than dates.
_FULL_WIDTH = {"%Y%m%d": "0{8}", "%d.%m.%y": r"00\.00\.00", "%d-%m-%y": "00-00-00"}
_DATE_SHAPES = {
    layout: _FULL_WIDTH.get(layout)
    or re.sub("%.", lambda field: _FIELDS[field[0]], layout.replace(".", r"\."))
    for layout in LAYOUTS
}
_SHAPE = re.compile(
    r"(?:(?P<date>.+?)(?P<join>T|,? ))??00?:00(?P<seconds>:00(?P<fraction>\.0{1,9})?)?"
    r"(?P<half> ?(?i:[ap]m))?(?P<zone>Z| UTC| ?[-+]00(?::?00)?)?"
)
_MAY_BE_A_DATE = r"^(?:[0-9]|(?i:[a-z]{3,9}) [0-9])[-+0-9A-Za-z/.,: ]{2,48}$"
NANOSECOND_YEARS = (1678, 2261)
CALENDAR_DAYS = (-719_162, 2_932_896)
"""0001-01-01 and 9999-12-31, the days that Python and four-digit years can hold."""


@dataclass(frozen=True)
class DateParts:
    """The parts that a date or time is written back with. Those it lacks are empty."""

    layout: str
    join: str = ""
    clock: str = ""
    zone: str = ""
    clock_as_read: str = ""

    def pattern(self, day_first: bool) -> str:
        return (self.layout if day_first else month_first(self.layout)) + self.clock_as_read


def has_open_order(layout: str) -> bool:
    return layout.startswith("%d") and "%m" in layout


def month_first(layout: str) -> str:
    return f"%m{layout[2]}%d{layout[5:]}" if has_open_order(layout) else layout


@lru_cache(maxsize=4096)
def _parts_of(shape: str) -> DateParts | None:
    match = _SHAPE.fullmatch(shape)
    day = match["date"] if match else shape
    layout = next((key for key, form in _DATE_SHAPES.items() if re.fullmatch(form, day or "")), "")
    if not match:
        return DateParts(layout) if layout else None
    join, seconds, fraction, half, zone = (part or "" for part in match.groups()[1:])
    if (day and not layout) or (zone and not day) or (half and fraction):
        return None
    tail = ":%M:%S" if seconds else ":%M"
    if half:
        clock, as_read = f"%-I{tail} %p", f"%I{tail}{half[:-2]}%p"
    elif fraction:
        digits = 3 if len(fraction) <= 4 else 6 if len(fraction) <= 9 else 9
        clock, as_read = f"%H{tail}%.{digits}f", f"%H{tail}%.f"
    else:
        clock = as_read = f"%H{tail}"
    if "0" in zone:
        as_read += " %#z" if zone.startswith(" ") else "%#z"
        return DateParts(layout, join, clock, "%:z" if ":" in zone else "%z", join + as_read)
    return DateParts(layout, join, clock, zone, join + as_read + zone)


def by_spelling(cells: pl.Series) -> Iterator[tuple[DateParts, pl.Series]]:
    """Each spelling that the cells use, with the places of the cells that use it."""
    places = cells.str.contains(_MAY_BE_A_DATE).arg_true()
    shapes = cells.gather(places).str.replace_many(list("123456789"), ["0"] * 9)
    groups = pl.DataFrame({"shape": shapes, "place": places}).filter(
        pl.col("shape").str.contains("0:00|0{8}|0[-/. ].+[-/. ]0|0[A-Za-z]{3}0|[A-Za-z] 00?,? 0")
    )
    found: dict[DateParts, list[str]] = {}
    for shape in groups["shape"].unique():
        if spelling := _parts_of(shape):
            found.setdefault(spelling, []).append(shape)
    for spelling, alike in found.items():
        yield spelling, groups["place"].filter(groups["shape"].is_in(alike))


def codings_of(numbers: NDArray[np.int64]) -> dict[str, NDArray[np.bool_]]:
    """Which numbers each coding fits, with a year from 1800 to 2199 or 9999. No two share one."""

    def is_year(year: NDArray[np.int64]) -> NDArray[np.bool_]:
        return ((year >= 1800) & (year < 2200)) | (year == 9999)

    def is_month(months: NDArray[np.int64]) -> NDArray[np.bool_]:
        return is_year(months // 100) & (months % 100 >= 1) & (months % 100 <= 12)

    def is_day(days: NDArray[np.int64]) -> NDArray[np.bool_]:
        return is_month(days // 100) & (days % 100 >= 1) & (days % 100 <= 31)

    def is_minute(minutes: NDArray[np.int64]) -> NDArray[np.bool_]:
        return is_day(minutes // 10**4) & (minutes // 100 % 100 < 24) & (minutes % 100 < 60)

    first, second, year = numbers // 10**6, numbers // 10**4 % 100, numbers % 10**4
    is_short = (first >= 1) & (first < 100)
    day_first = is_short & is_day(year * 10**4 + second * 100 + first)
    month_first = is_short & is_day(year * 10**4 + first * 100 + second)
    seconds = is_minute(numbers // 100) & (numbers % 100 < 60)
    fits = [is_month(numbers), is_day(numbers), is_minute(numbers), seconds]
    fits += [day_first & ~month_first, month_first & ~day_first, day_first & month_first]
    return dict(zip((*CODINGS, EITHER_CODING), fits, strict=True))


def is_coded_day(value: object) -> bool:
    fits = isinstance(value, int) and 0 < value < 10**8
    return fits and bool(codings_of(np.array([value]))["%Y%m%d"][0])


def decades_ahead(years: pl.Series) -> pl.Series:
    """For the last two digits of each year, the whole decades from next year until they recur."""
    return (years - date.today().year - 1) % 100 // 10


def read_as(
    cells: pl.Series, pattern: str, dtype: pl.DataType, latest_year: int | None = None
) -> pl.Series:
    """Cells parsed by one strftime pattern. A time with no zone is taken to be in UTC."""
    pattern = pattern.replace("%-", "%")
    if dtype == pl.Time:
        return cells.str.to_time(pattern, strict=False)
    moments = cells.str.to_datetime(pattern, time_unit="us", strict=False)
    if isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns":
        # Polars wraps round, silently, outside the years that nanoseconds can count.
        fits = moments.dt.year().is_between(*NANOSECOND_YEARS).fill_null(False)
        moments = cells.set(~fits, None).str.to_datetime(pattern, time_unit="ns", strict=False)
    if latest_year is not None and "%y" in pattern:
        centuries = (latest_year - moments.dt.year()) // 100
        moments = moments.dt.offset_by((100 * centuries).cast(pl.String) + "y")
    return moments.cast(dtype)


def parse_dates(
    cells: pl.Series,
    dtype: pl.DataType,
    pattern: str | None,
    day_first: bool | None,
    latest_year: int | None = None,
) -> pl.Series:
    """Dates, times or timestamps in `pattern`, or else in any usual spelling."""

    def parse_any_spelling(distinct: pl.Series) -> pl.Series:
        places, values = [pl.Series(dtype=pl.UInt32)], [pl.Series(dtype=dtype)]
        for spelling, alike in by_spelling(distinct):
            is_settled = day_first is not None or not has_open_order(spelling.layout)
            if is_settled and bool(spelling.layout) == (dtype != pl.Time):
                places.append(alike)
                as_read = spelling.pattern(bool(day_first))
                values.append(read_as(distinct[alike], as_read, dtype, latest_year))
        found = pl.concat(values)
        index = pl.Series(dtype=pl.UInt32).extend_constant(None, len(distinct))
        return found.gather(index.scatter(pl.concat(places), range(len(found))))

    if pattern is None:
        return parse_remaining(pl.Series(dtype=dtype).clear(len(cells)), cells, parse_any_spelling)
    if pattern in CODINGS:
        cells = _in_full_width(cells, pattern)
    quick = read_as(cells, pattern, dtype, latest_year)
    if "%Y" in pattern and dtype != pl.Time:
        # %Y reads the 30 of 03/04/30 as the year 30.
        quick = quick.zip_with(quick.dt.year() >= 100, quick.clear(len(quick)))
    return parse_remaining(quick, cells, parse_any_spelling)


def _in_full_width(cells: pl.Series, coding: str) -> pl.Series:
    """A number may have gained `.0` or lost its leading zero. Of any other width it is no date."""
    width = len(coding) + 2
    cells = cells.str.strip_chars().str.strip_chars_start(MARKERS).str.replace(r"\.0+$", "")
    if not coding.startswith("%Y"):
        cells = cells.str.replace(f"^([0-9]{{{width - 1}}})$", "0${1}")
    is_other = cells.str.contains("^-?[0-9]+$") & (cells.str.len_bytes() != width)
    return cells.set(is_other.fill_null(False), None)


def format_dates(values: pl.Series, pattern: str | None) -> pl.Series:
    """In ISO 8601 by default, and in UTC where a zone's clock has left the years 1 to 9999."""
    zone, clock = getattr(values.dtype, "time_zone", None), "%H:%M:%S%.f"
    if not pattern and values.dtype == pl.Datetime:
        pattern = f"{ISO_DATE}T{clock}" + ("%:z" if zone else "")
    pattern = pattern or (ISO_DATE if values.dtype == pl.Date else clock)
    text = values.dt.to_string(pattern)
    if not zone:
        return text
    first, last = calendar_seconds(zone)
    beyond = (~values.dt.epoch("s").is_between(first, last, closed="left")).arg_true()
    return text.scatter(beyond, values[beyond].dt.convert_time_zone("UTC").dt.to_string(pattern))


@cache
def calendar_seconds(zone: str | None) -> tuple[int, int]:
    """The seconds at which the calendar starts and ends on a zone's clock."""
    days = pl.Series([CALENDAR_DAYS[0], CALENDAR_DAYS[1] + 1]).cast(pl.Date)
    first, last = days.cast(pl.Datetime("ms")).dt.replace_time_zone(zone).dt.epoch("s")
    return first, last
