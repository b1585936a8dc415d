import numpy as np
import pytest
from scipy import stats

from synthgate.disclosure.neighbours import FAR, nearest_two, nearest_without
from synthgate.disclosure.risk import Rate, advantage

LIMITS, WEIGHTS = np.int16([300, 300, 1, 300, 1]), np.int16([1, 1, 300, 1, 300])


def codes(rows, seed):
    highest = np.where(LIMITS == 1, 4, 600)[:, None]
    return np.random.default_rng(seed).integers(0, highest, (5, rows)).astype(np.int16)


def gaps(queries, pool):
    """Shaped (columns, queries, pool)."""
    apart = np.abs(queries[:, :, None].astype(int) - pool[:, None, :])
    return np.minimum(apart, LIMITS[:, None, None]) * WEIGHTS[:, None, None]


@pytest.mark.parametrize("rows", [3, 1_024, 2_500])
def test_the_two_nearest_units_are_those_of_a_full_distance_matrix(rows, monkeypatch):
    monkeypatch.setattr("synthgate.disclosure.neighbours._QUERIES", 16)
    pool, units = codes(rows, 0), np.random.default_rng(0).permutation(rows) % 7
    queries, own = pool[:, :50].copy(), units[:50]
    distances = np.where(own[:, None] == units, FAR, gaps(queries, pool).sum(0))
    nearest, first, second = nearest_two(queries, own, pool, units, LIMITS, WEIGHTS)
    assert (nearest == distances.argmin(1)).all()
    assert (first == distances.min(1)).all()
    assert (second == np.where(units[nearest][:, None] == units, FAR, distances).min(1)).all()


def test_the_nearest_row_without_each_column_is_that_of_a_full_distance_matrix(monkeypatch):
    monkeypatch.setattr("synthgate.disclosure.neighbours._QUERIES", 16)
    queries, pool = codes(50, 1), codes(2_500, 2)
    each = gaps(queries, pool)
    nearest = nearest_without(queries, pool, LIMITS, WEIGHTS, np.arange(5))
    assert (nearest == (each.sum(0) - each).argmin(2)).all()


@pytest.mark.parametrize("successes", [0, 7, 2_500, 5_000])
def test_independent_rows_get_wilson_s_interval(successes):
    rate = Rate.of(np.arange(5_000) < successes, np.arange(5_000))
    wilson = stats.binomtest(successes, 5_000).proportion_ci(method="wilson")
    assert rate.ends() == pytest.approx(tuple(wilson), abs=1e-5)


@pytest.mark.parametrize("rows_each", [1, 6])
@pytest.mark.parametrize(("train", "holdout"), [(0.02, 0.005), (0.6, 0.5), (0.99, 0.1)])
def test_the_interval_holds_a_known_advantage(train, holdout, rows_each):
    rng = np.random.default_rng(0)

    def rate(chance, units):
        unit = np.repeat(np.arange(units), rows_each)
        return Rate.of((rng.random(units) < chance)[unit], unit)

    ends = np.array([advantage(rate(train, 800), rate(holdout, 200)).interval for _ in range(500)])
    assert np.mean((ends[:, 0] <= train - holdout) & (train - holdout <= ends[:, 1])) >= 0.93
