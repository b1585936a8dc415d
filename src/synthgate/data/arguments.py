"""Checks of the numbers that a caller passes. A refusal names the entry at fault."""

from typing import Any

import numpy as np

from synthgate.data.types import Floats
from synthgate.errors import InputError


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


def _refuse_first(faulty: Any, array: Floats, name: str, remedy: str) -> None:
    if faulty.any():
        place = np.unravel_index(faulty.argmax(), array.shape)
        entry = f"{name}[{', '.join(map(str, place))}]" if place else name
        shown = "NaN" if np.isnan(array[place]) else f"{array[place]:g}"
        raise InputError(f"{entry} is {shown}; {remedy}.")
