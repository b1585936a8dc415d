"""What discovery hands to a generator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from synthgate.codec.cells import Cells
from synthgate.codec.parts import ColumnPart
from synthgate.codec.table import Codec
from synthgate.discovery.cells.exact.sample import OpenSample
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.noisy.searches import NoisyCells

IsOff = Callable[[ColumnPart, Cells], bool]
"""Whether the spec turns off a finding of these cells, so that plain bins must do."""


def never_off(_part: ColumnPart, _cells: Cells) -> bool:
    return False


@dataclass(frozen=True)
class DiscoveredCells:
    codec: Codec
    """Its masses are numbers of rows."""
    sample: OpenSample | SealedSample
    """The rows to learn from: open only if the curator adds no noise."""
    pooled: Mapping[str, float]
    """For each column with levels too rare to publish, the share of rows that they hold."""
    hidden: Mapping[str, float] = field(default_factory=dict)
    """For each column, the largest share of rows whose values the noise may have hidden."""
    noisy: Mapping[ColumnPart, NoisyCells] = field(default_factory=dict)
    """The counts that were paid for, with their variances."""

    @property
    def open(self) -> OpenSample:
        if not isinstance(self.sample, OpenSample):
            raise AssertionError("a private run asked for its rows")
        return self.sample

    @property
    def sealed(self) -> SealedSample:
        if not isinstance(self.sample, SealedSample):
            raise AssertionError("a run without noise has no noisy counts")
        return self.sample

    def independent(self, rows: int, rng: np.random.Generator) -> pl.DataFrame:
        """Rows with each column's own distribution, and no ties: as public as the cells."""
        if isinstance(self.sample, OpenSample):
            total = self.sample.frame.height
            nulls = {part: total - cells.mass.sum() for part, cells in self.codec.cells.items()}
        else:
            nulls = {part: each.tally.counts[-1] for part, each in self.noisy.items()}
        return self.codec.independent(rows, rng, {p: max(n, 0.0) for p, n in nulls.items()})
