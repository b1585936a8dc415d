"""A connection to a database, and the SQL that its engines share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import polars as pl

from synthgate.data.text.cells import DECIMAL
from synthgate.data.types import ColumnType, type_of
from synthgate.errors import InputError
from synthgate.io.databases.catalogue import StoredTable

BINARY_BYTES = 64
"""As many are read of a binary cell, which is of use only as a key."""
MAX_DIGITS = 38

SQL_TYPES: dict[pl.DataType, str] = {
    pl.Boolean(): "BOOLEAN",
    pl.Int16(): "SMALLINT",
    pl.Int32(): "INTEGER",
    pl.Int64(): "BIGINT",
    pl.Float32(): "REAL",
    pl.Float64(): "DOUBLE PRECISION",
    pl.String(): "TEXT",
    pl.Date(): "DATE",
    pl.Time(): "TIME",
    pl.Datetime("us"): "TIMESTAMP",
    pl.Datetime("us", "UTC"): "TIMESTAMP WITH TIME ZONE",
    pl.Duration("us"): "INTERVAL",
}
"""The types that tables are created with, beside decimals."""


@dataclass(frozen=True)
class Selection:
    """How a column is read. It follows from the declared type, and never from a row."""

    sql: str
    type: ColumnType | None
    """None for text whose type is yet to be found."""
    dtype: pl.DataType | None = None
    """What the cells are cast to, if they are not text."""
    is_opaque: bool = False
    """Whether its cells are bytes, or are not single values."""

    @classmethod
    def of(cls, sql: str, dtype: pl.DataType) -> "Selection":
        return cls(sql, type_of(dtype), dtype)


class Database(ABC):
    """It begins no transaction by itself."""

    errors: tuple[type[Exception], ...]
    """What its driver raises."""
    connection: Any

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def tables(self) -> list[StoredTable]: ...

    @abstractmethod
    def selection(self, column: str, declared: str) -> Selection:
        """`column` is quoted already."""

    @abstractmethod
    def batches(self, query: str, rows: int) -> Iterator[pl.DataFrame]:
        """About `rows` rows at a time."""

    @abstractmethod
    def insert(self, table: str, rows: pl.DataFrame) -> None: ...

    def execute(self, statement: str) -> None:
        self.connection.execute(statement)

    def rows(self, query: str, *parameters: object) -> list[Any]:
        found: list[Any] = self.connection.execute(query, parameters).fetchall()
        return found

    def begin_snapshot(self, tables: Sequence[StoredTable]) -> None:
        """Until the connection closes, these tables are seen as they are at one moment."""
        self.execute("BEGIN")

    def sql_type(self, dtype: pl.DataType) -> str:
        is_decimal = isinstance(dtype, pl.Decimal)
        return f"DECIMAL({dtype.precision},{dtype.scale})" if is_decimal else SQL_TYPES[dtype]  # type: ignore[attr-defined]

    def close(self) -> None:
        """What was not committed is undone."""
        self.connection.close()


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def strict_selection(column: str, declared: str, dtypes: dict[str, pl.DataType]) -> Selection:
    """For an engine that enforces its types. Those that are not in `dtypes` are read as text."""
    text = f"CAST({column} AS TEXT)"
    if size := re.fullmatch(r"(?:numeric|decimal)(?:\((\d+),(-?\d+)\))?", declared):
        if size[1] and 0 <= int(size[2]) <= int(size[1]) <= MAX_DIGITS:
            return Selection.of(text, pl.Decimal(int(size[1]), int(size[2])))
        return Selection(f"chr({ord(DECIMAL)}) || {text}", None)
    dtype = dtypes.get(re.sub(r"\(\d+\)", "", declared))
    if dtype is None or dtype == pl.Decimal:
        return Selection.of(text, dtype or pl.String())
    if dtype == pl.Duration:
        return Selection.of(f"CAST(extract(epoch FROM {column}) * 1000000 AS BIGINT)", dtype)
    if dtype in (pl.Date, pl.Datetime):
        return Selection.of(f"CASE WHEN isfinite({column}) THEN {column} END", dtype)
    return Selection.of(column, dtype)


def driver(module: str, engine: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{engine} needs its driver; install synthgate with its sql extra, as in "
            "pip install '.[sql]'."
        ) from None
