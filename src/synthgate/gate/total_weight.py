"""How far the synthetic survey weights add up from the real ones, as a share of the real total."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.source import Source
from synthgate.data.types import Floats, to_numbers
from synthgate.privacy.curator import Curator
from synthgate.privacy.weights import SLIGHT, NoisyWeights, weights_of
from synthgate.spec import Spec
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import FIXED, Component, Estimate


def total_weight(
    synthetic: Callable[[], Source],
    noisy: NoisyWeights | None,
    real: Curator | None,
    spec: Spec,
) -> Estimate | None:
    """Against the noisy total, or else the exact one. None if either table has no total to give."""
    column = spec.evaluation.weights
    if column is None or column not in (rows := synthetic()).names:
        return None
    _, ours, _, broken = rows.summarise(partial(weight_sums, column))
    if noisy is not None:
        total = noisy.total
        # Only the bounded weights are counted, so that no guess about the tail widens a tolerance.
        variance = noisy.bounded_squares / noisy.mass**2 - 1 / noisy.rows
        # Tails tend to end at once or to go on far: a U-shaped distribution over that range.
        u_dp, u_eval = noisy.total_sigma / total, noisy.unseen / total / math.sqrt(2)
        budget = replace(
            FIXED,
            dp=Component("analytic", u_dp, {"mechanism": "discrete_gaussian"}),
            eval=Component("analytic", u_eval, {"bound": noisy.bound}),
        )
        least = coverage_factor() * u_dp + SLIGHT * spec.tolerances.total_weight
        reach = max(coverage_factor() * budget.u_c, least)
    elif real is not None and not real.is_private and column in real.open().names:
        count, total, squares, _ = real.open().summarise(partial(weight_sums, column))
        variance, budget, reach = squares / total**2 - 1 / count, FIXED, 0.0
    else:
        return None
    if broken:
        return Estimate.invalid("some synthetic weights are null, negative or infinite")
    ratio = ours / total
    ends = ratio / (1 + reach) - 1, ratio / max(1 - reach, 1e-9) - 1
    return Estimate.between(
        max(ends[0], -ends[1]),
        max(map(abs, ends)),
        raw=abs(ratio - 1),
        err_budget=budget,
        domain=(0.0, math.inf),
        details={"standard_error": float(f"{math.sqrt(max(variance, 0)):.3g}")},
    )


def weight_sums(column: str, frame: pl.DataFrame) -> Floats:
    """The rows, Σw, Σw², and the rows whose cell is no weight."""
    weights = weights_of(frame, column)
    given = to_numbers(frame[column]) if frame[column].dtype.is_numeric() else np.nan
    return np.array([len(weights), weights.sum(), weights @ weights, np.sum(weights != given)])
