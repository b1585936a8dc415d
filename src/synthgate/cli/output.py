"""Results on standard output, messages on standard error, and the exit status.

Either stream may be closed, be full, or have lost its reader.
"""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import TextIO

from synthgate.column_names import given_name
from synthgate.errors import InputError
from synthgate.progress import erase_bars


class Exit(IntEnum):
    PASS = 0
    FAIL = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    OUR_FAULT = 70
    # What a shell reports for SIGINT and SIGPIPE.
    INTERRUPTED = 130
    PIPE_CLOSED = 141

    @classmethod
    def of(cls, result: str) -> "Exit":
        """Of a verdict: `pass`, `fail` or `inconclusive`."""
        return cls[result.upper()]


def prepare_streams() -> None:
    """Give each closed descriptor the null device, or the next file opened would get messages."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    # Python sets a stream that was closed at its start to None.
    sys.stdin = sys.stdin or io.TextIOWrapper(io.FileIO(0, closefd=False))
    sys.stderr = sys.stderr or io.TextIOWrapper(io.FileIO(2, "w", closefd=False), "utf-8")
    if sys.stdout is None:
        raise InputError("Standard output is closed; to discard it, send it to /dev/null.")
    # Results hold ε and ≤, which a locale's own encoding may lack.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")


def flush_or_discard(stream: TextIO | None) -> None:
    """The interpreter flushes its streams at exit, and a failure there changes the exit status."""
    if stream is None:
        return
    try:
        stream.flush()
    except OSError:
        null = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, stream.fileno())
        os.close(null)


@contextmanager
def writing_results() -> Iterator[None]:
    """Report a standard output that takes no more. A closed pipe is no error: its reader left."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write to standard output: {error.strerror or error}. "
            "Any files that the command wrote are whole, and any spend stands."
        ) from error


def print_verbatim(text: str) -> None:
    with writing_results():
        print(text, end="", flush=True)


def print_json(value: object) -> None:
    from synthgate.jsonable import as_json

    print_verbatim(given_name(as_json(value)) + "\n")


def print_text(text: str = "") -> None:
    print_verbatim(_printable(text) + "\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Left-aligned columns. Lines are never cut, so that a pipe gets every character."""
    lines = [[_printable(cell).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print_verbatim("  " + "  ".join(map(str.ljust, line, widths)).rstrip() + "\n")


def print_message(message: str) -> None:
    """Write to standard error. A message that cannot be delivered is no reason to stop."""
    with suppress(OSError):
        erase_bars()
        print(_printable(message), file=sys.stderr, flush=True)


def _printable(text: str) -> str:
    """Names and levels come from users' files; a terminal must not act on codes inside them."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in given_name(text))
