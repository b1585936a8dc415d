"""What a recipient may ask of a population: a mean, a share or a regression coefficient.

Each is asked of terms. A term is a column, or a condition, which counts as 1 where it holds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import safe_name
from synthgate.data.arguments import one_number
from synthgate.data.binning import LEVELS, commonest_levels
from synthgate.data.types import Floats, to_numbers
from synthgate.errors import InputError
from synthgate.expressions.evaluation import is_true
from synthgate.expressions.tree import Constant, Node, columns_of, walk
from synthgate.expressions.typecheck import parse_condition
from synthgate.io.output_frames import to_input_form
from synthgate.model.model import Model


@dataclass(frozen=True)
class Term:
    model: Model
    text: str
    """As the user wrote it."""
    condition: Node | None

    @classmethod
    def of(cls, model: Model, text: str) -> "Term":
        if not isinstance(text, str):
            raise InputError(f"Give a column's name or a condition as text, not {text!r:.60}.")
        is_column = safe_name(text) in model.types
        term = cls(model, text, None if is_column else parse_condition(text, model.types))
        for name in term.columns:
            if name in model.placeholders:
                raise InputError(
                    f"Column {name!r} holds only placeholders, which say nothing of the population."
                )
        return term

    @classmethod
    def of_condition(cls, model: Model, text: str) -> "Term":
        term = cls.of(model, text)
        if term.kind != "boolean":
            raise InputError(f"This needs a condition on {text!r}, such as a comparison.")
        return term

    @property
    def columns(self) -> list[str]:
        return [safe_name(self.text)] if self.condition is None else columns_of(self.condition)

    @property
    def kind(self) -> str:
        return "boolean" if self.condition else self.model.types[self.columns[0]].kind

    def numbers(self, frame: pl.DataFrame) -> Floats:
        if self.condition is not None:
            return is_true(self.condition, frame, self.model.types).astype(np.float64)
        if self.kind == "text":
            raise InputError(
                f"Column {self.text!r} is text; ask about one level, as in {self.text} == 'a'."
            )
        return to_numbers(frame[self.columns[0]])

    def regressors(self, frame: pl.DataFrame) -> list[Floats]:
        """Its numbers, or for text an indicator of each common level."""
        if self.kind != "text":
            return [self.numbers(frame)]
        values = frame[self.columns[0]]
        return [to_numbers(values == level) for level in commonest_levels(values)[:LEVELS]]

    def pooled_share(self, frame: pl.DataFrame) -> float:
        """The share of rows whose pooled level could be one that the condition asks about."""
        if self.condition is None:
            return 0.0
        pooled = [name for name in self.columns if self.model.pooled.get(name)]
        published = {level for name in pooled for level in frame[name].unique()}
        asked = {
            node.value
            for node in walk(self.condition)
            if isinstance(node, Constant) and isinstance(node.value, str)
        }
        return sum(self.model.pooled[name] for name in pooled) if asked - published else 0.0


@dataclass(frozen=True)
class Question:
    statistic: Callable[[pl.DataFrame], float]
    details: dict[str, Any]
    where: Term | None = None
    share: Term | None = None

    @classmethod
    def of(
        cls,
        model: Model,
        statistic: Callable[[Any], float] | None = None,
        mean: str | None = None,
        share: str | None = None,
        slope: tuple[str, str] | None = None,
        controls: Sequence[str] = (),
        where: str | None = None,
    ) -> "Question":
        if sum(asked is not None for asked in (statistic, mean, share, slope)) != 1:
            raise InputError("Ask for exactly one of statistic, mean, share and slope.")
        if controls and slope is None:
            raise InputError("controls belong to a regression; give slope=(outcome, predictor).")
        group = None if where is None else Term.of_condition(model, where)
        if slope is not None:
            if isinstance(slope, str) or len(slope) != 2:
                raise InputError(f"slope must be (outcome, predictor), not {slope!r}.")
            names = [controls] if isinstance(controls, str) else list(controls)
            outcome, predictor, *covariates = (Term.of(model, text) for text in (*slope, *names))
            details = {"slope": list(slope), "controls": names, "where": where}
            return cls(partial(_slope, outcome, predictor, covariates), details, group)
        if statistic is not None:
            if not callable(statistic):
                raise InputError(f"statistic must be a function; try mean={statistic!r:.60}.")
            details = {"statistic": getattr(statistic, "__name__", "a function"), "where": where}
            return cls(partial(_user_statistic, statistic, model), details, group)
        term = Term.of(model, mean or "") if share is None else Term.of_condition(model, share)
        if term.kind == "boolean":
            return cls(partial(_mean, term), {"share": term.text, "where": where}, group, term)
        return cls(partial(_mean, term), {"mean": term.text, "where": where}, group)

    def rows_of(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self.where is None:
            return frame
        return frame.filter(pl.Series(self.where.numbers(frame) == 1))

    def answer(self, frame: pl.DataFrame) -> float:
        rows = self.rows_of(frame)
        return self.statistic(rows) if rows.height else math.nan


def _user_statistic(statistic: Callable[[Any], float], model: Model, frame: pl.DataFrame) -> float:
    return one_number(statistic(to_input_form(frame, model.types, model.origin)), "statistic")


def _mean(term: Term, frame: pl.DataFrame) -> float:
    """Over the rows in which the term is not null."""
    numbers = term.numbers(frame)
    known = numbers[~np.isnan(numbers)]
    return float(known.mean()) if known.size else math.nan


def _slope(outcome: Term, predictor: Term, controls: Sequence[Term], frame: pl.DataFrame) -> float:
    """The least-squares coefficient of the predictor, with an intercept, on complete rows."""
    others = [numbers for control in controls for numbers in control.regressors(frame)]
    table = np.column_stack([outcome.numbers(frame), predictor.numbers(frame), *others])
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) <= table.shape[1]:
        return math.nan
    table -= table.mean(axis=0)
    # Frisch-Waugh-Lovell: the slope between what the controls leave of the two.
    covariates = table[:, 2:] / np.maximum(table[:, 2:].std(axis=0), np.finfo(float).tiny)
    y, x = (table[:, :2] - covariates @ np.linalg.lstsq(covariates, table[:, :2])[0]).T
    return float(x @ y / (x @ x)) if x @ x > 1e-12 * (table[:, 1] @ table[:, 1]) else math.nan
