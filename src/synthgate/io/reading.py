"""Opening any table as a Source."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from synthgate.column_names import given_names, safe_name, with_safe_names
from synthgate.data.declared_types import with_declared
from synthgate.data.origin import DELIMITED, JSON_LINES, PARQUET, WORKBOOKS, extension_of
from synthgate.data.source import Source
from synthgate.data.types import on_the_calendar
from synthgate.errors import InputError
from synthgate.io.blocks import stamp_of
from synthgate.io.cluster import cluster_runner
from synthgate.io.delimited import open_delimited
from synthgate.io.frames import open_frame
from synthgate.io.json_lines import open_json_lines
from synthgate.io.workbook import open_workbook
from synthgate.limits import MAX_CELL_BYTES
from synthgate.spec.document import Spec

TableLike = Any
"""A path; a pandas, Polars or Arrow table; a NumPy array; or a Source."""


def open_table(
    table: TableLike, spec: Spec | None = None, *, private: bool = False, scheduler: Any = None
) -> Source:
    """A table's columns, and its rows as they are stored: `settled` parses them.

    With `private`, nothing that might be a row becomes a column name. `scheduler` is the address
    or the client of a Dask cluster whose workers see the same files.
    """
    spec = spec or Spec()
    if isinstance(table, Source):
        source = table
    else:
        source = _open(table, spec, private)
        source = replace(
            source.map(lambda frame, _: _checked(with_safe_names(frame), spec)),
            types={safe_name(name): stored for name, stored in source.types.items()},
        )
    source = replace(source, types=with_declared(source.types, spec))
    return source if scheduler is None else replace(source, run=cluster_runner(scheduler))


def _open(table: TableLike, spec: Spec, private: bool) -> Source:
    if not isinstance(table, str | os.PathLike):
        return open_frame(table, given_names(spec.drop), private)
    if not os.fspath(table):  # which Path would take for the current folder
        raise InputError("The path of the table is empty; give a file or a folder.")
    return _open_file(Path(table), spec, private)


def _open_file(path: Path, spec: Spec, private: bool) -> Source:
    size, _ = stamp_of(path)
    extension, path = extension_of(path), path.absolute()
    if path.is_dir():
        return _open_parquet(path, spec)
    if not path.is_file():
        raise InputError(f"{path} is not a file that can be read twice; save it to one first.")
    if not size:
        raise InputError(f"{path} is empty.")
    if extension in PARQUET:
        return _open_parquet(path, spec)
    if extension in WORKBOOKS:
        return open_workbook(path, spec.input, private)
    if extension.removesuffix(".gz") in DELIMITED:
        return open_delimited(path, spec.input, private)
    if extension.removesuffix(".gz") in JSON_LINES:
        return open_json_lines(path, spec.input, given_names(spec.privacy.unit))
    raise InputError(
        f"Cannot tell the format of {path} from its extension; use .csv, .tsv, .txt or .jsonl "
        "(with or without .gz), .parquet or .xlsx."
    )


def _open_parquet(path: Path, spec: Spec) -> Source:
    from synthgate.io.parquet import open_parquet  # Arrow is slow to import

    return open_parquet(path, given_names(spec.drop))


def _checked(frame: pl.DataFrame, spec: Spec) -> pl.DataFrame:
    for cells in frame:
        is_checked = cells.dtype == pl.String and cells.name not in spec.drop
        if is_checked and (cells.alias("").str.len_bytes() > MAX_CELL_BYTES).any():
            raise InputError(
                f"Column {cells.name!r} has a cell over the limit of {MAX_CELL_BYTES >> 20} MiB; "
                "shorten it, or leave the column out with --drop."
            )
    # These columns are cast to text without being parsed, which some cells would not survive.
    unparsed = {spec.privacy.unit, *spec.drop}
    return pl.DataFrame(
        {c.name: _printable(c.alias("")) if c.name in unparsed else c for c in frame}
    )


def _printable(cells: pl.Series) -> pl.Series:
    return cells.bin.encode("hex") if cells.dtype == pl.Binary else on_the_calendar(cells)
