"""From a table's rows to the arrays of one analysis. Each row is treated on its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from synthgate.analyses.estimators import Estimator, LifeTable, Regression, Rows, Total
from synthgate.analyses.formula import Factor, Term
from synthgate.analyses.variables import LARGEST, Variables
from synthgate.column_names import given_name
from synthgate.data.binning import POOLED
from synthgate.data.dataset import units_of
from synthgate.data.types import Mask, Types
from synthgate.errors import InputError
from synthgate.expressions.evaluation import any_of
from synthgate.limits import MAX_TERMS
from synthgate.spec.analyses import AnalysisSpec
from synthgate.spec.sections import ColumnName

Places = np.ndarray


@dataclass(frozen=True)
class Question:
    """An analysis with its levels settled, about all rows or about each of some groups."""

    analysis: AnalysisSpec
    weights: ColumnName | None
    levels: dict[str, tuple[str, ...]]
    """By the name of each category: the baseline first, and any POOLED last."""
    groups: tuple[str, ...] | None = None
    table: str | None = None
    """Where a person's rows are kept together, the table that it is about."""

    @property
    def is_clustered(self) -> bool:
        return self.table is not None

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
        words += f", over the rows of {self.table}" * bool(self.table)
        words += ", with standard errors clustered by person" * self.is_clustered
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
            self.estimator, self.terms = LifeTable(times), [f"survival at {t:.12g}" for t in times]
        elif not analysis.total:
            is_plain = bool(analysis.formula) and not (question.weights or question.is_clustered)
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
        """Every row's arrays, which rows count, and which have a value that no fit can take."""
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
        x = np.nan_to_num(x).clip(-LARGEST, LARGEST)
        y = numbers.get(formula.response)
        y = np.nan_to_num(codes[formula.response.name] * 1.0 if y is None else y)
        is_odd = (y < 0) & (analysis.family != "gaussian" or analysis.survival is not None)
        is_odd |= any_of(map(np.isnan, numbers.values()), frame.height)
        is_odd |= (y > 1) & (analysis.family == "binomial")
        if isinstance(self.estimator, LifeTable):
            events = np.nan_to_num(numbers["event"])
            is_odd |= (events != 0) & (events != 1)
            x, y = self.estimator.arrays(y, events)
        offset = sum((numbers[each] for each in formula.offsets), np.zeros(frame.height))
        units = units_of(frame) if self.question.is_clustered else None
        rows = Rows(x, y, offset, numbers.get("weights", np.ones(frame.height)), units)
        return rows, counts & ~is_odd, counts & is_odd

    def places(self, frame: pl.DataFrame, counts: Mask) -> Iterator[Places]:
        """The rows of each group that count."""
        if (groups := self.question.groups) is None:
            return iter([np.flatnonzero(counts)])
        codes = np.where(counts, _codes(self.variables.groups(frame), groups), -1)
        order = np.argsort(codes, kind="stable")
        return iter(np.split(order, np.searchsorted(codes[order], range(len(groups))))[1:])

    def counted(self, frame: pl.DataFrame) -> Rows:
        """The rows that count, in a group or not."""
        rows, counts, _ = self.rows(frame)
        return rows.take(counts)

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
