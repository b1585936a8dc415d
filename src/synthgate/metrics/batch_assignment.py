"""Which batch each row goes to: at random, by its cluster, or by its stretch of time."""

import math

import numpy as np
import polars as pl

from synthgate.data.types import Floats
from synthgate.metrics.batches import BATCHES, Batch, BatchedRows

# A stretch must be long for its neighbours to be independent of it, yet a variance needs several.
_BLOCKS_PER_STRETCH = 2
_FEWEST_STRETCHES = 8
PROBED_COLUMNS = 32
"""Dependence between rows is judged from this many columns at most."""


def at_random(rows: int, rng: np.random.Generator) -> Batch:
    """Batches for independent rows. Few rows are dealt evenly; many even out by chance."""
    if rows > BATCHES**2:
        return rng.integers(BATCHES, size=rows, dtype=np.uint8)
    return rng.permutation(BATCHES).astype(np.uint8)[rng.permutation(rows) % BATCHES]


def by_cluster(labels: pl.Series, seed: int, rng: np.random.Generator) -> Batch:
    """A label has one batch in every partition and in both tables. Rows with none stand alone."""
    text = labels.cast(pl.String)
    batch = (text.hash(seed).to_numpy() % BATCHES).astype(np.uint8)
    batch[text.is_null().to_numpy()] = at_random(text.null_count(), rng)
    return batch


def stretches_for(rows: int, block_length: int) -> int:
    return min(max(rows // (_BLOCKS_PER_STRETCH * block_length), _FEWEST_STRETCHES), BATCHES)


def time_cuts(times: Floats, stretches: int) -> Floats:
    """Times that cut the rows into stretches of equal size."""
    ordered = np.sort(times)
    return ordered[np.arange(1, stretches) * len(ordered) // stretches]


def by_time(times: Floats, cuts: Floats) -> Batch:
    return np.searchsorted(cuts, times, side="right").astype(np.uint8)


def dependent_size(real: BatchedRows, syn: BatchedRows) -> float:
    """The smaller side's effective size, over the largest design effect among the columns.

    That is the variance of the difference of the two means, over what independent rows would give.
    """
    effect = 1.0
    for x, y in zip(real.values.T[:PROBED_COLUMNS], syn.values.T, strict=False):
        deviations = real.mass.deviations(real.totals(x)) - syn.mass.deviations(syn.totals(y))
        independent = x.var() / real.mass.rows + y.var() / syn.mass.rows
        ratio = deviations @ deviations / independent
        effect = max(effect, ratio) if math.isfinite(ratio) else effect
    return float(min(real.mass.rows, syn.mass.rows) / effect)


def described(clustered: bool, block_length: int) -> str:
    if clustered:
        return "clusters"
    return f"blocks of {block_length} rows in time" if block_length > 1 else "independent rows"
