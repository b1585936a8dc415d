"""Private discovery of each variable's levels, or of its bounds, spikes and bins."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from synthgate.codec.cells import LevelCells
from synthgate.codec.parts import ColumnPart
from synthgate.codec.table import Codec
from synthgate.data.binning import POOLED
from synthgate.data.schema import Table
from synthgate.data.types import Types
from synthgate.discovery.cells.declared import calendar_bounds, declared_columns
from synthgate.discovery.cells.noisy.budget import DiscoveryBudget, too_few_rows, value_delta
from synthgate.discovery.cells.noisy.date_sentinels import with_whole_sentinels
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.noisy.searches import Found, LevelSearch, NoisyCells, NumberSearch
from synthgate.discovery.cells.noisy.variables import Variable, variables_of
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.errors import InputError
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Frequent

logger = logging.getLogger(__name__)

_TOLERABLE = 0.04
"""A share of rows in rare levels that is not worth a last search."""
_MIN_BIN_ROUNDS, _MAX_BIN_ROUNDS = 3, 7
_RECOUNTS = 2
_NOTABLE = 0.015
"""A share of rows that must not go missing unsaid."""
_LONE_DAYS = 31

Search = LevelSearch | NumberSearch


def noisy_cells(sample: SealedSample, table: Table) -> DiscoveredCells:
    declared = declared_columns(table)
    noisy = _search(sample, variables_of(declared), table.types)
    cells = {part: each.cells for part, each in noisy.items()}
    pooled = {
        part.column: min(float(each.mass[each.levels.index(POOLED)]) / sample.rows, 1.0)
        for part, each in cells.items()
        if isinstance(each, LevelCells) and POOLED in each.levels
    }
    hidden = {
        part.column: round(min(each.hidden / sample.rows, 1), 3)
        for part, each in noisy.items()
        if each.hidden >= _NOTABLE * sample.rows
    }
    if hidden:
        logger.warning(
            "The noise may hide rare values of %s. Declaring a column's levels keeps them.",
            ", ".join(f"{name!r} (up to {share:.1%} of rows)" for name, share in hidden.items()),
        )
    codec = Codec(table.types, cells, calendar_bounds(declared))
    return DiscoveredCells(codec, sample, pooled, hidden, noisy)


def _search(
    sample: SealedSample, variables: Sequence[Variable], types: Types
) -> dict[ColumnPart, NoisyCells]:
    budget = DiscoveryBudget.of(sample.curator, len(variables), sample.rows)
    found = _common_values(sample, [v for v in variables if v.has_unknown_values], budget)
    searches = [
        NumberSearch(variable, found.get(variable, {}), sample.rows)
        if variable.type.is_ordered
        else LevelSearch(variable, found.get(variable, {}))
        for variable in variables
    ]
    binned = [s for s in searches if isinstance(s, NumberSearch) and s.variable.levels is None]
    listed = [search for search in searches if search not in binned]
    _count_levels(sample, listed, budget)
    _recount(sample, [search for search in listed if isinstance(search, LevelSearch)], budget)
    _refine(sample, binned, budget)
    results = {search.variable: search.result() for search in searches}
    unfound = [v.part.column for v, each in results.items() if _is_lost(v, each, sample.rows)]
    if unfound:
        raise InputError(too_few_rows({"bounds": unfound}))
    return with_whole_sentinels(sample, results, types, budget)


def _common_values(
    sample: SealedSample, variables: Sequence[Variable], budget: DiscoveryBudget
) -> dict[Variable, Found]:
    """Search all variables, and then at lower thresholds those with rows left unexplained."""
    delta = value_delta(sample.curator.delta_left, len(variables))
    found: dict[Variable, Found] = {variable: {} for variable in variables}

    def search(among: Sequence[Variable], rho: float) -> None:
        for variable in among:
            found[variable] = _merge_counts(found[variable], sample.frequent(variable, rho, delta))

    search(variables, budget.each(SHARES.first_search, len(variables)))
    again = [v for v in variables if _may_hide_more(v, found[v], sample.rows)]
    search(again, budget.each(SHARES.second_search, len(again)))
    texts = [v for v in again if not v.type.is_ordered]
    texts = [v for v in texts if _unexplained(found[v], sample.rows) > _TOLERABLE * sample.rows]
    search(texts, budget.last_search(len(texts)))
    return {variable: _worth_keeping(variable, found[variable], sample.rows) for variable in found}


def _merge_counts(found: Found, frequent: Frequent) -> Found:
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


def _count_levels(
    sample: SealedSample, searches: Sequence[Search], budget: DiscoveryBudget
) -> None:
    """The total error Σ cells·σ is least if each variable's ρ goes as cells^(2/3)."""
    weights = np.array([min(search.size, 100) for search in searches]) ** (2 / 3)
    rho = budget.each(SHARES.level_counts, len(searches)) * len(searches)
    for search, share in zip(searches, weights / weights.sum(), strict=True):
        _measure(sample, [search], float(rho * share), f"levels of {search.variable.part.column}")


def _recount(
    sample: SealedSample, searches: Sequence[LevelSearch], budget: DiscoveryBudget
) -> None:
    """Count again where a level may be hiding in the noise. Few columns share this budget."""
    for _ in range(_RECOUNTS):
        searches = [search for search in searches if search.is_in_doubt(_NOTABLE / 3 * sample.rows)]
        rho = budget.rho * SHARES.recount / max(len(searches), 1)
        _measure(sample, searches, rho, "levels that may be too rare to publish")


def _refine(
    sample: SealedSample, searches: Sequence[NumberSearch], budget: DiscoveryBudget
) -> None:
    """Measure and re-cut the bins until they settle, or their share of the budget is gone."""
    rho = budget.each(SHARES.bin_round, len(searches))
    sigma = sample.curator.sigma(1, rho)
    left = sample.curator.rho_left - SHARES.least_for_marginals * budget.rho
    for done in range(_MAX_BIN_ROUNDS):
        searches = [search for search in searches if search.plan(sigma) or done < _MIN_BIN_ROUNDS]
        left -= rho * len(searches)
        if left >= 0:
            _measure(sample, searches, rho, "bounds and bins")


def _measure(sample: SealedSample, searches: Sequence[Search], rho: float, purpose: str) -> None:
    if not searches:
        return
    noisy, sigma = sample.histograms([search.count for search in searches], rho, purpose)
    ends = np.cumsum([search.size for search in searches])
    for search, counts in zip(searches, np.split(noisy, ends[:-1]), strict=True):
        search.update(counts, sigma)


def _is_lost(variable: Variable, result: NoisyCells, rows: float) -> bool:
    """Whether it has numbers that were not located. It has none if nulls explain all the rows."""
    if result.cells.filled or variable.is_bounded or not variable.type.is_ordered:
        return False
    nulls, deviation = result.tally.counts[-1], math.sqrt(result.tally.variances[-1])
    return not variable.nullable or rows - nulls > min(rows / 2, 0.02 * rows + 10 * deviation)
