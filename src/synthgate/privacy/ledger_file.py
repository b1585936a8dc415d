"""The ledger on disk: an SQLite file that changes atomically and is refused when damaged."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from synthgate.errors import InputError
from synthgate.privacy.standing import Entry
from synthgate.storage import draft_path

VERSION = 1
_LOCK_WAIT_SECONDS = 60
_TABLES = """
CREATE TABLE entries (
    number INTEGER PRIMARY KEY, at TEXT NOT NULL, kind TEXT NOT NULL, datasets TEXT NOT NULL,
    columns TEXT NOT NULL, epsilon REAL NOT NULL, delta REAL NOT NULL, note TEXT NOT NULL,
    outcome TEXT, folder TEXT, model TEXT
);
CREATE TABLE checksum (sha256 TEXT NOT NULL);
"""
_WRITE_ENTRY = """
INSERT OR REPLACE INTO entries VALUES
(:number, :at, :kind, :datasets, :columns, :epsilon, :delta, :note, :outcome, :folder, :model)
"""
# As JSON these hold any text, even a file name that is not valid Unicode.
_JSON_FIELDS = ("datasets", "columns", "note", "folder", "model")


def read_entries(path: Path) -> list[Entry]:
    if not os.path.lexists(path):
        return []
    with _transaction(path, "BEGIN") as database:
        return _checked_entries(database)


@contextmanager
def edited_entries(path: Path) -> Iterator[list[Entry]]:
    """Yield the entries under a lock. If the block finishes, its changes are on the disk."""
    if not os.path.lexists(path):
        _create(path)
    with _transaction(path, "BEGIN IMMEDIATE") as database:
        entries = _checked_entries(database)
        unchanged = set(entries)
        yield entries
        database.executemany(_WRITE_ENTRY, (_row(e) for e in entries if e not in unchanged))
        database.execute("UPDATE checksum SET sha256 = ?", [_checksum(_rows(database))])


def _create(path: Path) -> None:
    """The file appears complete or not at all, so an empty one can only be damage."""
    draft = draft_path(path)
    try:
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(draft)) as database, database:
            database.executescript(f"BEGIN; PRAGMA user_version = {VERSION}; {_TABLES}")
            database.execute("INSERT INTO checksum VALUES (?)", [_checksum([])])
        # Unlike renaming, linking never replaces a ledger that another process has just made.
        with suppress(FileExistsError):
            os.link(draft, path)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"Cannot create the privacy ledger {path}: {error}.") from error
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _transaction(path: Path, begin: str) -> Iterator[sqlite3.Connection]:
    address = f"{path.absolute().as_uri()}?mode=rw"
    try:
        with closing(sqlite3.connect(address, _LOCK_WAIT_SECONDS, uri=True)) as database, database:
            database.row_factory = sqlite3.Row
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute(begin)
            _require_version(path, database.execute("PRAGMA user_version").fetchone()[0])
            yield database
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise InputError(
            f"Cannot use the privacy ledger {path} ({error}); if it is damaged, restore it from a "
            "backup, since a new one would forget what has been spent."
        ) from error


def _require_version(path: Path, version: int) -> None:
    if version > VERSION:
        raise InputError(
            f"The privacy ledger {path} has format version {version}, and this synthgate reads "
            f"version {VERSION}; upgrade synthgate."
        )
    if version < VERSION:
        raise sqlite3.DatabaseError("it is empty, or not a ledger")


def _checked_entries(database: sqlite3.Connection) -> list[Entry]:
    """SQLite notices broken pages but not a changed digit or a lost row; the checksum does."""
    rows = _rows(database)
    if [row[0] for row in database.execute("SELECT sha256 FROM checksum")] != [_checksum(rows)]:
        raise sqlite3.DatabaseError("its entries do not match their checksum")
    return [_entry(row) for row in rows]


def _rows(database: sqlite3.Connection) -> list[dict[str, Any]]:
    return [dict(row) for row in database.execute("SELECT * FROM entries ORDER BY number")]


def _checksum(rows: list[dict[str, Any]]) -> str:
    return hashlib.sha256(json.dumps(rows, default=bytes.hex).encode()).hexdigest()


def _row(entry: Entry) -> dict[str, Any]:
    return asdict(entry) | {name: json.dumps(getattr(entry, name)) for name in _JSON_FIELDS}


def _entry(row: dict[str, Any]) -> Entry:
    values = row | {name: json.loads(row[name]) for name in _JSON_FIELDS}
    values.update({name: tuple(values[name]) for name in ("datasets", "columns")})
    return Entry(**values)
