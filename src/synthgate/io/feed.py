"""Whole lines from a pipe or a growing file, as they come."""

import codecs
import hashlib
import os
import select
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO

from synthgate.errors import InputError
from synthgate.io.blocks import encoding_of
from synthgate.io.compression import COMPRESSIONS
from synthgate.io.registry import extension_of, formats
from synthgate.storage import PathLike

# Round numbers, not tuned.
_CHUNK_BYTES = 4 << 20
_GATHER_SECONDS = 0.05
_POLL_SECONDS = 0.1
_MARK_BYTES = 1024

_WIDEST_UNIT = 4
"""The bytes in a code unit of UTF-32."""
# It stands in for a line longer than a chunk, and is malformed in every format and encoding.
_OVERLONG = b"\0" * _WIDEST_UNIT


class Feed:
    def __init__(self, file: FileIO, label: str, follow: bool, encoding: str | None) -> None:
        self._file, self.label = file, label
        self._named, self._start = encoding, b""
        self.is_file = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        self._follow = follow and self.is_file
        self.offset = file.tell() if self.is_file else 0
        """The end of the last whole line that was given out."""
        self._rest = b""

    @property
    def rest(self) -> str:
        """What follows `offset`: a line that has not ended."""
        return self._decode(self._rest)

    def __iter__(self) -> Iterator[str]:
        position = self.offset
        while (data := self._read(position)) or self._follow:
            position += len(data)
            if not data:
                time.sleep(_POLL_SECONDS)
                continue
            self._start += data[: _WIDEST_UNIT - len(self._start)]
            data = self._rest + data
            end = self._last_line_end(data)
            self._rest = data[end:]
            if end:
                self.offset = position - len(self._rest)
                yield self._decode(data[:end])
            elif len(data) > _CHUNK_BYTES:
                self._rest = _OVERLONG + data[len(data) - len(data) % _WIDEST_UNIT :]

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
        self._file.seek(0)
        self._start = self._file.read(min(offset, _WIDEST_UNIT))
        self.offset = self._file.seek(offset)

    @property
    def _encoding(self) -> str:
        """With its byte order, since only the first chunk has the mark."""
        name = codecs.lookup(encoding_of(self._start, self._named)).name.removesuffix("-sig")
        if name not in ("utf-16", "utf-32"):
            return name
        is_big = self._start.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
        return name + ("-be" if is_big else "-le")

    def _decode(self, data: bytes) -> str:
        """Bytes that do not decode leave a mark in their line."""
        return data.decode(self._encoding, errors="replace")

    def _last_line_end(self, data: bytes) -> int:
        ends = [0]
        for sign in ("\n".encode(self._encoding), "\r".encode(self._encoding)):
            at = data.rfind(sign)
            while at > 0 and at % len(sign):  # the halves of two other characters
                at = data.rfind(sign, 0, at + len(sign) - 1)
            ends.append(at + len(sign) if at >= 0 else 0)
        return max(ends)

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
def open_feed(
    path: PathLike | None, follow: bool = False, encoding: str | None = None
) -> Iterator[Feed]:
    """None and `-` are standard input. With `follow`, a file's end is waited at."""
    is_stdin = path is None or os.fspath(path) == "-"
    label = "standard input" if is_stdin else str(path)
    known = formats().get(extension := extension_of(label))
    if extension.endswith(COMPRESSIONS) or (known and not known.is_line_based):
        raise InputError(
            f"{label} cannot be read line by line; give the stream as plain CSV or JSON Lines."
        )
    try:
        file = FileIO(sys.stdin.fileno(), closefd=False) if is_stdin else FileIO(label)
    except OSError as error:
        raise InputError(f"Cannot read {label}: {error.strerror}.") from error
    with file:
        yield Feed(file, label, follow, encoding)
