"""A graphical model fitted to noisy marginals. It never sees a row."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import polars as pl

from synthgate.codec.cells import Cells, Codes, LevelCells
from synthgate.codec.parts import Part
from synthgate.codec.state import State
from synthgate.codec.table import Codec, Condition, impossible
from synthgate.data.binning import POOLED
from synthgate.data.types import ColumnType, Floats
from synthgate.discovery.cells.noisy.cells import NOTABLE, discover
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.noisy.variables import moment_bounds, variables_of
from synthgate.errors import InputError
from synthgate.expressions.regions import Regions
from synthgate.generators.interface import Objective, Task
from synthgate.generators.marginal.candidates import MAX_MODEL_CELLS
from synthgate.generators.marginal.field import Field
from synthgate.generators.marginal.grouping import Axis
from synthgate.generators.marginal.marginals import Fit
from synthgate.generators.marginal.parameter_uncertainty import ParameterUncertainty
from synthgate.generators.marginal.penalty import broken_share, penalised
from synthgate.generators.marginal.selection import Schedule, Selection
from synthgate.generators.marginal.triangulation import model_cells

logger = logging.getLogger(__name__)

_PROBES = 20_000


@dataclass(frozen=True)
class MarginalGenerator:
    name: ClassVar[str] = "marginal"

    codec: Codec
    field: Field
    doubt: ParameterUncertainty
    counts: list[Floats]
    """For each variable, the measured rows in each cell."""
    objective: Objective
    hidden: Mapping[str, float]

    @classmethod
    def fit(cls, task: Task) -> Self:
        _check(task)
        codec, fit, hidden = _measured(task)
        field, penalty, broken = fit.field, task.spec.generator.penalty, 0.0
        if task.broken is not None and codec.cells:
            fit.field = field = penalised(codec, field, task.broken, penalty, task.rng)
            broken = broken_share(codec, field, task.broken, task.rng)
        counts = [task.rows * shares for shares in fit.shares]
        objective = Objective("kl", fit.divergence(), penalty, broken)
        return cls(
            codec,
            field,
            ParameterUncertainty.of(fit, task.curator.max_rows),
            counts,
            objective,
            hidden,
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return self.codec.columns

    @property
    def pooled(self) -> Mapping[str, float]:
        shares = {}
        for variable, (part, cells) in enumerate(self.codec.cells.items()):
            if isinstance(cells, LevelCells) and POOLED in cells.levels:
                member = cells.levels.index(POOLED)
                cell = cells.cell[member]
                share = self.field.marginal((variable,))[cell] / cells.totals[cell]
                shares[part.column] = float(share * cells.mass[member])
        return shares

    def measured(self) -> Mapping[str, tuple[Callable[[pl.Series], Codes], Floats]]:
        """For each column, a function from values to cells, and the noisy rows in each cell."""
        return {
            part.column: (partial(_encoded, part, cells), counts)
            for (part, cells), counts in zip(self.codec.cells.items(), self.counts, strict=True)
            if part.role in ("value", "day")
        }

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        if not self.columns:
            return pl.DataFrame()
        condition = self.codec.given(within)
        field = self._given(condition)
        if field.log_mass == -math.inf:
            raise impossible(condition.within)
        return condition.draw(rows, rng, partial(field.draw, rng=rng))

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        condition = self.codec.given(within)
        field = self._given(condition)
        chance = math.exp(field.log_mass - self.field.log_mass)
        if not chance or all(Part(name) in self.codec.cells for name in within):
            return chance
        return chance * condition.decode(field.draw(_PROBES, rng), rng).height / _PROBES

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        drawn = (self.doubt.replicate(self.codec, self.field, rng) for _ in range(count))
        return [replace(self, codec=codec, field=field) for codec, field in drawn]

    def state(self) -> State:
        codec, scopes = self.codec.state(), list(self.field.factors)
        stored = {
            "factor": list(self.field.factors.values()),
            "noise": [self.doubt.marginals[scope] for scope in scopes],
            "member_noise": self.doubt.members,
            "counts": self.counts,
        }
        settings = {
            "scopes": [list(scope) for scope in scopes],
            "units": self.doubt.units,
            "objective": asdict(self.objective),
        } | ({"hidden": dict(self.hidden)} if self.hidden else {})
        arrays = {f"{key}.{i}": array for key in stored for i, array in enumerate(stored[key])}
        return State(codec.settings | settings, codec.arrays | arrays)

    @classmethod
    def restore(cls, state: State, types: Mapping[str, ColumnType]) -> Self:
        """Raises ValueError, KeyError or IndexError if the state is damaged."""
        codec = Codec.restore(state, types)
        sizes, scopes = codec.sizes, [tuple(scope) for scope in state.settings["scopes"]]
        if any(list(scope) != sorted(set(scope) & set(range(len(sizes)))) for scope in scopes):
            raise ValueError("a scope is not a rising list of variables")
        if not {(variable,) for variable in range(len(sizes))} <= set(scopes):
            raise ValueError("a variable has no factor")
        if model_cells(scopes, sizes) > MAX_MODEL_CELLS:
            raise ValueError("the field is too large")
        shapes = [tuple(sizes[variable] for variable in scope) for scope in scopes]
        factors, noise = (
            dict(zip(scopes, _tables(state, key, shapes), strict=True))
            for key in ("factor", "noise")
        )
        members = _tables(state, "member_noise", [c.mass.shape for c in codec.cells.values()])
        doubt = ParameterUncertainty(max(1.0, float(state.settings["units"])), members, noise)
        counts = _tables(state, "counts", [(size,) for size in sizes])
        field = Field(sizes, factors)
        if not math.isfinite(field.log_mass):
            raise ValueError("the field has no mass")
        hidden = {name: float(share) for name, share in state.settings.get("hidden", {}).items()}
        return cls(codec, field, doubt, counts, Objective(**state.settings["objective"]), hidden)

    def _given(self, condition: Condition) -> Field:
        if not condition.weights:
            return self.field
        factors = self.field.factors
        allowed = {(v,): factors[v,] * weights for v, weights in condition.weights.items()}
        return Field(self.field.sizes, factors | allowed)


def _check(task: Task) -> None:
    if not task.curator.is_private:
        raise InputError(
            "The marginal generator runs only with differential privacy; "
            "give an ε, or choose the autoregressive or copula generator."
        )
    if task.spec.generator.divergence not in (None, "kl"):
        raise InputError(
            f"The marginal generator minimises 'kl', not {task.spec.generator.divergence!r}; "
            "leave generator.divergence out."
        )


def _measured(task: Task) -> tuple[Codec, Fit, dict[str, float]]:
    """Everything that touches the private rows."""
    sample = SealedSample.take(task.curator, list(task.types), task.rows)
    logger.info("Discovering levels, bounds and bins")
    findings = discover(sample, variables_of(task.table), task.types)
    schedule = Schedule.of(task.curator, max(len(findings), 1), sample.rows)
    axes = {v.part: Axis.of(found, schedule.sigma, sample.rows) for v, found in findings.items()}
    # With the longest axes last, NumPy's inner loops over a clique are longest.
    axes = dict(sorted(axes.items(), key=lambda item: item[1].cells.size))
    cells = {part: axis.cells for part, axis in axes.items()}
    codec = Codec(task.types, cells, moment_bounds(task.table))
    fit = Fit(list(axes.values()))
    Selection(sample, codec, schedule, task.spec.generator.target, task.rng).improve(fit)
    hidden = {
        variable.part.column: round(min(found.hidden / sample.rows, 1), 3)
        for variable, found in findings.items()
        if found.hidden >= NOTABLE * sample.rows
    }
    if hidden:
        logger.warning(
            "The noise may hide rare values of %s. Declaring a column's levels keeps them.",
            ", ".join(f"{name!r} (up to {share:.1%} of rows)" for name, share in hidden.items()),
        )
    return codec, fit, hidden


def _encoded(part: Part, cells: Cells, values: pl.Series) -> Codes:
    return cells.encode(part.values(values.to_frame(part.column)))


def _tables(state: State, key: str, shapes: list[tuple[int, ...]]) -> list[Floats]:
    tables = [state.arrays[f"{key}.{index}"].astype(np.float64) for index in range(len(shapes))]
    for table, shape in zip(tables, shapes, strict=True):
        if table.shape != shape or not (np.isfinite(table) & (table >= 0)).all():
            raise ValueError(f"a table of {key} is damaged")
    return tables
