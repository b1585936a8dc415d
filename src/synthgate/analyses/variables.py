"""What an analysis reads from each row: its numbers, its labels and its group."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np
import polars as pl

from synthgate.analyses.formula import Factor, Formula, parse_formula
from synthgate.column_names import given_name, safe_name
from synthgate.data.parsing import companions
from synthgate.data.types import Floats, Mask, Types, to_numbers
from synthgate.errors import InputError
from synthgate.expressions.evaluation import any_of, values_of
from synthgate.expressions.syntax import ColumnRef, Node, ValueType, columns_of, quoted
from synthgate.expressions.typecheck import parse_value
from synthgate.spec.analyses import AnalysisSpec

LARGEST = 1e50
"""Larger values are cut to this, so that no product of a few of them overflows."""


@dataclass(frozen=True)
class Variable:
    """A column, or an expression in the language of rules."""

    text: str
    node: Node
    type: ValueType
    unit: int
    types: Types

    @classmethod
    def of(cls, text: str, types: Types) -> Self:
        return cls(given_name(text), *parse_value(source_of(text, types), types), types)

    def requiring(self, *allowed: ValueType, otherwise: str) -> Self:
        if self.type not in allowed:
            raise InputError(f"{quoted(self.text)} {otherwise}")
        return self

    def numbers(self, frame: pl.DataFrame) -> Floats:
        """Dates count days, and other times seconds. Null is NaN."""
        values = to_numbers(values_of(self.node, frame, self.types)) / self.unit
        return np.where(np.isfinite(values), values.clip(-LARGEST, LARGEST), np.nan)

    def has_inputs(self, frame: pl.DataFrame) -> Mask:
        nulls = (frame[name].is_null().to_numpy() for name in columns_of(self.node))
        return ~any_of(nulls, frame.height)

    def labels(self, frame: pl.DataFrame) -> pl.Series:
        """Values as text. A whole number reads the same in a column of floats."""
        if self.type in ("text", "boolean"):
            return values_of(self.node, frame, self.types).cast(pl.String)
        if self.unit > 1 and isinstance(self.node, ColumnRef):
            return self.types[self.node.name].spell(frame[self.node.name])
        text = pl.Series(self.numbers(frame) + 0.0, nan_to_null=True).cast(pl.String)
        text = text.str.strip_suffix(".0")
        for companion, name in companions(self.types).items():
            if self.node == ColumnRef(name):
                text = text.fill_null(frame[companion])
        return text


def source_of(text: str, names: Collection[str]) -> str:
    """A column's own name needs no quotes, whatever signs it has."""
    return "`" + given_name(text).replace("`", "``") + "`" if safe_name(text) in names else text


def expressions_of(analysis: AnalysisSpec) -> list[str]:
    formula = _formula_of(analysis)
    factors = (each.expression for each in (formula.response, *formula.factors, *formula.offsets))
    return [*factors, *(analysis.by or ()), *filter(None, [analysis.where, analysis.event])]


def _formula_of(analysis: AnalysisSpec) -> Formula:
    text = getattr(analysis, analysis.kind)
    return parse_formula(text) if analysis.formula else Formula(Factor(text, text), ((),))


class Variables:
    """What an analysis reads from a table of these types. A mistake in it raises InputError."""

    def __init__(self, analysis: AnalysisSpec, types: Types, weights: str | None) -> None:
        self.analysis, self.weights_name = analysis, weights
        self.formula = _formula_of(analysis)
        self.response = Variable.of(self.formula.response.expression, types)
        self.factors = {
            each: Variable.of(each.expression, types)
            for each in (*self.formula.factors, *self.formula.offsets)
        }
        self.by = [Variable.of(name, types) for name in analysis.by or ()]
        self.where, self.event = (
            None if each is None else Variable.of(each, types)
            for each in (analysis.where, analysis.event)
        )
        self.weights = Variable.of(weights, types) if weights in types and weights else None
        self._check_types()
        if self.response.type in ("instant", "clock"):
            # Their zero is arbitrary: a tenth of a date since 1970 would be over five years.
            self.analysis = analysis.model_copy(update={"relative": 0.0})

    def _check_types(self) -> None:
        analysis, condition = self.analysis, "is not a condition; compare it with something."
        numbers: tuple[ValueType, ...] = ("number", "boolean", "instant", "duration", "clock")
        level = "is text; ask about one of its levels, as in `sex = 'f'`."
        if analysis.share:
            self.response.requiring("boolean", otherwise=condition)
        elif analysis.survival:
            self.response.requiring("number", "duration", otherwise="is not a length of time.")
        elif analysis.total and self.response.type in ("instant", "clock"):
            raise InputError(f"{quoted(self.response.text)} is a time, which has no total.")
        elif analysis.family != "binomial":
            self.response.requiring(*numbers, otherwise=level)
        if self.where:
            self.where.requiring("boolean", otherwise=condition)
        if self.event:
            self.event.requiring("boolean", "number", otherwise=condition)
        for each in self.formula.offsets:
            self.factors[each].requiring(*numbers, otherwise="is text, and cannot be an offset.")

    @property
    def columns(self) -> list[str]:
        used = [self.response, *self.factors.values(), *self.by, self.where, self.event]
        return list(dict.fromkeys(n for each in used if each for n in columns_of(each.node)))

    @cached_property
    def categories(self) -> dict[Factor, Variable]:
        """With the outcome of a logistic regression, if that is text."""
        found = {
            factor: each
            for factor, each in self.factors.items()
            if factor.is_category or (each.type in ("text", "boolean") and not factor.is_offset)
        }
        is_text = self.response.type == "text" or self.formula.response.is_category
        return found | ({self.formula.response: self.response} if is_text else {})

    def groups(self, frame: pl.DataFrame) -> pl.Series:
        """Each row's group in words. It is null if a value is null."""
        parts = (f"{each.text} = " + each.labels(frame) for each in self.by)
        return reduce(lambda first, second: first + ", " + second, parts)

    def values(
        self, frame: pl.DataFrame
    ) -> tuple[dict[object, Floats], dict[str, pl.Series], Mask]:
        """The numbers and the labels that it needs, and which rows count.

        A row that counts may still have a NaN, such as the logarithm of 0.
        """
        labels = {factor.name: each.labels(frame) for factor, each in self.categories.items()}
        plain: list[tuple[object, Variable | None]] = [
            (self.formula.response, self.response),
            *self.factors.items(),
            *{"event": self.event, "weights": self.weights, "where": self.where}.items(),
        ]
        numbers = {
            key: each.numbers(frame) for key, each in plain if each and key not in self.categories
        }
        masks = [
            ~np.isnan(numbers[key]) | each.has_inputs(frame)
            for key, each in plain
            if each and key in numbers
        ]
        masks += [each.is_not_null().to_numpy() for each in labels.values()]
        masks += [numbers[key] > 0 for key in ("weights", "where") if key in numbers]
        return numbers, labels, np.logical_and.reduce(masks)
