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
