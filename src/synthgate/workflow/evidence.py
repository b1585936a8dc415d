"""What a release is judged on, and refusing one whose verdict is known before it spends."""

import math

from synthgate.errors import BudgetExceededError, InputError
from synthgate.gate.contracts.decision import assert_synth_contract
from synthgate.gate.contracts.timing import timing_contracts
from synthgate.gate.evidence import Circumstances, Evidence, Spend
from synthgate.ledger.balance import BudgetBalance, append, standing_of
from synthgate.ledger.ledger import ACCOUNTANT
from synthgate.privacy.sums import exact_sum
from synthgate.workflow.attempt import Attempt
from synthgate.workflow.plan import ReleasePlan


def spend_of(
    order: ReleasePlan, trial: Attempt, after: BudgetBalance, epsilon: float, delta: float
) -> Spend:
    """For a run that the ledger charged ε and δ."""
    private = order.intake.private
    if order.model is not None and trial.candidate is not None and private:
        epsilon = exact_sum([(epsilon, 1), (order.model.provenance.epsilon, 1)])
        delta = exact_sum([(delta, 1), (order.model.provenance.delta, 1)])
    total = after.eps_total_for(order.unit) if private else math.inf
    return Spend(
        epsilon,
        delta,
        total,
        after.delta_total,
        after.eps_cap,
        after.delta_cap,
        ACCOUNTANT,
        after.eps_total if private and math.isinf(total) else None,
    )


def evidence_of(order: ReleasePlan, trial: Attempt, spend: Spend) -> Evidence:
    found, candidate = trial.measurements, trial.candidate
    return Evidence(
        found.metrics,
        found.skipped,
        is_release=True,
        held_out=order.splits or order.holdout is not None,
        spend=spend,
        disclosure=found.disclosure,
        time_base=order.time_base,
        weights=candidate.weights if candidate else None,
        repeat_deviation=trial.repeat_deviation,
        violations=candidate.violations if candidate else {},
        circumstances=trial.circumstances,
    )


def require_a_chance(order: ReleasePlan, before: BudgetBalance, drawn: Attempt | None) -> None:
    """Refuse a private run that a contract would stop whatever the rows are."""
    if not order.intake.private:
        return
    epsilon, delta, spec = order.budget.epsilon, order.budget.delta, order.intake.spec
    entries = list(before.history)
    append(entries, "release", before.datasets, epsilon=epsilon, delta=delta, unit=order.unit)
    trial = drawn or Attempt(Circumstances("private"))
    spend = spend_of(order, trial, standing_of(entries, *before.datasets), epsilon, delta)
    evidence = evidence_of(order, trial, spend)
    # The time base is given, so one that is inconclusive now will stay so.
    settled = {c.name for c in timing_contracts(evidence, spec)}
    for contract in assert_synth_contract(evidence, spec).contracts:
        if not contract.blocks or not (contract.result == "fail" or contract.name in settled):
            continue
        if contract.id == "C40-205":
            raise BudgetExceededError(_past_own_budget(spend, before, order))
        raise InputError(
            f"This release could not meet {contract.name} ({contract.id}), so nothing was spent. "
            f"{contract.finding} {contract.next_step or ''}".strip()
        )


def _past_own_budget(spend: Spend, before: BudgetBalance, order: ReleasePlan) -> str:
    if spend.eps_charged is not None:
        return (
            f"The spec's budget (C40-205) cannot be shown to hold. {before.notes[-1]} Otherwise "
            "take eps_total and delta_total out of [tolerances]; the ledger's cap still binds."
        )
    tolerances = order.intake.spec.tolerances
    budget = tolerances.eps_total
    name = "eps_total" if budget is not None and spend.eps_total > budget else "delta_total"
    return (
        f"This release would take {name} to {getattr(spend, name):g}, past the spec's "
        f"{getattr(tolerances, name):g} (C40-205): spend less, or sample a saved model, which is "
        "free."
    )
