"""The steward's own exact view of a synthetic table. Its results are confidential."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from synthgate.artifacts.findings import Assessment, Timing, metrics_of
from synthgate.artifacts.report.page import render
from synthgate.data.source import Source
from synthgate.data.types import ColumnType
from synthgate.disclosure.assess import assess_disclosure
from synthgate.discovery.roles.identifiers import identifier_columns
from synthgate.discovery.types.exact import folded_name, settled
from synthgate.errors import InputError
from synthgate.gate.contracts.decision import assert_synth_contract, check_policy
from synthgate.gate.error_budgets import check_scenarios, complete_budgets
from synthgate.gate.evidence import Circumstances, Evidence
from synthgate.gate.exact import exact_readings
from synthgate.gate.groups import remeasurer
from synthgate.gate.measuring import (
    gating,
    measured_exactly,
    stated_metrics,
    without_conversions,
)
from synthgate.gate.panels import Panels, compared_panels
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
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.storage import PathLike, check_output, written_whole
from synthgate.timing.base import TimeBase, time_base
from synthgate.uncertainty.checks import whole_number
from synthgate.uncertainty.estimate import Estimate, Estimates
from synthgate.workflow.candidate import sample_rows
from synthgate.workflow.foreign import comparable, known_types, rule_violations
from synthgate.workflow.intake import check_column_names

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


@dataclass(frozen=True)
class _Comparison:
    metrics: dict[str, Estimate]
    evidence: Evidence
    panels: Panels | None = None


def evaluate(
    real: Any,
    syn: Any,
    *,
    holdout: Any = None,
    metrics: str | Sequence[str] | None = None,
    spec: SpecLike = None,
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
    check_policy(spec)
    if html is not None:
        if Path(html).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"The report's name must end in .html, unlike {html}.")
        check_output(html, force=force, inputs=[real, syn, holdout, *spec.files])
    asked = [metrics] if isinstance(metrics, str) else metrics or spec.evaluation.metrics
    base = time_base(spec)
    if is_array_like(real):
        found = _compare_arrays(
            real if holdout is None else holdout, syn, asked, spec, seed, backbone
        )
    else:
        tables = [
            None if t is None else open_table(t, spec, scheduler=scheduler)
            for t in (real, syn, holdout)
        ]
        found = _compare_tables(tables, asked, spec, seed, base)
    evidence = replace(found.evidence, held_out=holdout is not None, time_base=base)
    decision = assert_synth_contract(evidence, spec)
    details = [estimate.details for estimate in found.metrics.values()]
    assessment = Assessment(
        verdict=decision.verdict,
        contracts=decision.contracts,
        metrics=metrics_of(found.metrics),
        disclosure=metrics_of(evidence.disclosure),
        timing=Timing.of(evidence.time_base),
        panels=found.panels,
        held_out=evidence.held_out,
        rows=next((each["rows"] for each in details if "rows" in each), {}),
        left_out=next((each["left_out"] for each in details if "left_out" in each), {}),
        seed=seed,
    )
    if html is not None:
        with written_whole(html, force=force, confidential=True) as draft:
            draft.write_text(render(assessment), encoding="utf-8")
    return Evaluation(found.metrics, evidence, assessment)


def _compare_arrays(
    real: Any, syn: Any, asked: Sequence[str] | None, spec: Spec, seed: int, backbone: Any
) -> _Comparison:
    is_vector = isinstance(real, np.ndarray) and real.ndim == 1
    wanted = _wanted(asked, COLUMN_METRICS if is_vector else VECTOR_METRICS, spec)
    measured = measured_exactly(real, syn, wanted, spec, seed, backbone=backbone)
    # W1 of an array is in the array's own units, for which no default tolerance makes sense.
    scopes = [scope for scope in scopes_of(spec) if scope.metric != "w1" or is_stated(scope, spec)]
    readings = exact_readings(measured, scopes, spec)
    skipped = {} if "w1" in [s.name for s in scopes] else {"w1": "arrays have no default for it"}
    return _Comparison(measured, Evidence(readings.estimates, readings.skipped | skipped))


def _compare_tables(
    tables: Sequence[Any], asked: Sequence[str] | None, spec: Spec, seed: int, base: TimeBase | None
) -> _Comparison:
    rng, limit = np.random.default_rng(seed), sample_rows(len(tables[0].types))
    training, synthetic, held, identifiers = _in_line(*tables, spec=spec, rng=rng)
    real = training if held is None else held
    plain = gating(without_conversions(spec), [n for n in training.names if n not in identifiers])
    events = EVENT_METRICS if spec.time.column else ()
    wanted = _wanted(asked, (*COLUMN_METRICS, *events), spec)
    log.info("Measuring %s", ", ".join(wanted))
    # With a holdout, the model that synthetic rows must match is one trained on all of `real`.
    apart = [name for name in wanted if name == "utility_gap" and held is not None]
    measured = measured_exactly(real, synthetic, [n for n in wanted if n not in apart], plain, seed)
    if apart:
        measured |= measure_fidelity(
            training, synthetic, apart, seed=seed, spec=plain, holdout=held
        )
    readings = exact_readings(measured, scopes_of(spec), spec)

    train, fake = training.sample(limit, rng), synthetic.sample(limit, rng)
    known = train if held is None else held.sample(limit, rng)
    left_out = {name for each in measured.values() for name in each.details.get("left_out", ())}
    left_out |= {spec.evaluation.weights, spec.evaluation.cluster}
    compared = [name for name in fake.columns if name in known.columns and name not in left_out]
    budgeted = partial(
        complete_budgets,
        synthetic=fake,
        remeasure=remeasurer(known.select(compared), scopes_of(spec), seed),
        spec=spec,
        seed=seed,
        against_itself=False,
        u_time=base.u_T_arr if base else None,
    )
    risks = assess_disclosure(
        train,
        None if held is None else known,
        synthetic,
        seed=seed,
        spec=spec,
        train_rows=training.summarise(len),
    )
    evidence = Evidence(
        budgeted(readings.estimates),
        readings.skipped,
        disclosure=risks,
        violations=rule_violations(synthetic, training, spec),
        circumstances=Circumstances(rows=real.summarise(len)),
    )
    panels = compared_panels(known, fake.select(compared), measured.get("tv"), least_units=0)
    return _Comparison(budgeted(measured), evidence, panels)


def _in_line(
    real: Source, synthetic: Source, holdout: Source | None, *, spec: Spec, rng: np.random.Generator
) -> tuple[Source, Source, Source | None, dict[str, str]]:
    """The three tables in the real one's types and units, and its identifiers."""
    check_column_names(spec, real.names)
    if {*real.names} <= {*spec.drop}:
        raise InputError("Every column is dropped, so there is nothing to compare.")
    training = settled(real.select(name for name in real.names if name not in spec.drop), spec)
    check_scenarios(spec, training.types)
    identifiers = identifier_columns(training.sample(sample_rows(len(training.types)), rng), spec)
    design = {
        spec.evaluation.weights: ColumnType("float", "Float64"),
        spec.evaluation.cluster: ColumnType("text"),
    }

    def in_line(table: Source, spec: Spec) -> Source:
        # Any table may lack the identifiers, the weights or the clusters.
        present = {folded_name(name) for name in table.names}
        types = {name: design[name] for name in table.names if name in design} | {
            name: stored
            for name, stored in known_types(training).items()
            if folded_name(own := stored.code_of or name) in present
            or own not in (*identifiers, *design)
        }
        return comparable(table, types, spec)

    plain = without_conversions(spec)
    held = holdout and in_line(holdout, plain)
    return in_line(training, plain), in_line(synthetic, spec), held, identifiers


def _wanted(asked: Sequence[str] | None, defaults: Sequence[str], spec: Spec) -> list[str]:
    names = [name.strip().lower() for name in asked or defaults] + stated_metrics(spec)
    checked_names([name for name in names if name not in ("mmd", *EVENT_METRICS)] or None)
    return list(dict.fromkeys([*names, "mmd"] if "mmd2" in names else names))
