"""Row weights: checking them, the sample size they leave, and the weighted mean."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from synthgate.data.arguments import finite_array, non_negative_array
from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.uncertainty.coverage import expanded_estimate
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate


@dataclass(frozen=True)
class WeightSummary:
    n_eff_weights: float
    W_norm: float
    """The mean weight, which is 1 if the weights keep the table's size."""
    N: int


def checked_weights(w: Any, rows: int | None = None, name: str = "weights") -> Floats:
    """One finite weight per row, none negative and not all zero."""
    weights = _one_column(non_negative_array(w, name), name)
    if rows is not None and len(weights) != rows:
        raise InputError(f"There are {len(weights)} {name} for {rows} rows; give one per row.")
    if not weights.any():
        raise InputError(f"All {name} are zero; at least one must be positive.")
    return weights


def effective_size(weights: Floats) -> float:
    """Kish's (Σw)² / Σw²."""
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / (scaled @ scaled))


def evaluate_weight_effective(w: Any) -> WeightSummary:
    """S402-10: how many unweighted rows the weights `w` are worth, and their mean."""
    weights = checked_weights(w)
    return WeightSummary(effective_size(weights), float(weights.mean()), len(weights))


def weighted_mean(x: Any, w: Any = None, coverage: float = 0.95) -> Estimate:
    """The mean of `x`, with the standard error of S40E-9: u² = Σw²(x − mean)² / (Σw)²."""
    values = _one_column(finite_array(x, "x"), "x")
    weights = np.ones(len(values)) if w is None else checked_weights(w, len(values))
    shares = weights / weights.max()
    shares /= shares.sum()
    mean = float(values[0] + shares @ (values - values[0]))
    n_eff = effective_size(weights)
    if np.count_nonzero(weights) < 2:
        return Estimate.invalid("one row cannot show how rows vary", raw=mean, n_eff=n_eff)
    u = math.sqrt(np.sum((shares * (values - mean)) ** 2))
    sampling = Component("analytic", u, {"equation": "S40E-9", "n_eff": n_eff})
    return expanded_estimate(
        mean, ErrorBudget(sampling=sampling), coverage=coverage, dof=n_eff - 1, n_eff=n_eff
    )


def _one_column(array: Floats, name: str) -> Floats:
    if array.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} must be one column, not an array of shape {array.shape}.")
    return array.reshape(-1)
