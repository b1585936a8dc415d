"""The interval of a noisy distance, from one measurement of it or from two."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from synthgate.data.types import Floats
from synthgate.metrics.exact import complement
from synthgate.metrics.noisy import FINENESS, GroupSums, NoisyMeasurement, Scorer, in_steps
from synthgate.privacy.curator import Noisy, Sealed
from synthgate.privacy.weights import SLIGHT
from synthgate.threads import in_parallel
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import FIXED, UNDERSTATED, Component, ErrorBudget, Estimate

K = TypeVar("K")

# Round sizes. The floor only tells a failure from an inconclusive result.
_FLOOR_ROWS, _FLOOR_SAMPLES = 4_000, 6
_FLOOR_SPREAD = 0.75
"""The most that a sum of absolute normal gaps varies, for its mean: √(π/2 − 1), with one gap."""
_DOUBT, _WELL_WITHIN = 1.5, 0.6
_MISS, _SECOND_MISS = 0.025, 0.02
"""The chance that an upper end is too low, and the part of it that a second look may take."""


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
        first = self.upper(self.score, _MISS - _SECOND_MISS)
        return min(first, self.upper(self.second, _SECOND_MISS)) if self.second else first

    @property
    def may_pass(self) -> bool:
        """Whether it can have a second look, and noise could well be all that puts it over."""
        doubt = _DOUBT * math.hypot(*self._errors(self.score))
        return bool(self.measurement.kept) and self.raw - self.floor - doubt <= self.tolerance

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
        # Coins keep a binomial number of rows, and the score is divided by its mean.
        sampling = math.sqrt(variance * self.sampled + raw**2 * group.thinning)
        if self._is_smoothed and statistics[0].sums_gaps:
            # By the triangle inequality, scatter adds at most its own distance: about the floor.
            sampling = min(sampling, _FLOOR_SPREAD * self.floor)
        return sampling, noise / group.rows

    def estimate(self) -> Estimate:
        scorer, metric, high = self.scorer, self.measurement.metric, self.high
        statistics, reference = scorer.statistics, scorer.reference
        if (problem := statistics[0].problem) and self.low <= self.tolerance:
            return Estimate.invalid(problem, raw=self.raw)
        is_second = self.second is not None and high == self.upper(self.second, _SECOND_MISS)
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


def first_looks(
    measurement: NoisyMeasurement, tolerance: float, *, is_sample: bool, keep: float
) -> list[Look]:
    """One for each group. `is_sample` says that the reference is a sample of the synthetic rows."""
    noisy, looks = measurement.scores(keep), []
    for number, scorer in enumerate(measurement.scorers):
        sampled = _sampled(scorer, measurement.curator.max_rows, is_sample)
        floor = _floor(scorer, 1 / sampled) if sampled else 0.0
        score = Noisy(noisy.values[number, 0], noisy.sigma)
        looks.append(Look(measurement, number, score, tolerance, sampled, floor))
    return looks


def last_looks(looks: Mapping[K, list[Look]], blocking: Collection[K]) -> dict[K, list[Look]]:
    """What each kept back goes on one joint look at the unsettled ones, if that may pass them all.

    Otherwise each measures its own distance again. If one is unsettled, those that are well within
    their tolerances leave their part for naming what is wrong. One that kept nothing is final.
    """
    found = {key: list(own) for key, own in looks.items()}
    unsettled = {
        (key, look.number): look
        for key, own in looks.items()
        for look in own
        if key in blocking and look.high > look.tolerance
    }
    if not (unsettled and all(look.may_pass for look in unsettled.values())):
        return found | {
            key: _repeated_looks(own)
            for key, own in looks.items()
            if own[0].measurement.kept
            if not unsettled or any(look.high > _WELL_WITHIN * look.tolerance for look in own)
        }
    kept = sum(own[0].measurement.kept for own in looks.values())
    again = second_look([*unsettled.values()], kept)
    for (key, number), look in zip(unsettled, again, strict=True):
        found[key][number] = look
    return found


def _repeated_looks(looks: Sequence[Look]) -> list[Look]:
    """One measurement's looks, each averaged with another that takes all that was kept back."""
    again = looks[0].measurement.scores_again()
    share = looks[0].score.sigma ** 2 / (looks[0].score.sigma ** 2 + again.sigma**2)
    sigma = again.sigma * math.sqrt(share)
    return [
        replace(look, score=Noisy((1 - share) * look.score.values + share * values[0], sigma))
        for look, values in zip(looks, again.values, strict=True)
    ]


def second_look(looks: Sequence[Look], rho: float) -> list[Look]:
    """One more measurement for all of them: the furthest that any is past the score that passes.

    Each is divided by its sensitivity, so their maximum has that of one unit and all of `rho`. It
    bounds every one from above, which is what a pass needs, and says nothing from below.
    """
    curator = looks[0].measurement.curator.by_unit()
    sealed = Sealed.together([look.measurement.sealed for look in looks])
    sigma, limits = curator.sigma(1 + 1 / FINENESS, rho), []
    for look in looks:
        rows, unit = (
            look.scorer.group.rows,
            look.scorer.sensitivity * look.measurement.curator.max_rows,
        )
        scores = np.linspace(0, look.tolerance * rows, FINENESS)
        highs = [look.upper(Noisy(score, unit * sigma), _SECOND_MISS) for score in scores]
        limits.append((float(np.interp(look.tolerance, highs, scores)), unit))

    def furthest(each: list[list[GroupSums]]) -> Any:
        return in_steps(
            max(
                (look.scorer.scores(sums[look.number].sums).max() - limit) / unit
                for look, sums, (limit, unit) in zip(looks, each, limits, strict=True)
            )
        )

    noisy = curator.measure(
        sealed,
        furthest,
        sensitivity=FINENESS + 1,
        rho=rho,
        purpose="gate: the unsettled distances together",
    )
    past, sigma = noisy.values / FINENESS, noisy.sigma / FINENESS
    return [
        replace(look, second=Noisy(limit + unit * past, unit * sigma))
        for look, (limit, unit) in zip(looks, limits, strict=True)
    ]


def _sampled(scorer: Scorer, max_rows: int, is_sample: bool) -> float:
    """For rows that stand for others: the real ones, the heavy ones, or some of either table."""
    group, reference = scorer.group, scorer.reference
    real = group.weights.scatter / group.rows**2 if group.weights else 0.0
    real += group.thinning
    if reference.request.against == "population":
        real = 1 / group.n_eff
    return max_rows * (real + is_sample / reference.synthetic_rows)


def _floor(scorer: Scorer, rows: float) -> float:
    """What that many rows of the synthetic table itself would score. It shrinks as 1/√rows."""
    if not scorer.statistics[0].is_biased:
        return 0.0
    reference, size = scorer.reference, max(1, min(round(rows), _FLOOR_ROWS))
    frame, rng = reference.synthetic, reference.request.rng("floor")
    samples = (resampled(frame, reference.weights[1], size, rng) for _ in range(_FLOOR_SAMPLES))
    return float(np.mean(in_parallel(scorer.distance, samples))) * math.sqrt(min(size / rows, 1.0))


def resampled(
    frame: pl.DataFrame, weights: Floats | None, size: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Rows drawn with replacement, in proportion to any weights."""
    return frame[
        rng.choice(frame.height, size, p=None if weights is None else weights / weights.sum())
    ]
