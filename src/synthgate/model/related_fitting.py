"""Fitting related tables, one after another from the root down."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.codec.declared import with_declared_order
from synthgate.column_names import given_names
from synthgate.data.dataset import PARENT, UNIT
from synthgate.data.joining import (
    FlatRows,
    Joiner,
    in_sequence,
    order_of,
    qualified,
    row_of,
    rows_of,
    sibling,
)
from synthgate.data.layout import ForeignKey, Layout
from synthgate.data.schema import Column, Domain, Table
from synthgate.data.sequences import Sequences
from synthgate.data.types import ColumnType, Indices, is_ordered, type_of
from synthgate.discovery.schema import discover_schema, in_types_of
from synthgate.discovery.sequences.questions import Questions
from synthgate.discovery.sequences.searches import equal_columns
from synthgate.discovery.significance import EVIDENT
from synthgate.errors import InputError
from synthgate.expressions.typecheck import parse_condition
from synthgate.generators.linked.fitting import ChildTask, PublicRows, fit_children
from synthgate.generators.linked.pilot import PILOT_UNITS, Pilot, count_column
from synthgate.model.fitting import fit_model
from synthgate.model.model import Model
from synthgate.model.public import Pointer, PublicTable
from synthgate.model.related import Drawing, PrivateTable, Related
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.sampling.sampler import Sampler, without_unique_keys
from synthgate.spec import Spec

logger = logging.getLogger(__name__)

# Round numbers, not tuned.
_LISTED_ROWS, _MOST_ATTRIBUTES, _PILOT_ROWS, _FEW_VALUES = 1_000, 12, 400_000, 64


@dataclass(frozen=True)
class TablePlan:
    """What the spec says of one private table."""

    spec: Spec
    """As for a table of its own: its columns, less the keys of others and those dropped."""
    names: Sequence[str]
    """All that go out, in order."""
    checks: tuple[str, ...]
    """The rules that name other tables' columns, and for a child all."""


def model_shares(layout: Layout, widths: Mapping[str, int]) -> dict[str, float]:
    """Each private table's share of the model's ρ, where they have so many columns of their own."""
    weights = {
        name: (width + len(layout.children_of(name)) + len(layout.tables[name].lookups))
        * (SHARES.ordered_column if layout.tables[name].order else 1)
        for name, width in widths.items()
    }
    return {
        name: max(weight, 0.5) / sum(max(w, 0.5) for w in weights.values())
        for name, weight in weights.items()
    }


class RelatedFit:
    def __init__(
        self,
        curator: Curator,
        layout: Layout,
        plans: Mapping[str, TablePlan],
        public: Mapping[str, PublicTable],
        people: float,
        seed: int,
    ) -> None:
        """`curator` has each table's own columns, unparsed. `people` is its count of the root."""
        self.values = curator
        """With each table that has been fitted as values."""
        self._layout, self._plans, self._people, self._seed = layout, plans, people, seed
        self._related, self._rng = Related(layout, {}, public), np.random.default_rng([seed, 7])
        self._flats: dict[str, FlatRows] = {}
        self._units: dict[str, Indices] = {}
        self._scale = 1.0

    def run(self) -> Model:
        """Spend the rest of the budget."""
        layout = self._layout
        shares = model_shares(
            layout, {n: len(self.values.on(n).table.columns) for n in layout.private}
        )
        account, model = self.values.account, None
        for place, name in enumerate(layout.private):
            logger.info("Fitting the table %s", name)
            share = shares[name] / sum(shares[other] for other in layout.private[place:])
            self.values = self.values.spending(account).on(name).sharing(share)
            if model is None:
                model = self._root(name)
            else:
                self._child(name)
        assert model is not None
        self.values = self.values.spending(account).on(layout.root)
        rows = sum(flat.own.height for flat in self._flats.values())
        rows_each = max(rows / max(self._flats[layout.root].own.height, 1), 1.0)
        return replace(model, related=replace(self._related, rows_each=rows_each))

    def _typed(self, name: str, people: float) -> Table:
        """Find a table's types and roles, on one row of each person if there is noise."""
        raw = self.values
        if not raw.table.columns:
            return raw.table
        some = raw.limited(1) if raw.is_private else raw
        rows = people if raw.is_private else max(float(raw.count(0).values), 1.0)
        table = discover_schema(some, self._plans[name].spec, rows=rows, seed=self._seed).table
        self.values = in_types_of(table, raw, None, finite=True)
        return table

    def _root(self, name: str) -> Model:
        table, plan = self._typed(name, self._people), self._plans[name]
        pointers = {key.table: self._pointer(key, ()) for key in self._layout.tables[name].lookups}
        learnt = self._with_places(name, table)
        rows = self._view(name, learnt, pointers, []).limited(1)
        model = fit_model(rows, plan.spec, rows=self._people, seed=self._seed)
        self._add(name, PrivateTable(self._types(name, table), model.origin, pointers, plan.checks))
        drawn = Sampler(without_unique_keys(model), self._rng, PILOT_UNITS).take(PILOT_UNITS).frame
        self._flats[name] = flat = Drawing(self._related, self._rng).root(drawn)
        self._units[name], self._scale = (
            np.arange(flat.own.height),
            self._people / max(flat.own.height, 1),
        )
        return model

    def _child(self, name: str) -> None:
        links, plan = self._layout.tables[name], self._plans[name]
        self._shorten_pilot(name)
        self._add(name, PrivateTable({}, self.values.origin, unparented=self._unparented(name)))
        table = self._typed(name, self._pilot(name).people)
        pointers = self._pointers(name, table)
        drawing = replace(self._related.tables[name], pointers=pointers)
        self._add(name, drawing)
        pilot, learnt = self._pilot(name), self._with_places(name, table.modelled)
        public = {row_of(other): self._public_rows(other, each) for other, each in pointers.items()}
        attributes = [column.name for each in public.values() for column in each.attributes]
        view = self._view(name, learnt, pointers, [*pilot.parents.columns, *attributes])
        others = (
            *pilot.parents,
            *(column for each in public.values() for column in each.attributes),
        )
        known = {each.name: type_of(each.dtype) for each in others} | table.modelled.types
        checks = {}
        for text in plan.checks:
            # One that calls another table's column by a short name is met by drawing again.
            with suppress(InputError):
                checks[text] = parse_condition(text, known)
        counts = [rows_of(child) for child in self._layout.children_of(name)]
        generator, _ = fit_children(
            ChildTask(
                view,
                learnt,
                pilot,
                plan.spec.structure,
                self._rng,
                links.order,
                checks,
                public,
                counts,
            )
        )
        keys = [
            *([links.key] if links.key and not links.fresh_key else []),
            *plan.spec.rules.unique,
        ]
        keys = [key for key in keys if links.parent and {*links.parent.columns} <= {*key}]
        reasons = {column: each.reason for column, each in table.placeholders.items()}
        fitted = replace(
            drawing,
            types=self._types(name, table),
            checks=plan.checks,
            placeholders=table.placeholders,
            generator=generator,
            unique=tuple(tuple(c for c in key if c not in links.inherited) for key in keys),
            prefixes=table.prefixes,
            not_modelled=given_names(reasons),
        )
        self._add(name, fitted)
        self._flats[name], places = Drawing(self._related, self._rng).children(name, self._flats)
        drawn = learnt.words_in(self._flats[name].own)
        origin = fitted.origin.publishing(
            fitted.types, learnt.levels, generator.steps.codec.levels, drawn
        )
        self._add(name, replace(fitted, origin=origin))
        self._units[name] = self._pilot_units(name, int(places.max(initial=0)) + 1)[places]

    def _add(self, name: str, table: PrivateTable) -> None:
        self._related = replace(self._related, tables={**self._related.tables, name: table})

    def _types(self, name: str, table: Table) -> dict[str, ColumnType]:
        """Of the columns that go out. A key into another table has the type that it has there."""
        own, links = with_declared_order(table), self._layout.tables[name]
        for key in reversed(links.foreign_keys):
            theirs = self._related.table(key.table).types
            own |= zip(
                key.columns, (theirs[n] for n in self._layout.tables[key.table].key), strict=True
            )
        return {
            column: stored
            for given in self._plans[name].names
            for column, stored in own.items()
            if given in (column, stored.code_of)
        }

    def _with_places(self, name: str, table: Table) -> Table:
        """With the place of each public row, and the number of children in each table."""
        columns = dict(table.columns)
        for key in self._layout.tables[name].lookups:
            rows = self._related.public[key.table].frame.height
            domain = (
                Domain(tuple(range(rows))) if rows <= _LISTED_ROWS else Domain(bounds=(0, rows - 1))
            )
            columns[row_of(key.table)] = Column(ColumnType("integer", "Int64"), "data", domain)
        columns |= {rows_of(child): count_column() for child in self._layout.children_of(name)}
        return replace(table, columns=columns)

    def _view(
        self, name: str, table: Table, pointers: Mapping[str, Pointer], others: list[str]
    ) -> Curator:
        joiner, order = self._related.joiner, order_of(table, self._layout.tables[name].order)
        whole = replace(table, columns={**table.columns, **dict.fromkeys(others, Column(None))})
        view = partial(_view, joiner, name, pointers, list(whole.columns), order)
        return self.values.derived(whole, view, joiner.needs(name))

    def _shorten_pilot(self, name: str) -> None:
        """Keep only as many of the pilot's people as have a bounded number of rows in a table."""
        parent, root = self._layout.parent_of(name), self._layout.root
        assert parent is not None
        counts = self._flats[parent].own[rows_of(name)].fill_null(0).to_numpy().clip(0)
        people = self._flats[root].own.height
        totals = np.bincount(self._units[parent].clip(max=people), counts, people + 1)[
            :people
        ].cumsum()
        kept = max(int(np.searchsorted(totals, _PILOT_ROWS)), min(people, 20))
        if kept < people:
            self._scale *= people / kept
            for table, units in self._units.items():
                self._flats[table], self._units[table] = (
                    self._flats[table].filter(units < kept),
                    units[units < kept],
                )

    def _pilot_units(self, name: str, parents: int) -> Indices:
        """Those with no parent count as people of their own."""
        units = self._units[self._layout.parent_of(name) or name]
        first = max(self._flats[self._layout.root].own.height, int(units.max(initial=0)) + 1)
        return np.append(units, first + np.arange(max(parents - units.size, 0)))

    def _pilot(self, name: str) -> Pilot:
        parents, counts = Drawing(self._related, self._rng).parents(name, self._flats)
        hidden = {f"{self._layout.parent_of(name)}.{rows_of(name)}"}
        for other in (*self._layout.line_of(name), *self._layout.siblings_before(name)):
            keys = *self.values.on(other).table.placeholders, *self._layout.tables[other].inherited
            hidden |= {f"{table}.{c}" for table in (other, sibling(other)) for c in keys}
        shown = parents.drop(hidden, strict=False)
        units = self._pilot_units(name, parents.height)
        # In a random order, so that any first few of them are a fair sample.
        units = self._rng.permutation(int(units.max(initial=0)) + 1)[units]
        order = np.argsort(units, kind="stable")
        return Pilot(
            shown.gather(order),
            counts[order],
            units[order],
            self._scale,
        )

    def _unparented(self, name: str) -> float:
        """The rows whose parent is null, for each row of their owner's table."""
        links = self._layout.tables[name]
        bound = 5 if links.ancestors else 1
        rows = self.values.reshaped(lambda frame: frame.filter(pl.col(PARENT).is_null()))
        rows = rows.limited(bound) if rows.is_private else rows
        for share in (SHARES.sequence_question / 4, 2 * SHARES.sequence_question):
            noisy = rows.measure(
                rows.tabulate(len),
                int,
                sensitivity=1,
                rho=share * rows.rho_left,
                purpose=f"rows of {name} that have no parent",
            )
            # Most tables have none, so only a count that leaves doubt is taken again.
            if not 1.5 * noisy.sigma < noisy.values < 3 * EVIDENT * noisy.sigma:
                break
        owners = self._flats[links.ancestors[0].table if links.ancestors else self._layout.root]
        if noisy.values <= (EVIDENT + 1) * noisy.sigma:
            return 0.0
        return float(noisy.values) / max(owners.own.height * self._scale, 1)

    def _pointers(self, name: str, table: Table) -> dict[str, Pointer]:
        """Each with the ancestors' columns that it agrees with, and in the order that rows take."""
        links, pilot = self._layout.tables[name], self._pilot(name)
        if not links.lookups:
            return {}
        joiner, order = self._related.joiner, order_of(table, links.order)
        rows = self.values.derived(
            table, partial(_view, joiner, name, {}, None, order), joiner.needs(name)
        )
        questions, pointers = Questions.about(rows, pilot.people, pilot.rows), {}
        for key in links.lookups:
            found = equal_columns(
                questions, self._may_agree(key, pilot.parents), f"what {key.table} agrees with"
            )
            agreements = [
                *self._must_agree(name, key),
                *((a.partition(".")[2], b) for a, b in found),
            ]
            options = [self._pointer(key, agreements)]
            if links.order:
                numbers = (each.name for each in joiner.lookups[key.table] if is_ordered(each))
                options += [self._pointer(key, agreements, each) for each in numbers][
                    :_MOST_ATTRIBUTES
                ]
            scores = partial(_successions, row_of(key.table), options)
            purpose = f"the order of {key.table}"
            best = questions.best(scores, 0.05 * questions.units, purpose) if options[1:] else 0
            pointers[key.table] = options[best]
        return pointers

    def _may_agree(self, key: ForeignKey, parents: pl.DataFrame) -> list[tuple[str, str]]:
        """A public row's columns, and the ancestors' of the same name. Places come first."""
        table = self._related.joiner.lookups[key.table].drop(self._layout.tables[key.table].key)
        public = tuple(row_of(name) for name in self._layout.public)
        pairs = [
            (f"{key.table}.{own.name}", other.name)
            for own in table
            for other in parents
            if own.dtype == other.dtype and own.n_unique() > 1
            if own.name.rpartition(".")[2] == other.name.rpartition(".")[2]
        ]
        places = [pair for pair in pairs if pair[0].endswith(public)]
        return places or pairs

    def _must_agree(self, name: str, key: ForeignKey) -> list[tuple[str, str]]:
        """The columns of a public key that the row has from an ancestor."""
        found = {}
        for own, public in zip(key.columns, self._layout.tables[key.table].key, strict=True):
            if source := self._layout.source_of(name, own):
                found[public] = ".".join(source)
        return list(found.items())

    def _pointer(
        self, key: ForeignKey, agreements: Sequence[tuple[str, str]], first: str | None = None
    ) -> Pointer:
        table = self._related.joiner.lookups[key.table]
        coarse = sorted(
            (each for each in table if 1 < each.n_unique() <= _FEW_VALUES), key=pl.Series.n_unique
        )
        names = [
            *(own for own, _ in agreements),
            *filter(None, [first]),
            *(each.name for each in coarse[:3]),
        ]
        names += [
            each.name
            for each in table
            if is_ordered(each) and each.name not in self._layout.tables[key.table].key
        ][:1]
        order = pl.arg_sort_by(
            list(dict.fromkeys([*names, *self._layout.tables[key.table].key])), nulls_last=True
        )
        return Pointer(
            table.select(order).to_series().to_numpy().astype(np.int64), tuple(agreements)
        )

    def _public_rows(self, name: str, pointer: Pointer) -> PublicRows:
        table, key = self._related.joiner.lookups[name], self._layout.tables[name].key
        table = table if key[1:] else table.drop(key)
        agreed = {own for own, _ in pointer.agreements}
        varying = [
            each
            for each in table
            if each.name not in agreed and each.n_unique() > 1
            if is_ordered(each) or each.n_unique() <= max(_FEW_VALUES, len(each) / 4)
        ]
        ranked = [each.gather(pointer.rows).alias(f"{name}.{each.name}") for each in varying]
        return PublicRows(pointer.rows.size, ranked[:_MOST_ATTRIBUTES], pointer.span(row_of(name)))


def _view(
    joiner: Joiner,
    name: str,
    pointers: Mapping[str, Pointer],
    columns: list[str] | None,
    order: list[pl.Expr],
    frames: Mapping[str, pl.DataFrame],
) -> pl.DataFrame:
    flat = joiner.with_siblings(name, frames)
    for other, pointer in pointers.items():
        flat = pointer.with_span(row_of(other), joiner.lookups[other], flat)
        places, keys = (
            flat[row_of(other)],
            joiner.lookups[other].select(joiner.layout.tables[other].key),
        )
        flat = flat.with_columns(*qualified(other, keys.gather(places)), pointer.ranks(places))
    if PARENT not in flat.columns:
        return flat.select(*columns or (), UNIT)
    return in_sequence(flat if columns is None else flat.select(*columns, UNIT, PARENT), order)


def _successions(column: str, options: Sequence[Pointer], rows: Sequences) -> list[float]:
    """For each order, the units whose rows go on to the next rank, in proportion."""
    weights = ~rows.is_first / np.maximum(np.bincount(rows.units, ~rows.is_first), 1)[rows.units]
    steps = (each.ranks(rows.frame[column]).diff().eq(1).fill_null(False) for each in options)
    return [float(weights @ each.to_numpy()) for each in steps]
