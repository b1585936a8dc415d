"""Unsquared maximum mean discrepancy of whole rows (S402-3), on random Fourier features."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.target import Target
from synthgate.data.types import Floats
from synthgate.metrics import kernels
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.bracket import Family
from synthgate.metrics.comparison import Comparison
from synthgate.metrics.definition import Metric, NoisyQuery, Statistic
from synthgate.metrics.distances import squared_mmd
from synthgate.metrics.embedding import Embedding
from synthgate.metrics.exact import sums_of
from synthgate.metrics.reference import Reference
from synthgate.privacy.budget import SHARES
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import Estimate

BANDWIDTH_SCALE = 0.5
"""Of the median distance. Shuffled Adult scores twice as high here as at the median itself."""
# Round sizes: 256 frequencies give the distance to about a tenth, and 50,000 rows to ±0.003.
_FREQUENCIES, _EXACT_ROWS, _ROWS_FOR_BANDWIDTH, _CHUNK = 256, 50_000, 2_000, 4_096
_SINGLE_PRECISION = 1.01
_VARIANCE_MARGIN = 2.0
"""Heavy rows are taken to vary up to this many times as much as synthetic ones."""


class KernelMMD(Statistic):
    """‖mean real φ − mean synthetic φ‖, where ‖φ‖ = 1 (Rahimi and Recht 2007)."""

    targets = (Target(),)
    family = Family((0.0, math.sqrt(2)))
    features = 2 * _FREQUENCIES

    def __init__(self, reference: Reference) -> None:
        frame, rng = reference.frame, reference.request.rng("mmd")
        self._embedding, self.rows = Embedding.of(reference), reference.rows
        few = frame.gather_every(1 + frame.height // _ROWS_FOR_BANDWIDTH)
        vectors = self._embedding.vectors(few)
        self.bandwidth = BANDWIDTH_SCALE * kernels.median_distance(vectors, rng)
        frequencies = rng.standard_normal((vectors.shape[1], _FREQUENCIES)) / self.bandwidth
        self._frequencies = frequencies.astype(np.float32)
        self.centre = np.vstack([features for _, features in self._features(few)]).mean(axis=0)
        self.witness_variance = 1.0
        self.is_about_population = reference.request.against == "population"
        if reference.n_eff is not None and not self.is_about_population:
            largest = np.linalg.eigvalsh(self._moments(few, None))[-1] / few.height
            self.witness_variance = min(_VARIANCE_MARGIN * float(largest), 1.0)

    def sums(self, frame: pl.DataFrame, rows: BatchedRows) -> BatchSums:
        sums = np.zeros((rows.batches, self.features))
        for chunk, features in self._features(frame):
            if rows.batches == 1:  # Noise needs double precision, which the product would lack.
                scaled = features if rows.weights is None else features * rows.weights[chunk, None]
                sums += scaled.sum(axis=0, dtype=np.float64)
            else:
                members = rows.batch[chunk] == np.arange(rows.batches)[:, None]
                weights = members if rows.weights is None else members * rows.weights[chunk]
                sums += weights.astype(np.float32) @ features
        return BatchSums(sums[None], rows.mass)

    def distance(self, real: Floats, syn: Floats) -> Floats:
        return np.asarray(np.sqrt(squared_mmd(real, syn)))

    def sensitivity(self, syn: Floats) -> float:
        return _SINGLE_PRECISION * (1 + float(np.linalg.norm(syn)))

    def variance(self, distance: float) -> float:
        return self.witness_variance

    def check_sums(self, frame: pl.DataFrame, rows: BatchedRows) -> Floats:
        """Only sampling error needs them."""
        return self._moments(frame, rows.weights) if self.is_about_population else np.empty(0)

    def _moments(self, frame: pl.DataFrame, weights: Floats | None) -> Floats:
        """Σ weight·(φ − centre)(φ − centre)ᵀ"""
        moments = np.zeros((self.features, self.features))
        for chunk, features in self._features(frame):
            centred = features - self.centre
            if weights is not None:
                centred *= np.sqrt(weights[chunk, None])
            moments += centred.T @ centred
        return moments

    def _features(self, frame: pl.DataFrame) -> Iterator[tuple[slice, Any]]:
        """Each chunk of the rows, with its φ."""
        for number, vectors in enumerate(self._embedding.chunks(frame, _CHUNK, np.float32)):
            angles = vectors @ self._frequencies
            features = np.empty((len(vectors), self.features), np.float32)
            np.cos(angles, out=features[:, :_FREQUENCIES])
            np.sin(angles, out=features[:, _FREQUENCIES:])
            features *= _FREQUENCIES**-0.5
            yield slice(number * _CHUNK, (number + 1) * _CHUNK), features


def _measure_variance(groups: list[list[KernelMMD]], ask: NoisyQuery) -> None:
    """It is far below the worst case of 1, which would leave MMD unsettled under 50,000 rows.

    The largest eigenvalue bounds m times any unit witness's variance.
    """
    if not groups[0][0].is_about_population:
        return
    noisy = ask(
        lambda _, moments: np.linalg.eigvalsh(moments[0])[-1],
        max(mmd.sensitivity(mmd.centre) for (mmd,) in groups) ** 2,
        SHARES.gate["mmd check"],
        "variance of the MMD witness",
    )
    for (mmd,), (total,) in zip(groups, noisy.values, strict=True):
        bound = (max(total, 0.0) + coverage_factor() * noisy.sigma) / mmd.rows
        mmd.witness_variance = min(bound, 1.0)


def _exact(tables: Comparison) -> Estimate:
    """The square has an unbiased estimate, so its interval is narrower than the bracket."""
    mmd, rng = KernelMMD(tables.reference), tables.request.rng("mmd rows")
    real, syn = (side.at_most(_EXACT_ROWS, rng) for side in (tables.real, tables.syn))
    ((_, ours, theirs),) = sums_of([mmd], replace(tables, real=real, syn=syn))
    squared = kernels.discrepancy_of_features(ours, theirs, _details(tables.reference, [mmd]))
    (raw,) = mmd.distance(ours.means[:, 0], theirs.means[:, 0])
    return replace(kernels.unsquared(squared), raw=float(raw), target=Target())


def _details(_reference: Reference, statistics: list[KernelMMD]) -> dict[str, Any]:
    (mmd,) = statistics
    return {"kernel": "gaussian", "bandwidth": mmd.bandwidth, "features": mmd.features}


METRIC = Metric(
    "mmd",
    "All columns together",
    lambda reference: [KernelMMD(reference)],
    details=_details,
    calibrate=_measure_variance,
    exact=_exact,
    least_noise=None,
)
