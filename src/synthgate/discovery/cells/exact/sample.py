"""The bounded sample of real rows that a generator without differential privacy learns from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.dataset import UNIT
from synthgate.errors import InputError
from synthgate.privacy.curator import Curator

# Round numbers, not tuned, which bound the time and memory of a fit.
_MAX_ROWS = 300_000
_MAX_VALUES = 20_000_000

Units = NDArray[np.intp]


@dataclass(frozen=True)
class OpenSample:
    frame: pl.DataFrame
    """After discovery, its values are within their declared domains."""
    units: Units
    """Each row's privacy unit, numbered from 0."""

    @classmethod
    def take(cls, curator: Curator, rng: np.random.Generator) -> Self:
        limit = min(_MAX_ROWS, _MAX_VALUES // len(curator.table.columns))
        frame = curator.open().sample(limit, rng)
        if frame.is_empty():
            raise InputError("There are no rows to learn from; give a table with more rows.")
        if UNIT not in frame.columns:
            return cls(frame, np.arange(frame.height))
        # Numbered by first row, since the curator's own numbers may differ from run to run.
        _, first, units = np.unique(frame[UNIT].to_numpy(), return_index=True, return_inverse=True)
        return cls(frame.drop(UNIT), first.argsort().argsort()[units])

    @property
    def effective_rows(self) -> float:
        """Kish's effective size if a unit's rows were all alike, which errs towards fewer."""
        return float(self.units.size**2 / np.square(np.bincount(self.units), dtype=float).sum())


def units_in_groups(groups: NDArray[np.integer], units: Units, size: int) -> NDArray[np.intp]:
    """The number of distinct units in each of `size` groups of rows."""
    if np.bincount(units).max(initial=1) == 1:
        return np.bincount(groups, minlength=size)
    pairs = pl.Series(units * size + groups).unique().to_numpy()
    return np.bincount(pairs % size, minlength=size)


def rows_for_units(units: Units, start: int, wanted: int) -> int | None:
    """Where the shortest run of rows from `start` with so many distinct units ends, if any does."""
    seen: set[int] = set()
    stop = start
    while len(seen) < wanted:
        more = stop + wanted - len(seen)
        if more > units.size:
            return None
        seen.update(units[stop:more].tolist())
        stop = more
    return stop
