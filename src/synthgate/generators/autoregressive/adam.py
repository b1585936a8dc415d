"""The optimiser of the network."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Adam:
    """Adam (Kingma and Ba 2015), which updates the given array in place."""

    def __init__(self, values: NDArray[Any], betas: tuple[float, float], epsilon: float) -> None:
        self._values, self._betas, self._epsilon = values, betas, epsilon
        self._mean, self._square = np.zeros_like(values), np.zeros_like(values)
        self._steps = 0

    def step(self, gradient: NDArray[Any], rate: float) -> None:
        """Move against `gradient`, which is overwritten."""
        self._steps += 1
        first, second = self._betas
        # The sums are kept without their factors 1 - β, which go into these two constants.
        root = ((1 - second) / (1 - second**self._steps)) ** 0.5
        scale = rate * (1 - first) / (1 - first**self._steps) / root
        self._mean *= first
        self._mean += gradient
        gradient *= gradient
        self._square *= second
        self._square += gradient
        np.sqrt(self._square, out=gradient)
        gradient += self._epsilon / root
        np.divide(self._mean, gradient, out=gradient)
        gradient *= scale
        self._values -= gradient
