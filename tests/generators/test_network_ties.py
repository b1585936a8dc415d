"""The network's skip connections and its balanced draws, on small tables."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from synthgate.codec.cells import LevelCells
from synthgate.generators.autoregressive.network import Network
from synthgate.generators.autoregressive.ties import TiePrior, Ties
from tests.generators.test_autoregressive import drawn, fitted

ROWS = 2000
CAUSES = ["a", "b", "skewed", "flag"]


@pytest.fixture(scope="module")
def real():
    rng = np.random.default_rng(0)
    a, b, c, d = rng.normal(size=(4, ROWS))
    causes = np.array([a, a + b, np.exp(c / 2), d > 1])
    rare = rng.random(ROWS) < 0.025
    columns = {f"noise{index}": rng.normal(size=ROWS) for index in range(5)}
    columns |= dict(zip(CAUSES, causes, strict=True))
    columns["y"] = [0.3, 0.2, 0.4, 0.6] @ causes + rng.normal(size=ROWS)
    columns["designer"] = rare
    columns["animator"] = rng.random(ROWS) < np.where(rare, 0.3, 0.02)
    columns["amount"] = rng.lognormal(3, 1, ROWS) * np.where(rare, 15, 1)
    return pl.DataFrame(columns)


@pytest.fixture(scope="module")
def generator(real):
    return fitted(real)


def regression(frame):
    """The slopes of y, and their standard errors."""
    x, y = np.c_[frame[CAUSES].to_numpy(), np.ones(frame.height)], frame["y"].to_numpy()
    slopes = np.linalg.lstsq(x, y)[0]
    return slopes[:-1], np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * np.var(y - x @ slopes))[:-1]


def test_slopes_are_not_shrunk(real, generator):
    ratios = regression(drawn(generator))[0] / regression(real)[0]
    assert ratios == pytest.approx(np.ones(4), abs=0.12)
    assert ratios.mean() == pytest.approx(1, abs=0.05)


def test_rare_outcomes_keep_their_ties(real, generator):
    ours, theirs = (frame.filter("designer") for frame in (drawn(generator), real))
    assert ours["animator"].mean() == pytest.approx(theirs["animator"].mean(), abs=0.06)
    assert ours["amount"].median() == pytest.approx(theirs["amount"].median(), rel=0.35)


def test_chance_correlations_are_not_copied(real, generator):
    pairs = np.triu(np.ones((5, real.width), bool), 1)
    ours, theirs = (np.corrcoef(f.to_numpy().T)[:5][pairs] for f in (drawn(generator), real))
    assert ours @ theirs / (theirs @ theirs) < 0.7


def test_replicates_spread_a_slope_by_at_least_its_standard_error(real, generator):
    replicates = generator.replicates(30, np.random.default_rng(0))
    spreads = np.std([regression(drawn(each, 4096))[0] for each in replicates], axis=0)
    assert 1 < np.mean(spreads / regression(real)[1]) < 1.7


def test_a_level_of_few_rows_has_no_feature_and_a_wide_table_has_fewer():
    cells, shares = (
        LevelCells.of(tuple("abcdef"), False),
        np.array([9, 10, 81, 100, 300, 500]) / 1e3,
    )
    assert Ties.between([cells], [shares], 1000).features[0].argmax(axis=1).tolist() == [
        5,
        4,
        3,
        2,
        1,
    ]
    assert Ties.between([cells] * 200, [shares] * 200, 1000).weights.shape == (800, 800)


def test_repeated_rows_of_a_unit_do_not_make_a_chance_correlation_clear():
    rng = np.random.default_rng(0)
    codes = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [27, 23, 23, 27], axis=1).repeat(100, axis=1)
    ties = Ties.between([LevelCells.of(("a", "b"), False)] * 2, [np.full(2, 0.5)] * 2, 10_000)
    assert TiePrior.of(ties, codes, 100, rng).pulls[1, 0] > 0.99
    assert TiePrior.of(ties, codes, 10_000, rng).pulls[1, 0] < 0.01


def coins(parts):
    """Independent parts, each 1 with a chance of 0.3."""
    cells, biases = np.zeros((2 * parts, 1), np.float32), np.log(np.float32([0.7, 0.3] * parts))
    ties = Ties([np.zeros((1, 2), np.float32)] * parts, np.zeros((parts, parts), np.float32))
    return Network([2] * parts, cells, cells[:parts], cells, biases, [], ties)


@pytest.mark.parametrize(
    ("features", "weights", "message"),
    [
        ([np.ones((1, 2))] * 2, np.zeros((3, 3)), "match the features"),
        ([np.ones((1, 3))] * 2, np.zeros((2, 2)), "match the cells"),
        ([np.full((1, 2), 1e9)] * 2, np.zeros((2, 2)), "out of range"),
    ],
)
def test_damaged_ties_are_refused(features, weights, message):
    with pytest.raises(ValueError, match=message):
        replace(coins(2), ties=Ties(features, weights))


@pytest.mark.parametrize("rows", [1, 3, 7])
def test_each_row_of_a_balanced_draw_has_the_models_distribution(rows):
    network, rng = coins(5), np.random.default_rng(0)
    ones = [network.draw(rows, rng)[:, 0].sum() for _ in range(1500)]
    # The binomial's mean and variance.
    assert (np.mean(ones), np.var(ones)) == pytest.approx((1.5, 1.05), abs=0.12)


def test_a_balanced_draw_has_less_chance_correlation_than_independent_rows():
    correlations = np.corrcoef(coins(20).draw(1600, np.random.default_rng(0)))
    assert correlations[np.triu_indices(20, 1)].std() < 0.5 / np.sqrt(1600)
