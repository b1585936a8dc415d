"""One discovery of a table's structure, whichever generator follows."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.schema import Table
from synthgate.data.types import Types
from synthgate.discovery.cells.discover import discover_new_cells
from synthgate.discovery.cells.exact.sample import OpenSample
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.discovery.structure.categories.calendar import find_calendar_numbers
from synthgate.discovery.structure.categories.grouping import group_keys
from synthgate.discovery.structure.categories.lookup_search import find_lookups
from synthgate.discovery.structure.categories.one_hot import find_one_hot_sets
from synthgate.discovery.structure.categories.placement import find_placements
from synthgate.discovery.structure.numbers.equation import Equation
from synthgate.discovery.structure.numbers.equation_search import derive_declared, find_equations
from synthgate.discovery.structure.numbers.order_search import find_orders, keep_declared_orders
from synthgate.discovery.structure.numbers.regression import find_sums
from synthgate.discovery.structure.relation import Relation, in_drawing_order
from synthgate.discovery.structure.search import StructureSearch
from synthgate.expressions.syntax import Node
from synthgate.privacy.curator import Curator
from synthgate.spec.sections import StructureSpec

logger = logging.getLogger(__name__)

_EXACT = 0.9
_SEARCHES = (
    find_calendar_numbers,
    find_equations,
    find_lookups,
    find_one_hot_sets,
    find_sums,
    find_placements,
)
"""In order: a column goes to the first that can explain it."""


@dataclass(frozen=True)
class Given:
    """Numbers of other tables, which the sample has too and an equation may read."""

    rows: pl.DataFrame
    """Public ones, with their distribution."""
    if_exact: Collection[str]
    """Fixed columns that an equation may still rewrite, if nearly all rows keep it."""
    constant: Collection[str]
    """These may follow only from each other and from the given ones."""

    def allows(self, relation: Relation) -> bool:
        if relation.column not in self.if_exact:
            return True
        varying = {*relation.inputs} - {*self.constant, *self.rows.columns}
        is_exact = isinstance(relation, Equation) and relation.share > _EXACT
        return is_exact and not (varying and relation.column in self.constant)


@dataclass(frozen=True)
class Structure:
    relations: tuple[Relation, ...]
    """In drawing order."""
    table: Table
    """What the relations leave for a generator to learn."""
    cells: DiscoveredCells
    """Of that table."""

    def forward(self, frame: pl.DataFrame, types: Types) -> pl.DataFrame:
        """Real rows of these types, with the remainders in their columns' places."""
        return _forward([each for each in self.relations if each.remainder()], types, frame)


def discover_structure(
    cells: DiscoveredCells,
    curator: Curator,
    settings: StructureSpec,
    fixed: Collection[str],
    declared: Mapping[str, Node],
    rng: np.random.Generator,
    given: Given | None = None,
    *,
    groups_keys: bool = True,
) -> Structure:
    """The relations among the curator's columns. None of them rewrites a `fixed` one.

    Those among the `declared` checks are taken on trust.
    """
    coded = {name for name, each in curator.table.types.items() if each.codes or each.code_of}
    search = StructureSearch(cells, curator, settings, {*fixed, *coded}, rng)
    wide = search.widened(given.rows, search.fixed - {*given.if_exact} | coded) if given else search
    derive_declared(wide, declared)
    if is_on := settings.find and len(wide.types) > 1:
        logger.info("Discovering relations between columns")
        for find in _SEARCHES:
            find(wide if find in (find_equations, find_sums) else search)
            search.relations[:] = filter(given.allows if given else None, search.relations)
        if groups_keys:
            group_keys(search)
    # An order leaves its column to the generator, so it must not keep a better relation from it.
    keep_declared_orders(search, declared)
    if is_on:
        find_orders(search)
    relations = in_drawing_order(search.relations)
    return _with_remainders(cells, curator.table, wide.types, relations, rng)


def _with_remainders(
    cells: DiscoveredCells,
    table: Table,
    types: Types,
    relations: list[Relation],
    rng: np.random.Generator,
) -> Structure:
    remainders = {each.column: left for each in relations if (left := each.remainder())}
    codec, noisy, sample, new = cells.codec, dict(cells.noisy), cells.sample, None
    if remainders:
        forward = partial(_forward, [r for r in relations if r.column in remainders], types)
        new = discover_new_cells(cells, Table(remainders), forward, rng)
        # A relation whose remainder the noise hides is given up.
        lost = remainders.keys() - new.codec.columns
        relations = [each for each in relations if each.column not in lost]
        remainders = {name: remainders[name] for name in new.codec.columns}
    rewritten = {name for each in relations if not each.is_repair for name in each.outputs}
    kept = {name: each for name, each in table.columns.items() if name not in rewritten}
    codec = codec.select(kept)
    noisy = {part: each for part, each in noisy.items() if part.column in kept}
    if new:
        codec, noisy = codec.joined(new.codec.select(remainders)), {**noisy, **new.noisy}
        if isinstance(sample, OpenSample):
            sample = replace(sample, frame=sample.frame.with_columns(new.open.frame))
        else:
            forward = partial(_forward, [r for r in relations if r.column in remainders], types)
            sample = sample.mapped(forward)
    cells = replace(cells, codec=codec, noisy=noisy, sample=sample)
    return Structure(tuple(relations), replace(table, columns=kept | remainders), cells)


def _forward(relations: Sequence[Relation], types: Types, frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(each.forward(frame, types).alias(each.column) for each in relations)
