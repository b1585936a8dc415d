import math

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special, stats

from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.errors import InputError
from synthgate.privacy.accounting import (
    calibrate_noise,
    dp_accounting_and_variance,
    privacy_accounting,
)
from synthgate.privacy.curator import Account, Curator
from synthgate.privacy.zcdp import zcdp_budget, zcdp_epsilon


def gaussian_delta(sigma, epsilon):
    """The exact privacy curve of the Gaussian mechanism (Balle and Wang 2018)."""
    shift, spread = epsilon * sigma, 0.5 / sigma
    return special.ndtr(spread - shift) - math.exp(epsilon + special.log_ndtr(-spread - shift))


def exact_epsilon(p, q, delta):
    """The ε at which Σ max(p − e^ε·q, 0) falls to δ."""
    return optimize.brentq(lambda e: np.maximum(p - math.exp(e) * q, 0).sum() - delta, 0, 50)


def assert_just_above(bound, exact, slack):
    assert exact - 1e-10 <= bound <= exact + slack


def test_one_gaussian_has_its_closed_form_epsilon():
    result = privacy_accounting([{"sigma": 1.0}], "gaussian", delta=1e-5)
    assert result.eps_total == pytest.approx(4.3771780957, abs=1e-9)
    assert gaussian_delta(1.0, result.eps_total) <= 1e-5 == result.delta_total


def test_a_discrete_gaussian_costs_its_direct_sum_and_more_than_a_continuous_one():
    support = np.arange(-40, 41)
    weights = np.exp(-(support**2) / 2)
    exact = exact_epsilon(weights[1:] / weights.sum(), weights[:-1] / weights.sum(), 1e-5)
    result = privacy_accounting([{"sigma": 1}], "discrete_gaussian", delta=1e-5)
    assert exact == pytest.approx(4.430238, abs=1e-6)
    assert_just_above(result.eps_total, exact, 1e-5)


def test_dp_sgd_is_priced_by_each_accountant_and_the_least_is_named():
    step = {"sigma": 1.1, "sampling_rate": 256 / 60_000, "count": 14_063}
    result = privacy_accounting([step], "gaussian", delta=1e-5)
    # From dp-accounting's own accountants, with their default settings.
    assert result.bounds["pld"] == pytest.approx(2.381779, abs=1e-5)
    assert result.bounds["rdp"] == pytest.approx(2.596656, abs=1e-5)
    assert (result.accountant, result.eps_total) == ("pld", min(result.bounds.values()))
    assert result.parameters["interval"] == 1e-4


def test_a_step_listed_many_times_is_priced_once():
    step = {"sigma": 1.1, "sampling_rate": 0.01}
    assert privacy_accounting([step] * 1_000) == privacy_accounting([step | {"count": 1_000}])


def test_a_hundred_laplace_steps():
    result = privacy_accounting([{"epsilon": 0.1, "count": 100}], "laplace", delta=1e-6)
    assert result.eps_total == pytest.approx(4.692667, abs=1e-5)
    assert result.bounds["simple"] == 10


def test_any_pure_steps_cost_what_randomised_response_does():
    truth = special.expit(0.1)
    p, q = (stats.binom.pmf(np.arange(101), 100, chance) for chance in (truth, 1 - truth))
    exact = exact_epsilon(p, q, 1e-6)
    assert exact == pytest.approx(4.774568, abs=1e-6)
    assert_just_above(privacy_accounting([(0.1, 0)] * 100, delta=1e-6).eps_total, exact, 1e-5)


def test_exponential_mechanisms_compose_better_than_other_pure_steps():
    result = privacy_accounting([{"epsilon": 0.1, "count": 100}], "exponential", delta=1e-6)
    assert result.eps_total == pytest.approx(zcdp_epsilon(100 * 0.1**2 / 8, 1e-6))
    assert result.eps_total < result.bounds["pld"]


def test_plain_steps_are_summed_exactly_when_no_delta_is_given():
    result = privacy_accounting([(0.1, 1e-7), {"eps": 0.2, "delta": 2e-7}], accountant="simple")
    assert (result.eps_total, result.delta_total, result.accountant) == (0.3, 3e-7, "simple")


@pytest.mark.parametrize("accountant", ["simple", "zcdp", "rdp", "pld"])
@pytest.mark.parametrize("delta", [1e-3, 1e-9, 1e-20])
def test_no_accountant_understates_composed_gaussians(accountant, delta):
    steps = [{"sigma": 6, "sensitivity": 2, "count": 4}, {"sigma": 1.5}]
    epsilon = privacy_accounting(steps, delta=delta, accountant=accountant).eps_total
    assert gaussian_delta((4 / 9 + 1 / 2.25) ** -0.5, epsilon) <= delta


def test_mixed_steps_cost_more_than_either_kind_and_less_than_their_sum():
    noisy, pure = {"sigma": 5, "count": 10}, {"mechanism": "laplace", "scale": 4, "count": 8}
    both, *alone = (
        privacy_accounting(steps, "gaussian", delta=1e-6).eps_total
        for steps in ([noisy, pure], [noisy], [pure])
    )
    assert max(alone) < both < sum(alone)


@pytest.mark.parametrize(
    ("step", "delta"),
    [
        ({"sigma": 0.8, "sampling_rate": 0.3, "count": 800}, 1e-5),
        ({"sigma": 0.05, "sampling_rate": 0.3, "count": 10**9}, 1e-5),
        ({"sigma": 0.8, "sampling_rate": 0.3, "count": 800}, 1e-18),
    ],
)
def test_a_reckless_run_gets_a_large_finite_epsilon(step, delta):
    assert 50 < privacy_accounting([step], "gaussian", delta=delta).eps_total < math.inf


@pytest.mark.parametrize(
    ("steps", "options", "named"),
    [
        ([{"sigma": math.nan}], {}, "sigma"),
        ([{"sigma": 0}], {}, "sigma"),
        ([{"sigma": "1"}], {}, "sigma"),
        ([{"sigma": 1, "count": 1.5}], {}, "count"),
        ([{"sigma": 1, "count": -1}], {}, "count"),
        ([{"sigma": 1, "sampling_rate": 2}], {}, "sampling_rate"),
        ([{"sigma": 1, "samplng_rate": 0.1}], {}, "Did you mean 'sampling_rate'"),
        ([{"sigma": 1}, {"mechanism": "randomised_response"}], {}, "Step 2"),
        ([{"sigma": 1}], {"mechanism": "dp-sgd"}, "sampling_rate"),
        ([{"epsilon": 1, "sampling_rate": 0.1}], {"mechanism": "laplace"}, "sampling_rate"),
        ([{"sigma": 1}], {"delta": 0}, "larger δ"),
        ([{"sigma": 1}], {"delta": math.nan}, "δ"),
        ([(1, 1e-5), {"sigma": 1}], {"delta": 1e-5}, "larger δ"),
        ([(1, 1e-5)], {"delta": 1e-6}, "at least"),
        ([{"rho": 1}], {"accountant": "pld"}, "pld"),
        ([{"rho": 1}], {"accountant": "moments"}, "moments"),
        ([3], {}, "Step 1"),
    ],
)
def test_a_step_that_cannot_be_priced_is_refused(steps, options, named):
    with pytest.raises(InputError, match=named):
        privacy_accounting(steps, **options)


def test_gaussian_noise_is_calibrated_to_its_closed_form_from_above():
    sigma = calibrate_noise(1, 1e-5)
    assert sigma == pytest.approx(3.7306316348, abs=1e-8)
    assert gaussian_delta(sigma, 1) <= 1e-5


def test_calibrated_noise_is_enough_and_a_little_less_is_not():
    settings = {"sensitivity": 3, "count": 7}
    scale = calibrate_noise(0.7, 0, "laplace", **settings)
    spent, overspent = (
        privacy_accounting([settings | {"scale": noise}]).eps_total
        for noise in (scale, scale * (1 - 1e-8))
    )
    assert spent <= 0.7 < overspent


def test_the_zcdp_budget_matches_the_published_conversion():
    assert zcdp_budget(1, 1e-9) == pytest.approx(0.0149730577, abs=1e-10)


@pytest.mark.parametrize("epsilon", [0.01, 1, 3, 100])
@pytest.mark.parametrize("delta", [1e-100, 1e-9, 1e-2])
def test_the_zcdp_budget_errs_on_the_safe_side(epsilon, delta):
    rho = zcdp_budget(epsilon, delta)
    assert epsilon * (1 - 1e-9) <= zcdp_epsilon(rho, delta) <= epsilon
    assert gaussian_delta((2 * rho) ** -0.5, epsilon) <= delta


def test_the_covariance_holds_each_step_s_noise():
    steps = [{"sigma": 3}, {"scale": 2}, {"mechanism": "discrete_laplace", "scale": 2}, (1, 0)]
    result = dp_accounting_and_variance(steps, delta=1e-6)
    variances = [9, stats.laplace(scale=2).var(), stats.dlaplace(0.5).var(), 0]
    assert result.Sigma_dp == pytest.approx(np.diag(variances))
    assert result.without_variance == (3,)
    assert result.eps_total == privacy_accounting(steps, delta=1e-6).eps_total


def test_a_run_s_two_sides_compose_in_parallel():
    rows, rho = Source.of(pl.DataFrame({"x": [1, 2, 3]}), {"x": None}), zcdp_budget(2.5, 1e-9)
    whole = Curator(Dataset.of(rows), Account("all", rho=0, epsilon=0.5))
    whole.count(0.5)
    events = whole.account.events
    for side in ("training", "holdout"):
        curator = Curator(Dataset.of(rows), Account(side, rho))
        noisy = curator.measure(curator.tabulate(len), int, sensitivity=1, rho=rho, purpose="rows")
        events += curator.account.events
    result = dp_accounting_and_variance(events, delta=1e-9)
    assert 2.5 < result.eps_total <= 3
    assert result.Sigma_dp[2, 2] == noisy.sigma**2


def test_a_manifest_s_event_is_priced_by_its_noise_and_not_by_its_claim():
    event = {"purpose": "rows", "mechanism": "discrete_gaussian", "side": "training", "rho": 1e-6}
    result = privacy_accounting([event | {"sensitivity": 2, "scale": 4}], delta=1e-9)
    assert result.eps_total == pytest.approx(zcdp_epsilon(1 / 8, 1e-9))
