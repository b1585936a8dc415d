"""The searches for what holds across a parent's rows. Each takes up what the last left open.

Public rows, with each column's own distribution and no ties, say what chance would do.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import get_args

import numpy as np
import polars as pl

from synthgate.codec.cells import Cells, LevelCells, NumberCells
from synthgate.codec.parts import ColumnPart
from synthgate.codec.table import Codec
from synthgate.data.dataset import UNIT
from synthgate.data.sequences import Sequences
from synthgate.data.types import (
    NUMBERS,
    SECONDS_PER_DAY,
    ColumnType,
    Floats,
    Indices,
    Mask,
    type_of,
)
from synthgate.discovery.sequences.course import Course, Gap, Limit, Place, Restriction, Side, Term
from synthgate.discovery.sequences.questions import Questions
from synthgate.expressions.syntax import value_text
from synthgate.privacy.units import limited, thinned

# Round numbers, not tuned.
_FEW_VALUES, _LISTED_VALUES, _SCORED_ROWS, _MOST_TERMS = 12, 64, 5_000, 12
_SEEN_VALUES = 256
_WINDOWS = (1 / 3, 1 / 10, 1 / 40, 0.0)
"""As shares of a column's spread. A gap scores the mean share of rows in its fullest of each."""
_LEAST_SCORE, _MARGIN, _A_TERM = 0.42, 0.15, 0.05
"""A gap must score this, and that much more than the column does alone. Each further term costs."""
_BROKEN_BY_CHANCE = 0.08
"""Of the rows. A limit that fewer would break says little."""
_DAYS_A_MONTH = 30.44
_LEAST_REPEATS, _LEAST_STEPS = 0.2, 0.08
_UNUSUAL, _SEVERAL = 0.01, 2.0
"""The noise on a share of unusual units. By chance, a row or two would differ for each of them."""


def constant_columns(questions: Questions, names: Sequence[str]) -> list[str]:
    """Those that a parent's rows share, though they differ between parents."""

    def unusual(rows: Sequences) -> list[int]:
        """The units that do not start with the commonest value, in a first sequence of several."""
        starts = rows.starts[rows.counts > 1]
        firsts = rows.frame[starts[np.unique(rows.units[starts], return_index=True)[1]]]
        counts = (firsts[name].unique_counts().to_numpy() for name in names)
        return [firsts.height - int(each.max(initial=0)) for each in counts]

    if not names:
        return []
    purpose = "constant columns"
    counts, sigma = questions.count(unusual, len(names), _UNUSUAL * questions.units, purpose)
    by_chance = (_SEVERAL * (counts - 2 * sigma)).clip(0, questions.units).tolist()
    found = questions.obeyed(names, lambda name, rows: rows.changes(name), by_chance, purpose)
    return [name for name in names if name in found]


def equal_columns(
    questions: Questions, pairs: Sequence[tuple[str, str]], purpose: str
) -> list[tuple[str, str]]:
    """The pairs that agree wherever both have a value. A column is first in at most one."""

    def differ(pair: tuple[str, str], rows: Sequences) -> Mask:
        return (rows.frame[pair[0]] != rows.frame[pair[1]]).fill_null(False).to_numpy()

    def one_is_null(pair: tuple[str, str], rows: Sequences) -> Mask:
        first, second = (rows.frame[name].is_null().to_numpy() for name in pair)
        return np.asarray(differ(pair, rows) | (second & ~first))

    by_chance = [questions.units / 2] * len(pairs)
    return questions.obeyed(pairs, one_is_null, by_chance, purpose, lambda a, b: a[0] == b[0])


@dataclass
class CourseSearch:
    questions: Questions
    codec: Codec
    """Of the table's own columns, in the order in which they are drawn."""
    chance: Sequences
    """Public parents, with independent rows."""
    scale: float
    """How many of the real units one of theirs stands for."""
    outside: Sequence[str]
    """The numbers of ancestors and of public rows."""
    courses: dict[str, Course]
    skipped: Collection[str]
    """The columns about which nothing is to be found."""
    places: Collection[str] = ()
    """Ranks in public tables, of which it is still asked whether they repeat."""

    def find_limits(self, *, within_rows: bool) -> None:
        """Within a row, only for columns that the search for its structure may not rewrite."""
        candidates = []
        for name in self._ordered:
            course, own = self.courses[name], Term(name, is_previous=True)
            if within_rows:
                terms = self._terms(name, self._earlier(name)) if course.terms else []
            else:
                others = self._terms(name, self._ordered, is_previous=True)
                terms = self._terms(name, self.outside)
                terms += others if self._is_moment(name) else [own]
            for term, side in product(terms, get_args(Side)):
                strictness = (True, False) if term == own else (False,)
                limits = (Limit(term, side, is_strict) for is_strict in strictness)
                candidates += [(name, each) for each in limits if each not in course.limits]

        def breaks(candidate: tuple[str, Limit], rows: Sequences) -> Mask:
            return candidate[1].breaks(rows.numbers(candidate[0]), rows.numbers)

        def is_implied(found: tuple[str, Limit], other: tuple[str, Limit]) -> bool:
            return other == (found[0], replace(found[1], is_strict=False))

        later = max(np.mean(~self.chance.is_first), 1e-9)
        candidates = [
            each
            for each in candidates
            if breaks(each, self.chance).mean()
            >= _BROKEN_BY_CHANCE * (later if each[1].term.is_previous else 1)
        ]
        by_chance = [self._by_chance(breaks(each, self.chance)) for each in candidates]
        found = self.questions.obeyed(candidates, breaks, by_chance, "limits on a row", is_implied)
        for name, limit in found:
            known = (*self.courses[name].limits, limit)
            kept = (
                a for a in known if not (not a.is_strict and replace(a, is_strict=True) in known)
            )
            self.courses[name] = replace(self.courses[name], limits=tuple(kept))

    def find_gaps(self) -> None:
        """What each number of many values is best learnt from, in first rows and in later ones."""
        for name in self._ordered:
            course, own = self.courses[name], Term(name, is_previous=True)
            runs_one_way = any(limit.term == own for limit in course.limits)
            is_counter = any(limit.term == own and limit.is_strict for limit in course.limits)
            if self._is_listed(name, 0 if is_counter else _FEW_VALUES):
                continue
            first = self._best_gap(name, self._gaps(name, is_first=True), is_first=True)
            later = None
            if not (course.is_constant or self.chance.is_first.all()):
                gaps = self._gaps(name, is_first=False)
                later = self._best_gap(name, gaps, is_first=False, is_needed=runs_one_way)
            if first is None and later and not any(term.is_previous for term in later.terms):
                first = later
            course = replace(course, first=first, later=later)
            if runs_one_way and later and own not in later.terms:
                stepping = replace(course, step=Gap((own,)))
                course = stepping if self._often_steps(name, stepping) else course
            self.courses[name] = course

    def _often_steps(self, name: str, course: Course) -> bool:
        def counted(rows: Sequences) -> list[int]:
            chosen = self._some(rows, ~rows.is_first, _SCORED_ROWS)
            steps = int(course.takes_step(rows.numbers(name), rows.numbers)[chosen].sum())
            return [steps, len(chosen) - steps]

        sigma = _LEAST_STEPS / 8 * self.questions.units
        (steps, others), sigma = self.questions.count(counted, 1, sigma, f"the steps of {name}")
        return bool(steps > max(_LEAST_STEPS * (steps + others), 8 * sigma))

    def find_lead(self) -> tuple[str, int] | None:
        """A level that exactly one row of each parent has, such as the head of a household."""

        def breaks(candidate: tuple[str, int], rows: Sequences) -> Mask:
            has_it = self.codes(candidate[0], rows.frame) == candidate[1]
            return np.asarray(np.bincount(rows.parent, has_it)[rows.parent] != 1)

        candidates = [(name, cell) for name in self._few for cell in range(self._cells(name).size)]
        by_chance = [self._by_chance(breaks(each, self.chance)) for each in candidates]
        purpose = "a level that one row of each parent has"
        found = self.questions.obeyed(candidates, breaks, by_chance, purpose, lambda *_: True)
        return found[0] if found else None

    def find_restrictions(self) -> None:
        candidates = []
        for name in (name for name in self._few if not self.courses[name].terms):
            cells = self._cells(name)
            for cell, place in product(range(cells.size), get_args(Place)[:-1]):
                kinds = [False, True] if cells.size > 2 or place == "after itself" else [False]
                label = self._label(name, cell)
                candidates += [(name, Restriction(cell, place, each, label)) for each in kinds]
        for part, cells in self.codec.cells.items():
            if part.role == "value" and _has_single_values(cells) and self._may_repeat(part.column):
                candidates += [(part.column, Restriction(None, "again"))] * (
                    cells.size <= _SEEN_VALUES
                )
                candidates.append((part.column, Restriction(None, "after itself")))
        coded: dict[tuple[str, int], Indices] = {}

        def breaks(candidate: tuple[str, Restriction], rows: Sequences) -> Mask:
            name, restriction = candidate
            if (name, id(rows)) not in coded:
                coded[name, id(rows)] = self.codes(name, rows.frame)
            codes = coded[name, id(rows)]
            if restriction.place == "again":
                pairs = pl.Series(rows.parent * _SEEN_VALUES + codes)
                return ~pairs.is_first_distinct().to_numpy()
            places = np.roll(codes, 1), rows.is_first, rows.is_last
            return restriction.breaks(restriction.member, codes, *places)

        def is_implied(found: tuple[str, Restriction], other: tuple[str, Restriction]) -> bool:
            if found[0] != other[0]:
                return False
            left = breaks(other, self.chance) & ~breaks(found, self.chance)
            return bool(left.sum() <= 0.2 * breaks(other, self.chance).sum())

        by_chance = [self._by_chance(breaks(each, self.chance)) for each in candidates]
        purpose = "values that belong to a place in a sequence"
        for name, each in self.questions.obeyed(candidates, breaks, by_chance, purpose, is_implied):
            kept = (*self.courses[name].restrictions, each)
            self.courses[name] = replace(self.courses[name], restrictions=kept)

    def find_repeats(self, codec: Codec) -> None:
        """How often a value is the last one again, where `codec` has several to a cell."""
        parts = [
            part
            for part, cells in codec.cells.items()
            if not self.courses[part.column].is_constant
            and self.courses[part.column].later is None
            and part.role in ("value", "day")
            and not _has_single_values(cells)
        ]
        if not parts or self.chance.is_first.all():
            return

        def counted(rows: Sequences) -> list[int]:
            chosen, counts = self._some(rows, ~rows.is_first, math.inf), []
            for part in parts:
                cells = codec.cells[part]
                codes = cells.encode(part.values(rows.frame))
                is_wide = np.append(~_single_cells(cells), False)
                near = chosen[(codes[chosen] == codes[chosen - 1]) & is_wide[codes[chosen]]]
                changed = int(rows.changes(part.column)[near].sum())
                counts += [len(near) - changed, changed]
            return counts

        sigma, purpose = 0.005 * self.questions.units, "values that are repeated exactly"
        counts, sigma = self.questions.count(counted, len(parts), sigma, purpose)
        for part, (same, other) in zip(parts, counts.reshape(-1, 2).clip(0).tolist(), strict=True):
            if same > max(3 * sigma, _LEAST_REPEATS * (same + other)):
                course = self.courses[part.column]
                self.courses[part.column] = replace(course, repeats=same / (same + other))

    def codes(self, name: str, frame: pl.DataFrame) -> Indices:
        return self._cells(name).encode(frame[name]).astype(np.intp)

    @property
    def _varying(self) -> list[str]:
        return [
            n for n, each in self.courses.items() if not (each.is_constant or n in self.skipped)
        ]

    @property
    def _ordered(self) -> list[str]:
        return [name for name in self._varying if self.codec.types[name].is_ordered]

    @property
    def _few(self) -> list[str]:
        """The varying columns of few values, each in a cell of its own."""
        whole = {p.column: cells for p, cells in self.codec.cells.items() if p.role == "value"}
        return [
            name
            for name in self._varying
            if name in whole and 1 < whole[name].size <= _FEW_VALUES
            if _has_single_values(whole[name])
        ]

    def _cells(self, name: str) -> Cells:
        return self.codec.cells[ColumnPart(name)]

    def _label(self, name: str, cell: int) -> str:
        cells, stored = self._cells(name), self.codec.types[name]
        if cell == cells.filled:
            return "null"
        value = cells.decode(np.array([cell], np.int32), stored, np.random.default_rng(0))[0]
        return value_text(value, stored)

    def _by_chance(self, marks: Mask) -> float:
        return self.chance.units_with(marks) * self.scale

    def _may_repeat(self, name: str) -> bool:
        return name in (*self._varying, *self.places) and not any(
            each.is_strict for each in self.courses[name].limits
        )

    def _is_moment(self, name: str) -> bool:
        return self.codec.types[name].kind in ("date", "datetime")

    def _is_listed(self, name: str, few: int) -> bool:
        """Whether it has few values, or uneven ones such as the waves of a survey."""
        cells = self.codec.cells.get(ColumnPart(name))
        if not (isinstance(cells, NumberCells) and (cells.lows == cells.highs).all()):
            return False
        steps = np.diff(cells.lows.astype(float))
        is_uneven = steps.size > 1 and np.mean(steps > 1.5 * steps.min()) > 0.2
        return bool(cells.lows.size <= (_LISTED_VALUES if is_uneven else few))

    def _earlier(self, name: str) -> list[str]:
        names = list(self.courses)
        earlier = (other for other in names[: names.index(name)] if other not in self.skipped)
        return [
            other
            for other in earlier
            if self.codec.types[other].is_ordered
            and (other not in self._few or self.courses[other].limits)
        ]

    def _terms(self, name: str, others: Sequence[str], is_previous: bool = False) -> list[Term]:
        """Those of the others that are measured as this column is."""
        own, schema = self.codec.types[name], self.chance.frame.schema
        scales = {other: _scale(own, type_of(schema[other])) for other in others}
        terms = [Term(other, is_previous, scale) for other, scale in scales.items() if scale]
        return terms[:_MOST_TERMS]

    def _gaps(self, name: str, *, is_first: bool) -> list[Gap]:
        outside, earlier = (self._terms(name, each) for each in (self.outside, self._earlier(name)))
        sums: list[tuple[Term, ...]] = [(term,) for term in (*outside, *earlier)]
        if not self._is_moment(name):
            sums += [(a, _negative(b)) for a, b in product(earlier[:2], outside)]
        if not is_first:
            own = Term(name, is_previous=True)
            others = self._terms(name, [n for n in self._ordered if n != name], is_previous=True)
            sums = [(own,), *sums, *((term,) for term in others if self._is_moment(name))]
            for term in earlier:
                change = term, _negative(replace(term, is_previous=True))
                sums.append((own, *change))
                if not self._is_moment(name):
                    sums += [(own, term), (own, _negative(term))]
                    sums += [change, tuple(map(_negative, change))]
        gaps = [Gap(terms) for terms in sums]
        if self.codec.types[name].kind == "date":
            gaps += [Gap(terms, in_months=True) for terms in sums if len(terms) == 1]
        return gaps

    def _best_gap(
        self, name: str, gaps: list[Gap], *, is_first: bool, is_needed: bool = False
    ) -> Gap | None:
        values = self.chance.numbers(name)
        if not gaps or np.isnan(values).all():
            return None
        spread = np.ptp(np.nanquantile(values, (0.25, 0.75))) or np.nanstd(values)
        marks = partial(_scored_rows, name, is_first, is_needed)
        units = self._by_chance(marks(self.chance))
        rate = min(_SCORED_ROWS / max(units, 1), 1.0)
        scores = partial(self._scores, name, gaps, marks, rate, float(spread), is_needed)
        index = self.questions.best(scores, _MARGIN / 3 * rate * units, f"the gaps of {name}")
        return gaps[index - 1] if index else gaps[0] if is_needed else None

    def _scores(
        self,
        name: str,
        gaps: list[Gap],
        marks: "partial[Mask]",
        rate: float,
        spread: float,
        is_needed: bool,
        rows: Sequences,
    ) -> Floats:
        """Of the column alone, and then of each gap. One more row raises each by at most 1."""
        chosen, stored = self._some(rows, marks(rows), _SCORED_ROWS, rate), self.codec.types[name]
        values = rows.numbers(name)[chosen]

        def numbers(column: str, is_previous: bool) -> Floats:
            return rows.numbers(column, is_previous)[chosen]

        alone = max(_fullest(values, spread) + _MARGIN * len(chosen), _LEAST_SCORE * len(chosen))
        scores = [0.0 if is_needed else alone]
        for gap in gaps:
            base = gap.base(numbers)
            found = values - base
            if gap.in_months:
                months = gap.between(base, values, stored)
                is_whole = gap.added(base, months, stored) == values
                found = np.where(is_whole, months * _DAYS_A_MONTH, np.nan)
            scores.append(_fullest(found, spread) * (1 - _A_TERM * (len(gap.terms) - 1)))
        return np.array(scores) / (1 + _MARGIN)

    def _some(self, rows: Sequences, marks: Mask, wanted: float, rate: float = 1.0) -> Indices:
        """Some of the marked rows: with noise, one for each unit."""
        places = pl.DataFrame([rows.frame[UNIT], pl.Series("row", range(len(marks)))]).filter(marks)
        each = 1 if self.questions.curator.is_private else wanted / self.questions.units
        kept = limited(thinned(places, rate, "scores"), math.ceil(min(each, _SCORED_ROWS)))
        return kept["row"].to_numpy().astype(np.intp)


def _scored_rows(name: str, is_first: bool, counts_repeats: bool, rows: Sequences) -> Mask:
    """Repeated values are kept without a gap, so they are no reason for one."""
    place = rows.is_first if is_first else ~rows.is_first if counts_repeats else rows.changes(name)
    return np.asarray(place & ~np.isnan(rows.numbers(name)))


def _fullest(numbers: Floats, spread: float) -> float:
    """The most numbers in one window, on average over the widths."""
    line = np.sort(numbers[np.isfinite(numbers)])
    ends = (np.searchsorted(line, line + (share + 1e-6) * spread, "right") for share in _WINDOWS)
    return float(np.mean([(each - np.arange(line.size)).max(initial=0) for each in ends]))


def _negative(term: Term) -> Term:
    return replace(term, scale=-term.scale)


def _scale(own: ColumnType, other: ColumnType) -> float:
    """What turns the other's numbers into this column's, or 0 if nothing does."""
    if own.kind == other.kind or (own.kind in NUMBERS and other.kind in NUMBERS):
        return float(other.is_ordered)
    return SECONDS_PER_DAY * float((own.kind, other.kind) == ("datetime", "date"))


def _single_cells(cells: Cells) -> Mask:
    """Which of the filled cells hold one value."""
    if isinstance(cells, LevelCells):
        return np.asarray(np.diff(cells.starts) == 1)
    return np.asarray(cells.lows[cells.starts[:-1]] == cells.highs[cells.starts[1:] - 1])


def _has_single_values(cells: Cells) -> bool:
    return bool(_single_cells(cells).all())
