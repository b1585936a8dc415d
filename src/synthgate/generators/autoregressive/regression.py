"""A linear fit with few terms, which a minority of stray rows does not disturb."""

import numpy as np

from synthgate.data.magnitudes import magnitude
from synthgate.data.types import Floats

_MAX_TERMS = 24
_ROWS_A_TERM = 15
_FEWEST_ROWS = 50
_LOOSEST = 0.3
"""The most of the target's spread that a useful fit leaves unexplained."""
_TRIMMINGS = 4
_KEPT = 0.7
"""The share of rows that each trimming keeps."""


def sparse_fit(terms: Floats, target: Floats) -> dict[int, float]:
    """Coefficients by row of `terms`, or none if they explain too little. NaN is missing."""
    present = ~np.isnan(target)
    table = np.vstack([terms[:, present], target[present]])
    if not len(terms) or present.sum() < _FEWEST_ROWS:
        return {}
    missing = np.isnan(table)
    sizes = np.array([magnitude(row) for row in np.nan_to_num(table)])
    table /= sizes[:, None]
    means = np.nansum(table, axis=1) / np.maximum((~missing).sum(axis=1), 1)
    table = np.where(missing, 0, table - means[:, None])
    spreads = table.std(axis=1)
    table /= np.where(spreads > 0, spreads, 1)[:, None]

    # Least trimmed squares (Rousseeuw 1984): refit to the rows that the last fit suited best.
    kept = np.ones(table.shape[1], bool)
    for attempt in range(_TRIMMINGS):
        covariance = np.cov(table[:, kept])
        chosen = _forward(covariance, min(_MAX_TERMS, kept.sum() // _ROWS_A_TERM))
        slopes = np.linalg.solve(covariance[np.ix_(chosen, chosen)], covariance[chosen, -1])
        errors = table[-1] - slopes @ table[chosen]
        errors = np.abs(errors - errors[kept].mean())
        typical = np.quantile(errors, _KEPT)
        if not chosen or typical > _LOOSEST * (1 if attempt else 2):
            return {}
        kept = errors <= typical + 1e-9
    spreads *= sizes
    with np.errstate(over="ignore"):
        coefficients = slopes * spreads[-1] / spreads[chosen]
    if not np.isfinite(coefficients).all():
        return {}
    matters = np.abs(slopes) > max(typical / 2, 1e-9)
    return {i: float(c) for i, c, keep in zip(chosen, coefficients, matters, strict=True) if keep}


def _forward(covariance: Floats, most: int) -> list[int]:
    """Terms for the last variable, picked greedily: the fewest that do nearly as well as `most`."""
    left = covariance.copy()
    chosen, variances = [], [left[-1, -1]]
    for _ in range(most):
        own = left.diagonal()[:-1]
        gains = np.where(own > 1e-12, left[:-1, -1] ** 2 / np.maximum(own, 1e-12), 0)
        if gains.max() < 1e-15:
            break
        best = int(gains.argmax())
        left = left - np.outer(left[best], left[best] / left[best, best])
        chosen.append(best)
        variances.append(left[-1, -1])
    return chosen[: int(np.argmax(np.array(variances) <= 1.3 * max(variances[-1], 0) + 1e-15))]
