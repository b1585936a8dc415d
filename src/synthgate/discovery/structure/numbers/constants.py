"""A shape's constants, found by choosing among ever finer grids, and the equations that they give.

A line that most rows lie on leads its rivals by a large share of the rows, so each choice costs
next to nothing, and rows that break the equation have no pull on it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from synthgate.data.types import Floats, Types
from synthgate.discovery.cells.noisy.sample import SampleRows, SealedSample
from synthgate.discovery.structure.numbers.equation_text import (
    linear_rule,
    number_text,
    product_text,
    scaled_text,
    sum_text,
)
from synthgate.discovery.structure.numbers.shapes import Shape, Term
from synthgate.discovery.structure.search import StructureSearch
from synthgate.expressions.syntax import name_text

# Round numbers, not tuned.
_ROWS, _ZOOM, _ROUNDS = 3_000, 6, 7
_OFFSETS = np.arange(-2 * _ZOOM, 2 * _ZOOM + 1) / 2
"""A round's grid, in its own windows. It covers the window of the round before."""
_BAR = 0.25
"""The share of rows that a window must score, for the next round to be worth asking."""
_SLACK = 2.0
"""In windows: how far the true constants may be from those that were chosen."""


@dataclass(frozen=True)
class FittedShape:
    shape: Shape
    window: float
    """The narrowest that holds many rows."""
    sample: SealedSample
    """A few thousand rows that have the shape's columns."""


def fit_shape(search: StructureSearch, shape: Shape) -> FittedShape:
    sample = search.thinned(int(_ROWS / shape.filled))
    rows, window = sample.rows * shape.filled, _ZOOM * shape.scale / 2
    rounding = max(term.step * abs(w) for term, w in zip(shape.terms, shape.weights, strict=True))
    x = shape.terms[1]
    for _ in range(_ROUNDS):
        finer = window / _ZOOM
        tilts = _OFFSETS * finer / x.spread if shape.is_free else np.zeros(1)
        scores = sample.sealed.map(partial(_scores, shape, finer, tilts, _BAR * rows))
        among = np.arange(tilts.size * _OFFSETS.size)
        best = search.choose(scores, among, _BAR * rows, "constants of an equation")
        if best is None:
            break
        tilt, shift = tilts[best // _OFFSETS.size], _OFFSETS[best % _OFFSETS.size] * finer
        weights = (shape.weights[0], shape.weights[1] + tilt, *shape.weights[2:])
        shape = replace(shape, weights=weights, centre=shape.centre + shift + tilt * x.mean)
        window = finer
        if window < rounding / 4:
            break
    return FittedShape(shape, window, sample)


def _scores(shape: Shape, window: float, tilts: Floats, bar: float, rows: SampleRows) -> Floats:
    """For each tilt and shift, Σ max(0, 1 - |miss| / window) - bar. A row adds 0 to 1 to each."""
    values = [term.of(rows.frame[term.column.name]) for term in shape.terms]
    with np.errstate(all="ignore"):
        sums, lever = shape.sums(values) / window, (values[1] - shape.terms[1].mean) / window
        misses = (np.abs(sums + tilt * lever - _OFFSETS[:, None]) for tilt in tilts)
        # In whole 64ths, which add up without rounding.
        return (
            np.concatenate([np.floor(64 * np.fmax(1 - m, 0)).sum(axis=1) for m in misses]) / 64
            - bar
        )


def rules_for(fitted: FittedShape, target: Term, types: Types) -> Iterator[str]:
    """Equations that give one of the shape's columns, those with the roundest constants first."""
    shape = fitted.shape
    own = shape.weights[shape.terms.index(target)]
    slopes = {
        t: -w / own for t, w in zip(shape.terms, shape.weights, strict=True) if t is not target
    }
    slack, (x, slope) = _SLACK * fitted.window / abs(own), next(iter(slopes.items()))
    for rounder in _roundings(slope, slack / x.spread) if shape.is_free else [slope]:
        intercept = shape.centre / own + (slope - rounder) * x.mean
        if rounder:
            yield from _rules(target, slopes | {x: rounder}, intercept, slack, types)


def _rules(
    target: Term, slopes: dict[Term, float], intercept: float, slack: float, types: Types
) -> Iterator[str]:
    column, unit = target.column, target.column.unit
    left = name_text(column.name)
    if target.is_log:
        factor = math.exp(np.clip(intercept, -200, 200))
        for each in _roundings(factor, factor * min(slack, 0.5)):
            powers = {term.argument: slope for term, slope in slopes.items()}
            if not all(term.is_log for term in slopes):
                powers = {f"exp({_sum(slopes, 0)})": 1}
            yield f"{left} = {product_text(each, powers)}{' - 1' * (target.form == 'log1p')}"
        return
    for constant in _roundings(intercept / unit, slack / unit):
        if all(term.form == "plain" for term in slopes):
            terms = {t.column.name: slope * t.column.unit / unit for t, slope in slopes.items()}
            yield linear_rule(column.name, terms, constant, types)
        else:
            yield f"{left} = {_sum(slopes, constant)}"


def _sum(slopes: dict[Term, float], constant: float) -> str:
    parts = [(constant, number_text(abs(constant)))] if constant else []
    for term, slope in slopes.items():
        text = (
            f"log({term.argument.removeprefix('(').removesuffix(')')})"
            if term.is_log
            else term.argument
        )
        base = math.exp(min(1 / abs(slope), 9)) if term.is_log else 0
        is_usual = number_text(base) in ("2", "10")
        parts.append(
            (slope, f"{text} / log({base:g})" if is_usual else scaled_text(text, abs(slope)))
        )
    text = sum_text(parts[::-1])
    return text[1:-1] if text == next(iter(slopes)).argument and " % " in text else text


def _roundings(number: float, slack: float) -> list[float]:
    """The shortest numbers near one, or the inverses of such, for ever less slack."""
    found = [0.0] if abs(number) <= slack else []
    for within in (4 * slack, slack, slack / 4, slack / 16) if number else ():
        options = (
            float(f"{number**power:.{digits}g}") ** power
            for digits in range(1, 13)
            for power in (1, -1)
        )
        found.append(next((each for each in options if abs(each - number) <= within), number))
    return list(dict.fromkeys(found))
