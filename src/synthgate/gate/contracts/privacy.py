"""C40-205 and C40E-3: the privacy budget and, without differential privacy, disclosure."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace

from synthgate.disclosure.tolerances import REMEDIES, TOLERANCES, WIDEST
from synthgate.errors import InputError
from synthgate.gate.contracts.builders import Clause
from synthgate.gate.digits import beside, in_full
from synthgate.gate.evidence import Evidence, Spend
from synthgate.gate.verdict import Contract
from synthgate.spec import Spec
from synthgate.uncertainty.estimate import Estimate

_TITLES = {
    "exact_copies": "No copies of real rows",
    "near_copies": "No near copies of real rows",
    "membership_inference": "Who was in the data stays unknown",
    "singling_out": "No one can be singled out",
    "linkability": "Records cannot be linked",
    "attribute_inference": "No one's values can be inferred",
}
_NEEDS_HOLDOUT = "Pass --holdout with real rows that the generator never saw."
_MORE_ROWS = "Use more real rows, held-out ones above all, or release with differential privacy."


def privacy_contracts(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    yield _own_budget(evidence.spend, spec)
    yield _ledger_cap(evidence.spend)
    yield from _disclosure(evidence, spec)


def _own_budget(spend: Spend | None, spec: Spec) -> Contract:
    epsilon, delta = spec.tolerances.eps_total, spec.tolerances.delta_total
    expression = "eps_total ≤ bud_eps ∧ delta_total ≤ bud_delta"
    clause = Clause(
        "C40-205", "budget", "privacy", "Within the privacy budget", expression, epsilon
    )
    if spend is None:
        return clause.not_applicable("nothing is released")
    if math.isinf(spend.epsilon) and epsilon is None and delta is None:
        return clause.not_applicable(
            "ε = ∞ without differential privacy, so disclosure tests decide"
        )
    if spend.eps_charged is not None and epsilon is None and delta is None:
        return clause.not_applicable(
            "earlier runs protected another unit, so no total bounds this one, and the spec asks "
            "for none"
        )
    return _within(
        clause,
        spend,
        spend.eps_total,
        spend.eps_cap if epsilon is None else epsilon,
        spend.delta_cap if delta is None else delta,
        "Release with differential privacy and an ε within the spec's budget, or sample a saved "
        "model, which is free.",
    )


def _ledger_cap(spend: Spend | None) -> Contract:
    expression = "eps_total ≤ eps_cap ∧ delta_total ≤ delta_cap"
    clause = Clause("C40E-3", "cap", "privacy", "Within the ledger's cap", expression)
    if spend is None or math.isinf(spend.epsilon):
        return clause.not_applicable("no budget is spent")
    remedy = "Hold the release back, or raise the cap on the record with `synthgate budget`."
    spent = spend.eps_total
    if spend.eps_charged is not None:
        spent = spend.eps_charged
        clause = replace(clause, expression=expression.replace("eps_total", "eps_charged"))
    return _within(clause, spend, spent, spend.eps_cap, spend.delta_cap, remedy)


def _within(
    clause: Clause, spend: Spend, spent: float, epsilon: float, delta: float, remedy: str
) -> Contract:
    finding = (
        f"This data set has spent ε = {beside(spent, epsilon, digits=6)} of {in_full(epsilon)} "
        f"and δ = {beside(spend.delta_total, delta, digits=6)} of {in_full(delta)}, "
        f"by {spend.accountant}."
    )
    bounded = replace(clause, tolerance=epsilon)
    holds = spent <= epsilon and spend.delta_total <= delta
    return bounded.asserted(holds, finding, remedy, **asdict(spend))


def _disclosure(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    for test, default in TOLERANCES.items():
        declared = getattr(spec.tolerances.disclosure, test)
        tolerance = default if declared is None else declared
        if tolerance > WIDEST[test]:
            raise InputError(
                f"[tolerances.disclosure] {test} = {tolerance:g} could let real rows through, and "
                f"privacy cannot be waived: set it to {WIDEST[test]:g} or less."
            )
        expression = f"{test} + U ≤ {tolerance:g}"
        clause = Clause("P402-7", test, "privacy", _TITLES[test], expression, tolerance)
        risk = evidence.disclosure.get(test)
        if evidence.is_private:
            yield clause.not_applicable("differential privacy bounds this risk")
            continue
        if risk is None:
            reason = "it needs two columns" if evidence.disclosure else "it needs the two tables"
            if declared is None:
                yield clause.not_applicable(reason)
            else:
                yield clause.settled("inconclusive", f"Not run: {reason}.", "Remove its tolerance.")
            continue
        contract = _judged(clause, risk)
        if contract.result == "fail" or (evidence.held_out and contract.result == "pass"):
            yield contract
        elif evidence.held_out:
            remedy = f"{_MORE_ROWS} If the risk stays: {REMEDIES[test]}"
            yield clause.settled("inconclusive", contract.finding, remedy, **contract.evidence)
        elif evidence.is_release or declared is not None:
            yield clause.settled("inconclusive", "No real rows were held out.", _NEEDS_HOLDOUT)
        else:
            yield clause.not_applicable("it needs --holdout")


def _judged(clause: Clause, risk: Estimate) -> Contract:
    """A looser tolerance makes room for a wide interval, never for a risk that is proven."""
    remedy, default = REMEDIES[clause.name], TOLERANCES[clause.name]
    contract = clause.measured(risk, remedy, among=len(TOLERANCES))
    if contract.result != "fail" and (rows := risk.details.get("verbatim_rows")):
        finding = (
            f"{rows:,} real row(s) or identifier(s) are repeated, which chance cannot explain."
        )
        step = f"{finding} Leave out the synthetic rows that equal real ones. {remedy}"
        return clause.settled("fail", finding, step, **contract.evidence)
    if risk.problem is None and contract.result == "pass" and risk.interval[0] > default:
        finding = f"{contract.finding} No tolerance allows a risk that is surely over {default:g}."
        return clause.settled("fail", finding, remedy, **contract.evidence)
    return contract
