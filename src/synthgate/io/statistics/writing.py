"""Writing a statistics file, with words back as the numbers and labels that they were read from.

Widths and storage types follow from the rows that are written, and from nothing else.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from shutil import copyfileobj
from typing import IO

import polars as pl

from synthgate.data.binning import POOLED
from synthgate.data.text.numerals import to_floats
from synthgate.data.types import ColumnType, to_numbers
from synthgate.data.variables import LabelledValue, Variable
from synthgate.errors import InputError
from synthgate.io.output_frames import as_stored
from synthgate.io.registry import Batch, OutputColumn
from synthgate.io.statistics.package import Package, StoredColumn, TimeKind, library
from synthgate.spec.sections import InputSpec
from synthgate.storage import scratch_folder

_KINDS: dict[str, TimeKind] = {
    "date": "date",
    "datetime": "datetime",
    "time": "duration",
    "duration": "duration",
}
_EXACT = 2**53
_LARGEST_LONG = 2_147_483_620
"""Stata keeps the 32-bit integers above it for its missing values."""
_HEADER_BYTES = 640
_LETTER = re.compile(r"\.[A-Za-z_]")


def write(package: Package, batches: Iterator[Batch], stream: IO[bytes], _: InputSpec) -> None:
    """A file begins with its number of rows and its widths, so all rows are held."""
    pyreadstat, columns = library(), []
    for parts in zip(*batches, strict=True):
        values = pl.concat([part.values for part in parts], rechunk=True)
        columns.append(_stored(replace(parts[0], values=values), package))
    with scratch_folder() as scratch:
        try:
            package.save(columns, path := scratch / "table")
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            reason = str(error).rstrip(".")
            raise InputError(
                f"Cannot write a file of {package.name}: {reason}. Its column names must be of "
                "up to 32 letters, digits and _, begin with a letter, and not be reserved words; "
                "rename any others, or use CSV or Parquet."
            ) from None
        with path.open("rb") as file:  # Equal rows give equal bytes.
            stream.write(re.sub(*package.written_at, file.read(_HEADER_BYTES)))
            copyfileobj(file, stream)


def _stored(column: OutputColumn, package: Package) -> StoredColumn:
    variable, values = column.variable, column.values
    label = variable.label if variable else None
    if variable is None or variable.package != package.name:
        variable = None
    if variable and not variable.is_number:
        text = _as_text(as_stored(values, column.type), column.type)
        return StoredColumn(column.name, text, None, label, variable.format, variable.published)
    kind = _KINDS.get(column.type.kind)
    shown = variable.format if variable else None
    if (own := package.kind_of(shown or "")) and column.type.spelling.from_text:
        kind = own if kind or column.type.kind == "text" else None
    elif (kind and not column.type.spelling.from_text) or variable is None:
        shown = kind and package.time_formats[kind]
    else:  # dates that were whole numbers, such as 20300131
        kind = None
    stored = _as_numbers(column, variable, kind, package)
    if stored is None:
        return StoredColumn(column.name, _as_text(values, column.type), label=label)
    return replace(stored, label=label, format=shown, decimals=column.type.decimals)


def _as_text(values: pl.Series, column: ColumnType) -> pl.Series:
    return values if values.dtype == pl.String else column.spell(values)


def _as_numbers(
    column: OutputColumn, variable: Variable | None, kind: TimeKind | None, package: Package
) -> StoredColumn | None:
    """None if the column holds words that were never numbers, or numbers that a float rounds."""
    values, known = column.values, variable.published if variable else ()
    if values.dtype == pl.Boolean and known:
        values = column.type.spell(values)
    if values.dtype != pl.String:
        if values.dtype.is_integer() and (to_floats(values).abs() >= _EXACT).any():
            return None
        numbers = _counted(values, column.type, kind, package)
        return StoredColumn(column.name, _narrowed(numbers, known), labelled=known)
    if variable is None:
        return None
    is_amount = column.type.is_ordered
    if is_amount or kind:
        reading = column.type if is_amount else ColumnType(kind or "text")
        numbers = _counted(reading.parse(values), reading, kind, package)
    else:
        numbers = to_floats(values)
    numbers = numbers.set(values.is_in(list(column.type.codes)).fill_null(False), None)
    by_cell = {each.cell.lower(): each for each in known}
    words = values.filter(numbers.is_null()).drop_nulls().unique().sort()
    found = {word: by_cell.get(word.lower()) or _unlabelled(word) for word in words}
    new = [word for word, each in found.items() if each is None]
    if not known and {*new} - {POOLED}:
        return None
    taken = [*known, *filter(None, found.values())]
    added = _new_values(new, numbers, taken, is_amount, package)
    coded = {
        word: each.value for word, each in (found | {e.cell: e for e in added}).items() if each
    }
    letters = {word: value for word, value in coded.items() if isinstance(value, str)}
    if figures := {word: value for word, value in coded.items() if word not in letters}:
        numbers = values.replace_strict(figures, default=numbers, return_dtype=pl.Float64)
    return StoredColumn(
        column.name,
        _narrowed(numbers, (*known, *added)),
        values.replace_strict(letters, default=None) if letters else None,
        labelled=(*known, *added),
    )


def _unlabelled(word: str) -> LabelledValue | None:
    if _LETTER.fullmatch(word):
        return LabelledValue(word, word[1])
    number = to_floats(pl.Series([word]))[0]
    return None if number is None else LabelledValue(word, number)


def _new_values(
    words: list[str],
    numbers: pl.Series,
    taken: list[LabelledValue],
    is_amount: bool,
    package: Package,
) -> list[LabelledValue]:
    """Values for words such as POOLED: from 9001 on, or among amounts a missing-value code."""
    if is_amount and package.has_letters:
        used = {str(each.value).lower() for each in taken}
        free = (letter for letter in "zyxwvutsrqponmlkjihgfedcba" if letter not in used)
        return [LabelledValue(w, letter, w) for w, letter in zip(words, free, strict=False)]
    figures = [each.value for each in taken if not isinstance(each.value, str)]
    top = max([*figures, *numbers.filter(numbers.is_finite()).top_k(1), 0])
    start = next(first for digits in count(3) if (first := 9 * 10**digits + 1) > top)
    missing = "value" if is_amount else None
    return [LabelledValue(w, float(n), w, missing) for n, w in enumerate(words, start)]  # type: ignore[arg-type]


def _counted(
    values: pl.Series, column: ColumnType, kind: TimeKind | None, package: Package
) -> pl.Series:
    """Values as floats, and times as the package counts them. A zone's clock time is kept."""
    if values.dtype == pl.Float32 or (values.dtype.is_temporal() and kind is None):
        return to_floats(column.spell(values))
    if kind is None:
        return to_floats(values)
    if kind != "duration":
        naive = values.dt.replace_time_zone(None) if column.time_zone else values
        values = naive.cast(pl.Datetime("us"))
    start = 0 if kind == "duration" else package.epoch_seconds
    counts = (to_numbers(values) - start) / package.seconds[kind]
    return pl.Series(counts.round(3 if package.seconds[kind] < 1 else 6), nan_to_null=True)


def _narrowed(numbers: pl.Series, labelled: tuple[LabelledValue, ...]) -> pl.Series:
    figures = [each.value for each in labelled if not isinstance(each.value, str)]
    every = pl.concat([numbers, pl.Series(figures, dtype=pl.Float64)])
    fits = ((every == every.round()) & (every.abs() <= _LARGEST_LONG)).all()
    return numbers.cast(pl.Int32) if fits else numbers
