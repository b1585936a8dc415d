"""The shapes that an equation may have, and how many rows each one fits.

A shape says that a weighted sum of a few terms is constant: columns, for sums and lines, or their
logarithms, for products and powers. Each column's own distribution rules out most shapes for free.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, islice, permutations
from typing import Literal, TypeVar

import numpy as np
import polars as pl

from synthgate.data.types import MOMENTS, SECONDS_PER_DAY, Floats
from synthgate.discovery.structure.numbers.columns import NumberColumn, spread_of
from synthgate.expressions.syntax import name_text

T = TypeVar("T")
Form = Literal["plain", "log", "log1p", "year", "modulo"]

# Round numbers, not tuned.
_WINDOW = 1 / 8
"""Half of a window, in spreads of the narrowest term: a window is about as wide as a cell."""
_TIGHT = 16
"""A tight window is this many times narrower."""
_TIGHT_WEIGHT = 0.2
_BINS = 1024
_LEAST_FIT, _BEYOND_CHANCE = 0.5, 0.25
"""The share of rows that a window must hold, and by how much more than chance could give it."""
_MOST_CONCENTRATED = 0.9
_FEW_VALUES = 8
"""Between columns with no more values than this, a curve is a lookup."""
_SHAPES, _SHAPES_A_COLUMN = 2_000, 30
_GROUPS = 12_000
_LONGEST_RUN = 60
_STRAIGHT = 0.97
"""The correlation between two terms' quantiles, below which no line joins them."""
_STRAIGHT_LOG = 0.02
"""A logarithm with less spread than this is a line."""
_QUANTILES = np.linspace(0.05, 0.95, 19)

_POWERS = (1, 2, 3, 1 / 2, 1 / 3, -1)
_LOG_SLOPES = (1, 1 / math.log(10), 1 / math.log(2))
_MODULI = (10, 12, 24, 60, 100)
_TIME_UNITS = (1e-3, 1, 60, 3600, *(SECONDS_PER_DAY * days for days in (1, 7, 30.4375, 365.25)))
_PRODUCTS = ((1, -1, -1), (1, -1, 2))


@dataclass(frozen=True, eq=False)
class Term:
    """A function of one column. Times count in seconds."""

    column: NumberColumn
    form: Form = "plain"
    modulus: int = 0

    def of(self, values: pl.Series) -> Floats:
        numbers = self.column.numbers(values)
        with np.errstate(all="ignore"):
            if self.form == "year":
                numbers = np.where(np.isnan(numbers), np.nan, values.dt.year().to_numpy())
            elif self.form == "modulo":
                numbers = numbers % self.modulus
            elif self.is_log:
                numbers = np.log(np.abs(numbers + (self.form == "log1p")))
            else:
                numbers = numbers * self.column.unit
        return np.where(np.isfinite(numbers), numbers, np.nan)

    @property
    def is_log(self) -> bool:
        return self.form in ("log", "log1p")

    @property
    def is_moment(self) -> bool:
        return self.form == "plain" and self.column.type.kind in MOMENTS

    @property
    def argument(self) -> str:
        """Its text, without any logarithm."""
        name = name_text(self.column.name)
        others = {
            "log1p": f"({name} + 1)",
            "year": f"year({name})",
            "modulo": f"({name} % {self.modulus})",
        }
        return others.get(self.form, name)

    @cached_property
    def drawn(self) -> Floats:
        """Its values in the independent rows, in order."""
        values = self.of(self.column.drawn)
        return np.sort(values[~np.isnan(values)])

    @cached_property
    def filled(self) -> float:
        return self.drawn.size / self.column.drawn.len()

    @cached_property
    def quantiles(self) -> Floats:
        return self.drawn[(_QUANTILES * self.drawn.size).astype(int)]

    @cached_property
    def middle(self) -> float:
        """A mean that the tails do not move."""
        return float(self.quantiles.mean())

    @cached_property
    def mean(self) -> float:
        return float(self.drawn.mean())

    @cached_property
    def deviation(self) -> float:
        return float(self.drawn.std())

    @cached_property
    def spread(self) -> float:
        return spread_of(self.drawn)

    @cached_property
    def step(self) -> float:
        """About how far rounding has moved its neighbouring values apart."""
        if self.is_log:
            return self.column.type.step / math.exp(self.quantiles[_QUANTILES.size // 2])
        return self.column.type.step * self.column.unit if self.form == "plain" else 1.0

    @cached_property
    def concentration(self) -> float:
        """The share of rows in its fullest window. Adding independent terms cannot raise it."""
        ends = self.drawn.searchsorted(self.drawn + 2 * _WINDOW * self.spread, "right")
        return float((ends - np.arange(ends.size)).max() / ends.size)

    @cached_property
    def is_usable(self) -> bool:
        return self.filled > 0.02 and self.spread > 0 and self.concentration < _MOST_CONCENTRATED

    @cached_property
    def is_fine(self) -> bool:
        return np.unique(self.drawn).size > _FEW_VALUES


@dataclass(frozen=True, eq=False)
class Shape:
    """Σ weight·term = about `centre`."""

    terms: tuple[Term, ...]
    weights: tuple[float, ...]
    centre: float = 0.0
    is_free: bool = False
    """Whether the second term's weight is only a guess."""

    @cached_property
    def columns(self) -> frozenset[str]:
        return frozenset(term.column.name for term in self.terms)

    @cached_property
    def scale(self) -> float:
        """The spread of the narrowest term, or more if the terms were rounded to other grids."""
        return max(self.narrowest, self.rounding / 2 / _WINDOW)

    @cached_property
    def narrowest(self) -> float:
        return min(t.spread * abs(w) for t, w in zip(self.terms, self.weights, strict=True))

    @cached_property
    def rounding(self) -> float:
        """The coarsest step of a term, or 0 if all are on one grid."""
        steps = {t.step * abs(w) for t, w in zip(self.terms, self.weights, strict=True)}
        return max(steps) if len(steps) > 1 else 0.0

    @cached_property
    def filled(self) -> float:
        """The share of rows that have all its terms, if their nulls are independent."""
        return math.prod({term.column.name: term.filled for term in self.terms}.values())

    @cached_property
    def bar(self) -> float:
        """The share of those rows that it must fit."""
        pairs = zip(self.terms, map(abs, self.weights), strict=True)
        chances = [term.concentration * max(self.scale / w / term.spread, 1) for term, w in pairs]
        # A needless term that is mostly one value would spoil only the other rows.
        needed = (1 + max(term.concentration for term in self.terms)) / 2 * (len(chances) > 2)
        return max(_LEAST_FIT, min(chances) + _BEYOND_CHANCE, needed)

    @cached_property
    def chance(self) -> float:
        return self.bar - _BEYOND_CHANCE

    def sums(self, values: Sequence[Floats]) -> Floats:
        total = values[0] * self.weights[0] - self.centre
        for each, weight in zip(values[1:], self.weights[1:], strict=True):
            total += each * weight
        return total


def fitting_rows(shapes: Sequence[Shape], frame: pl.DataFrame) -> Floats:
    """For each shape, the rows in its fullest window. A row adds 0 to 1 to each.

    A tight window has a say too, so that an exact shape leads those that only come close.
    """
    values = {term: term.of(frame[term.column.name]) for term in _terms_of(shapes)}
    rows = np.zeros(len(shapes))
    with np.errstate(all="ignore"):
        for number, shape in enumerate(shapes):
            places = shape.sums([values[term] for term in shape.terms])
            places = places * (_TIGHT / _WINDOW / shape.scale) + _BINS / 2
            tight = np.bincount(
                places[(places >= 0) & (places < _BINS)].astype(np.intp), None, _BINS
            )
            wide = tight.reshape(-1, _TIGHT).sum(axis=1)
            rows[number] = (1 - _TIGHT_WEIGHT) * (wide[1:] + wide[:-1]).max()
            rows[number] += _TIGHT_WEIGHT * (tight[1:] + tight[:-1]).max()
    return rows


def _terms_of(shapes: Sequence[Shape]) -> set[Term]:
    return {term for shape in shapes for term in shape.terms}


def plausible_shapes(columns: Sequence[NumberColumn]) -> list[Shape]:
    """Of each family, as many as there is time for, starting with columns that stand close."""
    plain = _usable(columns, "plain")
    numbers = [each for each in columns if not each.type.dtype.is_temporal()]
    amounts = [term for term in plain if term.column in numbers]
    logs = _usable(numbers, "log")
    counts = [each for each in numbers if each.present.min() == 0]
    years = _usable([each for each in columns if each.type.kind in ("date", "datetime")], "year")
    curved = {term.column: [term] for term in plain}
    for term in (*logs, *_usable(counts, "log1p"), *years):
        curved.setdefault(term.column, []).append(term)
    pairs = (_pairs(a, b) for a, b in _groups(list(curved.values()), 2))
    families = (
        chain.from_iterable(pairs),
        chain.from_iterable(_remainders(*pair) for pair in _groups(plain, 2)),
        _lengths(plain),
        _sums([term for term in plain if term.column.type.kind == "duration"], 3),
        _sums(amounts, 3),
        _sums(amounts, 4),
        _runs(amounts),
        _products(logs),
    )
    most = max(_SHAPES, _SHAPES_A_COLUMN * len(columns))
    shapes = (shape for family in families for shape in islice(family, most))
    # A term that varies by less than another's rounding would fit anywhere.
    shapes = (shape for shape in shapes if shape.narrowest > shape.rounding / 2)
    return [shape for shape in shapes if shape.bar < (1 + _MOST_CONCENTRATED) / 2]


def _usable(columns: Sequence[NumberColumn], form: Form) -> list[Term]:
    return [term for column in columns if (term := Term(column, form)).is_usable]


def _groups(items: Sequence[T], size: int) -> Iterator[tuple[T, ...]]:
    """Combinations, in order of the distance from their first member to their last."""
    every = (
        (items[first], *middle, items[first + span])
        for span in range(size - 1, len(items))
        for first in range(len(items) - span)
        for middle in combinations(items[first + 1 : first + span], size - 2)
    )
    return islice(every, _GROUPS)


def _pairs(first: list[Term], second: list[Term]) -> Iterator[Shape]:
    """Lines between two columns, or their logarithms, that map one's quantiles to the other's."""
    for a in first:
        for b in second:
            if not (a.is_fine and b.is_fine):
                continue
            y, x = (b, a) if a.form != "plain" else (a, b)
            if any(term.is_log and term.spread < _STRAIGHT_LOG for term in (x, y)):
                continue
            if "year" in (x.form, y.form) and y.column.type.dtype.is_temporal():
                continue
            if (x.is_log and y.is_moment) or (y.is_log and "log1p" in (x.form, y.form)):
                continue
            for slope in _quantile_slopes(y, x):
                usual = [each for each in _usual_slopes(y, x) if abs(each / slope - 1) < 0.25]
                for each in usual:
                    yield _centred((y, x), (1, -each))
                if (
                    x.form in ("plain", "log")
                    and y.form != "log1p"
                    and not (x.is_moment and y.is_moment)
                ):
                    yield _centred((y, x), (1, -slope), is_free=True)


def _usual_slopes(y: Term, x: Term) -> Sequence[float]:
    if x.is_log:
        return _POWERS if y.is_log else _LOG_SLOPES
    return (1,) if x.is_moment or y.is_moment else (1, -1)


def _quantile_slopes(y: Term, x: Term) -> Iterator[float]:
    down = y.quantiles - y.middle
    for quantiles in (x.quantiles, x.quantiles[::-1]):
        across = quantiles - x.middle
        if (product := float(down @ across)) and product**2 > _STRAIGHT**2 * (down @ down) * (
            across @ across
        ):
            yield product / float(across @ across)


def _centred(terms: tuple[Term, ...], weights: Sequence[float], is_free: bool = False) -> Shape:
    centre = sum(term.middle * weight for term, weight in zip(terms, weights, strict=True))
    return Shape(terms, tuple(weights), float(centre), is_free)


def _remainders(a: Term, b: Term) -> Iterator[Shape]:
    """Such as the minutes of a time that is written 1435."""
    small, large = sorted((a, b), key=lambda term: term.spread)
    if all(term.column.type.kind == "integer" for term in (a, b)) and small.quantiles[0] >= 0:
        for modulus in _MODULI:
            if modulus / 2 <= small.quantiles[-1] < modulus < large.spread:
                yield Shape((small, Term(large.column, "modulo", modulus)), (1, -1))


def _lengths(terms: Sequence[Term]) -> Iterator[Shape]:
    """The time between two moments, as a duration or as a number of some unit."""
    moments = [term for term in terms if term.is_moment]
    for first, second in _groups(moments, 2):
        if (first.column.type.kind == "time") == (second.column.type.kind == "time"):
            for length in (term for term in terms if not term.is_moment):
                units = (1,) if length.column.type.kind == "duration" else _TIME_UNITS
                weights = [(1, -1, -unit) for unit in units]
                three = (first, second, length)
                yield from _balanced(three, [(0, 1, 2), (1, 0, 2)], weights, 0)


def _sums(terms: Sequence[Term], size: int) -> Iterator[Shape]:
    """One as the sum of the others, or two as the sum of two."""
    sides = [(n,) for n in range(size)] + [(0, n) for n in range(1, size) if size == 4]
    weights = [tuple(1 if n in side else -1 for n in range(size)) for side in sides]
    return _balanced(terms, list(_groups(range(len(terms)), size)), weights, 0)


def _runs(terms: Sequence[Term]) -> Iterator[Shape]:
    """Neighbouring columns that add up to the one beside them, or to 1 or 100."""
    for length in range(3, min(len(terms), _LONGEST_RUN) + 1):
        runs = [tuple(range(first, first + length)) for first in range(len(terms) - length + 1)]
        parts = (-1,) * (length - 1)
        if length > 4:
            yield from _balanced(terms, runs, [(1, *parts), (*parts, 1)], 0)
        shares = [run for run in runs if all(terms[n].is_fine for n in run)]
        for whole in (1, 100):
            yield from _balanced(terms, shares, [(1,) * length], whole)


def _products(logs: Sequence[Term]) -> Iterator[Shape]:
    """a = k·b·c, and a = k·b / c²."""
    weights = sorted({each for base in _PRODUCTS for each in permutations(base)})
    shapes = _balanced(logs, list(_groups(range(len(logs)), 3)), weights, None)
    return (_centred(shape.terms, shape.weights) for shape in shapes)


def _balanced(
    terms: Sequence[Term],
    groups: Sequence[tuple[int, ...]],
    weights: Sequence[tuple[float, ...]],
    total: float | None,
) -> Iterator[Shape]:
    """The groups of terms, with each set of weights, that could add up to a constant or this total.

    The others must vary enough to make up for the widest, and the means must add up. Both tests
    leave room for noise and for nulls.
    """
    if not groups:
        return
    means, deviations = (
        np.array(each)[np.array(groups)][:, None] * np.array(weights)
        for each in zip(*((term.mean, term.deviation) for term in terms), strict=True)
    )
    is_plausible = 1.7 * np.abs(deviations).max(axis=2) < np.abs(deviations).sum(axis=2)
    if total is not None:
        is_plausible &= np.abs(means.sum(axis=2) - total) < 0.3 * np.linalg.norm(deviations, axis=2)
    for group, row in np.argwhere(is_plausible).tolist():
        yield Shape(tuple(terms[n] for n in groups[group]), weights[row], total or 0.0)
