"""The autoregressive generator: sums, exclusions and the network, put together."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from synthgate.codec.cells import Codes
from synthgate.codec.numerics import accept_by_weight
from synthgate.codec.table import Condition, draw_until, impossible_condition
from synthgate.data.types import ColumnType
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.expressions.regions import Region, Regions, contains
from synthgate.generators.autoregressive.exclusions import find_exclusions
from synthgate.generators.autoregressive.importance_sampling import TRIAL_ROWS, ImportanceSampler
from synthgate.generators.autoregressive.level_groups import group_rare_levels
from synthgate.generators.autoregressive.network import Network
from synthgate.generators.autoregressive.parameters import Parameters
from synthgate.generators.autoregressive.replication import replicate_networks
from synthgate.generators.autoregressive.sums import Sum, add_sums, with_remainders
from synthgate.generators.autoregressive.training import Penalty, train
from synthgate.generators.interface import Generator, Objective, Task
from synthgate.spec.section import ColumnName

logger = logging.getLogger(__name__)

_TARGET_EMPHASIS = 3.0
"""How many times the target column counts in the likelihood: a round number."""
_MAX_WEIGHT = 1e6
"""Far above any that training gives, and far below overflow in single precision."""


@dataclass(frozen=True, kw_only=True)
class AutoregressiveGenerator(Generator):
    """Where a column is one of `sums`, the codec holds the remainder, and `types` its own type."""

    name: ClassVar[str] = "autoregressive"

    types: Mapping[ColumnName, ColumnType]
    sums: tuple[Sum, ...]
    network: Network
    effective_rows: Annotated[float, Field(ge=1)]

    def __post_init__(self) -> None:
        ordered = {name for name in self.columns if self.types[name].is_ordered}
        if not all(ordered.issuperset([each.column, *each.terms]) for each in self.sums):
            raise ValueError("a sum needs ordered columns that were learnt")
        if self.network.sizes != self.codec.sizes:
            raise ValueError("the network does not match the cells")
        if not all((np.abs(array) < _MAX_WEIGHT).all() for array in self.network.arrays):
            raise ValueError("a weight is out of range")

    @classmethod
    def from_cells(cls, cells: DiscoveredCells, task: Task) -> Self:
        settings, rng, broken = task.spec.generator, task.rng, task.broken
        logger.info("Fitting a network to %s rows", f"{cells.open.frame.height:,}")
        cells, sums = with_remainders(cells, task.table, rng)
        sample = cells.open
        # The target comes last, so that the network learns to predict it from all the rest.
        parts = sorted(cells.codec.cells.items(), key=lambda p: p[0].column == settings.target)
        codec = group_rare_levels(replace(cells.codec, cells=dict(parts)), sample.frame)
        codes = codec.encode(sample.frame)
        exclusions = find_exclusions(codes, codec.sizes, sample.units)
        parameters = Parameters(codes, list(codec.cells.values()), exclusions, rng)
        is_target = [part.column == settings.target for part in codec.cells]
        emphasis = np.where(is_target, _TARGET_EMPHASIS, 1).astype(np.float32)
        penalty = None
        if broken is not None:
            penalty = Penalty(
                settings.penalty,
                lambda drawn: broken(add_sums(codec.decode(drawn, rng), sums, task.types)),
            )
        network, loss, share = train(parameters, codes, sample.units, emphasis, penalty, rng)
        return cls(
            codec=codec,
            objective=Objective("kl", loss, settings.penalty, share),
            pooled=cells.pooled,
            types=task.types,
            sums=sums,
            network=network,
            effective_rows=sample.effective_rows,
        )

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        if not within:
            frame = self.codec.decode(self.network.draw(rows, rng), rng)
            return add_sums(frame, self.sums, self.types)
        condition, sampler = self._sampler_within(within, rows, rng)
        if sampler is None:
            raise impossible_condition(within)

        def attempt(count: int) -> pl.DataFrame:
            codes, weights = sampler.draw(max(count, TRIAL_ROWS), rng)
            # Rows that miss the condition have the largest weights, and must not set the bar.
            frame, met = self._decode_within(codes, condition, within, rng)
            return frame.filter(accept_by_weight(weights * met, rng))

        return draw_until(rows, within, attempt)

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        condition, sampler = self._sampler_within(within, TRIAL_ROWS // 4, rng)
        if sampler is None:
            return 0.0
        codes, weights = sampler.draw(4 * TRIAL_ROWS, rng)
        return float(np.mean(weights * self._decode_within(codes, condition, within, rng)[1]))

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        rows = self.effective_rows
        return [
            replace(self, network=network, codec=self.codec.bootstrap(rows, rng))
            for network in replicate_networks(self.network, rows, count, rng)
        ]

    def _sampler_within(
        self, within: Regions, rows: int, rng: np.random.Generator
    ) -> tuple[Condition, ImportanceSampler | None]:
        # Of a sum, the remainder's cells can tell only whether it is null.
        of_remainders = {
            each.column: Region(region.null, ((-np.inf, np.inf),) * bool(region.intervals))
            for each in self.sums
            if (region := within.get(each.column))
        }
        condition = self.codec.given({**within, **of_remainders})
        return condition, ImportanceSampler.fit(
            self.network,
            condition.weights,
            lambda codes: self._decode_within(codes, condition, within, rng)[1],
            rows,
            rng,
        )

    def _decode_within(
        self, codes: Codes, condition: Condition, within: Regions, rng: np.random.Generator
    ) -> tuple[pl.DataFrame, NDArray[np.bool_]]:
        """The rows of `codes`, and which of them meet the whole condition."""
        frame = add_sums(condition.rows(codes, rng), self.sums, self.types)
        return frame, contains(within, frame)
