"""The private gate: each scope through the noisy estimator, within what is left of the budget."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter

import numpy as np
import polars as pl

from synthgate.data.target import Stratum, Target
from synthgate.data.types import Floats
from synthgate.gate.evidence import NO_COLUMN, GateResults, Remeasure
from synthgate.gate.scopes import Scope, severity_of
from synthgate.gate.verdict import judge
from synthgate.metrics.definition import gated_metric
from synthgate.metrics.looks import Look, first_looks, last_looks
from synthgate.metrics.noisy import Group, GroupSums, NoisyMeasurement, Scorer
from synthgate.metrics.reference import Reference
from synthgate.metrics.request import Against, Request
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator, Sealed
from synthgate.privacy.noise import gaussian_sigma
from synthgate.privacy.weights import NoisyWeights, weights_in
from synthgate.threads import in_parallel
from synthgate.uncertainty.combining import worst_of
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import ErrorBudget, Estimate

_CLEARLY = 4
"""Standard deviations of noise, beyond which a count is taken to be above zero."""
# Where metrics are measured again on public rows: a round size, and about the σ of ε = 3.
_REMEASURED_ROWS, _USUAL_SIGMA = 50_000, 7.0
# Round numbers. Intervals are then at most a quarter wider, and the bounds that noise lowers in
# `ties` and `impossible` are at their highest.
_REAL_PER_SYNTHETIC, _ROWS_PER_SIGMA, _LEAST_SCORED = 2, 10_000, 50_000

Scorers = Mapping[Scope, Sequence[Scorer]]


def noisy_results(
    real: Curator,
    synthetic: pl.DataFrame,
    scopes: Sequence[Scope],
    request: Request,
    *,
    is_sample: bool = False,
    weights: NoisyWeights | None = None,
) -> GateResults:
    """Spend the curator's budget on the scopes.

    `synthetic` is the frozen table's modelled columns, or with `is_sample` a sample of them. If
    the spec names survey weights, `weights` is what has been released about the real ones.
    """
    scopes = _measurable(scopes, synthetic)
    unit_rho = real.rho_left / _total_weight(scopes, request.against)
    # Without noise the real rows may be read, and give the cells as they do in the exact gate.
    synthetic = _with_weight(synthetic, request)
    reference = _reference(synthetic, request, None if real.is_private else real.open().collect())
    groups = {
        stratum: _counted(real, _groups(reference, stratum), weights, unit_rho * _weight("rows"))
        for stratum in dict.fromkeys(scope.stratum for scope in scopes)
    }
    sigmas = {scope: real.sigma(1, unit_rho * _weight(scope.metric)) for scope in scopes}
    rate = 1.0
    if is_sample and not weights:
        rate = _share_to_score(groups, synthetic, max(sigmas.values(), default=0.0))
    scorers = {}
    for scope, sigma in sigmas.items():
        own_rate = 1.0 if gated_metric(scope.metric).needs_all_rows else rate
        scored = [group.thinned(own_rate) for group in groups[scope.stratum]]
        if found := _scorers(scope, scored, reference, sigma):
            scorers[scope] = found
    sums = _sealed_sums(real, scorers, request.seed)
    # A statistic that does not apply leaves its share to the others.
    shares = {scope: _whole_weight(scope, request.against) for scope in scorers}
    unit_rho = real.rho_left / (sum(shares.values()) + _weight("naming"))

    measurements = {
        scope: NoisyMeasurement(
            gated_metric(scope.metric), own, real, sums[scope], scope.name, unit_rho, shares[scope]
        )
        for scope, own in scorers.items()
    }
    # Against a population most of the doubt is in the sampling, which no second look can lessen.
    keep = (
        SHARES.weighted_second_look
        if weights
        else SHARES.second_look * (request.against == "table")
    )
    looks = _looks(measurements, request, is_sample, keep if real.is_private else 0.0)
    estimates, naming = {}, {}
    for scope, measurement in measurements.items():
        own = scorers[scope]
        by_group = {
            Target(stratum=look.scorer.group.stratum): look.estimate() for look in looks[scope]
        }
        if scope.is_floor:
            by_group |= _absent_strata(groups[scope.stratum], synthetic, request.seed)
        estimates[scope.name] = estimate = worst_of(by_group, is_floor=scope.is_floor)
        if any(len(scorer.targets) > 1 for scorer in own):
            is_met = judge(estimate, scope.tolerance, is_floor=scope.is_floor, among=1) == "pass"
            naming[scope.name] = measurement, 1 if is_met else SHARES.unmet_naming
        else:
            naming[scope.name] = measurement, 0
    rho = real.rho_left / max(sum(weight for _, weight in naming.values()), 1)
    for name, (measurement, weight) in naming.items():
        stratum = (estimates[name].target or Target()).stratum
        target = measurement.worst_target(stratum, rho * weight)
        estimates[name] = replace(estimates[name], target=target)
    skipped = {s.name: NO_COLUMN for s in scopes if s not in scorers and s.column is None}
    # The count in the fewest groups has the least noise.
    rows = sum(group.rows for group in min(groups.values(), key=len, default=[]))
    return GateResults(estimates, skipped, remeasure=partial(_distances, scorers), rows=rows)


def remeasurer(reference: pl.DataFrame, scopes: Sequence[Scope], request: Request) -> Remeasure:
    """The private gate's distances to `reference`. Its statistics are made on first use."""

    @cache
    def scorers() -> Scorers:
        rows = _with_weight(reference, request)
        rows = rows.gather_every(1 + rows.height // _REMEASURED_ROWS)
        fixed = _reference(rows, request)
        return {
            scope: _scorers(scope, _groups(fixed, scope.stratum), fixed, _USUAL_SIGMA)
            for scope in _measurable(scopes, rows)
        }

    return lambda frame: _distances(scorers(), frame)


def rows_needed(
    scopes: Sequence[Scope], rho: float, max_rows: int, against: Against
) -> dict[Scope, int]:
    """Real rows below which an interval is wider than its tolerance, even at distance zero."""
    unit_rho, needed = rho / _total_weight(scopes, against), {}
    for scope in scopes:
        tolerance = 1 - scope.tolerance if scope.is_floor else scope.tolerance
        if (least_noise := gated_metric(scope.metric).least_noise) and tolerance:
            sensitivity, variance = least_noise(tolerance)
            sigma = gaussian_sigma(sensitivity * max_rows, unit_rho * _weight(scope.metric))
            # The positive root of z²·(v/m + σ²/m²) = tolerance².
            a, b = (
                (tolerance / coverage_factor()) ** 2,
                variance * max_rows * (against == "population"),
            )
            needed[scope] = math.ceil((b + math.sqrt(b**2 + 4 * a * sigma**2)) / (2 * a))
    return needed


def _looks(
    measurements: Mapping[Scope, NoisyMeasurement], request: Request, is_sample: bool, keep: float
) -> dict[Scope, list[Look]]:
    looks = {
        scope: first_looks(
            each,
            1 - scope.tolerance if scope.is_floor else scope.tolerance,
            is_sample=is_sample,
            keep=keep,
        )
        for scope, each in measurements.items()
    }
    blocking = [s for s in looks if severity_of(request.spec, s.contract_id, s.name) == "block"]
    return last_looks(looks, blocking)


def noise_of(metric: str, scopes: Sequence[Scope], rho: float, max_rows: int) -> float:
    """The σ, in rows, of a statistic of sensitivity 1 that is judged against the whole table."""
    return gaussian_sigma(max_rows, rho * _weight(metric) / _total_weight(scopes, "table"))


def _with_weight(frame: pl.DataFrame, request: Request) -> pl.DataFrame:
    """A row of no weight must neither shape a bin nor cover a cell."""
    weights = weights_in(frame, request.spec.evaluation.weights)
    return frame if weights is None else frame.filter(weights > 0)


def _reference(
    frame: pl.DataFrame, request: Request, real: pl.DataFrame | None = None
) -> Reference:
    column = request.spec.evaluation.weights
    weights = None if real is None else weights_in(real, column), weights_in(frame, column)
    return Reference(frame, request, real, weights)


def _measurable(scopes: Sequence[Scope], frame: pl.DataFrame) -> list[Scope]:
    return [each for each in scopes if each.is_gated and each.stratum in (None, *frame.columns)]


def _weight(statistic: str) -> int:
    return SHARES.gate.get(statistic, SHARES.other_metric)


def _whole_weight(scope: Scope, against: Against) -> int:
    """The check of MMD measures a variance, which a whole table has no need of."""
    has_check = against == "population" or scope.metric != "mmd"
    return _weight(scope.metric) + has_check * SHARES.gate.get(f"{scope.metric} check", 0)


def _total_weight(scopes: Sequence[Scope], against: Against) -> int:
    counts = _weight("rows") * len({scope.stratum for scope in scopes})
    return counts + sum(_whole_weight(scope, against) for scope in scopes) + _weight("naming")


def _groups(reference: Reference, column: str | None) -> list[Group]:
    """Groups that share no row, and between them hold every row that a table could have."""
    frame, weights = reference.synthetic, reference.weights[1]
    if column is None:
        return [Group(reference.synthetic_rows)]
    binning = reference.fenced_binnings[column]
    counts = np.bincount(binning.codes(frame[column]), weights, binning.size)
    counts = (counts * (reference.synthetic_rows / counts.sum())).tolist()
    return [
        Group(counts[cell], cell=(Stratum(column, label), binning, cell))
        for cell, label in enumerate(binning.labels(reference.type(column)))
    ]


def _counted(
    real: Curator, groups: list[Group], weights: NoisyWeights | None, rho: float
) -> list[Group]:
    groups, stratum = [replace(group, weights=weights) for group in groups], groups[0].stratum
    if weights and not stratum:
        return [replace(groups[0], rows=weights.mass, rows_sigma=weights.mass_sigma)]
    # Sums of weights are rounded down to hundredths, for which one more allows.
    scale, rounding = (100, 1) if weights else (1, 0)
    noisy = real.measure(
        real.tabulate(partial(_count_rows, groups)) if stratum else real.rows().map(np.atleast_1d),
        lambda counts: np.floor(scale * counts).astype(np.int64),
        sensitivity=scale + rounding,
        rho=rho,
        purpose="gate: rows" + (f" by {stratum.column}" if stratum else ""),
    )
    return [
        replace(group, rows=max(rows / scale, 1.0), rows_sigma=noisy.sigma / scale)
        for group, rows in zip(groups, noisy.values.tolist(), strict=True)
    ]


def _count_rows(groups: list[Group], frame: pl.DataFrame) -> Floats:
    return np.array([group.weighed(group.of(frame)).mass.total for group in groups])


def _share_to_score(
    groups: Mapping[str | None, Sequence[Group]], synthetic: pl.DataFrame, sigma: float
) -> float:
    """Beside a sample of the synthetic rows, more real ones than these would narrow no interval."""
    rates = [
        max(_REAL_PER_SYNTHETIC * own, _ROWS_PER_SIGMA * sigma, _LEAST_SCORED) / group.rows
        for each in groups.values()
        for group in each
        if (own := group.of(synthetic).height)
    ]
    return min(max(rates, default=1.0), 1.0)


def _scorers(scope: Scope, groups: Sequence[Group], whole: Reference, sigma: float) -> list[Scorer]:
    """One for each group in which the synthetic table has rows and columns to score."""
    names = [n for n in whole.synthetic.columns if n != whole.request.spec.evaluation.weights]
    scorers, columns = [], scope.columns_among(names)
    for group in groups:
        own = _reference(
            group.of(whole.synthetic),
            whole.request,
            None if whole.real is None else group.of(whole.real),
        )
        rows, real = (
            own.synthetic.select(columns),
            None if own.real is None else own.real.select(columns),
        )
        if not (rows.is_empty() or (real is not None and real.is_empty())):
            reference = replace(
                own,
                synthetic=rows,
                real=real,
                rows=group.rows,
                noise=sigma / group.rows,
                n_eff=group.n_eff if group.weights else None,
            )
            if statistics := gated_metric(scope.metric).statistics(reference):
                scorers.append(Scorer(group, statistics, reference))
    return scorers


def _sealed_sums(
    real: Curator, scorers: Scorers, seed: int
) -> dict[Scope, Sealed[list[GroupSums]]]:
    """One pass for all the scopes that score the same share of the rows."""
    by_rate = defaultdict[float, list[Scope]](list)
    found: dict[Scope, Sealed[list[GroupSums]]] = {}
    for scope, own in scorers.items():
        by_rate[own[0].group.rate].append(scope)
    for rate, scopes in by_rate.items():
        summary = partial(_sums, [scorers[scope] for scope in scopes])
        sealed = real.thinned(rate, seed).tabulate(summary, _added)
        found |= {scope: sealed.map(itemgetter(place)) for place, scope in enumerate(scopes)}
    return found


def _sums(scorers: Sequence[Sequence[Scorer]], frame: pl.DataFrame) -> list[list[GroupSums]]:
    return [[GroupSums.of(scorer, frame) for scorer in own] for own in scorers]


def _added(first: list[list[GroupSums]], second: list[list[GroupSums]]) -> list[list[GroupSums]]:
    return [list(map(GroupSums.__add__, *pair)) for pair in zip(first, second, strict=True)]


def _distances(scorers: Scorers, frame: pl.DataFrame) -> dict[str, float]:
    def worst(scope: Scope) -> tuple[str, float]:
        gap = max(each.distance(each.group.of(frame)) for each in scorers[scope])
        return scope.name, 1 - gap if scope.is_floor else gap

    return dict(in_parallel(worst, filter(scorers.get, scorers)))


def _absent_strata(
    groups: Sequence[Group], frame: pl.DataFrame, seed: int
) -> dict[Target, Estimate]:
    """Coverage 0 for each stratum that the real rows clearly have and the synthetic ones lack."""
    return {
        Target(stratum=group.stratum): Estimate.between(
            0, 0, raw=0, err_budget=ErrorBudget(), n_eff=group.rows, details={"seed": seed}
        )
        for group in groups
        if group.rows > _CLEARLY * group.rows_sigma + 1 and group.of(frame).is_empty()
    }
