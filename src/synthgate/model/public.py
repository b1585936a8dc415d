"""Public tables in a model, and keys into them as places in a sorted list."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.stored import Array
from synthgate.data.source import Origin
from synthgate.data.types import ColumnType
from synthgate.rules.ruleset import as_texts, from_texts
from synthgate.spec.sections import ColumnName

_RANK = "\0rank"


@dataclass(frozen=True, eq=False)
class PublicTable:
    types: Mapping[ColumnName, ColumnType]
    origin: Origin
    cells: Mapping[ColumnName, list[str | None]]
    """Of its own columns, and then the `row of` each table that it points to."""

    @classmethod
    def of(cls, frame: pl.DataFrame, types: Mapping[str, ColumnType], origin: Origin) -> Self:
        origin = origin.publishing(types, frame.to_dict())
        return cls(types, origin, {each.name: as_texts(each).to_list() for each in frame})

    @cached_property
    def frame(self) -> pl.DataFrame:
        place = ColumnType("integer", "Int64")
        return pl.DataFrame(
            {n: from_texts(c, self.types.get(n, place)) for n, c in self.cells.items()}
        )


@dataclass(frozen=True, eq=False)
class Pointer:
    """The rows of a public table, sorted so that alike ones are neighbours.

    A generator learns a row's rank as it would any number, and so from coarse to fine.
    """

    rows: Array[NDArray[Any]]
    """By rank, the place in the table."""
    agreements: tuple[tuple[ColumnName, ColumnName], ...] = ()
    """A column of the table, and an ancestor's that it must equal. These are sorted first."""

    def ranks(self, places: pl.Series) -> pl.Series:
        return pl.Series(places.name, np.argsort(self.rows), pl.Int64).gather(places)

    def places(self, ranks: pl.Series) -> pl.Series:
        return pl.Series(ranks.name, self.rows, pl.Int64).gather(ranks.clip(0, self.rows.size - 1))

    def span(self, name: str) -> tuple[str, str] | None:
        return (f"the first {name}", f"the last {name}") if self.agreements else None

    def with_span(self, name: str, table: pl.DataFrame, parents: pl.DataFrame) -> pl.DataFrame:
        """With the first and last rank that agree with each: any, if it has nothing to agree with.

        The first is past the last where none does.
        """
        if (names := self.span(name)) is None:
            return parents
        own, theirs = map(list, zip(*self.agreements, strict=True))
        keys = [str(number) for number in range(len(own))]
        ranked = pl.DataFrame(dict(zip(keys, (table[n][self.rows] for n in own), strict=True)))
        spans = (
            ranked.with_row_index(_RANK).group_by(keys).agg(low=pl.min(_RANK), high=pl.max(_RANK))
        )
        wanted = pl.DataFrame(
            {
                k: parents[n].cast(ranked[k].dtype, strict=False)
                for k, n in zip(keys, theirs, strict=True)
            }
        )
        found = wanted.join(spans, keys, "left", maintain_order="left").cast(
            {"low": pl.Int64, "high": pl.Int64}
        )
        is_free = pl.any_horizontal(pl.col(keys).is_null())
        low = pl.when(is_free).then(0).otherwise(pl.col("low").fill_null(1))
        high = pl.when(is_free).then(self.rows.size - 1).otherwise(pl.col("high").fill_null(0))
        return parents.with_columns(found.select(low.alias(names[0]), high.alias(names[1])))
