"""The two-way tables of many columns at once."""

import numpy as np
from numpy.typing import NDArray

from synthgate.data.types import Floats

# Few enough that a step's indicators stay in cache, and its counts exact in single precision.
_ROWS_PER_STEP = 2_048


def pair_counts(
    codes: NDArray[np.integer],
    size: int,
    weights: Floats | None = None,
    others: NDArray[np.integer] | None = None,
) -> Floats:
    """Counts [pair, cell, cell] from `codes` [column, row]. A code of `size` is in no cell.

    The pairs are (i, j) for i < j, in the order of `np.triu_indices`; with `others`, they are each
    column of `codes` with each of `others`. All come from one product of indicator matrices.
    """
    partners = codes if others is None else others
    products = np.zeros((len(codes) * size, len(partners) * size))
    for start in range(0, codes.shape[1], _ROWS_PER_STEP):
        rows = slice(start, start + _ROWS_PER_STEP)
        left = _indicators(codes[:, rows], size)
        right = left if others is None else _indicators(others[:, rows], size)
        products += (left if weights is None else left * weights[rows]) @ right.T
    tables = products.reshape(len(codes), size, len(partners), size).swapaxes(1, 2)
    if others is None:
        return tables[np.triu_indices(len(codes), 1)]
    return tables.reshape(-1, size, size)


def _indicators(codes: NDArray[np.integer], size: int) -> NDArray[np.float32]:
    cells = np.arange(size, dtype=codes.dtype)[:, None]
    return (codes[:, None, :] == cells).astype(np.float32).reshape(-1, codes.shape[1])
