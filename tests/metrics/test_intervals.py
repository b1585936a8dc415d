"""A seeded slice of the coverage benchmark, and the shape of an interval."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

from benchmarks.coverage import Levels, Setting, WorstPair, simulate
from synthgate.metrics.measure import METRICS, measure_fidelity

SLICE = [
    Setting("w1", "equal", (200, 200), "lognormal"),
    Setting("w1", "far", (2_000, 2_000), design="blocks"),
    Setting("w1", "close", (2_000, 2_000), design="weights"),
    Setting("tv", "equal", (5_000, 300)),
    Setting("tv", "far", (2_000, 2_000), design="clusters"),
    Setting("js", "close", (2_000, 2_000)),
    Setting("kl", "far", (1_000, 1_000), "tail index 3"),
    Levels("js", 2, 0.05),
    Setting("mmd2", "close", (200, 200)),
    Setting("mmd2", "far", (300, 200), design="clusters", dimensions=4),
    Setting("kid", "far", (200, 200), dimensions=40),
    Setting("fid", "close", (200, 200), dimensions=40),
    Setting("fid", "far", (500, 500), design="weights", dimensions=4),
]


@pytest.mark.parametrize("setting", SLICE, ids=lambda s: f"{s.metric} {s.name}")
def test_intervals_hold_the_truth_and_are_not_wide(setting):
    outcome = simulate(setting, 200)
    # 93% and 1.5, less two standard errors of so few trials.
    assert outcome.coverage >= 0.9
    assert outcome.width <= 1.7
    assert outcome.refused <= 0.01


def test_the_worst_of_many_equal_pairs_is_not_mistaken_for_a_difference():
    assert simulate(WorstPair(0, 0, (500, 500)), 30).coverage >= 0.9


def test_the_percentile_bootstrap_misses_where_the_bracket_holds():
    outcome = simulate(Setting("tv", "equal", (500, 500)), 20, bootstrap_trials=20)
    assert outcome.bootstrap == 0
    assert outcome.coverage >= 0.9


def share_held(draw, metric, truth, trials=100, **options):
    rng = np.random.default_rng(1)
    intervals = (
        measure_fidelity(*draw(rng), metric, seed=trial, **options)[metric].interval
        for trial in range(trials)
    )
    return np.mean([low <= truth <= high for low, high in intervals])


def test_the_worst_of_a_few_equal_columns_is_not_mistaken_for_a_difference():
    def draw(rng):
        return rng.integers(2, size=(2, 300, 4))

    assert share_held(draw, "tv", truth=0, trials=400) >= 0.94


def test_scaled_w1_carries_the_doubt_about_the_spread():
    def draw(rng):
        return (pl.DataFrame({"x": rng.normal(mean, 3, 400)}) for mean in (0, 12))

    assert share_held(draw, "w1", truth=4) >= 0.9


def test_joint_w1_holds_a_shift():
    def draw(rng):
        return rng.normal(size=(80, 2)), rng.normal(size=(80, 2)) + np.array([0.6, 0.8])

    assert share_held(draw, "w1", truth=1, trials=40) >= 0.9


def test_mass_coverage_holds_a_rare_missed_level():
    def draw(rng):
        real = rng.choice(["a", "b", "rare"], 300, p=[0.5, 0.495, 0.005])
        return pl.DataFrame({"v": real}), pl.DataFrame({"v": ["a", "b"] * 50})

    assert share_held(draw, "covg", truth=0.995) >= 0.93


@pytest.mark.parametrize("declared", [{"cluster": "site"}, {"block_length": "auto"}])
def test_dependent_rows_of_a_table_need_declaring(declared):
    def draw(rng):
        site = np.repeat(np.arange(40), 25)
        for mean in (0, 1):
            x = mean + 0.8 * rng.normal(size=40)[site] + 0.6 * rng.normal(size=1_000)
            yield pl.DataFrame({"x": x} | ({"site": site} if "cluster" in declared else {}))

    truth = 2 * norm.cdf(0.5) - 1
    columns = {"x": {"bins": [0.5]}}
    naive = {"columns": columns, "drop": ["site"]}
    assert share_held(draw, "tv", truth, 60, spec=naive) < 0.7
    assert (
        share_held(draw, "tv", truth, 60, spec={"columns": columns, "evaluation": declared}) > 0.88
    )


@pytest.mark.parametrize("metric", [name for name in METRICS if name != "covg_grid"])
def test_every_metric_takes_weights_and_clusters_and_records_its_method(metric):
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(300, 2)), rng.normal(0.4, size=(250, 2))
    options = {"real_weights": rng.random(300), "syn_clusters": np.arange(250) // 5, "bins": 4}
    estimate = measure_fidelity(x, y, metric, seed=7, **options)[metric]
    assert estimate.problem is None
    assert estimate.k * estimate.u == pytest.approx(estimate.U)
    assert estimate.u == pytest.approx(estimate.err_budget.u_c)
    ends = np.clip([estimate.value - estimate.U, estimate.value + estimate.U], *estimate.domain)
    assert estimate.interval == pytest.approx(ends)
    recorded = estimate.err_budget.sampling.details
    assert (recorded["seed"], recorded["dependence"]) == (7, "clusters")
    assert recorded["n_eff"] == estimate.n_eff < 250
    assert measure_fidelity(x, y, ["tv", metric], seed=7, **options)[metric] == estimate


def test_tails_without_a_mean_get_no_interval():
    x, y = np.random.default_rng(3).standard_cauchy((2, 20_000))
    estimate = measure_fidelity(x, 2 * y, "w1")["w1"]
    assert "no valid interval" in estimate.problem
    assert np.isfinite(estimate.raw)


def test_transport_that_stops_at_its_cap_says_so():
    x, y = np.random.default_rng(4).normal(size=(2, 60, 3))
    estimate = measure_fidelity(x, y, "w1", max_iterations=5)["w1"]
    assert "did not converge" in estimate.problem
    assert estimate.interval[1] == np.inf
