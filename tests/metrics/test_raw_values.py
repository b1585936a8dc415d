"""`raw` against SciPy, POT, scikit-learn, or the formula written out."""

import itertools

import numpy as np
import polars as pl
import pytest
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist, jensenshannon, pdist
from scipy.stats import entropy, wasserstein_distance, wasserstein_distance_nd
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from synthgate.metrics.measure import measure_fidelity


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def measured(real, syn, metric, **options):
    return measure_fidelity(real, syn, [metric], **options)[metric]


def unbiased_mmd2(kernel, x, y, a=None, b=None):
    a, b = np.ones(len(x)) if a is None else a, np.ones(len(y)) if b is None else b

    def within(points, weights):
        pairs = np.outer(weights, weights) * (1 - np.eye(len(points)))
        return np.average(kernel(points, points), weights=pairs)

    return within(x, a) + within(y, b) - 2 * np.average(kernel(x, y), weights=np.outer(a, b))


@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 2), (500, 500), (5_000, 333)])
@pytest.mark.parametrize("weighted", [False, True])
def test_w1_on_a_line(rng, n, m, weighted):
    x, y = rng.normal(size=n).round(1), rng.exponential(size=m)
    a, b = (rng.random(n), rng.random(m)) if weighted else (None, None)
    estimate = measured(x, y, "w1", real_weights=a, syn_weights=b)
    assert estimate.raw == pytest.approx(wasserstein_distance(x, y, a, b))


def test_joint_w1_under_both_costs(rng):
    import ot

    x, y, a = rng.normal(size=(40, 3)), rng.normal(1, size=(30, 3)), rng.random(40)
    euclidean = measured(x, y, "w1", real_weights=a)
    assert euclidean.raw == pytest.approx(wasserstein_distance_nd(x, y, a))
    expected = ot.emd2([], [], cdist(x, y, "cityblock"))
    assert measured(x, y, "w1", cost="l1").raw == pytest.approx(expected)


def test_sliced_w1_of_a_shift_is_its_mean_projection(rng):
    x = rng.normal(size=(1_000, 3))
    estimate = measured(x, x + np.array([2, 0, 0]), "w1_sliced")
    # A coordinate of a random direction in three dimensions is uniform on [−1, 1].
    assert estimate.interval[0] < 1 < estimate.interval[1]
    assert estimate.raw == pytest.approx(1, abs=0.15)


def test_divergences_of_levels_with_nulls_and_weights(rng):
    levels = ["a", "b", "c", None]
    x, y, a = rng.integers(4, size=300), rng.choice(4, 200, p=[0.1, 0.2, 0.3, 0.4]), rng.random(300)
    real, syn = (pl.DataFrame({"v": [levels[i] for i in codes]}) for codes in (x, y))
    p, q = np.bincount(x, a) / a.sum(), np.bincount(y) / len(y)
    results = measure_fidelity(real, syn, ["tv", "js", "kl"], real_weights=a)
    assert results["tv"].raw == pytest.approx(np.abs(p - q).sum() / 2)
    assert results["js"].raw == pytest.approx(jensenshannon(p, q) ** 2)
    assert results["kl"].raw == pytest.approx(entropy(q, p))


def test_numbers_fall_into_twenty_quantile_bins_or_the_declared_ones(rng):
    x, y = rng.normal(size=1_000), rng.normal(0.5, size=700)

    def js(cuts):
        p, q = (np.bincount(np.searchsorted(cuts, v), minlength=len(cuts) + 1) for v in (x, y))
        return jensenshannon(p, q) ** 2

    quantiles = np.sort(x)[49:-1:50]
    assert measured(x, y, "js").raw == pytest.approx(js(quantiles))
    assert measured(x, y, "js", spec={"columns": {"0": {"bins": [-1, 2]}}}).raw == pytest.approx(
        js([-1, 2])
    )


def test_every_pair_of_a_table_wider_than_one_pass(rng):
    x, y = rng.integers(3, size=(150, 35)), rng.integers(3, size=(120, 35))
    weights = rng.random(120)
    pairs = measured(pl.DataFrame(x), pl.DataFrame(y), "tv", syn_weights=weights).parts["pairs"]
    assert len(pairs) == 35 * 34 // 2
    for i, j in itertools.combinations(range(35), 2):
        p = np.bincount(3 * x[:, i] + x[:, j], minlength=9) / 150
        q = np.bincount(3 * y[:, i] + y[:, j], weights, minlength=9) / weights.sum()
        assert pairs[f"column_{i} × column_{j}"].raw == pytest.approx(np.abs(p - q).sum() / 2)


@pytest.mark.parametrize(("n", "m"), [(2, 3), (120, 90), (900, 700)])
def test_mmd2_and_kid_use_every_pair(rng, n, m):
    x, y, a = rng.normal(size=(n, 4)), rng.normal(0.3, size=(m, 4)), rng.random(n)
    gaussian = unbiased_mmd2(lambda u, v: rbf_kernel(u, v, gamma=1 / 8), x, y, a)
    assert measured(x, y, "mmd2", bandwidth=2.0, real_weights=a).raw == pytest.approx(gaussian)
    cubic = measured(x, y, "kid")
    assert cubic.raw == pytest.approx(unbiased_mmd2(polynomial_kernel, x, y))
    assert cubic.details["rows_used"] == [n, m]


@pytest.mark.parametrize(("offset", "outlier"), [(0, 0), (1e7, 0), (0, 1e5)])
def test_mmd2_of_many_rows_keeps_its_precision(rng, offset, outlier):
    x, y = rng.normal(size=(2_100, 2)), rng.normal(0.3, size=(2_000, 2))
    y[:400] += outlier
    expected = unbiased_mmd2(lambda u, v: np.exp(-cdist(u, v, "sqeuclidean") / 2), x, y)
    estimate = measured(x + offset, y + offset, "mmd2", bandwidth=1.0)
    assert estimate.raw == pytest.approx(expected, abs=1e-6)


def test_the_default_bandwidth_is_the_median_distance_and_adds_to_the_budget(rng):
    x, y = rng.normal(size=(200, 3)), rng.normal(1, size=(150, 3))
    median = np.median(pdist(np.vstack([x, y])))
    estimate = measured(x, y, "mmd2")
    assert estimate.details["bandwidth"] == pytest.approx(median)
    assert estimate.err_budget.eval.value > 0
    assert measured(x, y, "mmd2", bandwidth_scale=0.5).details["bandwidth"] == pytest.approx(
        median / 2
    )


@pytest.mark.parametrize("rows", [3, 1_500])
def test_fid(rng, rows):
    x = rng.normal(size=(rows, 2 if rows < 9 else 12))
    x = x @ rng.normal(size=(x.shape[1],) * 2) + 1e4
    y, a = rng.normal(1e4, size=(400, x.shape[1])), rng.random(rows)
    p, q = np.cov(x.T, aweights=a), np.cov(y.T)
    shift = np.average(x, axis=0, weights=a) - y.mean(axis=0)
    expected = shift @ shift + np.trace(p + q - 2 * sqrtm(p @ q).real)
    assert measured(x, y, "fid", real_weights=a).raw == pytest.approx(expected)


@pytest.mark.parametrize(
    ("decay", "kept", "size"), [(0, 512, 1), (1.5, 512, 1), (1, 100, 1), (0, 512, 1e-22)]
)
def test_fid_of_many_features_is_precise_however_they_are_conditioned(rng, decay, kept, size):
    spread, turn = np.arange(1, 513) ** (-decay / 2), np.linalg.qr(rng.normal(size=(512, 512)))[0]
    x, y = rng.normal(size=(2, 2_048, 512)) * spread * size
    x, y = x @ turn, y[:, :kept] @ turn[:kept]
    a, b = (np.linalg.qr(v - v.mean(axis=0), "r") for v in (x, y))
    spread = (np.sum(a**2) + np.sum(b**2) - 2 * np.linalg.norm(a @ b.T, "nuc")) / 2_047
    expected = np.sum((x.mean(0) - y.mean(0)) ** 2) + spread
    assert measured(x, y, "fid").raw == pytest.approx(expected, rel=1e-5, abs=0)


def test_fid_is_narrow_between_equal_rows_of_very_unequal_spreads(rng):
    """The map between them is the identity, so every row scores 0 and only the bias is left."""
    x = rng.normal(size=(800, 100)) / np.arange(1, 101) ** 2
    x = x @ np.linalg.qr(rng.normal(size=(100, 100)))[0]
    assert measured(x, x, "fid").interval[1] < 0.1


def test_fid_with_fewer_rows_than_features_is_finite_and_wide(rng):
    x, y = rng.normal(size=(2, 30, 200))
    a, b = (v - v.mean(axis=0) for v in (x, y))
    spread = (np.sum(a**2) + np.sum(b**2) - 2 * np.linalg.norm(a @ b.T, "nuc")) / 29
    estimate = measured(x, y, "fid")
    assert estimate.raw == pytest.approx(np.sum((x.mean(0) - y.mean(0)) ** 2) + spread)
    assert estimate.interval[0] == 0
    assert 100 < estimate.interval[1] < np.inf


def test_swapped_weighted_values_are_no_distance_apart():
    estimate = measured([9, 1], [1, 9], "w1", real_weights=[0.25, 0.75], syn_weights=[0.75, 0.25])
    assert estimate.raw == 0
    assert "at least 4" in estimate.problem


def test_nearly_equal_single_precision_histograms(rng):
    p = rng.dirichlet(np.ones(15)).astype(np.float32)
    q = p + np.float32(1e-5) * np.resize(np.float32([1, -1]), 15)
    cells = np.arange(15)
    assert 0 <= measured(cells, cells, "js", real_weights=p, syn_weights=q).raw < 1e-6
    assert 0 <= measured(p, q, "js").raw < np.log(2)


def test_a_wide_table_lists_the_pairs_of_its_worst_columns_and_judges_all(monkeypatch):
    rng = np.random.default_rng(0)
    x, y = (pl.DataFrame(rng.integers(3, size=(600, 8)), list("abcdefgh")) for _ in range(2))
    y = y.with_columns(h=pl.col("c"))
    whole = measured(x, y, "tv")
    monkeypatch.setattr("synthgate.metrics.exact._PAIRED_COLUMNS", 3)
    monkeypatch.setattr("synthgate.metrics.exact._SUMS_PER_PASS", 1)
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 2)
    cut = measured(x, y, "tv")
    assert (cut.interval, cut.worst) == (whole.interval, "c × h")
    assert [len(cut.parts[kind]) for kind in ("columns", "pairs")] == [8, 3]
    assert cut.parts["pairs"]["c × h"].interval == whole.parts["pairs"]["c × h"].interval
