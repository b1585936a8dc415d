"""SQLite, which enforces neither the types of cells nor, unless it is told to, foreign keys."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl

from synthgate.data.declared_types import text_type
from synthgate.data.types import to_numbers
from synthgate.io.databases.catalogue import ColumnRow, KeyRow, StoredTable, assembled
from synthgate.io.databases.engine import BINARY_BYTES, Database, Selection, quoted
from synthgate.spec.sections import Kind

_SCHEMA = "main"
_CELLS = 200_000
"""That are held as Python objects at once."""
# Mostly its rules of affinity (sqlite.org/datatype3.html, 3.1). It has no type for a date, which
# may be stored as text of any pattern or as a number, so the cells must show what those are.
_KINDS: dict[str, Kind | None] = {
    "date|time|interval|point": None,
    "bool": "boolean",
    "int": "integer",
    "real|floa|doub": "float",
    r"(dec|num)\w*\s*\(|decimal|money": "decimal",
}


class SQLite(Database):
    errors = (sqlite3.Error, OverflowError)

    def __init__(self, path: Path, *, writable: bool) -> None:
        self._address = f"{path.absolute().as_uri()}?mode={'rwc' if writable else 'ro'}"

    def open(self) -> None:
        self.connection = sqlite3.connect(self._address, uri=True, isolation_level=None)
        self.execute("PRAGMA foreign_keys = ON")
        self.execute("PRAGMA temp_store = MEMORY")  # or a view could sort real rows on the disk

    def tables(self) -> list[StoredTable]:
        # A view and a virtual table have no pages of their own.
        listed = self.rows(
            "SELECT name, NOT coalesce(rootpage, 0) FROM sqlite_master WHERE type IN "
            r"('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY rowid"
        )
        columns, keys = list[ColumnRow](), list[KeyRow]()
        for table, is_view in listed:
            # Either may need a table, a function or a module that is not there.
            with suppress(*[sqlite3.OperationalError] * is_view):
                found = self.rows(
                    "SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden != 1", table
                )
                columns += [ColumnRow(_SCHEMA, table, is_view, True, *each) for each in found]
                keys += [KeyRow(_SCHEMA, table, None, name) for name in self._key(table)]
                keys += self._foreign_keys(table)
        return assembled(columns, keys)

    def _key(self, table: str) -> list[str]:
        query = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
        return [name for (name,) in self.rows(query, table)]

    def _foreign_keys(self, table: str) -> list[KeyRow]:
        """One may spell the other table in any letter case, and may leave its key unnamed."""
        found = self.rows(
            """
            SELECT k.id, k."from", coalesce(m.name, k."table"), (
                SELECT c.name FROM pragma_table_xinfo(k."table") c
                WHERE c.name = k."to" COLLATE NOCASE OR (k."to" IS NULL AND c.pk = k.seq + 1)
            )
            FROM pragma_foreign_key_list(?) k
            LEFT JOIN sqlite_master m ON m.type = 'table' AND m.name = k."table" COLLATE NOCASE
            ORDER BY k.id DESC, k.seq
            """,
            table,
        )
        return [KeyRow(_SCHEMA, table, n, own, _SCHEMA, *other) for n, own, *other in found]

    def selection(self, column: str, declared: str) -> Selection:
        """Any cell may hold anything, so all are read as text, and parsed as a file's are."""
        if re.search("char|clob|text", declared):
            return Selection.of(f"CAST({column} AS TEXT)", pl.String())
        digits = f"hex(substr({column}, 1, {BINARY_BYTES}))"
        sql = f"CASE typeof({column}) WHEN 'blob' THEN {digits} ELSE {column} END"
        if "blob" in declared:
            return Selection(sql, text_type("text"), is_opaque=True)
        kind = next((kind for words, kind in _KINDS.items() if re.search(words, declared)), None)
        return Selection(sql, text_type(kind) if kind else None)

    def batches(self, query: str, rows: int) -> Iterator[pl.DataFrame]:
        cursor = self.connection.execute(query)
        while found := cursor.fetchmany(_CELLS // len(cursor.description)):
            columns = enumerate(zip(*found, strict=True))
            yield pl.DataFrame(pl.Series(str(n), c, pl.String, strict=False) for n, c in columns)

    def insert(self, table: str, rows: pl.DataFrame) -> None:
        statement = f"INSERT INTO {quoted(table)} VALUES ({', '.join('?' * rows.width)})"
        self.connection.executemany(statement, pl.DataFrame(map(_stored, rows)).iter_rows())

    def sql_type(self, dtype: pl.DataType) -> str:
        if dtype.is_integer():
            return "INTEGER"
        return "REAL" if dtype.is_float() or dtype == pl.Duration else super().sql_type(dtype)


def _stored(values: pl.Series) -> pl.Series:
    """Dates and times as its own functions write them, and durations in seconds."""
    dtype = values.dtype
    if dtype == pl.Duration:
        return pl.Series(values.name, to_numbers(values), nan_to_null=True)
    if isinstance(dtype, pl.Datetime):
        return values.dt.to_string("%F %T%.f" + "%:z" * bool(dtype.time_zone))
    if dtype == pl.Time:
        return values.dt.to_string("%T%.f")
    return values.cast(pl.String) if dtype in (pl.Date, pl.Decimal) else values
