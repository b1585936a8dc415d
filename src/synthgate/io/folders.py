"""Opening several tables: a folder with a file for each, a workbook, a database or a dictionary."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeGuard

from synthgate.errors import InputError, suggestion
from synthgate.io.databases.connecting import is_database
from synthgate.io.databases.reading import snapshots
from synthgate.io.formats.workbook import FORMAT as WORKBOOK
from synthgate.io.formats.workbook import sheet_names
from synthgate.io.registry import extension_of, formats
from synthgate.storage import PathLike


def is_workbook(tables: object) -> TypeGuard[PathLike]:
    return isinstance(tables, str | os.PathLike) and formats().get(extension_of(tables)) is WORKBOOK


def tables_in(tables: object) -> list[tuple[str, Any]]:
    """Each name with its table. A workbook stands for each of its sheets. It reads no row."""
    if isinstance(tables, Mapping):
        return [(str(name), table) for name, table in tables.items()]
    if is_workbook(tables):
        return [(name, tables) for name in sheet_names(Path(tables))]
    if not (isinstance(tables, str | os.PathLike) and os.path.isdir(tables)):  # noqa: PTH112
        what = tables if isinstance(tables, str | os.PathLike) else f"a {type(tables).__name__}"
        raise InputError(
            f"The spec has [tables], so it needs a folder with a file for each, a workbook with a "
            f"sheet for each, a database or a dictionary of tables, and not {what}."
        )
    try:
        paths = sorted(
            path for path in Path(tables).iterdir() if not path.name.startswith((".", "~$"))
        )
    except OSError as error:
        raise InputError(f"Cannot read {tables}: {error.strerror}.") from error
    return [
        (path.name[: len(path.name) - len(extension_of(path))], path)
        for path in paths
        if extension_of(path) in formats() or (path.is_dir() and not path.suffix)
    ]


def find_tables(tables: object, names: Collection[str]) -> dict[str, tuple[str, Any]]:
    """For each of the names, the table that has it in any letter case, and what it is called."""
    if is_database(tables):
        read = snapshots(tables, list(names))
        return {name: (name, table) for name, table in zip(names, read, strict=True)}
    given, found = tables_in(tables), {}
    place = "The dictionary" if isinstance(tables, Mapping) else str(tables)
    for name in names:
        alike = [each for each in given if each[0].strip().casefold() == name.casefold()]
        if not alike:
            known = [own for own, _ in given]
            raise InputError(
                f"{place} has no table {name!r}, which the spec has.{suggestion(name, known)}"
            )
        if alike[1:]:
            both = " and ".join(
                Path(t).name if isinstance(t, Path) else repr(n) for n, t in alike[:2]
            )
            raise InputError(f"{place} has both {both} for the table {name!r}; keep one.")
        found[name] = alike[0]
    return found
