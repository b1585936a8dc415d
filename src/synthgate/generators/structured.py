"""A generator of remainders, with the relations that turn its rows into whole ones."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import polars as pl

from synthgate.codec.cells import Codes
from synthgate.codec.table import Codec, draw_until, impossible_condition
from synthgate.data.types import ColumnType, Floats, Mask, Types
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.discovery.structure.discover import Structure, discover_structure
from synthgate.discovery.structure.listing import all_findings
from synthgate.discovery.structure.relation import Finding, Relation, StoredRelation
from synthgate.errors import InputError
from synthgate.expressions.regions import Regions, contains, intersection
from synthgate.expressions.syntax import Node, columns_of
from synthgate.expressions.typecheck import parse_condition
from synthgate.generators.interface import Generator, NamedGenerator, Task
from synthgate.spec.sections import ColumnName

_PROBES = 20_000
"""Rows that estimate the chance of a condition on a rewritten column. A round number."""
_ROW = "\0row"


@dataclass(frozen=True, kw_only=True)
class StructuredGenerator(Generator):
    name: ClassVar[str] = "structured"

    codec: Codec = field(default_factory=lambda: Codec({}, {}))
    inner: NamedGenerator
    relations: tuple[StoredRelation, ...]
    """In drawing order."""
    types: Mapping[ColumnName, ColumnType]

    def __post_init__(self) -> None:
        # A few rows show whether the relations fit the columns and each other.
        rng = np.random.default_rng(0)
        whole_rows(self.inner.draw(8, rng), self.relations, self.types, rng).select(self.columns)

    @classmethod
    def from_cells(cls, cells: DiscoveredCells, task: Task) -> Self:
        raise TypeError("`fit_with_structure` puts it around another generator")

    @property
    def method(self) -> str:
        return self.inner.method

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.types)

    @property
    def draws_in_halves(self) -> bool:
        return True

    def findings(self) -> list[Finding]:
        return all_findings(self.relations, self.types, self.inner.findings())

    def measured(self) -> Mapping[str, tuple[Callable[[pl.Series], Codes], Floats]]:
        rewritten = _outputs(self.relations)
        return {name: each for name, each in self.inner.measured().items() if name not in rewritten}

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        around = self._enclosing(within or {})
        return draw_until(rows, within or {}, partial(self._attempt, rng, around, within or {}))

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        around = self._enclosing(within)
        chance = self.inner.probability(around, rng) if around else 1.0
        if not chance or _outputs(self.relations).isdisjoint(within):
            return chance
        met = self._attempt(rng, around, within, _PROBES).height
        # A condition that no probe meets may still be possible; `draw` tries far more rows.
        return chance * max(met, 0.5) / _PROBES

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        return [replace(self, inner=inner) for inner in self.inner.replicates(count, rng)]

    def _attempt(
        self, rng: np.random.Generator, around: Regions, within: Regions, count: int
    ) -> pl.DataFrame:
        try:
            drawn = self.inner.draw(count, rng, around or None)
        except InputError as error:
            # The inner generator would name its own columns, and not those of the condition.
            raise impossible_condition(within) from error
        frame = whole_rows(drawn, self.relations, self.types, rng).select(self.columns)
        return frame.filter(contains(within, frame)) if within else frame

    def _enclosing(self, within: Regions) -> Regions:
        """Regions of the inner generator's columns that hold all rows that end up `within`."""
        regions = dict(within)
        for relation in reversed(self.relations):
            own = {name: regions.pop(name) for name in relation.outputs if name in regions}
            for name, region in relation.enclosing(own, self.types).items() if own else ():
                regions[name] = intersection(regions[name], region) if name in regions else region
        return regions


def fit_with_structure(
    fit: Callable[[DiscoveredCells, Task], Generator],
    cells: DiscoveredCells,
    task: Task,
    fixed: Collection[str] = (),
    declared: Mapping[str, Node] | None = None,
) -> Generator:
    """Find the relations between the columns, and `fit` a generator to what they leave."""
    structure = discover_structure(
        cells, task.curator, task.spec.structure, fixed, declared or {}, task.rng
    )
    if not structure.relations:
        return fit(cells, task)
    inner = fit(structure.cells, _task_of_remainders(task, structure))
    rewritten = _outputs(structure.relations)
    pooled = {name: share for name, share in cells.pooled.items() if name in rewritten}
    # A value that the noise hid in an input is missing from what is made of it too.
    hidden = dict(cells.hidden)
    for each in structure.relations:
        for name in each.outputs:
            if share := max(hidden.get(other, 0) for other in (name, *each.inputs)):
                hidden[name] = share
    return StructuredGenerator(
        inner=inner,
        relations=structure.relations,
        types=task.types,
        objective=inner.objective,
        pooled={name: each for name, each in inner.pooled.items() if name not in rewritten}
        | pooled,
        hidden=hidden,
    )


def _task_of_remainders(task: Task, structure: Structure) -> Task:
    relations, broken = structure.relations, task.broken
    replaced = _outputs([each for each in relations if not each.is_repair])
    checks = [node for node in task.checks if replaced.isdisjoint(columns_of(node))]
    for each in relations:
        if replaced.isdisjoint(each.inputs):
            texts = each.implied(task.types)
            checks += [parse_condition(text, structure.table.types) for text in texts]

    def broken_once_whole(frame: pl.DataFrame) -> Mask:
        assert broken is not None
        rows = whole_rows(frame.with_row_index(_ROW), relations, task.types, task.rng)
        marks = np.ones(frame.height, bool)
        marks[rows[_ROW].to_numpy()] = broken(rows)
        return marks

    return replace(
        task,
        table=structure.table,
        broken=broken and broken_once_whole,
        checks=tuple(dict.fromkeys(checks)),
    )


def whole_rows(
    frame: pl.DataFrame, relations: Sequence[Relation], types: Types, rng: np.random.Generator
) -> pl.DataFrame:
    """Rows of remainders as rows of the table's own columns, less any that cannot be completed."""
    for relation in relations:
        frame = relation.backward(frame, types, rng)
    return frame


def _outputs(relations: Sequence[Relation]) -> set[str]:
    return {name for each in relations for name in each.outputs}
