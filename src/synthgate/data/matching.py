"""Finding one table's columns in another, by name alone."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from synthgate.data.source import Source
from synthgate.data.text.cells import unescape_formulas
from synthgate.data.types import ColumnType
from synthgate.errors import InputError, suggestion


def match_columns(other: Source, types: Mapping[str, ColumnType | None]) -> Source:
    """These columns of another table, found in any order and letter case. It reads no row."""
    found = {}
    for name, column in types.items():
        if column and column.code_of and name not in other.names:
            continue
        alike = [own for own in other.names if normalised_name(own) == normalised_name(name)]
        if name not in alike and len(alike) != 1:
            raise InputError(
                f"The other table has no column {name!r}, which the real table has; add it, or "
                f"leave it out with --drop.{suggestion(name, other.names)}"
            )
        found[name] = name if name in alike else alike[0]
    renamed = other.map(lambda frame, _: pl.DataFrame({n: frame[own] for n, own in found.items()}))
    return replace(renamed, types={name: other.types[own] for name, own in found.items()})


def normalised_name(name: str) -> str:
    return str(unescape_formulas(pl.Series([name]))[0]).strip().casefold()
