"""From an attack's scores on each row to its risk: how much better it does on training rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from synthgate.data.target import Target
from synthgate.disclosure.neighbours import Indices
from synthgate.disclosure.rows import RowSplit
from synthgate.uncertainty.combining import worst_of
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate

_TAIL = 0.025
"""Each side of a 95% interval."""


@dataclass(frozen=True)
class Rate:
    """The mean of scores in [0, 1], as precise as a share of `size` independent trials."""

    mean: float
    size: float
    units: int

    @classmethod
    def of(cls, scores: ArrayLike, units: Indices) -> "Rate":
        """Rows of one unit may depend on each other in any way (Korn and Graubard 1998)."""
        scores = np.asarray(scores, dtype=np.float64)
        mean, count = float(scores.mean()), int(np.count_nonzero(np.bincount(units)))
        variance = np.square(np.bincount(units, scores - mean)).sum() / len(scores) ** 2
        has_spread = variance > 1e-20
        return cls(mean, mean * (1 - mean) / float(variance) if has_spread else count, count)

    @property
    def variance(self) -> float:
        return self.mean * (1 - self.mean) / self.size

    def ends(self, tail: float = _TAIL) -> tuple[float, float]:
        """Wilson's interval, which has a width even when no attack succeeds."""
        pull = float(stdtrit(max(self.units - 1, 1), tail)) ** 2 / self.size
        centre = self.mean + pull / 2
        reach = math.sqrt(pull * self.mean * (1 - self.mean) + pull**2 / 4)
        return max((centre - reach) / (1 + pull), 0.0), min((centre + reach) / (1 + pull), 1.0)


def rates(scores: ArrayLike, rows: Indices, sides: RowSplit) -> tuple[Rate, Rate]:
    """The training and the held-out rate of scores on the real `rows`."""
    scores, is_train, units = np.asarray(scores), sides.is_train[rows], sides.units[rows]
    return Rate.of(scores[is_train], units[is_train]), Rate.of(scores[~is_train], units[~is_train])


def advantage(
    train: Rate, holdout: Rate, *, scale: float = 1.0, ceiling: float = 1.0, rivals: int = 1
) -> Estimate:
    """`scale` × the difference of two rates, with Newcombe's (1998) interval.

    Where the worst of several `rivals` is reported, the lower end has its share of the tail. The
    upper end needs no such correction.
    """
    difference = train.mean - holdout.mean
    tail = _TAIL / rivals
    below = math.hypot(train.mean - train.ends(tail)[0], holdout.ends(tail)[1] - holdout.mean)
    above = math.hypot(train.ends()[1] - train.mean, holdout.mean - holdout.ends()[0])
    return risk_between(
        scale * (difference - below),
        min(scale * (difference + above), ceiling),
        raw=scale * difference,
        u=scale * math.sqrt(train.variance + holdout.variance),
        units=holdout.units,
        details={"train_rate": train.mean, "holdout_rate": holdout.mean, "has_control": True},
    )


def risk_between(
    low: float, high: float, *, raw: float, u: float, units: int, details: dict[str, Any]
) -> Estimate:
    sampling = Component("analytic", u, {"interval": "Wilson and Newcombe, by unit"})
    budget = ErrorBudget(sampling=sampling)
    return Estimate.between(
        low, high, raw=raw, err_budget=budget, domain=(0, 1), n_eff=float(units), details=details
    )


def worst_risk(risks: Mapping[Target, Estimate]) -> Estimate:
    """The largest of several risks, which are kept as its parts."""
    parts = {str(target) or "(whole rows)": risk for target, risk in risks.items()}
    return replace(worst_of(risks), parts={"columns": parts})
