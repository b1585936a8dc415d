"""Estimates made from others: with one more source of doubt, their worst, or their median."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from synthgate.data.arguments import whole_number
from synthgate.data.target import Target
from synthgate.errors import InputError
from synthgate.uncertainty.coverage import coverage_factor, expanded_estimate
from synthgate.uncertainty.estimate import COMPONENTS, UNDERSTATED, Component, ErrorBudget, Estimate
from synthgate.uncertainty.weights import weighted_mean


def with_component(
    estimate: Estimate, name: str, component: Component, *, covariance: float = 0.0
) -> Estimate:
    """The estimate with one more source of uncertainty, and both its ends moved out to match.

    An interval is a bias bracket plus z times its random part, so only the random part grows in
    quadrature; treating the whole width so would cover too little. A new bias (`eval`) is added.
    `covariance` is that of the new source with the others, or a bound on it.
    """
    if estimate.problem is not None:
        return estimate
    old = estimate.err_budget
    budget = replace(old.plus(name, component), covariance=old.covariance + covariance)
    if not component.value:
        return replace(estimate, err_budget=budget)
    if not math.isfinite(component.value):
        return Estimate.invalid(
            f"u_{name} is not a finite number", raw=estimate.raw, unit=estimate.unit
        )
    growth = component.value if name == "eval" else _random_part(budget) - _random_part(old)
    margin = coverage_factor(estimate.coverage) * max(growth, 0.0)
    low, high = estimate.interval
    low, high = max(low - margin, estimate.domain[0]), min(high + margin, estimate.domain[1])
    return replace(estimate, err_budget=budget).with_interval(low, high)


def _random_part(budget: ErrorBudget) -> float:
    return replace(budget, eval=Component.absent("a bias"), allowance=0.0).u_c


def worst_of(estimates: Mapping[Target, Estimate], *, is_floor: bool = False) -> Estimate:
    """The largest, or with `is_floor` the smallest. One part without an interval spoils it.

    It is named after the part that is most surely bad, and otherwise the one that may be worst.
    """
    for target, estimate in estimates.items():
        if estimate.problem is not None:
            return replace(estimate, target=target)
    worse = min if is_floor else max
    low, high = (worse(each.interval[end] for each in estimates.values()) for end in (0, 1))
    target = worse(
        estimates, key=lambda target: estimates[target].interval[:: -1 if is_floor else 1]
    )
    worst = estimates[target]
    details = worst.details | {"among": len(estimates)}
    for each in estimates.values():
        if UNDERSTATED in each.details:
            details[UNDERSTATED] = each.details[UNDERSTATED]
    return Estimate.between(
        low,
        high,
        raw=worse(each.raw for each in estimates.values()),
        err_budget=worst.err_budget,
        method=worst.method,
        domain=worst.domain,
        unit=worst.unit,
        n_eff=worst.n_eff,
        target=target,
        details=details,
    )


def median_of_means(
    modalities: Mapping[str, Any], groups: int | None = None, coverage: float = 0.95
) -> Estimate:
    """The median of groups' means, robust to a broken modality; `details` has `u_agg`.

    A modality is an Estimate, or per-row scores to average. They are dealt in turn into `groups`
    groups, by default one each. The interval holds however the modalities are correlated: the
    aggregate never falls when an input rises, so it lies between the aggregates of their ends
    whenever all their intervals hold, and those are widened to hold together (Bonferroni).
    """
    if not modalities:
        raise InputError("There are no modalities to aggregate; give at least one.")
    estimates = {
        name: given if isinstance(given, Estimate) else weighted_mean(given, coverage=coverage)
        for name, given in modalities.items()
    }
    members, parts = list(estimates.values()), {"modalities": estimates}
    count = len(members) if groups is None else whole_number(groups, "groups", 1)
    if count > len(members):
        raise InputError(f"{len(members)} modalities cannot fill {count} groups; ask for fewer.")
    if len(units := sorted({member.unit for member in members})) > 1:
        raise InputError(f"The modalities are in {' and '.join(units)}; put them in one unit.")
    for name, estimate in estimates.items():
        if estimate.problem is not None:
            return Estimate.invalid(f"{name}: {estimate.problem}", parts=parts)

    averaging = np.arange(len(members)) % count == np.arange(count)[:, None]
    averaging = averaging / averaging.sum(axis=1, keepdims=True)
    values = np.array([member.value for member in members])
    jointly = coverage_factor(1 - (1 - coverage) / len(members))
    reach = np.array([each.U * jointly / coverage_factor(each.coverage) for each in members])
    low, value, high = (float(np.median(averaging @ (values + s * reach))) for s in (-1, 0, 1))

    middle = np.argsort(averaging @ values)[[(count - 1) // 2, count // 2]]
    budget = _bounding_budget(members, averaging[middle].mean(axis=0).tolist())
    details = {"u_agg": budget.u_c, "groups": count, "correlation_bound": 1.0}
    centre = expanded_estimate(value, budget, coverage=coverage, unit=units[0], details=details)
    raw = float(np.median(averaging @ [member.raw for member in members]))
    return replace(centre, k=jointly, raw=raw, parts=parts).with_interval(low, high)


def _bounding_budget(members: list[Estimate], shares: list[float]) -> ErrorBudget:
    """The budget of a weighted sum whose terms may be perfectly correlated."""
    pairs = list(zip(shares, members, strict=True))
    components: dict[str, Any] = {
        name: Component(
            "analytic",
            sum(share * (member.err_budget[name].value or 0.0) for share, member in pairs),
            {"equation": "S40E-6", "shares": shares},
        )
        if any(member.err_budget[name].value is not None for member in members)
        else members[0].err_budget[name]
        for name in COMPONENTS
    }
    bound = math.fsum(share * member.u for share, member in pairs)
    return ErrorBudget(**components, covariance=(bound**2 - ErrorBudget(**components).u_c ** 2) / 2)
