"""Estimates of counts that are better than the noisy counts themselves."""

import math
from itertools import combinations

import numpy as np

from synthgate.generators.marginal.field import project, spread
from synthgate.tables.types import Floats

_SPACING = 0.3
_LOG_GRID = _SPACING * np.arange(-10, 18)
# The mixture's components: an empty cell, a cell that is as expected, and the grid.
_RATIOS = np.r_[0.003, 1.0, np.exp(_LOG_GRID)]
_SPREADS = np.r_[0.003, 0.03, _SPACING / 2 * np.exp(_LOG_GRID)]
_PRIOR = np.r_[0.3, 2.0, (1 + (_LOG_GRID / 0.6) ** 2) ** -1.5]
_PRIOR_CELLS = 3.0
_ITERATIONS = 20


def nonnegative(counts: Floats) -> Floats:
    """The nearest counts with the same total and none below zero."""
    if counts.sum() <= 0:
        return np.zeros_like(counts)
    falling = np.sort(counts)[::-1]
    excess = (falling.cumsum() - counts.sum()) / np.arange(1, len(counts) + 1)
    return np.maximum(counts - excess[falling > excess][-1], 0)


def denoised(noisy: Floats, expected: Floats, sigma: float) -> Floats:
    """Pairs first, then the whole table, so that a strong pair does not pass for a tie of three."""
    axes = tuple(range(noisy.ndim))
    for pair in combinations(axes, 2) if noisy.ndim > 2 else ():
        margin = project(expected, axes, pair)
        noise = sigma * math.sqrt(noisy.size / margin.size)
        better = posterior_mean(project(noisy, axes, pair), margin, noise)
        expected = expected * spread(better / margin, pair, axes)
    return posterior_mean(noisy, expected, sigma)


def posterior_mean(noisy: Floats, expected: Floats, sigma: float) -> Floats:
    """Empirical Bayes: each count is its expected value times a ratio from one unknown law.

    That law is a mixture of normals on a grid, fitted to the table by EM. It comes out narrow
    where the table agrees with what was expected, and heaped at zero where most cells are empty.
    """
    observed, scale = noisy.reshape(-1, 1), expected.reshape(-1, 1)
    means, variances = scale * _RATIOS, (scale * _SPREADS) ** 2
    total = variances + sigma**2
    logs = -0.5 * ((observed - means) ** 2 / total + np.log(total))
    likelihood = np.exp(logs - logs.max(axis=1, keepdims=True))
    weights = prior = _PRIOR / _PRIOR.sum()
    for _ in range(_ITERATIONS):
        weights = weights * (likelihood.T @ (1 / (likelihood @ weights))) + _PRIOR_CELLS * prior
        weights /= weights.sum()
    estimates = (likelihood * (means + variances / total * (observed - means))) @ weights
    estimates /= likelihood @ weights
    # A count far beyond the grid, and far above the noise, speaks for itself.
    estimates = np.clip(estimates, noisy.ravel() - 3 * sigma, noisy.ravel() + 3 * sigma)
    return np.maximum(estimates, 1e-4 * expected.ravel()).reshape(noisy.shape)
