"""Joint Wasserstein-1 between vectors (S402-2): exact, or averaged over random lines."""

import warnings
from dataclasses import replace

import numpy as np

from synthgate.data.types import Floats
from synthgate.metrics import wasserstein
from synthgate.metrics.arrays import Arrays
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.bracket import Family, brackets_of_scores
from synthgate.metrics.precision import Precision
from synthgate.spec.sections import Cost
from synthgate.uncertainty.combining import with_component
from synthgate.uncertainty.estimate import Component, Estimate

# Round sizes, each a few seconds of work.
EXACT_ROWS = 4_000
SLICED_ROWS = 50_000
DIRECTIONS = 128


def sliced_w1(arrays: Arrays) -> Estimate:
    """The mean distance along directions that stretch nothing, so at most the exact distance."""
    cost, rng = arrays.request.spec.evaluation.cost, arrays.request.rng("w1_sliced")
    real, syn = arrays.at_most(SLICED_ROWS, rng)
    directions = rng.standard_normal((DIRECTIONS, real.values.shape[1]))
    directions /= np.linalg.norm(directions, np.inf if cost == "l1" else 2, axis=1, keepdims=True)
    areas, real_ramps, syn_ramps = [], [], []
    for real_line, syn_line in zip(
        directions @ real.values.T, directions @ syn.values.T, strict=True
    ):
        x, y = real.holding(real_line).in_order(), syn.holding(syn_line).in_order()
        knots = wasserstein.knots_of(x, y)
        areas.append(wasserstein.area_between(x, y))
        real_ramps.append(wasserstein.ramps(x, knots).sums)
        syn_ramps.append(wasserstein.ramps(y, knots).sums)
    bracket = wasserstein.bracket_of_ramps(
        BatchSums(np.concatenate(real_ramps, axis=-1) / DIRECTIONS, real.mass),
        BatchSums(np.concatenate(syn_ramps, axis=-1) / DIRECTIONS, syn.mass),
    )
    details = {"cost": cost, "directions": DIRECTIONS, "rows_used": [len(real), len(syn)]}
    estimate = replace(bracket, raw=float(np.mean(areas))).estimate(details=details)
    error = float(np.std(areas, ddof=1)) / DIRECTIONS**0.5
    of_directions = Component("analytic", error, {"directions": DIRECTIONS})
    return with_component(estimate, "eval", of_directions)


def exact_w1(arrays: Arrays) -> Estimate:
    """The cheapest transport. Its bias fades as n^(−1/d): a high d gives a wide bracket."""
    settings = arrays.request.spec.evaluation
    cost, max_iterations = settings.cost, settings.max_iterations
    real, syn = arrays.at_most(EXACT_ROWS, arrays.request.rng("w1_exact"))
    details = {"cost": cost, "rows_used": [len(real), len(syn)], "max_iterations": max_iterations}
    precision = Precision.of(real.mass, syn.mass)
    fits = [(real, syn)]
    if precision.is_enough:
        fits += zip(real.halves(), syn.halves(), strict=True)
    raw, real_scores, syn_scores = [], [], []
    for x, y in fits:
        distance, prices, converged = _solve(x, y, cost, max_iterations)
        if not converged:
            problem = (
                f"exact transport did not converge within {max_iterations:,} iterations; "
                "raise max_iterations"
            )
            return Estimate.invalid(problem, details=details)
        raw.append(distance)
        real_scores.append(real.totals(_potential(real.values, y.values, prices, cost)))
        syn_scores.append(-syn.totals(_potential(syn.values, y.values, prices, cost)))
    if not precision.is_enough:
        return precision.too_few(raw[0], details=details)
    (bracket,) = brackets_of_scores(
        np.array([real_scores]), np.array([syn_scores]), real.mass, syn.mass, Family()
    )
    return replace(bracket, raw=raw[0]).estimate(details=details)


def _solve(
    real: BatchedRows, syn: BatchedRows, cost: Cost, max_iterations: int
) -> tuple[float, Floats, bool]:
    """The distance, the dual price of each synthetic row, and whether they are optimal."""
    import ot

    costs = _distances(real.values, syn.values, cost)
    # The solver's tolerances are absolute.
    scale = float(costs.max()) or 1.0
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        distance, log = ot.emd2(
            real.shares, syn.shares, costs / scale, numItermax=max_iterations, log=True
        )
    return float(distance) * scale, log["v"] * scale, log["warning"] is None


def _potential(points: Floats, anchors: Floats, prices: Floats, cost: Cost) -> Floats:
    """The 1-Lipschitz witness min_j (c(x, y_j) − v_j), which is defined at new points too."""
    potential: Floats = (_distances(points, anchors, cost) - prices).min(axis=1)
    return potential


def _distances(x: Floats, y: Floats, cost: Cost) -> Floats:
    from scipy.spatial.distance import cdist

    distances: Floats = cdist(x, y, "cityblock" if cost == "l1" else "euclidean")
    return distances
