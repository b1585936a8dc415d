"""The recipient's question: what a statistic of synthetic rows says of the real population."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.errors import InputError
from synthgate.generators.model import Model, load_model
from synthgate.storage import PathLike
from synthgate.tables.types import Floats
from synthgate.tables.writing import give_back
from synthgate.uncertainty.checks import one_number, whole_number
from synthgate.uncertainty.components import with_component
from synthgate.uncertainty.coverage import coverage_factor, expanded, spread
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate
from synthgate.workflow.budgets import without_keys
from synthgate.workflow.questions import Term, mean_of, slope_of

_ROWS_PER_FITTED_ROW, _FEWEST_ROWS, _MOST_ROWS = 4, 2_000, 50_000
_FOLDS = 8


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

    The value is that of `rows` synthetic rows. It is computed again under other models that the
    real data support as well, which shows the sampling of the real rows and the privacy noise.
    No real row is read, and nothing is spent.
    """
    model = model if isinstance(model, Model) else load_model(model)
    question = _question(model, statistic, mean, share, slope, controls)
    group = None if where is None else Term.of(model, where)
    if rows is None:
        rows = min(max(_ROWS_PER_FITTED_ROW * model.rows, _FEWEST_ROWS), _MOST_ROWS)
    size, count = whole_number(rows, "rows", 100), whole_number(replicates, "replicates", 5)
    rng = np.random.default_rng(whole_number(seed, "seed", 0))
    coverage_factor(coverage)
    model = without_keys(model)

    def sample(source: Model) -> pl.DataFrame:
        frame = source.draw(size, rng).frame
        return frame if group is None else frame.filter(pl.Series(group.numbers(frame) == 1))

    own = sample(model)
    value = question.answer(own) if own.height else math.nan
    if not math.isfinite(value):
        return Estimate.invalid("it is undefined on the model's rows, or too few of them match")
    others = np.array([question.answer(sample(each)) for each in model.replicates(count, rng)])
    if not np.isfinite(others).all():
        return Estimate.invalid("some models that fit the data leave it undefined", raw=value)

    details = question.details | {"where": where, "S": count, "rows": size, "seed": seed}
    budget = _budget(others, _drawing_error(question, own), model, details)
    real_rows = model.rows * own.height / size
    estimate = expanded(
        value,
        budget,
        method="posterior",
        coverage=coverage,
        dof=count - 1,
        n_eff=real_rows,
        details=details,
    )
    if question.share is None:
        return estimate
    return _allowing_for_unseen(estimate, question.share.hidden_share(own), real_rows)


@dataclass(frozen=True)
class _Question:
    answer: Callable[[pl.DataFrame], float]
    details: dict[str, Any]
    share: Term | None = None


def _question(
    model: Model,
    statistic: Callable[[Any], float] | None,
    mean: str | None,
    share: str | None,
    slope: tuple[str, str] | None,
    controls: Sequence[str],
) -> _Question:
    if sum(asked is not None for asked in (statistic, mean, share, slope)) != 1:
        raise InputError("Ask for exactly one of statistic, mean, share and slope.")
    if controls and slope is None:
        raise InputError("controls belong to a regression; give slope=(outcome, predictor) too.")
    if slope is not None:
        if isinstance(slope, str) or len(slope) != 2:
            raise InputError(f"slope must be (outcome, predictor), not {slope!r}.")
        names = [controls] if isinstance(controls, str) else list(controls)
        outcome, predictor, *held = (Term.of(model, text) for text in (*slope, *names))
        details = {"slope": list(slope), "controls": names}
        return _Question(partial(slope_of, outcome, predictor, held), details)
    if statistic is not None:
        if not callable(statistic):
            raise InputError(f"statistic must be a function; for a mean, write mean={statistic!r}.")

        def answer(frame: pl.DataFrame) -> float:
            return one_number(statistic(give_back(frame, model.types, model.origin)), "statistic")

        return _Question(answer, {"statistic": getattr(statistic, "__name__", "a function")})
    term = Term.of(model, mean or share or "")
    if term.kind == "boolean":
        return _Question(partial(mean_of, term), {"share": term.text}, term)
    if share is not None:
        raise InputError(f"A share needs a condition, such as {share} == ..., not just a column.")
    return _Question(partial(mean_of, term), {"mean": term.text})


def _drawing_error(question: _Question, frame: pl.DataFrame) -> float:
    """The standard error from drawing only so many rows, by a jackknife over a few folds."""
    fold = np.arange(frame.height) % _FOLDS
    left_out = [question.answer(frame.filter(pl.Series(fold != each))) for each in range(_FOLDS)]
    return spread(np.array(left_out)) * (_FOLDS - 1) / math.sqrt(_FOLDS)


def _budget(others: Floats, u_drawing: float, model: Model, details: dict[str, Any]) -> ErrorBudget:
    """The replicates' spread is the whole error; what drawing rows explains is set apart."""
    u = spread(others)
    u_sampling = u_drawing if u_drawing < u else u
    budget = ErrorBudget(
        model=Component("posterior", math.sqrt(u**2 - u_sampling**2), details),
        sampling=Component("bootstrap", u_sampling, {"B": _FOLDS, "rows": details["rows"]}),
    )
    if math.isinf(model.provenance.epsilon):
        return budget
    return replace(budget, dp=Component.absent("the noise in the fit is counted in u_model"))


def _allowing_for_unseen(share: Estimate, hidden: float, real_rows: float) -> Estimate:
    """A group that no real row was in, or that was pooled, is missing from every replicate too.

    The first can still hold up to −ln(α)/n of the population (the rule of three).
    """
    unseen = hidden - math.log(1 - share.coverage) / real_rows
    bias = Component("analytic", unseen / coverage_factor(share.coverage), {"pooled": hidden})
    return with_component(replace(share, domain=(0.0, 1.0)), "eval", bias)
