"""I40-201: distances between real and synthetic data, each with an interval that holds."""

import logging
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeVar

import numpy as np

from synthgate.column_names import given_names
from synthgate.data.target import Stratum, Target
from synthgate.errors import InputError, suggestion
from synthgate.metrics.arrays import Arrays, arrays_of, is_array_like
from synthgate.metrics.comparison import Comparison
from synthgate.metrics.images import Backbone
from synthgate.metrics.preparing import tables_of
from synthgate.metrics.registry import METRICS
from synthgate.metrics.request import Given, Request
from synthgate.progress import tracked
from synthgate.spec.document import SpecLike, load_spec
from synthgate.spec.sections import Cost
from synthgate.uncertainty.combining import worst_of
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import Estimate

log = logging.getLogger(__name__)

T = TypeVar("T")

COLUMN_METRICS = ("w1", "tv", "js", "mmd2", "covg")
"""The default for tables and for single columns of numbers."""
VECTOR_METRICS = ("w1_sliced", "mmd2", "fid", "kid", "covg")
"""The default for embeddings and images."""


def measure_fidelity(
    real: Any,
    syn: Any,
    metrics: str | Iterable[str] | None = None,
    *,
    seed: int = 0,
    spec: SpecLike = None,
    bandwidth: float | None = None,
    bandwidth_scale: float | None = None,
    bins: int | None = None,
    cost: Cost | None = None,
    max_iterations: int | None = None,
    real_weights: Any = None,
    syn_weights: Any = None,
    real_clusters: Any = None,
    syn_clusters: Any = None,
    block_length: int | Literal["auto"] | None = None,
    target: str | None = None,
    holdout: Any = None,
    backbone: Backbone | None = None,
) -> dict[str, Estimate]:
    """An estimate of each metric between the populations that `real` and `syn` were drawn from.

    They are tables, arrays, .npy or .npz files, or folders of images. Weights and clusters have
    one entry per row. `holdout` holds real rows on which `utility_gap` scores its two models. The
    other options override the spec's `[evaluation]` table.

    A metric that does not apply, errs or does not converge has a `problem` and no interval.
    """
    if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**64:
        raise InputError(f"seed must be a whole number from 0 to 2⁶⁴ − 1, not {seed!r}.")
    spec = load_spec(spec).overridden(
        "evaluation",
        bandwidth=bandwidth,
        bandwidth_scale=bandwidth_scale,
        bins=bins,
        cost=cost,
        max_iterations=max_iterations,
        block_length=block_length,
        target=target,
    )
    request = Request(spec, int(seed))
    names = checked_names(spec.evaluation.metrics if metrics is None else metrics)
    given = (
        Given("real", real, real_weights, real_clusters),
        Given("synthetic", syn, syn_weights, syn_clusters),
    )
    # Overflow and empty means end as NaN, which no estimate accepts.
    with np.errstate(all="ignore"):
        if is_array_like(real) and is_array_like(syn) and holdout is None:
            return _on_arrays(arrays_of(*given, request, backbone), names)
        return measure_tables(tables_of(*given, holdout, request), names or COLUMN_METRICS)


def checked_names(metrics: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if metrics is None:
        return None
    names = tuple(dict.fromkeys([metrics] if isinstance(metrics, str) else metrics))
    if not names:
        raise InputError(f"No metric is named; choose at least one of {', '.join(METRICS)}.")
    for name in names:
        if name not in METRICS:
            raise InputError(
                f"{name!r} is not a metric; choose from {', '.join(METRICS)}."
                + suggestion(str(name), METRICS)
            )
    return names


def _on_arrays(arrays: Arrays, names: Iterable[str] | None) -> dict[str, Estimate]:
    names = names or (VECTOR_METRICS if arrays.dimensions > 1 else COLUMN_METRICS)
    return {
        name: _recorded(_guarded(METRICS[name].on_arrays, arrays), arrays.details, arrays.request)
        for name in names
    }


def measure_tables(tables: Comparison, names: Iterable[str]) -> dict[str, Estimate]:
    """Each metric among all rows and in each stratum, with the worst of those as its headline."""
    with np.errstate(all="ignore"):
        names = list(names)
        overall = {name: _on_rows(name, tables) for name in tracked(names, "Measuring", len(names))}
        strata: dict[str, dict[Stratum, Estimate]] = {name: {} for name in overall}
        for stratum, within in tables.strata():
            for name in overall:
                estimate, details = _on_rows(name, within), {"stratum": vars(stratum)}
                strata[name][stratum] = replace(estimate, details=estimate.details | details)
    return {
        name: _recorded(
            _with_strata(overall[name], strata[name], METRICS[name].is_floor),
            tables.details,
            tables.request,
        )
        for name in overall
    }


def _on_rows(name: str, tables: Comparison) -> Estimate:
    """The estimate, which is also a part of itself, since a stratum may take the headline."""
    log.debug("Measuring %s", name)
    if tables.syn.frame.is_empty() and name != "covg":
        estimate = Estimate.invalid("the synthetic table has no rows here")
    else:
        estimate = _guarded(METRICS[name].on_tables, tables)
    overall = {"all": replace(estimate, parts={})} | estimate.parts.get("overall", {})
    return replace(estimate, parts=estimate.parts | {"overall": overall})


def _guarded(measure: Callable[[T], Estimate], subject: T) -> Estimate:
    try:
        return measure(subject)
    except (ArithmeticError, np.linalg.LinAlgError) as error:
        return Estimate.invalid(f"the computation failed: {error}")


def _with_strata(overall: Estimate, strata: Mapping[Stratum, Estimate], is_floor: bool) -> Estimate:
    """The worst of all rows and of each stratum, as the headline."""
    if not strata:
        return overall
    applicable = {s: each for s, each in strata.items() if each.details.get("applies", True)}
    candidates = {overall.target or Target(): overall}
    candidates |= {Target(stratum=stratum): each for stratum, each in applicable.items()}
    # Some one of many looks bad by chance, so the ends that can fail a contract share the risk.
    slack = coverage_factor(1 - 0.05 / len(candidates)) - coverage_factor()
    for target, each in candidates.items():
        (low, high), allowance = each.interval, slack * (each.err_budget.sampling.value or 0)
        interval = (low, high + allowance) if is_floor else (low - allowance, high)
        candidates[target] = replace(each, interval=interval)
    worst = worst_of(candidates, is_floor=is_floor)
    if worst.problem and worst.target and worst.target.stratum:
        worst = replace(worst, problem=f"where {worst.target}, {worst.problem}")
    parts = overall.parts | {"strata": {str(stratum): each for stratum, each in strata.items()}}
    return replace(worst, details=overall.details, parts=parts)


def _recorded(estimate: Estimate, details: Mapping[str, Any], request: Request) -> Estimate:
    """The estimate with what defines it (P402-1) and what reproduces it (P40E-7, C40E-5)."""
    method = {"seed": request.seed, "rng": "PCG64"}
    method |= {key: details[key] for key in ("dependence", "backbone", "layer") if key in details}
    pending = [estimate]
    while pending:
        part = pending.pop()
        pending += (item for items in part.parts.values() for item in items.values())
        for component in (part.err_budget.sampling, part.err_budget.eval):
            if component.value is not None:
                component.details.update(method, unit=part.unit)
    return replace(estimate, details=given_names({**details, **estimate.details, **method}))
