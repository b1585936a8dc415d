"""Coverage by count (S402-5): the share of a column's real levels that the synthetic rows have.

Privacy noise hides whether a level has one row or none. So a level of n rows weighs min(n, τ),
where τ is 1 without noise. With K the weight of the levels reached and M that of the others, the
coverage is K / max(K + M, F), which one row moves by at most 1/F. The floor F can only lower it.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.column_names import given_name
from synthgate.data.binning import POOLED
from synthgate.data.target import Target
from synthgate.data.types import Floats, is_ordered, to_numbers
from synthgate.privacy.curator import Curator, merge_key_counts
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import FIXED, Component, Estimate

# Round numbers. F is this many σ, for an interval of ±0.05, and this share of the expected K.
_FLOOR_SIGMAS, _FLOOR_SHARE = 40, 0.8
_NAMING, _FINENESS, _FEW_VALUES = 0.2, 100, 20


@dataclass(frozen=True)
class _Column:
    name: str
    reached: pl.Series
    full_weight: float
    """τ"""

    def missed(self, counts: pl.DataFrame, floor: float) -> float:
        weights = np.minimum(counts["count"].to_numpy(), self.full_weight)
        reached = counts["key"].is_in(self.reached.implode(), nulls_equal=True).to_numpy()
        return 1 - float(weights @ reached) / max(float(weights.sum()), floor)


def coverage_by_count(
    real: Curator, synthetic: pl.DataFrame, rows: float, single: Collection[str] = ()
) -> Estimate | None:
    """The worst column with levels or few values, if there is one. It spends what `real` has left.

    `rows` is the noisy number of real rows. The synthetic table stored `single` in 32 bits.
    """
    rho, floor, rows = real.rho_left, 1.0, max(rows, 1.0)
    if real.is_private:
        floor = min(_FLOOR_SIGMAS * real.sigma(1, (1 - _NAMING) * rho), _FLOOR_SHARE * rows)
    columns = []
    for values in synthetic:
        if not is_ordered(values):
            counts = _counts(values, pl.String()).filter(pl.col("key").ne_missing(POOLED))
        elif values.n_unique() <= _FEW_VALUES:
            counts = _counts(values, pl.Float32() if values.name in single else pl.Float64())
        else:
            continue
        expected = counts["count"].to_numpy() * (rows / len(values))
        weight = _full_weight(expected, floor / _FLOOR_SHARE) if real.is_private else 1.0
        columns.append(_Column(values.name, counts["key"], weight))
    if not columns:
        return None
    scale, sensitivity = _FINENESS * floor, _FINENESS + 1  # One more covers the rounding.
    scores = real.tabulate(partial(_all_counts, columns), _merged).map(
        lambda tables: [scale * c.missed(t, floor) for c, t in zip(columns, tables, strict=True)]
    )
    noisy = real.measure(
        scores, max, sensitivity=sensitivity, rho=(1 - _NAMING) * rho, purpose="gate: covg_count"
    )
    purpose = "gate: which part is worst in covg_count"
    place = real.select(scores, list, sensitivity=sensitivity, rho=_NAMING * rho, purpose=purpose)
    raw, u = 1 - float(noisy.values) / scale, noisy.sigma / scale
    budget = replace(FIXED, sampling=Component.absent("it counts the levels of the rows given"))
    details: dict[str, object] = {"support": "levels, few values and null, by count"}
    if real.is_private:
        budget = replace(budget, dp=Component("analytic", u, {"mechanism": "discrete_gaussian"}))
        weights = {given_name(each.name): each.full_weight for each in columns}
        details["full_weight_rows"] = weights
        details["note"] = (
            "With privacy noise, a rare level counts in proportion to its rows. Any level of "
            f"{math.ceil(max(weights.values())):,} rows counts in full."
        )
    low, high = (raw + sign * coverage_factor() * u for sign in (-1, 1))
    target = Target((columns[place].name,))
    return Estimate.between(
        low, high, raw=raw, err_budget=budget, domain=(0.0, 1.0), details=details, target=target
    )


def _full_weight(counts: Floats, total: float) -> float:
    """The τ at which Σ min(count, τ) = total, or `total` if there are too few rows."""
    # The two may be equal but for rounding, which follows the order of the counts.
    if counts.sum() <= total * (1 + 1e-9):
        return max(total, 1.0)
    rising = np.r_[0.0, np.sort(counts)]
    sums = rising.cumsum() + rising * np.arange(len(counts), -1, -1)
    return max(float(np.interp(total, sums, rising)), 1.0)


def _counts(values: pl.Series, dtype: pl.DataType) -> pl.DataFrame:
    keys = values if dtype == pl.String else pl.Series(to_numbers(values), nan_to_null=True)
    return keys.cast(dtype).alias("key").value_counts()


def _all_counts(columns: list[_Column], frame: pl.DataFrame) -> list[pl.DataFrame]:
    return [_counts(frame[each.name], each.reached.dtype) for each in columns]


def _merged(first: list[pl.DataFrame], second: list[pl.DataFrame]) -> list[pl.DataFrame]:
    return list(map(merge_key_counts, first, second))
