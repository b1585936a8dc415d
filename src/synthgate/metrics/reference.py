"""The rows from which a metric takes its cells and scales."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from synthgate.data.binning import LEVELS, Binning, Bins, binning_of
from synthgate.data.types import ColumnType, Floats, is_ordered, to_numbers, type_of
from synthgate.errors import InputError
from synthgate.metrics.batches import BatchedRows
from synthgate.metrics.request import Request
from synthgate.spec import Spec
from synthgate.uncertainty.weights import effective_size

_SYNTHETIC_VOTES = 4
"""Synthetic rows per real row, at most, in the choice of levels."""


@dataclass(frozen=True)
class Reference:
    """They are the real rows where those may be read. Under noise the synthetic ones stand in."""

    synthetic: pl.DataFrame
    """The columns that are compared."""
    request: Request
    real: pl.DataFrame | None = None
    weights: tuple[Floats | None, Floats | None] = (None, None)
    """Of the real rows and of the synthetic ones."""
    rows: float = 1.0
    """How many real rows will be scored. With weights, the sum of the bounded ones."""
    noise: float = 0.0
    """The σ of the privacy noise on a share of those rows."""
    n_eff: float | None = None
    """How many unweighted rows they are worth, if they have weights."""

    @property
    def frame(self) -> pl.DataFrame:
        return self.synthetic if self.real is None else self.real

    @property
    def frame_weights(self) -> Floats | None:
        return self.weights[self.real is None]

    @property
    def synthetic_rows(self) -> float:
        """The effective number."""
        return _size(self.synthetic, self.weights[1])

    @property
    def fewer_rows(self) -> float:
        """The effective size of the smaller table."""
        real = self.n_eff or self.rows if self.real is None else _size(self.real, self.weights[0])
        return min(self.synthetic_rows, real)

    def every(self, most: int) -> tuple[pl.DataFrame, BatchedRows]:
        """Evenly spaced synthetic rows, at most so many, and their weights."""
        step, weights = 1 + self.synthetic.height // most, self.weights[1]
        frame = self.synthetic.gather_every(step)
        return frame, BatchedRows.together(
            frame.height, None if weights is None else weights[::step]
        )

    def binning(self, name: str, bins: int, levels: int) -> Binning:
        """Quantile bins, or the commonest levels.

        Among many rare levels, a sample's commonest are those that it happens to have too often,
        and another sample would seem to lack them. So both tables vote, if they may.
        """
        values, weights, theirs = self.frame[name], self.frame_weights, self.weights[1]
        if self.real is not None and not is_ordered(values):
            others = self.synthetic[name]
            voters = self.request.rng("levels").permutation(len(others))
            voters = voters[: _SYNTHETIC_VOTES * len(values)]
            if weights is not None or theirs is not None:
                theirs = None if theirs is None else theirs[voters]
                weights = np.r_[_votes(weights, len(values)), _votes(theirs, len(voters))]
            values = pl.concat([values.cast(pl.String), others[voters].cast(pl.String)])
        return binning_of(values, bins, levels, weights)

    @cached_property
    def binnings(self) -> dict[str, Binning]:
        """Each column's declared bins, or else its quantile bins or commonest levels."""
        spec = self.request.spec
        return {
            name: declared_bins(name, self.type(name), spec)
            or self.binning(name, spec.evaluation.bins, LEVELS)
            for name in self.frame.columns
        }

    @cached_property
    def fenced_binnings(self) -> dict[str, Binning]:
        """The same, but values that the column never takes do not pass for its own."""
        return {
            name: binning.fenced(self.frame[name])
            if isinstance(binning, Bins) and not self.is_declared(name)
            else binning
            for name, binning in self.binnings.items()
        }

    def is_declared(self, name: str) -> bool:
        return self.request.spec.column(name).bins is not None

    def type(self, name: str) -> ColumnType:
        return type_of(self.frame.schema[name])

    @property
    def cells_rule(self) -> dict[str, str]:
        bins = self.request.spec.evaluation.bins
        return {
            "bins": f"as declared, or {bins} quantile bins, or {LEVELS} levels and the rest; "
            "and null",
            "cells_from": "synthetic" if self.real is None else "real",
        }


def declared_bins(name: str, column: ColumnType, spec: Spec) -> Bins | None:
    if (declared := spec.column(name).bins) is None:
        return None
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


def _size(frame: pl.DataFrame, weights: Floats | None) -> float:
    return frame.height if weights is None or not len(weights) else effective_size(weights)


def _votes(weights: Floats | None, rows: int) -> Floats:
    return np.ones(rows) if weights is None or not rows else weights / weights.mean()
