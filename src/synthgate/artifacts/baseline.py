"""The panel that the method asks of every release (chapter 2, section IX)."""

import math
from collections.abc import Mapping
from typing import Any

from synthgate.artifacts.findings import MetricRecord, Record, Timing
from synthgate.data.binning import LEVELS
from synthgate.data.target import Target
from synthgate.gate.evidence import Evidence
from synthgate.gate.scopes import scopes_of
from synthgate.metrics.precision import bias_within
from synthgate.spec import Spec
from synthgate.uncertainty.combining import worst_of
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate

_EMBEDDINGS = "it compares embeddings, and a release is a table"
_UNMEASURED = {
    "FID": _EMBEDDINGS,
    "KID": _EMBEDDINGS,
    "KL": "one synthetic row in a cell with no real row makes it infinite, so JS stands in for it",
}


class PanelField(Record):
    value: Any = None
    reason: str | None = None
    """Why there is no value."""


Baseline = dict[str, dict[str, PanelField]]


def with_js(evidence: Evidence, spec: Spec) -> dict[str, Estimate]:
    """The metrics, and unless JS was measured, the range that the worst column's TV leaves it."""
    columns = {
        each.target or Target(): each
        for scope in scopes_of(spec)
        if scope.metric == "tv" and scope.stratum is None
        if (each := evidence.metrics.get(scope.name))
    }
    tv = worst_of(columns) if columns else Estimate.invalid("tv was not measured")
    return {**evidence.metrics, "js": evidence.metrics.get("js") or js_within(tv)}


def js_within(tv: Estimate) -> Estimate:
    """ln 2 − H((1 + TV)/2) ≤ JS ≤ TV·ln 2, by Fano's inequality and by Lin's (1991)."""
    if tv.problem is not None:
        return Estimate.invalid(tv.problem, unit="nat")
    least, most = tv.interval
    low = sum(x * math.log(x) for x in (1 - least, 1 + least) if x) / 2
    high, slope = most * math.log(2), math.log(2)
    parts: dict[str, Any] = {
        name: Component(part.method, part.value and part.value * slope, reason=part.reason)
        for name, part in tv.err_budget.items()
    }
    gap = bias_within(least * slope - low, "the range of JS at one TV")
    return Estimate.between(
        low,
        high,
        raw=(low + high) / 2,
        err_budget=ErrorBudget(**parts).plus("eval", gap),
        domain=(0.0, slope),
        unit="nat",
        n_eff=tv.n_eff,
        target=tv.target,
        details={"bounded_by": "tv, on its cells"},
    )


def baseline_of(
    metrics: Mapping[str, MetricRecord], timing: Timing, evidence: Evidence, spec: Spec
) -> Baseline:
    found = {
        label: metrics.get(label.lower()) or evidence.skipped.get(label.lower())
        for label in ("W1", "MMD", "FID", "KID", "KL", "JS", "covg")
    }
    valid = {
        k: each for k, each in found.items() if isinstance(each, MetricRecord) and not each.problem
    }
    reasons = {
        label: each.problem if isinstance(each, MetricRecord) else each or _UNMEASURED.get(label)
        for label, each in found.items()
    }
    kernel = valid["MMD"].details if "MMD" in valid else {}
    declared = {name: each.bins for name, each in spec.columns.items() if each.bins}
    bins = {"quantiles": spec.evaluation.bins, "levels": LEVELS, "declared": declared}

    def fields(owner: object, reason: str, *names: str) -> dict[str, PanelField]:
        return {name: _field(getattr(owner, name, None), reason) for name in names}

    return {
        "metrics": {
            label: _field(valid[label].value if label in valid else None, reasons[label])
            for label in found
        },
        "uncertainty": {
            "U": _field({label: each.U for label, each in valid.items()} or None),
            "CI": _field({label: each.interval for label, each in valid.items()} or None),
        },
        "timing": fields(timing, "no clock is declared", "offset", "skew", "J"),
        "arrival": fields(timing, "no path is declared", "delta_form"),
        "privacy": fields(evidence.spend, "nothing is released", "eps_total", "delta_total"),
        "method": {
            "bins": _field(bins),
            **{key: _field(kernel.get(key), reasons["MMD"]) for key in ("kernel", "bandwidth")},
        },
    }


def _field(value: object, reason: str | None = None) -> PanelField:
    if value is None:
        return PanelField(reason=reason or "it was not measured")
    return PanelField(value=value)
