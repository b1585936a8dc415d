"""Finding pairs of columns of which one is never above the other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.types import NUMBERS, Floats
from synthgate.discovery.significance import CLEAR
from synthgate.discovery.structure.numbers.columns import (
    NumberColumn,
    number_columns,
)
from synthgate.discovery.structure.numbers.order import Bound, Order
from synthgate.discovery.structure.search import StructureSearch
from synthgate.expressions.syntax import Apply, ColumnRef, Node
from synthgate.graphs import reached

_Pair = tuple[NumberColumn, NumberColumn, float]
"""The smaller, the larger, and the share of rows that would break their order by chance."""

# Round numbers, not tuned.
_SCORED_ROWS = 20_000
_MOST_PAIRS = 2_000
_NOISE = 40.0
"""In rows, of the count that confirms an order."""
_LEAST_CHANCE, _FEWEST_ROWS = 0.015, 40
"""An order says nothing unless independent columns would break it this often."""
_MOST_EXCEPTIONS = 0.1
"""As a share of the rows that would break it by chance."""
_CROSSING = 0.06
"""How far the noise may put the larger column's distribution function above the smaller one's."""


def find_orders(search: StructureSearch) -> None:
    sample, sigma = search.thinned(_SCORED_ROWS), search.noise(_NOISE)
    fewest = max(_FEWEST_ROWS, 6 * sigma)
    pairs = [each for each in _pairs(number_columns(search)) if each[2] * sample.rows >= fewest]
    pairs = sorted(pairs, key=lambda each: abs(each[0].place - each[1].place))[:_MOST_PAIRS]
    chances = np.array([chance for *_, chance in pairs])
    # The budget may not last for all, so those that chance would break most come first.
    bars = np.maximum(np.minimum(chances / 4, 0.02), chances / 8) * sample.rows
    bars = np.maximum(bars, np.minimum(chances * sample.rows / 4, 4 * sigma))
    scores = sample.sealed.map(lambda rows: bars - _broken_rows(pairs, rows.frame))

    def attempt(pair: _Pair) -> bool:
        low, high, chance = pair
        counter = partial(_comparisons, low, high)
        kept, equal, broken = search.count(counter, _NOISE, "rows that keep an order").values
        rows, by_chance = kept + equal + broken, chance * search.sample.rows
        ties = np.mean(low.values == high.values) * search.sample.rows
        share = np.floor(1000 * (1 - broken / rows)) / 1000 if broken > CLEAR * sigma else 1.0
        is_strict = ties >= fewest and equal <= min(CLEAR * sigma, _MOST_EXCEPTIONS * ties)
        is_firm = broken <= max(_MOST_EXCEPTIONS * by_chance, min(by_chance / 6, 2 * sigma))
        return is_firm and kept > fewest and _add(search, low, high, bool(is_strict), float(share))

    def is_open(pair: _Pair) -> bool:
        return not _is_settled(search, *pair[:2])

    within = max(5 * sigma, 0.01 * sample.rows)
    search.attempt_best(scores, pairs, is_open, attempt, within, "choice of an order")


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


def _pairs(columns: Sequence[NumberColumn]) -> Iterator[_Pair]:
    """Those whose distributions allow an order, with the share of rows that chance would break."""
    lines = {each: np.sort(each.present) for each in columns}
    # Noise may stretch the last few percent of a column past the very end of a larger one.
    ranks = np.linspace(_CROSSING, 1 - _CROSSING, 25)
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


def _broken_rows(pairs: Sequence[_Pair], frame: pl.DataFrame) -> Floats:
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
