"""Select, measure and refit, after AIM (McKenna, Mullins, Sheldon and Miklau 2022)."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from synthgate.generators.codec.table import Codec
from synthgate.generators.marginal.candidates import Candidates
from synthgate.generators.marginal.field import count
from synthgate.generators.marginal.marginals import Fit, Query
from synthgate.generators.marginal.sample import Rows, Sample
from synthgate.privacy.curator import Curator
from synthgate.tables.types import Floats

logger = logging.getLogger(__name__)

SELECTION = 0.12
PENALTY = 1.0
ROUNDS = 2.1
BATCHES = 16
OFF_TARGET = 0.6


@dataclass(frozen=True)
class Schedule:
    """How many marginals are measured, and at what cost each."""

    measurements: int
    select_rho: float
    measure_rho: float
    sigma: float

    @classmethod
    def of(cls, curator: Curator, variables: int, rows: float) -> "Schedule":
        """More marginals, the further the counts stand above the noise."""
        rho = curator.rho_left
        clarity = rows / curator.sigma(math.sqrt(variables), rho)
        each = min(ROUNDS * (clarity / 1500) ** 0.3, 4.0, variables / 4)
        measurements = max(round(each * variables), variables - 1, 1)
        measure_rho = (1 - SELECTION) * rho / measurements
        select_rho = SELECTION * rho / measurements
        return cls(measurements, select_rho, measure_rho, curator.sigma(1, measure_rho))


@dataclass(frozen=True)
class Selection:
    """Measures, batch by batch, the marginals on which the field is furthest from the rows."""

    sample: Sample
    codec: Codec
    schedule: Schedule
    target: str | None
    rng: np.random.Generator

    def improve(self, fit: Fit) -> None:
        """Spend what is left of the budget."""
        candidates = Candidates(fit.axes)
        size = math.ceil(self.schedule.measurements / BATCHES)
        logger.info("Measuring %d marginals", self.schedule.measurements)
        while self._can_afford() and (queries := candidates.queries(self.rng)):
            batch = []
            for query in self._choices(queries, fit):
                if candidates.admit(query.scope):
                    batch.append((query, *self._measure(query)))
                if len(batch) == size:
                    break
            fit.add(batch)
        fit.finish()

    def _can_afford(self) -> bool:
        cost = self.schedule.select_rho + self.schedule.measure_rho
        return self.sample.curator.rho_left >= cost * (1 - 1e-9)

    def _choices(self, queries: Sequence[Query], fit: Fit) -> Iterator[Query]:
        """Queries with no variable in common, each chosen by the exponential mechanism."""
        gains = Gains(self, queries, fit)
        members = np.array([(query.scope * 4)[:4] for query in queries])
        places = np.arange(len(queries))
        while len(places) and self._can_afford():
            index = self.sample.curator.select(
                self.sample.sealed,
                lambda rows, places=places: gains(rows)[places],  # type: ignore[misc]
                sensitivity=1,
                rho=self.schedule.select_rho,
                purpose="choice of a marginal",
            )
            query = queries[places[index]]
            yield query
            places = places[~np.isin(members[places], query.scope).any(axis=1)]

    def _measure(self, query: Query) -> tuple[Floats, float]:
        names = [part.column for part in self.codec.cells]
        noisy = self.sample.curator.measure(
            self.sample.sealed,
            lambda rows: query.coarse(rows.table(self.codec, query.scope)),
            sensitivity=1,
            rho=min(self.schedule.measure_rho, self.sample.curator.rho_left),
            purpose=f"marginal of {', '.join(names[variable] for variable in query.scope)}",
        )
        return noisy.values, noisy.sigma


class Gains:
    """For each query, the error that measuring it could remove: Σ max(|real - model| - noise, 0).

    A row moves one cell of `real` by 1, so it moves a gain by at most 1.
    """

    def __init__(self, selection: Selection, queries: Sequence[Query], fit: Fit) -> None:
        self._selection, self._queries, self._fit = selection, queries, fit

    def __call__(self, rows: Rows) -> Floats:
        return rows.remembered(self, lambda: np.array(list(self._gains(rows))))

    def _gains(self, rows: Rows) -> Iterator[float]:
        selection, fit = self._selection, self._fit
        drawn = int(np.clip(min(fit.rows, 5e8 / len(self._queries)), 4_000, 60_000))
        codes, scale = fit.field.draw(drawn, selection.rng), fit.rows / drawn
        names = [part.column for part in selection.codec.cells]
        aim = {variable for variable, name in enumerate(names) if name == selection.target}
        for scope, queries in groupby(self._queries, lambda query: query.scope):
            real = rows.table(selection.codec, scope)
            both = np.stack([real, scale * count(codes, scope, fit.field.sizes)], axis=-1)
            weight = OFF_TARGET if aim and aim.isdisjoint(scope) else 1.0
            for query in queries:
                actual, model = query.coarse(both).reshape(-1, 2).T
                noise = PENALTY * np.sqrt(selection.schedule.sigma**2 + scale * model)
                yield weight * np.maximum(np.abs(actual - model) - noise, 0).sum()
