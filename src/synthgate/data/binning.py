"""Cells on which columns are compared: quantile bins, or the commonest levels and the rest."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.labels import bin_labels
from synthgate.data.searching import search_sorted
from synthgate.data.types import ColumnType, Floats, is_ordered, to_numbers

Codes = NDArray[np.intp]

POOLED = "(other)"
"""The level that a generator writes in place of levels too rare to publish."""

LEVELS = 50
"""How many levels of a text column get cells of their own, unless more or fewer are asked for."""

_NULL = "(null)"
# Below this many cuts, comparing every value with each cut beats a binary search per value.
_FEW_CUTS = 32
_ROWS_PER_DISCRETE_VALUE = 10
# Among n uniform rows in a bin, such a gap has the chance n / 2ⁿ⁻¹.
_ROWS_TO_SEE_A_GAP = 20


@dataclass(frozen=True)
class Bins:
    """Cell 0 is null; cell i + 1 is cuts[i - 1] < x <= cuts[i], open at both far ends."""

    cuts: tuple[float, ...]

    @property
    def size(self) -> int:
        return len(self.cuts) + 2

    def codes(self, values: pl.Series) -> Codes:
        numbers = to_numbers(values)
        present = ~np.isnan(numbers)
        if len(self.cuts) > _FEW_CUTS:
            return (search_sorted(self.cuts, numbers) + 1) * present
        codes = present.view(np.uint8)
        for cut in self.cuts:
            codes += (numbers > cut).view(np.uint8)
        return codes.astype(np.intp)

    def fenced(self, values: pl.Series) -> "Bins":
        """These bins, with cells of their own for where `values` plainly never go.

        That is beyond their range and, if they are discrete, between neighbouring values.
        """
        numbers = to_numbers(values)
        distinct = np.unique(numbers[np.isfinite(numbers)])
        if not distinct.size:
            return self
        lowest = distinct[:1]
        if len(numbers) - values.null_count() >= _ROWS_PER_DISCRETE_VALUE * len(distinct):
            _, first, count = np.unique(
                np.searchsorted(self.cuts, distinct), return_index=True, return_counts=True
            )
            lowest = np.append(lowest, distinct[first[count == 1]])
        return Bins(tuple(sorted({*map(_just_below, lowest), *self.cuts, float(distinct[-1])})))

    def with_gaps(self, values: pl.Series) -> "Bins":
        """These bins, with a cell for each gap in `values` that takes over half of a full bin."""
        numbers = to_numbers(values)
        points, cuts = np.unique(numbers[np.isfinite(numbers)]), np.array(self.cuts)
        if values.count() < _ROWS_TO_SEE_A_GAP * len(cuts):
            return self
        bins = np.searchsorted(cuts, points[1:]).clip(1, len(cuts) - 1)
        is_wide = np.diff(points / 2) > (cuts[bins] / 2 - cuts[bins - 1] / 2) / 2
        ends = [*points[:-1][is_wide].tolist(), *map(_just_below, points[1:][is_wide])]
        return Bins(tuple(sorted({*self.cuts, *ends})))

    def labels(self, column: ColumnType, single: Collection[int] = ()) -> list[str]:
        """`single` are the places of the cuts whose bins are known to hold no other value."""
        return [_NULL, *(bin_labels(self.cuts, column, single) if self.cuts else ["any value"])]


@dataclass(frozen=True)
class Levels:
    """Cell 0 is null; cell i + 1 is levels[i]; the last cell is every other level."""

    levels: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.levels) + 2

    def codes(self, values: pl.Series) -> Codes:
        text = values.cast(pl.String)
        known = text.cast(self._dtype, strict=False).to_physical().cast(pl.Int64)
        codes = (known.fill_null(self.size - 2) if known.has_nulls() else known).to_numpy() + 1
        return codes * text.is_not_null().to_numpy() if text.has_nulls() else codes

    @cached_property
    def _dtype(self) -> pl.Enum:
        return pl.Enum(self.levels)

    def labels(self, column: ColumnType) -> list[str]:
        return [_NULL, *self.levels, POOLED]


Binning = Bins | Levels


def binning_of(
    values: pl.Series, bins: int = 20, levels: int = LEVELS, weights: Floats | None = None
) -> Binning:
    """At most `bins` quantile bins of an ordered column, or else its `levels` commonest levels.

    With fewer distinct values than `bins`, each has its own bin.
    """
    if not is_ordered(values):
        return Levels(tuple(commonest_levels(values, weights)[:levels]))
    numbers = to_numbers(values)
    finite = np.isfinite(numbers)
    if not finite.any():
        return Bins(())
    distinct, counts = np.unique(numbers[finite], return_counts=True)
    cuts = distinct
    if len(distinct) >= bins:
        if weights is not None:
            counts = np.bincount(np.searchsorted(distinct, numbers[finite]), weights[finite])
        below = np.cumsum(counts)
        cuts = np.unique(distinct[np.searchsorted(below, below[-1] * np.arange(1, bins) / bins)])
    # A first bin that holds one value, such as a constant, would hide every smaller value.
    floor = [_just_below(cuts[0])] if cuts[0] == distinct[0] else []
    return Bins((*floor, *cuts.tolist()))


def commonest_levels(values: pl.Series, weights: Floats | None = None) -> Sequence[str]:
    """Levels as text by falling count, ties by name, without null and the pooled level."""
    text = values.alias("level").cast(pl.String)
    if weights is None:
        counts = text.value_counts()
    else:
        counts = pl.DataFrame({"level": text, "count": weights}).group_by("level").sum()
    counts = counts.filter(counts["level"] != POOLED)
    return counts.sort(["count", "level"], descending=[True, False])["level"].to_list()


def _just_below(number: float) -> float:
    return float(np.nextafter(number, -np.inf))
