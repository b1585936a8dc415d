"""A synthetic table's answers beside the real ones, and how far apart they may be."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from synthgate.analyses.design import Design, Question
from synthgate.analyses.exact import fit_exactly
from synthgate.analyses.groups import Group, upper_end
from synthgate.analyses.measurement import Measurement, RealFit
from synthgate.analyses.questions import (
    Counts,
    groups_in,
    level_counts,
    questions_of,
    unlisted_levels,
    variables_of,
)
from synthgate.analyses.results import AnalysisResult, Answer
from synthgate.analyses.support import leaves_few, people_behind
from synthgate.analyses.variables import Variables
from synthgate.column_names import given_name
from synthgate.data.binning import POOLED
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import Types
from synthgate.errors import InputError
from synthgate.limits import FEWEST_UNITS, MAX_ESTIMATES, MAX_GROUPS, MAX_TERMS
from synthgate.spec.analyses import AnalysisSpec

# Round numbers, not tuned.
_CLEARLY_MORE = 3 * FEWEST_UNITS
_OTHER_SIZE = 0.1


def designs_of(
    variables: Variables, table: Table, rows: Source, fewest: float, about: str | None = None
) -> list[Design]:
    """The analysis's questions, with the levels that so many units of `rows` have.

    `about` is the table's name, where a person's rows are kept together.
    """
    questions = questions_of(variables, table, level_counts(variables, rows), fewest)
    designs = [Design(replace(each, table=about), table.types) for each in questions]
    if len(designs[-1].terms) * len(questions[-1].labels) > MAX_ESTIMATES:
        raise InputError(
            f"It has more estimates than the limit of {MAX_ESTIMATES:,}; use fewer groups."
        )
    return designs


def compare_exactly(
    analysis: AnalysisSpec,
    table: Table,
    weights: str | None,
    real: Source,
    synthetic: Source,
    about: str | None = None,
) -> AnalysisResult:
    """No level or group that too few real people have is named."""
    variables, types = variables_of(analysis, table, weights), _types_of(synthetic, table)
    try:
        designs = designs_of(variables, table, real, FEWEST_UNITS, about)
    except InputError as error:
        return AnalysisResult(analysis.name, "", problem=str(error).rstrip("."))
    theirs = level_counts(Variables(analysis, types, weights), synthetic)
    designs = [Design(_pooled_as(theirs, each.question), table.types) for each in designs]
    question, size = designs[0].question, synthetic.count() / max(real.count(), 1)
    measurements = [Measurement.exact(each, real) for each in designs]
    if problem := measurements[0].problem or _other_scale(question, types, size):
        return AnalysisResult(analysis.name, str(question), problem=problem)
    groups, counts = _groups(measurements, types, synthetic), level_counts(variables, real)
    names = dict.fromkeys(name for name, _ in unlisted_levels(question, counts))
    unlisted = [Answer(given_name(f"{name} = {POOLED}"), None, "too small") for name in names]
    if not analysis.by:
        return _result(question, groups, unlisted)
    if {*groups_in(counts)} - {*designs[1].question.labels}:
        rest = f"{', '.join(each.text for each in variables.by)} = {POOLED}"
        unlisted.append(Answer(groups[0].first_term, rest, "too small"))
    people = people_behind(designs[1], real)
    others = _withheld(groups[1:], people.min(axis=1), designs[1], real)
    result = _result(question, [groups[0], *others], unlisted)
    claimed = people_behind(Design(designs[1].question, types), synthetic) / max(size, 1)
    for place, _ in np.argwhere((people < FEWEST_UNITS) & (claimed >= _CLEARLY_MORE)):
        problem = (
            f"where {others[place].label}, many synthetic rows have an outcome or a term that "
            f"fewer than {FEWEST_UNITS} real people have"
        )
        return replace(result, gap=None, worst=None, problem=problem)
    return result


def compare(measurements: Sequence[Measurement], table: Table, rows: Source) -> AnalysisResult:
    """One analysis, from a private model's measurements of all real rows and of any groups.

    The synthetic `rows` are public, so their levels and groups that were not measured are named.
    """
    question, types = measurements[0].question, _types_of(rows, table)
    if problem := measurements[0].problem:
        return AnalysisResult(question.analysis.name, str(question), problem=problem)
    groups = _groups(measurements, types, rows)
    counts = level_counts(Variables(question.analysis, types, question.weights), rows)
    levels = [given_name(" = ".join(each)) for each in unlisted_levels(question, counts)]
    known = {each.label for each in groups}
    rare = [label for label in groups_in(counts) if label not in known]
    unlisted = [Answer(term, None, "too small") for term in levels[:MAX_TERMS]]
    unlisted += [Answer(groups[0].first_term, label, "too small") for label in rare[:MAX_GROUPS]]
    return _result(question, groups, unlisted)


def _pooled_as(synthetic: Counts, question: Question) -> Question:
    """A category's rare levels are left out of both tables if the synthetic one has none."""
    pooled = {name for name, _ in unlisted_levels(question, synthetic)}
    levels = {
        name: tuple(level for level in own if level != POOLED or name in pooled)
        for name, own in question.levels.items()
    }
    return replace(question, levels=levels)


def _other_scale(question: Question, types: Types, size: float) -> str | None:
    """Why a synthetic table of `size` times the real rows has no total to compare."""
    if not question.analysis.total:
        return None
    if question.weights:
        return None if question.weights in types else "the synthetic table has no weights to add up"
    if abs(size - 1) > _OTHER_SIZE:
        return f"the synthetic table has {size:.3g} times the real rows, and so another total"
    return None


def _groups(measurements: Sequence[Measurement], types: Types, rows: Source) -> list[Group]:
    designs, groups = [Design(each.question, types) for each in measurements], []
    among = sum(len(each.terms) * len(each.question.labels) for each in designs)
    for design, measured in zip(designs, measurements, strict=True):
        fits = zip(design.question.labels, measured.fits, fit_exactly(design, rows), strict=True)
        analysis = design.variables.analysis
        groups += [Group(n, design.terms, real, own, analysis, among) for n, real, own in fits]
    return groups


def _withheld(groups: list[Group], people: np.ndarray, design: Design, real: Source) -> list[Group]:
    """The smallest is withheld if all rows, less the groups, would give a few people away."""
    shown = {g.label: n for g, n in zip(groups, people, strict=True) if isinstance(g.real, RealFit)}
    adds_up = design.question.analysis.kind in ("mean", "share", "total")
    if not (shown and adds_up and leaves_few(design, shown, real)):
        return groups
    smallest = min(shown, key=shown.__getitem__)
    return [replace(each, is_withheld=each.label == smallest) for each in groups]


def _result(question: Question, groups: list[Group], unlisted: list[Answer]) -> AnalysisResult:
    analysis, (whole, *others) = question.analysis, groups
    checked = _checked(whole, others)
    answers = [a for each in groups for a in each.answers(is_checked=each.label in checked)]
    result = AnalysisResult(analysis.name, str(question), (*answers, *unlisted))
    for each in checked.values():
        if isinstance(each.synthetic, str):
            where = f" where {each.label}" if each.label else ""
            return replace(result, problem=f"on the synthetic rows{where}, {each.synthetic}")
    if analysis.by and not any(isinstance(each.real, RealFit) for each in others):
        return replace(result, problem="every group is too small to measure")
    if analysis.every_group and result.unchecked_groups:
        return replace(result, problem="a group is too small to settle")
    low = max(float(each.least.max()) for each in checked.values())
    gap = low, upper_end(np.max([each.worst for each in checked.values()], axis=0))
    worst = max(checked.values(), key=lambda each: upper_end(each.worst))
    return replace(result, gap=gap, worst=worst.worst_answer)


def _checked(whole: Group, others: Sequence[Group]) -> dict[str | None, Group]:
    """All but the groups that only the noise keeps from being settled."""
    measured = [each for each in others if isinstance(each.real, RealFit)]
    doubtful = [
        each
        for each in measured
        if each.is_noisy and (isinstance(each.synthetic, str) or each.least.max() <= 1)
    ]
    excused = {each.label for each in doubtful}
    checked = {each.label: each for each in (whole, *measured) if each.label not in excused}
    worst = np.max([each.worst for each in checked.values()], axis=0)
    limit = max(upper_end(worst), 1.0)
    for each in sorted(doubtful, key=lambda each: upper_end(each.worst)):
        if upper_end(each.worst) <= 1 and upper_end(np.maximum(worst, each.worst)) <= limit:
            checked[each.label], worst = each, np.maximum(worst, each.worst)
    return checked


def _types_of(rows: Source, table: Table) -> Types:
    """Another tool's table may lack the weights, or hold fractions where the real has none."""
    known = {name: own or table.types.get(name) for name, own in rows.types.items()}
    return {name: own for name, own in known.items() if own}
