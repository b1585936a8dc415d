"""Opening related tables, and dividing the spec between them."""

import logging
import shlex
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from synthgate.column_names import given_name, given_names
from synthgate.data.dataset import UNIT, Dataset, link_to
from synthgate.data.joining import Joiner, aliases_of, row_of
from synthgate.data.layout import Layout
from synthgate.data.matching import match_columns
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.discovery.types.exact import parse_exactly
from synthgate.errors import InputError, suggestion
from synthgate.io.databases.connecting import is_database
from synthgate.io.databases.reading import catalogue_of
from synthgate.io.folders import find_tables, is_workbook, tables_in
from synthgate.io.reading import TableLike, open_table
from synthgate.ledger.balance import ROW
from synthgate.limits import MAX_PUBLIC_ROWS, MAX_ROWS_PER_UNIT
from synthgate.model.public import PublicTable
from synthgate.model.related import table_for
from synthgate.model.related_fitting import TablePlan
from synthgate.privacy.curator import Curator
from synthgate.privacy.linking import Fault, Linked, linked
from synthgate.privacy.units import Coins
from synthgate.spec import Spec
from synthgate.spec.document import heading
from synthgate.spec.sections import ColumnSpec
from synthgate.workflow.foreign import known_types
from synthgate.workflow.related.declarations import check_tables, entry_for, kept_columns

log = logging.getLogger(__name__)

_FAULTS = {
    "null key": "{rows} of {table} {have} a null in the key.",
    "repeated key": "{rows} of {table} {have} the key of an earlier row.",
    "orphan": "{rows} of {table} {have} a reference that is no key of {other}.",
    "other person": "{rows} of {table} {have} references to rows of two different people.",
}
_DROPPING = "set drop_rows_without_unit = true under [privacy] in the spec to leave them out"


def fault_sentences(faults: Counter[Fault]) -> dict[Fault, str]:
    """A null reference is no fault."""
    return {
        fault: _FAULTS[fault.kind].format(
            rows=f"{rows:,} row{'s' * (rows > 1)}",
            have="have" if rows > 1 else "has",
            **fault._asdict(),
        )
        for fault, rows in faults.items()
        if fault.kind in _FAULTS
    }


def may_be_several(real: object, spec: Spec) -> bool:
    """Unlike one table, or a folder of its parts, which all have the same columns."""
    if is_database(real):
        return spec.input.table is None and sum(not t.is_view for t in catalogue_of(real)) > 1
    try:
        tables = tables_in(real)
    except InputError:
        return False
    if isinstance(real, Mapping) or is_workbook(real):
        return isinstance(real, Mapping) or bool(tables[1:] and spec.input.sheet is None)
    columns = set()
    for _, table in tables:
        try:
            columns.add(frozenset(open_table(table, spec, strict=True).names))
        except InputError:
            continue
        if len(columns) > 1:
            return True
    return False


def open_one(real: TableLike, spec: Spec, **options: Any) -> Source:
    """`open_table`, which says what to do if it is given several."""
    try:
        return open_table(real, spec, **options)
    except InputError as error:
        if not may_be_several(real, spec):
            raise
        if isinstance(real, Mapping):
            raise InputError(
                "A dictionary of tables needs a spec with their keys, which "
                "`synthgate.starter_spec(tables)` proposes. For one table, pass a data frame."
            ) from error
        raise InputError(
            f"{error} If these are related tables, they need a spec with their keys: run "
            f"`synthgate init {shlex.quote(str(real))} -o spec.toml`, read what it writes, and add "
            "--spec spec.toml."
        ) from error


def open_tables(
    tables: object,
    spec: Spec,
    names: Collection[str],
    *,
    strict: bool,
    scheduler: Any,
    like: Mapping[str, Source] | None = None,
) -> dict[str, Source]:
    """These tables of the spec. Labelled values are read as in the tables that they are `like`."""
    sources = {}
    for name, (called, table) in find_tables(tables, names).items():
        own = spec.tables[name]
        reading = spec.model_copy(
            update={"input": own.input or spec.input, "columns": spec.columns | own.columns}
        )
        reading = reading.dropping([*own.drop, *(c.removeprefix(f"{name}.") for c in spec.drop)])
        if is_workbook(tables):
            reading = reading.overridden("input", sheet=called)
        keys = [*(own.key or ()), *(c for key in own.references.values() for c in key)]
        try:
            sources[name] = open_table(
                table,
                reading,
                strict=strict and not own.public,
                scheduler=scheduler,
                like=like[name].origin if like else None,
                often=True,
                keys=keys,
            )
        except InputError as error:
            raise InputError(f"In the table {name}: {error}") from error
        # Another set of tables may lack a dropped column, or spell a name in another way.
        for column in () if like else (*keys, *filter(None, [own.order]), *own.drop, *own.columns):
            if column not in sources[name].names:
                raise InputError(
                    f"{heading(name)} names no column "
                    f"{column!r}.{suggestion(column, sources[name].names)}"
                )
    return sources


@dataclass(frozen=True)
class RelatedTables:
    layout: Layout
    sources: Mapping[str, Source]
    """Every column of each, unparsed."""
    dataset: Dataset
    """The private ones, by person."""
    public: Mapping[str, PublicTable]

    @classmethod
    def of(cls, sources: Mapping[str, Source], spec: Spec, coins: Coins) -> Self:
        layout = Layout.of(spec.tables)
        check_tables(layout, sources, spec)
        found = _by_person(layout, sources, spec, coins)
        public = {
            name: _public(name, sources[name], found.public[name], layout, spec)
            for name in layout.public
        }
        return cls(layout, sources, found.private, public)

    def alike(
        self, other: object, spec: Spec, *, strict: bool, scheduler: Any
    ) -> dict[str, Source]:
        """Another set's private tables with these ones' columns, beside these public ones."""
        sources = open_tables(
            other, spec, self.layout.private, strict=strict, scheduler=scheduler, like=self.sources
        )
        for name, source in sources.items():
            try:
                sources[name] = match_columns(
                    source, dict.fromkeys(kept_columns(name, self.sources[name], spec))
                )
            except InputError as error:
                raise InputError(f"In the table {name}: {error}") from error
        return {**self.sources, **sources}

    def like(
        self, other: object, spec: Spec, coins: Coins, *, strict: bool, scheduler: Any
    ) -> "RelatedTables":
        """Other real people, such as held-out ones."""
        sources = self.alike(other, spec, strict=strict, scheduler=scheduler)
        return replace(
            self, dataset=_by_person(self.layout, sources, spec, coins).private, sources=sources
        )

    @cached_property
    def joiner(self) -> Joiner:
        return Joiner(self.layout, {name: each.frame for name, each in self.public.items()})

    @property
    def names(self) -> list[str]:
        """Of all private columns, by which the ledger knows the data set."""
        return _private_names(self.layout, self.sources)

    @property
    def unit(self) -> str | None:
        return self.layout.unit

    def own(self, name: str, spec: Spec) -> list[str]:
        """The columns of a private table that are learnt or made up, and not taken from another."""
        return [
            c
            for c in kept_columns(name, self.sources[name], spec)
            if c not in self.layout.tables[name].linking
        ]

    def width(self, spec: Spec) -> int:
        """About how many columns are learnt."""
        fresh = sum(bool(self.layout.tables[name].fresh_key) for name in self.layout.private)
        return sum(len(self.own(name, spec)) for name in self.layout.private) - fresh

    def check(self, spec: Spec) -> None:
        """Raise InputError if another spec does not fit the tables' columns."""
        check_tables(self.layout, self.sources, spec)
        self.plans(spec)

    def curator(self, spec: Spec) -> Curator:
        """Of each table's own columns, and without noise."""
        curator = Curator(self.dataset, is_bounded=False)
        for name, plan in self.plans(spec).items():
            types = {column: self.sources[name].types[column] for column in self.own(name, spec)}
            curator = curator.on(name).mapped(Table.declared(types, plan.spec))
        return curator.on(self.layout.root)

    def plans(self, spec: Spec) -> dict[str, TablePlan]:
        layout, root = self.layout, self.layout.root
        own = {name: dict.fromkeys(self.own(name, spec), pl.String()) for name in layout.private}
        flats = self.joiner.blank(own).items()
        names = {name: aliases_of(name, flat.frame.columns, layout.tables) for name, flat in flats}
        checks: dict[str, list[str]] = {"": [], **{name: [] for name in names}}
        for text in spec.rules.checks:
            checks[table_for(text, {"": self.own(root, spec), **names})].append(text)
        for name in names:
            among = {"": self.own(root, spec)} if name == root else {}
            for text in spec.tables[name].rules.checks:
                checks[table_for(text, among | {name: names[name]})].append(text)
        return {
            name: TablePlan(
                self._spec_of(name, spec, checks[""] if name == root else []),
                kept_columns(name, self.sources[name], spec),
                tuple(checks[name]),
            )
            for name in names
        }

    def _spec_of(self, name: str, spec: Spec, checks: list[str]) -> Spec:
        """As for a table of its own."""
        table, links = spec.tables[name], self.layout.tables[name]
        own, judged = (
            self.own(name, spec),
            {*kept_columns(name, self.sources[name], spec)} - links.inherited,
        )
        columns = {n: each for n, each in (spec.columns | table.columns).items() if n in own}
        for column in (c for c in links.key if c in own):
            said = columns.get(column, ColumnSpec())
            fresh = (
                {"placeholder": said.placeholder or "identifier"}
                if column == links.fresh_key
                else {}
            )
            columns[column] = said.model_copy(update={"nullable": False, **fresh})
        if links.order in own:
            said = columns.get(links.order, ColumnSpec())
            columns[links.order] = said.model_copy(update={"placeholder": False})

        def only(section: str, among: Collection[str], *keys: str) -> Any:
            settings = getattr(spec, section)
            kept = {key: _among(getattr(settings, key), among) for key in keys}
            return settings.model_copy(update=kept)

        off = (entry_for(name, entry, spec.tables, own) for entry in spec.structure.off)
        changes = {
            "tables": {},
            "drop": (),
            "analyses": (),
            "contracts": (),
            "input": table.input or spec.input,
            "columns": columns,
            "rules": table.rules.model_copy(update={"checks": tuple(checks)}),
            "privacy": spec.privacy.model_copy(
                update={
                    "unit": "row" if links.parent else spec.privacy.unit and "row",
                    "max_rows": None,
                }
            ),
            "structure": spec.structure.model_copy(update={"off": tuple(filter(None, off))}),
            "generator": only("generator", own, "target"),
            "evaluation": only("evaluation", judged, "strata", "target", "cluster"),
            "uncertainty": only("uncertainty", judged, "scenario", "conditions"),
            "tolerances": only("tolerances", judged, "columns", "strata"),
        }
        return spec.model_copy(update=changes)


def ledger_facts(tables: object, spec: Spec) -> tuple[list[str], str]:
    """The columns and the unit that a run on these tables would give the ledger."""
    layout = Layout.of(spec.tables)
    sources = open_tables(tables, spec, layout.private, strict=False, scheduler=None)
    return given_names(_private_names(layout, sources)), given_name(layout.unit or ROW)


def _private_names(layout: Layout, sources: Mapping[str, Source]) -> list[str]:
    return list(dict.fromkeys(n for table in layout.private for n in sources[table].names))


def _among(setting: Any, names: Collection[str]) -> Any:
    """What a setting says of these columns."""
    if isinstance(setting, dict):
        return {name: each for name, each in setting.items() if name in names}
    if isinstance(setting, tuple):
        return tuple(name for name in setting if name in names)
    return setting if setting in names else None


def _by_person(layout: Layout, sources: Mapping[str, Source], spec: Spec, coins: Coins) -> Linked:
    """Real tables. It refuses keys that would leave in doubt whose a row is."""
    drops = spec.privacy.drop_rows_without_unit
    found = linked(layout, sources, coins, drops_unowned=drops)
    for fault, sentence in fault_sentences(found.faults).items():
        can_drop = fault.kind != "repeated key" and not layout.tables[fault.table].is_public
        if not (can_drop and drops):
            remedy = (
                f"Correct them, or {_DROPPING}"
                if can_drop
                else "Correct or remove them, or declare the right `key`"
            )
            raise InputError(f"{sentence} {remedy}.")
        log.warning("%s They are left out.", sentence)
    for fault, rows in found.faults.items():
        if fault.kind == "no owner":
            fate = (
                "They are left out."
                if drops
                else "Each is protected as a person of its own. If some are one person's, "
                f"{_DROPPING}."
            )
            log.warning(
                "%s rows of %s have no reference to %s. %s",
                f"{rows:,}",
                fault.table,
                fault.other,
                fate,
            )
    for name, rows_by_person in found.private.sources.items():
        require_few_enough_rows(rows_by_person, f" of {name}")
    return found


def require_few_enough_rows(rows: Source, where: str = "") -> None:
    most = rows.summarise(lambda frame: frame[UNIT].unique_counts().to_numpy().max(initial=0), max)
    if most > MAX_ROWS_PER_UNIT:
        raise InputError(
            f"One person has {most:,} rows{where}, which is over the limit of "
            f"{MAX_ROWS_PER_UNIT:,}: "
            "if the key stands for many people give each their own, or else leave rows out."
        )


def _public(
    name: str, source: Source, places: pl.DataFrame, layout: Layout, spec: Spec
) -> PublicTable:
    if not 0 < places.height <= MAX_PUBLIC_ROWS:
        raise InputError(
            f"The public table {name} has {places.height:,} rows; it needs from 1 to "
            f"{MAX_PUBLIC_ROWS:,}."
        )
    table = spec.tables[name]
    reading = Spec(input=table.input or spec.input, columns=spec.columns | table.columns)
    values = parse_exactly(source.select(kept_columns(name, source, spec)), reading)
    pointed = (
        places[link_to(key.table)].alias(row_of(key.table)) for key in layout.tables[name].lookups
    )
    return PublicTable.of(
        values.collect().with_columns(pointed), known_types(values), source.origin
    )
