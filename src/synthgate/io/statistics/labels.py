"""The words that labelled values and missing-value codes are read as."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from synthgate.data.declared_types import text_type
from synthgate.data.source import Origin, Source
from synthgate.data.text.cell_forms import points_to_a_person
from synthgate.data.text.cells import is_null_word
from synthgate.data.types import NUMBERS, ColumnType
from synthgate.data.variables import LabelledValue, Variable
from synthgate.spec.sections import ColumnSpec

Values = tuple[LabelledValue, ...]

_TEXT = text_type("text")
_READINGS = (
    text_type("float"),
    text_type("duration"),
    text_type("time"),
    *(text_type("datetime").with_spelling(day_first=order) for order in (True, False)),
)


def plain(value: float | str) -> str:
    """A number, or a code such as `.a`, as the cell that it is without a label."""
    return f".{value}" if isinstance(value, str) else number_cells(pl.Series([value + 0.0]))[0]


def number_cells(numbers: pl.Series) -> pl.Series:
    return ColumnType("text").parse(numbers)


def labelled_numbers(
    labels: Mapping[float | str, str], missing: Mapping[Any, Any], declared: ColumnSpec
) -> tuple[Values, Values]:
    """Those that are public, and the others.

    The others are read as their label, and after it their number if the label alone could mislead.
    """
    values = list({**labels, **missing})
    numbers = number_cells(pl.Series([0.0 if isinstance(v, str) else v for v in values]))
    words = _TEXT.parse(pl.Series([labels.get(value) for value in values], dtype=pl.String))
    misleads = is_null_word(words) | words.str.contains(r"^\.\w$")
    for reading in _READINGS if words.str.contains(r"(?i)\d|inf").any() else ():
        misleads |= reading.parse(words).is_not_null()
    repeats, stays_a_number = Counter(words.str.to_lowercase()), _declared_numbers(declared)
    ends, found = _ends_of_a_scale(labels, missing), []
    for value, number, word, is_unclear in zip(values, numbers, words, misleads, strict=True):
        is_letter = isinstance(value, str)
        cell, is_code = plain(value) if is_letter else number, is_letter or value in missing
        if value not in ends and not stays_a_number(value, is_code):
            if word and word != cell:
                cell = f"{word} ({cell})" if is_unclear or repeats[word.lower()] > 1 else word
            elif value in missing:
                cell = f"missing ({cell})"
        found.append(LabelledValue(cell, value, labels.get(value), missing.get(value)))
    public = tuple(each for each in found if each.value in ends)
    return public, tuple(each for each in found if each.value not in ends)


def _ends_of_a_scale(labels: Mapping[float | str, str], missing: Mapping[Any, Any]) -> set[float]:
    """Such as 0 for `None` and 89 for `89 or older`: amounts, whose labels no row gave rise to.

    Lists that are made from rows number their values in turn, or else have more than two.
    """
    valid = {v: t for v, t in labels.items() if not isinstance(v, str) and v not in missing}
    apart = {v: t for v, t in valid.items() if v - 1 not in valid and v + 1 not in valid}
    ends = {v for v, t in apart.items() if f"{v:.15g}" in re.findall(r"-?\d+(?:\.\d+)?", t)}
    if 0 in apart and (len(labels) > 1 or is_null_word(pl.Series([apart[0]]))[0]):
        ends.add(0)
    if not 0 < len(ends) <= 2 or points_to_a_person(pl.Series([valid[v] for v in ends])).any():
        return set()
    return ends


def _declared_numbers(declared: ColumnSpec) -> Callable[[Any, bool], bool]:
    """Whether a spec speaks of a value by its number, given whether it is a missing-value code."""
    listed = {*(declared.levels or ()), *(declared.codes or ())}
    has_numbers = any(type(level) in (int, float) for level in declared.levels or ())
    bounds: Any = declared.bounds if type((declared.bounds or [None])[0]) in (int, float) else None

    def stays(value: Any, is_code: bool) -> bool:
        if value in listed or is_code:
            return (plain(value) if isinstance(value, str) else value) in listed
        if bounds:
            return bool(bounds[0] <= value <= bounds[1])
        return has_numbers or declared.type in NUMBERS

    return stays


def labelled_like(source: Source, real: Origin) -> Source:
    """Another table's numbers, or its own labels for them, as the real table's cells."""
    changes = {
        name: _translation(source.origin.variables.get(name), variable)
        for name, variable in real.variables.items()
        if name in source.types and variable.is_number and variable.values
    }
    if not changes:
        return source
    stored = source.types
    as_text = {name: None for name in changes if (own := stored[name]) and own.kind in NUMBERS}
    changes = {n: c for n, c in changes.items() if n in as_text or _is_text(stored[n])}
    return replace(source.map(partial(_translated, changes)), types={**stored, **as_text})


def _is_text(stored: ColumnType | None) -> bool:
    return stored is None or stored.kind == "text" or stored.spelling.from_text


def _translation(own: Variable | None, real: Variable) -> dict[str, str]:
    cells = {(each.value, each.label): each.cell for each in real.values}
    by_number = {plain(each.value): each.cell for each in real.values}
    by_number |= {f"{number}.0": cell for number, cell in by_number.items()}  # as pandas writes it
    theirs = own.values if own else ()
    return by_number | {e.cell: cells.get((e.value, e.label), e.cell) for e in theirs}


def _translated(changes: Mapping[str, dict[str, str]], frame: pl.DataFrame, _: int) -> pl.DataFrame:
    return frame.with_columns(number_cells(frame[n]).replace(c) for n, c in changes.items())
