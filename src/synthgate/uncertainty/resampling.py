"""Which rows each resample holds: plain, within strata, by cluster, or in blocks and how long."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from synthgate.data.types import Floats, Indices
from synthgate.errors import InputError

_BATCH_CELLS = 1 << 16  # A round number, not tuned.

# The length that best estimates a variance leaves that variance too small for an interval.
# benchmarks.timing measures the coverage that this round factor gives.
_FOR_COVERAGE = 1.5
_FEWEST_BLOCKS = 8  # A round number, not tuned.
_QUIET_LAGS = 5  # Politis and White's K.


@dataclass(frozen=True)
class SamplingDesign:
    """How the rows were sampled. Strata and clusters are codes from 0, one per row."""

    rows: int
    strata: Indices | None = None
    clusters: Indices | None = None
    block: int = 1

    def __post_init__(self) -> None:
        if self.block > 1 and not (self.strata is None and self.clusters is None):
            raise InputError("Blocks cannot be combined with strata or clusters; give one scheme.")
        if self.dof < 1:
            within = "" if self.strata is None else " in some stratum"
            kind = "blocks" if self.block > 1 else "rows" if self.clusters is None else "clusters"
            raise InputError(f"The bootstrap needs at least two {kind}{within}.")

    @property
    def scheme(self) -> str:
        used = {
            "stratified": self.strata is not None,
            "cluster": self.clusters is not None,
            "block": self.block > 1,
        }
        return " ".join(name for name in used if used[name]) or "plain"

    @cached_property
    def unit_of_row(self) -> Indices:
        """Each row's independent unit: itself, its cluster or its block."""
        if self.clusters is None:
            return np.minimum(np.arange(self.rows) // self.block, self.rows // self.block - 1)
        if self.strata is None:
            return self.clusters
        # Surveys number their clusters anew in each stratum.
        return np.unique(self.strata * self.rows + self.clusters, return_inverse=True)[1]

    @property
    def units(self) -> int:
        return self.rows // self.block if self.clusters is None else int(self.unit_of_row.max()) + 1

    @property
    def dof(self) -> int:
        return self.units - (1 if self.strata is None else int(self.strata.max()) + 1)

    def resamples(self, count: int, rng: np.random.Generator) -> Iterator[Indices]:
        """The row numbers of each resample. An array is valid only until the next is asked for."""
        if self.scheme == "plain":
            for batch in plain_resamples(np.arange(self.rows), count, rng):
                yield from batch
        elif self.block > 1:
            yield from self._circular_blocks(count, rng)
        else:
            yield from self._units_within_strata(count, rng)

    def _circular_blocks(self, count: int, rng: np.random.Generator) -> Iterator[Indices]:
        circle = np.arange(self.rows + self.block - 1) % self.rows
        blocks = sliding_window_view(circle, self.block)
        for _ in range(count):
            starts = rng.integers(self.rows, size=math.ceil(self.rows / self.block))
            yield blocks[starts].ravel()[: self.rows]

    def _units_within_strata(self, count: int, rng: np.random.Generator) -> Iterator[Indices]:
        stratum_of_unit = np.zeros(self.units, dtype=np.intp)
        if self.strata is not None:
            stratum_of_unit[self.unit_of_row] = self.strata
        units, first_unit, peers = _sort_by_group(stratum_of_unit)
        first_peer, peers = first_unit[stratum_of_unit], peers[stratum_of_unit]
        rows, first_row, sizes = _sort_by_group(self.unit_of_row)
        for _ in range(count):
            chosen = units[first_peer + (rng.random(self.units) * peers).astype(np.intp)]
            if self.clusters is None:
                yield chosen
                continue
            ends = sizes[chosen].cumsum()
            leaps = np.repeat(first_row[chosen] - ends + sizes[chosen], sizes[chosen])
            yield rows[leaps + np.arange(ends[-1])]


def plain_resamples(
    values: NDArray[Any], count: int, rng: np.random.Generator
) -> Iterator[NDArray[Any]]:
    """Batches of resamples along the first axis, each batch overwriting the one before.

    Drawing random numbers is most of a bootstrap's cost, so only 2n + B are drawn: place i of
    resample b takes row (a[i] + c[b + i]) mod n. Each resample is then exactly uniform and any two
    are exactly independent, which is all that the precision of a mean or a quantile rests on.
    """
    rows = len(values)
    small = np.int32 if rows < 1 << 30 else np.int64
    offsets = rng.integers(rows, size=rows, dtype=small)
    windows = sliding_window_view(rng.integers(rows, size=rows + count - 1, dtype=small), rows)
    twice = np.concatenate([values, values])
    size = min(max(_BATCH_CELLS // values.size, 1), count)
    places = np.empty((size, rows), dtype=np.intp)
    batch = np.empty((size, *values.shape), dtype=values.dtype)
    for start in range(0, count, size):
        held = min(size, count - start)
        np.add(windows[start : start + held], offsets, out=places[:held])
        # No place is out of range; the mode only spares NumPy a buffered copy.
        yield twice.take(places[:held], axis=0, out=batch[:held], mode="wrap")


def in_proportion(weights: NDArray[np.float64], offset: float) -> Indices:
    """As many places as weights, each repeated in proportion to its own (systematic sampling)."""
    ends = np.floor(weights.cumsum() * (len(weights) / weights.sum()) + offset).astype(np.intp)
    return np.repeat(np.arange(len(weights)), np.diff(ends, prepend=0))


def _sort_by_group(codes: Indices) -> tuple[Indices, Indices, Indices]:
    """Members in order of their group, and each group's first place and size."""
    sizes = np.bincount(codes)
    return np.argsort(codes, kind="stable"), sizes.cumsum() - sizes, sizes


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
