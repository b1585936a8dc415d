"""Following keys up to the root, so that each row of related tables knows whose it is.

The counts of faults are exact. They may refuse a run, or judge a synthetic table's keys.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.dataset import KEY, PARENT, UNIT, Dataset, link_to, links_in
from synthgate.data.layout import Layout, Links
from synthgate.data.schema import Column, Schema, Table
from synthgate.data.shuffle import regrouped
from synthgate.data.source import Source
from synthgate.privacy.units import Coins, Words, unit_labels

FaultKind = Literal["null key", "repeated key", "orphan", "other person", "no owner", "no parent"]
_SEPARATOR = "\x1f"


class Fault(NamedTuple):
    """A row with no parent has an owner through another key. One with no owner has none."""

    table: str
    kind: FaultKind
    other: str = ""
    """The table that the key points into."""


@dataclass(frozen=True)
class Index:
    """Numbers by key. It takes 16 bytes a row."""

    keys: Words
    values: Words

    @classmethod
    def of(cls, keys: Words, values: Words) -> "Index":
        order = np.argsort(keys)
        return cls(keys[order], values[order])

    def find(self, keys: pl.Series) -> pl.Series:
        """Null for a key that is null or absent."""
        if not self.keys.size:
            return keys.clear(len(keys))
        wanted = keys.fill_null(0).to_numpy()
        places = np.searchsorted(self.keys, wanted).clip(max=self.keys.size - 1)
        is_absent = (self.keys[places] != wanted) | keys.is_null().to_numpy()
        return pl.Series(self.values[places]).scatter(np.flatnonzero(is_absent), None)


class Linked(NamedTuple):
    private: Dataset
    """With UNIT, KEY and PARENT, and all of a person's rows in one partition."""
    public: dict[str, pl.DataFrame]
    """For each public table, where its rows point."""
    faults: Counter[Fault]


def linked(
    layout: Layout, sources: Mapping[str, Source], coins: Coins, *, drops_unowned: bool = False
) -> Linked:
    """Private rows whose own key is null, or whose reference is unknown, are left out.

    One whose references to private tables are all null is a person of its own, or is left out too.
    """
    faults, indexes, tables = Counter[Fault](), dict[str, Index](), {}
    public: dict[str, pl.DataFrame] = {}
    partitions = max(len(sources[name].partitions) for name in layout.private)
    for number, (name, links) in enumerate(layout.tables.items()):
        known = {key.table: indexes[key.table] for key in links.foreign_keys}
        marked = sources[name].map(partial(_marked, links, known, coins, number, drops_unowned))
        keys: list[pl.DataFrame] = []
        if links.is_public:
            frame = _counted(name, faults, marked.collect())
            keys = [public.setdefault(name, frame.select(links_in(frame)))]
        else:
            tables[name] = regrouped(marked, UNIT, partitions, partial(_noted, name, faults, keys))
        if links.key:
            found = pl.concat(keys)
            owners = found[UNIT] if UNIT in found.columns else pl.int_range(len(found), eager=True)
            is_known = found[KEY].is_not_null()
            columns = (each.filter(is_known).cast(pl.UInt64) for each in (found[KEY], owners))
            indexes[name] = index = Index.of(*(each.to_numpy() for each in columns))
            faults[Fault(name, "repeated key")] = int((index.keys[1:] == index.keys[:-1]).sum())
    schema = {
        name: Table({column: Column(stored) for column, stored in each.types.items()})
        for name, each in tables.items()
    }
    return Linked(Dataset(Schema(schema), tables), public, +faults)


def key_numbers(frame: pl.DataFrame, columns: Sequence[str], coins: Coins) -> pl.Series:
    """A uniform draw for each value of a key, and null if any of its columns is."""
    parts = (unit_labels(frame[name], exact=True) for name in columns)
    labels = reduce(lambda first, second: first + _SEPARATOR + second, parts)
    return pl.Series(coins.unit_draws(labels.fill_null(""))).set(labels.is_null(), None)


def _mark(kind: FaultKind, other: str = "") -> str:
    return _SEPARATOR.join(["\0", kind, other])


def _marked(
    links: Links,
    indexes: Mapping[str, Index],
    coins: Coins,
    number: int,
    drops_unowned: bool,
    frame: pl.DataFrame,
    partition: int,
) -> pl.DataFrame:
    """With the hidden columns, and a mark for each kind of fault. UNIT is null if it must go."""
    nothing = pl.Series(dtype=pl.UInt64).clear(frame.height)
    own = key_numbers(frame, links.key, coins) if links.key else nothing
    added, owner, is_named = {KEY: own}, nothing, nothing.is_not_null()
    is_bad = added[_mark("null key")] = own.is_null() & bool(links.key)
    for key in links.foreign_keys:
        numbers = key_numbers(frame, key.columns, coins)
        found = indexes[key.table].find(numbers)
        added[_mark("orphan", key.table)] = is_orphan = numbers.is_not_null() & found.is_null()
        is_bad |= is_orphan
        if key not in links.private_keys:
            added[link_to(key.table)] = found.cast(pl.Int64)
            continue
        added[PARENT if key == links.parent else link_to(key.table)] = numbers
        added[_mark("other person", key.table)] = is_other = (owner != found).fill_null(False)
        owner, is_named = owner.fill_null(found), is_named | numbers.is_not_null()
        is_bad |= is_other
    if links.parent:
        added[_mark("no owner", links.parent.table)] = ~is_named
        added[_mark("no parent", links.parent.table)] = is_named & added[PARENT].is_null()
        is_bad |= ~is_named & drops_unowned
    if not links.is_public:
        # A child's key may equal someone's in the root, whose number it must not get.
        is_person = links.key and not links.parent
        alone = own if is_person else _row_numbers(coins, number, partition, frame.height)
        added[UNIT] = owner.fill_null(alone).set(is_bad, None)
    return frame.with_columns(each.alias(name) for name, each in added.items())


def _row_numbers(coins: Coins, table: int, partition: int, rows: int) -> pl.Series:
    draws: NDArray[np.uint64] = coins.row_draws(rows, partition)
    return pl.Series(coins.draws(draws, table))


def _counted(table: str, faults: Counter[Fault], frame: pl.DataFrame) -> pl.DataFrame:
    """The rows without their marks, which are added to `faults`."""
    marks = [name for name in frame.columns if name.startswith(f"\0{_SEPARATOR}")]
    for name in marks:
        _, kind, other = name.split(_SEPARATOR)
        faults[Fault(table, kind, other)] += int(frame[name].sum())  # type: ignore[arg-type]
    return frame.drop(marks)


def _noted(
    table: str, faults: Counter[Fault], keys: list[pl.DataFrame], frame: pl.DataFrame
) -> pl.DataFrame:
    rows = _counted(table, faults, frame).drop_nulls(UNIT)
    keys.append(rows.select(KEY, UNIT).drop_nulls())
    return rows
