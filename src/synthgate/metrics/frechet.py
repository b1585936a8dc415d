"""The Fréchet distance between fitted Gaussians, or FID (S402-4).

A witness fitted on half the rows is useless in many dimensions, so the bias is bracketed another
way: it goes as 1/n, so it is about the amount by which the distance rises when the rows are halved.

Large products go through SciPy's BLAS alone. NumPy has its own, whose idle threads would spin
against it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from synthgate.data.types import Floats
from synthgate.metrics.arrays import Arrays
from synthgate.metrics.batches import BatchedRows
from synthgate.metrics.precision import Precision, bias_within, standard_error
from synthgate.uncertainty.estimate import Estimate

_ROWS_PER_STEP = 1_024
_BLOCK = 64
"""LAPACK works in blocks only if it is given room for so many columns."""
_NEGLIGIBLE = {np.float64: 1e-13, np.float32: 1e-6}
"""A distance of this share of the two traces may be rounding."""
# Single precision halves the work on many dimensions, if there are so many rows to each.
_MANY_DIMENSIONS, _ROWS_PER_DIMENSION = 512, 4
_WORST_CONDITION = 1e6
"""Of a matrix in single precision. Set by comparing with double on spectra that fall as powers."""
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
    def of(cls, rows: BatchedRows, batches: Floats, dtype: Any = np.float64) -> "_Moments":
        """The moments of the rows in the indicated batches, with products summed in `dtype`."""
        from scipy.linalg import blas

        weights = batches[rows.batch] * (1.0 if rows.weights is None else rows.weights)
        mean = np.einsum("i,ij->j", weights, rows.values) / weights.sum()
        chosen = np.flatnonzero(weights)
        upper = np.zeros((len(mean), len(mean)), dtype, order="F")
        syrk = blas.get_blas_funcs("syrk", dtype=dtype)
        for start in range(0, len(chosen), _ROWS_PER_STEP):
            step = chosen[start : start + _ROWS_PER_STEP]
            centred = np.subtract(rows.values[step], mean, np.empty((len(step), len(mean)), dtype))
            if rows.weights is not None:
                centred *= np.sqrt(weights[step, None])
            upper = syrk(1.0, centred.T, beta=1.0, c=upper, overwrite_c=True)
        scatter = np.add(upper, upper.T, order="C")
        np.fill_diagonal(scatter, upper.diagonal())
        return cls(float(weights.sum()), float(weights @ weights), mean, scatter)

    def __add__(self, other: "_Moments") -> "_Moments":
        weight, step = self.weight + other.weight, other.mean - self.mean
        between = step * (self.weight * other.weight / weight)
        scatter = np.multiply.outer(step, between, dtype=self.scatter.dtype)
        scatter += self.scatter
        scatter += other.scatter
        mean = self.mean + step * (other.weight / weight)
        return _Moments(weight, self.squares + other.squares, mean, scatter)

    @cached_property
    def covariance(self) -> Floats:
        return self.scatter / (self.weight - self.squares / self.weight or self.weight)

    @cached_property
    def trace(self) -> float:
        return float(self.covariance.diagonal().sum(dtype=np.float64))

    def condition(self) -> float:
        """About the covariance's largest eigenvalue over its least; infinite if it is singular."""
        from scipy.linalg import lapack

        if not 1e-20 < self.trace < 1e20:  # where single precision may underflow or overflow
            return np.inf
        scaled = _single(self.covariance / self.trace)
        factor, failed = lapack.spotrf(scaled.T, lower=True, clean=False)
        return np.inf if failed else float(np.linalg.norm(scaled) / factor.diagonal().min() ** 2)


def fid(arrays: Arrays) -> Estimate:
    real, syn, dimensions = arrays.real, arrays.syn, arrays.dimensions
    details = {"dimensions": dimensions, "rows_used": [len(real), len(syn)]}
    precision = Precision.of(real.mass, syn.mass)
    if not precision.is_enough:
        p, q = (_Moments.of(side, side.mass.splits[0]) for side in (real, syn))
        return precision.too_few(_Product(p, q, np.float64).distance(), details=details)
    (p, p_half), (q, q_half), dtype = _moments(arrays)
    raw, real_scores, syn_scores = _witnessed(real, syn, p, q, dtype)
    deviations = real.mass.deviations(real_scores) + syn.mass.deviations(syn_scores)
    error = standard_error(deviations)

    # The witness shows the part of a half's rise that is luck, and without it one half is enough.
    on_all, on_half, _ = real.mass.means(real_scores) + syn.mass.means(syn_scores)
    rise = max(_Product(p_half, q_half, dtype).distance() - raw - (on_half - on_all), 0.0)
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


def _moments(arrays: Arrays) -> tuple[tuple[_Moments, _Moments], tuple[_Moments, _Moments], Any]:
    """Each side's moments and those of its half, and the precision that their product needs."""
    sides, dimensions = (arrays.real, arrays.syn), arrays.dimensions

    def whole_and_half(side: BatchedRows, dtype: Any) -> tuple[_Moments, _Moments]:
        half, rest = (_Moments.of(side, batches, dtype) for batches in side.mass.splits[1:])
        return half + rest, half

    if _MANY_DIMENSIONS <= dimensions <= min(map(len, sides)) / _ROWS_PER_DIMENSION:
        with np.errstate(all="ignore"):
            p, q = (whole_and_half(side, np.float32) for side in sides)
            first, second = p[0].condition(), q[0].condition()
        if max(first, second) < _WORST_CONDITION:
            return p, q, np.float32 if first * second < _WORST_CONDITION else np.float64
    p, q = (whole_and_half(side, np.float64) for side in sides)
    return p, q, np.float64


class _Product:
    """With LLᵀ = Σ_real, the matrix LᵀΣ_syn·L: symmetric, with the eigenvalues of Σ_real·Σ_syn.

    It is reduced to tridiagonal form. Both covariances are in units of their traces' sum.
    """

    def __init__(self, real: _Moments, syn: _Moments, dtype: Any) -> None:
        from scipy.linalg import lapack

        pstrf, sygst, sytrd = lapack.get_lapack_funcs(("pstrf", "sygst", "sytrd"), dtype=dtype)
        self._shift, self._dtype = real.mean - syn.mean, dtype
        self._spread = real.trace + syn.trace
        self._negligible = _NEGLIGIBLE[real.scatter.dtype.type] * self._spread
        self.scale = self._spread or 1.0
        p, q = (np.divide(m.covariance, self.scale, dtype=dtype) for m in (real, syn))
        packed, pivots, self._rank, _ = pstrf(p.T, lower=True, overwrite_a=True)
        self._factor, self._order = np.triu(packed.T).T, pivots - 1
        self._factor[:, self._rank :] = 0
        self._syn = q.take(self._order, axis=0).take(self._order, axis=1)
        product, _ = sygst(self._syn.T, self._factor, itype=2, lower=True)
        size = max(self._rank, 2)  # LAPACK's wrappers take no less, and zeros add nothing.
        square = product[:size, :size] if len(product) > 1 else np.pad(product, (0, 1))
        reduced = sytrd(square, lower=True, lwork=_BLOCK * size, overwrite_a=True)
        self._reflectors, self._diagonal, self._beside, self._tau, _ = reduced

    def distance(self) -> float:
        from scipy.linalg import lapack

        eigenvalues, _ = lapack.dsterf(self._diagonal, self._beside)
        overlap = 2 * self.scale * np.sqrt(np.maximum(eigenvalues, 0)).sum()
        distance = float(self._shift @ self._shift + self._spread - overlap)
        return 0.0 if distance <= self._negligible < np.inf else distance

    def roots(self) -> tuple[Floats, Floats]:
        """F and B, where FFᵀ carries the real Gaussian to the synthetic one, and BBᵀ back."""
        from scipy.linalg import blas, lapack

        stevd, ormqr = lapack.get_lapack_funcs(("stevd", "ormqr"), dtype=self._dtype)
        eigenvalues, vectors, _ = stevd(self._diagonal, self._beside)
        first = np.searchsorted(eigenvalues, _NEGLIGIBLE[np.float64] * eigenvalues[-1], "right")
        roots = np.sqrt(eigenvalues[first:])
        scaled = np.zeros((max(len(self._order), 2), len(roots)), self._dtype, order="F")
        scaled[: len(vectors)] = vectors[:, first:] / np.sqrt(roots)
        if len(roots):  # The reflections of the reduction leave the first row as it is.
            below, rows = self._reflectors[1:, :-1], slice(1, len(vectors))
            work = _BLOCK * (len(roots) + _BLOCK + 1)
            scaled[rows] = ormqr("L", "N", below, self._tau, scaled[rows], work)[0]
        # Only now will single precision do: the small entries of a vector have theirs.
        backward = blas.strmm(1, self._factor, scaled[: len(self._order)], lower=True)
        forward = blas.sgemm(1, self._syn.T, backward) / _single(roots)
        places = np.argsort(self._order)
        return forward.T.take(places, axis=1).T, backward.T.take(places, axis=1).T


def _witnessed(
    real: BatchedRows, syn: BatchedRows, p: _Moments, q: _Moments, dtype: Any
) -> tuple[float, Floats, Floats]:
    """The distance, and each side's total witness score in each batch.

    With A the linear map that carries one Gaussian to the other, a centred real row scores
    xᵀ(I − A)x + 2Δ·x and a synthetic one yᵀ(I − A⁻¹)y − 2Δ·y, where Δ is the shift of the means.
    The scores only set margins, so single precision serves.
    """
    product, shift = _Product(p, q, dtype), p.mean - q.mean
    forward, backward = product.roots()
    return (
        product.distance(),
        _scores(real, p.mean, forward, shift, product.scale),
        _scores(syn, q.mean, backward, -shift, product.scale),
    )


def _scores(rows: BatchedRows, mean: Floats, root: Floats, shift: Floats, scale: float) -> Floats:
    """Each batch's total of xᵀ(I − root·rootᵀ)x + 2·shift·x over the centred rows."""
    from scipy.linalg import blas

    # A quadratic form needs only one triangle of its matrix, at half the cost.
    form = blas.ssyrk(-1, root)
    np.fill_diagonal(form, (1 + form.diagonal()) / 2)
    scores = np.empty(len(rows))
    for start in range(0, len(rows), _ROWS_PER_STEP):
        step = slice(start, start + _ROWS_PER_STEP)
        centred = rows.values[step] - mean
        scores[step] = 2 * np.einsum("ij,j->i", centred, shift)
        x = np.multiply(centred, scale**-0.5, dtype=np.float32)
        scores[step] += np.einsum("ij,ji->i", x, blas.strmm(2, form, x.T)).astype(float) * scale
    return rows.totals(scores)


def _single(matrix: Floats) -> Floats:
    return matrix.astype(np.float32, copy=False)
