"""The recipient's question: what a statistic of synthetic rows says of the real population."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.arguments import whole_number
from synthgate.data.types import Floats
from synthgate.inference.questions import Question
from synthgate.model.model import Model, load_model
from synthgate.sampling.sampler import without_unique_keys
from synthgate.storage import PathLike
from synthgate.uncertainty.components import with_component
from synthgate.uncertainty.coverage import coverage_factor, expanded_estimate, standard_deviation
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate

# Round numbers, not tuned.
_ROWS_PER_FITTED_ROW, _FEWEST_ROWS, _MOST_ROWS = 4, 2_000, 50_000
_FOLDS = 8
# Allowances tuned on benchmarks/inference.py: a share of a relation, and a multiple of u.
_LOST_TO_BINNING, _LOST_TO_NOISE = 0.15, 3.0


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
    return {
        name: _estimate(
            question, model, own, independent, others, coverage, question.details | settings
        )
        for (name, question), others in zip(asked.items(), answers.T, strict=True)
    }


def _estimate(
    question: Question,
    model: Model,
    own: pl.DataFrame,
    independent: pl.DataFrame,
    others: Floats,
    coverage: float,
    details: dict[str, Any],
) -> Estimate:
    """From the model's own rows, the same with columns shuffled, and other models' answers."""
    value = question.answer(own)
    if not (math.isfinite(value) and np.isfinite(others).all()):
        return Estimate.invalid("it is undefined, or rests on too few rows", raw=value)
    real_rows = model.rows * question.rows_of(own).height / own.height
    estimate = expanded_estimate(
        value,
        _budget(others, _monte_carlo_error(question, own), model, details),
        method="posterior",
        coverage=coverage,
        dof=len(others) - 1,
        n_eff=real_rows,
        details=details,
    )
    estimate = _widen_for_attenuation(estimate, value - question.answer(independent), model)
    if question.share is None:
        return estimate
    return _widen_for_unseen_groups(estimate, question.share.pooled_share(own), real_rows)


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
