"""Weights, clusters and blocks in time, written once for every metric.

Rows are dealt into a few independent batches: at random, by cluster, or as stretches of time. A
metric then needs only its scores' weighted total in each batch. The totals merge across partitions,
their scatter gives the standard error however rows depend on each other inside a batch, and half of
the batches are half of the data.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from synthgate.data.types import Floats

BATCHES = 64
FEWEST_BATCHES = 4

Batch = NDArray[np.uint8]


def totals(batch: Batch, scores: Floats | None, weights: Floats | None) -> Floats:
    """The weighted sum of the scores in each batch. None stands for ones."""
    if scores is not None and weights is not None:
        scores = scores * weights
    return np.bincount(batch, weights if scores is None else scores, BATCHES).astype(np.float64)


@dataclass(frozen=True)
class Mass:
    """How one side's weight is spread over the batches."""

    batches: Floats
    squares: float
    """Σw² over rows."""
    most_n_eff: float = math.inf
    """What dependence between rows leaves of the sample size."""

    @classmethod
    def of(cls, batch: Batch, weights: Floats | None, most_n_eff: float = math.inf) -> "Mass":
        squares = len(batch) if weights is None else weights @ weights
        return cls(totals(batch, None, weights), float(squares), most_n_eff)

    def __add__(self, other: "Mass") -> "Mass":
        return Mass(self.batches + other.batches, self.squares + other.squares, self.most_n_eff)

    @cached_property
    def total(self) -> float:
        return float(self.batches.sum())

    @property
    def rows(self) -> float:
        """S402-10: the number of unweighted rows that these are worth."""
        return self.total**2 / self.squares if self.squares else 0.0

    @property
    def n_eff(self) -> float:
        return min(self.rows, self.most_n_eff)

    @property
    def effective_batches(self) -> float:
        return self.total**2 / float(self.batches @ self.batches) if self.total else 0.0

    @cached_property
    def splits(self) -> Floats:
        """Indicators [3, batch] of all the batches, of the first half and of the second."""
        occupied = np.cumsum(self.batches > 0)
        first = 2 * occupied <= occupied[-1]
        return np.array([np.ones(BATCHES), first, ~first])

    def means(self, sums: Floats) -> Floats:
        """From sums [..., batch], the mean [..., 3] over all rows and over each half."""
        means: Floats = sums @ self.splits.T / (self.splits @ self.batches)
        return means

    def deviations(self, sums: Floats) -> Floats:
        """Each batch's pull on the mean, whose squares add up to its variance (S40E-9).

        This is the jackknife's form, which allows for a heavy batch drawing the mean toward itself.
        """
        shares = self.batches / self.total
        centred = sums - sums.sum(axis=-1, keepdims=True) * shares
        scale = np.sqrt(1 - 1 / np.count_nonzero(shares)) / self.total
        deviations: Floats = centred * (scale / (1 - shares))
        return deviations


@dataclass(frozen=True)
class BatchSums:
    """Features of rows, summed in each batch: a summary that merges by addition."""

    sums: Floats
    """[item, batch, feature], where an item is a column or a pair of columns."""
    mass: Mass

    @classmethod
    def of_cells(
        cls, codes: NDArray[np.integer | np.bool_], size: int, rows: "BatchedRows"
    ) -> "BatchSums":
        cells = codes if rows.batches == 1 else rows.batch.astype(np.intp) * size + codes
        sums = np.bincount(cells, rows.weights, rows.batches * size).astype(np.float64)
        return cls(sums.reshape(1, rows.batches, size), rows.mass)

    def __add__(self, other: "BatchSums") -> "BatchSums":
        return BatchSums(self.sums + other.sums, self.mass + other.mass)

    @cached_property
    def means(self) -> Floats:
        """Mean features [item, 3, feature] over all rows and over each half."""
        splits = self.mass.splits
        means: Floats = splits @ self.sums / (splits @ self.mass.batches)[:, None]
        return means


@dataclass(frozen=True)
class BatchedRows:
    """One side's rows in memory, each with its batch and its weight."""

    values: Floats
    batch: Batch
    weights: Floats | None = None
    most_n_eff: float = math.inf
    batches: int = BATCHES

    @classmethod
    def together(cls, rows: int, weights: Floats | None = None) -> "BatchedRows":
        """So many rows in one batch, for sums whose scatter is not wanted."""
        return cls(np.empty(rows), np.zeros(rows, np.uint8), weights, batches=1)

    def by_batch(self) -> Iterator[NDArray[np.intp]]:
        """The places of each batch's rows."""
        order = np.argsort(self.batch, kind="stable")
        return iter(np.split(order, np.searchsorted(self.batch[order], range(1, self.batches))))

    def __len__(self) -> int:
        return len(self.batch)

    @cached_property
    def mass(self) -> Mass:
        return Mass.of(self.batch, self.weights, self.most_n_eff)

    @property
    def shares(self) -> Floats:
        return (np.ones(len(self)) if self.weights is None else self.weights) / self.mass.total

    def totals(self, scores: Floats) -> Floats:
        return totals(self.batch, scores, self.weights)

    def holding(self, values: Floats) -> "BatchedRows":
        """The same rows, described by other values."""
        return replace(self, values=values)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> "BatchedRows":
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, values=self.values[rows], batch=self.batch[rows], weights=weights)

    def at_most(self, rows: int, rng: np.random.Generator) -> "BatchedRows":
        if len(self) <= rows:
            return self
        return self.take(np.sort(rng.choice(len(self), rows, replace=False)))

    def in_order(self) -> "BatchedRows":
        return self.take(np.argsort(self.values))

    def halves(self) -> tuple["BatchedRows", "BatchedRows"]:
        first = self.mass.splits[1].astype(bool)[self.batch]
        return self.take(first), self.take(~first)
