"""Dates that fall on one day of every month, quarter or year."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import NumberCells
from synthgate.data.types import Floats
from synthgate.discovery.cells.reshaping import Reshaped

LAST = 0
"""Stands for the last day of the month."""
_MOST_DAYS = 150_000
"""Dates that span more, which is 400 years, are not searched."""
_MOSTLY, _COARSER = 0.85, 0.03
"""Shares of the rows: that a calendar must hold, and that a coarser one has in its favour."""


class Calendar(NamedTuple):
    day: int
    """Of the month, or LAST."""
    months: int
    """It comes once in so many months."""
    phase: int
    """Its first month, where January is 0."""

    def holds(self, days: Floats) -> NDArray[np.bool_]:
        month, day, is_last = _fields(days)
        is_day = is_last if self.day == LAST else day == self.day
        return np.asarray(is_day & (month % self.months == self.phase))


CALENDARS = [
    Calendar(day, months, phase)
    for months in (1, 3, 12)
    for phase in range(months)
    for day in range(29)
]


def _fields(days: Floats) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
    """Each date's month from 0, its day from 1, and whether it is the last of its month."""
    dates = days.astype(np.int64).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    is_last = (dates + 1).astype("datetime64[M]") > months
    return months.astype(np.int64) % 12, (dates - months).astype(np.int64) + 1, is_last


def calendar_scores(days: Floats, rows: float) -> Floats:
    """The rows on each calendar, and last the score of none: counts, plus constants."""
    month, day, is_last = _fields(days)
    table = np.bincount(day * 12 + month, minlength=32 * 12).reshape(32, 12)
    table[LAST] = np.bincount(month[is_last], minlength=12)
    held = [table[day, phase::months].sum() for day, months, phase in CALENDARS]
    coarseness = np.log([each.months for each in CALENDARS])
    return np.r_[held, 0] + np.rint(rows * np.r_[_COARSER * coarseness, _MOSTLY])


@dataclass(frozen=True)
class CalendarSearch:
    cells: NumberCells
    is_loose: NDArray[np.bool_]

    @property
    def is_possible(self) -> bool:
        return bool(0 < (self.cells.widths[self.is_loose] * self.cells.step).sum() < _MOST_DAYS)

    def loose(self, days: Floats) -> Floats:
        return days[~np.isin(days, self.cells.lows[~self.is_loose])]

    def on(self, calendar: Calendar) -> Reshaped:
        """A piece for each of the calendar's days."""
        lengths = (self.cells.highs - self.cells.lows + 1).astype(np.intp)
        owners = np.repeat(np.arange(lengths.size), lengths)
        days = (
            self.cells.lows[owners] + np.arange(owners.size) - (lengths.cumsum() - lengths)[owners]
        )
        weights = np.where(self.is_loose[owners], calendar.holds(days) / lengths[owners], 1)
        return Reshaped(owners, days, days, weights)
