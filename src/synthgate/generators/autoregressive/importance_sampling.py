"""Drawing from the network under a condition, by importance sampling with a learnt proposal.

A part that the condition touches is drawn from its allowed cells. Earlier parts are tilted toward
the cells that go with the condition, by the cross-entropy method (Rubinstein 1997). Each row's
weight undoes both, so the tilts affect only the speed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.data.types import Floats
from synthgate.generators.autoregressive.network import Network, Singles, blocks, draw_cells

TRIAL_ROWS = 4096
_MAX_TRIAL_ROWS = 1 << 18
_ROUNDS = 6
_EFFECTIVE_ROWS = 1000
_EFFICIENT = 0.2
"""The share of rows accepted at which further tilting is not worth its time."""
_NEGLIGIBLE = 1e-12
"""A cell less likely than this is excluded, or as good as."""


@dataclass(frozen=True)
class ImportanceSampler:
    network: Network
    allowed: Mapping[int, Floats]
    """The share allowed of each cell, for the parts that the condition touches."""
    tilts: list[Floats]

    @classmethod
    def fit(
        cls,
        network: Network,
        allowed: Mapping[int, Floats],
        meets: Callable[[Codes], NDArray[np.bool_]],
        wanted: int,
        rng: np.random.Generator,
    ) -> "ImportanceSampler | None":
        """Tilts worth learning for `wanted` rows; None if no row meets the condition.

        `meets` judges what the cells cannot.
        """
        sampler = cls(network, allowed, _reachable(network, allowed))
        if not all(tilt.any() for tilt in sampler.tilts):
            return None
        rows, rounds = TRIAL_ROWS, 0
        while rounds < _ROUNDS:
            codes, weights = sampler.draw(rows, rng)
            weights *= meets(codes)
            hits = np.flatnonzero(weights)
            if hits.size < 10 and rows < _MAX_TRIAL_ROWS:
                rows *= 4
                continue
            if not hits.size:
                return sampler if rounds else None
            if weights.mean() / weights.max() > min(_EFFICIENT, wanted / (4 * TRIAL_ROWS)):
                break
            sampler, rounds = sampler._update_tilts(codes[:, hits], weights[hits]), rounds + 1
            effective = weights.sum() ** 2 / (weights @ weights)
            rows = int(np.clip(rows * _EFFECTIVE_ROWS / effective, TRIAL_ROWS, 4 * TRIAL_ROWS))
        return sampler

    def draw(self, rows: int, rng: np.random.Generator) -> tuple[Codes, Floats]:
        """Codes and their weights, whose mean is the chance of the allowed cells."""
        codes, weights = np.empty((len(self.tilts), rows), np.int32), []
        for block in blocks(codes):
            weight = np.ones(block.shape[1])
            for part, (_, chances) in enumerate(self.network.walk(block)):
                proposal = self._proposal(part, chances)
                block[part] = draw_cells(proposal, rng)
                weight *= proposal[-1] / np.maximum(self.tilts[part][block[part]], 1e-30)
            weights.append(weight)
        return codes, np.concatenate(weights)

    def _proposal(self, part: int, chances: Singles) -> Singles:
        chances *= chances > _NEGLIGIBLE
        chances *= (self.tilts[part] * self.allowed.get(part, 1)).astype(np.float32)[:, None]
        return chances

    def _update_tilts(self, codes: Codes, weights: Floats) -> "ImportanceSampler":
        """One step of iterative scaling toward the weighted rows, where they show a real gap."""
        weights = weights / weights.max()
        weights *= weights.sum() / (weights @ weights)
        expected = [np.zeros(size) for size in self.network.sizes]
        for block, (weight,) in zip(blocks(codes), blocks(weights[None]), strict=True):
            for part, (_, chances) in enumerate(self.network.walk(block)):
                proposal = self._proposal(part, chances)
                expected[part] += proposal @ (weight / proposal.sum(axis=0).clip(1e-30))
        tilts = []
        for tilt, row, mean in zip(self.tilts, codes, expected, strict=True):
            seen = np.bincount(row, weights, mean.size)
            chi_square = ((seen - mean) ** 2 / (mean + 0.5)).sum()
            noise = (mean / (mean + 0.5)).sum()
            trust = max(0, 1 - 1.5 * noise / max(chi_square, 1e-9))
            moved = tilt * ((seen + 0.5) / (mean + 0.5)) ** trust
            tilts.append(moved / moved.max())
        return ImportanceSampler(self.network, self.allowed, tilts)


def _reachable(network: Network, allowed: Mapping[int, Floats]) -> list[Floats]:
    """1 for each cell from which the exclusions leave a way to meet the condition, else 0."""
    reachable = [np.ones(size) * (allowed.get(i, 1.0) > 0) for i, size in enumerate(network.sizes)]
    for exclusion in sorted(network.exclusions, key=lambda exclusion: -exclusion.part):
        reachable[exclusion.parent] *= (~exclusion.table[reachable[exclusion.part] > 0]).any(axis=0)
    return reachable
