"""Telling a database from a file of rows, and connecting to it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeGuard

from synthgate.errors import InputError
from synthgate.io.databases.duckdb import DuckDB
from synthgate.io.databases.engine import Database
from synthgate.io.databases.postgres import PostgreSQL, parsed_url
from synthgate.io.databases.sqlite import SQLite
from synthgate.storage import PathLike

FileEngine = type[SQLite] | type[DuckDB]

ENGINES: dict[str, FileEngine] = dict.fromkeys((".sqlite", ".sqlite3", ".db", ".db3"), SQLite)
ENGINES |= dict.fromkeys((".duckdb", ".ddb"), DuckDB)
# A Path keeps one slash of the two, and libpq's `host=… password=…` has no scheme.
_SERVER = re.compile(r"^[a-z][\w+:]+://|^postgres[\w+]*:/|(^|[\s;])password\s*=", re.IGNORECASE)


def is_server(address: object) -> bool:
    return isinstance(address, str | os.PathLike) and bool(_SERVER.search(os.fspath(address)))


def is_database(address: object) -> TypeGuard[PathLike]:
    if not isinstance(address, str | os.PathLike):
        return False
    is_named_so = Path(address).suffix.lower() in ENGINES
    return is_server(address) or (is_named_so and not os.path.isdir(address))  # noqa: PTH112


def shown(address: PathLike) -> str:
    """What a message may call a database."""
    return parsed_url(os.fspath(address))[1] if is_server(address) else os.fspath(address)


def engine_of(path: PathLike) -> FileEngine:
    """Both name their files .db, so a file's first bytes count for more than its name."""
    with suppress(OSError), Path(path).open("rb") as file:
        if start := file.read(12):
            return DuckDB if start[8:] == b"DUCK" else SQLite
    return ENGINES[Path(path).suffix.lower()]


@contextmanager
def connected(
    address: PathLike,
    *,
    writable: bool = False,
    engine: FileEngine | None = None,
    called: str | None = None,
) -> Iterator[Database]:
    """Whatever goes wrong in the driver becomes an InputError that holds no password."""
    database: Database
    name = called or shown(address)
    if is_server(address):
        database = PostgreSQL(parsed_url(os.fspath(address))[0])
    elif os.path.isfile(address) or (writable and not os.path.lexists(address)):  # noqa: PTH113
        database = (engine or engine_of(address))(Path(address), writable=writable)
    else:
        raise InputError(f"Cannot read {name}: there is no such file.")
    try:
        database.open()
        try:
            yield database
        finally:
            with suppress(*database.errors):
                database.close()
        return
    except database.errors as error:
        reason = _reason(error)
    # Outside the handler, so that the driver's error does not travel with this one.
    raise InputError(f"Cannot {'write to' if writable else 'read'} {name}: {reason}.")


def _reason(error: Exception) -> str:
    """Its first line, without the driver's own prefixes."""
    line = str(error).strip().partition("\n")[0]
    return re.sub(r"^.*(?:ERROR|FATAL): +|^[A-Z_]+: |\[libpq\] ", "", line).rstrip(". ")
