"""Learning when events happen, through the curator, once the generator of rows is fitted.

The span and the trend come from the generator's own draws, which cost no privacy and hold no
real first or last time. The weekly profile, the grid and the gaps are measured.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.event_time import (
    DAY_US,
    HOUR_US,
    MINUTE_US,
    SECOND_US,
    EventAxis,
    Micros,
    hour_of_week,
)
from synthgate.data.magnitudes import sentinels_of
from synthgate.data.types import ColumnType, Floats, to_numbers
from synthgate.errors import InputError
from synthgate.generators.events.intensity import (
    HOURS,
    SHORTEST_RHYTHM,
    Intensity,
    denoised_profile,
)
from synthgate.generators.events.irregular import Irregular
from synthgate.generators.events.regular import Regular, find_fixed_step
from synthgate.generators.events.times import ROW_SENSITIVITY, TimeQueries, Times, is_time
from synthgate.generators.interface import Generator, Task
from synthgate.privacy.budget import SHARES
from synthgate.spec.section import ColumnName

_PILOT_ROWS = 40_000
# Each divides the next, so a time lies on every grid up to its coarsest.
_GRIDS = np.array(
    [10**power for power in range(8)] + [MINUTE_US * n for n in (1, 5, 15, 30)] + [HOUR_US, DAY_US]
)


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
        times = task.curator.tabulate(partial(Times.of, axis, sentinels[name]))
        queries = TimeQueries(task.curator, times, task.curator.rho_left)

        beat = find_fixed_step(queries, kept)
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
            arrivals = Regular.fit(queries.rest(), axis, beat, intensity, rows / kept, kept)
        else:
            arrivals = Irregular.fit(queries.rest(), intensity, grid, rows, kept, task.rng)
        moving = {other: task.types[other] for other in (name, *_following(pilot, name, sentinels))}
        sentinels = {other: sentinels[other] for other in moving if sentinels[other]}
        span = (int(edges[0]), int(edges[-1]))
        return cls(axis, moving, span, 1 - len(drawn) / pilot.height, arrivals, sentinels)

    def in_order(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The rows by time, those without one last."""
        times = frame[self.axis.column]
        return frame[np.lexsort((self.axis.micros(times), times.is_null().to_numpy()))]


def generator_task(task: Task) -> Task:
    """The task without the arrival process's share of the budget."""
    curator = task.curator
    if not curator.is_private:
        return task
    # The smaller account shares the list of events, so the whole one sees what it spends.
    account = replace(curator.account, rho=curator.account.rho - SHARES.events * curator.rho_left)
    return replace(task, curator=replace(curator, account=account))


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
