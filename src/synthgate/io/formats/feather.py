"""Arrow's own files, also called Feather or Arrow IPC."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

from synthgate.data.source import Origin, Source
from synthgate.errors import InputError
from synthgate.io.frames import PANDAS_INDEX, open_frame
from synthgate.io.output_frames import to_arrow
from synthgate.io.registry import Batch, FileFormat, ReadOptions
from synthgate.spec.sections import InputSpec

_MAGIC = b"ARROW1"
"""Begins a file. A stream, which people save under the same extensions, lacks it."""


def read(path: Path, options: ReadOptions) -> Source:
    import pyarrow as pa

    try:
        with pa.OSFile(str(path)) as file:
            is_file = file.read_at(len(_MAGIC), 0) == _MAGIC
            file.seek(0)
            table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(file).read_all()
        table.validate(full=True)  # Arrow trusts the offsets in a file.
    except (OSError, pa.ArrowException) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"Cannot read {path} as Arrow or Feather 2: {reason}.") from None
    kept = [n for n, name in enumerate(table.schema.names) if not name.startswith(PANDAS_INDEX)]
    return replace(open_frame(table.select(kept), options), origin=Origin())


def write(batches: Iterator[Batch], stream: IO[bytes], _settings: InputSpec) -> None:
    """A file has one list of levels for each column, so all rows are held until it is known."""
    import pyarrow as pa

    table = pa.concat_tables(map(to_arrow, batches)).unify_dictionaries()
    settings = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(stream, table.schema, options=settings) as writer:
        writer.write_table(table)


FORMAT = FileFormat(extensions=(".feather", ".arrow", ".ipc"), read=read, write=write)
