"""What `evaluate` adds for a stream of events: its gaps, rate, rhythm and memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import given_names
from synthgate.data.dataset import UNIT
from synthgate.data.event_time import (
    DAY_US,
    MONDAY_US,
    SECOND_US,
    WEEK_US,
    EventAxis,
    Micros,
    check_event_column,
    hour_of_week,
)
from synthgate.data.source import Source
from synthgate.data.target import Target
from synthgate.data.types import Floats, to_numbers
from synthgate.discovery.schema import exact_table
from synthgate.io.reading import open_table
from synthgate.metrics.measure import measure_fidelity
from synthgate.spec import Spec
from synthgate.uncertainty.bootstrap import bootstrap_metrics
from synthgate.uncertainty.combining import worst_of
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate
from synthgate.uncertainty.resampling import block_length

METRICS = ("w1_interarrival", "arrival_rate", "autocorrelation", "hourly_profile", "weekly_profile")
GAPS = "(gaps)"
"""The part of `autocorrelation` that is about the gaps between events."""

_FEWEST_EVENTS = 32
_ROWS_FOR_AUTOCORRELATION = 20_000
_RESAMPLES = 200


@dataclass(frozen=True)
class _Events:
    local: Micros
    gaps: Floats
    earliest: pl.DataFrame
    """The first rows in time order, since a random sample would lose their neighbours."""


def event_metrics(
    real: Source | pl.DataFrame, syn: Source | pl.DataFrame, spec: Spec, *, seed: int = 0
) -> dict[str, Estimate]:
    """Exact comparisons of two parsed tables, or nothing if the spec declares no time column."""
    name = spec.time.column
    if name is None:
        return {}
    sources = [open_table(real), open_table(syn)]
    for source in sources:
        check_event_column(source.types, spec)
    times = [source.summarise(partial(_times, name), _appended) for source in sources]
    if min(map(len, times)) < _FEWEST_EVENTS:
        problem = f"a table has fewer than {_FEWEST_EVENTS} rows with a time"
        return dict.fromkeys(METRICS, Estimate.invalid(problem))
    axis = EventAxis.of(times[0], spec)
    ours, theirs = map(partial(_events, axis), sources, times)

    rate = _arrival_rate(ours.gaps, theirs.gaps, seed)
    return {
        "w1_interarrival": _w1_of_gaps(ours.gaps, theirs.gaps, rate, seed),
        "arrival_rate": rate,
        "autocorrelation": _autocorrelation(ours, theirs, spec, seed),
        "hourly_profile": _profile(ours, theirs, "hour", DAY_US, seed),
        "weekly_profile": _profile(ours, theirs, "weekday", WEEK_US, seed),
    }


def autocorrelation_gap(
    real: Floats, syn: Floats, seed: int = 0, block: int | None = None, items: int = 1
) -> Estimate:
    """|ρ_syn − ρ_real| at lag 1. The lower end allows for its being the worst of `items`."""
    pairs = [np.column_stack([series[:-1], series[1:]]) for series in (real, syn)]
    pairs = [each[np.isfinite(each).all(axis=1)] for each in pairs]
    if min(map(len, pairs)) < _FEWEST_EVENTS - 2:
        return Estimate.invalid("too few successive rows have a value")
    ours, theirs = (_resampled(each, _correlation, seed, block) for each in pairs)
    gap, margin = abs(theirs.value - ours.value), math.hypot(ours.U, theirs.U)
    strictness = coverage_factor(1 - 0.05 / items) / coverage_factor()
    return _comparison(
        gap,
        gap - strictness * margin,
        gap + margin,
        math.hypot(ours.u, theirs.u),
        ours,
        theirs,
        (0, 2),
    )


def _times(name: str, frame: pl.DataFrame) -> pl.Series:
    return frame[name].drop_nulls()


def _appended(first: pl.Series, second: pl.Series) -> pl.Series:
    return pl.concat([first, second])


def _events(axis: EventAxis, source: Source, times: pl.Series) -> _Events:
    instants = np.sort(axis.micros(times))
    earliest = source.summarise(partial(_earliest, axis), partial(_earliest, axis))
    return _Events(axis.local(instants), np.diff(instants) / SECOND_US, earliest)


def _earliest(axis: EventAxis, *frames: pl.DataFrame) -> pl.DataFrame:
    frame = pl.concat(frames)
    frame = frame.filter(frame[axis.column].is_not_null())
    order = np.argsort(axis.micros(frame[axis.column]), kind="stable")
    return frame[order[:_ROWS_FOR_AUTOCORRELATION]]


def _w1_of_gaps(real: Floats, syn: Floats, rate: Estimate, seed: int) -> Estimate:
    w1 = measure_fidelity(real, syn, ["w1"], seed=seed, block_length="auto")["w1"]
    # Blocks of gaps vary as the rate does, so its variance is in u_sampling already, once.
    notes = {"unit": "s", "arrival_rate_relative_u": rate.u}
    parts: dict[str, Any] = {
        name: replace(part, details=part.details | notes)
        for name, part in w1.err_budget.items()
        if part.value is not None
    }
    return replace(w1, unit="s", err_budget=replace(w1.err_budget, **parts))


def _arrival_rate(real: Floats, syn: Floats, seed: int) -> Estimate:
    """The synthetic rate over the real one, less 1."""
    if not (real.any() and syn.any()):
        return Estimate.invalid("all the events of a table are at one time")
    ours, theirs = (_resampled(gaps, np.mean, seed) for gaps in (real, syn))
    ratio = ours.value / theirs.value
    u = ratio * math.hypot(ours.u / ours.value, theirs.u / theirs.value)
    factor = math.exp(math.hypot(ours.U / ours.value, theirs.U / theirs.value))
    ours, theirs = (replace(side, value=1 / side.value) for side in (ours, theirs))
    return _comparison(
        ratio - 1, ratio / factor - 1, ratio * factor - 1, u, ours, theirs, (-1, math.inf)
    )


def _autocorrelation(real: _Events, syn: _Events, spec: Spec, seed: int) -> Estimate:
    left_out = {
        spec.time.column,
        *exact_table(real.earliest.drop(UNIT, strict=False), spec).placeholders,
    }
    series = {GAPS: [side.gaps[:_ROWS_FOR_AUTOCORRELATION] for side in (real, syn)]} | {
        values.name: [to_numbers(values), to_numbers(syn.earliest[values.name])]
        for values in real.earliest
        if values.dtype.is_numeric()
        and values.name not in left_out
        and values.name in syn.earliest.columns
        and values.count() > len(values) / 2
    }
    parts = {
        name: autocorrelation_gap(ours, theirs, seed, items=len(series))
        for name, (ours, theirs) in series.items()
    }
    worst = worst_of({Target((name,)): part for name, part in parts.items()})
    return replace(worst, parts={"columns": given_names(parts)})


def _profile(real: _Events, syn: _Events, part: str, period: int, seed: int) -> Estimate:
    """TV between the shares by hour or weekday. Whole days or weeks are the independent units."""
    tables, periods = [], []
    for side in (real, syn):
        weekday, hour = np.divmod(hour_of_week(side.local), 24)
        tables.append(pl.DataFrame({part: hour if part == "hour" else weekday}).cast(pl.String))
        periods.append((side.local - MONDAY_US) // period)
    tv = measure_fidelity(
        tables[0], tables[1], ["tv"], seed=seed, real_clusters=periods[0], syn_clusters=periods[1]
    )["tv"]
    return tv.parts.get("columns", {}).get(part, tv)


def _resampled(
    rows: Floats, statistic: Callable[[Floats], Any], seed: int, block: int | None = None
) -> Estimate:
    length = block or block_length(rows)
    return bootstrap_metrics(rows, {"": statistic}, _RESAMPLES, seed, block=length)[""]


def _correlation(pairs: Floats) -> float:
    """0 for a series that never changes."""
    before, after = (column - column.mean() for column in pairs.T)
    scale = math.sqrt((before @ before) * (after @ after))
    return float(before @ after / scale) if scale and np.ptp(before) else 0.0


def _comparison(
    raw: float,
    low: float,
    high: float,
    u: float,
    real: Estimate,
    syn: Estimate,
    domain: tuple[float, float],
) -> Estimate:
    blocks = {"real": real.details["block"], "synthetic": syn.details["block"]}
    details = real.details | {"block": blocks, "real": real.value, "synthetic": syn.value}
    return Estimate.between(
        low,
        high,
        raw=raw,
        err_budget=ErrorBudget(sampling=Component("bootstrap", u, details)),
        method="bootstrap",
        domain=domain,
        n_eff=min(real.n_eff or 0, syn.n_eff or 0),
        details=details,
    )
