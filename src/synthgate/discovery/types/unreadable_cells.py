"""The cells that a column's type would lose. They are counted exactly, for the steward alone."""

import logging
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.binning import POOLED
from synthgate.data.parsing import words_in
from synthgate.data.source import Source
from synthgate.data.text.cells import is_null_word
from synthgate.data.text.dates import CODINGS
from synthgate.data.types import NUMBERS, ColumnType, Types, to_numbers
from synthgate.discovery.types.evidence import ANSWERS, ROWS, AnswerCounts
from synthgate.discovery.types.families import VALUE_FAMILIES
from synthgate.discovery.types.words import MOST_LOST
from synthgate.errors import InputError
from synthgate.limits import FEWEST_UNITS
from synthgate.spec import Spec

log = logging.getLogger(__name__)

Unreadable = Mapping[str, tuple[int, str]]
"""By column, the number of such cells and one of them."""

_OFF_THE_CALENDAR = ""
# Round numbers, not tuned.
_SLIGHT_ROUNDING = 0.01
# With fewer cells than so many σ, the vote may miss a column's first family, or its second.
_LEAST_SIGMAS, _SURE_SIGMAS = 2, 7


def count_unreadable(source: Source, types: Types) -> Unreadable:
    """The filled cells that are neither values nor codes."""

    def find(frame: pl.DataFrame) -> Unreadable:
        found = {}
        for name, column in types.items():
            cells, values = frame[name], column.parse(frame[name])
            if cells.dtype.is_temporal() and (count := values.null_count() - cells.null_count()):
                found[name] = count, _OFF_THE_CALENDAR
                continue
            lost = words_in(cells, values).drop_nulls()
            if len(lost := lost.filter(~is_null_word(lost) & ~lost.is_in(column.codes))):
                found[name] = len(lost), lost[0]
        return found

    def merge(first: Unreadable, second: Unreadable) -> Unreadable:
        both = {n: (first[n][0] + second[n][0], first[n][1]) for n in first if n in second}
        return {**first, **second, **both}

    return source.summarise(find, merge) if types else {}


def report_unreadable(source: Source, types: Types, counts: AnswerCounts, spec: Spec) -> None:
    """Refuse to lose many cells to a type that nobody declared, and tell of a few."""
    suspect = {n: t for n, t in types.items() if _may_lose(t, source.types[n], counts, n)}
    found = count_unreadable(source, suspect)
    if not found:
        return
    filled = source.summarise(
        lambda frame: Counter({name: types[name].parse(frame[name]).count() for name in found})
    )
    most = max(MOST_LOST * counts[ROWS], FEWEST_UNITS)
    for name, (count, example) in found.items():
        kind = types[name].kind
        is_loss = count > most and not spec.column(name).settles_words
        if example == _OFF_THE_CALENDAR:
            problem = f"{count:,} cells of column {name!r} lie beyond the times that it can hold"
            if is_loss:
                raise InputError(
                    f"{problem}; store it in microseconds with years from 1 to 9999, or set "
                    f'type = "{kind}" under [columns.{name}] in the spec to make them null.'
                )
            log.warning(f"{problem}, so they are null.")
            continue
        cells = f"cells of column {name!r}, such as {example!r:.60},"
        if not filled[name]:
            raise InputError(
                f"None of the {cells} can be read as {kind}; correct its type or "
                f"format under [columns.{name}]."
            )
        if is_loss:
            raise InputError(
                f"{count:,} {cells} cannot be read as {kind}, and are too rare or too personal to "
                f"keep as codes. Under [columns.{name}] in the spec, list those that are public as "
                'codes = ["..."], or set codes = [] to make them null, or type = "text" if the '
                "column holds labels or keys."
            )
        fate = f"pooled as {POOLED}" if POOLED in types[name].codes else "null"
        log.warning(f"{count:,} {cells} cannot be read as {kind}, so they are {fate}.")


def _may_lose(
    column: ColumnType, known: ColumnType | None, counts: AnswerCounts, name: str
) -> bool:
    """Inferred numbers fit every cell that is no word. A stored moment may be off the calendar."""
    if column.kind == "text" or (known and known.is_settled):
        return False
    if not column.spelling.from_text:
        return column.dtype.is_temporal()
    if known or column.spelling.format in CODINGS or column.time_unit == "ns":
        return True
    overruled = counts[name, "order", "month" if column.spelling.day_first else "day"]
    cells = _by_family(counts, name)
    has_words = cells.total() > max(_value_cells(cells), cells["boolean"])
    return bool(overruled or (column.is_ordered and has_words))


def _by_family(counts: AnswerCounts, name: str) -> Counter[Hashable]:
    return Counter({family: counts[name, "family", family] for family in ANSWERS["family"]})


def _value_cells(cells: Counter[Hashable]) -> int:
    return max(sum(cells[family] for family in alike) for alike in VALUE_FAMILIES)


def refuse_lost_to_noise(source: Source, types: Types, counts: AnswerCounts, noise: float) -> None:
    """Refuse a table that a vote with noise of σ = `noise` would damage. `types` are its result."""
    most = MOST_LOST * counts[ROWS]
    for name, column in types.items():
        cells = _by_family(counts, name)
        is_tail = FEWEST_UNITS <= cells["duration"] < min(cells["time"], _SURE_SIGMAS * noise)
        if is_tail and column.kind in ("time", "duration"):
            raise InputError(
                f"Column {name!r} holds times of day but for {cells['duration']:,} cells outside "
                f"0 to 24 hours, too few for a private run to see; under [columns.{name}] in the "
                'spec set type = "duration", or type = "time" to make those null.'
            )
        is_faint = max(cells.values()) < _LEAST_SIGMAS * noise
        known = source.types[name]
        # Stored strings of digits are numbers only if the run sees a word among them.
        is_digits = known and known.kind == "text" and column.kind == "integer"
        if is_digits and column.codes == (POOLED,) and cells["text"] < _SURE_SIGMAS * noise:
            raise InputError(
                f"Column {name!r} holds strings of digits, and too few words for a private run to "
                f'be sure of seeing; set type = "integer" or "text" under [columns.{name}] in the '
                "spec."
            )
        is_voted = known is None or known.kind != column.kind
        if is_voted and is_faint and _value_cells(cells) > max(most, cells["text"]):
            coding = column.spelling.format
            setting = f'format = "{coding}"' if coding in CODINGS else "its type"
            raise InputError(
                f"Column {name!r} has too few filled cells for a private run to tell its type; "
                f"set {setting} under [columns.{name}] in the spec, or use more rows or a larger ε."
            )
    stepped = {n: t for n, t in types.items() if t.step and _may_round(t, counts, n)}
    rounded = source.summarise(partial(_count_rounded, stepped)) if stepped else Counter()
    for name, count in rounded.items():
        if count > most:
            is_number = types[name].kind in NUMBERS
            setting = 'type = "float" and its decimals' if is_number else "its format"
            raise InputError(
                f"A private run would round {count:,} cells of column {name!r}, which are too few "
                f"for it to see their precision; set {setting} under [columns.{name}] in the "
                "spec, or use more rows or a larger ε."
            )


def _may_round(column: ColumnType, counts: AnswerCounts, name: str) -> bool:
    """Whether the vote chose the column's step, and some cells are finer."""
    if column.kind == "date":
        return bool(counts[name, "family", "datetime"]) and column.storage in ("Date", "String")
    question = f"places{column.spelling.mark or '.'}"
    finer = (answer for answer in ANSWERS[question] if 10.0 ** -answer[0] < column.step)
    return column.kind in NUMBERS and any(counts[name, question, answer] for answer in finer)


def _count_rounded(types: Types, frame: pl.DataFrame) -> Counter[str]:
    """How many cells of each column lose their time of day, or over a hundredth of their size."""
    moved: Counter[str] = Counter()
    for name, column in types.items():
        if column.kind == "date":
            seconds = to_numbers(replace(column, kind="datetime").parse(frame[name]))
            moved[name] = int((seconds % 86_400 > 0).sum())
        else:
            exact = to_numbers(replace(column, kind="float", storage="Float64").parse(frame[name]))
            exact = exact[np.isfinite(exact)]
            change = np.abs(to_numbers(column.from_numbers(exact)) - exact)
            moved[name] = int((change > _SLIGHT_ROUNDING * np.abs(exact)).sum())
    return moved
