"""Weighted means and variances that merge, so that a stream never has to be kept."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthgate.data.types import Floats


class Moments(NamedTuple):
    """Arrays of one shape, with an entry for each quantity that is followed."""

    weight: Floats
    squared_weight: Floats
    mean: Floats
    scatter: Floats
    """Σ w·(x − mean)², the S of Welford's recursion."""

    @classmethod
    def of(cls, values: Floats, weights: Floats, starts: NDArray[np.intp]) -> "Moments":
        """For each row of `values`, over each run that begins at one of `starts`.

        A value that is not finite has no weight.
        """
        known = np.isfinite(values)
        values, weights = np.where(known, values, 0.0), weights * known
        weight = np.add.reduceat(weights, starts, axis=-1)
        mean = _ratio(np.add.reduceat(weights * values, starts, axis=-1), weight)
        values -= np.repeat(mean, np.diff(starts, append=values.shape[-1]), axis=-1)
        scatter = np.add.reduceat(weights * values**2, starts, axis=-1)
        return cls(weight, np.add.reduceat(weights**2, starts, axis=-1), mean, scatter)

    def merged(self, other: "Moments") -> "Moments":
        """Welford's step, for a group of rows in place of one (Chan, Golub and LeVeque 1979)."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = _ratio(other.weight, weight)
        return Moments(
            weight,
            self.squared_weight + other.squared_weight,
            self.mean + share * gap,
            self.scatter + other.scatter + gap**2 * share * self.weight,
        )

    @property
    def n_eff(self) -> Floats:
        return _ratio(self.weight**2, self.squared_weight)

    @property
    def sd(self) -> Floats:
        """√(S/(n − 1)) with n_eff for n, and NaN with fewer than two values."""
        dof = self.weight - _ratio(self.squared_weight, self.weight)
        return np.sqrt(self.scatter / np.where(self.n_eff > 1, dof, np.nan))


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom > 0, bottom, 1.0)
