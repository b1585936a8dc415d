"""A table as it would be in another scenario: a column's level moved, or a level's share."""

from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.data.types import SECONDS_PER_DAY, to_numbers, type_of
from synthgate.uncertainty.resampling import in_proportion


def shift_column(
    frame: pl.DataFrame, column: str, amount: float, rng: np.random.Generator
) -> pl.DataFrame:
    """The frame with `amount` added to an ordered column.

    Whole numbers and dates are rounded at random, so that their mean moves by just that much.
    """
    values = frame[column]
    stored, numbers = type_of(values.dtype), to_numbers(values) + amount
    if stored.step:
        numbers = np.floor(numbers / stored.step + rng.random(len(numbers))) * stored.step
    if stored.kind == "integer":
        # A narrow or unsigned type may not hold the new values.
        stored = replace(stored, storage="Int128" if values.dtype == pl.UInt64 else "Int64")
    elif stored.kind == "time":
        numbers %= SECONDS_PER_DAY
    return frame.with_columns(stored.from_numbers(numbers, column))


def shift_share(frame: pl.DataFrame, column: str, level: str, change: float) -> pl.DataFrame | None:
    """The frame with `change` added to a level's share; None if all rows or none have the level."""
    has_level = frame[column].cast(pl.String).eq_missing(level).to_numpy()
    share = float(has_level.mean())
    if share in (0, 1):
        return None
    target = min(max(share + change, 0.0), 1.0)
    grouped = np.argsort(has_level, kind="stable")
    weights = np.where(has_level[grouped], target / share, (1 - target) / (1 - share))
    return frame[np.sort(grouped[in_proportion(weights, 0.5)])]
