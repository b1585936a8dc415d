"""A generator of the rows that belong to given parents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field, PlainSerializer

from synthgate.codec.stored import dump_fields
from synthgate.data.types import ColumnType, Indices, Mask
from synthgate.discovery.cells.findings import findings_of
from synthgate.discovery.structure.listing import all_findings
from synthgate.discovery.structure.numbers.order import Order
from synthgate.discovery.structure.relation import Finding, Relation, StoredRelation
from synthgate.expressions.syntax import name_text
from synthgate.generators.linked.factors import Factors
from synthgate.generators.linked.network import SequenceNetwork
from synthgate.generators.linked.variables import Steps
from synthgate.generators.linked.walk import Walk
from synthgate.spec.sections import ColumnName
from synthgate.threads import one_blas_thread, second_thread

Broken = Callable[[pl.DataFrame, Indices], Mask]
"""From rows and the places of their parents, the rows that may not be kept."""

_PARENT, _ROW = "\0parent", "\0row"
_ROWS_TO_SHARE = 100_000
_REDRAWS = 5
"""A round number. After so many, the rows that still break a rule are left out."""


@dataclass(frozen=True, eq=False)
class ChildGenerator:
    types: Mapping[ColumnName, ColumnType]
    steps: Steps
    conditionals: Annotated[
        Factors | SequenceNetwork, Field(discriminator="kind"), PlainSerializer(dump_fields)
    ]
    relations: tuple[StoredRelation, ...] = ()
    """Within a row, in drawing order."""
    copies: Mapping[ColumnName, ColumnName] = field(default_factory=dict)
    """The columns that repeat one of an ancestor's."""
    pooled: Mapping[ColumnName, float] = field(default_factory=dict)
    hidden: Mapping[ColumnName, float] = field(default_factory=dict)
    sorted_by: ColumnName | None = None
    """If the rows are drawn in another order than that of this column."""
    given: Mapping[ColumnName, ColumnType] = field(default_factory=dict)
    """The columns of ancestors and of public rows that the relations read."""

    def __post_init__(self) -> None:
        if self.conditionals.sizes != [each.size for each in self.steps.variables]:
            raise ValueError("the model does not match the variables")

    def findings(self) -> list[Finding]:
        own = {
            name: each
            for name, each in self.steps.courses.items()
            if name not in self.steps.attributes
        }
        found = [finding for name, course in own.items() for finding in course.findings(name)]
        for name, other in self.copies.items():
            found.append(
                Finding(f"{name_text(name)} = {name_text(other)}", (name,), is_check=False)
            )
        return found + all_findings(self.relations, self._all_types, findings_of(self.steps.codec))

    def draw(
        self,
        parents: pl.DataFrame,
        counts: Indices,
        rng: np.random.Generator,
        broken: Broken | None = None,
    ) -> tuple[pl.DataFrame, Indices]:
        """So many rows for each parent, in order, and the place of each row's parent.

        A parent with a broken row has all its rows drawn again, so that their number is kept.
        """
        counts = self.steps.possible(parents, counts)
        kept, wanted = [], counts
        for attempt in range(_REDRAWS + 1):
            frame = self._rows(parents, wanted, rng)
            places = frame[_PARENT].to_numpy()
            is_bad = broken(frame.drop(_PARENT), places) if broken else np.zeros(len(places), bool)
            is_short = np.bincount(places[~is_bad], minlength=counts.size) < wanted
            # Many short sequences may have no room, and another try would find none either.
            is_last = attempt == _REDRAWS or (
                attempt > 0 and is_short.sum() > 0.9 * np.count_nonzero(wanted) and not is_bad.any()
            )
            kept.append(frame.filter(~is_bad if is_last else ~is_short[places]))
            if is_last or not (wanted := counts * is_short).any():
                break
        order = filter(None, [self.sorted_by])
        frame = pl.concat(kept).sort(_PARENT, *order, nulls_last=True, maintain_order=True)
        return frame.drop(_PARENT), frame[_PARENT].to_numpy()

    def replicate(self, rng: np.random.Generator) -> Self:
        return replace(self, conditionals=self.conditionals.replicate(rng))

    @property
    def _all_types(self) -> dict[str, ColumnType]:
        return {**self.given, **self.types}

    def _given(self, name: str, frame: pl.DataFrame, parents: pl.DataFrame) -> pl.Series:
        for pointer, attributes in self.steps.attributes.items():
            if name in attributes:
                numbers = attributes[name].line[frame[pointer].fill_null(-1).to_numpy()]
                return self.given[name].from_numbers(numbers, name)
        return parents[name].gather(frame[_PARENT])

    def _rows(
        self, parents: pl.DataFrame, counts: Indices, rng: np.random.Generator
    ) -> pl.DataFrame:
        """Many parents are drawn in two halves, which may run at once."""
        if counts.sum() < _ROWS_TO_SHARE:
            return self._walked(parents, counts, rng)
        halves = (counts * (np.arange(counts.size) % 2 == half) for half in range(2))
        seeds = map(np.random.default_rng, rng.integers(2**63, size=2))
        tasks = [partial(self._walked, parents, *each) for each in zip(halves, seeds, strict=True)]
        with one_blas_thread(), second_thread(is_wanted=True) as run:
            return pl.concat(run(tasks))

    def _walked(
        self, parents: pl.DataFrame, counts: Indices, rng: np.random.Generator
    ) -> pl.DataFrame:
        frame, places = Walk(self.steps, parents, counts).draw(self.conditionals, rng).values()
        frame = frame.with_columns(pl.Series(_PARENT, places, pl.Int64))
        frame = frame.with_columns(self._given(name, frame, parents) for name in self.given)
        for relation in self.relations if frame.height else ():
            frame = self._completed(relation, frame, rng)
        copies = {
            name: parents[other].gather(frame[_PARENT]) for name, other in self.copies.items()
        }
        known = frame.to_dict() | copies
        columns = (
            known[name].cast(each.dtype, strict=False).alias(name)
            if name in known and frame.height
            else pl.Series(name, dtype=each.dtype).clear(frame.height)
            for name, each in self.types.items()
        )
        return pl.DataFrame([*columns, frame[_PARENT]])

    def _completed(
        self, relation: Relation, frame: pl.DataFrame, rng: np.random.Generator
    ) -> pl.DataFrame:
        """What a relation draws afresh stays the same while all that it is made from does."""
        if relation.column not in frame.columns or isinstance(relation, Order):
            return relation.backward(frame, self._all_types, rng)
        runs = pl.struct(_PARENT, relation.column, *relation.inputs).rle_id()
        whole = relation.backward(frame.with_columns(runs.alias(_ROW)), self._all_types, rng)
        return whole.with_columns(pl.col(relation.outputs).first().over(_ROW)).drop(_ROW)
