"""Skip connections, from a few features of each part's cell to those of the later parts.

They add f_j(cell)ᵀ · A_ji · f_i(cell of i) to the logits of part j, for each earlier part i. At the
maximum of the likelihood, each product of two features then has the mean that it has in the rows.
So one weight keeps a tie that the hidden layer would need hundreds for, and would shrink.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Cells, Codes, NumberCells
from synthgate.codec.numerics import ratio
from synthgate.codec.stored import Array
from synthgate.data.types import Floats, Singles
from synthgate.limits import FEWEST_UNITS

Classes = Mapping[int, Sequence[NDArray[np.intp]]]
"""For some parts, ways to sort their cells into a few classes."""

_MAX_LEVELS, _MAX_FEATURES = 50, 800
"""The commonest levels of a part have a feature each, as far as a wide table can afford."""
_GIVEN_FEATURES = 8
_VARIANCE_FLOOR = 0.03
"""Features are standardised as if they had this much more variance. A rare level then takes steps
of a sound size, and a coincidence between a few rows weighs little against the prior."""

_CHANCE = 2.5
"""A correlation of fewer standard errors than this may be chance. It was chosen by held-out
likelihood, lost ties and membership, on eight tables of 1,600 to 6,300 rows."""
_JUDGED_ROWS = 16_000
_FEW_FEATURES = 3
_RIDGE_ROWS = 20
_MAX_FEATURE = 20
"""Above any that a fit gives: 2 over the root of the floor."""


@dataclass(frozen=True, eq=False)
class Ties:
    features: list[Array[Singles]]
    """For each part, by feature and cell. Each has mean 0 over the rows."""
    weights: Array[Singles]
    """By the later feature and the earlier one, with the features of all parts stacked in order."""

    def __post_init__(self) -> None:
        if not all(f.ndim == 2 and (np.abs(f) < _MAX_FEATURE).all() for f in self.features):
            raise ValueError("a feature is out of range")
        if self.weights.shape != (sum(map(len, self.features)),) * 2:
            raise ValueError("the ties do not match the features")

    @classmethod
    def between(
        cls,
        cells: Sequence[Cells],
        shares: Sequence[Floats],
        rows: int,
        given: Collection[int] = (),
        classes: Classes | None = None,
    ) -> "Ties":
        """Weights of 0, between the features of parts whose cells have these shares of the rows."""
        features = [
            _features(*each, rows, (classes or {}).get(part, ()))
            for part, each in enumerate(zip(cells, shares, strict=True))
        ]
        features = [f[:_GIVEN_FEATURES] if n in given else f for n, f in enumerate(features)]
        while sum(map(len, features)) > _MAX_FEATURES and (most := max(map(len, features))) > 1:
            features = [each[: most - 1] for each in features]
        return cls(features, np.zeros((sum(map(len, features)),) * 2, np.float32))

    @cached_property
    def spans(self) -> list[slice]:
        return spans_of([len(each) for each in self.features])

    @cached_property
    def is_used(self) -> NDArray[np.bool_]:
        _, parts, _ = self._flat
        return parts[:, None] > parts

    @cached_property
    def _flat(self) -> tuple[Singles, NDArray[np.intp], NDArray[np.intp]]:
        """All the features' values, and for each feature its part and where its values start."""
        counts, sizes = np.transpose([each.shape for each in self.features])
        parts = np.repeat(np.arange(counts.size), counts)
        starts = sizes[parts].cumsum() - sizes[parts]
        return np.concatenate([each.ravel() for each in self.features]), parts, starts[:, None]

    def inputs(self, codes: Codes) -> Singles:
        """By feature and row."""
        values, parts, starts = self._flat
        return values.take(codes[parts] + starts)

    def replicates(
        self,
        codes: Codes,
        chances: Sequence[Singles],
        rows: float,
        count: int,
        rng: np.random.Generator,
    ) -> list["Ties"]:
        """Draws from the Laplace approximation, given drawn rows and their chances by part.

        A part's Fisher information is taken as that of its outputs times that of its inputs.
        """
        noise = rng.standard_normal((count, *self.weights.shape), np.float32) * self.is_used
        inputs = self.inputs(codes).astype(np.float64)
        # Being triangular, one factor whitens the inputs of every part.
        noise = noise @ _inverse_root(inputs @ inputs.T / codes.shape[1], rows)
        for span, features, each in zip(self.spans, self.features, chances, strict=True):
            means = features @ each.astype(np.float64)
            squares = features * each.sum(axis=1, dtype=np.float64) @ features.T
            information = (squares - means @ means.T) / codes.shape[1]
            noise[:, span] = _inverse_root(information, rows).T @ noise[:, span]
        return [replace(self, weights=self.weights + each / rows**0.5) for each in noise]


@dataclass(frozen=True)
class TiePrior:
    """Holds a weight near 0 only if its two features may be unrelated, so no clear tie is shrunk.

    Fitting the rest too would copy the sample's chance correlations, which tell who was in it.
    Its density is (1 + rows·weight²)^-pull, whose heavy tails still yield to a conditional tie.
    """

    pulls: Singles
    """For each weight, the most that the prior moves it, in standard errors."""
    rows: float
    """How many independent rows the table is worth."""

    @classmethod
    def of(cls, ties: Ties, codes: Codes, rows: float, rng: np.random.Generator) -> "TiePrior":
        inputs = ties.inputs(codes[:, rng.permutation(codes.shape[1])[:_JUDGED_ROWS]])
        judged = inputs.shape[1]
        scores = np.abs(inputs @ inputs.T) * (min(rows, judged) ** 0.5 / judged)
        # A slope needs a number's rank and its value, so a part's few features are judged as one.
        for span in ties.spans:
            if 1 < span.stop - span.start <= _FEW_FEATURES:
                scores[span] = scores[span].max(axis=0)
                scores[:, span] = scores[:, span].max(axis=1, keepdims=True)
        return cls(1 / (1 + (scores / _CHANCE) ** 6), rows)

    def gradient(self, weights: Singles, batch: int) -> Singles:
        """The share of its negative logarithm's gradient that falls to so many rows."""
        return (2 * batch) * self.pulls * weights / (1 + self.rows * weights * weights)


def spans_of(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]


def _inverse_root(covariance: Floats, rows: float) -> Singles:
    """The inverse of its Cholesky factor. A ridge bounds the directions that few rows vary in."""
    ridge = np.eye(len(covariance)) * max(_RIDGE_ROWS / rows, 1e-3)
    return np.linalg.inv(np.linalg.cholesky(covariance + ridge)).astype(np.float32)


def _features(
    cells: Cells, shares: Floats, rows: int, classes: Sequence[NDArray[np.intp]]
) -> Singles:
    """A number's rank, its value and whether it is null; or marks of the commonest levels.

    Mask of the cells' classes come last.
    """
    if isinstance(cells, NumberCells) and cells.filled > 2:
        lines, marked = _lines(cells, shares[: cells.filled]), np.arange(cells.filled, cells.size)
    else:
        # Of two cells, the rarer says all.
        wanted = slice(1, 2) if cells.size <= 2 else slice(_MAX_LEVELS)
        lines, marked = np.empty((0, cells.filled)), (-shares).argsort(kind="stable")[wanted]
    marks = marked[:, None] == np.arange(cells.size)
    marks = np.vstack([marks, *(np.unique(each)[:, None] == each for each in classes)])
    marks = marks[np.rint(marks @ shares * rows) >= FEWEST_UNITS]
    marks = marks - (marks @ shares)[:, None]
    features = np.vstack([np.pad(lines, ((0, 0), (0, cells.size - cells.filled))), marks])
    features /= np.sqrt(features**2 @ shares + _VARIANCE_FLOOR)[:, None]
    return features.astype(np.float32)


def _lines(cells: NumberCells, shares: Floats) -> Floats:
    """The rank of each cell, and what its mean value adds to that. Each is within about ±1."""
    shares = shares / shares.sum()
    middles = cells.lows / 2 + cells.highs / 2
    middles /= np.abs(middles).max()
    values = ratio(np.bincount(cells.cell, cells.mass * middles).astype(float), cells.totals)
    lines = np.array([shares.cumsum() - shares / 2, values])
    lines -= (lines @ shares)[:, None]
    rank, value = ratio(lines, np.abs(lines).max(axis=1, keepdims=True))
    return np.array([rank, value - rank * ((rank * value) @ shares / (rank**2 @ shares))])
