from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from synthgate.errors import InputError
from synthgate.timing.clock import fit_clock, map_tau_to_ts
from synthgate.timing.time_base import enforce_timepath_baseline

EPOCH_NS = 1_798_761_600_123_456_789


def readings(rng, pairs=400, offset=12.5, skew=2e-5, bound=1e-4):
    tau = np.sort(rng.uniform(0, 3600, pairs))
    return tau, offset + (1 + skew) * tau + rng.uniform(-bound, bound, pairs)


def holds(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


def test_a_clean_clock_is_the_least_squares_line():
    tau, ts = readings(np.random.default_rng(0))
    rate, offset = np.polyfit(tau, ts, 1)
    base = enforce_timepath_baseline(None, {"tau_mono": tau, "ts": ts})
    assert base.offset == pytest.approx(offset, abs=1e-10)
    assert base.skew == pytest.approx(rate - 1, abs=1e-13)
    assert pytest.approx(np.abs(ts - offset - rate * tau).max(), abs=1e-10) == base.J
    assert base.delta_form is None


@pytest.mark.parametrize("pairs", [12, 300])
def test_intervals_cover_what_was_planted(pairs):
    rng = np.random.default_rng(1)
    clocks = [fit_clock(*readings(rng, pairs)) for _ in range(300)]
    planted = {"offset": 12.5, "skew": 2e-5, "J": 1e-4, "jitter": 1e-4 / np.sqrt(3)}
    for name, truth in planted.items():
        assert np.mean([holds(getattr(clock, name), truth) for clock in clocks]) >= 0.93, name
    assert np.mean([bool(clock.steps or clock.outliers) for clock in clocks]) < 0.02


def test_wander_widens_the_intervals_and_is_no_step():
    from scipy.signal import lfilter

    rng, tau = np.random.default_rng(2), np.arange(1000.0)
    noises = lfilter([1e-5], [1, -0.9], rng.normal(size=(200, 1100)))[:, 100:]
    clocks = [fit_clock(tau, 1.00001 * tau + noise) for noise in noises]
    assert np.mean([holds(clock.skew, 1e-5) for clock in clocks]) >= 0.93
    assert np.mean([bool(clock.steps) for clock in clocks]) < 0.03


@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        np.ndarray.tolist,
        lambda ns: ns.view("M8[ns]"),
        lambda ns: pd.Series(pd.to_datetime(ns, utc=True)).dt.tz_convert("Asia/Tokyo"),
        lambda ns: pd.to_datetime(ns),
        lambda ns: pl.Series(ns).cast(pl.Datetime("ns")),
    ],
)
@pytest.mark.parametrize("tau_per_second", [1, 1.0, 1000, 10**9])
def test_nanoseconds_survive_at_todays_epoch(container, tau_per_second):
    seconds = np.arange(2000)
    ts = EPOCH_NS + seconds * (10**9 + 7) + np.resize([3, -3, -3, 3], 2000)
    clock = fit_clock(seconds * tau_per_second, container(ts))
    assert clock.offset_ns == EPOCH_NS
    assert clock.skew.value == pytest.approx(7e-9, rel=1e-6)
    assert clock.J.value == pytest.approx(3e-9, rel=1e-3)


def test_python_datetimes_and_durations_are_read():
    start = datetime(2027, 1, 1, tzinfo=UTC)
    tau = [timedelta(seconds=s) for s in range(5)]
    clock = fit_clock(tau, [start + 1.001 * each for each in tau])
    assert (clock.offset.value, clock.skew.value) == pytest.approx((start.timestamp(), 1e-3))


@pytest.mark.parametrize("size", [-30.0, 1.0, 2e-4])
@pytest.mark.parametrize("at", [60, 200, 360])
def test_a_step_is_reported_and_not_averaged_in(size, at):
    tau, ts = readings(np.random.default_rng(3))
    ts[at:] += size
    clock = fit_clock(tau, ts)
    [step] = clock.steps
    assert step.tau == pytest.approx(tau[at], abs=30)
    assert step.size == pytest.approx(size, abs=6e-5)
    assert clock.skew.value == pytest.approx(2e-5, abs=2e-8)
    assert clock.offset.value == pytest.approx(12.5, abs=3e-5)
    assert clock.J.value >= abs(size)


def test_a_long_excursion_is_two_steps():
    tau, ts = readings(np.random.default_rng(4))
    ts[80:320] += 1
    assert [round(step.size, 3) for step in fit_clock(tau, ts).steps] == [1, -1]


@pytest.mark.parametrize(("start", "length"), [(0, 6), (100, 1), (100, 30), (398, 2)])
@pytest.mark.parametrize("wild", [False, True])
def test_a_run_of_outliers_is_reported_and_left_out(start, length, wild):
    rng = np.random.default_rng(5)
    tau, ts = readings(rng)
    ts[start : start + length] += rng.uniform(0.05, 0.5, length) if wild else 0.05
    clock = fit_clock(tau, ts)
    [run] = clock.outliers
    assert (run.start, run.pairs, clock.steps) == (tau[start], length, ())
    assert clock.offset.value == pytest.approx(12.5, abs=3e-5)
    assert clock.jitter.value == pytest.approx(1e-4 / np.sqrt(3), rel=0.1)
    assert clock.J.value == pytest.approx(run.largest)


@pytest.mark.parametrize("offset", [0.0, 1.8e9])
def test_rounding_is_neither_a_step_nor_an_outlier(offset):
    tau = np.arange(5000.0)
    for ts in (offset + tau, offset + 1.000003 * tau, np.round(offset + 1.000003 * tau, 3)):
        clock = fit_clock(tau, ts)
        assert not clock.steps + clock.outliers


def test_a_step_in_a_perfect_clock_is_found():
    tau = np.arange(100)
    clock = fit_clock(tau, 1_800_000_000 + tau + (tau >= 50))
    assert [(step.tau, step.size) for step in clock.steps] == [(50, 1)]
    assert clock.skew.value == 0


def test_two_pairs_give_a_line_but_no_interval():
    clock = fit_clock([0.0, 10.0], [5.0, 15.1])
    assert clock.skew.value == pytest.approx(0.01)
    assert clock.J.problem


def test_the_mapping_keeps_the_kind_of_its_offset():
    assert map_tau_to_ts(10, 5.0, 0.1) == 16
    assert map_tau_to_ts([0.0, 10.0], offset=5, skew=0.1).tolist() == [5, 16]
    assert map_tau_to_ts([0, 10**9 + 1], EPOCH_NS, 2e-9).tolist() == [
        EPOCH_NS,
        EPOCH_NS + 10**9 + 3,
    ]
    assert map_tau_to_ts(1.5, np.datetime64("2027-01-01")) == np.datetime64("2027-01-01T00:00:01.5")


@pytest.mark.parametrize(
    ("ref", "message"),
    [
        ({"tau_mono": [0, 1, 2], "ts": [0, 1]}, "3 readings"),
        ({"tau_mono": [0, 1, 2], "ts": [0.0, np.nan, 2.0]}, "ts has a missing .* position 1"),
        ({"tau_mono": [1, 1, 1], "ts": [0, 1, 2]}, "never changes"),
        ({"tau_mono": [0, 1], "ts": ["a", "b"]}, "numbers or times"),
        ({"tau_mono": np.eye(2), "ts": [0, 1]}, "tau_mono must"),
        ({"tau_mono": [0, 1], "ts": [1_800_000_000_000, 1_800_000_001_000]}, "ts_unit"),
        ({"tau_mono": [0, 1]}, "without ts"),
        ({"tau": [0, 1]}, "Did you mean|unknown key"),
        ({"tau_mono": "uptime", "ts": [0, 1]}, "no column 'uptime'"),
        ({"offset": 0, "skew": 0, "J": -1}, "J"),
        ({}, "Give a clock"),
    ],
)
def test_bad_readings_are_refused_by_name(ref, message):
    with pytest.raises(InputError, match=message):
        enforce_timepath_baseline(None, ref)


def test_readings_may_be_in_columns_named_like_patterns():
    table = pl.DataFrame({"*": [0, 10, 20], "^a$": [5.0, 15.1, 25.2]})
    base = enforce_timepath_baseline(table, {"tau_mono": "*", "ts": "^a$"})
    assert (base.offset, base.skew) == pytest.approx((5, 0.01))
