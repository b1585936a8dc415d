"""From an attack's scores on each row to its risk: how much better it does on training rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from synthgate.data.target import Target
from synthgate.data.types import Floats, Indices
from synthgate.disclosure.rows import RowSplit
from synthgate.uncertainty.combining import worst_of
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate

_TAIL = 0.025
"""Each side of a 95% interval."""
_NO_VARIANCE = 1e-20
_MOST_CORRELATION = 0.9
"""A few successes that all fall on the same rows must not leave an interval with no width."""


@dataclass(frozen=True)
class Rate:
    """The mean of scores in [0, 1], as precise as a share of `size` independent trials."""

    mean: float
    size: float
    units: int
    residuals: Floats
    """What each unit adds to the mean's error, by the unit's number."""

    @classmethod
    def of(cls, scores: ArrayLike, units: Indices) -> "Rate":
        """Rows of one unit may depend on each other in any way (Korn and Graubard 1998)."""
        scores = np.asarray(scores, dtype=np.float64)
        mean, count = float(scores.mean()), int(np.count_nonzero(np.bincount(units)))
        residuals = np.bincount(units, scores - mean) / len(scores)
        variance = float(residuals @ residuals)
        size = mean * (1 - mean) / variance if variance > _NO_VARIANCE else count
        return cls(mean, size, count, residuals)

    @property
    def variance(self) -> float:
        return self.mean * (1 - self.mean) / self.size

    def correlation(self, other: "Rate") -> float:
        """Of the two means. It is 0 if they share no unit."""
        shared = min(len(self.residuals), len(other.residuals))
        covariance = float(self.residuals[:shared] @ other.residuals[:shared])
        if min(self.variance, other.variance) <= _NO_VARIANCE:
            return 0.0
        return min(covariance / math.sqrt(self.variance * other.variance), _MOST_CORRELATION)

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


def attack_risk(
    scores: ArrayLike, rows: Indices, sides: RowSplit, *, scale: float = 1.0, rivals: int = 1
) -> Estimate:
    """From an attack's scores on the real `rows` through each table, shaped (tables, rows).

    With refits, each row is a control through the one table whose generator never saw it. The
    training rows are scored through the table under test, so that a leak of its own counts in
    full. But a table that is poorer than its refits scores lower on every row, which would hide a
    leak. So the interval also holds the tables' mean advantage, in which that cancels.
    """
    scores, is_control = np.asarray(scores), sides.is_control[:, rows]
    units = np.broadcast_to(sides.units[rows], scores.shape)
    # Refits give a second look at the same risk, and so a second chance of error.
    tail = _TAIL / 2 if len(scores) > 1 else _TAIL

    def risk_through(tables: slice) -> Estimate:
        is_seen = ~is_control[tables]
        seen = Rate.of(scores[tables][is_seen], units[tables][is_seen])
        control = Rate.of(scores[is_control], units[is_control])
        return advantage(seen, control, scale=scale, rivals=rivals, tail=tail)

    own = risk_through(slice(1))
    if len(scores) == 1:
        return own
    ends = (*own.interval, *risk_through(slice(None)).interval)
    details, controls = own.details | {"folds": len(scores)}, int(own.n_eff or 0)
    u = own.err_budget.sampling.value or 0.0
    return risk_between(min(ends), max(ends), raw=own.raw, u=u, units=controls, details=details)


def advantage(
    train: Rate,
    holdout: Rate,
    *,
    scale: float = 1.0,
    ceiling: float = 1.0,
    rivals: int = 1,
    tail: float = _TAIL,
) -> Estimate:
    """`scale` × the difference of two rates, with Newcombe's (1998) interval for paired rates.

    Where the worst of several `rivals` is reported, the lower end has its share of the tail. The
    upper end needs no such correction.
    """
    difference = train.mean - holdout.mean
    shared_tail = tail / rivals
    correlation = train.correlation(holdout)

    def joined(first: float, second: float) -> float:
        return math.sqrt(max(first**2 + second**2 - 2 * correlation * first * second, 0.0))

    below = joined(
        train.mean - train.ends(shared_tail)[0], holdout.ends(shared_tail)[1] - holdout.mean
    )
    above = joined(train.ends(tail)[1] - train.mean, holdout.mean - holdout.ends(tail)[0])
    return risk_between(
        scale * (difference - below),
        min(scale * (difference + above), ceiling),
        raw=scale * difference,
        u=scale * joined(math.sqrt(train.variance), math.sqrt(holdout.variance)),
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
