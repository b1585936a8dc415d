"""The marginals that may be measured next. They follow from released values alone."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from synthgate.codec.contingency import Scope, cells_of
from synthgate.generators.marginal.field import MAX_MODEL_CELLS
from synthgate.generators.marginal.grouping import Axis
from synthgate.generators.marginal.marginals import Query
from synthgate.generators.marginal.triangulation import model_cells, neighbours_of, roots_of

CELLS_PER_VARIABLE = 50_000
"""The room in the field for each variable."""
MAX_QUERY_CELLS = 1_500
MAX_ORDER = 4
"""The most variables in a marginal."""
MAX_PAIRS = 20_000
MAX_WIDER = 1_500
NARROW = 30
"""Up to this many variables, every pair and widening is tried."""
FEW_CELLS = 40


class CandidateMarginals:
    """Variables, pairs, and measured marginals widened by a variable, while the field has room."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self._axes = axes
        self._sizes = [axis.cells.size for axis in axes]
        self._varying = [variable for variable, size in enumerate(self._sizes) if size > 1]
        self._room = min(CELLS_PER_VARIABLE * len(axes), MAX_MODEL_CELLS)
        self._admitted: list[Scope] = []
        self._refused: set[Scope] = set()

    def admit(self, scope: Scope) -> bool:
        """Count `scope` as measured, unless that would make the field too large."""
        fits = self._fits(scope)
        if fits:
            self._admitted.append(scope)
        return fits

    def queries(self, rng: np.random.Generator) -> list[Query]:
        near = neighbours_of(self._admitted, len(self._sizes))
        pairs = _at_most(MAX_PAIRS, self._pairs(near), rng)
        scopes = [*pairs, *_at_most(MAX_WIDER, self._wider(near), rng)]
        # Trying them all takes time, so it starts only when the field has proved to be full.
        if self._refused and len(self._varying) <= NARROW:
            scopes = [s for s in scopes if all(near[v].issuperset(s) for v in s) or self._fits(s)]
        scopes += [(variable,) for variable in self._varying]
        return [query for scope in scopes for query in self._resolutions(scope)]

    def _pairs(self, near: list[set[int]]) -> list[Scope]:
        pairs = [pair for pair in combinations(self._varying, 2) if pair not in self._refused]
        if not self._refused or len(self._varying) <= NARROW:
            return list(pairs)
        # Too many to try: those that close a long cycle are the ones that make the field grow.
        roots = roots_of(self._admitted, self._sizes)
        return [(a, b) for a, b in pairs if roots[a] != roots[b] or near[a] & near[b]]

    def _wider(self, near: list[set[int]]) -> list[Scope]:
        bases: set[Scope] = {pair for scope in self._admitted for pair in combinations(scope, 2)}
        bases.update(scope for scope in self._admitted if 2 < len(scope) < MAX_ORDER)
        is_narrow = len(self._varying) <= NARROW
        wider = {
            tuple(sorted({*base, other}))
            for base in bases
            for other in (self._varying if is_narrow else set().union(*(near[v] for v in base)))
        }
        return sorted(
            scope
            for scope in wider - self._refused
            if len(scope) > 2 and cells_of(scope, self._sizes) <= MAX_QUERY_CELLS
        )

    def _fits(self, scope: Scope) -> bool:
        if scope in self._admitted:
            return True
        if model_cells([*self._admitted, scope], self._sizes) > self._room:
            self._refused.add(scope)
        return scope not in self._refused

    def _resolutions(self, scope: Scope) -> list[Query]:
        options = zip(*(self._axes[variable].groupings for variable in scope), strict=True)
        queries = [Query(scope, next(options))]
        for groupings in options:
            finer, query = math.prod(queries[-1].shape), Query(scope, groupings)
            if finer > FEW_CELLS and math.prod(query.shape) < finer:
                queries.append(query)
        return queries


def _at_most(most: int, scopes: list[Scope], rng: np.random.Generator) -> list[Scope]:
    return [scopes[index] for index in rng.permutation(len(scopes))[:most]]
