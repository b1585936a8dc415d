"""Loops that Numba compiles. It takes a fifth of a second to load, so import this late."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from numba import njit

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Machine code that is cached on disk, or compiled in each run where it cannot be."""
    uncached = njit(nogil=True)(function)
    try:
        cached = njit(cache=True, nogil=True)(function)
    except RuntimeError:  # Numba found no folder that it can write in
        return uncached

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        try:
            return cached(*arguments, **options)
        except OSError:  # the disk is full, or the cached files are another user's
            return uncached(*arguments, **options)

    return call
