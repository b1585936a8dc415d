"""Whole lines from a pipe or a growing file as they come, and their cells.

A line is one record of CSV or JSON, or malformed. How it is read depends on itself and on the
header, and never on the lines beside it.
"""

import codecs
import hashlib
import os
import select
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import FileIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.column_names import given_name, safe_name
from synthgate.data.text.cells import tidy_cells, unescape_formulas
from synthgate.data.text.numerals import EITHER
from synthgate.errors import InputError, suggestion
from synthgate.io.blocks import encoding_of
from synthgate.io.compression import COMPRESSIONS
from synthgate.io.csv_parser import NO_SEPARATOR, is_well_quoted, parse
from synthgate.io.dialect import Head, read_head, separator_of, without_hint
from synthgate.io.formats.json_lines import FORMAT as JSON_LINES
from synthgate.io.formats.json_lines import json_cells, too_deep
from synthgate.io.header import HEAD_ROWS, MAX_PREAMBLE, check_names
from synthgate.io.registry import extension_of, formats
from synthgate.spec.sections import InputSpec
from synthgate.storage import PathLike

Flags = NDArray[np.bool_]

# Round numbers, not tuned.
_CHUNK_BYTES = 4 << 20
_GATHER_SECONDS = 0.05
_POLL_SECONDS = 0.1
_MARK_BYTES = 1024

_WIDEST_UNIT = 4
"""The bytes in a code unit of UTF-32."""
# It stands in for a line longer than a chunk, and is malformed in every format and encoding.
_OVERLONG = b"\0" * _WIDEST_UNIT


class Feed:
    def __init__(self, file: FileIO, label: str, follow: bool, encoding: str | None) -> None:
        self._file, self.label = file, label
        self._named, self._start = encoding, b""
        self.is_file = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        self._follow = follow and self.is_file
        self.offset = file.tell() if self.is_file else 0
        """The end of the last whole line that was given out."""
        self._rest = b""

    @property
    def rest(self) -> str:
        """What follows `offset`: a line that has not ended."""
        return self._decode(self._rest)

    def __iter__(self) -> Iterator[str]:
        position = self.offset
        while (data := self._read(position)) or self._follow:
            position += len(data)
            if not data:
                time.sleep(_POLL_SECONDS)
                continue
            self._start += data[: _WIDEST_UNIT - len(self._start)]
            data = self._rest + data
            end = self._last_line_end(data)
            self._rest = data[end:]
            if end:
                self.offset = position - len(self._rest)
                yield self._decode(data[:end])
            elif len(data) > _CHUNK_BYTES:
                self._rest = _OVERLONG + data[len(data) - len(data) % _WIDEST_UNIT :]

    def mark(self, offset: int) -> str:
        """A digest of the bytes before `offset`, by which the file can be known again."""
        if not self.is_file:
            return ""
        position, start = self._file.tell(), max(offset - _MARK_BYTES, 0)
        self._file.seek(start)
        digest = hashlib.sha256(self._file.read(offset - start)).hexdigest()
        self._file.seek(position)
        return digest

    def seek(self, offset: int) -> None:
        self._file.seek(0)
        self._start = self._file.read(min(offset, _WIDEST_UNIT))
        self.offset = self._file.seek(offset)

    @property
    def _encoding(self) -> str:
        """With its byte order, since only the first chunk has the mark."""
        name = codecs.lookup(encoding_of(self._start, self._named)).name.removesuffix("-sig")
        if name not in ("utf-16", "utf-32"):
            return name
        is_big = self._start.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
        return name + ("-be" if is_big else "-le")

    def _decode(self, data: bytes) -> str:
        """Bytes that do not decode leave a mark in their line."""
        return data.decode(self._encoding, errors="replace")

    def _last_line_end(self, data: bytes) -> int:
        ends = [0]
        for sign in ("\n".encode(self._encoding), "\r".encode(self._encoding)):
            at = data.rfind(sign)
            while at > 0 and at % len(sign):  # the halves of two other characters
                at = data.rfind(sign, 0, at + len(sign) - 1)
            ends.append(at + len(sign) if at >= 0 else 0)
        return max(ends)

    def _read(self, position: int) -> bytes:
        """Wait for some bytes; from a pipe, gather for a moment, since each read is small."""
        if self._follow and self._is_replaced(position):
            raise InputError(
                f"{self.label} was cut short or replaced while it was followed; to follow a "
                "rotating log, pipe it in from `tail -F`."
            )
        parts = [self._file.read(_CHUNK_BYTES)]
        size, deadline = len(parts[0]), time.monotonic() + _GATHER_SECONDS
        while parts[-1] and size < _CHUNK_BYTES and not self.is_file and os.name == "posix":
            wait = deadline - time.monotonic()
            if wait < 0 or not select.select([self._file], [], [], wait)[0]:
                break
            parts.append(self._file.read(_CHUNK_BYTES - size))
            size += len(parts[-1])
        return b"".join(parts)

    def _is_replaced(self, position: int) -> bool:
        opened = os.fstat(self._file.fileno())
        if opened.st_size != position:
            return opened.st_size < position
        try:
            return not os.path.samestat(opened, os.stat(self._file.name))  # noqa: PTH116
        except OSError:
            return True


@contextmanager
def open_feed(
    path: PathLike | None, follow: bool = False, encoding: str | None = None
) -> Iterator[Feed]:
    """None and `-` are standard input. With `follow`, a file's end is waited at."""
    is_stdin = path is None or os.fspath(path) == "-"
    label = "standard input" if is_stdin else str(path)
    known = formats().get(extension := extension_of(label))
    if extension.endswith(COMPRESSIONS) or (known and not known.is_line_based):
        raise InputError(
            f"{label} cannot be read line by line; give the stream as plain CSV or JSON Lines."
        )
    try:
        file = FileIO(sys.stdin.fileno(), closefd=False) if is_stdin else FileIO(label)
    except OSError as error:
        raise InputError(f"Cannot read {label}: {error.strerror}.") from error
    with file:
        yield Feed(file, label, follow, encoding)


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
