"""The variables of one row of a sequence: those that are drawn, and those that they depend on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import Cells, LevelCells, NumberCells
from synthgate.codec.parts import ColumnPart
from synthgate.codec.stored import Array
from synthgate.codec.table import Codec
from synthgate.data.binning import Binning, Bins, binning_of
from synthgate.data.types import Floats, Indices, is_ordered, to_numbers
from synthgate.discovery.sequences.course import LATER, Course
from synthgate.spec.sections import ColumnName

DIRECT, COPIED = 0, 4
"""How a row gets a column's value. Between them are the numbers of its gaps."""
SPARE = 4
"""More spare values than this are as good as any number."""
MEANS = 12
"""The cells of a column's mean rank so far."""
PLACES = np.array([1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 23, 32, 50, 100, 300, 1_000])
"""Where the cells of a count of rows start, after that of 0."""
COUNT, POSITION, REMAINING = range(3)
"""The first three variables."""
_BINS, _LEVELS = 32, 64
_FEW_CLASSES, _MOST_CLASSES = 16, 4
"""A public column of so few values sorts its rows into classes. At most so many are used."""


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    size: int
    ordered: int
    """How many of its cells, from the first, are in order."""
    cells: Cells | None = None
    """Only if it is drawn."""
    sources: tuple[int, ...] = ()
    """Variables that point to one of its cells, or past them all. The previous row's is first."""
    when: tuple[int, int] | None = None
    """It is drawn only where that variable has that cell, and is 0 elsewhere."""
    column: str | None = None
    is_memory: bool = False
    """Whether it is of older rows than the last, and so matters mostly to its own column."""
    classes: tuple[NDArray[np.intp], ...] | None = None
    """Only for a rank in a public table: each cell's class, by each of a few of its columns."""


@dataclass(frozen=True, eq=False)
class Attribute:
    """A column of a public table, for each of its rows and then for null."""

    codes: Array[NDArray[Any]]
    ordered: int
    numbers: Array[Floats]

    @classmethod
    def of(cls, values: pl.Series) -> Self:
        values = values.clone().extend_constant(None, 1)
        binning, has_order = context_cells(values), is_ordered(values)
        numbers = to_numbers(values) if has_order else np.zeros(len(values))
        codes = context_codes(binning, values)
        return cls(
            codes, (binning.size - 1) * has_order, np.nan_to_num(numbers, posinf=0, neginf=0)
        )

    @cached_property
    def line(self) -> Floats:
        return np.where(self.codes < self.ordered, self.numbers, np.nan)


@dataclass(frozen=True, eq=False)
class Nesting:
    key: ColumnName
    within: ColumnName
    """It is drawn before the key."""
    excluded: Array[NDArray[Any]]
    """By the key's cell and then the other's."""


def context_cells(values: pl.Series, *, is_fine: bool = False) -> Binning:
    return binning_of(values, _BINS * (1 + 2 * is_fine), _LEVELS)


def context_codes(binning: Binning, values: pl.Series) -> NDArray[np.intp]:
    """With null last."""
    return (binning.codes(values) - 1) % binning.size


@dataclass
class Slots:
    """The numbers of the variables that stand for one column. Each list has one for each part."""

    name: str
    course: Course
    codec: Codec
    mode: int | None = None
    """How the row gets its value: directly, by one of the gaps, or as a copy."""
    choice: int | None = None
    """The same, before it is drawn whether the row `takes_step`."""
    takes_step: int | None = None
    lead: int | None = None
    """The later gap that the previous value would have."""
    direct: list[int] = field(default_factory=list)
    value: list[int] = field(default_factory=list)
    """The same as `direct`, unless some rows get their value in another way."""
    previous: list[int] = field(default_factory=list)
    first: int | None = None
    memory: int | None = None
    """The mean rank so far of a number, or the level before the last change."""
    floor: int | None = None
    spare: int | None = None
    """How many of the ranks above the previous one the remaining rows can do without."""
    room: int | None = None
    """The gap at which the remaining rows would just reach the column's ceiling."""
    gaps: dict[int, int] = field(default_factory=dict)
    previous_gap: int | None = None
    changed: int | None = None
    previous_attributes: dict[str, int] = field(default_factory=dict)
    attributes: dict[str, int] = field(default_factory=dict)

    @cached_property
    def parts(self) -> list[tuple[ColumnPart, Cells]]:
        return list(self.codec.cells.items())

    @property
    def cells(self) -> Cells:
        """Of the value, or of a moment's day."""
        return self.parts[0][1]


@dataclass(frozen=True, eq=False)
class Steps:
    """All that decides a sequence's variables. Their conditional distributions are not here."""

    codec: Codec
    courses: Mapping[ColumnName, Course]
    """For each column, in the order in which they are drawn."""
    context: Mapping[ColumnName, Binning]
    """The ancestors' columns."""
    attributes: Mapping[ColumnName, Mapping[ColumnName, Attribute]]
    """By the column that holds the place of a public row."""
    nested: tuple[Nesting, ...] = ()

    @property
    def variables(self) -> list[Variable]:
        return self._built[0]

    @property
    def columns(self) -> list[Slots]:
        return self._built[1]

    def possible(self, parents: pl.DataFrame, counts: Indices) -> Indices:
        """No more rows than a parent has public rows to point to, if it points to each once."""
        for name in self.attributes:
            course = self.courses[name]
            ends = {e.side: e.term.column for e in course.limits if not e.term.is_previous}
            if (
                course.never_repeats(name)
                and len(ends) == 2
                and {*ends.values()} <= {*parents.columns}
            ):
                room = (parents[ends["ceiling"]] - parents[ends["floor"]] + 1).fill_null(0)
                counts = np.minimum(counts, room.to_numpy().clip(0))
        return counts

    @cached_property
    def drawn(self) -> list[int]:
        return [number for number, each in enumerate(self.variables) if each.cells]

    @cached_property
    def _built(self) -> tuple[list[Variable], list[Slots]]:
        places = len(PLACES) + 1
        found = [Variable(name, places, places) for name in ("rows", "position", "rows to come")]
        for name, cells in self.context.items():
            found.append(Variable(name, cells.size, (cells.size - 1) * isinstance(cells, Bins)))
        columns = [Slots(n, course, self.codec.select([n])) for n, course in self.courses.items()]
        for slots in columns:
            _add_history(found, slots, self.attributes.get(slots.name) or {})
        for slots in columns:
            _add_row(found, slots, self.attributes.get(slots.name))
        return found, columns


def _added(found: list[Variable], variable: Variable) -> int:
    found.append(variable)
    return len(found) - 1


def _like(name: str, cells: Cells, column: str) -> Variable:
    return Variable(name, cells.size, cells.filled * isinstance(cells, NumberCells), column=column)


def _pointer(name: str, cells: Cells, column: str, *, is_memory: bool) -> Variable:
    return replace(_like(name, cells, column), size=cells.size + 1, is_memory=is_memory)


def _classifying(attributes: Mapping[str, Attribute]) -> dict[str, Attribute]:
    few = [
        (n, each) for n, each in attributes.items() if np.unique(each.codes).size <= _FEW_CLASSES
    ]
    return dict(sorted(few, key=lambda each: bool(each[1].ordered))[:_MOST_CLASSES])


def _classes(cells: Cells, attributes: Mapping[str, Attribute]) -> tuple[NDArray[np.intp], ...]:
    """A cell of several ranks has the class of its first."""
    assert isinstance(cells, NumberCells)
    ranks = np.append(cells.lows[cells.starts[:-1]], -1).astype(np.intp)[: cells.size]
    found = (each.codes[ranks] for each in _classifying(attributes).values())
    return tuple(np.unique(each, return_inverse=True)[1] for each in found)


def _add_history(found: list[Variable], slots: Slots, attributes: Mapping[str, Attribute]) -> None:
    name, cells, later = slots.name, slots.cells, slots.course.later
    if slots.course.is_constant:
        return
    slots.previous = [
        _added(found, _pointer(f"the previous {name}", each, name, is_memory=False))
        for _, each in slots.parts
    ]
    slots.first = _added(found, _pointer(f"the first {name}", cells, name, is_memory=True))
    memory = Variable(f"{name} so far", MEANS + 1, MEANS, column=name, is_memory=True)
    if not isinstance(cells, NumberCells):
        memory = _pointer(f"the former {name}", cells, name, is_memory=True)
    slots.memory = _added(found, memory)
    for label, each in _classifying(attributes).items():
        size, label_before = int(each.codes.max()) + 1, f"the previous {label}"
        before = Variable(label_before, size, each.ordered, column=name)
        slots.previous_attributes[label] = _added(found, before)
    if later and later.cells:
        label = f"the previous gap of {name}"
        slots.previous_gap = _added(found, _pointer(label, later.cells, name, is_memory=True))


def _add_row(
    found: list[Variable], slots: Slots, attributes: Mapping[str, Attribute] | None
) -> None:
    name, course, when = slots.name, slots.course, None
    if course.gaps or course.is_constant:
        how = Variable(f"how {name} is made", COPIED + 1, 0, column=name, is_memory=True)
        slots.mode = slots.choice = _added(found, how)
        if course.step and course.later and course.later.cells:
            lead = _pointer(f"the lead of {name}", course.later.cells, name, is_memory=True)
            slots.lead, answers = _added(found, lead), LevelCells.of(("no", "yes"), False)
            whether = _like(f"whether {name} follows the previous", answers, name)
            slots.takes_step = _added(
                found, replace(whether, cells=answers, when=(slots.mode, LATER))
            )
            slots.mode = _added(found, how)
        when = slots.mode, DIRECT
    if attributes is not None and course.limits and not course.gaps:
        slots.floor = _added(
            found, _pointer(f"the lowest {name}", slots.cells, name, is_memory=True)
        )
        spare = Variable(f"the spare values of {name}", SPARE + 2, SPARE + 2, column=name)
        slots.spare = _added(found, replace(spare, is_memory=True))
    for number, (_, cells) in enumerate(slots.parts):
        sources = slots.previous[number : number + 1]
        if number == 0:
            former = None if isinstance(cells, NumberCells) else slots.memory
            sources += [each for each in (slots.floor, slots.first, former) if each is not None]
        drawn = replace(_like(name, cells, name), cells=cells, sources=tuple(sources), when=when)
        classes = None if attributes is None else _classes(cells, attributes)
        slots.direct.append(_added(found, replace(drawn, classes=classes)))
    for number, gap in course.gaps.items():
        assert gap.cells is not None
        assert slots.mode is not None
        label, sources = f"the {('first gap', 'later gap', 'step')[number - 1]} of {name}", []
        if number == LATER and slots.previous_gap is not None:
            slots.room = _added(
                found, _pointer(f"the room for {name}", gap.cells, name, is_memory=True)
            )
            sources = [slots.previous_gap]
        drawn = replace(_like(label, gap.cells, name), cells=gap.cells, when=(slots.mode, number))
        slots.gaps[number] = _added(found, replace(drawn, sources=tuple(sources)))
    slots.value = slots.direct
    if when:
        slots.value = [_added(found, _like(name, cells, name)) for _, cells in slots.parts]
    if slots.previous:
        slots.changed = _added(found, Variable(f"whether {name} changed", 3, 0, column=name))
    for label, each in (attributes or {}).items():
        slots.attributes[label] = _added(
            found, Variable(label, int(each.codes.max()) + 1, each.ordered)
        )
