"""Private discovery of each variable's levels, or of its bounds, spikes and bins."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.codec.cells import LevelCells, NumberCells
from synthgate.codec.declared import calendar_bounds, declared_columns
from synthgate.codec.parts import ColumnPart, Sentinel, join_parts
from synthgate.codec.table import Codec
from synthgate.data.binning import POOLED
from synthgate.data.schema import Table
from synthgate.data.types import SECONDS_PER_DAY, ColumnType
from synthgate.discovery.cells.noisy.budget import DiscoveryBudget, too_few_rows, value_delta
from synthgate.discovery.cells.noisy.details import with_details
from synthgate.discovery.cells.noisy.few_values import (
    PEAK_SENSITIVITY,
    are_apart,
    frequent_among,
    likely_values,
    rows_in_peaks,
)
from synthgate.discovery.cells.noisy.histogram import NoisyCounts
from synthgate.discovery.cells.noisy.sample import Counts, SealedSample
from synthgate.discovery.cells.noisy.searches import Found, LevelSearch, NoisyCells, NumberSearch
from synthgate.discovery.cells.noisy.variables import SMALL, Variable, variables_of
from synthgate.discovery.cells.result import DiscoveredCells, IsOff, never_off
from synthgate.discovery.significance import CLEAR, EVIDENT
from synthgate.errors import InputError
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Frequent

_TOLERABLE = 0.04
"""A share of rows in rare levels that is not worth a last search."""
_MAX_BIN_ROUNDS = 7
_FEWEST_SEARCHES = 3
"""The budget for numbers with few values is divided as if there were at least so many."""
_PEAK_SIGMA, _FINEST_SEARCH = 0.02, 0.0002
"""The noise, as a share of the rows, below which no more ρ is spent on these two steps."""
_PEAKED = 0.35
"""Of the unexplained rows."""
_OTHERS_SIGMAS, _PAST_THRESHOLD = 14, 1.1
"""A threshold is about 6 σ, so this finds a level with half of the rows that it may have."""
_OPPOSITE_SIGMAS = 6
"""A choice's scale is σ/2, so one between all and none of the rows errs once in e^6 times."""
_RECOUNTS = 3
_SURE = 4.0
"""In standard deviations: a second value with fewer rows may be lost, or far from its share."""
_NOTABLE = 0.015
"""A share of rows that must not go missing unsaid."""
_LONE_DAYS = 31
_MOSTLY = 0.7
"""The share of a far day's rows that its common timestamps must hold to stand for them all."""
_USUAL_CLOCKS = np.array([0, SECONDS_PER_DAY - 1, SECONDS_PER_DAY - 1e-3, SECONDS_PER_DAY - 1e-6])

Search = LevelSearch | NumberSearch


def noisy_cells(sample: SealedSample, table: Table, is_off: IsOff = never_off) -> DiscoveredCells:
    variables = variables_of(table)
    budget = DiscoveryBudget(sample.curator, len(variables), sample.rows)
    results = _search(sample, variables, budget, is_off)
    unfound = [v.part.column for v, each in results.items() if _is_lost(v, each, sample.rows)]
    if unfound:
        raise InputError(too_few_rows({"bounds": unfound}))
    noisy = _with_whole_sentinels(sample, results, budget)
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
    small = _small_numbers(sample, unknown, budget)
    delta = value_delta(sample.curator.delta_left, len(unknown))
    found, peaked = _common_values(sample, unknown, small, delta, budget)
    searches = [
        NumberSearch(variable, found.get(variable, {}), sample.rows, variable in small)
        if variable.type.is_ordered
        else LevelSearch(variable, found.get(variable, {}))
        for variable in variables
    ]
    binned = [s for s in searches if isinstance(s, NumberSearch) and s.variable.levels is None]
    listed = [search for search in searches if search not in binned]
    _count_levels(sample, listed, budget)
    _refine(sample, binned, budget)
    _recount(sample, searches, budget)
    _recount_constants(sample, searches, budget)
    texts = [search for search in listed if isinstance(search, LevelSearch)]
    done = _name_shared(sample, texts, delta, budget) if sample.curator.max_rows > 1 else []
    _name_others(sample, [search for search in texts if search not in done], delta, budget)
    results = {search.variable: search.result() for search in searches}
    shaped = {s.variable: results[s.variable] for s in binned if s.has_wide_bins}
    shaped = {v: each for v, each in shaped.items() if v.part.role != "weekday"}
    shaped = {v: each for v, each in shaped.items() if not is_off(v.part, each.cells)}
    shaped = with_details(sample, shaped, peaked, budget)
    return results | {v: each for v, each in shaped.items() if not is_off(v.part, each.cells)}


def _small_numbers(
    sample: SealedSample, variables: Sequence[Variable], budget: DiscoveryBudget
) -> set[Variable]:
    """Those with too few rows outside 0 to SMALL for a search to find a value among them."""
    whole = [variable for variable in variables if variable.may_be_small]
    if not whole:
        return set()

    def outside(variable: Variable, frame: pl.DataFrame) -> Counts:
        return np.array([(~variable.keys(frame).is_between(0, SMALL - 1)).sum()], np.int64)

    rho = budget.each(SHARES.small_numbers, len(variables))
    counts, sigma = sample.histograms([partial(outside, v) for v in whole], rho, "small numbers")
    return {
        v for v, rows in zip(whole, counts, strict=True) if rows < min(2 * sigma, sample.rows / 4)
    }


def _common_values(
    sample: SealedSample,
    unknown: Sequence[Variable],
    small: set[Variable],
    delta: float,
    budget: DiscoveryBudget,
) -> tuple[dict[Variable, Found], list[Variable]]:
    """Search the variables, and then at lower thresholds those with rows left unexplained.

    With what was found come the numbers whose other values mostly stand in peaks.
    """
    variables = [variable for variable in unknown if variable not in small]
    found: dict[Variable, Found] = {variable: {} for variable in variables}

    def search(among: Sequence[Variable], rho: float, *, guesses: bool = False) -> None:
        for variable in among:
            purpose, known = f"common values of {variable.part.column}", found[variable]
            seen = [key for key in known if key is not None]
            if guesses and (values := likely_values(variable, seen)) is not None:
                frequent = frequent_among(sample, variable, values, rho)
            else:
                frequent = sample.frequent(variable.keys, rho, delta, purpose)
            for key, count in frequent.counts.items():
                old, variance = known.get(key, (0.0, math.inf))
                pooled = 1 / (1 / variance + frequent.sigma**-2)
                known[key] = pooled * (old / variance + count / frequent.sigma**2), pooled

    search(variables, budget.each(SHARES.first_search, len(unknown)))
    again = [v for v in variables if _may_hide_more(v, found[v], sample.rows)]
    search(again, budget.each(SHARES.second_search, len(again) + len(small)))
    texts = [v for v in again if not v.type.is_ordered]
    texts = [v for v in texts if _unexplained(found[v], sample.rows) > _TOLERABLE * sample.rows]
    _count_nulls(sample, {v: found[v] for v in texts}, budget.each(SHARES.nulls, len(unknown)))
    texts = [v for v in texts if _unexplained(found[v], sample.rows) > _TOLERABLE * sample.rows]
    if sample.curator.max_rows == 1:  # Otherwise `_name_shared` makes better use of it.
        search(texts, budget.last_search(len(texts)))
    numbers = {v: found[v] for v in variables if v.type.is_ordered and v.part.role != "day"}
    most = budget.part(SHARES.few_values, _FEWEST_SEARCHES)
    peaked = _with_peaks(sample, numbers, sample.curator.threshold(most, delta), budget)
    few = [v for v in numbers if v in peaked or _has_values_apart(v, found[v], sample.rows)]
    # Half of ρ must be left for the counts of levels and bins, and for the ties.
    spare = min(budget.part(SHARES.few_values, 1), sample.curator.rho_left - budget.rho / 2)
    if few and spare > most / 4:
        rho = sample.rho_for(_FINEST_SEARCH * sample.rows, min(most, spare / len(few)))
        search(few, rho, guesses=True)
    return {v: _worth_keeping(v, found[v], sample.rows) for v in found}, peaked


def _count_nulls(sample: SealedSample, found: dict[Variable, Found], rho: float) -> None:
    """Nulls may be all that is unexplained, and a count finds them for far less than a search."""

    def nulls(variable: Variable, frame: pl.DataFrame) -> Counts:
        return np.array([variable.keys(frame).null_count()], np.int64)

    if among := [v for v in found if v.nullable and None not in found[v]]:
        counts, sigma = sample.histograms([partial(nulls, v) for v in among], rho, "nulls")
        for variable, rows in zip(among, counts.tolist(), strict=True):
            found[variable][None] = rows, sigma**2


def _with_peaks(
    sample: SealedSample, found: dict[Variable, Found], threshold: float, budget: DiscoveryBudget
) -> list[Variable]:
    """Those with many rows in unfound values that a search at this threshold might well find."""
    if not found:
        return []
    least = int(threshold / 3)
    known = {v: [key for key in each if key is not None] for v, each in found.items()}
    most = budget.part(SHARES.peaks, 1)
    sensitivity = PEAK_SENSITIVITY * math.sqrt(len(found))
    peaks = sample.curator.measure(
        sample.sealed,
        lambda rows: np.array([rows_in_peaks(v, known[v], least, rows.frame) for v in found]),
        sensitivity=sensitivity,
        rho=sample.rho_for(_PEAK_SIGMA * sample.rows / sensitivity, most),
        purpose="numbers with few values",
    )
    least_rows = max(EVIDENT * peaks.sigma, _TOLERABLE * sample.rows)
    return [
        variable
        for variable, rows in zip(found, peaks.values, strict=True)
        if rows > max(least_rows, _PEAKED * _unexplained(found[variable], sample.rows))
    ]


def _has_values_apart(variable: Variable, found: Found, rows: float) -> bool:
    """Whether values that stand apart hold most of the rows, and leave a notable share."""
    values = np.array([key for key in found if key is not None], float)
    filled = rows - found.get(None, (0, 0))[0]
    is_most = (
        _NOTABLE * rows < _unexplained(found, rows, 1) and _unexplained(found, rows) < filled / 2
    )
    return is_most and are_apart(values, variable.grid)


def _unexplained(found: Found, rows: float, deviations: float = -1) -> float:
    """The rows whose value has not been found, plus so many standard deviations."""
    counts, variances = np.reshape(list(found.values()), (-1, 2)).T
    return float(rows - counts.sum() + deviations * math.sqrt(variances.sum()))


def _may_hide_more(variable: Variable, found: Found, rows: float) -> bool:
    """Numbers with no spike but zero, or with spikes side by side, are left to the bins."""
    if variable.type.is_ordered:
        values = np.array([key for key in found if key is not None], float)
        is_dense = variable.grid and values.size > 2 and not are_apart(values, variable.grid)
        if is_dense or not values.any():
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
    sample: SealedSample, searches: list[Search], budget: DiscoveryBudget, part: float = 1
) -> None:
    """The total error Σ cells·σ is least if each variable's ρ goes as cells^(2/3)."""
    weights = np.array([min(search.size, 100) for search in searches]) ** (2 / 3)
    rho = budget.each(part * SHARES.level_counts, len(searches)) * len(searches)
    for search, share in zip(searches, weights / weights.sum(), strict=True):
        _measure(sample, [search], float(rho * share), f"levels of {search.variable.part.column}")


def _recount(sample: SealedSample, searches: list[Search], budget: DiscoveryBudget) -> None:
    """Count again where a level or null may be hiding in the noise. Few columns share this."""
    for _ in range(_RECOUNTS):
        searches = [search for search in searches if search.is_in_doubt(_NOTABLE / 3 * sample.rows)]
        _count_again(sample, searches, budget, "levels and nulls that may be too rare to publish")


def _recount_constants(
    sample: SealedSample, searches: list[Search], budget: DiscoveryBudget
) -> None:
    """Count again where only one value shows: few columns are constant, but many flags are rare."""
    searches = [search for search in searches if not search.rarer.exceeds(_SURE).any()]
    _count_again(sample, searches, budget, "rare values of columns that seem constant")


def _count_again(
    sample: SealedSample, searches: list[Search], budget: DiscoveryBudget, purpose: str
) -> None:
    rho = min(budget.rho * SHARES.recount, sample.curator.rho_left / 4) / max(len(searches), 1)
    for search in searches:
        if isinstance(search, NumberSearch):
            search.plan(sample.curator.sigma(1, rho))
    _measure(sample, searches, rho, purpose)


def _name_shared(
    sample: SealedSample, searches: list[LevelSearch], delta: float, budget: DiscoveryBudget
) -> list[LevelSearch]:
    """The last search where a unit has several rows: by the units that have a level, not its rows.

    It gives the searches that had enough rows of other levels to take part.
    """
    among = [
        search
        for search in searches
        if search.variable.levels is None and search.others.counts[0] > _TOLERABLE * sample.rows
    ]
    rho = budget.last_search(len(among)) + budget.part(SHARES.other_levels, max(len(among), 2))
    rho = min(rho, sample.curator.rho_left / (2 * len(among) + 1))
    for search in among:
        purpose = f"other levels of {search.variable.part.column}"
        counts = sample.shared(search.unnamed, rho, delta, purpose).counts
        if counts:
            # Until they are counted, a unit is taken to have √max_rows rows of a level.
            rows = {key: each / math.sqrt(sample.curator.max_rows) for key, each in counts.items()}
            search.add(Frequent(rows, float(np.mean([*rows.values()]))))
            _count_levels(sample, [search], budget, 1 / 2)
    return among


def _name_others(
    sample: SealedSample, searches: list[LevelSearch], delta: float, budget: DiscoveryBudget
) -> None:
    """Search where the other levels clearly have rows, at a threshold that one of them could pass.

    The fewer their rows, the less it may cost, unless the column would be constant without them.
    """
    whole, wanted = budget.part(SHARES.other_levels, 1), {}
    for search in searches:
        others, named = search.others, search.named.counts
        if search.variable.levels is not None or not others.exceeds(CLEAR)[0]:
            continue
        if _name_opposite(sample, search, whole / 4):
            continue
        worth = min(others.counts[0] / (2 * _NOTABLE * sample.rows), 1) if named.size > 1 else 1
        most = float(whole / 2 * worth)
        # An unnamed level is hardly commoner than the rarest that has a name.
        rows = float(min(others.counts[0], named.min(initial=math.inf)))
        if rows > _PAST_THRESHOLD * sample.curator.threshold(most, delta):
            wanted[search] = sample.rho_for(rows / _OTHERS_SIGMAS, most)
    for search, rho in wanted.items():
        variable, rho = search.variable, rho * min(whole / sum(wanted.values()), 1)
        purpose = f"other levels of {variable.part.column}"
        search.add(sample.frequent(variable.keys, rho, delta, purpose))


def _name_opposite(sample: SealedSample, search: LevelSearch, most: float) -> bool:
    """Whether the others beside a lone "no" prove to be "yes". A guess needs no threshold."""
    guess, others, part = search.opposite, search.others, search.variable.part
    if guess is None:
        return False
    rows = float(others.counts[0])
    is_found = sample.curator.select(
        sample.sealed,
        # One more row raises the second score by 0 or 1.
        lambda real: [round(rows / 2), int((part.values(real.frame) == guess).sum())],
        sensitivity=1,
        rho=sample.rho_for(rows / _OPPOSITE_SIGMAS, most),
        purpose=f"other levels of {part.column}",
        monotonic=True,
    )
    if is_found:
        search.add(Frequent({guess: rows}, math.sqrt(others.variances[0])))
    return bool(is_found)


def _refine(sample: SealedSample, searches: list[NumberSearch], budget: DiscoveryBudget) -> None:
    """Measure and re-cut the bins until they settle, or their share of the budget is gone."""
    rho = budget.each(SHARES.bin_round, len(searches))
    sigma = sample.curator.sigma(1, rho)
    left = sample.curator.rho_left - SHARES.least_for_marginals * budget.rho
    for _ in range(_MAX_BIN_ROUNDS):
        searches = [search for search in searches if search.plan(sigma)]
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


def _with_whole_sentinels(
    sample: SealedSample, results: dict[Variable, NoisyCells], budget: DiscoveryBudget
) -> dict[ColumnPart, NoisyCells]:
    """Sentinel dates are kept whole: on their column's parts, and out of its weekday and clock."""
    days = [v for v, result in results.items() if v.part.role == "day" and result.sentinels]
    # Each day variable has left the δ of a third search unspent.
    delta = sample.curator.delta_left / (len(days) + 1)
    most = sample.curator.rho_left / (4 * len(days) + 1)
    rho = min(budget.each(SHARES.second_search, len(days)), most)
    found = {day.part.column: _sentinels(sample, day, results[day], rho, delta) for day in days}
    changed, types = {}, sample.curator.table.types
    for variable, result in results.items():
        sentinels = found.get(variable.part.column, ())
        if sentinels and variable.part.role != "day":
            result = _as_null(result, variable, sentinels, types[variable.part.column])
        changed[replace(variable.part, sentinels=sentinels)] = result
    return changed


def _sentinels(
    sample: SealedSample, day: Variable, result: NoisyCells, rho: float, delta: float
) -> tuple[Sentinel, ...]:
    column = day.part.column
    column_type = sample.curator.table.types[column]
    cells, pieces = result.cells, list(result.sentinels)
    assert isinstance(cells, NumberCells)
    rows = dict(zip(cells.lows[pieces].tolist(), cells.mass[pieces].tolist(), strict=True))
    if column_type.kind == "date":
        return tuple(Sentinel(number, int(number), count) for number, count in rows.items())

    def ticks_on_these_days(frame: pl.DataFrame) -> pl.Series:
        positions, null = day.positions(day.part.values(frame))
        return frame[column].to_physical().filter(np.isin(positions, list(rows)) & ~null)

    counts = sample.frequent(ticks_on_these_days, rho, delta, f"sentinels of {column}").counts
    ticks = pl.Series(list(counts), dtype=pl.Int64)
    days, _ = day.positions(day.part.of(ticks.cast(column_type.dtype)))
    found = list(map(Sentinel, days.tolist(), ticks, counts.values()))
    held = {number: sum(each.rows for each in found if each.day == number) for number in rows}
    unsettled = {number: count for number, count in rows.items() if held[number] < _MOSTLY * count}
    found = [each for each in found if each.day not in unsettled]
    return (*found, *_at_usual_clocks(sample, column, unsettled, column_type, rho))


def _at_usual_clocks(
    sample: SealedSample, column: str, rows: dict[float, float], column_type: ColumnType, rho: float
) -> list[Sentinel]:
    """Days with too few rows for a threshold are still tried at their first and last tick."""
    if not rows:
        return []
    days = np.repeat(list(rows), _USUAL_CLOCKS.size)
    guesses = join_parts(days, np.tile(_USUAL_CLOCKS, len(rows)), column_type).to_physical()
    ticks = guesses.drop_nulls().unique().sort().to_list()

    def count(frame: pl.DataFrame) -> Counts:
        return np.array([(frame[column].to_physical() == each).sum() for each in ticks], np.int64)

    noisy, _ = sample.histograms([count], rho, f"sentinels of {column}")
    counted = dict(zip(ticks, noisy, strict=True))
    counts = np.reshape([counted.get(guess, 0) for guess in guesses], (len(rows), -1))
    best = counts.argmax(axis=1) + _USUAL_CLOCKS.size * np.arange(len(rows))
    return [
        Sentinel(number, guesses[place], on_day)
        for (number, on_day), place in zip(rows.items(), best.tolist(), strict=True)
        if counts.flat[place] >= on_day / 3
    ]


def _as_null(
    result: NoisyCells, variable: Variable, sentinels: tuple[Sentinel, ...], column_type: ColumnType
) -> NoisyCells:
    """A weekday's or a clock's result, with the sentinels' rows moved to null."""
    cells = result.cells
    moments = pl.Series([each.ticks for each in sentinels]).cast(column_type.dtype)
    places = cells.encode(variable.part.of(moments))
    moved = np.bincount(places, [each.rows for each in sentinels], cells.filled + 1)
    variance = result.tally.variances[places].max()
    tally = result.tally
    if not cells.nullable:
        tally = tally.joined(NoisyCounts(np.zeros(1), np.zeros(1)))
    counts, variances = tally.counts - moved, tally.variances + variance * (moved > 0)
    counts[-1], variances[-1] = counts[-1] + moved.sum(), variances[-1] + variance
    # What is left of a sentinel's own spike is noise, unless it is evident.
    left = cells.mass - moved[:-1]
    is_noise = (moved[:-1] > left) & (left < EVIDENT * np.sqrt(variances[:-1]))
    cells = replace(cells, mass=np.where(is_noise, 1e-3, np.maximum(left, 1e-3)), nullable=True)
    return replace(result, cells=cells, tally=NoisyCounts(counts, variances), sentinels=())
