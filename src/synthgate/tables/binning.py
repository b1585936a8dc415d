"""Cells on which a column is compared: quantile bins, or the commonest levels and the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.tables.types import is_ordered, to_numbers

Codes = NDArray[np.intp]

POOLED = "(other)"
"""The level that a generator writes in place of levels too rare to publish."""


@dataclass(frozen=True)
class Bins:
    """Cell 0 is null; cell i + 1 is cuts[i - 1] < x <= cuts[i], open at both far ends."""

    cuts: tuple[float, ...]

    @property
    def size(self) -> int:
        return len(self.cuts) + 2

    def codes(self, values: pl.Series) -> Codes:
        numbers = to_numbers(values)
        return np.where(np.isnan(numbers), 0, np.searchsorted(self.cuts, numbers) + 1)


@dataclass(frozen=True)
class Levels:
    """Cell 0 is null; cell i + 1 is levels[i]; the last cell is every other level."""

    levels: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.levels) + 2

    def codes(self, values: pl.Series) -> Codes:
        text = values.cast(pl.String)
        known = text.cast(pl.Enum(self.levels), strict=False).to_physical().cast(pl.Int64) + 1
        codes = known.fill_null(self.size - 1).to_numpy()
        return np.where(text.is_null().to_numpy(), 0, codes)


Binning = Bins | Levels


def binning_of(values: pl.Series, bins: int = 20, levels: int = 50) -> Binning:
    """At most `bins` quantile bins of an ordered column, or else its `levels` commonest levels."""
    if is_ordered(values):
        numbers = to_numbers(values)
        numbers = numbers[np.isfinite(numbers)]
        if not numbers.size:
            return Bins(())
        cuts = np.quantile(numbers, np.arange(1, bins) / bins, method="inverted_cdf")
        return Bins(tuple(np.unique(cuts).tolist()))
    return Levels(tuple(commonest_levels(values)[:levels]))


def commonest_levels(values: pl.Series) -> Sequence[str]:
    """Levels as text by falling count, ties by name, without null and the pooled level."""
    text = values.cast(pl.String).drop_nulls().alias("level")
    counts = text.filter(text != POOLED).value_counts()
    return counts.sort(["count", "level"], descending=[True, False])["level"].to_list()
