"""Cells as stretches of the coordinates of a correlated standard normal vector."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from synthgate.codec.cells import Codes
from synthgate.codec.numerics import accept_by_weight, draw_members
from synthgate.codec.stored import Array
from synthgate.data.types import Floats
from synthgate.generators.copula.pair_fit import cuts_of


@dataclass(frozen=True)
class Latent:
    """There is a coordinate for each part, and then one for whether each `flagged` part is null.

    Null has no place among a column's ordered values: put at one end, it would weaken every
    correlation of theirs.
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
