"""Numbers that take only a few values, between which any other would be an impossible row."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import NumberCells
from synthgate.data.types import Floats
from synthgate.discovery.cells.noisy.sample import Counts, SealedSample
from synthgate.discovery.cells.noisy.variables import Variable
from synthgate.privacy.curator import Frequent

PEAK_SENSITIVITY = 2
"""A row raises its own value's term by at most 1, and lowers its two neighbours' by as much."""
_FEWEST_VALUES = 3
_MOST_LIKELY, _LARGEST = 12_000, 10**14
_FALSE_VALUE = 0.01
"""The chance that noise alone makes one of a column's likely values stand out."""
_FARTHEST, _MOST_MOVED = 1.0, 0.03
"""In standard deviations: how far a row may move to a known value, and all rows on average."""


def rows_in_peaks(variable: Variable, known: list[float], least: int, frame: pl.DataFrame) -> int:
    """Σ max(0, a value's rows - its fuller neighbour's - `least`), over the values not known."""
    positions, null = variable.positions(variable.part.values(frame))
    points, counts = np.unique(positions[~null], return_counts=True)
    beside = np.zeros_like(counts)
    for shift in (1, 2) if variable.grid else ():
        # Neighbours are two steps away, so that twins such as 9.92 and 9.93 both count.
        is_near = points[shift:] - points[:-shift] == 2
        beside[shift:] = np.maximum(beside[shift:], counts[:-shift] * is_near)
        beside[:-shift] = np.maximum(beside[:-shift], counts[shift:] * is_near)
    peaks = (counts - beside - least).clip(0)
    return int(peaks[~np.isin(points, variable.array(known))].sum())


def are_apart(values: Floats, step: float) -> bool:
    """Whether several values mostly have others between them, which a smooth column would fill."""
    return values.size >= _FEWEST_VALUES and bool(np.median(np.diff(np.sort(values))) > 1.5 * step)


def likely_values(variable: Variable, known: Sequence[float]) -> Floats | None:
    """Positions around the known ones and nearly as round, unless there are too many to count."""
    if not variable.grid or len(known) < _FEWEST_VALUES or np.abs(known).max() > _LARGEST:
        return None
    values = np.array(known, np.int64)
    common, span = int(np.gcd.reduce(values)), int(np.ptp(values))
    low = max(values.min() - span, variable.limits[0], 0 if values.min() >= 0 else -_LARGEST)
    high = min(values.max() + span, variable.limits[1])
    for step in (common // math.gcd(common, finer) for finer in (100, 10, 1)):
        if (high - low) / step < _MOST_LIKELY:
            return np.arange(math.ceil(low / step), high // step + 1.0) * step
    return None


def frequent_among(
    sample: SealedSample, variable: Variable, values: Floats, rho: float
) -> Frequent:
    """Those that stand out from the noise. Listed values need no δ, and so a third fewer rows."""

    def count(frame: pl.DataFrame) -> Counts:
        positions, null = variable.positions(variable.part.values(frame))
        own = np.sort(positions[~null].astype(float))
        return np.searchsorted(own, values, "right") - np.searchsorted(own, values, "left")

    counts, sigma = sample.histograms([count], rho, f"common values of {variable.part.column}")
    is_found = counts > -NormalDist().inv_cdf(_FALSE_VALUE / len(values)) * sigma + 1
    keys = variable.array(values[is_found].tolist()).tolist()
    return Frequent(dict(zip(keys, counts[is_found].tolist(), strict=True)), sigma)


def nearest_spikes(
    cells: NumberCells, is_loose: NDArray[np.bool_], is_ordinary: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """For each piece, the spike that takes its rows, or itself if that would distort too much."""
    places, spikes = np.arange(is_loose.size), np.flatnonzero(is_ordinary & ~is_loose)
    middles = cells.lows / 2 + cells.highs / 2
    middles /= np.abs(middles[is_ordinary]).max()
    shares = cells.mass[is_ordinary] / cells.mass[is_ordinary].sum()
    spread = np.sqrt(shares @ (middles[is_ordinary] - shares @ middles[is_ordinary]) ** 2)
    nearest = spikes[np.searchsorted(middles[spikes][1:] / 2 + middles[spikes][:-1] / 2, middles)]
    distances = np.where(is_loose, np.abs(middles - middles[nearest]), 0)
    order = np.argsort(distances, kind="stable")
    moved = np.empty(places.size)
    moved[order] = (distances * cells.mass)[order].cumsum() / cells.mass[is_ordinary].sum()
    is_near = (distances <= _FARTHEST * spread) & (moved <= _MOST_MOVED * spread)
    return np.where(is_loose & is_near, nearest, places)
