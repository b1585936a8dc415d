"""Contracts on how the numbers were made: their bands, rows, methods and repeatability."""

import math
from collections.abc import Iterator
from typing import get_args

from synthgate.gate.contracts.builders import Clause
from synthgate.gate.contracts.own import metrics_used
from synthgate.gate.digits import beside
from synthgate.gate.evidence import Evidence
from synthgate.gate.scopes import COUNT_COVERAGE
from synthgate.gate.verdict import Contract
from synthgate.spec import Spec
from synthgate.uncertainty.estimate import Estimate, Method

_W_NORM_SLACK = 0.01
_DRAW_COUNTS = {"bootstrap": "B", "posterior": "S"}
_NOTHING = "no metric has an interval"

Valid = dict[str, Estimate]


def method_contracts(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    valid = {name: each for name, each in evidence.metrics.items() if each.problem is None}
    if spec.tolerances.covg_count is None and COUNT_COVERAGE not in metrics_used(spec):
        valid.pop(COUNT_COVERAGE, None)
    yield _reweighting(evidence, spec)
    yield _reproducibility(evidence, spec)
    yield _bands(valid, spec)
    yield _effective_rows(valid, spec)
    yield _methods(valid)
    yield _rules(evidence)


def _reweighting(evidence: Evidence, spec: Spec) -> Contract:
    least, weights = spec.tolerances.r_min, evidence.weights
    expression = f"n_eff_weights / N ≥ {least:g} ∧ W_norm ≈ 1"
    clause = Clause("C40-207", "weights", "contract", "Weights stay even", expression, least)
    if weights is None:
        return clause.not_applicable("no rows were reweighted")
    share = weights.n_eff_weights / weights.N
    return clause.asserted(
        share >= least and abs(weights.W_norm - 1) <= _W_NORM_SLACK,
        f"The weights leave {beside(100 * share, 100 * least, digits=2)}% of the rows effective, "
        f"with W_norm = {beside(weights.W_norm, 1 - _W_NORM_SLACK, 1 + _W_NORM_SLACK)}.",
        "Reweight on fewer columns or with a lower max_weight, or refit in place of reweighting.",
        **vars(weights),
    )


def _reproducibility(evidence: Evidence, spec: Spec) -> Contract:
    limit, deviation = spec.tolerances.reproducibility, evidence.repeat_deviation
    expression = f"|metric' − metric| ≤ {limit:g}"
    clause = Clause("C40-208", "reproducibility", "contract", "Repeatable", expression, limit)
    if deviation is None:
        return clause.not_applicable("there is no saved model to sample again")
    return clause.asserted(
        deviation <= limit,
        "Every released row was drawn from the saved model. Drawing the first "
        f"{evidence.repeated_rows:,} again, from the model as it was fitted, changed "
        f"{beside(100 * deviation, 100 * limit)}% of them.",
        "Do not rely on this model file: fit again, and report it if this recurs.",
        deviation=deviation,
        rows=evidence.repeated_rows,
    )


def _bands(valid: Valid, spec: Spec) -> Contract:
    limit = spec.tolerances.U
    expression = "every metric has a 95% band" + ("" if limit is None else f" with U ≤ {limit:g}")
    clause = Clause("C40E-1", "bands", "contract", "Intervals are sound", expression, limit)
    if not valid:
        return clause.not_applicable(_NOTHING)
    widest = max(valid, key=lambda name: valid[name].U)
    coverage, reach = min(each.coverage for each in valid.values()), valid[widest].U
    return clause.asserted(
        coverage >= 0.95 and reach <= (math.inf if limit is None else limit),
        f"The bands cover at least {beside(100 * coverage, 95)}%; the widest is {widest}, with "
        f"U = {beside(reach, limit)}.",
        f"Measure at 95% or more, and narrow {widest} by the remedy for its largest component.",
        U=reach,
        coverage=coverage,
    )


def _effective_rows(valid: Valid, spec: Spec) -> Contract:
    least = spec.tolerances.n_eff
    clause = Clause("C40E-2", "n_eff", "contract", "Enough rows", f"n_eff ≥ {least:g}", least)
    sizes = {name: each.n_eff for name, each in valid.items() if each.n_eff is not None}
    if not sizes:
        return clause.not_applicable(_NOTHING)
    name = min(sizes, key=lambda name: sizes[name])
    fewest = beside(sizes[name], least)
    # Too few rows say nothing against the data, so this contract never turns into a failure.
    return clause.settled(
        "pass" if sizes[name] >= least else "inconclusive",
        f"The fewest effective rows behind a metric are {fewest}, for {name}.",
        f"Use about {least / max(sizes[name], 1):.1f} times as many rows.",
        n_eff=sizes[name],
    )


def _methods(valid: Valid) -> Contract:
    expression = "method ∈ {analytic, bootstrap, posterior}, with its parameters"
    clause = Clause("C40E-5", "methods", "contract", "Methods are on record", expression)
    if not valid:
        return clause.not_applicable(_NOTHING)
    gaps = [gap for name, estimate in valid.items() for gap in _undisclosed(name, estimate)]
    return clause.asserted(
        not gaps,
        f"Not on record: {', '.join(gaps)}." if gaps else "Each method has its parameters.",
        "Record each method's tag, and for resampling its number of draws and its seed.",
    )


def _undisclosed(name: str, estimate: Estimate) -> Iterator[str]:
    if estimate.method not in get_args(Method):
        yield f"the method of {name}"
    for source, part in estimate.err_budget.items():
        if part.value is None:
            continue
        recorded = estimate.details | part.details
        if part.method not in get_args(Method):
            yield f"the method of u_{source} in {name}"
        elif part.method in _DRAW_COUNTS:
            missing = {_DRAW_COUNTS[part.method], "seed"} - recorded.keys()
            yield from (f"{key} of u_{source} in {name}" for key in sorted(missing))


def _rules(evidence: Evidence) -> Contract:
    clause = Clause("S402-1", "rules", "contract", "Every row obeys the rules", "R = 0", 0.0)
    if not evidence.violations:
        return clause.not_applicable("no rule is declared")
    broken = [f"{rule} ({rows:,} rows)" for rule, rows in evidence.violations.items() if rows]
    return clause.asserted(
        not broken,
        f"Broken: {'; '.join(broken)}." if broken else f"All {len(evidence.violations)} hold.",
        "Remove or mend those rows, or fit with this spec so that its rules are enforced.",
        violations=dict(evidence.violations),
    )
