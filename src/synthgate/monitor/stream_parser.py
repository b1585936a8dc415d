"""Reading a stream's cells as the reference writes them."""

import logging
from collections.abc import Mapping

import numpy as np
import polars as pl

from synthgate.column_names import given_name
from synthgate.data.parsing import companions, split_codes
from synthgate.data.text.cells import is_null_word, tidy_cells
from synthgate.data.text.numerals import EITHER
from synthgate.data.types import NUMBERS, ColumnType, to_numbers
from synthgate.spec import Spec

log = logging.getLogger(__name__)

_HEAVIEST = 1e100
"""The largest weight. Sums of squares of these stay far from overflow."""


class StreamParser:
    def __init__(self, types: Mapping[str, ColumnType], watched: list[str], spec: Spec) -> None:
        """`types` are the reference's, which may lack the columns of times and of weights."""
        self._time = spec.time.column if spec.time.window.span else None
        self._weights = spec.evaluation.weights
        self.types = {
            name: _stream_type(types.get(name), name, spec)
            for name in [*watched, self._time, self._weights]
            if name is not None
        }
        """The columns that the stream must have."""
        self.code_columns = {n: own for own, n in companions(types).items() if n in watched}
        """For a column with codes, the name under which they are watched."""
        self._fractional = {
            name
            for name, stored in types.items()
            if stored.kind in ("float", "decimal") and not stored.spelling.group
        }
        self._warned: set[str] = set()

    def parse(self, cells: pl.DataFrame, mark: str | None) -> tuple[pl.DataFrame, np.ndarray]:
        """Values, and which rows have every cell readable, a time, and a weight that can be one."""
        columns, readable = [], np.ones(cells.height, bool)
        for name, stored in self.types.items():
            raw = cells[name]
            values = self._values(raw, stored, mark)
            if name in self.code_columns:
                values, codes = split_codes(raw, values, stored.codes)
                columns.append(codes.alias(self.code_columns[name]))
            columns.append(values.alias(name))
            if name == self._weights:
                fits = values.is_between(0, _HEAVIEST).fill_null(False).to_numpy()
            elif name == self._time:
                fits = np.isfinite(to_numbers(values))
            elif values.null_count() > raw.null_count():
                fits = values.is_not_null().to_numpy(writable=True)
                missed = raw.filter(~fits).cast(pl.String)
                fits[~fits] = (
                    is_null_word(missed) | tidy_cells(missed).is_in(stored.codes)
                ).to_numpy()
                if name in self.code_columns:
                    fits |= codes.is_not_null().to_numpy()
            else:
                continue
            readable &= fits
            if name not in self._warned and not fits.all():
                self._warned.add(name)
                log.warning(
                    f"Skipping rows whose {given_name(name)!r} is not a usable {stored.kind} as "
                    f"the reference writes it, such as {raw[int(fits.argmin())]!r:.60}."
                )
        return pl.DataFrame(columns), readable

    def _values(self, raw: pl.Series, stored: ColumnType, mark: str | None) -> pl.Series:
        """With EITHER, 1,234 and 1.234 are fractions where the reference has no thousands mark."""
        if mark == EITHER and raw.name in self._fractional:
            has_comma = raw.str.contains(",", literal=True).fill_null(False)
            points = stored.with_spelling(mark=".").parse(raw.set(has_comma, None))
            commas = stored.with_spelling(mark=",").parse(raw.set(~has_comma, None))
            return commas.zip_with(has_comma, points)
        return (stored if mark in (None, EITHER) else stored.with_spelling(mark=mark)).parse(raw)


def _stream_type(stored: ColumnType | None, name: str, spec: Spec) -> ColumnType:
    """A reference column's type, wide enough for any number that the stream may hold."""
    declared = spec.column(name)
    stored = stored or ColumnType(declared.type or "float").with_spelling(format=declared.format)
    if stored.kind in NUMBERS:
        widest = ColumnType("float", "Float64", codes=stored.codes)
        return widest.with_spelling(mark=stored.spelling.mark)
    day_first = stored.spelling.day_first if spec.input.day_first is None else spec.input.day_first
    return stored.with_spelling(from_text=True, day_first=day_first)
