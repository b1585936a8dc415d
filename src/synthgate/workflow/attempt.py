"""One attempt at a release, once it is paid for: split, count, fit, draw and measure."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path

from synthgate.data.types import Types
from synthgate.gate.evidence import Circumstances, Evidence, Spend
from synthgate.gate.panels import Panels
from synthgate.model.model import Model
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.uncertainty.estimate import Estimate
from synthgate.workflow.candidate import Candidate, drawn_candidate, given_candidate, given_table
from synthgate.workflow.fit import discover_and_fit
from synthgate.workflow.payment import Payment
from synthgate.workflow.plan import ReleasePlan
from synthgate.workflow.real_table import in_types_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    """One candidate and how it measured. There is none if the run stopped at the row count."""

    evidence: Evidence
    candidate: Candidate | None = None
    panels: Panels | None = None

    def with_spend(self, spend: Spend) -> "Attempt":
        return replace(self, evidence=replace(self.evidence, spend=spend))


def draw_from_given_model(plan: ReleasePlan, scratch: Path) -> Candidate | None:
    """It reads no real row, so it is drawn before the spend."""
    return _draw(plan, plan.model, None, plan.model.rows, scratch) if plan.model else None


def run_attempt(
    plan: ReleasePlan, payment: Payment, types: Types | None, scratch: Path, drawn: Candidate | None
) -> Attempt:
    """`types` come from the checks, and `drawn` from a given model."""
    real, spec = plan.real, plan.real.spec
    training, holdout = _curators(plan)
    count, held_out = _count(training, holdout)
    rows = count + held_out if plan.splits else count
    if training.is_private and (shortfall := plan.too_few_rows(held_out)):
        log.warning("Stopping before the budget goes on a model: there are too few rows.")
        metrics = {scope.name: Estimate.invalid("too few rows") for scope in plan.scopes}
        evidence = plan.pipeline.evidence(None, held_out=True)
        stopped = Circumstances("private", shortfall=shortfall)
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
        payment.keep(model)
        candidate = _draw(plan, model, values, rows, scratch)
        table = candidate.table

    def aligned(rows: Curator, *, is_other_file: bool) -> Curator:
        finite = candidate.model is not None
        return in_types_of(table, rows, spec if is_other_file else None, finite=finite)

    held = holdout and aligned(holdout, is_other_file=not plan.splits)
    seen = None if training.is_private else aligned(training, is_other_file=values is None)
    measured = plan.pipeline.measure(candidate, seen, held)
    evidence = replace(measured.evidence, circumstances=_circumstances(candidate.model, rows))
    return Attempt(evidence, candidate, measured.panels)


def _curators(plan: ReleasePlan) -> tuple[Curator, Curator | None]:
    real, holdout = plan.real, None
    training = real.released(real.curator)
    if plan.holdout is not None:
        holdout = real.released(real.curator_of(plan.holdout))
    elif plan.splits:
        training, holdout = training.split(real.coins(), SHARES.held_out_units)
    return training.spending(real.budget.training), holdout and holdout.spending(
        real.budget.holdout
    )


def _count(training: Curator, holdout: Curator | None) -> tuple[float, float]:
    """The training and held-out rows. A side with no ε for counting goes by the other."""

    def count(side: Curator | None) -> float | None:
        if side is None or (side.is_private and not side.account.epsilon):
            return None
        return max(float(side.count(side.account.epsilon).values), 1.0)

    fitted_on, held_out, share = count(training), count(holdout), SHARES.held_out_units
    if fitted_on is None:
        return held_out or 0.0, held_out or 0.0
    return fitted_on, held_out or fitted_on * share / (1 - share)


def _draw(
    plan: ReleasePlan, model: Model, training: Curator | None, real_rows: float, scratch: Path
) -> Candidate:
    real, rows = plan.real, plan.rows or round(min(real_rows, plan.most_rows))
    origin = real.source.origin
    return drawn_candidate(
        model, rows, real.spec, seed=real.seed, training=training, origin=origin, scratch=scratch
    )


def _circumstances(model: Model | None, rows: float) -> Circumstances:
    if model is None:
        return Circumstances("foreign", rows=rows)
    is_exact = math.isinf(model.provenance.epsilon)
    return Circumstances("open" if is_exact else "private", model.generator.pooled, rows)
