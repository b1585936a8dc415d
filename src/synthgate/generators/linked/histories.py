"""One table with several rows a person: the person is drawn first, and then their rows."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, ClassVar, Self

import numpy as np
import polars as pl
from pydantic import Field

from synthgate.codec.table import Codec, draw_until
from synthgate.data.dataset import PARENT, UNIT
from synthgate.data.joining import in_sequence, order_of
from synthgate.data.schema import Table
from synthgate.data.sequences import Sequences
from synthgate.data.types import ColumnType, Indices
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.discovery.sequences.course import Course
from synthgate.discovery.sequences.questions import Questions
from synthgate.discovery.sequences.searches import constant_columns
from synthgate.discovery.structure.relation import Finding
from synthgate.expressions.regions import Regions, contains
from synthgate.expressions.syntax import Node, columns_of
from synthgate.generators.interface import Generator, NamedGenerator, Task
from synthgate.generators.linked.children import ChildGenerator
from synthgate.generators.linked.fitting import ChildTask, fit_children
from synthgate.generators.linked.pilot import PILOT_UNITS, Pilot, count_column
from synthgate.limits import MAX_ROWS_PER_UNIT
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.privacy.units import limited
from synthgate.spec.sections import ColumnName

logger = logging.getLogger(__name__)

ROWS = "rows of a unit"
# Round numbers, not tuned.
_SPARE, _PROBES, _ROWS_TO_COMPARE = 64, 20_000, 10


@dataclass(frozen=True, kw_only=True)
class HistoryGenerator(Generator):
    name: ClassVar[str] = "histories"
    keeps_histories: ClassVar[bool] = True

    codec: Codec = field(default_factory=lambda: Codec({}, {}))
    people: NamedGenerator
    """Of the columns that a person's rows share, and of the number of those rows."""
    children: ChildGenerator
    types: Mapping[ColumnName, ColumnType]
    order: ColumnName | None
    shared: tuple[ColumnName, ...]
    """The columns, placeholders included, that are the same in all of a person's rows."""
    rows_each: Annotated[float, Field(ge=1, le=MAX_ROWS_PER_UNIT)]
    """On average."""
    multiple: Annotated[int, Field(ge=1)]
    """The number of a person's rows is always a multiple of this."""

    @classmethod
    def from_cells(cls, cells: DiscoveredCells, task: Task) -> Self:
        raise TypeError("`fit` makes it from two other generators")

    @classmethod
    def fit(
        cls,
        task: Task,
        everyone: Curator,
        checks: Mapping[str, Node],
        fit_people: Callable[[Task], Generator],
    ) -> Self:
        """`everyone` has all the rows and columns. With noise, `task.rows` counts the people."""
        table, spec, rng, order = task.table, task.spec, task.rng, task.spec.privacy.order
        people = task.rows if everyone.is_private else float(everyone.limited(1).count(0).values)
        view = everyone.reshaped(partial(as_sequences, order_of(everyone.table, order))).cached()
        shared = _shared_columns(view, people, task)
        constant = [name for name in table.columns if name in shared]
        own = Table({**table.select(constant).columns, ROWS: count_column()})
        weight = (len(table.columns) - len(constant)) * (SHARES.ordered_column if order else 1)
        share = len(own.columns) / (len(own.columns) + weight)
        first_rows = view.reshaped(partial(_first_rows, constant), own).limited(1).sharing(share)
        nodes = tuple(node for node in task.checks if {*columns_of(node)} <= {*constant})
        root = fit_people(Task(first_rows, own, people, spec, rng, checks=nodes))
        parents, counts = _people(root, PILOT_UNITS, rng)
        pilot = Pilot(parents, counts, np.arange(counts.size), people / counts.size)
        rest = table.select(name for name in table.columns if name not in constant)
        within = {
            text: node for text, node in checks.items() if {*columns_of(node)} <= {*rest.columns}
        }
        logger.info("Fitting the rows of each %s", spec.privacy.unit)
        children, loss = fit_children(
            ChildTask(view, rest, pilot, spec.structure, rng, order, within, may_be_constant=False)
        )
        return cls(
            objective=replace(root.objective, D=root.objective.D + loss),
            pooled={**root.pooled, **children.pooled},
            hidden={n: each for n, each in {**root.hidden, **children.hidden}.items() if n != ROWS},
            people=root,
            children=children,
            types=table.types,
            order=order,
            shared=tuple(shared),
            rows_each=float(counts.mean()),
            multiple=int(np.gcd.reduce(counts)),
        )

    @property
    def method(self) -> str:
        return self.people.method

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.types)

    def rows_of(self, people: float) -> int:
        """About how many rows so many people have, and no number that would cut one short."""
        return max(round(people * self.rows_each / self.multiple), 1) * self.multiple

    def findings(self) -> list[Finding]:
        constant = [
            f for name in self.types if name in self.shared for f in Course(True).findings(name)
        ]
        found = (*self.people.findings(), *self.children.findings())
        return constant + [each for each in found if ROWS not in each.columns]

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        """Whole people, with UNIT: `rows` rows if their numbers allow, or else a few more.

        Under a condition, those of their rows that meet it.
        """
        if not within:
            return self._attempt(rng, {}, rows)
        return draw_until(rows, within, partial(self._attempt, rng, within))

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        own = {name: region for name, region in within.items() if name in self.shared}
        chance = self.people.probability(own, rng) if own else 1.0
        if not chance:
            return chance
        rows_each = _people(self.people, _PROBES // 10, rng, own)[1].mean()
        met = max(self._attempt(rng, within, _PROBES).height, 0.5) / _PROBES
        return min(chance * rows_each / self.rows_each * met, 1.0)

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        return [
            replace(self, people=people, children=self.children.replicate(rng))
            for people in self.people.replicates(count, rng)
        ]

    def _attempt(self, rng: np.random.Generator, within: Regions, rows: int) -> pl.DataFrame:
        own = {name: region for name, region in within.items() if name in self.shared}
        wanted = math.ceil(1.1 * rows / self.rows_each) + _SPARE
        parents, counts = _people(self.people, wanted, rng, own)
        frame, places = self.children.draw(parents, counts * _filling(counts, rows), rng)
        units = pl.Series(UNIT, rng.integers(2**64, size=counts.size, dtype=np.uint64))
        shared = (each.gather(places) for each in (*parents, units))
        frame = pl.DataFrame([*frame, *shared]).select(*self.types, UNIT)
        return frame.filter(contains(within, frame)) if within else frame


def as_sequences(order: list[pl.Expr], frame: pl.DataFrame) -> pl.DataFrame:
    """The rows of a table in which each unit is its own rows' parent."""
    return in_sequence(frame.with_columns(pl.col(UNIT).alias(PARENT)), order)


def _shared_columns(view: Curator, people: float, task: Task) -> list[str]:
    table, spec = view.table, task.spec
    off = (name for name in table.columns if not spec.structure.finds_course(name))
    names = [name for name in table.columns if name not in (table.unit, spec.privacy.order, *off)]
    few = view.reshaped(partial(limited, max_rows=_ROWS_TO_COMPARE))
    questions = Questions.about(few, people, people * _ROWS_TO_COMPARE / 2)
    unit = [table.unit] if table.unit in table.columns else []
    return [*filter(None, unit), *constant_columns(questions, names)]


def _first_rows(names: list[str], frame: pl.DataFrame) -> pl.DataFrame:
    rows = Sequences(frame)
    return frame.select(*names, UNIT)[rows.starts].with_columns(
        pl.Series(ROWS, rows.counts, pl.Int64)
    )


def _people(
    generator: Generator, count: int, rng: np.random.Generator, within: Regions | None = None
) -> tuple[pl.DataFrame, Indices]:
    frame = generator.draw(count, rng, within or None)
    counts = frame[ROWS].fill_null(1).clip(1, MAX_ROWS_PER_UNIT).to_numpy().astype(np.intp)
    return frame.drop(ROWS), counts


def _filling(counts: Indices, rows: int) -> Indices:
    """Marks the first people, and then some whose rows make up the rest exactly if any do."""
    is_taken = counts.cumsum() <= rows
    left, least = rows - int(counts[is_taken].sum()), int(counts.min())
    for place in np.flatnonzero(~is_taken)[: 4 * _SPARE].tolist():
        if (after := left - int(counts[place])) == 0 or after >= least:
            is_taken[place], left = True, after
    if left > 0:
        is_taken[np.flatnonzero(~is_taken)[:1]] = True
    return is_taken.astype(np.intp)
