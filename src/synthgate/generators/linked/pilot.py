"""Synthetic parents, which say at no cost how many rows a person has."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from synthgate.data.schema import Column, Domain
from synthgate.data.types import ColumnType, Indices

# Round numbers, not tuned.
_WHOLE_UNITS, _PLENTY, _AFFORDABLE = 0.75, 12_000, 0.85
_FEWEST_PILOT_UNITS = 20
PILOT_UNITS = 20_000


def count_column() -> Column:
    """For the number of a row's children."""
    return Column(ColumnType("integer", "Int64"), "data", Domain(nullable=False))


def bound_of(rows: Indices, affordable: float, scale: float = 1.0) -> int:
    """How many rows of a unit are read, where units have so many and each stands for `scale`.

    Most have no more. One row a unit has the least noise, but leans toward the units that have few.
    So the signal may fall to the share `affordable` of what that would give, or to a plenty.
    """
    sizes, units = np.unique(rows[rows > 0], return_counts=True)
    if not sizes.size:
        return 1
    bounds = np.arange(1, int(np.quantile(rows[rows > 0], _WHOLE_UNITS, method="higher")) + 1)
    signals = np.array([np.minimum(sizes / each, 1) @ units for each in bounds]) * scale
    return int(bounds[signals >= min(_PLENTY, affordable * signals[0])].max())


@dataclass(frozen=True)
class Pilot:
    parents: pl.DataFrame
    """The columns that their children depend on."""
    counts: Indices
    units: Indices
    """Each parent's, numbered from 0 and in order."""
    scale: float
    """How many real units one of these stands for."""

    @property
    def rows(self) -> float:
        """About how many real children there are."""
        return float(self.counts.sum()) * self.scale

    @property
    def people(self) -> float:
        """About how many real units have any."""
        return max(np.unique(self.units[self.counts > 0]).size * self.scale, 1.0)

    def at_most(self, rows: int) -> Self:
        """Its first units, with about so many children."""
        totals = np.bincount(self.units, self.counts).cumsum()
        units = max(int(np.searchsorted(totals, rows)) + 1, _FEWEST_PILOT_UNITS)
        if units >= totals.size:
            return self
        kept = int(np.searchsorted(self.units, units))
        scale = self.scale * totals.size / units
        return type(self)(self.parents[:kept], self.counts[:kept], self.units[:kept], scale)

    def discovery_bound(self) -> int:
        rows = np.bincount(self.units, self.counts).astype(np.intp)
        return bound_of(rows, _AFFORDABLE, self.scale)
