"""A line through a clock's drift, with its steps and outliers kept out.

The model is drift = level[segment] + skew·tau + noise: a step starts a new segment, and all share
one skew. Jumps cut the pairs into pieces, and pieces at one level are joined again.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from synthgate.data.types import Floats

Labels = NDArray[np.intp]

OUTLIER = -1
# Round numbers, not tuned. benchmarks.timing measures the coverage of the fits that follow.
_SIGMAS = 6.0
_FEWEST_TO_SEARCH = 8
_SHORTEST_SEGMENT = 4
_SIGMA_PER_MEDIAN = 1.4826
"""1/Φ⁻¹(3/4), for normal noise."""


@dataclass(frozen=True)
class DriftLine:
    """Least squares with one slope, and an intercept for each group of pairs."""

    slope: float
    levels: Floats
    sizes: Labels
    centres: Floats
    spread: float
    """Σ (tau − its group's centre)²."""
    residuals: Floats

    @classmethod
    def fit(cls, tau: Floats, drift: Floats, groups: Labels) -> "DriftLine":
        sizes = np.bincount(groups)
        centres, means = np.bincount(groups, tau) / sizes, np.bincount(groups, drift) / sizes
        x, y = tau - centres[groups], drift - means[groups]
        spread = float(x @ x)
        slope = float(x @ y) / spread if spread else 0.0
        return cls(slope, means - slope * centres, sizes, centres, spread, y - slope * x)

    @property
    def dof(self) -> int:
        return self.residuals.size - self.sizes.size - 1

    @property
    def variance(self) -> float:
        return float(self.residuals @ self.residuals) / max(self.dof, 1)

    @property
    def dependence(self) -> float:
        """By how much wander multiplies the variance of a mean: (1 + ρ)/(1 − ρ), as for AR(1)."""
        r = self.residuals
        if r.size < _FEWEST_TO_SEARCH or not r.any():
            return 1.0
        rho = float(r[1:] @ r[:-1] / (r @ r))
        # Residuals of a fitted line understate ρ by about (2 + 4ρ)/n.
        rho = min(max(rho + (2 + 4 * rho) / r.size, 0.0), 1 - 2 / r.size)
        return (1 + rho) / (1 - rho)

    def gap_variance(self, one: int | Labels, other: int) -> Floats:
        """The variance of the difference between two levels, per unit of noise variance."""
        apart = self.centres[one] - self.centres[other]
        return 1 / self.sizes[one] + 1 / self.sizes[other] + apart**2 / (self.spread or math.inf)


def find_segments(tau: Floats, drift: Floats, resolution: float) -> Labels:
    """Each pair's segment, from 0, or OUTLIER. `tau` is sorted."""
    whole = np.zeros(tau.size, np.intp)
    if tau.size < _FEWEST_TO_SEARCH:
        return whole
    pieces = _cut_at_jumps(tau, drift, resolution)
    segments = _segments_of_pieces(DriftLine.fit(tau, drift, pieces), resolution)[pieces]
    if np.mean(segments == OUTLIER) > 0.5:
        return whole
    # A few pairs before the first step are a bad start, not the clock's true offset.
    if segments.max() > 0 and np.mean(segments == 0) < 0.05:
        return np.maximum(segments - 1, OUTLIER)
    return segments


def _cut_at_jumps(tau: Floats, drift: Floats, resolution: float) -> Labels:
    """Cut wherever the mean of the next 1, 4, 16, ... pairs jumps from that of the last."""
    ticked = np.diff(tau) > 0
    slope = np.median(np.diff(drift)[ticked] / np.diff(tau)[ticked])
    jumps = np.abs(np.diff(drift) - slope * np.diff(tau))
    sigma = _SIGMA_PER_MEDIAN * np.median(jumps)
    cuts = np.r_[False, jumps > max(_SIGMAS * sigma, 2 * resolution)]
    width = 4
    while 8 * width <= tau.size:
        residuals = DriftLine.fit(tau, drift, np.cumsum(cuts)).residuals
        sums = np.r_[0.0, np.cumsum(residuals)]
        contrast = (sums[2 * width :] - 2 * sums[width:-width] + sums[: -2 * width]) / width
        contrast = np.abs(contrast - np.median(contrast))
        noise = max(_SIGMA_PER_MEDIAN * np.median(contrast), sigma / math.sqrt(width))
        high = np.flatnonzero(contrast > max(_SIGMAS * noise, 2 * resolution))
        for run in consecutive_runs(high):
            cuts[run[contrast[run].argmax()] + width] = True
        width *= 2
    return np.cumsum(cuts)


def _segments_of_pieces(line: DriftLine, resolution: float) -> Labels:
    """Each piece's segment. One off the level is an outlier if it is short or the clock returns."""
    noise = line.variance * line.dependence
    segments = np.full(line.sizes.size, OUTLIER)
    firsts = np.r_[0, np.cumsum(line.sizes)]
    (long,) = np.nonzero(line.sizes >= _SHORTEST_SEGMENT)
    segment, anchor, start = 0, long[0] if long.size else 0, 0
    while True:
        rest = np.arange(start, segments.size)
        slack = np.maximum(
            _SIGMAS * np.sqrt(noise * line.gap_variance(rest, anchor)), 2 * resolution
        )
        level = rest[np.abs(line.levels[rest] - line.levels[anchor]) <= slack]
        # A return after a quarter of the record is a second step, not the end of a run.
        away = firsts[level[1:]] - firsts[level[:-1] + 1]
        level = level[np.r_[True, np.cumsum(4 * away > firsts[-1]) == 0] | (level <= anchor)]
        segments[level] = segment
        start = level[-1] + 1
        later = np.searchsorted(long, start)
        if later == long.size:
            return segments
        segment, anchor = segment + 1, long[later]


def consecutive_runs(positions: Labels) -> list[Labels]:
    """Rising positions, split wherever they skip one."""
    breaks = np.flatnonzero(np.diff(positions) > 1) + 1
    return np.split(positions, breaks) if positions.size else []
