"""The data sets and transport files of SAS. Only the latter have a published format to write."""

import math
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
    "datetime": "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*"
    "|(E|B|IS)8601D[TNZX]",
    "date": "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|YEAR"
    "|WEEKDAT[EX]|WORDDAT[EX]|NLDATE[A-Z]*|(E|B|IS)8601DA",
    "duration": "TIME|TIMEAMPM|HHMM|MMSS|(E|B|IS)8601TM",
}
_XPORT_RECORD = 80
_MARK = 0x10_5347_4154_0000
"""The digits of a number, far smaller than any in a table, that stands in for a code such as .A."""


def _save(columns: list[StoredColumn], path: Path) -> None:
    """The library writes no code such as .A, which is its letter and seven bytes of zero."""
    cells = {}
    marks: dict[str, int] = {}
    for each in columns:
        cells[each.name] = each.values
        if each.letters is not None:
            own = {letter: _MARK + ord(letter) for letter in each.letters.drop_nulls().unique()}
            # An IBM float whose first byte is 1 is 16⁻⁶³ times the fraction in its other seven.
            numbers = {letter: math.ldexp(mark, -56 - 4 * 63) for letter, mark in own.items()}
            cells[each.name] = each.letters.replace_strict(
                numbers, default=each.values, return_dtype=pl.Float64
            )
            marks |= own
    # Version 5, which more programs read, has room only for short names, labels and strings.
    is_short = all(
        len(each.name.encode()) <= 8
        and len((each.label or "").encode()) <= 40
        and len((each.format or "").rstrip("0123456789.")) <= 8
        and not (each.values.dtype == pl.String and (each.values.str.len_bytes() > 200).any())
        for each in columns
    )
    library().write_xport(
        pl.DataFrame(cells),
        path,
        file_format_version=5 if is_short else 8,
        **shared_arguments(columns),
    )
    contents = path.read_bytes()
    for letter, mark in marks.items():
        contents = contents.replace(b"\1" + mark.to_bytes(7), letter.upper().encode() + bytes(7))
    path.write_bytes(contents)


def _is_cut_short(contents: bytes) -> bool:
    """A transport file has no count of its rows, but is made of whole records."""
    return contents.startswith(b"HEADER RECORD") and len(contents) % _XPORT_RECORD > 0


SAS = Package(
    name="SAS",
    parsers={".xpt": "xport", ".sas7bdat": "sas7bdat"},
    epoch=date(1960, 1, 1),
    seconds={"date": 86_400, "datetime": 1, "duration": 1},
    time_formats={"date": "DATE9", "datetime": "DATETIME20", "duration": "TIME8"},
    time_patterns={kind: f"(?i:{names})" for kind, names in _KINDS.items()},
    # Its name finds the value labels, which SAS keeps in a catalogue of their own.
    kept_format=lambda shown: name if (name := shown.rstrip("0123456789.")) != "$" else None,
    has_letters=True,
    save=_save,
    written_at=(rb"\d\d[A-Z]{3}\d\d(:\d\d){3}", b"01JAN00:00:00:00"),
    is_cut_short=_is_cut_short,
)
FORMAT = FileFormat(
    extensions=(".xpt",),
    read_only_extensions=(".sas7bdat",),
    read=partial(reading.read, SAS),
    write=partial(writing.write, SAS),
    can_be_compressed=True,
)
