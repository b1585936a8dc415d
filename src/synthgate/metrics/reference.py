"""The rows from which a metric takes its cells and scales."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from synthgate.data.binning import LEVELS, Binning, Bins, binning_of
from synthgate.data.types import ColumnType, Floats, is_ordered, to_numbers, type_of
from synthgate.errors import InputError
from synthgate.metrics.request import Request
from synthgate.spec import Spec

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
    """How many real rows will be scored."""
    noise: float = 0.0
    """The σ of the privacy noise on a share of those rows."""

    @property
    def frame(self) -> pl.DataFrame:
        return self.synthetic if self.real is None else self.real

    @property
    def fewer_rows(self) -> float:
        """The size of the smaller table."""
        return min(self.synthetic.height, self.rows if self.real is None else self.real.height)

    def binning(self, name: str, bins: int, levels: int) -> Binning:
        """Quantile bins, or the commonest levels.

        Among many rare levels, a sample's commonest are those that it happens to have too often,
        and another sample would seem to lack them. So both tables vote, if they may.
        """
        values, (weights, theirs) = self.frame[name], self.weights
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


def _votes(weights: Floats | None, rows: int) -> Floats:
    return np.ones(rows) if weights is None or not rows else weights / weights.mean()
