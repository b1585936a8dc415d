"""What the longest of some private vectors may be, from a noisy histogram of their lengths.

A sum with noise must clip its rows, and the noise hides the last few dozen of them. They are drawn
here: in numbers that go on from the clear bins and agree with the noisy ones, and in directions
that synthetic rows of the same length have. Each draw is one table that could be the real one.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from synthgate.data.types import Floats

DRAWS = 1_000
BINS = 22
"""Each is twice as long as the last."""

# These were tuned on the settings of benchmarks/analyses.py that are not marked fresh.
_PARTICLES, _DRAWS_TO_CHOOSE = 8_000, 200
_CLEAR, _CLEAR_IF_UNEXPECTED = 3.0, 4.0
"""In standard deviations of the noise, where many synthetic rows lie and where few do."""
_STEEPEST, _FLATTEST, _FLATTEST_FAR, _MOST_BEND = 1e-4, 0.7, 0.33, 0.6
"""Ratios of a bin's rows to the last one's. Where the noise hides a bin, a tail is taken to be no
heavier than a Pareto tail of index 1.6."""
_LIKE_SYNTHETIC, _PEAK = 0.9, 4
"""The prior chance that the real rows too have a far peak, such as that of a rare outcome, and
how many times the rows of the valley before it make a peak."""
_DRAWN_ROWS, _DONORS, _FEWEST_DONORS = 250, 96, 20
_MOST_STARTS, _STRETCHES = 8, (1, 1.15, 1.3, 1.5, 1.75, 2, 2.4, 3)
_TRUST = 16
"""How many rows' worth of evidence the synthetic rows are for the directions in a bin."""
_LEAN = (0.5, 0.5)
"""The mean and spread of how much the real rows share of the way that the synthetic ones turn as
they grow longer. In several dimensions a model's longest rows are mostly its mistakes."""
_TURN, _MOST_DOUBLINGS = 0.15, 2
"""The spread of a turn that the synthetic rows lack, in each dimension, and how far it goes on."""
_CAUTION = 1.2
"""In choosing the clipping, the variance of what it cuts counts so many times that of the noise."""


def lengths_of(vectors: Floats) -> Floats:
    """A length that overflows counts as 0."""
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.where(np.isfinite(lengths), lengths, 0.0)


def edges_for(lengths: Floats) -> Floats:
    """Bins around the typical length. The odd offset keeps a constant one off their edges."""
    typical = float(np.sqrt(np.mean(lengths[lengths > 0] ** 2))) if lengths.any() else 1.0
    return typical * 2.0 ** (np.arange(1, BINS) - 10.37)


def histogram(lengths: Floats, edges: Floats) -> np.ndarray:
    return np.bincount(np.searchsorted(edges, lengths[lengths > 0]), minlength=BINS)


@dataclass(frozen=True)
class Clipping:
    """Rows longer than `start` are given the length `bound`, which is no shorter.

    If that is their mean length, the sum loses nothing that they have in common.
    """

    start: float
    bound: float

    def lengths(self, lengths: Floats) -> Floats:
        return np.where(lengths > self.start, self.bound, lengths)

    def __call__(self, vectors: Floats) -> Floats:
        lengths = lengths_of(vectors)
        scales = self.lengths(lengths) / np.where(lengths > 0, lengths, 1.0)
        return np.asarray(np.where(lengths[:, None] > 0, vectors, 0.0) * scales[:, None])


@dataclass(frozen=True)
class Tail:
    vectors: Floats
    """[kind, dimension]: the kinds of row that the longest may be."""
    counts: Floats
    """[draw, kind]"""
    others: Floats
    """[draw, dimension, dimension]: Σ v vᵀ over the shorter rows."""
    rows: float
    edges: Floats
    """The lower ends of the kinds' bins."""
    leans: Floats
    """[kind, dimension]: the mean direction in its bin, less that in the first bin."""
    distrust: Floats
    """[draw, 1]: the share of that which the real rows lack."""
    turns: Floats
    """[draw, dimension]: how the real rows' mean direction turns as their length doubles."""

    @classmethod
    def of(
        cls,
        noisy: Floats,
        sigma: float,
        synthetic: Floats,
        scale: float,
        rng: np.random.Generator,
        *,
        may_turn: bool,
    ) -> Self | None:
        """None if the noise hides the rows. A synthetic row is worth `scale` real ones.

        `may_turn` allows for far rows that all point one way. Standard errors that come from the
        rows' own scatter have no need of that, since such rows would raise them as much.
        """
        lengths, size = lengths_of(synthetic), synthetic.shape[1]
        edges, expected = edges_for(lengths), histogram(lengths, edges_for(lengths)) * scale
        is_clear = noisy > sigma * np.where(expected > sigma, _CLEAR, _CLEAR_IF_UNEXPECTED)
        if not (is_clear.any() and lengths.any()):
            return None
        last = int(np.flatnonzero(is_clear)[-1])
        seen = rng.normal(noisy[: last + 1], sigma, (DRAWS, last + 1)).clip(0).round()
        seen *= (is_clear | (expected > 0))[: last + 1]
        unseen = _unseen(noisy, sigma, expected, 2 * scale, last, rng)
        counts = np.c_[seen, unseen].astype(np.int64)
        above = counts.mean(axis=0)[::-1].cumsum()[::-1]
        first = int(np.flatnonzero(above >= min(_DRAWN_ROWS, above[0]))[-1])
        lows = np.r_[edges[0] / 2, edges]
        donors = _Donors(synthetic[lengths > 0], lengths[lengths > 0], rng)
        vectors, kinds, leans = [], [], []
        others = np.zeros((DRAWS, size, size))
        for place in np.flatnonzero(counts.any(axis=0)):
            own = donors.between(lows[place], 2 * lows[place])
            if place < first:
                others += counts[:, place, None, None] * (own.T @ own / len(own))
                continue
            vectors.append(own[rng.integers(len(own), size=_DONORS)])
            lean = (own / lengths_of(own)[:, None]).mean(axis=0)
            leans.append(np.tile(lean, (_DONORS, 1)))
            kinds.append(_shared_out(counts[:, place], rng))
        rows = float(noisy[is_clear | (expected > sigma)].sum())
        return cls(
            np.vstack(vectors),
            np.hstack(kinds).astype(np.float64),
            others,
            rows,
            lows[first : np.flatnonzero(counts.any(axis=0))[-1] + 1],
            (np.vstack(leans) - leans[0][0]) * (size > 1),
            1 - rng.normal(*_LEAN, (DRAWS, 1)),
            rng.normal(0, _TURN * (may_turn and size > 1), (DRAWS, size)),
        )

    @property
    def squares(self) -> Floats:
        """[draw, dimension, dimension]: Σ v vᵀ over all rows."""
        products = (self.vectors[:, :, None] * self.vectors[:, None]).reshape(len(self.vectors), -1)
        return np.asarray(self.others + (self.counts @ products).reshape(self.others.shape))

    def cut(self, clipping: Clipping) -> Floats:
        """[draw, dimension]: what the clipping takes off the sum."""
        lengths = lengths_of(self.vectors)[:, None]
        excess = lengths - clipping.lengths(lengths)
        leaning = self.counts @ (self.leans * excess)
        doublings = np.log2(lengths / clipping.bound).clip(0, _MOST_DOUBLINGS)
        turning = self.turns * (self.counts @ (doublings * excess))
        own = self.counts @ (self.vectors * excess / lengths)
        return np.asarray(own - self.distrust * leaning + turning)

    def best_clipping(self, noise: float) -> Clipping:
        """The one with the least error in its worst dimension, if `noise` times the bound is added.

        Errors are in each draw's own standard errors, which a few very long rows raise too.
        """
        some = slice(_DRAWS_TO_CHOOSE)
        few = replace(
            self, counts=self.counts[some], distrust=self.distrust[some], turns=self.turns[some]
        )
        variances = np.trace(self.others[some], axis1=1, axis2=2) + 1e-300
        variances += few.counts @ lengths_of(self.vectors) ** 2

        def error(clipping: Clipping) -> float:
            cut = few.cut(clipping)
            doubt = _CAUTION * (cut - np.median(cut, axis=0)) ** 2 + (noise * clipping.bound) ** 2
            return float((doubt / variances[:, None]).mean(axis=0).max())

        starts = [*self.edges[:_MOST_STARTS], 2 * self.edges[-1]]
        return min((Clipping(s, s * each) for s in starts for each in _STRETCHES), key=error)


def _shared_out(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[draw, donor]: the rows that are like each donor."""
    shared, has_rows = np.zeros((len(counts), _DONORS), np.int64), counts > 0
    chances = rng.dirichlet(np.full(_DONORS, _TRUST / _DONORS), has_rows.sum())
    shared[has_rows] = rng.multinomial(counts[has_rows], chances)
    return shared


def _unseen(
    noisy: Floats, sigma: float, expected: Floats, least: float, last: int, rng: np.random.Generator
) -> Floats:
    """[draw, bin] for the bins after the last clear one, by importance resampling.

    A peak in the `expected` rows must have more than `least`.
    """
    trend = min(noisy[last] / max(noisy[last - 1], 1), _FLATTEST) if last else _FLATTEST
    noisy, expected = noisy[last:], expected[last:]
    shape, steps = (_PARTICLES, 1), np.arange(len(noisy) - 1)
    steep = _FLATTEST * _STEEPEST ** rng.random(shape)
    going_on = trend * rng.uniform(0.6, 1.1, shape)
    as_synthetic = expected[1:2].sum() / max(expected[0], 1) * rng.uniform(0.4, 1.5, shape)
    priors = [steep, rng.uniform(0, _FLATTEST, shape), going_on, as_synthetic.clip(max=going_on)]
    ratios = np.choose(rng.integers(len(priors), size=shape), priors)
    ratios = ratios * rng.uniform(_MOST_BEND, 1, shape) ** steps
    is_far = noisy[0] * ratios.cumprod(axis=1) < sigma
    ratios = np.where(is_far, ratios.clip(max=_FLATTEST_FAR), ratios)
    is_peak = expected[1:] > np.maximum(_PEAK * np.minimum.accumulate(expected[:-1]), least)
    like = (expected[1:] + 1) * is_peak * rng.lognormal(size=shape)
    like *= rng.random(shape) < _LIKE_SYNTHETIC
    counts = rng.poisson(np.maximum(noisy[0] * ratios.cumprod(axis=1), like))
    logs = -(((counts - noisy[1:]) / max(sigma, 1)) ** 2).sum(axis=1) / 2
    chances = np.exp(logs - logs.max())
    return np.asarray(counts[rng.choice(_PARTICLES, DRAWS, p=chances / chances.sum())])


class _Donors:
    def __init__(self, vectors: Floats, lengths: Floats, rng: np.random.Generator) -> None:
        order = np.argsort(lengths, kind="stable")
        self._vectors, self._lengths, self._rng = vectors[order], lengths[order], rng

    def between(self, low: float, high: float) -> Floats:
        """The synthetic rows of such a length or, if they are few, the nearest, scaled to it."""
        start, stop = np.searchsorted(self._lengths, [low, high], side="right")
        if stop - start >= _FEWEST_DONORS:
            return self._vectors[start:stop]
        start = max(min(start, len(self._lengths) - _DONORS), 0)
        # Rows of quite another length, such as those without a rare outcome, are the last resort.
        alike = int(np.searchsorted(self._lengths, low / _PEAK))
        start = max(start, alike) if len(self._lengths) - alike > 2 else start
        near = slice(start, start + _DONORS)
        wanted = low * 2 ** self._rng.triangular(0, 0, 1, len(self._lengths[near]))
        return np.asarray(self._vectors[near] * (wanted / self._lengths[near])[:, None])
