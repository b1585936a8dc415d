"""A Markov random field on a junction tree: exact marginals, conditions and draws."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.contingency import Scope, cells_of, flat_codes, project, spread
from synthgate.codec.numerics import Uniforms, plain_uniforms, ratio
from synthgate.codec.stored import Array, Pairs
from synthgate.data.types import Floats

Correction = Callable[[Scope, Floats], Floats]
"""From a scope and the field's marginal on it, the table by which to multiply its factor."""

# Targets that contradict each other would drive factors apart without end.
_LEAST_FACTOR = 1e-14
_MOST_ABOVE_TYPICAL = 1e7
MAX_MODEL_CELLS = 20_000_000
"""No field is larger than this, whatever its number of variables: 160 MB of floats."""


@dataclass(eq=False)
class MarkovField:
    """The distribution proportional to a product of factors, one table per scope."""

    sizes: list[int]
    factors: Pairs[Scope, Array[Floats]]

    def __post_init__(self) -> None:
        sizes, factors = self.sizes, self.factors
        variables = set(range(len(sizes)))
        for scope, factor in factors.items():
            if list(scope) != sorted(variables.intersection(scope)):
                raise ValueError("a scope is not a rising list of variables")
            if factor.shape != tuple([sizes[variable] for variable in scope]):
                raise ValueError("a factor does not match its scope")
        self.factors = dict(factors)
        self._cliques = junction_tree(factors, sizes)
        if sum(cells_of(clique.scope, sizes) for clique in self._cliques) > MAX_MODEL_CELLS:
            raise ValueError("the field is too large")
        self._children = defaultdict(list)
        self._holding = defaultdict(list)
        for index, clique in enumerate(self._cliques):
            self._children[clique.parent].append(index)
            for variable in clique.scope:
                self._holding[variable].append(index)
        self._hosted = defaultdict(list)
        self._beliefs = [np.ones([sizes[v] for v in clique.scope]) for clique in self._cliques]
        for scope, factor in factors.items():
            host = self._host(scope)
            self._hosted[host].append(scope)
            self._multiply(host, scope, factor)
        self._separators = [np.ones(()) for _ in self._cliques]
        self.log_mass = 0.0
        """The log of the product's sum: -inf if it is zero everywhere."""
        for index in reversed(range(len(self._cliques))):
            mass = self._beliefs[index].sum()
            if not mass > 0:
                self.log_mass = -math.inf
                return
            self.log_mass += math.log(mass)
            self._beliefs[index] /= mass
            self._send(index, upward=True)
        self._distribute()

    def marginal(self, scope: Scope) -> Floats:
        """The distribution of a scope that lies within one factor's."""
        return self._project(self._host(scope), scope)

    def sweep(self, correction: Correction, times: int = 1) -> None:
        """Iterative proportional fitting: correct each factor in turn, walking round the tree."""
        for _ in range(times):
            path = [(root, True) for root in self._children[None]]
            while path:
                index, entering = path.pop()
                self._send(index, upward=not entering)
                if not entering:
                    continue
                for scope in self._hosted[index]:
                    self._correct(index, scope, correction)
                path.append((index, False))
                path += [(child, True) for child in self._children[index]]
        self._distribute()

    def draw(
        self, rows: int, rng: np.random.Generator, uniforms: Uniforms = plain_uniforms
    ) -> NDArray[np.int32]:
        """Draws, with one row of the result for each variable."""
        codes, places = np.zeros((len(self.sizes), rows), np.int32), uniforms(rows, rng)
        for clique, belief in zip(self._cliques, self._beliefs, strict=True):
            fresh = [v for v in clique.scope if v not in clique.separator]
            axes = [clique.scope.index(v) for v in (*clique.separator, *fresh)]
            table = belief.transpose(axes).reshape(-1, cells_of(fresh, self.sizes))
            drawn = _draw_given(
                table, flat_codes(codes, clique.separator, self.sizes), next(places)
            )
            codes[fresh] = np.unravel_index(drawn, [self.sizes[v] for v in fresh])
        return codes

    def _correct(self, host: int, scope: Scope, correction: Correction) -> None:
        current, old = self._project(host, scope), self.factors[scope]
        # A cell that other factors rule out, or keep emptying, would grow until all others are at
        # the floor, and the factor's ties with them.
        new = old * np.where(current > 0, correction(scope, current), 1)
        typical = math.exp(np.vdot(current, np.log(new + 1e-300)))
        new = np.minimum(new, np.maximum(old, _MOST_ABOVE_TYPICAL * typical))
        self.factors[scope] = np.maximum(new / new.max(), _LEAST_FACTOR) * (old > 0)
        change = ratio(self.factors[scope], old)
        mass = np.vdot(change, current)
        self.log_mass += math.log(mass)
        self._multiply(host, scope, change / mass)

    def _host(self, scope: Scope) -> int:
        hosts = (i for i in self._holding[scope[0]] if set(scope) <= set(self._cliques[i].scope))
        return min(hosts, key=lambda index: self._beliefs[index].size)

    def _project(self, index: int, scope: Scope) -> Floats:
        return project(self._beliefs[index], self._cliques[index].scope, scope)

    def _multiply(self, index: int, scope: Scope, table: Floats) -> None:
        self._beliefs[index] *= spread(table, scope, self._cliques[index].scope)

    def _send(self, child: int, *, upward: bool) -> None:
        """Hugin's message between a clique and its parent."""
        clique = self._cliques[child]
        if clique.parent is None:
            return
        source, sink = (child, clique.parent) if upward else (clique.parent, child)
        old, new = self._separators[child], self._project(source, clique.separator)
        self._multiply(sink, clique.separator, ratio(new, old))
        self._separators[child] = new

    def _distribute(self) -> None:
        for index in range(len(self._cliques)):
            self._send(index, upward=False)


def _draw_given(table: Floats, given: NDArray[np.integer], places: Floats) -> NDArray[np.intp]:
    """For each row number in `given`, the column at its place, from 0 to 1, along that row."""
    width = table.shape[1]
    cumulative = table.cumsum(axis=1)
    start = given.astype(np.intp) * width
    bar = places * cumulative[:, -1].take(given)
    place, flat = start.copy(), cumulative.ravel()
    # Bisection of all rows at once, for the first cumulative weight above the bar.
    while width > 1:
        half = width // 2
        place += half * (flat.take(place + (half - 1)) <= bar)
        width -= half
    return place - start


@dataclass(frozen=True)
class Clique:
    scope: Scope
    parent: int | None
    separator: Scope
    """The variables it shares with its parent."""


def neighbours_of(scopes: Iterable[Scope], variables: int) -> list[set[int]]:
    """For each variable, itself and those that share a scope with it."""
    neighbours = [{variable} for variable in range(variables)]
    for scope in scopes:
        for variable in scope:
            neighbours[variable].update(scope)
    return neighbours


def _eliminations(scopes: Iterable[Scope], sizes: Sequence[int]) -> list[tuple[int, set[int]]]:
    """Each variable with the clique it leaves, always eliminating the one with the smallest."""
    neighbours = neighbours_of(scopes, len(sizes))
    cost = {variable: cells_of(near, sizes) for variable, near in enumerate(neighbours)}
    order, queue = [], sorted((cells, variable) for variable, cells in cost.items())
    while cost:
        cells, variable = heapq.heappop(queue)
        if cost.get(variable) != cells:
            continue
        del cost[variable]
        clique = neighbours[variable]
        order.append((variable, clique))
        for other in clique - {variable}:
            neighbours[other] |= clique
            neighbours[other].remove(variable)
            cost[other] = cells_of(neighbours[other], sizes)
            heapq.heappush(queue, (cost[other], other))
    return order


def junction_tree(scopes: Iterable[Scope], sizes: Sequence[int]) -> list[Clique]:
    """A forest of cliques with the running intersection property, parents before children."""
    members: list[set[int]] = []
    links: list[tuple[int | None, Scope]] = []
    home: dict[int, tuple[int, int]] = {}
    for rank, (variable, clique) in enumerate(reversed(_eliminations(scopes, sizes))):
        separator = clique - {variable}
        parent = max(home[other] for other in separator)[1] if separator else None
        if parent is not None and members[parent] == separator:
            members[parent] = clique
            home[variable] = rank, parent
        else:
            home[variable] = rank, len(members)
            members.append(clique)
            links.append((parent, tuple(sorted(separator))))
    return [Clique(tuple(sorted(scope)), *link) for scope, link in zip(members, links, strict=True)]


def field_cells(scopes: Iterable[Scope], sizes: Sequence[int]) -> int:
    """The size of a field with factors on these scopes."""
    return sum(cells_of(clique.scope, sizes) for clique in junction_tree(scopes, sizes))


def roots_of(scopes: Iterable[Scope], sizes: Sequence[int]) -> dict[int, int]:
    """For each variable, a number that it shares with just those to which scopes connect it."""
    roots: dict[int, int] = {}
    for index, clique in enumerate(junction_tree(scopes, sizes)):
        root = roots[clique.separator[0]] if clique.separator else index
        roots |= dict.fromkeys(clique.scope, root)
    return roots
