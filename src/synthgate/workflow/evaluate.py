"""The steward's own exact view of a synthetic table. Its results are confidential."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from synthgate.artifacts.findings import Assessment, Timing, metrics_of
from synthgate.artifacts.report.page import render
from synthgate.data.arguments import whole_number
from synthgate.data.dataset import Dataset
from synthgate.data.matching import normalised_name
from synthgate.data.schema import roll_up
from synthgate.data.source import Source
from synthgate.data.types import ColumnType, Types
from synthgate.discovery.schema import exact_schema
from synthgate.discovery.types.exact import parse_like
from synthgate.errors import InputError
from synthgate.gate.contracts.decision import assert_synth_contract, check_policy
from synthgate.gate.error_budgets import check_scenarios
from synthgate.gate.evidence import Circumstances, Evidence
from synthgate.gate.exact import exact_results, wanted_metrics
from synthgate.gate.scopes import EVENT_METRICS, is_stated, scopes_of
from synthgate.gate.verdict import Outcome, Verdict
from synthgate.io.reading import open_table
from synthgate.metrics.arrays import is_array_like
from synthgate.metrics.measure import (
    COLUMN_METRICS,
    VECTOR_METRICS,
    checked_names,
    measure_fidelity,
)
from synthgate.metrics.preparing import single_precision
from synthgate.model.checks import check_analyses
from synthgate.privacy.curator import Curator
from synthgate.privacy.units import Coins
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.spec.policy import GATED_METRICS
from synthgate.storage import PathLike, atomic_file, check_output
from synthgate.timing.time_base import time_base
from synthgate.uncertainty.estimate import Estimate, Estimates
from synthgate.workflow.answers import compare_answers
from synthgate.workflow.candidate import Candidate
from synthgate.workflow.catalogue import TableNames, with_catalogue
from synthgate.workflow.foreign import comparable, rule_violations
from synthgate.workflow.pipeline import Measurements, Pipeline
from synthgate.workflow.real_table import check_column_names, check_histories
from synthgate.workflow.related.evaluate import compare_related
from synthgate.workflow.related.measuring import Sides, measure_histories, without_histories
from synthgate.workflow.related.tables import open_one

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """True only if every blocking contract passed."""

    metrics: Estimates
    """Each with its columns, pairs and strata in `parts`."""
    evidence: Evidence
    assessment: Assessment
    """The same results as they are saved and drawn."""

    @property
    def disclosure(self) -> Estimates:
        return self.evidence.disclosure

    @property
    def verdict(self) -> Verdict:
        return self.assessment.verdict

    @property
    def result(self) -> Outcome:
        return self.verdict.result

    def __getitem__(self, metric: str) -> Estimate:
        return self.metrics[metric]

    def __bool__(self) -> bool:
        return self.result == "pass"

    def __repr__(self) -> str:
        return f"<Evaluation of {', '.join(self.metrics)}: {self.result}>"

    def _repr_html_(self) -> str:
        return render(self.assessment, embedded=True)


def evaluate(
    real: Any,
    syn: Any,
    *,
    holdout: Any = None,
    metrics: str | Sequence[str] | None = None,
    spec: SpecLike = None,
    unit: str | None = None,
    order: str | None = None,
    table: TableNames = None,
    public: TableNames = None,
    drop: str | Sequence[str] | None = None,
    seed: int | None = None,
    html: PathLike | None = None,
    force: bool = False,
    scheduler: Any = None,
    backbone: Any = None,
) -> Evaluation:
    """Measure `syn` against `holdout`, or else against `real`, and judge the spec's contracts.

    Disclosure tests need both: `real` is then the rows that the generator was fitted on.
    """
    spec, seed = load_spec(spec).dropping(drop), whole_number(seed or 0, "The seed", least=0)
    spec = with_catalogue(real, spec.overridden("privacy", unit=unit, order=order), table, public)
    check_histories(spec)
    check_policy(spec)
    if html is not None:
        if Path(html).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"The report's name must end in .html, unlike {html}.")
        check_output(html, force=force, inputs=[real, syn, holdout, *spec.files])
    asked = [metrics] if isinstance(metrics, str) else metrics or spec.evaluation.metrics
    pipeline = Pipeline(spec, seed, time_base(spec), is_release=False)
    if spec.tables:
        wanted = _wanted(asked, (*COLUMN_METRICS, *GATED_METRICS), spec)
        found = compare_related(replace(pipeline, metrics=wanted), real, syn, holdout, scheduler)
    elif is_array_like(real):
        found = _compare_arrays(real, syn, holdout, asked, pipeline, backbone)
    else:
        tables = [first := open_one(real, spec, scheduler=scheduler)]
        tables += [
            open_table(each, spec, scheduler=scheduler, like=first.origin)
            for each in (syn, holdout)
            if each is not None
        ]
        events = EVENT_METRICS if spec.time.column else ()
        wanted = _wanted(asked, (*COLUMN_METRICS, *GATED_METRICS, *events), spec)
        found = _compare_tables(replace(pipeline, metrics=wanted), *tables)
    evidence = found.evidence
    decision = assert_synth_contract(evidence, spec)
    details = [estimate.details for estimate in found.metrics.values()]
    assessment = Assessment(
        verdict=decision.verdict,
        contracts=decision.contracts,
        metrics=metrics_of(found.metrics),
        analyses=evidence.analyses,
        disclosure=metrics_of(evidence.disclosure),
        timing=Timing.of(evidence.time_base),
        panels=found.panels,
        held_out=evidence.held_out,
        rows=next((each["rows"] for each in details if "rows" in each), {}),
        left_out=next((each["left_out"] for each in details if "left_out" in each), {}),
        seed=seed,
    ).with_given_names()
    if html is not None:
        with atomic_file(html, force=force, confidential=True) as draft:
            draft.write_text(render(assessment), encoding="utf-8")
    return Evaluation(found.metrics, evidence, assessment)


def _compare_arrays(
    real: Any,
    syn: Any,
    holdout: Any,
    asked: Sequence[str] | None,
    pipeline: Pipeline,
    backbone: Any,
) -> Measurements:
    spec, real = pipeline.spec, real if holdout is None else holdout
    is_vector = isinstance(real, np.ndarray) and real.ndim == 1
    wanted = _wanted(asked, COLUMN_METRICS if is_vector else VECTOR_METRICS, spec)
    plain = [name for name in wanted if name not in EVENT_METRICS]
    measured = measure_fidelity(real, syn, plain, seed=pipeline.seed, spec=spec, backbone=backbone)
    # W1 of an array is in the array's own units, for which no default tolerance makes sense.
    scopes = [scope for scope in scopes_of(spec) if scope.metric != "w1" or is_stated(scope, spec)]
    results = exact_results(measured, scopes, spec)
    skipped = {} if "w1" in [s.name for s in scopes] else {"w1": "arrays have no default for it"}
    evidence = pipeline.evidence(None, held_out=holdout is not None)
    evidence = replace(evidence, metrics=results.estimates, skipped=results.skipped | skipped)
    return Measurements(evidence, measured)


def _compare_tables(
    pipeline: Pipeline, real: Source, syn: Source, holdout: Source | None = None
) -> Measurements:
    spec = pipeline.spec
    check_column_names(spec, real.names)
    real, table = exact_schema(real.select(n for n in real.names if n not in spec.drop), spec)
    check_scenarios(spec, table.types)
    check_analyses(table, spec)
    design = {
        spec.evaluation.weights: ColumnType("float", "Float64"),
        spec.evaluation.cluster: ColumnType("text"),
    }

    def types_in(other: Source) -> Types:
        # Any table may lack the identifiers, the weights or the clusters.
        present = {normalised_name(name) for name in other.names}
        return {name: design[name] for name in other.names if name in design} | {
            name: stored
            for name, stored in table.types.items()
            if normalised_name(own := stored.code_of or name) in present
            or own not in (*table.placeholders, *design)
        }

    def curator(values: Source) -> Curator:
        rolled = values.map(lambda frame, _: roll_up(table.prefixes, frame))
        if spec.keeps_histories and spec.privacy.unit in values.names:
            return Curator.over(
                Dataset.of(rolled, table), Coins.seeded(pipeline.seed), None, spec.privacy
            )
        return Curator(Dataset.of(rolled, table))

    training = curator(real)
    held = curator(parse_like(holdout, types_in(holdout), spec)) if holdout else None
    synthetic = comparable(syn, types_in(syn), spec)
    violations = rule_violations(synthetic, training.open(), spec)
    candidate = replace(
        Candidate.of(synthetic, table, pipeline.seed, table.unit if spec.keeps_histories else None),
        violations=violations,
        single=single_precision(syn, types_in(syn)),
    )
    if spec.keeps_histories and all(
        spec.privacy.unit in each.open().names for each in (training, held or training)
    ):
        found = measure_histories(pipeline, candidate, Sides(held or training, training, held))
    else:
        found = without_histories(
            pipeline.measure(candidate, held or training, training, held), spec
        )
    circumstances = Circumstances(rows=(held or training).open().count())
    analyses = compare_answers(spec, candidate, training)
    evidence = replace(found.evidence, analyses=analyses, circumstances=circumstances)
    return replace(found, evidence=evidence)


def _wanted(asked: Sequence[str] | None, defaults: Sequence[str], spec: Spec) -> list[str]:
    names = wanted_metrics([name.strip().lower() for name in asked or defaults], spec)
    checked_names([name for name in names if name not in EVENT_METRICS] or None)
    return list(dict.fromkeys([*names, "mmd"] if "mmd2" in names else names))
