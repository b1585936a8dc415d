"""The chance that a run passes, from a few rehearsals of it.

A count of passes needs 25 rehearsals to be right to ±0.1. Each contract's margin to its tolerance
says more: three that are all far from it settle the matter.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from synthgate.data.types import Floats

# From run to run a distance varies by about this share of itself, beside the gate's own noise.
# That guess counts for as much as two rehearsals.
_VARIATION, _PRIOR_RUNS = 0.15, 2
_DRAWS = 4_000


@dataclass(frozen=True)
class Margins:
    """How far within its tolerance one contract's interval ended in each rehearsal."""

    values: Sequence[float]
    distance: float
    noise: float
    """The standard deviation of the gate's privacy noise."""

    def posterior(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws of the mean and standard deviation: normal, with a scaled inverse χ² variance."""
        runs, guess = len(self.values), math.hypot(self.noise, _VARIATION * self.distance)
        squares = _PRIOR_RUNS * guess**2 + runs * np.var(self.values) + 1e-24
        spread = np.sqrt(squares / rng.chisquare(_PRIOR_RUNS + runs - 1, _DRAWS))
        return rng.normal(np.mean(self.values), spread / math.sqrt(runs)), spread

    def lacking(self, risk: float) -> float:
        """How much wider a tolerance must be for only that share of runs to miss it."""
        rng = np.random.default_rng(0)
        return -min(float(np.quantile(rng.normal(*self.posterior(rng)), risk)), *self.values)


@dataclass(frozen=True)
class Chance:
    value: float
    u: float
    """Its standard uncertainty."""


def chance_of_pass(
    passed: Sequence[bool], judged: Sequence[bool], margins: Iterable[Margins]
) -> Chance:
    """`judged` is false for a rehearsal that was stopped by something other than a margin.

    Margins are neither quite normal nor independent, so their answer is averaged with the count.
    """
    from scipy.special import ndtr  # A release need not wait for SciPy to load.

    rng, runs, share = np.random.default_rng(0), len(passed), float(np.mean(passed))
    chances = np.full(_DRAWS, np.mean(judged))
    for each in margins:
        mean, spread = each.posterior(rng)
        chances *= ndtr(mean / spread)
    u = max(float(chances.std()), 0.8 * math.sqrt(share * (1 - share) / runs))
    return Chance((float(chances.mean()) + share) / 2, u)
