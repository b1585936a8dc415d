"""C40-201 and C40-202: distances and coverage. Metrics gated on request fall under C40E-1."""

from collections.abc import Iterator
from dataclasses import replace

from synthgate.gate.advice import next_step
from synthgate.gate.contracts.builders import Clause
from synthgate.gate.evidence import Evidence
from synthgate.gate.scopes import scopes_of
from synthgate.gate.verdict import Contract
from synthgate.gate.wording import fault_in_words
from synthgate.spec import Spec
from synthgate.uncertainty.estimate import Estimate


def fidelity_contracts(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    scopes = scopes_of(spec)
    among = sum(scope.name in evidence.metrics for scope in scopes) or 1
    for scope in scopes:
        relation = "− U ≥" if scope.is_floor else "+ U ≤"
        expression = f"{scope.name} {relation} {scope.tolerance:g}"
        clause = Clause(
            scope.contract_id, scope.name, "fidelity", scope.title, expression, scope.tolerance
        )
        if scope.name in evidence.skipped:
            yield clause.not_applicable(evidence.skipped[scope.name])
            continue
        estimate = evidence.metrics.get(scope.name) or Estimate.invalid("no result was given")
        rivals = among * estimate.details.get("among", 1)
        contract = clause.measured(estimate, "", is_floor=scope.is_floor, among=rivals)
        if contract.is_unmet:
            step = next_step(scope, contract, estimate, evidence, spec)
            contract = replace(contract, next_step=step)
            # Noise alone can leave a contract unsettled, and then nothing is known to be wrong.
            if estimate.raw > scope.tolerance and (fault := fault_in_words(estimate)):
                found = contract.evidence | {"fault": fault}
                contract = replace(contract, finding=f"{contract.finding} {fault}", evidence=found)
        yield contract
