"""Measuring the links between rows, with noise or without."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.dataset import UNIT
from synthgate.data.schema import Column, Table
from synthgate.data.source import Source
from synthgate.data.target import Target
from synthgate.data.types import type_of
from synthgate.gate.evidence import GateResults
from synthgate.gate.whole_table import between_tables
from synthgate.generators.linked.pilot import bound_of
from synthgate.metrics.exact import exact_estimate
from synthgate.metrics.links import Link
from synthgate.metrics.looks import Look, first_looks, last_looks
from synthgate.metrics.noisy import Group, GroupSums, NoisyMeasurement, Scorer
from synthgate.metrics.preparing import comparison_of
from synthgate.metrics.reference import Reference
from synthgate.metrics.request import Given, Request
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.privacy.units import limited
from synthgate.spec import Spec
from synthgate.spec.policy import LINK_METRICS
from synthgate.uncertainty.combining import worst_of
from synthgate.uncertainty.estimate import FIXED, Component, Estimate

# Round numbers, not tuned.
_RARE = 0.02
"""A link that fewer of the units have is not judged: no one could learn much from it."""
_CLEARLY, _MOST_ROWS, _REFERENCE_LINES = 4, 2_000_000, 160_000
_AFFORDABLE = 0.7
_SAMPLING = 0.6
"""Of the standard error of a sample of people. Statistics are bounded as for so much noise."""
_NO_LINKS = "the tables have no such links"


@dataclass(frozen=True)
class LinkedRows:
    """One link of one table, with the flat tables that it is listed from."""

    table: str
    link: Link
    real: Curator
    synthetic: pl.DataFrame
    is_sample: bool = False
    """Whether `synthetic` has only some of the people."""
    is_thinned: bool = False
    """The same of `real`."""


def people_to_judge(rows: float) -> float:
    """The share of the people whose links are read, in a table of about so many rows."""
    return min(_MOST_ROWS / max(rows, 1), 1.0)


def rows_bound(rows: pl.DataFrame, max_rows: int | None) -> int:
    """How many of a unit's rows the private gate reads: as declared, or by these public ones."""
    counts = rows[UNIT].unique_counts().to_numpy().astype(np.intp)
    return max_rows or bound_of(counts, _AFFORDABLE)


def link_results(links: Sequence[LinkedRows], request: Request, rho: float) -> GateResults:
    """For each kind of link, its worst table. With noise, they spend `rho` together."""
    spec, found = request.spec, defaultdict[str, dict[Target, Estimate]](dict)
    # What the spec says of columns and of rows is not about lines that are made of them.
    plain = replace(request, spec=Spec())
    people = [each.synthetic[UNIT].n_unique() for each in links]
    # A link that fewer units have needs more of ρ for the same noise on a share.
    lines = [each.link.lines(each.synthetic) for each in links]
    having = (own[UNIT].n_unique() for own in lines)
    needs = np.array([1 / max(own, _RARE * n, 1) for own, n in zip(having, people, strict=True)])
    after = links[0].real.rho_left - rho if links else 0.0
    looks: dict[int, list[Look]] = {}
    estimates: dict[int, Estimate] = {}
    for number, (each, own, units) in enumerate(zip(links, lines, people, strict=True)):
        table = Table({n: Column(type_of(own.schema[n]), "data") for n in each.link.columns})
        real = each.real.reshaped(each.link.lines, table)
        # The private gate allows for a sample of the synthetic people itself.
        is_sampled = each.is_thinned or (each.is_sample and not real.is_private)
        asked = replace(plain, against="population") if is_sampled else plain
        result: Look | Estimate | None
        if real.is_private:
            limit = getattr(spec.tolerances, each.link.name)
            share = (1 - SHARES.link_naming) * rho * needs[number] / needs.sum()
            usual = rows_bound(own, None)
            bound = min(usual, spec.privacy.max_rows or usual)
            rows = replace(each, real=real.limited(bound), synthetic=limited(own, bound))
            result = _first_look(rows, asked, limit, share, units)
        else:
            result = _exact(each.link, real.open().cached(), own, table, asked, units)
        if isinstance(result, Look):
            looks[number] = [result]
        elif result is not None:
            estimates[number] = result
    if looks := last_looks(looks, looks):
        estimates |= _named(looks, links[0].real.rho_left - after)
    for number, estimate in sorted(estimates.items()):
        target = replace(estimate.target or Target(), table=links[number].table)
        found[links[number].link.name][target] = estimate
    skipped = {name: _NO_LINKS for name in LINK_METRICS if name not in found}
    return GateResults({name: worst_table(parts) for name, parts in found.items()}, skipped)


def worst_table(estimates: Mapping[Target, Estimate], *, is_floor: bool = False) -> Estimate:
    if len(estimates) > 1:
        return worst_of(estimates, is_floor=is_floor)
    ((target, estimate),) = estimates.items()
    return replace(estimate, target=target)


def _absent(units: float) -> Estimate:
    """The real rows have such links, and the synthetic ones none."""
    budget = replace(FIXED, eval=Component("analytic", 0.0))
    return Estimate.between(1, 1, raw=1, err_budget=budget, n_eff=units)


def _exact(
    link: Link, real: Source, synthetic: pl.DataFrame, table: Table, request: Request, units: int
) -> Estimate | None:
    real_units = real.summarise(lambda frame: frame[UNIT].n_unique())
    if not (real_units and synthetic.height):
        return (
            _absent(max(real_units, units))
            if max(real_units, synthetic.height) > _RARE * units
            else None
        )
    if max(real_units, synthetic[UNIT].n_unique()) < _RARE * units:
        return None
    given = [Given("real", real), Given("synthetic", Source.of(synthetic, table.types))]
    estimate = exact_estimate(link.metric, comparison_of(given, table, request))
    return between_tables(estimate) if request.against == "table" else estimate


def _first_look(
    rows: LinkedRows, request: Request, tolerance: float, rho: float, units: int
) -> Look | Estimate | None:
    """At a link's lines, of which each unit has a bounded number."""
    link, real, synthetic = rows.link, rows.real, rows.synthetic
    purpose = f"{link.name}{f' of {rows.table}' * bool(rows.table)}"
    count = real.measure(
        real.tabulate(len),
        int,
        sensitivity=1,
        rho=SHARES.link_counting * rho,
        purpose=f"gate: links in {purpose}",
    )
    lines, few = max(float(count.values), 1.0), _RARE * units * real.max_rows
    if synthetic.height < few and lines < few + _CLEARLY * count.sigma:
        return None
    if synthetic.is_empty():
        return _absent(lines / real.max_rows)
    own = (1 - SHARES.link_counting) * rho
    sampled = real.max_rows * (rows.is_thinned / lines + rows.is_sample / synthetic.height)
    noise = max(real.sigma(1, own) / lines, _SAMPLING * math.sqrt(sampled))
    reference = Reference(synthetic.select(link.columns), request, rows=lines, noise=noise)
    few_lines = reference.synthetic.gather_every(1 + synthetic.height // _REFERENCE_LINES)
    statistics = link.metric.statistics(replace(reference, synthetic=few_lines))
    scorer = Scorer(Group(lines, count.sigma), statistics, reference)
    sealed = real.tabulate(partial(GroupSums.of, scorer)).map(lambda sums: [sums])
    measurement = NoisyMeasurement(link.metric, [scorer], real, sealed, purpose, own, 1)
    keep = SHARES.link_second_look * (request.against == "table")
    return first_looks(measurement, tolerance, is_sample=rows.is_sample, keep=keep)[0]


def _named(looks: Mapping[int, Sequence[Look]], rho: float) -> dict[int, Estimate]:
    """Each look's estimate, with its worst columns. They share `rho`."""
    weights = {
        number: SHARES.unmet_naming if look.high > look.tolerance else 1
        for number, (look,) in looks.items()
    }
    return {
        number: replace(
            look.estimate(),
            target=look.measurement.worst_target(
                None, rho * weights[number] / sum(weights.values())
            ),
        )
        for number, (look,) in looks.items()
    }
