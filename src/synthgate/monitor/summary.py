"""What the monitor keeps of a group of rows: sums that merge, so that no row has to be kept."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator

from synthgate.data.types import Floats

# As a checkpoint's JSON is read.
Array = Annotated[Floats, PlainValidator(lambda values: np.array(values, float))]
Sum = Annotated[Any, PlainValidator(float)]


class Moments(NamedTuple):
    """Weighted means and variances: arrays of one shape, with an entry for each quantity."""

    weight: Array
    squared_weight: Array
    mean: Array
    scatter: Array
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

    def merge(self, other: "Moments") -> "Moments":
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


class WindowSummary(NamedTuple):
    """In a stack of them, each field has a first axis with one entry for each group."""

    rows: Sum
    weight: Sum
    squared_weight: Sum
    counts: Array
    """The weight in each cell of each column."""
    squared_steps: Array
    """For each column, Σ w·(cell − the cell of the row before)²."""
    moments: Moments

    def merge(self, other: "WindowSummary") -> "WindowSummary":
        return WindowSummary(
            self.rows + other.rows,
            self.weight + other.weight,
            self.squared_weight + other.squared_weight,
            self.counts + other.counts,
            self.squared_steps + other.squared_steps,
            self.moments.merge(other.moments),
        )

    @property
    def n_eff(self) -> Any:
        return _ratio(self.weight**2, self.squared_weight)

    @classmethod
    def stack(cls, summaries: Sequence["WindowSummary"]) -> "WindowSummary":
        *sums, moments = map(np.array, zip(*summaries, strict=True))
        return cls._make([*sums, Moments(*moments.swapaxes(0, 1))])

    def unstack(self) -> list["WindowSummary"]:
        moments = map(Moments, *self.moments)
        return list(map(WindowSummary, *self[:-1], moments))


def _ratio(top: Any, bottom: Any) -> Any:
    """An empty group has 0 for both, and gets 0."""
    return top / (bottom + (bottom == 0))
