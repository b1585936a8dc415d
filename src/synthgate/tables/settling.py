"""From cells to values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import polars as pl

from synthgate.spec import Spec
from synthgate.tables.source import Source
from synthgate.tables.types import ColumnType

Types = Mapping[str, ColumnType]


def parse_frame(frame: pl.DataFrame, types: Types) -> pl.DataFrame:
    columns = [column.parse(frame[name]) for name, column in types.items()]
    return pl.DataFrame([c.fill_nan(None) if c.dtype.is_float() else c for c in columns])


def parsed(source: Source, types: Types) -> Source:
    return replace(source.map(lambda frame, _: parse_frame(frame, types)), types=types)


def settled(source: Source, spec: Spec | None = None) -> Source:
    return parsed(source, {n: t or ColumnType("text") for n, t in source.types.items()}).cached()


def matched(other: Source, names: Iterable[str]) -> Source:
    return other.select(names)


def conformed(other: Source, types: Types, spec: Spec | None = None) -> Source:
    return settled(matched(other, types), spec)


def check_readable(source: Source, spec: Spec | None = None) -> None:
    source.summarise(len)
