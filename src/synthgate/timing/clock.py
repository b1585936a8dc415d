"""The time mapping of S402-9, ts = offset + (1 + skew)·tau_mono, and fitting it to readings."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.event_time import TOO_LARGE_FOR_SECONDS
from synthgate.data.types import TICKS_PER_SECOND, Floats
from synthgate.errors import InputError
from synthgate.timing.segments import OUTLIER, DriftLine, Labels, consecutive_runs, find_segments
from synthgate.uncertainty.coverage import coverage_factor, expanded_estimate
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate

_NANOSECONDS = TICKS_PER_SECOND["ns"]

_SECONDS_AT_2000, _SECONDS_AT_2100 = 946_684_800, 4_102_444_800


@dataclass(frozen=True)
class ClockStep:
    """From `tau` on, ts is ahead by `size` more seconds, with standard uncertainty `u`."""

    tau: float
    size: float
    u: float


@dataclass(frozen=True)
class OutlierRun:
    """Successive pairs left out of the fit; `largest` is the worst one's residual in seconds."""

    start: float
    end: float
    pairs: int
    largest: float


@dataclass(frozen=True)
class Clock:
    offset: Estimate
    """Before the first step, if there is one."""
    skew: Estimate
    J: Estimate
    """The largest absolute residual of any pair from the line, steps and outliers included."""
    jitter: Estimate
    """The standard deviation of the residuals, without steps and outliers."""
    offset_ns: int
    pairs: int = 0
    steps: tuple[ClockStep, ...] = ()
    outliers: tuple[OutlierRun, ...] = ()


@dataclass(frozen=True)
class ClockReadings:
    """A float holds a time near today's epoch only to 0.24 µs, so whole seconds and fractions are
    kept apart, and differences are taken part by part.
    """

    whole: Floats
    fraction: Floats
    precision: float
    """The smallest difference that their type can show, in seconds. Whole seconds are exact."""

    @property
    def seconds(self) -> Floats:
        return self.whole + self.fraction

    @property
    def resolution(self) -> float:
        """The precision, or else the millisecond or microsecond to which all were rounded."""
        for tick in (1e-3, 1e-6):
            off = np.abs(self.fraction - np.round(self.fraction / tick) * tick)
            if off.max() <= self.precision / 2 + 1e-15:
                return max(tick, self.precision)
        return self.precision


def _as_series(name: str, values: Any) -> pl.Series:
    """Numbers, timestamps or durations from any 1-D container, none of them missing."""
    try:
        if hasattr(values, "__arrow_c_stream__") or isinstance(values, list | tuple):
            series = pl.Series(name, values, strict=False)
        else:
            array = np.atleast_1d(values)
            if array.dtype.kind in "mM":
                array = array.astype(f"{array.dtype.kind}8[ns]")
            series = pl.Series(name, array.tolist() if array.dtype == object else array)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{name} must be a 1-D list of numbers or times.") from error
    if not (series.dtype.is_numeric() or isinstance(series.dtype, pl.Datetime | pl.Duration)):
        raise InputError(f"{name} must hold numbers or times, not {series.dtype}.")
    missing = ~series.to_physical().cast(pl.Float64).is_finite().fill_null(False)
    if missing.any():
        raise InputError(
            f"{name} has a missing or infinite value at position {missing.arg_max()}; drop it."
        )
    return series


def _unit_of(values: pl.Series) -> str:
    """Numbers are seconds, except integers too large to be, which are nanoseconds."""
    if not values.dtype.is_integer():
        return "s"
    sizes = np.abs(values.cast(pl.Float64).to_numpy())
    for unit in ("ms", "us"):
        seconds = sizes / TICKS_PER_SECOND[unit]
        if np.all((seconds > _SECONDS_AT_2000) & (seconds < _SECONDS_AT_2100)):
            raise InputError(
                f"{values.name} could be {unit} since 1970, or ns: its first value is "
                f"{values[0]}. Say which with ts_unit."
            )
    return "ns" if np.any(sizes >= TOO_LARGE_FOR_SECONDS) else "s"


def _readings_of(values: pl.Series, unit: str) -> ClockReadings:
    """`unit` is what plain numbers count; timestamps and durations carry their own."""
    if isinstance(values.dtype, pl.Datetime | pl.Duration):
        unit = values.dtype.time_unit
    if unit not in TICKS_PER_SECOND:
        raise InputError(f"The unit of {values.name} must be s, ms, us or ns, not {unit!r}.")
    per_second = TICKS_PER_SECOND[unit]
    if values.dtype.is_integer() or values.dtype.is_temporal():
        ticks = values.to_physical().cast(pl.Int64).to_numpy()
        precision = float(per_second > 1)
    else:
        ticks = values.cast(pl.Float64).to_numpy()
        kind = np.float32 if values.dtype == pl.Float32 else np.float64
        precision = float(np.spacing(kind(np.abs(ticks).max(initial=0))))
    whole, rest = np.divmod(ticks, per_second)
    return ClockReadings(whole.astype(np.float64), rest / per_second, precision / per_second)


def map_tau_to_ts(tau_mono: Any, offset: Any = 0.0, skew: float = 0.0) -> Any:
    """ts = offset + (1 + skew)·tau_mono, for one reading or many.

    The result is of the offset's kind: float seconds, integer nanoseconds (such as
    `Clock.offset_ns`) or datetime64. Integer `tau_mono` is in nanoseconds for the last two.
    """
    if not -1 < skew < math.inf:
        raise InputError(f"skew must be a finite number above -1, not {skew}.")
    start, taus = _as_series("offset", offset), _as_series("tau_mono", tau_mono)
    unit = _unit_of(start)
    in_ticks = start.dtype.is_temporal() or unit == "ns"
    origin = _readings_of(start, unit)
    tau = _readings_of(taus, "ns" if in_ticks and taus.dtype.is_integer() else "s")
    whole = origin.whole + tau.whole
    rest = origin.fraction + tau.fraction + skew * tau.seconds
    ts: Any = whole + rest
    if in_ticks:
        ts = whole.astype(np.int64) * _NANOSECONDS + np.rint(rest * _NANOSECONDS).astype(np.int64)
        ts = ts.view("M8[ns]") if start.dtype.is_temporal() else ts
    return ts if np.ndim(tau_mono) else ts[0]


def declared_clock(offset: float, skew: float, J: float) -> Clock:
    """A clock taken on trust, with jitter uniform within ±J."""
    if not (math.isfinite(offset + skew + J) and skew > -1 and J >= 0):
        raise InputError(f"A clock needs skew > -1 and J >= 0, all finite, not {offset, skew, J}.")
    budget = ErrorBudget(sampling=Component.absent("declared, not fitted"))

    def exactly(value: float, unit: str) -> Estimate:
        return Estimate.between(value, value, raw=value, err_budget=budget, unit=unit)

    values = exactly(offset, "s"), exactly(skew, "1"), exactly(J, "s")
    return Clock(*values, exactly(J / math.sqrt(3), "s"), round(offset * _NANOSECONDS))


def fit_clock(
    tau_mono: Any, ts: Any, tau_unit: str | None = None, ts_unit: str | None = None
) -> Clock:
    """Offset, skew and jitter from paired readings, in any order."""
    mono, wall = _paired_readings(tau_mono, ts, tau_unit, ts_unit)
    order = np.lexsort((mono.fraction, mono.whole))
    tau = mono.seconds[order]
    if tau[0] == tau[-1]:
        raise InputError("tau_mono never changes, so no skew can be fitted; add a later pair.")
    ahead = wall.whole - mono.whole
    base = float(np.median(ahead).round())
    drift = (ahead - base + (wall.fraction - mono.fraction))[order]
    resolution = max(mono.precision, wall.resolution, np.spacing(4.0))
    segments = find_segments(tau, drift, float(resolution))
    is_fitted = segments != OUTLIER
    line = DriftLine.fit(tau[is_fitted], drift[is_fitted], segments[is_fitted])
    residuals = drift - line.levels[0] - line.slope * tau
    offset, skew, J, jitter = _estimates(line, base, tau, residuals)
    offset_ns = int(base) * _NANOSECONDS + round(line.levels[0] * _NANOSECONDS)
    faults = _steps(line, tau, segments), _outlier_runs(line, tau, segments, residuals)
    return Clock(offset, skew, J, jitter, offset_ns, tau.size, *faults)


def _paired_readings(
    tau_mono: Any, wall_times: Any, tau_unit: str | None, ts_unit: str | None
) -> tuple[ClockReadings, ClockReadings]:
    tau, ts = _as_series("tau_mono", tau_mono), _as_series("ts", wall_times)
    if len(tau) != len(ts) or len(tau) < 2:
        raise InputError(
            f"A clock needs two or more pairs, but tau_mono has {len(tau)} readings "
            f"and ts has {len(ts)}."
        )
    wall = _readings_of(ts, ts_unit or _unit_of(ts))
    if tau_unit is None and tau.dtype.is_integer():
        # Two clocks run at nearly one rate, so only one unit can be meant.
        ticks = np.median(np.abs(np.diff(tau.cast(pl.Float64).to_numpy())))
        seconds = np.median(np.abs(np.diff(wall.seconds)))
        fitting = (unit for unit, n in TICKS_PER_SECOND.items() if ticks < 30 * n * seconds)
        tau_unit = next(fitting, "s")
    return _readings_of(tau, tau_unit or "s"), wall


def _estimates(line: DriftLine, base: float, tau: Floats, residuals: Floats) -> list[Estimate]:
    """Offset, skew, J and jitter."""
    offset, largest = base + line.levels[0], float(np.abs(residuals).max())
    jitter = math.sqrt(line.variance)
    values = [(offset, "s"), (line.slope, "1"), (largest, "s"), (jitter, "s")]
    if line.dof < 1 or not line.spread:
        problem = "two pairs leave no residual to judge the line by"
        return [Estimate.invalid(problem, raw=value, unit=unit) for value, unit in values]

    noise, n_eff = line.variance * line.dependence, line.residuals.size / line.dependence
    # Wander is itself estimated, which costs degrees of freedom.
    dof = max(min(line.dof, n_eff / 2 + 3), 1.0)
    k = coverage_factor(dof=dof)

    def u_line(at: float) -> float:
        return math.sqrt(noise * (1 / line.sizes[0] + (at - line.centres[0]) ** 2 / line.spread))

    uncertainties = [
        math.hypot(u_line(0.0), np.spacing(offset) / 2),
        math.sqrt(noise / line.spread),
        max(u_line(tau[0]), u_line(tau[-1])) + _bound_margin(line.residuals) / k,
        _jitter_margin(line, k) / k,
    ]
    details = {"pairs": tau.size, "dof": dof, "dependence": line.dependence}
    estimates = []
    lower_limits = (-math.inf, -math.inf, 0.0, 0.0)
    for (value, unit), u, lowest in zip(values, uncertainties, lower_limits, strict=True):
        budget = ErrorBudget(sampling=Component("analytic", float(u), details))
        estimate = expanded_estimate(float(value), budget, dof=dof, unit=unit, n_eff=n_eff)
        low, high = estimate.interval
        estimates.append(replace(estimate, interval=(max(low, lowest), high)))
    return estimates


def _jitter_margin(line: DriftLine, k: float) -> float:
    """How far the true standard deviation may lie above the fitted one.

    Its logarithm has variance (kurtosis − 1)/4n. Few pairs rarely show their tails, so the
    kurtosis is raised by a margin that shrinks with their number.
    """
    if not line.variance:
        return 0.0
    squares, pairs = line.residuals**2, line.residuals.size
    excess = float(np.var(squares / squares.mean())) + 10 / math.sqrt(pairs)
    u_log = math.sqrt(excess * line.dependence / pairs) / 2
    return math.sqrt(line.variance) * math.expm1(k * u_log)


def _bound_margin(residuals: Floats) -> float:
    """How far a true bound may lie past the largest residual, 95 times in 100.

    Near a bound the spacings of order statistics are independent exponentials, so one exceeds c
    times the sum of the next m with probability (1 + c)^−m.
    """
    m = min(5, residuals.size - 1)
    top = np.sort(np.abs(residuals))[-m - 1 :]
    return float((top[-1] - top[0]) * (20 ** (1 / m) - 1))


def _steps(line: DriftLine, tau: Floats, segments: Labels) -> tuple[ClockStep, ...]:
    noise = line.variance * line.dependence
    starts = np.searchsorted(np.maximum.accumulate(segments), np.arange(line.sizes.size))
    return tuple(
        ClockStep(
            float(tau[starts[segment]]),
            float(line.levels[segment] - line.levels[segment - 1]),
            math.sqrt(noise * line.gap_variance(segment, segment - 1)),
        )
        for segment in range(1, line.sizes.size)
    )


def _outlier_runs(
    line: DriftLine, tau: Floats, segments: Labels, residuals: Floats
) -> tuple[OutlierRun, ...]:
    stepped = line.levels[np.maximum.accumulate(segments.clip(0))] - line.levels[0]
    off = residuals - stepped
    return tuple(
        OutlierRun(float(tau[run[0]]), float(tau[run[-1]]), run.size, float(max(off[run], key=abs)))
        for run in consecutive_runs(np.flatnonzero(segments == OUTLIER))
    )
