"""The cliques that exact inference needs for a set of marginals, and what they cost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from synthgate.codec.contingency import Scope, cells_of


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


def eliminations(scopes: Iterable[Scope], sizes: Sequence[int]) -> list[tuple[int, set[int]]]:
    """Each variable with the clique it leaves, always eliminating the one with the smallest."""
    neighbours = neighbours_of(scopes, len(sizes))
    cost = {variable: cells_of(near, sizes) for variable, near in enumerate(neighbours)}
    order = []
    while cost:
        variable = min(cost, key=cost.__getitem__)
        del cost[variable]
        clique = neighbours[variable]
        order.append((variable, clique))
        for other in clique - {variable}:
            neighbours[other] |= clique
            neighbours[other].remove(variable)
            cost[other] = cells_of(neighbours[other], sizes)
    return order


def junction_tree(scopes: Iterable[Scope], sizes: Sequence[int]) -> list[Clique]:
    """A forest of cliques with the running intersection property, parents before children."""
    members: list[set[int]] = []
    links: list[tuple[int | None, Scope]] = []
    home: dict[int, tuple[int, int]] = {}
    for rank, (variable, clique) in enumerate(reversed(eliminations(scopes, sizes))):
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


def model_cells(scopes: Iterable[Scope], sizes: Sequence[int]) -> int:
    return sum(cells_of(clique.scope, sizes) for clique in junction_tree(scopes, sizes))


def roots_of(scopes: Iterable[Scope], sizes: Sequence[int]) -> dict[int, int]:
    """For each variable, a number that it shares with just those to which scopes connect it."""
    roots: dict[int, int] = {}
    for index, clique in enumerate(junction_tree(scopes, sizes)):
        root = roots[clique.separator[0]] if clique.separator else index
        roots |= dict.fromkeys(clique.scope, root)
    return roots
