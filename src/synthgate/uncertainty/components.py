"""Adding a source of uncertainty to a finished estimate, and what to do about each source."""

import math
from dataclasses import replace
from typing import Any

from synthgate.errors import InputError, suggestion
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import COMPONENTS, Component, ErrorBudget, Estimate

REMEDIES = {
    "model": "Fit the generator on more rows or with more ε, or declare levels and bounds.",
    "sampling": "Use more rows, real or synthetic, whichever are fewer, or more even weights.",
    "dp": "Spend more ε, allow fewer rows per privacy unit, or use more real rows.",
    "align": "Use a better clock or more pairs of readings, and review the propagation path.",
    "eval": "Use more rows, or fewer bins or dimensions, so that the estimator's own bias shrinks.",
    "env": "Narrow the declared scenarios, or make one release for each scenario.",
}


def largest_component(budget: ErrorBudget) -> str | None:
    """The name of the source that adds most, if any adds anything."""
    name = max(COMPONENTS, key=lambda name: budget[name].value or 0.0)
    return name if budget[name].value else None


def budget_with(budget: ErrorBudget, name: str, component: Component) -> ErrorBudget:
    """The budget with an independent source joined to whatever its component `name` holds."""
    if name not in COMPONENTS:
        raise InputError(
            f"{name!r} is not one of {', '.join(COMPONENTS)}.{suggestion(name, COMPONENTS)}"
        )
    held = budget[name]
    if held.value is None:
        joined = component
    elif component.value is None:
        joined = held
    else:
        value = math.hypot(held.value, component.value)
        joined = Component(held.method, value, held.details | component.details)
    change: dict[str, Any] = {name: joined}
    return replace(budget, **change)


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
    budget = replace(budget_with(old, name, component), covariance=old.covariance + covariance)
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
    reach, u = max(estimate.value - low, high - estimate.value), budget.u_c
    k = reach / u if u else estimate.k
    return replace(estimate, u=u, k=k, U=reach, interval=(low, high), err_budget=budget)


def _random_part(budget: ErrorBudget) -> float:
    return replace(budget, eval=Component.absent("a bias")).u_c
