"""The gated metrics against slow obvious versions, and their stated sensitivities."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.stats import wasserstein_distance
from sklearn.metrics.pairwise import rbf_kernel

from synthgate.data.binning import POOLED
from synthgate.metrics.definition import gated_metric
from synthgate.metrics.embedding import Embedding
from synthgate.metrics.noisy import Group, GroupSums, Scorer
from synthgate.metrics.reference import Reference
from synthgate.metrics.request import Request
from synthgate.spec import Spec
from synthgate.spec.policy import GATED_METRICS
from tests.support import people, shuffled


def scorer(name, synthetic, rows=50_000, noise=0.001):
    reference = Reference(synthetic, Request(Spec(), 0), rows=rows, noise=noise)
    return Scorer(Group(rows), gated_metric(name).statistics(reference), reference)


def total_variation(real, synthetic):
    first, second = Counter(real.iter_rows()), Counter(synthetic.iter_rows())
    return sum(abs(first[k] / len(real) - second[k] / len(synthetic)) for k in first | second) / 2


def test_tv_of_columns_and_pairs_matches_counting_by_hand():
    synthetic = people(500, 1)["sex", "grade"]
    real = people(300, 2)["sex", "grade"].with_columns(pl.col("grade").replace("senior", None))
    worst = max(total_variation(real[[name]], synthetic[[name]]) for name in real.columns)
    assert scorer("tv", synthetic).distance(real) == pytest.approx(worst)
    assert scorer("pair_tv", synthetic).distance(real) == pytest.approx(
        total_variation(real, synthetic)
    )


def test_w1_matches_scipy_within_its_grid():
    synthetic, real = people(900, 1)[["pay"]], people(400, 2)[["pay"]] * 1.1
    statistic = scorer("w1", synthetic, 400)
    expected = wasserstein_distance(real["pay"], synthetic["pay"]) / synthetic["pay"].std(ddof=0)
    assert statistic.distance(real) == pytest.approx(expected, abs=0.005)


def test_w1_is_not_diluted_by_nulls_when_enough_cells_are_filled():
    rng = np.random.default_rng(0)

    def sparse(shift):
        values = np.where(rng.random(100_000) < 0.05, rng.normal(shift, 1, 100_000), np.nan)
        return pl.DataFrame({"dose": values}, nan_to_null=True)

    assert scorer("w1", sparse(0), 100_000).distance(sparse(1)) == pytest.approx(1, abs=0.1)


def test_a_constant_synthetic_column_is_far_from_real_values_on_either_side():
    statistic = scorer("w1", pl.DataFrame({"x": [7.0] * 50}), 100)
    assert statistic.distance(pl.DataFrame({"x": [7.0] * 9})) == 0
    assert statistic.distance(pl.DataFrame({"x": [6.0, 7.0]})) == pytest.approx(2.5)


def test_pooled_levels_missing_nulls_and_values_out_of_range_are_uncovered():
    synthetic = pl.DataFrame({"job": ["a", POOLED], "x": [0.0, 9.0]})
    real = pl.DataFrame({"job": ["a", "rare", POOLED, None], "x": [0.0, 9.0, -1.0, 10.0]})
    covg = scorer("covg", synthetic)
    assert covg.scores(covg.sums(real)).tolist() == [3, 2]


def test_mmd_is_near_that_of_the_exact_gaussian_kernel():
    real, synthetic = people(1_500, 1), shuffled(people(1_500, 2))
    statistic = scorer("mmd", synthetic)
    x, y = (Embedding.of(statistic.reference).vectors(frame) for frame in (real, synthetic))
    gamma = 1 / (2 * statistic.statistics[0].bandwidth ** 2)
    means = [rbf_kernel(a, b, gamma=gamma).mean() for a, b in ((x, x), (y, y), (x, y))]
    assert statistic.distance(real) == pytest.approx(np.sqrt(np.dot(means, [1, 1, -2])), rel=0.15)


def test_a_gap_in_the_synthetic_values_is_uncovered():
    synthetic, real = (pl.DataFrame({"x": np.random.default_rng(n).random(5_000)}) for n in (1, 2))
    holed = synthetic.filter(~pl.col("x").is_between(0.41, 0.56))
    assert scorer("covg", synthetic).distance(real) < 0.002
    assert scorer("covg", holed).distance(real) == pytest.approx(0.15, abs=0.015)


@pytest.mark.parametrize("noise", [1e-3, 1e-6])
@pytest.mark.parametrize("name", GATED_METRICS)
def test_no_added_row_moves_a_score_by_more_than_its_sensitivity(name, noise):
    rng = np.random.default_rng(0)
    mostly_null = pl.when(pl.col("grade") == "senior").then("pay")
    scoring = scorer(name, people(400, 1).with_columns(pay=mostly_null), noise=noise)
    largest, first = 0.0, scoring.statistics[0]
    for trial in range(40):
        row = {
            "sex": rng.choice(["F", "unseen", None]),
            "height": rng.choice([1.7, -1e300, np.inf, None]),
            "grade": rng.choice(["senior", "unseen"]),
            "pay": rng.choice([60_000, 0, 2**62, None]),
        }
        real = people(int(rng.integers(0, 60)), trial)
        extra = pl.DataFrame([row], schema=real.schema)
        before, after = (GroupSums.of(scoring, rows) for rows in (real, pl.concat([real, extra])))
        scores = [scoring.scores(each.sums) for each in (before, after)]
        merged = before + GroupSums.of(scoring, extra)
        assert np.allclose(scoring.scores(merged.sums), scores[1], atol=1e-4)
        largest = max(largest, np.abs(scores[1] - scores[0]).max())
        if name == "mmd":
            spreads = [np.linalg.eigvalsh(each.checks[0])[-1] for each in (before, after)]
            assert abs(spreads[1] - spreads[0]) <= first.sensitivity(first.centre) ** 2
        if name == "w1":
            moves = np.abs(np.subtract(after.checks, before.checks))
            assert (moves <= np.array([5, *[first.clip**2] * 3]) + 1e-9).all()
    assert 0.4 * scoring.sensitivity < largest <= scoring.sensitivity + 1e-9
