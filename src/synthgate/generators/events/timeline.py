"""Rows from a generator, each moved to the nearest time that the arrival process offers."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from synthgate.data.event_time import DAY_US, WEEK_US, Micros, hour_of_week
from synthgate.data.types import to_numbers
from synthgate.expressions.regions import Region
from synthgate.generators.events.process import ArrivalProcess
from synthgate.generators.events.times import is_time
from synthgate.generators.interface import Generator

_LARGEST_BLOCK = 20_000
_FEWEST_STRETCHES = 10
# A generator may meet a condition by rejection, so a rarer one could take any time at all.
_RAREST_STRETCH = 0.02


class Timeline:
    """One run of events. Each draw is in time order, and takes up where the last left off.

    Events come at the real rate, or with `fill` at the rate that spreads so many over the real
    span. Past that span, the other columns go through it again from its start.
    """

    def __init__(
        self, process: ArrivalProcess, generator: Generator, fill: int | None = None
    ) -> None:
        self._process, self._generator, self._fill = process, generator, fill
        self._axis = process.axis
        self._sentinels = process.sentinels.get(process.axis.column, [])
        dated = fill and max(round(fill * (1 - process.undated)), 1)
        self._clock = process.arrivals.clock(process.axis, dated)
        self._latest = np.iinfo(np.int64).min
        # A few rows have too few hours among them to be matched, so they come from a larger block.
        self._block = int(np.clip((fill or process.arrivals.events) / 8, 1, _LARGEST_BLOCK))
        self._spare = pl.DataFrame()

    def draw(self, rows: int, rng: np.random.Generator) -> pl.DataFrame:
        if rows > self._spare.height or not self._spare.width:
            fresh = self._next(max(rows - self._spare.height, self._block), rng)
            self._spare = pl.concat([self._spare, fresh]) if self._spare.height else fresh
        taken, self._spare = self._spare.head(rows), self._spare.slice(rows)
        return taken

    def _next(self, rows: int, rng: np.random.Generator) -> pl.DataFrame:
        """Rows whose time is null or a sentinel are scattered among the others."""
        is_undated = rng.random(rows) < self._process.undated
        undated = int(is_undated.sum())
        frames = self._events(rows - undated, rng) if undated < rows else []
        if undated:
            points = tuple((each, each) for each in self._sentinels)
            within = {self._axis.column: Region(null=True, intervals=points)}
            frames.append(self._generator.draw(undated, rng, within))
        return pl.concat(frames)[np.argsort(np.argsort(is_undated, kind="stable"))]

    def _events(self, count: int, rng: np.random.Generator) -> list[pl.DataFrame]:
        instants = np.maximum(np.sort(self._clock.advance(count, rng)), self._latest)
        self._latest = instants[-1]
        local = self._axis.local(instants)
        start, end = self._process.span
        # A lap of whole weeks or days brings the same hours round again.
        cycle = (
            WEEK_US if end - start > 4 * WEEK_US else DAY_US if end - start > 0.8 * DAY_US else 1
        )
        lap = math.ceil((end - start) / cycle) * cycle
        laps = np.zeros_like(local) if self._fill else np.maximum(local - start, 0) // lap
        places = (local - start - laps * lap).clip(0, end - start)
        # The first and last laps cover part of the span, and those between all of it.
        part = (laps > laps[0]).astype(int) + ((laps == laps[-1]) & (laps > laps[0]))
        frames = []
        for chosen in (part == number for number in np.unique(part)):
            frame = self._rows_near(start + places[chosen], rng)
            own = self._axis.local(self._axis.micros(frame[self._axis.column]))
            order = _match_rows(own, places[chosen], hour_of_week(local[chosen]), end - start)
            frames.append(self._move_times(frame[order], instants[chosen]))
        return frames

    def _rows_near(self, local: Micros, rng: np.random.Generator) -> pl.DataFrame:
        """Rows from that stretch of the real span, or from a wider one if it has too few."""
        name, (start, end) = self._axis.column, self._process.span
        middle = (local.min() + local.max()) // 2
        reach = max(int(np.ptp(local)) // 2, (end - start) // 128, 1)
        while 2 * reach < 0.95 * (end - start):
            ends = self._axis.instants(np.clip([middle - reach, middle + reach], start, end))
            low, high = to_numbers(self._axis.values(ends, self._process.types[name]))
            stretch = {name: Region(intervals=((low, high),))}
            if self._generator.probability(stretch, rng) >= _RAREST_STRETCH:
                return self._generator.draw(local.size, rng, stretch)
            reach *= 2
        gaps = pairwise([-math.inf, *self._sentinels, math.inf])
        between = tuple((math.nextafter(a, b), math.nextafter(b, a)) for a, b in gaps)
        dated = {name: Region(intervals=between)}
        return self._generator.draw(local.size, rng, dated if self._process.undated else None)

    def _move_times(self, frame: pl.DataFrame, instants: Micros) -> pl.DataFrame:
        """The rows at these times, with the times that follow the event moved by as much."""
        axis = self._axis
        own = axis.micros(frame[axis.column])
        days = (axis.local(instants) // DAY_US - axis.local(own) // DAY_US) * DAY_US
        moved = []
        for name, column_type in self._process.types.items():
            values = frame[name]
            micros = axis.micros(values) + (days if column_type.kind == "date" else instants - own)
            moves = is_time(values, self._process.sentinels.get(name, []))
            shifted = replace(axis, column=name).values(micros * moves.to_numpy(), column_type)
            moved.append(shifted.zip_with(moves, values).alias(name))
        return frame.with_columns(moved)


def _match_rows(row_times: Micros, event_places: Micros, event_hours: Micros, span: int) -> Micros:
    """For each event, a row of the same stretch of the span and, if one is left, hour and day."""
    count = row_times.size
    # Under a week, a row's own time says more than its weekday and hour.
    by_calendar = span > WEEK_US
    # Stretches are parts of the whole span, so a short block is not cut too fine to match hours.
    fewest = math.ceil(_FEWEST_STRETCHES * (np.ptp(event_places) + 1) / (span + 1))
    stretches = int(np.clip(min(count / 300, np.ptp(event_places) / WEEK_US), fewest, 256))

    def ranked(times: Micros, hours: Micros) -> tuple[Micros, Micros]:
        order = np.argsort(times, kind="stable")
        weekday, hour = np.divmod(hours[order] * by_calendar, 24)
        return order, (np.arange(count) * stretches // count * 24 + hour) * 7 + weekday

    rows, row_cells = ranked(row_times, hour_of_week(row_times))
    events, event_cells = ranked(event_places, event_hours)
    partner = np.empty(count, np.int64)
    for coarser in (1, 7, 24):
        row_order, event_order = (
            np.argsort(cells // coarser, kind="stable") for cells in (row_cells, event_cells)
        )
        rows, row_cells = rows[row_order], row_cells[row_order] // coarser
        events, event_cells = events[event_order], event_cells[event_order] // coarser
        taken, served = _has_partner(row_cells, event_cells), _has_partner(event_cells, row_cells)
        partner[events[served]] = rows[taken]
        rows, row_cells = rows[~taken], row_cells[~taken]
        events, event_cells = events[~served], event_cells[~served]
    return partner


def _has_partner(cells: Micros, others: Micros) -> np.ndarray:
    """In each sorted cell, as many as the other side has there, spread evenly through it."""
    size = max(cells.max(initial=0), others.max(initial=0)) + 1
    here, there = np.bincount(cells, minlength=size), np.bincount(others, minlength=size)
    rank = np.arange(cells.size) - (np.cumsum(here) - here)[cells]
    pairs, members = np.minimum(here, there)[cells], here[cells]
    return (rank + 1) * pairs // members > rank * pairs // members
