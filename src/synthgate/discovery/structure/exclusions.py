"""Combinations of cells that no real row has, though chance would fill them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.codec.stored import Array
from synthgate.discovery.cells.exact.sample import Units, units_in_groups
from synthgate.limits import FEWEST_UNITS

_MAX_PARENTS = 3
_SURPRISING_UNITS = 8
"""An absence is believed if independence would have put this many units there: odds of e⁻⁸."""
_LEAST_SHARE = 0.002
"""An exclusion is not worth its time if independence would break it in fewer rows than this."""


@dataclass(frozen=True, eq=False)
class Exclusion:
    """Cells of a part that never go with certain cells of an earlier one."""

    part: int
    parent: int
    table: Array[NDArray[np.bool_]]
    """By the part's cell and the parent's."""


def find_exclusions(codes: Codes, sizes: list[int], units: Units) -> list[Exclusion]:
    """Cells that never occur together, so that columns which determine each other still do."""
    found = []
    for part, size in enumerate(sizes):
        candidates = []
        for parent in range(part):
            pairs = codes[part] * sizes[parent] + codes[parent]
            # Rows are quicker to count than units, and rule out nearly every pair.
            counts = np.bincount(pairs, minlength=size * sizes[parent]).reshape(size, -1)
            if counts.all() or not (_absent(counts).any() or _absent(counts.T).any()):
                continue
            counts = units_in_groups(pairs, units, counts.size).reshape(size, -1)
            table = _absent(counts) | _absent(counts.T).T
            share = counts.sum(axis=1) @ table @ counts.sum(axis=0) / counts.sum() ** 2
            if share > _LEAST_SHARE:
                candidates.append((-share, parent, table))
        best = sorted(candidates, key=lambda candidate: candidate[:2])[:_MAX_PARENTS]
        found += [Exclusion(part, parent, table) for _, parent, table in best]
    return found


def _absent(counts: NDArray[np.intp]) -> NDArray[np.bool_]:
    """The empty cells of each row that has no rare cell.

    Where nothing is seen rarely, next to nothing is still unseen (Good 1953). It also means that
    no exclusion, nor a gap in one, is owed to a few units.
    """
    empty = counts == 0
    settled = (empty | (counts >= FEWEST_UNITS)).all(axis=1)
    expected = counts.sum(axis=1) * (empty @ counts.sum(axis=0)) / counts.sum()
    return np.asarray(empty & (settled & (expected >= _SURPRISING_UNITS))[:, None])
