"""The tables around a model's root: what decides their rows, and drawing them."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from synthgate.analyses.views import Views
from synthgate.column_names import safe_name
from synthgate.data.dataset import UNIT, links_in
from synthgate.data.joining import FlatRows, Joiner, aliases_of, row_of, rows_of, with_aliases
from synthgate.data.layout import Layout
from synthgate.data.schema import Column, Placeholder, Table
from synthgate.data.source import InMemoryPartition, Origin, Source
from synthgate.data.types import ColumnType, Indices, Mask, Types, type_of
from synthgate.discovery.structure.relation import Finding
from synthgate.errors import InputError, suggestion
from synthgate.expressions.evaluation import any_of, is_false, is_true
from synthgate.expressions.syntax import parse, quoted
from synthgate.expressions.typecheck import parse_condition
from synthgate.generators.linked.children import ChildGenerator
from synthgate.limits import MAX_ROWS_PER_UNIT
from synthgate.model.public import Pointer, PublicTable
from synthgate.privacy.linking import linked
from synthgate.privacy.units import Coins
from synthgate.reweighting.people import Flats
from synthgate.sampling.placeholders import FreshColumns
from synthgate.sampling.recipe import Recipe
from synthgate.sampling.sampler import Sampler, Shares, as_written
from synthgate.spec.sections import ColumnName
from synthgate.spec.tables import TableName

Tables = dict[str, pl.DataFrame]

# Round numbers, not tuned.
_BATCH_ROWS, _FRUITLESS_ROWS, _FEWEST_TO_PICK_FROM = 300_000, 300_000, 1_000


@dataclass(frozen=True, eq=False)
class PrivateTable:
    types: Mapping[ColumnName, ColumnType]
    """Of the columns that go out, keys included."""
    origin: Origin
    pointers: Mapping[TableName, Pointer] = field(default_factory=dict)
    checks: tuple[str, ...] = ()
    """Rules on its flat rows. Those on the root's own columns are the model's."""
    placeholders: Mapping[ColumnName, Placeholder] = field(default_factory=dict)
    generator: ChildGenerator | None = None
    """The root has none: its rows, placeholders included, are the model's."""
    unique: tuple[tuple[ColumnName, ...], ...] = ()
    """Columns that tell one parent's rows apart."""
    unparented: Annotated[float, Field(ge=0, le=MAX_ROWS_PER_UNIT)] = 0.0
    """The rows whose parent is null, for each row of the next ancestor named, or of the root."""
    prefixes: Mapping[ColumnName, int] = field(default_factory=dict)
    not_modelled: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Related:
    layout: Layout
    tables: Mapping[TableName, PrivateTable]
    public: Mapping[TableName, PublicTable]
    rows_each: Annotated[float, Field(ge=1)] = 1.0
    """In all tables, for each row of the root."""

    @cached_property
    def joiner(self) -> Joiner:
        return Joiner(self.layout, {name: each.frame for name, each in self.public.items()})

    @property
    def outputs(self) -> dict[str, PrivateTable | PublicTable]:
        return {name: self.table(name) for name in self.layout.tables}

    def table(self, name: str) -> PrivateTable | PublicTable:
        return self.tables.get(name) or self.public[name]

    @property
    def generators(self) -> dict[str, ChildGenerator]:
        return {name: each.generator for name, each in self.tables.items() if each.generator}

    @cached_property
    def views(self) -> Views:
        own = {}
        for name, table in self.tables.items():
            names = (n for n in table.types if n not in self.layout.tables[name].linking)
            own[name] = Table({n: Column(table.types[n]) for n in names})
        return Views(own, self.joiner)

    def by_person(self, tables: Tables) -> Tables:
        """Drawn tables, with the hidden columns that say whose each row is."""
        frames = {name: each.frame for name, each in self.public.items()} | tables
        sources = {
            name: Source(self.table(name).types, (InMemoryPartition(frame),))
            for name, frame in frames.items()
        }
        found = linked(self.layout, sources, Coins.seeded(0)).private.sources
        return {name: found[name].collect() for name in tables}

    def flats(self, people: Tables) -> Flats:
        """What analyses read of the tables that `by_person` gave."""
        views = self.views
        own = {n: each.select(*views.own[n].columns, *links_in(each)) for n, each in people.items()}
        return {
            name: (views.frame(name, table.columns, own), table.types)
            for name, table in views.tables.items()
        }


def named_findings(
    name: str, findings: Iterable[Finding], own: Iterable[str], others: Iterable[str] = ()
) -> list[Finding]:
    """Those about a table's `own` columns and these of other tables, with the table's name."""
    shown = {column: column for column in others} | {column: f"{name}.{column}" for column in own}
    return [
        Finding(f"{name}: {each.rule}", tuple(shown[n] for n in each.columns), each.share, False)
        for each in findings
        if {*each.columns} <= {*shown}
    ]


def meets(
    layout: Layout, name: str, flat: pl.DataFrame, types: Types, text: str, *, is_rule: bool = False
) -> Mask:
    """The flat rows of a table that meet a condition. A rule is also met where it is unknown."""
    frame = with_aliases(name, flat, layout.tables)
    known = {each.name: type_of(each.dtype) for each in frame} | {
        n: t for n, t in types.items() if n in frame.columns
    }
    node = parse_condition(text, known)
    return ~is_false(node, frame, known) if is_rule else is_true(node, frame, known)


class Drawing:
    """Rows of related tables, batch after batch. No key is used twice."""

    def __init__(self, related: Related, rng: np.random.Generator) -> None:
        self._related, self._layout, self._rng = related, related.layout, rng
        self._fresh = {
            n: FreshColumns(t.placeholders, t.types, rng) for n, t in related.tables.items()
        }

    def root(self, frame: pl.DataFrame) -> FlatRows:
        """The model's rows with what they look up, less any that break a rule."""
        name = self._layout.root
        flat = self._flat(name, frame, pl.DataFrame(height=frame.height))
        return flat.filter(~self._breaks(name, flat))

    def descendants(self, root: FlatRows, where: tuple[str, str] | None = None) -> Tables:
        """Every private table. `where` is one of them, and a condition that its rows meet."""
        flats, tables = {self._layout.root: root}, self._related.tables
        whole: dict[str, FlatRows] = {}
        for name in self._layout.private[1:]:
            siblings = {other: whole[other] for other in self._layout.siblings_before(name)}
            whole[name] = flats[name] = flat = self.children(name, flats | siblings)[0]
            if where and where[0] == name:
                flats[name] = flat.filter(
                    meets(self._layout, name, flat.frame, tables[name].types, where[1])
                )
        return {name: flat.own.select(list(tables[name].types)) for name, flat in flats.items()}

    def parents(self, name: str, flats: Mapping[str, FlatRows]) -> tuple[pl.DataFrame, Indices]:
        """What a table's rows are drawn given, and how many for each. The last may be no one."""
        links, table = self._layout.tables[name], self._related.tables[name]
        assert links.parent is not None
        flat = flats[links.parent.table]
        parents = flat.as_parents(links.parent.table)
        for other in self._layout.siblings_before(name):
            parents = parents.hstack(self._first_rows(other, flats[other].own, flat.own))
        most = 1 if () in table.unique else MAX_ROWS_PER_UNIT
        counts = flat.own[rows_of(name)].fill_null(0).clip(0, most).to_numpy().astype(np.intp)
        if table.unparented:
            owner = links.ancestors[0].table if links.ancestors else self._layout.root
            keys = [
                f"{k.table}.{n}" for k in links.ancestors for n in self._layout.tables[k.table].key
            ]
            owners = flats[owner].as_parents(owner)
            places = np.repeat(
                np.arange(owners.height), self._rng.poisson(table.unparented, owners.height)
            )
            absent = parents.clear(places.size).with_columns(owners[n].gather(places) for n in keys)
            parents, counts = pl.concat([parents, absent]), np.append(counts, np.ones_like(places))
        for public, pointer in table.pointers.items():
            if span := pointer.span(row_of(public)):
                parents = pointer.with_span(
                    row_of(public), self._related.joiner.lookups[public], parents
                )
                counts = counts * (parents[span[0]] <= parents[span[1]]).to_numpy()
        return parents, counts

    def children(self, name: str, flats: Mapping[str, FlatRows]) -> tuple[FlatRows, Indices]:
        """With the place of each one's parent."""
        table, (parents, counts) = self._related.tables[name], self.parents(name, flats)
        assert table.generator is not None
        broken = partial(self._broken, name, parents) if table.checks or any(table.unique) else None
        frame, places = table.generator.draw(parents, counts, self._rng, broken)
        frame = pl.DataFrame(height=places.size).hstack(as_written(frame, table.types, self._rng))
        frame = self._fresh[name].added(frame, table.placeholders)
        # What only this table was drawn given, such as a sibling, is not handed down.
        ancestors = [n for n in parents.columns if n.partition(".")[0] in self._layout.tables]
        return self._flat(name, frame, parents.select(ancestors)[places]), places

    def _first_rows(self, name: str, rows: pl.DataFrame, parents: pl.DataFrame) -> pl.DataFrame:
        key = self._layout.tables[name].parent
        assert key is not None
        names = zip(self._layout.tables[key.table].key, key.columns, strict=True)
        references = pl.DataFrame([parents[theirs].alias(own) for theirs, own in names])
        shuffled = rows[self._rng.permutation(rows.height)]
        return self._related.joiner.first_rows(name, shuffled, references)

    def _flat(self, name: str, frame: pl.DataFrame, above: pl.DataFrame) -> FlatRows:
        table, inherited = self._related.tables[name], dict[str, pl.Series]()
        for key in self._layout.tables[name].private_keys:
            for own, theirs in zip(key.columns, self._layout.tables[key.table].key, strict=True):
                values = above[f"{key.table}.{theirs}"].alias(own)
                inherited[own] = inherited[own].fill_null(values) if own in inherited else values
        places = (each.places(frame[row_of(public)]) for public, each in table.pointers.items())
        frame = pl.DataFrame([*frame, *inherited.values()]).with_columns(places)
        return FlatRows(self._related.joiner.with_lookups(name, frame), above)

    def _breaks(self, name: str, flat: FlatRows) -> Mask:
        table = self._related.tables[name]
        masks = (
            ~meets(self._layout, name, flat.frame, table.types, text, is_rule=True)
            for text in table.checks
        )
        return any_of(masks, flat.own.height)

    def _broken(
        self, name: str, parents: pl.DataFrame, frame: pl.DataFrame, places: Indices
    ) -> Mask:
        table = self._related.tables[name]
        flat = self._flat(name, frame, parents[places])
        masks = [self._breaks(name, flat)]
        for columns in (
            each for each in table.unique if table.placeholders.keys().isdisjoint(each)
        ):
            keys = pl.DataFrame([pl.Series("\0parent", places), *flat.own.select(columns)])
            masks.append(~keys.to_struct().is_first_distinct().to_numpy())
            masks += [keys[name].is_null().to_numpy() for name in columns]
        return any_of(masks, frame.height)


def table_for(text: str, names: Mapping[str, Collection[str]]) -> str:
    """The first of these tables under whose names an expression can be read."""
    for table, known in names.items():
        with suppress(InputError):
            parse(text, known)
            return table
    parse(text, {name for known in names.values() for name in known})
    raise InputError(
        f"Cannot use {quoted(text)}: its columns are not all in one table and its ancestors."
    )


def related_batches(
    related: Related,
    recipe: Recipe,
    rows: int | None,
    rng: np.random.Generator,
    where: str | None = None,
    shares: Shares | None = None,
) -> Iterator[Tables]:
    """Whole people, with `rows` rows of the root in all.

    A condition on the root picks people. One on another table picks its rows, and the people who
    have one. Neither is steered to the analyses, whose answers are those of everyone.
    """
    root, drawing = related.layout.root, Drawing(related, rng)
    found = _condition(related, recipe, where)
    if shares and found:
        raise InputError(
            f"With target shares, a condition may name only the own columns of {root}, and without "
            "the table's name."
        )
    shares = _root_shares(related, recipe, shares)
    sampler = Sampler(recipe, rng, rows, where if found is None else None, shares)
    size = max(round(_BATCH_ROWS / related.rows_each), 1)
    calibration = None if where or shares else recipe.people_calibration
    is_picking = bool(calibration or (found and found[0] != root))

    def pick(people: Tables) -> pl.Series:
        if calibration:
            return calibration.kept(related.flats(people), rng)
        return people[found[0] if found else root][UNIT].unique(maintain_order=True)

    def batches() -> Iterator[Tables]:
        left, tried, kept = math.inf if rows is None else rows, 0, 0
        while left or not tried:
            count = int(min(size, left * (tried + 1) / (kept + 1)))
            if is_picking and left:
                count = min(max(count, _FEWEST_TO_PICK_FROM), size)
            people = drawing.root(sampler.take(count).frame)
            if found and found[0] == root:
                types = related.tables[root].types
                people = people.filter(meets(related.layout, root, people.frame, types, found[1]))
            if is_picking:
                tables = _picked(related, drawing.descendants(people, found), pick, left)
            else:
                tables = drawing.descendants(people.filter(np.arange(people.own.height) < left))
            tried, kept = tried + max(count, 1), kept + tables[root].height
            if left and not kept and tried > (size if found and is_picking else _FRUITLESS_ROWS):
                raise InputError(
                    f"None of {tried:,} rows of {root} met the condition and the rules; check them "
                    "against the real rows."
                )
            left -= tables[root].height
            yield tables

    return batches()


def _picked(
    related: Related, tables: Tables, pick: Callable[[Tables], pl.Series], most: float
) -> Tables:
    """The people whose numbers `pick` gives, with at most so many rows of the root."""
    people, root = related.by_person(tables), related.layout.root
    if people[root].is_empty():
        return tables
    kept = pick(people)
    # A row that has no owner is a person too, but none of the root's.
    kept = kept.filter(kept.is_in(people[root][UNIT].implode()).cum_sum() <= most)
    return {
        name: frame.filter(frame[UNIT].is_in(kept.implode())).select(tables[name].columns)
        for name, frame in people.items()
    }


def _root_shares(related: Related, recipe: Recipe, shares: Shares | None) -> Shares | None:
    if not isinstance(shares, Mapping):
        return shares
    root = related.layout.root
    own = {str(name).removeprefix(f"{root}."): levels for name, levels in shares.items()}
    for name in own:
        if safe_name(name) not in recipe.types:
            raise InputError(
                f"Target shares choose people, so they need a column of {root} that is no "
                f"reference, unlike {name!r}.{suggestion(name, recipe.types)}"
            )
    return own


def _condition(related: Related, recipe: Recipe, where: str | None) -> tuple[str, str] | None:
    """The table that it is about, and the condition. None if the root's sampler can meet it."""
    if not isinstance(where, str):
        return None
    rng = np.random.default_rng(0)
    drawing, layout = Drawing(related, rng), related.layout
    flats = {layout.root: drawing.root(Sampler(recipe, rng, 0).take(0).frame)}
    for name in layout.private[1:]:
        flats[name] = drawing.children(name, flats)[0]
    names = {name: aliases_of(name, f.frame.columns, layout.tables) for name, f in flats.items()}
    table = table_for(where, {"": recipe.types, **names})
    if table:  # which refuses a condition of the wrong types before any row is drawn
        meets(layout, table, flats[table].frame, related.tables[table].types, where)
    return (table, where) if table else None
