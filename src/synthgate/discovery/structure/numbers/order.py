"""Ordered pairs whose gap is too wide to learn in a column's place, such as a part and its whole.

A generator is told of the order, and leaves empty the cells that break it. What is left to repair
are the rows whose two values lie in overlapping cells.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.table import Codec
from synthgate.data.types import Floats, Types, to_numbers
from synthgate.discovery.structure.numbers.columns import Stored, unless_sentinels, without
from synthgate.discovery.structure.relation import Finding, Relation
from synthgate.expressions.syntax import name_text
from synthgate.spec.sections import ColumnName

# Round numbers, not tuned.
_SWAPS = 12
_DONORS = 4_000


@dataclass(frozen=True)
class Bound:
    """column <= other, or column >= other."""

    other: ColumnName
    side: Literal["below", "above"]
    is_strict: bool = False
    share: float = 1.0

    def rule(self, column: str) -> str:
        low, high = (column, self.other) if self.side == "below" else (self.other, column)
        return f"{name_text(low)} {'<' if self.is_strict else '<='} {name_text(high)}"


@dataclass(frozen=True, kw_only=True)
class Order(Relation):
    kind: ClassVar[str] = "order"

    bounds: tuple[Bound, ...]
    own: Codec
    """The column's own distribution."""
    sentinels: Mapping[ColumnName, tuple[Stored, ...]]
    """They keep no order."""

    @property
    def is_repair(self) -> bool:
        return True

    def findings(self, types: Types) -> list[Finding]:
        found = (Finding(b.rule(self.column), (self.column, b.other), b.share) for b in self.bounds)
        return [unless_sentinels(each, self.sentinels, types) for each in found]

    def implied(self, types: Types) -> list[str]:
        plain = (b for b in self.bounds if self.sentinels.keys().isdisjoint((self.column, b.other)))
        return [bound.rule(self.column) for bound in plain if bound.share == 1]

    def backward(self, frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
        """Values past a bound change places with others, which keeps the column's distribution."""
        values = self._numbers(frame[self.column])
        low, high = np.full((2, frame.height), [[-np.inf], [np.inf]])
        for bound in self.bounds:
            sign = 1 if bound.side == "below" else -1
            limit = self._numbers(frame[bound.other])
            limit = np.nextafter(limit, -sign * np.inf) if bound.is_strict else limit
            if bound.share < 1:
                broken, known = (
                    np.sum(sign * values > sign * limit),
                    np.isfinite(values + limit).sum(),
                )
                is_spared = rng.random(frame.height) * broken < (1 - bound.share) * known
                limit = np.where(is_spared, np.nan, limit)
            low, high = (low, np.fmin(high, limit)) if sign > 0 else (np.fmax(low, limit), high)
        column = frame[self.column].gather(_swaps(values, low, high, rng))
        values = self._numbers(column)
        rows = np.flatnonzero((values < low) | (values > high))
        if not rows.size:
            return frame.with_columns(column)
        donors = self.own.independent(_DONORS, rng)[self.column]
        donors = without(donors, self.sentinels.get(self.column, ())).drop_nulls().sort()
        picks, has_room = _reflections(to_numbers(donors), values[rows], low[rows], high[rows], rng)
        places = np.arange(frame.height)
        places[rows[has_room]] = frame.height + picks[has_room]
        repaired = frame.with_columns(pl.concat([column, donors]).gather(places))
        return repaired.filter(~np.isin(np.arange(frame.height), rows[~has_room]))

    def _numbers(self, values: pl.Series) -> Floats:
        return to_numbers(without(values, self.sentinels.get(values.name, ())))


def _swaps(values: Floats, low: Floats, high: Floats, rng: np.random.Generator) -> NDArray[np.intp]:
    """For each row, the row whose value it takes. A swap puts both rows within their bounds."""
    source = np.arange(values.size)
    if not ((values < low) | (values > high)).any():
        return source
    ranked = rng.permutation(np.flatnonzero(~np.isnan(values)))
    ranked = ranked[np.argsort(values[ranked], kind="stable")]
    holder, line = source.copy(), values[ranked]
    for _ in range(_SWAPS):
        now = values[source]
        rows = np.flatnonzero((now < low) | (now > high))
        picks, has_room = _reflections(line, now[rows], low[rows], high[rows], rng)
        rows, partners = rows[has_room], holder[ranked[picks[has_room]]]
        fits = (
            (low[partners] <= now[rows]) & (now[rows] <= high[partners]) & ~np.isin(partners, rows)
        )
        partners, first = np.unique(partners[fits], return_index=True)
        rows = rows[fits][first]
        source[rows], source[partners] = source[partners], source[rows]
        holder[source[rows]], holder[source[partners]] = rows, partners
    return source


def _reflections(
    line: Floats, values: Floats, low: Floats, high: Floats, rng: np.random.Generator
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Places on a sorted line, about as far inside a bound as each value is outside, if any are."""
    first, stop = line.searchsorted(low), line.searchsorted(high, "right")
    is_over = values > high
    beyond = np.where(
        is_over, line.searchsorted(values, "right") - stop, first - line.searchsorted(values)
    )
    depth = (rng.exponential(np.maximum(beyond, 1)) % np.maximum(stop - first, 1)).astype(np.intp)
    return np.where(is_over, stop - 1 - depth, first + depth), stop > first
