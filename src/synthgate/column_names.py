"""Column names that Polars cannot take for patterns.

Polars reads `*`, and any name like `^a$`, as a choice of columns, even in the methods of a Series.
Such a name gets an invisible mark where it comes in, from a table, a spec, an expression or a model
file, and loses it where it goes out. The code between can then use any name as it is.
"""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

CODE_SUFFIX = " (code)"
"""It names the companion that holds a column's codes."""

_MARK = "\N{VARIATION SELECTOR-15}"
_PATTERN = re.compile(r"\*|\^.*\$", re.DOTALL)
_MARKED = re.compile(f"(?<=[*$]){_MARK}")


def safe_name(name: str) -> str:
    """Doing it twice changes nothing more."""
    return name + _MARK if _PATTERN.fullmatch(name) else name


def given_name(text: str) -> str:
    """A name, or a text that holds names, as the user wrote them."""
    return _MARKED.sub("", text) if _MARK in text else text


def given_names(value: Any) -> Any:
    """`given_name` throughout a value of the kinds that JSON has."""
    if isinstance(value, dict):
        return {given_names(key): given_names(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(given_names, value))
    return given_name(value) if isinstance(value, str) else value


def with_safe_names(frame: "pl.DataFrame") -> "pl.DataFrame":
    return _named(frame, list(map(safe_name, frame.columns)))


def with_given_names(frame: "pl.DataFrame") -> "pl.DataFrame":
    return _named(frame, given_names(frame.columns))


def _named(frame: "pl.DataFrame", names: list[str]) -> "pl.DataFrame":
    frame = frame.clone()
    frame.columns = names
    return frame
