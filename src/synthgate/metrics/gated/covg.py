"""The share of real rows whose level or bin the synthetic table reaches (S402-5).

The synthetic rows are taken as given, so the doubt is only in how much of the real population
lies where they do not.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from synthgate.data.binning import Binning, Bins, Levels, commonest_levels
from synthgate.data.types import Floats
from synthgate.limits import MAX_DECLARED_LEVELS
from synthgate.metrics.batches import BatchSums
from synthgate.metrics.bracket import Bracket, brackets
from synthgate.metrics.cells import ColumnCells
from synthgate.metrics.comparison import Comparison
from synthgate.metrics.definition import Metric, Statistic
from synthgate.metrics.exact import bracketed
from synthgate.metrics.reference import Reference
from synthgate.uncertainty.estimate import Estimate

_MOST_NAMED = 50


class Uncovered(Statistic):
    """The real share in cells that have no synthetic row."""

    is_biased = False

    def absent(self, syn: Floats) -> Any:
        return syn == 0

    def distance(self, real: Floats, syn: Floats) -> Floats:
        return np.asarray((real * self.absent(syn)).sum(axis=-1))

    def witness(self, real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
        """Nothing is fitted, so the three witnesses are one."""
        scores = np.repeat(self.absent(syn.sums.sum(axis=1))[:, None], 3, axis=1) * 1.0
        return scores, np.zeros_like(scores)

    def brackets(self, real: BatchSums, syn: BatchSums) -> list[Bracket]:
        counts = real.sums.sum(axis=1)
        raw = self.distance(counts, syn.sums.sum(axis=1)) / counts.sum(axis=-1)
        return brackets(real, real, lambda *_: self.witness(real, syn), self.family, raw)


class UncoveredLevels(Uncovered, ColumnCells):
    def absent(self, syn: Floats) -> Any:
        absent = syn == 0
        # The last cell of text holds the pooled level, which stands for no level in particular.
        absent[..., -1] |= isinstance(self.binning, Levels)
        return absent

    def details(self, target: int, real: BatchSums, syn: BatchSums) -> dict[str, Any]:
        absent, labels = self.absent(syn.sums[0].sum(axis=0)), self.binning.labels(self.type)
        return missed_cells(real.sums[0].sum(axis=0), absent, labels.__getitem__)


def missed_cells(masses: Floats, absent: Any, label: Callable[[int], object]) -> dict[str, Any]:
    missed = np.flatnonzero(absent & (masses > 0))
    heaviest = missed[np.argsort(-masses[missed], kind="stable")[:_MOST_NAMED]]
    return {
        "by_count": 1 - len(missed) / np.count_nonzero(masses),
        "missed": [label(cell) for cell in heaviest.tolist()],
        "missed_count": len(missed),
    }


def with_missed(estimate: Estimate) -> Estimate:
    """The headline, with what each of its parts misses."""
    parts = {name: part.details for kind in estimate.parts.values() for name, part in kind.items()}
    missed = {name: details["missed"] for name, details in parts.items() if details["missed"]}
    by_count = min((details["by_count"] for details in parts.values()), default=1.0)
    return replace(estimate, details=estimate.details | {"by_count": by_count, "missed": missed})


def _cells(name: str, usual: Binning, reference: Reference) -> Binning:
    values = reference.frame[name]
    if not isinstance(usual, Bins):
        return Levels(tuple(commonest_levels(values)[:MAX_DECLARED_LEVELS]))
    if reference.real is not None:
        return usual
    # Real bins show where the synthetic values end, or have a gap. Their own bins would span both.
    return usual.fenced(values) if reference.is_declared(name) else usual.with_gaps(values)


def _statistics(reference: Reference) -> list[UncoveredLevels]:
    return [
        UncoveredLevels(name, _cells(name, usual, reference), reference)
        for name, usual in reference.fenced_binnings.items()
    ]


def _exact(tables: Comparison) -> Estimate:
    return with_missed(bracketed(METRIC, tables))


METRIC = Metric(
    "covg",
    "Coverage of the real values",
    _statistics,
    is_floor=True,
    details=lambda *_: {"support": "levels and bins, by mass"},
    exact=_exact,
)
