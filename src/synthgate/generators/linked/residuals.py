"""What a model gets wrong in some rows, and a unit's bounded part in the sums of that.

A unit's counts are alike from row to row, so their length grows as its number of rows. Its
residuals are not, and grow as the square root. So the same noise leaves more of them.

Real rows are only ever read under a curator's seal. Every sum over units is of whole numbers, and
nothing that is rounded depends on another unit's rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.data.sequences import Indices
from synthgate.data.types import Floats
from synthgate.generators.autoregressive.ties import Singles
from synthgate.generators.linked.factors import Factors
from synthgate.generators.linked.walk import Walk, without

FINENESS = 1_000
"""A unit's sums are cut down to whole numbers of these parts."""
_FAINTEST = -60.0


@dataclass(frozen=True, eq=False)
class Rows:
    """Those of a walk in which one variable is drawn."""

    variable: int
    codes: Codes
    units: Indices
    ruled_out: NDArray[np.bool_] | None
    places: Indices | slice
    """In the walk."""

    @classmethod
    def of(cls, walk: Walk, units: Indices, variable: int) -> Self:
        """`units` are the parents'. A row that breaks a limit is left out: no model gives it."""
        when, marks = walk.steps.variables[variable].when, walk.ruled_out.get(variable)
        is_kept = walk.codes[when[0]] == when[1] if when else np.ones(walk.parent.size, bool)
        if marks is not None:
            is_kept &= ~marks[np.arange(len(marks)), walk.codes[variable]]
        places = slice(None) if is_kept.all() else np.flatnonzero(is_kept)
        codes, marks = walk.codes[: variable + 1, places], None if marks is None else marks[places]
        return cls(variable, codes, units[walk.parent[places]], marks, places)

    @property
    def size(self) -> int:
        return self.units.size

    @cached_property
    def sizes(self) -> Indices:
        """Of the units that have any."""
        counts = np.bincount(self.units)
        return counts[counts > 0]

    def logits(self, model: Factors) -> Singles:
        logits = model.logits_of(self.variable, self.codes)
        return logits if self.ruled_out is None else without(logits, self.ruled_out)

    def chances(self, model: Factors) -> Singles:
        return softmax(self.logits(model))[0]

    def residuals(self, model: Factors) -> Singles:
        """By row and cell: 1 where it is, less the model's chance."""
        found = -self.chances(model)
        found[np.arange(self.size), self.codes[self.variable]] += 1
        return found


@dataclass(frozen=True)
class UnitSums:
    """A flat statistic in equal blocks, with a line for each block that a unit adds to."""

    lines: Floats
    units: Indices
    blocks: Indices
    count: int
    """Of the blocks."""
    rows: Indices
    """Each unit's."""

    def lengths(self, row_weight: float) -> Floats:
        squares = np.bincount(self.units, np.square(self.lines).sum(axis=1), self.rows.size)
        return np.asarray(np.sqrt(squares + (row_weight * self.rows) ** 2))

    def clipped(self, bound: float, row_weight: float) -> NDArray[np.int64]:
        """FINENESS times the statistic, and then the weighted number of rows.

        Each unit's part in the two together is scaled down to an L2 norm of at most `bound`.
        """
        scales = FINENESS * (1 - 1e-9) * bound / np.maximum(self.lengths(row_weight), bound)
        parts = np.trunc(self.lines * scales[self.units, None])
        rows = np.trunc(row_weight * self.rows * scales).sum()
        return np.append(sums_by(self.blocks, self.count) @ parts, rows).astype(np.int64)


def softmax(logits: Singles) -> tuple[Singles, float]:
    """Each row's chances, in the place of its logits, and the sum of their log-normalisers."""
    top = logits.max(axis=1, keepdims=True)
    logits -= top
    np.exp(np.maximum(logits, _FAINTEST, out=logits), out=logits)
    totals = logits.sum(axis=1, keepdims=True)
    logits /= totals
    return logits, float((top + np.log(totals)).sum(dtype=float))


def sums_by(groups: Indices, count: int, weights: NDArray[Any] | None = None) -> Any:
    """The sparse matrix that adds up rows by their group, each group's in their own order."""
    from scipy.sparse import csc_array

    weights = np.ones(groups.size, np.float32) if weights is None else weights
    return csc_array((weights, groups, np.arange(groups.size + 1)), (count, groups.size))
