import numpy as np
import polars as pl
import pytest
from scipy import stats

from synthgate.errors import InputError
from synthgate.uncertainty.posterior import posterior_pushforward
from synthgate.uncertainty.propagation import propagate_uncertainty

approx = pytest.approx


@pytest.mark.parametrize(
    "posterior",
    [
        stats.norm(0, 0.5),
        stats.Normal(mu=0, sigma=0.5),
        lambda S, rng: rng.normal(0, 0.5, S),
        np.random.default_rng(1).normal(0, 0.5, 50_000),
    ],
)
def test_a_normal_posterior_pushed_through_exp_is_lognormal(posterior):
    e, truth = posterior_pushforward(posterior, np.exp), stats.lognorm(0.5)
    assert (e.value, e.u) == approx((truth.mean(), truth.std()), rel=0.04)
    assert e.CI == e.interval == approx(truth.interval(0.95), rel=0.04)
    assert e.value + e.U == approx(e.interval[1])
    assert e.k * e.u == approx(e.U)
    assert (e.method, e.details["S"], e.err_budget.model.value) == ("posterior", 10_000, e.u)
    assert e == posterior_pushforward(posterior, np.exp)


def test_joint_draws_keep_their_correlation():
    joint = stats.multivariate_normal([1, 2], [[1, 0.9], [0.9, 1]])
    draws = joint.rvs(5_000, random_state=0)
    for given in (joint, pl.DataFrame(draws)):
        e = propagate_uncertainty(given, "bayes", g=lambda v: v[1] - v[0], S=5_000)
        assert (e.value, e.u) == approx((1, 0.2**0.5), rel=0.03)


def test_a_formula_that_writes_to_its_argument_leaves_the_draws_alone():
    draws = np.arange(10.0)
    posterior_pushforward(draws, lambda v: np.add(v, 1, out=v))
    assert draws.tolist() == list(range(10))


@pytest.mark.parametrize(
    ("draws", "message"),
    [([1.0, np.nan], r"draws\[1\] is NaN"), ([1.0], "One draw"), ([1, -1], "on 1 of 2 draws")],
)
def test_bad_draws_are_named(draws, message):
    with pytest.raises(InputError, match=message):
        posterior_pushforward(draws, np.sqrt)
