"""Merging neighbouring levels or pieces into the cells of the joint model, and those into fewer."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Cells, LevelCells
from synthgate.data.types import Floats
from synthgate.discovery.cells.noisy.histogram import NoisyCounts
from synthgate.discovery.cells.noisy.searches import NoisyCells

RESOLUTIONS = (None, 8, 5)
"""The numbers of groups at which an ordered variable can be measured; None is all its cells."""
CELL_SIGMAS = 4.0
"""Cells are merged until they hold this many σ of rows."""
_LEVEL_CELLS = 64
_NUMBER_CELLS = 16
_ROWS_TO_DOUBLE = 5_000
"""From this many σ of rows, numbers get twice the cells."""
_SLOPE_KEPT = 0.7


class Grouping:
    """Runs of neighbouring cells, and null on its own."""

    def __init__(self, runs: NDArray[np.intp], nullable: bool) -> None:
        self.groups = _with_null(runs, nullable)
        """Each cell's group."""
        self.starts = np.flatnonzero(np.diff(self.groups, prepend=-1))
        self.size = len(self.starts)
        self.interpolation = np.eye(self.size)[self.groups]
        """From a value for each group to one for each cell, sloping toward the next groups."""
        if 1 < (count := self.size - nullable) < len(runs):
            places = np.arange(len(runs))
            middles = np.bincount(runs, places) / np.bincount(runs)
            slopes = _SLOPE_KEPT * np.gradient(np.eye(count), middles, axis=0)[runs]
            self.interpolation[places, :count] += (places - middles[runs])[:, None] * slopes


@dataclass(frozen=True)
class Axis:
    """One variable of the joint model."""

    cells: Cells
    tally: NoisyCounts
    """What discovery counted in each cell."""
    member_variances: Floats
    groupings: tuple[Grouping, ...]
    """One for each resolution."""

    @classmethod
    def of(cls, noisy: NoisyCells, sigma: float, rows: float) -> "Axis":
        """Cells that stand well clear of the noise `sigma` of the marginals to come."""
        cells = noisy.cells
        is_levels = isinstance(cells, LevelCells)
        most = _LEVEL_CELLS if is_levels else _NUMBER_CELLS * (1 + (rows > _ROWS_TO_DOUBLE * sigma))
        least = CELL_SIGMAS * sigma
        starts = np.diff(runs(cells.mass, most, least), prepend=-1) > 0
        # A sentinel has its own ties to other columns, however few its rows.
        starts |= np.isin(np.arange(starts.size), np.add.outer(noisy.sentinels, (0, 1)))
        grouped = replace(cells, cell=starts.cumsum() - 1)
        tally = noisy.tally.summed(_with_null(grouped.cell, cells.nullable))
        guesses = np.r_[_shape_variances(grouped, noisy.bins), [0.0] * cells.nullable]
        tally = replace(tally, variances=tally.variances + guesses)
        each_alone = Grouping(np.arange(grouped.filled), cells.nullable)
        groupings = tuple(
            Grouping(runs(grouped.totals, groups), cells.nullable)
            if groups and not is_levels
            else each_alone
            for groups in RESOLUTIONS
        )
        return cls(grouped, tally, noisy.tally.variances[: cells.filled], groupings)


def runs(mass: Floats, groups: int, least: float = 0.0) -> NDArray[np.intp]:
    """About `groups` runs of equal mass, `least` or more; a heavier member is a run of its own."""
    if len(mass) <= groups:
        is_heavy, unit = mass >= least / 4, max(least / 4, 1e-9)
    else:
        is_heavy = np.zeros(len(mass), bool)
        for _ in range(6):
            unit = max(mass[~is_heavy].sum() / max(groups - is_heavy.sum(), 1), least, 1e-9)
            is_heavy = mass >= unit
    starts = np.zeros(len(mass), bool)
    breaks = np.flatnonzero(is_heavy | np.r_[True, is_heavy[:-1]][: len(mass)])
    for start, end in pairwise([*breaks, len(mass)]):
        stretch = mass[start:end]
        total = stretch.sum()
        if is_heavy[start] or total >= unit / 4:
            parts = 1 if is_heavy[start] else max(round(total / unit), 1)
            labels = np.floor((stretch.cumsum() - stretch / 2) / total * parts)
            starts[start:end] = np.diff(np.minimum(labels, parts - 1), prepend=-1) > 0
    return np.maximum(starts.cumsum() - 1, 0)


def _shape_variances(cells: Cells, bins: NDArray[np.intp]) -> Floats:
    """Each cell's variance from cutting bins by a guessed shape. Fuller bins hide more."""
    is_part = bins >= 0
    parts = np.zeros((cells.filled, bins.max(initial=0) + 1))
    np.add.at(parts, (cells.cell[is_part], bins[is_part]), cells.mass[is_part])
    wholes = parts.sum(axis=0)
    return (parts * (wholes - parts)) @ wholes / (wholes.sum() or 1)


def _with_null(groups: NDArray[np.intp], nullable: bool) -> NDArray[np.intp]:
    return np.r_[groups, groups.max(initial=-1) + 1] if nullable else groups
