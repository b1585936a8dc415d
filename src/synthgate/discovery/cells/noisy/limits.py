"""Where a column's values end, if they end abruptly: noisy bins run on beyond that."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import NumberCells, add_steps
from synthgate.codec.heaps import MAX_TICKS
from synthgate.data.types import Floats
from synthgate.discovery.cells.reshaping import Reshaped

_STEEP = 0.16
"""The most of the 1st to 99th percentile that the 92nd to 99th may take at an abrupt end. It is
0.07 of a uniform column's and 0.2 of a normal one's."""
_FLAT = 0.6
"""The 99th to 99.8th percentile over the 97th to 99th: 0.4 in a flat last bin, whose rows may all
lie at its start, and 1.2 in a normal tail."""
_SHORT = 5
"""In steps, from the 92nd to the 99th percentile."""
_MOST_CANDIDATES = 24
_SECONDS = (1, 5, 15, 60, 300, 900, 1800, 3600)
_NATURAL = (0, 1, 100)
# In units of the choice's noise: what speaks for a limit before any row is counted.
_FOR_EACH_ROUNDING, _FOR_NATURAL, _FOR_SPIKE, _FOR_NONE = 0.7, 4.0, 3.0, 1.0
_FOR_ONE_SIGN = 2.0
_AGAINST_CUTTING = 30.0
"""Times the share of rows that a limit would move. Noise alone must not cut off a real tail."""
_KEPT_IF_STEEP, _KEPT = 0.6, 0.4
"""A stretch is cut off if its real rows are fewer than this share of the model's."""


@dataclass(frozen=True)
class LimitSearch:
    """One end of a column. Values are multiplied by `side`, so that it is always the upper one."""

    cells: NumberCells
    is_loose: NDArray[np.bool_]
    is_ordinary: NDArray[np.bool_]
    """Which pieces are no sentinels."""
    side: int
    is_time: bool

    @cached_property
    def _curve(self) -> tuple[Floats, Floats]:
        """The ends of the ordinary pieces, and the rows beyond each."""
        cells, half = self.cells, self.cells.step / 2
        ends = np.c_[cells.lows - half, cells.highs + half][self.is_ordinary].ravel()
        mass = cells.mass[self.is_ordinary][:: self.side]
        beyond = mass.sum() - np.c_[mass.cumsum() - mass, mass.cumsum()].ravel()
        return self.side * ends[:: self.side], beyond

    def _quantiles(self, *shares: float) -> Floats:
        ends, beyond = self._curve
        return np.interp(shares, 1 - beyond / beyond[0], ends)

    @cached_property
    def _is_steep(self) -> bool:
        first, near, last = self._quantiles(0.01, 0.92, 0.99)
        return bool(last - near < _STEEP * (last - first))

    @cached_property
    def candidates(self) -> tuple[Floats, Floats]:
        """Round limits and what speaks for each. Values that thin out slowly have none but 0."""
        none = np.empty(0), np.empty(0)
        step, ordinary = self.cells.step, np.flatnonzero(self.is_ordinary)
        if not ordinary.size or not self.is_loose[ordinary[:: self.side][-1]]:
            return none
        end = self._curve[0][-1] - step / 2
        if np.abs(self._curve[0]).max() > (MAX_TICKS * step or 1e100):
            return none
        first, start, near, inner, last, stop = self._quantiles(0.01, 0.9, 0.92, 0.97, 0.99, 0.998)
        if abs(end) <= step:
            return none
        # On a short grid, a tail is too few steps long for its shape to tell.
        is_short = last - near <= _SHORT * step and last - near < 2 * _STEEP * (last - first)
        if not (self._is_steep or is_short) and stop - last >= _FLAT * (last - inner):
            # A few rows of the other sign may be a fluke of the noise.
            return (np.zeros(1), np.full(1, _FOR_ONE_SIGN)) if near < 0 < end else none
        spikes = self.side * self.cells.lows[self.is_ordinary & ~self.is_loose].astype(float)
        spike = spikes.max(initial=-np.inf)
        start = max(start, spike)
        finest = max((stop - start) / _MOST_CANDIDATES, step, abs(stop) / MAX_TICKS, 1e-100)
        power = 10.0 ** math.floor(math.log10(finest))
        units = _SECONDS if self.is_time else power * np.array([1, 5, 10, 50, 100, 500, 1000])
        bonus = {spike: _FOR_SPIKE} if spikes.size else {}
        for unit in (each for each in units if each >= finest * (1 - 1e-9)):
            counts = np.arange(math.ceil(start / unit), math.floor(stop / unit) + 2)
            for limit in add_steps(np.zeros(counts.size), counts, unit).tolist():
                bonus[limit] = bonus.get(limit, -_FOR_EACH_ROUNDING) + _FOR_EACH_ROUNDING
        for limit in () if self.is_time else self.side * np.array(_NATURAL, float):
            bonus[limit] = bonus.get(limit, 0) + _FOR_NATURAL
        # Values may also stop just short of a round limit, as they do at 99 or 59.
        for limit, worth in list(bonus.items()) if step >= 1 else ():
            below = add_steps(np.array([limit]), np.array([-1]), step).item()
            bonus[below] = max(bonus.get(below, 0), worth - 1)
        limits = np.array(sorted(limit for limit in bonus if start <= limit < end))
        return limits, np.array([bonus[limit] for limit in limits])

    def scores(self, numbers: Floats, scale: float) -> Floats:
        """A constant less the real rows beyond each limit, and last the score of no limit."""
        limits, bonus = self.candidates
        limits = np.r_[limits, self._curve[0][-1]] + self.cells.step / 2
        values = self.side * numbers[~np.isin(numbers, self.cells.lows[~self.is_ordinary])]
        values = np.sort(values[values > limits[0]])
        real = values.size - np.searchsorted(values, limits, "right")
        kept = _KEPT_IF_STEEP if self._is_steep else _KEPT
        beyond = np.interp(limits, *self._curve)
        prior = np.r_[bonus, _FOR_NONE] - _AGAINST_CUTTING * beyond / self._curve[1][0]
        gains = beyond * kept + scale * prior
        return np.asarray(np.rint(gains) - real)

    def within(self, limit: float) -> Reshaped:
        cells, owners = self.cells, np.arange(self.cells.lows.size)
        inner, outer = (cells.lows, cells.highs)[:: self.side]
        is_cut = self.is_loose & (self.side * outer.astype(float) > limit)
        cut = outer.copy()
        cut[is_cut] = self.side * limit + 0.0
        left, whole = (self.side * (end.astype(float) - inner) + cells.step for end in (cut, outer))
        weights = np.divide(left, whole, out=np.ones(owners.size), where=is_cut & (whole > 0))
        weights[is_cut & (self.side * inner.astype(float) > limit)] = 0
        lows, highs = (inner, cut)[:: self.side]
        return Reshaped(owners, lows, highs, weights)
