"""The ledger on disk: an SQLite file that changes atomically and is refused when damaged."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from synthgate.errors import InputError
from synthgate.ledger.balance import Entry
from synthgate.storage import data_folder, draft_folder, place_new
from synthgate.storage.home import MODELS_FOLDER

VERSION = 2
MODEL_EXTENSION = ".synthgate"
_LOCK_WAIT_SECONDS = 60  # A round number, not tuned.
_WRITE_ENTRY = "INSERT OR REPLACE INTO entries VALUES (:number, :fields)"
_JSON_COLUMNS_OF_VERSION_1 = ("datasets", "columns", "note", "folder", "model")

_ELSEWHERE = "or set SYNTHGATE_HOME to a folder on a local disk and move the data folder there"
_NO_ACCESS = "this user must be able to read and write it and its folder"
_NO_LOCKS = (
    "another run holds it, or its file system has no working locks, as on some network shares: "
    f"try again, or mount the share with locking, {_ELSEWHERE}"
)
# By primary result code (sqlite.org/rescode.html). Any other code means damage.
_REMEDIES = {
    sqlite3.SQLITE_BUSY: _NO_LOCKS,
    sqlite3.SQLITE_PROTOCOL: _NO_LOCKS,
    sqlite3.SQLITE_IOERR: "its file system could not lock, read or write it, as happens on some "
    f"network shares: check the disk, or mount the share with locking, {_ELSEWHERE}",
    sqlite3.SQLITE_FULL: "make room on its disk",
    sqlite3.SQLITE_CANTOPEN: _NO_ACCESS,
    sqlite3.SQLITE_PERM: _NO_ACCESS,
    sqlite3.SQLITE_READONLY: _NO_ACCESS,
}
_DAMAGE = "it is damaged: restore it from a backup, since a new one would forget what was spent"


def read_entries(path: Path) -> list[Entry]:
    if not _exists(path):
        return []
    with _transaction(path, "BEGIN") as database:
        return _checked_entries(database, path)[0]


@contextmanager
def editing_entries(path: Path) -> Iterator[list[Entry]]:
    """Yield the entries under a lock. If the block finishes, its changes are on the disk.

    An older format is migrated in the same transaction, once its checksum has been checked.
    """
    while not _exists(path):
        data_folder(path.parent)
        _create(path)
    with _transaction(path, "BEGIN IMMEDIATE") as database:
        entries, version = _checked_entries(database, path)
        unchanged = set(entries) if version == VERSION else set()
        yield entries
        if version < VERSION:
            database.execute("DROP TABLE entries")
            _create_entries_table(database)
        database.executemany(_WRITE_ENTRY, (_row(e) for e in entries if e not in unchanged))
        database.execute("UPDATE checksum SET sha256 = ?", [_checksum(_rows(database))])


def _exists(path: Path) -> bool:
    """False only if the data folder can be read, and shows no sign of a ledger that is lost."""
    if _is_there(path):
        return True
    signs = [str(journal) for journal in path.parent.glob(f"{path.name}-*")]
    models = path.with_name(MODELS_FOLDER)
    if models.is_dir() and (
        not os.access(models, os.R_OK) or any(models.glob(f"*{MODEL_EXTENSION}"))
    ):
        signs.insert(0, str(models))
    # Another process may have made the ledger, and then these, since the first look.
    if signs and not _is_there(path):
        raise InputError(
            f"The privacy ledger {path} is missing, though {signs[0]} shows that the "
            "folder has been used. Restore the ledger from a backup. To start a new one, move "
            f"{' and '.join(signs)} elsewhere, then record what was spent with `synthgate "
            "budget --table FILE --unit UNIT --spend-epsilon E --spend-delta D`."
        )
    return bool(signs)


def _is_there(path: Path) -> bool:
    """Whether there is a file. Where it cannot look, it refuses to answer."""
    try:
        if not path.stat().st_size:
            time.sleep(1)  # Without hard links, another run's new ledger is empty for a moment.
    except FileNotFoundError:
        for link in (each for each in (path, *path.parents) if each.is_symlink()):
            if not link.exists():
                raise InputError(
                    f"Cannot read the privacy ledger: {link} is a link to {link.readlink()}, which "
                    "is not there. Mount or restore it."
                ) from None
        return False
    except OSError as error:
        raise InputError(
            f"Cannot read the privacy ledger in {path.parent}: {error.strerror}. The data folder "
            "must be a folder that this user can read and write."
        ) from error
    return True


def _create(path: Path) -> None:
    """The file appears complete or not at all, so an empty one can only be damage."""
    try:
        with draft_folder(path.parent) as folder:
            draft = folder / path.name
            draft.touch(mode=0o600)
            with _transaction(draft, "BEGIN IMMEDIATE", path) as database:
                _create_entries_table(database)
                database.execute("CREATE TABLE checksum (sha256 TEXT NOT NULL)")
                database.execute("INSERT INTO checksum VALUES (?)", [_checksum([])])
            place_new(draft, path)
    except OSError as error:
        raise InputError(f"Cannot create the privacy ledger {path}: {error.strerror}.") from error


def _create_entries_table(database: sqlite3.Connection) -> None:
    # As JSON an entry holds any text, even a file name that is not valid Unicode.
    database.execute("CREATE TABLE entries (number INTEGER PRIMARY KEY, fields TEXT NOT NULL)")
    database.execute(f"PRAGMA user_version = {VERSION}")


@contextmanager
def _transaction(path: Path, begin: str, shown: Path | None = None) -> Iterator[sqlite3.Connection]:
    try:
        # A path, not a URI: SQLite refuses the host in the URI of a Windows share. The default
        # rollback journal needs only file locks, where WAL needs one machine (sqlite.org/wal.html).
        with closing(sqlite3.connect(path.absolute(), _LOCK_WAIT_SECONDS)) as database, database:
            database.row_factory = sqlite3.Row
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute(begin)
            yield database
    except (sqlite3.Error, UnicodeDecodeError) as error:
        remedy = _REMEDIES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, _DAMAGE)
        raise InputError(
            f"Cannot use the privacy ledger {shown or path} ({error}); {remedy}."
        ) from error


def _checked_entries(database: sqlite3.Connection, path: Path) -> tuple[list[Entry], int]:
    """The entries, and the version of the format that they are in."""
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise InputError(
            f"The privacy ledger {path} has format version {version}, and this synthgate reads "
            f"up to version {VERSION}; upgrade synthgate."
        )
    if version < 1:
        raise sqlite3.DatabaseError("it is empty, or not a ledger")
    # SQLite notices broken pages but not a changed digit or a lost row; the checksum does.
    rows = _rows(database)
    if [row[0] for row in database.execute("SELECT sha256 FROM checksum")] != [_checksum(rows)]:
        raise sqlite3.DatabaseError("its entries do not match their checksum")
    try:
        return [_entry(row, version) for row in rows], version
    except (KeyError, TypeError, ValueError) as error:
        raise sqlite3.DatabaseError(f"its entries are not those of version {version}") from error


def _rows(database: sqlite3.Connection) -> list[dict[str, Any]]:
    return [dict(row) for row in database.execute("SELECT * FROM entries ORDER BY number")]


def _checksum(rows: list[dict[str, Any]]) -> str:
    return hashlib.sha256(json.dumps(rows, default=bytes.hex).encode()).hexdigest()


def _row(entry: Entry) -> dict[str, Any]:
    fields = asdict(entry)
    return {"number": fields.pop("number"), "fields": json.dumps(fields)}


def _entry(row: dict[str, Any], version: int) -> Entry:
    if version > 1:
        return Entry(number=row["number"], **json.loads(row["fields"]))
    fields = row | {name: json.loads(row[name]) for name in _JSON_COLUMNS_OF_VERSION_1}
    return Entry(**fields, is_join=len(fields["datasets"]) > 1)
