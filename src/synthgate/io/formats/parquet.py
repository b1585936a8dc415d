"""Parquet files, and folders of them."""

import logging
import os
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import unquote

import polars as pl

from synthgate.column_names import safe_name, with_safe_names
from synthgate.data.source import Partition, Source, partition_rows
from synthgate.data.types import null_outside_calendar
from synthgate.errors import InputError
from synthgate.io.frames import PANDAS_INDEX, stored_types
from synthgate.io.header import check_names
from synthgate.io.output_frames import to_arrow
from synthgate.io.registry import Batch, FileFormat, ReadOptions, is_table_part
from synthgate.io.stamps import Stamp, check_unchanged, stamp_of
from synthgate.spec.sections import InputSpec

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

log = logging.getLogger(__name__)

_MAGIC = b"PAR1"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# JSON, YAML, HTML and logs may hold rows, so only their names can show that they do not.
_DOCUMENTS = (".md", ".rst", ".pdf", ".toml", ".crc")
_DOCUMENT_NAMES = (
    *("readme", "license", "licence", "changelog", "manifest", "metadata", "schema"),
    *("dataset_info", "dataset_infos", "datapackage", "thumbs", "desktop"),
)
_TEXT = (pl.String, pl.Categorical, pl.Enum)


class _File:
    """The file's types, never its rows, choose the reader.

    Polars can start inside a row group, which bounds memory. But it overflows on INT96 timestamps
    and does not know every Arrow type, so files with those are read by Arrow, in whole groups.
    """

    def __init__(self, path: Path) -> None:
        from synthgate.io.arrow import is_native, is_period

        self.path = path
        with _explain_errors(path), _arrow_file(path) as file:
            fields, rows = _fields(file), partition_rows(len(file.schema_arrow))
            check_names([field.name for field in fields], str(path))
            has_int96 = any(column.physical_type == "INT96" for column in file.schema)
            if all(map(is_native, fields)) and not has_int96:
                schema = _scan(path).collect_schema()
                starts = range(0, max(1, file.metadata.num_rows), rows)
                self.pieces = [partial(_read_rows, path, start, rows) for start in starts]
            else:
                schema = _read_groups(path, []).schema
                runs = _group_runs(file.metadata, rows)
                self.pieces = [partial(_read_groups, path, groups) for groups in runs]
        self.schema = {safe_name(n): schema[n] for n in schema if not n.startswith(PANDAS_INDEX)}
        periods = (safe_name(field.name) for field in fields if is_period(field))
        self.periods = [name for name in periods if name in self.schema]


def read(path: Path, options: ReadOptions) -> Source:
    """A folder's files are read in the order of their names. `key=value` folders add a column."""
    _refuse_part_of_managed_table(path)
    files = [_File(file) for file in (_files_in(path) if path.is_dir() else [path])]
    schema = _common_schema(files)
    keys = [_folder_keys(file.path, path, schema) for file in files]
    types = stored_types(schema, options.dropped) | dict.fromkeys([*files[0].periods, *keys[0]])
    check_names(list(types), str(path))
    partitions: list[Partition] = []
    for file, own in zip(files, keys, strict=True):
        if own.keys() != keys[0].keys():
            raise InputError(
                f"{file.path} is not under the same key=value folders as {files[0].path}."
            )
        load = partial(_load, file.path, stamp_of(file.path), schema, own)
        partitions += [partial(load, piece) for piece in file.pieces]
    return Source(types, tuple(partitions))


def _arrow_file(path: Path) -> "pq.ParquetFile":
    import pyarrow.parquet as pq

    # Nanoseconds end in 2262, and warehouses write 9999-12-31.
    return pq.ParquetFile(path, coerce_int96_timestamp_unit="us", arrow_extensions_enabled=True)


def _fields(file: "pq.ParquetFile") -> "list[pa.Field]":
    from synthgate.io.arrow import EXTENSION_NAME, PARQUET_INTERVAL

    intervals = {column.path for column in file.schema if column.converted_type == "INTERVAL"}
    tag = {EXTENSION_NAME: PARQUET_INTERVAL}
    fields = file.schema_arrow
    return [field.with_metadata(tag) if field.name in intervals else field for field in fields]


def _group_runs(metadata: "pq.FileMetaData", rows: int) -> list[list[int]]:
    """Runs of row groups with about `rows` rows."""
    batches: list[list[int]] = [[]]
    held = 0
    for group in range(metadata.num_row_groups):
        height = metadata.row_group(group).num_rows
        if held and held + height > rows:
            batches.append([])
            held = 0
        batches[-1].append(group)
        held += height
    return batches


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _read_rows(path: Path, start: int, rows: int) -> pl.DataFrame:
    return _scan(path).slice(start, rows).collect()


def _read_groups(path: Path, groups: list[int]) -> pl.DataFrame:
    from synthgate.io.arrow import from_arrow

    with _arrow_file(path) as file:
        columns = file.read_row_groups(groups).columns
        return pl.DataFrame(list(map(from_arrow, _fields(file), columns)))


def _common_schema(files: Sequence[_File]) -> dict[str, pl.DataType]:
    common = dict(files[0].schema)
    for file in files:
        for name in common | file.schema:
            ours, theirs = common.get(name), file.schema.get(name)
            wider = None if ours is None or theirs is None else _wider(ours, theirs)
            if wider is None:
                raise InputError(
                    f"{file.path} and {files[0].path} disagree on column {name!r}, which is "
                    f"{theirs or 'missing'} in one and {ours or 'missing'} in the other; the files "
                    "of a folder must have the same columns, of like types."
                )
            common[name] = wider
    return common


def _wider(first: pl.DataType, second: pl.DataType) -> pl.DataType | None:
    """A type for the values of both, if they are of one kind."""
    if first == second or pl.Null in (first, second):
        return second if first == pl.Null else first
    both = (first, second)
    if all(dtype in _TEXT for dtype in both):
        return pl.String()
    if all(dtype.is_numeric() for dtype in both):
        empty = (pl.DataFrame(schema={"x": dtype}) for dtype in both)
        wider = pl.concat(empty, how="vertical_relaxed").dtypes[0]
        return pl.Decimal(20, 0) if wider == pl.Int128 else wider  # Arrow has no such integer
    if all(dtype == pl.Duration for dtype in both):
        return pl.Duration("us")
    zones = {getattr(dtype, "time_zone", None) for dtype in both}
    if all(dtype in (pl.Date, pl.Datetime) for dtype in both) and zones - {None} in (zones, set()):
        return pl.Datetime("us", zones.pop() if len(zones) == 1 else "UTC")
    return None


def _load(
    path: Path,
    stamp: Stamp,
    schema: Mapping[str, pl.DataType],
    keys: Mapping[str, str | None],
    piece: Callable[[], pl.DataFrame],
) -> pl.DataFrame:
    check_unchanged(path, stamp)
    with _explain_errors(path):
        frame = with_safe_names(piece())
        stored = {name: _widen(frame[name], dtype) for name, dtype in schema.items()}
    constant = {k: pl.repeat(v, len(frame), dtype=pl.String, eager=True) for k, v in keys.items()}
    return pl.DataFrame(stored | constant)


def _widen(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    if values.dtype == dtype:
        return values
    if values.dtype == pl.Float32:
        values = values.cast(pl.String)  # 0.1 stays 0.1, and does not become 0.10000000149
    return null_outside_calendar(values).cast(dtype)


@contextmanager
def _explain_errors(path: Path) -> Iterator[None]:
    import pyarrow as pa

    from_polars = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
    try:
        yield
    except (OSError, pa.ArrowException, *from_polars) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"Cannot read {path} as Parquet: {reason}.") from None


def _files_in(folder: Path) -> list[Path]:
    """All the Parquet files below a folder, whatever they are called, or else it is refused."""
    files: dict[Path, Path] = {}  # by where they really are, since a link may lead to one again
    try:
        for file in sorted(_walk(folder)):
            if _is_data(file, folder):
                files.setdefault(file.resolve(), file)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not files:
        raise InputError(f"The folder {folder} holds no Parquet files; name a file in it instead.")
    return list(files.values())


def _folder_keys(file: Path, folder: Path, stored: Container[str]) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in file.relative_to(folder).parts[:-1] if "=" in part)
    keys = {safe_name(unquote(k)): None if v == _HIVE_NULL else unquote(v) for k, v in pairs}
    return {key: value for key, value in keys.items() if key not in stored}


def _refuse_part_of_managed_table(path: Path) -> None:
    inner = path.resolve()
    for folder in inner.parents:
        if inner.name.startswith("."):
            return  # no table keeps its rows under a hidden name
        _refuse_managed_table(folder, inner.name)
        inner = folder


def _refuse_managed_table(folder: Path, child: str = "data") -> None:
    """Their files also hold deleted rows and old versions. Only their own log tells which."""
    if os.access(folder / "_delta_log", os.F_OK):
        kind = "a Delta Lake"
    elif os.access(folder / ".hoodie", os.F_OK):
        kind = "a Hudi"
    elif child == "data" and any(folder.glob("metadata/*.metadata.json*")):
        kind = "an Iceberg"
    else:
        return
    raise InputError(
        f"{folder} is {kind} table, whose files also hold rows that were deleted or replaced; "
        "read it with its own library, and pass the frame or save it as Parquet somewhere else."
    )


def _walk(folder: Path, seen: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Unlike `rglob`, it follows links, and raises where a folder cannot be listed."""
    _refuse_managed_table(folder)
    seen = (*seen, folder.resolve())
    for entry in folder.iterdir():
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in seen:
            yield from _walk(entry, seen)


def _is_data(file: Path, folder: Path) -> bool:
    parts = file.relative_to(folder).parts
    is_named_so = is_table_part(file)
    # Spark and Hive keep their own files under such names, but `_year=2030` is a key.
    if any(part.startswith("_") and "=" not in part for part in parts):
        if is_named_so:
            raise InputError(
                f"{file} is under a name that begins with _, as unfinished output is; rename it "
                "if it is part of the table, or move it out of the folder."
            )
        return False
    if not file.stat().st_size and not is_named_so:
        return False  # Hive's empty buckets
    if file.is_file():
        with file.open("rb") as stream:
            if is_named_so or stream.read(len(_MAGIC)) == _MAGIC:
                return True
    if file.suffix.lower() not in _DOCUMENTS and file.stem.lower() not in _DOCUMENT_NAMES:
        raise InputError(
            f"{file} is not Parquet, and a folder is read as one table of Parquet files; move it "
            "out of the folder, or name one file instead."
        )
    log.warning(f"{file} is taken to describe the table, and is not read.")
    return False


def write(batches: Iterator[Batch], stream: IO[bytes], _settings: InputSpec) -> None:
    import pyarrow.parquet as pq

    first = to_arrow(next(batches))
    with pq.ParquetWriter(stream, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(to_arrow(batch))


FORMAT = FileFormat(extensions=(".parquet", ".pq"), read=read, write=write)
