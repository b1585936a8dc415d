"""Columns that repeat a part of a date or a timestamp, as its number or under any other name."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import polars as pl

from synthgate.data.types import Indices, Types, to_numbers
from synthgate.discovery.significance import CLEAR
from synthgate.discovery.structure.categories.keys import (
    PARTS_IN_RULES,
    Key,
    Part,
    calendar_part,
)
from synthgate.discovery.structure.categories.questions import (
    Category,
    Coded,
    attempt_likeliest,
    expected,
    is_open,
    misfits_of,
)
from synthgate.discovery.structure.relation import Finding, Relation
from synthgate.discovery.structure.search import StructureSearch
from synthgate.expressions.syntax import name_text

_OF_DATES: tuple[Part, ...] = ("year", "quarter", "month", "week", "ordinal_day", "day", "weekday")
_OF_TIMES: tuple[Part, ...] = ("hour", "minute")
_PARTS = {"date": _OF_DATES, "datetime": _OF_DATES + _OF_TIMES, "time": _OF_TIMES}
_AS_KEYS = ("year", "quarter", "month", "weekday", "hour")


@dataclass(frozen=True, kw_only=True)
class CalendarNumber(Relation):
    kind: ClassVar[str] = "calendar"

    part: Part

    def findings(self, types: Types) -> list[Finding]:
        rule = f"{name_text(self.column)} = {self.part}({name_text(self.inputs[0])})"
        return [Finding(rule, (self.column, *self.inputs), is_check=self.part in PARTS_IN_RULES)]

    def backward(self, frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
        numbers = to_numbers(calendar_part(frame[self.inputs[0]], self.part))
        return frame.with_columns(types[self.column].from_numbers(numbers, self.column))


@dataclass(frozen=True)
class _CandidateCalendar:
    inputs: tuple[str]
    outputs: tuple[str]
    part: Part
    credit: float

    def differs(self, frame: pl.DataFrame) -> Indices:
        own = pl.Series(to_numbers(frame[self.outputs[0]]), nan_to_null=True)
        part = calendar_part(frame[self.inputs[0]], self.part).cast(pl.Float64)
        return own.ne_missing(part).to_numpy().astype(np.intp)

    def misfits(self, coded: Coded) -> int:
        return int(coded(self.differs).sum())


def find_calendar_numbers(search: StructureSearch) -> None:
    """These need no table, so they hold of rare values too, and of times beyond the real span."""
    candidates = list(_candidates(search))
    attempt_likeliest(search, candidates, partial(_attempt, search), "choice of a calendar part")


def calendar_categories(search: StructureSearch) -> Iterator[Category]:
    for name, part, values in _parts(search):
        if part in _AS_KEYS:
            points = np.unique(to_numbers(values.drop_nulls()))
            yield expected(search, Key(name, part, lows=points, highs=points.copy()))


def _parts(search: StructureSearch) -> Iterator[tuple[str, Part, pl.Series]]:
    """The parts that vary among the public rows."""
    for name, column_type in search.types.items():
        for part in () if search.settings.turns_off([name]) else _PARTS.get(column_type.kind, ()):
            values = calendar_part(search.independent[name], part)
            if values.drop_nulls().n_unique() > 1:
                yield name, part, values


def _candidates(search: StructureSearch) -> Iterator[_CandidateCalendar]:
    """A part and a number with about the same quantiles."""
    parts = list(_parts(search))
    levels = [0.1, 0.5, 0.9]
    ours = [np.nanquantile(to_numbers(values), levels) for *_, values in parts]
    for column, column_type in search.types.items() if parts else ():
        if not (column_type.dtype.is_numeric() and is_open(search, column)):
            continue
        own = to_numbers(search.independent[column].drop_nulls())
        if not own.size:
            continue
        quantiles = np.quantile(own, levels)
        chance = own.size - np.unique(own, return_counts=True)[1].max()
        credit = 0.2 * chance * search.sample.rows / search.independent.height
        for (name, part, values), theirs in zip(parts, ours, strict=True):
            is_alike = np.abs(quantiles - theirs).max() <= 1 + 0.15 * np.ptp(theirs)
            if is_alike and _can_hold(search, column, values):
                yield _CandidateCalendar((name,), (column,), part, float(credit))


def _can_hold(search: StructureSearch, name: str, values: pl.Series) -> bool:
    """Whether nothing is declared of the column that the part might break. A lookup keeps to it."""
    domain = search.table.domain(name)
    is_undeclared = domain.levels is None and domain.bounds is None
    return is_undeclared and not (domain.nullable is False and values.has_nulls())


def _attempt(search: StructureSearch, candidate: _CandidateCalendar) -> bool:
    name = candidate.outputs[0]
    misfits, noise = misfits_of(search, candidate, candidate.credit / 20, f"calendar part {name}")
    relation = CalendarNumber(column=name, inputs=candidate.inputs, part=candidate.part)
    return misfits <= CLEAR * noise and search.accept(relation)
