"""The encoded rows: whose they are, and how far apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from synthgate.data.types import Floats, Indices, Mask
from synthgate.disclosure.encoding import EncodedRows, Encoding, Keys, row_keys
from synthgate.disclosure.neighbours import Codes, nearest_two

_BLUR = 0.05
"""Distances below this share of the usual one between real rows are not told apart. Not tuned."""


@dataclass(frozen=True)
class RowSplit:
    """The real rows: first the training ones, then the held-out ones."""

    units: Indices
    train_rows: int
    """How many training rows are given. They may be a sample."""
    synthetic_rows: int
    train_share: float = 1.0
    """The share of the whole training table that is given."""
    left_out: Sequence[Mask] = ()
    """For each refit of the generator, the training rows that it did not see."""

    @cached_property
    def is_train(self) -> Mask:
        return np.arange(len(self.units)) < self.train_rows

    @cached_property
    def is_control(self) -> Mask:
        """Whether a table's generator never saw a row. The table under test is first."""
        held_out = (0, self.holdout_rows)
        return np.stack([~self.is_train, *(np.pad(rows, held_out) for rows in self.left_out)])

    @property
    def holdout_rows(self) -> int:
        return len(self.units) - self.train_rows

    def targets(self, most: int, rng: np.random.Generator) -> Indices:
        """Real rows to attack: at most `most` of each side."""
        train = sample_rows(self.train_rows, most, rng)
        return np.concatenate([train, self.train_rows + sample_rows(self.holdout_rows, most, rng)])


@dataclass(frozen=True)
class MetricSpace:
    """Real and synthetic rows as codes, shaped (columns, rows), with a distance between them.

    A column adds `mismatch` for another level, or for null against a value. An ordered column adds
    in proportion to the gap, up to `mismatch` at half its range.
    """

    names: tuple[str, ...]
    real: Codes
    synthetic: Codes
    is_ordered: Mask
    mismatch: int

    @classmethod
    def of(cls, encoding: Encoding, real: EncodedRows, synthetic: EncodedRows) -> "MetricSpace":
        names = tuple(encoding.columns)
        return cls(names, real.codes, synthetic.codes, encoding.is_ordered, encoding.mismatch)

    @property
    def metric(self) -> tuple[Codes, Codes]:
        """The limits and weights that the neighbour searches take."""
        limits = np.where(self.is_ordered, self.mismatch, 1).astype(np.int16)
        return limits, self.mismatch // limits

    def on(self, columns: Indices) -> "MetricSpace":
        names = tuple(self.names[column] for column in columns)
        real, synthetic = self.real[columns], self.synthetic[columns]
        return MetricSpace(names, real, synthetic, self.is_ordered[columns], self.mismatch)

    def gaps(self, rows: Codes, others: Codes) -> Codes:
        """What each column adds to the distance between corresponding rows."""
        limits, weights = self.metric
        return np.minimum(np.abs(rows - others), limits[:, None]) * weights[:, None]

    def nearest_synthetic(self, targets: Indices) -> tuple[Indices, Codes]:
        # Rows of one unit are never each other's runner-up, which is not needed here.
        units = np.arange(self.synthetic.shape[1])
        queries, no_unit = self.real.take(targets, axis=1), np.full(len(targets), -1)
        return nearest_two(queries, no_unit, self.synthetic, units, *self.metric)[:2]


@dataclass(frozen=True)
class RealNeighbours:
    """How far some real rows are from the nearest other unit, and from the next nearest."""

    rows: Indices
    nearest: Indices
    first: Codes
    second: Codes

    @classmethod
    def of(cls, space: MetricSpace, sides: RowSplit, targets: Indices) -> "RealNeighbours":
        queries, units = space.real.take(targets, axis=1), sides.units
        return cls(targets, *nearest_two(queries, units[targets], space.real, units, *space.metric))

    def closeness(self, distance: Codes, rival: Codes) -> Floats:
        """The log of how many times nearer than its rival a row is."""
        blur = 1 + _BLUR * float(np.median(self.first))
        return np.log((rival + blur) / (distance + blur))


def units_sharing(keys: Keys | Indices, units: Indices) -> Indices:
    """For each row, how many units have a row with its key."""
    places, most = np.unique(keys, return_inverse=True)[1], units.max(initial=0) + 1
    pairs = np.sort(places * most + units)
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // most)[places]


def is_among(keys: Keys, others: Keys) -> Mask:
    return pl.Series(keys).is_in(pl.Series(others).implode()).to_numpy()


def dense_ids(values: pl.Series) -> Indices:
    """The same small number for equal values."""
    return np.unique(row_keys(values), return_inverse=True)[1]


def sample_rows(rows: int, most: int, rng: np.random.Generator) -> Indices:
    return np.arange(rows) if rows <= most else np.sort(rng.choice(rows, most, replace=False))
