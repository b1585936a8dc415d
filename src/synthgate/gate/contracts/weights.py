"""Survey weights must add up to the population that the real ones do."""

from collections.abc import Iterator

from synthgate.gate.contracts.builders import Clause
from synthgate.gate.evidence import Evidence
from synthgate.gate.scopes import TOTAL_WEIGHT
from synthgate.gate.verdict import Contract
from synthgate.spec import Spec

_STANDARD_ERRORS = 3


def weight_contracts(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    if spec.evaluation.weights is None:
        return
    estimate = evidence.metrics.get(TOTAL_WEIGHT)
    error = estimate.details.get("standard_error", 0.0) if estimate else 0.0
    limit = max(spec.tolerances.total_weight, _STANDARD_ERRORS * error)
    expression = f"|synthetic total / real total − 1| + U ≤ {limit:g}"
    title = "The weights add up to the population"
    clause = Clause("C40-201", TOTAL_WEIGHT, "fidelity", title, expression, limit)
    if estimate is None:
        yield clause.not_applicable("only one of the two tables gives a total of weights")
        return
    foreign = evidence.circumstances.generator == "foreign"
    yield clause.measured(
        estimate,
        f"Rescale {spec.evaluation.weights} in the synthetic table to the real total."
        if foreign
        else "Trim the largest weights, or use more rows.",
    )
