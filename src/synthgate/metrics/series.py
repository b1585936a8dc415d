"""How unlike the rows of one series are, a given number of steps apart.

A feature gives each row a score, and two rows differ by d = min((a − b)², 1), or by 0 if either has
no score. The mean of d at a lag is a variogram. One less its ratio to the mean over all pairs is a
correlation: Cohen's κ for a category, and for a number that of its normal scores, if the reach is
long.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.binning import Binning, Levels, binning_of
from synthgate.data.event_time import EventAxis, Micros
from synthgate.data.types import Floats
from synthgate.spec.sections import ColumnName

_BINS = 128
SHORT_REACH = math.sqrt(5)
"""The standard deviations beyond which two numbers differ no more. A longer reach needs more noise.
This one reads correlations of 0.9, 0.5 and −0.6 as about 0.88, 0.42 and −0.3."""
_MOST_ROWS, _STRETCHES = 250_000, 16
"""Of a longer series, about so many rows are read, in so many stretches."""


@dataclass(frozen=True)
class Feature:
    column: ColumnName
    binning: Binning
    scores: list[float | None]
    """Of each cell."""

    @cached_property
    def _scores(self) -> Floats:
        return np.array(self.scores, np.float64)

    def of(self, codes: NDArray[np.integer]) -> Floats:
        return self._scores[codes]

    def spread(self, codes: NDArray[np.integer]) -> float:
        """Σ d over all pairs of n rows, over n. One more row adds between −1 and 2."""
        counts = np.bincount(codes, minlength=self.binning.size).astype(np.float64)
        pairs = counts @ differences(self._scores[:, None], self._scores) @ counts
        return float(pairs / max(len(codes), 1))


def differences(first: Floats, second: Floats) -> Floats:
    return np.nan_to_num(np.minimum((first - second) ** 2, 1))


def features_of(rows: pl.DataFrame, reach: float) -> list[Feature]:
    """Of public rows: each column's values if they vary, and whether it is null if some are."""
    found = []
    for values in rows:
        binning = binning_of(values, _BINS)
        counts = np.bincount(binning.codes(values), minlength=binning.size)[1:]
        if np.count_nonzero(counts) > 1:
            is_text = isinstance(binning, Levels)
            scores = np.arange(counts.size) if is_text else _normal(counts) / reach
            found.append(Feature(values.name, binning, [None, *map(float, scores)]))
        if 0 < counts.sum() < len(values):
            found.append(Feature(values.name, binning, [0.0, *[1.0] * counts.size]))
    return found


def _normal(counts: NDArray[np.integer]) -> Floats:
    ranks = (counts.cumsum() - counts / 2 + 0.5) / (counts.sum() + 1)
    scores = np.array([NormalDist().inv_cdf(each) for each in ranks])
    return np.asarray(scores / math.sqrt(np.cov(scores, aweights=counts, ddof=0)))


def tick_numbers(times: Micros, first: int, step: int) -> Micros:
    return (times - first + step // 2) // step


def codes_of(features: Sequence[Feature], frame: pl.DataFrame) -> NDArray[np.uint8]:
    """[feature, row]"""
    return np.array([each.binning.codes(frame[each.column]) for each in features], np.uint8)


@dataclass(frozen=True)
class Series:
    """Rows at whole-numbered places, in order, no two at the same."""

    features: Sequence[Feature]
    places: Micros
    codes: NDArray[np.uint8]

    def spreads(self) -> Floats:
        return np.array(list(map(Feature.spread, self.features, self.codes)))

    def sums(self, lags: Sequence[int]) -> tuple[Floats, Floats]:
        """Σ d by [feature, lag], and the pairs at each lag."""
        scores = np.array(list(map(Feature.of, self.features, self.codes)))
        sums, pairs = [], []
        for lag in lags:
            later = np.searchsorted(self.places, self.places + lag).clip(max=self.places.size - 1)
            first = np.flatnonzero(self.places[later] == self.places + lag)
            sums.append(differences(scores[:, first], scores[:, later[first]]).sum(axis=1))
            pairs.append(first.size)
        return np.array(sums).T, np.array(pairs, np.float64)


@dataclass(frozen=True)
class TimedRows:
    """A summary that adds up over partitions."""

    features: Sequence[Feature]
    parts: tuple[tuple[Micros, NDArray[np.uint8]], ...]

    def __add__(self, other: "TimedRows") -> "TimedRows":
        return TimedRows(self.features, self.parts + other.parts)

    def __len__(self) -> int:
        return sum(len(times) for times, _ in self.parts)

    def series(self, first: int = 0, step: int | None = None) -> Series:
        """At the ticks of a step, or else one after another.

        Rows that share a time or a tick have no order, and are left out. So one more row puts one
        into the series or takes one out, and never moves another past a third.
        """
        times = np.concatenate([times for times, _ in self.parts])
        times = times if step is None else tick_numbers(times, first, step)
        places, rows, counts = np.unique(times, return_index=True, return_counts=True)
        codes = np.hstack([codes for _, codes in self.parts])[:, rows[counts == 1]]
        places = np.arange(codes.shape[1]) if step is None else places[counts == 1]
        return Series(self.features, places, codes)


@dataclass(frozen=True)
class SeriesReader:
    """Which rows to read, and how. It is made from public rows."""

    axis: EventAxis
    features: Sequence[Feature]
    edges: Micros
    every: int
    """One stretch between the edges is read in so many."""

    @classmethod
    def of(
        cls,
        axis: EventAxis,
        times: pl.Series,
        others: pl.DataFrame,
        rows: float,
        reach: float = SHORT_REACH,
    ) -> Self:
        every = math.ceil(rows / _MOST_ROWS)
        instants = np.sort(axis.micros(times.drop_nulls()))
        edges = instants[:: max(instants.size // (_STRETCHES * every), 1)]
        return cls(axis, features_of(others, reach), edges, every)

    def __call__(self, frame: pl.DataFrame) -> TimedRows:
        values = frame[self.axis.column]
        times = self.axis.micros(values)
        is_read = np.searchsorted(self.edges, times) % self.every == 0
        is_read &= values.is_not_null().to_numpy()
        codes = codes_of(self.features, frame)[:, is_read]
        return TimedRows(self.features, ((times[is_read], codes),))
