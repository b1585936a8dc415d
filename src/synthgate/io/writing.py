"""Writing a table, frame by frame, in the form of its input."""

import gzip
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import IO

import polars as pl

from synthgate.column_names import given_name, with_given_names, with_safe_names
from synthgate.data.codes import folded
from synthgate.data.origin import DELIMITED, JSON_LINES, PARQUET, Origin, extension_of
from synthgate.data.text.cells import ESCAPE, escaped
from synthgate.data.types import ColumnType, Types, type_of
from synthgate.errors import InputError
from synthgate.io.returning import as_stored, give_back, to_arrow
from synthgate.io.workbook import write_workbook
from synthgate.spec import Spec
from synthgate.storage import PathLike, written_whole

__all__ = [
    "check_extension",
    "formula_escape",
    "give_back",
    "own_layout",
    "write_stream",
    "write_table",
]

_TEXT = (*DELIMITED, *JSON_LINES)
_WRITABLE = (*_TEXT, *(f"{extension}.gz" for extension in _TEXT), *PARQUET, ".xlsx")


def check_extension(path: PathLike) -> None:
    """Refuse a path before any work is done for it."""
    path = Path(path)
    if extension_of(path) not in _WRITABLE:
        raise InputError(
            f"Cannot tell which format to write {path} in; end its name in .csv, .tsv or .jsonl "
            "(with or without .gz), .parquet or .xlsx."
        )


def formula_escape(path: PathLike) -> str | None:
    """What stands before text that a spreadsheet would run, in a file of this name."""
    return ESCAPE if extension_of(Path(path)).startswith(DELIMITED) else None


def own_layout(path: Path, origin: Origin | None = None) -> Spec:
    """The spec that reads back what was written to `path`, with nothing left to guess."""
    extension = extension_of(path).removesuffix(".gz")
    if extension not in (*DELIMITED, ".xlsx"):
        return Spec()
    spec = Spec().overridden("input", header=True, skip_rows=0, rows_are_data=True)
    if extension == ".xlsx":
        return spec
    separator = _separator(origin or Origin(), extension)
    return spec.overridden("input", line_breaks=True, separator=separator)


def write_table(
    frames: Iterable[pl.DataFrame],
    path: PathLike,
    types: Types,
    origin: Origin | None = None,
    *,
    force: bool = False,
) -> None:
    """Write parsed frames whole or not at all, in the format that the extension names."""
    check_extension(path)
    with written_whole(path, force=force) as draft, draft.open("wb") as file:
        write_stream(frames, file, types, origin, extension_of(Path(path)))


def write_stream(
    frames: Iterable[pl.DataFrame],
    stream: IO[bytes],
    types: Types,
    origin: Origin | None = None,
    extension: str = ".csv",
) -> None:
    """Write to an open stream. Text is flushed after each frame, so a slow reader sets the pace."""
    frames = iter(frames)
    first = next(frames, pl.DataFrame(schema={name: types[name].dtype for name in types}))
    frames = (with_given_names(folded(with_safe_names(f), types)) for f in chain([first], frames))
    types = {given_name(name): stored for name, stored in types.items()}
    if extension.endswith(".gz"):
        # No name and no time, so that equal rows give equal bytes.
        with gzip.GzipFile("", "wb", compresslevel=3, fileobj=stream, mtime=0) as packed:
            write_stream(frames, packed, types, origin, extension.removesuffix(".gz"))  # type: ignore[arg-type]
    elif extension in PARQUET:
        _write_parquet(frames, stream, types)
    elif extension == ".xlsx":
        write_workbook(frames, stream, types)
    else:
        for text in _as_text(frames, types, origin or Origin(), extension):
            stream.write(text.encode())
            stream.flush()


def _write_parquet(frames: Iterator[pl.DataFrame], stream: IO[bytes], types: Types) -> None:
    from pyarrow.parquet import ParquetWriter

    first = to_arrow(next(frames), types)
    with ParquetWriter(stream, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for frame in frames:
            writer.write_table(to_arrow(frame, types))


def _as_text(
    frames: Iterable[pl.DataFrame], types: Types, origin: Origin, extension: str
) -> Iterator[str]:
    for number, frame in enumerate(frames):
        columns = {v.name: (v, types.get(v.name) or type_of(v.dtype)) for v in frame}
        if extension in JSON_LINES:
            yield _json_lines(columns)
        else:
            cells = pl.DataFrame({n: _csv_cells(*column) for n, column in columns.items()})
            cells = _keeping_null_rows(cells)
            cells.columns = escaped(pl.Series(cells.columns)).to_list()
            yield cells.write_csv(
                include_header=not number, separator=_separator(origin, extension)
            )


def _separator(origin: Origin, extension: str) -> str:
    if extension in (".tsv", ".tab"):
        return "\t"
    is_new_kind = origin.separator == "\t" and not origin.extension.startswith(extension)
    return "," if is_new_kind and extension == ".csv" else origin.separator or ","


def _csv_cells(values: pl.Series, column: ColumnType) -> pl.Series:
    if values.dtype == pl.String:
        return escaped(values.alias(""))
    is_plain = (
        values.dtype.is_integer() and not column.spelling.group and column.spelling.affix == "|"
    )
    return values if is_plain else column.spell(values)


def _keeping_null_rows(cells: pl.DataFrame) -> pl.DataFrame:
    """Start a row of nulls with `""`, or readers would skip it as an empty row."""
    if not all(column.has_nulls() for column in cells):
        return cells
    is_empty = cells.select(pl.all_horizontal(pl.all().is_null())).to_series()
    first = cells.to_series().alias("").cast(pl.String).set(is_empty, "")
    return cells.replace_column(0, first.alias(cells.columns[0]))


def _json_lines(columns: Mapping[str, tuple[pl.Series, ColumnType]]) -> str:
    if not any(column.codes for _, column in columns.values()):
        return pl.DataFrame({n: _json_values(*c) for n, c in columns.items()}).write_ndjson()
    members = [_json_members(name, *column) for name, column in columns.items()]
    lines = "{" + pl.concat_str(map(pl.lit, members), separator=",") + "}\n"
    return str(pl.select(lines.str.join()).item())


def _json_members(name: str, values: pl.Series, column: ColumnType) -> pl.Series:
    """`"name":value` for each row, where a number stays a number and its code a string."""

    def encoded(cells: pl.Series) -> pl.Series:
        objects = pl.DataFrame({name: cells}).to_struct("").struct.json_encode()
        return objects.str.strip_prefix("{").str.strip_suffix("}")

    if not column.codes:
        return encoded(_json_values(values, column))
    parsed = column.parse(values.alias(""))
    return encoded(_json_values(parsed, column)).zip_with(
        parsed.is_not_null(), encoded(as_stored(values, column))
    )


def _json_values(values: pl.Series, column: ColumnType) -> pl.Series:
    """Numbers and true or false as themselves, unless JSON would lose their spelling or value."""
    if values.dtype.is_temporal() or (column.is_ordered and column.storage == "String"):
        stored = as_stored(values, column)
        return stored if stored.dtype.is_numeric() else column.spell(values)
    is_worded = (
        values.dtype == pl.Boolean and (column.spelling.truth or "true").lower()[:4] != "true"
    )
    is_infinite = values.dtype.is_float() and values.alias("").is_infinite().any()
    return column.spell(values) if is_worded or is_infinite else values
