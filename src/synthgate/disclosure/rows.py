"""Rows as the tests hold them: whose they are, a key for equality, and codes for distances.

An encoding is fitted on the real rows of both sides together, so it treats the sides alike. It
takes any table a partition at a time. The cells of `data.binning` would not do: they put distinct
values together, and rows that differ would then be at no distance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.types import Floats, to_numbers
from synthgate.disclosure.neighbours import FAR, Codes, Indices, nearest_two

Mask = NDArray[np.bool_]

_BLUR = 0.05
"""Distances below this share of the usual one between real rows are not told apart. Not tuned."""

Keys = NDArray[np.uint64]

_FINEST_MISMATCH = FAR // 3
"""Numbers span two mismatches, and null lies a third below them."""
_KNOTS = 256
"""A round number, not tuned."""


@dataclass(frozen=True)
class EncodedRows:
    keys: Keys
    codes: Codes
    """Shaped (columns, rows)."""
    identifiers: Mapping[str, pl.Series]
    """Whole numbers, or text in lower case."""

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        names = parts[0].identifiers
        return cls(
            np.concatenate([part.keys for part in parts]),
            np.hstack([part.codes for part in parts]),
            {name: pl.concat(part.identifiers[name] for part in parts) for name in names},
        )


@dataclass(frozen=True)
class Encoding:
    columns: Mapping[str, Floats | pl.Enum]
    """The knots of a column of numbers, or the levels of a column of text."""
    identifiers: Mapping[str, pl.DataType]

    @classmethod
    def of(
        cls,
        real: Sequence[pl.DataFrame],
        synthetic: pl.Schema,
        names: Sequence[str],
        identifiers: Sequence[str] = (),
    ) -> Self:
        """A column that any table holds as text is compared as text."""
        columns: dict[str, Floats | pl.Enum] = {}
        for name in names:
            parts = [table[name] for table in real]
            if all(map(_is_number, (synthetic[name], *(values.dtype for values in parts)))):
                columns[name] = _knots(np.concatenate([to_numbers(values) for values in parts]))
            else:
                text = pl.concat(values.cast(pl.String) for values in parts)
                columns[name] = pl.Enum(text.unique().drop_nulls().sort())
        texts = {
            name: pl.concat(_identifier_text(table[name]) for table in real) for name in identifiers
        }
        return cls(columns, {name: _narrowest(text) for name, text in texts.items()})

    @property
    def mismatch(self) -> int:
        """What a column adds to a distance at most."""
        return min(_FINEST_MISMATCH, (FAR - 1) // len(self.columns))

    @property
    def is_ordered(self) -> NDArray[np.bool_]:
        return np.array([not isinstance(scale, pl.Enum) for scale in self.columns.values()])

    def normalise(self, *frames: pl.DataFrame) -> list[pl.Series]:
        """Each column of the frames' rows, as the floats or the text that a copy would equal."""
        return [
            pl.concat(_normalised(frame[name], scale) for frame in frames)
            for name, scale in self.columns.items()
        ]

    def encode(self, frame: pl.DataFrame) -> EncodedRows:
        columns = self.normalise(frame)
        codes = np.stack(list(map(self._codes, columns, self.columns.values())))
        labels = {
            name: _identifier_text(frame[name]).cast(dtype, strict=False)
            for name, dtype in self.identifiers.items()
        }
        return EncodedRows(row_keys(*columns), codes, labels)

    def _codes(self, values: pl.Series, scale: Floats | pl.Enum) -> Codes:
        """Among levels, null is −1, and one that no real row has is −2."""
        if isinstance(scale, pl.Enum):
            known = values.cast(scale, strict=False).to_physical().cast(pl.Int64) % (FAR - 2)
            return (known.fill_null(-2).to_numpy() + values.is_null().to_numpy()).astype(np.int16)
        numbers = values.to_numpy()
        positions = np.interp(numbers, scale, np.linspace(0, 2 * self.mismatch, len(scale)))
        return np.where(np.isnan(numbers), -self.mismatch, positions.round()).astype(np.int16)


@dataclass(frozen=True)
class RowSplit:
    """The real rows: first the training ones, then the held-out ones."""

    units: Indices
    train_rows: int
    """How many training rows are given. They may be a sample."""
    synthetic_rows: int
    train_share: float = 1.0
    """The share of the whole training table that is given."""

    @cached_property
    def is_train(self) -> Mask:
        return np.arange(len(self.units)) < self.train_rows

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
    frame = pl.DataFrame({"key": keys, "unit": units})
    row_counts = frame.select(pl.struct("key", "unit").is_first_distinct().sum().over("key"))
    return row_counts.to_series().to_numpy().astype(np.int64)


def is_among(keys: Keys, others: Keys) -> Mask:
    return pl.Series(keys).is_in(pl.Series(others).implode()).to_numpy()


def dense_ids(values: pl.Series) -> Indices:
    """The same small number for equal values."""
    return np.unique(row_keys(values), return_inverse=True)[1]


def sample_rows(rows: int, most: int, rng: np.random.Generator) -> Indices:
    return np.arange(rows) if rows <= most else np.sort(rng.choice(rows, most, replace=False))


def row_keys(*columns: pl.Series) -> Keys:
    """Equal for equal rows, and otherwise with a chance of 2⁻⁶⁴."""
    frame = pl.DataFrame({str(place): values for place, values in enumerate(columns)})
    return frame.hash_rows().to_numpy()


def _knots(numbers: Floats) -> Floats:
    """The distinct quantiles, whose codes are evenly spaced.

    A long tail then does not crowd the other values together; and a spike, being one knot, stays
    close to values that noise has moved off it.
    """
    known = np.sort(numbers[np.isfinite(numbers)])
    places = np.linspace(0, len(known) - 1, _KNOTS).astype(int)
    return np.unique(known[places]) if len(known) else np.zeros(1)


def _normalised(values: pl.Series, scale: Floats | pl.Enum) -> pl.Series:
    if isinstance(scale, pl.Enum):
        return values.cast(pl.String)
    return pl.Series(to_numbers(values), nan_to_null=True)


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.Boolean, pl.Null)


def _identifier_text(values: pl.Series) -> pl.Series:
    """With 17.0 as 17: a table with blanks often holds integers as floats."""
    text = values.cast(pl.String).str.strip_chars().str.to_lowercase()
    return text.str.strip_suffix(".0") if values.dtype.is_float() else text


def _narrowest(text: pl.Series) -> pl.DataType:
    is_whole = text.cast(pl.Int64, strict=False).null_count() == text.null_count()
    return pl.Int64() if is_whole else pl.String()
