"""Numerical steps of drawing cells, which the codec and the generators share."""

import math
from collections.abc import Callable, Iterator
from itertools import count, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthgate.data.searching import search_sorted

Uniforms = Callable[[int, np.random.Generator], Iterator[NDArray[np.float64]]]
"""For one variable after another, a number in [0, 1) for each of so many rows."""
_FEW_ROWS = 256


def plain_uniforms(rows: int, rng: np.random.Generator) -> Iterator[NDArray[np.float64]]:
    while True:
        yield rng.random(rows)


def balanced_uniforms(rows: int, rng: np.random.Generator) -> Iterator[NDArray[np.float64]]:
    """A row's numbers are independent, but over the rows each two variables fill the square evenly.

    The rows are a random subset of a randomised orthogonal array of strength 2. Chance then moves a
    sample's shares and ties less than it would between independent rows.
    """
    sides = count(max(math.ceil(math.sqrt(rows)), 2))
    side = next(n for n in sides if all(n % factor for factor in range(2, n)))
    while True:
        first, step = np.divmod(rng.permutation(side**2)[:rows], side)
        for slope in range(side):
            strata = rng.permutation(side)[(first + slope * step) % side]
            # Rounding must not lift a number of the last stratum to 1.
            yield (side - 1 - strata + rng.random(rows)) / side * (1 - 2**-50)


def draw_cells(weights: NDArray[Any], uniforms: NDArray[Any]) -> NDArray[np.uint16]:
    """One cell for each column of `weights`, which is overwritten by its running sums."""
    if len(uniforms) < _FEW_ROWS:
        np.cumsum(weights, axis=0, out=weights)
    else:  # NumPy's cumsum down the first axis is then several times slower.
        for previous, row in pairwise(weights):
            row += previous
    return (weights[:-1] < uniforms * weights[-1]).sum(axis=0, dtype=np.uint16)


def draw_members(
    weights: NDArray[Any], starts: NDArray[Any], groups: NDArray[Any], rng: np.random.Generator
) -> NDArray[np.intp]:
    """For each of `groups`, an index in starts[g] <= i < starts[g + 1], drawn by `weights`."""
    sizes = np.diff(starts)
    if sizes.max() == 1:
        return np.asarray(starts[groups], dtype=np.intp)
    owner = np.repeat(np.arange(sizes.size), sizes)
    totals = np.bincount(owner, weights, sizes.size)
    # Each group gets one unit of the line, so that a light group loses no precision.
    ends = np.cumsum(weights / np.where(totals > 0, totals, 1)[owner])
    offsets = np.concatenate([[0], ends])[starts]
    found = search_sorted(ends, offsets[groups] + rng.random(groups.size), "right")
    return np.minimum(found, starts[groups + 1] - 1)


def accept_by_weight(weights: NDArray[Any], rng: np.random.Generator) -> NDArray[np.bool_]:
    """Rejection sampling: marks each row with probability proportional to its weight."""
    return np.asarray(rng.random(weights.size) * weights.max(initial=0) < weights)


def bootstrap(mass: NDArray[Any], rows: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """The masses that another sample of so many rows might have given: a Bayesian bootstrap."""
    return rng.gamma(mass * (rows / (mass.sum() or 1))) + np.finfo(float).tiny * (mass > 0)


def ratio(numerator: NDArray[np.float64], denominator: NDArray[np.float64]) -> NDArray[np.float64]:
    """The quotient, with 0 where the denominator is 0."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
