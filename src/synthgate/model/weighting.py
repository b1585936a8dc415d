"""The survey weights of a model: pooling the heaviest, and each column's weighted shares.

A private model has seen few heavy rows, and those through noise, yet they carry much of the weight.
So they get one common weight, and the shares that result are measured on the real rows.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from synthgate.data.binning import Binning, Bins
from synthgate.data.types import Floats
from synthgate.privacy.curator import Curator
from synthgate.privacy.weights import NoisyWeights, weights_of
from synthgate.reweighting.calibration import Pooling, Targets

_SLACK = 0.02
"""Of a cell's weight. A declared analysis has less, and so wins where they disagree."""
_SMALL, _SMALL_SLACK = 0.02, 0.5
"""The noise is large beside such a share, so it gives way more."""
_FEWEST_CONTRASTS, _SIGMAS_PER_CONTRAST = 2, 80
"""An ordered column has one more for each time that the weighted rows are this many σ."""
_RARE = 0.004
"""A contrast that varies less, like the flag of a level this rare, is left to the model."""
_LONGEST = 1.1
"""Of a row's contrasts together, in their root mean square."""
_TAILS = 0.7 ** np.arange(6, 24)
"""The shares of the rows that may be pooled."""
_TRUST, _SLIGHT_ERROR, _GAIN = 0.5, 0.02, 0.8
"""The share of a model's tie between weight and a column that is taken to be real; an error, in
standard deviations, that is not worth lessening; and how far pooling must lessen it."""
_STEPS = 1_000


@dataclass(frozen=True)
class _Contrasts:
    """For each column, a few functions of its cell that are orthonormal under the weighted rows.

    Those of an ordered column are smooth in its rank, so their noise does not grow with its bins.
    """

    cells: Mapping[str, Binning]
    values: list[Floats]
    """[cell, contrast]"""

    @classmethod
    def of(
        cls, cells: Mapping[str, Binning], pilot: pl.DataFrame, weights: Floats, most: int
    ) -> Self:
        values = []
        for binning, shares in zip(
            cells.values(), _by_cell(cells, pilot, weights / weights.sum()), strict=True
        ):
            flags = np.eye(binning.size)
            if isinstance(binning, Bins):
                ranks = (shares[1:].cumsum() - shares[1:] / 2) / (shares[1:].sum() or 1)
                waves = np.cos(np.pi * np.outer(ranks, np.arange(min(most + 1, binning.size))))
                own = flags[:, 1:] @ waves
            else:
                own = flags[:, np.argsort(-shares, kind="stable")[: 3 * most]]
            own = own - shares @ own
            variances, axes = np.linalg.eigh(own.T @ (own * shares[:, None]))
            values.append(own @ axes[:, variances > _RARE] / variances[variances > _RARE] ** 0.5)
        return cls(cells, values)

    @property
    def size(self) -> int:
        return sum(each.shape[1] for each in self.values)

    @property
    def bound(self) -> float:
        return _LONGEST * math.sqrt(self.size)

    def sums(self, frame: pl.DataFrame, weights: Floats) -> Floats:
        found = zip(_by_cell(self.cells, frame, weights), self.values, strict=True)
        return np.concatenate([counts @ values for counts, values in found])

    def bounded_sums(self, pooling: Pooling, frame: pl.DataFrame) -> Floats:
        """With weights in units of the common one, and no row's part longer than `bound`."""
        squares = np.zeros(frame.height)
        for (name, binning), values in zip(self.cells.items(), self.values, strict=True):
            squares += (values**2).sum(axis=1)[binning.codes(frame[name])]
        weights = pooling.of(weights_of(frame, pooling.column)) / pooling.weight
        return self.sums(frame, np.minimum(weights, self.bound / np.sqrt(squares.clip(1e-9))))


def pooling_for(
    pilot: pl.DataFrame, cells: Mapping[str, Binning], real: NoisyWeights, noise: float
) -> Pooling:
    """The one with the least error in a weighted mean, given this `noise` on a count.

    Pooling moves a mean as far as weight and value are tied among the pooled rows, and lowers the
    noise in measuring it. Where that gains little, the weights stay as they are.
    """
    weights = weights_of(pilot, real.column)
    contrasts = _Contrasts.of(cells, pilot, weights, _FEWEST_CONTRASTS)

    def error(pooling: Pooling) -> float:
        shifts = contrasts.sums(pilot, pooling.of(weights) / weights.sum())
        sigma = noise * contrasts.bound * pooling.weight / real.total
        worst = sigma * math.sqrt(2 * math.log(contrasts.size + 1))
        return math.hypot(_TRUST * np.abs(shifts).max(initial=0), max(worst, _SLIGHT_ERROR))

    kept = Pooling(real.column, float(weights.max()), float(weights.max()))
    starts = np.unique(np.quantile(weights, 1 - _TAILS, method="lower")).tolist()
    others = [
        Pooling(real.column, start, float(weights[weights > start].mean()))
        for start in starts
        if start < kept.start
    ]
    best = min([kept, *others], key=error)
    return best if error(best) < _GAIN * error(kept) else kept


def exact_shares(cells: Mapping[str, Binning], real: Curator, column: str, rows: float) -> Targets:
    """The weight in each cell, for each of so many rows."""
    means = real.open().summarise(partial(_cell_weights, cells, column)) / rows
    return Targets(means, np.full(len(means), _SLACK), np.ones(len(means)))


def noisy_shares(
    cells: Mapping[str, Binning],
    real: Curator,
    pilot: pl.DataFrame,
    pooling: Pooling,
    total: float,
    rows: float,
) -> Targets:
    """The same, from the pilot's shares and a noisy measurement of how the real ones differ.

    The pilot's weights are pooled, and the real ones add up to `total`. It spends what is left.
    """
    weights, mass = weights_of(pilot, pooling.column), total / pooling.weight
    most = max(_FEWEST_CONTRASTS, int(mass / real.sigma(_SIGMAS_PER_CONTRAST, real.rho_left)))
    contrasts = _Contrasts.of(cells, pilot, weights, most)
    gaps = np.zeros(contrasts.size)
    if contrasts.size:
        noisy = real.measure(
            real.tabulate(partial(contrasts.bounded_sums, pooling)),
            lambda sums: np.floor(_STEPS * sums).astype(np.int64),
            # Rounding moves each sum by less than 1, and one more covers floating-point error.
            sensitivity=math.ceil(_STEPS * contrasts.bound + math.sqrt(contrasts.size)) + 1,
            rho=real.rho_left,
            purpose="weights: each column's shares",
        )
        own = contrasts.bounded_sums(pooling, pilot) * pooling.weight / weights.sum()
        gaps, variance = noisy.values / _STEPS / mass - own, (noisy.sigma / _STEPS / mass) ** 2
        # James and Stein's shrinkage, by the share of the gaps that is noise.
        gaps *= max(1 - variance / np.mean(gaps**2), 0)
    ends = np.cumsum([each.shape[1] for each in contrasts.values])[:-1]
    moved = [
        counts * (1 + values @ gap).clip(0)
        for counts, values, gap in zip(
            _by_cell(cells, pilot, weights), contrasts.values, np.split(gaps, ends), strict=True
        )
    ]
    shares = np.concatenate([each / each.sum() for each in moved])
    slack = np.where(shares < _SMALL, _SMALL_SLACK, _SLACK)
    return Targets(shares * total / rows, slack, np.ones(len(shares)))


def _by_cell(
    cells: Mapping[str, Binning], frame: pl.DataFrame, weights: Floats
) -> Iterator[Floats]:
    for name, binning in cells.items():
        yield np.bincount(binning.codes(frame[name]), weights, binning.size).astype(np.float64)


def _cell_weights(cells: Mapping[str, Binning], column: str, frame: pl.DataFrame) -> Floats:
    return np.concatenate(list(_by_cell(cells, frame, weights_of(frame, column))))
