"""What is known about a data set's tables: their keys, and each column's type, role and domain.

The spec is only what the user said. `Table.declared` starts a schema from it, and discovery fills
in the rest by asking the curator. So a schema is as public as the spec and the noisy answers are.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import polars as pl
from pydantic import Field

from synthgate.data.types import ColumnType
from synthgate.spec import Spec
from synthgate.spec.sections import ForeignKeySpec, Value

ONLY_TABLE = ""
"""The name of the table in a data set of one."""

Role = Literal["undecided", "data", "placeholder"]
"""Data is modelled and judged. A placeholder gets fresh values that owe nothing to real ones."""


@dataclass(frozen=True)
class Domain:
    """The values that a column may take. What is None is left for discovery."""

    levels: tuple[Value, ...] | None = None
    bounds: tuple[Value, Value] | None = None
    nullable: bool | None = None
    prefix: int | None = None
    """Codes are cut to this many leading characters."""


@dataclass(frozen=True)
class Placeholder:
    """What stands in for an identifier, a name, a contact or free text."""

    kind: str
    null_share: float = 0.0
    is_shared: bool = False
    """Whether all the rows of a unit have one value."""
    reason: Annotated[str, Field(exclude=True)] = ""
    """For people to read. A model file keeps it apart, and out of the model's hash."""


@dataclass(frozen=True)
class Column:
    type: ColumnType | None
    """None while its cells are text of an unknown type."""
    role: Role = "undecided"
    domain: Domain = Domain()
    placeholder: Placeholder | None = None
    """Of a column whose role is `placeholder`."""


@dataclass(frozen=True)
class Table:
    columns: Mapping[str, Column]
    unit: str | None = None
    """The column that says whose each row is. Without one, each row is a person."""
    order: str | None = None
    """The column of times that makes the rows a stream of events."""
    keys: tuple[tuple[str, ...], ...] = ()
    """Groups of columns whose values never repeat."""
    references: tuple[ForeignKeySpec, ...] = ()

    @classmethod
    def declared(cls, types: Mapping[str, ColumnType | None], spec: Spec) -> Self:
        """Columns of these types, with what the spec says of them."""
        columns = {}
        for name, stored in types.items():
            said = spec.column(name)
            domain = Domain(said.levels, said.bounds, said.nullable, said.prefix)
            columns[name] = Column(stored, domain=domain)
        rules = spec.rules
        return cls(
            columns, spec.privacy.unit_column, spec.time.column, rules.unique, rules.foreign_keys
        )

    @property
    def types(self) -> dict[str, ColumnType]:
        """Of the columns whose types are known."""
        return {name: each.type for name, each in self.columns.items() if each.type is not None}

    @property
    def placeholders(self) -> dict[str, Placeholder]:
        return {name: each.placeholder for name, each in self.columns.items() if each.placeholder}

    @property
    def levels(self) -> dict[str, tuple[Value, ...]]:
        """Those that are declared."""
        return {name: c.domain.levels for name, c in self.columns.items() if c.domain.levels}

    def words_in(self, drawn: pl.DataFrame) -> dict[str, pl.Series]:
        """The levels of text that synthetic rows have. A placeholder's are real only by chance."""
        names = [name for name in self.modelled.columns if drawn.schema.get(name) == pl.String]
        return {name: drawn[name].drop_nulls().unique() for name in names}

    @property
    def prefixes(self) -> dict[str, int]:
        return {name: c.domain.prefix for name, c in self.columns.items() if c.domain.prefix}

    @property
    def modelled(self) -> Self:
        """The table without its placeholders."""
        return self.select(n for n, each in self.columns.items() if each.role != "placeholder")

    def domain(self, name: str) -> Domain:
        return self.columns[name].domain

    def select(self, names: Iterable[str]) -> Self:
        return replace(self, columns={name: self.columns[name] for name in names})

    def with_column(self, name: str, **changes: Any) -> Self:
        return replace(self, columns={**self.columns, name: replace(self.columns[name], **changes)})


@dataclass(frozen=True)
class Schema:
    tables: Mapping[str, Table]


def roll_up(prefixes: Mapping[str, int], frame: pl.DataFrame) -> pl.DataFrame:
    """Cut each code to its prefix, so that fewer are too rare to publish. It is idempotent."""
    return frame.with_columns(
        pl.col(name).cast(pl.String).str.head(length).cast(frame.schema[name], strict=False)
        for name, length in prefixes.items()
        if name in frame.columns
    )
