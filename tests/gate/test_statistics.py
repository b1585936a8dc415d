"""The private gate's statistics against slow obvious versions, and their stated sensitivities."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.stats import wasserstein_distance
from sklearn.metrics.pairwise import rbf_kernel

from synthgate.data.binning import POOLED
from synthgate.gate.statistics import ColumnTV, KernelMMD, PairTV, ScaledW1, Uncovered
from synthgate.metrics.embedding import Embedding
from tests.support import people, shuffled

STATISTICS = {
    "tv": ColumnTV,
    "pair_tv": lambda reference: PairTV(reference, 8),
    "w1": lambda reference: ScaledW1(reference["height", "pay"], 50_000),
    "covg": Uncovered,
    "mmd": lambda reference: KernelMMD(reference, np.random.default_rng(0)),
}


def total_variation(real, synthetic):
    first, second = Counter(real.iter_rows()), Counter(synthetic.iter_rows())
    return sum(abs(first[k] / len(real) - second[k] / len(synthetic)) for k in first | second) / 2


def test_tv_of_columns_and_pairs_matches_counting_by_hand():
    synthetic = people(500, 1)["sex", "grade"]
    real = people(300, 2)["sex", "grade"].with_columns(pl.col("grade").replace("senior", None))
    worst = max(total_variation(real[[name]], synthetic[[name]]) for name in real.columns)
    assert ColumnTV(synthetic).distance(real) == pytest.approx(worst)
    assert PairTV(synthetic, 8).distance(real) == pytest.approx(total_variation(real, synthetic))


def test_w1_matches_scipy_within_its_grid():
    synthetic, real = people(900, 1)[["pay"]], people(400, 2)[["pay"]] * 1.1
    statistic = ScaledW1(synthetic, 400)
    expected = wasserstein_distance(real["pay"], synthetic["pay"]) / synthetic["pay"].std(ddof=0)
    assert statistic.distance(real) == pytest.approx(expected, abs=statistic.rounding)


def test_w1_is_not_diluted_by_nulls_when_enough_cells_are_filled():
    rng = np.random.default_rng(0)

    def sparse(shift):
        values = np.where(rng.random(100_000) < 0.05, rng.normal(shift, 1, 100_000), np.nan)
        return pl.DataFrame({"dose": values}, nan_to_null=True)

    assert ScaledW1(sparse(0), 100_000).distance(sparse(1)) == pytest.approx(1, abs=0.1)


def test_a_constant_synthetic_column_is_far_from_real_values_on_either_side():
    statistic = ScaledW1(pl.DataFrame({"x": [7.0] * 50}), 100)
    assert statistic.distance(pl.DataFrame({"x": [7.0] * 9})) == 0
    assert statistic.distance(pl.DataFrame({"x": [6.0, 7.0]})) == pytest.approx(2.5)


def test_pooled_levels_missing_nulls_and_values_out_of_range_are_uncovered():
    synthetic = pl.DataFrame({"job": ["a", POOLED], "x": [0.0, 9.0]})
    real = pl.DataFrame({"job": ["a", "rare", POOLED, None], "x": [0.0, 9.0, -1.0, 10.0]})
    assert Uncovered(synthetic).tally(real).tolist() == [3, 2]


def test_mmd_is_near_that_of_the_exact_gaussian_kernel():
    real, synthetic = people(1_500, 1), shuffled(people(1_500, 2))
    statistic = KernelMMD(synthetic, np.random.default_rng(0))
    x, y = (Embedding.of(synthetic).vectors(frame) for frame in (real, synthetic))
    gamma = 1 / (2 * statistic.details["bandwidth"] ** 2)
    means = [rbf_kernel(a, b, gamma=gamma).mean() for a, b in ((x, x), (y, y), (x, y))]
    assert statistic.distance(real) == pytest.approx(np.sqrt(np.dot(means, [1, 1, -2])), rel=0.15)


@pytest.mark.parametrize("name", STATISTICS)
def test_no_added_row_moves_a_score_by_more_than_its_sensitivity(name):
    rng = np.random.default_rng(0)
    mostly_null = pl.when(pl.col("grade") == "senior").then("pay")
    statistic = STATISTICS[name](people(400, 1).with_columns(pay=mostly_null))
    largest = 0.0
    for trial in range(40):
        row = {
            "sex": rng.choice(["F", "unseen", None]),
            "height": rng.choice([1.7, -1e300, np.inf, None]),
            "grade": rng.choice(["senior", "unseen"]),
            "pay": rng.choice([60_000, 0, 2**62, None]),
        }
        real = people(int(rng.integers(0, 60)), trial)
        extra = pl.DataFrame([row], schema=real.schema)
        before, after = (statistic.tally(frame) for frame in (real, pl.concat([real, extra])))
        assert np.allclose(after, before + statistic.tally(extra), atol=1e-4)
        largest = max(largest, np.abs(statistic.scores(after) - statistic.scores(before)).max())
        if name == "mmd":
            assert (
                abs(statistic.spread(after) - statistic.spread(before)) <= statistic.sensitivity**2
            )
    assert 0.4 * statistic.sensitivity < largest <= statistic.sensitivity + 1e-9
