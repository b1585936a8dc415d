"""Coverage of the real support by pairs of columns, and by neighbourhoods of whole rows."""

from typing import Any

import numpy as np

from synthgate.column_names import safe_name
from synthgate.data.binning import POOLED
from synthgate.metrics.arrays import Arrays
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.bracket import brackets_of_scores
from synthgate.metrics.cells import PAIR_GROUPS, PairCells
from synthgate.metrics.comparison import Comparison
from synthgate.metrics.definition import Metric
from synthgate.metrics.exact import bracketed, complement
from synthgate.metrics.gated.covg import Uncovered, missed_cells, with_missed
from synthgate.uncertainty.estimate import Estimate

NEIGHBOURS = 5
NEIGHBOUR_ROWS = 5_000
_ROWS_PER_STEP = 256


class UncoveredPairs(Uncovered, PairCells):
    def details(self, target: int, real: BatchSums, syn: BatchSums) -> dict[str, Any]:
        one, other = (self.labels[safe_name(name)] for name in self.targets[target].columns)
        return super().details(target, real, syn) | missed_cells(
            real.sums[target].sum(axis=0),
            self.absent(syn.sums[target].sum(axis=0)),
            lambda cell: (
                f"{[*one, POOLED][min(cell // self.side, len(one))]} × "
                f"{[*other, POOLED][min(cell % self.side, len(other))]}"
            ),
        )


_GRID = Metric(
    "covg_grid",
    "Coverage of each pair's grid",
    lambda reference: UncoveredPairs.all_of(reference, pooled_apart=True),
    needs="two columns",
    is_floor=True,
    details=lambda *_: {"support": f"{PAIR_GROUPS} groups a column, by mass"},
)


def by_grid(tables: Comparison) -> Estimate:
    return with_missed(bracketed(_GRID, tables))


def by_neighbours(arrays: Arrays) -> Estimate:
    """The share of real rows that have a synthetic row as near as their fifth real neighbour.

    With equal numbers of rows, equal distributions score about 0.97 (Naeem and others 2020).
    """
    real, syn, rng = arrays.real, arrays.syn, arrays.request.rng("covg_neighbours")
    places = real.holding(np.arange(len(real), dtype=np.float64)).take(real.shares > 0)
    syn = syn.take(syn.shares > 0)
    rows = min(len(places), len(syn), NEIGHBOUR_ROWS)
    chosen = places.at_most(rows, rng).values.astype(np.intp)
    real, syn = real.take(chosen), syn.at_most(rows, rng)
    if rows - np.bincount(real.batch).max() < NEIGHBOURS:
        return Estimate.invalid(f"each real row needs {NEIGHBOURS} independent neighbours")
    absent = _is_unreached(real, syn)
    details = {
        "support": f"balls out to {NEIGHBOURS} real neighbours, Euclidean, by mass",
        "rows_used": [rows, rows],
    } | missed_cells(real.shares, absent, lambda row: arrays.row_names[int(chosen[row])])
    scores = np.tile(real.totals(absent.astype(np.float64)), (1, 3, 1))
    (bracket,) = brackets_of_scores(scores, 0 * scores, real.mass, real.mass, Uncovered.family)
    return complement(bracket.estimate(details=details))


def _is_unreached(real: BatchedRows, syn: BatchedRows) -> Any:
    centre = np.median(real.values, axis=0)
    x, y = real.values - centre, syn.values - centre
    x_norms, y_norms = np.einsum("ij,ij->i", x, x), np.einsum("ij,ij->i", y, y)
    unreached = np.empty(len(x), dtype=bool)
    for start in range(0, len(x), _ROWS_PER_STEP):
        # Squared distances, less the step's own norms, which cancel in the comparison.
        step = slice(start, start + _ROWS_PER_STEP)
        to_real = x_norms - 2 * x[step] @ x.T
        to_real[real.batch[step, None] == real.batch] = np.inf
        radii = np.partition(to_real, NEIGHBOURS - 1, axis=1)[:, NEIGHBOURS - 1]
        nearest = (y_norms - 2 * x[step] @ y.T).min(axis=1)
        unreached[step] = nearest > radii + 1e-12 * x_norms[step]
    return unreached
