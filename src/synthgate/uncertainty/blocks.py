"""How many consecutive rows must be resampled together to keep their dependence."""

import math

import numpy as np
from numpy.typing import ArrayLike

from synthgate.data.types import Floats

# The length that best estimates a variance leaves that variance too small for an interval.
# benchmarks.timing measures the coverage that this round factor gives.
_FOR_COVERAGE = 1.5
_FEWEST_BLOCKS = 8  # A round number, not tuned.
_QUIET_LAGS = 5  # Politis and White's K.


def block_length(series: ArrayLike) -> int:
    """A block length for rows in time order: the longest that any column needs, 1 if none does.

    It is the circular bootstrap's rule of Politis and White (2004), as corrected by Patton,
    Politis and White (2009), lengthened by half. Missing values count as the column's mean.
    """
    values = np.asarray(series, dtype=np.float64)
    rows = len(values)
    if rows < 2 * _FEWEST_BLOCKS:
        return 1
    longest = max(map(_optimal_length, values.reshape(rows, -1).T), default=0.0)
    return max(1, math.ceil(min(_FOR_COVERAGE * longest, rows // _FEWEST_BLOCKS)))


def _optimal_length(column: Floats) -> float:
    rows, known = len(column), np.isfinite(column)
    if not known.any() or np.ptp(column[known]) == 0:
        return 0.0
    centred = np.where(known, column - column[known].mean(), 0.0)
    padded = 1 << (rows + rows // 2).bit_length()
    power = np.abs(np.fft.rfft(centred / np.abs(centred).max(), padded)) ** 2
    covariances = np.fft.irfft(power)[: rows // 2]
    correlations = covariances[1:] / covariances[0]

    quiet = np.abs(correlations) < 2 * math.sqrt(math.log10(rows) / rows)
    runs = np.convolve(quiet, np.ones(_QUIET_LAGS, dtype=int), "valid") == _QUIET_LAGS
    if not runs.any():
        return math.inf
    window = min(2 * int(runs.argmax()), len(correlations))
    if not window:
        return 0.0
    lags = np.arange(1, window + 1)
    tapered = np.minimum(1, 2 * (1 - lags / window)) * correlations[:window]
    bias, spectrum = 2 * lags @ tapered, 1 + 2 * tapered.sum()
    return float(1.5 * rows * (bias / spectrum) ** 2) ** (1 / 3) if spectrum else math.inf
