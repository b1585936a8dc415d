"""Loops that Numba compiles. It takes a fifth of a second to load, so import this late."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from numba import njit

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R], **settings: object) -> Callable[P, R]:
    """Machine code that is cached on disk, or compiled in each run where it cannot be."""
    uncached = njit(nogil=True, **settings)(function)
    try:
        cached = njit(cache=True, nogil=True, **settings)(function)
    except RuntimeError:  # Numba found no folder that it can write in
        return uncached

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        try:
            return cached(*arguments, **options)
        except OSError:  # the disk is full, or the cached files are another user's
            return uncached(*arguments, **options)

    return call


def compiled_floats(function: Callable[P, R]) -> Callable[P, R]:
    """For finite numbers only. Loops vectorise, since sums may be reordered and 1/0 is no error."""
    return compiled(function, fastmath=True, error_model="numpy")
