"""The examples of the GUM (JCGM 100:2008) and JCGM 101:2008, and awkward scales."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from synthgate.errors import InputError
from synthgate.uncertainty.propagation import propagate_uncertainty

approx = pytest.approx


def end_gauge(v):
    ls, d0, d1, d2, alpha, d_alpha, theta, cycle, d_theta = v
    return ls + d0 + d1 + d2 - ls * (d_alpha * (theta + cycle) + alpha * d_theta)


def test_gum_h1_end_gauge():
    root3 = math.sqrt(3)
    e = propagate_uncertainty(
        [50_000_623, 215, 0, 0, 11.5e-6, 0, -0.1, 0, 0],
        "delta",
        g=end_gauge,
        u=[25, 5.8, 3.9, 6.7, 2e-6 / root3, 1e-6 / root3, 0.2, 0.5 / math.sqrt(2), 0.05 / root3],
        dof=[18, 24, 5, 8, math.inf, 50, math.inf, math.inf, 2],
        coverage=0.99,
    )
    assert (e.method, e.value) == ("analytic", 50_000_838)
    assert (round(e.u, 4), round(e.details["dof"], 2), round(e.U, 2)) == (31.6639, 16.75, 92.48)
    assert e.k == approx(stats.t.ppf(0.995, 16))


READINGS = np.column_stack(
    [
        [5.007, 4.994, 5.005, 4.990, 4.999],
        np.array([19.663, 19.639, 19.640, 19.685, 19.678]) / 1000,
        [1.0456, 1.0438, 1.0468, 1.0428, 1.0433],
    ]
)


@pytest.mark.parametrize(
    ("g", "value", "u"),
    [
        (lambda v: v[0] * math.cos(v[2]) / v[1], 127.7322, 0.07107),
        (lambda v: v[0] * math.sin(v[2]) / v[1], 219.8465, 0.29558),
        (lambda v: v[0] / v[1], 254.2597, 0.23634),
    ],
)
def test_gum_h2_impedance(g, value, u):
    stated = propagate_uncertainty(READINGS.mean(0), "delta", g=g, cov=np.cov(READINGS.T) / 5)
    observed = propagate_uncertainty(pd.DataFrame(READINGS), "analytic", g=g)
    for e in (stated, observed):
        assert (round(e.value, 4), round(e.u, 5)) == (value, u)
    assert observed.k == approx(stats.t.ppf(0.975, 4))


def test_jcgm_101_comparison_loss_is_propagated_by_monte_carlo(caplog):
    e = propagate_uncertainty([0, 0], "delta", g=lambda v: v @ v, cov=np.eye(2) * 0.005**2)
    assert (e.method, e.raw, e.details["linearisation"]) == ("posterior", 0, "failed")
    assert (e.value, e.u) == approx((5e-5, 5e-5), rel=0.01)
    assert e.interval == approx(stats.expon(scale=5e-5).ppf([0.025, 0.975]), rel=0.05)
    assert "Monte Carlo" in caplog.text


@pytest.mark.parametrize(
    ("g", "x", "u", "true_u"),
    [
        (lambda v: v[0] * v[1], [0, 0], [2, 3], 6),
        (lambda v: v[0] ** 3, [0], [1], math.sqrt(15)),
        (lambda v: abs(v[0]), [0], [1], math.sqrt(1 - 2 / math.pi)),
        (lambda v: v[0] > 0.5, [0], [1], math.sqrt(stats.norm.sf(0.5) * stats.norm.cdf(0.5))),
        (lambda v: v[0] > 0, [0], [1], 0.5),
        (np.exp, [0], [0.6], stats.lognorm(0.6).std()),
    ],
)
def test_other_failures_of_the_tangent_are_noticed(g, x, u, true_u):
    assert propagate_uncertainty(x, g=g, u=u, S=20_000).u == approx(true_u, rel=0.06)


def test_an_exact_input_adds_nothing():
    assert propagate_uncertainty([1, 2], g=sum, cov=np.diag([0.09, 0])).u == approx(0.3)


@pytest.mark.parametrize("x", [[0, 0, 0], [1, 1, 5], [1, 0, 5], [3e-20, 1e-20, 1e9], [2, 1, 0]])
def test_tiny_correlated_inputs_beside_a_huge_unused_one(x):
    cov = np.array([[1e-40, 0.99e-40, 0], [0.99e-40, 1e-40, 0], [0, 0, 1e12]])
    e = propagate_uncertainty(x, "delta", g=lambda v: v[0] - v[1], cov=cov)
    assert e.method == "analytic"
    assert e.u == approx(math.sqrt(0.02) * 1e-20, rel=1e-4, abs=0)


def test_a_large_input_is_differentiated_on_the_scale_of_its_uncertainty():
    e = propagate_uncertainty([1.8e9], g=lambda v: math.sin(v[0]), u=1e-3)
    assert e.u == approx(abs(math.cos(1.8e9)) * 1e-3, rel=1e-3)


def test_perfectly_correlated_errors_cancel():
    e = propagate_uncertainty([3, 1], g=lambda v: v[0] - v[1], cov=np.ones((2, 2)))
    assert (e.method, e.u) == ("analytic", approx(0, abs=1e-7))


def test_estimates_feed_a_further_formula():
    side = propagate_uncertainty(2.0, u=0.01)
    area = propagate_uncertainty([side, side], g=np.prod, component="env")
    assert area.err_budget.env.value == approx(0.02 * math.sqrt(2))


def test_units_are_checked_and_the_result_converted():
    e = propagate_uncertainty(
        [5, 20], g=lambda v: v[0] / v[1], u=[0.1, 0], units=["V", "mA"], unit="ohm"
    )
    assert (e.value, e.u, e.unit) == (approx(250), approx(5), "ohm")
    assert e.details["conversion"]["scale"] == approx(1000)
    with pytest.raises(InputError, match="dimensions"):
        propagate_uncertainty([1, 2], g=sum, u=1, units=["m", "s"])
    with pytest.raises(InputError, match="mixes scales"):
        propagate_uncertainty([1, 0], g=sum, u=1, units=["m", "cm"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": [[1, 2, 0], [2, 1, 0], [0, 0, 1]]}, r"semi-definite: \[0, 1\].*correlation of 2"),
        ({"cov": [[1e-40, 2e-40, 0], [2e-40, 1e-40, 0], [0, 0, 1e12]]}, "semi-definite"),
        ({"cov": np.eye(3) * 1.9 - 0.9}, "semi-definite.*eigenvalue -0.8"),
        ({"cov": np.diag([1, -1, 1])}, r"variance \[1, 1\] is -1"),
        ({"cov": [[0, 1, 0], [1, 1, 0], [0, 0, 1]]}, "semi-definite"),
        ({"cov": [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]]}, "not symmetric"),
        ({"cov": np.diag([1, 1, np.nan])}, r"cov\[2, 2\] is NaN"),
        ({"cov": np.eye(2)}, "3 × 3"),
        ({"u": [1, -1, 1]}, r"u\[1\] is -1"),
        ({"u": 1, "x": [1, np.nan, 3]}, r"x\[1\] is NaN"),
        ({"u": 1, "dof": 0}, "at least 1"),
        ({"u": 1, "coverage": 95}, "between 0 and 1"),
        ({"u": 1, "g": lambda v: v}, "returned 3 numbers"),
        ({"u": 1, "g": lambda v: math.log(v[0]), "S": 1000}, "inside its domain"),
        ({"u": 1, "g": lambda v: math.log(-v[0])}, "finite number there"),
        ({"u": 1, "g": None}, "give g"),
        ({"u": 1, "weights": [1, 1, 1]}, "applies to method 'bootstrap'"),
        ({"method": "bayse"}, "Did you mean 'bayes'"),
        ({}, "needs cov or u"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        propagate_uncertainty(**{"x": [1, 2, 3], "g": sum} | options)
