"""Private discovery of each variable's levels, or of its bounds, spikes and bins."""

import math
from collections.abc import Sequence

import numpy as np

from synthgate.errors import InputError
from synthgate.generators.codec.cells import LevelCells
from synthgate.generators.marginal import budget as shares
from synthgate.generators.marginal.budget import Budget, missing_declarations, value_delta
from synthgate.generators.marginal.sample import Sample
from synthgate.generators.marginal.survey import Finding, LevelSurvey, NumberSurvey
from synthgate.generators.marginal.variables import Variable
from synthgate.tables.binning import POOLED

MAX_POOLED_SHARE = 0.9
_MIN_BIN_ROUNDS = 3

Found = dict[object, tuple[float, float]]
"""Common values, each with its noisy count and that count's variance."""


def discover(sample: Sample, variables: Sequence[Variable]) -> dict[Variable, Finding]:
    """Findings for all variables but those that prove to be identifiers or free text."""
    budget = Budget.of(sample.curator, len(variables), sample.rows)
    found = _common_values(sample, [v for v in variables if v.has_unknown_values], budget)
    surveys = [
        NumberSurvey(variable, found.get(variable, {}), sample.rows)
        if variable.type.is_ordered
        else LevelSurvey(variable, found.get(variable, {}))
        for variable in variables
    ]
    binned = [s for s in surveys if isinstance(s, NumberSurvey) and s.variable.levels is None]
    listed = [survey for survey in surveys if survey not in binned]
    _measure(sample, listed, budget.each(shares.LEVEL_COUNTS, len(listed)), "counts of levels")
    _refine(sample, binned, budget)
    findings = {survey.variable: survey.finding() for survey in surveys}
    unfound = [
        variable
        for variable, finding in findings.items()
        if not (finding.cells.filled or variable.is_bounded or _is_all_null(finding, sample.rows))
        and variable.type.is_ordered
    ]
    if message := missing_declarations(unfound):
        raise InputError(message)
    return {v: finding for v, finding in findings.items() if not _is_free_text(v, finding)}


def _common_values(
    sample: Sample, variables: Sequence[Variable], budget: Budget
) -> dict[Variable, Found]:
    """Search all variables, then those with rows left unexplained again, at a lower threshold."""
    delta = value_delta(sample.curator.delta_left, len(variables))
    found: dict[Variable, Found] = {variable: {} for variable in variables}
    for share in (shares.FIRST_VALUES, shares.SECOND_VALUES):
        rho = budget.each(share, len(variables))
        for variable in variables:
            frequent = sample.frequent(variable, rho, delta)
            for key, count in frequent.counts.items():
                old, variance = found[variable].get(key, (0.0, math.inf))
                pooled = 1 / (1 / variance + frequent.sigma**-2)
                found[variable][key] = pooled * (old / variance + count / frequent.sigma**2), pooled
        variables = [v for v in variables if _may_hide_more(v, found[v], sample.rows)]
    return {variable: _worth_keeping(variable, found[variable], sample.rows) for variable in found}


def _may_hide_more(variable: Variable, found: Found, rows: float) -> bool:
    if not any(key not in (None, 0) for key in found):
        return not variable.type.is_ordered
    counts, variances = np.array(list(found.values())).T
    return bool(rows - counts.sum() > math.sqrt(variances.sum() + 4 * variances[0]))


def _worth_keeping(variable: Variable, found: Found, rows: float) -> Found:
    """Without ordinary days as spikes: a day's weekday is drawn apart, and picks it in its bin."""
    least = rows / 100 if variable.part.role == "day" else 0
    return {key: entry for key, entry in found.items() if entry[0] >= least}


def _refine(sample: Sample, surveys: Sequence[NumberSurvey], budget: Budget) -> None:
    """Measure and re-cut the bins until they settle, or their share of the budget is gone."""
    rho = budget.each(shares.BIN_ROUND, len(surveys))
    sigma, left = sample.curator.sigma(1, rho), shares.ALL_BIN_ROUNDS * budget.rho
    for done in range(shares.MAX_BIN_ROUNDS):
        surveys = [survey for survey in surveys if survey.plan(sigma) or done < _MIN_BIN_ROUNDS]
        left -= rho * len(surveys)
        if left >= 0:
            _measure(sample, surveys, rho, "bounds and bins")


def _measure(
    sample: Sample, surveys: Sequence[LevelSurvey | NumberSurvey], rho: float, purpose: str
) -> None:
    if not surveys:
        return
    noisy, sigma = sample.histograms([survey.count for survey in surveys], rho, purpose)
    ends = np.cumsum([survey.size for survey in surveys])
    for survey, counts in zip(surveys, np.split(noisy, ends[:-1]), strict=True):
        survey.update(counts, sigma)


def _is_all_null(finding: Finding, rows: float) -> bool:
    nulls, variance = finding.tally.counts[-1], finding.tally.variances[-1]
    return nulls > 0 and rows - nulls < 0.02 * rows + 10 * math.sqrt(variance)


def _is_free_text(variable: Variable, finding: Finding) -> bool:
    cells = finding.cells
    if not isinstance(cells, LevelCells) or variable.levels is not None:
        return False
    pooled = cells.mass[cells.levels.index(POOLED)] if POOLED in cells.levels else 0.0
    return bool(pooled > MAX_POOLED_SHARE * cells.mass.sum())
