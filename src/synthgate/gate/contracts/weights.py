"""Survey weights must add up to the population that the real ones do."""

from collections.abc import Iterator
from dataclasses import replace

from synthgate.gate.contracts.builders import Clause
from synthgate.gate.evidence import Evidence
from synthgate.gate.scopes import TOTAL_WEIGHT
from synthgate.gate.verdict import Contract
from synthgate.spec import Spec
from synthgate.spec.policy import Tolerances

_DEFAULT, _STANDARD_ERRORS = Tolerances().total_weight, 3


def weight_contracts(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    if spec.evaluation.weights is None:
        return
    estimate = evidence.metrics.get(TOTAL_WEIGHT)
    errors = _STANDARD_ERRORS * (estimate.details.get("standard_error", 0.0) if estimate else 0.0)
    limit = max(spec.tolerances.total_weight, errors)
    expression = f"|synthetic total / real total − 1| + U ≤ {limit:g}"
    title = "The weights add up to the population"
    clause = Clause("C40-201", TOTAL_WEIGHT, "fidelity", title, expression, limit)
    if estimate is None:
        yield clause.not_applicable("the totals of two columns of weights were not both measured")
        return
    step = "Trim the largest weights, or use more rows."
    if evidence.circumstances.generator == "foreign":
        step = f"Rescale {spec.evaluation.weights} in the synthetic table to the real total."
    contract = clause.measured(estimate, step)
    yield replace(contract, evidence=contract.evidence | {"default": max(_DEFAULT, errors)})
