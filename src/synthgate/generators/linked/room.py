"""The room that a row's limits leave a column, and the cells that lie outside it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import NumberCells
from synthgate.data.types import (
    SECONDS_PER_DAY,
    Floats,
    Indices,
    Mask,
)
from synthgate.generators.linked.variables import (
    Slots,
)


@dataclass(frozen=True)
class Setting:
    """What is settled about a column in some rows before it is drawn."""

    mode: NDArray[np.integer]
    bases: dict[int, Floats]
    low: Floats
    high: Floats
    is_stuck: Mask
    """Where the limits leave no value."""


def range_of(slots: Slots) -> tuple[float, float]:
    cells = slots.cells
    assert isinstance(cells, NumberCells)
    low, high = float(cells.lows[0]), float(cells.highs[-1])
    if len(slots.parts) <= 2:
        return low, high
    whole = low * SECONDS_PER_DAY, (high + 1) * SECONDS_PER_DAY - 1
    return slots.codec.bounds.get(slots.name, whole)


def leaving_room(slots: Slots, high: Floats, remaining: Indices) -> Floats:
    """The ceiling, less what the rows to come must rise by."""
    course, cells, stored = slots.course, slots.cells, slots.codec.types[slots.name]
    rising = [each for each in course.limits if each.side == "floor" and each.term.is_previous]
    if not any(each.term.column == slots.name and each.is_strict for each in rising):
        return high
    assert isinstance(cells, NumberCells)
    if course.later and course.later.cells:
        is_own = [term.column for term in course.later.terms] == [slots.name]
        least = max(float(course.later.cells.lows[0]), 0) * is_own
        return course.later.added(high, -least * remaining.astype(float), stored)
    if (cells.lows == cells.highs).all() and len(slots.parts) == 1:
        places = np.searchsorted(cells.lows, high, "right") - 1 - remaining
        return cells.lows[places.clip(0)].astype(float)
    return high - stored.step * remaining


def cells_outside(cells: NumberCells, low: Floats, high: Floats) -> Mask:
    """By cell and row. Null is within any limits."""
    marks = np.zeros((cells.size, low.size), bool)
    lows, highs = cells.lows[cells.starts[:-1], None], cells.highs[cells.starts[1:] - 1, None]
    marks[: cells.filled] = (highs < low) | (lows > high)
    return marks


def gaps_outside(slots: Slots, number: int, setting: Setting) -> Mask:
    gap, stored = slots.course.gaps[number], slots.codec.types[slots.name]
    assert gap.cells is not None
    ends = (gap.between(setting.bases[number], end, stored) for end in (setting.low, setting.high))
    return cells_outside(gap.cells, *ends)
