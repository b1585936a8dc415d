"""Sums of vectors of any length over private rows, in groups that share no row."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from synthgate.analyses.tails import DRAWS, Clipping, Tail, edges_for, histogram, lengths_of
from synthgate.data.types import Floats
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator

Vectors = Callable[[pl.DataFrame], Sequence[Floats]]
"""For each group, [row, dimension]."""

# Rows are measured in whole steps, so many to their bound. Sums of products stay exact in floats.
_STEPS, _STEPS_OF_FACTORS = 2**20, 2**12


@dataclass(frozen=True)
class NoisySum:
    draws: Floats
    """[draw, dimension]: what the real sum may be, given the noise and what the clipping cut."""
    tail: Tail


def noisy_sums(
    curator: Curator,
    vectors: Vectors,
    synthetic: Sequence[Floats],
    *,
    scale: float,
    rho: float,
    purpose: str,
    rng: np.random.Generator,
    may_turn: bool,
) -> list[NoisySum | None]:
    """None for a group that is lost in the noise. A synthetic row is worth `scale` real ones."""
    edges = [edges_for(lengths_of(each)) for each in synthetic]
    share = SHARES.vector_lengths if synthetic[0].shape[1] > 1 else SHARES.number_lengths
    counts = curator.measure(
        curator.tabulate(partial(_histograms, vectors, edges)),
        np.asarray,
        sensitivity=1,
        rho=share * rho,
        purpose=f"{purpose}: how far rows reach",
    )
    rho *= 1 - share
    tails = [
        Tail.of(noisy, counts.sigma, own, scale, rng, may_turn=may_turn)
        for noisy, own in zip(counts.values, synthetic, strict=True)
    ]
    noise = curator.sigma(1, rho)
    clippings = [each.best_clipping(noise) if each else Clipping(1, 1) for each in tails]
    sums = curator.measure(
        curator.tabulate(partial(_sums, vectors, clippings)),
        np.asarray,
        sensitivity=_reach(_STEPS, synthetic),
        rho=rho,
        purpose=purpose,
    )
    found: list[NoisySum | None] = []
    for own, clipping, tail in zip(sums.values, clippings, tails, strict=True):
        kept = rng.normal(own, sums.sigma, (DRAWS, len(own))) * clipping.bound / _STEPS
        found.append(NoisySum(kept + tail.cut(clipping), tail) if tail else None)
    return found


def noisy_products(
    curator: Curator, vectors: Vectors, bounds: Sequence[float], size: int, rho: float, purpose: str
) -> list[tuple[Floats, float]]:
    """Each group's Σ v vᵀ with rows clipped to its bound, and the σ of an entry's noise."""
    noisy = curator.measure(
        curator.tabulate(partial(_products, vectors, bounds)),
        np.asarray,
        sensitivity=math.ceil((_STEPS_OF_FACTORS + math.sqrt(size)) ** 2),
        rho=rho,
        purpose=purpose,
    )
    units = (np.array(bounds) / _STEPS_OF_FACTORS) ** 2
    return [(own * unit, noisy.sigma * unit) for own, unit in zip(noisy.values, units, strict=True)]


def _reach(steps: int, synthetic: Sequence[Floats]) -> int:
    """Rounding lengthens a row by at most half the root of its dimensions."""
    return steps + math.ceil(math.sqrt(synthetic[0].shape[1]))


def _in_steps(vectors: Floats, clipping: Clipping, steps: int) -> Floats:
    return np.rint(clipping(vectors) / clipping.bound * steps)


def _histograms(vectors: Vectors, edges: Sequence[Floats], frame: pl.DataFrame) -> np.ndarray:
    return np.array(list(map(histogram, map(lengths_of, vectors(frame)), edges)))


def _sums(vectors: Vectors, clippings: Sequence[Clipping], frame: pl.DataFrame) -> np.ndarray:
    rows = map(partial(_in_steps, steps=_STEPS), vectors(frame), clippings)
    return np.array([each.astype(np.int64).sum(axis=0) for each in rows])


def _products(vectors: Vectors, bounds: Sequence[float], frame: pl.DataFrame) -> np.ndarray:
    rows = map(
        partial(_in_steps, steps=_STEPS_OF_FACTORS), vectors(frame), map(Clipping, bounds, bounds)
    )
    return np.array([each.T @ each for each in rows]).astype(np.int64)
