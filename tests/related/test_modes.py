"""A cell is cut where it spans two groups of values that lie far apart."""

from dataclasses import replace

import numpy as np
import pytest

from synthgate.codec.cells import NumberCells
from synthgate.generators.linked.modes import cut_between_modes


@pytest.mark.parametrize(
    ("values", "least", "expected"),
    [
        ([13, 14, 130, 140], 10, [0, 0, 1, 1]),
        ([13, 14, 130, 140], 200, [0, 0, 0, 0]),
        ([13, 14, 15, 16], 10, [0, 0, 0, 0]),
        ([13, 14], 10, [0, 0]),
    ],
    ids=["far apart", "too few rows", "even", "neighbours"],
)
def test_a_cell_of_values_with_a_hundred_rows_each(values, least, expected):
    cells = NumberCells.of(np.array(values), np.array(values), 1, False)
    merged = replace(cells, cell=0 * cells.cell, mass=100 * cells.mass)
    assert cut_between_modes(merged, least).cell.tolist() == expected
