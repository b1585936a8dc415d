"""The files of SPSS."""

from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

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
    "date": "[AEJS]?DATE|QYR|MOYR|WKYR",
    "datetime": "DATETIME|YMDHMS",
    "duration": "[DM]?TIME",
}
_MOST_MISSING = 3


def _save(columns: list[StoredColumn], path: Path) -> None:
    arguments, cells, missing = shared_arguments(columns), {}, {}
    for each in columns:
        missing[each.name], undeclared = _missing(each)
        cells[each.name] = each.values.replace(undeclared, None) if undeclared else each.values
        if each.values.dtype.is_numeric() and not each.format:
            decimals = 2 if each.decimals is None else each.decimals
            shown = "F8.0" if each.values.dtype.is_integer() else f"F{8 + decimals}.{decimals}"
            arguments["variable_format"][each.name] = shown
    library().write_sav(
        pl.DataFrame(cells),
        path,
        row_compress=True,
        variable_value_labels={each.name: each.value_labels for each in columns},
        missing_ranges=missing,
        **arguments,
    )


def _missing(column: StoredColumn) -> tuple[list[Any], list[Any]]:
    """Three values, or a range and one value; and any for which that leaves no room.

    The range is that of the published codes, since the real file's may end at a person's value.
    """
    spanned = sorted(each.value for each in column.labelled if each.missing == "range")
    single = [each.value for each in column.labelled if each.missing == "value"]
    if len(spanned) < 2 or len(spanned + single) <= _MOST_MISSING:
        values = spanned + single
        return values[:_MOST_MISSING], values[_MOST_MISSING:]
    return [{"lo": spanned[0], "hi": spanned[-1]}, *single[:1]], single[1:]


SPSS = Package(
    name="SPSS",
    parsers={".sav": "sav/zsav", ".zsav": "sav/zsav", ".por": "por"},
    epoch=date(1582, 10, 14),
    seconds={"date": 1, "datetime": 1, "duration": 1},
    time_formats={"date": "DATE11", "datetime": "DATETIME20", "duration": "TIME11"},
    time_patterns=_KINDS,
    kept_format=lambda shown: shown if shown.startswith(("WKDAY", "MONTH")) else None,
    has_letters=False,
    save=_save,
    written_at=(rb"(?s)(?<=\A.{92}).{17}", b"01 Jan 0000:00:00"),
)
FORMAT = FileFormat(
    extensions=(".sav",),
    read_only_extensions=(".zsav", ".por"),
    read=partial(reading.read, SPSS),
    write=partial(writing.write, SPSS),
    can_be_compressed=True,
)
