"""From a table's rows to the arrays of one analysis. Each row is treated on its own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import Self

import numpy as np
import polars as pl

from synthgate.analyses.estimators import Estimator, LifeTable, Regression, Rows, Total
from synthgate.analyses.formula import Factor, Formula, Term, parse_formula
from synthgate.column_names import given_name, safe_name
from synthgate.data.binning import POOLED
from synthgate.data.parsing import companions
from synthgate.data.types import Floats, Types, to_numbers
from synthgate.errors import InputError
from synthgate.expressions.evaluation import Mask, values_of
from synthgate.expressions.syntax import ColumnRef, Node, ValueType, columns_of, quoted
from synthgate.expressions.typecheck import parse_value
from synthgate.limits import MAX_TERMS
from synthgate.spec.analyses import AnalysisSpec
from synthgate.spec.sections import ColumnName

_LARGEST = 1e50
"""Larger values are cut to this, so that no product of a few of them overflows."""

Levels = Mapping[str, tuple[str, ...]]
"""By the name of each category: the reference level first, and any POOLED last."""
Places = np.ndarray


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
        is_column = safe_name(text) in types
        source = "`" + given_name(text).replace("`", "``") + "`" if is_column else text
        return cls(given_name(text), *parse_value(source, types), types)

    def requiring(self, *allowed: ValueType, otherwise: str) -> Self:
        if self.type not in allowed:
            raise InputError(f"{quoted(self.text)} {otherwise}")
        return self

    def numbers(self, frame: pl.DataFrame) -> Floats:
        """Dates count days, and other times seconds. Null is NaN."""
        values = to_numbers(values_of(self.node, frame, self.types)) / self.unit
        return np.where(np.isfinite(values), values.clip(-_LARGEST, _LARGEST), np.nan)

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


class Variables:
    """What an analysis reads from a table of these types. A mistake in it raises InputError."""

    def __init__(self, analysis: AnalysisSpec, types: Types, weights: str | None) -> None:
        self.analysis, self.weights_name = analysis, weights
        text = getattr(analysis, analysis.kind)
        self.formula = (
            parse_formula(text) if analysis.formula else Formula(Factor(text, text), ((),))
        )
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

    def _check_types(self) -> None:
        analysis, condition = self.analysis, "is not a condition; compare it with something."
        numbers: tuple[ValueType, ...] = ("number", "boolean", "instant", "duration", "clock")
        level = "is text; ask about one of its levels, as in `sex = 'f'`."
        if analysis.share:
            self.response.requiring("boolean", otherwise=condition)
        elif analysis.survival:
            self.response.requiring("number", "duration", otherwise="is not a length of time.")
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
        """Each row's group in words. It is null if a value is null or pooled."""
        labels = ((each.text, each.labels(frame)) for each in self.by)
        parts = (f"{name} = " + each.set(each == POOLED, None) for name, each in labels)
        return reduce(lambda first, second: first + ", " + second, parts)

    def values(
        self, frame: pl.DataFrame
    ) -> tuple[dict[object, Floats], dict[str, pl.Series], Mask]:
        """The numbers and the labels that it needs, and which rows have them all and count."""
        labels = {factor.name: each.labels(frame) for factor, each in self.categories.items()}
        plain: list[tuple[object, Variable | None]] = [
            (self.formula.response, self.response),
            *self.factors.items(),
            *{"event": self.event, "weights": self.weights, "where": self.where}.items(),
        ]
        numbers = {
            key: each.numbers(frame) for key, each in plain if each and key not in self.categories
        }
        masks = [~np.isnan(each) for each in numbers.values()]
        masks += [each.is_not_null().to_numpy() for each in labels.values()]
        masks += [numbers[key] > 0 for key in ("weights", "where") if key in numbers]
        return numbers, labels, np.logical_and.reduce(masks)


@dataclass(frozen=True)
class Question:
    """An analysis with its levels settled, about all rows or about each of some groups."""

    analysis: AnalysisSpec
    weights: ColumnName | None
    levels: dict[str, tuple[str, ...]]
    groups: tuple[str, ...] | None = None

    @property
    def labels(self) -> Sequence[str | None]:
        return (None,) if self.groups is None else self.groups

    def __str__(self) -> str:
        analysis, text = self.analysis, getattr(self.analysis, self.analysis.kind)
        words = f"The {analysis.kind} of {text}"
        if analysis.share:
            words = f"The share of rows with {text}"
        elif analysis.survival:
            words = f"The share of rows that have not yet had {analysis.event}, by {text}"
        elif analysis.formula:
            kind = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson"}
            words = f"The {kind[analysis.family]} regression {text}"
        words += f", among rows with {analysis.where}" * bool(analysis.where)
        words += f", for each {' and '.join(analysis.by or ())}" * bool(analysis.by)
        words += f", weighted by {self.weights}" * bool(self.weights)
        baselines = ", ".join(f"{name} = {each[0]}" for name, each in self.levels.items() if each)
        return given_name(f"{words}." + f" The baseline is {baselines}." * bool(baselines))


class Design:
    """A question, for tables of these types."""

    def __init__(self, question: Question, types: Types) -> None:
        self.question, analysis = question, question.analysis
        self.variables = Variables(analysis, types, question.weights)
        self._columns = [each for term in self.variables.formula.terms for each in self._of(term)]
        self.estimator: Estimator = Total()
        self.terms: list[str | None] = [analysis.kind]
        """The name of each estimate. Those of a pooled level have none, and are not judged."""
        if analysis.survival:
            times = sorted(set(analysis.at))
            self.estimator, self.terms = LifeTable(times), [f"survival at {t:g}" for t in times]
        elif not analysis.total:
            is_plain = analysis.formula is not None and question.weights is None
            self.estimator = Regression(
                len(self._columns), analysis.family, is_model_based=is_plain
            )
        if analysis.formula:
            self.terms = list(map(_term_name, self._columns))
            if len(self.terms) > MAX_TERMS:
                raise _too_many_terms()

    def _of(self, term: Term) -> list[tuple[tuple[Factor, str | None], ...]]:
        """The term's columns. A category loses its first level if the other terms imply it."""
        terms, categories = self.variables.formula.terms, self.variables.categories
        earlier = [set(each) for each in terms[: terms.index(term)]]
        has_constant = any(each <= categories.keys() for each in earlier)
        choices: list[Sequence[str | None]] = []
        is_whole = True
        for factor in term:
            rest = set(term) - {factor}
            is_implied = any(rest <= each for each in earlier) if rest else has_constant
            is_whole &= factor in categories and not is_implied
            levels = (
                self.question.levels[factor.name][is_implied:] if factor in categories else None
            )
            choices.append((None,) if levels is None else levels)
        if np.prod([float(len(each)) for each in choices]) > MAX_TERMS:
            raise _too_many_terms()
        columns = [tuple(zip(term, each, strict=True)) for each in product(*choices)]
        return columns[:-1] if term and is_whole and has_constant else columns

    def rows(self, frame: pl.DataFrame) -> tuple[Rows, Mask, Mask]:
        """Every row's arrays, which rows count, and which have an outcome that cannot be."""
        analysis, formula = self.question.analysis, self.variables.formula
        numbers, labels, counts = self.variables.values(frame)
        codes = {name: _codes(each, self.question.levels[name]) for name, each in labels.items()}
        counts = np.logical_and.reduce([counts, *(each >= 0 for each in codes.values())])
        x = np.ones((frame.height, len(self._columns)))
        with np.errstate(all="ignore"):
            for place, column in enumerate(self._columns):
                for factor, level in column:
                    x[:, place] *= (
                        numbers[factor]
                        if level is None
                        else codes[factor.name] == self.question.levels[factor.name].index(level)
                    )
        x = np.nan_to_num(x).clip(-_LARGEST, _LARGEST)
        y = numbers.get(formula.response)
        y = np.nan_to_num(codes[formula.response.name] * 1.0 if y is None else y)
        is_odd = (y < 0) & (analysis.family != "gaussian" or analysis.survival is not None)
        is_odd |= (y > 1) & (analysis.family == "binomial")
        if isinstance(self.estimator, LifeTable):
            events = np.nan_to_num(numbers["event"])
            is_odd |= (events != 0) & (events != 1)
            x, y = self.estimator.arrays(y, events)
        offset = sum((numbers[each] for each in formula.offsets), np.zeros(frame.height))
        rows = Rows(x, y, offset, numbers.get("weights", np.ones(frame.height)))
        return rows, counts & ~is_odd, counts & is_odd

    def places(self, frame: pl.DataFrame, counts: Mask) -> Iterator[Places]:
        """The rows of each group that count."""
        if (groups := self.question.groups) is None:
            return iter([np.flatnonzero(counts)])
        codes = np.where(counts, _codes(self.variables.groups(frame), groups), -1)
        order = np.argsort(codes, kind="stable")
        return iter(np.split(order, np.searchsorted(codes[order], range(len(groups))))[1:])

    def split(self, frame: pl.DataFrame) -> list[Rows]:
        rows, counts, _ = self.rows(frame)
        return list(map(rows.take, self.places(frame, counts)))


def _codes(labels: pl.Series, levels: Sequence[str]) -> Places:
    """Any other label is POOLED, or else −1."""
    codes = labels.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Int64)
    return codes.fill_null(len(levels) - 1 if POOLED in levels[-1:] else -1).to_numpy()


def _term_name(column: Sequence[tuple[Factor, str | None]]) -> str | None:
    if any(level == POOLED for _, level in column):
        return None
    parts = (f.name if level is None else f"{f.name} = {level}" for f, level in column)
    return " × ".join(parts) or "intercept"


def _too_many_terms() -> InputError:
    return InputError(
        f"With a term for each level, the formula is over the limit of {MAX_TERMS} terms."
    )
