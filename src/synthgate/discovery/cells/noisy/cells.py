"""Private discovery of each variable's levels, or of its bounds, spikes and bins."""

import math

from synthgate.codec.cells import LevelCells
from synthgate.codec.declared import calendar_bounds, declared_columns
from synthgate.codec.table import Codec
from synthgate.data.binning import POOLED
from synthgate.data.schema import Table
from synthgate.discovery.cells.noisy.budget import DiscoveryBudget, too_few_rows, value_delta
from synthgate.discovery.cells.noisy.common_values import common_values, small_numbers
from synthgate.discovery.cells.noisy.counting import (
    count_levels,
    recount,
    recount_constants,
    refine_bins,
)
from synthgate.discovery.cells.noisy.details import with_details
from synthgate.discovery.cells.noisy.other_levels import name_others, name_shared
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.noisy.searches import (
    NOTABLE,
    LevelSearch,
    NoisyCells,
    NumberSearch,
)
from synthgate.discovery.cells.noisy.sentinels import with_whole_sentinels
from synthgate.discovery.cells.noisy.variables import Variable, variables_of
from synthgate.discovery.cells.result import DiscoveredCells, IsOff, never_off
from synthgate.errors import InputError


def noisy_cells(sample: SealedSample, table: Table, is_off: IsOff = never_off) -> DiscoveredCells:
    variables = variables_of(table)
    budget = DiscoveryBudget(sample.curator, len(variables), sample.rows)
    results = _search(sample, variables, budget, is_off)
    unfound = [v.part.column for v, each in results.items() if _is_lost(v, each, sample.rows)]
    if unfound:
        raise InputError(too_few_rows({"bounds": unfound}))
    noisy = with_whole_sentinels(sample, results, budget)
    cells = {part: each.cells for part, each in noisy.items()}
    pooled = {
        part.column: min(float(each.mass[each.levels.index(POOLED)]) / sample.rows, 1.0)
        for part, each in cells.items()
        if isinstance(each, LevelCells) and POOLED in each.levels
    }
    hidden = {
        part.column: round(min(each.hidden / sample.rows, 1), 3)
        for part, each in noisy.items()
        if each.hidden >= NOTABLE * sample.rows
    }
    codec = Codec(table.types, cells, calendar_bounds(declared_columns(table)))
    return DiscoveredCells(codec, sample, pooled, hidden, noisy)


def noisy_new_cells(sample: SealedSample, table: Table, others: int) -> DiscoveredCells:
    """Cells for more numbers or levels, at the price that each of so many `others` paid."""
    budget = DiscoveryBudget(sample.curator, 3 * others, sample.rows)
    results = _search(sample, variables_of(table), budget, never_off)
    noisy = {v.part: each for v, each in results.items() if not _is_lost(v, each, sample.rows)}
    codec = Codec(table.types, {part: each.cells for part, each in noisy.items()})
    return DiscoveredCells(codec, sample, {}, {}, noisy)


def _search(
    sample: SealedSample, variables: list[Variable], budget: DiscoveryBudget, is_off: IsOff
) -> dict[Variable, NoisyCells]:
    unknown = [variable for variable in variables if variable.has_unknown_values]
    small = small_numbers(sample, unknown, budget)
    delta = value_delta(sample.curator.delta_left, len(unknown))
    found, peaked = common_values(sample, unknown, small, delta, budget)
    searches = [
        NumberSearch(variable, found.get(variable, {}), sample.rows, variable in small)
        if variable.type.is_ordered
        else LevelSearch(variable, found.get(variable, {}))
        for variable in variables
    ]
    binned = [s for s in searches if isinstance(s, NumberSearch) and s.variable.levels is None]
    listed = [search for search in searches if search not in binned]
    count_levels(sample, listed, budget)
    refine_bins(sample, binned, budget)
    recount(sample, searches, budget)
    recount_constants(sample, searches, budget)
    texts = [search for search in listed if isinstance(search, LevelSearch)]
    done = name_shared(sample, texts, delta, budget) if sample.curator.max_rows > 1 else []
    name_others(sample, [search for search in texts if search not in done], delta, budget)
    results = {search.variable: search.result() for search in searches}
    shaped = {s.variable: results[s.variable] for s in binned if s.has_wide_bins}
    shaped = {v: each for v, each in shaped.items() if v.part.role != "weekday"}
    shaped = {v: each for v, each in shaped.items() if not is_off(v.part, each.cells)}
    shaped = with_details(sample, shaped, peaked, budget)
    return results | {v: each for v, each in shaped.items() if not is_off(v.part, each.cells)}


def _is_lost(variable: Variable, result: NoisyCells, rows: float) -> bool:
    """Whether it has numbers that were not located. It has none if nulls explain all the rows."""
    if result.cells.filled or variable.is_bounded or not variable.type.is_ordered:
        return False
    nulls, deviation = result.tally.counts[-1], math.sqrt(result.tally.variances[-1])
    return not variable.nullable or rows - nulls > min(rows / 2, 0.02 * rows + 10 * deviation)
