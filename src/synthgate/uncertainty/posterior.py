"""Pushing draws of the parameters through a formula (S40E-8)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from synthgate.data.arguments import finite_array, one_number, whole_number
from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.uncertainty.coverage import (
    Reporting,
    SampledEstimate,
    standard_deviation,
    with_quantile_band,
)
from synthgate.uncertainty.estimate import Component

Formula = Callable[[Any], Any]


def posterior_pushforward(
    posterior: Any,
    g: Formula | None = None,
    S: int = 10_000,
    seed: int = 0,
    *,
    coverage: float = 0.95,
    unit: str = "1",
    component: str = "model",
) -> SampledEstimate:
    """The mean, standard deviation and central band of g(θ) under a posterior.

    `posterior` is an array with one draw a row, of which at most `S` are used, a SciPy
    distribution, or a function `(S, rng) -> draws`. `g` takes one draw as a vector.
    """
    count = whole_number(S, "S", 2)
    rng = np.random.default_rng(whole_number(seed, "seed", 0))
    draws = np.atleast_1d(finite_array(_draws_of(posterior, count, rng), "draws"))
    if len(draws) < 2:
        raise InputError("One draw cannot show a spread; give one draw a row, and at least two.")
    if len(draws) > count:
        draws = draws[rng.choice(len(draws), count, replace=False)]
    reporting = Reporting(coverage, unit, component)
    return push_forward(draws.reshape(len(draws), -1), g or only_entry, reporting, seed=seed)


def push_forward(draws: Floats, g: Formula, reporting: Reporting, **how: Any) -> SampledEstimate:
    """The distribution of g over rows of `draws`; it may be undefined on a negligible share."""
    results = values_at(g, draws)
    finite = np.isfinite(results)
    samples, undefined = results[finite], int((~finite).sum())
    tail = (1 - reporting.coverage) / 2
    if undefined > abs(tail) / 5 * len(draws):
        raise InputError(
            f"g is NaN or infinite on {undefined} of {len(draws)} draws, such as "
            f"{draws[~finite][0].tolist()!s:.80}; give draws that stay inside its domain."
        )
    details = {"equation": "S40E-8", "S": len(draws), "rng": "PCG64"} | how
    details["undefined_draws"] = undefined
    source = Component("posterior", standard_deviation(samples), details)
    mean = float(samples[0] + np.mean(samples - samples[0]))
    symmetric = reporting.symmetric(mean, source, dof=len(samples) - 1)
    return with_quantile_band(symmetric, samples, [tail, 1 - tail])


def values_at(g: Formula, points: Floats) -> Floats:
    """g of each row, NaN outside its domain."""
    with np.errstate(all="ignore"):
        return np.array([_value_or_nan(g, point) for point in points.copy()])


def value_at(g: Formula, point: Floats) -> float:
    return float(values_at(g, point[None])[0])


def only_entry(vector: Any) -> Any:
    """The formula when none is given."""
    if len(vector) != 1:
        raise InputError(f"There are {len(vector)} inputs; give g, which combines them into one.")
    return vector[0]


def _value_or_nan(g: Formula, point: Floats) -> float:
    try:
        result = g(point)
    except ArithmeticError:
        return math.nan
    except ValueError as error:
        # This is how `math` says what NumPy says with NaN; any other ValueError is a fault in g.
        if not str(error).startswith(("math domain", "expected a")):
            raise
        return math.nan
    return one_number(result, "g")


def _draws_of(posterior: Any, count: int, rng: np.random.Generator) -> Any:
    if hasattr(posterior, "rvs"):
        return posterior.rvs(size=count, random_state=rng)
    if hasattr(posterior, "icdf"):
        return posterior.sample(count, rng=rng)
    return posterior(count, rng) if callable(posterior) else posterior
