"""The quick baseline: each column's own distribution, tied to the others by correlations."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np
import polars as pl
from pydantic import Field

from synthgate.codec.cells import Codes, NumberCells
from synthgate.codec.numerics import bootstrap
from synthgate.codec.table import Codec
from synthgate.data.types import Floats
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.expressions.regions import Regions
from synthgate.generators.copula.latent import Latent
from synthgate.generators.copula.pair_fit import (
    divergence_of,
    fitted_correlation,
    groups_of,
    pair_tables,
    valid_correlation,
)
from synthgate.generators.interface import Generator, Objective, Task

_TRIAL_ROWS = 20_000
_FEWEST_TRIED = 2_000
_TILTS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
"""The strengths tried for moving shares away from cells that break rules."""
_VALUES_AT_ONCE = 4_000_000


@dataclass(frozen=True, kw_only=True)
class CopulaGenerator(Generator):
    name: ClassVar[str] = "copula"

    latent: Latent
    effective_rows: Annotated[float, Field(ge=1)]

    def __post_init__(self) -> None:
        fits = [share.shape for share in self.latent.shares] == [(n,) for n in _sizes(self.codec)]
        if not fits or self.latent.flagged != _flagged_parts(self.codec):
            raise ValueError("the coordinates do not match the cells")

    @classmethod
    def from_cells(cls, cells: DiscoveredCells, task: Task) -> "CopulaGenerator":
        codec, sample, settings = cells.codec, cells.open, task.spec.generator
        objective = Objective(settings.divergence or "kl", 0.0, settings.penalty, 0.0)
        codes = _with_flags(codec.encode(sample.frame), codec)
        counts = [
            np.bincount(row, minlength=size)[:size]
            for row, size in zip(codes, _sizes(codec), strict=True)
        ]
        shares = tuple(count / count.sum() for count in counts)
        real = pair_tables(codes, [groups_of(share) for share in shares])
        correlation = fitted_correlation(real, len(shares), objective.divergence)
        return cls(
            codec=codec,
            objective=objective,
            pooled=cells.pooled,
            latent=Latent(_flagged_parts(codec), shares, correlation),
            effective_rows=sample.effective_rows,
        )._apply_penalty(real, task)

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        condition = self.codec.given(within)

        def draw_codes(count: int) -> Codes:
            count = min(count, _VALUES_AT_ONCE // len(self.latent.shares))
            count = max(count, _FEWEST_TRIED) if within else count
            return self.latent.draw(count, condition.weights, rng)[0]

        return condition.draw(rows, rng, draw_codes)

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        condition = self.codec.given(within)
        codes, chance = self.latent.draw(_TRIAL_ROWS, condition.weights, rng)
        return chance and chance * condition.share_met(codes, rng)

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        return [self._replicate(rng) for _ in range(count)]

    def _apply_penalty(self, real: Floats, task: Task) -> "CopulaGenerator":
        """The margins tilted away from cells that break rules, as far as lowers D + λ·R."""
        groups = [groups_of(share) for share in self.latent.shares]
        seed = task.rng.integers(2**63)

        def judged(latent: Latent) -> tuple["CopulaGenerator", Codes, Floats]:
            # The same random numbers for every candidate, so that they differ by the tilt alone.
            rng = np.random.default_rng(seed)
            codes, _ = latent.draw(_TRIAL_ROWS, {}, rng)
            broken = task.broken(self.codec.decode(codes, rng)) if task.broken else np.zeros(1)
            codes = _with_flags(codes, self.codec)
            distance = divergence_of(self.objective.divergence, real, pair_tables(codes, groups))
            objective = replace(self.objective, D=float(distance.mean()), R=float(broken.mean()))
            return replace(self, latent=latent, objective=objective), codes, broken - broken.mean()

        plain, codes, excess = judged(self.latent)
        if not plain.objective.R * plain.objective.penalty:
            return plain
        blames = [
            (np.bincount(row, excess, size) / (np.bincount(row, minlength=size) + 10))[:size]
            for row, size in zip(codes, _sizes(self.codec), strict=True)
        ]

        def tilted(tilt: float) -> "CopulaGenerator":
            pairs = zip(self.latent.shares, blames, strict=True)
            masses = (share * np.exp(-tilt * blame) for share, blame in pairs)
            return judged(replace(self.latent, shares=tuple(m / m.sum() for m in masses)))[0]

        return min(
            (plain, *map(tilted, _TILTS)),
            key=lambda model: model.objective.D + model.objective.penalty * model.objective.R,
        )

    def _replicate(self, rng: np.random.Generator) -> Self:
        """A draw from the posterior of the shares, and from the correlations' normal limit."""
        latent, rows = self.latent, self.effective_rows
        filled = np.ones(len(latent.shares))
        for part, flag in latent.flags.items():
            filled[part] = latent.shares[flag][0]
        masses = (bootstrap(s, rows * f, rng) for s, f in zip(latent.shares, filled, strict=True))
        root = np.linalg.cholesky(latent.correlation)
        noise = rng.standard_normal(root.shape) / np.sqrt(2 * rows * np.outer(filled, filled))
        moved = valid_correlation(root @ (np.eye(len(root)) + noise + noise.T) @ root.T)
        return replace(
            self,
            codec=self.codec.bootstrap(rows, rng),
            latent=Latent(latent.flagged, tuple(mass / mass.sum() for mass in masses), moved),
        )


def _flagged_parts(codec: Codec) -> tuple[int, ...]:
    """The parts whose nulls get a coordinate of their own."""
    return tuple(
        index
        for index, cells in enumerate(codec.cells.values())
        if isinstance(cells, NumberCells) and cells.nullable and cells.filled > 1
    )


def _sizes(codec: Codec) -> list[int]:
    """The cells of each coordinate."""
    flagged = _flagged_parts(codec)
    sizes = [size - (index in flagged) for index, size in enumerate(codec.sizes)]
    return sizes + [2] * len(flagged)


def _with_flags(codes: Codes, codec: Codec) -> Codes:
    return np.vstack(
        [codes, *(codes[part] == codec.sizes[part] - 1 for part in _flagged_parts(codec))]
    )
