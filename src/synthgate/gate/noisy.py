"""The private gate: each gated metric on held-out rows, with the privacy noise in its interval."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist
from typing import cast

import numpy as np
import polars as pl

from synthgate.data.target import Target
from synthgate.data.types import Floats
from synthgate.gate.groups import Group, Plan, groups_of, planned
from synthgate.gate.readings import NO_COLUMN, Readings
from synthgate.gate.scopes import Scope
from synthgate.gate.statistics import KernelMMD, ScaledW1, Statistic
from synthgate.gate.verdict import judge
from synthgate.privacy.curator import Curator, Noisy, Sealed
from synthgate.privacy.noise import gaussian_sigma
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate
from synthgate.uncertainty.worst import worst_of

# Relative shares of the held-out side's ρ. W1 has five times the sensitivity of the others, and
# MMD the tightest tolerance. `naming` is spent only on contracts that are not met.
_WEIGHTS = {
    "rows": 1,
    "tv": 3,
    "w1": 6,
    "pair_tv": 2,
    "mmd": 4,
    "spread": 1,
    "narrowing": 2,
    "covg": 1,
    "naming": 2,
}
# Scores are multiplied by this before they are rounded down, so that rounding costs no budget.
_FINENESS = 100
_FLOOR_ROWS, _FLOOR_SAMPLES = 4_000, 6
_CLEARLY = 4
"""Standard deviations of noise, beyond which a count is taken to be above zero."""
_Z = NormalDist().inv_cdf(0.975)

Tallies = dict[str, list[Floats]]


def noisy_readings(
    holdout: Curator,
    reference: pl.DataFrame,
    scopes: Sequence[Scope],
    *,
    is_sample: bool,
    seed: int,
) -> Readings:
    """Spend the curator's budget on the scopes.

    `reference` is the frozen synthetic table's modelled columns, or with `is_sample` a sample.
    """
    rng = np.random.default_rng(seed)
    strata = list(dict.fromkeys(scope.stratum for scope in scopes))
    unit_rho = holdout.rho_left / _total_weight(scopes)
    groups = {
        stratum: _counted(holdout, groups_of(reference, stratum), unit_rho * _WEIGHTS["rows"])
        for stratum in strata
    }
    measured = planned(scopes, groups, reference, rng)
    gate = _Gate(holdout, holdout.tabulate(partial(_tally, measured), _add), unit_rho, seed)
    estimates = {}
    for scope, parts in measured.items():
        by_group = gate.measure(scope, parts, reference, is_sample, rng)
        if scope.stratum is not None and scope.is_floor:
            by_group |= _absent_strata(groups[scope.stratum], reference, seed)
        estimates[scope.name] = worst_of(
            {Target((k,)): v for k, v in by_group.items()}, is_floor=scope.is_floor
        )
    skipped = {
        scope.name: NO_COLUMN for scope in scopes if scope not in measured and scope.column is None
    }
    return Readings(gate.with_worst_named(estimates, measured), skipped)


def rows_needed(scopes: Sequence[Scope], rho: float, max_rows: int) -> dict[Scope, int]:
    """Held-out rows below which an interval is wider than its tolerance, even at distance zero."""
    unit_rho = rho / _total_weight(scopes)
    needed = {}
    for scope in scopes:
        tolerance = 1 - scope.tolerance if scope.is_floor else scope.tolerance
        if scope.metric == "mmd" or not tolerance:
            continue
        sensitivity, variance = (5, 1 + 10 * tolerance) if scope.metric == "w1" else (1, 0.25)
        sigma = gaussian_sigma(sensitivity * max_rows, unit_rho * _WEIGHTS[scope.metric])
        # The positive root of z²·(v/m + σ²/m²) = tolerance².
        a, b = (tolerance / _Z) ** 2, variance * max_rows
        needed[scope] = math.ceil((b + math.sqrt(b**2 + 4 * a * sigma**2)) / (2 * a))
    return needed


@dataclass(frozen=True)
class _Gate:
    holdout: Curator
    tallies: Sealed[Tallies]
    unit_rho: float
    seed: int

    def measure(
        self,
        scope: Scope,
        parts: Sequence[tuple[Group, Statistic]],
        reference: pl.DataFrame,
        is_sample: bool,
        rng: np.random.Generator,
    ) -> dict[str, Estimate]:
        def worst_scores(tallies: Tallies) -> list[float]:
            pairs = zip(parts, tallies[scope.name], strict=True)
            return [statistic.scores(tally).max() for (_, statistic), tally in pairs]

        sensitivity = max(statistic.sensitivity for _, statistic in parts)
        noisy = self._noisy(worst_scores, sensitivity, scope.metric, f"gate: {scope.name}")
        estimates = {}
        for (group, statistic), score in zip(parts, noisy.values, strict=True):
            synthetic = group.of(reference)
            raw = float(score) / group.rows
            variance = statistic.variance(max(raw, scope.tolerance))
            if isinstance(statistic, KernelMMD):
                variance = min(variance, self._witness_variance(scope, statistic, group))
            independent_rows = group.rows / self.holdout.max_rows
            estimates[group.label] = _estimate(
                scope,
                statistic,
                raw,
                u_sampling=math.sqrt(
                    variance * (1 / independent_rows + is_sample / len(synthetic))
                ),
                u_dp=math.hypot(noisy.sigma, raw * group.rows_sigma) / group.rows,
                floor=_floor(statistic, synthetic, independent_rows, rng),
                n_eff=independent_rows,
                seed=self.seed,
            )
        return estimates | (self._too_wide(scope, parts) if scope.metric == "w1" else {})

    def _too_wide(
        self, scope: Scope, parts: Sequence[tuple[Group, Statistic]]
    ) -> dict[str, Estimate]:
        """No valid W1 for a group in which a synthetic column is clearly over twice too wide."""

        def worst_scores(tallies: Tallies) -> list[float]:
            pairs = zip(parts, tallies[scope.name], strict=True)
            return [cast(ScaledW1, w1).narrowing(tally).max() for (_, w1), tally in pairs]

        purpose = f"gate: whether the scale of {scope.name} holds"
        noisy = self._noisy(worst_scores, ScaledW1.NARROWING_SENSITIVITY, "narrowing", purpose)
        problem = (
            "a synthetic column is over twice as spread out as the real one, as from outliers, a "
            "wrong unit or bounds that are far too wide"
        )
        return {
            group.label: Estimate.invalid(problem)
            for (group, _), score in zip(parts, noisy.values, strict=True)
            if score > _CLEARLY * noisy.sigma
        }

    def with_worst_named(self, estimates: dict[str, Estimate], plan: Plan) -> dict[str, Estimate]:
        """Privately select the worst column or pair of each contract that is not met."""
        unmet = [
            scope
            for scope in plan
            if judge(estimates[scope.name], scope.tolerance, is_floor=scope.is_floor, among=1)
            != "pass"
        ]
        named = dict(estimates)
        for scope in unmet:
            estimate = estimates[scope.name]
            for place, (group, statistic) in enumerate(plan[scope]):
                if group.label == (estimate.worst or "") and not isinstance(statistic, KernelMMD):
                    rho = self.unit_rho * _WEIGHTS["naming"] / len(unmet)
                    part = self._select(scope, statistic, place, rho)
                    worst = f"{part} where {group.label}" if group.label else part
                    named[scope.name] = replace(estimate, target=_named(worst))
        return {
            name: replace(each, target=_named(each.worst or None)) for name, each in named.items()
        }

    def _select(self, scope: Scope, statistic: Statistic, place: int, rho: float) -> str:
        if len(statistic.parts) == 1:
            return statistic.parts[0]
        chosen = self.holdout.select(
            self.tallies,
            lambda tallies: _FINENESS * statistic.scores(tallies[scope.name][place]),
            sensitivity=_whole_sensitivity(statistic.sensitivity),
            rho=rho,
            purpose=f"gate: which part is worst in {scope.name}",
        )
        return statistic.parts[chosen]

    def _witness_variance(self, scope: Scope, statistic: KernelMMD, group: Group) -> float:
        """Far below the worst case of 1, which would leave MMD unsettled under 50,000 rows."""
        noisy = self._noisy(
            lambda tallies: [statistic.spread(tallies[scope.name][0])],
            statistic.sensitivity**2,
            "spread",
            "gate: variance of the MMD witness",
        )
        return (max(float(noisy.values[0]), 0.0) + _Z * noisy.sigma) / group.rows

    def _noisy(
        self,
        scores: Callable[[Tallies], list[float]],
        sensitivity: float,
        weight: str,
        purpose: str,
    ) -> Noisy:
        """One score for each group. A row is in one group, so it moves one score."""
        noisy = self.holdout.measure(
            self.tallies,
            lambda tallies: np.floor(_FINENESS * np.array(scores(tallies))).astype(np.int64),
            sensitivity=_whole_sensitivity(sensitivity),
            rho=self.unit_rho * _WEIGHTS[weight],
            purpose=purpose,
        )
        return Noisy(noisy.values / _FINENESS, noisy.sigma / _FINENESS)


def _whole_sensitivity(sensitivity: float) -> int:
    """Strictly above the scaled sensitivity, which leaves room for floating-point error."""
    return math.floor(_FINENESS * sensitivity) + 1


def _total_weight(scopes: Sequence[Scope]) -> float:
    counts = _WEIGHTS["rows"] * len({scope.stratum for scope in scopes})
    metrics = sum(_WEIGHTS[scope.metric] for scope in scopes)
    guards = _WEIGHTS["narrowing"] * sum(scope.metric == "w1" for scope in scopes)
    return counts + metrics + guards + _WEIGHTS["spread"] + _WEIGHTS["naming"]


def _counted(holdout: Curator, groups: list[Group], rho: float) -> list[Group]:
    counts = holdout.tabulate(partial(_count_rows, groups))
    purpose = "gate: rows" + (f" by {groups[0].stratum[0]}" if groups[0].stratum else "")
    noisy = holdout.measure(counts, np.asarray, sensitivity=1, rho=rho, purpose=purpose)
    return [
        replace(group, rows=max(rows, 1.0), rows_sigma=noisy.sigma)
        for group, rows in zip(groups, noisy.values.tolist(), strict=True)
    ]


def _count_rows(groups: list[Group], frame: pl.DataFrame) -> Floats:
    return np.array([group.of(frame).height for group in groups])


def _tally(plan: Plan, frame: pl.DataFrame) -> Tallies:
    return {
        scope.name: [statistic.tally(group.of(frame)) for group, statistic in parts]
        for scope, parts in plan.items()
    }


def _add(first: Tallies, second: Tallies) -> Tallies:
    return {name: list(map(np.add, first[name], second[name])) for name in first}


def _floor(
    statistic: Statistic, synthetic: pl.DataFrame, rows: float, rng: np.random.Generator
) -> float:
    """What that many rows of the synthetic table itself would score. It shrinks as 1/√rows."""
    if not statistic.is_biased:
        return 0.0
    size = max(1, min(round(rows), _FLOOR_ROWS))
    samples = (synthetic[rng.integers(len(synthetic), size=size)] for _ in range(_FLOOR_SAMPLES))
    mean = np.mean([statistic.distance(sample) for sample in samples])
    return float(mean) * math.sqrt(min(size / rows, 1.0))


def _estimate(
    scope: Scope,
    statistic: Statistic,
    raw: float,
    *,
    u_sampling: float,
    u_dp: float,
    floor: float,
    n_eff: float,
    seed: int,
) -> Estimate:
    """The distance is a supremum over witnesses, so `raw` is at least the true witness's mean.

    That gives the upper end, whatever the number of parts. The lower end allows for the floor and
    for the worst of the parts, and only tells a failure from an inconclusive result.
    """
    u_random = math.hypot(u_sampling, u_dp)
    z_worst = NormalDist().inv_cdf(1 - 0.025 / len(statistic.parts))
    low = raw - floor - z_worst * u_random - statistic.rounding
    high = raw + _Z * u_random + statistic.rounding
    if scope.is_floor:
        raw, low, high = 1 - raw, 1 - high, 1 - low
    record = {"seed": seed, "rng": "PCG64"}
    budget = ErrorBudget(
        sampling=Component("analytic", u_sampling, {"n_eff": n_eff}),
        dp=Component("analytic", u_dp, {"mechanism": "discrete_gaussian"}),
        # The bias lies between 0 and the floor: a rectangular distribution (GUM 4.3.7).
        eval=Component(
            "bootstrap", floor / math.sqrt(12), {"floor": floor, "B": _FLOOR_SAMPLES} | record
        ),
    )
    return Estimate.between(
        low,
        high,
        raw=raw,
        err_budget=budget,
        domain=(0.0, statistic.largest),
        n_eff=n_eff,
        details=statistic.details | record,
    )


def _absent_strata(
    groups: Sequence[Group], reference: pl.DataFrame, seed: int
) -> dict[str, Estimate]:
    """Coverage 0 for each stratum that the real rows clearly have and the synthetic ones lack."""
    return {
        group.label: Estimate.between(
            0, 0, raw=0, err_budget=ErrorBudget(), n_eff=group.rows, details={"seed": seed}
        )
        for group in groups
        if group.rows > _CLEARLY * group.rows_sigma + 1 and group.of(reference).is_empty()
    }


def _named(label: str | None) -> Target | None:
    return Target((label,)) if label else None
