"""Uncertainty as the manifest publishes it (P40E-2, P40E-3)."""

import json
from collections.abc import Mapping
from typing import Any

from synthgate.errors import InputError
from synthgate.jsonable import as_json
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate

REMEDIES = {
    "model": "Fit the generator on more rows or with more ε, or declare levels and bounds.",
    "sampling": "Use more rows, real or synthetic, whichever are fewer, or more even weights.",
    "dp": "Spend more ε, allow fewer rows per privacy unit, or use more real rows.",
    "align": "Use a better clock or more pairs of readings, and review the propagation path.",
    "eval": "Use more rows, or fewer bins or dimensions, so that the estimator's own bias shrinks.",
    "env": "Narrow the declared scenarios, or make one release for each scenario.",
}

Budgeted = Estimate | ErrorBudget


def emit_uncertainty_manifest(err_budget: Budgeted | Mapping[str, Budgeted]) -> dict[str, Any]:
    """The block `metrics[*].u` of a manifest as plain JSON values, or one block per metric."""
    if isinstance(err_budget, Mapping):
        return {name: emit_uncertainty_manifest(each) for name, each in err_budget.items()}
    if isinstance(err_budget, Estimate):
        budget = err_budget.err_budget
        keys = ("k", "U", "coverage", "method", "unit", "n_eff")
        block = {"u_c": err_budget.u} | {key: getattr(err_budget, key) for key in keys}
    elif isinstance(err_budget, ErrorBudget):
        budget, k = err_budget, coverage_factor(0.95)
        block = {"u_c": budget.u_c, "k": k, "U": k * budget.u_c, "coverage": 0.95}
    else:
        raise InputError(
            "err_budget must be an Estimate, its err_budget, or a mapping of names to those, "
            f"not {type(err_budget).__name__}."
        )
    sizes = {name: part.value for name, part in budget.items() if part.value}
    largest = max(sizes, key=sizes.__getitem__, default=None)
    ledger = {
        # A bias that is added to the ends counts as if it moved with the other components.
        "covariance": budget.covariance + budget.allowance * budget.allowance / 2,
        "largest": largest,
        "remedy": REMEDIES[largest] if largest else None,
        "err_budget": {name: _entry(component) for name, component in budget.items()},
    }
    plain: dict[str, Any] = json.loads(as_json(block | ledger))
    return plain


def _entry(component: Component) -> dict[str, Any]:
    if component.value is None:
        return {"reason": component.reason}
    return {"method": component.method, "value": component.value, "details": component.details}
