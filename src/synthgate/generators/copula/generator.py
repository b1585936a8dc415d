"""The quick baseline: each column's own distribution, tied to the others by correlations."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl

from synthgate.codec.cells import Codes, NumberCells
from synthgate.codec.state import State
from synthgate.codec.table import Codec
from synthgate.data.types import ColumnType, Floats
from synthgate.discovery.cells.exact.cells import discover
from synthgate.discovery.cells.exact.sample import TrainingSample, resampled
from synthgate.expressions.regions import Regions
from synthgate.generators.copula.latent import Latent
from synthgate.generators.copula.pair_fit import (
    divergence_of,
    fitted_correlation,
    groups_of,
    pair_tables,
    valid_correlation,
)
from synthgate.generators.interface import Objective, Task

_TRIAL_ROWS = 20_000
_TILTS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_VALUES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class CopulaGenerator:
    name: ClassVar[str] = "copula"
    hidden: ClassVar[Mapping[str, float]] = {}

    codec: Codec
    latent: Latent
    effective_rows: float
    pooled: Mapping[str, float]
    objective: Objective

    @classmethod
    def fit(cls, task: Task) -> "CopulaGenerator":
        sample = TrainingSample.of(task.curator, task.rng)
        found = discover(sample, task.table, task.rng)
        codec, settings = found.codec, task.spec.generator
        objective = Objective(settings.divergence or "kl", 0.0, settings.penalty, 0.0)
        codes = _with_flags(codec.encode(found.frame), codec)
        counts = [
            np.bincount(row, minlength=size)[:size]
            for row, size in zip(codes, _sizes(codec), strict=True)
        ]
        shares = tuple(count / count.sum() for count in counts)
        real = pair_tables(codes, [groups_of(share) for share in shares])
        latent = Latent(_flagged(codec), shares, fitted_correlation(real, objective.divergence))
        model = cls(codec, latent, sample.effective_rows, found.pooled, objective)
        return model._penalised(real, task) if shares else model

    @property
    def columns(self) -> tuple[str, ...]:
        return self.codec.columns

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        condition = self.codec.given(within)

        def draw_codes(count: int) -> Codes:
            count = min(count, _VALUES_AT_ONCE // len(self.latent.shares))
            return self.latent.draw(max(count, 2000) if within else count, condition.weights, rng)[
                0
            ]

        return condition.draw(rows, rng, draw_codes)

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        condition = self.codec.given(within)
        codes, chance = self.latent.draw(_TRIAL_ROWS, condition.weights, rng)
        return chance and chance * condition.decode(codes, rng).height / codes.shape[1]

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        return [self._replicate(rng) for _ in range(count)]

    def state(self) -> State:
        codec = self.codec.state()
        settings = {
            "effective_rows": self.effective_rows,
            "pooled": dict(self.pooled),
            "objective": asdict(self.objective),
        }
        arrays = {f"shares.{index}": share for index, share in enumerate(self.latent.shares)}
        return State(
            codec.settings | settings,
            codec.arrays | arrays | {"correlation": self.latent.correlation},
        )

    @classmethod
    def restore(cls, state: State, types: Mapping[str, ColumnType]) -> Self:
        codec, settings = Codec.restore(state, types), state.settings
        shares = tuple(
            state.arrays[f"shares.{index}"].reshape(size)
            for index, size in enumerate(_sizes(codec))
        )
        correlation = state.arrays["correlation"].reshape(len(shares), len(shares))
        if not all((share >= 0).all() and np.isclose(share.sum(), 1) for share in shares):
            raise ValueError("shares must add up to one")
        if not np.isfinite(np.linalg.cholesky(correlation)).all() or settings["effective_rows"] < 1:
            raise ValueError("correlations must be finite, and from at least one row")
        objective = Objective(**settings["objective"])
        rows = float(settings["effective_rows"])
        return cls(
            codec,
            Latent(_flagged(codec), shares, correlation),
            rows,
            dict(settings["pooled"]),
            objective,
        )

    def _penalised(self, real: Floats, task: Task) -> "CopulaGenerator":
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
        masses = (resampled(s, rows * f, rng) for s, f in zip(latent.shares, filled, strict=True))
        root = np.linalg.cholesky(latent.correlation)
        noise = rng.standard_normal(root.shape) / np.sqrt(2 * rows * np.outer(filled, filled))
        moved = valid_correlation(root @ (np.eye(len(root)) + noise + noise.T) @ root.T)
        return replace(
            self,
            codec=self.codec.with_masses(lambda mass: resampled(mass, rows, rng)),
            latent=Latent(latent.flagged, tuple(mass / mass.sum() for mass in masses), moved),
        )


def _flagged(codec: Codec) -> tuple[int, ...]:
    return tuple(
        index
        for index, cells in enumerate(codec.cells.values())
        if isinstance(cells, NumberCells) and cells.nullable and cells.filled > 1
    )


def _sizes(codec: Codec) -> list[int]:
    flagged = _flagged(codec)
    return [size - (index in flagged) for index, size in enumerate(codec.sizes)] + [2] * len(
        flagged
    )


def _with_flags(codes: Codes, codec: Codec) -> Codes:
    return np.vstack([codes, *(codes[part] == codec.sizes[part] - 1 for part in _flagged(codec))])
