"""Private discovery of each variable's levels, or of its bounds, spikes and bins."""

import math
from collections.abc import Sequence

import numpy as np

from synthgate.data.types import Types
from synthgate.discovery.cells.noisy import budget as shares
from synthgate.discovery.cells.noisy.budget import Budget, too_few_rows, value_delta
from synthgate.discovery.cells.noisy.date_sentinels import with_whole_sentinels
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.noisy.searches import Finding, Found, LevelSurvey, NumberSurvey
from synthgate.discovery.cells.noisy.variables import Variable
from synthgate.errors import InputError
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Frequent

_TOLERABLE = 0.04
"""A share of rows in rare levels that is not worth a last search."""
_MIN_BIN_ROUNDS = 3
_RECOUNTS = 2
NOTABLE = 0.015
"""A share of rows that must not go missing unsaid."""
_LONE_DAYS = 31

Survey = LevelSurvey | NumberSurvey


def discover(
    sample: SealedSample, variables: Sequence[Variable], types: Types
) -> dict[Variable, Finding]:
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
    _count_levels(sample, listed, budget)
    _recount(sample, [survey for survey in listed if isinstance(survey, LevelSurvey)], budget)
    _refine(sample, binned, budget)
    findings = {survey.variable: survey.finding() for survey in surveys}
    unfound = [v.part.column for v, each in findings.items() if _is_lost(v, each, sample.rows)]
    if unfound:
        raise InputError(too_few_rows({"bounds": unfound}))
    return with_whole_sentinels(sample, findings, types, budget)


def _common_values(
    sample: SealedSample, variables: Sequence[Variable], budget: Budget
) -> dict[Variable, Found]:
    """Search all variables, and then at lower thresholds those with rows left unexplained."""
    delta = value_delta(sample.curator.delta_left, len(variables))
    found: dict[Variable, Found] = {variable: {} for variable in variables}

    def search(among: Sequence[Variable], rho: float) -> None:
        for variable in among:
            found[variable] = _merged(found[variable], sample.frequent(variable, rho, delta))

    search(variables, budget.each(SHARES.first_search, len(variables)))
    again = [v for v in variables if _may_hide_more(v, found[v], sample.rows)]
    search(again, budget.each(SHARES.second_search, len(again)))
    texts = [v for v in again if not v.type.is_ordered]
    texts = [v for v in texts if _unexplained(found[v], sample.rows) > _TOLERABLE * sample.rows]
    search(texts, budget.last_search(len(texts)))
    return {variable: _worth_keeping(variable, found[variable], sample.rows) for variable in found}


def _merged(found: Found, frequent: Frequent) -> Found:
    merged = dict(found)
    for key, count in frequent.counts.items():
        old, variance = found.get(key, (0.0, math.inf))
        pooled = 1 / (1 / variance + frequent.sigma**-2)
        merged[key] = pooled * (old / variance + count / frequent.sigma**2), pooled
    return merged


def _unexplained(found: Found, rows: float) -> float:
    """The rows whose value has not been found, less one standard deviation."""
    counts, variances = np.reshape(list(found.values()), (-1, 2)).T
    return float(rows - counts.sum() - math.sqrt(variances.sum()))


def _may_hide_more(variable: Variable, found: Found, rows: float) -> bool:
    """Numbers with no spike but zero are taken to be smooth."""
    if variable.type.is_ordered and all(key in (None, 0) for key in found):
        return False
    return _unexplained(found, rows) > 0


def _worth_keeping(variable: Variable, found: Found, rows: float) -> Found:
    """Without ordinary days as spikes: a day's weekday is drawn apart, and picks it in its bin."""
    if variable.part.role != "day":
        return found
    days = np.array([key for key in found if key is not None], float)
    beside = np.diff(np.r_[-np.inf, np.sort(days), np.inf])
    lone = set(np.sort(days)[np.minimum(beside[:-1], beside[1:]) > _LONE_DAYS].tolist())
    return {key: entry for key, entry in found.items() if entry[0] >= rows / 100 or key in lone}


def _count_levels(sample: SealedSample, surveys: Sequence[Survey], budget: Budget) -> None:
    """The total error Σ cells·σ is least if each variable's ρ goes as cells^(2/3)."""
    weights = np.array([min(survey.size, 100) for survey in surveys]) ** (2 / 3)
    rho = budget.each(SHARES.level_counts, len(surveys)) * len(surveys)
    for survey, share in zip(surveys, weights / weights.sum(), strict=True):
        _measure(sample, [survey], float(rho * share), f"levels of {survey.variable.part.column}")


def _recount(sample: SealedSample, surveys: Sequence[LevelSurvey], budget: Budget) -> None:
    """Count again where a level may be hiding in the noise. Few columns share this budget."""
    for _ in range(_RECOUNTS):
        surveys = [survey for survey in surveys if survey.is_in_doubt(NOTABLE / 3 * sample.rows)]
        rho = budget.rho * SHARES.recount / max(len(surveys), 1)
        _measure(sample, surveys, rho, "levels that may be too rare to publish")


def _refine(sample: SealedSample, surveys: Sequence[NumberSurvey], budget: Budget) -> None:
    """Measure and re-cut the bins until they settle, or their share of the budget is gone."""
    rho = budget.each(SHARES.bin_round, len(surveys))
    sigma = sample.curator.sigma(1, rho)
    left = sample.curator.rho_left - SHARES.least_for_marginals * budget.rho
    for done in range(shares.MAX_BIN_ROUNDS):
        surveys = [survey for survey in surveys if survey.plan(sigma) or done < _MIN_BIN_ROUNDS]
        left -= rho * len(surveys)
        if left >= 0:
            _measure(sample, surveys, rho, "bounds and bins")


def _measure(sample: SealedSample, surveys: Sequence[Survey], rho: float, purpose: str) -> None:
    if not surveys:
        return
    noisy, sigma = sample.histograms([survey.count for survey in surveys], rho, purpose)
    ends = np.cumsum([survey.size for survey in surveys])
    for survey, counts in zip(surveys, np.split(noisy, ends[:-1]), strict=True):
        survey.update(counts, sigma)


def _is_lost(variable: Variable, finding: Finding, rows: float) -> bool:
    """Whether it has numbers that were not located. It has none if nulls explain all the rows."""
    if finding.cells.filled or variable.is_bounded or not variable.type.is_ordered:
        return False
    nulls, deviation = finding.tally.counts[-1], math.sqrt(finding.tally.variances[-1])
    return not variable.nullable or rows - nulls > min(rows / 2, 0.02 * rows + 10 * deviation)
