"""The generators by name, each imported only when it is used."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import polars as pl
from pydantic import SerializationInfo, ValidationInfo

from synthgate.codec.stored import adapter, dump_fields, stored_as
from synthgate.codec.table import Codec
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.expressions.regions import Regions
from synthgate.generators.interface import Generator, Objective, Task

_GENERATORS = {
    "marginal": "marginal.generator:MarginalGenerator",
    "autoregressive": "autoregressive.generator:AutoregressiveGenerator",
    "copula": "copula.generator:CopulaGenerator",
}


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
    return (
        EmptyGenerator
        if name == EmptyGenerator.name
        else resolve_name(f"{__package__}.{_GENERATORS[name]}")
    )


def _dump(generator: Generator, info: SerializationInfo[Any]) -> dict[str, Any]:
    return {"name": generator.name, **dump_fields(generator, info)}


def _load(fields: dict[str, Any], info: ValidationInfo[Any]) -> Any:
    return adapter(generator_class(fields["name"])).validate_python(fields, context=info.context)


NamedGenerator = Annotated[Generator, stored_as(dict[str, Any], _dump, _load)]
"""Any of the generators, stored with its name."""
