"""A text file as blocks of whole records in UTF-8, each of which can be read on its own."""

import codecs
import gzip
import io
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO

from synthgate.errors import InputError
from synthgate.limits import MAX_CELL_BYTES

BLOCK_BYTES = 12 << 20
_MAX_RECORD_BYTES = 32 * MAX_CELL_BYTES
_HEAD_CHARS = 4 << 20
_HELD_BACK = 1 << 16
"""The last block has at least this much, so that it holds the whole of any footer."""

_cursor = threading.local()


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str | None = None
    skipped_lines: int = 0
    quoted: bool = False
    """Whether a line break between double quotes is part of a record."""
    has_bare_returns: bool = False
    """Whether lines end in CR alone."""
    block_bytes: int = field(default_factory=lambda: BLOCK_BYTES)
    """Travels with the file, so that every worker cuts it in the same places."""

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding or "utf-8").name in ("utf-8", "utf-8-sig")

    @property
    def is_seekable(self) -> bool:
        """Whether the blocks are the file's own bytes."""
        return self.is_utf8 and not self.is_compressed and not self.has_bare_returns

    def head(self, count: int) -> list[str]:
        """Up to `count` first lines, with their line ends."""
        with self._opened() as file, self._decoded(file, newline="") as text:
            lines = list(islice(io.StringIO(text.read(_HEAD_CHARS), newline=""), count))
        return [line.removeprefix("\ufeff") for line in lines[:1]] + lines[1:]

    def read_blocks(self) -> Iterator[tuple[int, bytes]]:
        """Each block after the skipped lines, with the offset at which it starts."""
        with self._opened() as file:
            offset, read = self._body(file)
            buffer = read(self.block_bytes + _HELD_BACK)
            if not offset and buffer.startswith(codecs.BOM_UTF8):
                offset, buffer = len(codecs.BOM_UTF8), buffer.removeprefix(codecs.BOM_UTF8)
            while more := read(self.block_bytes):
                if cut := self._last_record_end(buffer, len(buffer) - _HELD_BACK):
                    yield offset, self._checked(buffer[:cut])
                elif len(buffer) > _MAX_RECORD_BYTES:
                    raise InputError(
                        f"{self.path} has a line over the limit of {_MAX_RECORD_BYTES >> 20} MiB."
                    )
                offset, buffer = offset + cut, buffer[cut:] + more
            yield offset, self._checked(buffer)

    def _body(self, file: IO[bytes]) -> tuple[int, Callable[[int], bytes]]:
        if self.is_utf8 and not self.has_bare_returns:
            return sum(len(file.readline()) for _ in range(self.skipped_lines)), file.read
        text = self._decoded(file, newline=None if self.has_bare_returns else "")
        skipped = sum(len(text.readline()) for _ in range(self.skipped_lines))
        return skipped, lambda size: text.read(size).encode()

    def _last_record_end(self, buffer: bytes, before: int) -> int:
        last = end = buffer.rfind(b"\n", 0, max(before, 0)) + 1
        quotes = buffer.count(b'"', 0, end) if self.quoted and b'"' in buffer else 0
        while quotes % 2:
            start = buffer.rfind(b"\n", 0, end - 1) + 1
            quotes, end = quotes - buffer.count(b'"', start, end), start
            if last - end > 2 * MAX_CELL_BYTES:
                return last  # no cell is this long: the odd quote is a stray, as in 5" pipe
        return end

    def _checked(self, block: bytes) -> bytes:
        if not block.isascii():
            block.decode()
        return block

    def _decoded(self, file: IO[bytes], newline: str | None) -> io.TextIOWrapper:
        return io.TextIOWrapper(file, self.encoding or "utf-8", newline=newline)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with gzip.open(self.path) if self.is_compressed else self.path.open("rb") as file:
                yield file  # type: ignore[misc]
        except UnicodeError:
            raise InputError(
                f"{self.path} is not {self.encoding or 'UTF-8'} text; name its encoding with "
                "--encoding or under [input] in the spec, such as cp1252 or utf-16."
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot read {self.path}: {reason}.") from error


@dataclass(frozen=True)
class Block:
    file: TextFile
    offset: int
    size: int
    stamp: tuple[int, int]
    is_last: bool = False

    def read(self) -> bytes:
        check_unchanged(self.file.path, self.stamp)
        if self.file.is_seekable:
            with self.file.path.open("rb") as file:
                file.seek(self.offset)
                return file.read(self.size)
        # Gzip and other encodings can only be read from the start. Each thread is given blocks
        # in order, so it keeps its place and a pass stays linear.
        last, blocks = vars(_cursor).pop("place", (self, None))
        if (last.file, last.stamp) != (self.file, self.stamp) or last.offset >= self.offset:
            blocks = self.file.read_blocks()
        data = next(data for offset, data in blocks if offset == self.offset)
        if not self.is_last:
            _cursor.place = self, blocks
        return data[: self.size]

    def first_line(self) -> int:
        """Counted only when an error needs it."""
        earlier = (data for offset, data in self.file.read_blocks() if offset < self.offset)
        return self.file.skipped_lines + 1 + sum(data.count(b"\n") for data in earlier)


def index_blocks(file: TextFile) -> tuple[list[Block], bytes]:
    """Every block of a file, and the content of the last."""
    stamp, blocks = stamp_of(file.path), []
    for offset, data in file.read_blocks():
        blocks.append(Block(file, offset, len(data), stamp))
    return [*blocks[:-1], replace(blocks[-1], is_last=True)], data


def stamp_of(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return status.st_size, status.st_mtime_ns


def check_unchanged(path: Path, stamp: tuple[int, int]) -> None:
    """Rows that moved between two passes could land on both sides of a private split."""
    if stamp_of(path) != stamp:
        raise InputError(f"{path} changed while it was being read; run again on a copy of it.")
