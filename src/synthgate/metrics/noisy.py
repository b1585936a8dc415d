"""The noisy estimator: a metric on a curator's rows, with the privacy noise in its interval.

The synthetic table is frozen, so m times each distance has the statistic's sensitivity. So has the
worst of any number of them, which is all that is released.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import safe_name
from synthgate.data.binning import Binning
from synthgate.data.target import Stratum, Target
from synthgate.data.types import Floats
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.definition import Metric, Statistic
from synthgate.metrics.exact import complement
from synthgate.metrics.reference import Reference
from synthgate.privacy.curator import Curator, Noisy, Sealed
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import FIXED, UNDERSTATED, Component, ErrorBudget, Estimate

# Scores are multiplied by this before they are rounded down, so that rounding costs no budget.
_FINENESS = 100
# Round sizes. The floor only tells a failure from an inconclusive result.
_FLOOR_ROWS, _FLOOR_SAMPLES = 4_000, 6


@dataclass(frozen=True)
class Group:
    """All rows, or those in one cell of a stratum column."""

    rows: float
    """How many rows will be scored in it."""
    rows_sigma: float = 0.0
    cell: tuple[Stratum, Binning, int] | None = None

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
        self._means = [each.sums[:, 0] / each.mass.total for each in self.sums(reference.synthetic)]

    def sums(self, frame: pl.DataFrame) -> list[BatchSums]:
        encode, rows = self.statistics[0].encode, BatchedRows.together(frame.height)
        frame = encode(frame) if encode else frame
        return [statistic.sums(frame, rows) for statistic in self.statistics]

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
        return float(self.scores(self.sums(frame)).max()) / max(frame.height, 1)


@dataclass(frozen=True)
class GroupSums:
    """What one scorer needs of the real rows."""

    sums: list[BatchSums]
    checks: list[Floats]

    @classmethod
    def of(cls, scorer: Scorer, frame: pl.DataFrame) -> "GroupSums":
        frame = scorer.group.of(frame)
        return cls(scorer.sums(frame), [each.check_sums(frame) for each in scorer.statistics])

    def __add__(self, other: "GroupSums") -> "GroupSums":
        sums = [one + two for one, two in zip(self.sums, other.sums, strict=True)]
        return GroupSums(sums, list(map(np.add, self.checks, other.checks)))


@dataclass
class NoisyMeasurement:
    """One metric in groups that share no row, so that a row moves only one group's scores."""

    metric: Metric
    scorers: Sequence[Scorer]
    curator: Curator
    sealed: Sealed[Any]
    place: int
    """Of its groups' sums among those that are sealed."""
    label: str
    unit_rho: float
    weight: float
    """How many times `unit_rho` it has left to spend."""

    def estimates(self, tolerance: float, *, is_sample: bool) -> dict[Target, Estimate]:
        """Each group's worst distance. `is_sample` says that the reference is one."""
        if self.metric.calibrate:
            self.metric.calibrate([each.statistics for each in self.scorers], self._ask)
        sensitivity = max(scorer.sensitivity for scorer in self.scorers)
        noisy = self._measure(
            lambda scorer, real: scorer.scores(real.sums).max(),
            sensitivity,
            self.weight,
            self.label,
        )
        return {
            Target(stratum=scorer.group.stratum): self._estimate(
                scorer, Noisy(score, noisy.sigma), tolerance, is_sample
            )
            for scorer, (score,) in zip(self.scorers, noisy.values, strict=True)
        }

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
            lambda sums: _FINENESS * scorer.scores(sums[self.place][number].sums),
            sensitivity=math.floor(_FINENESS * scorer.sensitivity) + 1,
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

        def scaled(sums: list[list[GroupSums]]) -> Any:
            values = _FINENESS * np.array(list(map(scores, self.scorers, sums[self.place])))
            return np.floor(values).astype(np.int64).reshape(len(self.scorers), -1)

        self.weight -= weight
        noisy = self.curator.measure(
            self.sealed,
            scaled,
            # One more covers the rounding of a score, and floating-point error.
            sensitivity=math.floor(_FINENESS * sensitivity) + 1,
            rho=self.unit_rho * weight,
            purpose=f"gate: {purpose}",
        )
        return Noisy(noisy.values / _FINENESS, noisy.sigma / _FINENESS)

    def _estimate(
        self, scorer: Scorer, score: Noisy, tolerance: float, is_sample: bool
    ) -> Estimate:
        """The distance is a supremum over witnesses, so `raw` is at least the true witness's mean.

        That gives the upper end, whatever the number of targets. The lower end allows for the floor
        and for the worst of them, and only tells a failure from an inconclusive result.
        """
        group, statistics, reference = scorer.group, scorer.statistics, scorer.reference
        raw, n_eff = float(score.values) / group.rows, group.rows / self.curator.max_rows
        variance = max(each.variance(max(raw, tolerance)) for each in statistics)
        # Rows that stand for more than themselves: the real ones, or a sample of the synthetic.
        sampled = (reference.request.against == "population") / n_eff
        sampled += is_sample / reference.synthetic.height
        u_sampling = math.sqrt(variance * sampled)
        u_dp = math.hypot(score.sigma, raw * group.rows_sigma) / group.rows
        floor, u_random = (
            _floor(scorer, 1 / sampled) if sampled else 0.0,
            math.hypot(u_sampling, u_dp),
        )
        rounding = max(each.rounding for each in statistics)
        rivals = len(scorer.targets) if sampled else 1
        low = raw - floor - coverage_factor(1 - 0.05 / rivals) * u_random - rounding
        high = raw + coverage_factor() * u_random + rounding
        if (problem := statistics[0].problem) and low <= tolerance:
            return Estimate.invalid(problem, raw=raw)
        record = {"seed": reference.request.seed, "rng": "PCG64"}
        budget = replace(FIXED, dp=Component("analytic", u_dp, {"mechanism": "discrete_gaussian"}))
        if sampled:
            budget = ErrorBudget(
                sampling=Component("analytic", u_sampling, {"n_eff": n_eff}),
                dp=budget.dp,
                # The bias lies between 0 and the floor: a rectangular distribution (GUM 4.3.7).
                eval=Component(
                    "bootstrap",
                    floor / math.sqrt(12),
                    record | {"floor": floor, "B": _FLOOR_SAMPLES},
                ),
            )
        estimate = Estimate.between(
            low,
            high,
            raw=raw,
            err_budget=budget,
            domain=statistics[0].family.domain,
            n_eff=n_eff,
            details=self.metric.details(reference, statistics)
            | record
            | ({UNDERSTATED: problem} if problem else {}),
        )
        return complement(estimate) if self.metric.is_floor else estimate


def _floor(scorer: Scorer, rows: float) -> float:
    """What that many rows of the synthetic table itself would score. It shrinks as 1/√rows."""
    if not scorer.statistics[0].is_biased:
        return 0.0
    frame, rng = scorer.reference.synthetic, scorer.reference.request.rng("floor")
    size = max(1, min(round(rows), _FLOOR_ROWS))
    samples = (frame[rng.integers(frame.height, size=size)] for _ in range(_FLOOR_SAMPLES))
    return float(np.mean(list(map(scorer.distance, samples)))) * math.sqrt(min(size / rows, 1.0))
