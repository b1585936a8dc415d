"""Numerical steps that the generators share."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=np.floating[Any])


def softmax(logits: NDArray[F], axis: int = -1, floor: float | None = None) -> NDArray[F]:
    """Probabilities along `axis`, computed in place.

    A `floor` on logits, below the largest, keeps out subnormal numbers, which are very slow.
    """
    logits -= logits.max(axis=axis, keepdims=True)
    if floor is not None:
        np.maximum(logits, floor, out=logits)
    np.exp(logits, out=logits)
    logits *= 1 / logits.sum(axis=axis, keepdims=True)
    return logits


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
    found = np.searchsorted(ends, offsets[groups] + rng.random(groups.size), side="right")
    return np.minimum(found, starts[groups + 1] - 1)


def accepted(weights: NDArray[Any], rng: np.random.Generator) -> NDArray[np.bool_]:
    """Rejection sampling: marks each row with probability proportional to its weight."""
    return np.asarray(rng.random(weights.size) * weights.max(initial=0) < weights)


class Adam:
    """Adam (Kingma and Ba 2015), which updates the given arrays in place."""

    def __init__(
        self, parameters: Sequence[NDArray[Any]], betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        self._parameters = parameters
        self._betas = betas
        self._means = [np.zeros_like(parameter) for parameter in parameters]
        self._squares = [np.zeros_like(parameter) for parameter in parameters]
        self._steps = 0

    def step(self, gradients: Sequence[NDArray[Any]], rate: float, epsilon: float = 1e-8) -> None:
        """Move against `gradients`, which are overwritten."""
        self._steps += 1
        first, second = self._betas
        # The sums are kept without their factors 1 - β, which go into these two constants.
        root = ((1 - second) / (1 - second**self._steps)) ** 0.5
        scale = rate * (1 - first) / (1 - first**self._steps) / root
        for parameter, gradient, mean, square in zip(
            self._parameters, gradients, self._means, self._squares, strict=True
        ):
            mean *= first
            mean += gradient
            gradient *= gradient
            square *= second
            square += gradient
            np.sqrt(square, out=gradient)
            gradient += epsilon / root
            np.divide(mean, gradient, out=gradient)
            gradient *= scale
            parameter -= gradient


def ratio(numerator: NDArray[np.float64], denominator: NDArray[np.float64]) -> NDArray[np.float64]:
    """The quotient, with 0 where the denominator is 0."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
