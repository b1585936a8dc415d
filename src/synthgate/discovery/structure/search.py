"""What the searches for relations share: the questions that they may ask, and what they found.

Each column's own cells are known by now. They say what independent columns would do, at no cost,
and a relation is what the real rows do far more often than that.
"""

import math
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from synthgate.data.schema import Column, Table
from synthgate.data.types import Floats, Indices, type_of
from synthgate.discovery.cells.exact.cells import exact_cells
from synthgate.discovery.cells.exact.sample import OpenSample, units_in_groups
from synthgate.discovery.cells.noisy.sample import SampleRows, SealedSample
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.discovery.structure.relation import Relation
from synthgate.graphs import reached
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator, Noisy, Sealed, Transform
from synthgate.spec.sections import StructureSpec

T = TypeVar("T")
Coder = Callable[[pl.DataFrame], Indices]
"""Gives each row a code, from that row alone."""

# Round numbers, not tuned.
_INDEPENDENT_ROWS = 4_000
MOST_FAILURES = 3
"""A search ends once so many of the candidates that it chose have failed."""
_ODDS = 5.0
"""A choice errs by more than it was asked to with a chance of about exp(-5)."""


class StructureSearch:
    def __init__(
        self,
        cells: DiscoveredCells,
        curator: Curator,
        settings: StructureSpec,
        fixed: Collection[str],
        rng: np.random.Generator,
    ) -> None:
        """Relations may read the `fixed` columns, but must not rewrite them."""
        self.cells, self.table, self.types = cells, curator.table, curator.table.types
        self.settings, self.fixed, self.rng = settings, frozenset(fixed), rng
        self.relations: list[Relation] = []
        self.sample = cells.sealed if curator.is_private else _sealed(cells, curator)
        self._curator, self._rho = curator, curator.rho_left

    sample: SealedSample
    """The rows as they are. Its curator adds no noise in a run without differential privacy."""

    def widened(self, given: pl.DataFrame, fixed: Collection[str]) -> Self:
        """The same search, which may also read columns of which these are public rows."""
        wide, given = copy(self), given[self.rng.integers(given.height, size=_INDEPENDENT_ROWS)]
        table = Table({each.name: Column(type_of(each.dtype), "data") for each in given})
        cells = exact_cells(OpenSample(given, np.arange(given.height)), table, self.rng)
        wide.cells = replace(self.cells, codec=self.cells.codec.joined(cells.codec))
        wide.table = replace(self.table, columns={**table.columns, **self.table.columns})
        wide.types, wide.fixed = wide.table.types, frozenset([*fixed, *given.columns])
        wide.independent = self.independent.hstack(given[: self.independent.height])
        return wide

    def thinned(self, units: int) -> SealedSample:
        """About so many units' rows, for scoring many candidates."""
        rows = min(self.sample.rows, units * self._curator.max_rows)
        return replace(self.sample.mapped(_thinning(rows / self.sample.rows)), rows=rows)

    @cached_property
    def independent(self) -> pl.DataFrame:
        """Public rows with each column's own distribution, and no ties."""
        return self.cells.independent(_INDEPENDENT_ROWS, self.rng)

    @property
    def can_afford(self) -> bool:
        """Whether a search may take up another candidate."""
        return self._curator.rho_left >= (1 - SHARES.structure) * self._rho

    def choose(
        self, scores: Sealed[Floats], among: NDArray[np.intp], within: float, purpose: str
    ) -> int | None:
        """One of the candidates `among` whose score is about `within` of the best, or None.

        None scores 0. One more row must raise each score by 0 to 1, or lower each by 0 to 1.
        """
        scale = within / (math.log(among.size + 1) + _ODDS)
        index = self._curator.select(
            scores,
            lambda exact: np.append(0, exact[among]),
            sensitivity=1,
            rho=self._price(2 * scale),
            purpose=purpose,
            monotonic=True,
        )
        return int(among[index - 1]) if index else None

    def attempt_best(
        self,
        scores: Sealed[Floats],
        candidates: Sequence[T],
        is_open: Callable[[T], bool],
        attempt: Callable[[T], bool],
        within: float,
        purpose: str,
        failures: int = MOST_FAILURES,
    ) -> None:
        """`choose` open candidates in turn and attempt each, until none scores or so many fail."""
        among = list(range(len(candidates)))
        while failures and self.can_afford:
            among = [index for index in among if is_open(candidates[index])]
            index = self.choose(scores, np.array(among), within, purpose) if among else None
            if index is None:
                return
            among.remove(index)
            failures -= not attempt(candidates[index])

    def count(
        self,
        counter: Callable[[pl.DataFrame], ArrayLike],
        sigma: float,
        purpose: str,
        most: float | None = None,
    ) -> Noisy:
        """Counts of the sample, to one of which a row adds 1.

        The noise is `sigma`, or more if that would cost over `most`: by default, a question's ρ.
        """
        return self._curator.measure(
            self.sample.sealed,
            lambda rows: counter(rows.frame),
            sensitivity=1,
            rho=self._price(sigma, most),
            purpose=purpose,
        )

    def histogram(self, coder: Coder, size: int, sigma: float, most: float, purpose: str) -> Noisy:
        """A `count` that a model may hold: without noise, too few units at a code count as none."""

        def counter(frame: pl.DataFrame) -> Indices:
            codes = coder(frame)
            return np.bincount(codes, minlength=size) * self._is_shared(codes, size)

        return self.count(counter, sigma, purpose, most)

    def has_support(self, marker: Callable[[pl.DataFrame], NDArray[np.bool_]]) -> bool:
        """Whether the marked rows are of enough units to show. With noise, it reads no row."""
        if self._curator.is_private:
            return True
        return bool(self._is_shared(marker(self.cells.open.frame).astype(np.intp), 2)[1])

    def _is_shared(self, codes: Indices, size: int) -> NDArray[np.bool_]:
        if self._curator.is_private:
            return np.ones(size, bool)
        return units_in_groups(codes, self.cells.open.units, size) >= FEWEST_UNITS

    def noise(self, sigma: float) -> float:
        """The noise that `count` would add. It reads no row."""
        return self._curator.sigma(1, self._price(sigma))

    def _price(self, sigma: float, most: float | None = None) -> float:
        most = SHARES.question * self._rho if most is None else most
        return min((self._curator.max_rows / sigma) ** 2 / 2, most)

    def is_free(self, name: str) -> bool:
        """Whether a relation may still rewrite a column."""
        return name not in self.fixed and all(name not in each.outputs for each in self.relations)

    def can_rewrite(self, name: str, inputs: Collection[str]) -> bool:
        """Whether a column is free, and none of these is made from it."""
        return self.is_free(name) and _is_acyclic(self.relations, (name,), inputs)

    def has_room_for(self, relation: Relation, others: Sequence[Relation] | None = None) -> bool:
        """Whether it fits in with the relations so far, or with these `others`."""
        others = self.relations if others is None else others
        taken = self.fixed.union(*(each.outputs for each in others))
        outputs = relation.outputs
        return taken.isdisjoint(outputs) and _is_acyclic(others, outputs, relation.inputs)

    def allows(self, relation: Relation) -> bool:
        """Whether the spec and the earlier relations leave room for it. It reads no row."""
        return self.has_room_for(relation) and not self.is_off(relation)

    def is_off(self, relation: Relation) -> bool:
        off, findings = self.settings.turns_off, relation.findings(self.types)
        return off(relation.outputs + relation.inputs) or any(off(f.columns) for f in findings)

    def accept(self, relation: Relation) -> bool:
        if is_allowed := self.allows(relation):
            self.relations.append(relation)
        return is_allowed


def _is_acyclic(
    relations: Sequence[Relation], outputs: Collection[str], inputs: Collection[str]
) -> bool:
    """Whether none of the inputs is made from the outputs, directly or through other columns."""
    sources = {name: each.inputs for each in relations for name in each.outputs}
    return reached(inputs, sources).isdisjoint(outputs)


def _sealed(cells: DiscoveredCells, curator: Curator) -> SealedSample:
    frame = cells.open.frame
    return SealedSample(curator, Sealed(SampleRows(frame)), frame.height)


def _thinning(rate: float) -> Transform:
    return partial(_by_hash, int(rate * 2**32)) if rate < 1 else pl.DataFrame.clone


def _by_hash(below: int, frame: pl.DataFrame) -> pl.DataFrame:
    """Whether a row is kept follows from its own values."""
    return frame.filter(frame.hash_rows() % 2**32 < below)
