"""A table's rows as vectors, for the metrics that compare whole rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from synthgate.data.binning import LEVELS, Levels
from synthgate.data.magnitudes import mean_and_spread, sentinels_of
from synthgate.data.types import Floats, to_numbers
from synthgate.metrics.reference import Reference

CLIP = 5.0
DESCRIPTION = (
    f"ordered columns standardised and clipped at {CLIP:g} SD; "
    f"indicators of null, of sentinels, of the {LEVELS} commonest levels and of the rest"
)


@dataclass(frozen=True)
class _Standardised:
    mean: float
    spread: float
    sentinels: Floats
    """They are flagged as null is, with the other sign, and have no part in the spread."""

    size = 2

    @classmethod
    def of(cls, values: pl.Series) -> "_Standardised":
        numbers = to_numbers(values)
        sentinels = sentinels_of(numbers)
        numbers = numbers[np.isfinite(numbers) & ~np.isin(numbers, sentinels)]
        return cls(*(mean_and_spread(numbers) if numbers.size else (0.0, 0.0)), sentinels)

    def coordinates(self, values: pl.Series) -> Floats:
        numbers = to_numbers(values)
        flags = np.isnan(numbers) * 1.0 - np.isin(numbers, self.sentinels)
        with np.errstate(over="ignore"):
            offsets = np.where(flags, 0.0, numbers - self.mean)
            # Any departure from a constant is as far as a value can be.
            scores = offsets / self.spread if self.spread else np.sign(offsets) * CLIP
        return np.column_stack([scores.clip(-CLIP, CLIP), flags])


@dataclass(frozen=True)
class Embedding:
    """Fitted on one table, it maps each row of any table with those columns on its own."""

    columns: dict[str, _Standardised | Levels]

    @classmethod
    def of(cls, reference: Reference) -> "Embedding":
        return cls(
            {
                name: cells
                if isinstance(cells, Levels)
                else _Standardised.of(reference.frame[name])
                for name, cells in reference.binnings.items()
            }
        )

    @property
    def dimensions(self) -> int:
        return sum(column.size for column in self.columns.values())

    def vectors(self, frame: pl.DataFrame, dtype: type = np.float64) -> Floats:
        return next(self.chunks(frame, max(frame.height, 1), dtype))

    def chunks(self, frame: pl.DataFrame, size: int, dtype: type) -> Iterator[Floats]:
        """The vectors of so many rows at a time."""
        parts = [
            each.codes(frame[name])
            if isinstance(each, Levels)
            else each.coordinates(frame[name]).astype(dtype, copy=False)
            for name, each in self.columns.items()
        ]
        for first in range(0, max(frame.height, 1), size):
            rows = np.arange(min(size, frame.height - first))
            vectors: Floats = np.zeros((rows.size, self.dimensions), dtype)
            start = 0
            for column, part in zip(self.columns.values(), parts, strict=True):
                if isinstance(column, Levels):
                    vectors[rows, start + part[first : first + size]] = 1
                else:
                    vectors[:, start : start + column.size] = part[first : first + size]
                start += column.size
            yield vectors
