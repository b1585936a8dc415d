"""The noisy estimator: a metric's scores on a curator's rows. `looks.py` gives their intervals.

The synthetic table is frozen, so m times each distance has the statistic's sensitivity. So has the
worst of any number of them, which is all that is released.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import safe_name
from synthgate.data.binning import Binning
from synthgate.data.source import partition_rows
from synthgate.data.target import Stratum, Target
from synthgate.data.types import Floats
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.definition import Metric, Statistic, by_encoding
from synthgate.metrics.reference import Reference
from synthgate.privacy.curator import Curator, Noisy, Sealed
from synthgate.privacy.weights import NoisyWeights, weights_in
from synthgate.threads import lazily_in_parallel

# Scores are multiplied by this before they are rounded down, so that rounding costs no budget.
FINENESS = 100
_FEW_ROWS = 20_000
"""Fewer are not worth sharing between cores."""


@dataclass(frozen=True)
class Group:
    """All rows, or those in one cell of a stratum column."""

    rows: float
    """How many rows will be scored in it. With weights, the sum of the bounded ones."""
    rows_sigma: float = 0.0
    cell: tuple[Stratum, Binning, int] | None = None
    weights: NoisyWeights | None = None
    rate: float = 1.0
    """The share of the group's real rows that `rows` are."""

    def thinned(self, rate: float) -> "Group":
        """The group when coins keep that share of it. `rows` is then the expected number."""
        return replace(self, rows=rate * self.rows, rows_sigma=rate * self.rows_sigma, rate=rate)

    @property
    def thinning(self) -> float:
        """The variance that the coins give a mean over its rows, if one row's mean square is 1."""
        return (1 - self.rate) / self.rows

    @property
    def n_eff(self) -> float:
        """A stratum's rows may all be heavy, and are then worth only their sum."""
        return self.weights.n_eff if self.weights and self.cell is None else self.rows

    def weighed(self, real: pl.DataFrame) -> BatchedRows:
        """Real rows with their bounded weights."""
        return BatchedRows.together(
            real.height, self.weights.bounded(real) if self.weights else None
        )

    @property
    def stratum(self) -> Stratum | None:
        return self.cell and self.cell[0]

    def of(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self.cell is None:
            return frame
        stratum, binning, number = self.cell
        return frame.filter(pl.Series(binning.codes(frame[safe_name(stratum.column)]) == number))


class Scorer:
    """One metric's statistics in one group of rows, with the synthetic table's side of them."""

    def __init__(self, group: Group, statistics: Sequence[Statistic], reference: Reference) -> None:
        self.group, self.statistics, self.reference = group, statistics, reference
        self.targets = [target for each in statistics for target in each.targets]
        frame, weights = reference.synthetic, reference.weights[1]
        size = min(partition_rows(frame.width), max(frame.height // 2 + 1, _FEW_ROWS))
        spans = [slice(start, start + size) for start in range(0, max(frame.height, 1), size)]
        parts = lazily_in_parallel(
            lambda each: self.sums(frame[each], None if weights is None else weights[each]), spans
        )
        own = reduce(lambda first, second: list(map(operator.add, first, second)), parts)
        self._means = [each.sums[:, 0] / each.mass.total for each in own]

    def sums(self, frame: pl.DataFrame, weights: Floats | None = None) -> list[BatchSums]:
        rows, sums = BatchedRows.together(frame.height, weights), []
        for encode, statistics in by_encoding(self.statistics):
            encoded = encode(frame)
            sums += [statistic.sums(encoded, rows) for statistic in statistics]
        return sums

    def scores(self, sums: Sequence[BatchSums]) -> Floats:
        """m times each target's distance."""
        return np.concatenate(
            [
                statistic.distance(real.sums[:, 0], real.mass.total * syn)
                for statistic, real, syn in zip(self.statistics, sums, self._means, strict=True)
            ]
        )

    @property
    def sensitivity(self) -> float:
        return max(map(lambda each, syn: each.sensitivity(syn), self.statistics, self._means))

    def distance(self, frame: pl.DataFrame) -> float:
        """The worst target's, for rows of the group that may be read without noise."""
        weights = weights_in(frame, self.reference.request.spec.evaluation.weights)
        total = frame.height if weights is None else float(weights.sum())
        return float(self.scores(self.sums(frame, weights)).max()) / (total or 1)


@dataclass(frozen=True)
class GroupSums:
    """What one scorer needs of the real rows."""

    sums: list[BatchSums]
    checks: list[Floats]

    @classmethod
    def of(cls, scorer: Scorer, frame: pl.DataFrame) -> "GroupSums":
        frame = scorer.group.of(frame)
        rows = scorer.group.weighed(frame)
        checks = [each.check_sums(frame, rows) for each in scorer.statistics]
        return cls(scorer.sums(frame, rows.weights), checks)

    def __add__(self, other: "GroupSums") -> "GroupSums":
        sums = [one + two for one, two in zip(self.sums, other.sums, strict=True)]
        return GroupSums(sums, list(map(np.add, self.checks, other.checks)))


@dataclass
class NoisyMeasurement:
    """One metric in groups that share no row, so that a row moves only one group's scores."""

    metric: Metric
    scorers: Sequence[Scorer]
    curator: Curator
    sealed: Sealed[list[GroupSums]]
    label: str
    unit_rho: float
    weight: float
    """How many times `unit_rho` it has left to spend."""

    def scores(self, keep: float) -> Noisy:
        """Each group's worst score. The share `keep` of its weight is left for a second look."""
        if self.metric.calibrate:
            self.metric.calibrate([each.statistics for each in self.scorers], self._ask)
        return self.scores_again(keep)

    def scores_again(self, keep: float = 0.0) -> Noisy:
        return self._measure(
            lambda scorer, real: scorer.scores(real.sums).max(),
            max(scorer.sensitivity for scorer in self.scorers),
            (1 - keep) * self.weight,
            self.label,
        )

    @property
    def kept(self) -> float:
        """The ρ that it has not spent."""
        return self.weight and self.unit_rho * self.weight

    def worst_target(self, stratum: Stratum | None, rho: float) -> Target:
        """Select the worst column or pair of one group."""
        for number, scorer in enumerate(self.scorers):
            if scorer.group.stratum == stratum:
                return scorer.targets[self._select(number, rho)].within(stratum)
        return Target(stratum=stratum)

    def _select(self, number: int, rho: float) -> int:
        scorer = self.scorers[number]
        if len(scorer.targets) == 1:
            return 0
        return self.curator.select(
            self.sealed,
            lambda sums: FINENESS * scorer.scores(sums[number].sums),
            sensitivity=math.floor(FINENESS * scorer.sensitivity) + 1,
            rho=rho,
            purpose=f"gate: which part is worst in {self.label}",
        )

    def _ask(
        self,
        scores: Callable[[Any, list[Floats]], Any],
        sensitivity: float,
        weight: float,
        purpose: str,
    ) -> Noisy:
        return self._measure(
            lambda scorer, real: scores(scorer.statistics, real.checks),
            sensitivity,
            weight,
            purpose,
        )

    def _measure(
        self,
        scores: Callable[[Scorer, GroupSums], Any],
        sensitivity: float,
        weight: float,
        purpose: str,
    ) -> Noisy:
        """[group, score]"""

        def scaled(sums: list[GroupSums]) -> Any:
            values = list(map(scores, self.scorers, sums))
            return in_steps(values).reshape(len(self.scorers), -1)

        self.weight -= weight
        noisy = self.curator.measure(
            self.sealed,
            scaled,
            # One more covers the rounding of a score, and floating-point error.
            sensitivity=math.floor(FINENESS * sensitivity) + 1,
            rho=self.unit_rho * weight,
            purpose=f"gate: {purpose}",
        )
        return Noisy(noisy.values / FINENESS, noisy.sigma / FINENESS)


def in_steps(scores: Any) -> Any:
    return np.floor(FINENESS * np.asarray(scores)).astype(np.int64)
