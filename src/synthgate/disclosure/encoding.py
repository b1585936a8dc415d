"""Rows as the tests hold them: a key for equality, and 16-bit codes for distances.

An encoding is fitted on the real rows of both sides together, so it treats the sides alike. It
takes any table a partition at a time. The cells of `data.binning` would not do: they put distinct
values together, and rows that differ would then be at no distance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.types import Floats, to_numbers
from synthgate.disclosure.neighbours import FAR, Codes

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
class _NumberEncoder:
    """Distinct quantiles are evenly spaced.

    A long tail then does not crowd the other values together; and a spike, being one knot, stays
    close to values that noise has moved off it.
    """

    knots: Floats

    @classmethod
    def of(cls, real: Sequence[pl.Series]) -> Self:
        numbers = np.concatenate([to_numbers(values) for values in real])
        known = np.sort(numbers[np.isfinite(numbers)])
        places = np.linspace(0, len(known) - 1, _KNOTS).astype(int)
        return cls(np.unique(known[places]) if len(known) else np.zeros(1))

    def normalise(self, values: pl.Series) -> pl.Series:
        return pl.Series(to_numbers(values), nan_to_null=True)

    def codes(self, values: pl.Series, mismatch: int) -> Codes:
        numbers = values.to_numpy()
        positions = np.interp(numbers, self.knots, np.linspace(0, 2 * mismatch, len(self.knots)))
        codes = np.where(np.isnan(numbers), -mismatch, positions.round())
        return codes.astype(np.int16)


@dataclass(frozen=True)
class _LevelEncoder:
    levels: pl.Enum

    @classmethod
    def of(cls, real: Sequence[pl.Series]) -> Self:
        text = pl.concat(values.cast(pl.String) for values in real)
        return cls(pl.Enum(text.unique().drop_nulls().sort()))

    def normalise(self, values: pl.Series) -> pl.Series:
        return values.cast(pl.String)

    def codes(self, text: pl.Series, _mismatch: int) -> Codes:
        """Null is −1, and a level that no real row has is −2."""
        known = text.cast(self.levels, strict=False).to_physical().cast(pl.Int64) % (FAR - 2)
        codes = known.fill_null(-2).to_numpy() + text.is_null().to_numpy()
        return codes.astype(np.int16)


@dataclass(frozen=True)
class Encoding:
    columns: Mapping[str, _NumberEncoder | _LevelEncoder]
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
        columns: dict[str, _NumberEncoder | _LevelEncoder] = {}
        for name in names:
            parts = [table[name] for table in real]
            dtypes = synthetic[name], *(values.dtype for values in parts)
            columns[name] = (_NumberEncoder if all(map(_is_number, dtypes)) else _LevelEncoder).of(
                parts
            )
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
        return np.array([isinstance(column, _NumberEncoder) for column in self.columns.values()])

    def normalise(self, *frames: pl.DataFrame) -> list[pl.Series]:
        """Each column of the frames' rows, as the floats or the text that a copy would equal."""
        return [
            pl.concat(column.normalise(frame[name]) for frame in frames)
            for name, column in self.columns.items()
        ]

    def encode(self, frame: pl.DataFrame) -> EncodedRows:
        columns = self.normalise(frame)
        codes = [
            column.codes(values, self.mismatch)
            for column, values in zip(self.columns.values(), columns, strict=True)
        ]
        labels = {
            name: _identifier_text(frame[name]).cast(dtype, strict=False)
            for name, dtype in self.identifiers.items()
        }
        return EncodedRows(row_keys(*columns), np.stack(codes), labels)


def row_keys(*columns: pl.Series) -> Keys:
    """Equal for equal rows, and otherwise with a chance of 2⁻⁶⁴."""
    frame = pl.DataFrame({str(place): values for place, values in enumerate(columns)})
    return frame.hash_rows().to_numpy()


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.Boolean, pl.Null)


def _identifier_text(values: pl.Series) -> pl.Series:
    """With 17.0 as 17: a table with blanks often holds integers as floats."""
    text = values.cast(pl.String).str.strip_chars().str.to_lowercase()
    return text.str.strip_suffix(".0") if values.dtype.is_float() else text


def _narrowest(text: pl.Series) -> pl.DataType:
    is_whole = text.cast(pl.Int64, strict=False).null_count() == text.null_count()
    return pl.Int64() if is_whole else pl.String()
