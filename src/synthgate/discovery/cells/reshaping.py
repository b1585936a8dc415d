"""Narrowing or splitting a column's pieces, while each bin keeps its rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import NumberCells, Numbers
from synthgate.data.types import Floats


class Reshaped(NamedTuple):
    """New pieces in order, each inside the old one that `owners` numbers."""

    owners: NDArray[np.intp]
    lows: Numbers
    highs: Numbers
    weights: Floats
    """As a multiple of the owner's mass. A piece of weight 0 is left out."""

    def applied(
        self, cells: NumberCells, bins: NDArray[np.intp]
    ) -> tuple[NumberCells, NDArray[np.intp]]:
        """The new cells and their pieces' owners. A bin with no piece left loses its rows."""
        kept = self.weights > 0
        owners = self.owners[kept]
        mass = cells.mass[owners] * self.weights[kept]
        own = bins[owners]
        mass *= np.bincount(bins, cells.mass)[own] / np.bincount(own, mass)[own]
        cell = np.unique(cells.cell[owners], return_inverse=True)[1]
        lows, highs = self.lows[kept], self.highs[kept]
        return replace(cells, lows=lows, highs=highs, cell=cell, mass=mass), owners
