"""Tables with their schema. One table is a data set of one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.schema import ONLY_TABLE, Column, Schema, Table
from synthgate.data.source import Source

UNIT = "\0unit"
"""The column of unit numbers that rows carry when the privacy unit is not a row."""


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

    def with_table(self, name: str, table: Table, source: Source) -> "Dataset":
        return Dataset(Schema({**self.schema.tables, name: table}), {**self.sources, name: source})


def units_of(frame: pl.DataFrame) -> NDArray[np.integer]:
    """A number for each row, which is the same for the rows of one unit."""
    return frame[UNIT].to_numpy() if UNIT in frame.columns else np.arange(frame.height)
