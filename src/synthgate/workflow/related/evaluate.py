"""The steward's exact view of synthetic related tables."""

from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from synthgate.analyses.views import Views
from synthgate.data.schema import Column, Table
from synthgate.data.source import Source
from synthgate.discovery.schema import exact_schema, in_types_of
from synthgate.gate.evidence import Circumstances
from synthgate.privacy.curator import Curator
from synthgate.privacy.units import Coins
from synthgate.workflow.answers import compare_by_person
from synthgate.workflow.candidate import Candidate
from synthgate.workflow.foreign import comparable
from synthgate.workflow.pipeline import Measurements, Pipeline
from synthgate.workflow.related.candidates import ByPerson
from synthgate.workflow.related.measuring import Sides, measure_related
from synthgate.workflow.related.tables import RelatedTables, open_tables


def compare_related(
    pipeline: Pipeline, real: Any, syn: Any, holdout: Any, scheduler: Any
) -> Measurements:
    """References into public tables are checked against the real ones."""
    spec, coins = pipeline.spec, Coins.seeded(pipeline.seed)
    opening = {"strict": False, "scheduler": scheduler}
    related = RelatedTables.of(open_tables(real, spec, spec.tables, **opening), spec, coins)
    plans, given = related.plans(spec), related.alike(syn, spec, **opening)
    tables, values = {}, {}
    for name, plan in plans.items():
        own = related.own(name, spec)
        tables[name] = (
            exact_schema(related.sources[name].select(own), plan.spec)[1] if own else Table({})
        )
        values[name] = _with_values(
            given[name], comparable(given[name], tables[name].types, plan.spec) if own else None
        )

    def parsed(rows: RelatedTables, *, is_other: bool) -> Curator:
        curator = rows.curator(spec)
        for name, table in tables.items():
            if table.columns:
                curator = in_types_of(
                    table, curator.on(name), plans[name].spec if is_other else None, finite=False
                )
        return curator

    training = parsed(related, is_other=False)
    held = (
        None
        if holdout is None
        else parsed(related.like(holdout, spec, coins, **opening), is_other=True)
    )
    people, candidates = ByPerson.of(related, values, tables, pipeline.seed), {}
    for name, table in tables.items():
        links, public = related.layout.tables[name], related.joiner.layout.tables
        keys = {
            own: Column(related.public[key.table].types[theirs], "data")
            for key in links.lookups
            for own, theirs in zip(key.columns, public[key.table].key, strict=True)
        }
        table = replace(table, columns={**table.columns, **keys})
        flat = people.curator.derived(
            table, partial(_own, related, name), related.joiner.needs(name)
        )
        rows = replace(
            flat.open(), types={n: t for n, t in table.types.items() if n not in links.inherited}
        ).cached()
        count = rows.count()
        violations = people.violations(related.joiner, name, plans[name])
        candidates[name] = Candidate(
            table, count, rows.collect(), rows, partial(Source.cached, rows), violations
        )
    specs = {name: each.spec for name, each in plans.items()}
    found = measure_related(
        pipeline,
        related.joiner,
        specs,
        candidates,
        people.curator,
        Sides(held or training, training, held),
    )
    count = (held or training).on(related.layout.root).open().count()
    analyses = compare_by_person(spec, Views.of(training, related.joiner), people.curator, training)
    evidence = replace(
        found.evidence,
        analyses=analyses,
        key_faults=people.faults,
        circumstances=Circumstances(rows=count),
    )
    return replace(found, evidence=evidence)


def _with_values(cells: Source, values: Source | None) -> Source:
    """The cells, of which the keys are still needed, with the values in their columns' place."""
    if values is None:
        return cells
    both = zip(cells.partitions, values.partitions, strict=True)
    loaders = tuple(partial(_overlaid, *each) for each in both)
    return replace(cells, types={**cells.types, **values.types}, partitions=loaders)


def _overlaid(cells: Any, values: Any) -> pl.DataFrame:
    frame: pl.DataFrame = cells()
    return frame.with_columns(values())


def _own(related: RelatedTables, name: str, frames: Any) -> pl.DataFrame:
    return related.joiner.flat(name, frames).own
