"""A child's column as numbers, in which a level is its place in the list: to cells, and back."""

from functools import lru_cache

import numpy as np
import polars as pl

from synthgate.codec.cells import Cells, Codes, LevelCells, NumberCells
from synthgate.codec.numerics import draw_members
from synthgate.data.types import (
    ColumnType,
    Floats,
    to_numbers,
)
from synthgate.generators.linked.variables import (
    Slots,
)


@lru_cache(256)
def ranks_of(cells: Cells) -> Floats:
    """For each cell, its rank from 0 to 1 and whether it has one."""
    shares = (cells.totals + 1e-9) / (cells.totals + 1e-9).sum()
    ranks = [(shares.cumsum() - shares / 2).clip(0, 0.999), np.ones(cells.filled)]
    return np.pad(ranks, ((0, 0), (0, 1)))


def cells_holding(cells: Cells, numbers: Floats) -> Codes:
    assert isinstance(cells, NumberCells)
    if not cells.filled:
        return np.zeros(numbers.size, np.int32)
    finite = np.nan_to_num(numbers).clip(float(cells.lows[0]), float(cells.highs[-1]))
    null = cells.filled * cells.nullable
    return np.where(np.isnan(numbers), null, cells.cell[cells.pieces(finite)]).astype(np.int32)


def numbers_in(cells: Cells, codes: Codes, rng: np.random.Generator) -> Floats:
    if isinstance(cells, NumberCells):
        numbers = cells.draw_numbers(codes, rng)
    elif cells.filled:
        numbers = draw_members(cells.mass, cells.starts, np.minimum(codes, cells.filled - 1), rng)
    else:
        numbers = codes
    return np.where(codes < cells.filled, numbers, np.nan)


def drawn_numbers(slots: Slots, codes: Codes, rng: np.random.Generator) -> Floats:
    if len(slots.parts) == 1:
        return numbers_in(slots.cells, codes[0], rng)
    return to_numbers(slots.codec.decode(codes, rng)[slots.name]).copy()


def encoded(slots: Slots, numbers: Floats) -> Codes:
    if len(slots.parts) == 1:
        return cells_holding(slots.cells, numbers)[None]
    return slots.codec.encode(decoded(slots, numbers).to_frame(slots.name))


def decoded(slots: Slots, numbers: Floats) -> pl.Series:
    cells, stored = slots.cells, slots.codec.types[slots.name]
    if not isinstance(cells, LevelCells):
        return stored.from_numbers(numbers)
    members = np.nan_to_num(numbers, nan=len(cells.levels)).astype(np.int32)
    return LevelCells.of(cells.levels, True).decode(members, stored, np.random.default_rng(0))


def usualness(slots: Slots, numbers: Floats) -> Floats:
    """For moments, how usual their weekday and their time of day are."""
    weights = np.ones(numbers.shape)
    stored: ColumnType = slots.codec.types[slots.name]
    moments = stored.from_numbers(numbers.ravel()) if slots.parts[1:] else pl.Series()
    for part, cells in slots.parts[1:]:
        assert isinstance(cells, NumberCells)
        if cells.filled:
            own = to_numbers(part.of(moments))
            pieces = cells.pieces(np.nan_to_num(own))
            is_held = (cells.lows[pieces] <= own) & (own <= cells.highs[pieces])
            density = cells.mass / np.maximum(cells.widths, 1e-9)
            weights *= np.where(np.isnan(own), 1, density[pieces] * is_held).reshape(numbers.shape)
    return weights
