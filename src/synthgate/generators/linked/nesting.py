"""A column of few levels that a key decides, such as a town's state, in a sequence of rows.

A person who changes town mostly stays in the state, which the towns alone have too few rows to
show. So the state is learnt too, and drawn just before a town that lies in it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from synthgate.codec.cells import LevelCells
from synthgate.codec.table import Codec
from synthgate.data.types import Types
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.discovery.structure.categories.lookup import Lookup
from synthgate.discovery.structure.discover import Structure
from synthgate.discovery.structure.relation import Relation
from synthgate.generators.linked.variables import Nesting

# Round numbers, not tuned.
_MOST_CLASSES, _TRIES = 12, 20


def with_classes(
    structure: Structure, cells: DiscoveredCells, names: Sequence[str]
) -> tuple[Structure, list[str]]:
    """The structure with such columns left to learn, and the order in which all are drawn."""
    learnt, relations, order = structure.cells, list(structure.relations), list(names)
    for each in _class_lookups(relations, learnt.codec):
        codec = learnt.codec.joined(cells.codec.select([each.column]))
        learnt = replace(learnt, codec=codec, noisy={**cells.noisy, **learnt.noisy})
        relations = [replace(each, repairs=True) if r is each else r for r in relations]
        order.remove(each.column)
        order.insert(order.index(each.inputs[0]), each.column)
    return replace(structure, relations=tuple(relations), cells=learnt), order


def nestings(
    relations: Sequence[Relation], codec: Codec, types: Types, rng: np.random.Generator
) -> Iterator[Nesting]:
    """A cell of a key goes with the classes that its rows can still have once they are repaired."""
    for each in _class_lookups(relations, codec):
        key = each.inputs[0]
        keys, classes = codec.select([key]), codec.select([each.column])
        shape = (*keys.sizes, *classes.sizes)
        pairs = np.tile(np.indices(shape, np.int32).reshape(2, -1), _TRIES)
        rows = keys.joined(classes).decode(pairs, rng)
        is_kept = classes.encode(each.backward(rows, types, rng))[0] == pairs[1]
        yield Nesting(key, each.column, ~is_kept.reshape(_TRIES, *shape).any(axis=0))


def _class_lookups(relations: Sequence[Relation], learnt: Codec) -> list[Lookup]:
    """Their keys are levels that are drawn as they are."""
    made = {name for each in relations for name in each.outputs}
    levels = {part.column for part, each in learnt.cells.items() if isinstance(each, LevelCells)}
    return [
        each
        for each in relations
        if isinstance(each, Lookup) and isinstance(each.values, LevelCells)
        if each.values.filled <= _MOST_CLASSES and not each.inputs[1:]
        if each.inputs[0] in levels - made
    ]
