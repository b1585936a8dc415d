"""The chance of a pass, against margins whose law is known."""

from statistics import NormalDist

import numpy as np
import pytest

from synthgate.workflow.chance import Margins, chance_of_pass

NOISE = 0.01


def chance(*contracts):
    passed = np.all(np.array(contracts) >= 0, axis=0).tolist()
    margins = [Margins(values, 0.0, NOISE) for values in contracts]
    return chance_of_pass(passed, [True] * len(passed), margins)


@pytest.mark.parametrize("rates", [(0.1,), (0.5,), (0.9,), (0.7, 0.7), (0.9, 0.9, 0.5)])
def test_twenty_rehearsals_are_nearer_to_the_rate_than_their_count_of_passes(rates):
    rng, truth = np.random.default_rng(0), np.prod(rates)
    means = NOISE * np.array([NormalDist().inv_cdf(rate) for rate in rates])
    trials = rng.normal(means[:, None], NOISE, (100, len(rates), 20))
    errors = np.array([chance(*trial).value for trial in trials]) - truth
    counted = (trials >= 0).all(axis=1).mean(axis=1) - truth
    assert np.mean(np.abs(errors) <= 0.2) >= 0.93
    assert np.mean(errors**2) < np.mean(counted**2)


def test_three_passes_settle_it_only_if_they_are_far_from_the_tolerance():
    far, near = chance([0.05, 0.06, 0.055]), chance([0.001, 0.004, 0.002])
    assert (far.value > 0.95, far.u < 0.05) == (True, True)
    assert (near.value < 0.85, near.u > 0.1) == (True, True)


def test_a_contract_that_fails_whatever_the_margins_leaves_no_chance():
    assert chance_of_pass([False] * 3, [False] * 3, [Margins([0.05] * 3, 0.0, NOISE)]).value == 0
