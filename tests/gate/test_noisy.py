import numpy as np
import polars as pl
import pytest

from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.gate import noisy
from synthgate.gate.contracts.decision import assert_synth_contract
from synthgate.gate.evidence import Evidence
from synthgate.gate.noisy import noisy_results, remeasurer, rows_needed
from synthgate.gate.scopes import scopes_of
from synthgate.gate.verdict import judge
from synthgate.metrics.request import Request
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from synthgate.spec.policy import GATED_METRICS
from tests.support import people, shuffled

RHO = 0.12


def gate(real, synthetic, spec=None, max_rows=1):
    scopes = scopes_of(load_spec(spec))
    holdout = Curator(Dataset.of(Source.of(real, {})), Account("holdout", RHO), max_rows)
    estimates = noisy_results(holdout, synthetic, scopes, Request(load_spec(spec), 0)).estimates
    results = {
        scope.name: judge(estimates[scope.name], scope.tolerance, is_floor=scope.is_floor, among=5)
        for scope in scopes
        if scope.name in estimates
    }
    return estimates, results


def test_fresh_rows_pass_with_the_noise_in_their_budgets():
    estimates, results = gate(people(6_000, 1), people(20_000, 2))
    assert results == dict.fromkeys(GATED_METRICS, "pass")
    for estimate in estimates.values():
        assert 0 < estimate.err_budget.dp.value < estimate.u
        # Where the interval is cut at zero, U is still k·u.
        reach = max(estimate.interval[1] - estimate.value, estimate.k * estimate.u)
        assert reach == pytest.approx(estimate.U)


@pytest.mark.parametrize(
    ("fault", "failing", "culprit"),
    [
        (shuffled, ["pair_tv", "mmd"], " × "),
        (lambda f: f.with_columns(pl.lit(None, pl.Int64).alias("pay")), ["tv", "covg"], "pay"),
        (lambda f: f.with_columns(pl.col("height") * 100), ["w1", "tv", "covg"], "height"),
        (lambda f: f.with_columns(pl.col("height") / 100), ["w1", "tv", "covg"], "height"),
        (lambda f: f.with_columns(pl.col("pay").max()), ["w1"], "pay"),
        (lambda f: f.filter(pl.col("grade") != "senior"), ["covg", "tv"], ""),
    ],
)
def test_a_planted_fault_fails_and_is_named(fault, failing, culprit):
    estimates, results = gate(people(6_000, 1), fault(people(12_000, 2)))
    assert {results[name] for name in failing} == {"fail"}
    assert culprit in estimates[failing[0]].worst


def test_a_fault_within_one_stratum_fails_there_alone():
    swapped = pl.when(pl.col("grade") == "senior").then(pl.col("height") + 0.04).otherwise("height")
    spec = {"evaluation": {"strata": ["grade"]}}
    estimates, results = gate(
        people(30_000, 1), people(30_000, 2).with_columns(height=swapped), spec
    )
    assert (results["w1"], results["w1 by grade"]) == ("pass", "fail")
    assert estimates["w1 by grade"].worst == "height where grade = senior"


def test_a_stratum_that_the_synthetic_rows_lack_has_no_coverage():
    synthetic = people(5_000, 2).filter(pl.col("grade") != "senior")
    estimates, _ = gate(people(5_000, 1), synthetic, {"evaluation": {"strata": ["grade"]}})
    assert estimates["covg by grade"].interval == (0, 0)


def test_a_column_with_its_own_tolerance_is_judged_by_it_alone():
    synthetic = people(12_000, 2).with_columns(pl.col("pay") + 4_000)
    _, results = gate(
        people(8_000, 1), synthetic, {"tolerances": {"columns": {"pay": {"w1": 0.5}}}}
    )
    assert (results["w1"], results["w1[pay]"]) == ("pass", "pass")


def test_nothing_passes_on_a_third_of_the_rows_that_are_needed():
    needed = max(rows_needed(scopes_of(load_spec(None)), RHO, 1, "population").values())
    assert gate(people(needed // 3, 1), people(2_000, 2))[1]["w1"] == "inconclusive"


def test_intervals_hold_the_distance_to_the_whole_population():
    """Every person has three identical rows, the worst case for the variance."""
    population = people(200_000, 0)
    synthetic = people(1_500, 1).with_columns(pl.col("pay") * 1.05, pl.col("height").clip(1.55))
    scopes = scopes_of(load_spec(None))
    truth = remeasurer(synthetic, scopes, Request(load_spec(None), 0))(population)
    held = []
    for trial in range(40):
        real = pl.concat([people(500, 100 + trial)] * 3)
        estimates, _ = gate(real, synthetic, max_rows=3)
        held += [e.interval[0] <= truth[name] <= e.interval[1] for name, e in estimates.items()]
    assert np.mean(held) >= 0.93


def test_synthetic_outliers_cannot_hide_behind_the_scale_that_they_inflate():
    def gains(seed, factor):
        rng = np.random.default_rng(seed)
        return pl.DataFrame(
            {"gain": factor * rng.gamma(4, 1, 20_000) * (rng.random(20_000) < 0.02)}
        )

    assert gate(gains(0, 1), gains(1, 1))[1]["w1"] == "pass"
    estimates, results = gate(gains(0, 1), gains(1, 100))
    assert results["tv"] == "pass"
    assert estimates["w1"].interval[0] > 0.15 or "twice as spread out" in estimates["w1"].problem


def test_a_w1_on_too_wide_a_scale_can_fail_but_passes_no_wider_tolerance():
    real = people(8_000).select("height")
    estimates, results = gate(real, real * 100 - 167)
    spec = {"tolerances": {"w1": 50}, "contracts": [{"id": "own", "expression": "w1 < 50"}]}
    wider = assert_synth_contract(Evidence(estimates), spec)
    assert (results["w1"], wider["w1"].result, wider["own"].result) == (
        "fail",
        *["inconclusive"] * 2,
    )


@pytest.mark.parametrize("size", [1e-300, 1e-18, 1e300])
def test_the_size_of_the_numbers_changes_no_verdict(size):
    def readings(seed, shift):
        return pl.DataFrame({"x": np.random.default_rng(seed).normal(5 + shift, 1, 8_000) * size})

    assert set(gate(readings(0, 0), readings(1, 0))[1].values()) == {"pass"}
    _, results = gate(readings(0, 0), readings(1, 0.5))
    assert (results["w1"], results["mmd"]) == ("fail", "fail")


def test_a_sentinel_does_not_hide_a_fault_in_the_other_values():
    def readings(seed, shift=0.0, sentinel=99_999_999):
        rng = np.random.default_rng(seed)
        values = rng.normal(50 + shift, 10, 20_000)
        return pl.DataFrame({"x": np.where(rng.random(20_000) < 0.3, sentinel, values)})

    assert set(gate(readings(0), readings(1))[1].values()) == {"pass"}
    for faulty in (readings(1, shift=3), readings(1, sentinel=99_999_998)):
        estimates, results = gate(readings(0), faulty)
        assert (results["w1"], estimates["w1"].worst) == ("fail", "x")


def test_a_missing_value_of_a_numeric_stratum_has_no_coverage():
    levels = np.random.default_rng(0).choice([1, 2, 3, 4], 8_000, p=[0.3, 0.06, 0.34, 0.3])
    real = people(8_000, 1).with_columns(g=levels)
    merged = people(8_000, 2).with_columns(g=np.where(levels == 2, 3, levels))
    assert gate(real, merged, {"evaluation": {"strata": ["g"]}})[0]["covg by g"].interval == (0, 0)


def test_declared_bins_leave_values_beyond_the_synthetic_ones_uncovered():
    real = pl.DataFrame({"x": np.random.default_rng(0).uniform(0, 100, 8_000)})
    narrow = real.filter(pl.col("x").is_between(25, 75))
    assert gate(real, narrow, {"columns": {"x": {"bins": [50]}}})[1]["covg"] == "fail"


def test_a_sample_of_a_long_table_gives_intervals_that_hold_for_all_of_it(monkeypatch):
    monkeypatch.setattr(noisy, "_LEAST_SCORED", 0)
    monkeypatch.setattr(noisy, "_ROWS_PER_SIGMA", 100)
    rng, spec, rows = np.random.default_rng(0), load_spec(None), 100_000
    # In order, so that a sample from one end would be far off.
    real = pl.DataFrame({"kind": np.where(np.arange(rows) < 0.5 * rows, "a", "b")})
    synthetic = pl.DataFrame({"kind": np.where(np.arange(rows) < 0.42 * rows, "a", "b")})
    scopes, held = [each for each in scopes_of(spec) if each.name == "tv"], 0
    for seed in range(100):
        curator = Curator(Dataset.of(Source.of(real, {})), Account("training", 1.0))
        some, request = synthetic[rng.choice(rows, 2_000)], Request(spec, seed, "table")
        found = noisy_results(curator, some, scopes, request, is_sample=True)
        low, high = found.estimates["tv"].interval
        held += low <= 0.08 <= high
    assert held >= 91
    assert (found.estimates["tv"].n_eff, found.rows) == pytest.approx((4_000, rows), rel=0.01)
    both_sides = 0.5 * np.sqrt(1 / 2_000 + 0.96 / 4_000)
    assert found.estimates["tv"].err_budget.sampling.value == pytest.approx(both_sides, rel=0.02)


def test_a_long_table_with_a_small_stratum_is_scored_whole():
    real = pl.DataFrame({"x": np.arange(200_000) % 7, "site": np.arange(200_000) % 100 == 0})
    rates = []
    for spec in map(load_spec, (None, {"evaluation": {"strata": ["site"]}})):
        scopes = [each for each in scopes_of(spec) if each.metric == "tv"]
        curator = Curator(Dataset.of(Source.of(real, {})), Account("training", 1.0))
        request = Request(spec, 0, "table")
        found = noisy_results(curator, real[:5_000], scopes, request, is_sample=True)
        rates.append(found.estimates["tv"].n_eff / found.rows)
    assert rates == [pytest.approx(0.25, rel=0.01), 1]


def test_a_long_table_is_judged_as_strictly_on_w1_beside_a_synthetic_sample():
    """The synthetic column lacks a far tail, and is √0.025 = 0.16 real standard deviations off."""
    rng, spec, rows = np.random.default_rng(0), load_spec(None), 1_000_000
    real = pl.DataFrame({"x": rng.normal(size=rows) + 1_000 * (rng.random(rows) < 0.025)})
    synthetic = pl.DataFrame({"x": rng.normal(size=60_000)})
    scopes = [each for each in scopes_of(spec) if each.name in ("tv", "w1")]
    whole, some = (
        noisy_results(
            Curator(Dataset.of(Source.of(real, {})), Account("training", 0.02)),
            synthetic,
            scopes,
            Request(spec, 0, "table"),
            is_sample=is_sample,
        ).estimates
        for is_sample in (False, True)
    )
    assert some["w1"].interval[1] > spec.tolerances.w1
    assert some["w1"].details["clip"] == pytest.approx(whole["w1"].details["clip"], rel=0.001)
    assert some["tv"].n_eff < rows / 4


def test_the_size_of_a_sample_is_no_part_of_the_privacy_noise():
    spec, real = load_spec(None), pl.DataFrame({"kind": ["a", "b"] * 100_000})
    scopes = [each for each in scopes_of(spec) if each.name == "tv"]
    curator = Curator(Dataset.of(Source.of(real, {})), Account("training", 1.0))
    synthetic = real.filter(kind="a")[:5_000]
    found = noisy_results(curator, synthetic, scopes, Request(spec, 0, "table"), is_sample=True)
    tv = found.estimates["tv"]
    assert tv.n_eff == pytest.approx(50_000)
    assert tv.err_budget.dp.value < 5 / tv.n_eff
