"""Creating tables with their types and keys, all of them or none."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from synthgate.column_names import given_name, with_given_names
from synthgate.data.source import Source
from synthgate.errors import InputError
from synthgate.io.databases.catalogue import Reference
from synthgate.io.databases.connecting import FileEngine, connected, is_server, shown
from synthgate.io.databases.engine import Database, quoted
from synthgate.storage import PathLike, atomic_file

_WIDER: dict[object, pl.DataType] = {
    **dict.fromkeys((pl.Int8, pl.UInt8), pl.Int16()),
    **dict.fromkeys((pl.Null, pl.Categorical, pl.Enum), pl.String()),
    pl.UInt16: pl.Int32(),
    pl.UInt32: pl.Int64(),
    pl.UInt64: pl.Decimal(20, 0),
    pl.Int128: pl.Decimal(38, 0),
    pl.Float16: pl.Float32(),
    pl.Duration: pl.Duration("us"),
}


@dataclass(frozen=True)
class NewTable:
    name: str
    rows: Source
    """Of values, and not of cells that are yet to be parsed."""
    key: tuple[str, ...] = ()
    references: tuple[Reference, ...] = ()


def create_tables(
    address: PathLike, tables: Sequence[NewTable], engine: FileEngine | None = None
) -> dict[str, int]:
    """Each comes after those that it refers to. Gives the rows that each has."""
    if is_server(address) or os.path.lexists(address):
        with connected(address, writable=True) as database:
            return _create(database, tables, shown(address))
    with atomic_file(address) as draft:
        draft.unlink()  # DuckDB takes an empty file for a damaged one.
        called = os.fspath(address)
        with connected(Path(draft), writable=True, engine=engine, called=called) as database:
            return _create(database, tables, called)


def _create(database: Database, tables: Sequence[NewTable], called: str) -> dict[str, int]:
    database.execute("BEGIN")
    taken = {table.name.casefold() for table in database.tables() if table.is_in_default_schema}
    for table in (table for table in tables if table.name.casefold() in taken):
        raise InputError(
            f"{called} already has a table {table.name!r}, and nothing is ever replaced or added "
            "to; give another database, or drop that table."
        )
    dtypes, counts = dict[str, dict[str, pl.DataType]](), {}
    for table in tables:
        first = table.rows.partitions[0]()
        own = dtypes[table.name] = {given_name(each.name): _portable(each.dtype) for each in first}
        for key in table.references:  # A foreign key needs the types of the key that it holds.
            own |= zip(key.columns, map(dtypes[key.table].__getitem__, key.theirs), strict=True)
        database.execute(_definition(database, table, own))
        counts[table.name] = 0
        for frame in table.rows.frames():
            rows = pl.DataFrame(each.cast(own[given_name(each.name)]) for each in frame)
            database.insert(table.name, with_given_names(rows))
            counts[table.name] += rows.height
    database.execute("COMMIT")
    return counts


def _portable(dtype: pl.DataType) -> pl.DataType:
    """The nearest type that every engine has."""
    if isinstance(dtype, pl.Datetime):
        return pl.Datetime("us", dtype.time_zone and "UTC")
    return _WIDER.get(dtype.base_type(), dtype)


def _definition(database: Database, table: NewTable, dtypes: dict[str, pl.DataType]) -> str:
    def listed(names: Sequence[str]) -> str:
        return f"({', '.join(map(quoted, names))})"

    # SQLite lets a primary key hold nulls, unless it is told otherwise.
    lines = [
        f"{quoted(name)} {database.sql_type(dtype)}" + " NOT NULL" * (name in table.key)
        for name, dtype in dtypes.items()
    ]
    lines += [f"PRIMARY KEY {listed(table.key)}"] * bool(table.key)
    lines += [
        f"FOREIGN KEY {listed(key.columns)} REFERENCES {quoted(key.table)} {listed(key.theirs)}"
        for key in table.references
    ]
    return f"CREATE TABLE {quoted(table.name)} (\n  " + ",\n  ".join(lines) + "\n)"
