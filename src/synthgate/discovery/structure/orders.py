"""Ordered pairs whose gap is too wide to learn in a column's place, such as a part and its whole.

A generator is told of the order, and leaves empty the cells that break it. What is left to repair
are the rows whose two values lie in overlapping cells.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import ClassVar, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.table import Codec
from synthgate.data.types import NUMBERS, Floats, Types, to_numbers
from synthgate.discovery.structure.numbers import NumberColumn, Stored, number_columns, without
from synthgate.discovery.structure.relation import Finding, Relation
from synthgate.discovery.structure.search import EVIDENT, StructureSearch
from synthgate.expressions.syntax import Apply, ColumnRef, Node, name_text
from synthgate.graphs import reached
from synthgate.spec.sections import ColumnName

# Round numbers, not tuned.
_SWAPS = 12
_DONORS = 4_000
_SCORED_ROWS = 20_000
_MOST_PAIRS = 2_000
_MOST_FAILURES = 3
_NOISE = 40.0
"""In rows, of the count that confirms an order."""
_LEAST_CHANCE, _FEWEST_ROWS = 0.015, 40
"""An order says nothing unless independent columns would break it this often."""
_MOST_EXCEPTIONS = 0.1
"""As a share of the rows that would break it by chance."""
_CROSSING = 0.06
"""How far the noise may put the larger column's distribution function above the smaller one's."""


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
        return [Finding(b.rule(self.column), (self.column, b.other), b.share) for b in self.bounds]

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


def find_orders(search: StructureSearch) -> None:
    sample, sigma = search.thinned(_SCORED_ROWS), search.noise(_NOISE)
    fewest = max(_FEWEST_ROWS, 6 * sigma)
    pairs = [each for each in _pairs(number_columns(search)) if each[2] * sample.rows >= fewest]
    pairs = sorted(pairs, key=lambda each: abs(each[0].place - each[1].place))[:_MOST_PAIRS]
    chances = np.array([chance for *_, chance in pairs])
    bars = np.minimum(chances / 4, 0.02) * sample.rows
    bars = np.maximum(bars, np.minimum(chances * sample.rows / 4, 4 * sigma))
    scores = sample.sealed.map(lambda rows: bars - _broken_rows(pairs, rows.frame))
    is_open, failures = np.ones(len(pairs), bool), 0
    while failures < _MOST_FAILURES and search.can_afford:
        is_open &= np.array([not _is_settled(search, low, high) for low, high, _ in pairs], bool)
        within = max(5 * sigma, 0.01 * sample.rows)
        among = np.flatnonzero(is_open)
        best = search.choose(scores, among, within, "choice of an order") if among.size else None
        if best is None:
            return
        (low, high, chance), is_open[best] = pairs[best], False
        counter = partial(_comparisons, low, high)
        kept, equal, broken = search.count(counter, _NOISE, "rows that keep an order").values
        rows, by_chance = kept + equal + broken, chance * search.sample.rows
        ties = np.mean(low.values == high.values) * search.sample.rows
        share = np.floor(1000 * (1 - broken / rows)) / 1000 if broken > EVIDENT * sigma else 1.0
        is_strict = ties >= fewest and equal <= min(EVIDENT * sigma, _MOST_EXCEPTIONS * ties)
        is_firm = broken <= max(_MOST_EXCEPTIONS * by_chance, min(by_chance / 6, 2 * sigma))
        if not (
            is_firm and kept > fewest and _add(search, low, high, bool(is_strict), float(share))
        ):
            failures += 1


def keep_declared_orders(search: StructureSearch, checks: Mapping[str, Node]) -> None:
    comparisons = [each for node in checks.values() for each in _column_comparisons(node)]
    columns = {each.name: each for each in number_columns(search)} if comparisons else {}
    for low, high, is_strict in comparisons:
        if low in columns and high in columns and _are_comparable(columns[low], columns[high]):
            _add(search, columns[low], columns[high], is_strict, 1.0, is_declared=True)


def _column_comparisons(node: Node) -> Iterator[tuple[str, str, bool]]:
    if isinstance(node, Apply) and node.op == "and":
        for part in node.args:
            yield from _column_comparisons(part)
    elif isinstance(node, Apply) and node.op in ("<", "<=", ">", ">="):
        low, high = node.args if "<" in node.op else node.args[::-1]
        if isinstance(low, ColumnRef) and isinstance(high, ColumnRef) and low != high:
            yield low.name, high.name, "=" not in node.op


def _pairs(columns: Sequence[NumberColumn]) -> Iterator[tuple[NumberColumn, NumberColumn, float]]:
    """Those whose distributions allow an order, with the share of rows that chance would break."""
    lines = {each: np.sort(each.present) for each in columns}
    ranks = np.linspace(0.02, 0.98, 25)
    below, above = (
        {c: np.quantile(v, (ranks + d).clip(0, 1)) for c, v in lines.items()}
        for d in (-_CROSSING, _CROSSING)
    )
    middle = {each: np.quantile(line, ranks) for each, line in lines.items()}
    for one, other in combinations(columns, 2):
        for low, high in ((one, other), (other, one)) if _are_comparable(one, other) else ():
            if (below[low] <= middle[high]).all() and (middle[low] <= above[high]).all():
                is_broken = low.values > high.values
                # That one is 0 whenever the other is 0 is an exclusion, and no order.
                is_telling = (
                    np.mean(is_broken & (high.values > lines[high][0])) > is_broken.mean() / 4
                )
                if (chance := float(is_broken.mean())) >= _LEAST_CHANCE and is_telling:
                    yield low, high, chance


def _are_comparable(one: NumberColumn, other: NumberColumn) -> bool:
    return one.type.kind == other.type.kind or {one.type.kind, other.type.kind} <= set(NUMBERS)


def _broken_rows(
    pairs: Sequence[tuple[NumberColumn, NumberColumn, float]], frame: pl.DataFrame
) -> Floats:
    values = {
        each: each.numbers(frame[each.name]) for each in {c for *two, _ in pairs for c in two}
    }
    return np.array([np.count_nonzero(values[low] > values[high]) for low, high, _ in pairs], float)


def _comparisons(low: NumberColumn, high: NumberColumn, frame: pl.DataFrame) -> NDArray[np.intp]:
    a, b = low.numbers(frame[low.name]), high.numbers(frame[high.name])
    return np.array([np.sum(a < b), np.sum(a == b), np.sum(a > b)])


def _is_settled(search: StructureSearch, low: NumberColumn, high: NumberColumn) -> bool:
    """Whether the orders so far imply this one, or an equation already ties the two."""
    larger: dict[str, set[str]] = {}
    for each in search.relations:
        if isinstance(each, Order):
            for bound in each.bounds:
                small, large = (each.column, bound.other)[:: 1 if bound.side == "below" else -1]
                larger.setdefault(small, set()).add(large)
        elif {low.name, high.name} <= {*each.outputs, *each.inputs}:
            return True
    return high.name in reached([low.name], larger)


def _add(
    search: StructureSearch,
    low: NumberColumn,
    high: NumberColumn,
    is_strict: bool,
    share: float,
    is_declared: bool = False,
) -> bool:
    """Bound the smaller column, or failing that the larger."""
    for column, other, side in ((low, high, "below"), (high, low, "above")):
        old = next(
            (r for r in search.relations if isinstance(r, Order) and r.column == column.name), None
        )
        order = old or Order(
            column=column.name, inputs=(), bounds=(), own=column.codec, sentinels={}
        )
        sentinels = {} if is_declared else {c.name: c.sentinels for c in (low, high) if c.sentinels}
        order = replace(
            order,
            inputs=(*order.inputs, other.name),
            bounds=(*order.bounds, Bound(other.name, side, is_strict, share)),  # type: ignore[arg-type]
            sentinels={**order.sentinels, **sentinels},
        )
        others = [each for each in search.relations if each is not old]
        if search.has_room_for(order, others) and (is_declared or not search.is_off(order)):
            search.relations[:] = [*others, order]
            return True
    return False
