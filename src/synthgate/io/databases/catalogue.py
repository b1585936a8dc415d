"""What a database declares about its tables. All of it counts as public."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from synthgate.errors import InputError, suggestion


class ColumnRow(NamedTuple):
    schema: str
    table: str
    is_view: bool
    is_in_default_schema: bool
    column: str
    type: str


class KeyRow(NamedTuple):
    """One column of a primary key, or of a foreign key if it has another table."""

    schema: str
    table: str
    constraint: object
    column: str
    other_schema: str | None = None
    other_table: str | None = None
    other_column: str | None = None


@dataclass(frozen=True)
class Reference:
    table: str
    columns: tuple[str, ...]
    theirs: tuple[str, ...]
    """The other table's columns, in the same order."""


@dataclass(frozen=True)
class StoredTable:
    path: tuple[str, str]
    """Its schema, and its name there."""
    name: str
    """With its schema in front, if that is needed to tell it from another."""
    columns: dict[str, str]
    """The declared type of each."""
    key: tuple[str, ...]
    references: tuple[Reference, ...]
    is_view: bool
    is_in_default_schema: bool

    @property
    def label(self) -> str:
        return label_of(self.name)


def label_of(name: str) -> str:
    """What a spec calls a table, since that must also serve as the name of a file."""
    return re.sub(r"[^\w -]", "_", name).strip("_ -")[:100] or "table"


def assembled(columns: Iterable[ColumnRow], keys: Iterable[KeyRow]) -> list[StoredTable]:
    """Both are in the order of the columns in their table, or in their key."""
    tables: dict[tuple[str, str], list[ColumnRow]] = defaultdict(list)
    for row in columns:
        tables[row.schema, row.table].append(row)
    constraints: dict[tuple[str, str], dict[object, list[KeyRow]]] = defaultdict(dict)
    for key in keys:
        constraints[key.schema, key.table].setdefault(key.constraint, []).append(key)
    schemas: dict[str, set[str]] = defaultdict(set)
    for schema, table in tables:
        schemas[table].add(schema)

    def name_of(schema: str, table: str) -> str:
        is_default = any(row.is_in_default_schema for row in tables.get((schema, table), [])[:1])
        return table if is_default or schemas[table] <= {schema} else f"{schema}_{table}"

    found = []
    for path, rows in tables.items():
        own = constraints[path].values()
        references = (
            Reference(
                name_of(str(key[0].other_schema), key[0].other_table),
                tuple(each.column for each in key),
                tuple(str(each.other_column) for each in key),
            )
            for key in own
            if key[0].other_table is not None
        )
        found.append(
            StoredTable(
                path,
                name_of(*path),
                {row.column: row.type for row in rows},
                tuple(each.column for key in own for each in key if each.other_table is None),
                tuple(dict.fromkeys(references)),
                bool(rows[0].is_view),
                bool(rows[0].is_in_default_schema),
            )
        )
    return found


def table_called(name: str, tables: Sequence[StoredTable], database: str) -> StoredTable:
    """By its name, by `schema.name` or by its label. Failing that, in any letter case."""
    for spell in (str, str.casefold):
        for spelling in (lambda t: t.name, lambda t: ".".join(t.path), lambda t: t.label):
            found = [table for table in tables if spell(spelling(table)) == spell(name)]
            if len(found) == 1:
                return found[0]
    known = [table.name for table in tables]
    hint = suggestion(name, known) or f" It has {listed(known) or 'none'}."
    raise InputError(f"{database} has no table {name!r}.{hint}")


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + ", …" * (len(names) > 20)
