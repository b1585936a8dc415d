"""Tables with their schema. One table is a data set of one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.schema import ONLY_TABLE, Column, Schema, Table
from synthgate.data.source import Partition, Source

UNIT = "\0unit"
"""The column of unit numbers that rows carry when the privacy unit is not a row."""
LINK = "\0link"
"""The names of the other columns that travel with the rows, unseen, start with this."""
KEY, PARENT = f"{LINK} key", f"{LINK} parent"
"""A number for a row's key, and that of its parent's."""

Combine = Callable[[Mapping[str, pl.DataFrame]], pl.DataFrame]


@dataclass(frozen=True)
class Dataset:
    """Where rows carry UNIT, all of a unit's are in the same-numbered partition of each table."""

    schema: Schema
    sources: Mapping[str, Source]

    @classmethod
    def of(cls, source: Source, table: Table | None = None) -> Self:
        """One table, by default with nothing known of it but its stored types."""
        table = table or Table({name: Column(stored) for name, stored in source.types.items()})
        return cls(Schema({ONLY_TABLE: table}), {ONLY_TABLE: source})

    def map(self, change: Callable[[Source], Source]) -> "Dataset":
        return Dataset(self.schema, {name: change(rows) for name, rows in self.sources.items()})

    def combined(self, names: Sequence[str], combine: Combine, table: Table) -> Source:
        """One table made from several, a partition at a time."""
        loaders = zip(*(self.sources[name].partitions for name in names), strict=True)
        return replace(
            self.sources[names[0]],
            types={name: column.type for name, column in table.columns.items()},
            partitions=tuple(partial(_combined, combine, names, *each) for each in loaders),
        )

    def with_table(self, name: str, table: Table, source: Source) -> "Dataset":
        return Dataset(Schema({**self.schema.tables, name: table}), {**self.sources, name: source})


def units_of(frame: pl.DataFrame) -> NDArray[np.integer]:
    """A number for each row, which is the same for the rows of one unit."""
    return frame[UNIT].to_numpy() if UNIT in frame.columns else np.arange(frame.height)


def link_to(table: str) -> str:
    """The column with the place of a row in a public table, or with the key of an ancestor."""
    return f"{LINK} to {table}"


def links_in(frame: pl.DataFrame) -> list[str]:
    """The columns that say whose each row is, and where it hangs."""
    return [name for name in frame.columns if name == UNIT or name.startswith(LINK)]


def _combined(combine: Combine, names: Sequence[str], *loaders: Partition) -> pl.DataFrame:
    return combine({name: load() for name, load in zip(names, loaders, strict=True)})
