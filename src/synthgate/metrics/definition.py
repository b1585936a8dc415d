"""What defines a metric that the gate can judge, with or without privacy noise.

A metric is a list of statistics. Each has sums that add up over rows, a distance between two
tables' sums, and a sensitivity. `exact.py` and `noisy.py` turn them into estimates.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Protocol

import numpy as np
import polars as pl

from synthgate.data.target import Target
from synthgate.data.types import Floats
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.bracket import Bracket, Family, brackets
from synthgate.metrics.comparison import Comparison
from synthgate.metrics.precision import SHARE
from synthgate.metrics.reference import Reference
from synthgate.privacy.curator import Noisy
from synthgate.uncertainty.estimate import Estimate


class Statistic(ABC):
    """One distance for each of some targets. It is fixed before it sees a real row."""

    targets: Sequence[Target]
    family: Family = Family(SHARE, score_range=1.0)
    features: int = 1
    """How many sums each target has."""
    encode: Callable[[pl.DataFrame], pl.DataFrame] | None = None
    """A first step that `sums` relies on. Later statistics that have none of their own share it."""

    is_biased = True
    """Whether sampling alone pushes the distance up."""
    sums_gaps = False
    """Whether it adds up many absolute gaps, so that scatter adds in full, not in quadrature."""
    rounding = 0.0
    """The most that the grid of the sums moves the distance."""
    problem: str | None = None
    """Why the distance cannot show that a tolerance is met."""

    @abstractmethod
    def sums(self, frame: pl.DataFrame, rows: BatchedRows) -> BatchSums: ...

    @abstractmethod
    def distance(self, real: Floats, syn: Floats) -> Floats:
        """From mean features [target, feature]. From sums over m rows, it is m times as much."""

    def witness(self, real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
        """The scores of each side's features whose means add up to the distance.

        Only a metric with an `exact` estimator of its own can do without.
        """
        raise NotImplementedError

    def sensitivity(self, syn: Floats) -> float:
        """The most that one real row moves m times any distance to these synthetic means."""
        return 1.0

    def variance(self, distance: float) -> float:
        """A bound on the variance of one row's part in the distance: that of a 0/1 value."""
        return 0.25

    def check_sums(self, frame: pl.DataFrame, rows: BatchedRows) -> Floats:
        """Further sums over rows, for the metric's `calibrate`."""
        return np.empty(0)

    def brackets(self, real: BatchSums, syn: BatchSums) -> list[Bracket]:
        raw = self.distance(real.means[:, 0], syn.means[:, 0])
        return brackets(real, syn, self.witness, self.family, raw)

    def details(self, target: int, real: BatchSums, syn: BatchSums) -> dict[str, Any]:
        """What an exact estimate records of one target. It may show real values."""
        return {}


def by_encoding(
    statistics: Sequence[Statistic],
) -> list[tuple[Callable[[pl.DataFrame], pl.DataFrame], list[Statistic]]]:
    """Runs of statistics, each with the first step that they share."""
    runs: list[tuple[Callable[[pl.DataFrame], pl.DataFrame], list[Statistic]]] = []
    for each in statistics:
        if not runs or each.encode not in (None, runs[-1][0]):
            runs.append((each.encode or pl.DataFrame.clone, []))
        runs[-1][1].append(each)
    return runs


class NoisyQuery(Protocol):
    def __call__(
        self,
        scores: Callable[[Any, list[Floats]], Any],
        sensitivity: float,
        weight: float,
        purpose: str,
    ) -> Noisy:
        """`scores(statistics, their check_sums)` of each group of rows, with noise.

        Each score is rounded down to a hundredth, which `sensitivity` must allow for if a group has
        several. `weight` is taken from the metric's own weights in the plan of the budget.
        """


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    statistics: Callable[[Reference], Sequence[Statistic]]
    """There are none if it does not apply to these columns."""
    needs: str = "a column"
    is_floor: bool = False
    """Whether it is published as 1 less the distance, which must reach its tolerance."""
    unit: str = "1"
    details: Callable[[Reference, Any], dict[str, Any]] = field(default=lambda *_: {})
    """What defines it, from the reference and the statistics."""
    calibrate: Callable[[list[Any], NoisyQuery], None] | None = None
    """Sets what each group's statistics must know of the real rows before they get noise."""
    needs_all_rows: bool = False
    """Whether it grows stricter with the rows without end, so that a sample would be lenient."""
    exact: Callable[[Comparison], Estimate] | None = None
    """An exact estimate with a narrower interval, or more parts, than the witness bracket's."""
    most_parts: int | None = None
    """If its targets are too many to list, how many of the worst an exact estimate keeps."""
    unseen_variance: float = 0.0
    """A bound on one row's variance, for a distance that samples of a table never have from it."""
    least_noise: Callable[[float], tuple[float, float]] | None = field(default=lambda _: (1, 0.25))
    """Its usual sensitivity and variance at a distance, for saying how many rows it needs."""


def gated_metric(name: str) -> Metric:
    """The metric behind a key of `GatedTolerances`."""
    metric: Metric = import_module(f"synthgate.metrics.gated.{name}").METRIC
    return metric
