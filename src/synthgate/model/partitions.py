"""A synthetic table as partitions that threads or a cluster's workers can draw on their own."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.source import Source, partition_rows
from synthgate.sampling.conditions import Shares
from synthgate.sampling.recipe import Recipe
from synthgate.sampling.sampler import Sampler, Shard


def rows_per_partition(recipe: Recipe) -> int:
    """A multiple of 1,000, so that each partition can meet round shares exactly."""
    return partition_rows(len(recipe.types)) // 1_000 * 1_000


def independent_partitions(
    recipe: Recipe, sizes: list[int], seed: int, where: str | None, shares: Shares | None
) -> Source:
    """Each partition is seeded by its number, so it is the same wherever it is drawn."""
    draw = partial(_partition, recipe, sum(sizes), where, shares)
    partitions = (partial(draw, Shard(n, len(sizes), seed), rows) for n, rows in enumerate(sizes))
    return Source(recipe.types, tuple(partitions))


def successive_partitions(recipe: Recipe, batches: Iterator[pl.DataFrame], count: int) -> Source:
    """Partitions that depend on the earlier ones. They can be read once, here and in order."""
    return Source(recipe.types, (partial(next, batches),) * count, run=_one_by_one)


def _partition(
    recipe: Recipe, total: int, where: str | None, shares: Shares | None, shard: Shard, rows: int
) -> pl.DataFrame:
    rng = np.random.default_rng([shard.seed, 1 + shard.number])
    return Sampler(recipe, rng, total, where, shares, shard=shard).take(rows).frame


def _one_by_one(tasks: Sequence[Callable[[], Any]]) -> Iterator[Any]:
    return (task() for task in tasks)
