"""A table as partitions, which need not fit in memory together, and where it came from."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Literal, TypeVar

import numpy as np
import polars as pl

from synthgate.data.types import ColumnType, Floats, Types
from synthgate.data.variables import Variable
from synthgate.progress import tracked
from synthgate.spec.sections import ColumnName
from synthgate.threads import run_locally

S = TypeVar("S")
_Keyed = tuple[pl.DataFrame, Floats]
Partition = Callable[[], pl.DataFrame]
Runner = Callable[[Sequence[Callable[[], Any]]], Iterator[Any]]
"""Runs tasks, and yields their results in order."""

# Round numbers that bound memory, not tuned.
PARTITION_CELLS = 2_500_000
CACHE_BYTES = 256 << 20


@dataclass(frozen=True)
class Origin:
    """The form of a table. As it is stored, it holds nothing of the rows that is not public."""

    kind: Literal["file", "pandas", "polars", "lazy", "arrow", "numpy", "records"] = "polars"
    extension: str = ".parquet"
    """Of the file that output goes to by default. `synthgate.io.registry` knows its format."""
    separator: str | None = None
    """Between the cells of a delimited file."""
    labels: dict[ColumnName, int | float] = field(default_factory=dict)
    """The pandas labels that were numbers, by column name."""
    dtypes: dict[ColumnName, str] = field(default_factory=dict)
    """The names of pandas, NumPy or Arrow types, by column name."""
    is_vector: bool = False
    """Whether it was a Series or a 1-D array."""
    variables: dict[ColumnName, Variable] = field(default_factory=dict)
    """What a statistics package said of each column."""

    def publishing(self, types: Types, *levels: Mapping[str, Iterable[object]]) -> "Origin":
        """With the labels of the values that are public: codes, booleans and these `levels`."""
        variables = {}
        for name in filter(types.__contains__, self.variables):
            column, variable = types[name], self.variables[name]
            known = (x for each in levels if variable.confidential for x in each.get(name, ()))
            own = {f"{x:.15g}" if isinstance(x, float) else str(x) for x in known}
            truth = (column.spelling.truth or "").split("/")
            variables[name] = variable.publishing([*column.codes, *truth, *own])
        return replace(self, variables=variables)


@dataclass(frozen=True)
class Source:
    """Rows that are read through mergeable summaries, wherever they are.

    Loading a partition twice gives the same rows in the same order. Partitions may be loaded at
    once, on threads or on a cluster, so functions passed in must not share mutable state.
    """

    types: Mapping[str, ColumnType | None]
    """Each column's stored type, in order; None where the cells are text of an unknown type."""
    partitions: tuple[Partition, ...]
    origin: Origin = field(default_factory=Origin)
    run: Runner = run_locally
    cached_bytes: int = 0
    """The size of the cache that these partitions read from."""
    places: tuple[int, ...] = ()
    """In a file with a header, the rows above it and above each of the first records."""

    @classmethod
    def of(cls, frame: pl.DataFrame, types: Mapping[str, ColumnType | None]) -> "Source":
        rows = partition_rows(frame.width)
        starts = range(0, max(1, frame.height), rows)
        return cls(types, tuple(InMemoryPartition(frame.slice(start, rows)) for start in starts))

    @property
    def names(self) -> list[str]:
        return list(self.types)

    @property
    def is_held(self) -> bool:
        return all(isinstance(each, InMemoryPartition) for each in self.partitions)

    def select(self, names: Iterable[str]) -> "Source":
        types = {name: self.types[name] for name in names}
        return replace(self.map_rows(operator.itemgetter(list(types))), types=types)

    def map(self, transform: Callable[[pl.DataFrame, int], pl.DataFrame]) -> "Source":
        """Apply `transform(frame, partition number)` to each partition when it is loaded."""
        return replace(self, partitions=self._tasks(transform))

    def map_rows(self, transform: Callable[[pl.DataFrame], pl.DataFrame]) -> "Source":
        """`map` for a transform that makes one row of each row, from that row alone.

        Rows that are only counted, or that a coin leaves out, are then never transformed.
        """
        loaders = tuple(by_row(transform, load) for load in self.partitions)
        return replace(self, partitions=loaders)

    def thinned(self, rate: float, seed: int) -> "Source":
        """About that share of the rows, each kept by a coin of its own."""
        if rate >= 1:
            return self
        loaders = (_thinned(rate, seed, load, n) for n, load in enumerate(self.partitions))
        return replace(self, partitions=tuple(loaders))

    def count(self) -> int:
        return replace(self, partitions=tuple(map(_untransformed, self.partitions))).summarise(len)

    def _tasks(self, work: Callable[[pl.DataFrame, int], S]) -> tuple[Callable[[], S], ...]:
        return tuple(partial(_apply, work, load, n) for n, load in enumerate(self.partitions))

    def frames(self) -> Iterator[pl.DataFrame]:
        return self.run(self.partitions)

    def summarise(
        self, summary: Callable[[pl.DataFrame], S], merge: Callable[[S, S], S] = operator.add
    ) -> S:
        """Merge the partitions' summaries, in order."""
        parts = self.run(self._tasks(lambda frame, _: summary(frame)))
        return reduce(merge, tracked(parts, "Reading rows", len(self.partitions)))

    def cached(self, allowances: int = 1) -> "Source":
        """The same rows, kept in memory between passes if they are few enough.

        The result does not refer to the cache it was made from, which is freed with its own
        Source. While the two coexist they share one allowance.
        """
        if self.is_held or self.run is not run_locally:
            return self
        frames, size = [], 0
        for frame in tracked(self.frames(), "Reading rows", len(self.partitions)):
            frames.append(frame)
            size += _size(frame)
            expected = max(size, size / len(frames) * len(self.partitions))
            if self.cached_bytes + expected > allowances * CACHE_BYTES:
                return self
        return replace(self, partitions=tuple(map(InMemoryPartition, frames)), cached_bytes=size)

    def collect(self) -> pl.DataFrame:
        return pl.concat(self.frames())

    def sample(self, rows: int, rng: np.random.Generator) -> pl.DataFrame:
        """At most `rows` rows, drawn uniformly without replacement, in their original order."""
        return self.sample_and_count(rows, rng)[0]

    def sample_and_count(self, rows: int, rng: np.random.Generator) -> tuple[pl.DataFrame, int]:
        """`sample` and the number of all rows, in one pass.

        Every row draws a random key and the lowest keys win, so samples of partitions merge.
        """
        seed = int(rng.integers(2**63))

        def sample_partition(frame: pl.DataFrame, number: int) -> tuple[_Keyed, int]:
            keys = np.random.default_rng([seed, number]).random(len(frame))
            return _lowest_keys(frame, keys, rows), len(frame)

        results = self.run(self._tasks(sample_partition))
        held: list[_Keyed] = []
        count, bar = 0, 1.0
        for (frame, keys), height in results:
            count += height
            held.append((frame.filter(keys <= bar), keys[keys <= bar]))
            if sum(len(keys) for _, keys in held) > 1.2 * rows:
                held = [_lowest_keys(*_joined(held), rows)]
                bar = held[0][1].max(initial=0)
        return _lowest_keys(*_joined(held), rows)[0].rechunk(), count


def partition_rows(columns: int) -> int:
    return PARTITION_CELLS // max(columns, 5)


def _joined(parts: Sequence[_Keyed]) -> _Keyed:
    frames, keys = zip(*parts, strict=True)
    return pl.concat(frames), np.concatenate(keys)


def _lowest_keys(frame: pl.DataFrame, keys: Floats, rows: int) -> _Keyed:
    if len(keys) <= rows:
        return frame, keys
    kept = np.sort(np.argpartition(keys, rows)[:rows])
    return frame[kept], keys[kept]


@dataclass(frozen=True, eq=False, repr=False)
class InMemoryPartition:
    frame: pl.DataFrame

    def __call__(self) -> pl.DataFrame:
        return self.frame.clone()


def carries_rows(task: object) -> bool:
    """Whether a task holds its partition's rows, and not just the way to load them."""
    if isinstance(task, partial):
        return any(map(carries_rows, task.args))
    return isinstance(task, InMemoryPartition | pl.DataFrame) or hasattr(task, "carries_rows")


def _size(frame: pl.DataFrame) -> int:
    """Polars' estimate leaves out the 16 bytes with which each string is found."""
    return int(frame.estimated_size()) + 16 * frame.height * frame.dtypes.count(pl.String())


def _apply(work: Callable[[pl.DataFrame, int], S], load: Partition, number: int) -> S:
    return work(load(), number)


def by_row(transform: Callable[[pl.DataFrame], pl.DataFrame], load: Partition) -> Partition:
    """One partition of `Source.map_rows`."""
    return partial(_by_row, transform, load)


def _by_row(transform: Callable[[pl.DataFrame], pl.DataFrame], load: Partition) -> pl.DataFrame:
    return transform(load())


def _untransformed(load: Partition) -> Partition:
    while isinstance(load, partial) and load.func is _by_row:
        load = load.args[1]
    return load


def _thinned(rate: float, seed: int, load: Partition, number: int) -> Partition:
    if isinstance(load, partial) and load.func is _by_row:
        transform, inner = load.args
        return by_row(transform, _thinned(rate, seed, inner, number))
    return partial(_apply, partial(_by_coins, rate, seed), load, number)


def _by_coins(rate: float, seed: int, frame: pl.DataFrame, number: int) -> pl.DataFrame:
    return frame.filter(np.random.default_rng([seed, number]).random(frame.height) < rate)
