"""The loop behind `contingency.count_each`, for jobs that repay the loading of Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthgate.compiling import compiled
from synthgate.data.types import Floats

_ROWS_AT_ONCE = 2_048


@compiled
def add_counts(
    codes: NDArray[Any],
    scopes: NDArray[np.intp],
    sizes: NDArray[np.intp],
    weights: Floats,
    starts: NDArray[np.intp],
    counts: Floats,
) -> None:
    """A scope is padded with −1. No weights stand for ones."""
    flat = np.empty(_ROWS_AT_ONCE, np.uint32)
    for number in range(len(scopes)):
        table = counts[starts[number] : starts[number + 1]]
        for first in range(0, codes.shape[1], _ROWS_AT_ONCE):
            rows = min(_ROWS_AT_ONCE, codes.shape[1] - first)
            flat[:] = 0
            for variable in scopes[number]:
                if variable >= 0:
                    own, size = codes[variable, first : first + rows], np.uint32(sizes[variable])
                    for row in range(rows):
                        flat[row] = flat[row] * size + np.uint32(own[row])
            if weights.size:
                for row in range(rows):
                    table[flat[row]] += weights[first + row]
            else:
                for row in range(rows):
                    table[flat[row]] += 1.0
