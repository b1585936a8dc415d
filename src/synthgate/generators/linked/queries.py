"""Tables over a drawn variable and a few earlier ones, and which of them may be measured."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.codec.contingency import Scope, spread
from synthgate.data.types import Floats, Indices
from synthgate.generators.linked.variables import (
    DIRECT,
    PLACES,
    POSITION,
    REMAINING,
    Steps,
    Variable,
)
from synthgate.generators.linked.walk import Walk
from synthgate.generators.marginal.marginals import Grouping, runs

_RESOLUTIONS = (None, 9, 5, 3)
_SHIFTS = np.array([-3.5, -1.5, -0.5, 0.5, 1.5, 2.5, 4.5])
_LONG = 0.2
_MOST_CELLS, _MOST_FINE_CELLS = 2_500, 1_500_000


@dataclass(frozen=True, eq=False)
class Feature:
    """Groups of the cells of one variable, or of the pairs of cells of a source and a variable."""

    scope: Scope
    groups: NDArray[np.intp]
    size: int
    interpolation: Floats | None = None

    def of(self, codes: Codes) -> Indices:
        cells = codes[self.scope[-1]]
        if self.scope[1:]:
            cells = cells + codes[self.scope[0]] * np.int32(self.groups.shape[1])
        return self.groups.take(cells)

    def kept_from(self, source: int) -> "Feature":
        """Group 0 is for rows with no source. Then come those in its group, and the others."""
        groups = np.vstack([1 + (self.groups[:, None] != self.groups), 0 * self.groups])
        return Feature((source, *self.scope), groups, 3)

    @classmethod
    def grouped(
        cls, number: int, variable: Variable, shares: Floats, most: int | None
    ) -> "Feature":
        """Levels come commonest first, so the last of their groups takes the rest."""
        if variable.ordered:
            own = shares[: variable.ordered] + 1e-9
            starts = runs(own, most) if most and most < own.size else np.arange(own.size)
            grouping = Grouping(starts, variable.size - variable.ordered)
            return cls((number,), grouping.groups, grouping.size, grouping.interpolation)
        groups = np.minimum((-shares).argsort(kind="stable").argsort(), (most or shares.size) - 1)
        return cls((number,), groups, int(groups.max()) + 1)

    @classmethod
    def relation(cls, source: int, number: int, variable: Variable, *, is_fine: bool) -> "Feature":
        """Group 0 is for rows with no source. Then come the same cell or not, or how far apart."""
        shifts = np.arange(variable.size) - np.arange(variable.size + 1)[:, None]
        groups = 1 + (shifts != 0)
        if is_fine:
            own = slice(variable.ordered)
            groups[own, own] = 3 + np.searchsorted(_SHIFTS, shifts[own, own])
        groups[-1] = 0
        groups = np.unique(groups, return_inverse=True)[1].reshape(groups.shape)
        return cls((source, number), groups, int(groups.max()) + 1)


_IS_NONE = np.arange(len(PLACES) + 1) == 0
_ENDS = Feature((POSITION, REMAINING), np.where(_IS_NONE[:, None], 1, 2 * _IS_NONE), 3)
"""A row between others, the first, or else the last."""


@dataclass(frozen=True)
class Query:
    variable: int
    given: tuple[Feature, ...] = ()
    relation: Feature | None = None
    own: Feature | None = None
    skips_first: bool = False
    """Whether the rows in the first group of its first feature are left uncounted."""

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        return (*self.given, *filter(None, [self.relation, self.own]))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(each.size for each in self.features)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def scope(self) -> Scope:
        return tuple(sorted({variable for each in self.features for variable in each.scope}))

    def groups(self) -> NDArray[np.integer]:
        """Over the cells of its scope, the place of each in the flat table of counts."""
        places: Any = 0
        for each in self.features:
            places = places * each.size + spread(each.groups, each.scope, self.scope)  # type: ignore[arg-type]
        return np.asarray(places, np.min_scalar_type(self.size))

    def smooth(self, table: Floats) -> Floats:
        """A table of its own shape over the cells of its scope, sloping from group to group."""
        for each in self.features:
            matrix = (
                np.eye(each.size)[each.groups] if each.interpolation is None else each.interpolation
            )
            table = np.tensordot(table, matrix, (0, 1))
        return table


class Candidates:
    """The queries that may be measured. They follow from public rows and from what has been."""

    def __init__(self, steps: Steps, walk: Walk) -> None:
        self._steps = steps
        self._variables = variables = steps.variables
        self._grouped, self._relations = [], {}
        for number, variable in enumerate(variables):
            rows = (
                walk.codes[variable.when[0]] == variable.when[1] if variable.when else slice(None)
            )
            shares = np.bincount(walk.codes[number, rows], minlength=variable.size).astype(float)
            if variable.cells:
                shares[: variable.cells.filled] += (
                    1e-3 * variable.cells.totals / variable.cells.mass.sum()
                )
            features = [Feature.grouped(number, variable, shares, most) for most in _RESOLUTIONS]
            sizes = [each.size for each in features]
            self._grouped.append([features[sizes.index(size)] for size in sizes])
            self._relations[number] = [
                Feature.relation(source, number, variable, is_fine=variable.ordered > 4)
                for source in variable.sources
            ]
        self._classes = {
            number: [Feature((number,), each, int(each.max()) + 1) for each in own.classes or ()]
            for number, own in enumerate(variables)
        }
        self._is_varying = walk.codes.max(axis=1, initial=0) > walk.codes.min(
            axis=1, initial=1 << 30
        )
        self._is_varying[steps.drawn] = True
        # In a sequence of two, the first row is the one before the last.
        self._are_long = np.sum(walk.position == 2) > _LONG * np.sum(walk.position == 0)

    def earlier(self, number: int) -> list[int]:
        """The variables that say something in the rows where this one is drawn."""
        own = self._variables[number]

        def is_known(other: Variable) -> bool:
            if other.when is None:
                return True
            if own.when and own.when[0] == other.when[0]:
                return own.when == other.when
            return other.when[1] != DIRECT

        return [n for n in range(number) if self._is_varying[n] and is_known(self._variables[n])]

    def for_trend(self, number: int) -> list[int]:
        """Its own column's past first, and then the rest of the row, the ancestors and the past."""
        column, first_drawn = self._variables[number].column, self._steps.drawn[0]

        def turn(other: int) -> tuple[bool, ...]:
            each = self._variables[other]
            is_past = each.column is not None and other < first_drawn
            is_old = is_past and each.is_memory
            return each.column != column, other in firsts, is_old, is_past, each.column is None

        firsts = {each.first for each in self._steps.columns if each.name != column}
        # A number's own mean so far says what the other columns' first values would.
        is_level = not self._variables[number].ordered
        return sorted((n for n in self.earlier(number) if is_level or n not in firsts), key=turn)

    def alone(self, number: int) -> Query:
        return Query(number, own=self._grouped[number][0])

    def margin(self, number: int, most_cells: float) -> Query:
        own = self._grouped[number]
        return Query(number, own=next((each for each in own if each.size <= most_cells), own[1]))

    def ends(self, number: int) -> Query | None:
        """Its last row by its first. A sequence adds one row, so this costs little."""
        variable = self._variables[number]
        first = next(each.first for each in self._steps.columns if each.name == variable.column)
        if first not in variable.sources or not self._are_long:
            return None
        is_last = Feature((REMAINING,), (np.arange(self._variables[REMAINING].size) == 0) * 1, 2)
        level = 2 if variable.ordered else 1
        given = is_last, self._grouped[first][level]
        return Query(number, given, own=self._grouped[number][level], skips_first=True)

    def at_ends(self, number: int) -> list[Query]:
        """Its ties within the first row and within the last, which are seldom like the others.

        In a first row no earlier one takes a part of a tie, and a last is often cut short.
        """
        own, variables = self._variables[number], self._variables
        if not (self._are_long and own.sources):
            return []
        earlier = (n for n in self.earlier(number) if n >= self._steps.drawn[0])
        given = [
            n for n in earlier if not variables[n].is_memory and variables[n].column != own.column
        ]
        features = {n: self._grouped[n][2 if variables[n].ordered else 1] for n in (*given, number)}
        queries = (
            Query(number, (_ENDS, features[n]), own=features[number], skips_first=True)
            for n in given
        )
        return self._small(queries)

    def first(self, number: int, most_cells: float) -> list[Query]:
        """What is always measured: how often each of a few groups is kept from row to row.

        For a place in a public table it is where rows lie, and how they go on from each place, in
        tables of at most so many full cells.
        """
        variable, relations = self._variables[number], self._relations[number]
        if not (variable.sources and self._is_varying[variable.sources[0]]):
            return [self.alone(number)]
        same = Feature.relation(variable.sources[0], number, variable, is_fine=False)
        own = self._grouped[number][2 if variable.ordered else 1]
        if variable.classes is None:
            return [Query(number, relation=same, own=own)]
        slots = next(each for each in self._steps.columns if each.name == variable.column)
        if slots.spare is None:
            found = [self.alone(number), Query(number, relation=relations[0])]
            pairs = zip(slots.previous_attributes.values(), self._classes[number], strict=True)
            for other, classes in pairs:
                if not self._variables[other].ordered:
                    found.append(Query(number, relation=classes.kept_from(variable.sources[0])))
                    found.append(Query(number, (self._grouped[other][0],), own=classes))
            return found
        before = self._grouped[variable.sources[0]]
        given = next((each for each in before if each.size <= most_cells), before[-1])
        start = Query(number, (self._grouped[POSITION][2],), relations[1])
        spare = Query(number, (self._grouped[slots.spare][0],), relations[0])
        return [self.alone(number), Query(number, (given,), relations[0]), start, spare]

    def of(self, number: int, measured: Sequence[Query]) -> list[Query]:
        return self._small(self._each(number, measured))

    def _small(self, queries: Iterable[Query]) -> list[Query]:
        return [
            query
            for query in dict.fromkeys(queries)
            if query.size <= _MOST_CELLS
            and math.prod(self._variables[v].size for v in query.scope) <= _MOST_FINE_CELLS
        ]

    def _each(self, number: int, measured: Sequence[Query]) -> Iterator[Query]:
        variable, own, relations = (
            self._variables[number],
            self._grouped[number],
            self._relations[number],
        )
        earlier = [
            other
            for other in self.earlier(number)
            if self._variables[other].column == variable.column
            or not self._variables[other].is_memory
        ]
        yield self.alone(number)
        for relation in relations:
            yield Query(number, relation=relation)
        for other in earlier:
            theirs = self._grouped[other]
            for a, b in ((0, 0), (1, 1), (2, 2), (0, 2), (2, 0), (3, 0)):
                yield Query(number, (theirs[a],), own=own[b])
            for each in self._classes[number]:
                yield Query(number, (theirs[bool(self._variables[other].ordered)],), own=each)
            is_near = other == POSITION or self._variables[other].cells is not None
            for relation in relations if is_near else relations[:1]:
                if other != relation.scope[0]:
                    yield Query(
                        number, (theirs[1 + bool(self._variables[other].ordered)],), relation
                    )
        for base in dict.fromkeys(q.given[0].scope[0] for q in measured if q.own and q.given):
            for other in (other for other in earlier if other != base):
                pair = sorted((base, other))
                for level in (2, 1) if self._grouped[other][1].size <= 5 else (2,):
                    given = (
                        self._grouped[v][level if self._variables[v].ordered else 1] for v in pair
                    )
                    yield Query(number, tuple(given), own=own[level])
