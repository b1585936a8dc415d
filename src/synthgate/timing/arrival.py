"""Both forms of the arrival time along a sampled path (P402-5), and their discrepancy (S402-8)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from synthgate.data.arguments import finite_array
from synthgate.data.measurement_units import conversion
from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate


@dataclass(frozen=True)
class Arrival:
    form1: Estimate
    """(1/c̄)·∫ n dℓ, where c̄ is the mean of c_ref over the path's length."""
    form2: Estimate
    """∫ (n/c_ref) dℓ."""
    delta_form: Estimate
    quadrature_error: float
    """A bound on the trapezoid rule's error in either form, in seconds."""
    conversions: tuple[str, ...] = ()


def arrival_along(
    ell: Any, n_eff: Any, c_ref: Any, ell_unit: str = "m", c_ref_unit: str = "m/s"
) -> Arrival:
    """The arrival time in seconds. Repeat a distance to mark the boundary between two layers."""
    conversions: list[str] = []
    distance = _in_unit("ell", ell, ell_unit, "m", conversions)
    if distance.size < 2 or distance[0] == distance[-1] or np.any(np.diff(distance) < 0):
        raise InputError("ell must be two or more distances along the path, in rising order.")
    index = _in_unit("n_eff", n_eff, "1", "1", conversions)
    index = _positive_per_distance("n_eff", index, distance)
    speed = _in_unit("c_ref", c_ref, c_ref_unit, "m/s", conversions)
    speed = _positive_per_distance("c_ref", speed, distance)

    length = float(distance[-1] - distance[0])
    optical, optical_error = _integral(index, distance)
    speed_sum, speed_error = _integral(speed, distance)
    form1 = optical * length / speed_sum
    error1 = form1 * (optical_error / optical + speed_error / speed_sum)
    form2, error2 = _integral(index / speed, distance)
    # The forms differ by ∫ n·(1/c − 1/c̄) dℓ, whose error vanishes with the variation in c.
    difference, delta_error = _integral(index * (1 / speed - length / speed_sum), distance)
    delta_error += form1 * speed_error / speed_sum
    return Arrival(
        _uniform_estimate(form1, error1),
        _uniform_estimate(form2, error2),
        _uniform_estimate(abs(difference) if np.ptp(speed) else 0.0, delta_error),
        max(error1, error2),
        tuple(conversions),
    )


def _in_unit(name: str, values: Any, unit: str, wanted: str, conversions: list[str]) -> Floats:
    if hasattr(values, "magnitude"):
        values, unit = values.magnitude, str(values.units)
    numbers = np.atleast_1d(finite_array(values, name))
    if numbers.ndim > 1:
        raise InputError(f"{name} must be one list of finite numbers.")
    if unit == wanted:
        return numbers
    conversions.append(f"{name}: {unit} to {wanted}")
    return numbers * conversion(unit, wanted, name).scale


def _positive_per_distance(name: str, values: Floats, distance: Floats) -> Floats:
    if values.size not in (1, distance.size):
        raise InputError(
            f"{name} has {values.size} values but ell has {distance.size}; "
            "give one for each distance, or one for all."
        )
    if values.min() <= 0:
        raise InputError(f"{name} must be positive, not {values.min()}.")
    return np.broadcast_to(values, distance.shape)


def _integral(values: Floats, distance: Floats) -> tuple[float, float]:
    """The trapezoid rule, and twice its error term Σ h³·|f″|/12, since f″ is only estimated."""
    widths = np.diff(distance)
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.diff(values) / widths
        bends = np.abs(2 * np.diff(slopes) / (widths[1:] + widths[:-1]))
    # Nothing is known of the bend at the ends of the path, or across a boundary between layers.
    bends = np.pad(np.nan_to_num(bends, posinf=0.0), 1)
    error = widths**3 @ np.maximum(bends[1:], bends[:-1]) / 6
    return float(np.trapezoid(values, distance)), float(error)


def _uniform_estimate(value: float, error: float) -> Estimate:
    """A time whose error is taken to be uniform within ±`error`."""
    quadrature = Component("analytic", error / math.sqrt(3), {"rule": "trapezoid", "bound": error})
    interval = (max(value - error, 0.0), value + error)
    budget = ErrorBudget(eval=quadrature)
    return Estimate(
        value, budget.u_c, math.sqrt(3), error, interval, value, "analytic", budget, "s"
    )
