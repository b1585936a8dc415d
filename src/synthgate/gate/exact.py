"""The gated metrics without privacy noise, picked from what `measure_fidelity` reports."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from synthgate.data.target import Target
from synthgate.gate.readings import NO_COLUMN, Readings
from synthgate.gate.scopes import EXACT_METRICS, Scope, is_stated
from synthgate.spec import Spec
from synthgate.uncertainty.estimate import COMPONENTS, ErrorBudget, Estimate
from synthgate.uncertainty.worst import worst_of

# What may be shown in a release of a metric's definition. Cells, ranges and scales are real data.
_PUBLISHABLE_DETAILS = frozenset(
    {"among", "B", "S", "seed", "rng", "kernel", "cost", "n_eff", "unit", "block_length", "target"}
) | {"verbatim_rows"}


def source_metric(metric: str) -> str:
    """The metric of `measure_fidelity` that a gated metric is read from."""
    return "tv" if metric == "pair_tv" else metric


def exact_readings(
    measured: Mapping[str, Estimate], scopes: Sequence[Scope], spec: Spec
) -> Readings:
    """A tolerance that the spec states is never skipped: unmeasured, it is inconclusive."""
    estimates = {
        name: replace(each, parts={}) for name, each in measured.items() if name in EXACT_METRICS
    }
    skipped = {}
    for scope in scopes:
        headline = measured.get(source_metric(scope.metric))
        found = None if headline is None else _reading(headline, scope)
        if found is not None:
            estimates[scope.name] = replace(found, parts={})
        elif headline is not None and scope.column is None:
            skipped[scope.name] = NO_COLUMN
        elif not is_stated(scope, spec):
            skipped[scope.name] = "it is not among the metrics measured"
    return Readings(estimates, skipped)


def unsquared(mmd2: Estimate) -> Estimate:
    """MMD from MMD². The root is monotone, so the ends carry over; the budget keeps its shares."""
    overall = mmd2.parts.get("overall", {}).get("all", mmd2)
    if overall.problem is not None:
        return replace(overall, parts={})
    low, high, raw = (math.sqrt(max(x, 0.0)) for x in (*overall.interval, overall.raw))
    # The slope of the chord, since the root has no tangent at zero.
    slope = 1 / (low + high) if high else 0.0
    scaled = {
        name: replace(part, value=part.value and part.value * slope)
        for name, part in overall.err_budget.items()
    }
    return Estimate.between(
        low,
        high,
        raw=raw,
        err_budget=ErrorBudget(**scaled, covariance=overall.err_budget.covariance * slope**2),
        method=overall.method,
        domain=(0.0, math.sqrt(2)),
        n_eff=overall.n_eff,
        details=overall.details,
    )


def publishable(estimate: Estimate, labels: Collection[str]) -> Estimate:
    """The estimate with no real level, value or error text, and no name outside `labels`."""
    if estimate.problem is not None:
        return Estimate.invalid("no valid interval exists; `synthgate evaluate` says why")
    budget = {
        name: replace(estimate.err_budget[name], details=_kept(estimate.err_budget[name].details))
        for name in COMPONENTS
    }
    part, _, stratum = (estimate.worst or "").partition(" where ")
    worst = estimate.worst if stratum in labels else part
    names_only = part in labels or all(name in labels for name in part.split(" × "))
    return replace(
        estimate,
        details=_kept(estimate.details),
        err_budget=ErrorBudget(**budget, covariance=estimate.err_budget.covariance),
        target=_named(worst if names_only else None),
        parts={},
    )


def _kept(details: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in details.items() if key in _PUBLISHABLE_DETAILS}


def _reading(headline: Estimate, scope: Scope) -> Estimate | None:
    if headline.details.get("applies") is False and scope.column is None:
        # A metric that is judged only on request must not pass by failing to apply.
        return None if scope.metric in ("tv", "w1", "pair_tv", "covg") else headline
    if "overall" not in headline.parts:
        is_whole = scope.metric != "pair_tv" and scope.column is None and scope.stratum is None
        return headline if is_whole or headline.problem is not None else None
    if scope.stratum is None:
        return _within(headline, scope)
    strata = {
        f"{found.worst} where {label}": found
        for label, stratum in headline.parts.get("strata", {}).items()
        if stratum.details["stratum"]["column"] == scope.stratum
        and (found := _within(stratum, scope)) is not None
    }
    if not strata:
        return Estimate.invalid(f"the strata of {scope.stratum!r} were not measured")
    return worst_of({Target((k,)): v for k, v in strata.items()}, is_floor=scope.is_floor)


def _within(estimate: Estimate, scope: Scope) -> Estimate | None:
    """The scope's reading among all rows, or among those of one stratum."""
    if "overall" not in estimate.parts:
        return estimate
    columns = estimate.parts.get("columns", {})
    if scope.column is not None:
        missing = Estimate.invalid(f"{scope.metric} does not measure {scope.column!r}")
        return replace(columns.get(scope.column, missing), target=_named(scope.column))
    if scope.without:
        others = {name: columns[name] for name in scope.columns_among(columns)}
        return (
            worst_of({Target((k,)): v for k, v in others.items()}, is_floor=scope.is_floor)
            if others
            else None
        )
    part = {"tv": "columns", "pair_tv": "pairs"}.get(scope.metric, "all")
    return estimate.parts["overall"].get(part)


def _named(label: str | None) -> Target | None:
    return Target((label,)) if label else None
