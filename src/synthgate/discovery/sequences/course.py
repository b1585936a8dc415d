"""How one column runs through a parent's rows: what it starts from, and what it must keep to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import NumberCells
from synthgate.data.types import ColumnType, Floats
from synthgate.discovery.structure.relation import Finding
from synthgate.expressions.syntax import name_text
from synthgate.spec.sections import ColumnName

Numbers = Callable[[str, bool], Floats]
"""From a column, and whether its previous value is wanted, to a number for each row."""
Side = Literal["floor", "ceiling"]
Place = Literal["first", "later", "last", "earlier", "after itself", "again"]

FIRST, LATER, STEP = 1, 2, 3
"""The numbers of a column's gaps."""

_PLACES: dict[Place, str] = {
    "first": "the first row",
    "later": "a row but the first",
    "last": "the last row",
    "earlier": "a row but the last",
    "after itself": "a row after one that has it",
}


@dataclass(frozen=True)
class Term:
    """A number of the row, of its predecessor, of an ancestor or of a public row."""

    column: ColumnName
    is_previous: bool = False
    scale: float = 1.0

    def of(self, numbers: Numbers) -> Floats:
        return self.scale * numbers(self.column, self.is_previous)

    def __str__(self) -> str:
        return "the previous " * self.is_previous + name_text(self.column)


@dataclass(frozen=True)
class Gap:
    """A column as a sum of terms, and a gap that is learnt in its place."""

    terms: tuple[Term, ...]
    in_months: bool = False
    cells: NumberCells | None = None
    """Of the gap, in steps of the column's type, or else in months. None until they are found."""

    @property
    def is_fixed(self) -> bool:
        return self.cells is not None and bool(self.cells.lows[0] == self.cells.highs[-1])

    def base(self, numbers: Numbers) -> Floats:
        return np.asarray(sum(term.of(numbers) for term in self.terms))

    def between(self, base: Floats, values: Floats, column: ColumnType) -> Floats:
        if self.in_months:
            return _months(values) - _months(base)
        return np.rint((values - base) / column.step) if column.step else values - base

    def added(self, base: Floats, gaps: Floats, column: ColumnType) -> Floats:
        if not self.in_months:
            return base + gaps * (column.step or 1)
        start = _months(base)
        end = _first_day(start + gaps + 1) - 1
        is_end = base == _first_day(start + 1) - 1
        return np.where(
            is_end, end, np.minimum(base + _first_day(start + gaps) - _first_day(start), end)
        )

    def __str__(self) -> str:
        signed = (f"{'-' if term.scale < 0 else '+'} {term}" for term in self.terms)
        return " ".join(signed).removeprefix("+ ")


@dataclass(frozen=True)
class Limit:
    term: Term
    side: Side
    is_strict: bool = False

    def bound(self, numbers: Numbers, column: ColumnType) -> Floats:
        """The nearest value that is allowed, or NaN if any is."""
        sign, value = (1 if self.side == "floor" else -1), self.term.of(numbers)
        if not self.is_strict:
            return value
        return value + sign * column.step if column.step else np.nextafter(value, sign * np.inf)

    def breaks(self, values: Floats, numbers: Numbers) -> NDArray[np.bool_]:
        excess = (self.term.of(numbers) - values) * (1 if self.side == "floor" else -1)
        return excess >= 0 if self.is_strict else excess > 0

    def rule(self, column: str) -> str:
        sign = (">" if self.side == "floor" else "<") + "=" * (not self.is_strict)
        return f"{name_text(column)} {sign} {self.term}"


@dataclass(frozen=True)
class Restriction:
    """A value that rows in some place never have, or always do."""

    member: int | None
    """Of the column's cells, with null after the last. None stands for every one."""
    place: Place
    is_required: bool = False
    label: str = ""

    def breaks(
        self,
        cell: int | None,
        codes: NDArray[np.integer],
        previous: NDArray[np.integer],
        is_first: NDArray[np.bool_],
        is_last: NDArray[np.bool_],
    ) -> NDArray[np.bool_]:
        """For rows with these codes, where `cell` is the member's. The arrays may broadcast.

        It cannot tell whether a value comes "again".
        """
        if cell is None:
            return np.asarray((codes == previous) & ~is_first)
        places = {"first": is_first, "later": ~is_first, "last": is_last, "earlier": ~is_last}
        there = places.get(self.place, (previous == cell) & ~is_first)
        return np.asarray(there & ((codes == cell) != self.is_required))

    def rule(self, column: str) -> str:
        if self.member is None:
            other = "an earlier" if self.place == "again" else "the previous"
            return f"{name_text(column)} is never that of {other} row"
        how = "always" if self.is_required else "never"
        return f"{name_text(column)} is {how} {self.label} in {_PLACES[self.place]}"


@dataclass(frozen=True)
class Course:
    is_constant: bool = False
    first: Gap | None = None
    later: Gap | None = None
    step: Gap | None = None
    """From the previous value, for the later rows that are nearer to it than to their own base."""
    limits: tuple[Limit, ...] = ()
    restrictions: tuple[Restriction, ...] = ()
    repeats: float = 0.0
    """The chance that a value in the same cell as the previous one is that very value."""

    @property
    def gaps(self) -> dict[int, Gap]:
        """By their number: FIRST, LATER and STEP."""
        return {n: gap for n, gap in enumerate((self.first, self.later, self.step), 1) if gap}

    def takes_step(self, values: Floats, numbers: Numbers) -> NDArray[np.bool_]:
        if not (self.step and self.later):
            return np.zeros(values.shape, bool)
        previous, base = self.step.base(numbers), self.later.base(numbers)
        is_nearer = np.abs(values - previous) < np.abs(values - base)
        return np.asarray(is_nearer | (np.isnan(base) & ~np.isnan(previous)))

    @property
    def looks_back(self) -> bool:
        """Whether a row's value is held to those of earlier rows, other than as a constant."""
        return bool(self.restrictions) or any(term.is_previous for term in self.terms)

    def never_repeats(self, column: str) -> bool:
        own = Term(column, is_previous=True)
        is_strict = any(each.term == own and each.is_strict for each in self.limits)
        return is_strict or Restriction(None, "again") in self.restrictions

    @property
    def terms(self) -> list[Term]:
        summed = (term for gap in self.gaps.values() for term in gap.terms)
        return [*summed, *(limit.term for limit in self.limits)]

    def findings(self, column: str) -> list[Finding]:
        name = name_text(column)
        rules = [f"{name} never changes from row to row"] * self.is_constant
        for number, gap in self.gaps.items():
            assert gap.cells is not None
            if number == STEP:
                rules[-1] += f", or {gap} + a gap"
                continue
            amount = "a number of months" if gap.in_months else "a gap"
            if gap.is_fixed:
                amount = "a fixed step" if gap.cells.lows[0] else ""
            place = "first row" if number == FIRST else "later rows"
            rules.append(f"in the {place}, {name} = {' + '.join(filter(None, [str(gap), amount]))}")
        rules += [each.rule(column) for each in self.limits]
        rules += [each.rule(column) for each in self.restrictions]
        return [Finding(rule, (column,), is_check=False) for rule in rules]


def _months(days: Floats) -> Floats:
    """Since 1970."""
    dates = np.nan_to_num(days).clip(-1e7, 1e7).astype(np.int64).astype("datetime64[D]")
    return np.where(np.isnan(days), np.nan, dates.astype("datetime64[M]").astype(float))


def _first_day(months: Floats) -> Floats:
    dates = np.nan_to_num(months).clip(-1e6, 1e6).astype(np.int64).astype("datetime64[M]")
    return np.where(np.isnan(months), np.nan, dates.astype("datetime64[D]").astype(float))
