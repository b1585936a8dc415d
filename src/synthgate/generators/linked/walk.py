"""Walking down many sequences at once, to read real rows or to draw new ones.

Rows are held by position, and within one by parent, the longest sequence first. The rows at one
position are then a slice, and their predecessors are the start of the slice before.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import Codes, NumberCells
from synthgate.codec.numerics import balanced_uniforms, draw_cells, plain_uniforms
from synthgate.data.sequences import Sequences, positions_of
from synthgate.data.types import (
    SECONDS_PER_DAY,
    Floats,
    Indices,
    Mask,
    Singles,
    to_numbers,
)
from synthgate.discovery.sequences.course import FIRST, LATER, STEP, Gap
from synthgate.generators.linked.number_line import (
    cells_holding,
    decoded,
    drawn_numbers,
    encoded,
    numbers_in,
    ranks_of,
    usualness,
)
from synthgate.generators.linked.room import (
    Setting,
    cells_outside,
    gaps_outside,
    leaving_room,
    range_of,
)
from synthgate.generators.linked.variables import (
    COPIED,
    COUNT,
    DIRECT,
    MEANS,
    PLACES,
    POSITION,
    REMAINING,
    SPARE,
    Slots,
    Steps,
    context_codes,
)

RULED_OUT = np.float32(-50)
"""Added to the logit of a cell that a row must not have. Some cell is always left."""
_TRIES, _CANDIDATES, _BALANCED_ROWS = 3, 12, 200
_FAINTEST = -80.0


class Conditionals(Protocol):
    def logits(self, codes: Codes) -> Iterator[Singles]:
        """For each drawn variable, by cell and row. It reads earlier codes as it gets there."""


class Walk:
    def __init__(self, steps: Steps, parents: pl.DataFrame, counts: Indices) -> None:
        """So many rows for each of the parents, of which only the given variables are known."""
        self.steps = steps
        by_length = np.argsort(-counts, kind="stable")
        alive = np.bincount(counts)[:0:-1].cumsum()[::-1] if counts.size else counts
        self._ends = np.append(0, alive.cumsum())
        self.parent = by_length[positions_of(alive)]
        self.position = np.repeat(np.arange(alive.size), alive)
        self.remaining = counts[self.parent] - 1 - self.position
        self.codes: Codes = np.zeros((len(steps.variables), self.parent.size), np.int32)
        places = {
            COUNT: counts[self.parent] - 1,
            POSITION: self.position,
            REMAINING: self.remaining,
        }
        for variable, rows in places.items():
            self.codes[variable] = np.searchsorted(PLACES, rows, "right")
        for variable, (name, cells) in enumerate(steps.context.items(), len(places)):
            self.codes[variable] = context_codes(cells, parents[name])[self.parent]
        self.ruled_out: dict[int, Mask] = {}
        """If it was asked for: by variable, row and cell, what the limits left out."""
        self.is_lost = np.zeros(self.parent.size, bool)
        self._numbers: dict[tuple[str, bool], Floats] = {}
        self._terms = {term for course in steps.courses.values() for term in course.terms}
        for name in {term.column for term in self._terms} & {*parents.columns}:
            self._numbers[name, False] = to_numbers(parents[name])[self.parent]
        self._recalled = {term.column for term in self._terms if term.is_previous}
        self._sums = np.zeros((len(steps.columns), 2, counts.size))
        self._seen = {
            slots.name: np.zeros((self.parent.size, slots.cells.size), bool)
            for slots in steps.columns
            if any(each.place == "again" for each in slots.course.restrictions)
        }

    @classmethod
    def read(cls, steps: Steps, rows: Sequences, longest: int) -> Self:
        """The variables of real rows, each from its own parent's alone. It stops at `longest`."""
        walk = cls(steps, rows.frame[rows.starts], np.minimum(rows.counts, longest))
        walk.remaining = rows.counts[walk.parent] - 1 - walk.position
        walk.codes[REMAINING] = np.searchsorted(PLACES, walk.remaining, "right")
        places, everything = rows.starts[walk.parent] + walk.position, slice(None)
        for slots in steps.columns:
            walk.codes[slots.value] = slots.codec.encode(rows.frame)[:, places]
            if isinstance(slots.cells, NumberCells):
                walk._numbers[slots.name, False] = rows.numbers(slots.name)[places]
        for position in range(len(walk._ends) - 1):
            walk._recall(position)
        for slots in steps.columns:
            if slots.mode is not None or slots.floor is not None:
                walk._read_column(slots, walk._setting(slots, everything))
            walk._settle(slots, everything)
        for position in range(len(walk._ends) - 1):
            walk._recall_gaps(position)
        return walk

    def draw(
        self, model: Conditionals, rng: np.random.Generator, *, for_fitting: bool = False
    ) -> Self:
        """`for_fitting` notes what was ruled out, and skips values that no variable depends on."""
        needed = {term.column for term in self._terms} | {*self.steps.attributes}
        for position in range(len(self._ends) - 1):
            rows = self._at(position)
            self._recall(position)
            self._recall_gaps(position)
            size = rows.stop - rows.start
            uniforms = (balanced_uniforms if size > _BALANCED_ROWS else plain_uniforms)(size, rng)
            step = _Step(
                self, position, model.logits(self.codes[:, rows]), uniforms, rng, for_fitting
            )
            for slots in self.steps.columns:
                step.draw(slots, not for_fitting or slots.name in needed or slots.mode is not None)
                self._settle(slots, rows)
        return self

    def values(self) -> tuple[pl.DataFrame, Indices]:
        """The drawn rows in sequence, and their parents. A lost row ends its sequence."""
        order = np.lexsort((self.position, self.parent))
        lost = self.is_lost[order].cumsum()
        starts = np.arange(order.size) - self.position[order]
        order = order[lost == (lost - self.is_lost[order])[starts]]
        columns = [
            decoded(slots, self.numbers(slots.name)[order]).alias(slots.name)
            for slots in self.steps.columns
        ]
        return pl.DataFrame(height=order.size).hstack(columns), self.parent[order]

    def numbers(self, name: str, is_previous: bool = False) -> Floats:
        """A column on the number line, where a level is its place in the list."""
        if (name, is_previous) not in self._numbers:
            self._numbers[name, is_previous] = np.full(self.parent.size, np.nan)
        return self._numbers[name, is_previous]

    def _at(self, position: int) -> slice:
        return slice(int(self._ends[position]), int(self._ends[position + 1]))

    def _before(self, position: int) -> slice:
        rows, start = self._at(position), int(self._ends[position - 1])
        return slice(start, start + rows.stop - rows.start)

    def _recall(self, position: int) -> None:
        """Set what the rows at this position know of those before them."""
        rows, codes, variables = self._at(position), self.codes, self.steps.variables
        before, size = self._before(position), rows.stop - rows.start
        for slots, sums in zip(self.steps.columns, self._sums[..., :size], strict=True):
            if slots.first is None or slots.memory is None:
                continue
            if not position:
                for variable in (*slots.previous, slots.first, slots.memory):
                    codes[variable, rows] = variables[variable].size - 1
                for variable in slots.previous_attributes.values():
                    codes[variable, rows] = variables[variable].size - 1
                continue
            for label, variable in slots.previous_attributes.items():
                places = np.nan_to_num(self.numbers(slots.name)[before], nan=-1).astype(np.intp)
                codes[variable, rows] = self.steps.attributes[slots.name][label].codes.take(
                    places, mode="wrap"
                )
            for previous, value in zip(slots.previous, slots.value, strict=True):
                codes[previous, rows] = codes[value, before]
            last, cells = codes[slots.value[0], before], slots.cells
            if (seen := self._seen.get(slots.name)) is not None:
                seen[rows] = seen[before]
                seen[rows][np.arange(size), last] = True
            codes[slots.first, rows] = codes[slots.value[0], :size]
            if isinstance(cells, NumberCells):
                sums += ranks_of(cells).take(last, axis=1)
                means = sums[0] / np.maximum(sums[1], 1)
                codes[slots.memory, rows] = np.where(sums[1] > 0, means * MEANS, MEANS)
            else:
                older = codes[slots.previous[0], before]
                former = np.where(older == last, codes[slots.memory, before], older)
                codes[slots.memory, rows] = former
        for name in self._recalled if position else ():
            latest, known = self.numbers(name)[before], self.numbers(name, True)[before]
            self.numbers(name, True)[rows] = np.where(np.isnan(latest), known, latest)

    def _recall_gaps(self, position: int) -> None:
        rows, before = self._at(position), self._before(position)
        for slots in self.steps.columns:
            if slots.previous_gap is not None:
                none = self.steps.variables[slots.previous_gap].size - 1
                self.codes[slots.previous_gap, rows] = none
                if position:
                    gaps, had_one = (
                        self.codes[slots.gaps[LATER], before],
                        self.codes[slots.mode, before] == LATER,
                    )
                    self.codes[slots.previous_gap, rows] = np.where(had_one, gaps, none)

    def _setting(self, slots: Slots, rows: slice) -> Setting:
        """It also sets the column's variables that follow from it."""
        course, stored, is_first = (
            slots.course,
            slots.codec.types[slots.name],
            self.position[rows] == 0,
        )

        def numbers(name: str, is_previous: bool) -> Floats:
            return self.numbers(name, is_previous)[rows]

        mode = np.where(is_first | (not course.is_constant), DIRECT, COPIED)
        bases = {number: gap.base(numbers) for number, gap in course.gaps.items()}
        for number, base in reversed(bases.items()):
            mode[np.isfinite(base) & (is_first == (number == FIRST))] = number
        if slots.lead is not None and course.later and course.later.cells:
            cells, lead = (
                course.later.cells,
                course.later.between(bases[LATER], bases[STEP], stored),
            )
            self.codes[slots.lead, rows] = np.where(
                np.isnan(lead), cells.size, cells_holding(cells, lead)
            )
        low, high = np.full((2, mode.size), [[-np.inf], [np.inf]])
        for limit in course.limits:
            bound = limit.bound(numbers, stored)
            low, high = (
                (np.fmax(low, bound), high)
                if limit.side == "floor"
                else (low, np.fmin(high, bound))
            )
        is_stuck = low > high
        if course.terms and slots.cells.filled:
            least, most = range_of(slots)
            low, high = (
                np.maximum(low, np.minimum(least, high)),
                np.minimum(high, np.maximum(most, low)),
            )
            if course.later and course.later.cells and slots.room is not None:
                room = course.later.between(bases[LATER], high, stored) / (self.remaining[rows] + 1)
                cells = course.later.cells
                self.codes[slots.room, rows] = np.where(
                    mode == LATER, cells_holding(cells, room), cells.size
                )
            high = np.maximum(leaving_room(slots, high, self.remaining[rows]), low)
        if slots.mode is not None:
            self.codes[slots.mode, rows] = self.codes[slots.choice, rows] = mode
        if slots.floor is not None:
            floor = cells_holding(slots.cells, low)
            if (seen := self._seen.get(slots.name)) is not None:
                floor = (~seen[rows] & (np.arange(slots.cells.size) >= floor[:, None])).argmax(
                    axis=1
                )
            self.codes[slots.floor, rows] = floor
            previous = self.codes[slots.previous[0], rows]
            above = cells_holding(slots.cells, high) - np.where(is_first, floor - 1, previous)
            self.codes[slots.spare, rows] = (above - self.remaining[rows]).clip(0, SPARE + 1)
        return Setting(mode, bases, low, high, is_stuck)

    def _forbidden(self, slots: Slots, setting: Setting | None, rows: slice) -> Mask | None:
        """By cell and row."""
        cells, marks = slots.cells, None
        if setting and isinstance(cells, NumberCells) and slots.course.terms:
            is_timed = slots.parts[0][0].role == "day" and len(slots.parts) > 2
            unit = SECONDS_PER_DAY if is_timed else 1
            marks = cells_outside(cells, setting.low / unit - is_timed, setting.high / unit)
        for each in slots.course.restrictions:
            if each.place == "again":
                broken = self._seen[slots.name][rows].T
            else:
                cell = (
                    None
                    if each.member is None
                    else np.append(cells.cell, cells.filled)[each.member]
                )
                places = self.position[rows] == 0, self.remaining[rows] == 0
                previous = self.codes[slots.previous[0], rows]
                broken = each.breaks(cell, np.arange(cells.size)[:, None], previous, *places)
            marks = broken if marks is None else marks | broken
        for nesting in (each for each in self.steps.nested if each.key == slots.name):
            within = next(each for each in self.steps.columns if each.name == nesting.within)
            broken = nesting.excluded[:, self.codes[within.value[0], rows]]
            marks = broken if marks is None else marks | broken
        return marks

    def _choose_steps(self, slots: Slots, setting: Setting, rows: slice, marks: Mask) -> None:
        marks = marks & (setting.mode == LATER) & np.isfinite(setting.bases[STEP])
        setting.mode[marks] = STEP
        self.codes[slots.takes_step, rows], self.codes[slots.mode, rows] = marks, setting.mode

    def _read_column(self, slots: Slots, setting: Setting) -> None:
        if slots.takes_step is not None:
            marks = slots.course.takes_step(self.numbers(slots.name), self.numbers)
            self._choose_steps(slots, setting, slice(None), marks)
        self.codes[slots.direct] = self.codes[slots.value] * (setting.mode == DIRECT)
        for number, gap in slots.course.gaps.items():
            assert gap.cells is not None
            stored = slots.codec.types[slots.name]
            gaps = gap.between(setting.bases[number], self.numbers(slots.name), stored)
            self.codes[slots.gaps[number]] = cells_holding(gap.cells, gaps) * (
                setting.mode == number
            )

    def _settle(self, slots: Slots, rows: slice) -> None:
        """Set what follows from a column's value."""
        if slots.changed is not None:
            previous = self.codes[slots.previous[0], rows]
            is_same = self.codes[slots.value[0], rows] == previous
            self.codes[slots.changed, rows] = np.where(self.position[rows] == 0, 2, is_same)
        for name, variable in slots.attributes.items():
            attribute = self.steps.attributes[slots.name][name]
            places = np.nan_to_num(self.numbers(slots.name)[rows], nan=-1).astype(np.intp)
            # A row with no place left is past the last, and is dropped later.
            self.codes[variable, rows] = attribute.codes.take(places, mode="wrap")
            self.numbers(name)[rows] = attribute.line.take(places, mode="wrap")


@dataclass(frozen=True)
class _Step:
    """Drawing the rows at one position."""

    walk: Walk
    position: int
    logits: Iterator[Singles]
    uniforms: Iterator[Floats]
    rng: np.random.Generator
    notes_limits: bool

    def draw(self, slots: Slots, needs_value: bool) -> None:
        walk, course, rows = self.walk, slots.course, self.walk._at(self.position)
        codes, is_free = walk.codes[:, rows], slots.mode is None and not course.limits
        setting = None if is_free else walk._setting(slots, rows)
        if setting and slots.takes_step is not None:
            drawn = self._cells(slots.takes_step, next(self.logits), None)
            walk._choose_steps(slots, setting, rows, drawn == 1)
        is_direct = True if setting is None else setting.mode == DIRECT
        values = walk.numbers(slots.name)[rows]
        for variable in slots.direct:
            logits = next(self.logits)
            if np.any(is_direct):
                marks = (
                    walk._forbidden(slots, setting, rows) if variable == slots.direct[0] else None
                )
                codes[variable] = self._cells(variable, logits, marks) * is_direct
        if np.any(is_direct) and (needs_value or setting):
            values[:] = self._direct(slots, setting)
        if setting is None:
            return
        for number, gap in course.gaps.items():
            logits, among = next(self.logits), setting.mode == number
            if among.any():
                found = self._by_gap(slots, number, gap, setting, logits)
                values[among] = found[among]
                codes[slots.gaps[number]] *= among
                if number == LATER and gap.is_fixed and gap.terms[1:]:
                    # A running balance that was cut to its limits would no longer add up.
                    walk.is_lost[rows] |= among & ((found < setting.low) | (found > setting.high))
        if self.position and course.is_constant:
            values[:] = walk.numbers(slots.name)[walk._before(self.position)]
            codes[slots.value] = walk.codes[slots.value, walk._before(self.position)]
            return
        walk.is_lost[rows] |= setting.is_stuck & ~np.isnan(values)
        if isinstance(slots.cells, NumberCells):
            np.clip(values, setting.low, np.maximum(setting.high, setting.low), out=values)
            codes[slots.value] = encoded(slots, values)
        else:
            codes[slots.value] = codes[slots.direct]

    def _cells(self, variable: int, logits: Singles, marks: Mask | None) -> NDArray[np.uint16]:
        if marks is not None:
            logits = _without(logits, marks)
            if self.notes_limits:
                if variable not in self.walk.ruled_out:
                    self.walk.ruled_out[variable] = np.zeros(
                        (self.walk.parent.size, len(marks)), bool
                    )
                self.walk.ruled_out[variable][self.walk._at(self.position)] = marks.T
        return _drawn(logits, next(self.uniforms))

    def _direct(self, slots: Slots, setting: Setting | None) -> Floats:
        walk, rows = self.walk, self.walk._at(self.position)
        codes = walk.codes[slots.direct, rows]
        values = drawn_numbers(slots, codes, self.rng)
        for _ in range(_TRIES if setting else 0):
            assert setting is not None
            outside = ((values < setting.low) | (values > setting.high)) & (setting.mode == DIRECT)
            if outside.any():
                values[outside] = drawn_numbers(slots, codes[:, outside], self.rng)
        if slots.course.repeats and self.position:
            is_near = codes[0] == walk.codes[slots.previous[0], rows]
            again = is_near & (self.rng.random(values.size) < slots.course.repeats)
            values[again] = walk.numbers(slots.name)[walk._before(self.position)][again]
        return values

    def _by_gap(
        self, slots: Slots, number: int, gap: Gap, setting: Setting, logits: Singles
    ) -> Floats:
        """A cell is given up, and another drawn, if none of its values suits the row."""
        assert gap.cells is not None
        stored, base, cells = slots.codec.types[slots.name], setting.bases[number], gap.cells
        marks, variable = gaps_outside(slots, number, setting), slots.gaps[number]
        drawn = self._cells(variable, logits, marks).astype(np.int32)
        values, left = np.full(base.size, np.nan), np.flatnonzero(setting.mode == number)
        for attempt in range(_TRIES):
            if attempt:
                logits[drawn[left], left] += RULED_OUT / 5
                drawn[left] = _drawn(
                    _without(logits[:, left], marks[:, left]), self.rng.random(left.size)
                )
            tries = _CANDIDATES if attempt or len(slots.parts) > 1 else 2
            gaps = numbers_in(cells, np.tile(drawn[left], tries), self.rng)
            found = gap.added(np.tile(base[left], tries), gaps, stored).reshape(tries, -1)
            weights = usualness(slots, found) * ~(
                (found < setting.low[left]) | (found > setting.high[left])
            )
            is_met = weights.any(axis=0)
            chosen = draw_cells(weights, 1 - self.rng.random(left.size))
            values[left], left = found[chosen, np.arange(left.size)], left[~is_met]
            if not left.size:
                break
        self.walk.codes[variable, self.walk._at(self.position)] = drawn
        return values


def _without(logits: Singles, marks: Mask) -> Singles:
    return np.asarray(logits + RULED_OUT * marks, np.float32)


def _drawn(logits: Singles, uniforms: Floats) -> NDArray[np.uint16]:
    weights = np.exp(np.maximum(logits - logits.max(axis=0), _FAINTEST))
    return draw_cells(weights, (1 - uniforms).astype(np.float32))
