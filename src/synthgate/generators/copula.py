"""The quick baseline: each column's own distribution, tied to the others by correlations."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl

from synthgate.generators.codec.cells import Codes
from synthgate.generators.codec.table import Codec, Condition
from synthgate.generators.exact.discovery import discover
from synthgate.generators.exact.sample import Sample, resampled
from synthgate.generators.interface import Objective, Regions, State, Task
from synthgate.generators.numerics import accepted, draw_members
from synthgate.generators.pair_fit import (
    divergence_of,
    fitted_correlation,
    groups_of,
    normal_scores,
    pair_tables,
    valid_correlation,
)
from synthgate.tables.types import ColumnType, Floats

_TRIAL_ROWS = 20_000
_TILTS = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_VALUES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class CopulaGenerator:
    """A part's cell is a stretch of one coordinate of a correlated standard normal vector."""

    name: ClassVar[str] = "copula"

    codec: Codec
    shares: tuple[Floats, ...]
    correlation: Floats
    effective_rows: float
    pooled: Mapping[str, float]
    objective: Objective

    @classmethod
    def fit(cls, task: Task) -> Self:
        sample = Sample.of(task, cls.name)
        found = discover(sample, task.types, task.spec, task.rng)
        codes, sizes = found.codec.encode(found.frame), found.codec.sizes
        shares = tuple(
            np.bincount(row, minlength=size) / row.size
            for row, size in zip(codes, sizes, strict=True)
        )
        settings = task.spec.generator
        objective = Objective(settings.divergence or "kl", 0.0, settings.penalty, 0.0)
        model = cls(found.codec, shares, np.eye(0), sample.effective_rows, found.pooled, objective)
        if not sizes:
            return model
        real = pair_tables(codes, [groups_of(share) for share in shares])
        correlation = fitted_correlation(real, objective.divergence)
        return replace(model, correlation=correlation)._penalised(real, task)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.codec.columns

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        condition = self.codec.given(within)

        def draw_codes(count: int) -> Codes:
            count = min(count, _VALUES_AT_ONCE // len(self.shares))
            return self._codes(max(count, 2000) if within else count, condition, rng)[0]

        return condition.draw(rows, rng, draw_codes)

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        condition = self.codec.given(within)
        codes, chance = self._codes(_TRIAL_ROWS, condition, rng)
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
        arrays = {f"shares.{index}": share for index, share in enumerate(self.shares)}
        return State(
            codec.settings | settings, codec.arrays | arrays | {"correlation": self.correlation}
        )

    @classmethod
    def restore(cls, state: State, types: Mapping[str, ColumnType]) -> Self:
        codec, settings = Codec.restore(state, types), state.settings
        shares = tuple(
            state.arrays[f"shares.{index}"].reshape(size) for index, size in enumerate(codec.sizes)
        )
        correlation = state.arrays["correlation"].reshape(len(shares), len(shares))
        if not all((share >= 0).all() and np.isclose(share.sum(), 1) for share in shares):
            raise ValueError("shares must add up to one")
        if not np.isfinite(np.linalg.cholesky(correlation)).all() or settings["effective_rows"] < 1:
            raise ValueError("correlations must be finite, and from at least one row")
        objective = Objective(**settings["objective"])
        rows = float(settings["effective_rows"])
        return cls(codec, shares, correlation, rows, dict(settings["pooled"]), objective)

    def _codes(
        self, count: int, condition: Condition, rng: np.random.Generator
    ) -> tuple[Codes, float]:
        """At most `count` rows of codes under a condition, and the chance of that condition.

        The parts that it touches are drawn first, each inside its allowed cells, and a row is kept
        in proportion to the chance that it had of meeting them.
        """
        chances = {i: weights @ self.shares[i] for i, weights in condition.weights.items()}
        order = sorted(range(len(self.shares)), key=lambda part: chances.get(part, 2))
        root = np.linalg.cholesky(self.correlation[np.ix_(order, order)])
        cuts = [normal_scores(np.append(0, self.shares[part].cumsum())) for part in order]
        noise, weight = np.empty((len(chances), count)), np.ones(count)
        for k, part in enumerate(order[: len(chances)]):
            allowed = condition.weights[part] * (self.shares[part] > 0)
            noise[k], chance = _within(root[k, :k] @ noise[:k], root[k, k], cuts[k], allowed, rng)
            weight *= chance
        noise = noise[:, accepted(weight, rng)]
        rest = rng.standard_normal((len(order) - len(noise), noise.shape[1]))
        codes = np.empty((len(order), noise.shape[1]), np.int32)
        for part, cut, latent in zip(order, cuts, root @ np.vstack([noise, rest]), strict=True):
            codes[part] = np.searchsorted(cut[1:-1], latent)
        return codes, float(weight.mean())

    def _penalised(self, real: Floats, task: Task) -> Self:
        """The margins tilted away from cells that break rules, as far as lowers D + λ·R."""
        groups = [groups_of(share) for share in self.shares]
        seed = task.rng.integers(2**63)

        def judged(model: Self) -> tuple[Self, Codes, Floats]:
            # The same random numbers for every candidate, so that they differ by the tilt alone.
            rng = np.random.default_rng(seed)
            codes, _ = model._codes(_TRIAL_ROWS, model.codec.given(None), rng)
            broken = task.broken(model.codec.decode(codes, rng)) if task.broken else np.zeros(1)
            distance = divergence_of(self.objective.divergence, real, pair_tables(codes, groups))
            objective = replace(self.objective, D=float(distance.mean()), R=float(broken.mean()))
            return replace(model, objective=objective), codes, broken - broken.mean()

        plain, codes, excess = judged(self)
        if not plain.objective.R * plain.objective.penalty:
            return plain
        blame = [
            np.bincount(row, excess, share.size) / (np.bincount(row, minlength=share.size) + 10)
            for row, share in zip(codes, self.shares, strict=True)
        ]

        def tilted(tilt: float) -> Self:
            shares = (s * np.exp(-tilt * b) for s, b in zip(self.shares, blame, strict=True))
            return judged(replace(self, shares=tuple(s / s.sum() for s in shares)))[0]

        return min(
            map(tilted, _TILTS),
            key=lambda model: model.objective.D + model.objective.penalty * model.objective.R,
        )

    def _replicate(self, rng: np.random.Generator) -> Self:
        """A draw from the posterior of the shares, and from the correlations' normal limit."""
        rows, parts = self.effective_rows, len(self.shares)
        shares = (resampled(share, rows, rng) for share in self.shares)
        root = np.linalg.cholesky(self.correlation)
        noise = rng.standard_normal((parts, parts))
        moved = root @ (np.eye(parts) + (noise + noise.T) / np.sqrt(2 * rows)) @ root.T
        return replace(
            self,
            codec=self.codec.with_masses(lambda mass: resampled(mass, rows, rng)),
            shares=tuple(share / share.sum() for share in shares),
            correlation=valid_correlation(moved),
        )


def _within(
    means: Floats, spread: float, cuts: Floats, allowed: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Standard normal noise that puts mean + spread·noise in allowed cells, and its chance."""
    from scipy.special import ndtr, ndtri

    edges = np.flatnonzero(np.diff(allowed, prepend=-1, append=-1))
    runs = np.flatnonzero(allowed[edges[:-1]])
    if not runs.size:
        return np.zeros(means.size), np.zeros(means.size)
    low, high = (ndtr((cuts[edges[runs + end]] - means[:, None]) / spread) for end in (0, 1))
    mass = (high - low) * allowed[edges[runs]]
    rows = np.arange(means.size)
    chosen = draw_members(mass.ravel(), np.arange(means.size + 1) * runs.size, rows, rng)
    place = rng.uniform(low.ravel()[chosen], high.ravel()[chosen])
    chance = mass.sum(axis=1)
    return ndtri(np.clip(place, 1e-300, 1 - 1e-16)), np.where(chance > 1e-12, chance, 0)
