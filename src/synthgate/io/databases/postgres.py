"""PostgreSQL, through ADBC, which moves rows in the binary form of COPY."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from synthgate.data.types import ColumnType
from synthgate.errors import InputError
from synthgate.io.databases.catalogue import ColumnRow, KeyRow, StoredTable, assembled
from synthgate.io.databases.engine import (
    BINARY_BYTES,
    SQL_TYPES,
    Database,
    Selection,
    driver,
    quoted,
    strict_selection,
)

_DTYPES: dict[str, pl.DataType] = {name.lower(): dtype for dtype, name in SQL_TYPES.items()} | {
    "time without time zone": pl.Time(),
    "timestamp without time zone": pl.Datetime("us"),
}
_HOST = r"(?:\[[\w:.%]+\]|[^@/?:,\[]*)(?::\d*)?"
_URL = re.compile(
    r"(?i:postgres(?:ql)?)(?:\+\w+)?://(?P<user>[^@/?]*@)?"
    rf"(?P<place>{_HOST}(?:,{_HOST})*(?:/[^@?]*)?)"
    r"(?:\?(?P<options>\w+=[^@&=]*(?:&\w+=[^@&=]*)*))?"
)
# So that a server which has stopped answering is an error within minutes. The URL's own come later.
_OPTIONS = "connect_timeout=20&keepalives_idle=30&keepalives_interval=10&keepalives_count=6"
_NAME_BYTES = 63
"""It cuts a longer name short, and only warns."""
# A partition's rows are its table's, and an extension's tables are not the user's.
_COLUMNS = r"""
    SELECT n.nspname::text, c.relname::text, c.relkind NOT IN ('r', 'p') OR c.relispartition,
        n.nspname IS NOT DISTINCT FROM current_schema(), a.attname::text,
        CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod)
            ELSE format_type(a.atttypid, a.atttypmod) END
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    JOIN pg_type t ON t.oid = a.atttypid
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
        AND NOT EXISTS (SELECT FROM pg_depend d
            WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')
    ORDER BY c.oid, a.attnum
"""
_KEYS = """
    SELECT n.nspname::text, c.relname::text, k.conname::text, a.attname::text,
        m.nspname::text, o.relname::text, b.attname::text
    FROM pg_constraint k
    JOIN pg_class c ON c.oid = k.conrelid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    CROSS JOIN unnest(k.conkey, k.confkey) WITH ORDINALITY AS u(own, other, place)
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = u.own
    LEFT JOIN pg_class o ON o.oid = k.confrelid
    LEFT JOIN pg_namespace m ON m.oid = o.relnamespace
    LEFT JOIN pg_attribute b ON b.attrelid = o.oid AND b.attnum = u.other
    WHERE k.contype IN ('p', 'f') AND k.conparentid = 0
    ORDER BY k.oid, u.place
"""
# Locking a view locks its tables. A materialised view or a foreign table cannot be locked.
_LOCKABLE = """
    SELECT n.nspname::text, c.relname::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind IN ('r', 'p', 'v')
"""


def parsed_url(url: str) -> tuple[str, str]:
    """The URL to connect to, and the one to show, which has no user and no options.

    libpq quotes the parts of a URL that it cannot use, and one could be a piece of the password.
    """
    parts = _URL.fullmatch(url)
    if parts is None or re.search(r"%(?![0-9A-Fa-f]{2})|%00|[\s\0]", url):
        raise InputError(
            "A server is given as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for an "
            "@, %2F for a /, %3F for a ?, %3D for an =, %20 for a space and %25 for a % within any "
            "part. The password may be in PGPASSWORD instead. No other kind of URL can be used."
        )
    options = "&".join(filter(None, [_OPTIONS, parts["options"], "client_encoding=UTF8"]))
    user, place = parts["user"] or "", parts["place"]
    return f"postgresql://{user}{place}?{options}", f"postgresql://{place}"


class PostgreSQL(Database):
    def __init__(self, url: str) -> None:
        import pyarrow as pa

        library = driver("adbc_driver_postgresql.dbapi", "PostgreSQL")
        self.errors = (library.Error, pa.ArrowException, OSError)
        self._connect = lambda: library.connect(url, autocommit=True)

    def open(self) -> None:
        self.connection = self._connect()
        # The last two keep a table's rows in their stored order, which settles ties in a sequence.
        for setting in (
            "client_min_messages = error",
            "lock_timeout = '60s'",
            "synchronize_seqscans = off",
            "max_parallel_workers_per_gather = 0",
        ):
            self.execute(f"SET {setting}")

    def execute(self, statement: str) -> None:
        with self.connection.cursor() as cursor:
            cursor.adbc_statement.set_sql_query(statement)
            cursor.adbc_statement.execute_update()

    def rows(self, query: str, *parameters: object) -> list[Any]:
        return [row for batch in self.batches(query, 0) for row in batch.iter_rows()]

    def tables(self) -> list[StoredTable]:
        columns = [ColumnRow(*row) for row in self.rows(_as_numbered(_COLUMNS, 6))]
        return assembled(columns, (KeyRow(*row) for row in self.rows(_as_numbered(_KEYS, 7))))

    def begin_snapshot(self, tables: Sequence[StoredTable]) -> None:
        """A snapshot shows no row of a table that is emptied or rewritten after it is taken.

        So they are locked against that first, which takes no snapshot and lets rows be written.
        See "Caveats" in the manual's chapter on concurrency control.
        """
        lockable = self.rows(_LOCKABLE)
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        if names := [quoted(*table.path) for table in tables if table.path in lockable]:
            self.execute(f"LOCK TABLE {', '.join(names)} IN ACCESS SHARE MODE")

    def selection(self, column: str, declared: str) -> Selection:
        if declared == "bytea":
            digits = f"encode(substr({column}, 1, {BINARY_BYTES}), 'hex')"
            return Selection(digits, ColumnType("text"), is_opaque=True)
        if declared.endswith("]"):
            return Selection("CAST(NULL AS TEXT)", ColumnType("text"), is_opaque=True)
        if declared == "money":
            column, declared = f"CAST({column} AS NUMERIC)", "numeric"
        is_interval = re.match(r"interval\b", declared)  # which may list its fields
        return strict_selection(column, "interval" if is_interval else declared, _DTYPES)

    def batches(self, query: str, rows: int) -> Iterator[pl.DataFrame]:
        """The driver ends each at 16 MiB."""
        with self.connection.cursor() as cursor:
            cursor.execute(query)
            yield from map(pl.DataFrame, cursor.fetch_record_batch())

    def insert(self, table: str, rows: pl.DataFrame) -> None:
        import pyarrow as pa

        for name in (table, *rows.columns):
            if len(name.encode()) > _NAME_BYTES:
                raise InputError(
                    f"PostgreSQL takes names of up to {_NAME_BYTES} bytes, unlike {name!r}; load "
                    "the release into SQLite or DuckDB."
                )
        found = rows.to_arrow(compat_level=pl.CompatLevel.oldest())
        fields = [
            f.with_type(pa.time64("us")) if pa.types.is_time(f.type) else f for f in found.schema
        ]
        with self.connection.cursor() as cursor:
            cursor.adbc_ingest(table, found.cast(pa.schema(fields), safe=False), mode="append")


def _as_numbered(query: str, columns: int) -> str:
    """A frame needs names that differ."""
    return f"SELECT * FROM ({query}) AS q({', '.join(f'c{n}' for n in range(columns))})"
