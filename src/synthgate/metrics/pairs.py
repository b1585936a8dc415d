"""Tallies of every pair of a table's columns, on a coarse grid, in bounded memory."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations, combinations_with_replacement, product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.binning import POOLED, Binning, Levels
from synthgate.data.pair_counts import pair_counts
from synthgate.metrics.batches import BATCHES, BatchedRows, BatchSums
from synthgate.metrics.sides import BATCH, WEIGHT, Tables

GROUPS = 8
SIZE = GROUPS + 2
"""Cells along each side of a pair's grid: the groups, null, and one to spare."""
_COLUMNS_PER_PASS = 32

Pair = tuple[str, str]


def pair_name(pair: Pair) -> str:
    return " × ".join(pair)


def coarse_binnings(tables: Tables) -> dict[str, Binning]:
    return {name: tables.binning(name, GROUPS, GROUPS - 1) for name in tables.types}


def pair_tallies(
    tables: Tables, binnings: Mapping[str, Binning], *, pooled_apart: bool = False
) -> Iterator[tuple[list[Pair], BatchSums, BatchSums]]:
    """Pairs with their real and synthetic tallies, a few hundred at a time.

    With `pooled_apart`, the pooled level of the synthetic table goes to a cell with no real row.
    """
    real = tables.real.mapped(partial(_encoded, binnings, False)).cached()
    syn = tables.syn.mapped(partial(_encoded, binnings, pooled_apart)).cached()
    names = list(binnings)
    blocks = [names[i : i + _COLUMNS_PER_PASS] for i in range(0, len(names), _COLUMNS_PER_PASS)]
    for left, right in combinations_with_replacement(blocks, 2):
        pairs = list(combinations(left, 2) if left is right else product(left, right))
        if pairs:
            tallier = partial(_tallies, left, None if left is right else right)
            yield pairs, real.tallies(tallier)[0], syn.tallies(tallier)[0]


def _encoded(
    binnings: Mapping[str, Binning], pooled_apart: bool, frame: pl.DataFrame
) -> pl.DataFrame:
    columns = [frame[name] for name in (BATCH, WEIGHT) if name in frame.columns]
    for name, binning in binnings.items():
        values = frame[name]
        codes = binning.codes(values).astype(np.uint8)
        if pooled_apart and isinstance(binning, Levels):
            codes[values.cast(pl.String).eq_missing(POOLED).to_numpy()] = SIZE - 1
        columns.append(pl.Series(name, codes))
    return pl.DataFrame(columns)


def _tallies(
    left: Sequence[str], right: Sequence[str] | None, frame: pl.DataFrame, rows: BatchedRows
) -> list[BatchSums]:
    def codes(names: Sequence[str]) -> NDArray[np.uint8]:
        return np.array([frame[name].to_numpy() for name in names]).take(order, axis=1)

    order = np.argsort(rows.batch, kind="stable")
    ends = np.searchsorted(rows.batch[order], np.arange(BATCHES + 1))
    first, second = codes(left), codes(right) if right else None
    weights = None if rows.weights is None else rows.weights[order]
    counts = [
        pair_counts(
            first[:, batch],
            SIZE,
            None if weights is None else weights[batch],
            None if second is None else second[:, batch],
        ).reshape(-1, SIZE**2)
        for batch in map(slice, ends[:-1], ends[1:])
    ]
    return [BatchSums(np.stack(counts, axis=1), rows.mass)]
