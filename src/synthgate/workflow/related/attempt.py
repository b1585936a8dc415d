"""The paid steps of a release of related tables: fit, draw and measure."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from synthgate.data.dataset import UNIT
from synthgate.data.schema import Table
from synthgate.disclosure.cross_fitting import Refit
from synthgate.discovery.schema import in_types_of
from synthgate.privacy.curator import Curator
from synthgate.workflow.candidate import Candidate
from synthgate.workflow.pipeline import Measurements
from synthgate.workflow.plan import ReleasePlan
from synthgate.workflow.related.candidates import ByPerson
from synthgate.workflow.related.measuring import Sides, measure_related
from synthgate.workflow.related.tables import RelatedTables

Remake = Callable[[], list[tuple[Curator, Candidate]]]
"""Each other fold's people, and the candidate that is made without them."""


def own_tables(related: RelatedTables, candidate: Candidate) -> dict[str, Table]:
    """Each table without the keys that it has from others."""
    return {
        name: each.table.select(
            n for n in each.table.columns if n not in related.layout.tables[name].linking
        )
        for name, each in candidate.tables.items()
    }


def in_types_of_all(
    plan: ReleasePlan, candidate: Candidate, rows: Curator, *, is_other_file: bool
) -> Curator:
    related = plan.real.related
    assert related is not None
    plans = related.plans(plan.real.spec)
    for name, table in own_tables(related, candidate).items():
        if table.columns:
            rows = in_types_of(
                table, rows.on(name), plans[name].spec if is_other_file else None, finite=True
            )
    return rows


def measure_tables(
    plan: ReleasePlan, candidate: Candidate, sides: Sides, remake: Remake | None
) -> Measurements:
    related, pipeline = plan.real.related, plan.pipeline
    assert related is not None
    plans, tables = related.plans(plan.real.spec), own_tables(related, candidate)
    samples = {name: each.compared for name, each in candidate.tables.items()}
    people = ByPerson.of(related, samples, tables, pipeline.seed)
    candidates = {
        name: replace(each, violations=people.violations(related.joiner, name, plans[name]))
        for name, each in candidate.tables.items()
    }
    refits = remake and partial(_refits, plan, candidate, cache(remake))
    specs = {name: each.spec for name, each in plans.items()}
    found = measure_related(
        pipeline, related.joiner, specs, candidates, people.curator, sides, refits
    )
    return replace(found, evidence=replace(found.evidence, key_faults=people.faults))


def _refits(plan: ReleasePlan, candidate: Candidate, remake: Remake, name: str) -> list[Refit]:
    related, refits = plan.real.related, []
    assert related is not None
    joiner, inherited = related.joiner, related.layout.tables[name].inherited
    names = [column for column in candidate.tables[name].table.columns if column not in inherited]
    for left_out, other in remake():
        if other.tables[name].sample.schema != candidate.tables[name].sample.schema:
            return []
        values = in_types_of_all(plan, candidate, left_out, is_other_file=False)
        flat = values.derived(
            Table({}), lambda frames: joiner.flat(name, frames).own, joiner.needs(name)
        )
        refits.append(
            Refit(
                flat.open().collect().select(*names, UNIT), other.tables[name].sample.select(names)
            )
        )
    return refits
