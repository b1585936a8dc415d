"""Events at random gaps.

Gaps are drawn on the scale of Λ, where the rate is constant, so that the hourly profile and the
gaps are both kept (time rescaling). Gaps inside a burst do not stretch with the hour, so they
alone are drawn on the clock.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from synthgate.data.event_time import MINUTE_US, EventAxis, Micros
from synthgate.data.types import Floats
from synthgate.generators.events.intensity import Intensity
from synthgate.generators.events.times import (
    GAP_PAIR_SENSITIVITY,
    GAP_SENSITIVITY,
    TimeQueries,
    Times,
)

_SHORTEST_OCTAVE, _LONGEST_OCTAVE = -24, 24
_CLEAR_OF_NOISE = 4.5


@dataclass(frozen=True)
class Irregular:
    """Gaps are in units of the mean gap, and `weights` are the chances of their cells."""

    intensity: Intensity
    events: float
    """How many the real span holds."""
    grid: int
    """Every time is a multiple of this on the local clock."""
    weights: list[float]
    burst: float
    """Shorter gaps are inside a burst."""
    persistence: float
    """The chance that a gap is on the same side of the mean as the last, beyond independence."""
    kind: Literal["irregular"] = "irregular"

    @classmethod
    def fit(
        cls, queries: TimeQueries, intensity: Intensity, grid: int, rng: np.random.Generator
    ) -> "Irregular":
        rows, kept = queries.rows, queries.kept
        mean_gap = (intensity.edges[-1] - intensity.edges[0]) / rows
        burst = min(1 / 20, 5 * MINUTE_US / mean_gap)
        burst = burst if grid < burst * mean_gap else 0.0
        # A seeded draw for each row would tie the rows together through their positions.
        dither = np.random.default_rng() if queries.curator.is_private else rng
        gaps = partial(rescaled_gaps, intensity, grid, rows, burst, dither)

        sigma = queries.curator.sigma(GAP_SENSITIVITY, 0.8 * queries.rho)
        cuts = _cuts(6 if rows > 2000 * sigma else 2)
        noisy = queries.measure(
            "gaps", 0.8, GAP_SENSITIVITY, lambda times: gap_counts(gaps(times), cuts)
        )
        pairs = queries.measure(
            "successive gaps", 0.2, GAP_PAIR_SENSITIVITY, lambda times: gap_pair_counts(gaps(times))
        )
        counts = _denoise(noisy.values, noisy.sigma, cuts, rows)
        in_bursts = cuts[1:] <= burst
        if counts[in_bursts].sum() > counts.sum() / 4:
            # Holding rows out shrinks bursts, and leaves their number nearly as it was.
            counts[in_bursts] /= kept
        weights = counts / counts.sum()
        persistence = _persistence(pairs.values, pairs.sigma, weights[cuts[1:] <= 1].sum())
        return cls(intensity, rows / kept, grid, weights.tolist(), burst, persistence)


class IrregularClock:
    def __init__(self, process: Irregular, axis: EventAxis, fill: int | None) -> None:
        self._process, self._axis, self._fill = process, axis, fill
        self._weights = np.array(process.weights)
        self._cuts = _cuts(len(process.weights) // (_LONGEST_OCTAVE - _SHORTEST_OCTAVE))
        self._mean = self._weights @ _centres(self._cuts)
        self._share, self._local, self._was_long = 0.0, process.intensity.edges[0], False
        self._drawn = 0

    def advance(self, count: int, rng: np.random.Generator) -> Micros:
        process, edges = self._process, self._process.intensity.edges
        gaps = self._gaps(count, rng)
        scale = 1 / (self._mean * (self._fill or process.events))
        if self._fill and self._drawn + count >= 0.9 * self._fill > self._drawn:
            # Heavy-tailed gaps would otherwise end the table well short of the span, or past it.
            target = (self._drawn + count) / (self._fill + 1)
            scale = max((target - self._share) / gaps.sum(), scale / 4)
        shares = self._share + np.cumsum(gaps) * scale

        in_burst = np.r_[False, gaps < process.burst]
        burst_start = np.maximum.accumulate(np.where(in_burst, 0, np.arange(count + 1)))
        waited = np.r_[0, np.cumsum(gaps * in_burst[1:])] * (edges[-1] - edges[0]) / process.events
        starts = np.r_[self._local, process.intensity.inverse(shares)]
        local = starts[burst_start] + (waited - waited[burst_start]).astype(np.int64)

        self._share, self._local, self._drawn = shares[-1], local[-1], self._drawn + count
        return self._axis.instants(local[1:] - local[1:] % process.grid)

    def _gaps(self, count: int, rng: np.random.Generator) -> Floats:
        """A two-state chain picks the short or long side, and a uniform draw the gap in it."""
        levels = np.r_[0, np.cumsum(self._weights)]
        short = levels[np.searchsorted(self._cuts, 1.0)]
        fresh = np.r_[self._was_long, rng.random(count) >= short]
        stays = np.r_[True, rng.random(count) < self._process.persistence]
        long = fresh[np.maximum.accumulate(np.where(stays, 0, np.arange(count + 1)))][1:]
        self._was_long = long[-1]
        uniform = rng.random(count)
        quantile = np.where(long, short + uniform * (1 - short), uniform * short)
        return np.exp(np.interp(quantile, levels, np.log(self._cuts)))


def rescaled_gaps(
    intensity: Intensity,
    grid: int,
    rows: float,
    burst: float,
    rng: np.random.Generator,
    times: Times,
) -> Floats:
    """The gaps on the scale of Λ, with each event placed at random within its tick of the grid."""
    start, end = intensity.at(times.local), intensity.at(times.local + grid)
    shares = start + rng.random(start.size) * (end - start)
    order = np.lexsort((times.local, shares))
    mean_gap = (intensity.edges[-1] - intensity.edges[0]) / rows
    on_clock = np.abs(np.diff(times.local[order])) / mean_gap
    return np.where(on_clock < burst, on_clock, np.diff(shares[order]) * rows)


def gap_counts(gaps: Floats, cuts: Floats) -> Micros:
    return np.bincount(np.searchsorted(cuts[1:-1], gaps), minlength=cuts.size - 1)


def gap_pair_counts(gaps: Floats) -> Micros:
    """Successive gaps on the same side of the mean, and on different sides."""
    return np.bincount(np.diff(gaps > 1), minlength=2)


def _cuts(per_octave: int) -> Floats:
    steps = np.arange(_SHORTEST_OCTAVE * per_octave, _LONGEST_OCTAVE * per_octave + 1)
    return 2.0 ** (steps / per_octave)


def _centres(cuts: Floats) -> Floats:
    """The mean of a gap whose logarithm is uniform in its cell."""
    return np.diff(cuts) / np.diff(np.log(cuts))


def _denoise(noisy: Floats, sigma: float, cuts: Floats, rows: float) -> Floats:
    """Counts that stand clear of the noise, and their slopes. Elsewhere, at most a Poisson's."""
    centres, threshold = _centres(cuts), _CLEAR_OF_NOISE * sigma
    believed = (noisy > threshold) & (noisy * centres < 4 * rows)
    for _ in range(cuts.size):
        believed |= (np.convolve(believed, [1, 1, 1], "same") > 0) & (noisy > 1.5 * sigma)
    poisson = -np.diff(np.exp(-cuts)) * rows
    if not believed.any():
        return poisson
    counts = np.where(believed, noisy, np.clip(noisy, 0, poisson))
    unexplained = rows - counts @ centres
    if sigma and unexplained > rows / 4:
        # The time that is missing lies in long gaps, too few to show through the noise.
        counts[np.searchsorted(cuts[1:-1], unexplained / threshold)] += threshold
    return counts


def _persistence(pairs: Floats, sigma: float, short: float) -> float:
    """The chain changes side with probability 2·short·(1 − short)·(1 − persistence)."""
    independent = 2 * short * (1 - short) * pairs.sum()
    if independent <= 0:
        return 0.0
    return float(np.clip(1 - (pairs[1] + sigma) / independent, 0.0, 0.999))
