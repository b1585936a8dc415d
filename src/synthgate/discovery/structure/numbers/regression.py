"""Without noise: columns that are nearly a weighted sum of any others, found by regression.

Cells are too coarse to keep `total = net + tax`, or `end = start + a few minutes`. The remainder
after the sum has cells of its own, as fine as the tie is tight.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, Literal

import numpy as np
import polars as pl

from synthgate.codec.cells import NumberCells, is_exact_as_floats
from synthgate.codec.parts import ColumnPart
from synthgate.codec.table import Codec
from synthgate.data.magnitudes import magnitude
from synthgate.data.types import Floats, Types, to_numbers, type_of
from synthgate.discovery.cells.exact.cells import cell_limit, number_cells, sentinel_rows
from synthgate.discovery.cells.exact.sample import OpenSample, Units
from synthgate.discovery.structure.numbers.columns import (
    entropy,
    number_columns,
    stored_values,
    value_nats,
)
from synthgate.discovery.structure.numbers.equation import Equation
from synthgate.discovery.structure.numbers.equation_text import linear_rule
from synthgate.discovery.structure.search import StructureSearch

_FIT_ROWS = 2000
_LEAST_GAIN = 1.0
"""In nats a row: how much shorter a remainder's description must be than the column's own."""
_NETWORK_BLUR = 1.5
"""In nats: what the network leaves unknown of the cell of a column that the others determine."""
_BLUR_OF_A_GAP = _NETWORK_BLUR + 0.7
"""A plain difference may be twice as wide. Readers look at it, and cells would fill its holes."""
_ROUNDER_WINS_BY = 0.1
_MAX_LOST_SPIKES = 0.02

_MAX_TERMS = 24
_ROWS_A_TERM = 15
_FEWEST_ROWS = 50
_LOOSEST = 0.3
"""The most of the target's spread that a useful fit leaves unexplained."""
_TRIMMINGS = 4
_KEPT = 0.7
"""The share of rows that each trimming keeps."""


def find_sums(search: StructureSearch) -> None:
    """Of the columns in a sum, the one with the longest description is the total.

    A column with sentinels can be a total, but no term.
    """
    if search.sample.curator.is_private:
        return
    found, table, types, rng = search.cells, search.table, search.types, search.rng
    codec, limit = found.codec, cell_limit(len(found.codec.types))
    frame, units = found.open.frame, found.open.units
    own = dict(_candidates(codec, found.open, limit))
    numbers = {name: to_numbers(frame[name]) for name in own}
    sentinels = {name: _sentinels(numbers[name], units) for name in own}
    names = sorted(own, key=lambda name: (bool(sentinels[name]), value_nats(own[name], own[name])))
    limits = {each.name: each.limits for each in number_columns(search)}
    plain = sum(not each for each in sentinels.values())
    rows = rng.permutation(units.size)[:_FIT_ROWS]
    matrix = np.array([numbers[name][rows] for name in names])
    for index, name in enumerate(names):
        parts = {part: each for part, each in codec.cells.items() if part.column == name}
        longest = _longest_remainder(list(parts.values()), own[name], _NETWORK_BLUR)
        if table.domain(name).levels is not None or longest < 0 or not search.is_free(name):
            continue
        target = np.where(np.isin(matrix[index], sentinels[name]), np.nan, matrix[index])
        usable = [i for i in range(min(index, plain)) if search.can_rewrite(name, [names[i]])]
        fitted = {names[usable[i]]: c for i, c in _sparse_fit(matrix[usable], target).items()}
        if not fitted:
            continue
        far = frame[name].filter(np.isin(numbers[name], sentinels[name]))
        sum_of = partial(_sum, name, cells=own[name], sentinels=far, types=types)
        options = [sum_of(terms) for terms in _roundings(fitted, own, name)]
        best = _shortest(options, longest, own[name], search)
        if best is None:
            gap = sum_of({names[usable[_nearest(matrix[usable], target)]]: 1.0})
            longest = _longest_remainder(list(parts.values()), own[name], _BLUR_OF_A_GAP)
            best = _shortest([gap], longest, own[name], search)
        if best is not None:
            search.accept(_as_observed(best, frame, types, limits.get(name)))


def _shortest(
    options: Sequence[Equation], longest: float, own: NumberCells, search: StructureSearch
) -> Equation | None:
    """The sum whose remainder has the least entropy, if that is under `longest`. Roundest first."""
    sample, limit = search.cells.open, cell_limit(len(search.cells.codec.types))
    scored = []
    for rank, each in enumerate(options):
        values = each.forward(sample.frame, search.types)
        left = number_cells(values, type_of(values.dtype), sample.units, limit)
        scored.append((value_nats(left, own) + _ROUNDER_WINS_BY * rank, each, values, left))
    nats, each, values, left = min(scored, key=itemgetter(0))
    return each if nats < longest and _keeps_spikes(each, left, values, own, search) else None


def _nearest(terms: Floats, target: Floats) -> int:
    """The row of `terms` from which the target is typically least far. NaN is missing."""
    distances = np.nan_to_num(np.abs(terms / 2 - target / 2), nan=np.inf)[:, ~np.isnan(target)]
    return int(np.quantile(distances, 0.5, axis=1, method="lower").argmin())


def _as_observed(
    each: Equation, frame: pl.DataFrame, types: Types, limits: tuple[float, float] | None
) -> Equation:
    """With the sign of its remainder, and the share of rows that have none."""
    misses = each.differences(frame, types)[1]
    misses = misses[~np.isnan(misses)]
    sign: Literal[-1, 0, 1] = 1 if misses.min() >= 0 else -1 if misses.max() <= 0 else 0
    each = replace(each, sign=sign, share=float(np.floor(1000 * np.mean(misses == 0)) / 1000))
    # A value that was clipped would break a sum that mostly holds, or a gap's sign.
    if limits and (each.share > 0.5 or sign):
        return replace(each, low=limits[0], high=limits[1])
    return each


def _candidates(codec: Codec, sample: OpenSample, limit: int) -> Iterator[tuple[str, NumberCells]]:
    """The ordered columns that floats hold exactly, each with the cells of its whole value."""
    for name in codec.columns:
        column_type, cells = codec.types[name], codec.cells.get(ColumnPart(name))
        if cells is None:
            cells = number_cells(sample.frame[name], column_type, sample.units, limit)
        if isinstance(cells, NumberCells) and cells.filled > 1:
            largest = max(abs(float(cells.lows[0])), abs(float(cells.highs[-1])))
            ticks = pl.Series([each.ticks for each in codec.sentinels(name)], dtype=pl.Int64)
            is_exact = not ticks.len() or is_exact_as_floats(
                ticks.cast(column_type.dtype), column_type
            )
            if largest < 2**50 * (cells.step or 1) and is_exact:
                yield name, cells


def _sentinels(numbers: Floats, units: Units) -> tuple[float, ...]:
    present = ~np.isnan(numbers)
    is_sentinel, _ = sentinel_rows(numbers[present], units[present])
    return tuple(np.unique(numbers[present][is_sentinel]).tolist())


def _longest_remainder(parts: list[Any], column: NumberCells, blur: float) -> float:
    """The entropy below which a remainder does better than the column's own parts."""
    whole = sum(value_nats(cells, column) for cells in parts)
    within_cells = whole - sum(entropy(cells.totals) for cells in parts)
    return min(whole - _LEAST_GAIN, within_cells + blur)


def _roundings(
    fitted: Mapping[str, float], own: Mapping[str, NumberCells], column: str
) -> list[dict[str, float]]:
    """Coefficients as signs, whole numbers, whole steps a step, and as they were fitted."""
    ratios = {name: own[column].step / (own[name].step or 1) or 1 for name in fitted}
    options: list[dict[str, float]] = []
    for option in (
        {name: float(np.sign(round(c))) for name, c in fitted.items()},
        {name: float(round(c)) for name, c in fitted.items()},
        {name: round(c / ratios[name]) * ratios[name] for name, c in fitted.items()},
        {name: float(f"{c:.4g}") for name, c in fitted.items()},
    ):
        terms = {name: c for name, c in option.items() if c}
        if terms and terms not in options:
            options.append(terms)
    return options


def _sum(
    name: str, terms: Mapping[str, float], cells: NumberCells, sentinels: pl.Series, types: Types
) -> Equation:
    ordinary = ~np.isin(cells.lows, to_numbers(sentinels))
    low, high = float(cells.lows[ordinary][0]), float(cells.highs[ordinary][-1])
    return Equation(
        column=name,
        inputs=tuple(terms),
        rule=linear_rule(name, terms, 0, types),
        step=float(cells.step),
        origin=round(low % cells.step, 9) % cells.step if cells.step else 0.0,
        low=low,
        high=high,
        sentinels={name: stored_values(sentinels)},
        nulls_as_zero=True,
    )


def _keeps_spikes(
    each: Equation,
    left: NumberCells,
    remainder: pl.Series,
    own: NumberCells,
    search: StructureSearch,
) -> bool:
    """Whether the column's large spikes survive drawing the remainder anew within its cells."""
    frame, rng = search.cells.open.frame, search.rng
    drawn = frame.with_columns(
        left.decode(left.encode(remainder), type_of(remainder.dtype), rng).alias(each.column)
    )
    numbers = to_numbers(frame[each.column])
    redrawn = to_numbers(each.backward(drawn, search.types, rng)[each.column])
    large = (own.lows == own.highs) & (own.mass > _MAX_LOST_SPIKES * own.mass.sum())
    kept = np.isclose(redrawn, numbers, rtol=1e-12, atol=each.step / 2)
    lost = np.isin(numbers, own.lows[large]) & ~kept
    return bool(lost.sum() <= _MAX_LOST_SPIKES * own.mass.sum())


def _sparse_fit(terms: Floats, target: Floats) -> dict[int, float]:
    """A few coefficients by row of `terms`, or none if they explain too little. NaN is missing."""
    present = ~np.isnan(target)
    table = np.vstack([terms[:, present], target[present]])
    if not len(terms) or present.sum() < _FEWEST_ROWS:
        return {}
    missing = np.isnan(table)
    sizes = np.array([magnitude(row) for row in np.nan_to_num(table)])
    table /= sizes[:, None]
    means = np.nansum(table, axis=1) / np.maximum((~missing).sum(axis=1), 1)
    table = np.where(missing, 0, table - means[:, None])
    spreads = table.std(axis=1)
    table /= np.where(spreads > 0, spreads, 1)[:, None]

    # Least trimmed squares (Rousseeuw 1984): refit to the rows that the last fit suited best.
    kept = np.ones(table.shape[1], bool)
    for attempt in range(_TRIMMINGS):
        covariance = np.cov(table[:, kept])
        chosen = _forward(covariance, min(_MAX_TERMS, kept.sum() // _ROWS_A_TERM))
        slopes = np.linalg.solve(covariance[np.ix_(chosen, chosen)], covariance[chosen, -1])
        errors = table[-1] - slopes @ table[chosen]
        errors = np.abs(errors - errors[kept].mean())
        typical = np.quantile(errors, _KEPT)
        if not chosen or typical > _LOOSEST * (1 if attempt else 2):
            return {}
        kept = errors <= typical + 1e-9
    spreads *= sizes
    with np.errstate(over="ignore"):
        coefficients = slopes * spreads[-1] / spreads[chosen]
    if not np.isfinite(coefficients).all():
        return {}
    matters = np.abs(slopes) > max(typical / 2, 1e-9)
    return {i: float(c) for i, c, keep in zip(chosen, coefficients, matters, strict=True) if keep}


def _forward(covariance: Floats, most: int) -> list[int]:
    """Terms for the last variable, picked greedily: the fewest that do nearly as well as `most`."""
    left = covariance.copy()
    chosen, variances = [], [left[-1, -1]]
    for _ in range(most):
        own = left.diagonal()[:-1]
        gains = np.where(own > 1e-12, left[:-1, -1] ** 2 / np.maximum(own, 1e-12), 0)
        if gains.max() < 1e-15:
            break
        best = int(gains.argmax())
        left = left - np.outer(left[best], left[best] / left[best, best])
        chosen.append(best)
        variances.append(left[-1, -1])
    return chosen[: int(np.argmax(np.array(variances) <= 1.3 * max(variances[-1], 0) + 1e-15))]
