"""The autoregressive generator: discovery, sums and the network, put together."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.codec.numerics import accepted
from synthgate.codec.state import State
from synthgate.codec.table import Codec, Condition, gathered, impossible
from synthgate.data.types import ColumnType
from synthgate.discovery.cells.exact.cells import discover
from synthgate.discovery.cells.exact.sample import TrainingSample, resampled
from synthgate.errors import InputError
from synthgate.expressions.regions import Region, Regions, contains
from synthgate.generators.autoregressive.bags import with_bags
from synthgate.generators.autoregressive.exclusions import find_exclusions
from synthgate.generators.autoregressive.network import Network
from synthgate.generators.autoregressive.parameters import Parameters
from synthgate.generators.autoregressive.replication import perturbed
from synthgate.generators.autoregressive.steering import TRIAL_ROWS, Steering
from synthgate.generators.autoregressive.sums import REMAINDER, Sum, completed, with_remainders
from synthgate.generators.autoregressive.training import Penalty, train
from synthgate.generators.interface import Objective, Task

logger = logging.getLogger(__name__)

_TARGET_EMPHASIS = 3.0
"""How many times the target column counts in the likelihood."""


@dataclass(frozen=True)
class AutoregressiveGenerator:
    name: ClassVar[str] = "autoregressive"
    hidden: ClassVar[Mapping[str, float]] = {}

    types: Mapping[str, ColumnType]
    codec: Codec
    """Where a column is one of `sums`, it holds the remainder."""
    sums: tuple[Sum, ...]
    network: Network
    effective_rows: float
    pooled: Mapping[str, float]
    objective: Objective

    @classmethod
    def fit(cls, task: Task) -> Self:
        settings, rng = task.spec.generator, task.rng
        if settings.divergence not in (None, "kl"):
            raise InputError(
                f"The autoregressive generator minimises 'kl', not {settings.divergence!r}; "
                "for that divergence set generator.kind to 'copula'."
            )
        sample = TrainingSample.of(task.curator, task.rng)
        logger.info("Fitting a network to %s rows", f"{sample.frame.height:,}")
        found = discover(sample, task.table, rng)
        found, sums = with_remainders(found, sample.units, task.table, rng)
        # The target comes last, so that the network learns to predict it from all the rest.
        parts = sorted(
            found.codec.cells.items(), key=lambda item: item[0].column == settings.target
        )
        codec = with_bags(replace(found.codec, cells=dict(parts)), found.frame)
        objective = Objective("kl", 0.0, settings.penalty, 0.0)
        blank = cls(
            task.types, codec, sums, Network.empty(), sample.effective_rows, found.pooled, objective
        )
        return blank._trained(codec.encode(found.frame), sample, task) if parts else blank

    @property
    def columns(self) -> tuple[str, ...]:
        return self.codec.columns

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        if not self.columns:
            return pl.DataFrame(height=rows)
        if not within:
            return self._rows(self.network.draw(rows, rng), rng)
        condition, steering = self._steered(within, rows, rng)
        if steering is None:
            raise impossible(within)

        def attempt(count: int) -> pl.DataFrame:
            codes, weights = steering.draw(max(count, TRIAL_ROWS), rng)
            # Rows that miss the condition have the largest weights, and must not set the bar.
            frame, met = self._decoded(codes, condition, within, rng)
            return frame.filter(accepted(weights * met, rng))

        return gathered(rows, within, attempt)

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        condition, steering = self._steered(within, TRIAL_ROWS // 4, rng)
        if steering is None:
            return 0.0
        codes, weights = steering.draw(4 * TRIAL_ROWS, rng)
        return float(np.mean(weights * self._decoded(codes, condition, within, rng)[1]))

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        rows = self.effective_rows
        return [
            replace(
                self,
                network=network,
                codec=self.codec.with_masses(lambda mass: resampled(mass, rows, rng)),
            )
            for network in perturbed(self.network, rows, count, rng)
        ]

    def state(self) -> State:
        codec, network = self.codec.state(), self.network.state()
        settings = {
            "sums": [each.stored() for each in self.sums],
            "effective_rows": self.effective_rows,
            "pooled": dict(self.pooled),
            "objective": asdict(self.objective),
        }
        return State(codec.settings | network.settings | settings, codec.arrays | network.arrays)

    @classmethod
    def restore(cls, state: State, types: Mapping[str, ColumnType]) -> Self:
        settings = state.settings
        sums = tuple(Sum.restore(each, types) for each in settings["sums"])
        codec = Codec.restore(state, dict(types) | {each.column: REMAINDER for each in sums})
        if not {name for each in sums for name in (each.column, *each.terms)} <= set(codec.columns):
            raise ValueError("a sum names a column that was not learnt")
        rows = float(settings["effective_rows"])
        if not rows >= 1:
            raise ValueError("a network comes from at least one row")
        network, objective = Network.restore(state, codec.sizes), Objective(**settings["objective"])
        return cls(types, codec, sums, network, rows, dict(settings["pooled"]), objective)

    def _trained(self, codes: Codes, sample: TrainingSample, task: Task) -> Self:
        rng, settings = task.rng, task.spec.generator
        exclusions = find_exclusions(codes, self.codec.sizes, sample.units)
        parameters = Parameters(codes, list(self.codec.cells.values()), exclusions, rng)
        is_target = [part.column == settings.target for part in self.codec.cells]
        emphasis = np.where(is_target, _TARGET_EMPHASIS, 1).astype(np.float32)
        penalty = None
        if (broken := task.broken) is not None:
            penalty = Penalty(settings.penalty, lambda drawn: broken(self._rows(drawn, rng)))
        network, loss, share = train(parameters, codes, sample.units, emphasis, penalty, rng)
        return replace(self, network=network, objective=replace(self.objective, D=loss, R=share))

    def _rows(self, codes: Codes, rng: np.random.Generator) -> pl.DataFrame:
        return completed(self.codec.decode(codes, rng), self.sums, self.types)

    def _steered(
        self, within: Regions, rows: int, rng: np.random.Generator
    ) -> tuple[Condition, Steering | None]:
        # Of a sum, the remainder's cells can tell only whether it is null.
        of_remainders = {
            each.column: Region(region.null, ((-np.inf, np.inf),) * bool(region.intervals))
            for each in self.sums
            if (region := within.get(each.column))
        }
        condition = self.codec.given({**within, **of_remainders})
        return condition, Steering.learnt(
            self.network,
            condition.weights,
            lambda codes: self._decoded(codes, condition, within, rng)[1],
            rows,
            rng,
        )

    def _decoded(
        self, codes: Codes, condition: Condition, within: Regions, rng: np.random.Generator
    ) -> tuple[pl.DataFrame, NDArray[np.bool_]]:
        """The rows of `codes`, and which of them meet the whole condition."""
        frame = completed(condition.rows(codes, rng), self.sums, self.types)
        return frame, contains(within, frame)
