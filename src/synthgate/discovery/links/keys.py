"""Finding keys, references and orders in exact rows.

A reference needs a parent's columns to be unique, and the child's values to be among them. Names
settle only what chance could do as well, as when ages lie among keys that count up from 1.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations, product
from typing import Self

import numpy as np
import polars as pl

from synthgate.data.source import Source
from synthgate.discovery.roles.name_hints import hint_of
from synthgate.discovery.roles.person_keys import StoredColumn
from synthgate.graphs import reached
from synthgate.privacy.units import unit_labels

Columns = tuple[str, ...]

# Round numbers, not tuned.
_SAMPLE, _MOST_COLUMNS, _MOST_SHARED = 20_000, 4, 8
_NAMED, _UNNAMED = 0.9, 0.99
"""The least share of a child's values that its parent has. Real tables have a few orphans."""
_NEARLY_UNIQUE = 0.98
_FEWEST_WORDS, _FEWEST_NUMBERS, _FEWEST_PAIRS = 3, 10, 30
_ROWS_IN_SEQUENCE = 1.5
_GENERIC = "(?:id|uid|uuid|guid|key|pk|fk|code|name|number|num|no|nr|ref|index)"
_TIME = re.compile(
    "date|time|year|month|week|day|hour|period|wave|round|visit|seq|step|(?:^|_)at$", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class KeyedTable:
    name: str
    sample: pl.DataFrame
    """Its first rows, as they are stored."""
    codes: pl.DataFrame
    """Of all rows, and the columns without fractions: a whole number itself, or else a hash."""

    @classmethod
    def of(cls, name: str, source: Source) -> Self:
        sample = source.partitions[0]().head(_SAMPLE)
        names = [each.name for each in sample if not StoredColumn(each).has_fractions]
        coded = source.map(
            lambda frame, _: pl.DataFrame(
                [_codes(frame[n]).alias(n) for n in names] or None, height=len(frame)
            )
        )
        return cls(name, sample, coded.collect())

    @property
    def rows(self) -> int:
        return self.codes.height

    def values(self, columns: Sequence[str]) -> pl.Series:
        """One for each row, and null if any of the columns is."""
        if not columns[1:]:
            return self.codes[columns[0]]
        parts = self.codes.select(columns)
        is_null = parts.select(pl.any_horizontal(pl.all().is_null())).to_series()
        return parts.hash_rows().set(is_null, None)

    def is_unique(self, columns: Sequence[str]) -> bool:
        values = self.values(columns)
        return not values.has_nulls() and values.n_unique() == self.rows

    @cached_property
    def distinct(self) -> dict[str, pl.Series]:
        return {each.name: each.drop_nulls().unique().sort() for each in self.codes}

    @cached_property
    def stored(self) -> dict[str, StoredColumn]:
        return {each.name: StoredColumn(each) for each in self.sample}

    @cached_property
    def identifiers(self) -> list[str]:
        """The columns that could be a key alone."""
        return [
            name
            for name, values in self.distinct.items()
            if len(values) >= _NEARLY_UNIQUE * self.rows
        ]


@dataclass(frozen=True)
class Reference:
    child: str
    columns: Columns
    parent: str
    key: Columns
    is_named: bool
    is_exact: bool
    """Whether the key is unique, and no row is an orphan."""


def find_references(tables: Mapping[str, KeyedTable]) -> tuple[list[Reference], list[Reference]]:
    """Those that a spec can hold, and the second ones into a table, which it cannot."""
    found = [r for a, b in product(tables.values(), repeat=2) for r in _references(a, b)]
    found.sort(key=lambda each: _strength(each, tables), reverse=True)
    kept, repeated = list[Reference](), list[Reference]()
    for each in found:
        own = [other for other in kept if other.child == each.child]
        if any(_explains(other, each) for other in own):
            continue
        if any(other.parent == each.parent and other.key != each.key for other in kept):
            continue
        if each.parent in (each.child, *(other.parent for other in own)):
            repeated.append(each)
        elif each.child not in reached([each.parent], parents_of(kept)):
            kept.append(each)
    above = parents_of(kept)

    def is_implied(far: Reference) -> bool:
        nearer = (r for r in kept if r.child == far.child and {*far.columns} < {*r.columns})
        return far.parent in reached([each.parent for each in nearer], above)

    return [each for each in kept if not is_implied(each)], repeated


def parents_of(references: Sequence[Reference]) -> dict[str, list[str]]:
    return {a.child: [b.parent for b in references if b.child == a.child] for a in references}


def singulars(table: str) -> set[str]:
    name = _plain(table).replace("people", "person").removesuffix("ren")
    return {name, name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name)}


def own_key(table: KeyedTable, linking: Collection[str]) -> Columns:
    """A column that numbers the rows, for a table that nothing refers to."""
    for place, name in enumerate(table.sample.columns):
        is_named = hint_of(name).kind == "identifier" or _names_table(name, table.name)
        if name in table.identifiers and name not in linking and table.is_unique([name]):
            is_first = place == 0 and not hint_of(name).is_ordinary
            if (is_named or is_first) and table.stored[name].may_be_key():
                return (name,)
    return ()


def find_order(table: KeyedTable, by: Sequence[str], taken: Collection[str]) -> str | None:
    """The time or counter that best tells apart the rows which share the columns `by`."""
    groups = table.values(by).head(table.sample.height).rank("dense").fill_null(0).to_numpy()
    places = np.argsort(groups, kind="stable")
    is_pair = (groups[places[:-1]] == groups[places[1:]]) & (groups[places[1:]] > 0)
    before, after = places[:-1][is_pair], places[1:][is_pair]
    everyone = table.values(by).drop_nulls()
    if len(before) < _FEWEST_PAIRS or len(everyone) < _ROWS_IN_SEQUENCE * everyone.n_unique():
        return None
    scores = {
        name: _order_score(column, before, after)
        for name, column in table.stored.items()
        if name not in (*by, *taken)
    }
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] else None


def _order_score(column: StoredColumn, before: np.ndarray, after: np.ndarray) -> float:
    codes, is_named = column.codes, bool(_TIME.search(column.values.name))
    changes = np.mean(codes[before] != codes[after])
    if np.mean(codes < 0) > 0.1 or changes < 0.2 or column.values.dtype == pl.Boolean:
        return 0.0
    is_moment = not (column.may_be_key() or column.has_fractions)
    is_year = column.numbers is not None and column.numbers.is_between(1800, 2100).all()
    if not (is_moment or is_year) and (column.numbers is None or hint_of(column.values.name).kind):
        return 0.0
    is_sorted = np.mean(codes[before] <= codes[after]) >= 0.98
    signs = 2 * is_moment + is_year + is_sorted + is_named
    return float(signs + changes / 2) if signs else 0.0


def _codes(cells: pl.Series) -> pl.Series:
    labels = unit_labels(cells, exact=True)
    numbers = labels.cast(pl.Int64, strict=False)
    hashes = labels.hash().reinterpret(signed=True).set(labels.is_null(), None)
    return numbers.zip_with((numbers.cast(pl.String) == labels).fill_null(False), hashes)


def _references(child: KeyedTable, parent: KeyedTable) -> Iterator[Reference]:
    is_settled = False
    for own, key in product(child.distinct, parent.identifiers):
        if child is parent and own in child.identifiers:
            continue
        is_named = _are_named_alike(own, key, parent.name)
        if is_named or _is_no_chance(child, own, parent, key):
            for each in _if_it_holds(child, (own,), parent, (key,), is_named):
                is_settled |= each.is_exact
                yield each
    if not (is_settled or child is parent):
        yield from _composite(child, parent)


def _composite(child: KeyedTable, parent: KeyedTable) -> Iterator[Reference]:
    """The fewest of the columns that both tables have which tell the parent's rows apart."""
    partners = {
        key: own
        for key in parent.distinct
        if key not in parent.identifiers and (own := _partner(child, parent, key))
    }
    named = {key for key, own in partners.items() if _are_named_alike(own, key, parent.name)}
    sure = named or {k for k, own in partners.items() if _is_no_chance(child, own, parent, k)}
    shared = sorted(partners, key=lambda key: key not in named)[:_MOST_SHARED]
    if not (sure and shared[1:] and parent.is_unique(shared)):
        return
    for size in range(2, _MOST_COLUMNS + 1):
        for key in combinations(shared, size):
            columns = tuple(partners[name] for name in key)
            if sure & {*key} and len({*columns}) == size and parent.is_unique(key):
                yield from _if_it_holds(child, columns, parent, key, named >= {*key})
                return


def _partner(child: KeyedTable, parent: KeyedTable, key: str) -> str | None:
    """The child's column that has the same name, or else the most of the same values."""
    theirs = parent.distinct[key]
    if parent.codes[key].has_nulls():
        return None
    scores = {}
    for own, values in child.distinct.items():
        is_named = _are_named_alike(own, key, parent.name)
        is_alike = is_named or len(theirs) / 2 <= len(values) <= len(theirs)
        if is_alike and _share_in(values, theirs) >= (_NAMED if is_named else _UNNAMED):
            scores[own] = is_named, len(values)
    return max(scores, key=scores.__getitem__, default=None)


def _if_it_holds(
    child: KeyedTable, columns: Columns, parent: KeyedTable, key: Columns, is_named: bool
) -> Iterator[Reference]:
    share = _share_in(child.values(columns), parent.values(key))
    is_unique = parent.is_unique(key)
    if share >= (_NAMED if is_named else _UNNAMED) and (is_unique or is_named):
        yield Reference(child.name, columns, parent.name, key, is_named, is_unique and share == 1)


def _share_in(values: pl.Series, keys: pl.Series) -> float:
    return int(values.drop_nulls().is_in(keys.implode()).sum()) / max(values.count(), 1)


def _is_no_chance(child: KeyedTable, own: str, parent: KeyedTable, key: str) -> bool:
    """Whether it would mean something for these values to be among the keys."""
    values, keys = child.distinct[own], parent.distinct[key]
    if not _FEWEST_WORDS <= len(values) <= len(keys) / _UNNAMED:
        return False
    if parent.stored[key].numbers is None:
        return parent.stored[key].may_be_key()
    if len(values) < _FEWEST_NUMBERS or not parent.stored[key].may_be_key():
        return False
    if _share_in(values + 1, keys) < 0.5 or keys[0] > keys[-1] - keys[0]:
        return own not in child.identifiers or keys[-1] - keys[0] > 2 * len(keys)
    # Among keys that count up from 1, only a reference reaches both ends.
    tenth, hint = len(keys) // 10, hint_of(own)
    is_spread = values[0] <= keys[tenth] and values[-1] >= keys[-1 - tenth]
    return is_spread and own not in child.identifiers and bool(hint.kind or not hint.is_ordinary)


def _are_named_alike(own: str, key: str, table: str) -> bool:
    is_same = _plain(own) == _plain(key) and not re.fullmatch(_GENERIC, _plain(key))
    is_keyed = re.fullmatch(_GENERIC, _plain(key)) or _names_table(key, table)
    return is_same or bool(is_keyed and _names_table(own, table))


@cache
def _names_table(column: str, table: str) -> bool:
    """As `customer`, `id_customer` and `billingCustomerID` do for `customers`."""
    stem, name = re.sub(f"^(?:id|fk)|{_GENERIC}$", "", _plain(column)), _plain(table)
    is_start = name.startswith(stem) and len(stem) >= max(len(name) - 2, 3)
    return is_start or any(stem.endswith(each) for each in singulars(table) if len(each) > 2)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _strength(each: Reference, tables: Mapping[str, KeyedTable]) -> tuple[float, ...]:
    """Where two tables have the same keys, the parent is the one that the key is named after."""
    parent, child = tables[each.parent], tables[each.child]
    return (
        parent.is_unique(each.key),
        _names_table(each.columns[0], each.parent) and not each.columns[1:],
        each.is_named,
        each.is_exact,
        hint_of(each.key[0]).kind == "identifier",
        parent.rows if each.is_named else -parent.rows,
        -parent.sample.columns.index(each.key[0]),
        -child.values(each.columns).null_count(),
    )


def _explains(stronger: Reference, weaker: Reference) -> bool:
    """Whether the weaker is only what follows from both tables sharing the stronger's parent."""
    ours, theirs = {*stronger.columns}, {*weaker.columns}
    return ours == theirs or bool(ours & theirs and stronger.is_exact and not weaker.is_exact)
