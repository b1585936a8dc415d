import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter
from scipy.stats import wasserstein_distance

from synthgate.metrics.events import METRICS, autocorrelation_gap, event_metrics
from synthgate.spec import load_spec

SPEC = load_spec({"time": {"column": "t"}})


def ar1(rng, rho, count):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=count + 100))[100:]


def events(seed, mean_gap=3000.0, rho=0.9, count=5000):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.exponential(mean_gap, count)).round(3)
    return pl.DataFrame({"t": times, "level": ar1(rng, rho, count)})


def holds(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


def test_each_metric_finds_its_own_fault_in_rows_of_any_order():
    real, syn = events(0), events(1, mean_gap=1500.0, rho=0.0)
    found = event_metrics(real.sample(fraction=1, shuffle=True, seed=0), syn, SPEC)
    assert tuple(found) == METRICS
    w1 = found["w1_interarrival"]
    assert w1.raw == pytest.approx(wasserstein_distance(np.diff(real["t"]), np.diff(syn["t"])))
    assert (w1.unit, holds(w1, 1500)) == ("s", True)
    assert {part.details.get("unit", "s") for _, part in w1.err_budget.items()} == {"s"}
    rate = found["arrival_rate"]
    assert holds(rate, 1.0)
    # The mean of n exponential gaps has relative variance 1/n.
    assert rate.err_budget.sampling.value == pytest.approx(2 * np.sqrt(2 / 5000), rel=0.2)
    memory = found["autocorrelation"]
    assert (memory.worst, holds(memory, 0.9)) == ("level", True)
    assert memory.details["block"]["real"] > 10 * memory.details["block"]["synthetic"]
    assert holds(memory.parts["columns"]["(gaps)"], 0)
    assert holds(found["hourly_profile"], 0)


def test_profiles_are_total_variation_by_hour_and_weekday():
    real = events(2)
    syn = real.filter(pl.col("t") % 86_400 < 43_200, pl.col("t") // 86_400 % 7 > 0)
    found = event_metrics(real, syn, SPEC)
    assert holds(found["hourly_profile"], 1 / 2)
    assert found["hourly_profile"].raw == pytest.approx(1 / 2, abs=0.03)
    assert found["weekly_profile"].raw == pytest.approx(1 / 7, abs=0.02)


def test_a_fixed_step_against_itself_scores_zero():
    frame = pl.DataFrame({"t": np.arange(500) * 3600, "state": 1})
    assert [estimate.raw for estimate in event_metrics(frame, frame, SPEC).values()] == [0] * 5


def test_too_few_events_pass_nothing_and_no_time_column_adds_nothing():
    few = events(3, count=5)
    assert all(estimate.problem for estimate in event_metrics(few, few, SPEC).values())
    assert event_metrics(few, few, load_spec(None)) == {}


def test_intervals_of_autocorrelation_cover():
    rng = np.random.default_rng(4)
    gaps = [autocorrelation_gap(ar1(rng, 0.9, 800), ar1(rng, 0.7, 800)) for _ in range(40)]
    assert np.mean([holds(gap, 0.2) for gap in gaps]) >= 0.9
