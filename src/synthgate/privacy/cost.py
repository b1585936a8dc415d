"""What one run costs, and what several cost together.

A run of ours is δₜ-approximate ρ-zCDP, where δₜ is the thresholds' part of its δ. The sums of ρ and
of δₜ hold under fixed limits, however each run's budget was chosen (the privacy filter of
Whitehouse, Ramdas, Rogers and Wu 2023). A cap (ε, δ) fixes both limits, because every run divides
its δ alike: the δₜ add up to at most THRESHOLD_SHARE·δ, and ρ converts at no more than the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from synthgate.privacy.sums import as_decimal
from synthgate.privacy.zcdp import zcdp_budget, zcdp_epsilon

THRESHOLD_SHARE = 0.25
"""Of a run's δ. At the defaults, less would raise the thresholds more than it lowers the noise."""
_STEPS_PER_EPSILON = 1_000


@dataclass(frozen=True)
class Cost:
    epsilon: float
    delta: float
    rho: float = 0.0
    """0 if only ε and δ are known."""
    conversion_delta: float = 0.0
    """The part of δ that turns ρ into ε."""

    @classmethod
    def of_run(cls, epsilon: float, delta: float) -> Self:
        if math.isinf(epsilon):
            return cls(epsilon, 0.0)
        conversion = (1 - THRESHOLD_SHARE) * delta
        return cls(epsilon, delta, zcdp_budget(epsilon, conversion), conversion)


@dataclass(frozen=True)
class Total:
    """The cost of runs that may all have read one person. The sums are of exact decimals."""

    rho: float
    conversion_delta: float
    """The largest of the runs'. Their sum would let each run lower the ε of those before it."""
    epsilon_outside: Fraction
    """Of the spends that have no ρ."""
    simple: Fraction
    filtered: Fraction
    """The ε with ρ added up. A cap binds this one: two filters to choose from are not a filter."""
    delta: Fraction

    @classmethod
    def of(cls, costs: Sequence[Cost]) -> Self:
        runs = [cost for cost in costs if cost.rho]
        rho = math.fsum(run.rho for run in runs)
        conversion = max((run.conversion_delta for run in runs), default=0.0)
        outside = sum((as_decimal(cost.epsilon) for cost in costs if not cost.rho), Fraction())
        filtered = simple = sum((as_decimal(run.epsilon) for run in runs), outside)
        # One run's ρ converts to its own ε. Runs with no δ are pure ε-DP, and need no conversion.
        if len(runs) > 1 and conversion:
            steps = math.ceil(zcdp_epsilon(rho, conversion) * _STEPS_PER_EPSILON)
            filtered = outside + Fraction(steps, _STEPS_PER_EPSILON)
        delta = sum((as_decimal(cost.delta) for cost in costs), Fraction())
        return cls(rho, conversion, outside, simple, filtered, delta)

    @property
    def epsilon(self) -> Fraction:
        return min(self.simple, self.filtered)

    @property
    def rho_of_all(self) -> float:
        """With the spends that have no ρ: ε-DP gives ε²/2-zCDP (Bun and Steinke 2016)."""
        return self.rho + float(self.epsilon_outside) ** 2 / 2

    @property
    def parameters(self) -> dict[str, float]:
        """What gives `epsilon` by zCDP. There are none if it is the simple sum."""
        if self.filtered >= self.simple:
            return {}
        return {
            "rho": self.rho,
            "conversion_delta": self.conversion_delta,
            "epsilon_outside": float(self.epsilon_outside),
        }
