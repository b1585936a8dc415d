"""The live gate: rows go in, and a verdict on each window comes out."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.codes import companions, taken_apart
from synthgate.data.event_time import SECOND_US, EventAxis, Micros, check_event_column
from synthgate.data.text.cells import is_null_word, tidied
from synthgate.data.text.numerals import EITHER
from synthgate.data.types import NUMBERS, ColumnType, Floats, to_numbers
from synthgate.discovery.roles.identifiers import identifier_columns
from synthgate.discovery.types.exact import settled
from synthgate.errors import InputError, suggestion
from synthgate.io.reading import TableLike, open_table
from synthgate.monitor.reference import Reference
from synthgate.monitor.summary import WindowSummary
from synthgate.monitor.windows import Window, windows_for
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.timing.base import time_base
from synthgate.timing.clock import map_tau_to_ts
from synthgate.uncertainty.weights import checked_weights

log = logging.getLogger(__name__)

Report = dict[str, Any]

_MOST_REFERENCE_ROWS = 500_000
_MOST_SKIPPED = 0.1
_HEAVIEST = 1e100


@dataclass
class Totals:
    windows: int = 0
    alarms: int = 0
    rows: int = 0
    late: int = 0
    malformed: int = 0

    @property
    def result(self) -> str:
        """A stream that was hardly read has not passed."""
        if self.alarms:
            return "fail"
        skipped = self.late + self.malformed
        is_read = self.windows and skipped <= _MOST_SKIPPED * (self.rows + skipped)
        return "pass" if is_read else "inconclusive"


class Monitor:
    """Judges a stream against a reference table, in the windows of the spec's `[time.window]`."""

    def __init__(self, reference: TableLike, spec: SpecLike = None) -> None:
        self._spec = spec = load_spec(spec)
        self._windows = windows_for(spec.time)
        source = settled(open_table(reference, spec), spec)
        frame = source.sample(_MOST_REFERENCE_ROWS, np.random.default_rng(0))
        types = {
            name: stored for name, stored in source.types.items() if stored and not stored.code_of
        }
        watched = _watched(pl.DataFrame([frame[name] for name in types]), types, spec)
        if spec.time.column in types:
            check_event_column(types, spec)
        self._time = spec.time.column if spec.time.window.span else None
        self._weights = spec.evaluation.weights
        self.types = {
            name: _as_streamed(types.get(name), name, spec)
            for name in [*watched, self._time, self._weights]
            if name is not None
        }
        """The columns that the stream must have."""
        stored_types = {name: stored for name, stored in source.types.items() if stored}
        self._companions = {n: own for own, n in companions(stored_types).items() if n in watched}
        """For a column with codes, the name under which they are watched."""
        self._fractional = {
            name
            for name, t in types.items()
            if t.kind in ("float", "decimal") and not t.spelling.group
        }
        self._axis = None
        if self._time:
            check_event_column(self.types, spec)
            self._axis = EventAxis.of(
                frame.get_column(self._time, default=pl.Series(self._time, [0.0])), spec
            )
        base = time_base(spec)
        self._clock = base.clock if base else None

        weights = np.ones(frame.height)
        if self._weights in frame.columns:
            if types[self._weights].kind not in NUMBERS:
                raise InputError(f"The weights in {self._weights!r} are not numbers.")
            weights = checked_weights(to_numbers(frame[self._weights]))
        if frame.height < spec.time.window.n_eff_min:
            raise InputError(
                f"The reference has {frame.height} rows, too few to judge a window by; "
                f"give it at least {spec.time.window.n_eff_min:g}."
            )
        parsed = pl.DataFrame([self.types[name].parse(frame[name]) for name in watched])
        parsed = parsed.hstack([frame[own] for own in self._companions.values()])
        self._reference = Reference(parsed, weights, spec.time.window)
        self._bets = self._reference.new_bets()
        self._last_codes = self._reference.codes(parsed.head(1))[:, 0]
        self._warned: set[str] = set()
        self.totals = Totals()

    def push(self, rows: TableLike) -> list[Report]:
        """Take the stream's next rows, and report on each window that they complete."""
        frame = open_table(rows).collect()
        for name in self.types.keys() - frame.columns:
            raise InputError(f"The rows have no column {name!r}.{suggestion(name, frame.columns)}")
        return self.push_cells(frame, np.ones(frame.height, bool))

    def push_cells(
        self, cells: pl.DataFrame, sound: np.ndarray, mark: str | None = None
    ) -> list[Report]:
        """Take the cells of the lines that `sound` marks; the other lines were malformed."""
        frame, readable = self._parsed(cells, mark)
        used = sound.copy()
        used[sound] = readable
        frame = frame.filter(readable)
        if self._axis:
            times = self._axis.micros(frame[self._axis.column])
        else:
            times = np.arange(self.totals.rows, self.totals.rows + frame.height)
        on_time = self._windows.admit(times, np.cumsum(used)[~used], self._axis is None)
        self.totals.rows += int(on_time.sum())
        self.totals.late += int((~on_time).sum())
        self.totals.malformed += int((~used).sum())
        self._tally(frame.filter(on_time), times[on_time] // self._windows.step)
        return self._reports(list(self._windows.closed()))

    def finish(self) -> list[Report]:
        """Report on the windows that are still open, since no more rows will come."""
        return self._reports(list(self._windows.closed(everything=True)), partial=True)

    @property
    def waiting(self) -> int:
        """Rows that no report has covered."""
        return self._windows.waiting

    @property
    def fingerprint(self) -> str:
        """Equal for two monitors only if one can carry on from the other's state."""
        settings = self._spec.time.model_dump_json() + repr(list(self.types))
        return hashlib.sha256(settings.encode() + self._reference.digest).hexdigest()

    def state(self) -> dict[str, Any]:
        return {
            "totals": asdict(self.totals),
            "windows": self._windows.state(),
            "wealth": self._bets.wealth,
            "last_codes": self._last_codes,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.totals = Totals(**state["totals"])
        self._windows = self._windows.restored(state["windows"])
        self._bets.wealth = np.array(state["wealth"], float).reshape(self._bets.wealth.shape)
        self._bets.looks = self.totals.windows
        self._last_codes = np.array(state["last_codes"], np.intp).reshape(self._last_codes.shape)

    def _parsed(self, cells: pl.DataFrame, mark: str | None) -> tuple[pl.DataFrame, np.ndarray]:
        """Values, and which rows have every cell readable, a time, and a weight that can be one."""
        columns, readable = [], np.ones(cells.height, bool)
        for name, stored in self.types.items():
            raw = cells[name]
            values = self._values(raw, stored, mark)
            if name in self._companions:
                values, codes = taken_apart(raw, values, stored.codes)
                columns.append(codes.alias(self._companions[name]))
            columns.append(values.alias(name))
            if name == self._weights:
                fits = values.is_between(0, _HEAVIEST).fill_null(False).to_numpy()
            elif name == self._time:
                fits = np.isfinite(to_numbers(values))
            elif values.null_count() > raw.null_count():
                fits = values.is_not_null().to_numpy(writable=True)
                missed = raw.filter(~fits).cast(pl.String)
                fits[~fits] = (is_null_word(missed) | tidied(missed).is_in(stored.codes)).to_numpy()
                if name in self._companions:
                    fits |= codes.is_not_null().to_numpy()
            else:
                continue
            readable &= fits
            if name not in self._warned and not fits.all():
                self._warned.add(name)
                log.warning(
                    f"Skipping rows whose {name!r} is not a usable {stored.kind} as the reference "
                    f"writes it, such as {raw[int(fits.argmin())]!r:.60}."
                )
        return pl.DataFrame(columns), readable

    def _values(self, raw: pl.Series, stored: ColumnType, mark: str | None) -> pl.Series:
        """With EITHER, 1,234 and 1.234 are fractions where the reference has no thousands mark."""
        if mark != EITHER or raw.name not in self._fractional:
            return stored.with_spelling(
                mark=stored.spelling.mark if mark in (None, EITHER) else mark
            ).parse(raw)
        has_comma = raw.str.contains(",", literal=True).fill_null(False)
        points = stored.with_spelling(mark=".").parse(raw.set(has_comma, None))
        commas = stored.with_spelling(mark=",").parse(raw.set(~has_comma, None))
        return commas.zip_with(has_comma, points)

    def _tally(self, frame: pl.DataFrame, panes: Micros) -> None:
        if not frame.height:
            return
        weights = to_numbers(frame[self._weights]) if self._weights else np.ones(frame.height)
        tallies, self._last_codes = self._reference.tallies(frame, weights, panes, self._last_codes)
        for pane, tally in tallies.items():
            self._windows.add(pane, tally)

    def _reports(self, windows: Sequence[Window], partial: bool = False) -> list[Report]:
        if not windows:
            return []
        names, numeric = list(self._reference.binnings), self._reference.numeric
        whole = WindowSummary.stacked([window.tally for window in windows])
        judged = self._reference.judge(
            whole, WindowSummary.stacked([w.fresh for w in windows]), self._bets
        )
        moments = whole.moments
        dependence = judged.dependence[:, [names.index(name) for name in numeric]]
        u = moments.sd * np.sqrt(dependence / np.maximum(moments.n_eff, 1))
        means = np.where(moments.weight > 0, moments.mean, np.nan)
        rows = zip(
            windows,
            self._bounds(windows),
            whole.n_eff.round(1).tolist(),
            judged.evidence,
            _rounded(judged.evidence.sum(axis=1), 3),
            np.stack([judged.tv, judged.tv_low, judged.tv_high], axis=-1).round(4).tolist(),
            _rounded(np.stack([means, moments.sd, u], axis=-1), 10),
            strict=True,
        )
        reports = []
        for window, bounds, n_eff, evidence, total, distances, spreads in rows:
            columns = {
                name: {"tv": tv, "tv_interval": [low, high]}
                for name, (tv, low, high) in zip(names, distances, strict=True)
            }
            for name, (mean, sd, u_mean) in zip(numeric, spreads, strict=True):
                columns[name].update(mean=mean, sd=sd, u=u_mean)
            alarm = bool(evidence.sum() >= 1)
            changed = np.flatnonzero(evidence >= 1 / len(names)) if alarm else ()
            reports.append(
                {
                    "window": self.totals.windows,
                    **bounds,
                    "alarm": alarm,
                    "changed": [names[index] for index in changed],
                    "evidence": total,
                    "rows": int(window.tally.rows),
                    "n_eff": n_eff,
                    "widened": window.widened,
                    "partial": partial,
                    "late": window.late,
                    "malformed": window.malformed,
                    "columns": columns,
                }
            )
            self.totals.windows += 1
            self.totals.alarms += alarm
        return reports

    def _bounds(self, windows: Sequence[Window]) -> list[Report]:
        """Each window's ends, published on ts (P402-4)."""
        ends = np.array([(window.start, window.end) for window in windows])
        if self._axis is None:
            published = ends
        elif (stored := self.types[self._axis.column]).kind in ("date", "datetime"):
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


def _watched(frame: pl.DataFrame, types: dict[str, ColumnType], spec: Spec) -> list[str]:
    for name in spec.drop:
        if name not in types:
            raise InputError(f"Cannot drop {name!r}: no such column.{suggestion(name, types)}")
    unwanted = {*spec.drop, spec.time.column, spec.evaluation.weights}
    reasons = identifier_columns(frame, spec) | {
        name: "a stream's dates always move on"
        for name, stored in types.items()
        if stored.kind in ("date", "datetime")
    }
    if skipped := [f"{name!r} ({why})" for name, why in reasons.items() if name not in unwanted]:
        log.warning("Not watched: %s.", "; ".join(skipped))
    watched = [name for name in types if name not in unwanted and name not in reasons]
    if not watched:
        raise InputError("The reference has no column to watch, other than times and identifiers.")
    return watched


def _as_streamed(stored: ColumnType | None, name: str, spec: Spec) -> ColumnType:
    """A reference column's type, wide enough for any number that the stream may hold."""
    declared = spec.column(name)
    stored = stored or ColumnType(declared.type or "float").with_spelling(format=declared.format)
    if stored.kind in NUMBERS:
        return ColumnType("float", "Float64", codes=stored.codes).with_spelling(
            mark=stored.spelling.mark
        )
    day_first = stored.spelling.day_first if spec.input.day_first is None else spec.input.day_first
    return stored.with_spelling(from_text=True, day_first=day_first)


def _rounded(values: Floats, digits: int) -> list[Any]:
    """Significant digits, so that a report does not show where the stream was cut into chunks."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(values))))
        tidy = np.where(
            scale < 1,
            np.round(values * scale) * np.round(1 / scale),
            np.round(values * scale) / scale,
        )
    tidy = np.where(np.isfinite(tidy), tidy, values)
    rounded: list[Any] = np.where(np.isfinite(tidy), tidy, np.array(None)).tolist()
    return rounded
