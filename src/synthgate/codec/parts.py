"""The variables that stand for a column: itself, or the day, weekday and time of a timestamp."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from synthgate.codec.cells import NumberCells
from synthgate.data.types import SECONDS_PER_DAY, ColumnType, Floats, to_numbers
from synthgate.expressions.regions import Region
from synthgate.spec.sections import ColumnName

Role = Literal["value", "day", "weekday", "clock"]

_CALENDAR_ROLES: dict[str, tuple[Role, ...]] = {
    "date": ("day", "weekday"),
    "datetime": ("day", "weekday", "clock"),
}
_THURSDAY = 3
"""The weekday of day 0, counting from Monday."""
_MAX_WEEKDAY_MOVE = 13
"""In days: `on_weekdays` moves a day by less than two weeks."""


class Sentinel(NamedTuple):
    """A date or timestamp far from the others, such as 9999-12-31, which is kept whole."""

    day: float
    ticks: int
    """As it is stored, since floats would lose its last digits."""
    rows: float


@dataclass(frozen=True)
class ColumnPart:
    """One variable of a column. A day, weekday (Monday is 0) or clock is in the column's zone."""

    column: ColumnName
    role: Role = "value"
    sentinels: tuple[Sentinel, ...] = field(default=(), compare=False)
    """Their day says all there is to say of them, so their weekday and clock are null."""

    def type(self, column_type: ColumnType) -> ColumnType:
        if self.role == "day":
            return ColumnType("date", "Date")
        if self.role == "weekday":
            return ColumnType("integer", "Int8")
        if self.role == "clock":
            return ColumnType("time", "Time", column_type.decimals)
        return column_type

    def values(self, frame: pl.DataFrame) -> pl.Series:
        return self.of(frame[self.column])

    def of(self, values: pl.Series) -> pl.Series:
        if self.role == "value":
            return values
        if self.sentinels and self.role != "day":
            is_sentinel = values.to_physical().is_in([each.ticks for each in self.sentinels])
            values = values.clone().scatter(is_sentinel.arg_true(), None)
        if self.role == "clock":
            return values.dt.time()
        return values.dt.date() if self.role == "day" else values.dt.weekday() - 1


def calendar_parts(
    column: str, column_type: ColumnType, sentinels: tuple[Sentinel, ...] = ()
) -> tuple[ColumnPart, ...]:
    """The parts that keep a column's weekly and daily rhythm; itself alone if it has none."""
    roles = _CALENDAR_ROLES.get(column_type.kind, ("value",))
    return tuple(ColumnPart(column, role, sentinels) for role in roles)


def on_weekdays(days: Floats, weekdays: Floats, cells: NumberCells, place: Floats) -> Floats:
    """Each day moved to its weekday inside its own piece, if that piece has such a day.

    `place` is uniform on [0, 1), and makes every such day of the piece equally likely.
    """
    if cells.step != 1 or not cells.filled:
        return days
    pieces = cells.pieces(np.nan_to_num(days))
    lows, highs = cells.lows[pieces], cells.highs[pieces]
    first = lows + (weekdays - lows - _THURSDAY) % 7
    choices = (highs - first) // 7 + 1
    moved = first + 7 * np.floor((days - lows + place) / (highs - lows + 1) * choices)
    return np.where((choices > 0) & ~np.isnan(days), moved, days)


def off_empty_weekdays(days: Floats, weekdays: NumberCells, cells: NumberCells) -> Floats:
    """Each day whose weekday never occurs, moved to the nearest that does within the days' range.

    A piece of less than a week may lack the weekday that was drawn.
    """
    occurs = np.array([((weekdays.lows <= n) & (n <= weekdays.highs)).any() for n in range(7)])
    # Where every piece is one day, such as the first of a month, those days are to be kept.
    if occurs.all() or (cells.lows == cells.highs).all():
        return days
    days, known = days.copy(), np.flatnonzero(~np.isnan(days))
    left = known[~occurs[(days[known] + _THURSDAY).astype(int) % 7]]
    for move in sorted(range(-6, 7), key=abs)[1:]:
        moved = days[left] + move
        fits = occurs[(moved + _THURSDAY).astype(int) % 7]
        fits &= (cells.lows[0] <= moved) & (moved <= cells.highs[-1])
        days[left[fits]], left = moved[fits], left[~fits]
    return days


def join_parts(days: Floats, clock: Floats | None, column_type: ColumnType) -> pl.Series:
    """Dates or timestamps from local days and seconds since midnight."""
    dates = ColumnType("date", "Date").from_numbers(days)
    if column_type.kind == "date":
        return dates
    unit = column_type.time_unit
    seconds = ColumnType("duration", "Duration", column_type.decimals, unit)
    local = dates.cast(pl.Datetime(unit))
    if clock is not None:
        local += seconds.from_numbers(clock)

    def zoned(wall: pl.Series) -> pl.Series:
        zone = column_type.time_zone
        return wall.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")

    # Clocks skip an hour in spring, and a few zones have skipped a day.
    moments = zoned(local)
    for skipped in (timedelta(hours=1), timedelta(days=1)):
        if moments.null_count() > local.null_count():
            moments = moments.fill_null(zoned(local + skipped))
    return moments


def sentinel_ticks(
    days: Floats, sentinels: tuple[Sentinel, ...], rng: np.random.Generator
) -> pl.Series:
    """The stored value of each row whose day is a sentinel's, and null for the others."""
    ticks = pl.Series(dtype=pl.Int64).clear(days.size)
    for day in sorted({each.day for each in sentinels}):
        values, rows = zip(*((s.ticks, s.rows) for s in sentinels if s.day == day), strict=True)
        places = np.flatnonzero(days == day)
        ticks.scatter(places, rng.choice(values, places.size, p=np.divide(rows, sum(rows))))
    return ticks


def enclosing_regions(
    region: Region, column_type: ColumnType, has_weekday: bool
) -> Mapping[Role, Region]:
    """Regions of the day and the clock outside which no moment ends up in `region`."""
    days, clocks = [], []
    slack = _MAX_WEEKDAY_MOVE if has_weekday else 0
    for interval in region.intervals:
        if column_type.kind == "date":
            days.append((interval[0] - slack, interval[1] + slack))
            continue
        low, high = _wall_times(interval, column_type.time_zone)
        first, last = np.floor(np.divide((low, high), SECONDS_PER_DAY))
        days.append((first - slack, last + slack))
        if high - low < SECONDS_PER_DAY:
            start = low % SECONDS_PER_DAY
            end = start + high - low
            clocks += [(start, end), (start - SECONDS_PER_DAY, end - SECONDS_PER_DAY)]
        else:
            clocks.append((0.0, float(SECONDS_PER_DAY)))
    regions: dict[Role, Region] = {"day": Region(region.null, tuple(days))}
    if clocks and not region.null:
        regions["clock"] = Region(intervals=tuple(clocks))
    return regions


def _wall_times(interval: tuple[float, float], zone: str | None) -> tuple[float, float]:
    """An interval of instants as seconds on the wall clock, wide enough for any nearby offset."""
    low, high = interval[0] - 1e-6, interval[1] + 1e-6
    if zone is None:
        return low, high
    nearby = np.add.outer(interval, (-2 * SECONDS_PER_DAY, 0, 2 * SECONDS_PER_DAY))
    around = nearby.ravel().clip(-6e10, 2e11).round()
    instants = ColumnType("datetime", "Datetime", time_zone=zone).from_numbers(around)
    offsets = to_numbers(instants.dt.replace_time_zone(None)) - around
    return float(low + offsets.min()), float(high + offsets.max())
