"""Squared maximum mean discrepancy (S402-3), and KID, which is one with a cubic kernel (S402-4).

The kernel is summed over every pair of batches, tile by tile, so memory stays flat. Leaving out
the pairs inside a batch makes the estimate unbiased for dependent rows, and leaving out one batch
at a time gives its variance, degenerate term included.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from synthgate.data.types import Floats
from synthgate.metrics.arrays import Arrays
from synthgate.metrics.batches import BATCHES, BatchedRows, BatchSums, Mass
from synthgate.metrics.precision import Precision, standard_error
from synthgate.uncertainty.combining import with_component
from synthgate.uncertainty.estimate import Component, ErrorBudget, Estimate

# The tiles were timed on 10,000 × 64 rows. The other sizes are round numbers.
KERNEL_ROWS = 25_000
_TILE_ROWS, _TILE_COLUMNS = 256, 768
_FEW_GROUPS = 6
_MEDIAN_ROWS = 1_000
_MEDIAN_GROUPS = 8
_SLOPE_ROWS = 250
# Single precision is twice as fast. It is used for many rows, if rounding cannot matter.
_DOUBLE_PRECISION_ROWS = 4_000
_SINGLE_PRECISION_NORM = 1e3


@dataclass(frozen=True)
class Kernel:
    """k(x, y) = finish(left(x) · right(y)), where `finish` may overwrite its argument."""

    lift: Callable[[Floats], tuple[Floats, Floats]]
    finish: Callable[[Floats], Floats]


def gaussian(bandwidth: float) -> Kernel:
    def lift(points: Floats) -> tuple[Floats, Floats]:
        # The median keeps ordinary rows near the origin, and so exact, whatever the outliers.
        scaled = (points - np.median(points[:: len(points) // 64 + 1], axis=0)) / bandwidth
        half_norms = np.einsum("ij,ij->i", scaled, scaled) / 2
        ones = np.ones(len(points))
        left = np.column_stack([scaled, -half_norms, ones])
        right = np.column_stack([scaled, ones, -half_norms])
        return _narrowed(left, right, half_norms.max())

    def finish(exponents: Floats) -> Floats:
        if exponents.dtype == np.float64:
            np.minimum(exponents, 0, out=exponents)
        return np.exp(exponents, out=exponents)

    return Kernel(lift, finish)


def _cubic_lift(points: Floats) -> tuple[Floats, Floats]:
    lifted = np.column_stack([points / math.sqrt(points.shape[1]), np.ones(len(points))])
    return _narrowed(lifted, lifted, np.einsum("ij,ij->i", lifted, lifted).max())


CUBIC = Kernel(
    _cubic_lift, lambda products: np.multiply(products, products * products, out=products)
)


def mmd2(arrays: Arrays, scale: float | None = None) -> Estimate:
    """Unless the spec sets a bandwidth, it is `scale` times the pooled rows' median distance."""
    settings, rng = arrays.request.spec.evaluation, arrays.request.rng("mmd2")
    bandwidth, scale = settings.bandwidth, scale or settings.bandwidth_scale
    real, syn = arrays.at_most(KERNEL_ROWS, rng)
    details: dict[str, Any] = {"kernel": "exp(−‖x−y‖²/2h²)", "bandwidth": bandwidth}
    if bandwidth is not None:
        return _discrepancy(real, syn, gaussian(bandwidth), details)
    pooled = np.concatenate([side.at_most(_MEDIAN_ROWS // 2, rng).values for side in (real, syn)])
    bandwidth = scale * median_distance(pooled, rng)
    details |= {"bandwidth": bandwidth, "bandwidth_rule": f"{scale:g} × the median distance"}
    estimate = _discrepancy(real, syn, gaussian(bandwidth), details)
    if estimate.problem is not None:
        return estimate
    relative = _median_error(pooled, rng)
    error = abs(_slope(real, syn, bandwidth, rng)) * relative
    of_bandwidth = Component("analytic", error, details | {"u_bandwidth": relative * bandwidth})
    return with_component(estimate, "eval", of_bandwidth)


def kid(arrays: Arrays) -> Estimate:
    """The mean over all subsamples of the usual KID, which is the statistic on all the rows."""
    real, syn = arrays.at_most(KERNEL_ROWS, arrays.request.rng("kid"))
    details = {"kernel": "(x·y/d + 1)³", "subsamples": "every pair of the rows used"}
    return _discrepancy(real, syn, CUBIC, details)


def discrepancy_of_features(real: BatchSums, syn: BatchSums, details: dict[str, Any]) -> Estimate:
    """MMD² under the kernel that is the inner product of two rows' features."""
    x, y = (side.sums[0] / side.mass.total for side in (real, syn))
    blocks = np.array([x @ x.T, x @ y.T, y @ y.T])
    return _jackknife(blocks, float(_SIGNS @ blocks.sum(axis=(1, 2))), real.mass, syn.mass, details)


def unsquared(mmd2: Estimate) -> Estimate:
    """MMD from MMD². The root is monotone, so the ends carry over; the budget keeps its shares."""
    if mmd2.problem is not None:
        return mmd2
    low, high, raw = (math.sqrt(max(x, 0.0)) for x in (*mmd2.interval, mmd2.raw))
    # The slope of the chord, since the root has no tangent at zero.
    slope = 1 / (low + high) if high else 0.0
    scaled: dict[str, Any] = {
        name: replace(part, value=part.value and part.value * slope)
        for name, part in mmd2.err_budget.items()
    }
    return Estimate.between(
        low,
        high,
        raw=raw,
        err_budget=ErrorBudget(**scaled, covariance=mmd2.err_budget.covariance * slope**2),
        method=mmd2.method,
        domain=(0.0, math.sqrt(2)),
        n_eff=mmd2.n_eff,
        details=mmd2.details,
    )


def median_distance(vectors: Floats, rng: np.random.Generator) -> float:
    """The median Euclidean distance between rows; between unequal rows, if most are equal."""
    if len(vectors) > _MEDIAN_ROWS:
        vectors = vectors[rng.choice(len(vectors), _MEDIAN_ROWS, replace=False)]
    points = vectors - np.median(vectors, axis=0).astype(np.float64)
    norms = np.einsum("ij,ij->i", points, points)
    below = np.tri(len(points), k=-1, dtype=bool)
    lengths = np.add.outer(norms, norms)[below]
    squares = lengths - 2 * (points @ points.T)[below]
    apart = squares > 1e-12 * lengths
    if not apart.any():
        return 1.0
    return math.sqrt(np.median(squares if apart.mean() > 0.5 else squares[apart]))


def _median_error(pooled: Floats, rng: np.random.Generator) -> float:
    """The relative standard error of the median distance, from disjoint groups of rows."""
    groups = np.array_split(rng.permutation(pooled), min(_MEDIAN_GROUPS, len(pooled) // 2))
    logs = np.log([median_distance(group, rng) for group in groups])
    return float(np.std(logs, ddof=1)) / math.sqrt(len(groups))


def _slope(
    real: BatchedRows, syn: BatchedRows, bandwidth: float, rng: np.random.Generator
) -> float:
    """∂MMD²/∂ln h, by a central difference on a few rows."""
    few = real.at_most(_SLOPE_ROWS, rng), syn.at_most(_SLOPE_ROWS, rng)
    narrow, wide = (_sums(*few, gaussian(bandwidth * math.exp(step)))[1] for step in (-0.1, 0.1))
    return (wide - narrow) / 0.2


_SIGNS = np.array([1.0, -2.0, 1.0])


def _discrepancy(
    real: BatchedRows, syn: BatchedRows, kernel: Kernel, details: dict[str, Any]
) -> Estimate:
    details = details | {"rows_used": [len(real), len(syn)]}
    return _jackknife(*_sums(real, syn, kernel), real.mass, syn.mass, details)


def _jackknife(
    blocks: Floats, raw: float, real: Mass, syn: Mass, details: dict[str, Any]
) -> Estimate:
    """`blocks` is Σ w·w'·k [block, batch, batch], for real-real, real-synthetic and syn-syn."""
    precision = Precision.of(real, syn)
    if not precision.is_enough:
        return precision.too_few(raw, details=details)

    a, b = (side.batches / side.total for side in (real, syn))
    across = 1 - np.eye(BATCHES)
    k, w = blocks * across, np.array([np.outer(a, a), np.outer(a, b), np.outer(b, b)]) * across
    k_total, w_total = k.sum(axis=(1, 2))[:, None], w.sum(axis=(1, 2))[:, None]
    unbiased = float((_SIGNS @ (k_total / w_total))[0])
    without = _SIGNS @ ((k_total - k.sum(1) - k.sum(2)) / (w_total - w.sum(1) - w.sum(2)))
    deviations = (unbiased - without) * math.sqrt(precision.dof / (precision.dof + 1))
    error = standard_error(deviations)

    # Near zero only the unsquared distance is normal, and (√v + k·s)² has the term k²s². The
    # variance s² along the witness is at most that of the mean embedding, `biased − unbiased`.
    biased = float(_SIGNS @ blocks.sum(axis=(1, 2)))
    along = max(biased - unbiased, 0.0)
    if biased > 0:
        along = min(along, error**2 / (4 * biased))
    low = unbiased - precision.margin(-deviations)
    high = max(unbiased + precision.margin(deviations) + precision.k**2 * along, error)
    estimate = precision.estimate(low, high, raw=raw, error=error, details=details)
    estimate.err_budget.sampling.details.update(details, variance="jackknife over batches of rows")
    return estimate


def _sums(real: BatchedRows, syn: BatchedRows, kernel: Kernel) -> tuple[Floats, float]:
    """The blocks of kernel sums, and the textbook statistic."""
    groups = np.concatenate([real.batch, syn.batch.astype(np.intp) + BATCHES])
    order = np.argsort(groups, kind="stable")
    groups, shares = groups[order], np.concatenate([real.shares, syn.shares])[order]
    left, right = kernel.lift(np.concatenate([real.values, syn.values])[order])
    matrix = _group_sums(left, right, kernel, groups, shares.astype(left.dtype))
    r, s = slice(BATCHES), slice(BATCHES, None)
    blocks = np.array([matrix[r, r], matrix[r, s], matrix[s, s]])

    # The textbook statistic leaves out only each row's pair with itself.
    own = kernel.finish(np.einsum("ij,ij->i", left, right)) * shares**2
    own_kernel = np.array([own[: len(real)].sum(), 0, own[len(real) :].sum()])
    own_weight = np.array([1 / real.mass.rows, 0, 1 / syn.mass.rows])
    raw = _SIGNS @ ((blocks.sum(axis=(1, 2)) - own_kernel) / (1 - own_weight))
    return blocks, float(raw)


def _group_sums(left: Floats, right: Floats, kernel: Kernel, groups: Any, shares: Floats) -> Floats:
    """Σ w·w'·k for each pair of groups, from rows in order of group. Each pair is computed once."""
    rows = len(groups)
    present, starts, rank = np.unique(groups, return_index=True, return_inverse=True)
    upper = np.zeros((len(present), len(present)))
    for top in range(0, rows, _TILE_ROWS):
        tile = slice(top, min(top + _TILE_ROWS, rows))
        first, last = rank[top], rank[tile.stop - 1] + 1
        members = (rank[tile] == np.arange(first, last)[:, None]) * shares[tile]
        # For a few groups, a matrix product spends most of its time repacking the tile.
        by_group = np.vecmat if len(members) <= _FEW_GROUPS else np.matmul
        sums = np.concatenate(
            [
                by_group(
                    members, kernel.finish(left[tile] @ right[start : start + _TILE_COLUMNS].T)
                )
                for start in range(top, rows, _TILE_COLUMNS)
            ],
            axis=1,
            dtype=np.float64,
        )
        sums[:, : tile.stop - top] /= 2  # The transpose below adds this square again.
        sums *= shares[top:]
        upper[first:last, first:] += np.add.reduceat(sums, np.maximum(starts[first:] - top, 0), 1)
    matrix = np.zeros((2 * BATCHES, 2 * BATCHES))
    matrix[np.ix_(present, present)] = upper + upper.T
    return matrix


def _narrowed(left: Floats, right: Floats, largest_norm: float) -> tuple[Any, Any]:
    if len(left) <= _DOUBLE_PRECISION_ROWS or not largest_norm < _SINGLE_PRECISION_NORM:
        return left, right
    return left.astype(np.float32), right.astype(np.float32)
