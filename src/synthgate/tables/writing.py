"""Writing a table in the form of its input."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from synthgate.storage import PathLike, require_writable, written_whole
from synthgate.tables.origin import Origin
from synthgate.tables.types import ColumnType

Types = Mapping[str, ColumnType]


def check_output_path(path: PathLike) -> None:
    require_writable(Path(path))


def write_table(
    frames: Iterable[pl.DataFrame], path: PathLike, types: Types, origin: Origin | None = None
) -> None:
    with written_whole(path) as draft, draft.open("wb") as file:
        write_stream(frames, file, types, origin, draft.suffix)


def write_stream(
    frames: Iterable[pl.DataFrame],
    stream: BinaryIO,
    types: Types,
    origin: Origin | None = None,
    extension: str = ".csv",
) -> None:
    if extension == ".parquet":
        pl.concat(frames).write_parquet(stream)
        return
    for number, frame in enumerate(frames):
        stream.write(frame.write_csv(include_header=not number).encode())
        stream.flush()


def give_back(frame: pl.DataFrame, types: Types, origin: Origin) -> Any:
    return frame
