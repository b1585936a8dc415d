"""Which files of a folder hold a table's rows. All of them are read, or the folder is refused."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from synthgate.column_names import safe_name
from synthgate.errors import InputError
from synthgate.io.registry import is_table_part

log = logging.getLogger(__name__)

_MAGIC = b"PAR1"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# JSON, YAML, HTML and logs may hold rows, so only their names can show that they do not.
_DOCUMENTS = (".md", ".rst", ".pdf", ".toml", ".crc")
_DOCUMENT_NAMES = (
    *("readme", "license", "licence", "changelog", "manifest", "metadata", "schema"),
    *("dataset_info", "dataset_infos", "datapackage", "thumbs", "desktop"),
)


def files_in(folder: Path) -> list[Path]:
    """The Parquet files below a folder, whatever they are called, in the order of their names."""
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


def folder_keys(file: Path, folder: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in file.relative_to(folder).parts[:-1] if "=" in part)
    return {safe_name(unquote(k)): None if v == _HIVE_NULL else unquote(v) for k, v in pairs}


def refuse_part_of_managed_table(path: Path) -> None:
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
