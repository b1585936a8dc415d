"""One attempt at a release, once it is paid for: count, fit, draw and measure."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from synthgate.data.schema import Table
from synthgate.data.types import Types
from synthgate.disclosure.cross_fitting import Refit
from synthgate.discovery.schema import in_types_of
from synthgate.errors import InputError
from synthgate.gate.evidence import Circumstances, Evidence, Spend
from synthgate.gate.panels import Panels
from synthgate.model.model import Model
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.privacy.weights import measure_weights
from synthgate.progress import tracked
from synthgate.storage import scratch_folder
from synthgate.uncertainty.estimate import Estimate
from synthgate.workflow.answers import compare_answers
from synthgate.workflow.candidate import Candidate, drawn_candidate, given_candidate, given_table
from synthgate.workflow.fit import discover_and_fit
from synthgate.workflow.payment import Payment
from synthgate.workflow.plan import ReleasePlan
from synthgate.workflow.related.attempt import Remake, in_types_of_all, measure_tables
from synthgate.workflow.related.candidates import drawn_tables
from synthgate.workflow.related.measuring import Sides, measure_histories

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    """One candidate and how it measured. There is none if the run stopped at the row count."""

    evidence: Evidence
    candidate: Candidate | None = None
    panels: Panels | None = None

    @property
    def table(self) -> Table | None:
        return self.candidate.table if self.candidate else None

    def with_spend(self, spend: Spend) -> "Attempt":
        return replace(self, evidence=replace(self.evidence, spend=spend))


def draw_from_given_model(plan: ReleasePlan, scratch: Path) -> Candidate | None:
    """It reads no real row, so it is drawn before the spend."""
    return _draw(plan, plan.model, None, plan.model.rows, scratch) if plan.model else None


def run_attempt(
    plan: ReleasePlan,
    payment: Payment | None,
    types: Types | None,
    scratch: Path,
    drawn: Candidate | None,
) -> Attempt:
    """`types` come from the checks, and `drawn` from a given model. A rehearsal pays nothing."""
    real, spec = plan.real, plan.real.spec
    whole = real.released(real.curator).spending(real.budget.training)
    training, holdout = _sides(plan, whole)
    count, held_out = (_count(side and real.counted(side)) for side in (training, holdout))
    rows = count + held_out if plan.splits else count or held_out
    counted = held_out if holdout else rows
    if training.is_private and (shortfall := plan.too_few_rows(counted)):
        log.warning("Stopping before the budget goes on a model: there are too few rows.")
        metrics = {scope.name: Estimate.invalid("too few rows") for scope in plan.scopes}
        evidence = plan.pipeline.evidence(None, held_out=True)
        stopped = Circumstances("private", rows=counted, shortfall=shortfall)
        return Attempt(replace(evidence, metrics=metrics, circumstances=stopped))

    values = None
    if plan.synthetic is not None:
        assert types is not None
        table = given_table(training, types, spec, real.seed)
        values = in_types_of(table, training, None, finite=False)
        candidate = given_candidate(
            plan.synthetic, values, types, spec, seed=real.seed, scratch=scratch
        )
    elif drawn is not None:
        candidate, table = drawn, drawn.table
    else:
        model, values = discover_and_fit(
            training, real, payment, types, rows=count, share=plan.training_share
        )
        if payment is not None:
            payment.keep(model)
        # With noise, it was people that were counted.
        rows = model.rows if spec.keeps_histories and training.is_private else rows
        candidate = _draw(plan, model, values, rows, scratch)
        table = candidate.table

    def aligned(rows: Curator, *, is_other_file: bool) -> Curator:
        if real.related:
            return in_types_of_all(plan, candidate, rows, is_other_file=is_other_file)
        finite = candidate.model is not None
        return in_types_of(table, rows, spec if is_other_file else None, finite=finite)

    held = holdout and aligned(holdout, is_other_file=not plan.splits)
    seen = None if training.is_private else aligned(training, is_other_file=values is None)
    judged = held if plan.holdout else aligned(whole, is_other_file=values is None)
    assert judged is not None
    column, known = spec.evaluation.weights, candidate.real_weights
    if judged.is_private and column and not (known and known.column == column):
        # A given model may lack the real total, and a held-out part of the survey has another.
        rows_given = aligned(whole.spending(judged.account), is_other_file=values is None)
        weights = measure_weights(rows_given, column, real.budget.weights_rho)
        candidate = replace(candidate, real_weights=weights)
    remake = partial(_remade, plan, whole, types, candidate) if plan.splits else None
    refit = partial(_refits, candidate, remake) if remake else None
    if real.related:
        measured = measure_tables(plan, candidate, Sides(judged, seen, held), remake)
    elif spec.keeps_histories:
        measured = measure_histories(plan.pipeline, candidate, Sides(judged, seen, held), refit)
    else:
        measured = plan.pipeline.measure(candidate, judged, seen, held, refit)
    evidence = replace(
        measured.evidence,
        analyses=compare_answers(spec, candidate, seen and (seen if plan.holdout else judged)),
        circumstances=_circumstances(candidate.model, rows),
    )
    return Attempt(evidence, candidate, measured.panels)


@contextmanager
def quietly() -> Iterator[None]:
    """For a run that is repeated: its messages would be too, and speak of a model not kept."""
    package = logging.getLogger("synthgate")
    level = package.level
    package.setLevel(logging.ERROR)
    try:
        yield
    finally:
        package.setLevel(level)


def _sides(plan: ReleasePlan, whole: Curator) -> tuple[Curator, Curator | None]:
    """The curators of the rows that the model may learn from, and of any that it may not."""
    real = plan.real
    if plan.holdout is not None:
        return whole, real.released(real.curator_of(plan.holdout)).spending(real.budget.holdout)
    if plan.splits:
        return whole.split(real.coins(), SHARES.held_out_units)
    return whole.reserving(real.budget.gate_rho) if whole.is_private else whole, None


def _remade(
    plan: ReleasePlan, whole: Curator, types: Types | None, candidate: Candidate
) -> list[tuple[Curator, Candidate]]:
    """The candidate made again without each other fold. None of them, if one cannot be made."""
    real, share, refits = plan.real, SHARES.held_out_units, []
    folds = round(1 / share)
    for fold in tracked(range(1, folds), "Holding out folds", folds - 1):
        log.info("Holding out fold %d of %d, to settle the disclosure tests", fold + 1, folds)
        training, left_out = whole.split(real.coins(), share, fold)
        try:
            with quietly(), scratch_folder() as scratch:
                model, values = discover_and_fit(
                    training, real, None, types, rows=_count(training), share=plan.training_share
                )
                refits.append((left_out, _draw(plan, model, values, candidate.rows, scratch)))
        except InputError as error:
            log.warning("The disclosure tests have only the first fold as controls: %s", error)
            return []
    return refits


def _refits(candidate: Candidate, remake: Remake) -> list[Refit]:
    refits = []
    for left_out, other in remake():
        if other.sample.schema != candidate.sample.schema:
            return []
        rows = in_types_of(candidate.table, left_out, None, finite=True).open()
        refits.append(Refit(pl.concat(rows.frames()), other.sample))
    return refits


def _count(side: Curator | None) -> float:
    """0 for a side that there is no ε to count."""
    if side is None or (side.is_private and not side.account.epsilon):
        return 0.0
    return max(float(side.count(side.account.epsilon).values), 1.0)


def _draw(
    plan: ReleasePlan, model: Model, training: Curator | None, real_rows: float, scratch: Path
) -> Candidate:
    real, rows = plan.real, plan.rows or round(min(real_rows, plan.most_rows))
    if real.related:
        log.info("Drawing %s synthetic people", f"{rows:,}")
        return drawn_tables(
            model, rows, real.related.plans(real.spec), seed=real.seed, scratch=scratch
        )
    origin = replace(real.source.origin, variables=model.origin.variables)
    return drawn_candidate(
        model,
        rows,
        real.spec,
        seed=real.seed,
        training=training,
        origin=origin,
        scratch=scratch,
        real_rows=round(real_rows),
    )


def _circumstances(model: Model | None, rows: float) -> Circumstances:
    if model is None:
        return Circumstances("foreign", rows=rows)
    pooled = model.pooled if model.related else model.generator.pooled
    is_exact = math.isinf(model.provenance.epsilon)
    return Circumstances("open" if is_exact else "private", pooled, rows)
