"""Windows with a span and a step, from panes one step long.

The stream's time is the highest that three successive rows have all reached, so that one corrupt
timestamp cannot close every window. A pane closes when that time passes its end by the lateness
allowed. Until then its rows may come in any order; after that they are late, and only counted.
"""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, PlainValidator

from synthgate.data.event_time import SECOND_US, Micros
from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.spec.sections import TimeSpec

_NEVER = -(2**62)
# Round limits: a window merges all its panes, and times in microseconds must fit in 64 bits.
_MOST_PANES = 100
_LONGEST_SECONDS = 1e11

# As a checkpoint's JSON is read.
Array = Annotated[Floats, PlainValidator(lambda values: np.array(values, float))]
Sum = Annotated[Any, PlainValidator(float)]


class Moments(NamedTuple):
    """Weighted means and variances: arrays of one shape, with an entry for each quantity."""

    weight: Array
    squared_weight: Array
    mean: Array
    scatter: Array
    """Σ w·(x − mean)², the S of Welford's recursion."""

    @classmethod
    def of(cls, values: Floats, weights: Floats, starts: NDArray[np.intp]) -> "Moments":
        """For each row of `values`, over each run that begins at one of `starts`.

        A value that is not finite has no weight.
        """
        known = np.isfinite(values)
        values, weights = np.where(known, values, 0.0), weights * known
        weight = np.add.reduceat(weights, starts, axis=-1)
        mean = _ratio(np.add.reduceat(weights * values, starts, axis=-1), weight)
        values -= np.repeat(mean, np.diff(starts, append=values.shape[-1]), axis=-1)
        scatter = np.add.reduceat(weights * values**2, starts, axis=-1)
        return cls(weight, np.add.reduceat(weights**2, starts, axis=-1), mean, scatter)

    def merge(self, other: "Moments") -> "Moments":
        """Welford's step, for a group of rows in place of one (Chan, Golub and LeVeque 1979)."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = _ratio(other.weight, weight)
        return Moments(
            weight,
            self.squared_weight + other.squared_weight,
            self.mean + share * gap,
            self.scatter + other.scatter + gap**2 * share * self.weight,
        )

    @property
    def n_eff(self) -> Floats:
        return _ratio(self.weight**2, self.squared_weight)

    @property
    def sd(self) -> Floats:
        """√(S/(n − 1)) with n_eff for n, and NaN with fewer than two values."""
        dof = self.weight - _ratio(self.squared_weight, self.weight)
        return np.sqrt(self.scatter / np.where(self.n_eff > 1, dof, np.nan))


class WindowSummary(NamedTuple):
    """What is kept of a group of rows: sums that merge, so that no row has to be kept.

    In a stack of them, each field has a first axis with one entry for each group.
    """

    rows: Sum
    weight: Sum
    squared_weight: Sum
    counts: Array
    """The weight in each cell of each column."""
    squared_steps: Array
    """For each column, Σ w·(cell − the cell of the row before)²."""
    moments: Moments

    def merge(self, other: "WindowSummary") -> "WindowSummary":
        sums = map(operator.add, self[:-1], other[:-1])
        return WindowSummary._make([*sums, self.moments.merge(other.moments)])

    @property
    def n_eff(self) -> Any:
        return _ratio(self.weight**2, self.squared_weight)

    @classmethod
    def stack(cls, summaries: Sequence["WindowSummary"]) -> "WindowSummary":
        *sums, moments = map(np.array, zip(*summaries, strict=True))
        return cls._make([*sums, Moments(*moments.swapaxes(0, 1))])


# A checkpoint of version 1 has these as lists of pairs.
_Summaries = Annotated[dict[int, WindowSummary], BeforeValidator(dict)]
_Counts = Annotated[Counter[int], BeforeValidator(dict)]


@dataclass(frozen=True)
class Window:
    start: int
    end: int
    summary: WindowSummary
    fresh: WindowSummary
    """The rows that no earlier window held."""
    late: int
    malformed: int
    widened: bool


@dataclass
class Windows:
    """Lengths are in microseconds, or in rows. Pane p is [p·step, (p + 1)·step).

    Checkpoints hold these fields. None has a default, so that a missing one is refused.
    """

    step: int
    panes: int
    """How many make a window."""
    lateness: int
    n_eff_min: float
    last_times: tuple[int, int]
    first_open: int
    open: _Summaries
    recent: _Summaries
    """The closed panes that later windows will share."""
    held: _Summaries
    """The closed rows that no window has held yet, under the first of their panes."""
    origin: int | None
    late: _Counts
    malformed: _Counts
    """Both are counted under the first pane that was open when they came."""

    def admit(self, times: Micros, skipped: Micros, in_order: bool) -> np.ndarray:
        """Which rows are on time. `skipped` has, for each malformed line, the rows before it."""
        if in_order:
            reached = times + 1
        else:
            run = np.r_[self.last_times, times]
            reached = np.minimum(np.minimum(run[2:], run[1:-1]), run[:-2]) - self.lateness
            self.last_times = int(run[-2]), int(run[-1])
        first_open = np.maximum.accumulate(np.r_[self.first_open, reached // self.step])
        self.first_open = int(first_open[-1])
        on_time = times // self.step >= first_open[:-1]
        self.late.update(first_open[:-1][~on_time].tolist())
        self.malformed.update(first_open[skipped].tolist())
        return on_time

    def add(self, pane: int, summary: WindowSummary) -> None:
        self.open[pane] = self.open[pane].merge(summary) if pane in self.open else summary

    def close(self, everything: bool = False) -> Iterator[Window]:
        """The windows that end with a pane that has closed. One with too few rows is delayed."""
        closing = sorted(pane for pane in self.open if everything or pane < self.first_open)
        for pane in closing:
            summary, start = self.open.pop(pane), pane - self.panes + 1
            self.origin = pane if self.origin is None else self.origin
            since = next(iter(self.held), pane)
            fresh = self.held[since].merge(summary) if self.held else summary
            self.held = {since: fresh}
            self.recent = {p: shared for p, shared in self.recent.items() if p >= start}
            earlier = (shared for p, shared in self.recent.items() if p < since)
            whole = reduce(WindowSummary.merge, earlier, fresh)
            self.recent[pane] = summary
            is_full = start >= self.origin or (everything and pane == closing[-1])
            if is_full and whole.n_eff >= self.n_eff_min:
                self.held = {}
                ends = max(min(start, since), self.origin) * self.step, (pane + 1) * self.step
                skipped = _pop_counts(self.late, pane), _pop_counts(self.malformed, pane)
                yield Window(*ends, whole, fresh, *skipped, widened=since < start)

    @property
    def settings(self) -> tuple[float, ...]:
        return self.step, self.panes, self.lateness, self.n_eff_min


def windows_for(time: TimeSpec) -> Windows:
    window = time.window
    if window.span and time.column is None:
        raise InputError("A window with a span needs a time column; name it with --time.")
    if window.lateness and not window.span:
        raise InputError("Lateness applies only to windows of time; give them a --span.")
    if max(window.span or 0, window.lateness) > _LONGEST_SECONDS:
        raise InputError(f"A span or lateness may be at most {_LONGEST_SECONDS:g} seconds.")
    length, scale = (window.span, SECOND_US) if window.span else (window.rows, 1)
    step = round(min(window.step or length, 2 * length) * scale)
    panes = round(length * scale / step) if step else 0
    is_whole = abs(panes * step - length * scale) < scale / SECOND_US * panes
    if not (is_whole and 1 <= panes <= _MOST_PANES):
        raise InputError(
            f"A window of {length:g} cannot move by {window.step or length:g}; it must be a whole "
            f"number of steps long, and at most {_MOST_PANES}."
        )
    settings = step, panes, round(window.lateness * scale), window.n_eff_min
    return Windows(*settings, (_NEVER, _NEVER), _NEVER, {}, {}, {}, None, Counter(), Counter())


def _pop_counts(counts: Counter[int], last_pane: int) -> int:
    return sum(counts.pop(pane) for pane in list(counts) if pane <= last_pane)


def _ratio(top: Any, bottom: Any) -> Any:
    """An empty group has 0 for both, and gets 0."""
    return top / (bottom + (bottom == 0))
