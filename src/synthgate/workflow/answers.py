"""The declared analyses, on a candidate and on the real rows."""

from dataclasses import replace

from synthgate.analyses.comparison import compare, compare_exactly
from synthgate.analyses.measurement import Measurement
from synthgate.analyses.results import AnalysisResult
from synthgate.analyses.views import Views
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.errors import InputError
from synthgate.model.model import Model
from synthgate.privacy.curator import Curator
from synthgate.privacy.linking import linked
from synthgate.privacy.units import Coins
from synthgate.spec import Spec
from synthgate.spec.analyses import TOLERANCE_KEYS, AnalysisSpec
from synthgate.workflow.candidate import Candidate


def compare_answers(
    spec: Spec, candidate: Candidate, real: Curator | None
) -> tuple[AnalysisResult, ...]:
    """`real` has no noise. Without it, the answers are those that the private model measured."""
    if not spec.analyses:
        return ()
    if spec.has_links:
        return _of_candidate_by_person(spec, candidate, real)
    table, rows, weights = candidate.table, candidate.whole().cached(), spec.evaluation.weights
    if real is not None:
        return tuple(compare_exactly(a, table, weights, real.open(), rows) for a in spec.analyses)
    assert candidate.model is not None
    return tuple(compare(measured(a, candidate.model, spec), table, rows) for a in spec.analyses)


def compare_by_person(
    spec: Spec, views: Views, synthetic: Curator, real: Curator | Model
) -> tuple[AnalysisResult, ...]:
    """For histories and related tables. `real` has no noise, or is the private model."""

    def result(analysis: AnalysisSpec) -> AnalysisResult:
        try:
            own = views.rows_for(analysis, synthetic)
        except InputError as error:
            if isinstance(real, Curator):
                raise
            # The noise may have given a column another type or role than the checks found.
            return AnalysisResult(analysis.name, "", problem=str(error).rstrip("."))
        rows = _in_stored_types(own.open())
        if isinstance(real, Model):
            return compare(measured(analysis, real, spec), own.table, rows)
        real_rows = views.rows_for(analysis, real).open()
        return compare_exactly(analysis, own.table, None, real_rows, rows, own.name)

    return tuple(map(result, spec.analyses))


def _of_candidate_by_person(
    spec: Spec, candidate: Candidate, real: Curator | None
) -> tuple[AnalysisResult, ...]:
    model, coins = candidate.model, Coins.seeded(0)
    if related := model and model.related:
        sources = {name: each.whole() for name, each in candidate.tables.items()}
        sources |= {
            name: Source.of(each.frame, each.types) for name, each in related.public.items()
        }
        synthetic = Curator(linked(related.layout, sources, coins).private)
        for name, own in related.views.own.items():
            synthetic = synthetic.on(name).mapped(candidate.tables[name].table.select(own.columns))
        views = Views.of(synthetic, related.joiner)
    else:
        rows = candidate.whole()
        # Another tool's table may not say whose its rows are. Each is then a person.
        table = replace(
            candidate.table, unit=spec.privacy.unit if spec.privacy.unit in rows.names else None
        )
        privacy = spec.privacy.model_copy(update={"drop_rows_without_unit": False})
        synthetic = Curator.over(Dataset.of(rows, table), coins, None, privacy)
        views = Views.of(synthetic, None)
    judged = real or model
    assert judged is not None
    return compare_by_person(spec, views, synthetic, judged)


def _in_stored_types(rows: Source) -> Source:
    """Another tool's table may hold fractions where the real one has none."""
    stored = rows.partitions[0]().schema
    types = {
        name: own if own is None or own.dtype == stored[name] else type_of(stored[name])
        for name, own in rows.types.items()
    }
    return replace(rows, types=types)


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
