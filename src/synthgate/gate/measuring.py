"""Exact measurement of a synthetic table, for `evaluate` and for releases without DP."""

from collections.abc import Collection
from typing import Any

import polars as pl

from synthgate.data.dataset import UNIT
from synthgate.gate.contracts.own import metrics_used
from synthgate.gate.exact import source_metric, unsquared
from synthgate.gate.scopes import (
    EVENT_METRICS,
    GATE_METRICS,
    MMD_BANDWIDTH_SCALE,
    is_stated,
    scopes_of,
    strata_of,
)
from synthgate.metrics.events import event_metrics
from synthgate.metrics.measure import measure_fidelity
from synthgate.spec import Spec
from synthgate.uncertainty.estimate import Estimate


def stated_metrics(spec: Spec) -> list[str]:
    """The metrics that the spec's own tolerances and contracts cannot do without."""
    stated = [scope.metric for scope in scopes_of(spec) if is_stated(scope, spec)]
    return list(dict.fromkeys(map(source_metric, [*stated, *sorted(metrics_used(spec))])))


def measured_exactly(
    real: Any, synthetic: Any, metrics: Collection[str], spec: Spec, seed: int, **options: Any
) -> dict[str, Estimate]:
    """`measure_fidelity`, with the gate's `mmd` and the metrics of event streams beside it."""
    spec = spec.overridden("evaluation", strata=strata_of(spec))
    plain = [name for name in metrics if name not in ("mmd", *EVENT_METRICS)]
    measured = (
        measure_fidelity(real, synthetic, plain, seed=seed, spec=spec, **options) if plain else {}
    )
    if "mmd" in metrics:
        overall = spec.overridden("evaluation", strata=())
        options |= {"bandwidth_scale": MMD_BANDWIDTH_SCALE}
        squared = measure_fidelity(real, synthetic, ["mmd2"], seed=seed, spec=overall, **options)
        measured["mmd"] = unsquared(squared["mmd2"])
    if set(metrics) & set(EVENT_METRICS):
        measured |= event_metrics(real, synthetic, spec, seed=seed)
    return measured


def measured_by_unit(
    real: pl.DataFrame, synthetic: pl.DataFrame, spec: Spec, seed: int
) -> dict[str, Estimate]:
    """What a release gates, over the synthetic columns. A privacy unit's rows are a cluster."""
    wanted = dict.fromkeys([*map(source_metric, GATE_METRICS), *stated_metrics(spec)])
    clusters = real[UNIT].to_numpy() if UNIT in real.columns else None
    compared = real.select(synthetic.columns)
    spec = gating(spec, synthetic.columns)
    return measured_exactly(compared, synthetic, wanted, spec, seed, real_clusters=clusters)


def gating(spec: Spec, names: Collection[str]) -> Spec:
    """The spec with these columns sure to be measured.

    Identifiers are told on the training rows. On the fewer held-out rows, a column of many levels
    could pass for one, and drop out of the gate.
    """
    kept = {name: spec.column(name).model_copy(update={"placeholder": False}) for name in names}
    return spec.model_copy(update={"columns": spec.columns | kept})


def without_conversions(spec: Spec) -> Spec:
    """The spec for a synthetic table that is already in the real table's units."""
    columns = {
        name: column.model_copy(update={"synthetic_unit": None})
        for name, column in spec.columns.items()
    }
    return spec.model_copy(update={"columns": columns})
