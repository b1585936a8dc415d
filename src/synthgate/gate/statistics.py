"""The private gate's statistics: m times a distance from m real rows to a frozen synthetic table.

Every bin, scale and bandwidth comes from the synthetic table, which is public. A statistic's
`tally` adds up over rows, so it can be computed a partition at a time.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.binning import Binning, Levels, binning_of, commonest_levels
from synthgate.data.magnitudes import mean_and_spread, sentinels_of
from synthgate.data.pair_counts import pair_counts
from synthgate.data.types import Floats, is_ordered, to_numbers
from synthgate.gate.scopes import MMD_BANDWIDTH_SCALE
from synthgate.metrics.embedding import Embedding
from synthgate.metrics.kernels import median_distance


class Statistic(ABC):
    parts: list[str]
    """The columns or pairs, of which the worst is published."""
    sensitivity: float = 1.0
    """The most that one row added or removed moves any part's score."""
    largest: float = 1.0
    rounding: float = 0.0
    """The most that the tally's grid moves the distance."""
    is_biased: bool = True
    """Whether sampling alone pushes the distance up."""
    details: dict[str, Any]

    @abstractmethod
    def tally(self, frame: pl.DataFrame) -> Floats: ...

    @abstractmethod
    def scores(self, tally: Floats) -> Floats:
        """m times each part's distance."""

    def distance(self, frame: pl.DataFrame) -> float:
        """The worst part's distance, for rows that may be read without noise."""
        return float(self.scores(self.tally(frame)).max()) / max(frame.height, 1)

    def variance(self, distance: float) -> float:
        """A bound on the variance of one row's share in the distance: that of a 0/1 value."""
        return 0.25


class _TotalVariation(Statistic):
    """½·Σ|count − m·share|. A row moves it by ½·(1 − its share + the other shares) ≤ 1."""

    def __init__(self, reference: pl.DataFrame, bins: int, levels: int) -> None:
        self._binnings = {each.name: binning_of(each, bins, levels) for each in reference}
        self._size = max(binning.size for binning in self._binnings.values())
        self._shares = self.tally(reference) / reference.height
        self.details = {"bins": bins, "levels": levels, "null": "a level"}

    def scores(self, tally: Floats) -> Floats:
        return np.abs(tally - tally[0].sum() * self._shares).sum(axis=1) / 2

    def _codes(self, frame: pl.DataFrame) -> list[Any]:
        return [binning.codes(frame[name]) for name, binning in self._binnings.items()]


class ColumnTV(_TotalVariation):
    def __init__(self, reference: pl.DataFrame) -> None:
        super().__init__(reference, bins=20, levels=50)
        self.parts = reference.columns

    def tally(self, frame: pl.DataFrame) -> Floats:
        counts = [np.bincount(codes, minlength=self._size) for codes in self._codes(frame)]
        return np.array(counts, dtype=np.float64)


class PairTV(_TotalVariation):
    def __init__(self, reference: pl.DataFrame, groups: int) -> None:
        super().__init__(reference, bins=groups, levels=groups - 1)
        self.parts = [f"{a} × {b}" for a, b in combinations(reference.columns, 2)]

    def tally(self, frame: pl.DataFrame) -> Floats:
        return pair_counts(np.array(self._codes(frame)), self._size).reshape(-1, self._size**2)

    def dependence(self) -> Floats:
        """What each pair of the synthetic table would score with its columns shuffled."""
        joint = self._shares.reshape(-1, self._size, self._size)
        independent = joint.sum(axis=2, keepdims=True) * joint.sum(axis=1, keepdims=True)
        return np.abs(joint - independent).sum(axis=(1, 2)) / 2


@dataclass(frozen=True)
class _Line:
    """A column's values, less any that are `left_out`, in synthetic standard deviations."""

    column: str
    left_out: Floats
    centre: float
    scale: float

    @classmethod
    def all_of(cls, values: pl.Series) -> list["_Line"]:
        """Sentinels would hide the other values in their spread, so those get a line too."""
        numbers, lines = _finite(values), []
        sentinels = sentinels_of(numbers)
        for left_out in (sentinels[:0], sentinels)[: 1 + bool(sentinels.size)]:
            centre, spread = mean_and_spread(numbers[~np.isin(numbers, left_out)])
            # A constant column gets a tiny scale, so that any other real value is clipped to ±5.
            scale = spread or 1e-12 * abs(centre) or math.ulp(0.0)
            lines.append(cls(values.name, left_out, centre, scale))
        return lines

    def scaled(self, frame: pl.DataFrame) -> Floats:
        numbers = to_numbers(frame[self.column])
        numbers = numbers[~(np.isnan(numbers) | np.isin(numbers, self.left_out))]
        with np.errstate(over="ignore"):
            return (numbers - self.centre) / self.scale


class ScaledW1(Statistic):
    """∫|real count below t − filled cells × synthetic CDF| dt, in synthetic standard deviations.

    Both sides are clipped to the synthetic mean ± 5. A row at x moves the integral by at most
    E|x − Y|, which is greatest at an end of the range and is about 5.
    """

    NARROWING_SENSITIVITY = 5.0
    _CLIP, _STEPS = 5.0, 2_000
    _FULL_WEIGHT_CELLS = 3_000
    """A column with fewer filled cells counts in proportion: noise would drown it otherwise."""

    def __init__(self, reference: pl.DataFrame, rows: float) -> None:
        self._lines = [line for values in reference for line in _Line.all_of(values)]
        self.parts = [line.column for line in self._lines]
        counts = self.tally(reference)
        filled = counts.sum(axis=1)
        self._below = counts.cumsum(axis=1)[:, :-1] / filled[:, None]
        least_share = min(1.0, self._FULL_WEIGHT_CELLS / rows)
        self._weights = 1 / np.maximum(filled / reference.height, least_share)
        self._step = 2 * self._CLIP / self._STEPS
        reach = np.maximum(self._below.sum(axis=1), (1 - self._below).sum(axis=1)) * self._step
        self.sensitivity = float((reach * self._weights).max())
        medians = (self._below < 0.5).sum(axis=1, keepdims=True)
        steps = np.abs(np.arange(self._STEPS + 1) - medians)
        self._deviations = np.minimum(steps * self._step, self.NARROWING_SENSITIVITY)
        self._mean_deviations = (counts * self._deviations).sum(axis=1) / filled
        self.largest, self.rounding = 2 * self._CLIP, self._step
        self.details = {"scale": "synthetic standard deviation", "clip": self._CLIP, "cost": "l1"}
        in_part = filled / reference.height * self._weights < 0.5
        self.details["sparse"] = [
            name for name, is_so in zip(self.parts, in_part, strict=True) if is_so
        ]

    @staticmethod
    def applies_to(values: pl.Series) -> bool:
        return is_ordered(values) and _finite(values).size > 0

    def tally(self, frame: pl.DataFrame) -> Floats:
        counts = []
        for line in self._lines:
            scaled = line.scaled(frame) / self._CLIP
            steps = np.rint((scaled.clip(-1, 1) + 1) * (self._STEPS / 2)).astype(np.intp)
            counts.append(np.bincount(steps, minlength=self._STEPS + 1))
        return np.array(counts, dtype=np.float64)

    def scores(self, tally: Floats) -> Floats:
        below = tally.cumsum(axis=1)
        gaps = np.abs(below[:, :-1] - below[:, -1:] * self._below)
        return gaps.sum(axis=1) * self._step * self._weights

    def narrowing(self, tally: Floats) -> Floats:
        """Per column, half the synthetic absolute deviation from the median less the real, summed.

        Above zero, the synthetic standard deviation is too large a scale, and would hide its own
        outliers or a wrong unit. A row moves it by at most `NARROWING_SENSITIVITY`.
        """
        return (tally * (self._mean_deviations[:, None] / 2 - self._deviations)).sum(axis=1)

    def variance(self, distance: float) -> float:
        """A 1-Lipschitz witness varies by at most E[X²] ≤ E[Y²] + 10·W1: x² has slope ≤ 10."""
        return float(self._weights.max()) * min(1 + 2 * self._CLIP * distance, self._CLIP**2)


class Uncovered(Statistic):
    """Rows whose level or bin the synthetic table lacks, or that lie outside its range."""

    is_biased = False

    def __init__(self, reference: pl.DataFrame) -> None:
        self.parts = reference.columns
        self._supports = [_Support(each) for each in reference]
        self.details = {"bins": 20, "levels": "all", "by": "mass"}

    def tally(self, frame: pl.DataFrame) -> Floats:
        pairs = zip(self.parts, self._supports, strict=True)
        return np.array([support.missed(frame[name]) for name, support in pairs], dtype=np.float64)

    def scores(self, tally: Floats) -> Floats:
        return tally


class KernelMMD(Statistic):
    """‖Σ(φ(x) − μ)‖, where μ is the synthetic mean of φ, and ‖φ‖ = 1.

    φ is random Fourier features of the Gaussian kernel (Rahimi and Recht 2007). A row moves the
    norm by at most 1 + ‖μ‖.
    """

    _FREQUENCIES, _CHUNK = 256, 4_096
    _SINGLE_PRECISION = 1.01

    def __init__(self, reference: pl.DataFrame, rng: np.random.Generator) -> None:
        self.parts = ["all columns"]
        self._embedding = Embedding.of(reference)
        vectors = self._embedding.vectors(reference.gather_every(1 + reference.height // 2_000))
        bandwidth = MMD_BANDWIDTH_SCALE * median_distance(vectors, rng)
        frequencies = rng.standard_normal((vectors.shape[1], self._FREQUENCIES)) / bandwidth
        self._frequencies = frequencies.astype(np.float32)
        self._mean = self._mean_features(reference).astype(np.float32)
        self.sensitivity = self._SINGLE_PRECISION * (1 + float(np.linalg.norm(self._mean)))
        self.largest = math.sqrt(2)
        self.details = {"kernel": "gaussian", "bandwidth": bandwidth, "features": len(self._mean)}

    def tally(self, frame: pl.DataFrame) -> Floats:
        """Σ(φ − μ) in the first row, and Σ(φ − μ)(φ − μ)ᵀ below it."""
        tally = np.zeros((1 + len(self._mean), len(self._mean)))
        for chunk in frame.iter_slices(self._CHUNK):
            centred = self._features(chunk) - self._mean
            tally[0] += centred.sum(axis=0, dtype=np.float64)
            tally[1:] += centred.T @ centred
        return tally

    def scores(self, tally: Floats) -> Floats:
        return np.linalg.norm(tally[:1], axis=1)

    def distance(self, frame: pl.DataFrame) -> float:
        """Without the second moments, which are most of a tally's cost."""
        return float(np.linalg.norm(self._mean_features(frame) - self._mean))

    def variance(self, distance: float) -> float:
        return 1.0

    def spread(self, tally: Floats) -> float:
        """m times a bound on any unit witness's variance. A row moves it by `sensitivity`²."""
        return float(np.linalg.eigvalsh(tally[1:])[-1])

    def _mean_features(self, frame: pl.DataFrame) -> Floats:
        chunks = frame.iter_slices(self._CHUNK)
        sums = [self._features(chunk).sum(axis=0, dtype=np.float64) for chunk in chunks]
        return np.sum(sums, axis=0) / frame.height

    def _features(self, frame: pl.DataFrame) -> Any:
        angles = self._embedding.vectors(frame).astype(np.float32, copy=False) @ self._frequencies
        return np.hstack([np.cos(angles), np.sin(angles)]) * np.float32(self._FREQUENCIES**-0.5)


class _Support:
    def __init__(self, values: pl.Series) -> None:
        self._range: Sequence[float] | None = None
        self._binning: Binning
        if is_ordered(values):
            numbers = _finite(values)
            self._range = (numbers.min(initial=math.inf), numbers.max(initial=-math.inf))
            self._binning = binning_of(values)
        else:
            self._binning = Levels(tuple(commonest_levels(values)))
        self._lacks = np.bincount(self._binning.codes(values), minlength=self._binning.size) == 0
        if self._range is None:
            # The pooled level stands in for rare levels, and covers none of them.
            self._lacks[-1] = True

    def missed(self, values: pl.Series) -> int:
        missed = self._lacks[self._binning.codes(values)]
        if self._range is not None:
            numbers = to_numbers(values)
            missed |= (numbers < self._range[0]) | (numbers > self._range[1])
        return int(missed.sum())


def _finite(values: pl.Series) -> Floats:
    numbers = to_numbers(values)
    return numbers[np.isfinite(numbers)]
