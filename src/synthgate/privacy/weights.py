"""Survey weights under privacy noise: a bound on them, and what that bound cuts.

The noise on a weighted sum grows with the largest weight. So a bound is chosen privately, and the
weight cut from the rows above it goes to those just below, which are the most like them.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from synthgate.data.types import Floats, to_numbers
from synthgate.privacy.curator import Curator
from synthgate.privacy.noise import gaussian_sigma, selection_scale
from synthgate.spec.sections import ColumnName

HEAVIEST = 1e100
"""Sums of squares of such weights are still finite."""
SLIGHT = 0.1
"""Of a tolerance. Every interval allows for the bound by at least this, and no table in which it
moves a result less is refused."""
_STEPS = 8
"""Candidate bounds in each doubling."""
_CANDIDATES = 2.0 ** (np.arange(-40 * _STEPS, 60 * _STEPS) / _STEPS)
_ANCHOR, _BOUND = 0.05, 0.2
"""Shares of ρ for the two choices. The rest counts the rows at each knot."""
_ANCHOR_SCALES = 14
"""Rows above the anchor, in scales of its noise: enough to outweigh 800 empty candidates."""
_SIGMAS_PER_DOUBLING = 11
"""The bound is doubled while that spares this many σ of rows from being cut. A row counts in
proportion to what it loses, and in full at twice the bound."""
_KNOTS = np.r_[0.0, 2.0 ** np.arange(-8, 2)]
"""In bounds. A row is shared between the two knots around it, in a way that keeps its weight."""
_BEYOND = 0.6
"""In bounds, the weight that a row at the last knot is taken to have beyond it, give or take as
much. A Pareto tail has 1 at index 2, below which weights have no variance."""
_FINENESS = 1_000


def weights_in(frame: pl.DataFrame, column: str | None) -> Floats | None:
    """None for a table without that column."""
    return weights_of(frame, column) if column and column in frame.columns else None


def weights_of(frame: pl.DataFrame, column: str) -> Floats:
    """A cell that is no weight counts as 0, and raises nothing."""
    values = frame[column]  # A noisy vote may have given it any type.
    weights = to_numbers(values) if values.dtype.is_numeric() else np.zeros(frame.height)
    return np.where(weights > 0, np.minimum(weights, HEAVIEST), 0.0)


def split_weights(frame: pl.DataFrame, column: str | None) -> tuple[pl.DataFrame, Floats | None]:
    """The other columns and the weights, of the rows that have any."""
    if column is None or (weights := weights_in(frame, column)) is None:
        return frame, None
    return frame.drop(column).filter(weights > 0), weights[weights > 0]


@dataclass(frozen=True)
class NoisyWeights:
    """What has been released about a column of weights."""

    column: ColumnName
    bound: float
    at_knots: tuple[float, ...]
    """The rows at each knot."""
    sigma: float
    """Of each count."""

    @cached_property
    def counts(self) -> Floats:
        return np.array(self.at_knots)

    def bounded(self, frame: pl.DataFrame) -> Floats:
        """Each row's weight in units of the bound: from 0 to 1, so it keeps every sensitivity."""
        weights = weights_of(frame, self.column)
        return np.asarray(np.interp(weights, _KNOTS * self.bound, self._bounded))

    @property
    def rows(self) -> float:
        return max(float(self.counts.sum()), 1.0)

    @property
    def total(self) -> float:
        return self.bound * max(float(self.counts @ self._whole), 1.0)

    @property
    def total_sigma(self) -> float:
        return self.bound * self.sigma * float(np.linalg.norm(self._whole))

    @property
    def unseen(self) -> float:
        """How much of `total` lies beyond the last knot, give or take as much again."""
        return self.bound * _BEYOND * max(float(self.counts[-1]), 0.0)

    @property
    def mass(self) -> float:
        """The sum of the bounded weights."""
        return max(float(self.counts @ self._bounded), 1.0)

    @property
    def mass_sigma(self) -> float:
        return self.sigma * float(np.linalg.norm(self._bounded))

    @property
    def bounded_squares(self) -> float:
        return float(self.counts @ self._bounded**2)

    @property
    def n_eff(self) -> float:
        """Kish's (Σw)² / Σw²."""
        squares = max(float(self.counts.clip(0) @ self._whole**2), 1.0)
        return min((self.total / self.bound) ** 2 / squares, self.rows)

    @property
    def scatter(self) -> float:
        """Σ(weight − bounded weight)² in units of the bound: the variance that bounding hides."""
        return float(self.counts.clip(0) @ (self._whole - self._bounded) ** 2)

    @property
    def misplaced(self) -> float:
        """The σ of the weight that is moved from the rows above the bound, in units of it."""
        return self.sigma * float(self._whole[-1] - 1)

    @property
    def _whole(self) -> Floats:
        return np.r_[_KNOTS[:-1], _KNOTS[-1] + _BEYOND]

    @cached_property
    def _bounded(self) -> Floats:
        """What each knot counts for. The knot at half the bound takes up what is cut."""
        heights, cut = self._whole.clip(0, 1), (self._whole[-1] - 1) * self.counts[-1]
        heights[-3] += np.clip(cut / max(self.counts[-3], 1.0), 0, 1 - heights[-3])
        return heights


def measure_weights(real: Curator, column: str, rho: float) -> NoisyWeights:
    """Spend `rho` on it. A curator without noise gives the usual answer of one with noise."""
    counting = (1 - _ANCHOR - _BOUND) * rho
    sigma = gaussian_sigma(real.max_rows, counting)
    above = real.tabulate(partial(_rows_above, column))
    # The scores of the bound favour any low candidate, so it is sought above a high quantile.
    wanted = _ANCHOR_SCALES * selection_scale(real.max_rows, _ANCHOR * rho)
    anchor = real.select(
        above,
        lambda rows: -np.maximum(rows[0, 1:] - wanted, wanted - rows[0, :-1]).clip(0),
        sensitivity=1,
        rho=_ANCHOR * rho,
        purpose="weights: a high quantile",
    )
    costs = np.rint(_SIGMAS_PER_DOUBLING * sigma / _STEPS * np.arange(len(_CANDIDATES) - anchor))
    steps = real.select(
        above,
        lambda rows: -rows[1, anchor:] - costs,
        sensitivity=1,
        rho=_BOUND * rho,
        purpose="weights: their bound",
        monotonic=True,
    )
    bound = float(_CANDIDATES[anchor + steps])
    counts = real.measure(
        real.tabulate(partial(_rows_at_knots, column, bound)),
        np.asarray,
        sensitivity=_FINENESS,
        rho=counting,
        purpose="weights: rows of each weight",
    )
    return NoisyWeights(column, bound, tuple((counts.values / _FINENESS).tolist()), sigma)


def _rows_above(column: str, frame: pl.DataFrame) -> Floats:
    """For each candidate, the rows above it, and the same counted by how much it cuts them."""
    weights = np.sort(weights_of(frame, column))
    start, stop = (np.searchsorted(weights, k * _CANDIDATES, "right") for k in (1, 2))
    sums = np.r_[0.0, weights.cumsum()]
    partly = (sums[stop] - sums[start]) / _CANDIDATES - (stop - start)
    return np.array([len(weights) - start, len(weights) - stop + partly])


def _rows_at_knots(column: str, bound: float, frame: pl.DataFrame) -> Floats:
    """In whole numbers, of which a row has `_FINENESS` in all."""
    weights, size = weights_of(frame, column), len(_KNOTS)
    places = np.rint(np.interp(weights, _KNOTS * bound, np.arange(size)) * _FINENESS)
    below, part = np.divmod(places.astype(np.int64), _FINENESS)
    counts = np.bincount(below, _FINENESS - part, size + 1) + np.bincount(below + 1, part, size + 1)
    return counts[:size].astype(np.int64)
