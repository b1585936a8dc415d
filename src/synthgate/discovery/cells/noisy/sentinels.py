"""Far, common dates and timestamps, such as 9999-12-31, which are kept whole."""

from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.codec.cells import NumberCells
from synthgate.codec.parts import ColumnPart, Sentinel, join_parts
from synthgate.data.types import SECONDS_PER_DAY, ColumnType
from synthgate.discovery.cells.noisy.budget import DiscoveryBudget
from synthgate.discovery.cells.noisy.histogram import NoisyCounts
from synthgate.discovery.cells.noisy.sample import Counts, SealedSample
from synthgate.discovery.cells.noisy.searches import NoisyCells
from synthgate.discovery.cells.noisy.variables import Variable
from synthgate.discovery.significance import EVIDENT
from synthgate.privacy.budget import SHARES

_MOSTLY = 0.7
"""The share of a far day's rows that its common timestamps must hold to stand for them all."""
_USUAL_CLOCKS = np.array([0, SECONDS_PER_DAY - 1, SECONDS_PER_DAY - 1e-3, SECONDS_PER_DAY - 1e-6])


def with_whole_sentinels(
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
