"""From the references between tables to a shape that one ε can cover.

A public table goes out as it is. So one is made public only where the tables have no valid shape
without that, and never one that may be of people: such a table is left out.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Literal

import polars as pl

from synthgate.data.text.cell_forms import PERSONAL, forms_of
from synthgate.discovery.links.keys import (
    Columns,
    KeyedTable,
    Reference,
    find_order,
    find_references,
    own_key,
    parents_of,
    singulars,
)
from synthgate.discovery.roles.name_hints import hint_of
from synthgate.graphs import reached
from synthgate.limits import MAX_PUBLIC_ROWS
from synthgate.spec.tables import TableSpec

Role = Literal["root", "child", "maybe public", "public", "maybe people", "unlinked"]

# Round numbers, not tuned.
_FEWEST_NAMED, _FEWEST_PEOPLE, _CELLS_READ = 30, 100, 200
_SAME_OWNER = 0.99
_CONTACTS = ("email", "phone", "first_name", "last_name", "address")


@dataclass(frozen=True)
class ProposedTable:
    spec: TableSpec
    role: Role
    """The last two are left out. A `maybe public` table is private until the steward says."""
    by_values: tuple[str, ...] = ()
    """The tables that it seems to refer to, though no name says so."""


def propose_tables(tables: Mapping[str, KeyedTable]) -> dict[str, ProposedTable]:
    """The private ones first. It is empty if no table refers to another."""
    references, repeated = find_references(tables)
    if not references:
        return {}
    shape = _Shape(tables, references)
    roles = shape.roles()
    private = [name for name, role in roles.items() if role in ("root", "child", "maybe public")]
    kept = [r for r in references if roles[r.parent] == "public"]
    kept += shape.of_one_owner(private)
    # These hold keys that would not be made afresh, and so would point to real people.
    lost = [r for r in references if r not in kept] + [r for r in repeated if r.parent in private]
    found = {}
    for name, role in roles.items():
        own = [r for r in (references if role == "unlinked" else kept) if r.child == name]
        own.sort(key=lambda each: (each.parent not in private, -shape.order.index(each.parent)))
        parent = own[0].columns if role == "child" and name != shape.people else ()
        key, order = shape.key_and_order(name, own, parent)
        needed = {*key, *(column for each in own for column in each.columns)}
        drop = (c for r in lost if r.child == name for c in r.columns if c not in needed)
        spec = TableSpec(
            key=key or None,
            references={each.parent: each.columns for each in own},
            order=order,
            public=role == "public",
            drop=tuple(dict.fromkeys(drop)),
        )
        found[name] = ProposedTable(spec, role, tuple(r.parent for r in own if not r.is_named))
    return found


class _Shape:
    def __init__(self, tables: Mapping[str, KeyedTable], references: Sequence[Reference]) -> None:
        self._tables, self._references = tables, references
        self._above = {name: list[str]() for name in tables} | parents_of(references)
        self._keys = {each.parent: each.key for each in references}
        self._signs = {name: self._signs_of_people(name) for name in tables}
        self.order = list(TopologicalSorter(self._above).static_order())
        linked = (name for name in tables if name in self._keys or self._above[name])
        self.people = max(linked, key=self._likeness)

    def roles(self) -> dict[str, Role]:
        ancestors = reached([self.people], self._above)
        top = next(name for name in self.order if name in ancestors)
        root = top if self._can_all_be_private(top) else self.people
        private = self._under(root)
        roles: dict[str, Role] = {}
        for name in reversed(self.order):
            users = {roles[each.child] for each in self._references if each.parent == name}
            if name not in private:
                is_used = bool(users - {"maybe people", "unlinked"})
                roles[name] = self._outside(name) if is_used else "unlinked"
            elif name in ancestors - {self.people} and not self._signs[name]:
                roles[name] = "maybe public"
            else:
                roles[name] = "root" if name == root else "child"
        names = sorted(self.order, key=lambda name: (name not in private, roles[name] != "public"))
        return {name: roles[name] for name in names}

    def of_one_owner(self, private: Collection[str]) -> list[Reference]:
        """The references between these tables that lead each row up one line, to one person."""
        kept, owners = list[Reference](), dict[str, pl.Series]()
        for name in (name for name in self.order if name in private):
            own = [r for r in self._references if r.child == name and r.parent in private]
            line, owner = set[str](), None
            for each in sorted(own, key=lambda each: self.order.index(each.parent)):
                found = self._owners(each, owners[each.parent])
                others = 0 if owner is None else (owner != found).sum()
                is_below = line <= reached([each.parent], parents_of(kept))
                if is_below and others <= (1 - _SAME_OWNER) * len(found):
                    kept.append(each)
                    line.add(each.parent)
                    owner = found if owner is None else owner.fill_null(found)
            rows = self._tables[name].rows
            owners[name] = pl.int_range(rows, eager=True) if owner is None else owner
        return kept

    def key_and_order(
        self, name: str, own: Sequence[Reference], parent: Columns
    ) -> tuple[Columns, str | None]:
        """`parent` has the reference to the parent of a table whose rows may be a sequence."""
        table, linking = self._tables[name], [column for each in own for column in each.columns]
        key = self._keys.get(name) or own_key(table, linking)
        if not parent:
            return key, None
        order = find_order(table, parent, linking if {*parent} <= {*key} else [*linking, *key])
        rests = [(), *(each.columns for each in own[1:]), *[(order,)] * (order in table.distinct)]
        weak = (tuple(dict.fromkeys([*parent, *filter(None, rest)])) for rest in rests)
        return key or next(filter(table.is_unique, weak), ()), order

    def _owners(self, reference: Reference, theirs: pl.Series) -> pl.Series:
        keys = self._tables[reference.parent].values(reference.key)
        known = pl.DataFrame({"key": keys, "owner": theirs}).unique("key")
        wanted = self._tables[reference.child].values(reference.columns).to_frame("key")
        return wanted.join(known, "key", "left", maintain_order="left")["owner"]

    def _under(self, name: str) -> set[str]:
        return {each for each in self._tables if name in reached([each], self._above)}

    def _can_all_be_private(self, root: str) -> bool:
        private = self._under(root)
        own = [each for each in self._references if each.child in private]
        return len(self.of_one_owner(private)) == len(own)

    def _outside(self, name: str) -> Role:
        """Of a table that is referred to, and that belongs to no one person."""
        rows, people = self._tables[name].rows, self._tables[self.people].rows
        is_rival = not self._signs[self.people] and rows >= max(_FEWEST_PEOPLE, people / 20)
        is_doubtful = self._signs[name] or is_rival or rows > MAX_PUBLIC_ROWS
        return "maybe people" if is_doubtful else "public"

    def _likeness(self, name: str) -> tuple[int, ...]:
        """To the table of people. A lookup is small, and has fewer tables under it."""
        rows = self._tables[name].rows
        is_parent = name in self._keys and rows >= _FEWEST_PEOPLE
        return self._signs[name] * (rows >= _FEWEST_NAMED), is_parent, len(self._under(name)), rows

    def _signs_of_people(self, name: str) -> int:
        """2 if it is named after people, and 1 if it has their contacts or names."""
        table, key = self._tables[name], self._keys.get(name, ())
        linking = {c for r in self._references if r.child == name for c in r.columns}
        own = [column for column in table.sample if column.name not in linking]
        names = [f"{each}_id" for each in singulars(name)]
        names += [] if key[1:] else {*key} - linking
        if any(hint_of(each).of == "person" for each in names):
            return 2
        hints = [*map(hint_of, names), *(hint_of(each.name) for each in own)]
        is_named = any(
            each.of in ("person", "other person") or each.kind in _CONTACTS for each in hints
        )
        return int(is_named or any(map(_is_personal, own)))


def _is_personal(cells: pl.Series) -> bool:
    some = cells.drop_nulls().head(_CELLS_READ)
    return cells.dtype == pl.String and 2 * forms_of(some).is_in(PERSONAL).sum() > len(some)
