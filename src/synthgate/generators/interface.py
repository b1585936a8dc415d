"""What every generator offers, whatever model is behind it, and the generators by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import SerializationInfo, ValidationInfo

from synthgate.codec.cells import Codes
from synthgate.codec.stored import adapter, dump_fields, stored_as
from synthgate.codec.table import Codec
from synthgate.data.schema import Table
from synthgate.data.types import Floats, Types
from synthgate.discovery.cells.findings import findings_of
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.discovery.structure.relation import Finding
from synthgate.expressions.regions import Regions
from synthgate.expressions.syntax import Node
from synthgate.privacy.curator import Curator
from synthgate.spec import Spec
from synthgate.spec.sections import ColumnName

Broken = Callable[[pl.DataFrame], NDArray[np.bool_]]
"""Marks the rows that break a rule; its mean is R in the objective D + λ·R."""

# Each is imported only when it is used.
_GENERATORS = {
    "none": "interface:EmptyGenerator",
    "structured": "structured:StructuredGenerator",
    "histories": "linked.histories:HistoryGenerator",
    "marginal": "marginal.generator:MarginalGenerator",
    "autoregressive": "autoregressive.generator:AutoregressiveGenerator",
    "copula": "copula.generator:CopulaGenerator",
}


@dataclass(frozen=True)
class Task:
    """What a generator is asked to learn."""

    curator: Curator
    """Of the training rows. All its budget may be spent."""
    table: Table
    """The columns to learn, where a remainder may stand in for one of the curator's."""
    rows: float
    """How many training rows there are: a noisy count in a private run."""
    spec: Spec
    rng: np.random.Generator
    broken: Broken | None = None
    checks: tuple[Node, ...] = ()
    """What every row of these columns is known to obey, whether it was declared or found."""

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
    keeps_histories: ClassVar[bool] = False
    """Whether it draws whole people, whose rows carry UNIT."""

    codec: Codec
    objective: Objective
    pooled: Mapping[ColumnName, float] = field(default_factory=dict)
    """For each column with levels too rare to publish, the share of rows that they hold."""
    hidden: Mapping[ColumnName, float] = field(default_factory=dict)
    """For each column, the largest share of rows whose values the noise may have hidden."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.codec.columns

    @property
    def method(self) -> str:
        """The name that users know it by."""
        return self.name

    @property
    def draws_in_halves(self) -> bool:
        """Whether a large draw is slow enough to share between two threads that call `draw`."""
        return False

    def findings(self) -> list[Finding]:
        """The structure that was found and is kept."""
        return findings_of(self.codec)

    def measured(self) -> Mapping[str, tuple[Callable[[pl.Series], Codes], Floats]]:
        """For each column counted with noise, a function from values to cells, and their rows."""
        return {}

    @classmethod
    @abstractmethod
    def from_cells(cls, cells: DiscoveredCells, task: Task) -> Self:
        """Fit the ties between the discovered cells."""

    @abstractmethod
    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        """Rows in random order, given that each column in `within` is in its region.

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


@dataclass(frozen=True, kw_only=True)
class EmptyGenerator(Generator):
    """The generator of a table that has no column to learn."""

    name: ClassVar[str] = "none"

    codec: Codec = field(default_factory=lambda: Codec({}, {}))
    objective: Objective = field(default_factory=lambda: Objective("kl", 0.0, 0.0, 0.0))

    @classmethod
    def from_cells(cls, cells: DiscoveredCells, task: Task) -> Self:
        return cls()

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        return pl.DataFrame(height=rows)

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        return 1.0

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        return [self] * count


def generator_class(name: str) -> type[Generator]:
    found: type[Generator] = resolve_name(f"{__package__}.{_GENERATORS[name]}")
    return found


def _dump(generator: Generator, info: SerializationInfo[Any]) -> dict[str, Any]:
    return {"name": generator.name, **dump_fields(generator, info)}


def _load(fields: dict[str, Any], info: ValidationInfo[Any]) -> Any:
    return adapter(generator_class(fields["name"])).validate_python(fields, context=info.context)


NamedGenerator = Annotated[Generator, stored_as(dict[str, Any], _dump, _load)]
"""Any of the generators, stored with its name."""
