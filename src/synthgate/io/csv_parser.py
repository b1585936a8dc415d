"""The one parser of delimited text, for headers, bodies and streams: pyarrow's.

Lines end in LF. A record's cells depend on its own text and on nothing around it.
"""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

NO_SEPARATOR = "\x1e"
"""Stands in for the separator of a file of one column, whose cells may hold any of the others."""

_QUOTED = '"(?:[^"]|"")*"'
_EXTRA_SPACE = re.compile(f"((?<![^ ]){_QUOTED})| (?= )")


@dataclass(frozen=True)
class Records:
    cells: pl.DataFrame
    """A row for each record, blank lines too. An empty cell is null, unless it is written `""`."""
    counts: NDArray[np.int64]
    """The cells in each record. One that does not fit has its whole text in the first column."""

    @property
    def is_empty(self) -> pl.Series:
        """Rows of nothing but separators and spaces. A row of nulls is written `"",,` to stay."""
        empty = pl.repeat(True, self.cells.height, eager=True)
        for column in self.cells:
            if empty.any():
                empty &= ((column.str.strip_chars_start() == "") & (column != "")).fill_null(True)
        return empty

    def first_lines(self) -> NDArray[np.int64]:
        """The lines above each record, and then the number of lines."""
        breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
        lines = self.cells.select(breaks).to_series().to_numpy().astype(np.int64) + 1
        return np.append(0, np.cumsum(lines))


def parse(text: str, separator: str, width: int) -> Records:
    """Records of `width` cells: short ones end in nulls, and blank cells past it are dropped."""
    cells, ragged = _read(_strip_before_quotes(text, separator), separator, width)
    counts = np.full(cells.height + len(ragged), width)
    if not ragged:
        return Records(cells, counts)
    places, found, texts = zip(*ragged, strict=True)
    fitted = (_fit_to_width(*each, separator, width) for each in zip(texts, found, strict=True))
    # A quote left open can only be in the last record, so no record reaches into another.
    mended, unfit = _read("\n".join(fitted) + "\n", separator, width)
    counts[list(places)] = np.minimum(found, width)
    if unfit:
        among, unfit_counts, unfit_texts = zip(*unfit, strict=True)
        counts[np.take(places, among)] = np.maximum(unfit_counts, np.take(found, among))
        whole = pl.DataFrame({cells.columns[0]: unfit_texts})
        mended = _interleave(mended, whole, among)
    return Records(_interleave(cells, mended, places), counts)


def ends_in_quotes(text: str, separator: str, width: int) -> bool:
    """Whether lines of text stop inside a cell: a blank line after them is then no record."""
    if '"' not in text:
        return False
    cells, ragged = _read(_strip_before_quotes(text, separator) + "\n", separator, width)
    if ragged and ragged[-1][0] == cells.height + len(ragged) - 1:
        return True
    return cells[-1, -1] is not None


def is_well_quoted(texts: pl.Series, separator: str) -> pl.Series:
    """Whether each quote that opens a cell is closed at the cell's end.

    pyarrow reads on past such a fault, and so takes later rows into the cell without a word.
    """
    return texts.str.contains(_quoting_pattern(separator))


def misquoted_line(text: str, separator: str) -> int | None:
    """The number of lines above the first cell that is not well quoted, if there is one."""
    texts = pl.Series([text])
    if '"' not in text or is_well_quoted(texts, separator).item():
        return None
    sound: str = texts.str.extract(_quoting_pattern(separator, is_whole=False), 0).item()
    return sound.count("\n")


def has_stray_quotes(text: str, separator: str) -> bool:
    """Whether a cell that is not quoted holds a quote, as `5" pipe` does."""
    return not pl.Series([text]).str.contains(_quoting_pattern(separator, strays=False)).item()


def _quoting_pattern(separator: str, *, is_whole: bool = True, strays: bool = True) -> str:
    ends, pad = rf"\x{ord(separator):02x}\n", "" if separator == " " else " *"
    barred = ends if strays else f'"{ends}'
    cell = f'{pad}(?:{_QUOTED}{pad}|[^ "{ends}][^{barred}]*)?'
    return rf"\A(?:{cell}[{ends}])*" + (rf"{cell}\z" if is_whole else "")


def _strip_before_quotes(text: str, separator: str) -> str:
    """pyarrow knows a quote only as a cell's first character, and people type `40, "a, b"`."""
    if separator == " " or '"' not in text:
        return text
    start, texts = rf"(?m)(^|\x{ord(separator):02x})", pl.Series([text])
    if not texts.str.contains(f'{start} +"').item():
        return text
    unpadded: str = texts.str.replace_all(f"{start} *({_QUOTED}?)", "${1}${2}").item()
    return unpadded


def _read(text: str, separator: str, width: int) -> tuple[pl.DataFrame, list[tuple[int, int, str]]]:
    """The records that have `width` cells, and the place, cells and text of each other one."""
    import pyarrow as pa
    from pyarrow import csv

    ragged = []

    def set_aside(row: csv.InvalidRow) -> str:
        ragged.append((row.number - 2, row.actual_columns, row.text))
        return "skip"

    names = [str(place) for place in range(width)]
    # Below a header, or pyarrow would take a byte-order mark off whichever row came first.
    data = f"{separator.join(names)}\n{text}".encode()
    table = csv.read_csv(
        pa.py_buffer(data),
        # Rows are numbered only on one thread.
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return pl.DataFrame(table), ragged


def _fit_to_width(text: str, count: int, separator: str, width: int) -> str:
    """A ragged record's text with `width` cells, if that takes no value away."""
    if count < width:
        return text + separator * (width - count)
    if separator == " ":  # columns aligned with runs of spaces
        return _EXTRA_SPACE.sub(r"\1", text).strip(" ")
    kept, *extra = text.rsplit(separator, count - width)
    return text if any(cell.strip() not in ("", '""') for cell in extra) else kept


def _interleave(rows: pl.DataFrame, others: pl.DataFrame, places: tuple[int, ...]) -> pl.DataFrame:
    """`others` at their `places`, and `rows` in order around them."""
    is_other = np.zeros(rows.height + others.height, bool)
    is_other[list(places)] = True
    order = np.where(is_other, rows.height + np.cumsum(is_other), np.cumsum(~is_other)) - 1
    return pl.concat([rows, others], how="diagonal")[order]
