"""The rows that an analysis is about, where a person's rows are kept together.

Among related tables they are one table's, each beside its ancestors' and its lookups' columns.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import polars as pl

from synthgate.analyses.questions import naming, variables_of
from synthgate.analyses.variables import Variables, expressions_of, source_of
from synthgate.data.dataset import UNIT
from synthgate.data.joining import Joiner, aliases_of
from synthgate.data.schema import ONLY_TABLE, Column, Table
from synthgate.data.types import type_of
from synthgate.errors import InputError
from synthgate.expressions.syntax import columns_of, parse
from synthgate.privacy.curator import Curator
from synthgate.spec.analyses import AnalysisSpec


@dataclass(frozen=True)
class Views:
    own: Mapping[str, Table]
    """Each private table, without the keys that it has from others."""
    joiner: Joiner | None = None
    """None for one table of histories."""

    @classmethod
    def of(cls, curator: Curator, joiner: Joiner | None) -> Self:
        names = joiner.layout.private if joiner else [ONLY_TABLE]
        return cls({name: curator.on(name).table for name in names}, joiner)

    @cached_property
    def _blank(self) -> dict[str, pl.DataFrame]:
        dtypes = {
            name: {column: stored.dtype for column, stored in table.types.items()}
            for name, table in self.own.items()
        }
        if self.joiner is None:
            return {name: pl.DataFrame(schema=each) for name, each in dtypes.items()}
        return {name: flat.frame for name, flat in self.joiner.blank(dtypes).items()}

    @cached_property
    def _aliases(self) -> dict[str, dict[str, str]]:
        if self.joiner is None:
            return {name: {c: c for c in each.columns} for name, each in self._blank.items()}
        tables = self.joiner.layout.tables
        return {name: aliases_of(name, each.columns, tables) for name, each in self._blank.items()}

    @cached_property
    def tables(self) -> dict[str, Table]:
        """Each flat table, with a column for every name that an analysis may use."""
        if self.joiner is None:
            return dict(self.own)
        return {name: self._table(name, self.joiner.layout.tables) for name in self.own}

    def _table(self, name: str, tables: Collection[str]) -> Table:
        aliases, columns = self._aliases[name], {}
        for alias, full in aliases.items():
            owner, short = name, full
            while (parts := short.partition("."))[0] in tables and parts[2]:
                owner, _, short = parts
            column = self.own.get(owner, Table({})).columns.get(short)
            column = column or Column(type_of(self._blank[name].schema[full]), "data")
            if column.type and (numbers := column.type.code_of):
                theirs = alias.removesuffix(short) + numbers
                if aliases.get(theirs) != full.removesuffix(short) + numbers:
                    continue  # A nearer table has a column of that name.
                column = replace(column, type=replace(column.type, code_of=theirs))
            columns[alias] = column
        return Table(columns)

    def table_for(self, analysis: AnalysisSpec) -> str:
        """The first table, from the root down, that has all of its columns."""
        with naming(analysis):
            texts = expressions_of(analysis)
            for name, known in self._aliases.items():
                with suppress(InputError):
                    _require_known(texts, known)
                    return name
            _require_known(texts, {alias for each in self._aliases.values() for alias in each})
            raise InputError("its columns are not all in one table and its ancestors.")

    def rows_for(self, analysis: AnalysisSpec, curator: Curator) -> Curator:
        """A curator of the analysis's table, with the columns that it reads."""
        name = self.table_for(analysis)
        table = self.tables[name]
        read = {table.types[n].code_of or n for n in variables_of(analysis, table, None).columns}
        table = table.select(n for n, each in table.types.items() if (each.code_of or n) in read)
        needs = self.joiner.needs(name) if self.joiner else [name]
        narrow = partial(self.frame, name, list(table.columns))
        return curator.on(name).derived(table, narrow, needs).cached()

    def frame(
        self, name: str, columns: Collection[str], frames: Mapping[str, pl.DataFrame]
    ) -> pl.DataFrame:
        """From some people's rows of each table, with their hidden columns."""
        flat = self.joiner.flat(name, frames).frame if self.joiner else frames[name]
        # A table that does not say whose its rows are has no UNIT, and each row is then a person.
        units = [flat[UNIT]] if UNIT in flat.columns else []
        return pl.DataFrame(height=flat.height).hstack(
            [*(flat[self._aliases[name][n]].alias(n) for n in columns), *units]
        )

    def own_columns(self, name: str) -> list[str]:
        """The modelled columns of a flat table that come from no ancestor, under one name each."""
        above = tuple(f"{each}." for each in self.own)
        return [
            column
            for column in self.tables[name].modelled.columns
            if self._aliases[name][column] == column and not column.startswith(above)
        ]

    def has_one_group_each(self, name: str, variables: Variables) -> bool:
        """Whether no person can have rows in two groups, whatever the real rows are."""
        if self.joiner is None:
            return False
        layout = self.joiner.layout
        # A row that names an ancestor may lack its parent, and then the root's values too.
        if any(layout.tables[each].ancestors for each in (name, *layout.line_of(name))):
            return False
        root, by = layout.root, (c for v in variables.by for c in columns_of(v.node))
        return name == root or all(self._aliases[name][c].startswith(f"{root}.") for c in by)


def _require_known(texts: list[str], names: Collection[str]) -> None:
    for text in texts:
        parse(source_of(text, names), names)
