"""Which row of a sheet or a delimited file names the columns.

Names are published, so taking a row of data for the header would leak it. Whatever is doubtful
is refused, with the setting that settles it: two tables that differ by a row, and are both
accepted, have the same header.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from synthgate.data.text.cell_forms import PERSONAL, forms_of
from synthgate.data.text.cells import is_null_word, tidy_cells
from synthgate.errors import InputError
from synthgate.limits import MAX_COLUMNS
from synthgate.spec.sections import InputSpec

Row = Sequence[str]
"""Cells without the spaces around them."""

# Round numbers, not tuned.
HEAD_ROWS = 250
MAX_PREAMBLE = 30
"""The most rows of titles and comments that are looked through for a header."""
_ROWS_TO_TELL = 30
"""With so many rows of words below it, a header must show that it is one."""
_DATA = re.compile(
    r"[-+($€£]*\.?\d[-+\d.,:/ ]*(?:[eT][-+\d:.]+Z?)?[%)€]?"
    r"|\d\d?[- ][a-z]{3}[- ]\d{2,4}|\S+@\S+\.\w+|true|false",
    re.IGNORECASE,
)


def find_header(rows: Sequence[Row], settings: InputSpec, label: str) -> int:
    """The index of the header among the first rows of a table, or of its first row of data.

    The header is the first row, unless most rows are wider than it. Then the table is refused,
    or, where no added or removed row could change the answer, the narrow rows are titles. Empty
    cells at the end of a row count for nothing, since a sheet pads every row to its widest.
    """
    start = settings.skip_rows or 0
    filled = [index for index in range(start, len(rows)) if any(rows[index])]
    if not filled:
        raise InputError(f"{label} is empty.")
    if settings.names:
        return start
    if settings.skip_rows is not None:
        return filled[0]
    first_width = _width(rows[filled[0]])
    wider = [i for i in filled if len(rows[i]) > first_width < _width(rows[i])]
    is_a_table_below = len(wider) > 1 and wider == filled[-len(wider) :]
    if 2 * len(wider) < len(filled) and not is_a_table_below:
        return filled[0]
    index = next((i for i in filled[:MAX_PREAMBLE] if not _may_be_title(rows, i)), filled[0])
    titles = [rows[i] for i in filled if i < index]
    below = [row for row in rows[index + 1 + settings.skip_after_header :] if any(row)]
    if titles and _is_clear_of_titles(titles, rows[index], below):
        return index
    raise doubtful_header(filled[0], index if titles else wider[0], label)


def row_places(header: int, rows: Sequence[Row], skipped: int) -> tuple[int, ...]:
    """The index of the header among `rows`, then those of the rows that are read below it."""
    return (header, *(i for i in range(header + 1 + skipped, len(rows)) if any(rows[i])))


def doubtful_header(first: int, other: int, label: str) -> InputError:
    return InputError(
        f"Row {other + 1} of {label} has more cells than row {first + 1}, and may be the header or "
        f"a row of data; under [input] in the spec set skip_rows = {other} if it is the header, or "
        f"skip_rows = {first} if row {first + 1} is."
    )


def column_names(
    header: Row, below: Sequence[Row], settings: InputSpec, label: str, strict: bool
) -> list[str]:
    """The names in a header, up to its last. An unnamed column is named for its place."""
    header, below = header[: _span(header)], [row for row in below if any(row)]
    if not settings.header and _looks_merged(header, below):
        raise InputError(
            f"The header of {label} leaves columns unnamed, as merged cells do; name each column, "
            "or under [input] in the spec set skip_rows if the names are further down, or "
            "header = true to name those columns by their place."
        )
    if not settings.header and _looks_like_data(header, below, strict):
        raise InputError(
            f"The header of {label} looks like a row of data, and column names are published; "
            "under [input] in the spec give names = [...] if it has no header, skip_rows if the "
            "header is further down, or header = true if these are the names."
        )
    names = tidy_cells(pl.Series(header, dtype=pl.String))
    return [name or f"column_{index + 1}" for index, name in enumerate(names)]


def check_names(names: Sequence[str], label: str) -> None:
    if not names:
        raise InputError(f"{label} has no columns.")
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{label} has {len(names):,} columns, over the limit of {MAX_COLUMNS:,}; "
            "keep only those that the release needs."
        )
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{label} has {count} columns named {name!r}; rename all but one.")
        if "\0" in name:
            raise InputError(
                f"The column names of {label} hold NUL characters; if it is UTF-16 text, "
                "give --encoding utf-16."
            )


def _may_be_title(rows: Sequence[Row], index: int) -> bool:
    """A lone cell, or a comment or a line set apart whose text holds the separator."""
    row = rows[index]
    if filled_cells(row) == 1:
        return True
    is_set_apart = _is_comment(row) or not any(rows[min(index + 1, len(rows) - 1)])
    later = (after for after in rows[index + 1 :] if any(after) and not _is_comment(after))
    return is_set_apart and not _gaps(row) and _width(next(later, ())) > _width(row)


def _is_clear_of_titles(titles: Sequence[Row], header: Row, below: Sequence[Row]) -> bool:
    """Whether the table could not be accepted with another header, given a row more or less.

    Wide rows so outnumber the rest that the first title would still be refused as a header. And
    the next row holds a number or a date, so it could not take this header's place.
    """
    widest = max(map(_width, titles))
    wide = sum(_width(row) > widest for row in below)
    narrow = len(titles) - 1 + len(below) - wide
    return _width(header) > widest and 2 * wide > 3 * narrow and _has_data(below[0])


def _looks_merged(header: Row, below: Sequence[Row]) -> bool:
    """Several columns of values with no name, or one over what may be more names."""
    unnamed = [place for place in _gaps(header) if any(any(r[place : place + 1]) for r in below)]
    return len(unnamed) > 1 or (bool(unnamed) and not _has_data(below[0]))


def _looks_like_data(header: Row, below: Sequence[Row], strict: bool) -> bool:
    """Unless `strict`, a run of years or a word for null may be a name."""
    # The labels of a frame that was saved without names, though 0,1 may as well be a row.
    if list(header) == [str(label) for label in range(max(len(header), 3 if strict else 2))]:
        return False
    if data := [cell for cell in header if _DATA.fullmatch(cell)]:
        return strict or not _is_a_run(data)
    if strict and is_null_word(pl.Series(header[1:], dtype=pl.String)).any():
        return True
    if _most([_has_data(row) for row in below if row[: len(header)] != header]):
        return False
    signs = [
        _sign_of_a_name(name, [row[i] for row in below if any(row[i : i + 1])])
        for i, name in enumerate(header)
    ]
    return sum(signs) <= 0 and (any(signs) or len(below) >= _ROWS_TO_TELL)


def _sign_of_a_name(name: str, cells: Sequence[str]) -> int:
    """In a table of words: 1 if the first cell is unlike those below, less if it is like them."""
    if cells.count(name) > 1:
        return -1
    if not cells:
        return 0
    if 4 * len(set(cells)) <= len(cells):  # a value would have turned up again
        return 1
    own, *forms = forms_of(pl.Series([name, *cells]))
    if 4 * forms.count(own) < len(forms):
        return 1
    if own != "other":
        return -MAX_COLUMNS if own in PERSONAL else -1
    own_shape, *shapes = ((cell[:1].isupper(), " " in cell) for cell in [name, *cells])
    return int(_most([shape != own_shape for shape in shapes]))


def _is_a_run(names: Sequence[str]) -> bool:
    """Whether names count up, as the years of a wide table do."""
    if len(names) < 2 or not all(name.isdecimal() for name in names):
        return False
    return all(int(after) == int(before) + 1 for before, after in pairwise(names))


def _span(row: Row) -> int:
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)


def _width(row: Row) -> int:
    """A lone cell is one column wherever it stands, except beside an unnamed index, as in `,x`."""
    span = _span(row)
    return 1 if span > 2 and filled_cells(row) == 1 else span


def _gaps(row: Row) -> list[int]:
    """The places of the empty cells that lie between others."""
    first = next(place for place, cell in enumerate(row) if cell)
    return [place for place in range(first, _span(row)) if not row[place]]


def _is_comment(row: Row) -> bool:
    return row[0].startswith("#")


def filled_cells(row: Row) -> int:
    return sum(map(bool, row))


def _has_data(row: Row) -> bool:
    return any(map(_DATA.fullmatch, row))


def _most(flags: Sequence[bool]) -> bool:
    return 2 * sum(flags) > len(flags)
