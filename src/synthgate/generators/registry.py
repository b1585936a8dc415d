"""The generators by name, each imported only when it is used."""

from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
import polars as pl

from synthgate.codec.state import State
from synthgate.data.types import ColumnType
from synthgate.expressions.regions import Regions
from synthgate.generators.interface import Generator, Objective, Task


class Blank:
    """The generator of a table that has no column to learn."""

    name: ClassVar[str] = "none"
    columns: tuple[str, ...] = ()
    hidden: ClassVar[Mapping[str, float]] = {}
    objective = Objective("kl", 0.0, 0.0, 0.0)

    @classmethod
    def fit(cls, task: Task) -> Self:
        return cls()

    @property
    def pooled(self) -> Mapping[str, float]:
        return {}

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        return pl.DataFrame(height=rows)

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        return 1.0

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        return [self] * count

    def state(self) -> State:
        return State({})

    @classmethod
    def restore(cls, state: State, types: Mapping[str, ColumnType]) -> Self:
        return cls()


def generator_class(name: str) -> type[Generator]:
    if name == "marginal":
        from synthgate.generators.marginal.generator import MarginalGenerator

        return MarginalGenerator
    if name == "autoregressive":
        from synthgate.generators.autoregressive.generator import AutoregressiveGenerator

        return AutoregressiveGenerator
    if name == "copula":
        from synthgate.generators.copula.generator import CopulaGenerator

        return CopulaGenerator
    return {Blank.name: Blank}[name]
