"""DuckDB files."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from synthgate.data.types import ColumnType
from synthgate.io.databases.catalogue import ColumnRow, KeyRow, StoredTable, assembled
from synthgate.io.databases.engine import (
    BINARY_BYTES,
    MAX_DIGITS,
    SQL_TYPES,
    Database,
    Selection,
    driver,
    quoted,
    strict_selection,
)

_DTYPES: dict[str, pl.DataType] = {name.lower(): dtype for dtype, name in SQL_TYPES.items()} | {
    "tinyint": pl.Int8(),
    "utinyint": pl.UInt8(),
    "usmallint": pl.UInt16(),
    "uinteger": pl.UInt32(),
    "ubigint": pl.UInt64(),
    "hugeint": pl.Decimal(MAX_DIGITS, 0),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "timestamp_s": pl.Datetime("ms"),
    "timestamp_ms": pl.Datetime("ms"),
    "timestamp_ns": pl.Datetime("ns"),
}
# By default it caches what it scans in most of the memory, and spills to the disk in clear text.
_READING = {"memory_limit": "512MB", "temp_directory": ""}
_COLUMNS = """
    SELECT schema_name, table_name, table_oid NOT IN (SELECT table_oid FROM duckdb_tables()),
        schema_name = current_schema(), column_name, data_type
    FROM duckdb_columns() WHERE database_name = current_database() AND NOT internal
    ORDER BY schema_name, table_name, column_index
"""
# A foreign key cannot leave its schema.
_KEYS = """
    SELECT schema_name, table_name, constraint_index, unnest(constraint_column_names),
        schema_name, referenced_table, unnest(referenced_column_names)
    FROM duckdb_constraints()
    WHERE database_name = current_database() AND constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')
"""


class DuckDB(Database):
    def __init__(self, path: Path, *, writable: bool) -> None:
        library = driver("duckdb", "DuckDB")
        self.errors = (library.Error, OSError)  # Arrow reports a failed batch as the latter.
        settings = {"autoinstall_known_extensions": "false"} | ({} if writable else _READING)
        self._connect = lambda: library.connect(str(path.absolute()), not writable, settings)

    def open(self) -> None:
        self.connection = self._connect()
        self.execute("SET enable_progress_bar = false")

    def tables(self) -> list[StoredTable]:
        columns = [ColumnRow(*row) for row in self.rows(_COLUMNS)]
        # A key keeps the letter case in which it was written.
        names = {(c.schema, c.table.lower(), c.column.lower()): c for c in columns}
        keys = []
        for key in (KeyRow(*row) for row in self.rows(_KEYS)):
            key = key._replace(
                column=names[key.schema, key.table.lower(), key.column.lower()].column
            )
            if key.other_table and key.other_column:
                other = names[key.schema, key.other_table.lower(), key.other_column.lower()]
                key = key._replace(other_table=other.table, other_column=other.column)
            keys.append(key)
        return assembled(columns, keys)

    def selection(self, column: str, declared: str) -> Selection:
        if declared == "blob":
            return Selection(f"hex({column}[:{BINARY_BYTES}])", ColumnType("text"), is_opaque=True)
        if re.search(r"^(struct|map|union)\(|\]$", declared):
            return Selection("CAST(NULL AS TEXT)", ColumnType("text"), is_opaque=True)
        return strict_selection(column, declared, _DTYPES)

    def batches(self, query: str, rows: int) -> Iterator[pl.DataFrame]:
        return map(pl.DataFrame, self.connection.sql(query).to_arrow_reader(rows))

    def insert(self, table: str, rows: pl.DataFrame) -> None:
        numbered = rows.to_arrow().rename_columns([f"c{n}" for n in range(rows.width)])
        self.connection.register("synthgate rows", numbered)
        self.execute(f'INSERT INTO {quoted(table)} SELECT * FROM "synthgate rows"')
        self.connection.unregister("synthgate rows")
