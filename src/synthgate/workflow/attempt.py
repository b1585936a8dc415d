"""One attempt at a release, once it is paid for: split, count, fit, draw and measure."""

import logging
import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from synthgate.gate.evidence import Circumstances
from synthgate.model.model import Model
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.uncertainty.estimate import Estimate
from synthgate.workflow.candidate import (
    Candidate,
    drawn_candidate,
    given_candidate,
    repeat_deviation,
)
from synthgate.workflow.fit import fitted
from synthgate.workflow.judging import Measurements, measure_openly, measure_privately
from synthgate.workflow.payment import Payment
from synthgate.workflow.plan import ReleasePlan

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    """One candidate and how it measured. There is none if the run stopped at the row count."""

    circumstances: Circumstances
    candidate: Candidate | None = None
    repeat_deviation: float | None = None
    measurements: Measurements = field(default_factory=lambda: Measurements({}))


def drawn_for_free(order: ReleasePlan, scratch: Path) -> Attempt | None:
    """A given model's candidate. It reads no real row, so it is drawn before the spend."""
    if order.model is None:
        return None
    return _drawn(order, order.model, None, order.model.rows, scratch)


def run_trial(
    order: ReleasePlan, payment: Payment, scratch: Path, drawn: Attempt | None
) -> Attempt:
    intake = order.intake
    training, holdout = _curators(order)
    count, held_out = _counted(order, training, holdout)
    rows = count + held_out if order.splits else count
    if intake.private and (shortfall := order.too_few_rows(held_out)):
        log.warning("Stopping before the budget goes on a model: there are too few rows.")
        metrics = {scope.name: Estimate.invalid("too few rows") for scope in order.scopes}
        stopped = Circumstances("private", shortfall=shortfall)
        return Attempt(stopped, measurements=Measurements(metrics))

    if order.synthetic is not None:
        given = given_candidate(
            order.synthetic, training, intake.spec, seed=intake.seed, scratch=scratch
        )
        trial = Attempt(Circumstances("foreign", rows=rows), given)
    elif drawn is not None:
        trial = replace(drawn, circumstances=replace(drawn.circumstances, rows=rows))
    else:
        model, parsed = fitted(
            training, intake, payment.receipt, payment.run, rows=count, kept=order.training_share
        )
        payment.keep(model)
        trial = _drawn(order, model, parsed, rows, scratch)

    assert trial.candidate is not None
    if intake.private and holdout is not None:
        return replace(trial, measurements=measure_privately(order, trial.candidate, holdout))
    return replace(trial, measurements=measure_openly(order, trial.candidate, training, holdout))


def _curators(order: ReleasePlan) -> tuple[Curator, Curator | None]:
    intake, budget = order.intake, order.budget
    training = intake.released(intake.everyone)
    holdout = None if order.holdout is None else intake.released(intake.curator_of(order.holdout))
    if order.splits:
        training, holdout = training.split(intake.coins(), SHARES.held_out_units)
    return training.spending(budget.training), holdout and holdout.spending(budget.holdout)


def _counted(order: ReleasePlan, training: Curator, holdout: Curator | None) -> tuple[float, float]:
    """The training and held-out rows. A side with no ε for counting goes by the other."""

    def count(side: Curator | None) -> float | None:
        if side is None or (side.is_private and not side.account.epsilon):
            return None
        return max(float(side.count(side.account.epsilon).values), 1.0)

    fitted_on, held_out = count(training), count(holdout)
    if fitted_on is None:
        return held_out or 0.0, held_out or 0.0
    return fitted_on, held_out or fitted_on * SHARES.held_out_units / (1 - SHARES.held_out_units)


def _drawn(
    order: ReleasePlan, model: Model, training: Curator | None, real_rows: float, scratch: Path
) -> Attempt:
    intake = order.intake
    rows = order.rows or round(min(real_rows, order.most_rows))
    candidate = drawn_candidate(
        model,
        rows,
        intake.spec,
        seed=intake.seed,
        training=training,
        origin=intake.table.origin,
        scratch=scratch,
    )
    is_open = math.isinf(model.provenance.epsilon)
    circumstances = Circumstances("open" if is_open else "private", model.pooled, real_rows)
    return Attempt(circumstances, candidate, repeat_deviation(model, rows, scratch, intake.seed))
