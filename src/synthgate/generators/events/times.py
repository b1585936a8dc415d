"""The real event times, and every statistic that is released about them.

Each statistic treats a row or a gap on its own, given values that are already released. A row
that is added splits one gap in two, so a histogram of gaps loses 1 and gains 2.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from synthgate.data.event_time import EventAxis, Micros
from synthgate.data.types import to_numbers
from synthgate.privacy.curator import Curator, Noisy, Sealed

ROW_SENSITIVITY = 1.0
GAP_SENSITIVITY = math.hypot(1, 2)
GAP_PAIR_SENSITIVITY = math.hypot(2, 3)


def is_time(values: pl.Series, sentinels: list[float]) -> pl.Series:
    """Which values are neither null nor a sentinel."""
    numbers = to_numbers(values)
    return pl.Series(~(np.isnan(numbers) | np.isin(numbers, sentinels)))


@dataclass(frozen=True)
class Times:
    axis: EventAxis
    parts: tuple[Micros, ...]

    @classmethod
    def of(cls, axis: EventAxis, sentinels: list[float], frame: pl.DataFrame) -> "Times":
        values = frame[axis.column]
        return cls(axis, (axis.micros(values.filter(is_time(values, sentinels))),))

    def __add__(self, other: "Times") -> "Times":
        return Times(self.axis, self.parts + other.parts)

    @cached_property
    def instants(self) -> Micros:
        return np.sort(np.concatenate(self.parts))

    @cached_property
    def local(self) -> Micros:
        """The local clock at each of `instants`."""
        return self.axis.local(self.instants)


@dataclass(frozen=True)
class TimeQueries:
    """Questions about the sealed times, each paid with a share of one budget."""

    curator: Curator
    times: Sealed[Times]
    rho: float
    rows: float
    """How many times there are, by the curator's count: a share `kept` of the real ones."""
    kept: float

    def measure(
        self, what: str, share: float, sensitivity: float, counts: Callable[[Times], ArrayLike]
    ) -> Noisy:
        rho, purpose = share * self.rho, f"event times: {what}"
        return self.curator.measure(
            self.times, counts, sensitivity=sensitivity, rho=rho, purpose=purpose
        )

    def select(
        self, what: str, share: float, sensitivity: int, scores: Callable[[Times], ArrayLike]
    ) -> int:
        rho, purpose = share * self.rho, f"event times: {what}"
        return self.curator.select(
            self.times, scores, sensitivity=sensitivity, rho=rho, purpose=purpose
        )

    def rest(self) -> "TimeQueries":
        """The same times, with what is left of the budget as the whole."""
        return replace(self, rho=self.curator.rho_left)
