"""The exact estimator: a metric on rows that may be read, with the witness bracket's interval."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.target import Target
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.bracket import Bracket, worst_estimate
from synthgate.metrics.comparison import Comparison, Side
from synthgate.metrics.definition import Metric, Statistic, by_encoding
from synthgate.metrics.precision import not_applicable
from synthgate.threads import lazily_in_parallel
from synthgate.uncertainty.estimate import Estimate

_SUMS_PER_PASS = 100_000
"""In each of 64 batches: 50 MB."""
_PAIRED_COLUMNS, _FEW_PASSES = 100, 2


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
    """Each target's bracket, and its own estimate by kind and name.

    Of a wide table's pairs, only those among the columns of the worst have an estimate.
    """
    found, details = {}, {}
    for statistic, real, syn in sums_of(statistics, tables):
        for place, bracket in enumerate(statistic.brackets(real, syn)):
            target = statistic.targets[place]
            found[target], details[target] = bracket, statistic.details(place, real, syn)
    by_distance = sorted(found, key=lambda target: -found[target].raw)
    worst = {*[*dict.fromkeys(n for each in by_distance for n in each.columns)][:_PAIRED_COLUMNS]}
    parts: dict[str, dict[str, Estimate]] = {}
    for target, bracket in found.items():
        is_pair = len(target.columns) > 1
        if not is_pair or worst.issuperset(target.columns):
            estimate = bracket.estimate(unit=metric.unit, details=details[target], target=target)
            kind = parts.setdefault("pairs" if is_pair else "columns", {})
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
    if len(passes) > _FEW_PASSES:  # Each partition's sums would be far larger than its rows.
        real, syn = real.gathered(), syn.gathered()

    def summed(together: list[Statistic]) -> list[tuple[Statistic, BatchSums, BatchSums]]:
        summary = partial(_sums, together)
        return list(zip(together, real.sums(summary), syn.sums(summary), strict=True))

    # A source's partitions already take all the cores.
    run = map if real.source or syn.source else lazily_in_parallel
    return chain.from_iterable(run(summed, passes))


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
