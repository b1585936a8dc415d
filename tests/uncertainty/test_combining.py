"""Components joined into a budget, budgets from stated inputs, and modalities."""

import json
import math

import numpy as np
import pytest
from scipy import stats

from synthgate.errors import InputError
from synthgate.uncertainty.combining import median_of_means, with_component
from synthgate.uncertainty.estimate import COMPONENTS, Component, ErrorBudget, Estimate
from synthgate.uncertainty.manifest import REMEDIES, emit_uncertainty_manifest
from synthgate.uncertainty.stated_budget import propagate_uncertainty_synth
from synthgate.uncertainty.weights import weighted_mean

approx = pytest.approx
Z = stats.norm.ppf(0.975)


def bracketed(centre, bias, u, **rest):
    budget = ErrorBudget(sampling=Component("analytic", u), eval=Component("analytic", bias))
    reach = bias + Z * u
    return Estimate.between(centre - reach, centre + reach, raw=centre, err_budget=budget, **rest)


def test_a_new_source_joins_the_random_part_and_leaves_the_bias_added():
    e = with_component(bracketed(100, 10, 3), "model", Component("posterior", 4.0))
    assert (e.value, e.raw, e.interval[1]) == approx((100, 100, 110 + Z * 5))
    assert (e.u, e.k, e.U) == approx((math.hypot(10, 5), Z, Z * math.hypot(10, 5)))


@pytest.mark.parametrize(
    ("low", "high", "value", "U"),
    [
        (0.5 - Z / 100, 0.5 + Z / 100, 0.5, Z / 100),
        (0.002 - Z / 100, 0.002 + Z / 100, 0.002, Z / 100),
        (0.998 - Z / 100, 0.998 + Z / 100, 0.998, Z / 100),
        (0.4, 0.6, 0.5, 0.1),
    ],
    ids=["plain", "cut below", "cut above", "with a bias"],
)
def test_k_follows_from_the_coverage_whatever_the_ends(low, high, value, U):
    budget = ErrorBudget(dp=Component("analytic", 0.01))
    e = Estimate.between(low, high, raw=value, err_budget=budget, domain=(0, 1))
    assert (e.value, e.k, e.U, e.u) == approx((value, Z, U, U / Z))
    assert e.interval == approx((max(value - U, 0), min(value + U, 1)))
    block = emit_uncertainty_manifest(e)
    assert block["u_c"] ** 2 == approx(0.01**2 + 2 * block["covariance"])


def test_covariance_and_domain_are_honoured():
    source = Component("posterior", 4.0)
    e = with_component(bracketed(8, 0, 3, domain=(0, math.inf)), "model", source, covariance=12)
    assert e.interval == approx((0, 8 + Z * 7))


def test_a_source_that_cannot_be_measured_voids_the_estimate():
    assert with_component(bracketed(1, 0, 1), "env", Component("analytic", math.nan)).problem


def report(**changes):
    metric = {
        "g": lambda theta: theta[0] * theta[1],
        "variance": 8.0,
        "weights": [1, 1],
        "J_x": [1, -1],
        "J_T": 2,
        "J_c": [1, 1],
        "u_eval": 0.5,
    }
    return {
        "hat_theta": [30, 40],
        "Sigma_theta": np.eye(2) / 100,
        "metrics_raw": {"m": metric},
        "dp_config": {"sigma_dp": [3, 4]},
        "align_info": {"u_jitter": 1, "delta_form": 3},
        "env_cov": [[1, 0.5], [0.5, 1]],
    } | changes


EXPECTED = {"model": 5, "sampling": 2, "dp": 5, "align": 4, "eval": 0.5, "env": math.sqrt(3)}


def test_each_component_follows_its_equation():
    e = propagate_uncertainty_synth(report())["m"]
    assert {name: part.value for name, part in e.err_budget.items()} == approx(EXPECTED)
    assert (e.value, e.U, e.n_eff) == approx((1200, Z * math.hypot(*EXPECTED.values()), 2))


def test_correlated_components_add_their_covariance():
    e = propagate_uncertainty_synth(report(correlations={("dp", "model"): 0.4}))["m"]
    assert e.u**2 == approx(math.hypot(*EXPECTED.values()) ** 2 + 2 * 0.4 * 25)


def test_a_measured_estimate_keeps_its_own_components():
    metrics = {"m": {"value": bracketed(100, 10, 3), "J_c": 2}}
    e = propagate_uncertainty_synth({"metrics_raw": metrics, "env_cov": 4})["m"]
    assert (e.err_budget.env.value, e.interval[1]) == approx((4, 110 + Z * 5))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env_cov": [[1, 2], [2, 1]]}, "env_cov is not positive semi-definite"),
        ({"Sigma_theta": [[1, 0], [0, np.nan]]}, r"Sigma_theta\[1, 1\] is NaN"),
        ({"metrics_raw": {"m": 0.1}}, "needs J_theta"),
        ({"dp_config": {}}, "needs Sigma_dp"),
        ({"env_covv": 1}, "Did you mean 'env_cov'"),
        ({"correlations": {("dp", "model"): 1.5}}, "semi-definite"),
        ({"correlations": {("dp", "dp"): 0.5}}, "not a pair"),
    ],
)
def test_bad_reports_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        propagate_uncertainty_synth(report(**changes))


def test_the_manifest_names_every_component_and_the_remedy():
    blocks = emit_uncertainty_manifest({"m": bracketed(1, 0.1, 2), "bad": Estimate.invalid("no")})
    block = json.loads(json.dumps(blocks, allow_nan=False))["m"]
    assert tuple(block["err_budget"]) == COMPONENTS == tuple(REMEDIES)
    assert block["err_budget"]["dp"] == {"reason": "no privacy noise was added"}
    assert (block["largest"], block["remedy"]) == ("sampling", REMEDIES["sampling"])
    assert block["U"] == approx(block["k"] * block["u_c"])


def test_one_broken_modality_does_not_move_the_median():
    values = {"table": 1.0, "text": 1.2, "image": 500.0}
    e = median_of_means({name: bracketed(value, 0, 0.1) for name, value in values.items()})
    assert (e.value, e.details["u_agg"]) == approx((1.2, 0.1))
    assert e.parts["modalities"]["image"].value == approx(500)
    assert median_of_means(e.parts["modalities"], groups=1).value == approx(502.2 / 3)
    assert median_of_means({"a": e, "b": Estimate.invalid("failed")}).problem == "b: failed"


@pytest.mark.parametrize("shared", [0, 1])
def test_the_aggregate_is_covered_however_modalities_are_correlated(shared):
    rng, held = np.random.default_rng(0), []
    for _ in range(200):
        noise = shared * rng.normal(size=100) + (1 - shared) * rng.normal(size=(5, 100))
        scores = noise + np.array([0, 0, 0.1, 0.3, 5])[:, None]
        low, high = median_of_means(dict(enumerate(map(weighted_mean, scores)))).interval
        held.append(low <= 0.1 <= high)
    assert np.mean(held) >= 0.95
