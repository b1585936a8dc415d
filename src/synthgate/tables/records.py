"""Lines of CSV or JSON as cells, one record to a line, with the malformed marked."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from synthgate.errors import InputError, suggestion
from synthgate.spec.input import InputSpec
from synthgate.tables.delimited import read_head
from synthgate.tables.header import HEAD_ROWS
from synthgate.tables.numerals import EITHER, Numerals
from synthgate.tables.types import NUMBERS, Types

# A line with more could nest deeply enough to overflow the stack of Polars' reader.
_MOST_BRACKETS = 500


@dataclass(frozen=True)
class Layout:
    places: dict[str, int]
    """Where each wanted column is in a line."""
    width: int = 0
    separator: str | None = None
    """None for JSON Lines."""
    is_spaced: bool = False
    mark: str | None = None
    """The decimal mark, if the first rows show it."""
    numbers: Sequence[str] = ()
    """Keys that are tried as JSON numbers first, which is twice as fast as going through text."""

    def cells(self, lines: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
        """The cells of the lines that are well formed, and which those are."""
        sound = ~lines.str.contains_any(["\0", "\N{REPLACEMENT CHARACTER}"])
        if self.separator is None:
            return self._json_cells(lines, sound)
        sign = f"\\x{ord(self.separator):02x}"
        if self.is_spaced:
            lines = lines.str.replace_all(f'{sign} +"', self.separator + '"')
        bare = lines
        if lines.str.contains('"', literal=True).any():
            cell = f'(?:"(?:[^"]|"")*"|[^"{sign}]*)'
            sound &= lines.str.contains(f"^{cell}(?:{sign}{cell})*$")
            bare = lines.str.replace_all('"[^"]*"', "")
        sound &= bare.str.count_matches(self.separator, literal=True) == self.width - 1
        schema = dict.fromkeys(map(str, range(self.width)), pl.String)
        header = pl.Series([self.separator.join(schema)])
        text = _joined(pl.concat([header, lines.filter(sound).alias("")]))
        table = pl.read_csv(text, separator=self.separator, schema=schema)
        return pl.DataFrame({name: table[str(at)] for name, at in self.places.items()}), sound

    def _json_cells(self, lines: pl.Series, sound: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
        lines = lines.str.strip_chars()
        sound &= lines.str.starts_with("{") & lines.str.ends_with("}")
        if (lines.str.len_bytes() > _MOST_BRACKETS).any():
            sound &= lines.str.count_matches(r"[\[{]") <= _MOST_BRACKETS
        for numbers in (self.numbers, ()):
            if (frame := self._read_json(lines.filter(sound), numbers)) is not None:
                return frame, sound
        records = pl.Series(list(map(self._rewritten, lines)), dtype=pl.String)
        sound &= records.is_not_null()
        frame = self._read_json(records.filter(sound), ())
        assert frame is not None
        return frame, sound

    def _read_json(self, lines: pl.Series, numbers: Sequence[str]) -> pl.DataFrame | None:
        schema = {name: pl.Float64 if name in numbers else pl.String for name in self.places}
        if lines.is_empty():
            return pl.DataFrame(schema=schema)
        try:
            frame = pl.read_ndjson(_joined(lines), schema=schema)
        except pl.exceptions.PolarsError:
            return None
        return frame if frame.height == len(lines) else None

    def _rewritten(self, line: str) -> str | None:
        """The line's wanted cells as strict JSON of strings, or None if it is no JSON object."""
        try:
            record = json.loads(line, parse_int=str, parse_float=str, parse_constant=str)
            cells = {name: record.get(name) for name in self.places}
            flat = {k: v if isinstance(v, str | bool | None) else str(v) for k, v in cells.items()}
            return json.dumps(flat, ensure_ascii=False).encode().decode()
        except (ValueError, RecursionError, AttributeError):
            return None


def split_lines(data: bytes, encoding: str | None) -> pl.Series:
    """The lines that are not blank. Bytes that do not decode leave a mark in their line."""
    if b"\0" in "\n".encode(encoding or "utf-8"):
        raise InputError(
            f"A stream cannot be read as {encoding}; pipe it through `iconv -t utf-8`."
        )
    text = data.decode(encoding or "utf-8", errors="replace").removeprefix("\N{BYTE ORDER MARK}")
    lines = pl.Series([text.replace("\r", "\n")]).str.split("\n").explode()
    return lines.filter(lines.str.contains(r"[^\s,;]"))


def layout_of(
    lines: pl.Series, wanted: Types, settings: InputSpec, label: str
) -> tuple[Layout, int]:
    """The layout that a stream's first lines show, and how many of them come before its rows."""
    head = [line + "\n" for line in lines.head(HEAD_ROWS)]
    if any(line.lstrip().startswith("{") for line in head[:2]):
        numbers = [name for name, stored in wanted.items() if stored.kind in NUMBERS]
        return Layout(dict.fromkeys(wanted, 0), mark=".", numbers=numbers), 0
    dialect, skipped = read_head(head, settings, False, label)
    exact = {name: place for place, name in enumerate(dialect.names)}
    folded = {name.casefold(): place for name, place in exact.items()}
    places = {}
    for name in wanted:
        if name not in exact and name.casefold() not in folded:
            raise InputError(
                f"The header of {label} has no column {name!r}; leave it out with --drop."
                + suggestion(name, exact)
            )
        places[name] = exact.get(name, folded[name.casefold()])
    layout = Layout(places, dialect.width, dialect.separator, dialect.is_spaced)
    cells, _ = layout.cells(lines[skipped : skipped + HEAD_ROWS])
    return replace(layout, mark=settings.decimal or _decimal_mark(cells)), skipped


def _decimal_mark(cells: pl.DataFrame) -> str | None:
    notations = Numerals.of(pl.concat([column.alias("") for column in cells])).notation
    marks = notations.filter(~notations.str.starts_with(EITHER)).str.extract("([.,])$")
    return marks.drop_nulls().mode().sort().last()  # type: ignore[return-value]


def _joined(lines: pl.Series) -> bytes:
    joined: bytes = lines.str.join("\n").cast(pl.Binary).item()
    return joined + b"\n"
