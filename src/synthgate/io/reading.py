"""Opening any table as a Source."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from synthgate.column_names import safe_name, with_safe_names
from synthgate.data.declared_types import with_declared
from synthgate.data.parsing import parse_source
from synthgate.data.source import Origin, Source
from synthgate.data.spooling import spooled
from synthgate.data.types import Types, null_outside_calendar
from synthgate.errors import InputError
from synthgate.io.cluster import cluster_runner
from synthgate.io.databases.connecting import is_database
from synthgate.io.databases.reading import Snapshot, only_table
from synthgate.io.frames import open_frame
from synthgate.io.registry import (
    PARTS_EXTENSION,
    ReadOptions,
    extension_of,
    formats,
    input_extension,
    origin_format,
    output_extension,
    output_format,
)
from synthgate.io.stamps import stamp_of
from synthgate.io.statistics.labels import labelled_like
from synthgate.limits import MAX_CELL_BYTES
from synthgate.spec.document import Spec
from synthgate.spec.sections import ColumnSpec

TableLike = Any
"""A path or a database's URL; a pandas, Polars or Arrow table; a NumPy array; or a Source."""


def open_table(
    table: TableLike,
    spec: Spec | None = None,
    *,
    strict: bool = False,
    scheduler: Any = None,
    like: Origin | None = None,
    often: bool = False,
    keys: Iterable[str] = (),
) -> Source:
    """A table's columns, and its rows as they are stored, not yet parsed.

    With `strict`, nothing that might be a row becomes a column name, not even a run of years.
    `scheduler` is the address or the client of a Dask cluster whose workers see the same files.
    Labelled values are read as they are in the table that this one is `like`. A text file
    that is to be read `often` is parsed now, once. `keys` stay numbers, whatever their labels.
    """
    spec = spec or Spec()
    if isinstance(table, Source):
        source = table
    else:
        columns = spec.columns | dict.fromkeys(keys, ColumnSpec(type="float"))
        options = ReadOptions(spec.input, spec.drop, spec.privacy.unit_column, strict, columns)
        source = _open(table, options)
        source = replace(
            source.map(lambda frame, _: _check_cells(with_safe_names(frame), options)),
            types={safe_name(name): stored for name, stored in source.types.items()},
        )
    source = labelled_like(source, like) if like else source
    source = replace(source, types=with_declared(source.types, spec))
    if scheduler is not None:
        return replace(source, run=cluster_runner(scheduler))
    return spooled(source) if often and origin_format(source.origin).is_line_based else source


def read_back(path: Path, types: Types, origin: Origin | None = None) -> Source:
    """The parsed rows of a file that `write_table` wrote with these types and this origin."""
    file_format = output_format(path)
    settings = file_format.output_settings(extension_of(path), origin or Origin())
    if file_format.formula_escape:  # which the types of stored strings would leave in place
        types = {
            name: column.with_spelling(from_text=True) if column.kind == "text" else column
            for name, column in types.items()
        }
    return parse_source(open_table(path, Spec(input=settings), like=origin), types)


def _open(table: TableLike, options: ReadOptions) -> Source:
    if is_database(table):
        table = only_table(table, options.settings.table)
    if isinstance(table, Snapshot):
        return table.open(options)
    is_path = isinstance(table, str | os.PathLike)
    return _open_path(table, options) if is_path else open_frame(table, options)


def _open_path(name: str | os.PathLike[str], options: ReadOptions) -> Source:
    if not os.fspath(name):  # which Path would take for the current folder
        raise InputError("The path of the table is empty; give a file or a folder.")
    size, _ = stamp_of(Path(name))
    path = Path(name).absolute()
    if path.is_dir():
        extension = PARTS_EXTENSION
    elif not path.is_file():
        raise InputError(f"{path} is not a file that can be read twice; save it to one first.")
    elif not size:
        raise InputError(f"{path} is empty.")
    else:
        extension = input_extension(path)
    source = formats()[extension].read(path, options)
    origin = replace(source.origin, kind="file", extension=output_extension(extension))
    return replace(source, origin=origin)


def _check_cells(frame: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    for cells in frame:
        is_checked = cells.dtype == pl.String and cells.name not in options.dropped
        if is_checked and (cells.str.len_bytes() > MAX_CELL_BYTES).any():
            raise InputError(
                f"Column {cells.name!r} has a cell over the limit of {MAX_CELL_BYTES >> 20} MiB; "
                "shorten it, or leave the column out with --drop."
            )
    # These columns are cast to text without being parsed, which some cells would not survive.
    unparsed = {options.unit, *options.dropped}
    return frame.with_columns(_printable(cells) for cells in frame if cells.name in unparsed)


def _printable(cells: pl.Series) -> pl.Series:
    return cells.bin.encode("hex") if cells.dtype == pl.Binary else null_outside_calendar(cells)
