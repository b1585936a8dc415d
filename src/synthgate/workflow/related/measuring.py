"""Measuring candidates whose rows belong together: each table as any other, and then the links."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.dataset import UNIT
from synthgate.data.joining import Joiner, in_sequence, order_of, rows_of, sibling
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.target import Target
from synthgate.data.types import is_ordered
from synthgate.disclosure.cross_fitting import Refit
from synthgate.gate.evidence import Evidence, GateResults, RowBound
from synthgate.gate.links import LinkedRows, link_results, people_to_judge, rows_bound, worst_table
from synthgate.gate.panels import Panels
from synthgate.gate.redaction import redacted
from synthgate.gate.scopes import scopes_of
from synthgate.generators.linked.histories import as_sequences
from synthgate.limits import sample_rows
from synthgate.metrics.links import children_link, row_links, sizes_link
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.privacy.units import Coins, limited, unit_numbers
from synthgate.spec import Spec
from synthgate.spec.policy import LINK_METRICS
from synthgate.uncertainty.estimate import Estimate, Estimates
from synthgate.workflow.candidate import Candidate
from synthgate.workflow.pipeline import Measurements, Pipeline

Refits = Callable[[], list[Refit]]
_COPIES = ("exact_copies", "near_copies")
_MOST_SUMMARIES = 80


@dataclass(frozen=True)
class Sides:
    """Curators of real values, with all of each person's rows."""

    judged: Curator
    training: Curator | None
    """Only without noise."""
    holdout: Curator | None

    def mapped(self, change: Callable[[Curator], Curator]) -> "Sides":
        made = {id(each): change(each) for each in vars(self).values() if each}
        return Sides(**{key: each and made[id(each)] for key, each in vars(self).items()})


def measure_histories(
    pipeline: Pipeline, candidate: Candidate, sides: Sides, refit: Refits | None = None
) -> Measurements:
    """One table. Its synthetic rows are judged one by one if they do not say whose they are."""
    spec, table = pipeline.spec, candidate.table
    unit, order = str(spec.privacy.unit), spec.privacy.order
    if unit not in candidate.sample.columns:
        real = sides.judged.limited(1) if sides.judged.is_private else sides.judged
        return without_histories(
            pipeline.measure(candidate, real, sides.training, sides.holdout, refit), spec
        )
    numbered = partial(_with_units, spec, pipeline.seed)
    rows, sequenced = numbered(candidate.sample), partial(as_sequences, order_of(table, order))
    own, rate = candidate.modelled.columns, people_to_judge(candidate.rows)
    real = sides.judged.thinned_by_unit(rate, "links").reshaped(sequenced).cached()
    some = sequenced(rows)
    links = [sizes_link(f"the rows of each {unit}"), *row_links(own, [], order)]
    linked = [
        LinkedRows("", link, real, some, some.height < candidate.rows, rate < 1) for link in links
    ]
    results = link_results(linked, pipeline.request, SHARES.links * real.rho_left)
    found = _measure_table(pipeline, replace(candidate, sample=rows), sides, refit, "")
    if not sides.judged.is_private:
        people = sides.mapped(lambda side: side.reshaped(partial(_people_of_one, own), Table({})))
        whole = candidate.whole().map(lambda frame, _: numbered(frame)).collect()
        found = _with_people(found, pipeline, people, _people_of_one(own, whole))
    return _with_links(found, results, pipeline)


def without_histories(found: Measurements, spec: Spec) -> Measurements:
    """For tables that lack the unit's column. An order that was asked for is left unmeasured."""
    if spec.privacy.order or not spec.keeps_histories:
        return found
    skipped = dict.fromkeys(LINK_METRICS, f"a table has no column {spec.privacy.unit}")
    return replace(
        found, evidence=replace(found.evidence, skipped={**found.evidence.skipped, **skipped})
    )


def measure_related(
    pipeline: Pipeline,
    joiner: Joiner,
    specs: Mapping[str, Spec],
    candidates: Mapping[str, Candidate],
    synthetic: Curator,
    sides: Sides,
    refits: Callable[[str], list[Refit]] | None = None,
) -> Measurements:
    """`synthetic` has the candidates' samples, by person, with the columns that the real have."""
    layout, tables = joiner.layout, {name: sides.judged.on(name).table for name in candidates}
    flat = {
        name: partial(_flat, joiner, name, order_of(tables[name], layout.tables[name].order))
        for name in tables
    }

    def flattened(name: str, curator: Curator) -> Curator:
        return curator.derived(tables[name], flat[name], joiner.needs(name)).cached()

    real = {name: sides.mapped(partial(flattened, name)) for name in tables}
    rows = {name: flattened(name, synthetic).open().collect() for name in tables}
    shown = {name: _shown(joiner, name, tables, rows[name].columns) for name in tables}
    linked = []
    for name, (own, above) in shown.items():
        links = [
            children_link(rows_of(child), [*own, *above]) for child in layout.children_of(name)
        ]
        links += (
            row_links(own, above, layout.tables[name].order) if layout.tables[name].parent else []
        )
        judged, rate = real[name].judged, people_to_judge(candidates[name].rows)
        if rate < 1:
            judged = flattened(name, sides.judged.thinned_by_unit(rate, "links"))
        some = rows[name]
        is_sample = some.height < candidates[name].rows
        linked += [LinkedRows(name, link, judged, some, is_sample, rate < 1) for link in links]
    results = link_results(linked, pipeline.request, SHARES.links * sides.judged.rho_left)

    names = [name for name in tables if shown[name][0] and rows[name].height]
    # The noise on a table's shares is inversely as its people.
    needs = {name: _signal(rows[name], pipeline.spec) ** -1.5 for name in names}
    found = {}
    for place, name in enumerate(names):
        columns = [
            n for n in candidates[name].table.columns if n not in layout.tables[name].inherited
        ]
        table, candidate = candidates[name].table.select(columns), candidates[name]
        sample = rows[name].select(*columns, UNIT)
        compared = (
            Source.of(sample, table.types)
            if pipeline.is_release
            else candidate.compared.select(columns)
        )
        whole = partial(_selected, candidate.whole, columns)
        candidate = replace(
            candidate, table=table, sample=sample, compared=compared, whole=whole, model=None
        )
        share = needs[name] / sum(needs[other] for other in names[place:])
        own_sides = real[name].mapped(partial(_narrowed, table, share))
        own_pipeline = replace(
            pipeline,
            spec=specs[name].overridden("privacy", max_rows=pipeline.spec.privacy.max_rows),
        )
        found[name] = _measure_table(
            own_pipeline, candidate, own_sides, refits and partial(refits, name), name
        )
    merged = _merged(found, pipeline, candidates, sides.holdout is not None)
    if not sides.judged.is_private:
        own_columns = {name: own for name, (own, _) in shown.items()}
        summary = partial(_people_of_several, joiner, own_columns)
        people = sides.mapped(lambda side: side.derived(Table({}), summary, list(tables)))
        theirs = synthetic.derived(Table({}), summary, list(tables)).open().collect()
        merged = _with_people(merged, pipeline, people, theirs)
    return _with_links(merged, results, pipeline)


def _selected(rows: Callable[[], Source], names: list[str]) -> Source:
    return rows().select(names)


def _narrowed(table: Table, share: float, curator: Curator) -> Curator:
    return curator.reshaped(lambda frame: frame.select(*table.columns, UNIT), table).sharing(share)


def _with_units(spec: Spec, seed: int, frame: pl.DataFrame) -> pl.DataFrame:
    exact = spec.privacy.model_copy(update={"drop_rows_without_unit": False})
    return frame.with_columns(unit_numbers(frame[str(exact.unit)], Coins.seeded(seed + 1), exact))


def _flat(
    joiner: Joiner, name: str, order: list[pl.Expr], frames: Mapping[str, pl.DataFrame]
) -> pl.DataFrame:
    frame = joiner.with_siblings(name, frames)
    return in_sequence(frame, order) if joiner.layout.tables[name].parent else frame


def _shown(
    joiner: Joiner, name: str, tables: Mapping[str, Table], columns: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The columns of a flat table that are judged: its own, and those of other tables."""
    layout, links = joiner.layout, joiner.layout.tables[name]
    keys = [c for key in links.lookups for c in key.columns if c not in links.inherited]
    own = [*tables[name].modelled.columns, *keys]
    others = {table: table for table in layout.line_of(name)}
    others |= {sibling(table): table for table in layout.siblings_before(name)}
    fresh = {
        f"{called}.{c}" for called, table in others.items() for c in tables[table].placeholders
    }
    called = {*layout.tables, *others}
    theirs = [c for c in columns if c.partition(".")[0] in called and c not in (*own, *fresh)]
    return own, [c for c in theirs if ".row of " not in c and not _is_label(joiner, c)]


def _is_label(joiner: Joiner, column: str) -> bool:
    """Whether it is a public table's text that says no more than its key does, such as a name."""
    *_, table, own = ["", *column.rsplit(".", 2)]
    values = joiner.public[table].get_column(own, default=None) if table in joiner.public else None
    return (
        values is not None
        and not is_ordered(values)
        and values.n_unique() > max(len(values) / 2, 50)
    )


def _signal(rows: pl.DataFrame, spec: Spec) -> float:
    bound = rows_bound(rows, spec.privacy.max_rows)
    return limited(rows.select(UNIT), bound).height / bound


def _measure_table(
    pipeline: Pipeline, candidate: Candidate, sides: Sides, refit: Refits | None, name: str
) -> Measurements:
    """With noise, on at most so many rows of each person, real or synthetic."""
    rows, real, bounds = candidate.sample, sides.judged, {}
    if real.is_private:
        bound = rows_bound(rows, pipeline.spec.privacy.max_rows)
        bound = min(bound, int(rows[UNIT].unique_counts().to_numpy().max()))
        kept, real = limited(rows, bound), real.limited(bound)
        bounds = {name: RowBound(bound, round(1 - kept.height / rows.height, 3))}
        candidate = replace(candidate, rows=math.ceil(candidate.rows * kept.height / rows.height))
        candidate, rows = replace(candidate, rows=max(candidate.rows, kept.height)), kept
    found = pipeline.measure(
        replace(candidate, sample=rows.drop(UNIT)), real, sides.training, sides.holdout, refit
    )
    return replace(found, evidence=replace(found.evidence, bounds=bounds))


def _merged(
    found: Mapping[str, Measurements],
    pipeline: Pipeline,
    candidates: Mapping[str, Candidate],
    held_out: bool,
) -> Measurements:
    floors = {scope.name for scope in scopes_of(pipeline.spec) if scope.is_floor} | {"covg_count"}

    def worst(of: Callable[[Measurements], Estimates]) -> dict[str, Estimate]:
        parts = defaultdict[str, dict[Target, Estimate]](dict)
        for table, each in found.items():
            for name, estimate in of(each).items():
                parts[name][replace(estimate.target or Target(), table=table)] = estimate
        for own in parts.values():
            for target in [t for t, each in own.items() if each.details.get("applies") is False][
                : len(own) - 1
            ]:
                del own[target]
        return {name: _worst(own, name in floors) for name, own in parts.items()}

    metrics, root = worst(lambda each: each.evidence.metrics), next(iter(candidates.values()))
    skipped = {
        n: why
        for each in found.values()
        for n, why in each.evidence.skipped.items()
        if n not in metrics
    }
    evidence: Evidence = replace(
        pipeline.evidence(None, held_out=held_out),
        metrics=metrics,
        skipped=skipped,
        population=worst(lambda each: each.evidence.population),
        disclosure=worst(lambda each: each.evidence.disclosure),
        bounds={
            name: bound for each in found.values() for name, bound in each.evidence.bounds.items()
        },
        violations={
            f"{t}: {rule}": rows
            for t, each in candidates.items()
            for rule, rows in each.violations.items()
        },
        formulas={
            f"{t}: {rule}": clash
            for t, each in found.items()
            for rule, clash in each.evidence.formulas.items()
        },
        repeat_deviation=root.repeat_deviation,
        repeated_rows=root.repeated_rows,
    )
    panels = {table: each.panels for table, each in found.items() if each.panels}
    cells = {f"{t}.{n}": own for t, each in panels.items() for n, own in each.distributions.items()}
    widest = max(panels.values(), key=lambda each: len(each.distributions), default=Panels({}))
    return Measurements(
        evidence, worst(lambda each: each.metrics), replace(widest, distributions=cells)
    )


def _worst(parts: Mapping[Target, Estimate], is_floor: bool) -> Estimate:
    """A copied row counts wherever it is, though another table's interval may reach further."""
    worst = worst_table(parts, is_floor=is_floor)
    copied = max(each.details.get("verbatim_rows", 0) for each in parts.values())
    return replace(worst, details=worst.details | {"verbatim_rows": copied}) if copied else worst


def _with_links(found: Measurements, links: GateResults, pipeline: Pipeline) -> Measurements:
    estimates, evidence = links.estimates, found.evidence
    if pipeline.is_release and not found.evidence.bounds:
        estimates = {
            n: redacted(e, e.target.columns if e.target else (), ()) for n, e in estimates.items()
        }
    evidence = replace(
        evidence,
        metrics={**evidence.metrics, **estimates},
        skipped={**evidence.skipped, **links.skipped},
    )
    return replace(
        found, evidence=evidence, metrics=found.metrics and {**found.metrics, **estimates}
    )


def _people_of_one(names: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
    return _summaries({"": frame.select(*names, UNIT)})


def _people_of_several(
    joiner: Joiner, names: Mapping[str, Sequence[str]], frames: Mapping[str, pl.DataFrame]
) -> pl.DataFrame:
    return _summaries(
        {table: joiner.flat(table, frames).own.select(*own, UNIT) for table, own in names.items()}
    )


def _summaries(frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """A row for each person, which neither their keys nor the order of their rows changes."""
    people = None
    for table, frame in frames.items():
        names = [name for name in frame.columns if name != UNIT][
            : _MOST_SUMMARIES // (2 * len(frames))
        ]
        is_root = people is None and bool(table)
        summaries = [pl.len().cast(pl.Int64).alias(f"{table} rows")] * (not is_root)
        for name in names:
            own = pl.col(name)
            summaries.append(own.min().alias(f"{table} least {name}"))
            if not is_root:
                is_number = frame.schema[name].is_numeric()
                other = own.cast(pl.Float64).mean().round_sig_figs(6) if is_number else own.max()
                summaries.append(other.alias(f"{table} usual {name}"))
        own_rows = frame.group_by(UNIT, maintain_order=True).agg(summaries)
        people = (
            own_rows
            if people is None
            else people.join(own_rows, UNIT, "left", maintain_order="left")
        )
    assert people is not None
    return people


def _with_people(
    found: Measurements, pipeline: Pipeline, real: Sides, synthetic: pl.DataFrame
) -> Measurements:
    """A copied person may have no row that is rare on its own, so whole people are compared too."""
    from synthgate.disclosure.assess import assess_disclosure

    assert real.training is not None
    if synthetic.is_empty() or synthetic.width < 2:
        return found
    rng, limit = np.random.default_rng(pipeline.seed), sample_rows(synthetic.width)
    train, rows = real.training.open().sample_and_count(limit, rng)
    held = real.holdout.open().sample(limit, rng) if real.holdout else None
    spec = Spec.model_validate(
        {"columns": {name: {"placeholder": False} for name in synthetic.columns}}
    )
    risks = assess_disclosure(
        train,
        held,
        synthetic.drop(UNIT),
        seed=pipeline.seed,
        spec=spec,
        train_rows=rows,
        runs_attacks=False,
    )
    disclosure = dict(found.evidence.disclosure)
    for name in _COPIES:
        # The rows have their own tests to pass. This one is heard only if it finds something.
        if not (risks[name].interval[0] > 0 or risks[name].details.get("verbatim_rows")):
            continue
        risk = redacted(risks[name], (), ()) if pipeline.is_release else risks[name]
        parts = {Target(table="whole people"): risk}
        if own := disclosure.get(name):
            parts[own.target or Target()] = own
        disclosure[name] = _worst(parts, is_floor=False)
    return replace(found, evidence=replace(found.evidence, disclosure=disclosure))
