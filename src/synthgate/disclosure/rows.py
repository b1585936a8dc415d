"""The three tables as the tests see them. Nothing in the encoding depends on a real row's side."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.disclosure.neighbours import FAR, Codes, Indices, nearest_two
from synthgate.tables.types import Floats, is_ordered, to_numbers

Mask = NDArray[np.bool_]
Keys = NDArray[np.uint64]
Columns = Mapping[str, pl.Series]
"""Columns by name, each with the real rows and then the synthetic ones."""

_FINEST_MISMATCH = FAR // 3
_KNOTS = 256
_BLUR = 0.05
"""Distances below this share of the usual one between real rows are not told apart."""


@dataclass(frozen=True)
class Sides:
    """The real rows: first the training ones, then the held-out ones."""

    units: Indices
    train_rows: int
    """How many training rows are given. They may be a sample, as may the synthetic rows."""
    synthetic_rows: int
    train_share: float = 1.0
    """The share of the whole training table that is given."""
    synthetic_share: float = 1.0

    @cached_property
    def is_train(self) -> Mask:
        return np.arange(len(self.units)) < self.train_rows

    @property
    def holdout_rows(self) -> int:
        return len(self.units) - self.train_rows

    def targets(self, most: int, rng: np.random.Generator) -> Indices:
        """Real rows to attack: at most `most` of each side."""
        train = some(self.train_rows, most, rng)
        return np.concatenate([train, self.train_rows + some(self.holdout_rows, most, rng)])


@dataclass(frozen=True)
class Space:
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
    def of(cls, columns: Columns, real_rows: int) -> "Space":
        mismatch = min(_FINEST_MISMATCH, (FAR - 1) // len(columns))
        codes = np.stack([_codes(values, real_rows, mismatch) for values in columns.values()])
        real, synthetic = (np.ascontiguousarray(part) for part in np.hsplit(codes, [real_rows]))
        ordered = np.array([values.dtype.is_float() for values in columns.values()])
        return cls(tuple(columns), real, synthetic, ordered, mismatch)

    @property
    def metric(self) -> tuple[Codes, Codes]:
        """The limits and weights that the neighbour searches take."""
        limits = np.where(self.is_ordered, self.mismatch, 1).astype(np.int16)
        return limits, self.mismatch // limits

    def on(self, columns: Indices) -> "Space":
        names = tuple(self.names[column] for column in columns)
        real, synthetic = self.real[columns], self.synthetic[columns]
        return Space(names, real, synthetic, self.is_ordered[columns], self.mismatch)

    def gaps(self, rows: Codes, others: Codes) -> Codes:
        """What each column adds to the distance between corresponding rows."""
        limits, weights = self.metric
        return np.minimum(np.abs(rows - others), limits[:, None]) * weights[:, None]

    def nearest_synthetic(self, targets: Indices) -> tuple[Indices, Codes]:
        # Rows of one unit are never each other's runner-up, which is not needed here.
        units = np.arange(self.synthetic.shape[1])
        queries, no_unit = self.real.take(targets, axis=1), np.full(len(targets), -1)
        return nearest_two(queries, no_unit, self.synthetic, units, *self.metric)[:2]

    def nearest_real(
        self, queries: Codes, query_units: Indices, sides: Sides
    ) -> tuple[Indices, Codes, Codes]:
        return nearest_two(queries, query_units, self.real, sides.units, *self.metric)


@dataclass(frozen=True)
class Spacing:
    """How far some real rows are from the nearest other unit, and from the next nearest."""

    first: Codes
    second: Codes

    @classmethod
    def of(cls, space: Space, sides: Sides, targets: Indices) -> "Spacing":
        queries = space.real.take(targets, axis=1)
        return cls(*space.nearest_real(queries, sides.units[targets], sides)[1:])

    def closeness(self, distance: Codes, rival: Codes) -> Floats:
        """The log of how many times nearer than its rival a row is."""
        blur = 1 + _BLUR * float(np.median(self.first))
        return np.log((rival + blur) / (distance + blur))


def stacked(name: str, tables: Sequence[pl.DataFrame]) -> pl.Series:
    """One column of several tables, as Float64 if all hold it as numbers or times, else as text."""
    parts = _parts(name, tables)
    filled = [values for values in parts if values.null_count() < len(values)]
    if all(is_ordered(values) or values.dtype == pl.Boolean for values in filled):
        # Adding zero turns −0.0 into 0.0.
        numbers = np.concatenate([to_numbers(values) for values in parts]) + 0.0
        return pl.Series(numbers, nan_to_null=True)
    return pl.concat([values.cast(pl.String) for values in parts])


def stacked_text(name: str, tables: Sequence[pl.DataFrame]) -> pl.Series:
    """Identifiers as text, with 17.0 as 17: a table with blanks often holds integers as floats."""
    parts = ((values.cast(pl.String), values.dtype.is_float()) for values in _parts(name, tables))
    return pl.concat(text.str.strip_suffix(".0") if is_float else text for text, is_float in parts)


def row_keys(columns: Iterable[pl.Series]) -> Keys:
    """Equal for equal rows, and otherwise with a chance of 2⁻⁶⁴."""
    frame = pl.DataFrame({str(place): values for place, values in enumerate(columns)})
    return frame.hash_rows().to_numpy()


def units_sharing(keys: Keys, units: Indices) -> NDArray[np.uint32]:
    """For each row, how many units have a row with its key."""
    frame = pl.DataFrame({"key": keys, "unit": units})
    holders = frame.select(pl.struct("key", "unit").is_first_distinct().sum().over("key"))
    return holders.to_series().to_numpy()


def is_among(keys: Keys, others: Keys) -> Mask:
    return pl.Series(keys).is_in(pl.Series(others).implode()).to_numpy()


def numbered(values: pl.Series) -> Indices:
    """The same small number for equal values."""
    return np.unique(row_keys([values]), return_inverse=True)[1]


def some(rows: int, most: int, rng: np.random.Generator) -> Indices:
    return np.arange(rows) if rows <= most else np.sort(rng.choice(rows, most, replace=False))


def _parts(name: str, tables: Sequence[pl.DataFrame]) -> list[pl.Series]:
    """Nameless, because Polars reads a name such as `^a$` as a pattern."""
    return [table.get_column(name).alias("") for table in tables]


def _codes(values: pl.Series, real_rows: int, mismatch: int) -> Codes:
    if not values.dtype.is_float():
        levels = values.unique().drop_nulls().sort()
        codes = values.cast(pl.Enum(levels)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return (codes % FAR).astype(np.int16)
    numbers = values.to_numpy()
    known = np.sort(numbers[:real_rows][np.isfinite(numbers[:real_rows])])
    # Distinct quantiles are evenly spaced: a long tail does not crowd the other values together,
    # and a spike, being one knot, stays close to values that noise has moved off it.
    places = np.linspace(0, len(known) - 1, _KNOTS).astype(int)
    knots = np.unique(known[places]) if len(known) else np.zeros(1)
    positions = np.interp(numbers, knots, np.linspace(0, 2 * mismatch, len(knots)))
    return np.where(np.isnan(numbers), -mismatch, positions.round()).astype(np.int16)
