"""Making a model's rows give known answers: calibration (Deville and Särndal 1992) by thinning.

Each row is kept with a chance that is logistic in its features, which gives them the wanted means
in expectation. A few rows are then swapped for spare ones, which takes out the sampling error.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from synthgate.analyses.design import Design, Question
from synthgate.codec.stored import Array
from synthgate.data.binning import Binning
from synthgate.data.types import Floats, Mask, Types
from synthgate.expressions.evaluation import any_of
from synthgate.privacy.weights import weights_of
from synthgate.spec.sections import ColumnName

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Round numbers, not tuned.
_DRAWS_PER_ROW = (2, 6, 20)
"""The next is tried if the one before leaves a firm target this many standard errors off."""
_MISSED, _MOST_ITERATIONS = 0.5, 150
FIRM = 0.0005
"""The slack of a target that is to be met."""
_FEWEST_TO_BALANCE, _FEWEST_SPARE, _MOST_SPARE = 200, 2_000, 10_000
_PASSES, _CANDIDATES, _SWAPS, _BALANCED = 40, 96, 24, 0.3
_LARGEST_FEATURE = 1e6


@dataclass(frozen=True)
class Scores:
    """An analysis's scores at the real table's parameters, in some of its groups."""

    question: Question
    groups: tuple[int, ...]
    parameters: Array[Floats]
    whitenings: Array[Floats]

    def entries(self, frame: pl.DataFrame, types: Types) -> Iterator[tuple[Any, Floats]]:
        """For each group, its rows' places and their features."""
        design = Design(self.question, types)
        rows, counts, _ = design.rows(frame)
        places = list(design.places(frame, counts))
        for group, at, white in zip(self.groups, self.parameters, self.whitenings, strict=True):
            with np.errstate(all="ignore"):
                scores = design.estimator.scores(rows.take(places[group]), at) @ white.T
            yield places[group], np.nan_to_num(scores).clip(-_LARGEST_FEATURE, _LARGEST_FEATURE)


@dataclass(frozen=True)
class Features:
    scores: tuple[Scores, ...]
    cells: dict[ColumnName, Binning]
    """Each cell has a flag and, if there are weights, a weighted one after all the others."""
    weights: ColumnName | None = None

    def usable(self, frame: pl.DataFrame, types: Types) -> Mask:
        """False for a row that would stop an analysis, as a 0 does under a logarithm."""
        odd = (Design(each.question, types).rows(frame)[2] for each in self.scores)
        return ~any_of(odd, frame.height)

    def of(self, frame: pl.DataFrame, types: Types) -> "csr_array":
        """[row, feature]"""
        from scipy.sparse import csr_array, hstack

        blocks, height = [], frame.height
        for places, values in (e for each in self.scores for e in each.entries(frame, types)):
            size = values.shape[1]
            at = np.repeat(places, size), np.tile(np.arange(size), len(places))
            blocks.append(csr_array((values.ravel(), at), shape=(height, size)))
        starts = np.cumsum([0, *(each.size for each in self.cells.values())])
        codes = np.column_stack([each.codes(frame[name]) for name, each in self.cells.items()])
        at = (codes + starts[:-1]).ravel(), np.arange(height + 1) * len(self.cells)
        for values in (
            np.ones(height),
            *([weights_of(frame, self.weights)] if self.weights else ()),
        ):
            flags = (np.repeat(values, len(self.cells)), *at)
            blocks.append(csr_array(flags, shape=(height, starts[-1])))
        return hstack(blocks, format="csr")


@dataclass(frozen=True)
class Pooling:
    """Rows whose survey weight is above `start` get the common `weight`."""

    column: ColumnName
    start: float
    weight: float

    def of(self, weights: Floats) -> Floats:
        return np.where(weights > self.start, self.weight, weights)

    def applied(self, frame: pl.DataFrame, types: Types) -> pl.DataFrame:
        """A null or negative weight, which only noise can have made, becomes 0."""
        weights = self.of(weights_of(frame, self.column))
        return frame.with_columns(types[self.column].from_numbers(weights, self.column))


@dataclass(frozen=True)
class Targets:
    """For each feature."""

    means: Floats
    """NaN where it is to stay as it is."""
    slack: Floats
    """A target with slack s is approached by 1/(1 + s) of the way."""
    precision: Floats
    """How nearly a table is to have the mean, in its standard errors."""

    @classmethod
    def joined(cls, parts: Iterable["Targets"]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True)))


@dataclass(frozen=True, kw_only=True)
class Thinning:
    """Which rows of a matrix of features to keep."""

    slopes: Array[Floats]
    offset: float
    means: Array[Floats]
    """Of the features among the rows that are kept."""
    scales: Array[Floats]
    """By how much a mean of one row may be off."""
    balances: bool = True

    @staticmethod
    def of(values: "csr_array", targets: Targets, rows: float) -> "Thinning":
        """`values` are those of a model's rows, and `rows` is the size of the real table."""
        means, spreads = _moments(values, np.ones(values.shape[0]))
        wanted = np.where(np.isnan(targets.means), means, targets.means)
        for draws in _DRAWS_PER_ROW:
            slopes, offset = _tilt(values, wanted, spreads, targets.slack, 1 / draws)
            chances = _logistic(values @ slopes + offset)
            missed = np.abs(_moments(values, chances)[0] - wanted) / spreads * np.sqrt(rows)
            is_soft = np.mean(chances * (1 - chances)) > 0.7 * (1 - 1 / draws) / draws
            if is_soft and not (missed[targets.slack <= FIRM] > _MISSED).any():
                break
        means, spreads = _moments(values, chances)
        return Thinning(
            slopes=slopes, offset=offset, means=means, scales=spreads * targets.precision
        )

    def coins(self, values: "csr_array", rng: np.random.Generator) -> Mask:
        return rng.random(values.shape[0]) < _logistic(values @ self.slopes + self.offset)

    def spare_for(self, rows: int) -> int:
        is_worthwhile = self.balances and rows >= _FEWEST_TO_BALANCE
        return min(max(rows // 4, _FEWEST_SPARE), _MOST_SPARE) * is_worthwhile

    def swapped(self, values: "csr_array", rows: int) -> np.ndarray:
        """The places of that many rows: the first, but for swaps that bring the means nearer."""
        scales = self.scales * np.sqrt(rows)
        values = values.multiply(1 / scales).tocsr()
        squares, order = values.multiply(values).sum(axis=1), np.arange(values.shape[0])
        centre = self.means / scales
        # Half of each row's squared distance from the centre, but for a constant.
        sizes = squares / 2 - values @ centre
        error = values[:rows].sum(axis=0) - rows * centre
        for _ in range(_PASSES):
            if np.abs(error).max() < _BALANCED:
                break
            pulls = values @ error
            out = np.argsort((sizes - pulls)[order[:rows]])[:_CANDIDATES]
            spare = rows + np.argsort((sizes + pulls)[order[rows:]])[:_CANDIDATES]
            leaving, coming = values[order[out]].toarray(), values[order[spare]].toarray()
            if not (swaps := _swaps(leaving, coming, error)):
                break
            for i, j in swaps:
                order[[out[i], spare[j]]] = order[[spare[j], out[i]]]
                error += coming[j] - leaving[i]
        return order[:rows]


@dataclass(frozen=True, kw_only=True)
class Calibration(Thinning):
    features: Features
    pooling: Pooling | None = None
    """To be applied to rows before anything else."""

    @classmethod
    def fit(
        cls, features: Features, targets: Targets, pilot: pl.DataFrame, types: Types, rows: float
    ) -> Self:
        """`pilot` holds rows of the model, and `rows` is the size of the real table."""
        values = features.of(pilot.filter(features.usable(pilot, types)), types)
        return cls(features=features, **vars(Thinning.of(values, targets, rows)))

    def thin(self, frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> Mask:
        """The rows to keep."""
        return self.coins(self.features.of(frame, types), rng) & self.features.usable(frame, types)

    def balanced(self, frame: pl.DataFrame, types: Types, rows: int) -> np.ndarray:
        return self.swapped(self.features.of(frame, types), rows)


def _swaps(leaving: Floats, coming: Floats, error: Floats) -> list[tuple[int, int]]:
    """Pairs of rows whose exchange shortens the error most, one after another."""
    lengths = (leaving**2).sum(axis=1)[:, None] + (coming**2).sum(axis=1) - 2 * leaving @ coming.T
    swaps = []
    for _ in range(_SWAPS):
        changes = lengths + 2 * (coming @ error - (leaving @ error)[:, None])
        i, j = divmod(int(changes.argmin()), len(coming))
        if changes[i, j] > -1e-9:
            break
        swaps.append((i, j))
        error = error + coming[j] - leaving[i]
        lengths[i], lengths[:, j] = np.inf, np.inf
    return swaps


def _tilt(
    values: "csr_array", wanted: Floats, spreads: Floats, slack: Floats, kept: float
) -> tuple[Floats, float]:
    """The slopes and offset that keep that share of the rows. The problem is convex."""
    from scipy.optimize import minimize

    units, transposed = 1 / np.sqrt(1 + slack), values.T.tocsr()

    def parts(point: Floats) -> tuple[Floats, float]:
        slopes = point[1:] * units / spreads
        return slopes, float(point[0] - slopes @ wanted)

    def loss(point: Floats) -> tuple[float, Floats]:
        (slopes, offset), own = parts(point), point[1:] * units
        links = values @ slopes + offset
        chances = _logistic(links) / kept / len(links)
        value = np.logaddexp(0, links).mean() / kept - point[0] + slack @ own**2 / 2
        gaps = (transposed @ chances - chances.sum() * wanted) / spreads + slack * own
        return value, np.r_[chances.sum() - 1, gaps * units]

    start = np.r_[np.log(kept / (1 - kept)), np.zeros(len(wanted))]
    options = {"maxiter": _MOST_ITERATIONS, "gtol": 3e-4}
    return parts(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)


def _moments(values: "csr_array", weights: Floats) -> tuple[Floats, Floats]:
    """Each feature's mean and spread. One that never varies is given a spread of 1."""
    shares = weights / weights.sum()
    means, squares = shares @ values, shares @ values.multiply(values)
    variances = squares - means**2
    return means, np.sqrt(np.where(variances > 1e-9 * squares, variances, np.maximum(squares, 1)))


def _logistic(links: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-links.clip(-40, 40))))
