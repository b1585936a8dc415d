"""Two tables ready to compare: their rows reach metrics as sums or as a bounded sample."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.binning import Binning
from synthgate.data.source import Source
from synthgate.data.target import Stratum
from synthgate.data.types import ColumnType, Floats
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.reference import Reference
from synthgate.metrics.request import Request

BATCH, WEIGHT = "\0batch", "\0weight"
"""Columns that travel with the rows. Rows without the second are unweighted."""

_SAMPLE_CELLS = 10_000_000
_FEWEST_SAMPLE_ROWS = 50_000

Summary = Callable[[pl.DataFrame, BatchedRows], list[BatchSums]]
"""The sums of one partition, from its frame and from its rows' batches and weights."""


def sample_size(source: Source) -> int:
    return max(_SAMPLE_CELLS // len(source.types), _FEWEST_SAMPLE_ROWS)


@dataclass(frozen=True)
class Side:
    frame: pl.DataFrame
    """All the rows, or a uniform sample of them if they are many."""
    source: Source | None = None
    """All the rows, where the frame is only a sample."""
    most_n_eff: float = math.inf

    @cached_property
    def rows(self) -> BatchedRows:
        """The frame's rows, whose values are their places in it."""
        return _rows_of(self.frame, self.most_n_eff)

    @cached_property
    def height(self) -> int:
        return self.frame.height if self.source is None else self.source.count()

    def sums(self, summary: Summary) -> list[BatchSums]:
        """One pass over all the rows."""
        if self.source is None:
            return summary(self.frame, self.rows)
        return self.source.summarise(partial(_summed, summary, self.most_n_eff), _added)

    def described(
        self, chosen: BatchedRows, describe: Callable[[pl.DataFrame], Floats]
    ) -> BatchedRows:
        """Some of `rows`, holding their descriptions in place of their places."""
        return chosen.holding(describe(self.frame[chosen.values.astype(np.intp)]))

    def mapped(self, transform: Callable[[pl.DataFrame], pl.DataFrame]) -> "Side":
        source = self.source and self.source.map(lambda frame, _: transform(frame))
        return replace(self, frame=transform(self.frame), source=source)

    def at_most(self, rows: int, rng: np.random.Generator) -> "Side":
        chosen = self.rows.at_most(rows, rng).values.astype(np.intp)
        return Side(self.frame[chosen], None, self.most_n_eff)

    def cached(self) -> "Side":
        return replace(self, source=self.source and self.source.cached())

    def gathered(self) -> "Side":
        """With all the rows in its frame, if they are in memory anyway."""
        if self.source is None or not self.source.is_held:
            return self
        return Side(self.source.collect().rechunk(), None, self.most_n_eff)

    def within(self, name: str, binning: Binning, cell: int, rng: np.random.Generator) -> "Side":
        side = self.mapped(partial(_in_cell, name, binning, cell))
        if side.source is None:
            return side
        return replace(side, frame=side.source.sample(sample_size(side.source), rng))


@dataclass(frozen=True)
class Comparison:
    real: Side
    syn: Side
    types: Mapping[str, ColumnType]
    """The columns that are compared."""
    request: Request
    details: dict[str, Any]
    holdout: Side | None = None
    has_pairs: bool = True

    @cached_property
    def reference(self) -> Reference:
        real, syn = (side.frame.select(list(self.types)) for side in (self.real, self.syn))
        return Reference(syn, self.request, real, (self.real.rows.weights, self.syn.rows.weights))

    def strata(self) -> Iterator[tuple[Stratum, "Comparison"]]:
        """Each cell of each declared stratum column with real rows, and the other columns there."""
        for name in self.request.spec.evaluation.strata:
            binning, rng = self.reference.fenced_binnings[name], self.request.rng("strata", name)
            labels = binning.labels(self.types[name])
            (counts,) = self.real.sums(partial(_cell_sums, name, binning))
            for cell in np.flatnonzero(counts.sums.sum(axis=(0, 1))).tolist():
                within = replace(
                    self,
                    real=self.real.within(name, binning, cell, rng),
                    syn=self.syn.within(name, binning, cell, rng),
                    holdout=self.holdout and self.holdout.within(name, binning, cell, rng),
                )
                if name != self.request.spec.evaluation.target:
                    others = {other: kind for other, kind in self.types.items() if other != name}
                    within = replace(within, types=others or self.types)
                yield Stratum(name, labels[cell]), within


def _rows_of(frame: pl.DataFrame, most_n_eff: float) -> BatchedRows:
    weights = frame[WEIGHT].to_numpy() if WEIGHT in frame.columns else None
    places = np.arange(frame.height, dtype=np.float64)
    return BatchedRows(places, frame[BATCH].to_numpy(), weights, most_n_eff)


def _summed(summary: Summary, most_n_eff: float, frame: pl.DataFrame) -> list[BatchSums]:
    return summary(frame, _rows_of(frame, most_n_eff))


def _added(left: list[BatchSums], right: list[BatchSums]) -> list[BatchSums]:
    return [one + other for one, other in zip(left, right, strict=True)]


def _cell_sums(
    name: str, cells: Binning, frame: pl.DataFrame, rows: BatchedRows
) -> list[BatchSums]:
    return [BatchSums.of_cells(cells.codes(frame[name]), cells.size, rows)]


def _in_cell(name: str, binning: Binning, cell: int, frame: pl.DataFrame) -> pl.DataFrame:
    return frame.filter(binning.codes(frame[name]) == cell)
