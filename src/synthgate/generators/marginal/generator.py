"""A graphical model fitted to noisy marginals. It never sees a row."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import polars as pl

from synthgate.codec.cells import Cells, Codes, LevelCells
from synthgate.codec.parts import ColumnPart
from synthgate.codec.stored import Array
from synthgate.codec.table import Condition, impossible_condition
from synthgate.data.binning import POOLED
from synthgate.data.types import Floats
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.expressions.regions import Regions
from synthgate.generators.interface import Generator, Objective, Task
from synthgate.generators.marginal.field import MarkovField
from synthgate.generators.marginal.grouping import Axis
from synthgate.generators.marginal.marginals import MarginalFit
from synthgate.generators.marginal.parameter_uncertainty import ParameterUncertainty
from synthgate.generators.marginal.penalty import apply_penalty, broken_share
from synthgate.generators.marginal.selection import Schedule, Selection

_PROBES = 20_000


@dataclass(frozen=True, kw_only=True)
class MarginalGenerator(Generator):
    name: ClassVar[str] = "marginal"

    field: MarkovField
    uncertainty: ParameterUncertainty
    counts: list[Array[Floats]]
    """For each variable, the measured rows in each cell."""

    def __post_init__(self) -> None:
        factors, sizes = self.field.factors, self.codec.sizes
        if self.field.sizes != sizes or any((v,) not in factors for v in range(len(sizes))):
            raise ValueError("each variable needs a factor")
        if any((f < 0).any() for f in factors.values()) or not math.isfinite(self.field.log_mass):
            raise ValueError("the factors must give the field some mass, and none below zero")
        noise = [self.uncertainty.marginals[scope] for scope in factors]
        tables = [*noise, *self.uncertainty.members, *self.counts]
        shapes = [each.shape for each in factors.values()]
        shapes += [cells.mass.shape for cells in self.codec.cells.values()] + [(n,) for n in sizes]
        if [table.shape for table in tables] != shapes:
            raise ValueError("the counts or their variances do not match the cells")
        if not self.pooled:
            # From the field, which has seen more measurements than discovery had.
            object.__setattr__(self, "pooled", dict(self._pooled_shares()))

    @classmethod
    def from_cells(cls, cells: DiscoveredCells, task: Task) -> Self:
        sample, settings = cells.sealed, task.spec.generator
        schedule = Schedule.of(sample.curator, len(cells.noisy), sample.rows)
        axes = {p: Axis.of(noisy, schedule.sigma, sample.rows) for p, noisy in cells.noisy.items()}
        # With the longest axes last, NumPy's inner loops over a clique are longest.
        axes = dict(sorted(axes.items(), key=lambda item: item[1].cells.size))
        codec = replace(cells.codec, cells={part: axis.cells for part, axis in axes.items()})
        fit = MarginalFit(list(axes.values()))
        Selection(sample, codec, schedule, settings.target, task.rng).improve(fit)
        broken = 0.0
        if task.broken is not None:
            fit.field = apply_penalty(codec, fit.field, task.broken, settings.penalty, task.rng)
            broken = broken_share(codec, fit.field, task.broken, task.rng)
        return cls(
            codec=codec,
            objective=Objective("kl", fit.divergence(), settings.penalty, broken),
            hidden=cells.hidden,
            field=fit.field,
            uncertainty=ParameterUncertainty.of(fit, sample.curator.max_rows),
            counts=[task.rows * shares for shares in fit.shares],
        )

    def measured(self) -> Mapping[str, tuple[Callable[[pl.Series], Codes], Floats]]:
        """For each column, a function from values to cells, and the noisy rows in each cell."""
        return {
            part.column: (partial(_encode, part, cells), counts)
            for (part, cells), counts in zip(self.codec.cells.items(), self.counts, strict=True)
            if part.role in ("value", "day")
        }

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        condition = self.codec.given(within)
        field = self._given(condition)
        if field.log_mass == -math.inf:
            raise impossible_condition(condition.within)
        return condition.draw(rows, rng, partial(field.draw, rng=rng))

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        condition = self.codec.given(within)
        field = self._given(condition)
        chance = math.exp(field.log_mass - self.field.log_mass)
        if not chance or all(ColumnPart(name) in self.codec.cells for name in within):
            return chance
        return chance * condition.share_met(field.draw(_PROBES, rng), rng)

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        drawn = (self.uncertainty.replicate(self.codec, self.field, rng) for _ in range(count))
        return [replace(self, codec=codec, field=field) for codec, field in drawn]

    def _pooled_shares(self) -> Iterator[tuple[str, float]]:
        for variable, (part, cells) in enumerate(self.codec.cells.items()):
            if isinstance(cells, LevelCells) and POOLED in cells.levels:
                member = cells.levels.index(POOLED)
                cell = cells.cell[member]
                share = self.field.marginal((variable,))[cell] / cells.totals[cell]
                yield part.column, float(share * cells.mass[member])

    def _given(self, condition: Condition) -> MarkovField:
        if not condition.weights:
            return self.field
        factors = self.field.factors
        allowed = {(v,): factors[v,] * weights for v, weights in condition.weights.items()}
        return MarkovField(self.field.sizes, factors | allowed)


def _encode(part: ColumnPart, cells: Cells, values: pl.Series) -> Codes:
    return cells.encode(part.of(values))
