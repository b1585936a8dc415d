"""What is notable about each column's own values, read from its cells."""

from collections.abc import Iterator

import numpy as np

from synthgate.codec.cells import Cells, NumberCells, decimals_of
from synthgate.codec.parts import ColumnPart
from synthgate.codec.table import Codec
from synthgate.data.types import ColumnType, Floats
from synthgate.discovery.cells.calendars import CALENDARS, LAST
from synthgate.discovery.cells.heaping import CLOCK, is_round
from synthgate.discovery.structure.relation import Finding
from synthgate.expressions.syntax import name_text

_SHORT_LIST, _LONGEST_NUMBER = 12, 12
_FEWEST_VALUES, _FEWEST_DATES = 3, 8
_APART = 3
"""In steps of the type: the median gap from which values are a list, and not a run with holes."""
_PILED = 0.25
"""The share of the rows that the last tenth before a limit must hold."""
_HEAPED = 2
"""How many times the weight of any value a round one must have on top."""
_LONGEST_OPENING = 16

Text = tuple[str, bool]
"""A finding's rule, and whether it is a condition on a row."""


def findings_of(codec: Codec) -> list[Finding]:
    return [
        finding
        for part, cells in codec.cells.items()
        if part.column not in codec.unlisted
        for finding in part_findings(part, cells, codec.types[part.column])
    ]


def part_findings(part: ColumnPart, cells: Cells, column_type: ColumnType) -> list[Finding]:
    if not isinstance(cells, NumberCells) or not cells.filled or part.sentinels:
        return []
    name, kind = name_text(part.column), part.type(column_type).kind
    if part.role == "weekday":
        texts = _of_weekdays(name, cells)
    elif kind == "date":
        texts = _of_dates(name, cells)
    elif kind == "time":
        texts = _of_times(name, cells)
    else:
        texts = (
            _of_numbers(name, cells, column_type) if column_type.dtype.is_numeric() else iter(())
        )
    share = round(1 - cells.moved, 3)
    return [Finding(rule, (part.column,), share, is_check) for rule, is_check in texts]


def _of_numbers(name: str, cells: NumberCells, column_type: ColumnType) -> Iterator[Text]:
    unit, points = cells.step and 10.0 ** -decimals_of(cells.step), _points(cells)
    gaps = np.diff(points.astype(float))
    is_list = points.size >= _FEWEST_VALUES and np.median(gaps) >= _APART * (
        column_type.step or unit
    )
    if is_list and (listed := _short_list(points)):
        yield f"{name} in {listed}", True
        return
    if cells.step > 1.5 * unit and cells.lows.size >= _FEWEST_VALUES:
        yield from _of_grid(name, cells)
    elif is_list:
        yield f"{name} keeps to {points.size} values", False
    if cells.heaps:
        yield from _of_heaps(name, cells)
    for top in (1, 100):
        is_inside = cells.lows[0] >= 0 and 0.99 * top <= cells.highs[-1] <= top
        is_piled = cells.mass[cells.lows >= 0.9 * top].sum() >= _PILED * cells.mass.sum()
        if is_inside and is_piled and cells.step <= top / 100 and cells.lows.size > _SHORT_LIST:
            yield f"0 <= {name} <= {top}", True


def _of_grid(name: str, cells: NumberCells) -> Iterator[Text]:
    step = _number(cells.step)
    if cells.step * 64 % 1:
        # The remainder of a division by such a fraction is not exact in floats.
        yield f"{name} moves by {step}", False
        return
    rests = cells.lows % (cells.step if cells.lows.dtype.kind == "f" else int(cells.step))
    rest = rests[rests.size // 2]
    rule, others = f"{name} % {step} = {_number(rest)}", cells.lows[rests != rest]
    if not others.size:
        yield rule, True
    elif listed := _short_list(others):
        yield f"{rule} or {name} in {listed}", True


def _of_heaps(name: str, cells: NumberCells) -> Iterator[Text]:
    assert cells.heaps
    unit, subgrids, weights = cells.heaps.unit, cells.heaps.subgrids, cells.heaps.weights
    if subgrids[0] == CLOCK and unit == 1:
        yield f"{name} is a time of day, written as hhmm", False
        return
    for each, weight in zip(subgrids[1:], weights[1:], strict=True):
        if is_round(each) and weight >= _HEAPED * weights[0]:
            period, offset = (_number(round(n * unit, decimals_of(unit))) for n in each[:2])
            yield f"{name} heaps where {name} % {period} = {offset}", False
            return


def _of_weekdays(name: str, cells: NumberCells) -> Iterator[Text]:
    first, last = cells.lows[0] + 1, cells.highs[-1] + 1
    if first == last:
        yield f"weekday({name}) = {first}", True
    elif (first, last) == (1, 5):
        yield f"weekday({name}) <= 5", True


def _of_dates(name: str, cells: NumberCells) -> Iterator[Text]:
    days = _points(cells)
    held = [each for each in CALENDARS if days.size >= _FEWEST_DATES and each.holds(days).all()]
    for day, months, phase in held[-1:]:
        is_last = day == LAST
        yield (
            f"{name} is the last day of its month" if is_last else f"day({name}) = {day}",
            not is_last,
        )
        if months > 1:
            yield f"month({name}) in ({', '.join(map(str, range(phase + 1, 13, months)))})", True


def _of_times(name: str, cells: NumberCells) -> Iterator[Text]:
    first, last = int(cells.lows[0] // 3600), int(cells.highs[-1] // 3600)
    if 0 < last - first < _LONGEST_OPENING:
        yield f"hour({name}) between {first} and {last}", True
    minutes = cells.step / 60
    if minutes in (5, 10, 15, 20, 30) and np.ptp(cells.lows % cells.step) == 0:
        yield f"minute({name}) % {minutes:g} = {cells.lows[0] % cells.step // 60:g}", True


def _points(cells: NumberCells) -> Floats:
    """Its values, if each piece has only one."""
    return cells.lows if (cells.lows == cells.highs).all() else cells.lows[:0]


def _short_list(values: Floats) -> str | None:
    texts = [_number(value) for value in values[: _SHORT_LIST + 1]]
    is_short = len(texts) <= _SHORT_LIST and max(map(len, texts)) <= _LONGEST_NUMBER
    return f"({', '.join(texts)})" if is_short else None


def _number(value: float) -> str:
    return str(value).removesuffix(".0")
