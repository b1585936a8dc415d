"""A bounded sample of the private rows, sealed, and the counts that mechanisms take of it.

Every count here is a histogram of a function of one row, so a row adds 1 to one of its cells.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.codec.contingency import Scope, count_each
from synthgate.codec.table import Codec
from synthgate.data.dataset import UNIT
from synthgate.data.types import Floats, without_infinities
from synthgate.privacy.curator import Curator, Frequent, Sealed, Transform, sample_size

_MAX_TABLES = 25_000
"""The most marginals that are cached: a round number, not tuned."""

Counts = NDArray[np.int64]


class SampleRows:
    """What is sealed. Only functions that a curator's mechanism calls ever see one."""

    def __init__(self, frame: pl.DataFrame, units: pl.Series | None = None) -> None:
        self.frame, self.units = frame, units
        self._codec: Codec | None = None
        self._sizes: list[int] = []
        self._codes: Codes = np.empty((0, 0), np.int32)
        self._tables: dict[Scope, Counts] = {}
        self._latest: tuple[object, Floats] = None, np.empty(0)

    def __add__(self, other: "SampleRows") -> "SampleRows":
        units = [each.units for each in (self, other) if each.units is not None]
        frame = pl.concat([self.frame, other.frame], rechunk=False)
        return SampleRows(frame, pl.concat(units) if units else None)

    def table(self, codec: Codec, scope: Scope) -> Counts:
        """The rows in each cell of a marginal."""
        return self.tables(codec, [scope])[0]

    def tables(self, codec: Codec, scopes: Sequence[Scope]) -> list[Counts]:
        if codec is not self._codec:
            self._codec, self._codes, self._tables = codec, codec.encode(self.frame), {}
            self._sizes = codec.sizes
        new = [scope for scope in scopes if scope not in self._tables]
        counts, starts = count_each(self._codes, new, self._sizes)
        whole = counts.astype(np.int64)
        counted = {
            scope: whole[start:end].reshape([self._sizes[variable] for variable in scope])
            for scope, start, end in zip(new, starts, starts[1:], strict=False)
        }
        if len(self._tables) < _MAX_TABLES:
            self._tables |= counted
        return [counted[scope] if scope in counted else self._tables[scope] for scope in scopes]

    def cached_scores(self, key: object, compute: Callable[[], Floats]) -> Floats:
        """Exact scores, kept under the seal so that several selections can share them."""
        if self._latest[0] is not key:
            self._latest = key, compute()
        return self._latest[1]


@dataclass(frozen=True)
class SealedSample:
    curator: Curator
    sealed: Sealed[SampleRows]
    rows: float
    """About how many rows it holds, from the noisy count of all."""

    @classmethod
    def take(cls, curator: Curator, rows: float) -> "SealedSample":
        columns = list(curator.table.columns)
        sealed = curator.sample(columns, rows, partial(_finite_rows, columns), operator.add)
        return cls(curator, sealed, sample_size(rows, len(columns)))

    def mapped(self, transform: Transform) -> "SealedSample":
        """The sample with rows changed or dropped, each by its own values alone."""
        return replace(self, sealed=self.sealed.map(lambda rows: SampleRows(transform(rows.frame))))

    def rho_for(self, sigma: float, most: float) -> float:
        """The ρ at which a count has noise `sigma`, or `most` if that is less."""
        return min((self.curator.sigma(1, 1.0) / max(sigma, 1)) ** 2, most)

    def frequent(
        self, keys: Callable[[pl.DataFrame], pl.Series], rho: float, delta: float, purpose: str
    ) -> Frequent:
        """The common keys, of which each row gives at most one."""
        # Noise is slow to draw. Taking a little off each count spares it for hopeless keys.
        less = int(min(self.curator.sigma(1, rho) / 2, self.rows / 10_000))

        def counted(rows: SampleRows) -> pl.DataFrame:
            counts = keys(rows.frame).alias("key").value_counts()
            return counts.with_columns(pl.col("count").cast(pl.Int64).sub(less).clip(0))

        found = self.curator.frequent(self.sealed, counted, rho=rho, delta=delta, purpose=purpose)
        return Frequent({key: count + less for key, count in found.counts.items()}, found.sigma)

    def shared(
        self, keys: Callable[[pl.DataFrame], pl.Series], rho: float, delta: float, purpose: str
    ) -> Frequent:
        """The keys, other than null, that many units have, whether in one row each or in all.

        A unit with k keys adds max_rows/√k to each: the L2 norm that its rows may have (Gopi and
        others 2020). So the counts are of rows only if each unit has all its rows in one key.
        """

        def counted(rows: SampleRows) -> pl.DataFrame:
            pairs = pl.DataFrame({"key": keys(rows.frame), UNIT: rows.units}).drop_nulls().unique()
            weight = (self.curator.max_rows / pl.len().over(UNIT).sqrt()).floor().cast(pl.Int64)
            return pairs.with_columns(count=weight).group_by("key").agg(pl.sum("count"))

        return self.curator.frequent(self.sealed, counted, rho=rho, delta=delta, purpose=purpose)

    def histograms(
        self, counters: Sequence[Callable[[pl.DataFrame], Counts]], rho: float, purpose: str
    ) -> tuple[Floats, float]:
        """Several histograms end to end, at `rho` each, and the σ of their noise."""
        noisy = self.curator.measure(
            self.sealed,
            lambda rows: np.concatenate([counter(rows.frame) for counter in counters]),
            sensitivity=math.sqrt(len(counters)),
            rho=rho * len(counters),
            purpose=purpose,
        )
        return noisy.values, noisy.sigma


def _finite_rows(columns: list[str], frame: pl.DataFrame) -> SampleRows:
    finite = pl.DataFrame({name: without_infinities(frame[name]) for name in columns})
    return SampleRows(finite, frame.get_column(UNIT, default=None))
