"""Heaping: some values of a grid, such as the round ones, are likelier than those beside them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.numerics import draw_members
from synthgate.data.types import Floats

Ticks = NDArray[np.int64]
MAX_TICKS = 2**50
"""Floats still count whole ticks exactly, with room for their rounding errors."""
_MAX_SUBGRIDS = 100


def ticks_of(numbers: NDArray[Any], unit: float) -> Ticks:
    """Each number as the nearest count of units."""
    with np.errstate(over="ignore"):
        ticks: Ticks = np.rint(numbers / unit).clip(-MAX_TICKS, MAX_TICKS).astype(np.int64)
    return ticks


class Subgrid(NamedTuple):
    """The ticks t with (t - offset) mod period < span. The fields may also be arrays."""

    period: int
    offset: int = 0
    span: int = 1

    def holds(self, ticks: Ticks) -> NDArray[np.bool_]:
        return (ticks - self.offset) % self.period < self.span

    def rank(self, ticks: Ticks) -> Ticks:
        """The number of the first member at or above each tick."""
        periods, rest = np.divmod(ticks - self.offset, self.period)
        return periods * self.span + np.minimum(rest, self.span)

    def member(self, ranks: Ticks) -> Ticks:
        periods, rest = np.divmod(ranks, self.span)
        return periods * self.period + rest + self.offset

    def between(self, lows: Ticks, highs: Ticks) -> Ticks:
        """How many members lie in each closed interval."""
        return self.rank(highs + 1) - self.rank(lows)


def members_between(subgrids: Any, lows: Ticks, highs: Ticks) -> Ticks:
    """For each interval, a row with the number of members of each subgrid."""
    return Subgrid(*np.transpose(subgrids)).between(lows[:, None], highs[:, None])


@dataclass(frozen=True)
class Heaps:
    """A value's weight is the sum of the weights of the subgrids that hold it."""

    unit: float
    """The length of a tick."""
    subgrids: tuple[Subgrid, ...]
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.subgrids) == len(self.weights) <= _MAX_SUBGRIDS:
            raise ValueError("heaps need one weight a subgrid")
        if not (0 < self.unit < np.inf and all(0 < each <= 1 for each in self.weights)):
            raise ValueError("heaps need a unit, and weights above 0 and up to 1")
        if not all(0 <= g.offset < g.period >= g.span > 0 for g in self.subgrids):
            raise ValueError("a subgrid's offset and span must lie within its period")
        if max(each.period for each in self.subgrids) > MAX_TICKS:
            raise ValueError("a subgrid's period is too long")

    def weigh(self, lows: NDArray[Any], highs: NDArray[Any]) -> Floats:
        """For each closed interval, a row with the weight that each subgrid has in it."""
        ends = ticks_of(lows, self.unit), ticks_of(highs, self.unit)
        return members_between(self.subgrids, *ends) * np.array(self.weights)

    def draw(
        self, lows: NDArray[Any], highs: NDArray[Any], among: NDArray[Any], rng: np.random.Generator
    ) -> Ticks:
        """A tick in each of the intervals that `among` numbers. Each must have some weight."""
        table, count = self.weigh(lows, highs), len(self.subgrids)
        chosen = draw_members(table.ravel(), np.arange(0, table.size + 1, count), among, rng)
        subgrid = Subgrid(*np.array(self.subgrids)[chosen % count].T)
        first = subgrid.rank(ticks_of(lows, self.unit)[among])
        stop = subgrid.rank(ticks_of(highs, self.unit)[among] + 1)
        return subgrid.member(rng.integers(first, np.maximum(stop, first + 1)))
