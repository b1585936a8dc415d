"""The search for each variable's common values, where the spec declares none."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from synthgate.discovery.cells.noisy.budget import DiscoveryBudget
from synthgate.discovery.cells.noisy.few_values import (
    PEAK_SENSITIVITY,
    are_apart,
    frequent_among,
    likely_values,
    rows_in_peaks,
)
from synthgate.discovery.cells.noisy.sample import Counts, SealedSample
from synthgate.discovery.cells.noisy.searches import (
    NOTABLE,
    TOLERABLE,
    Found,
)
from synthgate.discovery.cells.noisy.variables import SMALL, Variable
from synthgate.discovery.significance import EVIDENT
from synthgate.privacy.budget import SHARES

_FEWEST_SEARCHES = 3
"""The budget for numbers with few values is divided as if there were at least so many."""
_PEAK_SIGMA, _FINEST_SEARCH = 0.02, 0.0002
"""The noise, as a share of the rows, below which no more ρ is spent on these two steps."""
_PEAKED = 0.35
"""Of the unexplained rows."""
_LONE_DAYS = 31


def small_numbers(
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


def common_values(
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
    texts = [v for v in texts if _unexplained(found[v], sample.rows) > TOLERABLE * sample.rows]
    _count_nulls(sample, {v: found[v] for v in texts}, budget.each(SHARES.nulls, len(unknown)))
    texts = [v for v in texts if _unexplained(found[v], sample.rows) > TOLERABLE * sample.rows]
    if sample.curator.max_rows == 1:  # Otherwise `name_shared` makes better use of it.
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
    least_rows = max(EVIDENT * peaks.sigma, TOLERABLE * sample.rows)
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
        NOTABLE * rows < _unexplained(found, rows, 1) and _unexplained(found, rows) < filled / 2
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
