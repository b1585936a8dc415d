"""Completing a spec with the tables and keys that a database declares.

A catalogue cannot say which tables are about people: a table of exams and one of doctors have the
same shape. So only the steward's word makes a table public, and a guess is only ever a suggestion.
"""

import logging
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from synthgate.column_names import given_name, given_names, safe_name
from synthgate.discovery.roles.name_hints import hint_of
from synthgate.errors import InputError
from synthgate.graphs import reached
from synthgate.io.databases.catalogue import Reference, StoredTable, listed, table_called
from synthgate.io.databases.connecting import connected, is_database, shown
from synthgate.io.databases.engine import quoted
from synthgate.io.databases.reading import catalogue_of, row_counts
from synthgate.limits import MAX_TABLES
from synthgate.spec import Spec, load_spec
from synthgate.spec.sections import ColumnSpec
from synthgate.spec.tables import TableSpec

log = logging.getLogger(__name__)

TableNames = str | Sequence[str] | None


def with_catalogue(
    real: object, spec: Spec, table: TableNames = None, public: TableNames = None
) -> Spec:
    """`table` picks some tables, and `public` are copied as they are. The spec's own word wins."""
    if not (tables := picked_tables(real, spec, table, public)):
        return spec
    marked = {table_called(name, [*tables.values()], "").label for name in _listed(public)}
    marked |= {name for name, each in spec.tables.items() if each.public and name in tables}
    related = _Tables(real, spec, tables, marked)
    if related.are_related:
        return related.completed()
    related.require_whole_people(name := next(iter(tables)))
    related.refuse_self_references(name)
    return _for_one_table(real, spec, tables[name])


def picked_tables(
    real: object, spec: Spec, table: TableNames, public: TableNames
) -> dict[str, StoredTable]:
    """By their names in a spec. Empty if `real` is no database."""
    if not is_database(real):
        if table or public:
            raise InputError(
                "--table and --public are for a database. For files, list the tables under "
                "[tables] in the spec."
            )
        return {}
    catalogue, place = catalogue_of(real), shown(real)

    def called(names: TableNames) -> list[StoredTable]:
        return [table_called(name, catalogue, place) for name in _listed(names)]

    for name, each in zip(spec.tables, called([*spec.tables]), strict=True):
        if name != each.label:
            raise InputError(f'Write [tables.{name}] as [tables."{each.label}"] in the spec.')
    chosen = called(table or spec.input.table)
    chosen = chosen or [t for t in catalogue if not t.is_view or t.label in spec.tables]
    return _by_label([*chosen, *called(public)], place)


def _listed(names: TableNames) -> list[str]:
    return [names] if isinstance(names, str) else [*(names or ())]


def _by_label(tables: Sequence[StoredTable], place: str) -> dict[str, StoredTable]:
    found: dict[str, StoredTable] = {}
    for table in tables:
        if (other := found.setdefault(table.label, table)) != table:
            raise InputError(
                f"The tables {other.name!r} and {table.name!r} would have files of one name; "
                "pick one with --table."
            )
    if not 0 < len(found) <= MAX_TABLES:
        raise InputError(
            f"{place} has {len(found)} tables, and a run takes from 1 to {MAX_TABLES}; pick "
            "tables or views with --table."
        )
    return found


def _for_one_table(real: Any, spec: Spec, table: StoredTable) -> Spec:
    """A key of one number or text is made afresh, as is one that goes with the unit."""
    spec = spec.model_copy(update={"tables": {}}).overridden("input", table=table.name)
    key = tuple(map(safe_name, table.key))
    if not key or {*key} & {*spec.drop} or spec.rules.unique:
        return spec
    columns = {name: spec.column(name).model_copy(update={"nullable": False}) for name in key}
    with connected(real) as database:
        declared = table.columns[table.key[0]].lower()
        stored = database.selection(quoted(table.key[0]), declared).type
    is_label = len(key) == 1 and stored and stored.kind in ("integer", "decimal", "text")
    if is_label and spec.column(key[0]) == ColumnSpec() and key[0] != spec.time.column:
        columns[key[0]] = ColumnSpec(nullable=False, placeholder="identifier")
    spec = spec.model_copy(update={"columns": spec.columns | columns})
    return spec.overridden("rules", unique=[key])


@dataclass(frozen=True)
class _Tables:
    """Those that were picked, by their names in a spec."""

    address: Any
    spec: Spec
    tables: Mapping[str, StoredTable]
    public: Collection[str]

    @property
    def are_related(self) -> bool:
        """Or else there is one, which is released as a file of rows would be."""
        return bool(len(self.tables) > 1 or self.public or self.spec.tables.keys() & self.tables)

    def completed(self) -> Spec:
        self._require_one_root()
        if self._empty and (others := self.tables.keys() - {*self._empty}):
            raise InputError(
                f"There are no rows in {listed(self._empty)}; pick the other tables with "
                f"{_option('--table', others)}."
            )
        found = {name: self._entry(name) for name in self.tables}
        return self.spec.model_copy(update={"tables": load_spec({"tables": found}).tables})

    @cached_property
    def _empty(self) -> list[str]:
        counts = row_counts(self.address, self.tables.values(), most=1)
        return [name for name, rows in zip(self.tables, counts, strict=True) if not rows]

    def _stated(self, name: str) -> TableSpec:
        return self.spec.tables.get(name) or TableSpec()

    def _declared(self, name: str) -> Iterator[Reference]:
        """Dropping a column takes its reference away."""
        dropped = [*self._stated(name).drop, *(c.removeprefix(f"{name}.") for c in self.spec.drop)]
        labels = {table.name: label for label, table in self.tables.items()}
        for key in self.tables[name].references:
            if {*key.columns}.isdisjoint(given_names(dropped)):
                yield replace(key, table=labels.get(key.table, key.table))

    @cached_property
    def _references(self) -> dict[str, list[Reference]]:
        """Those between picked tables that the spec does not replace."""
        return {
            name: [
                key
                for key in self._declared(name)
                if key.table in self.tables and key.table not in self._stated(name).references
            ]
            for name in self.tables
        }

    @cached_property
    def _above(self) -> dict[str, set[str]]:
        return {
            name: ({key.table for key in keys} | {*self._stated(name).references}) - {name}
            for name, keys in self._references.items()
        }

    def _key(self, name: str) -> tuple[str, ...]:
        """The primary key, unless the other tables all refer to other unique columns."""
        if stated := self._stated(name).key:
            return tuple(map(given_name, stated))
        own, keys = self.tables[name].key, self._references.values()
        used = {frozenset(k.theirs): k.theirs for each in keys for k in each if k.table == name}
        return own if frozenset(own) in used or len(used) != 1 else used.popitem()[1]

    def _unique_key(self, name: str) -> tuple[str, ...]:
        """A key of nothing but references is kept unique within a parent, so it takes that in."""
        key, references = self._key(name), self._references[name]
        is_borrowed = {*key} <= {column for each in references for column in each.columns}
        private = [each for each in references if each.table not in self.public]
        if self._stated(name).key or not (key and is_borrowed and private):
            return key
        parent = max(private, key=lambda each: len(reached([each.table], self._above)))
        return tuple(dict.fromkeys([*key, *parent.columns]))

    def _entry(self, name: str) -> dict[str, Any]:
        table, stated = self.tables[name], self._stated(name)
        if not (is_public := name in self.public):
            self.refuse_self_references(name)
        # A public table is copied whole, so references that a layout cannot hold stay true.
        keys = [key for key in self._references[name] if key.table != name]
        for other, count in Counter(key.table for key in keys).items():
            own = [key.columns for key in keys if key.table == other]
            if count > 1 and not (is_public and other in self.public):
                raise InputError(
                    f"The table {name} refers to {other} {count} times, and only one reference "
                    f"can be kept. Leave the others out, as with {self._dropping(name, *own[1:])}."
                )
        references = {key.table: self._in_key_order(name, key) for key in keys}
        entry = stated.model_dump(exclude_unset=True) | {"key": self._unique_key(name) or None}
        entry |= {"references": references | stated.references, "public": is_public}
        if table.name != name:
            entry["input"] = (stated.input or self.spec.input).model_copy(
                update={"table": table.name}
            )
        return entry

    def _in_key_order(self, name: str, key: Reference) -> list[str]:
        theirs = self._unique_key(key.table)
        if {*theirs} != {*key.theirs}:
            raise InputError(
                f"The table {name} refers to {key.table} by columns that are not its key "
                f"({listed(theirs) or 'it has none'}). State `key` and `references` under [tables] "
                f"in the spec, or leave it out with {self._dropping(name, key.columns)}."
            )
        return [key.columns[key.theirs.index(column)] for column in theirs]

    def refuse_self_references(self, name: str) -> None:
        if own := [key.columns for key in self._references[name] if key.table == name]:
            raise InputError(
                f"The table {name} refers to itself, which ties one person's row to another's. "
                f"Leave that out with {self._dropping(name, *own)}."
            )

    def _dropping(self, name: str, *keys: Sequence[str]) -> str:
        prefix = f"{name}." if self.are_related else ""
        return _option("--drop", [prefix + key[-1] for key in keys])

    def require_whole_people(self, root: str) -> None:
        """A row that belongs to one of a table which is left out may not be all of a person."""
        for key in self._outward(root) if self.spec.privacy.unit is None else ():
            alone = len(self.tables) == len(key.columns) == 1
            unit = f"--unit {shlex.quote(key.columns[0])} to protect each of those, " * alone
            raise InputError(
                f"The rows of {root} refer to {key.table}, which is left out, so one person may "
                f"have several. Add --table {shlex.quote(key.table)}, or pass {unit}"
                f"{'or ' * alone}--unit row if no one has more than one."
            )

    def _outward(self, name: str) -> list[Reference]:
        """Dropping a key leaves its people their rows, so a dropped one counts too."""
        names, own = {table.name for table in self.tables.values()}, self.tables[name]
        return [k for k in own.references if k.table not in names and {*k.columns} != {*own.key}]

    def _require_one_root(self) -> None:
        private = [name for name in self.tables if name not in self.public]
        tops = [name for name in private if self._above[name] <= {*self.public}]
        if not tops:
            return  # The layout gives the reason.
        if tops[1:] and not any(self._above.values()):
            raise InputError(
                f"No references are declared between the tables {listed(tops)}. Pick one with "
                "--table, or have `synthgate init DATABASE -o spec.toml` propose their keys, and "
                "add --spec spec.toml."
            )
        is_settled = self.spec.privacy.unit or self.public or self._is_of_people(tops[0])
        if tops[1:] or not (is_settled or not any(map(self._is_of_people, private))):
            raise InputError(self._suggestion(private, tops))
        self.require_whole_people(tops[0])
        copied = f" Copied as they are: {listed(sorted(self.public))}." * bool(self.public)
        log.info("A person is a row of %s, with all the rows that refer to it.%s", tops[0], copied)

    def _is_of_people(self, name: str) -> bool:
        key = self._key(name)
        names = [f"{name.removesuffix('s').removesuffix('S')} id", *key * (len(key) == 1)]
        return any(hint_of(each).of == "person" for each in names)

    def _may_name_people(self, name: str) -> bool:
        names = [f"{name.removesuffix('s')} id", *self.tables[name].columns]
        return any("person" in (hint_of(each).of or "") for each in names)

    def _suggestion(self, private: Sequence[str], tops: Sequence[str]) -> str:
        """The likeliest root, and the options that would make it so."""
        people = [name for name in private if self._is_of_people(name)]
        below = {n: {m for m in private if n in reached([m], self._above)} for n in private}
        likely = people or [name for name in tops if len(below[name]) > 1] or tops
        rows = row_counts(self.address, (self.tables[name] for name in likely))
        # Customers with orders come before the staff above them, and before a table of logins.
        root = max(zip(likely, rows, strict=True), key=lambda n: (len(below[n[0]]) > 1, n[1]))[0]
        below[root] -= {*self._empty} - {root}
        unsafe = {*filter(self._may_name_people, private), *self._empty} - below[root]
        safe = {name: others - unsafe for name, others in self._above.items()}
        public = sorted((reached(below[root], safe) | {*self.public}) - below[root])
        left = sorted(self.tables.keys() - below[root] - {*public})
        words = [_option("--table", below[root])] * bool(left)
        words += [_option("--public", public)] * bool(public)
        words += ["--unit row"] * bool(self._above[root] & {*left} or self._outward(root))
        if tops[1:]:
            problem = f"The tables {listed(tops)} have no common parent"
        else:
            problem = f"All rows belong to those of {tops[0]} (pass --unit row to protect each)"
        return (
            f"{problem}, and a database does not say which tables are about people. If a row of "
            f"{root} is one person, pass {' '.join(words)}."
            + " Public tables are copied as they are, so first see that they hold nothing personal."
            * bool(public)
            + f" That leaves out {listed(left)}." * bool(left)
        )


def _option(flag: str, names: Collection[str]) -> str:
    return f"{flag} {shlex.quote(','.join(sorted(names)))}"
