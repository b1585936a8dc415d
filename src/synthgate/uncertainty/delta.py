"""The delta method (S40E-1), which hands over to Monte Carlo when a line does not fit g."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthgate.data.arguments import finite_array, float_array, non_negative_array, whole_number
from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.uncertainty.coverage import Reporting
from synthgate.uncertainty.estimate import Component, Estimate
from synthgate.uncertainty.posterior import Formula, push_forward, value_at, values_at

_EPSILON = float(np.finfo(np.float64).eps)
# Correlations typed or stored to six decimals can miss symmetry or definiteness by this much.
_ROUNDING = 1e-6

# Round numbers, not tuned.
_SLOPE_PRECISION = 1e-6
_TRIALS = 1_024
# Past these multiples of u, what the line leaves out would add a tenth to u, or move the result
# enough to cost a 95% interval two points of coverage.
_MOST_RESIDUAL = 0.46
_MOST_SHIFT = 0.2


@dataclass(frozen=True)
class Inputs:
    """The inputs of a formula: their values, covariance and degrees of freedom."""

    values: Floats
    u: Floats
    correlation: Floats
    dof: Floats

    @classmethod
    def of(
        cls,
        x: Any,
        cov: Any = None,
        u: Any = None,
        dof: Any = None,
        names: tuple[str, str] = ("x", "cov"),
    ) -> "Inputs":
        """From values with `cov` or `u`, from Estimates, or from rows of repeated observations."""
        if cov is not None and u is not None:
            raise InputError("Give cov or u, not both.")
        if isinstance(x, Sequence) and x and all(isinstance(each, Estimate) for each in x):
            u = [each.u for each in x] if cov is None and u is None else u
            x = [each.value for each in x]
        values = np.atleast_1d(finite_array(x, names[0]))
        if cov is None and u is None:
            if values.ndim != 2 or len(values) < 2:
                raise InputError(
                    "The delta method needs cov or u, or else at least two rows of repeated "
                    "observations with one column per input."
                )
            rows = len(values)
            cov, dof = np.cov(values, rowvar=False) / rows, rows - 1 if dof is None else dof
            values = values.mean(axis=0)
        if values.ndim != 1:
            raise InputError(f"With cov or u, x must be one vector, not of shape {values.shape}.")
        size = len(values)
        if u is None:
            u, correlation = split_covariance(cov, size, names[1])
        else:
            u, correlation = _per_input(non_negative_array(u, "u"), size, "u"), np.eye(size)
        dofs = _per_input(float_array(math.inf if dof is None else dof, "dof"), size, "dof")
        if not (dofs >= 1).all():
            raise InputError(f"Degrees of freedom must be at least 1, not {dofs.min():g}.")
        return cls(values, u, correlation, dofs)

    def combined_uncertainty(self, gradient: Floats) -> tuple[float, float]:
        """u_c = √(∇gᵀ·Cov·∇g) (S40E-1), and its effective degrees of freedom."""
        terms = gradient * self.u
        scale = float(np.abs(terms).max())
        if not scale:
            return 0.0, math.inf
        terms = terms / scale
        groups, dofs = self._correlated_groups()
        variances = np.bincount(groups, terms * (self.correlation @ terms)).clip(min=0)
        total = variances.sum()
        # Welch-Satterthwaite (GUM G.2b).
        inverse_dof = float(np.sum((variances / total) ** 2 / dofs)) if total else 0.0
        return scale * math.sqrt(total), 1 / inverse_dof if inverse_dof else math.inf

    def draw_errors(self, count: int, rng: np.random.Generator, *, student: bool) -> Floats:
        """Joint errors: Gaussian, or t where degrees of freedom are finite (JCGM 101, 6.4.9)."""
        eigenvalues, axes = np.linalg.eigh(self.correlation)
        root = axes * np.sqrt(eigenvalues.clip(min=0))
        draws = rng.standard_normal((count, len(self.u))) @ root.T * self.u
        if student:
            groups, dofs = self._correlated_groups()
            for group in np.flatnonzero(np.isfinite(dofs)):
                ratios = rng.chisquare(dofs[group], (count, 1)) / dofs[group]
                draws[:, groups == group] /= np.sqrt(ratios)
        return draws

    def _correlated_groups(self) -> tuple[NDArray[np.intp], Floats]:
        """Each input's group of correlated inputs, and each group's fewest degrees of freedom.

        Welch-Satterthwaite holds only for independent terms, so such a group counts as one.
        """
        linked, labels = self.correlation != 0, np.arange(len(self.u))
        while ((lowest := np.where(linked, labels, len(labels)).min(axis=1)) < labels).any():
            labels = lowest[lowest]
        names, groups = np.unique(labels, return_inverse=True)
        dofs = np.full(len(names), math.inf)
        np.minimum.at(dofs, groups, self.dof)
        return groups, dofs


def _per_input(numbers: Floats, size: int, name: str) -> Floats:
    if numbers.shape not in ((), (size,)):
        raise InputError(f"{name} has {numbers.size} entries for {size} inputs; give one each.")
    return np.broadcast_to(numbers, size)


def split_covariance(cov: Any, size: int, name: str) -> tuple[Floats, Floats]:
    """Standard uncertainties and correlations, from a covariance matrix or a vector of variances.

    Definiteness is judged on the correlations, so that inputs of any scale count alike.
    """
    matrix = np.atleast_1d(finite_array(cov, name))
    if matrix.shape == (size,):
        matrix = np.diag(matrix)
    if matrix.shape != (size, size):
        raise InputError(
            f"{name} has shape {matrix.shape}; {size} inputs need a {size} × {size} covariance."
        )
    refusal = f"The covariance {name} is not positive semi-definite"
    variances = matrix.diagonal()
    if (variances < 0).any():
        place = variances.argmin()
        raise InputError(f"{refusal}: the variance [{place}, {place}] is {variances[place]:g}.")
    u = np.sqrt(variances)
    with np.errstate(divide="ignore", invalid="ignore"):
        correlation = np.where(matrix == 0, 0.0, matrix / u / u[:, None])
    np.fill_diagonal(correlation, 1.0)
    for row, column in np.argwhere(np.abs(correlation) > 1 + _ROUNDING)[:1]:
        raise InputError(
            f"{refusal}: [{row}, {column}] means a correlation of {correlation[row, column]:g}."
        )
    for row, column in np.argwhere(np.abs(correlation - correlation.T) > _ROUNDING)[:1]:
        raise InputError(
            f"The covariance {name} is not symmetric: [{row}, {column}] is "
            f"{matrix[row, column]:g} but [{column}, {row}] is {matrix[column, row]:g}."
        )
    lowest = np.linalg.eigvalsh(correlation)[0]
    if lowest < -_ROUNDING * size:
        raise InputError(f"{refusal}: its correlations have the eigenvalue {lowest:.3g}.")
    return u, correlation


def propagate_linearly(
    inputs: Inputs, g: Formula, reporting: Reporting, S: int = 100_000, seed: int = 0
) -> Estimate:
    value = value_at(g, inputs.values)
    if not math.isfinite(value):
        raise InputError(f"g is {value} at x; it must give a finite number there.")
    slopes = np.array([_slope(g, inputs.values, place, u) for place, u in enumerate(inputs.u)])
    if np.isfinite(slopes).all():
        u, dof = inputs.combined_uncertainty(slopes)
        if _line_fits(g, inputs, value, slopes, u):
            details: dict[str, Any] = {
                "equation": "S40E-1",
                "dof": dof,
                "gradient": slopes.tolist(),
                "contributions": np.abs(slopes * inputs.u).tolist(),
            }
            return reporting.symmetric(value, Component("analytic", u, details), dof)

    logging.getLogger(__name__).warning(
        "g is far from linear within the uncertainty of x, so it is propagated by Monte Carlo."
    )
    errors = inputs.draw_errors(whole_number(S, "S", 2), np.random.default_rng(seed), student=True)
    sampled = push_forward(inputs.values + errors, g, reporting, seed=seed, linearisation="failed")
    return replace(sampled, raw=value)


def _slope(g: Formula, x: Floats, place: int, u: float) -> float:
    """A central difference, whose step starts well inside u and grows while rounding hides it."""
    if not u:
        return 0.0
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
        is_stable = coarser != 0 and math.isclose(coarser, slope, rel_tol=_SLOPE_PRECISION)
        slope, step = coarser, 10 * step
        if is_stable or abs(high - low) > 1e8 * _EPSILON * size or step > longest:
            return slope


def _line_fits(g: Formula, inputs: Inputs, value: float, slopes: Floats, u: float) -> bool:
    """Whether g stays near its tangent over the inputs' joint distribution."""
    # A fixed seed keeps the choice of method the same from call to call.
    errors = inputs.draw_errors(_TRIALS // 2, np.random.default_rng(0), student=False)
    points = inputs.values + np.concatenate([errors, -errors])
    residuals = values_at(g, points) - value - (points - inputs.values) @ slopes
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
