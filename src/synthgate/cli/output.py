"""How commands answer: results on standard output, and the exit status."""

from collections.abc import Iterable, Sequence
from enum import IntEnum


class Exit(IntEnum):
    PASS = 0
    FAIL = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    OUR_FAULT = 70


def print_json(value: object) -> None:
    from synthgate.jsonable import as_json

    print(as_json(value))


def print_text(text: str = "") -> None:
    print(printable(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Left-aligned columns. Lines are never cut, so that a pipe gets every character."""
    lines = [[printable(cell).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  " + "  ".join(map(str.ljust, line, widths)).rstrip())


def printable(text: str) -> str:
    """Names and levels come from users' files; a terminal must not act on codes inside them."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
