"""A text file as blocks of whole records, each of which can be read on its own."""

import io
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from synthgate.errors import InputError
from synthgate.io.compression import explain_read_errors, is_compressed, open_bytes
from synthgate.io.stamps import Stamp, check_unchanged, stamp_of
from synthgate.limits import MAX_CELL_BYTES

# Round numbers that bound memory, not tuned.
BLOCK_BYTES = 8 << 20
MAX_RECORD_BYTES = 32 * MAX_CELL_BYTES
_LEAST_LINE_BYTES = 32
"""However short a line is, reading it takes memory."""
_HEAD_CHARS = 4 << 20
_PIECE_CHARS = 1 << 13
"""After a larger read, `tell` decodes much of it again."""

_cursors = threading.local()


def encoding_of(start: bytes, named: str | None) -> str:
    """The encoding of text that starts so. A byte-order mark outranks the one that is `named`."""
    marked = json.detect_encoding(start)
    return marked if marked in ("utf-8-sig", "utf-16", "utf-32") else named or "utf-8"


@dataclass(frozen=True)
class TextFile:
    """Its lines end in LF, however they were saved."""

    path: Path
    encoding: str | None = None

    def head(self, count: int) -> str:
        """Up to `count` first lines."""
        with self.explain_errors(), self.open() as text:
            lines = text.read(_HEAD_CHARS).removesuffix("\n").split("\n", count)
        return "".join(f"{line}\n" for line in lines[:count])

    def blocks(
        self,
        skipped: int = 0,
        width: int = 1,
        ends_in_quotes: Callable[[str], bool] = lambda _: False,
    ) -> Iterator[tuple["Block", str]]:
        """Each block below the `skipped` lines, and its text. There is always one.

        A block ends with a line, and not where the parser says that it `ends_in_quotes`. Even a
        blank line becomes `width` cells, so it counts as that many bytes.
        """
        stamp, above, width = stamp_of(self.path), skipped, max(width, _LEAST_LINE_BYTES)
        with self.explain_errors(), self.open() as text:
            for _ in range(skipped):
                text.readline(_HEAD_CHARS)
            while True:
                start, pieces, size, lines = text.tell(), [], 0, 0
                while max(size, lines * width) < BLOCK_BYTES and (piece := text.read(_PIECE_CHARS)):
                    pieces.append(piece)
                    size, lines = size + len(piece), lines + piece.count("\n")
                if not pieces and above > skipped:
                    return
                whole = "".join([*pieces, rest := self._line(text)])
                del pieces
                if rest and ends_in_quotes(whole):
                    whole += (more := self._rest_of_record(text, ends_in_quotes))
                    rest += more
                yield Block(self, start, len(whole), above + 1, stamp), whole
                if not rest:
                    return
                above += lines + max(1, rest.count("\n"))

    def open(self) -> io.TextIOWrapper:
        file = open_bytes(self.path)
        try:
            return io.TextIOWrapper(file, encoding_of(file.peek(4)[:4], self.encoding))
        except BaseException:
            file.close()
            raise

    @contextmanager
    def explain_errors(self) -> Iterator[None]:
        try:
            with explain_read_errors(self.path):
                yield
        except UnicodeError:
            raise InputError(
                f"{self.path} is not {self.encoding or 'UTF-8'} text; name its encoding with "
                "--encoding or under [input] in the spec, such as cp1252."
            ) from None

    def _line(self, text: io.TextIOWrapper) -> str:
        line = text.readline(MAX_RECORD_BYTES)
        if len(line) == MAX_RECORD_BYTES:
            raise InputError(
                f"{self.path} has a line over the limit of {MAX_RECORD_BYTES >> 20} MiB."
            )
        return line

    def _rest_of_record(self, text: io.TextIOWrapper, ends_in_quotes: Callable[[str], bool]) -> str:
        """Past the limit it stops inside the quotes, which the reader then refuses."""
        rest = io.StringIO()
        while rest.tell() < MAX_RECORD_BYTES and (line := self._line(text)):
            rest.write(line)
            if '"' in line and not ends_in_quotes('"' + line):
                break
        return rest.getvalue()


@dataclass(frozen=True)
class Block:
    file: TextFile
    start: int
    """What `tell` gave, which holds the decoder's state too."""
    size: int
    """In characters."""
    first_line: int
    stamp: Stamp

    def read(self) -> str:
        check_unchanged(self.file.path, self.stamp)
        with self.file.explain_errors():
            if is_compressed(self.file.path):
                return self._read_from_cursor()
            with self.file.open() as text:
                text.seek(self.start)
                return text.read(self.size)

    def _read_from_cursor(self) -> str:
        """A compressed file can only be read from the start, and starts again at any step back.

        Each thread is given blocks in order, so it keeps its place and a pass stays linear.
        """
        cursor = vars(_cursors).pop("kept", None)
        if cursor is None or cursor.source != (self.file, self.stamp):
            cursor = _Cursor((self.file, self.stamp), self.file.open())
        if cursor.line != self.first_line:
            cursor.text.seek(self.start)
        text: str = cursor.text.read(self.size)
        cursor.line = self.first_line + text.count("\n")
        if text.endswith("\n"):
            _cursors.kept = cursor
        return text


@dataclass
class _Cursor:
    source: tuple[TextFile, Stamp]
    text: io.TextIOWrapper
    line: int | None = None
    """The next to be read."""

    def __del__(self) -> None:
        self.text.close()
