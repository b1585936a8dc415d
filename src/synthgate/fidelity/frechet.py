"""The Fréchet distance between fitted Gaussians, or FID (S402-4).

A witness fitted on half the rows is useless in many dimensions, so the bias is bracketed another
way: it goes as 1/n, so it is about the amount by which the distance rises when the rows are halved.
"""

from dataclasses import dataclass

import numpy as np

from synthgate.fidelity.batches import Sample
from synthgate.fidelity.scatter import Precision, bias_within, standard_error
from synthgate.tables.types import Floats
from synthgate.uncertainty.estimate import Estimate

_ROWS_PER_STEP = 4_096
_NEGLIGIBLE = 1e-13
# The bias as a multiple of its rise on halving. The upper multiple grows with dimensions per row,
# since the bias levels off once the covariances are singular. Both were set by simulation.
_LEAST_BIAS, _MOST_BIAS, _MOST_BIAS_PER_DIMENSION = 0.75, 1.15, 1.5


@dataclass(frozen=True)
class _Moments:
    weight: float
    squares: float
    mean: Floats
    scatter: Floats
    """Σ w·(x − mean)(x − mean)ᵀ"""

    @classmethod
    def of(cls, rows: Sample) -> "_Moments":
        mean = rows.shares @ rows.values
        scatter = np.zeros((len(mean), len(mean)))
        for start in range(0, len(rows), _ROWS_PER_STEP):
            step = slice(start, start + _ROWS_PER_STEP)
            centred = rows.values[step] - mean
            if rows.weights is not None:
                centred *= np.sqrt(rows.weights[step, None])
            scatter += centred.T @ centred
        return cls(rows.mass.total, rows.mass.squares, mean, scatter)

    def __add__(self, other: "_Moments") -> "_Moments":
        weight, step = self.weight + other.weight, other.mean - self.mean
        between = np.outer(step, step * (self.weight * other.weight / weight))
        mean = self.mean + step * (other.weight / weight)
        return _Moments(
            weight, self.squares + other.squares, mean, self.scatter + other.scatter + between
        )

    @property
    def covariance(self) -> Floats:
        return self.scatter / (self.weight - self.squares / self.weight or self.weight)


def fid(real: Sample, syn: Sample) -> Estimate:
    dimensions = real.values.shape[1]
    details = {"dimensions": dimensions, "rows_used": [len(real), len(syn)]}
    precision = Precision.of(real.mass, syn.mass)
    if not precision.is_enough:
        return precision.too_few(_distance(_Moments.of(real), _Moments.of(syn)), details=details)
    real_halves, syn_halves = ([_Moments.of(half) for half in s.halves()] for s in (real, syn))
    halved = float(np.mean(list(map(_distance, real_halves, syn_halves))))
    raw, deviations = _with_deviations(
        real, syn, real_halves[0] + real_halves[1], syn_halves[0] + syn_halves[1]
    )
    error = standard_error(deviations)
    rise = max(halved - raw, 0.0)
    least = _LEAST_BIAS * min(rise, raw)
    most = (_MOST_BIAS + _MOST_BIAS_PER_DIMENSION * dimensions / precision.n_eff) * rise
    # Near zero only the unsquared distance is normal, and (√raw + k·s)² has the term k²s².
    squared_term = (precision.k * error) ** 2 / (4 * raw) if raw else 0.0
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
    return _from_eigenvalues(real, syn, np.linalg.eigvalsh(product))


def _from_eigenvalues(real: _Moments, syn: _Moments, eigenvalues: Floats) -> float:
    shift = real.mean - syn.mean
    spread = np.trace(real.covariance) + np.trace(syn.covariance)
    distance = float(shift @ shift + spread - 2 * np.sqrt(np.maximum(eigenvalues, 0)).sum())
    return distance if distance > _NEGLIGIBLE * spread else 0.0


def _factored(real: Floats, syn: Floats) -> tuple[Floats, Floats]:
    """L with LLᵀ = Σ_real, and LᵀΣ_syn·L: symmetric, with the eigenvalues of Σ_real·Σ_syn."""
    from scipy.linalg import blas, lapack

    triangle, pivots, rank, _ = lapack.dpstrf(real, lower=True)
    triangle = np.tril(triangle)
    triangle[:, rank:] = 0
    order = pivots - 1
    half = blas.dtrmm(1.0, triangle, syn[np.ix_(order, order)].T, side=1, lower=1, overwrite_b=1)
    product = blas.dtrmm(1.0, triangle, half, lower=1, trans_a=1, overwrite_b=1)
    return triangle[np.argsort(order), :rank], product[:rank, :rank]


def _with_deviations(real: Sample, syn: Sample, p: _Moments, q: _Moments) -> tuple[float, Floats]:
    """The distance, and each batch's pull on it through the witness.

    With A the linear map that carries one Gaussian to the other, a centred real row scores
    xᵀ(I − A)x + 2Δ·x and a synthetic one yᵀ(I − A⁻¹)y − 2Δ·y, where Δ is the shift of the means.
    """
    syn_covariance = q.covariance
    factor, product = _factored(p.covariance, syn_covariance)
    eigenvalues, vectors = np.linalg.eigh(product)
    kept = eigenvalues > _NEGLIGIBLE * eigenvalues.max(initial=0)
    roots = np.sqrt(eigenvalues[kept])
    backward = factor @ (vectors[:, kept] / np.sqrt(roots))
    forward = syn_covariance @ backward / roots
    shift = p.mean - q.mean
    deviations = _deviations(real, p.mean, forward, shift) + _deviations(
        syn, q.mean, backward, -shift
    )
    return _from_eigenvalues(p, q, eigenvalues), deviations


def _deviations(rows: Sample, mean: Floats, root: Floats, shift: Floats) -> Floats:
    """The deviations of the scores ‖x‖² − ‖rootᵀx‖² + 2·shift·x of the centred rows."""
    scores = np.empty(len(rows))
    for start in range(0, len(rows), _ROWS_PER_STEP):
        step = slice(start, start + _ROWS_PER_STEP)
        centred = rows.values[step] - mean
        mapped = centred @ root
        scores[step] = np.einsum("ij,ij->i", centred, centred + 2 * shift)
        scores[step] -= np.einsum("ij,ij->i", mapped, mapped)
    return rows.mass.deviations(rows.totals(scores))
