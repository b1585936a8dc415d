"""The recipient's question: what a statistic of synthetic rows says of the real population."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import safe_name
from synthgate.data.arguments import one_number, whole_number
from synthgate.data.binning import LEVELS, POOLED, commonest_levels
from synthgate.data.types import Floats, to_numbers
from synthgate.errors import InputError
from synthgate.expressions.evaluation import is_true
from synthgate.expressions.syntax import Constant, Node, columns_of, walk
from synthgate.expressions.typecheck import parse_condition
from synthgate.io.output_frames import to_input_form
from synthgate.model.model import Model, load_model
from synthgate.sampling.sampler import without_unique_keys
from synthgate.storage import PathLike
from synthgate.uncertainty.combining import with_component
from synthgate.uncertainty.coverage import coverage_factor, expanded_estimate, standard_deviation
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate

# Round numbers, not tuned.
_ROWS_PER_FITTED_ROW, _FEWEST_ROWS, _MOST_ROWS = 4, 2_000, 50_000
_FOLDS = 8
# Allowances tuned on benchmarks/inference.py: a share of a relation, and a multiple of u.
_LOST_TO_BINNING, _LOST_TO_NOISE = 0.15, 3.0


@dataclass(frozen=True)
class Term:
    """A column, or a condition, which counts as 1 where it holds."""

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
        shares = self.model.generator.pooled
        pooled = [name for name in self.columns if shares.get(name)]
        published = {level for name in pooled for level in frame[name].unique()}
        asked = {
            node.value
            for node in walk(self.condition)
            if isinstance(node, Constant) and isinstance(node.value, str)
        }
        if not asked - published:
            return 0.0
        # Survey weights may make the pooled rows a larger part of the population than of the table.
        weights = _weights(self.model, frame)
        drawn = {n: weights[frame[n].cast(pl.String).eq_missing(POOLED).to_numpy()] for n in pooled}
        return sum(max(shares[name], drawn[name].sum() / weights.sum()) for name in pooled)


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


def _weights(model: Model, frame: pl.DataFrame) -> Floats:
    """A row whose survey weight is missing or negative counts for nothing."""
    if model.weights is None:
        return np.ones(frame.height)
    weights = to_numbers(frame[model.weights])
    return np.where(np.isfinite(weights) & (weights > 0), weights, 0.0)


def _effective_rows(model: Model, frame: pl.DataFrame) -> float:
    """Kish's effective sample size."""
    weights = _weights(model, frame)
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def _mean(term: Term, frame: pl.DataFrame) -> float:
    """Over the rows in which the term is not null."""
    numbers, weights = term.numbers(frame), _weights(term.model, frame)
    known = ~np.isnan(numbers) & (weights > 0)
    return float(np.average(numbers[known], weights=weights[known])) if known.any() else math.nan


def _slope(outcome: Term, predictor: Term, controls: Sequence[Term], frame: pl.DataFrame) -> float:
    """The weighted least-squares coefficient of the predictor, with an intercept."""
    others = [numbers for control in controls for numbers in control.regressors(frame)]
    table = np.column_stack([outcome.numbers(frame), predictor.numbers(frame), *others])
    weights = _weights(outcome.model, frame)
    complete = np.isfinite(table).all(axis=1) & (weights > 0)
    table, weights = table[complete], weights[complete]
    if len(table) <= table.shape[1]:
        return math.nan
    table = (table - np.average(table, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    # Frisch-Waugh-Lovell: the slope between what the controls leave of the two.
    covariates = table[:, 2:] / np.maximum(table[:, 2:].std(axis=0), np.finfo(float).tiny)
    y, x = (table[:, :2] - covariates @ np.linalg.lstsq(covariates, table[:, :2])[0]).T
    return float(x @ y / (x @ x)) if x @ x > 1e-12 * (table[:, 1] @ table[:, 1]) else math.nan


def estimate_population(
    model: Model | PathLike,
    statistic: Callable[[Any], float] | None = None,
    *,
    mean: str | None = None,
    share: str | None = None,
    slope: tuple[str, str] | None = None,
    controls: Sequence[str] = (),
    where: str | None = None,
    rows: int | None = None,
    replicates: int = 30,
    coverage: float = 0.95,
    seed: int = 0,
) -> Estimate:
    """An interval for a quantity of the population that the model's real rows came from.

    Ask for one of: the `mean` of a column, the `share` of rows that meet a condition, the `slope`
    of (outcome, predictor) in a linear regression with `controls`, or any `statistic` of a table
    that does not depend on its size. `where` is a condition that narrows the population.
    Means, shares and slopes use the model's survey weights; a `statistic` must apply them itself.

    The value is that of `rows` synthetic rows. It is computed again under other models that the
    real data support as well, which shows the sampling of the real rows and the privacy noise.
    No real row is read, and nothing is spent.
    """
    asked = {"statistic": statistic, "mean": mean, "share": share, "slope": slope}
    questions = {"only": asked | {"controls": controls, "where": where}}
    return estimate_together(
        model, questions, rows=rows, replicates=replicates, coverage=coverage, seed=seed
    )["only"]


def estimate_together(
    model: Model | PathLike,
    questions: Mapping[str, Mapping[str, Any]],
    *,
    rows: int | None = None,
    replicates: int = 30,
    coverage: float = 0.95,
    seed: int = 0,
) -> dict[str, Estimate]:
    """`estimate_population` for several questions, such as `{"age": {"mean": "age"}}`.

    They share one set of synthetic tables, and so take little longer than one.
    """
    model = without_unique_keys(model if isinstance(model, Model) else load_model(model))
    if model.related or model.generator.keeps_histories:
        raise InputError(
            "This model draws several rows for each person, and its intervals would take them for "
            "independent. Ask the sender to work the estimate out on the real rows, or to fit one "
            "table with `histories = false` under [generator]."
        )
    asked = {name: Question.of(model, **keywords) for name, keywords in questions.items()}
    if rows is None:
        rows = min(max(_ROWS_PER_FITTED_ROW * model.rows, _FEWEST_ROWS), _MOST_ROWS)
    size, count = whole_number(rows, "rows", 100), whole_number(replicates, "replicates", 5)
    rng = np.random.default_rng(whole_number(seed, "seed", 0))
    coverage_factor(coverage)

    own = model.draw(size, rng).frame
    independent = pl.DataFrame([column[rng.permutation(size)] for column in own])
    tables = (each.draw(size, rng).frame for each in model.replicates(count, rng))
    answers = np.array([[each.answer(table) for each in asked.values()] for table in tables])
    settings = {"S": count, "rows": size, "seed": seed, "rng": "PCG64"}

    def estimate(question: Question, others: Floats) -> Estimate:
        """From the model's own rows, the same with columns shuffled, and other models' answers."""
        value, details = question.answer(own), question.details | settings
        if not (math.isfinite(value) and np.isfinite(others).all()):
            return Estimate.invalid("it is undefined, or rests on too few rows", raw=value)
        real_rows = model.rows * _effective_rows(model, question.rows_of(own)) / own.height
        found = expanded_estimate(
            value,
            _budget(others, _monte_carlo_error(question, own), model, details),
            method="posterior",
            coverage=coverage,
            dof=len(others) - 1,
            n_eff=real_rows,
            details=details,
        )
        found = _widen_for_attenuation(found, value - question.answer(independent), model)
        if question.share is None:
            return found
        return _widen_for_unseen_groups(found, question.share.pooled_share(own), real_rows)

    return dict(zip(asked, map(estimate, asked.values(), answers.T), strict=True))


def _monte_carlo_error(question: Question, frame: pl.DataFrame) -> float:
    """The standard error from drawing only so many rows, by a jackknife over a few folds."""
    fold = np.arange(frame.height) % _FOLDS
    left_out = [question.answer(frame.filter(pl.Series(fold != each))) for each in range(_FOLDS)]
    return standard_deviation(np.array(left_out)) * (_FOLDS - 1) / math.sqrt(_FOLDS)


def _budget(
    others: Floats, u_monte_carlo: float, model: Model, details: dict[str, Any]
) -> ErrorBudget:
    """The replicates' spread is the whole error; what drawing rows explains is set apart."""
    u = standard_deviation(others)
    u_sampling = u_monte_carlo if u_monte_carlo < u else u
    budget = ErrorBudget(
        model=Component("posterior", math.sqrt(u**2 - u_sampling**2), details),
        sampling=Component("bootstrap", u_sampling, {"B": _FOLDS, "rows": details["rows"]}),
    )
    if math.isinf(model.provenance.epsilon):
        return budget
    return replace(budget, dp=Component.absent("the noise in the fit is counted in u_model"))


def _widen_for_attenuation(estimate: Estimate, relation: float, model: Model) -> Estimate:
    """A fit weakens relations between columns, alike in every replicate, so their spread hides it.

    `relation` is how much of the value comes from them. The interval's far end moves out by what
    may have been lost: a share to binning, and under privacy noise more where the evidence is weak.
    """
    lost = _LOST_TO_BINNING * abs(relation)
    if math.isfinite(model.provenance.epsilon):
        lost = min(lost + _LOST_TO_NOISE * estimate.u, abs(relation))
    if not lost > 1e-9 * estimate.u:
        return estimate
    bias = Component("analytic", lost / coverage_factor(estimate.coverage), {"relation": relation})
    widened = with_component(estimate, "eval", bias)
    low, high = (estimate, widened) if relation > 0 else (widened, estimate)
    return replace(widened, interval=(low.interval[0], high.interval[1]))


def _widen_for_unseen_groups(share: Estimate, pooled: float, real_rows: float) -> Estimate:
    """A group that no real row was in, or that was pooled, is missing from every replicate too.

    The first can still hold up to −ln(α)/n of the population (the rule of three).
    """
    unseen = pooled - math.log(1 - share.coverage) / real_rows
    bias = Component("analytic", unseen / coverage_factor(share.coverage), {"pooled": pooled})
    return with_component(replace(share, domain=(0.0, 1.0)), "eval", bias)
