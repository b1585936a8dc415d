"""A synthetic table's answers beside the real ones, and how far apart they may be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthgate.analyses.design import Design, Variables
from synthgate.analyses.exact import Fit, fit_exactly
from synthgate.analyses.measurement import UNKNOWN, Measurement, RealFit, allowed_by
from synthgate.analyses.questions import groups_in, level_counts, questions_of, variables_of
from synthgate.analyses.results import AnalysisResult, Answer, Interval, Standing
from synthgate.column_names import given_name
from synthgate.data.binning import POOLED
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import Floats, Types
from synthgate.errors import InputError
from synthgate.limits import FEWEST_UNITS, MAX_ESTIMATES, MAX_GROUPS
from synthgate.spec.analyses import AnalysisSpec
from synthgate.uncertainty.coverage import coverage_factor

_ENDS = (0.01, 0.96)
"""The quantiles that bound the gap at 95%. The lower only tells a failure from a doubt."""
_NOISY = 0.8
"""A group may go unchecked if noise alone can take this share of its tolerance."""
_FARTHEST = 1e6


@dataclass(frozen=True)
class _Group:
    label: str | None
    terms: Sequence[str | None]
    real: RealFit | str
    synthetic: Fit | str
    analysis: AnalysisSpec

    def allowed(self, real: RealFit) -> Floats:
        """[draw, term]"""
        return allowed_by(self.analysis, real.estimates, real.errors)

    def gaps(self, real: RealFit, values: Floats) -> Floats:
        """[draw, term]: each difference as a share of what is allowed."""
        differences = np.abs(values - real.estimates) * [term is not None for term in self.terms]
        with np.errstate(over="ignore"):
            return np.asarray((differences / self.allowed(real)).clip(max=_FARTHEST))

    @property
    def worst(self) -> Floats:
        """The largest gap in each draw."""
        assert isinstance(self.real, RealFit)
        if isinstance(self.synthetic, str):
            return np.full(len(self.real.estimates), _FARTHEST)
        return np.asarray(self.gaps(self.real, self.synthetic.estimates).max(axis=1))

    @property
    def is_noisy(self) -> bool:
        assert isinstance(self.real, RealFit)
        return bool(np.quantile(self.gaps(self.real, self.real.centre).max(axis=1), 0.99) > _NOISY)

    def answers(self, *, is_checked: bool) -> list[Answer]:
        answers = [
            self._answer(place, given_name(term))
            for place, term in enumerate(self.terms)
            if term is not None
        ]
        return answers if is_checked else [replace(a, standing="too small") for a in answers]

    def _answer(self, place: int, term: str) -> Answer:
        real, fit, answer = self.real, self.synthetic, Answer(term, self.label, "unsettled")
        if isinstance(fit, Fit):
            value, error = float(fit.estimates[place]), float(fit.errors[place])
            answer = replace(answer, synthetic=value, synthetic_se=error)
        if isinstance(real, str):
            return answer
        standing: Standing = "beyond"
        if isinstance(fit, Fit):
            gaps = self.gaps(real, fit.estimates)[:, place]
            low, high = _ends(gaps)
            answer = replace(answer, gap=float(np.median(gaps)))
            standing = "within" if high <= 1 else "beyond" if low > 1 else "unsettled"
        draws, centre = real.estimates[:, place], float(real.centre[place])
        is_unknown = np.abs(draws) >= UNKNOWN
        if is_unknown.mean() > 0.025:
            return replace(answer, standing=standing)
        low, high = np.quantile(draws[~is_unknown], [0.025, 0.975]).tolist()
        reach = coverage_factor() * float(real.robust_errors[place])
        below, above = np.hypot([centre - low, high - centre], reach).tolist()
        return replace(
            answer,
            standing=standing,
            real=centre,
            real_se=float(np.median(real.errors[:, place])),
            real_interval=(low, high),
            population_interval=(centre - below, centre + above),
            allowed=float(np.median(self.allowed(real)[:, place])),
        )


def designs_of(variables: Variables, table: Table, rows: Source, fewest: float) -> list[Design]:
    """The analysis's questions, with the levels that so many units of `rows` have."""
    questions = questions_of(variables, table, level_counts(variables, rows), fewest)
    designs = [Design(question, table.types) for question in questions]
    if len(designs[-1].terms) * len(questions[-1].labels) > MAX_ESTIMATES:
        raise InputError(f"It has more estimates than the limit of {MAX_ESTIMATES:,}.")
    return designs


def compare_exactly(
    analysis: AnalysisSpec, table: Table, weights: str | None, real: Source, synthetic: Source
) -> AnalysisResult:
    variables = variables_of(analysis, table, weights)
    theirs = level_counts(Variables(analysis, _types_of(synthetic, table), weights), synthetic)
    try:
        designs = designs_of(variables, table, real, FEWEST_UNITS)
    except InputError as error:
        return AnalysisResult(analysis.name, "", problem=str(error).rstrip("."))
    measurements = []
    for design in designs:
        # Rare levels are left out of both tables if the synthetic one has none.
        levels = {
            name: own
            if any(key == name and level not in own[:-1] for key, level in theirs)
            else tuple(level for level in own if level != POOLED)
            for name, own in design.question.levels.items()
        }
        question = replace(design.question, levels=levels)
        fits = fit_exactly(Design(question, table.types), real)
        measurements.append(Measurement.exact(question, fits))
    return compare(measurements, table, synthetic, is_public=False)


def compare(
    measurements: Sequence[Measurement], table: Table, rows: Source, *, is_public: bool
) -> AnalysisResult:
    """One analysis, from its measurement of all real rows and any of their groups.

    Groups that only the synthetic `rows` have are named if those rows are sure to be public.
    """
    question, types = measurements[0].question, _types_of(rows, table)
    analysis, groups = question.analysis, []
    result = AnalysisResult(analysis.name, str(question))
    if isinstance(problem := measurements[0].fits[0], str):
        return replace(result, problem=problem)
    for measured in measurements:
        design = Design(measured.question, types)
        fits = zip(design.question.labels, measured.fits, fit_exactly(design, rows), strict=True)
        groups += [_Group(label, design.terms, real, own, analysis) for label, real, own in fits]
    whole, *others = groups
    checked = _checked(whole, others)
    answers = [a for each in groups for a in each.answers(is_checked=each.label in checked)]
    if analysis.by and is_public:
        known = {each.label for each in others}
        rare = [n for n in groups_in(level_counts(design.variables, rows)) if n not in known]
        answers += [Answer(answers[0].term, label, "too small") for label in rare[:MAX_GROUPS]]
    result = replace(result, answers=tuple(answers))
    for each in checked.values():
        if isinstance(each.synthetic, str):
            where = f" where {each.label}" if each.label else ""
            return replace(result, problem=f"on the synthetic rows{where}, {each.synthetic}")
    if analysis.by and not any(isinstance(each.real, RealFit) for each in others):
        return replace(result, problem="every group is too small to measure")
    if analysis.every_group and result.unchecked_groups:
        return replace(result, problem="a group is too small to settle")
    gap = _ends(np.max([each.worst for each in checked.values()], axis=0))
    return replace(result, gap=gap, worst=_worst_answer(list(checked.values())))


def _checked(whole: _Group, others: Sequence[_Group]) -> dict[str | None, _Group]:
    """All but the groups that only the noise keeps from being settled."""
    measured = [each for each in others if isinstance(each.real, RealFit)]
    doubtful = [
        each
        for each in measured
        if each.is_noisy and (isinstance(each.synthetic, str) or _ends(each.worst)[0] <= 1)
    ]
    excused = {each.label for each in doubtful}
    checked = {each.label: each for each in (whole, *measured) if each.label not in excused}
    worst = np.max([each.worst for each in checked.values()], axis=0)
    limit = max(_ends(worst)[1], 1.0)
    for each in sorted(doubtful, key=lambda each: _ends(each.worst)[1]):
        if _ends(each.worst)[1] <= 1 and _ends(np.maximum(worst, each.worst))[1] <= limit:
            checked[each.label], worst = each, np.maximum(worst, each.worst)
    return checked


def _worst_answer(groups: Sequence[_Group]) -> str:
    group = max(groups, key=lambda each: _ends(each.worst)[1])
    assert isinstance(group.real, RealFit)
    assert isinstance(group.synthetic, Fit)
    gaps = np.quantile(group.gaps(group.real, group.synthetic.estimates), _ENDS[1], axis=0)
    return str(Answer(given_name(group.terms[int(gaps.argmax())] or ""), group.label, "within"))


def _ends(gaps: Floats) -> Interval:
    low, high = np.quantile(gaps, _ENDS).tolist()
    return low, high


def _types_of(rows: Source, table: Table) -> Types:
    """Another tool's table may lack the weights, or hold fractions where the real has none."""
    known = {name: own or table.types.get(name) for name, own in rows.types.items()}
    return {name: own for name, own in known.items() if own}
