"""What a spec says about a column's type."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, time

import polars as pl

from synthgate.data.types import MOMENTS, NUMBERS, STORAGE, ColumnType, Spelling
from synthgate.errors import InputError
from synthgate.spec import Spec
from synthgate.spec.sections import ColumnSpec, Kind

_KINDS: dict[type, Kind] = {
    str: "text",
    bool: "boolean",
    int: "integer",
    float: "float",
    date: "date",
    datetime: "datetime",
    time: "time",
}


def text_type(kind: Kind) -> ColumnType:
    """A kind read from text, with nothing yet known of its spelling."""
    return ColumnType(kind, STORAGE[kind], spelling=Spelling(from_text=True))


def with_declared(
    types: Mapping[str, ColumnType | None], spec: Spec
) -> dict[str, ColumnType | None]:
    return {name: _declared_type(name, stored, spec.column(name)) for name, stored in types.items()}


def _declared_type(name: str, stored: ColumnType | None, column: ColumnSpec) -> ColumnType | None:
    kind = column.type or _kind_of_format(column.format, stored)
    if stored is None:
        kind = kind or _implied_kind(column)
        known = text_type(kind) if kind else None
    elif kind in (None, stored.kind):
        known = stored
    elif kind in MOMENTS and stored.kind in ("text", "integer", "float"):
        known = replace(text_type(kind), storage=stored.storage)
    else:
        known = text_type(kind).with_spelling(from_text=stored.kind == "text")
    if known is None:
        return None
    if column.decimals is not None and known.kind in ("float", "decimal"):
        known = replace(known, decimals=column.decimals)
    if column.format and known.kind in MOMENTS:
        known = _with_format(name, known, column.format)
    return known


def _kind_of_format(pattern: str | None, stored: ColumnType | None) -> Kind | None:
    if pattern is None or (stored and stored.kind in MOMENTS):
        return None
    if not re.search("%-?[HIklTRXs]", pattern):
        return "date"
    return "datetime" if re.search("%-?[YyFDs]", pattern) else "time"


def _implied_kind(column: ColumnSpec) -> Kind | None:
    if column.levels:
        kinds = {_KINDS[type(level)] for level in column.levels}
        return kinds.pop() if len(kinds) == 1 else "float" if kinds <= {*NUMBERS} else "text"
    if column.prefix:
        return "text"
    return "float" if column.decimals else None


def _with_format(name: str, known: ColumnType, pattern: str) -> ColumnType:
    day, month = (pattern.replace("%-", "%").find(field) for field in ("%d", "%m"))
    known = known.with_spelling(format=pattern)
    if 0 in (day, month) and min(day, month) >= 0:
        known = known.with_spelling(day_first=day < month)
    if known.spelling.from_text and known.kind == "datetime":
        zone = "UTC" if re.search("%[:#]*z|Z$", pattern) else None
        known = replace(known, time_zone=zone, time_unit="ns" if "9f" in pattern else "us")
    try:
        example = known.spell(pl.Series([0]).cast(known.dtype))
        if "%" not in pattern or known.parse(example).has_nulls():
            raise pl.exceptions.ComputeError
    except pl.exceptions.PolarsError:
        raise InputError(
            f"The format {pattern!r} of column {name!r} does not describe a {known.kind}; "
            "use a strftime pattern such as '%d/%m/%Y %H:%M'."
        ) from None
    return known
