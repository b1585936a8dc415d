"""Sums over the rows of a walk, in which each unit has a bounded part.

Real rows are only ever read under a curator's seal. Every sum that gets noise is of whole numbers.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.data.types import Floats, Indices
from synthgate.generators.linked.queries import Feature, Query
from synthgate.generators.linked.walk import Walk

FINENESS = 1_000
"""A unit's part is cut down to whole numbers of these."""
_ROUNDING = 1 - 1e-9


class Tally:
    def __init__(self, walk: Walk, units: Indices) -> None:
        """`units` are those of the walk's parents."""
        self.walk, self._units = walk, units[walk.parent]
        self._groups: dict[Feature, NDArray[np.int16]] = {}
        self._rows: dict[int, Indices | slice] = {}
        self._weights: dict[tuple[int, int, Feature | None], Floats] = {}
        self._weighted: dict[tuple[Query, int], Floats] = {}

    def rows(self, variable: int) -> Indices | slice:
        """Those in which it is drawn."""
        if variable not in self._rows:
            when = self.walk.steps.variables[variable].when
            self._rows[variable] = (
                np.flatnonzero(self.walk.codes[when[0]] == when[1]) if when else slice(None)
            )
        return self._rows[variable]

    def codes(self, variable: int) -> Codes:
        """Of those rows, up to the variable's own."""
        codes, rows = self.walk.codes[: variable + 1], self.rows(variable)
        return codes if isinstance(rows, slice) else codes.take(rows, axis=1)

    def units(self, variable: int) -> Indices:
        return self._units[self.rows(variable)]

    def sizes(self, variable: int) -> Indices:
        """The rows of each unit that has any."""
        counts = np.bincount(self.units(variable))
        return counts[counts > 0]

    def cells(self, query: Query) -> NDArray[np.int32]:
        rows, flat = self.rows(query.variable), np.zeros((), np.int32)
        for each in query.features:
            if each not in self._groups:
                self._groups[each] = each.of(self.walk.codes).astype(np.int16)
            flat = flat * np.int32(each.size) + self._groups[each][rows]
        return flat

    def counted(self, query: Query) -> tuple[Indices, NDArray[np.int32]]:
        """The unit and the cell of each row that it counts."""
        units, cells = self.units(query.variable), self.cells(query)
        kept = cells >= query.size // query.shape[0] if query.skips_first else slice(None)
        return units[kept], cells[kept]

    def weighted(self, query: Query, bound: int) -> Floats:
        """Counts in which a row weighs 1/bound, or less so that its unit's weigh at most 1."""
        if (query, bound) not in self._weighted:
            units, cells = self.counted(query)
            key = query.variable, bound, query.features[0] if query.skips_first else None
            if key not in self._weights:
                self._weights[key] = 1 / np.maximum(np.bincount(units), bound)[units]
            counts = np.bincount(cells, self._weights[key], query.size)
            self._weighted[query, bound] = np.asarray(counts, float).reshape(query.shape)
        return self._weighted[query, bound]

    def norms(self, query: Query) -> Floats:
        """For each unit, the L2 norm of its own counts."""
        return self._by_unit(query)[3]

    def clipped(self, query: Query, clip: float) -> NDArray[np.int64]:
        """FINENESS times the counts, with each unit's scaled to an L2 norm of at most `clip`."""
        units, cells, counts, norms = self._by_unit(query)
        weights = np.where(norms <= clip, FINENESS, np.floor(scales(norms, clip)))
        return np.bincount(cells, weights[units] * counts, query.size).astype(np.int64)

    def _by_unit(self, query: Query) -> tuple[Indices, NDArray[np.integer], Indices, Floats]:
        units, cells = self.counted(query)
        keys, counts = np.unique(units * query.size + cells, return_counts=True)
        units, cells = np.divmod(keys, query.size)
        return units, cells, counts, np.sqrt(np.bincount(units, np.square(counts, dtype=float)))


def scales(norms: Floats, clip: float) -> Floats:
    return FINENESS * _ROUNDING * clip / np.maximum(norms, clip)


def sums_by(groups: NDArray[np.integer], count: int, weights: NDArray[Any]) -> Any:
    """The sparse matrix that adds up rows by their group, each group's in their own order."""
    from scipy.sparse import csc_array

    return csc_array((weights, groups, np.arange(groups.size + 1)), (count, groups.size))
