"""What the schema says of each column's values, which both methods of discovery start from."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from synthgate.codec.declared import declared_bounds, declared_levels
from synthgate.data.schema import Table
from synthgate.data.types import ColumnType, to_numbers


@dataclass(frozen=True)
class DeclaredColumn:
    """Its levels and bounds are values of its type. What is None is left to be discovered."""

    name: str
    type: ColumnType
    nullable: bool | None
    levels: pl.Series | None
    bounds: pl.Series | None


def declared_columns(table: Table) -> list[DeclaredColumn]:
    columns = []
    for name, column_type in table.types.items():
        domain = table.domain(name)
        levels = declared_levels(name, column_type, domain)
        bounds = declared_bounds(name, column_type, domain)
        columns.append(DeclaredColumn(name, column_type, domain.nullable, levels, bounds))
    return columns


def calendar_bounds(columns: Iterable[DeclaredColumn]) -> dict[str, tuple[float, float]]:
    """The bounds of dates and timestamps, which the cells of their parts alone do not keep."""
    return {
        column.name: tuple(to_numbers(column.bounds).tolist())
        for column in columns
        if column.type.kind in ("date", "datetime") and column.bounds is not None
    }
