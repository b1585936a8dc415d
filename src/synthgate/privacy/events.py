"""The record of one use of the private rows."""

from dataclasses import dataclass
from typing import Literal

Mechanism = Literal[
    "discrete_gaussian",
    "thresholded_gaussian",
    "exponential",
    "monotonic_exponential",
    "discrete_laplace",
]


@dataclass(frozen=True)
class PrivacyEvent:
    purpose: str
    mechanism: Mechanism
    side: str
    """The rows it read. Events on `training` and `holdout` rows compose in parallel."""
    sensitivity: float
    """To one privacy unit: L2 for Gaussian noise, L1 for Laplace, L∞ for a selection."""
    scale: float
    """σ of Gaussian noise, or the scale of Laplace or Gumbel noise."""
    rho: float = 0.0
    epsilon: float = 0.0
    """The cost of a pure ε-DP event, which takes ε²/2 of the run's ρ."""
    delta: float = 0.0
    """The chance that a threshold lets through a level that one unit alone supports."""
