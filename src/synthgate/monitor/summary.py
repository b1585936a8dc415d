"""What the monitor keeps of a group of rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from synthgate.data.types import Floats
from synthgate.monitor.moments import Moments


class WindowSummary(NamedTuple):
    """A mergeable summary. Stacked, each field has a first axis with one entry for each group."""

    rows: Any
    weight: Any
    squared_weight: Any
    counts: Floats
    """The weight in each cell of each column."""
    moves: Floats
    """For each column, Σ w·(cell − the cell of the row before)²."""
    moments: Moments

    def merged(self, other: "WindowSummary") -> "WindowSummary":
        return WindowSummary(
            self.rows + other.rows,
            self.weight + other.weight,
            self.squared_weight + other.squared_weight,
            self.counts + other.counts,
            self.moves + other.moves,
            self.moments.merged(other.moments),
        )

    @property
    def n_eff(self) -> Any:
        return self.weight**2 / (self.squared_weight + (self.squared_weight == 0))

    @classmethod
    def stacked(cls, tallies: Sequence[Sequence[Any]]) -> "WindowSummary":
        *sums, moments = map(np.array, zip(*tallies, strict=True))
        return cls._make([*sums, Moments(*moments.swapaxes(0, 1))])

    def unstacked(self) -> list["WindowSummary"]:
        moments = map(Moments, *self.moments)
        return list(map(WindowSummary, *self[:-1], moments))
