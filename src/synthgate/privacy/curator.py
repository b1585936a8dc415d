"""The one object that holds private rows. It answers only through accounted mechanisms."""

import math
import operator
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import NormalDist
from typing import Any, Generic, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from synthgate.column_names import given_name
from synthgate.data.dataset import UNIT, Combine, Dataset, links_in
from synthgate.data.schema import ONLY_TABLE, Schema, Table
from synthgate.data.source import Origin, Source
from synthgate.data.types import ColumnType
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy import noise, units
from synthgate.privacy.events import Mechanism, PrivacyEvent
from synthgate.privacy.units import Coins
from synthgate.spec.sections import PrivacySpec

S = TypeVar("S")
T = TypeVar("T")
Transform = Callable[[pl.DataFrame], pl.DataFrame]

# Shares of a budget that add up to one may exceed it by rounding; the noise has this in hand.
_ROUNDING = 1e-12
# Round numbers, not tuned: a sample of numbers then takes at most 160 MB.
_SAMPLE_ROWS, _SAMPLE_CELLS = 1_000_000, 20_000_000


@dataclass
class Account:
    """What may be spent on one side of the split, and what has been."""

    side: str
    rho: float
    """Infinite without differential privacy: answers are then exact."""
    delta: float = 0.0
    epsilon: float = 0.0
    events: list[PrivacyEvent] = field(default_factory=list)

    def left(self, currency: str) -> float:
        spent = math.fsum(getattr(event, currency) for event in self.events)
        return float(getattr(self, currency) - spent)

    def charge(self, event: PrivacyEvent) -> None:
        for currency in ("rho", "delta", "epsilon"):
            cost, limit = getattr(event, currency), getattr(self, currency)
            if not 0 <= cost <= self.left(currency) + limit * _ROUNDING:
                raise AssertionError(f"{event.purpose} would overspend {currency}")
        self.events.append(event)


class Sealed(Generic[S]):
    """An exact summary of private rows. Only a curator's mechanisms can open it."""

    def __init__(self, summary: S) -> None:
        self._summary = summary

    def map(self, function: Callable[[S], T]) -> "Sealed[T]":
        """Another summary, as closed as this one. It is free, and saves computing it again."""
        return Sealed(_quietly(function, self._summary))

    @staticmethod
    def together(parts: "Sequence[Sealed[T]]") -> "Sealed[list[T]]":
        return Sealed([each._summary for each in parts])


@dataclass(frozen=True)
class Noisy:
    values: NDArray[np.float64]
    sigma: float


@dataclass(frozen=True)
class Frequent:
    counts: dict[object, float]
    """The rows of each key that may be published, commonest first."""
    sigma: float
    rare: pl.DataFrame = field(default_factory=pl.DataFrame, compare=False)
    """`key` and `count` of the other keys, not to be published. With noise it is empty."""


def count_keys(keys: pl.Series, rows: pl.DataFrame) -> pl.DataFrame:
    """What `Curator.frequent` reads: each distinct `key` of the rows, and its `count`.

    Where rows carry UNIT, `units` lists up to FEWEST_UNITS of those that have the key.
    """
    if UNIT not in rows.columns:
        return keys.alias("key").value_counts()
    groups = pl.DataFrame({"key": keys, "units": rows[UNIT]}).group_by("key")
    return groups.agg(count=pl.len(), units=pl.col("units").unique().head(FEWEST_UNITS))


def merge_key_counts(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    if second.is_empty():
        return first
    merged = [pl.col("count").sum()]
    if "units" in first.columns:
        merged.append(pl.col("units").explode().unique().head(FEWEST_UNITS))
    return pl.concat([first, second]).group_by("key").agg(merged)


def sample_size(rows: float, columns: int) -> float:
    """About how many of so many rows `Curator.sample` keeps."""
    return max(min(rows, _SAMPLE_ROWS, _SAMPLE_CELLS / max(columns, 1)), 1.0)


@dataclass(frozen=True, repr=False)
class Curator:
    """Real rows and their account. Without differential privacy it adds no noise.

    Callers state sensitivities to one *row* added or removed; the curator scales them by the rows
    that one unit may have. Functions passed in must treat each row on its own, and may depend only
    on public or already released values.
    """

    _dataset: Dataset
    account: Account = field(default_factory=lambda: Account("training", math.inf))
    max_rows: int = 1
    name: str = ONLY_TABLE
    """The table that it answers about."""
    is_bounded: bool = True
    """If not, a unit may have any number of rows, and no noise can be drawn."""

    @classmethod
    def over(
        cls, dataset: Dataset, coins: Coins, max_rows: int | None, privacy: PrivacySpec
    ) -> Self:
        """One without noise, which keeps `max_rows` rows of each unit in each table, or all."""
        bounded = units.by_unit(dataset, coins, max_rows, privacy)
        name = next(iter(dataset.sources))
        return cls(bounded, max_rows=max_rows or 1, name=name, is_bounded=max_rows is not None)

    def limited(self, max_rows: int) -> Self:
        """One that keeps `max_rows` rows of each unit in this table, each with an equal chance."""
        rows = self._source.map(lambda frame, _: units.limited(frame, max_rows)).cached()
        dataset = Dataset(Schema({self.name: self.table}), {self.name: rows})
        return replace(self, _dataset=dataset, max_rows=max_rows, is_bounded=True)

    def by_unit(self) -> Self:
        """One whose callers bound what a whole unit adds, and state sensitivities to that."""
        return replace(self, max_rows=1, is_bounded=True)

    def derived(self, table: Table, combine: Combine, names: Sequence[str]) -> Self:
        """The same account over a table that is made from these.

        A unit's new rows, of which there may be any number, must follow from its own alone.
        """
        rows = self._dataset.combined(names, partial(_quietly, combine), table)
        dataset = Dataset(Schema({self.name: table}), {self.name: rows})
        return replace(self, _dataset=dataset, max_rows=1, is_bounded=False)

    def reshaped(self, transform: Transform, table: Table | None = None) -> Self:
        """`derived` from this table alone."""
        return self.derived(table or self.table, partial(_of_only, transform), [self.name])

    def cached(self) -> Self:
        return replace(self, _dataset=self._dataset.map(Source.cached))

    def spending(self, account: Account) -> Self:
        """The same rows, with the noise that this account pays for."""
        return replace(self, account=account)

    def reserving(self, rho: float) -> Self:
        """A curator that charges the same list of events, but cannot spend the last `rho`."""
        return self.spending(replace(self.account, rho=self.account.rho - rho))

    def sharing(self, share: float) -> Self:
        """A curator that may spend that share of the ρ and of the δ that are left."""
        rho, delta = self.account.rho, self.account.delta - (1 - share) * self.delta_left
        rho -= (1 - share) * self.rho_left if self.is_private else 0.0
        return self.spending(replace(self.account, rho=rho, delta=delta))

    def split(self, coins: Coins, share: float, fold: int = 0) -> tuple[Self, Self]:
        """Curators of the training and of the held-out units, which may each spend in full."""
        training, holdout = units.split(self.cached()._dataset, coins, share, fold)
        return replace(self, _dataset=training), replace(self, _dataset=holdout)

    def on(self, name: str) -> Self:
        """The same account, answering about another of the tables."""
        return replace(self, name=name)

    @property
    def table(self) -> Table:
        return self._dataset.schema.tables[self.name]

    @property
    def types(self) -> Mapping[str, ColumnType | None]:
        return {name: column.type for name, column in self.table.columns.items()}

    @property
    def _source(self) -> Source:
        return self._dataset.sources[self.name]

    @property
    def origin(self) -> Origin:
        return self._source.origin

    @property
    def is_private(self) -> bool:
        return math.isfinite(self.account.rho)

    @property
    def rho_left(self) -> float:
        return self.account.left("rho")

    @property
    def delta_left(self) -> float:
        return self.account.left("delta")

    def sigma(self, sensitivity: float, rho: float) -> float:
        """The noise that `measure` would add. It reads no row."""
        return noise.gaussian_sigma(sensitivity * self.max_rows, rho) if self.is_private else 0.0

    def mapped(self, table: Table, transform: Transform | None = None) -> Self:
        """The same account over the columns of `table`. Each row must give exactly one row."""
        rows = self._source.map_rows(partial(_keeping_units, list(table.columns), transform))
        rows = replace(rows, types={name: each.type for name, each in table.columns.items()})
        rows = rows.cached() if transform else rows
        return replace(self, _dataset=self._dataset.with_table(self.name, table, rows))

    def thinned(self, rate: float, seed: int = 0) -> Self:
        """About that share of the rows. Each has a coin of its own, so none affects another's fate.

        The coins follow `seed` only where there is no noise.
        """
        kept = self._source.thinned(rate, secrets.randbits(128) if self.is_private else seed)
        return replace(self, _dataset=self._dataset.with_table(self.name, self.table, kept))

    def thinned_by_unit(self, rate: float, stage: units.Stage) -> Self:
        """All the rows, in every table, of about that share of the units."""
        if rate >= 1:
            return self
        thin = partial(_of_some_units, rate, stage)
        return replace(self, _dataset=self._dataset.map(lambda rows: rows.map(thin)))

    def tabulate(
        self, summary: Callable[[pl.DataFrame], S], merge: Callable[[S, S], S] = operator.add
    ) -> Sealed[S]:
        """One pass over the rows. It is free, since nothing can be read from the result."""
        return Sealed(self._source.summarise(partial(_quietly, summary), merge))

    def sample(
        self,
        columns: Sequence[str],
        rows: float,
        summary: Callable[[pl.DataFrame], Any] = pl.DataFrame.clone,
        merge: Callable[[Any, Any], Any] = pl.DataFrame.vstack,
        *,
        seed: int = 0,
    ) -> Sealed[Any]:
        """`tabulate` over about `sample_size` of the rows: by default, those rows themselves.

        `rows` is their number, as `count` gave it.
        """
        rate = sample_size(rows, len(columns)) / max(rows, 1)
        return self.mapped(self.table.select(columns)).thinned(rate, seed).tabulate(summary, merge)

    def rows(self) -> Sealed[int]:
        return Sealed(self._source.count())

    def count(self, epsilon: float) -> Noisy:
        """The number of rows, under pure ε-DP."""
        rows = self._source.count()
        if not self.is_private:
            return Noisy(np.array(float(rows)), 0.0)
        scale = noise.laplace_scale(self.max_rows, epsilon)
        self._charge("row count", "discrete_laplace", 1, scale, epsilon=epsilon)
        return Noisy(np.array(float(noise.add_laplace(rows, scale))), math.sqrt(2) * scale)

    def measure(
        self,
        sealed: Sealed[S],
        statistic: Callable[[S], ArrayLike],
        *,
        sensitivity: float,
        rho: float,
        purpose: str,
    ) -> Noisy:
        """A statistic with discrete Gaussian noise. `sensitivity` is in the L2 norm.

        An array must hold integers. A single real number is rounded down, which keeps a
        whole-number sensitivity.
        """
        exact = np.asarray(_quietly(statistic, sealed._summary))
        if not self.is_private:
            return Noisy(exact.astype(np.float64), 0.0)
        if exact.dtype.kind not in "iu":
            if exact.ndim:
                raise AssertionError(f"{purpose} is an array of non-integers")
            exact, sensitivity = np.floor(exact), math.ceil(sensitivity)
        sigma = self.sigma(sensitivity, rho)
        self._charge(purpose, "discrete_gaussian", sensitivity, sigma, rho=rho)
        return Noisy(noise.add_gaussian(exact.astype(np.int64), sigma).astype(np.float64), sigma)

    def select(
        self,
        sealed: Sealed[S],
        scores: Callable[[S], ArrayLike],
        *,
        sensitivity: int,
        rho: float,
        purpose: str,
        monotonic: bool = False,
    ) -> int:
        """The index of a high score. One row moves each score by at most `sensitivity`.

        They are `monotonic` if one more unit never raises one of them while it lowers another.
        """
        exact = np.asarray(_quietly(scores, sealed._summary), dtype=np.float64)
        if not self.is_private:
            return int(exact.argmax())
        scale = noise.selection_scale(sensitivity * self.max_rows, rho, monotonic)
        mechanism: Mechanism = "monotonic_exponential" if monotonic else "exponential"
        self._charge(purpose, mechanism, sensitivity, scale, rho=rho)
        return noise.noisy_argmax(noise.whole_scores(exact), scale)

    def threshold(self, rho: float, delta: float) -> float:
        """The noisy count that a key needs to be published by `frequent`. It reads no row.

        Keys seen once get no noise and are never published. One unit lifts at most `max_rows`
        keys out of that state, to at most 1 + `max_rows`, and a discrete Gaussian has
        P[X ≥ t + 1] ≤ P[N(0, σ²) ≥ t] (Canonne, Kamath and Steinke 2020, proposition 25).
        """
        if not self.is_private:
            return FEWEST_UNITS
        z = -NormalDist().inv_cdf(delta / self.max_rows)
        return 2 + self.max_rows + math.ceil(z * self.sigma(1, rho))

    def frequent(
        self,
        sealed: Sealed[S],
        key_counts: Callable[[S], pl.DataFrame],
        *,
        rho: float,
        delta: float,
        purpose: str,
    ) -> Frequent:
        """The common keys of an unknown domain. Without noise, those that FEWEST_UNITS share.

        `key_counts` gives a frame such as `count_keys` does, in which a unit moves at most
        `max_rows` counts, by at most `max_rows` in the L2 norm.
        """
        table = _quietly(key_counts, sealed._summary)
        sigma, threshold = self.sigma(1, rho), self.threshold(rho, delta)
        if not self.is_private:
            sharing = pl.col("units").list.len() if "units" in table.columns else pl.col("count")
            rare = table.filter(sharing < threshold).select("key", "count")
            return Frequent(_by_count(table.filter(sharing >= threshold)), sigma, rare)
        # Polars groups in no fixed order. Sorted, the answer depends on the counts and noise alone.
        table = table.filter(pl.col("count") > 1).sort("key")
        self._charge(purpose, "thresholded_gaussian", 1, sigma, rho=rho, delta=delta)
        noisy = noise.add_gaussian(table["count"].cast(pl.Int64).to_numpy(), sigma)
        table = table.select("key", count=pl.Series(noisy, dtype=pl.Float64))
        return Frequent(_by_count(table.filter(pl.col("count") >= threshold)), sigma)

    def open(self) -> Source:
        """The rows themselves, which only a run without differential privacy may have."""
        if self.is_private:
            raise AssertionError("a private run asked for its rows")
        return self._source

    def opened(self, sealed: Sealed[S]) -> S:
        """The same for a summary."""
        self.open()
        return sealed._summary

    def _charge(
        self, purpose: str, mechanism: Mechanism, sensitivity: float, scale: float, **cost: float
    ) -> None:
        if not self.is_bounded:
            raise AssertionError(f"{purpose} would read any number of a unit's rows")
        side = self.account.side
        self.account.charge(
            PrivacyEvent(
                given_name(purpose), mechanism, side, sensitivity * self.max_rows, scale, **cost
            )
        )


def _quietly(function: Callable[[S], T], private: S) -> T:
    """NumPy's warning of an overflow would tell of one row, and may be set to raise."""
    with np.errstate(all="ignore"):
        return function(private)


def _keeping_units(
    names: list[str], transform: Transform | None, frame: pl.DataFrame
) -> pl.DataFrame:
    rows = frame.drop(links := links_in(frame))
    rows = (_quietly(transform, rows) if transform else rows).select(names)
    return pl.DataFrame([*rows, *frame.select(links)]) if links else rows


def _of_some_units(
    rate: float, stage: units.Stage, frame: pl.DataFrame, _partition: int
) -> pl.DataFrame:
    return units.thinned(frame, rate, stage)


def _of_only(transform: Transform, frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    return transform(*frames.values())


def _by_count(table: pl.DataFrame) -> dict[object, float]:
    """Sorted by released values alone: the order of first appearance is private."""
    return dict(table.select("key", "count").sort("count", "key", descending=[True, False]).rows())
