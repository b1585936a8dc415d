"""The exact estimator: a metric on rows that may be read, with the witness bracket's interval."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.target import Target
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.bracket import Bracket, worst_estimate
from synthgate.metrics.comparison import Comparison, Side
from synthgate.metrics.definition import Metric, Statistic, by_encoding
from synthgate.metrics.precision import not_applicable
from synthgate.uncertainty.estimate import Estimate

_SUMS_PER_PASS = 100_000
"""In each of 64 batches: 50 MB."""


def exact_estimate(metric: Metric, tables: Comparison) -> Estimate:
    return metric.exact(tables) if metric.exact else bracketed(metric, tables)


def bracketed(metric: Metric, tables: Comparison) -> Estimate:
    """The worst target, with every target among its parts."""
    reference = tables.reference
    if not (statistics := metric.statistics(reference)):
        return not_applicable(f"it needs {metric.needs}")
    found, parts = (leading_brackets if metric.most_parts else brackets_of)(
        metric, statistics, tables
    )
    details = metric.details(reference, statistics)
    headline = worst_estimate(found, unit=metric.unit, details=details, parts=parts)
    return complement(headline) if metric.is_floor else headline


def brackets_of(
    metric: Metric, statistics: Sequence[Statistic], tables: Comparison
) -> tuple[dict[Target, Bracket], dict[str, dict[str, Estimate]]]:
    """Each target's bracket, and its own estimate by kind and name."""
    found = {}
    parts: dict[str, dict[str, Estimate]] = {}
    for statistic, real, syn in sums_of(statistics, tables):
        for place, bracket in enumerate(statistic.brackets(real, syn)):
            target, details = statistic.targets[place], statistic.details(place, real, syn)
            found[target] = bracket
            estimate = bracket.estimate(unit=metric.unit, details=details, target=target)
            kind = parts.setdefault("pairs" if len(target.columns) > 1 else "columns", {})
            kind[str(target)] = complement(estimate) if metric.is_floor else estimate
    return found, parts


def leading_brackets(
    metric: Metric, statistics: Sequence[Statistic], tables: Comparison
) -> tuple[dict[Target, Bracket], dict[str, dict[str, Estimate]]]:
    """The same, for only the targets that are among the worst in all rows or in either half."""
    items = [
        item
        for statistic, real, syn in sums_of(statistics, tables)
        for item in zip(statistic.targets, statistic.brackets(real, syn), strict=True)
    ]
    scores = np.array([bracket.scores.diagonal() for _, bracket in items])
    leaders = np.argsort(-scores, axis=0, kind="stable")[: metric.most_parts]
    views: dict[str, Estimate] = {}
    for target, bracket in (items[place] for place in leaders[:, 0]):
        name = f"{target} ({target.view.kind})" if target.view else str(target)
        views.setdefault(name, bracket.estimate(unit=metric.unit, target=target))
    return dict(items[place] for place in np.unique(leaders)), {"views": views}


def sums_of(
    statistics: Sequence[Statistic], tables: Comparison
) -> Iterator[tuple[Statistic, BatchSums, BatchSums]]:
    """Each one's real and synthetic sums, in as few passes as bounded memory allows."""
    for encode, own in by_encoding(statistics):
        sides = tables.real, tables.syn
        yield from _in_passes(
            own, *(s.mapped(encode).cached() if own[0].encode else s for s in sides)
        )


def _in_passes(
    statistics: Sequence[Statistic], real: Side, syn: Side
) -> Iterator[tuple[Statistic, BatchSums, BatchSums]]:
    passes: list[list[Statistic]] = []
    size = _SUMS_PER_PASS
    for statistic in statistics:
        own = len(statistic.targets) * statistic.features
        if (size := size + own) > _SUMS_PER_PASS:
            passes.append([])
            size = own
        passes[-1].append(statistic)
    for together in passes:
        summary = partial(_sums, together)
        yield from zip(together, real.sums(summary), syn.sums(summary), strict=True)


def worst_part(found: Mapping[Target, Bracket], broken: Estimate | None, **rest: Any) -> Estimate:
    """The worst target, which is that of `broken` if there is a part without an interval."""
    if broken is None:
        return worst_estimate(found, **rest)
    problem = f"in column {broken.worst!r}, {broken.problem}"
    return Estimate.invalid(problem, raw=broken.raw, target=broken.target, **rest)


def complement(missed: Estimate) -> Estimate:
    low, high = missed.interval
    return replace(missed, value=1 - missed.value, raw=1 - missed.raw, interval=(1 - high, 1 - low))


def _sums(statistics: list[Statistic], frame: pl.DataFrame, rows: BatchedRows) -> list[BatchSums]:
    return [statistic.sums(frame, rows) for statistic in statistics]
