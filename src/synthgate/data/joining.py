"""One flat table for each related one: its rows, what they look up, and their ancestors' columns.

A flat table names another's column `table.column`. It has the number of each row's children in
`rows of TABLE`, and the place of the public row that it points to in `row of TABLE`. Where it
is set beside a row of the same parent in another table, that one's are `the sibling table.column`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.dataset import KEY, PARENT, link_to, links_in
from synthgate.data.layout import Layout
from synthgate.data.schema import Table
from synthgate.data.types import is_ordered

_PLACE = "\0place"


def rows_of(child: str) -> str:
    return f"rows of {child}"


def row_of(public: str) -> str:
    return f"row of {public}"


def sibling(table: str) -> str:
    return f"the sibling {table}"


def qualified(table: str, frame: pl.DataFrame) -> pl.DataFrame:
    return frame.rename(lambda name: f"{table}.{name}")


@dataclass(frozen=True)
class FlatRows:
    own: pl.DataFrame
    """With the counts, the lookups and the hidden columns."""
    above: pl.DataFrame
    """For each row, its ancestors' columns."""

    @property
    def frame(self) -> pl.DataFrame:
        return self.own.hstack(self.above)

    def filter(self, marks: NDArray[np.bool_]) -> "FlatRows":
        return FlatRows(self.own.filter(marks), self.above.filter(marks))

    def as_parents(self, name: str) -> pl.DataFrame:
        """What the children of the table `name` see of these rows."""
        return qualified(name, self.own.drop(links_in(self.own))).hstack(self.above)


@dataclass(frozen=True)
class Joiner:
    layout: Layout
    public: Mapping[str, pl.DataFrame]
    """The values of the public tables, with the `row of` each that they point to."""

    @cached_property
    def lookups(self) -> dict[str, pl.DataFrame]:
        """The public tables, each with the columns of those that it points to."""
        found: dict[str, pl.DataFrame] = {}
        for name in self.layout.public:
            found[name] = self._looked_up(name, self.public[name], found)
        return found

    def with_lookups(self, name: str, frame: pl.DataFrame) -> pl.DataFrame:
        return self._looked_up(name, frame, self.lookups)

    def _looked_up(
        self, name: str, frame: pl.DataFrame, tables: Mapping[str, pl.DataFrame]
    ) -> pl.DataFrame:
        links = self.layout.tables[name]
        for key in links.lookups:
            rows = tables[key.table].select(pl.all().gather(frame[row_of(key.table)]))
            theirs = self.layout.tables[key.table].key
            own = zip(key.columns, theirs, strict=True)
            keys = [rows[other].alias(ours) for ours, other in own if ours not in links.inherited]
            frame = frame.with_columns(*keys, *qualified(key.table, rows.drop(theirs)))
        return frame

    def needs(self, name: str) -> list[str]:
        """The tables that `flat` reads."""
        line = [name, *self.layout.line_of(name)]
        children = (child for each in line for child in self.layout.children_of(each))
        return list(dict.fromkeys([*line, *children]))

    def blank(self, dtypes: Mapping[str, Mapping[str, pl.DataType]]) -> dict[str, FlatRows]:
        """The flat tables with no rows, where the private ones have these columns of their own."""
        frames = {}
        for name, own in dtypes.items():
            places = {link_to(key.table): pl.Int64() for key in self.layout.tables[name].lookups}
            frames[name] = pl.DataFrame(schema={**own, KEY: pl.UInt64, PARENT: pl.UInt64, **places})
        return {name: self.flat(name, frames) for name in frames}

    def flat(self, name: str, frames: Mapping[str, pl.DataFrame]) -> FlatRows:
        """From some people's rows of each table, with their hidden columns."""
        links, own = self.layout.tables[name], self._own(name, frames[name])
        for child in self.layout.children_of(name):
            counts = frames[child].group_by(PARENT).len(_PLACE)
            found = _matched(own[KEY], counts[PARENT], counts[_PLACE])
            own = own.with_columns(found.fill_null(0).cast(pl.Int64).alias(rows_of(child)))
        if links.parent is None:
            return FlatRows(own, pl.DataFrame(height=own.height))
        parents = self.flat(links.parent.table, frames)
        keys = parents.own[KEY]
        places_above = _matched(own[PARENT], keys, pl.int_range(len(keys), eager=True))
        above = parents.as_parents(links.parent.table)
        return FlatRows(own, above.gather(places_above))

    def with_siblings(self, name: str, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        """The flat table, with the `first_rows` of each table of siblings that comes before it."""
        frame = self.flat(name, frames).frame
        for other in self.layout.siblings_before(name):
            # In a random order, which the parent's own number decides.
            draws = pl.struct(PARENT, pl.int_range(pl.len()).over(PARENT).alias(_PLACE)).hash()
            rows = self._own(other, frames[other]).sort(draws)
            frame = frame.hstack(self.first_rows(other, rows, frame.select(PARENT)))
        return frame

    def first_rows(self, name: str, shuffled: pl.DataFrame, parents: pl.DataFrame) -> pl.DataFrame:
        """For each of these references to a parent, the earliest of its rows in a table, or any."""
        order, keys = self.layout.tables[name].order, parents.columns
        if order and is_ordered(shuffled[order]):
            shuffled = shuffled.sort(order, nulls_last=True, maintain_order=True)
        rows = parents.join(
            shuffled.unique(keys, keep="first"), keys, "left", maintain_order="left"
        )
        counts = map(rows_of, self.layout.children_of(name))
        return qualified(sibling(name), rows.drop(*links_in(rows), *counts, strict=False))

    def _own(self, name: str, frame: pl.DataFrame) -> pl.DataFrame:
        lookups = self.layout.tables[name].lookups
        places = (frame[link_to(key.table)].alias(row_of(key.table)) for key in lookups)
        return self.with_lookups(name, frame.with_columns(places))


def aliases_of(table: str, names: Iterable[str], tables: Collection[str]) -> dict[str, str]:
    """What a rule may call a flat table's columns: `table.column`, or the nearest `column`."""
    found = {name: name for name in names if not name.startswith("\0")}
    for name in list(found):
        short = name
        while (parts := short.partition("."))[0] in tables and parts[2]:
            found.setdefault(short := parts[2], name)
        if short == name:
            found.setdefault(f"{table}.{name}", name)
    return found


def with_aliases(table: str, flat: pl.DataFrame, tables: Collection[str]) -> pl.DataFrame:
    return pl.DataFrame(
        {a: flat[name] for a, name in aliases_of(table, flat.columns, tables).items()}
    )


def in_sequence(frame: pl.DataFrame, by: Sequence[pl.Expr] = ()) -> pl.DataFrame:
    """Each parent's rows together. Rows that `by` does not tell apart keep the file's order."""
    return frame.sort(PARENT, *by, nulls_last=True, maintain_order=True)


def order_of(table: Table, column: str | None) -> list[pl.Expr]:
    """Text goes by its declared levels."""
    if column is None:
        return []
    if table.types[column].is_ordered or not (levels := table.domain(column).levels):
        return [pl.col(column)]
    return [pl.col(column).cast(pl.Enum(list(dict.fromkeys(map(str, levels)))), strict=False)]


def _matched(wanted: pl.Series, keys: pl.Series, values: pl.Series) -> pl.Series:
    """The value of each wanted key, or null. Of a repeated key, the first."""
    table = pl.DataFrame({KEY: keys, _PLACE: values}).unique(KEY, keep="first")
    return wanted.to_frame(KEY).join(table, KEY, "left", maintain_order="left")[_PLACE]
