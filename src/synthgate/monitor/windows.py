"""Windows with a span and a step, from panes one step long.

The stream's time is the highest that three successive rows have all reached, so that one corrupt
timestamp cannot close every window. A pane closes when that time passes its end by the lateness
allowed. Until then its rows may come in any order; after that they are late, and only counted.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from synthgate.data.event_time import SECOND_US, Micros
from synthgate.errors import InputError
from synthgate.monitor.summary import WindowSummary
from synthgate.spec.time import TimeSpec

_NEVER = -(2**62)
_MOST_PANES = 100
_LONGEST_SECONDS = 1e11


@dataclass(frozen=True)
class Window:
    start: int
    end: int
    tally: WindowSummary
    fresh: WindowSummary
    """The rows that no earlier window held."""
    late: int
    malformed: int
    widened: bool


@dataclass
class Windows:
    """Lengths are in microseconds, or in rows. Pane p is [p·step, (p + 1)·step)."""

    step: int
    panes: int
    """How many make a window."""
    lateness: int
    n_eff_min: float
    last_times: list[int] = field(default_factory=lambda: [_NEVER, _NEVER])
    first_open: int = _NEVER
    open: dict[int, WindowSummary] = field(default_factory=dict)
    recent: dict[int, WindowSummary] = field(default_factory=dict)
    """The closed panes that later windows will share."""
    held: dict[int, WindowSummary] = field(default_factory=dict)
    """The closed rows that no window has held yet, under the first of their panes."""
    origin: int | None = None
    late: Counter[int] = field(default_factory=Counter)
    malformed: Counter[int] = field(default_factory=Counter)
    """Both are counted under the first pane that was open when they came."""

    def admit(self, times: Micros, skipped: Micros, in_order: bool) -> np.ndarray:
        """Which rows are on time. `skipped` has, for each malformed line, the rows before it."""
        if in_order:
            reached = times + 1
        else:
            run = np.r_[self.last_times, times]
            reached = np.minimum(np.minimum(run[2:], run[1:-1]), run[:-2]) - self.lateness
            self.last_times = run[-2:].tolist()
        first_open = np.maximum.accumulate(np.r_[self.first_open, reached // self.step])
        self.first_open = int(first_open[-1])
        on_time = times // self.step >= first_open[:-1]
        self.late.update(first_open[:-1][~on_time].tolist())
        self.malformed.update(first_open[skipped].tolist())
        return on_time

    def add(self, pane: int, tally: WindowSummary) -> None:
        self.open[pane] = self.open[pane].merged(tally) if pane in self.open else tally

    def closed(self, everything: bool = False) -> Iterator[Window]:
        """The windows that end with a pane that has closed. One with too few rows is delayed."""
        closing = sorted(pane for pane in self.open if everything or pane < self.first_open)
        for pane in closing:
            tally, start = self.open.pop(pane), pane - self.panes + 1
            self.origin = pane if self.origin is None else self.origin
            since = next(iter(self.held), pane)
            fresh = self.held[since].merged(tally) if self.held else tally
            self.held = {since: fresh}
            self.recent = {p: shared for p, shared in self.recent.items() if p >= start}
            whole = reduce(
                WindowSummary.merged, (t for p, t in self.recent.items() if p < since), fresh
            )
            self.recent[pane] = tally
            is_full = start >= self.origin or (everything and pane == closing[-1])
            if is_full and whole.n_eff >= self.n_eff_min:
                self.held = {}
                yield Window(
                    max(min(start, since), self.origin) * self.step,
                    (pane + 1) * self.step,
                    whole,
                    fresh,
                    _taken(self.late, pane),
                    _taken(self.malformed, pane),
                    since < start,
                )

    @property
    def waiting(self) -> int:
        """Rows that no window has held."""
        return int(sum(tally.rows for tally in (*self.open.values(), *self.held.values())))

    def state(self) -> dict[str, Any]:
        return vars(self) | {
            name: list(value.items())
            for name, value in vars(self).items()
            if isinstance(value, dict)
        }

    def restored(self, state: dict[str, Any]) -> "Windows":
        tallies = {
            name: {
                int(pane): WindowSummary.stacked([tally]).unstacked()[0]
                for pane, tally in state[name]
            }
            for name in ("open", "recent", "held")
        }
        counts = {name: Counter(dict(state[name])) for name in ("late", "malformed")}
        fields: dict[str, Any] = {**state, **tallies, **counts}
        return replace(self, **fields)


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
    if (
        not 1 <= panes <= _MOST_PANES
        or abs(panes * step - length * scale) >= scale / SECOND_US * panes
    ):
        raise InputError(
            f"A window of {length:g} cannot move by {window.step or length:g}; it must be a whole "
            f"number of steps long, and at most {_MOST_PANES}."
        )
    return Windows(step, panes, round(window.lateness * scale), window.n_eff_min)


def _taken(counts: Counter[int], last_pane: int) -> int:
    return sum(counts.pop(pane) for pane in list(counts) if pane <= last_pane)
