"""The Fréchet distance between fitted Gaussians, or FID (S402-4).

A witness fitted on half the rows is useless in many dimensions, so the bias is bracketed another
way: it goes as 1/n, so it is about the amount by which the distance rises when the rows are halved.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from synthgate.data.types import Floats
from synthgate.metrics.arrays import Arrays
from synthgate.metrics.batches import BatchedRows
from synthgate.metrics.precision import Precision, bias_within, standard_error
from synthgate.uncertainty.estimate import Estimate

_ROWS_PER_STEP = 1_024
_NEGLIGIBLE = 1e-13
# The bias as a multiple of its rise on halving. The upper multiple grows with dimensions per row,
# since the bias levels off once the covariances are singular. Both were tuned on
# the settings of benchmarks/coverage.py.
_LEAST_BIAS, _MOST_BIAS, _MOST_BIAS_PER_DIMENSION = 0.9, 1.15, 1.5


@dataclass(frozen=True)
class _Moments:
    weight: float
    squares: float
    mean: Floats
    scatter: Floats
    """Σ w·(x − mean)(x − mean)ᵀ"""

    @classmethod
    def of(cls, rows: BatchedRows, batches: Floats) -> "_Moments":
        """The moments of the rows in the indicated batches."""
        from scipy.linalg import blas

        weights = batches[rows.batch] * (1.0 if rows.weights is None else rows.weights)
        mean, chosen = weights @ rows.values / weights.sum(), np.flatnonzero(weights)
        upper = np.zeros((len(mean), len(mean)), order="F")
        for start in range(0, len(chosen), _ROWS_PER_STEP):
            step = chosen[start : start + _ROWS_PER_STEP]
            centred = rows.values[step]
            centred -= mean
            centred *= np.sqrt(weights[step, None])
            upper = blas.dsyrk(1.0, centred.T, beta=1.0, c=upper, overwrite_c=True)
        scatter = np.add(upper, upper.T, order="C")
        np.fill_diagonal(scatter, upper.diagonal())
        return cls(float(weights.sum()), float(weights @ weights), mean, scatter)

    def __add__(self, other: "_Moments") -> "_Moments":
        weight, step = self.weight + other.weight, other.mean - self.mean
        between = np.outer(step, step * (self.weight * other.weight / weight))
        mean = self.mean + step * (other.weight / weight)
        return _Moments(
            weight, self.squares + other.squares, mean, self.scatter + other.scatter + between
        )

    @cached_property
    def covariance(self) -> Floats:
        return self.scatter / (self.weight - self.squares / self.weight or self.weight)


def fid(arrays: Arrays) -> Estimate:
    real, syn, dimensions = arrays.real, arrays.syn, arrays.dimensions
    details = {"dimensions": dimensions, "rows_used": [len(real), len(syn)]}
    precision = Precision.of(real.mass, syn.mass)
    if not precision.is_enough:
        p, q = (_Moments.of(side, side.mass.splits[0]) for side in (real, syn))
        return precision.too_few(_distance(p, q), details=details)
    (p_half, p_rest), (q_half, q_rest) = (
        [_Moments.of(side, half) for half in side.mass.splits[1:]] for side in (real, syn)
    )
    raw, real_scores, syn_scores = _witnessed(real, syn, p_half + p_rest, q_half + q_rest)
    deviations = real.mass.deviations(real_scores) + syn.mass.deviations(syn_scores)
    error = standard_error(deviations)

    # The witness shows the part of a half's rise that is luck, and without it one half is enough.
    on_all, on_half, _ = real.mass.means(real_scores) + syn.mass.means(syn_scores)
    rise = max(_distance(p_half, q_half) - raw - (on_half - on_all), 0.0)
    least = _LEAST_BIAS * min(rise, raw)
    most = (_MOST_BIAS + _MOST_BIAS_PER_DIMENSION * dimensions / precision.n_eff) * rise
    # Near zero only the unsquared distance is normal, and (√raw + k·s)² has the term k²s².
    squared_term = (precision.k * error) ** 2 / (4 * raw) if raw else rise
    return precision.estimate(
        raw - most - precision.margin(-deviations),
        raw - least + precision.margin(deviations) + squared_term,
        raw=raw,
        error=error,
        bias=bias_within(min(most, raw) - least, "extrapolation in 1/n"),
        details=details | {"extrapolated": max(raw - rise, 0.0)},
    )


def _distance(real: _Moments, syn: _Moments) -> float:
    _, product = _factored(real.covariance, syn.covariance)
    return _from_eigenvalues(real, syn, np.linalg.eigvalsh(product).astype(np.float64))


def _from_eigenvalues(real: _Moments, syn: _Moments, eigenvalues: Floats) -> float:
    shift = real.mean - syn.mean
    spread = np.trace(real.covariance) + np.trace(syn.covariance)
    distance = float(shift @ shift + spread - 2 * np.sqrt(np.maximum(eigenvalues, 0)).sum())
    return 0.0 if distance <= _NEGLIGIBLE * spread < np.inf else distance


def _factored(real: Floats, syn: Floats) -> tuple[Floats, Floats]:
    """L with LLᵀ = Σ_real, and the lower triangle of LᵀΣ_syn·L.

    That matrix is symmetric, and has the eigenvalues of Σ_real·Σ_syn.
    """
    from scipy.linalg import lapack

    packed, pivots, rank, _ = lapack.dpstrf(real.T, lower=True)
    triangle = np.triu(packed.T).T
    triangle[:, rank:] = 0
    order = pivots - 1
    reordered = syn.take(order, axis=0).take(order, axis=1)
    product, _ = lapack.dsygst(reordered.T, triangle, itype=2, lower=True, overwrite_a=True)
    return triangle.T[:rank].take(np.argsort(order), axis=1).T, product[:rank, :rank]


def _witnessed(
    real: BatchedRows, syn: BatchedRows, p: _Moments, q: _Moments
) -> tuple[float, Floats, Floats]:
    """The distance, and each side's total witness score in each batch.

    With A the linear map that carries one Gaussian to the other, a centred real row scores
    xᵀ(I − A)x + 2Δ·x and a synthetic one yᵀ(I − A⁻¹)y − 2Δ·y, where Δ is the shift of the means.
    The scores only set margins, so single precision serves.
    """
    factor, product = _factored(p.covariance, q.covariance)
    eigenvalues, vectors = np.linalg.eigh(product)
    kept = eigenvalues > _NEGLIGIBLE * eigenvalues.max(initial=0)
    scale = float(np.trace(p.covariance) + np.trace(q.covariance)) or 1.0
    roots = np.sqrt(eigenvalues[kept]) / scale
    backward = _single(factor / scale**0.5) @ _single(vectors[:, kept] / np.sqrt(roots))
    forward = _single(q.covariance / scale) @ backward / _single(roots)
    shift = p.mean - q.mean
    return (
        _from_eigenvalues(p, q, eigenvalues),
        _scores(real, p.mean, forward, shift, scale),
        _scores(syn, q.mean, backward, -shift, scale),
    )


def _scores(rows: BatchedRows, mean: Floats, root: Floats, shift: Floats, scale: float) -> Floats:
    """Each batch's total of xᵀ(I − root·rootᵀ)x + 2·shift·x over the centred rows."""
    from scipy.linalg import blas

    # A quadratic form needs only one triangle of its matrix, at half the cost.
    form = -(root @ root.T)
    np.fill_diagonal(form, (1 + form.diagonal()) / 2)
    scores = np.empty(len(rows))
    for start in range(0, len(rows), _ROWS_PER_STEP):
        step = slice(start, start + _ROWS_PER_STEP)
        centred = rows.values[step] - mean
        scores[step] = 2 * (centred @ shift)
        x = np.multiply(centred, scale**-0.5, dtype=np.float32)
        scores[step] += np.einsum("ij,ji->i", x, blas.strmm(2, form.T, x.T)).astype(float) * scale
    return rows.totals(scores)


def _single(matrix: Floats) -> Floats:
    return matrix.astype(np.float32)
