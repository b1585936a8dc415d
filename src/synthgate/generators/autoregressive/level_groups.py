"""Shared cells for the rarer levels of a column that has too many for one cell each."""

from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.codec.cells import Codes, LevelCells
from synthgate.codec.table import Codec

_MAX_LEVELS = 1024
_MAX_GROUPS = 256


def group_rare_levels(codec: Codec, frame: pl.DataFrame) -> Codec:
    """Levels share a cell with those that go with the same cell of the most telling other part."""
    crowded = {
        part: cells
        for part, cells in codec.cells.items()
        if isinstance(cells, LevelCells) and cells.filled > _MAX_LEVELS
    }
    if not crowded:
        return codec
    codes = dict(zip(codec.cells, codec.encode(frame), strict=True))
    others = [row for part, row in codes.items() if codec.cells[part].size <= _MAX_GROUPS]
    grouped = {part: _group_levels(cells, codes[part], others) for part, cells in crowded.items()}
    return replace(codec, cells={**codec.cells, **grouped})


def _group_levels(cells: LevelCells, levels: Codes, others: list[Codes]) -> LevelCells:
    groups, best = np.zeros(cells.filled, np.intp), 0
    for other in others:
        size = other.max() + 1
        counts = np.bincount(levels * size + other, minlength=cells.size * size).reshape(-1, size)
        # The rows that knowing the level gets right, beyond always guessing the commonest cell.
        gain = counts[: cells.filled].max(axis=1).sum() - counts.sum(axis=0).max()
        if gain > best:
            groups, best = counts[: cells.filled].argmax(axis=1), gain
    rank = (-cells.mass).argsort(kind="stable").argsort()
    own = _MAX_LEVELS - _MAX_GROUPS
    keys = np.where(rank < own, rank, own + groups)
    order = keys.argsort(kind="stable")
    return replace(
        cells,
        levels=tuple(cells.levels[index] for index in order),
        mass=cells.mass[order],
        cell=np.unique(keys[order], return_inverse=True)[1],
    )
