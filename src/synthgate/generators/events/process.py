"""Learning when events happen, and moving a generator's rows to such times.

The span and the trend come from the generator's own draws, which cost no privacy and hold no
real first or last time. The weekly profile, the grid and the gaps are measured by the curator.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from synthgate.data.event_time import (
    DAY_US,
    HOUR_US,
    MINUTE_US,
    SECOND_US,
    WEEK_US,
    EventAxis,
    Micros,
    hour_of_week,
)
from synthgate.data.magnitudes import sentinels_of
from synthgate.data.types import ColumnType, Floats, to_numbers
from synthgate.errors import InputError
from synthgate.expressions.regions import Region
from synthgate.generators.events.autocorrelation import Autocorrelation, reach_for
from synthgate.generators.events.intensity import (
    HOURS,
    SHORTEST_RHYTHM,
    Intensity,
    denoised_profile,
)
from synthgate.generators.events.irregular import Irregular, IrregularClock
from synthgate.generators.events.regular import Regular, RegularClock, find_fixed_step
from synthgate.generators.events.times import ROW_SENSITIVITY, TimeQueries, Times, is_time
from synthgate.generators.interface import Generator, Task
from synthgate.generators.structured import StructuredGenerator
from synthgate.metrics.series import Feature, SeriesReader, codes_of, tick_numbers
from synthgate.privacy.budget import SHARES
from synthgate.spec.sections import ColumnName

_PILOT_ROWS = 40_000
# Each divides the next, so a time lies on every grid up to its coarsest.
_GRIDS = np.array(
    [10**power for power in range(8)] + [MINUTE_US * n for n in (1, 5, 15, 30)] + [HOUR_US, DAY_US]
)

_CLOCKS = {"regular": RegularClock, "irregular": IrregularClock}
_LARGEST_BLOCK = 20_000
_FEWEST_STRETCHES = 10
# A generator may meet a condition by rejection, so a rarer one could take any time at all.
_RAREST_STRETCH = 0.02


@dataclass(frozen=True)
class ArrivalProcess:
    axis: EventAxis
    types: dict[ColumnName, ColumnType]
    """Of the time column, and of the other times that move with it, such as an end time."""
    span: tuple[int, int]
    """On the local clock."""
    undated: float
    """The share of rows whose time is null or a sentinel."""
    arrivals: Regular | Irregular
    sentinels: dict[ColumnName, list[float]] = field(default_factory=dict)
    """Of the columns in `types`. They are no times of events, and never move."""
    autocorrelation: Autocorrelation | None = None

    @classmethod
    def fit(cls, task: Task, generator: Generator, kept: float = 1.0) -> "ArrivalProcess":
        """Spend the rest of the budget. The task holds a random share `kept` of the real rows."""
        name = str(task.table.order)
        pilot = generator.draw(_PILOT_ROWS, task.rng)
        if not pilot[name].count():
            raise InputError(f"The time column {name!r} has no times to learn from.")
        sentinels = {
            values.name: sentinels_of(to_numbers(values)).tolist()
            for values in pilot
            if values.name == name or values.dtype in (pl.Date, pl.Datetime)
        }
        drawn = pilot[name]
        drawn = drawn.filter(is_time(drawn, sentinels[name]))
        axis = EventAxis.of(drawn, task.spec)
        rows = max(task.rows * len(drawn) / pilot.height, 2.0)
        curator = task.curator
        if curator.is_private:
            curator = curator.reserving(_series_share(task) / _share(task) * curator.rho_left)
        times = curator.tabulate(partial(Times.of, axis, sentinels[name]))
        queries = TimeQueries(curator, times, curator.rho_left, rows, kept)

        beat = find_fixed_step(queries)
        grids = queries.measure("grid", 0.05, ROW_SENSITIVITY, grid_counts)
        grid = max(_coarsest(grids.values, rows), _tick(axis, task.types[name]))
        hours = queries.measure("hours of the week", 0.3, ROW_SENSITIVITY, hour_counts)
        local = axis.local(axis.micros(drawn))
        expected = np.bincount(hour_of_week(local), minlength=HOURS) * rows / local.size
        edges, trend = _trend(local, grid, rows)
        profile = denoised_profile(hours.values, hours.sigma, expected)
        intensity = Intensity.fit(edges, trend, profile)

        arrivals: Regular | Irregular
        if beat:
            arrivals = Regular.fit(queries.rest(), axis, beat, intensity)
        else:
            arrivals = Irregular.fit(queries.rest(), intensity, grid, task.rng)
        moving = {other: task.types[other] for other in (name, *_following(pilot, name, sentinels))}
        sentinels = {other: sentinels[other] for other in moving if sentinels[other]}
        span = (int(edges[0]), int(edges[-1]))
        found = cls(axis, moving, span, 1 - len(drawn) / pilot.height, arrivals, sentinels)
        others = pilot.select(found.free_columns(generator))
        if not others.width:
            return found
        reach = reach_for(task.curator, others.width, rows)
        reader = SeriesReader.of(axis, drawn, others, rows, reach)
        if not reader.features:
            return found
        codes = codes_of(reader.features, pilot)
        spreads = np.array(list(map(Feature.spread, reader.features, codes))) / pilot.height
        wanted = Autocorrelation.fit(task.curator, reader, spreads, found.ticks, rows, kept)
        return replace(found, autocorrelation=wanted)

    @property
    def ticks(self) -> Regular | None:
        """The arrivals, if they are one row at each tick of a fixed step."""
        arrivals = self.arrivals
        return arrivals if isinstance(arrivals, Regular) and arrivals.per_tick == 1 else None

    def free_columns(self, generator: Generator) -> list[str]:
        """Those that stay as they are when a row is moved in time.

        There are none if a relation would break, as that to a date of birth would.
        """
        bound = set(self.types)
        for each in generator.relations if isinstance(generator, StructuredGenerator) else ():
            if bound.isdisjoint(each.inputs) or bound.issuperset(each.outputs):
                continue
            if each.remainder() is not None:
                return []
            if len(each.inputs) == 1:
                bound.update(each.outputs)
        return [name for name in generator.columns if name not in bound]

    def in_order(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The rows by time, those without one last."""
        times = frame[self.axis.column]
        return frame[np.lexsort((self.axis.micros(times), times.is_null().to_numpy()))]


def generator_task(task: Task) -> Task:
    """The task without the arrival process's share of the budget."""
    curator = task.curator
    if not curator.is_private:
        return task
    return replace(task, curator=curator.reserving(_share(task) * curator.rho_left))


def _share(task: Task) -> float:
    return SHARES.events + _series_share(task)


def _series_share(task: Task) -> float:
    return SHARES.series * (len(task.types) > 1)


def grid_counts(times: Times) -> Micros:
    """Rows by the coarsest grid that they lie on."""
    coarsest = sum((times.local % grid == 0).astype(np.int64) for grid in _GRIDS[1:])
    return np.bincount(coarsest, minlength=_GRIDS.size)


def hour_counts(times: Times) -> Micros:
    return np.bincount(hour_of_week(times.local), minlength=HOURS)


def _coarsest(counts: Floats, rows: float) -> int:
    """By chance alone, at most half the rows lie on a grid coarser than the true one."""
    on_grid = np.cumsum(counts[::-1])[::-1]
    return int(_GRIDS[on_grid >= 0.75 * rows].max(initial=1))


def _tick(axis: EventAxis, column_type: ColumnType) -> int:
    """The finest grid that the column can show."""
    if column_type.kind == "date":
        return DAY_US
    per_unit = axis.micros(pl.Series([1.0]))[0] if column_type.dtype.is_numeric() else SECOND_US
    return max(round(column_type.step * per_unit), 1)


def _trend(pilot: Micros, grid: int, rows: float) -> tuple[Micros, Floats]:
    """Edges at the pilot's quantiles, and the rows between them.

    A generator blurs the ends of a column, so they are extended from quantiles further in.
    """
    origin = pilot.min() - pilot.min() % grid
    times = (pilot - origin) // grid + np.linspace(0, 1, pilot.size, endpoint=False)
    pieces = int(np.clip(rows / 500, 4, 64))
    if np.ptp(pilot) >= SHORTEST_RHYTHM:
        # A finer trend could not be told apart from the weekly pattern.
        pieces = int(np.clip(np.ptp(pilot) // (4 * DAY_US), 1, pieces))
    edges = np.quantile(times, np.linspace(0, 1, pieces + 1))
    low, lowish, highish, high = np.quantile(times, [0.02, 0.06, 0.94, 0.98])
    first = max(low - (lowish - low) / 2, edges[0])
    last = min(high + (high - highish) / 2, edges[-1])
    edges = np.rint(np.r_[first, edges[1:-1].clip(first, last), last])
    edges = np.unique(np.r_[edges, edges[0] + 1] if edges[0] == edges[-1] else edges)
    counts, _ = np.histogram(times.clip(edges[0], edges[-1]), edges)
    return origin + edges.astype(np.int64) * grid, counts.astype(np.float64)


def _following(pilot: pl.DataFrame, name: str, sentinels: Mapping[str, list[float]]) -> list[str]:
    """Other dates and timestamps that stay nearer to the event's time than to their own mean."""

    def seconds(values: pl.Series) -> Floats:
        numbers = np.where(is_time(values, sentinels[values.name]), to_numbers(values), np.nan)
        return numbers * (DAY_US / SECOND_US if values.dtype == pl.Date else 1)

    dated = [values for values in pilot if values.dtype in (pl.Date, pl.Datetime)]
    if name not in [values.name for values in dated]:
        return []
    event = seconds(pilot[name])
    found = []
    for values in dated:
        other = seconds(values)
        both = ~np.isnan(other - event)
        if values.name != name and both.any() and (other - event)[both].std() < other[both].std():
            found.append(values.name)
    return found


class Timeline:
    """One run of events. Each draw is in time order, and takes up where the last left off.

    Events come at the real rate, or with `fill` at the rate that spreads so many over the real
    span. Past that span, the other columns go through it again from its start.
    """

    def __init__(self, process: ArrivalProcess, generator: Generator, fill: int | None) -> None:
        self._process, self._generator, self._fill = process, generator, fill
        self._axis = process.axis
        self._sentinels = process.sentinels.get(process.axis.column, [])
        self._dated = dated = fill and max(round(fill * (1 - process.undated)), 1)
        self._clock = _CLOCKS[process.arrivals.kind](process.arrivals, process.axis, dated)
        self._latest = np.iinfo(np.int64).min
        # A few rows have too few hours among them to be matched, so they come from a larger block.
        self._block = int(np.clip((fill or process.arrivals.events) / 8, 1, _LARGEST_BLOCK))
        self._spare, self._count = pl.DataFrame(), 0
        self._ordering = None
        if process.autocorrelation:
            # Numba takes a fifth of a second to load, which other tables need not wait for.
            from synthgate.generators.events.ordering import Ordering

            self._ordering = Ordering(process.autocorrelation)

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
        span = end - start
        # A lap of whole weeks or days brings the same hours round again.
        cycle = WEEK_US if span > 4 * WEEK_US else DAY_US if span > 0.8 * DAY_US else 1
        lap = math.ceil(span / cycle) * cycle
        laps = np.zeros_like(local) if self._fill else np.maximum(local - start, 0) // lap
        places = (local - start - laps * lap).clip(0, span)
        # The first and last laps cover part of the span, and those between all of it.
        part = (laps > laps[0]).astype(int) + ((laps == laps[-1]) & (laps > laps[0]))
        frames = []
        for chosen in (part == number for number in np.unique(part)):
            frame = self._rows_near(start + places[chosen], rng)
            own = self._axis.local(self._axis.micros(frame[self._axis.column]))
            order = _match_rows(own, places[chosen], hour_of_week(local[chosen]), span)
            frame = self._in_series(frame[order], instants[chosen], local[chosen], rng)
            frames.append(self._derive_again(self._move_times(frame, instants[chosen]), rng))
        return frames

    def _in_series(
        self, frame: pl.DataFrame, instants: Micros, local: Micros, rng: np.random.Generator
    ) -> pl.DataFrame:
        """The events' rows, exchanged so that each is as like the last as real ones are."""
        if self._ordering is None:
            return frame
        places = self._count + np.arange(frame.height)
        self._count += frame.height
        if (ticks := self._process.ticks) and ticks.pace(self._dated) == 1:
            places = tick_numbers(instants, ticks.first, ticks.step)
        free = frame.select(self._process.free_columns(self._generator))
        return frame[self._ordering.order(free, places, local, rng)]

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

    def _derive_again(self, frame: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
        """The rows with whatever follows wholly from a time that has moved, such as its weekday."""
        if isinstance(generator := self._generator, StructuredGenerator):
            moved = set(self._process.types)
            for each in generator.relations:
                if each.remainder() is None and not moved.isdisjoint(each.inputs):
                    derived = each.backward(frame, generator.types, rng)
                    # Every event needs its row, so a relation that would drop some is left out.
                    frame = derived if derived.height == frame.height else frame
                    moved.update(each.outputs)
        return frame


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
