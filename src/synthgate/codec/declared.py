"""The levels and bounds that a spec declares, as values of their column."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from synthgate.data.schema import Domain, Table
from synthgate.data.text.cells import tidy_cells
from synthgate.data.types import CATEGORICAL, ColumnType, to_numbers
from synthgate.errors import InputError
from synthgate.spec.sections import Value


def declared_levels(name: str, column_type: ColumnType, domain: Domain) -> pl.Series | None:
    if domain.levels is None:
        return None
    return declared_values(name, column_type, domain.levels, "levels").unique(maintain_order=True)


def declared_bounds(name: str, column_type: ColumnType, domain: Domain) -> pl.Series | None:
    """The lowest and the highest value that the column can hold within its bounds."""
    if domain.bounds is None or not column_type.is_ordered:
        return None
    low, high = domain.bounds
    are_numbers = isinstance(low, int | float) and isinstance(high, int | float)
    if are_numbers and column_type.dtype.is_numeric():
        low, high = _inwards(low, high, column_type)
    ends = declared_values(name, column_type, (low, high), "bounds")
    if ends.item(0) > ends.item(1):
        raise InputError(f"No value of {name!r} lies within its bounds; widen or reorder them.")
    return ends


def storable_range(integers: ColumnType) -> pl.Series:
    dtype: Any = integers.dtype
    return pl.select(pl.concat([dtype.min(), dtype.max()])).to_series()


def _inwards(low: Any, high: Any, column_type: ColumnType) -> tuple[Value, Value]:
    if column_type.kind == "integer":
        least, most = storable_range(column_type)
        return max(math.ceil(low), least), min(math.floor(high), most)
    if (places := column_type.decimals) is None:
        return low, high
    first, last = (Decimal(str(end)).scaleb(places) for end in (low, high))
    return f"{math.ceil(first)}e-{places}", f"{math.floor(last)}e-{places}"


def declared_values(
    name: str, column_type: ColumnType, values: Sequence[Value], key: str
) -> pl.Series:
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
    try:
        if column_type.kind == "boolean":
            truths = {"true": True, "false": False, "1": True, "0": False}
            return pl.Series([truths[text.lower()] for text in texts]).alias(name)
        if column_type.kind == "duration":
            return column_type.from_numbers(np.array(texts, dtype=np.float64)).alias(name)
        if column_type.dtype.is_temporal():
            moments = [_moment(text, column_type) for text in texts]
            return pl.Series(moments, dtype=column_type.dtype).alias(name)
        if column_type.kind == "integer":
            texts = [text.removesuffix(".0") for text in texts]
        if column_type.kind == "text" and column_type.spelling.from_text:
            texts = tidy_cells(pl.Series(texts, dtype=pl.String)).fill_null("").to_list()
        return pl.Series(texts).cast(column_type.dtype).alias(name)
    except (KeyError, ValueError, OverflowError, pl.exceptions.PolarsError):
        raise InputError(
            f"The {key} of {name!r} are not all of its type, {column_type.kind}; "
            "correct them or declare the column's type."
        ) from None


def _moment(text: str, column_type: ColumnType) -> date | time:
    if column_type.kind == "time":
        return time.fromisoformat(text)
    moment = datetime.fromisoformat(text)
    if column_type.kind == "date":
        return moment.date()
    if column_type.time_zone is None:
        return moment.replace(tzinfo=None)
    return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(column_type.time_zone))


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


def with_declared_order(table: Table) -> dict[str, ColumnType]:
    """The table's types, in which categories have the order of their declared levels."""
    types = table.types
    for name, own in table.types.items():
        if own.kind == "text" and own.storage in CATEGORICAL and not own.code_of:
            levels = declared_levels(name, own, table.domain(name))
            types[name] = own if levels is None else replace(own, levels=tuple(levels))
    return types


def calendar_bounds(columns: Iterable[DeclaredColumn]) -> dict[str, tuple[float, float]]:
    """The bounds of dates and timestamps, which the cells of their parts alone do not keep."""
    return {
        column.name: tuple(to_numbers(column.bounds).tolist())
        for column in columns
        if column.type.kind in ("date", "datetime") and column.bounds is not None
    }
