"""Writing a table, frame by frame, in the form of its input."""

import io
import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

import polars as pl

from synthgate.data.source import Origin, Source
from synthgate.data.types import ColumnType, Types
from synthgate.errors import InputError
from synthgate.io.compression import compressing
from synthgate.io.registry import (
    PARTS_EXTENSION,
    Batch,
    batch_of,
    extension_of,
    formats,
    output_format,
    split_compression,
)
from synthgate.storage import PathLike, atomic_file, atomic_folder, check_folder


def write_table(
    frames: Iterable[pl.DataFrame],
    path: PathLike,
    types: Types,
    origin: Origin | None = None,
    *,
    force: bool = False,
) -> None:
    """Write parsed frames whole or not at all, in the format that the extension names."""
    output_format(path)
    with atomic_file(path, force=force) as draft, draft.open("wb") as file:
        write_stream(frames, file, types, origin, extension_of(path))


def write_stream(
    frames: Iterable[pl.DataFrame],
    stream: IO[bytes],
    types: Types,
    origin: Origin | None = None,
    extension: str = ".csv",
) -> None:
    """Write to an open stream. It is flushed after each frame, so a slow reader sets the pace."""
    origin, (extension, compression) = origin or Origin(), split_compression(extension)
    if compression:
        with compressing(stream, compression, extension) as packed:
            write_stream(frames, packed, types, origin, extension)
        return
    file_format, frames = formats(writable=True)[extension], iter(frames)
    first = next(frames, pl.DataFrame(schema={name: types[name].dtype for name in types}))

    def batches() -> Iterator[Batch]:
        rows, limit = 0, file_format.max_rows
        for frame in chain([first], frames):
            rows += frame.height
            if limit is not None and rows > limit:
                raise InputError(
                    f"A file ending in {extension} holds at most {limit:,} rows; "
                    "write CSV or Parquet."
                )
            yield batch_of(frame, types, origin)
            stream.flush()

    file_format.write(batches(), stream, file_format.output_settings(extension, origin))


def write_partitions(source: Source, folder: PathLike, types: Types) -> None:
    """Write each partition as a Parquet file where it is loaded. They appear when all are whole."""
    check_folder(folder)
    with atomic_folder(folder, shared=True) as draft:
        source.map(partial(_write_partition, draft, types)).summarise(len)
        for abandoned in draft.glob(".*"):  # left by a worker that died while writing
            abandoned.unlink()


def _write_partition(folder: Path, types: Types, frame: pl.DataFrame, number: int) -> pl.DataFrame:
    """Dask may run a task again, even while it is running, so each try has its own file."""
    unfinished = folder / f".{os.urandom(8).hex()}"
    with unfinished.open("xb") as file:
        write_stream([frame], file, types, extension=PARTS_EXTENSION)
    unfinished.replace(folder / f"part-{number:06}{PARTS_EXTENSION}")
    return frame.clear()


def check_writable(origin: Origin) -> None:
    """Refuse the column names that could not be written in the format that they came in."""
    if origin.variables:
        types = dict.fromkeys(origin.variables, ColumnType("text"))
        write_stream([], io.BytesIO(), types, extension=origin.extension)
