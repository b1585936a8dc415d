"""The quick baseline: each column's own distribution, tied to the others by correlations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Annotated, ClassVar, Self

import numpy as np
import polars as pl
from pydantic import Field

from synthgate.codec.cells import Codes, NumberCells
from synthgate.codec.numerics import accept_by_weight, bootstrap, draw_members
from synthgate.codec.stored import Array
from synthgate.codec.table import Codec
from synthgate.data.types import Floats
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.expressions.regions import Regions
from synthgate.generators.copula.pair_fit import (
    cuts_of,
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


@dataclass(frozen=True)
class Latent:
    """Cells as stretches of the coordinates of a correlated standard normal vector.

    There is one for each part, and then one for whether each `flagged` part is null. Null has no
    place among a column's ordered values: put at one end, it would weaken all their correlations.
    """

    flagged: tuple[int, ...]
    shares: tuple[Array[Floats], ...]
    """By coordinate. Those of a flagged part are among the rows where it is not null."""
    correlation: Array[Floats]

    def __post_init__(self) -> None:
        if not all((share >= 0).all() and np.isclose(share.sum(), 1) for share in self.shares):
            raise ValueError("shares must add up to one")
        if np.linalg.cholesky(self.correlation).shape != (len(self.shares),) * 2:
            raise ValueError("each pair of coordinates needs a correlation")

    @cached_property
    def flags(self) -> dict[int, int]:
        """The coordinate of each flagged part's flag."""
        first = len(self.shares) - len(self.flagged)
        return {part: first + index for index, part in enumerate(self.flagged)}

    @cached_property
    def _cuts(self) -> list[Floats]:
        cuts = [cuts_of(share) for share in self.shares]
        line = np.linspace(-8, 8, 801)
        middles, below = (line[1:] + line[:-1]) / 2, np.vectorize(NormalDist().cdf)
        for part, flag in self.flags.items():
            # Among the rows that are not null, a coordinate correlated with its flag is skewed.
            rho = self.correlation[part, flag]
            if abs(rho) > 1e-3:
                kept = below((cuts[flag][1] - rho * middles) / np.sqrt(1 - rho**2))
                ends = np.append(0, (np.exp(-(middles**2) / 2) * kept).cumsum())
                cuts[part][1:-1] = np.interp(self.shares[part].cumsum()[:-1], ends / ends[-1], line)
        return cuts

    def draw(
        self, count: int, weights: Mapping[int, Floats], rng: np.random.Generator
    ) -> tuple[Codes, float]:
        """At most `count` rows of the parts' codes under `weights`, and the weights' mean.

        The coordinates that they touch are drawn first, each inside its allowed cells, and a row is
        kept in proportion to the chance that it had of meeting them.
        """
        allowed, afterwards = self._by_coordinate(weights)
        chances = {index: cells @ self.shares[index] for index, cells in allowed.items()}
        order = sorted(range(len(self.shares)), key=lambda index: chances.get(index, 2))
        root = np.linalg.cholesky(self.correlation[np.ix_(order, order)])
        noise, weight = np.empty((len(allowed), count)), np.ones(count)
        for k, index in enumerate(order[: len(allowed)]):
            means = root[k, :k] @ noise[:k]
            noise[k], chance = _within(means, root[k, k], self._cuts[index], allowed[index], rng)
            weight *= chance
        noise = noise[:, accept_by_weight(weight, rng)]
        rest = rng.standard_normal((len(order) - len(noise), noise.shape[1]))
        codes = np.empty((len(order), noise.shape[1]), np.int32)
        for index, values in zip(order, root @ np.vstack([noise, rest]), strict=True):
            codes[index] = np.searchsorted(self._cuts[index][1:-1], values)
        for part, flag in self.flags.items():
            codes[part, codes[flag] == 1] = self.shares[part].size
        for part in afterwards:
            codes = codes[:, rng.random(codes.shape[1]) < weights[part][codes[part]]]
        kept = codes.shape[1] / max(noise.shape[1], 1)
        return codes[: len(codes) - len(self.flagged)], float(weight.mean() * kept)

    def _by_coordinate(self, weights: Mapping[int, Floats]) -> tuple[dict[int, Floats], list[int]]:
        """Weights by coordinate, and the parts left out because they allow both null and values."""
        allowed, afterwards = {}, []
        for part, cells in weights.items():
            if part not in self.flags:
                allowed[part] = cells
            elif not cells[-1]:
                allowed[part], allowed[self.flags[part]] = cells[:-1], np.array([1.0, 0.0])
            elif not cells[:-1].any():
                allowed[self.flags[part]] = np.array([0.0, cells[-1]])
            else:
                afterwards.append(part)
        return allowed, afterwards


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
        codec, shares = self.codec.bootstrap(rows, rng), tuple(mass / mass.sum() for mass in masses)
        return replace(self, codec=codec, latent=Latent(latent.flagged, shares, moved))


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
    flags = (codes[part] == codec.sizes[part] - 1 for part in _flagged_parts(codec))
    return np.vstack([codes, *flags])
