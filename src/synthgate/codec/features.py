"""Ranks, levels and null flags as standardised numbers. Their correlations are a table's ties."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Cells, Codes, LevelCells
from synthgate.data.types import Floats

F = TypeVar("F", np.float32, np.float64)

COMMON = 0.015
"""A feature needs this share of the rows to differ from its commonest value. A round number."""


def features_of(cells: Cells, shares: Floats) -> Floats:
    """A row for each feature and a column for each cell, with mean 0 and variance 1 under `shares`.

    A cell's rank is that of its middle, and null has the middle rank.
    """
    flags = np.eye(cells.size)[(shares >= COMMON) & (shares <= 1 - COMMON)]
    filled = shares[: cells.filled]
    if not isinstance(cells, LevelCells):
        flags = flags[~flags[:, : cells.filled].any(axis=1)]
        if filled.sum() - filled.max(initial=0) >= COMMON:
            ranks = filled.cumsum() - filled / 2 - filled.sum() / 2
            flags = np.vstack([np.append(ranks, [0.0] * cells.nullable), flags])
    elif len(flags) == 2 and (flags @ shares).sum() > 1 - COMMON:
        flags = flags[:1]  # The other says the same.
    centred = flags - (flags @ shares)[:, None]
    return np.asarray(centred / np.sqrt(centred**2 @ shares)[:, None])


def feature_values(features: Sequence[NDArray[F]], codes: Codes) -> NDArray[F]:
    """A row for each feature of each variable, and a column for each row of the table."""
    return np.vstack([each.take(row, axis=1) for each, row in zip(features, codes, strict=True)])
