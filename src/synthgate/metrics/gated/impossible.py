"""The share of synthetic rows that lie where real rows hardly do, in the worst of many views.

It is Σ max(0, synthetic share − λ · real share) over a view's cells: the hockey-stick divergence.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from synthgate.data.target import Target, View
from synthgate.data.types import Floats
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.bracket import Family
from synthgate.metrics.definition import Metric, Statistic
from synthgate.metrics.precision import SHARE
from synthgate.metrics.reference import Reference
from synthgate.metrics.value_codes import POOLED_CODE
from synthgate.metrics.views import Cells, Views

_LEAST_RATIO, _RATIO = 2.0, 4.0
_NOISE = 0.005
"""λ is the sensitivity too, so it is lowered to keep the σ of the result near this."""
_LEVEL_WEIGHT, _ROWS_PER_WEIGHT = 2.0, 5_000
"""A level is a whole kind of row, so it counts twice where the rows are enough to tell."""
_DIGIT_WEIGHT = 1 / 3
"""A number that falls between the real ones misleads less than a row that contradicts itself."""


class Impossible(Statistic):
    """One more real row lowers its own cell's excess by at most λ, and raises the rest by 1."""

    def __init__(self, cells: Cells, ratio: float, weight: float = 1.0) -> None:
        self.targets = [Target(cells.columns, view=View(cells.kind, weight, cells.parts))]
        self.cells, self.features, self.ratio, self.weight = cells, cells.size, ratio, weight
        self.family = Family(SHARE, score_range=weight)

    def sums(self, frame: pl.DataFrame, rows: BatchedRows) -> BatchSums:
        with np.errstate(all="ignore"):
            return BatchSums.of_cells(self.cells.codes(frame), self.features, rows)

    def scores(self, real: Floats, syn: Floats) -> tuple[Floats, Floats]:
        """The witness of these shares."""
        counted = (syn > self.ratio * real) & (np.arange(self.features) != self.cells.excused)
        return -self.weight * self.ratio * counted, self.weight * counted

    def distance(self, real: Floats, syn: Floats) -> Floats:
        ours, theirs = self.scores(real, syn)
        return np.asarray(np.maximum((ours * real + theirs * syn).sum(axis=-1), 0.0))

    def witness(self, real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
        return self.scores(real.means, syn.means)

    def sensitivity(self, syn: Floats) -> float:
        return self.weight * self.ratio

    def variance(self, distance: float) -> float:
        return (self.weight * self.ratio) ** 2 / 4


class Lost(Impossible):
    """The mirror image: real rows with values that synthetic rows lack, less those pooled.

    What is taken off the real share is at most that share, so a row moves the sum by at most 1.
    """

    def __init__(self, cells: Cells, weight: float) -> None:
        super().__init__(cells, 1.0, weight)
        self.targets = [Target(cells.columns, view=View("lost", weight))]

    def scores(self, real: Floats, syn: Floats) -> tuple[Floats, Floats]:
        is_pooled = np.arange(self.features) == POOLED_CODE
        counted = (real > _RATIO * syn) & ~is_pooled
        return self.weight * counted, -self.weight * (_RATIO * counted + is_pooled)


def _weight(cells: Cells, views: Views, bound: float, rows: float) -> float:
    """A view that counts for less can afford a larger λ, and so tells rare from impossible."""
    if cells.kind == "value" and views.has_levels(cells.columns[0]):
        return min(float(np.clip(rows / _ROWS_PER_WEIGHT, 1, _LEVEL_WEIGHT)), bound / _LEAST_RATIO)
    if cells.kind in ("value", "decimals", "digits", "grid") or {*cells.parts} & {
        "minute",
        "second",
    }:
        return _DIGIT_WEIGHT
    return bound / _RATIO if cells.kind in ("pair", "gap", "nulls") else 1.0


def impossible_in(
    reference: Reference, is_wanted: Callable[[Cells], bool] = bool, factor: float = 1.0
) -> list[Impossible]:
    """For the views that are wanted. Each counts `factor` times."""
    bound = float(np.clip(_NOISE / (reference.noise or 1e-9), _LEAST_RATIO, _RATIO))
    found: list[Impossible] = []
    with np.errstate(all="ignore"):
        views = Views(reference.synthetic, reference.fewer_rows)
        for cells in filter(is_wanted, views):
            weight = _weight(cells, views, bound, reference.fewer_rows)
            found.append(Impossible(cells, bound / weight, factor * weight))
            if cells.kind == "value":
                found.append(Lost(cells, max(weight, 1.0)))
    for each in found[:1]:
        each.encode = views.encode
    return found


METRIC = Metric(
    "impossible",
    "Impossible rows",
    impossible_in,
    details=lambda _, found: {"views": len(found), "ratio": found[0].weight * found[0].ratio},
    most_parts=20,
    unseen_variance=_RATIO**2 / 4,
    least_noise=lambda _: (_LEAST_RATIO, _LEAST_RATIO**2 / 4),
)
