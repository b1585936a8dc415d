"""Noticing that a file has changed between two passes over it."""

from pathlib import Path

from synthgate.errors import InputError

Stamp = tuple[int, int]
"""A file's size, and when it was last written."""


def stamp_of(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return status.st_size, status.st_mtime_ns


def check_unchanged(path: Path, stamp: Stamp) -> None:
    """Rows that moved between two passes could land on both sides of a private split."""
    if stamp_of(path) != stamp:
        raise InputError(f"{path} changed while it was being read; run again on a copy of it.")
