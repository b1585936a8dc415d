"""The cells in the lines of a stream.

A line is one record of CSV or JSON, or malformed. How it is read depends on itself and on the
header, and never on the lines beside it.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.column_names import given_name, safe_name
from synthgate.data.text.cells import tidy_cells, unescape_formulas
from synthgate.data.text.numerals import EITHER
from synthgate.errors import InputError, suggestion
from synthgate.io.csv_parser import NO_SEPARATOR, is_well_quoted, parse
from synthgate.io.dialect import Head, read_head, separator_of, without_hint
from synthgate.io.formats.json_lines import FORMAT as JSON_LINES
from synthgate.io.formats.json_lines import json_cells, too_deep
from synthgate.io.header import HEAD_ROWS, MAX_PREAMBLE, check_names
from synthgate.io.registry import extension_of
from synthgate.spec.sections import InputSpec

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Layout:
    places: dict[str, int]
    """Where each wanted column is in a line, by its name as given."""
    width: int = 0
    separator: str | None = None
    """None for JSON Lines."""
    mark: str | None = None
    """The decimal mark, or EITHER if neither the spec nor the format settles it."""

    def cells(self, lines: pl.Series) -> tuple[pl.DataFrame, Flags, Flags]:
        """The cells of the lines that are records, which those are, and which are malformed.

        An empty row is neither.
        """
        sound = ~lines.str.contains_any(["\0", "\N{REPLACEMENT CHARACTER}"])
        if self.separator is None:
            sound &= lines.str.contains(r"^[ \t]*\{.*\}[ \t]*$") & ~too_deep(lines)
            cells, parsed = self._json_cells(lines.filter(sound))
            is_record = _expand_flags(parsed, sound)
            return cells, is_record, ~is_record
        sound &= is_well_quoted(lines, self.separator)
        records = parse(_join_lines(lines.filter(sound)), self.separator, self.width)
        is_empty = records.is_empty.to_numpy()
        # A short line of a stream is likelier to be torn than to end in nulls.
        is_whole = (records.counts == self.width) & ~is_empty
        cells = pl.DataFrame({safe_name(n): records.cells[:, at] for n, at in self.places.items()})
        is_malformed = ~_expand_flags(is_whole | is_empty, sound)
        return cells.filter(is_whole), _expand_flags(is_whole, sound), is_malformed

    def _json_cells(self, lines: pl.Series) -> tuple[pl.DataFrame, Flags]:
        """Polars does not say which line is at fault, so the lines are halved until it is alone."""
        try:
            return json_cells(_join_lines(lines), self.places), np.ones(len(lines), bool)
        except pl.exceptions.PolarsError:
            if len(lines) == 1:
                return json_cells("", self.places), np.zeros(1, bool)
        half = len(lines) // 2
        cells, parsed = zip(*map(self._json_cells, (lines[:half], lines[half:])), strict=True)
        return pl.concat(cells), np.concatenate(parsed)


def split_lines(text: str) -> pl.Series:
    """The lines that are not blank."""
    lines = pl.Series([text.replace("\r", "\n")]).str.split("\n").explode()
    lines = lines.str.strip_prefix("\N{BYTE ORDER MARK}")
    return lines.filter(lines.str.contains(r"\S"))


def layout_of(
    lines: pl.Series, wanted: list[str], settings: InputSpec, label: str
) -> tuple[Layout, int]:
    """The layout that a stream's first lines show, and how many of them come before its rows."""
    wanted = list(map(given_name, wanted))
    as_json = Layout(dict.fromkeys(wanted, 0), mark="."), 0
    if extension_of(label) in JSON_LINES.extensions or lines[0].lstrip().startswith("{"):
        return as_json
    if settings.names:
        dialect, above = read_head(_join_lines(lines.head(HEAD_ROWS)), settings, label)
        names, width, separator = list(dialect.names), dialect.width, dialect.separator
    else:
        names, separator, above = _header(lines, wanted, settings)
        width, above = len(names), above + 1 + settings.skip_after_header
    places = _places(names, wanted)
    for name in wanted:
        if name not in places:
            # With no header, what came first was the end of a torn record.
            if lines.head(2).str.contains(r"^\s*\{").any():
                return as_json
            raise InputError(
                f"The header of {label} has no column {name!r}; leave it out with --drop."
                + suggestion(name, names)
            )
    check_names([name for name in names if name in wanted] or wanted, label)
    mark = settings.decimal or ("." if separator == "," else EITHER)
    return Layout(places, width, separator, mark), above


def _header(lines: pl.Series, wanted: list[str], settings: InputSpec) -> tuple[list[str], str, int]:
    """The first line that names every wanted column, or else the one that names most."""
    start = settings.skip_rows or 0
    text, given = without_hint(_join_lines(lines.head(start + MAX_PREAMBLE)), settings)
    readings = []
    for index, line in enumerate(text.split("\n")[:-1]):
        for separator in [given] if given else [separator_of(line), " ", NO_SEPARATOR]:
            row = pl.Series(Head.of(line + "\n", separator).rows[0], dtype=pl.String)
            names = unescape_formulas(tidy_cells(row)).fill_null("").to_list()
            if len(_places(names, wanted)) == len(wanted):
                return names, separator, index
            readings.append((names, separator, index))
    return max(readings, key=lambda reading: len(_places(reading[0], wanted)))


def _places(names: list[str], wanted: list[str]) -> dict[str, int]:
    exact = {name or f"column_{place + 1}": place for place, name in enumerate(names)}
    folded = {name.casefold(): place for name, place in exact.items()}
    found = (name for name in wanted if name.casefold() in folded)
    return {name: exact.get(name, folded[name.casefold()]) for name in found}


def _expand_flags(flags: Flags, among: pl.Series) -> Flags:
    """Flags of the lines `among` all lines, as flags of them all."""
    spread = among.to_numpy().copy()
    spread[spread] = flags
    return spread


def _join_lines(lines: pl.Series) -> str:
    return str((lines + "\n").str.join().item())
