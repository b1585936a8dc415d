"""Estimates of counts that are better than the noisy counts themselves."""

import math
from itertools import combinations

import numpy as np

from synthgate.codec.contingency import project, spread
from synthgate.data.types import Floats

_SPACING = 0.3
_LOG_GRID = _SPACING * np.arange(-10, 24)
# The mixture's components: an empty cell, a cell that is as expected, and the grid.
_RATIOS = np.r_[0.003, 1.0, np.exp(_LOG_GRID)]
_SPREADS = np.r_[0.003, 0.03, _SPACING / 2 * np.exp(_LOG_GRID)]
_PRIOR = np.r_[0.02, 2.0, (1 + (_LOG_GRID / 0.6) ** 2) ** -1.5]
# How many cells of a table the prior counts for. Pairs are often tied hard; wider tables seldom
# add much to their pairs, and their noise would pass for a tie.
_PAIR_CAUTION = 3.0
_WIDER_CAUTION = 40.0
_ITERATIONS = 20


def nonnegative(counts: Floats) -> Floats:
    """The nearest counts with the same total and none below zero."""
    if counts.sum() <= 0:
        return np.zeros_like(counts)
    falling = np.sort(counts)[::-1]
    excess = (falling.cumsum() - counts.sum()) / np.arange(1, len(counts) + 1)
    return np.maximum(counts - excess[falling > excess][-1], 0)


def denoise(noisy: Floats, expected: Floats, sigma: float) -> Floats:
    """Pairs first, then the whole table, so that a strong pair does not pass for a tie of three."""
    if noisy.ndim <= 2:
        return _posterior_mean(noisy, expected, sigma, _PAIR_CAUTION)
    axes = tuple(range(noisy.ndim))
    for pair in combinations(axes, 2):
        margin = project(expected, axes, pair)
        noise = sigma * math.sqrt(noisy.size / margin.size)
        better = _posterior_mean(project(noisy, axes, pair), margin, noise, _WIDER_CAUTION)
        expected = expected * spread(better / margin, pair, axes)
    return _posterior_mean(noisy, expected, sigma, _WIDER_CAUTION)


def _posterior_mean(noisy: Floats, expected: Floats, sigma: float, caution: float) -> Floats:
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
        weights = weights * (likelihood.T @ (1 / (likelihood @ weights))) + caution * prior
        weights /= weights.sum()
    estimates = (likelihood * (means + variances / total * (observed - means))) @ weights
    estimates /= likelihood @ weights
    # A count far beyond the grid, and far above the noise, speaks for itself.
    estimates = np.clip(estimates, noisy.ravel() - 3 * sigma, noisy.ravel() + 3 * sigma)
    return np.maximum(estimates, 1e-4 * expected.ravel()).reshape(noisy.shape)
