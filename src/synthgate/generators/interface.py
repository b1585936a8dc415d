"""What every generator offers, whatever model is behind it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.state import State
from synthgate.data.schema import Table
from synthgate.data.types import ColumnType, Types
from synthgate.expressions.regions import Regions
from synthgate.privacy.curator import Curator
from synthgate.spec import Spec


@dataclass(frozen=True)
class Task:
    """What a generator is asked to learn."""

    curator: Curator
    """The training rows as values, with only the modelled columns. All its budget may be spent."""
    rows: float
    """How many training rows there are: a noisy count in a private run."""
    spec: Spec
    rng: np.random.Generator
    broken: Callable[[pl.DataFrame], NDArray[np.bool_]] | None = None
    """Marks the rows that break a rule; its mean is R in the objective D + λ·R."""

    @property
    def table(self) -> Table:
        return self.curator.table

    @property
    def types(self) -> Types:
        return self.table.types


@dataclass(frozen=True)
class Objective:
    """S402-1 at the fitted parameters. In a private fit it comes from noisy measurements alone."""

    divergence: str
    D: float
    penalty: float
    R: float


class Generator(Protocol):
    name: ClassVar[str]

    @classmethod
    def fit(cls, task: Task) -> Self: ...

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns it learnt: all of its task's."""

    @property
    def pooled(self) -> Mapping[str, float]:
        """For each column with levels too rare to publish, the share of rows that they hold."""

    @property
    def hidden(self) -> Mapping[str, float]:
        """For each column, the largest share of rows whose values the noise may have hidden."""

    @property
    def objective(self) -> Objective: ...

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        """Independent rows of `columns`, given that each column in `within` is in its region.

        Raises InputError if the model gives that condition no probability.
        """

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        """The model's chance that every column in `within` is in its region."""

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        """Other parameters that the same data support: their spread is the model's uncertainty.

        It covers both the sampling of the real rows and the privacy noise, and reads no real row.
        """

    def state(self) -> State: ...

    @classmethod
    def restore(cls, state: State, types: Mapping[str, ColumnType]) -> Self: ...
