"""Measuring how a variable goes with all earlier ones at once, and fitting a trend to that.

Tables hold a few strong ties, whatever their shape. The many weaker ones are each a correlation,
and all of a variable's are one Gaussian measurement.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from synthgate.data.types import Floats, Singles
from synthgate.generators.linked.factors import Trend
from synthgate.generators.linked.scores import TrendQuery, clipped_sums
from synthgate.generators.linked.tally import FINENESS, Tally
from synthgate.privacy.curator import Curator, Sealed

# Tuned on the fielding records of baseball players, the panel nlswork and OULAD.
_WHOLE_UNITS = 0.6
_WORST_NOISE, _MOST_PRODUCTS = 0.05, 500
"""No more products are taken than leave each with that noise."""
_DAMPING, _RIDGE, _FLATTEST, _FURTHEST = 0.6, 3.0, 0.15, 3.0
"""The ridge is in σ of the noise. No direction's curvature is taken as less than the third."""
_SPREADS = np.array([0.3, 1, 2, 4, 8, 16, 40, 100])
"""In σ, for a mixture of normal distributions of the model's errors."""


@dataclass
class TrendFit:
    query: TrendQuery
    clip: float
    target: Floats
    """The mean of each product, where a unit's rows count for less past the clip."""
    sigma: float
    weights: Floats

    @classmethod
    def measured(
        cls,
        curator: Curator,
        real: Sealed[Tally],
        simulated: Tally,
        variable: int,
        inputs: Sequence[int],
        scale: float,
        rho: float,
    ) -> Self | None:
        """None if the noise would leave nothing. A simulated unit stands for `scale` real ones."""
        # With p products, a unit's vector is about √p long for each of its rows.
        clarity = simulated.sizes(variable).size * scale / curator.sigma(1, rho)
        most = min((_WORST_NOISE * clarity) ** 2, _MOST_PRODUCTS)
        if (query := TrendQuery.of(simulated, variable, inputs, most)) is None:
            return None
        by_unit = query.by_unit(simulated)
        clip = float(np.quantile(np.linalg.norm(by_unit[by_unit[:, -1] > 0], axis=1), _WHOLE_UNITS))
        noisy = curator.measure(
            real,
            lambda rows: clipped_sums(query.by_unit(rows), clip),
            sensitivity=FINENESS * clip,
            rho=rho,
            purpose=f"correlations of {simulated.walk.steps.variables[variable].name}",
        )
        ours = clipped_sums(by_unit, clip)
        rows = max(noisy.values[-1], scale * ours[-1] / 2)
        expected, sigma = ours[:-1] / ours[-1], noisy.sigma / rows
        target = expected + sigma * _shrunk((noisy.values[:-1] / rows - expected) / sigma)
        return cls(query, clip, target.reshape(query.shape), sigma, np.zeros(query.shape))

    @property
    def trend(self) -> Trend:
        return self.query.trend(self.weights)

    def step(self, simulated: Tally, chances: Singles, length: float) -> Singles:
        """A damped step of Newton's toward the target. It gives the change in each row's logits."""
        query = self.query
        sums = clipped_sums(query.by_unit(simulated), self.clip)
        ridge = _RIDGE * self.sigma
        errors = self.target - (sums[:-1] / max(sums[-1], 1)).reshape(query.shape)
        design, means = query.design(simulated.codes(query.variable)), chances @ query.basis.T
        own = (query.basis * chances.mean(axis=0)) @ query.basis.T - means.T @ means / len(means)
        theirs = design @ design.T / len(means)
        (left, ours), (right, others) = np.linalg.eigh(own), np.linalg.eigh(theirs)
        curvature = np.outer(np.maximum(left, _FLATTEST), np.maximum(right, 1)) + ridge
        change = ours @ (ours.T @ (errors - ridge * self.weights) @ others / curvature) @ others.T
        change *= _DAMPING * length
        self.weights = self.weights + change
        logits = (change.astype(np.float32) @ design).T @ query.basis
        return np.asarray(logits.clip(-_FURTHEST, _FURTHEST))


def _shrunk(noisy: Floats) -> Floats:
    """Empirical Bayes for numbers with noise of variance 1, most of which are near 0."""
    variances = _SPREADS**2 + 1
    likelihood = np.exp(-np.minimum(noisy[:, None] ** 2 / variances / 2, 500)) / variances**0.5
    weights = np.full(variances.size, 1 / variances.size)
    for _ in range(30):
        weights = weights * (likelihood.T @ (1 / (likelihood @ weights))) + 0.2
        weights /= weights.sum()
    return np.asarray(
        noisy * (likelihood @ (weights * (1 - 1 / variances))) / (likelihood @ weights)
    )
