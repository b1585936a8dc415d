"""Whole lines from a pipe or a growing file, as they come."""

import hashlib
import os
import select
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

from synthgate.errors import InputError
from synthgate.storage import PathLike
from synthgate.tables.origin import PARQUET, WORKBOOKS, extension_of

_CHUNK_BYTES = 4 << 20
_GATHER_SECONDS = 0.05
_POLL_SECONDS = 0.1
_MARK_BYTES = 1024
# It stands in for a line longer than a chunk, and is malformed in every format.
_OVERLONG = b'"\0'


class Feed:
    def __init__(self, file: FileIO, label: str, follow: bool) -> None:
        self._file, self.label = file, label
        self.is_file = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        self._follow = follow and self.is_file
        self.offset = file.tell() if self.is_file else 0
        """The end of the last whole line that was given out."""
        self.rest = b""
        """What follows it: a line that has not ended."""

    def __iter__(self) -> Iterator[bytes]:
        position = self.offset
        while (data := self._read(position)) or self._follow:
            position += len(data)
            if end := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1:
                whole, self.rest = self.rest + data[:end], data[end:]
                self.offset = position - len(self.rest)
                yield whole
            elif data:
                self.rest = self.rest + data if len(self.rest) < _CHUNK_BYTES else _OVERLONG
            else:
                time.sleep(_POLL_SECONDS)

    def mark(self, offset: int) -> str:
        """A digest of the bytes before `offset`, by which the file can be known again."""
        if not self.is_file:
            return ""
        position, start = self._file.tell(), max(offset - _MARK_BYTES, 0)
        self._file.seek(start)
        digest = hashlib.sha256(self._file.read(offset - start)).hexdigest()
        self._file.seek(position)
        return digest

    def seek(self, offset: int) -> None:
        self.offset = self._file.seek(offset)

    def _read(self, position: int) -> bytes:
        """Wait for some bytes; from a pipe, gather for a moment, since each read is small."""
        if self._follow and self._is_replaced(position):
            raise InputError(
                f"{self.label} was cut short or replaced while it was followed; to follow a "
                "rotating log, pipe it in from `tail -F`."
            )
        parts = [self._file.read(_CHUNK_BYTES)]
        size, deadline = len(parts[0]), time.monotonic() + _GATHER_SECONDS
        while parts[-1] and size < _CHUNK_BYTES and not self.is_file and os.name == "posix":
            wait = deadline - time.monotonic()
            if wait < 0 or not select.select([self._file], [], [], wait)[0]:
                break
            parts.append(self._file.read(_CHUNK_BYTES - size))
            size += len(parts[-1])
        return b"".join(parts)

    def _is_replaced(self, position: int) -> bool:
        opened = os.fstat(self._file.fileno())
        if opened.st_size != position:
            return opened.st_size < position
        try:
            return not os.path.samestat(opened, os.stat(self._file.name))  # noqa: PTH116
        except OSError:
            return True


@contextmanager
def open_feed(path: PathLike | None, follow: bool = False) -> Iterator[Feed]:
    """None and `-` are standard input. With `follow`, a file's end is waited at."""
    is_stdin = path is None or os.fspath(path) == "-"
    label = "standard input" if is_stdin else str(path)
    if extension_of(Path(label)).endswith((*PARQUET, *WORKBOOKS, ".gz")):
        raise InputError(
            f"{label} cannot be read line by line; give the stream as plain CSV or JSON Lines."
        )
    try:
        file = FileIO(sys.stdin.fileno(), closefd=False) if is_stdin else FileIO(label)
    except OSError as error:
        raise InputError(f"Cannot read {label}: {error.strerror}.") from error
    with file:
        yield Feed(file, label, follow)
