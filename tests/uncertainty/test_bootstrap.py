import json
import tracemalloc

import numpy as np
import polars as pl
import pyarrow.compute as pc
import pytest
from scipy import signal, stats

from synthgate.errors import InputError
from synthgate.uncertainty.bootstrap import bootstrap_metrics
from synthgate.uncertainty.propagation import propagate_uncertainty
from synthgate.uncertainty.resampling import block_length, plain_resamples
from synthgate.uncertainty.weights import weighted_mean

approx = pytest.approx


def bootstrap(x, **options):
    return propagate_uncertainty(x, "bootstrap", **options)


def coverage(trial, trials=200):
    intervals = [trial(np.random.default_rng(seed)).interval for seed in range(trials)]
    return np.mean([low <= 0 <= high for low, high in intervals])


def autoregressive(rng, rows, rho):
    return signal.lfilter([1], [1, -rho], rng.normal(size=rows + 200))[200:]


@pytest.mark.parametrize("band", ["percentile", "bca"])
@pytest.mark.parametrize("value", [4.5, 0.1])
def test_equal_values_have_no_uncertainty(band, value):
    e = bootstrap([value] * 25, band=band)
    assert (e.value, e.u, e.U) == (np.mean([value] * 25), 0, 0)


@pytest.mark.parametrize(("band", "theirs"), [("percentile", "percentile"), ("bca", "BCa")])
def test_bands_agree_with_scipy_on_a_skewed_statistic(band, theirs):
    x = np.random.default_rng(0).lognormal(size=200)
    ours = bootstrap(x, g=np.std, band=band, B=20_000)
    reference = stats.bootstrap((x,), np.std, method=theirs, n_resamples=20_000, rng=0, batch=200)
    assert ours.u == approx(reference.standard_error, rel=0.02)
    assert ours.interval == approx(reference.confidence_interval, abs=0.1 * ours.u)


def test_any_two_resamples_are_independent_and_uniform():
    def outcomes(seed):
        (batch,) = plain_resamples(np.arange(3), 2, np.random.default_rng(seed))
        return batch.ravel() @ 3 ** np.arange(6)

    counts = np.bincount([outcomes(seed) for seed in range(7_290)], minlength=3**6)
    assert stats.chisquare(counts).pvalue > 0.01


def test_every_kind_of_table_is_handed_back_as_itself_with_the_same_resamples(tmp_path):
    frame = pl.DataFrame({"x": np.random.default_rng(0).normal(size=50), "label": ["a"] * 50})
    frame.write_parquet(tmp_path / "t.parquet")
    kinds = [
        (frame, lambda t: t.get_column("x").mean()),
        (tmp_path / "t.parquet", lambda t: t.get_column("x").mean()),
        (frame.to_pandas().set_index("label"), lambda t: (t.loc[:, "x"] + t["x"]).mean() / 2),
        (frame.to_arrow(), lambda t: pc.mean(t.column("x")).as_py()),
        (frame.select("x").to_numpy(), lambda t: t[:, 0].mean()),
    ]
    expected = bootstrap(frame["x"], B=30).samples
    for table, metric in kinds:
        assert bootstrap_metrics(table, {"m": metric}, B=30)["m"].samples == approx(expected)


@pytest.mark.parametrize("g", [np.mean, np.average, lambda v: v.mean()])
def test_the_weighted_bootstrap_agrees_with_the_weighted_standard_error(g):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1_000)
    weights = np.exp(0.7 * x)
    e, closed = bootstrap(x, g=g, weights=weights), weighted_mean(x, weights)
    assert e.value == approx(closed.value, abs=0.05 * closed.u)
    assert (e.u, e.n_eff) == approx((closed.u, closed.n_eff), rel=0.08)


def test_strata_take_out_the_variance_between_them():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"site": ["a", None] * 200, "x": rng.normal([0, 50] * 200)})
    for table in (frame, frame.to_pandas()):
        e = bootstrap(table, g=lambda t: t["x"].mean(), strata="site", B=400)
        assert e.u == approx(1 / 20, rel=0.12)


def test_clusters_are_taken_whole():
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(6), np.arange(1, 7)))

    def broken_clusters(resample):
        return np.sum(np.bincount(resample, minlength=6) % np.arange(1, 7))

    for strata in (None, labels % 2):
        assert not bootstrap(
            labels, g=broken_clusters, clusters=labels, strata=strata
        ).samples.any()


def test_small_samples_are_covered():
    assert coverage(lambda rng: bootstrap(rng.normal(size=10)), 600) >= 0.93


def test_clustered_rows_are_covered_only_by_the_cluster_bootstrap():
    labels = np.repeat(np.arange(25), 20)

    def trial(rng, **options):
        return bootstrap(rng.normal(size=25)[labels] + rng.normal(size=500), B=150, **options)

    assert coverage(lambda rng: trial(rng, clusters=labels)) >= 0.9
    assert coverage(trial) < 0.6


def test_a_dependent_series_is_covered_only_by_the_block_bootstrap():
    def trial(rng, **options):
        return bootstrap(autoregressive(rng, 2_000, 0.9), B=150, **options)

    assert coverage(lambda rng: trial(rng, block="auto")) >= 0.9
    assert coverage(trial, 50) < 0.6


def test_block_length_follows_the_closed_form_for_an_autoregression():
    rng, rows = np.random.default_rng(0), 100_000
    for rho in (0.5, 0.9):
        optimal = (1.5 * rows * (2 * rho / (1 - rho**2)) ** 2) ** (1 / 3)
        series = np.column_stack([rng.normal(size=rows), autoregressive(rng, rows, rho)])
        series[::1000] = np.nan
        assert block_length(series) == approx(1.5 * optimal, rel=0.25)
    assert block_length(rng.normal(size=1_000)) == block_length(np.ones(100)) == 1
    assert block_length(np.arange(800.0)) == 100


def test_saved_resamples_reproduce_the_samples(tmp_path):
    x = np.random.default_rng(0).normal(size=40)
    result = bootstrap_metrics(x, {"mean": np.mean, "top": max}, 20, 3, save=tmp_path / "b.npz")
    with np.load(tmp_path / "b.npz") as saved:
        assert (saved["version"], json.loads(str(saved["settings"]))["seed"]) == (1, 3)
        assert saved["names"].tolist() == ["mean", "top"]
        assert [x[saved[f"rows_{b}"]].mean() for b in range(20)] == approx(saved["samples"][0])
        assert tuple(saved["intervals"][1]) == result["top"].interval


def test_memory_does_not_grow_with_the_number_of_resamples():
    x = np.random.default_rng(0).normal(size=100_000)
    tracemalloc.start()
    bootstrap(x, B=200)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 * x.nbytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": [1.0, np.nan]}, r"x\[1\] is NaN"),
        ({"x": []}, "no rows"),
        ({"x": [1.0]}, "at least two rows"),
        ({"weights": [1, 1, -2, 1]}, r"weights\[2\] is -2"),
        ({"weights": [1, 1]}, "2 weights for 4 rows"),
        ({"weights": "w"}, "not a column"),
        ({"clusters": [1, 1, 1, 1]}, "at least two clusters"),
        ({"strata": [1, 2]}, "2 labels"),
        ({"block": 3}, "at least two blocks"),
        ({"block": 2, "strata": [1, 1, 2, 2]}, "one scheme"),
        ({"B": 1}, "B must be"),
        ({"band": "basic"}, "'bca'"),
        ({"g": lambda v: 1.0 if 4 in v else np.nan}, "resample within strata"),
        ({"x": np.arange(50), "g": lambda v: len(set(v)), "band": "bca"}, "one side"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        bootstrap(**{"x": [1.0, 2, 3, 4]} | options)


@pytest.mark.parametrize("option", ["weights", "strata", "clusters", "block"])
def test_a_column_named_like_a_pattern_gives_the_same_resamples(option):
    def samples(name):
        table = pl.DataFrame({"x": np.sin(np.arange(60)), name: np.arange(60) // 6 + 1})
        options = {option: "auto" if option == "block" else name}
        return bootstrap_metrics(table, {"m": lambda t: t["x"].mean()}, 20, **options)["m"].samples

    assert samples("*").tolist() == samples("^x$").tolist() == samples("g").tolist()
