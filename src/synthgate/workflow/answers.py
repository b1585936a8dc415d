"""The declared analyses, on a candidate and on the real rows."""

from dataclasses import replace

from synthgate.analyses.comparison import compare, compare_exactly
from synthgate.analyses.measurement import Measurement
from synthgate.analyses.results import AnalysisResult
from synthgate.errors import InputError
from synthgate.model.model import Model
from synthgate.privacy.curator import Curator
from synthgate.spec import Spec
from synthgate.spec.analyses import TOLERANCE_KEYS, AnalysisSpec
from synthgate.workflow.candidate import Candidate


def compare_answers(
    spec: Spec, candidate: Candidate, real: Curator | None
) -> tuple[AnalysisResult, ...]:
    """`real` has no noise. Without it, the answers are those that the private model measured."""
    if not spec.analyses:
        return ()
    table, rows, weights = candidate.table, candidate.whole().cached(), spec.evaluation.weights
    if real is not None:
        return tuple(compare_exactly(a, table, weights, real.open(), rows) for a in spec.analyses)
    assert candidate.model is not None
    return tuple(compare(measured(a, candidate.model, spec), table, rows) for a in spec.analyses)


def measured(analysis: AnalysisSpec, model: Model, spec: Spec) -> list[Measurement]:
    """The model's measurements of the analysis, with its present tolerances."""
    tolerances = {key: getattr(analysis, key) for key in (*TOLERANCE_KEYS, "every_group")}
    found = [
        replace(each, question=replace(each.question, analysis=analysis))
        for each in model.measurements
        if each.question.analysis.model_copy(update=tolerances).model_dump()
        == analysis.model_dump()
    ]
    if not found or model.weights != spec.evaluation.weights:
        raise InputError(
            f"The model was not fitted with the spec's analysis {analysis.name!r} and its weights: "
            "fit it again with this spec."
        )
    return found
