"""Bins named as a person would write them."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from synthgate.data.types import ColumnType

# A 32-bit float is good for 6 digits, and a 64-bit one for 15.
_SINGLE_DIGITS, _DOUBLE_DIGITS = 6, 15
_TYPED_DIGITS, _ROUNDED_DIGITS = 7, 3
_TINY, _LARGE, _HUGE = 1e-6, 1e6, 1e15
_NEEDLESS_ENDS = (r"\.0+", r"\.\d+", r" 00:00:00", r"(?:( \d\d:\d\d)|^(\d\d:\d\d)):00")
"""What a time can lose, in turn, if every cut has it and they still differ."""


def bin_labels(
    cuts: Sequence[float], column: ColumnType, single: Collection[int] = ()
) -> list[str]:
    """For x ≤ cuts[0], each cuts[i - 1] < x ≤ cuts[i], and x > cuts[-1].

    `single` are the places of the bins that are known to hold nothing but their cut.
    """
    if column.kind in ("integer", "date") and max(map(abs, cuts)) < _HUGE:
        return _whole_labels(cuts, column, single)
    texts = _texts(cuts, column)
    labels = [
        f"{'<' if texts[1:2] == texts[:1] else '≤'} {texts[0]}",
        *(high if low == high else f"{low} to {high}" for low, high in pairwise(texts)),
    ]
    labels = [texts[place] if place in single else label for place, label in enumerate(labels)]
    return [*labels, f"> {texts[-1]}"]


def _whole_labels(cuts: Sequence[float], column: ColumnType, single: Collection[int]) -> list[str]:
    """Each range runs from its first whole number to its last, so that no two overlap."""
    lasts = [math.floor(cut) for cut in cuts]
    ends = sorted({*lasts, *(last + 1 for last in lasts)})
    text = dict(zip(ends, _texts(ends, column), strict=True))
    labels = [f"≤ {text[lasts[0]]}" if lasts[0] == cuts[0] else f"< {text[lasts[0] + 1]}"]
    for before, last in pairwise(lasts):
        if before == last:  # Only another tool's fractions can fall here.
            labels.append(f"between {text[last]} and {text[last + 1]}")
        else:
            labels.append(
                text[last] if last == before + 1 else f"{text[before + 1]} to {text[last]}"
            )
    labels = [text[lasts[place]] if place in single else each for place, each in enumerate(labels)]
    return [*labels, f"> {text[lasts[-1]]}"]


def _texts(cuts: Sequence[float], column: ColumnType) -> list[str]:
    if column.dtype.is_temporal():
        return _times(cuts, column)
    # A cut just below a value stands for that value.
    values = [float(cut) for cut in cuts]
    for place in reversed(range(len(values) - 1)):
        if math.nextafter(cuts[place], math.inf) == cuts[place + 1]:
            values[place] = values[place + 1]
    is_grouped = max(map(abs, values)) >= _LARGE
    typed = (n for n in range(1, _TYPED_DIGITS + 1) if all(_has_digits(x, n) for x in values))
    for digits in range(next(typed, _ROUNDED_DIGITS), _DOUBLE_DIGITS + 3):
        texts = [_number(value, digits, is_grouped) for value in values]
        if len(set(texts)) == len(set(values)):
            break
    return texts


def _has_digits(value: float, digits: int) -> bool:
    """Whether it was a number of that many digits before it was stored as a float."""
    slack = 2.0**-23 if digits <= _SINGLE_DIGITS else 2.0**-50
    return math.isclose(float(f"{value:.{digits}g}"), value, rel_tol=slack)


def _number(value: float, digits: int, is_grouped: bool) -> str:
    if value and not _TINY <= abs(value) < _HUGE:
        text = np.format_float_scientific(value, digits - 1, trim="-", exp_digits=1)
        return text.replace("+", "").replace(".e", "e")
    whole_digits = math.floor(math.log10(abs(value))) + 1 if value else 1
    text = f"{value + 0.0:{',' * is_grouped}.{max(digits - whole_digits, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _times(cuts: Sequence[float], column: ColumnType) -> list[str]:
    values = column.from_numbers(np.array(cuts, dtype=np.float64))
    if column.kind == "duration":
        return values.dt.to_string("polars").to_list()
    texts = values.dt.to_string("iso")
    for end in _NEEDLESS_ENDS:
        shorter = texts.str.replace(end, "$1$2")
        if texts.str.contains(end).all() and shorter.n_unique() == texts.n_unique():
            texts = shorter
    return texts.to_list()
