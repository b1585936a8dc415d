"""The junction tree against the whole joint table, on graphs with cycles and loose variables."""

import itertools

import numpy as np
import pytest

from synthgate.codec.contingency import count
from synthgate.discovery.cells.noisy.denoise import denoise, nonnegative
from synthgate.generators.marginal.field import MarkovField
from synthgate.generators.marginal.marginals import fit_to

VARIABLES = 7


def random_field(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, VARIABLES).tolist()
    scopes = [
        tuple(sorted(rng.choice(VARIABLES, rng.integers(1, 4), replace=False).tolist()))
        for _ in range(rng.integers(2, 10))
    ]
    return MarkovField(sizes, {s: rng.gamma(1, size=[sizes[v] for v in s]) for s in scopes})


def joint(field):
    operands = [np.ones(field.sizes), list(range(VARIABLES))]
    for scope, factor in field.factors.items():
        operands += [factor, list(scope)]
    return np.einsum(*operands, list(range(VARIABLES)))


def summed(table, scope):
    return np.einsum(table, list(range(VARIABLES)), list(scope)) / table.sum()


@pytest.mark.parametrize("seed", range(20))
def test_mass_and_marginals_are_those_of_the_joint_table(seed):
    field = random_field(seed)
    assert field.log_mass == pytest.approx(np.log(joint(field).sum()))
    for scope in field.factors:
        assert field.marginal(scope) == pytest.approx(summed(joint(field), scope))


@pytest.mark.parametrize("seed", range(5))
def test_draws_follow_the_joint_table_even_across_cliques(seed):
    field = random_field(seed)
    codes = field.draw(100_000, np.random.default_rng(seed))
    for scope in itertools.combinations(range(VARIABLES), 3):
        shares = count(codes, scope, field.sizes) / 100_000
        assert shares == pytest.approx(summed(joint(field), scope), abs=0.008)


@pytest.mark.parametrize("seed", range(5))
def test_fitting_recovers_a_field_from_its_marginals(seed):
    truth = random_field(seed)
    field = MarkovField(
        truth.sizes, {scope: np.ones(f.shape) for scope, f in truth.factors.items()}
    )
    for _ in range(150):
        field = fit_to(field, {scope: truth.marginal(scope) for scope in truth.factors})
    fitted = joint(field)
    assert fitted / fitted.sum() == pytest.approx(joint(truth) / joint(truth).sum(), abs=2e-3)
    assert field.log_mass == pytest.approx(np.log(fitted.sum()))


def test_negative_counts_are_paid_for_evenly():
    assert nonnegative(np.array([10.0, 4.0, -2.0])) == pytest.approx([9, 3, 0])


@pytest.mark.parametrize("truth", [np.full((16, 16), 100.0), 1600 * np.eye(16)])
def test_denoising_halves_the_error_whether_variables_are_free_or_tied(truth):
    noisy = truth + np.random.default_rng(0).normal(0, 40, truth.shape)
    estimate = denoise(noisy, np.full(truth.shape, 100.0), 40)
    assert np.abs(estimate - truth).sum() < np.abs(noisy - truth).sum() / 2


def test_a_factor_keeps_its_ties_while_others_contradict_it_in_a_nearly_empty_cell():
    """Noise leaves a few rows there in one marginal, and hardly any in two others."""
    tie = np.array([[0.4, 0.1], [0.1, 0.4]])
    emptied = np.array([[0.25, 0.25], [0.5, 1e-12]])
    targets = {
        (0, 1): emptied,
        (0, 1, 2): emptied[:, :, None] * [0.5, 0.5],
        (0, 1, 3, 4): emptied[:, :, None, None] * tie,
    }
    targets[0, 1, 3, 4][1, 1, 0, 1] = 1e-5
    field = MarkovField([2] * 5, {scope: np.ones(each.shape) for scope, each in targets.items()})
    field.sweep(lambda scope, current: targets[scope] / (current + 1e-300), 30)
    assert field.marginal((3, 4)) == pytest.approx(tie, abs=1e-3)
