"""Sums of vectors of any length over private rows, in groups that share no row.

Where a person's rows count as one, each vector is a person's sum, and a person may be in `overlap`
of the groups.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from synthgate.analyses.exact import for_each_row, unit_sums
from synthgate.analyses.tails import DRAWS, Clipping, Tail, edges_for, histogram, lengths_of
from synthgate.data.types import Floats
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator

Vectors = Callable[[pl.DataFrame], Sequence[Floats]]
"""For each group, [row, dimension]."""
Factors = Callable[[pl.DataFrame], Sequence[tuple[Floats, np.ndarray | None]]]
"""The same, with whose each row is."""

# Rows are measured in whole steps, so many to their bound. Sums of products stay exact in floats.
_STEPS, _STEPS_OF_FACTORS = 2**20, 2**15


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
    overlap: int,
) -> list[NoisySum | None]:
    """None for a group that is lost in the noise. A synthetic row is worth `scale` real ones."""
    edges = [edges_for(lengths_of(each)) for each in synthetic]
    share = SHARES.vector_lengths if synthetic[0].shape[1] > 1 else SHARES.number_lengths
    counts = curator.measure(
        curator.tabulate(partial(_histograms, vectors, edges)),
        np.asarray,
        sensitivity=math.sqrt(overlap),
        rho=share * rho,
        purpose=f"{purpose}: how far rows reach",
    )
    rho *= 1 - share
    tails = [
        Tail.of(noisy, counts.sigma, own, scale, rng, may_turn=may_turn)
        for noisy, own in zip(counts.values, synthetic, strict=True)
    ]
    noise = curator.sigma(math.sqrt(overlap), rho)
    clippings = [each.best_clipping(noise) if each else Clipping(1, 1) for each in tails]
    sums = curator.measure(
        curator.tabulate(partial(_sums, vectors, clippings)),
        np.asarray,
        sensitivity=_reach(_STEPS, synthetic) * math.sqrt(overlap),
        rho=rho,
        purpose=purpose,
    )
    found: list[NoisySum | None] = []
    for own, clipping, tail in zip(sums.values, clippings, tails, strict=True):
        kept = rng.normal(own, sums.sigma, (DRAWS, len(own))) * clipping.bound / _STEPS
        found.append(NoisySum(kept + tail.cut(clipping), tail) if tail else None)
    return found


def noisy_products(
    curator: Curator,
    vectors: Factors,
    bounds: Sequence[float],
    overlap: int,
    rho: float,
    purpose: str,
) -> list[tuple[Floats, float]]:
    """Each group's Σ v vᵀ with rows clipped to its bound, and the σ of an entry's noise.

    The Frobenius norm of a person's Σ v vᵀ is at most its trace, which is the bound's square.
    """
    noisy = curator.measure(
        curator.tabulate(partial(_products, vectors, bounds)),
        np.asarray,
        sensitivity=_STEPS_OF_FACTORS**2 * math.sqrt(overlap),
        rho=rho,
        purpose=purpose,
    )
    units = (np.array(bounds) / _STEPS_OF_FACTORS) ** 2
    return [(own * unit, noisy.sigma * unit) for own, unit in zip(noisy.values, units, strict=True)]


def joint_squares(vectors: Floats, units: np.ndarray | None) -> Floats:
    """For each row, Σ |v|² over its person's rows."""
    with np.errstate(over="ignore"):
        return for_each_row(unit_sums(lengths_of(vectors) ** 2, units), units)


def shortened(vectors: Floats, units: np.ndarray | None, bound: float) -> Floats:
    """The rows, with each person's scaled down alike until their Σ |v|² is at most bound²."""
    scales = bound / np.sqrt(joint_squares(vectors, units)).clip(bound)
    return np.asarray(np.where(lengths_of(vectors)[:, None] > 0, vectors, 0.0) * scales[:, None])


def _reach(steps: int, synthetic: Sequence[Floats]) -> int:
    """Rounding lengthens a row by at most half the root of its dimensions."""
    return steps + math.ceil(math.sqrt(synthetic[0].shape[1]))


def _in_steps(vectors: Floats, clipping: Clipping) -> Floats:
    return np.rint(clipping(vectors) / clipping.bound * _STEPS)


def _histograms(vectors: Vectors, edges: Sequence[Floats], frame: pl.DataFrame) -> np.ndarray:
    return np.array(list(map(histogram, map(lengths_of, vectors(frame)), edges)))


def _sums(vectors: Vectors, clippings: Sequence[Clipping], frame: pl.DataFrame) -> np.ndarray:
    rows = map(_in_steps, vectors(frame), clippings)
    return np.array([each.astype(np.int64).sum(axis=0) for each in rows])


def _products(vectors: Factors, bounds: Sequence[float], frame: pl.DataFrame) -> np.ndarray:
    # Rounding toward 0 lengthens nothing, however many rows a person has.
    rows = (
        np.trunc(shortened(own, units, bound) / bound * _STEPS_OF_FACTORS)
        for (own, units), bound in zip(vectors(frame), bounds, strict=True)
    )
    return np.array([each.T @ each for each in rows]).astype(np.int64)
