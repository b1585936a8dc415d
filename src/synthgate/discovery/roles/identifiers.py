"""Telling from its rows whether a column holds identifiers, names, contacts or free text.

Each test has a score: the rows that speak for it, less those that speak against. One row moves a
score by at most 1, so a private run makes the same tests with noise. The column's name only sets
which way a score is read while it is within the noise.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import polars as pl

from synthgate.data.schema import Table
from synthgate.data.text.cell_forms import FORMS, PERSONAL, forms_of
from synthgate.data.text.person_names import is_known_name, is_word, is_worded
from synthgate.data.types import NUMBERS, ColumnType, type_of
from synthgate.discovery.roles.name_hints import Hint, hint_of
from synthgate.spec import Spec

# The sizes and shares in this file are round numbers, not tuned.
FEW_VALUES = 12
"""Under the name of a person's identifier, more values than this are taken to be people."""
SPARSE = 0.05
"""A column filled in a smaller share of rows is mostly nulls, however rare its values."""

_MOST_CATEGORIES = 1_000
_ROWS_PER_CATEGORY = 20
_FEWEST_ROWS_TO_TELL = 20
_FEWEST_ROWS_OF_A_COUNTER = 1_000
_PART_NAMES = ("first_name", "last_name")


class ColumnValues:
    """One column's distinct values, how many rows have each, and what they look like."""

    def __init__(self, values: pl.Series) -> None:
        self.rows = len(values)
        values = values.cast(pl.Int64 if values.dtype.is_numeric() else pl.String, strict=False)
        self.distinct, counts = values.alias("value").drop_nulls().value_counts()
        self.counts = counts.to_numpy().astype(np.int64)
        self.filled = int(self.counts.sum())

    @cached_property
    def forms(self) -> pl.Series:
        return forms_of(self.distinct)

    def rows_of(self, chosen: pl.Series) -> int:
        return int(self.counts[chosen.to_numpy()].sum())

    def form_counts(self) -> list[int]:
        """The rows of each of FORMS, and then the nulls."""
        if self.distinct.dtype != pl.String:
            return [*[0] * (len(FORMS) - 1), self.filled, self.rows - self.filled]
        return [*(self.rows_of(self.forms == form) for form in FORMS), self.rows - self.filled]


@dataclass(frozen=True)
class IdentifierTests:
    """A column that the spec leaves open, and the tests that decide whether it is replaced."""

    is_text: bool
    hint: Hint
    rows: float
    """About how many rows the tests see: a noisy count in a private run."""
    is_needed: bool = False
    """Whether the spec relies on its being modelled."""
    has_other_part: bool = False
    """Whether a given name and a surname stand side by side, and so make a full name."""

    @property
    def count(self) -> int:
        return 2 if self.is_text or self.hint.kind == "phone" else 1

    def scores(self, values: ColumnValues) -> list[int]:
        """That its values are too many for categories, and that they point to people."""
        if self.is_text or self.hint.kind:
            many = np.minimum(values.counts, self._rows_counted()).sum()
        else:
            # Of a counter's rows, three in four follow another in the same block of four numbers.
            # Amounts of any density reach at most 39%: they either repeat, or leave gaps.
            many = len(values.distinct) - (values.distinct // 4).n_unique()
        scores = [2 * int(many) - values.filled, 0]
        if self.count == 2:
            scores[1] = 2 * values.rows_of(self._is_personal(values)) - values.filled
        return scores

    def is_replaced(self, scores: Iterable[float], margin: float = 0.0) -> bool:
        """Only a score beyond the `margin` overturns what the name suggests."""
        many, *personal = islice(scores, self.count)
        if self.is_needed:
            return False
        if self.hint.kind:
            return max([many, *personal]) >= -margin
        least = max(margin, SPARSE * self.rows, _FEWEST_ROWS_TO_TELL - 1)
        return many > least or any(score > margin for score in personal)

    def _is_personal(self, values: ColumnValues) -> pl.Series:
        """Which distinct values point to a person. A name lowers the bar for its own kind."""
        cells, kind = values.distinct.cast(pl.String), self.hint.kind
        found = values.forms.is_in(PERSONAL) if self.is_text else cells.is_null()
        if self.is_text and self.hint.is_ordinary:  # a version such as 10.2.0.1
            found &= values.forms != "ip_address"
        if kind == "phone":
            return found | (cells.str.count_matches(r"\d") >= 7)
        if kind == "address":
            return found | cells.str.contains(r"\d")
        if kind in _PART_NAMES and self.has_other_part:
            return found | is_word(cells)
        if kind in ("name", *_PART_NAMES) and self.hint.of == "other person":
            return found | is_worded(cells) | is_known_name(cells)
        return found

    def kind(self, form_counts: Iterable[float], margin: float = 0.0) -> str:
        """The kind of placeholder, from the rows of each form where they show it."""
        rows = dict(zip(FORMS, form_counts, strict=False))
        form = max(rows, key=rows.__getitem__)
        if not self.is_text or rows[form] <= margin or self.hint.kind in _PART_NAMES:
            return self.hint.kind or "identifier"
        if form in ("code", "text", "moment", "other"):
            return self.hint.kind or ("identifier" if form == "code" else "text")
        return "identifier" if form == "account" else form

    def is_clear(self, values: ColumnValues) -> bool:
        """Whether exact rows show beyond doubt that it is what a placeholder stands for."""
        hint, distinct = self.hint, len(values.distinct)
        is_unique = distinct >= 0.9 * values.filled
        is_many = distinct > min(FEW_VALUES, values.filled / _ROWS_PER_CATEGORY)
        if hint.of == "row":
            return is_unique
        if hint.kind and values.filled < _FEWEST_ROWS_TO_TELL:
            return True
        many, personal = self.scores(values)
        if personal > 0.2 * values.filled:
            return True
        if not self.is_text:
            return hint.kind == "identifier" and is_many if hint.kind else is_unique
        if hint.kind and hint != hint_of("name"):
            return is_many

        def share(*forms: str) -> float:
            return values.rows_of(values.forms.is_in(forms)) / max(values.filled, 1)

        is_code = is_unique and share("code", "account") > 0.8
        return many > 0 and (is_code or share("url") > 0.5 or share("text", *PERSONAL) > 0.3)

    def _rows_counted(self) -> int:
        """Each value counts for at most this many rows; with twice as many, it is a category."""
        if self.hint.of == "row":
            return 1
        if not self.hint.kind:
            return 3
        most = FEW_VALUES if "person" in (self.hint.of or "") else _MOST_CATEGORIES
        return max(_ROWS_PER_CATEGORY // 2, int(self.rows / (2 * most)))


def declared_kinds(table: Table, spec: Spec) -> dict[str, str]:
    """The kind of placeholder of each column that the spec keeps from the generator."""
    kinds = {}
    for name, column in table.columns.items():
        declared, stored = spec.column(name), column.type
        is_kept = declared.placeholder is False or declared.levels or declared.bounds
        is_key = (name,) in table.keys and stored and stored.kind in ("text", "integer")
        if declared.placeholder:
            kinds[name] = declared.placeholder
        elif name == table.unit or (is_key and not is_kept):
            kinds[name] = (stored and _hint_for(name, stored).kind) or "identifier"
    return kinds


def identifier_tests(table: Table, spec: Spec, rows: float) -> dict[str, IdentifierTests]:
    """For the columns of text or whole numbers whose rows must decide. It reads no row."""
    decided = {
        *declared_kinds(table, spec),
        table.order,
        spec.privacy.order,
        spec.evaluation.weights,
    }
    needed, found = {name for names in spec.needing_a_model.values() for name in names}, {}
    for name, stored in table.types.items():
        declared, hint = spec.column(name), _hint_for(name, stored)
        is_kept = declared.placeholder is False or declared.levels or declared.prefix
        is_amount = declared.unit or (declared.bounds and "person" not in (hint.of or ""))
        if name in decided or is_kept or is_amount or stored.code_of:
            continue
        may_count = stored.kind == "integer" and not hint.is_ordinary
        if stored.kind == "text" or hint.kind or (may_count and rows >= _FEWEST_ROWS_OF_A_COUNTER):
            found[name] = IdentifierTests(stored.kind == "text", hint, rows, name in needed)
    if {*_PART_NAMES} <= {each.hint.kind for each in found.values()}:
        return {name: replace(each, has_other_part=True) for name, each in found.items()}
    return found


def _hint_for(name: str, stored: ColumnType) -> Hint:
    """A `mobile` of 0.37 is a measurement, and a `comments` of 3 a count."""
    hint = hint_of(name)
    is_whole = stored.kind == "integer" or (stored.kind in NUMBERS and stored.decimals == 0)
    fits = stored.kind == "text" or (is_whole and hint.kind in ("identifier", "phone"))
    return hint if fits else Hint(is_ordinary=hint.is_ordinary)


def type_of_values(values: pl.Series) -> ColumnType:
    """The type of parsed values, which says whether floats are all whole numbers."""
    stored = type_of(values.dtype)
    if stored.kind in ("float", "decimal"):
        fractions = (values.cast(pl.Float64) % 1).fill_nan(0).sum()
        return replace(stored, decimals=None if fractions else 0)
    return stored


def identifies_unit(name: str) -> bool:
    """Whether a column's name suggests the identifier of a person or account."""
    return hint_of(name).of in ("person", "maybe person")


def most_categories(rows: float) -> int:
    """The most distinct values with which a column of keys counts as a category."""
    return int(min(rows / _ROWS_PER_CATEGORY, _MOST_CATEGORIES))
