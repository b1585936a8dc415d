"""Stata's files, which are written in the format of Stata 14 and later."""

import re
from datetime import date
from functools import partial
from pathlib import Path

import polars as pl

from synthgate.io.registry import FileFormat
from synthgate.io.statistics import reading, writing
from synthgate.io.statistics.package import (
    Package,
    StoredColumn,
    TimeKind,
    library,
    shared_arguments,
)

_KINDS: dict[TimeKind, str] = {
    "date": "%-?t?d.*",
    "duration": "%-?tc[Hh][HhMmSsAaPp:._]*",
    "datetime": "%-?tc.*",
}


def _save(columns: list[StoredColumn], path: Path) -> None:
    lettered = {c.name: letters for c in columns if (letters := _letters(c))}
    library().write_dta(
        pl.DataFrame({each.name: _cells(each) for each in columns}),
        path,
        version=14,
        variable_value_labels={each.name: each.value_labels for each in columns},
        missing_user_values=lettered,
        **shared_arguments(columns),
    )


def _letters(column: StoredColumn) -> list[str]:
    labelled = {value for value in column.value_labels if isinstance(value, str)}
    return sorted(labelled.union(() if column.letters is None else column.letters.drop_nulls()))


def _cells(column: StoredColumn) -> pl.Series:
    if column.values.dtype == pl.String:
        return column.values.fill_null("")
    if not _letters(column):
        return column.values
    letters = column.values.clear(len(column.values)) if column.letters is None else column.letters
    pairs = zip(letters, column.values, strict=True)
    return pl.Series([letter or value for letter, value in pairs], dtype=pl.Object)


def _is_cut_short(contents: bytes) -> bool:
    """The value labels come last. Only the formats of Stata 13 and later mark their end."""
    return contents.startswith(b"<stata_dta>") and contents.rfind(b"</stata_dta>") < 0


STATA = Package(
    name="Stata",
    parsers={".dta": "dta"},
    epoch=date(1960, 1, 1),
    seconds={"date": 86_400, "datetime": 0.001, "duration": 0.001},
    time_formats={"date": "%td", "datetime": "%tc", "duration": "%tcHH:MM:SS"},
    time_patterns=_KINDS,
    # Weeks, months, quarters and times with leap seconds stay the counts that they are.
    kept_format=lambda shown: shown if re.match(r"%-?t", shown) else None,
    has_letters=True,
    save=_save,
    written_at=(rb"(?<=<timestamp>\x11).{17}", b"01 Jan 2000 00:00"),
    is_cut_short=_is_cut_short,
)
FORMAT = FileFormat(
    extensions=(".dta",),
    read=partial(reading.read, STATA),
    write=partial(writing.write, STATA),
    can_be_compressed=True,
)
