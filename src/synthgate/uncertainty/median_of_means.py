"""The median of means: one figure for several modalities, robust to one that is broken."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from synthgate.data.arguments import whole_number
from synthgate.errors import InputError
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import COMPONENTS, Component, ErrorBudget, Estimate
from synthgate.uncertainty.weights import weighted_mean


def median_of_means(
    modalities: Mapping[str, Any], groups: int | None = None, coverage: float = 0.95
) -> Estimate:
    """The median over groups of modalities of each group's mean; `details` has `u_agg`.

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
    u_agg, U = budget.u_c, max(value - low, high - value)
    details = {"u_agg": u_agg, "groups": count, "correlation_bound": 1.0}
    return Estimate(
        value,
        u_agg,
        U / u_agg if u_agg else jointly,
        U,
        (low, high),
        float(np.median(averaging @ [member.raw for member in members])),
        "analytic",
        budget,
        unit=units[0],
        coverage=coverage,
        details=details,
        parts=parts,
    )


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
