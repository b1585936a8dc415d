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
from synthgate.privacy.weights import SLIGHT, NoisyWeights, weights_in
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import FIXED, UNDERSTATED, Component, ErrorBudget, Estimate

# Scores are multiplied by this before they are rounded down, so that rounding costs no budget.
_FINENESS = 100
# Round sizes. The floor only tells a failure from an inconclusive result.
_FLOOR_ROWS, _FLOOR_SAMPLES = 4_000, 6
_FLOOR_SPREAD = 0.75
"""The most that a sum of absolute normal gaps varies, for its mean: √(π/2 − 1), with one gap."""
_MISS, SECOND_MISS = 0.025, 0.02
"""The chance that an upper end is too low, and the part of it that a second look may take."""


@dataclass(frozen=True)
class Group:
    """All rows, or those in one cell of a stratum column."""

    rows: float
    """How many rows will be scored in it. With weights, the sum of the bounded ones."""
    rows_sigma: float = 0.0
    cell: tuple[Stratum, Binning, int] | None = None
    weights: NoisyWeights | None = None

    @property
    def n_eff(self) -> float:
        """A stratum's rows may all be heavy, and are then worth only their sum."""
        return self.weights.n_eff if self.weights and self.cell is None else self.rows

    def weighed(self, real: pl.DataFrame) -> BatchedRows:
        """Real rows with their bounded weights."""
        return BatchedRows.together(real.height, self.weights and self.weights.bounded(real))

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
        own = self.sums(reference.synthetic, reference.weights[1])
        self._means = [each.sums[:, 0] / each.mass.total for each in own]

    def sums(self, frame: pl.DataFrame, weights: Floats | None = None) -> list[BatchSums]:
        encode, rows = self.statistics[0].encode, BatchedRows.together(frame.height, weights)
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
    sealed: Sealed[Any]
    place: int
    """Of its groups' sums among those that are sealed."""
    label: str
    unit_rho: float
    weight: float
    """How many times `unit_rho` it has left to spend."""

    def looks(self, tolerance: float, *, is_sample: bool, keep: float = 0.0) -> list["Look"]:
        """Each group's worst distance. `is_sample` says that the reference is one.

        The share `keep` of the distance's weight is left for a second look.
        """
        if self.metric.calibrate:
            self.metric.calibrate([each.statistics for each in self.scorers], self._ask)
        noisy = self._measure(
            lambda scorer, real: scorer.scores(real.sums).max(),
            max(scorer.sensitivity for scorer in self.scorers),
            (1 - keep) * self.weight,
            self.label,
        )
        looks = []
        for number, (scorer, (score,)) in enumerate(zip(self.scorers, noisy.values, strict=True)):
            sampled = _sampled(scorer, self.curator.max_rows, is_sample)
            floor = _floor(scorer, 1 / sampled) if sampled else 0.0
            looks.append(Look(self, number, Noisy(score, noisy.sigma), tolerance, sampled, floor))
        return looks

    @property
    def kept(self) -> float:
        """The ρ that it has not spent."""
        return self.unit_rho * self.weight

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
            values = list(map(scores, self.scorers, sums[self.place]))
            return _scaled(values).reshape(len(self.scorers), -1)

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


def _scaled(scores: Any) -> Any:
    return np.floor(_FINENESS * np.asarray(scores)).astype(np.int64)


@dataclass(frozen=True)
class Look:
    """A noisy distance of one group, and the interval that follows from it.

    The distance is a supremum over witnesses, so `raw` is at least the true witness's mean. That
    gives the upper end, whatever the number of targets. The lower end allows for the floor and for
    the worst of them, and only tells a failure from an inconclusive result.
    """

    measurement: NoisyMeasurement
    number: int
    """Of its group."""
    score: Noisy
    tolerance: float
    sampled: float
    """The variance of a mean of rows that were not scored as they are, if one row's is 1."""
    floor: float
    second: Noisy | None = None
    """What a second look gave: a score that, but for its noise, is at least this group's."""

    @property
    def scorer(self) -> Scorer:
        return self.measurement.scorers[self.number]

    @property
    def raw(self) -> float:
        return float(self.score.values) / self.scorer.group.rows

    @property
    def low(self) -> float:
        rivals = len(self.scorer.targets) if self.sampled else 1
        spread = math.hypot(*self._errors(self.score))
        return self.raw - self.floor - coverage_factor(1 - 0.05 / rivals) * spread - self._rounding

    @property
    def high(self) -> float:
        if not self.measurement.kept:
            return self.upper(self.score, _MISS)
        first = self.upper(self.score, _MISS - SECOND_MISS)
        return min(first, self.upper(self.second, SECOND_MISS)) if self.second else first

    def upper(self, score: Noisy, miss: float) -> float:
        """The end that the distance passes with the chance `miss`, after such a score."""
        scorer, k = self.scorer, coverage_factor(1 - 2 * miss)
        raw = float(score.values) / scorer.group.rows
        high = raw + k * math.hypot(*self._errors(score))
        if self._is_smoothed:
            is_sum = scorer.statistics[0].sums_gaps
            high = high + self.floor if is_sum else math.hypot(max(high, 0.0), self.floor)
        if scorer.group.weights:
            high = max(high, raw + k * score.sigma / scorer.group.rows + SLIGHT * self.tolerance)
        return high + self._rounding

    @property
    def _is_smoothed(self) -> bool:
        """Whether the table that is judged has scatter in its heavy rows that the score lacks."""
        return bool(self.scorer.group.weights) and self.scorer.reference.request.against == "table"

    @property
    def _rounding(self) -> float:
        return max(each.rounding for each in self.scorer.statistics)

    def _errors(self, score: Noisy) -> tuple[float, float]:
        """u_sampling and u_dp."""
        group, statistics = self.scorer.group, self.scorer.statistics
        raw = float(score.values) / group.rows
        variance = max(each.variance(max(raw, self.tolerance)) for each in statistics)
        misplaced = group.weights.misplaced * math.sqrt(variance) if group.weights else 0.0
        noise = math.hypot(score.sigma, raw * group.rows_sigma, misplaced)
        sampling = math.sqrt(variance * self.sampled)
        if self._is_smoothed and statistics[0].sums_gaps:
            # By the triangle inequality, scatter adds at most its own distance: about the floor.
            sampling = min(sampling, _FLOOR_SPREAD * self.floor)
        return sampling, noise / group.rows

    def estimate(self) -> Estimate:
        scorer, metric, high = self.scorer, self.measurement.metric, self.high
        statistics, reference = scorer.statistics, scorer.reference
        if (problem := statistics[0].problem) and self.low <= self.tolerance:
            return Estimate.invalid(problem, raw=self.raw)
        is_second = self.second is not None and high == self.upper(self.second, SECOND_MISS)
        u_sampling, u_dp = self._errors(self.second if self.second and is_second else self.score)
        n_eff = scorer.group.n_eff / self.measurement.curator.max_rows
        record = {"seed": reference.request.seed, "rng": "PCG64"}
        budget = replace(FIXED, dp=Component("analytic", u_dp, {"mechanism": "discrete_gaussian"}))
        if self.sampled:
            budget = ErrorBudget(
                sampling=Component("analytic", u_sampling, {"n_eff": n_eff}),
                dp=budget.dp,
                # The bias lies between 0 and the floor: a rectangular distribution (GUM 4.3.7).
                eval=Component(
                    "bootstrap",
                    self.floor / math.sqrt(12),
                    record | {"floor": self.floor, "B": _FLOOR_SAMPLES},
                ),
            )
        estimate = Estimate.between(
            min(self.low, high),
            high,
            raw=min(self.raw, high),
            err_budget=budget,
            domain=statistics[0].family.domain,
            n_eff=n_eff,
            details=metric.details(reference, statistics)
            | record
            | ({UNDERSTATED: problem} if problem else {}),
        )
        return complement(estimate) if metric.is_floor else estimate


def second_look(looks: Sequence[Look], rho: float) -> list[Look]:
    """One more measurement for all of them: the furthest that any is past the score that passes.

    Each is divided by its sensitivity, so their maximum has that of one row and all of `rho`. It
    bounds every one from above, which is what a pass needs, and says nothing from below.
    """
    curator, sealed = looks[0].measurement.curator, looks[0].measurement.sealed
    sigma, limits = curator.sigma(1 + 1 / _FINENESS, rho), []
    for look in looks:
        rows, unit = look.scorer.group.rows, look.scorer.sensitivity
        scores = np.linspace(0, look.tolerance * rows, _FINENESS)
        highs = [look.upper(Noisy(score, unit * sigma), SECOND_MISS) for score in scores]
        limits.append((float(np.interp(look.tolerance, highs, scores)), unit))

    def furthest(sums: list[list[GroupSums]]) -> Any:
        return _scaled(
            max(
                (look.scorer.scores(sums[look.measurement.place][look.number].sums).max() - limit)
                / unit
                for look, (limit, unit) in zip(looks, limits, strict=True)
            )
        )

    noisy = curator.measure(
        sealed,
        furthest,
        sensitivity=_FINENESS + 1,
        rho=rho,
        purpose="gate: the unsettled distances together",
    )
    past, sigma = noisy.values / _FINENESS, noisy.sigma / _FINENESS
    return [
        replace(look, second=Noisy(limit + unit * past, unit * sigma))
        for look, (limit, unit) in zip(looks, limits, strict=True)
    ]


def _sampled(scorer: Scorer, max_rows: int, is_sample: bool) -> float:
    """For rows that stand for others: the real ones, the heavy ones, or some of the synthetic."""
    group, reference = scorer.group, scorer.reference
    real = group.weights.scatter / group.rows**2 if group.weights else 0.0
    if reference.request.against == "population":
        real = 1 / group.n_eff
    return max_rows * real + is_sample / reference.synthetic_rows


def _floor(scorer: Scorer, rows: float) -> float:
    """What that many rows of the synthetic table itself would score. It shrinks as 1/√rows."""
    if not scorer.statistics[0].is_biased:
        return 0.0
    reference, size = scorer.reference, max(1, min(round(rows), _FLOOR_ROWS))
    frame, rng = reference.synthetic, reference.request.rng("floor")
    samples = (resampled(frame, reference.weights[1], size, rng) for _ in range(_FLOOR_SAMPLES))
    return float(np.mean(list(map(scorer.distance, samples)))) * math.sqrt(min(size / rows, 1.0))


def resampled(
    frame: pl.DataFrame, weights: Floats | None, size: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Rows drawn with replacement, in proportion to any weights."""
    return frame[
        rng.choice(frame.height, size, p=None if weights is None else weights / weights.sum())
    ]
