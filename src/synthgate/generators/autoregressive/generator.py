"""The autoregressive generator: exclusions and the network, put together."""

import logging
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Annotated, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from synthgate.codec.cells import Codes, LevelCells
from synthgate.codec.numerics import accept_by_weight
from synthgate.codec.table import Codec, Condition, draw_until, impossible_condition
from synthgate.data.types import Floats, Singles
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.discovery.structure.exclusions.empty_cells import (
    exclusions_of_checks,
    find_exclusions,
)
from synthgate.discovery.structure.relation import Finding
from synthgate.expressions.regions import Regions, contains
from synthgate.generators.autoregressive.network import (
    ROWS_AT_ONCE,
    TRIAL_ROWS,
    ImportanceSampler,
    Network,
    logit_variances,
)
from synthgate.generators.copula.pair_fit import groups_of
from synthgate.generators.interface import Generator, Objective, Task

logger = logging.getLogger(__name__)

_TARGET_EMPHASIS = 3.0
"""How many times the target column counts in the likelihood: a round number."""
_MAX_WEIGHT = 1e6
"""Far above any that training gives, and far below overflow in single precision."""

_MAX_LEVELS = 1024
_MAX_GROUPS = 256

_WIDENING = 1.25
"""For what the approximation leaves out: the hidden layer's own uncertainty, and misfit."""
_ROWS_A_DIRECTION = 50


@dataclass(frozen=True, kw_only=True)
class AutoregressiveGenerator(Generator):
    name: ClassVar[str] = "autoregressive"

    network: Network
    effective_rows: Annotated[float, Field(ge=1)]
    found: tuple[Finding, ...] = ()

    def __post_init__(self) -> None:
        if self.network.sizes != self.codec.sizes:
            raise ValueError("the network does not match the cells")
        if not all((np.abs(array) < _MAX_WEIGHT).all() for array in self.network.arrays):
            raise ValueError("a weight is out of range")

    @classmethod
    def from_cells(cls, cells: DiscoveredCells, task: Task) -> Self:
        # Numba takes a fifth of a second to load, which drawing from a model need not wait for.
        from synthgate.generators.autoregressive.parameters import Parameters
        from synthgate.generators.autoregressive.training import Trainer

        settings, rng = task.spec.generator, task.rng
        logger.info("Fitting a network to %s rows", f"{cells.open.frame.height:,}")
        sample = cells.open
        # The target comes last, so that the network learns to predict it from all the rest.
        parts = sorted(cells.codec.cells.items(), key=lambda p: p[0].column == settings.target)
        codec = _group_rare_levels(replace(cells.codec, cells=dict(parts)), sample.frame)
        codec, exclusions, found = find_exclusions(codec, sample, task.spec.structure)
        codes = codec.encode(sample.frame)
        exclusions += exclusions_of_checks(task.checks, codec, codes, rng)
        all_cells = list(codec.cells.values())
        parameters = Parameters(codes, all_cells, exclusions, sample.effective_rows, rng)
        is_target = [part.column == settings.target for part in codec.cells]
        emphasis = np.where(is_target, _TARGET_EMPHASIS, 1).astype(np.float32)

        def breaks(drawn: Codes) -> NDArray[np.bool_]:
            assert task.broken is not None
            return task.broken(codec.decode(drawn, rng))

        broken = breaks if task.broken else None
        trainer = Trainer(parameters, emphasis, settings.penalty, broken, rng)
        network, loss, share = trainer.train(codes, sample.units)
        return cls(
            codec=codec,
            objective=Objective("kl", loss, settings.penalty, share),
            pooled=cells.pooled,
            network=network,
            effective_rows=sample.effective_rows,
            found=tuple(found),
        )

    def findings(self) -> list[Finding]:
        return [*self.found, *super().findings()]

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        if not within:
            return self.codec.decode(self.network.draw(rows, rng), rng)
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
            for network in _replicate_networks(self.network, rows, count, rng)
        ]

    def _sampler_within(
        self, within: Regions, rows: int, rng: np.random.Generator
    ) -> tuple[Condition, ImportanceSampler | None]:
        condition = self.codec.given(within)

        def meets(codes: Codes) -> NDArray[np.bool_]:
            return self._decode_within(codes, condition, within, rng)[1]

        return condition, ImportanceSampler.fit(self.network, condition.weights, meets, rows, rng)

    def _decode_within(
        self, codes: Codes, condition: Condition, within: Regions, rng: np.random.Generator
    ) -> tuple[pl.DataFrame, NDArray[np.bool_]]:
        """The rows of `codes`, and which of them meet the whole condition."""
        frame = condition.rows(codes, rng)
        return frame, contains(within, frame)


def _group_rare_levels(codec: Codec, frame: pl.DataFrame) -> Codec:
    """Too many levels that go with one cell of the most telling other part share a cell."""
    crowded = {
        part: cells
        for part, cells in codec.cells.items()
        if isinstance(cells, LevelCells) and cells.filled > _MAX_LEVELS
    }
    if not crowded:
        return codec
    codes = dict(zip(codec.cells, codec.encode(frame), strict=True))
    others = [row for part, row in codes.items() if codec.cells[part].size <= _MAX_GROUPS]
    grouped = {part: _group_levels(cells, codes[part], others) for part, cells in crowded.items()}
    return replace(codec, cells={**codec.cells, **grouped})


def _group_levels(cells: LevelCells, levels: Codes, others: list[Codes]) -> LevelCells:
    groups, best = np.zeros(cells.filled, np.intp), 0
    for other in others:
        size = other.max() + 1
        counts = np.bincount(levels * size + other, minlength=cells.size * size).reshape(-1, size)
        # The rows that knowing the level gets right, beyond always guessing the commonest cell.
        gain = counts[: cells.filled].max(axis=1).sum() - counts.sum(axis=0).max()
        if gain > best:
            groups, best = counts[: cells.filled].argmax(axis=1), gain
    rank = (-cells.mass).argsort(kind="stable").argsort()
    own = _MAX_LEVELS - _MAX_GROUPS
    keys = np.where(rank < own, rank, own + groups)
    order = keys.argsort(kind="stable")
    return replace(
        cells,
        levels=tuple(cells.levels[index] for index in order),
        mass=cells.mass[order],
        cell=np.unique(keys[order], return_inverse=True)[1],
    )


def _replicate_networks(
    network: Network, rows: float, count: int, rng: np.random.Generator
) -> list[Network]:
    """Other networks that the same number of rows might have given, from the network alone.

    The output layer is drawn from its Laplace approximation, with the Fisher information factored
    into one for the hidden layer and one for the cells (Ritter, Botev and Barber 2018).
    """
    weights = np.repeat(network.weights[None], count, axis=0)
    biases = np.repeat(network.biases[None], count, axis=0)
    codes = network.draw(ROWS_AT_ONCE, rng)
    all_chances = []
    for span, (hidden, chances) in zip(network.spans, network.walk(codes), strict=True):
        all_chances.append(chances)
        directions = _whitening(hidden, int(rows // _ROWS_A_DIRECTION))
        # Single cells have too few rows for their ties to earlier parts to be learnt one by one.
        groups = groups_of(chances.mean(axis=1, dtype=np.float64))
        grouped = (groups == np.arange(groups.max() + 1)[:, None]).astype(np.float32) @ chances
        spread = _spread(grouped, rows, 4 * len(directions))[:, None]
        moves = (rng.standard_normal((count, len(grouped), len(directions))) * spread) @ directions
        own = rng.standard_normal((count, len(chances))) * _spread(chances, rows, 1)
        weights[:, span] += moves[:, groups]
        biases[:, span] += own - (moves @ hidden.mean(axis=0))[:, groups]
    ties = network.ties.replicates(codes, all_chances, rows, count, rng) if network.ties else []
    return [
        replace(network, weights=w, biases=b, ties=t)
        for w, b, t in zip_longest(weights, biases, ties)
    ]


def _spread(chances: Singles, rows: float, prior: float) -> Floats:
    information = rows * (chances * (1 - chances)).mean(axis=1, dtype=np.float64)
    return _WIDENING * np.sqrt(logit_variances(information + prior))


def _whitening(hidden: Singles, most: int) -> Floats:
    """The hidden layer's main directions, scaled so that each has variance 1 over the rows."""
    variances, vectors = np.linalg.eigh(np.cov(hidden, rowvar=False))
    kept = np.flatnonzero(variances > max(1e-4 * variances[-1], 1e-9))[::-1][:most]
    return np.asarray((vectors[:, kept] / np.sqrt(variances[kept])).T)
