"""The gate without noise: each scope is picked from the exact estimates of whole metrics."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from synthgate.column_names import given_name, safe_name
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.target import Stratum, Target
from synthgate.gate.contracts.own import metrics_used
from synthgate.gate.evidence import NO_COLUMN, GateResults
from synthgate.gate.scopes import (
    COUNT_COVERAGE,
    EVENT_METRICS,
    EXACT_METRICS,
    Scope,
    is_stated,
    scopes_of,
    strata_of,
)
from synthgate.metrics.events import event_metrics
from synthgate.metrics.measure import measure_tables
from synthgate.metrics.preparing import comparison_of
from synthgate.metrics.request import Given, Request
from synthgate.spec import Spec
from synthgate.spec.policy import GATED_METRICS
from synthgate.uncertainty.combining import worst_of
from synthgate.uncertainty.estimate import Estimate, Estimates


def measure_exactly(
    real: Source,
    synthetic: Source,
    table: Table,
    request: Request,
    metrics: Collection[str] = GATED_METRICS,
    sides: tuple[Source, Source] | None = None,
    single: Sequence[str] = (),
) -> Estimates:
    """`metrics` and those that the spec needs, on rows with values of `table`'s types.

    `sides` are the training and the held-out rows, if there are any. Metrics that are judged only
    on request then take the held-out ones, but for those of events, which need their neighbours.
    """
    spec, wanted = request.spec, wanted_metrics(metrics, request.spec)
    request = replace(request, spec=spec.overridden("evaluation", strata=strata_of(spec)))

    def measure(names: list[str], *sources: Source) -> dict[str, Estimate]:
        given = list(map(Given, ("real", "synthetic", "held-out"), sources))
        return measure_tables(comparison_of(given, table, request, single), names)

    unseen = sides[1] if sides else real
    plain = [name for name in wanted if name not in EVENT_METRICS]
    apart = [name for name in plain if name == "utility_gap" and sides]
    others = [name for name in plain if name not in (*GATED_METRICS, *apart) and unseen is not real]
    measured = measure([name for name in plain if name not in (*apart, *others)], real, synthetic)
    if others:
        measured |= measure(others, unseen, synthetic)
    if sides and apart:
        measured |= measure(apart, sides[0], synthetic, unseen)
    if len(plain) < len(wanted):
        measured |= event_metrics(real, synthetic, spec, seed=request.seed)
    return measured


def wanted_metrics(asked: Collection[str], spec: Spec) -> list[str]:
    """With those that the spec's own tolerances and contracts cannot do without."""
    stated = [scope.metric for scope in scopes_of(spec) if is_stated(scope, spec)]
    return list(dict.fromkeys(map(_holder, [*asked, *stated, *sorted(metrics_used(spec))])))


def exact_results(measured: Estimates, scopes: Sequence[Scope], spec: Spec) -> GateResults:
    """A tolerance that the spec states is never skipped: unmeasured, it is inconclusive."""
    estimates = {
        name: replace(each, parts={}) for name, each in measured.items() if name in EXACT_METRICS
    }
    skipped = {}
    for scope in (each for each in scopes if each.metric != COUNT_COVERAGE):
        headline = measured.get(scope.metric) or measured.get(_holder(scope.metric))
        found = None if headline is None else _in_scope(headline, scope, scope.metric in measured)
        if found is not None:
            estimates[scope.name] = replace(found, parts={})
        elif headline is not None and scope.column is None:
            skipped[scope.name] = NO_COLUMN
        elif not is_stated(scope, spec):
            skipped[scope.name] = "it is not among the metrics measured"
    return GateResults(estimates, skipped, measured)


def _holder(metric: str) -> str:
    """The estimate of `tv` holds that of its pairs, and levels are counted beside `covg`."""
    return {"pair_tv": "tv", COUNT_COVERAGE: "covg"}.get(metric, metric)


def _in_scope(headline: Estimate, scope: Scope, is_own: bool) -> Estimate | None:
    if headline.details.get("applies") is False and scope.column is None:
        # A metric that is judged only on request must not pass by failing to apply.
        return None if scope.is_gated else headline
    if "overall" not in headline.parts:
        is_whole = is_own and scope.column is None and scope.stratum is None
        return headline if is_whole or headline.problem is not None else None
    kind = {"tv": "columns"}.get(scope.metric, "all") if is_own else "pairs"
    if scope.stratum is None:
        return _within(headline, scope, kind)
    strata = {
        (found.target or Target()).within(stratum): found
        for part in headline.parts.get("strata", {}).values()
        if (stratum := Stratum(**part.details["stratum"])).column == given_name(scope.stratum)
        and (found := _within(part, scope, kind)) is not None
    }
    if not strata:
        return Estimate.invalid(f"the strata of {scope.stratum!r} were not measured")
    return worst_of(strata, is_floor=scope.is_floor)


def _within(estimate: Estimate, scope: Scope, kind: str) -> Estimate | None:
    """The scope's estimate among all rows, or among those of one stratum."""
    columns = estimate.parts.get("columns", {})
    if scope.column is not None:
        missing = Estimate.invalid(f"{scope.metric} does not measure {scope.column!r}")
        return replace(
            columns.get(given_name(scope.column), missing), target=Target((scope.column,))
        )
    if scope.without:
        targets = {each.target: each for each in columns.values() if each.target}
        others = {
            t: each for t, each in targets.items() if scope.columns_among(map(safe_name, t.columns))
        }
        return worst_of(others, is_floor=scope.is_floor) if others else None
    found = estimate.parts["overall"].get(kind)
    # A stratum with no synthetic rows has no parts, and must not pass for one with no columns.
    is_broken = estimate.problem is not None and estimate.details.get("applies", True)
    return found or (estimate if is_broken else None)
