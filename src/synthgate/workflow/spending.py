"""What a release costs, and refusing one whose verdict is known before it spends."""

import math
from dataclasses import replace

from synthgate.errors import BudgetExceededError, InputError
from synthgate.gate.contracts.decision import assert_synth_contract
from synthgate.gate.contracts.timing import timing_contracts
from synthgate.gate.evidence import Spend
from synthgate.ledger.balance import BudgetBalance
from synthgate.privacy.cost import Cost, Total
from synthgate.workflow.candidate import Candidate
from synthgate.workflow.payment import Charge
from synthgate.workflow.plan import ReleasePlan


def spend_of(charge: Charge, after: BudgetBalance, cost: Cost, *, uses_model: bool) -> Spend:
    """For a run that the ledger charged `cost`. If it `uses_model`, a given one's is added."""
    private, epsilon, delta = charge.real.budget.has_noise, cost.epsilon, cost.delta
    rho = Total.of([cost]).rho_of_all if private else None
    if charge.model is not None and uses_model and private:
        paid = charge.model.provenance
        recorded = (each.cost for each in after.history if each.rho and each.note == paid.run)
        both = Total.of([cost, next(recorded, Cost(paid.epsilon, paid.delta))])
        epsilon, delta, rho = float(both.epsilon), float(both.delta), both.rho_of_all
    return spend_at(after, charge.unit, epsilon, delta, rho, charge.largest_epsilon(after))


def spend_at(
    after: BudgetBalance,
    unit: str,
    epsilon: float,
    delta: float,
    rho: float | None,
    largest: float | None,
) -> Spend:
    """For a folder of that ε and δ, with the data set's totals."""
    private = math.isfinite(epsilon)
    total = after.eps_total_for(unit) if private else math.inf
    return Spend(
        epsilon,
        delta,
        total,
        after.delta_total,
        after.eps_cap,
        after.delta_cap,
        after.accountant,
        after.eps_total if private and math.isinf(total) else None,
        largest,
        rho,
        max(each.rho_of_all for each in after.totals.values()) if total < math.inf else None,
    )


def expected_spend(charge: Charge, before: BudgetBalance) -> Spend:
    """What a release would report, if it ran to its end and no other run spent meanwhile."""
    cost = Cost.of_run(charge.real.budget.epsilon, charge.real.budget.delta)
    return spend_of(charge, before.after(cost, charge.unit), cost, uses_model=True)


def require_a_chance(
    plan: ReleasePlan, charge: Charge, before: BudgetBalance, drawn: Candidate | None
) -> None:
    """Refuse a private run that a contract would stop whatever the rows are."""
    budget, spec = plan.real.budget, plan.real.spec
    if not budget.has_noise:
        return
    spend = expected_spend(charge, before)
    evidence = replace(plan.pipeline.evidence(drawn, held_out=True), spend=spend)
    # The time base is given, so one that is inconclusive now will stay so.
    settled = {c.name for c in timing_contracts(evidence, spec)}
    for contract in assert_synth_contract(evidence, spec).contracts:
        if not contract.blocks or not (contract.result == "fail" or contract.name in settled):
            continue
        if contract.id == "C40-205":
            raise BudgetExceededError(_past_own_budget(spend, before, charge))
        raise InputError(
            f"This release could not meet {contract.name} ({contract.id}), so nothing was spent. "
            f"{contract.finding} {contract.next_step or ''}".strip()
        )


def _past_own_budget(spend: Spend, before: BudgetBalance, charge: Charge) -> str:
    if spend.eps_charged is not None:
        return (
            f"The spec's budget (C40-205) cannot be shown to hold. {before.notes[-1]} Otherwise "
            "take eps_total and delta_total out of [tolerances]; the ledger's cap still binds."
        )
    tolerances, largest = charge.real.spec.tolerances, charge.largest_epsilon(before)
    budget = tolerances.eps_total
    name = "eps_total" if budget is not None and spend.eps_total > budget else "delta_total"
    smaller = f"ask for at most --epsilon {largest:g}, " if largest else ""
    return (
        f"This release would take {name} to {getattr(spend, name):g}, past the spec's "
        f"{getattr(tolerances, name):g} (C40-205): {smaller}raise {name} under [tolerances], or "
        "sample a saved model, which is free."
    )
