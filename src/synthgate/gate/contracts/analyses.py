"""Each declared analysis must give on the synthetic rows what it gives on the real ones."""

from collections.abc import Iterator
from dataclasses import replace

from synthgate.analyses.results import AnalysisResult
from synthgate.gate.contracts.builders import Clause
from synthgate.gate.digits import number, to_scale
from synthgate.gate.evidence import Evidence
from synthgate.gate.verdict import Contract
from synthgate.spec import Spec
from synthgate.spec.analyses import TOLERANCE_KEYS, AnalysisSpec
from synthgate.uncertainty.estimate import FIXED, Estimate

_NAMED_GROUPS = 5


def analysis_contracts(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    results, limit = {each.name: each for each in evidence.analyses}, spec.tolerances.analyses
    for analysis in spec.analyses:
        name = analysis.name
        expression = f"|synthetic − real| ≤ {_allowed(analysis, limit)}"
        title = f"The analysis “{name}”"
        clause = Clause("analyses", f"analysis {name}", "fidelity", title, expression, limit)
        result = results.get(name) or AnalysisResult(name, "", problem="no result was given")
        estimate = Estimate.invalid(result.problem or "")
        if result.gap is not None:
            raw = max((each.gap for each in result.answers if each.is_checked), default=0.0)
            estimate = Estimate.between(*result.gap, raw=raw, err_budget=FIXED)
        contract = clause.measured(estimate, _next_step(analysis, evidence, spec))
        found = contract.evidence | _looser(analysis)
        if result.gap is not None:
            found |= {"worst": result.worst} | _fault(result, contract, evidence.is_private)
        notes = [found.get("fault"), _unchecked(result)]
        finding = " ".join(filter(None, [contract.finding, *notes]))
        yield replace(contract, finding=finding, evidence=found)


def _allowed(analysis: AnalysisSpec, limit: float) -> str:
    sizes = (analysis.standard_errors, analysis.relative, analysis.absolute)
    parts = [
        f"{limit * size:g}{unit}"
        for size, unit in zip(sizes, ("·SE", "·|real|", ""), strict=True)
        if size
    ]
    return f"max({', '.join(parts)})" if parts[1:] else parts[0]


def _looser(analysis: AnalysisSpec) -> dict[str, str]:
    defaults = {key: AnalysisSpec.model_fields[key].default for key in TOLERANCE_KEYS}
    changes = [
        f"{key} = {getattr(analysis, key):g} in place of {default:g}"
        for key, default in defaults.items()
        if getattr(analysis, key) > default
    ]
    return {"looser": f"has {' and '.join(changes)}"} if changes else {}


def _fault(result: AnalysisResult, contract: Contract, is_private: bool) -> dict[str, str]:
    worst = next(each for each in result.answers if str(each) == result.worst)
    limit = contract.tolerance or 1
    if not contract.is_unmet or (worst.allowed is None and not is_private):
        return {}
    if worst.allowed is None or worst.gap <= limit / 2:
        return {"fault": f"The privacy noise leaves the real {worst} in too much doubt."}
    allowed = limit * worst.allowed
    synthetic, real = (to_scale(each, allowed) for each in (worst.synthetic, worst.real))
    return {
        "fault": f"The synthetic {worst} is {synthetic}, and the real one {real}; they may differ "
        f"by {number(allowed)}."
    }


def _unchecked(result: AnalysisResult) -> str | None:
    if not (groups := result.unchecked_groups):
        return None
    rest = len(groups) - _NAMED_GROUPS
    more = f", and {rest} more" if rest > 0 else ""
    return f"Too small to settle, and not checked: {'; '.join(groups[:_NAMED_GROUPS])}{more}."


def _next_step(analysis: AnalysisSpec, evidence: Evidence, spec: Spec) -> str:
    if evidence.circumstances.shortfall:
        return evidence.circumstances.shortfall
    if evidence.circumstances.generator == "foreign":
        size = " A total needs the real number of rows, or weights." * bool(analysis.total)
        return f"Make the table again with a generator that keeps this analysis.{size}"
    if spec.time.column:
        return "A stream of events is not steered to the analyses: leave [time] out to steer it."
    noise = "Use a larger ε or more rows, or merge" if evidence.is_private else "Merge"
    return (
        f"{noise} the rare levels and groups of the analysis {analysis.name!r}, or take the "
        "logarithm of a column with a long tail."
    )
