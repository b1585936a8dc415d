"""Jensen-Shannon and Kullback-Leibler divergences of each column."""

import math
from typing import Any

import numpy as np

from synthgate.data.types import Floats
from synthgate.metrics.batches import BatchSums
from synthgate.metrics.bracket import Family
from synthgate.metrics.cells import ColumnCells
from synthgate.metrics.comparison import Comparison
from synthgate.metrics.definition import Metric
from synthgate.metrics.distances import jensen_shannon, kullback_leibler
from synthgate.metrics.exact import bracketed, brackets_of, worst_part
from synthgate.uncertainty.estimate import Estimate

# Rows added to every cell on each half, which keeps the ratio in a thin cell from running wild.
# Tuned on the settings of benchmarks/coverage.py.
_PSEUDO_ROWS = 0.7


class JensenShannon(ColumnCells):
    family = Family((0.0, math.log(2)), score_range=math.log(2) / 2, is_squared=True)

    def distance(self, real: Floats, syn: Floats) -> Floats:
        return np.asarray(jensen_shannon(real, syn))

    def witness(self, real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
        """JS = sup (E_real ln 2d + E_syn ln 2(1 − d)) / 2 over 0 < d < 1."""
        p, q = _steadied(real, syn)
        middle = (p + q) / 2
        return _log_of_ratio(p, middle) / 2, _log_of_ratio(q, middle) / 2


class KullbackLeibler(ColumnCells):
    """KL(synthetic ‖ real)."""

    family = Family(score_range=1.0, is_squared=True)

    def distance(self, real: Floats, syn: Floats) -> Floats:
        return np.asarray(kullback_leibler(syn, real))

    def witness(self, real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
        """KL = sup (E_syn f − E_real (e^f − 1)) (Nguyen, Wainwright and Jordan 2010)."""
        p, q = _steadied(real, syn)
        return 1 - np.divide(q, p, out=np.ones_like(p), where=p > 0), _log_of_ratio(q, p)

    def details(self, target: int, real: BatchSums, syn: BatchSums) -> dict[str, Any]:
        """`smoothed` has half a row more on each side of every cell that either side reaches."""
        used = real.means[0, 0] + syn.means[0, 0] > 0
        p, q = (side.means[0, 0, used] + 0.5 / side.mass.rows for side in (real, syn))
        return super().details(target, real, syn) | {
            "unsupported_mass": float(syn.means[0, 0] @ (real.means[0, 0] == 0)),
            "smoothed": float(kullback_leibler(q / q.sum(), p / p.sum())),
        }


def _by_column(name: str, statistic: type[ColumnCells]) -> Metric:
    return Metric(
        name,
        name,
        lambda reference: [statistic(*each, reference) for each in reference.binnings.items()],
        unit="nat",
        details=lambda reference, _: reference.cells_rule,
    )


def table_js(tables: Comparison) -> Estimate:
    return bracketed(_by_column("js", JensenShannon), tables)


def table_kl(tables: Comparison) -> Estimate:
    metric = _by_column("kl", KullbackLeibler)
    found, parts = brackets_of(metric, metric.statistics(tables.reference), tables)
    unbounded = {
        name: Estimate.invalid(
            f"{mass:.2%} of the synthetic rows fall where no real row does, so no valid interval "
            "exists; gate on js",
            raw=math.inf,
            unit="nat",
            details=part.details,
            target=part.target,
        )
        for name, part in parts["columns"].items()
        if (mass := part.details["unsupported_mass"])
    }
    worst = max(unbounded.values(), key=lambda part: part.details["smoothed"], default=None)
    support = {key: worst.details[key] for key in ("unsupported_mass", "smoothed") if worst}
    parts, details = (
        {"columns": parts["columns"] | unbounded},
        tables.reference.cells_rule | support,
    )
    return worst_part(found, worst, parts=parts, unit="nat", details=details)


def _steadied(real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
    """Both sides' shares. Those over all rows stay exact, so that `raw` is the textbook's."""
    added = np.array([[0.0], [2.0], [2.0]]) * _PSEUDO_ROWS / min(real.mass.rows, syn.mass.rows)
    return real.means + added, syn.means + added


def _log_of_ratio(top: Floats, bottom: Floats) -> Floats:
    """Zero in an empty cell, where no row is there to be scored."""
    return np.log(np.divide(top, bottom, out=np.ones_like(top), where=(top > 0) & (bottom > 0)))
