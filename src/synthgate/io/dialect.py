"""The separator and the column names of delimited text.

Both come from the header line. The rows below it can only have the file refused.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.text.cells import unescape_formulas
from synthgate.errors import InputError
from synthgate.io.csv_parser import NO_SEPARATOR, is_well_quoted, parse
from synthgate.io.header import (
    MAX_PREAMBLE,
    Row,
    check_names,
    column_names,
    doubtful_header,
    find_header,
    row_places,
)
from synthgate.limits import MAX_COLUMNS
from synthgate.spec.sections import SEPARATOR, InputSpec

# On a tie the earlier wins: a comma is the likeliest to be part of a name.
_SEPARATORS = "\t;|,"
_EXCEL_HINT = re.compile(rf"sep=({SEPARATOR}) *(?=\n)")
_QUOTED_NAME = re.compile(r'(?<![^\t;|, ])"(?:[^"]|"")*+"')
_SPACED_NAMES = re.compile(r' *""(?: +"")+ *')
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*(?:e[-+]?\d+)?", re.IGNORECASE)
_NUMBER_WITH_COMMAS = re.compile(r"[-+($€£ ]*\d[\d. ]*(?:,\d+|(?:,\d{3})+(?:\.\d+)?)[ %)€]*")
_ONE_DATE = re.compile(r"\S+ \d\d?:\d\d\S*(?: \S+)?|(?:\d\d? \w{3,}|\w{3,} \d\d?,?) \d{4}(?: .*)?")


@dataclass(frozen=True)
class Dialect:
    names: tuple[str, ...]
    width: int
    """The cells in the header, which may end in unnamed ones."""
    separator: str
    places: tuple[int, ...]
    """As in `Source.places`."""


@dataclass(frozen=True)
class Head:
    """The first records, as one separator cuts them."""

    separator: str
    rows: list[Row]
    lines: NDArray[np.int64]
    """The lines above each row, and then the number of lines."""

    @classmethod
    @lru_cache(1)  # Finding a header asks for the same one several times.
    def of(cls, text: str, separator: str) -> "Head":
        width = min(int(parse(text, separator, 1).counts.max(initial=1)), MAX_COLUMNS + 1)
        records = parse(text, separator, width)
        rows: list[Row] = []
        for cells, count in zip(records.cells.iter_rows(), records.counts, strict=True):
            row = [(x or "").strip() for x in cells[:count]] if count <= width else ["?"] * count
            rows.append(list(filter(None, row)) if separator == " " else row)
        return cls(separator, rows, records.first_lines())

    def filled(self, start: int) -> list[Row]:
        return [row for row in self.rows[start:] if any(row)]


def read_head(
    text: str, settings: InputSpec, label: str, *, strict: bool = False, spaces: bool = False
) -> tuple[Dialect, int]:
    """The dialect, and the number of lines above the first row of data.

    With `spaces`, a header with no other separator is cut at its spaces.
    """
    text, separator = without_hint(text, settings)
    if settings.names:
        separator = separator or _agreed_separator(text, settings, label)
    elif separator is None:
        separator = _header_separator(text, settings, label, strict, spaces)
    head = Head.of(text, separator)
    index = _header_index(head, settings, label)
    if settings.names:
        names, width, body = list(settings.names), len(settings.names), index
    else:
        names = column_names(head.rows[index], head.rows[index + 1 :], settings, label, strict)
        names = unescape_formulas(pl.Series(names, dtype=pl.String)).to_list()
        width, body = len(head.rows[index]), index + 1
    check_names(names, label)
    skipped = head.lines[min(body + settings.skip_after_header, len(head.rows))]
    places = () if settings.names else row_places(index, head.rows, settings.skip_after_header)
    return Dialect(tuple(names), min(width, len(names) + 1), separator, places), int(skipped)


def without_hint(text: str, settings: InputSpec) -> tuple[str, str | None]:
    """The text with Excel's `sep=;` line left blank, and the separator if it is stated."""
    if hint := _EXCEL_HINT.match(text):
        return text[hint.end() :], settings.separator or hint[1]
    return text, settings.separator


def separator_of(text: str) -> str:
    """The commonest separator outside the quotes of the first record."""
    bare = _QUOTED_NAME.sub('""', text).partition("\n")[0]
    commonest = max(_SEPARATORS, key=bare.count)
    if commonest in bare:
        return commonest
    return " " if _SPACED_NAMES.fullmatch(bare) else NO_SEPARATOR


def _header_separator(
    text: str, settings: InputSpec, label: str, strict: bool, spaces: bool
) -> str:
    """The header's own separator, unless the rows below suggest another header or separator."""
    lines, start = text.split("\n"), settings.skip_rows or 0
    owns = (separator_of(line) for line in lines[start:] if not line.startswith("#"))
    guess = next((own for own in owns if own != NO_SEPARATOR), NO_SEPARATOR)
    if not strict and settings.skip_rows is None and len(lines) > 2 and not lines[1].strip():
        # A title that is set apart may hold a comma above a table of semicolons.
        below = separator_of(lines[2])
        guess = below if below in _SEPARATORS and guess not in lines[2] else guess
    # Decimal commas in a single column are no sign of a table below a title.
    has_numbers = all(_NUMBER_WITH_COMMAS.fullmatch(line) for line in lines[start:] if "," in line)
    candidates = _SEPARATORS.replace(",", "") if has_numbers else _SEPARATORS
    head = Head.of(text, NO_SEPARATOR if guess == "," and has_numbers else guess)
    index = _header_index(head, settings, label)
    separator = separator_of("\n".join(lines[head.lines[index] :]))
    if settings.skip_rows is None:
        for other in candidates if separator == NO_SEPARATOR else separator:
            sound = _without_open_quotes(lines, other) if separator == NO_SEPARATOR else text
            if (found := _header_index(Head.of(sound, other), settings, label)) != index:
                raise doubtful_header(min(found, index), max(found, index), label)
        _refuse_other_header(text, head, index, separator, label)
    if separator == NO_SEPARATOR:
        return _space_or_none(Head.of(text, " ").filled(index), spaces, label)
    rows = Head.of(text, separator).filled(index)
    if len(rows) > 3 and len(rows[0]) > 1 and all(len(row) == 1 for row in rows[1:]):
        raise InputError(
            f"The header of {label} is cut at {separator!r}, which no row below it holds; put it "
            "in double quotes if it is one name, or set skip_rows under [input] if it is a title."
        )
    return separator


def _without_open_quotes(lines: list[str], separator: str) -> str:
    """A quote that is open only at `separator` would hide the rows that show a table to be wide."""
    texts = pl.Series(lines)
    is_open = is_well_quoted(texts, NO_SEPARATOR) & ~is_well_quoted(texts, separator)
    return "\n".join(texts.str.replace_all('"', "'").zip_with(is_open, texts))


def _header_index(head: Head, settings: InputSpec, label: str) -> int:
    if head.separator == " " and not settings.names:
        _refuse_row_names(head.filled(settings.skip_rows or 0), label)
    return find_header(head.rows, settings, label)


def _refuse_other_header(text: str, head: Head, index: int, separator: str, label: str) -> None:
    """A column of decimal commas, or a title with a comma above a table of semicolons."""
    lines, line = text.split("\n"), head.lines[index]
    first = next(i for i, row in enumerate(head.rows) if any(row))
    is_one_number = _mostly(_NUMBER_WITH_COMMAS.fullmatch(x) for x in lines[line + 1 :] if "," in x)
    if index > first and separator == "," and is_one_number:
        raise doubtful_header(first, index, label)
    for other in _SEPARATORS + " " * (separator == NO_SEPARATOR):
        if other == separator or other not in text:
            continue
        cut = Head.of(text, other)
        for later, (row, at) in enumerate(zip(cut.rows[:MAX_PREAMBLE], cut.lines, strict=False)):
            is_names = sum(map(bool, row)) > 1 and not any(map(_NUMBER.match, row))
            if at <= line or not is_names or separator in lines[at]:
                continue
            below = cut.filled(later + 1)
            if _is_spaced_table(row, below, False) if other == " " else _fit(below, len(row)):
                raise InputError(
                    f"Row {later + 1} of {label} may be a header, with {other!r} between names; "
                    f"under [input] in the spec set skip_rows = {later} and separator = "
                    f"{json.dumps(other)} if it is, or else skip_rows = {index}."
                )


def _space_or_none(rows: Sequence[Row], spaces: bool, label: str) -> str:
    """The separator of a header that has no other, which its rows must bear out."""
    if len(rows[0]) == 1:
        return NO_SEPARATOR
    if spaces == _is_spaced_table(rows[0], rows[1:], is_likely=spaces):
        return " " if spaces else NO_SEPARATOR
    _refuse_row_names(rows, label)
    raise InputError(
        f"The header of {label} may be one name or {len(rows[0])}; put it in double quotes if it "
        'is one, or else set separator = " " under [input] in the spec.'
    )


def _is_spaced_table(header: Row, below: Sequence[Row], is_likely: bool) -> bool:
    """Whether rows of words are several columns, unlike `Ann Lee`, `5 mg` or `4 March 2030`."""
    if not _fit(below, len(header)) or _mostly(_ONE_DATE.fullmatch(" ".join(r)) for r in below):
        return False
    if len(header) > 2:
        return is_likely or _mostly(any(map(_NUMBER.fullmatch, row)) for row in below)
    return _mostly(all(map(_NUMBER.fullmatch, row[is_likely:])) for row in below)


def _refuse_row_names(rows: Sequence[Row], label: str) -> None:
    if rows and len(rows[0]) > 1 and _fit(rows[1:], len(rows[0]) + 1):
        raise InputError(
            f"The rows of {label} have one cell more than its header, as when R writes row names; "
            "write it with row.names = FALSE, or under [input] in the spec set separator = "
            '" ", skip_rows = 1 and names = [...] with a name for that first column.'
        )


def _agreed_separator(text: str, settings: InputSpec, label: str) -> str:
    """With no header to go by, the separator that alone cuts the rows into the named cells.

    It must fit two rows in three and no other a third, so that no one row tips the choice.
    """
    width, start = len(settings.names or ()), settings.skip_rows or 0
    if width == 1:
        return NO_SEPARATOR
    cut = {each: Head.of(text, each).filled(start) for each in _SEPARATORS}
    rivals = [s for s, rows in cut.items() if 3 * sum(len(r) == width for r in rows) > len(rows)]
    if len(rivals) == 1 and _fit(cut[rivals[0]], width):
        return rivals[0]
    raise InputError(
        f"No one separator gives the rows of {label} the {width} cells that [input] names; "
        "correct the names, or set separator."
    )


def _fit(rows: Sequence[Row], width: int) -> bool:
    return _mostly(len(row) == width for row in rows)


def _mostly(flags: Iterable[object]) -> bool:
    found = list(map(bool, flags))
    return 3 * sum(found) > 2 * len(found)
