"""Measuring how alike the rows of a series are to those before them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Self

import numpy as np

from synthgate.data.types import Floats
from synthgate.generators.events.regular import Regular
from synthgate.metrics.series import SHORT_REACH, Feature, Series, SeriesReader
from synthgate.privacy.curator import Curator, Sealed

# A row that is added moves the ranks of all later ones, which costs more at each further lag. It
# moves no tick.
_LAGS_IN_TICKS = (1, 2, 3, 4, 6, 7, 12, 18, 24, 36, 48, 72, 96, 144)
_LAGS_IN_ROWS = (1, 2)
_FIRST_LAG = 0.6
"""Its share of the budget."""
_CLEAR, _WEAKEST = 3.5, 0.05
"""A first lag must differ from 0 by so many standard errors, and by so much."""
_SLIGHT, _LONG_REACH = 0.02, 6
_FEWEST_ALONE = 1 / 3
"""The share of the rows that must have a time of their own."""
_STEPS = 1_000
"""Sums are rounded down to whole steps, so many to a pair."""
_COUNT_WEIGHT = 1 / 3
"""A count of pairs is about three times a sum over them, so it can bear that much more noise."""

Measure = Callable[[Series], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Autocorrelation:
    """Of the features that clearly have some."""

    features: list[Feature]
    in_ticks: bool
    """Whether lags count the ticks of a fixed step, and not rows."""
    correlations: list[list[float]]
    errors: list[list[float]]
    """Both by [feature, lag]. An error is the standard deviation of the privacy noise."""
    spreads: list[float]
    """Each feature's mean difference between independent rows of the generator."""

    def __post_init__(self) -> None:
        """Compiled code trusts these shapes, and they may come from a damaged file."""
        shape = len(self.spreads), len(self.lags)
        if not np.shape(self.correlations) == np.shape(self.errors) == shape:
            raise ValueError("correlations that do not fit their lags")
        if [len(each.scores) == each.binning.size for each in self.features] != [True] * shape[0]:
            raise ValueError("features that do not fit their correlations")

    @property
    def lags(self) -> tuple[int, ...]:
        return _LAGS_IN_TICKS if self.in_ticks else _LAGS_IN_ROWS

    @classmethod
    def fit(
        cls,
        curator: Curator,
        reader: SeriesReader,
        spreads: Floats,
        regular: Regular | None,
        rows: float,
        kept: float,
    ) -> Self | None:
        """Spend the rest of the budget. The curator has `rows`, a random share `kept` of all."""
        lags = _LAGS_IN_TICKS if regular else _LAGS_IN_ROWS
        first, step = (regular.first, regular.step) if regular else (0, None)
        sealed = curator.tabulate(reader).map(lambda timed: timed.series(first, step))
        shape, rho = (len(reader.features), 2), _FIRST_LAG * curator.rho_left
        means, noise, counts = _means(curator, sealed, _with_spreads, shape, 2, rho, "first lag")
        if counts[0] < _FEWEST_ALONE * rows / reader.every:
            return None
        real = np.maximum(means[:, :1], np.maximum(noise[0], 1e-9))
        ratios = means[:, 1:] / real
        doubt = np.hypot(np.hypot(*noise) / real, 1 / math.sqrt(counts[1]))
        is_clear = (np.abs(1 - ratios) > np.maximum(_CLEAR * doubt, _WEAKEST)).ravel()
        if not is_clear.any():
            return None
        features, real = list(compress(reader.features, is_clear)), real[is_clear]
        sealed = sealed.map(
            lambda each: replace(each, features=features, codes=each.codes[is_clear])
        )
        later = partial(Series.sums, lags=lags[1:])
        shape, most = (len(features), len(lags) - 1), 2 if regular else lags[-1] + 1
        more, more_noise, pairs = _means(
            curator, sealed, later, shape, most, curator.rho_left, "later lags"
        )
        ratios = np.c_[ratios[is_clear], more / real]
        errors = np.hypot(np.r_[noise[1], more_noise], ratios * noise[0]) / real
        # A lag that few pairs have, as where the hours close, is left free.
        errors[:, 1:] += pairs < counts[1] / 10
        if not regular:
            # Rows l apart in the whole table are l·kept apart among those that were kept.
            ratios = ratios[:, :1] + np.diff(ratios) * (np.array(lags) * kept - 1)
        correlations = (1 - np.maximum(ratios, errors / 2)).clip(-1)
        return cls(
            features,
            bool(regular),
            correlations.tolist(),
            errors.tolist(),
            spreads[is_clear].tolist(),
        )


def reach_for(curator: Curator, columns: int, rows: float) -> float:
    """The longest at which the noise on a first lag stays slight. A spread is about 2 / reach²."""
    noise = curator.sigma(2 * math.sqrt(2 * columns), _FIRST_LAG * curator.rho_left) / rows
    return max(math.sqrt(2 / max(noise / _SLIGHT, 2 / _LONG_REACH**2)), SHORT_REACH)


def _with_spreads(series: Series) -> tuple[Floats, Floats]:
    sums, pairs = series.sums([1])
    return np.c_[series.spreads(), sums], np.r_[series.places.size, pairs]


def _means(
    curator: Curator,
    sealed: Sealed[Series],
    measure: Measure,
    shape: tuple[int, int],
    most: int,
    rho: float,
    what: str,
) -> tuple[Floats, Floats, Floats]:
    """Sums over their counts, with each column's noise and count. A row moves each by `most`."""

    def in_steps(series: Series) -> np.ndarray:
        sums, counts = measure(series)
        return np.floor(_STEPS * np.vstack([sums, _COUNT_WEIGHT * counts])).astype(np.int64)

    weights = np.r_[np.ones(shape[0]), _COUNT_WEIGHT]
    found = curator.measure(
        sealed,
        in_steps,
        sensitivity=math.sqrt(shape[1]) * math.hypot(*(_STEPS * most * weights + 2)),
        rho=rho,
        purpose=f"series: {what}",
    )
    counts = (found.values[-1] / _STEPS / _COUNT_WEIGHT).clip(1)
    return found.values[:-1] / _STEPS / counts, found.sigma / _STEPS / counts, counts
