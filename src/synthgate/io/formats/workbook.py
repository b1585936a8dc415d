"""A table in a workbook, read as text like that of CSV, and written in the cells' own types."""

import io
import logging
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any

import polars as pl

from synthgate.data.source import Source
from synthgate.data.text.cells import DURATION
from synthgate.data.text.dates import CODINGS
from synthgate.data.types import ColumnType
from synthgate.errors import InputError, suggestion
from synthgate.io.frames import duration_cell
from synthgate.io.header import (
    HEAD_ROWS,
    MAX_PREAMBLE,
    check_names,
    column_names,
    filled_cells,
    find_header,
    row_places,
)
from synthgate.io.registry import Batch, FileFormat, ReadOptions
from synthgate.spec.document import toml_value
from synthgate.spec.sections import InputSpec
from synthgate.storage import scratch_folder

log = logging.getLogger(__name__)

Sheet = list[list[str]]
"""Rows from cell A1 on. Each ends at its own last cell, so that none shows another's width."""

# Round numbers, not tuned.
_FEW_NOTES, _NOTE_SHARE = 3, 0.05

# Excel's own limits, less one row for the header.
_MAX_ROWS = 1_048_575
_MAX_CHARACTERS = 32_767
# Excel has no earlier dates, and counts a 29 February 1900 that never was.
_FIRST_DATE = date(1900, 3, 1)
_LONGEST = timedelta(days=2_958_465)
_DIGITS = 15
"""The significant digits that a spreadsheet keeps."""
_ODS_MERGE = re.compile(rb"number-rows-spanned=.(?!1\D)")
_ISO_DURATION = re.compile(r"(-?)PT(\d{1,8})H(\d\d)M(\d\d(?:\.\d+)?)S")
_CELL_FORMATS = {
    "date": "yyyy-mm-dd",
    "datetime": "yyyy-mm-dd hh:mm:ss",
    "time": "hh:mm:ss",
    "duration": "[h]:mm:ss",
}


def read(path: Path, options: ReadOptions) -> Source:
    settings = options.settings
    sheet = _only_table(_read_sheets(path, settings.sheet), path)
    head = [[cell.strip() for cell in row] for row in sheet[:HEAD_ROWS]]
    index = find_header(head, settings, str(path))
    if settings.names:
        names, first, body = list(settings.names), 0, index
    else:
        first, body = next(i for i, cell in enumerate(head[index]) if cell), index + 1
        header, *below = (row[first:] for row in head[index:])
        names = column_names(header, below, settings, str(path), options.strict)
    check_names(names, str(path))
    end, rows = first + len(names), sheet[body + settings.skip_after_header :]
    if settings.names and (width := max(map(len, sheet))) < end:
        raise InputError(f"{path} has {width} columns, but [input] names {len(names)}.")
    _check_beside(rows, range(first, end), path)
    records = [row[first:end] for row in rows if any(map(str.strip, row[first:end]))]
    records = records[: max(0, len(records) - (settings.skip_footer or 0))]
    # The names come first, so that there is a column for each however short the rows are.
    columns = (pl.Series(cells[1:], dtype=pl.String) for cells in zip_longest(names, *records))
    table = pl.DataFrame({n: c.replace("", None) for n, c in zip(names, columns, strict=True)})
    named = [row[first:end] for row in head]
    places = () if settings.names else row_places(index, named, settings.skip_after_header)
    return replace(Source.of(table, dict.fromkeys(names)), places=places)


def _only_table(sheets: dict[str, Sheet], path: Path) -> Sheet:
    """The first sheet is read, or none: it is refused if another may hold the table or its rest."""
    if len(sheets) < 2:
        return next(iter(sheets.values()), [])
    first, *others = sheets
    rows = [row for row in sheets[first] if row]
    width = max(map(filled_cells, rows[:MAX_PREAMBLE]))
    headers = [row for row in rows[:MAX_PREAMBLE] if filled_cells(row) > 1][:1]
    for other in others:
        theirs = [row for row in sheets[other] if row]
        has_header = any(row in headers for row in theirs[:MAX_PREAMBLE])
        is_as_wide = filled_cells(theirs[0]) == width > 3
        if has_header or is_as_wide or len(theirs) >= len(rows) or width == 1:
            longest = max(sheets, key=lambda name: sum(map(bool, sheets[name])))
            raise InputError(
                f"The sheet {other!r} of {path} may hold the table, or more of it than "
                f"{first!r} does; put all its rows on one sheet, and name that with "
                f"sheet = {toml_value(longest)} or the like under [input] in the spec."
            )
    log.warning(f"Reading the sheet {first!r} of {path}; set sheet under [input] for another.")
    return sheets[first]


def sheet_names(path: Path) -> list[str]:
    with _open_workbook(path) as book:
        return list(book.sheet_names)


def _read_sheets(path: Path, name: str | None) -> dict[str, Sheet]:
    """The sheet of that name or the only sheet, or with no name the visible ones with cells."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    is_ods = path.suffix.lower() == ".ods"
    with _open_workbook(path) as book:
        if is_ods:
            _refuse_ods_merges(path)
        known = book.sheet_names
        names = [
            each.name
            for each in book.sheets_metadata
            if each.visible == SheetVisibleEnum.Visible and each.typ == SheetTypeEnum.WorkSheet
        ]
        if name in known:
            names = [name]
        elif name is not None and len(known) > 1:
            raise InputError(f"{path} has no sheet {name!r}.{suggestion(name, known)}")
        sheets = {each: _rows(book, each, is_ods) for each in names}
    return {each: rows for each, rows in sheets.items() if any(rows)}


@contextmanager
def _open_workbook(path: Path) -> Iterator[Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            yield book
    except OverflowError:
        raise InputError(
            f"A cell of {path} is formatted as a duration but holds millions of years; correct it."
        ) from None
    except (CalamineError, OSError, zipfile.BadZipFile) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        if "limit exceeded" in reason:
            reason += "; delete any stray cell far below or to the right, or save it as CSV"
        elif not isinstance(error, OSError):
            reason += (
                ". If it opens in a spreadsheet, as exports with a wrong extension do, save it "
                "from there as .xlsx"
            )
        raise InputError(f"Cannot read {path} as a workbook: {reason}.") from None


def _refuse_ods_merges(path: Path) -> None:
    """Calamine does not report them, and would give nulls for the values that they show."""
    with zipfile.ZipFile(path) as archive:
        if _ODS_MERGE.search(archive.read("content.xml")):
            raise InputError(
                f"{path} has cells merged downward, which cannot be read from an .ods file; "
                "save it as .xlsx."
            )


def _rows(book: Any, name: str, is_ods: bool) -> Sheet:
    sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
    if sheet.start is None:
        return []
    # `iter_rows` starts at the first row of the sheet, but at the first column that is used.
    margin, rows = [""] * sheet.start[1], []
    for cells in sheet.iter_rows():
        end = len(cells)
        while end and cells[end - 1] == "":
            end -= 1
        row = [_text(cell, is_ods) for cell in cells[:end]]
        rows.append(margin + row if any(map(str.strip, row)) else [])
    for (top, left), (bottom, _) in [] if is_ods else sheet.merged_cell_ranges:
        if shown := "".join(rows[top][left : left + 1] if top < len(rows) else ()):
            # A row with no cell of its own is only the lower part of a tall one.
            for row in filter(None, rows[top + 1 : bottom + 1]):
                row += [""] * (left + 1 - len(row))
                row[left] = shown
    return rows


def _text(cell: Any, is_ods: bool) -> str:
    if isinstance(cell, str):
        if is_ods and (parts := _ISO_DURATION.fullmatch(cell)):
            return DURATION + "{}{}:{}:{}".format(*parts.groups())
        return cell
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 2**63:
            return str(int(cell))
        text = f"{cell:.{_DIGITS}g}"
        return f"{Decimal(text):f}" if 1e-9 <= abs(cell) < 1e-4 else text
    if isinstance(cell, timedelta):
        return duration_cell(cell)
    if isinstance(cell, datetime | time) and cell.microsecond:
        return str(cell)[:-3]
    return str(cell).lower()


def _check_beside(rows: Sheet, named: range, path: Path) -> None:
    """Notes and row numbers beside the table are left out. A column that lacks a name is not."""
    from xlsxwriter.utility import xl_col_to_name

    beside: defaultdict[int, list[str]] = defaultdict(list)
    for row in rows:
        for place in (*range(min(named.start, len(row))), *range(named.stop, len(row))):
            if row[place].strip():
                beside[place].append(row[place])
    for place, cells in beside.items():
        is_index = place < named.start and all(map(str.isdecimal, cells))
        if is_index and len(set(cells)) == len(cells):
            continue  # as pandas writes one
        if len(cells) > max(_FEW_NOTES, _NOTE_SHARE * len(rows)):
            raise InputError(
                f"Column {xl_col_to_name(place)} of {path} has {len(cells):,} cells but no name; "
                "give it one, or delete it."
            )
    if beside:
        letters = ", ".join(map(xl_col_to_name, sorted(beside)[:5]))
        log.warning(f"Notes or row numbers beside the table in {path} are left out: {letters}.")


def write(batches: Iterator[Batch], stream: IO[bytes], _settings: InputSpec) -> None:
    """One sheet. Text is never a formula or a link, and what Excel would damage is text."""
    with _new_workbook(stream) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})  # equal rows give equal bytes
        sheet = book.add_worksheet()
        formats = {kind: book.add_format({"num_format": f}) for kind, f in _CELL_FORMATS.items()}
        row = 0
        for batch in batches:
            types = [column.type for column in batch]
            styles = [None if t.spelling.format in CODINGS else formats.get(t.kind) for t in types]
            if not row:
                sheet.set_column(0, len(batch) - 1, len(_CELL_FORMATS["datetime"]))
                _write_row(sheet, 0, [column.name for column in batch], styles)
            for cells in zip(*(_cell_values(c.values, c.type) for c in batch), strict=True):
                row += 1
                _write_row(sheet, row, cells, styles)


@contextmanager
def _new_workbook(stream: IO[bytes]) -> Iterator[Any]:
    """XlsxWriter spools rows to temporary files, which it leaves behind if it is stopped."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    packed = io.BytesIO()  # or on a full disk its abandoned ZipFile complains when it is freed
    try:
        with scratch_folder() as scratch, Workbook(packed, options | {"tmpdir": scratch}) as book:
            yield book
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError, such as a full disk
    stream.write(packed.getbuffer())


def _write_row(sheet: Any, row: int, cells: Iterable[Any], styles: list[Any]) -> None:
    for place, cell in enumerate(cells):
        if not isinstance(cell, str):
            sheet.write(row, place, cell, None if cell is None else styles[place])
        elif len(cell) > _MAX_CHARACTERS:
            raise InputError(f"A cell holds at most {_MAX_CHARACTERS:,} characters; write CSV.")
        else:
            sheet.write_string(row, place, cell)  # `write` would take {=A1} for a formula


def _cell_values(values: pl.Series, column: ColumnType) -> list[Any]:
    if column.codes and values.dtype == pl.String:
        cells = _cell_values(column.parse(values), replace(column, codes=()))
        is_code = values.is_in(list(column.codes))
        choices = zip(is_code, values, cells, strict=True)
        return [word if code or cell is None else cell for code, word, cell in choices]
    if column.spelling.format in CODINGS and values.dtype.is_temporal():
        return [int(x) if x and x[0] != "0" else x for x in column.spell(values)]
    fits = _fits_a_cell(values, column)
    if fits is None:
        return column.spell(values).to_list()
    native = values.cast(pl.String).cast(pl.Float64) if values.dtype.is_numeric() else values
    if fits.all():
        return native.to_list()
    cases = zip(fits, native, column.spell(values), strict=True)
    return [value if fit else text for fit, value, text in cases]


def _fits_a_cell(values: pl.Series, column: ColumnType) -> pl.Series | None:
    """Which values a cell can hold as they are, or None if the column is written as text."""
    if values.dtype.is_float():
        return values.is_finite()
    if values.dtype.is_numeric():
        return values.to_physical().cast(pl.Float64).abs() < 10**_DIGITS
    if values.dtype == pl.Boolean and column.spelling.says_true_and_false:
        return values.is_not_null()
    if values.dtype == pl.Duration:  # Excel shows a negative one as ####
        is_whole = values.cast(pl.Duration("ms")).cast(values.dtype) == values
        return (values.is_between(timedelta(0), _LONGEST) & is_whole).fill_null(False)
    if values.dtype in (pl.Date, pl.Datetime, pl.Time) and not column.time_zone:
        in_range = values.dtype == pl.Time or values.dt.date() >= _FIRST_DATE
        is_coarse = values.dtype == pl.Date or values.dt.nanosecond() % 10**6 == 0
        return values.is_not_null() & in_range & is_coarse
    return None


FORMAT = FileFormat(
    extensions=(".xlsx",),
    read_only_extensions=(".xlsm", ".xlsb", ".xls", ".ods"),
    read=read,
    write=write,
    output_settings=lambda *_: InputSpec(skip_rows=0, header=True, rows_are_data=True),
    has_layout=True,
    max_rows=_MAX_ROWS,
)
