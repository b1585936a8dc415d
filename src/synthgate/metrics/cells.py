"""Statistics whose sums are the rows in each cell of a column, or of a pair of columns."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations, combinations_with_replacement, product
from typing import Any, Self

import numpy as np
import polars as pl

from synthgate.codec.contingency import count_each
from synthgate.data.binning import POOLED, Binning, Bins, Levels
from synthgate.data.target import Target
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.definition import Statistic
from synthgate.metrics.reference import Reference

PAIR_GROUPS = 8
_COLUMNS_PER_BLOCK = 32
"""The sums of all batches for 32 × 32 pairs take 50 MB."""


class ColumnCells(Statistic):
    def __init__(self, name: str, binning: Binning, reference: Reference) -> None:
        self.targets, self.features = [Target((name,))], binning.size
        self.name, self.binning, self.type = name, binning, reference.type(name)

    def sums(self, frame: pl.DataFrame, rows: BatchedRows) -> BatchSums:
        return BatchSums.of_cells(self.binning.codes(frame[self.name]), self.features, rows)

    def details(self, target: int, real: BatchSums, syn: BatchSums) -> dict[str, Any]:
        p, q = real.means[0, 0], syn.means[0, 0]
        used, labels = np.flatnonzero(p + q), self.binning.labels(self.type)
        cuts = {"cuts": list(self.binning.cuts)} if isinstance(self.binning, Bins) else {}
        shares = {"real": p[used].tolist(), "synthetic": q[used].tolist()}
        return {"cells": [labels[cell] for cell in used]} | shares | cuts


class PairCells(Statistic):
    """The pairs within a block of columns, or between two blocks."""

    def __init__(self, left: Sequence[str], right: Sequence[str] | None, groups: int) -> None:
        self._names = [*left, *(right or ())]
        ours, theirs = range(1, len(left) + 1), range(len(left) + 1, len(self._names) + 1)
        pairs = product(ours, theirs) if right else combinations(ours, 2)
        self._scopes = [(0, *pair) for pair in pairs]
        """The batch is variable 0."""
        self.side = groups + 2
        """Cells along each side of a pair's grid: the groups, null, and one to spare."""
        self.features = self.side**2
        self.targets = [
            Target((self._names[a - 1], self._names[b - 1])) for _, a, b in self._scopes
        ]
        self.labels: Mapping[str, list[str]] = {}

    @classmethod
    def all_of(
        cls,
        reference: Reference,
        groups: int = PAIR_GROUPS,
        *,
        pooled_apart: bool = False,
        between: Sequence[tuple[Sequence[str], Sequence[str]]] | None = None,
    ) -> list[Self]:
        """Of all pairs, or of those `between` some blocks of columns.

        With `pooled_apart`, the pooled level goes to the spare cell.
        """
        names, size = reference.frame.columns, _COLUMNS_PER_BLOCK
        binnings = {name: reference.binning(name, groups, groups - 1) for name in names}
        encode = partial(_encoded, binnings, groups + 1 if pooled_apart else None)
        labels = {name: cells.labels(reference.type(name)) for name, cells in binnings.items()}
        blocks = [names[start : start + size] for start in range(0, len(names), size)]
        found = [
            cls(left, None if left is right else right, groups)
            for left, right in between or combinations_with_replacement(blocks, 2)
        ]
        for each in found:
            each.encode, each.labels = encode, labels
        return [each for each in found if each.targets]

    def sums(self, frame: pl.DataFrame, rows: BatchedRows) -> BatchSums:
        codes = np.array([rows.batch, *(frame[name].to_numpy() for name in self._names)])
        sizes = [rows.batches, *[self.side] * len(self._names)]
        sums, _ = count_each(codes, self._scopes, sizes, rows.weights)
        return BatchSums(sums.reshape(-1, rows.batches, self.features), rows.mass)

    def details(self, target: int, real: BatchSums, syn: BatchSums) -> dict[str, Any]:
        return {"columns": list(self.targets[target].columns)}


def _encoded(
    binnings: Mapping[str, Binning], pooled_cell: int | None, frame: pl.DataFrame
) -> pl.DataFrame:
    columns = []
    for name, binning in binnings.items():
        codes = binning.codes(frame[name]).astype(np.uint8)
        if pooled_cell and isinstance(binning, Levels):
            codes[frame[name].cast(pl.String).eq_missing(POOLED).to_numpy()] = pooled_cell
        columns.append(pl.Series(name, codes))
    return frame.with_columns(columns)
