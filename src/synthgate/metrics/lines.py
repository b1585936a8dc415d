"""An ordered column's values on the number line, with its sentinels and without."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from synthgate.data.magnitudes import magnitude, mean_and_spread, sentinels_of
from synthgate.data.types import Floats, to_numbers
from synthgate.metrics.batches import BatchedRows


@dataclass(frozen=True, eq=False)
class Line:
    """A column's values, less null and any that are `left_out`."""

    column: str
    left_out: Floats

    @classmethod
    def all_of(cls, column: str, *frames: pl.DataFrame) -> list["Line"]:
        """Sentinels would hide the other values in their spread, so those get a line too."""
        sentinels = sentinels_of(*(to_numbers(frame[column]) for frame in frames))
        return [cls(column, sentinels[:0]), *[cls(column, sentinels)] * bool(sentinels.size)]

    def of(self, frame: pl.DataFrame, rows: BatchedRows) -> BatchedRows:
        line = rows.holding(to_numbers(frame[self.column]))
        is_absent = np.isnan(line.values) | np.isin(line.values, self.left_out)
        return line.take(~is_absent) if is_absent.any() else line


def real_spread(real: BatchedRows, syn: BatchedRows) -> tuple[float, Floats]:
    """The real standard deviation, and each batch's pull on it as a share of itself.

    A constant has none. The synthetic values' root mean square distance from it then stands in,
    so that a share s of other values scores up to √s, in any unit.
    """
    mean, spread = mean_and_spread(real.values, real.shares)
    if not spread:
        offsets = syn.values - mean
        unit = magnitude(offsets)
        return unit * math.sqrt(syn.shares @ (offsets / unit) ** 2) or 1.0, np.zeros(real.batches)
    return spread, real.mass.deviations(real.totals(((real.values - mean) / spread) ** 2)) / 2
