"""A table as partitions, which need not fit in memory together."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np
import polars as pl

from synthgate.tables.origin import Origin
from synthgate.tables.types import ColumnType

S = TypeVar("S")
Partition = Callable[[], pl.DataFrame]
Transform = Callable[[pl.DataFrame, int], pl.DataFrame]


@dataclass(frozen=True)
class Source:
    """Rows that are read through mergeable summaries, wherever they are.

    Loading a partition twice gives the same rows in the same order.
    """

    types: Mapping[str, ColumnType | None]
    """Each column's stored type, in order; None where the cells are text of an unknown type."""
    partitions: tuple[Partition, ...]
    origin: Origin = field(default_factory=Origin)

    @classmethod
    def of(cls, frame: pl.DataFrame, types: Mapping[str, ColumnType | None]) -> "Source":
        return cls(types, (frame.clone,))

    @property
    def names(self) -> list[str]:
        return list(self.types)

    def select(self, names: Iterable[str]) -> "Source":
        types = {name: self.types[name] for name in names}
        return replace(self.map(lambda frame, _: frame[list(types)]), types=types)

    def map(self, transform: Transform) -> "Source":
        """Apply `transform(frame, partition number)` to each partition when it is loaded."""
        return replace(
            self,
            partitions=tuple(
                partial(_transformed, load, transform, number)
                for number, load in enumerate(self.partitions)
            ),
        )

    def summarise(
        self, summary: Callable[[pl.DataFrame], S], merge: Callable[[S, S], S] = operator.add
    ) -> S:
        """Merge the partitions' summaries, in order."""
        return reduce(merge, (summary(load()) for load in self.partitions))

    def cached(self) -> "Source":
        """The same rows, kept in memory between passes if they are few enough."""
        frames = [load() for load in self.partitions]
        return replace(self, partitions=tuple(frame.clone for frame in frames))

    def collect(self) -> pl.DataFrame:
        return pl.concat([load() for load in self.partitions])

    def sample(self, rows: int, rng: np.random.Generator) -> pl.DataFrame:
        """At most `rows` rows, drawn uniformly without replacement, in their original order."""
        frame = self.collect()
        if frame.height <= rows:
            return frame
        return frame[np.sort(rng.choice(frame.height, rows, replace=False))]


def _transformed(load: Partition, transform: Transform, number: int) -> pl.DataFrame:
    return transform(load(), number)
