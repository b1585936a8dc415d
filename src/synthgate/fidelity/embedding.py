"""A table's rows as vectors, for the metrics that compare whole rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from synthgate.tables.binning import LEVELS, Levels, commonest_levels
from synthgate.tables.types import Floats, is_ordered, to_numbers

CLIP = 5.0
DESCRIPTION = (
    f"ordered columns standardised and clipped at {CLIP:g} SD; "
    f"indicators of null, of the {LEVELS} commonest levels and of the rest"
)


@dataclass(frozen=True)
class _Standardised:
    mean: float
    spread: float

    size = 2

    @classmethod
    def of(cls, values: pl.Series) -> "_Standardised":
        numbers = to_numbers(values)
        numbers = numbers[np.isfinite(numbers)]
        if not numbers.size:
            return cls(0.0, 0.0)
        offsets = numbers - numbers[0]
        return cls(float(numbers[0] + offsets.mean()), float(offsets.std()))

    def coordinates(self, values: pl.Series) -> Floats:
        offsets = to_numbers(values) - self.mean
        # Any departure from a constant is as far as a value can be.
        scores = offsets / self.spread if self.spread else np.sign(offsets) * CLIP
        return np.column_stack([np.nan_to_num(scores.clip(-CLIP, CLIP)), np.isnan(offsets)])


@dataclass(frozen=True)
class Embedding:
    """Fitted on one table, it maps each row of any table with those columns on its own."""

    columns: dict[str, _Standardised | Levels]

    @classmethod
    def of(cls, frame: pl.DataFrame, names: Iterable[str] | None = None) -> "Embedding":
        return cls(
            {
                values.name: _Standardised.of(values)
                if is_ordered(values)
                else Levels(tuple(commonest_levels(values)[:LEVELS]))
                for values in map(frame.get_column, frame.columns if names is None else names)
            }
        )

    @property
    def dimensions(self) -> int:
        return sum(column.size for column in self.columns.values())

    def vectors(self, frame: pl.DataFrame) -> Floats:
        vectors, start = np.zeros((frame.height, self.dimensions)), 0
        for name, column in self.columns.items():
            values = frame.get_column(name)
            if isinstance(column, Levels):
                vectors[np.arange(frame.height), start + column.codes(values)] = 1
            else:
                vectors[:, start : start + column.size] = column.coordinates(values)
            start += column.size
        return vectors
