"""A Gaussian copula's correlations, by minimum divergence between tables of pairs."""

from collections.abc import Sequence
from itertools import combinations
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.contingency import count_each
from synthgate.data.types import Floats
from synthgate.metrics.distances import jensen_shannon, kullback_leibler, squared_mmd, wasserstein

GROUPS = 8
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 129)
"""The correlations tried are the sines of these."""
_FLOOR = 1e-7
_PAIRS_AT_ONCE = 256
_KERNEL_WIDTH = 2.0
"""In groups."""


def cuts_of(shares: Floats) -> Floats:
    """Where to cut a standard normal for the shares along the last axis, with both ends."""
    ends = np.insert(shares.cumsum(axis=-1), 0, 0, axis=-1)
    return np.asarray(np.vectorize(NormalDist().inv_cdf)(ends.clip(1e-15, 1 - 1e-15)))


def groups_of(shares: Floats) -> NDArray[np.intp]:
    """For each cell, one of at most GROUPS runs of cells."""
    if shares.size <= GROUPS:
        return np.arange(shares.size)
    capped = np.minimum(shares, 1 / GROUPS)
    middles = (capped.cumsum() - capped / 2) / capped.sum()
    return np.minimum((middles * GROUPS).astype(np.intp), GROUPS - 1)


def pair_tables(codes: NDArray[np.integer], groups: Sequence[NDArray[np.intp]]) -> Floats:
    """Shares by pair, group and group, of the rows that have both. A lone variable is its own pair.

    A code one past a variable's cells is missing, and counts in no group.
    """
    lookups = (np.append(group, GROUPS).astype(np.int8) for group in groups)
    grouped = np.array([lookup[row] for lookup, row in zip(lookups, codes, strict=True)])
    pairs = list(combinations(range(len(grouped)), 2)) or [(0, 0)]
    counts, _ = count_each(grouped, pairs, [GROUPS + 1] * len(grouped))
    tables = counts.reshape(-1, GROUPS + 1, GROUPS + 1)[:, :-1, :-1]
    return np.asarray(tables / tables.sum(axis=(1, 2), keepdims=True).clip(1))


def divergence_of(name: str, real: Floats, model: Floats) -> Floats:
    """KL(real ‖ model), JS, sliced W1 or squared MMD between tables in the last two axes."""
    real, model = (table.reshape(*table.shape[:-2], GROUPS**2) for table in (real, model))
    if name == "kl":
        return np.asarray(kullback_leibler(real, model, _FLOOR))
    if name == "js":
        return np.asarray(jensen_shannon(real, model, _FLOOR))
    first, second = np.divmod(np.arange(GROUPS**2), GROUPS)
    if name == "mmd":
        squares = np.subtract.outer(first, first) ** 2 + np.subtract.outer(second, second) ** 2
        return np.asarray(squared_mmd(real, model, np.exp(-squares / (2 * _KERNEL_WIDTH**2))))
    # The distribution functions along the two diagonals, end to end.
    steps = np.arange(2 * GROUPS - 2)
    diagonals = first + second, first - second + GROUPS - 1
    below = np.hstack([along[:, None] <= steps for along in diagonals]).astype(float)
    return np.asarray(wasserstein(real @ below, model @ below) / below.shape[1])


def fitted_correlation(tables: Floats, variables: int, divergence: str) -> Floats:
    """Each pair's best correlation, then moved as little as a valid matrix requires."""
    rows, columns = np.triu_indices(variables, 1)
    firsts, seconds = tables[: rows.size].sum(axis=2), tables[: rows.size].sum(axis=1)
    fewest = np.minimum(np.count_nonzero(firsts, axis=1), np.count_nonzero(seconds, axis=1))
    varying = np.flatnonzero(fewest > 1)
    correlation = np.eye(variables)
    for start in range(0, varying.size, _PAIRS_AT_ONCE):
        pairs = varying[start : start + _PAIRS_AT_ONCE]
        model = _normal_tables(firsts[pairs], seconds[pairs])
        best = np.sin(_least(divergence_of(divergence, tables[pairs], model)))
        correlation[rows[pairs], columns[pairs]] = correlation[columns[pairs], rows[pairs]] = best
    return valid_correlation(correlation)


def valid_correlation(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    positive = (vectors * np.maximum(values, 1e-6)) @ vectors.T
    spread = np.sqrt(positive.diagonal())
    return np.asarray(positive / np.outer(spread, spread))


def _normal_tables(first: Floats, second: Floats) -> Floats:
    """The bivariate normal's tables at every angle, for pairs with these margins.

    Its distribution function's derivative in ρ is its density (Plackett 1954), so one running sum
    from independence gives them all.
    """
    width, middle = _ANGLES[1] - _ANGLES[0], _ANGLES.size // 2
    angle = (_ANGLES[:-1] + width / 2)[:, None, None, None]
    a, b = cuts_of(first)[:, :, None], cuts_of(second)[:, None, :]
    slopes = np.exp((2 * a * b * np.sin(angle) - a**2 - b**2) / (2 * np.cos(angle) ** 2))
    excess = np.concatenate([np.zeros_like(slopes[:1]), slopes.cumsum(axis=0)])
    excess = (excess - excess[middle]) * (width / (2 * np.pi))
    independent = first[:, :, None] * second[:, None, :]
    return np.maximum(independent + np.diff(np.diff(excess), axis=-2), 0)


def _least(losses: Floats) -> Floats:
    """For each column, the angle at the vertex of the parabola through its three least losses."""
    best = np.clip(losses.argmin(axis=0), 1, _ANGLES.size - 2)
    left, middle, right = (losses[best + step, np.arange(best.size)] for step in (-1, 0, 1))
    shift = (left - right) / np.maximum(2 * (left - 2 * middle + right), 1e-300)
    return np.asarray(_ANGLES[best] + np.clip(shift, -1, 1) * (_ANGLES[1] - _ANGLES[0]))
