"""Events at a fixed step, with the hours in which there are none, and ticks that go missing."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from synthgate.data.event_time import (
    DAY_US,
    HOUR_US,
    MINUTE_US,
    MONDAY_US,
    SECOND_US,
    EventAxis,
    Micros,
    hour_of_week,
)
from synthgate.data.types import Floats
from synthgate.generators.events.intensity import HOURS, Intensity
from synthgate.generators.events.times import GAP_SENSITIVITY, ROW_SENSITIVITY, TimeQueries, Times

# Rounder steps come first, since a tie goes to the first.
STEPS = np.concatenate(
    [
        np.arange(1, 29) * DAY_US,
        np.arange(1, 24) * HOUR_US,
        np.arange(1, 121) * MINUTE_US,
        np.outer(10 ** np.arange(8, -1, -1), np.arange(1, 100)).ravel(),
        SECOND_US // np.array([8, 16, 24, 30, 32, 60, 64, 120, 128, 256, 512, 1024]),
    ]
)
STEPS = STEPS[np.sort(np.unique(STEPS, return_index=True)[1])]
_JITTERS = (0.0, 0.005, 0.02)
STEP_SENSITIVITY = 2 * len(_JITTERS)
_SKIPS = np.r_[1:9, 2 ** np.arange(4, 21)]


@dataclass(frozen=True)
class Regular:
    first: int
    step: int
    """A whole number of days is kept on the local clock, and any other step in UTC."""
    per_tick: int
    events: float
    open_hours: list[bool]
    skips: list[float]
    """The chances that the next event is 1, 2, ... 8, 9 to 16, 17 to 32, ... steps on."""
    kind: Literal["regular"] = "regular"

    @classmethod
    def fit(
        cls, queries: TimeQueries, axis: EventAxis, beat: tuple[int, int], intensity: Intensity
    ) -> "Regular":
        events = queries.rows / queries.kept
        step, per_tick = beat
        open_hours = intensity.open_hours()
        if step > HOUR_US:
            # Such ticks miss most hours anyway, and move among them when the clocks change.
            open_hours = np.repeat(open_hours.reshape(7, 24).any(axis=1), 24)
        unit = next(unit for unit in (MINUTE_US, SECOND_US, step) if step % unit == 0)
        phase = unit * queries.select("phase", 0.25, 1, lambda t: phase_counts(t, step, unit))
        by_steps = partial(skip_counts, step=step, open_hours=open_hours)
        noisy = queries.measure("missing ticks", 0.75, GAP_SENSITIVITY, by_steps)
        skips = _undo_thinning(noisy.values, noisy.sigma, 1 - (1 - queries.kept) ** per_tick)
        local = intensity.inverse(np.array([0.5 / events]))
        start = int((local if step % DAY_US == 0 else axis.instants(local))[0])
        first = start + (phase + MONDAY_US - start + step // 2) % step - step // 2
        return cls(first, step, per_tick, events, open_hours.tolist(), skips.tolist())

    def pace(self, fill: int | None) -> float:
        """The real events that each of `fill` stands for."""
        pace = self.events / fill if fill else 1.0
        # The count of real events is noisy, so a pace near 1 is 1 and the step is kept.
        return 1.0 if 0.9 < pace < 1.1 else pace


class RegularClock:
    def __init__(self, process: Regular, axis: EventAxis, fill: int | None) -> None:
        self._process, self._axis = process, axis
        self._pace = process.pace(fill)
        self._tick, self._drawn, self._passed = -1, 0, 0
        self._ready: Micros = np.empty(0, np.int64)

    def advance(self, count: int, rng: np.random.Generator) -> Micros:
        events = np.arange(self._drawn, self._drawn + count) * self._pace
        wanted = events.astype(np.int64) // self._process.per_tick - self._passed
        while self._ready.size <= wanted[-1]:
            self._ready = np.r_[self._ready, self._open_ticks(max(wanted[-1] + 1, 4096), rng)]
        times, self._ready = self._ready[wanted], self._ready[wanted[-1] :]
        self._drawn, self._passed = self._drawn + count, self._passed + wanted[-1]
        return times

    def _open_ticks(self, count: int, rng: np.random.Generator) -> Micros:
        process = self._process
        cells = rng.choice(_SKIPS.size, count, p=process.skips)
        ticks = self._tick + np.cumsum(rng.integers(np.r_[0, _SKIPS][cells], _SKIPS[cells]) + 1)
        self._tick = ticks[-1]
        times = process.first + ticks * process.step
        times = self._axis.instants(times) if process.step % DAY_US == 0 else times
        is_open = np.array(process.open_hours)[hour_of_week(self._axis.local(times))]
        # Noise can close every hour that the ticks fall in.
        never_open = not is_open.any() and np.ptp(times) > HOURS * HOUR_US
        return times if never_open else times[is_open]


def find_fixed_step(queries: TimeQueries) -> tuple[int, int] | None:
    """The fixed step and the rows at each tick, if the events have them. It spends a quarter."""
    step = int(STEPS[queries.select("step", 0.15, STEP_SENSITIVITY, step_scores)])
    noisy = queries.measure(
        "gaps of one step", 0.05, GAP_SENSITIVITY, lambda t: beat_counts(t, step)
    )
    tied, on_beat, off_beat = noisy.values
    ticks = on_beat + max(off_beat, 0)
    if on_beat <= max(0.5 * ticks, 4 * noisy.sigma):
        return None
    if tied <= 0.05 * ticks + 3 * noisy.sigma:
        return step, 1
    per_tick = round((1 + tied / ticks) / queries.kept)
    crowded = queries.measure(
        "crowded ticks", 0.05, ROW_SENSITIVITY, lambda times: crowded_ticks(times, per_tick)
    )
    return (step, per_tick) if crowded.values + 2 * crowded.sigma < 0.04 * ticks else None


def step_scores(times: Times) -> Micros:
    """For each step, the gaps that are near it, counted once for each allowance of jitter."""
    gaps = np.sort(np.diff(times.instants))
    return np.sum([_near(gaps, STEPS, jitter) for jitter in _JITTERS], axis=0)


def beat_counts(times: Times, step: int) -> Micros:
    """Gaps of nothing, of about one step, and of anything else."""
    gaps = np.diff(times.instants)
    kinds = np.where(gaps == 0, 0, np.where(np.abs(gaps - step) <= _JITTERS[-1] * step, 1, 2))
    return np.bincount(kinds, minlength=3)


def crowded_ticks(times: Times, per_tick: int) -> int:
    return int(np.sum(np.unique(times.instants, return_counts=True)[1] > per_tick))


def phase_counts(times: Times, step: int, unit: int) -> Micros:
    line = times.local if step % DAY_US == 0 else times.instants
    return np.bincount((line - MONDAY_US + unit // 2) % step // unit, minlength=step // unit)


def skip_counts(times: Times, step: int, open_hours: np.ndarray) -> Micros:
    """Gaps by their number of steps, but for those that begin as the hours close."""
    steps = np.rint(np.diff(times.instants) / step)
    is_open = open_hours[hour_of_week(times.local[:-1] + step)]
    ends_open = open_hours[hour_of_week(times.local[1:] - step)]
    cells = np.searchsorted(_SKIPS[:-1], steps[(steps > 0) & is_open & ends_open])
    return np.bincount(cells, minlength=_SKIPS.size)


def _near(sorted_gaps: Micros, steps: Micros, jitter: float) -> Micros:
    slack = (steps * jitter).astype(np.int64)
    highs = np.searchsorted(sorted_gaps, steps + slack, "right")
    return highs - np.searchsorted(sorted_gaps, steps - slack)


def _undo_thinning(counts: Floats, sigma: float, kept: float) -> Floats:
    """The chances of each skip, less the geometric skips that holding rows out makes."""
    on_beat = max(counts[0], 1.0)
    by_thinning = -np.diff((1 - kept) ** np.r_[0, _SKIPS]) * on_beat / kept
    excess = counts - by_thinning
    # The count of single steps is noisy too, and by_thinning carries that noise.
    spread = np.sqrt((sigma**2 + 2 * by_thinning) * (1 + (by_thinning / on_beat) ** 2))
    real = np.where(excess > 5 * spread, excess, 0.0)
    real[0] = on_beat / kept
    return real / real.sum()
