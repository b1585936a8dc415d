"""A Gaussian copula's correlations, by minimum divergence between tables of pairs."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from synthgate.data.types import Floats

GROUPS = 8
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 129)
"""The correlations tried are the sines of these."""
_FLOOR = 1e-7
_PAIRS_AT_ONCE = 256
_ROWS_AT_ONCE = 8192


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
    """Shares by variable, variable, group and group, of the rows that have both.

    A code one past a variable's cells is missing.
    """
    groups = [np.append(group, GROUPS) for group in groups]
    width = len(groups) * GROUPS
    counts = np.zeros((width, width))
    for start in range(0, codes.shape[1] if width else 0, _ROWS_AT_ONCE):
        block = codes[:, start : start + _ROWS_AT_ONCE]
        grouped = np.array([group[row] for group, row in zip(groups, block, strict=True)])
        flags = grouped[:, None, :] == np.arange(GROUPS)[:, None]
        marks = flags.reshape(width, -1).astype(np.float32)
        counts += marks @ marks.T
    tables = counts.reshape(len(groups), GROUPS, len(groups), GROUPS).swapaxes(1, 2)
    return np.asarray(tables / tables.sum(axis=(2, 3), keepdims=True).clip(1))


def divergence_of(name: str, real: Floats, model: Floats) -> Floats:
    """KL(real ‖ model), JS, sliced W1 or squared MMD between tables in the last two axes."""
    if name == "js":
        mixed = (real + model) / 2
        return (divergence_of("kl", real, mixed) + divergence_of("kl", model, mixed)) / 2
    if name == "kl":
        ratio = (real + _FLOOR) / (model + _FLOOR)
        return np.asarray((real * np.log(ratio)).sum(axis=(-2, -1)))
    gap = (real - model).reshape(*np.broadcast_shapes(real.shape, model.shape)[:-2], -1)
    first, second = np.divmod(np.arange(GROUPS**2), GROUPS)
    if name == "mmd":
        squares = np.subtract.outer(first, first) ** 2 + np.subtract.outer(second, second) ** 2
        return np.asarray(((gap @ np.exp(-squares / (2 * 2.0**2))) * gap).sum(axis=-1))
    # Along each diagonal, W1 is the area between the two distribution functions.
    steps = np.arange(2 * GROUPS - 2)
    below = [along[:, None] <= steps for along in (first + second, first - second + GROUPS - 1)]
    return np.asarray(np.abs(gap @ np.hstack(below).astype(float)).mean(axis=-1))


def fitted_correlation(tables: Floats, divergence: str) -> Floats:
    """Each pair's best correlation, then moved as little as a valid matrix requires."""
    varies = np.count_nonzero(tables.sum(axis=3), axis=2) > 1
    correlation = np.eye(len(tables))
    rows, columns = np.nonzero(np.triu(varies & varies.T, 1))
    for start in range(0, rows.size, _PAIRS_AT_ONCE):
        i, j = rows[start : start + _PAIRS_AT_ONCE], columns[start : start + _PAIRS_AT_ONCE]
        model = _normal_tables(tables[i, j].sum(axis=2), tables[i, j].sum(axis=1))
        best = _least(divergence_of(divergence, tables[i, j], model))
        correlation[i, j] = correlation[j, i] = np.sin(best)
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
    return np.asarray(
        first[:, :, None] * second[:, None, :] + np.diff(np.diff(excess), axis=-2)
    ).clip(0)


def _least(losses: Floats) -> Floats:
    """For each column, the angle at the vertex of the parabola through its three least losses."""
    best = np.clip(losses.argmin(axis=0), 1, _ANGLES.size - 2)
    left, middle, right = (losses[best + step, np.arange(best.size)] for step in (-1, 0, 1))
    shift = (left - right) / np.maximum(2 * (left - 2 * middle + right), 1e-300)
    return np.asarray(_ANGLES[best] + np.clip(shift, -1, 1) * (_ANGLES[1] - _ANGLES[0]))
