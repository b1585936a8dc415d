"""Two tables ready to compare: their rows reach metrics as tallies or as a bounded sample."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.binning import LEVELS, Binning, Bins, binning_of
from synthgate.data.source import Source
from synthgate.data.types import ColumnType, Floats, to_numbers
from synthgate.errors import InputError
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.request import Request

BATCH, WEIGHT = "\0batch", "\0weight"
"""Columns that travel with the rows. Rows without the second are unweighted."""

_SAMPLE_CELLS = 10_000_000
_FEWEST_SAMPLE_ROWS = 50_000
_SYNTHETIC_VOTES = 4
"""Synthetic rows per real row, at most, in the choice of levels."""

Tallier = Callable[[pl.DataFrame, BatchedRows], list[BatchSums]]
"""Tallies of one partition, from its frame and from its rows' batches and weights."""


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
        return self.frame.height if self.source is None else self.source.summarise(len)

    def tallies(self, tallier: Tallier) -> list[BatchSums]:
        """One pass over all the rows."""
        if self.source is None:
            return tallier(self.frame, self.rows)
        return self.source.summarise(partial(_tallied, tallier, self.most_n_eff), _added)

    def described(
        self, chosen: BatchedRows, describe: Callable[[pl.DataFrame], Floats]
    ) -> BatchedRows:
        """Some of `rows`, holding their descriptions in place of their places."""
        return chosen.holding(describe(self.frame[chosen.values.astype(np.intp)]))

    def mapped(self, transform: Callable[[pl.DataFrame], pl.DataFrame]) -> "Side":
        source = self.source and self.source.map(lambda frame, _: transform(frame))
        return replace(self, frame=transform(self.frame), source=source)

    def cached(self) -> "Side":
        return replace(self, source=self.source and self.source.cached())

    def within(self, name: str, binning: Binning, cell: int, rng: np.random.Generator) -> "Side":
        side = self.mapped(partial(_in_cell, name, binning, cell))
        if side.source is None:
            return side
        return replace(side, frame=side.source.sample(sample_size(side.source), rng))


@dataclass(frozen=True)
class Tables:
    real: Side
    syn: Side
    types: Mapping[str, ColumnType]
    """The columns that are compared."""
    request: Request
    details: dict[str, Any]
    holdout: Side | None = None
    has_pairs: bool = True

    def binning(self, name: str, bins: int, levels: int) -> Binning:
        """Quantile bins of the real column, or the commonest levels of both tables together.

        Among many rare levels, the real table's commonest are those that it happens to have too
        often, and a faithful table would seem to lack them.
        """
        values, weights = self.real.frame[name], self.real.rows.weights
        if self.types[name].is_ordered:
            return binning_of(values, bins, weights=weights)
        voters = self.syn.rows.at_most(_SYNTHETIC_VOTES * len(values), self.request.rng("levels"))
        others = self.syn.frame[name][voters.values.astype(np.intp)]
        both = pl.concat([values.cast(pl.String), others.cast(pl.String)])
        if weights is not None or voters.weights is not None:
            weights = np.concatenate([r.shares * len(r) for r in (self.real.rows, voters)])
        return binning_of(both, levels=levels, weights=weights)

    @cached_property
    def binnings(self) -> dict[str, Binning]:
        """Each column's declared bins, or else its quantile bins or commonest levels."""
        return {name: self._binning(name) for name in self.types}

    @cached_property
    def fenced_binnings(self) -> dict[str, Binning]:
        """The same, but values that the real column never takes do not pass for its own."""
        return {
            name: binning.fenced(self.real.frame[name])
            if isinstance(binning, Bins) and self.request.spec.column(name).bins is None
            else binning
            for name, binning in self.binnings.items()
        }

    def cell_tallies(
        self, binnings: Mapping[str, Binning]
    ) -> dict[str, tuple[BatchSums, BatchSums]]:
        real, syn = (
            side.tallies(partial(_cell_tallies, binnings)) for side in (self.real, self.syn)
        )
        return dict(zip(binnings, zip(real, syn, strict=True), strict=True))

    def strata(self) -> Iterator[tuple[dict[str, str], "Tables"]]:
        """Each cell of each declared stratum column in which there are real rows."""
        for name in self.request.spec.evaluation.strata:
            binning, rng = self.fenced_binnings[name], self.request.rng("strata", name)
            labels = binning.labels(self.types[name])
            (tally,) = self.real.tallies(partial(_cell_tallies, {name: binning}))
            for cell in np.flatnonzero(tally.sums.sum(axis=(0, 1))).tolist():
                within = replace(
                    self,
                    real=self.real.within(name, binning, cell, rng),
                    syn=self.syn.within(name, binning, cell, rng),
                    holdout=self.holdout and self.holdout.within(name, binning, cell, rng),
                )
                yield {"column": name, "level": labels[cell]}, within

    def _binning(self, name: str) -> Binning:
        spec, column = self.request.spec, self.types[name]
        declared = spec.column(name).bins
        if declared is None:
            return self.binning(name, spec.evaluation.bins, LEVELS)
        if column.dtype.is_temporal():
            values = pl.Series(declared, strict=False).cast(column.dtype, strict=False)
        else:
            values = pl.Series([str(cut) for cut in declared]).cast(pl.Float64, strict=False)
        if not column.is_ordered or values.has_nulls():
            raise InputError(
                f"The bins of column {name!r} cannot cut its {column.kind} values; "
                "declare bins for numbers, dates or times, in the column's own type."
            )
        return Bins(tuple(np.unique(to_numbers(values)).tolist()))


def _rows_of(frame: pl.DataFrame, most_n_eff: float) -> BatchedRows:
    weights = frame[WEIGHT].to_numpy() if WEIGHT in frame.columns else None
    places = np.arange(frame.height, dtype=np.float64)
    return BatchedRows(places, frame[BATCH].to_numpy(), weights, most_n_eff)


def _tallied(tallier: Tallier, most_n_eff: float, frame: pl.DataFrame) -> list[BatchSums]:
    return tallier(frame, _rows_of(frame, most_n_eff))


def _added(left: list[BatchSums], right: list[BatchSums]) -> list[BatchSums]:
    return [one + other for one, other in zip(left, right, strict=True)]


def _cell_tallies(
    binnings: Mapping[str, Binning], frame: pl.DataFrame, rows: BatchedRows
) -> list[BatchSums]:
    return [
        BatchSums.of_cells(binning.codes(frame[name]), binning.size, rows)
        for name, binning in binnings.items()
    ]


def _in_cell(name: str, binning: Binning, cell: int, frame: pl.DataFrame) -> pl.DataFrame:
    return frame.filter(binning.codes(frame[name]) == cell)
