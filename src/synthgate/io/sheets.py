"""The sheets of a workbook, as rows of text. Each cell states its own type, and is read alone."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from synthgate.data.text.cells import DURATION
from synthgate.errors import InputError, suggestion
from synthgate.io.frames import duration_cell

DIGITS = 15
"""The significant digits that a spreadsheet keeps."""
_ODS_MERGE = re.compile(rb"number-rows-spanned=.(?!1\D)")
_ISO_DURATION = re.compile(r"(-?)PT(\d{1,8})H(\d\d)M(\d\d(?:\.\d+)?)S")


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: list[list[str]]
    """From cell A1 on. Each ends at its own last cell, so that no row shows another's width."""


def read_sheets(path: Path, name: str | None) -> list[Sheet]:
    """The sheet of that name or the only sheet, or with no name the visible ones with cells."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    is_ods = path.suffix.lower() == ".ods"
    with _explain_errors(path), CalamineWorkbook.from_path(path) as book:
        if is_ods:
            _refuse_ods_merges(path)
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]
        if name in book.sheet_names:
            names = [name]
        elif name is not None and len(book.sheet_names) > 1:
            raise InputError(f"{path} has no sheet {name!r}.{suggestion(name, book.sheet_names)}")
        sheets = [Sheet(each, _rows(book, each, is_ods)) for each in names]
    return [sheet for sheet in sheets if any(sheet.rows)]


@contextmanager
def _explain_errors(path: Path) -> Iterator[None]:
    from python_calamine import CalamineError

    try:
        yield
    except OverflowError:
        raise InputError(
            f"A cell of {path} is formatted as a duration but holds millions of years; correct it."
        ) from None
    except (CalamineError, OSError, zipfile.BadZipFile) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        if "limit exceeded" in reason:
            reason += "; delete any stray cell far below or to the right, or save it as CSV"
        raise InputError(f"Cannot read {path} as a workbook: {reason}.") from None


def _refuse_ods_merges(path: Path) -> None:
    """Calamine does not report them, and would give nulls for the values that they show."""
    with zipfile.ZipFile(path) as archive:
        if _ODS_MERGE.search(archive.read("content.xml")):
            raise InputError(
                f"{path} has cells merged downward, which cannot be read from an .ods file; "
                "save it as .xlsx."
            )


def _rows(book: Any, name: str, is_ods: bool) -> list[list[str]]:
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
        text = f"{cell:.{DIGITS}g}"
        return f"{Decimal(text):f}" if 1e-9 <= abs(cell) < 1e-4 else text
    if isinstance(cell, timedelta):
        return duration_cell(cell)
    if isinstance(cell, datetime | time) and cell.microsecond:
        return str(cell)[:-3]
    return str(cell).lower()
