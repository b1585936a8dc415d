"""Parquet files, and folders of them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from synthgate.errors import InputError
from synthgate.tables.blocks import check_unchanged, stamp_of
from synthgate.tables.frames import stored_types
from synthgate.tables.header import check_names
from synthgate.tables.origin import PARQUET, Origin, extension_of
from synthgate.tables.source import Partition, Source, partition_rows

_PANDAS_INDEX = "__index_level_"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(path: Path, dropped: tuple[str, ...]) -> Source:
    """A folder's files are read in the order of their names. `key=value` folders add a column."""
    files = _files_in(path) if path.is_dir() else [path]
    schemas, heights = zip(*map(_shape, files), strict=True)
    schema = _common_schema(files, schemas)
    keys = [
        {key: value for key, value in _folder_keys(file, path).items() if key not in schema}
        for file in files
    ]
    types = stored_types(schema, dropped) | dict.fromkeys(keys[0])
    check_names(list(types), str(path))
    rows = partition_rows(len(types))
    partitions: list[Partition] = []
    for file, height, own in zip(files, heights, keys, strict=True):
        if own.keys() != keys[0].keys():
            raise InputError(f"{file} is not under the same key=value folders as {files[0]}.")
        load = partial(_load, file, stamp_of(file), schema, own)
        partitions += [partial(load, start, rows) for start in range(0, max(1, height), rows)]
    extension = ".parquet" if path.is_dir() else extension_of(path)
    return Source(types, tuple(partitions), Origin("file", extension))


def _files_in(folder: Path) -> list[Path]:
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in PARQUET
        and file.is_file()
        and not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"The folder {folder} holds no Parquet files; name a file in it instead.")
    return files


def _folder_keys(file: Path, folder: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in file.relative_to(folder).parts[:-1] if "=" in part)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _shape(file: Path) -> tuple[dict[str, pl.DataType], int]:
    with _scanned(file) as scan:
        schema, height = scan.collect_schema(), scan.select(pl.len()).collect().item()
    return {name: t for name, t in schema.items() if not name.startswith(_PANDAS_INDEX)}, height


def _common_schema(
    files: list[Path], schemas: tuple[dict[str, pl.DataType], ...]
) -> dict[str, pl.DataType]:
    common = dict(schemas[0])
    for file, schema in zip(files, schemas, strict=True):
        for name in common.keys() | schema.keys():
            if common.get(name) == pl.Null and name in schema:
                common[name] = schema[name]
            elif name not in common or schema.get(name) not in (common[name], pl.Null):
                raise InputError(
                    f"{file} and {files[0]} disagree on column {name!r}; "
                    "the files of a folder must have the same columns and types."
                )
    return common


def _load(
    file: Path,
    stamp: tuple[int, int],
    schema: Mapping[str, pl.DataType],
    keys: Mapping[str, str | None],
    start: int,
    rows: int,
) -> pl.DataFrame:
    check_unchanged(file, stamp)
    with _scanned(file) as scan:
        frame = scan.slice(start, rows).collect()
    stored = {name: frame[name].alias("").cast(dtype) for name, dtype in schema.items()}
    constant = {k: pl.repeat(v, len(frame), dtype=pl.String, eager=True) for k, v in keys.items()}
    return pl.DataFrame(stored | constant)


@contextmanager
def _scanned(file: Path) -> Iterator[pl.LazyFrame]:
    try:
        yield pl.scan_parquet(file, glob=False, hive_partitioning=False)
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"Cannot read {file} as Parquet: {reason}.") from None
