import numpy as np
import polars as pl
import pytest

from synthgate.generators.copula.pair_fit import GROUPS, divergence_of
from tests.generators.fitted import fit

ROWS = 6000


def correlated(rho):
    rng = np.random.default_rng(0)
    x, y = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], ROWS).T
    return pl.DataFrame({"x": x, "y": np.exp(y)})


@pytest.mark.parametrize("divergence", ["kl", "js", "w1", "mmd"])
@pytest.mark.parametrize("rho", [-0.95, 0.4])
def test_every_divergence_recovers_the_correlation(divergence, rho):
    model = fit(correlated(rho), generator={"divergence": divergence})
    assert model.objective.divergence == divergence
    assert model.generator.latent.correlation[0, 1] == pytest.approx(rho, abs=0.05 * (1.1 - rho**2))


def test_divergences_between_two_points_match_their_closed_forms():
    real, model = np.zeros((2, GROUPS, GROUPS))
    real[0, 0] = model[3, 0] = 1
    assert divergence_of("js", real, model) == pytest.approx(np.log(2), abs=1e-5)
    assert divergence_of("mmd", real, model) == pytest.approx(2 - 2 * np.exp(-9 / 8))
    assert divergence_of("w1", real, model) == pytest.approx(3 / (2 * GROUPS - 2))
    assert divergence_of("kl", real, (real + 3 * model) / 4) == pytest.approx(np.log(4), abs=1e-5)


def test_nulls_at_random_do_not_weaken_a_correlation():
    table = correlated(0.8).with_columns(pl.when(pl.int_range(ROWS) % 3 > 0).then("x"))
    rows = fit(table).sample(20_000, seed=0).drop_nulls()
    assert np.corrcoef(rows["x"], rows["y"].log())[0, 1] == pytest.approx(0.8, abs=0.03)


def test_nulls_that_depend_on_another_column_leave_the_values_distribution_alone():
    table = correlated(0.9).with_columns(pl.when(pl.col("y") < 1).then("x"))
    rows = fit(table).sample(20_000, seed=0)
    assert rows["x"].mean() == pytest.approx(table["x"].mean(), abs=0.03)
    assert rows["x"].is_null().mean() == pytest.approx(0.5, abs=0.02)


def test_a_condition_that_allows_null_and_values_keeps_their_ratio():
    table = correlated(0).with_columns(pl.when(pl.int_range(ROWS) % 5 > 0).then("x"))
    rows = fit(table).sample(4000, 0, "x is null or x > 0")
    assert rows["x"].is_null().mean() == pytest.approx(0.2 / (0.2 + 0.4), abs=0.03)
