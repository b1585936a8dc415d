"""The live gate: rows go in, and a verdict on each window comes out."""

import hashlib
import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import given_name, given_names
from synthgate.data.event_time import SECOND_US, EventAxis, check_event_column
from synthgate.data.schema import Table
from synthgate.data.types import NUMBERS, Floats, to_numbers
from synthgate.discovery.schema import exact_table
from synthgate.discovery.types.exact import parse_exactly
from synthgate.errors import InputError, suggestion
from synthgate.io.reading import TableLike, open_table
from synthgate.monitor.reference import ReferenceTable
from synthgate.monitor.stream_parser import StreamParser
from synthgate.monitor.windows import Array, Window, Windows, WindowSummary, windows_for
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.timing.clock import map_tau_to_ts
from synthgate.timing.time_base import time_base
from synthgate.uncertainty.weights import checked_weights

log = logging.getLogger(__name__)

Report = dict[str, Any]

# Round numbers, not tuned.
_MOST_REFERENCE_ROWS = 500_000
_MOST_SKIPPED = 0.1


@dataclass
class Totals:
    windows: int
    alarms: int
    rows: int
    late: int
    malformed: int

    @property
    def result(self) -> str:
        """A stream that was hardly read has not passed."""
        if self.alarms:
            return "fail"
        skipped = self.late + self.malformed
        is_read = self.windows and skipped <= _MOST_SKIPPED * (self.rows + skipped)
        return "pass" if is_read else "inconclusive"


@dataclass
class MonitorState:
    """All that changes as rows come, which is what a checkpoint saves."""

    totals: Totals
    windows: Windows
    wealth: Array
    last_codes: list[int]
    """The last row's cell in each column."""


class Monitor:
    """Judges a stream against a reference table, in the windows of the spec's `[time.window]`."""

    def __init__(self, reference: TableLike, spec: SpecLike = None) -> None:
        self._spec = spec = load_spec(spec)
        windows = windows_for(spec.time)
        source = parse_exactly(open_table(reference, spec), spec)
        frame = source.sample(_MOST_REFERENCE_ROWS, np.random.default_rng(0))
        types = {name: stored for name, stored in source.types.items() if stored}
        own = [name for name, stored in types.items() if not stored.code_of]
        watched = _watched_columns(exact_table(frame.select(own), spec), spec)
        self._parser = parser = StreamParser(types, watched, spec)
        self.columns: list[str] = given_names(list(parser.types))
        """Those that the stream must have."""

        time, self._axis = spec.time.column, None
        if time in types:
            check_event_column(types, spec)
        if time is not None and spec.time.window.span:
            check_event_column(parser.types, spec)
            self._axis = EventAxis.of(frame.get_column(time, default=pl.Series(time, [0.0])), spec)
        base = time_base(spec)
        self._clock = base.clock if base else None

        self._weights, weights = spec.evaluation.weights, np.ones(frame.height)
        if self._weights in frame.columns:
            if types[self._weights].kind not in NUMBERS:
                raise InputError(f"The weights in {self._weights!r} are not numbers.")
            weights = checked_weights(to_numbers(frame[self._weights]))
        if frame.height < spec.time.window.n_eff_min:
            raise InputError(
                f"The reference has {frame.height} rows, too few to judge a window by; "
                f"give it at least {spec.time.window.n_eff_min:g}."
            )
        frame = frame.select(
            *(parser.types[name].parse(frame[name]) for name in watched),
            *parser.code_columns.values(),
        )
        self._reference = ReferenceTable(frame, weights, spec.time.window)
        first_row = self._reference.codes(frame.head(1))[:, 0].tolist()
        wealth = self._reference.starting_wealth()
        self.state = MonitorState(Totals(0, 0, 0, 0, 0), windows, wealth, first_row)

    def push(self, rows: TableLike) -> list[Report]:
        """Take the stream's next rows, and report on each window that they complete."""
        frame = open_table(rows).collect()
        for name in self._parser.types.keys() - frame.columns:
            hint = suggestion(name, frame.columns)
            raise InputError(given_name(f"The rows have no column {name!r}.{hint}"))
        return self.push_cells(frame, np.ones(frame.height, bool))

    def push_cells(
        self, cells: pl.DataFrame, is_record: np.ndarray, mark: str | None = None
    ) -> list[Report]:
        """Take the cells of the lines that are records; the other lines were malformed."""
        totals, windows = self.totals, self.state.windows
        frame, readable = self._parser.parse(cells, mark)
        used = is_record.copy()
        used[is_record] = readable
        frame = frame.filter(readable)
        if self._axis:
            times = self._axis.micros(frame[self._axis.column])
        else:
            times = np.arange(totals.rows, totals.rows + frame.height)
        on_time = windows.admit(times, np.cumsum(used)[~used], self._axis is None)
        totals.rows += int(on_time.sum())
        totals.late += int((~on_time).sum())
        totals.malformed += int((~used).sum())
        if on_time.any():
            frame, panes = frame.filter(on_time), times[on_time] // windows.step
            weights = to_numbers(frame[self._weights]) if self._weights else np.ones(frame.height)
            summaries, self.state.last_codes = self._reference.summarise(
                frame, weights, panes, self.state.last_codes
            )
            for pane, summary in summaries.items():
                windows.add(pane, summary)
        return self._reports(list(windows.close()))

    def finish(self) -> list[Report]:
        """Report on the windows that are still open, since no more rows will come."""
        return self._reports(list(self.state.windows.close(everything=True)), partial=True)

    @property
    def totals(self) -> Totals:
        return self.state.totals

    @property
    def waiting(self) -> int:
        """Rows that no report has covered."""
        windows = self.state.windows
        return int(sum(each.rows for each in (*windows.open.values(), *windows.held.values())))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two monitors only if one can carry on from the other's state."""
        settings = self._spec.time.model_dump_json() + repr(self.columns)
        return hashlib.sha256(settings.encode() + self._reference.digest).hexdigest()

    def can_resume(self, saved: MonitorState) -> bool:
        """Whether a saved state has this monitor's settings and shapes, as a whole one does."""
        own, windows = self.state, saved.windows
        summaries = (*windows.open.values(), *windows.recent.values(), *windows.held.values())
        return (
            windows.settings == own.windows.settings
            and len(saved.last_codes) == len(own.last_codes)
            and saved.wealth.shape == own.wealth.shape
            and bool(np.all(saved.wealth >= 0))
            and all(map(self._reference.fits, summaries))
        )

    def _reports(self, windows: list[Window], partial: bool = False) -> list[Report]:
        if not windows:
            return []
        names, numeric = given_names((list(self._reference.binnings), self._reference.numeric))
        whole = WindowSummary.stack([window.summary for window in windows])
        fresh = WindowSummary.stack([window.fresh for window in windows])
        wealth, totals, moments = self.state.wealth, self.totals, whole.moments
        evidence, tvs, dependence = self._reference.compare(whole, fresh, wealth, totals.windows)
        dependence = dependence[:, [names.index(name) for name in numeric]]
        u = moments.sd * np.sqrt(dependence / np.maximum(moments.n_eff, 1))
        means = np.where(moments.weight > 0, moments.mean, np.nan)
        spreads = _round_significant(np.stack([means, moments.sd, u], axis=-1), 10)
        sums = _round_significant(evidence.sum(axis=1), 3)
        distances, n_eff = tvs.round(4).tolist(), whole.n_eff.round(1).tolist()
        reports = []
        for at, (window, bounds) in enumerate(zip(windows, self._bounds(windows), strict=True)):
            columns = {
                name: {"tv": tv, "tv_interval": interval}
                for name, (tv, *interval) in zip(names, distances[at], strict=True)
            }
            for name, (mean, sd, u_mean) in zip(numeric, spreads[at], strict=True):
                columns[name].update(mean=mean, sd=sd, u=u_mean)
            alarm = bool(evidence[at].sum() >= 1)
            changed = np.flatnonzero(evidence[at] >= 1 / len(names)) if alarm else ()
            report = {
                "window": totals.windows,
                **bounds,
                "alarm": alarm,
                "changed": [names[index] for index in changed],
                "evidence": sums[at],
                "rows": int(window.summary.rows),
                "n_eff": n_eff[at],
                "widened": window.widened,
                "partial": partial,
                "late": window.late,
                "malformed": window.malformed,
                "columns": columns,
            }
            reports.append(report)
            totals.windows += 1
            totals.alarms += alarm
        return reports

    def _bounds(self, windows: list[Window]) -> list[Report]:
        """Each window's ends, published on ts (P402-4)."""
        ends = np.array([(window.start, window.end) for window in windows])
        if self._axis is None:
            published = ends
        elif (stored := self._parser.types[self._axis.column]).kind in ("date", "datetime"):
            zone: Any = "UTC" if stored.time_zone else "naive"
            published = np.datetime_as_string(ends.view("M8[us]"), timezone=zone)
        elif (clock := self._clock) is None:
            published = ends / SECOND_US
        else:
            timing = {name: getattr(clock, name).value for name in ("offset", "skew", "J")}
            tau = ends / SECOND_US
            ts = map_tau_to_ts(tau.ravel(), timing["offset"], timing["skew"]).reshape(tau.shape)
            return [
                {"start": start, "end": end, "tau_mono": own, "timing": timing}
                for (start, end), own in zip(ts.tolist(), tau.tolist(), strict=True)
            ]
        return [{"start": start, "end": end} for start, end in published.tolist()]


def _watched_columns(table: Table, spec: Spec) -> list[str]:
    types = table.types
    for name in spec.drop:
        if name not in types:
            raise InputError(f"Cannot drop {name!r}: no such column.{suggestion(name, types)}")
    unwanted = {*spec.drop, table.order, spec.evaluation.weights}
    reasons = {name: each.reason for name, each in table.placeholders.items()} | {
        name: "a stream's dates always move on"
        for name, stored in types.items()
        if stored.kind in ("date", "datetime")
    }
    if skipped := [f"{name!r} ({why})" for name, why in reasons.items() if name not in unwanted]:
        log.warning("Not watched: %s.", given_name("; ".join(skipped)))
    watched = [name for name in types if name not in unwanted and name not in reasons]
    if not watched:
        raise InputError("The reference has no column to watch, other than times and identifiers.")
    return watched


def _round_significant(values: Floats, digits: int) -> list[Any]:
    """Significant digits, so that a report does not show where the stream was cut into chunks."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(values))))
        whole = np.round(values * scale)
        tidy = np.where(scale < 1, whole * np.round(1 / scale), whole / scale)
    tidy = np.where(np.isfinite(tidy), tidy, values)
    rounded: list[Any] = np.where(np.isfinite(tidy), tidy, np.array(None)).tolist()
    return rounded
