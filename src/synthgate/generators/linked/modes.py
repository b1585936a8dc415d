"""Keeping apart the numbers of unlike things that share a column, as in a table of lab results."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from synthgate.codec.cells import Cells, NumberCells

_EXPLAINED = 0.95
"""Of a cell's variance, by the side of a cut. A round number: for uniform values it is 0.75."""


def cut_between_modes(cells: Cells, least: float) -> Cells:
    """With each cell cut in two if it holds two distant groups, each of `least` rows or more."""
    if not isinstance(cells, NumberCells):
        return cells
    starts = np.diff(cells.cell, prepend=-1) > 0
    lows, highs = cells.lows / 2, cells.highs / 2 + cells.step / 2
    for start, end in pairwise(cells.starts):
        own, span = slice(start, end), highs[end - 1] - lows[start]
        mass, below = cells.mass[own], cells.mass[own].cumsum()[:-1]
        cuts = np.flatnonzero(np.minimum(below, mass.sum() - below) > least)
        if not (cuts.size and span > 0):
            continue
        widths = (highs[own] - lows[own]) / span
        middles = (lows[own] - lows[start]) / span + widths / 2
        middles -= np.average(middles, weights=mass)
        variance = np.average(middles**2 + widths**2 / 12, weights=mass)
        between = (mass * middles).cumsum()[cuts] ** 2 / (below * (mass.sum() - below))[cuts]
        if between.max() > _EXPLAINED * variance:
            starts[start + 1 + cuts[between.argmax()]] = True
    return replace(cells, cell=starts.cumsum() - 1)
