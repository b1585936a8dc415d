"""What every generator offers, whatever model is behind it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.table import Codec
from synthgate.data.schema import Table
from synthgate.data.types import Types
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.expressions.regions import Regions
from synthgate.privacy.curator import Curator
from synthgate.spec import Spec
from synthgate.spec.section import ColumnName

Broken = Callable[[pl.DataFrame], NDArray[np.bool_]]
"""Marks the rows that break a rule; its mean is R in the objective D + λ·R."""


@dataclass(frozen=True)
class Task:
    """What a generator is asked to learn."""

    curator: Curator
    """The training rows as values, with only the modelled columns. All its budget may be spent."""
    rows: float
    """How many training rows there are: a noisy count in a private run."""
    spec: Spec
    rng: np.random.Generator
    broken: Broken | None = None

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


@dataclass(frozen=True, kw_only=True)
class Generator(ABC):
    """A distribution over a codec's cells. The model file holds a subclass's fields."""

    name: ClassVar[str]

    codec: Codec
    objective: Objective
    pooled: Mapping[ColumnName, float] = field(default_factory=dict)
    """For each column with levels too rare to publish, the share of rows that they hold."""
    hidden: Mapping[ColumnName, float] = field(default_factory=dict)
    """For each column, the largest share of rows whose values the noise may have hidden."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.codec.columns

    @classmethod
    @abstractmethod
    def from_cells(cls, cells: DiscoveredCells, task: Task) -> Self:
        """Fit the ties between the discovered cells."""

    @abstractmethod
    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        """Independent rows of `columns`, given that each column in `within` is in its region.

        Raises InputError if the model gives that condition no probability.
        """

    @abstractmethod
    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        """The model's chance that every column in `within` is in its region."""

    @abstractmethod
    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        """Other parameters that the same data support: their spread is the model's uncertainty.

        It covers both the sampling of the real rows and the privacy noise, and reads no real row.
        """
