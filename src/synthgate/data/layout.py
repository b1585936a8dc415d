"""How related tables hang together, from the spec alone.

Private tables form a tree under a root that has one row a person. Any table may also point into
public ones, which are called lookups.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import Self

from synthgate.errors import InputError, suggestion
from synthgate.graphs import reached
from synthgate.spec.sections import ColumnName
from synthgate.spec.tables import TableName, TableSpec


@dataclass(frozen=True)
class ForeignKey:
    table: TableName
    columns: tuple[ColumnName, ...]
    """In the order of that table's key."""


@dataclass(frozen=True)
class Links:
    """Of one table."""

    key: tuple[ColumnName, ...] = ()
    parent: ForeignKey | None = None
    ancestors: tuple[ForeignKey, ...] = ()
    """Those above the parent that it names too, the nearest first."""
    lookups: tuple[ForeignKey, ...] = ()
    """The public tables from which it picks a row."""
    implied: tuple[ForeignKey, ...] = ()
    """Public tables whose row follows from its other keys."""
    order: ColumnName | None = None
    is_public: bool = False

    @property
    def private_keys(self) -> tuple[ForeignKey, ...]:
        return (self.parent, *self.ancestors) if self.parent else ()

    @property
    def foreign_keys(self) -> tuple[ForeignKey, ...]:
        return (*self.private_keys, *self.lookups, *self.implied)

    @property
    def inherited(self) -> set[str]:
        """The columns that hold the key of a private table."""
        return {name for key in self.private_keys for name in key.columns}

    @property
    def linking(self) -> set[str]:
        """The columns that hold the key of any other table."""
        return {name for key in self.foreign_keys for name in key.columns}

    @property
    def fresh_key(self) -> str | None:
        """The column whose made-up values keep the key unique, unless the parent's key does."""
        if self.parent and {*self.parent.columns} <= {*self.key}:
            return None
        return next((name for name in reversed(self.key) if name not in self.linking), None)


@dataclass(frozen=True)
class Layout:
    tables: Mapping[TableName, Links]
    """Each after those that it refers to."""

    @classmethod
    def of(cls, tables: Mapping[str, TableSpec]) -> Self:
        """Raises InputError for a shape in which one ε could not cover a person."""
        keys = {name: list(_foreign_keys(name, tables)) for name in tables}
        above = {name: [key.table for key in own] for name, own in keys.items()}
        if len({name.casefold().strip() for name in tables}) < len(tables):
            raise InputError("Two tables differ only in letter case, so their files would clash.")
        try:
            names = list(TopologicalSorter(above).static_order())
        except CycleError as error:
            raise InputError(
                f"The references form a cycle ({' → '.join(error.args[1])}), so a row would have "
                "no one owner. Take one out of the spec, and drop its column."
            ) from None
        links: dict[str, Links] = {}
        for name in names:
            links[name] = _links(name, tables, keys[name], above, links)
        roots = [name for name, each in links.items() if not (each.is_public or each.parent)]
        if not roots:
            raise InputError("Every table is public, so there is nothing to protect or to make.")
        if roots[1:]:
            raise InputError(
                f"The private tables {roots[0]!r} and {roots[1]!r} have no common parent, so one "
                "ε could not cover a person in both. Add the `references` between them, set "
                "`public = true` on one that holds no personal data, or release them apart."
            )
        return cls(links)

    @property
    def private(self) -> list[str]:
        """Parents first."""
        return [name for name, each in self.tables.items() if not each.is_public]

    @property
    def public(self) -> list[str]:
        return [name for name, each in self.tables.items() if each.is_public]

    @property
    def root(self) -> str:
        return self.private[0]

    @property
    def unit(self) -> str | None:
        """What the ledger and the manifest call a person."""
        return " + ".join(self.tables[self.root].key) or None

    def parent_of(self, name: str) -> str | None:
        parent = self.tables[name].parent
        return parent.table if parent else None

    def children_of(self, name: str) -> list[str]:
        return [child for child in self.tables if self.parent_of(child) == name]

    def siblings_before(self, name: str) -> list[str]:
        """The other tables of its parent's children that are drawn before it."""
        parent = self.parent_of(name)
        children = [name] if parent is None else self.children_of(parent)
        return children[: children.index(name)]

    def source_of(self, name: str, column: str) -> tuple[str, str] | None:
        """The ancestor from which a column is inherited, and what it is called there."""
        for key in self.tables[name].private_keys:
            if column in key.columns:
                theirs = self.tables[key.table].key[key.columns.index(column)]
                return self.source_of(key.table, theirs) or (key.table, theirs)
        return None

    def line_of(self, name: str) -> list[str]:
        """Its ancestors, the nearest first."""
        parent = self.parent_of(name)
        return [] if parent is None else [parent, *self.line_of(parent)]


def _foreign_keys(name: str, tables: Mapping[str, TableSpec]) -> Iterator[ForeignKey]:
    for other, columns in tables[name].references.items():
        if other not in tables:
            raise InputError(
                f"[tables.{name}] references {other!r}, which is not a table of the spec."
                + suggestion(other, tables)
            )
        if len(key := tables[other].key or ()) != len(columns):
            has = f"has {len(key)} column(s)" if key else "is not declared"
            raise InputError(
                f"[tables.{name}] references {other} by {len(columns)} column(s), but the `key` of "
                f"{other} {has}."
            )
        yield ForeignKey(other, key if {*key} == {*columns} else columns)


def _links(
    name: str,
    tables: Mapping[str, TableSpec],
    keys: list[ForeignKey],
    above: Mapping[str, list[str]],
    earlier: Mapping[str, Links],
) -> Links:
    table = tables[name]
    private = [key for key in keys if not tables[key.table].public]
    private.sort(key=lambda key: -list(earlier).index(key.table))
    if table.public and private:
        raise InputError(
            f"The public table {name!r} references the private {private[0].table!r}, whose keys "
            "it would publish. Take `public` off it, or take the reference and its column out."
        )
    for near, far in combinations(private, 2):
        if far.table not in reached([near.table], above):
            raise InputError(
                f"The table {name!r} has two private parents, {near.table!r} and {far.table!r}, so "
                "a row could belong to two people. Set `public = true` on one that holds no "
                "personal data, or take one reference out and drop its column."
            )
    if table.order and not private:
        raise InputError(
            f"[tables.{name}] has an `order`, which sorts the rows of one private parent, and it "
            "has none. Take `order` out, or reference the table of the people whose rows these are."
        )
    given = {column for key in private for column in key.columns}
    theirs = reached([key.table for key in private], above)
    lookups, implied = list[ForeignKey](), list[ForeignKey]()
    for key in sorted((k for k in keys if k not in private), key=lambda k: -len(k.columns)):
        if {*key.columns} <= given and key.table in theirs:
            implied.append(key)
            continue
        for other in lookups:
            if {*key.columns} & {*other.columns} - {c for k in private for c in k.columns}:
                raise InputError(
                    f"The table {name!r} references {other.table!r} and {key.table!r} through a "
                    "shared column, and neither references the other. Join the two into one "
                    "public table."
                )
        lookups.append(key)
        given, theirs = given | {*key.columns}, theirs | reached([key.table], above)
    parent = next(iter(private), None)
    found = (tuple(private[1:]), tuple(lookups), tuple(implied))
    links = Links(table.key or (), parent, *found, table.order, table.public)
    is_weak = parent and {*parent.columns} <= {*links.key}
    if links.key and not (table.public or is_weak or links.fresh_key):
        raise InputError(
            f"The key of {name!r} holds only the keys of other tables, and not its parent's, so it "
            "cannot be made afresh. Give the table a key of its own, or none."
        )
    return links
