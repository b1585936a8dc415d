"""What a recipient may ask of a population: a mean, a share or a regression coefficient.

Each is asked of terms. A term is a column, or a condition, which counts as 1 where it holds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from synthgate.errors import InputError
from synthgate.generators.model import Model
from synthgate.generators.rules.evaluation import is_true
from synthgate.generators.rules.sorts import parse_condition
from synthgate.generators.rules.tree import Constant, Node, columns_of, walk
from synthgate.tables.binning import commonest_levels
from synthgate.tables.types import Floats, to_numbers

_CONTROL_LEVELS = 50


@dataclass(frozen=True)
class Term:
    model: Model
    text: str
    condition: Node | None

    @classmethod
    def of(cls, model: Model, text: str) -> "Term":
        if not isinstance(text, str):
            raise InputError(f"Give a column's name or a condition as text, not {text!r:.60}.")
        term = cls(model, text, None if text in model.types else parse_condition(text, model.types))
        for name in term.columns:
            if name in model.not_modelled:
                raise InputError(
                    f"Column {name!r} holds only placeholders, which say nothing of the population."
                )
        return term

    @property
    def columns(self) -> list[str]:
        return [self.text] if self.condition is None else columns_of(self.condition)

    @property
    def kind(self) -> str:
        return "boolean" if self.condition else self.model.types[self.text].kind

    def numbers(self, frame: pl.DataFrame) -> Floats:
        if self.condition is not None:
            return is_true(self.condition, frame, self.model.types).astype(np.float64)
        if self.kind == "text":
            raise InputError(
                f"Column {self.text!r} is text; ask about one level, as in {self.text} == 'a'."
            )
        return to_numbers(frame.get_column(self.text))

    def regressors(self, frame: pl.DataFrame) -> list[Floats]:
        """Its numbers, or for text an indicator of each common level."""
        if self.kind != "text":
            return [self.numbers(frame)]
        values = frame.get_column(self.text)
        return [to_numbers(values == level) for level in commonest_levels(values)[:_CONTROL_LEVELS]]

    def hidden_share(self, frame: pl.DataFrame) -> float:
        """The share of rows whose pooled level could be one that the condition asks about."""
        if self.condition is None:
            return 0.0
        pooled = [name for name in self.columns if self.model.pooled.get(name)]
        published = {level for name in pooled for level in frame.get_column(name).unique()}
        asked = {
            node.value
            for node in walk(self.condition)
            if isinstance(node, Constant) and isinstance(node.value, str)
        }
        return sum(self.model.pooled[name] for name in pooled) if asked - published else 0.0


def mean_of(term: Term, frame: pl.DataFrame) -> float:
    """Over the rows in which the term is not null."""
    numbers = term.numbers(frame)
    known = numbers[~np.isnan(numbers)]
    return float(known.mean()) if known.size else math.nan


def slope_of(
    outcome: Term, predictor: Term, controls: Sequence[Term], frame: pl.DataFrame
) -> float:
    """The least-squares coefficient of the predictor, with an intercept, on complete rows."""
    others = [numbers for control in controls for numbers in control.regressors(frame)]
    table = np.column_stack([outcome.numbers(frame), predictor.numbers(frame), *others])
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) <= table.shape[1]:
        return math.nan
    table -= table.mean(axis=0)
    # Frisch-Waugh-Lovell: the slope between what the controls leave of the two.
    held = table[:, 2:] / np.maximum(table[:, 2:].std(axis=0), np.finfo(float).tiny)
    y, x = (table[:, :2] - held @ np.linalg.lstsq(held, table[:, :2])[0]).T
    return float(x @ y / (x @ x)) if x @ x > 1e-12 * (table[:, 1] @ table[:, 1]) else math.nan
