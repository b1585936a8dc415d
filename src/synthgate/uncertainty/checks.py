"""Refusing numbers that would make an uncertainty meaningless, by naming the entry at fault."""

from typing import Any

import numpy as np

from synthgate.data.types import Floats
from synthgate.errors import InputError

# Correlations typed or stored to six decimals can miss symmetry or definiteness by this much.
_ROUNDING = 1e-6


def float_array(values: Any, name: str) -> Floats:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}.") from error


def finite_array(values: Any, name: str) -> Floats:
    array = float_array(values, name)
    if not array.size:
        raise InputError(f"{name} is empty; give at least one number.")
    _refuse_first(~np.isfinite(array), array, name, "remove it or give a finite number")
    return array


def non_negative_array(values: Any, name: str) -> Floats:
    array = finite_array(values, name)
    _refuse_first(array < 0, array, name, "it cannot be negative")
    return array


def whole_number(value: Any, name: str, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def one_number(result: Any, name: str) -> float:
    """What a user's function returned, which may be wrapped in an array of one entry."""
    if isinstance(result, float):
        return float(result)
    array = float_array(result, f"The result of {name}")
    if array.size != 1:
        raise InputError(f"{name} returned {array.size} numbers; it must return one.")
    return array.item()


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


def _refuse_first(faulty: Any, array: Floats, name: str, remedy: str) -> None:
    if faulty.any():
        place = np.unravel_index(faulty.argmax(), array.shape)
        entry = f"{name}[{', '.join(map(str, place))}]" if place else name
        shown = "NaN" if np.isnan(array[place]) else f"{array[place]:g}"
        raise InputError(f"{entry} is {shown}; {remedy}.")
