"""The delta method (S40E-1), which hands over to Monte Carlo when a line does not fit g."""

import logging
import math
from typing import Any

import numpy as np

from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.uncertainty.checks import whole_number
from synthgate.uncertainty.components import budget_with
from synthgate.uncertainty.coverage import expanded
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate
from synthgate.uncertainty.inputs import Inputs
from synthgate.uncertainty.posterior import Formula, applied, pushed_forward, value_at

_EPSILON = float(np.finfo(np.float64).eps)
_SLOPE_PRECISION = 1e-6
_TRIALS = 1_024
# Past these multiples of u, what the line leaves out would add a tenth to u, or move the result
# enough to cost a 95% interval two points of coverage.
_MOST_RESIDUAL = 0.46
_MOST_SHIFT = 0.2


def propagate_linearly(
    inputs: Inputs,
    g: Formula,
    *,
    coverage: float,
    component: str,
    S: int,
    seed: int,
    unit: str,
) -> Estimate:
    value = value_at(g, inputs.values)
    if not math.isfinite(value):
        raise InputError(f"g is {value} at x; it must give a finite number there.")
    slopes = gradient(g, inputs.values, inputs.u)
    if np.isfinite(slopes).all():
        u, dof = inputs.combined(slopes)
        if _line_fits(g, inputs, value, slopes, u):
            details: dict[str, Any] = {
                "equation": "S40E-1",
                "dof": dof,
                "gradient": slopes.tolist(),
                "contributions": np.abs(slopes * inputs.u).tolist(),
            }
            budget = budget_with(ErrorBudget(), component, Component("analytic", u, details))
            return expanded(value, budget, coverage=coverage, dof=dof, unit=unit, details=details)

    logging.getLogger(__name__).warning(
        "g is far from linear within the uncertainty of x, so it is propagated by Monte Carlo."
    )
    errors = inputs.deviations(whole_number(S, "S", 2), np.random.default_rng(seed), student=True)
    return pushed_forward(
        inputs.values + errors,
        g,
        coverage=coverage,
        component=component,
        details={"seed": seed, "linearisation": "failed"},
        unit=unit,
        raw=value,
    )


def gradient(g: Formula, x: Floats, u: Floats) -> Floats:
    """∇g at `x` by central differences, on the scale of each input's own uncertainty `u`."""
    return np.array([_slope(g, x, place, u[place]) if u[place] else 0.0 for place in range(len(x))])


def _slope(g: Formula, x: Floats, place: int, u: float) -> float:
    """The step starts well inside u, and grows only while rounding hides the change in g."""
    step = max(1e-4 * u, 1e3 * _EPSILON * abs(x[place]))
    longest = max(0.1 * u, 1e-3 * max(abs(x[place]), 1.0))
    slope = math.nan
    while True:
        above, below = x.copy(), x.copy()
        above[place] += step
        below[place] -= step
        high, low = value_at(g, above), value_at(g, below)
        if not math.isfinite(high - low):
            return slope
        coarser = (high - low) / (above[place] - below[place])
        size = max(abs(high), abs(low), abs(coarser * x[place]))
        settled = coarser != 0 and math.isclose(coarser, slope, rel_tol=_SLOPE_PRECISION)
        slope, step = coarser, 10 * step
        if settled or abs(high - low) > 1e8 * _EPSILON * size or step > longest:
            return slope


def _line_fits(g: Formula, inputs: Inputs, value: float, slopes: Floats, u: float) -> bool:
    """Whether g stays near its tangent over the inputs' joint distribution."""
    # A fixed seed keeps the choice of method the same from call to call.
    errors = inputs.deviations(_TRIALS // 2, np.random.default_rng(0), student=False)
    points = inputs.values + np.concatenate([errors, -errors])
    residuals = applied(g, points) - value - (points - inputs.values) @ slopes
    defined = residuals[np.isfinite(residuals)]
    if len(defined) < 0.995 * _TRIALS:
        return False
    rounding = 16 * _EPSILON * (abs(value) + np.abs(slopes) @ np.abs(inputs.values))
    rounding += _SLOPE_PRECISION * np.abs(slopes) @ inputs.u
    typical = math.hypot(*defined) / math.sqrt(len(defined))
    return bool(
        typical <= _MOST_RESIDUAL * u + rounding
        and abs(defined.mean()) <= _MOST_SHIFT * u + rounding
    )
