"""Moving one variable's conditional distribution by its measured residuals.

The new one is the nearest to the old, in relative entropy, whose expected sums differ by those
residuals. Sums that were measured before are to stay as they are. Expectations are over simulated
rows, which are public. The problem's dual is smooth and convex, and a ridge in it lets noisy sums
disagree (Dudík, Phillips and Schapire 2007).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from synthgate.data.types import Floats
from synthgate.discovery.cells.noisy.denoise import denoise
from synthgate.generators.autoregressive.ties import Singles
from synthgate.generators.linked.queries import Query
from synthgate.generators.linked.residuals import Rows, softmax, sums_by
from synthgate.generators.linked.scores import TrendQuery
from synthgate.generators.linked.tmp import _T

# Tuned on the fielding records of baseball players, the panel nlswork and OULAD.
_ITERATIONS = int(_T("IT", 12))
_TABLE_RIDGE, _TREND_RIDGE, _OLD = _T("TR", 0.06), _T("RR", 3.0), _T("OLD", 3.0)
"""In σ of the noise. A sum that is only to stay as it is gets so many times more."""
_SPREADS = np.array([0.3, 1, 2, 4, 8, 16, 40, 100])
"""In σ, for a mixture of normal distributions of a trend's true residuals."""


@dataclass
class Measurement:
    query: Query | TrendQuery
    sigma: float
    """For each row, as are the residuals."""
    residuals: Floats | None
    """None once the model has been moved by them."""
    weights: Floats
    """The move so far."""


class _Term(Protocol):
    target: Floats
    curvature: Floats
    ridge: float

    def logits(self, weights: Floats) -> Singles: ...

    def sums(self, chances: Singles) -> Floats: ...


def update(rows: Rows, logits: Singles, measurements: Sequence[Measurement]) -> None:
    """Set their weights, where `logits` are those of the model that they were measured against."""
    from scipy.optimize import minimize

    old = softmax(logits.copy())[0]
    terms: list[_Term] = [
        _Table(each.query, each, rows, old)
        if isinstance(each.query, Query)
        else _Trend(each.query, each, rows, old)
        for each in measurements
    ]
    scale = np.concatenate([(each.curvature + each.ridge).ravel() for each in terms]) ** -0.5
    ridge = np.concatenate([np.full(each.target.size, each.ridge) for each in terms])
    target = np.concatenate([each.target.ravel() for each in terms])
    ends = np.cumsum([each.target.size for each in terms])[:-1]

    def loss(scaled: Floats) -> tuple[float, Floats]:
        weights, total = scale * scaled, logits.copy()
        for term, own in zip(terms, np.split(weights, ends), strict=True):
            total += term.logits(own)
        chances, normalisers = softmax(total)
        sums = np.concatenate([each.sums(chances).ravel() for each in terms])
        value = normalisers - target @ weights + ridge @ weights**2 / 2
        return value, scale * (sums - target + ridge * weights)

    start = np.concatenate([each.weights.ravel() for each in measurements]) / scale
    options = {"maxiter": _ITERATIONS, "maxfun": _ITERATIONS + 4, "ftol": 1e-7}
    # The first step has a length of 1, and should be about one of Newton's.
    size = max(float(np.linalg.norm(loss(start)[1])) / len(terms), 1.0)
    found = minimize(
        lambda point: ((result := loss(size * point))[0], size * result[1]),
        start / size,
        jac=True,
        method="L-BFGS-B",
        options=options,
    )
    for each, own in zip(measurements, np.split(scale * size * found.x, ends), strict=True):
        each.weights = own.reshape(each.weights.shape)


class _Table:
    def __init__(self, query: Query, measured: Measurement, rows: Rows, old: Singles) -> None:
        keys = Query(query.variable, query.given).cells(rows.codes)
        source = query.relation.scope[0] if query.relation else None
        if source is not None:
            keys = keys * (old.shape[1] + 1) + rows.codes[source]
        _, first, self._line = np.unique(keys, return_index=True, return_inverse=True)
        every = np.repeat(rows.codes[:, first], old.shape[1], axis=1)
        every[query.variable] = np.tile(np.arange(old.shape[1]), first.size)
        self._cells = query.cells(every).reshape(first.size, -1)
        self._query, self._adding = query, sums_by(self._line, first.size)
        sigma = measured.sigma * rows.size
        self.target = expected = self.sums(old)
        self.ridge = _TABLE_RIDGE * sigma * (_OLD if measured.residuals is None else 1) + 0.1
        if measured.residuals is not None:
            counts = expected + rows.size * measured.residuals
            self.target = _like(expected, denoise(counts, expected + 0.1, sigma), query)
        self.curvature = (expected + self.target) / 2

    def logits(self, weights: Floats) -> Singles:
        return weights.astype(np.float32)[self._cells].take(self._line, axis=0)

    def sums(self, chances: Singles) -> Floats:
        sums = np.bincount(self._cells.ravel(), (self._adding @ chances).ravel(), self._query.size)
        return np.asarray(sums, float).reshape(self._query.shape)


def _like(expected: Floats, counts: Floats, query: Query) -> Floats:
    """The counts, with as many rows as expected in each group that the variable cannot leave."""
    counts, at = counts * (expected > 1e-12) + 1e-12, (slice(None),) * len(query.given)
    own = tuple(range(len(at), counts.ndim))
    for block in [(*at, slice(1)), (*at, slice(1, None))] if query.relation else [at]:
        wanted, found = (each[block].sum(own, keepdims=True) for each in (expected, counts))
        counts[block] *= wanted / found
    return np.asarray(counts)


class _Trend:
    def __init__(self, query: TrendQuery, measured: Measurement, rows: Rows, old: Singles) -> None:
        self._design, self._outputs = query.design(rows.codes), query.outputs
        self.target = self.sums(old)
        self.curvature = np.full(query.shape, float(rows.size))
        self.ridge = _TREND_RIDGE * measured.sigma * rows.size
        if measured.residuals is None:
            self.ridge *= _OLD
        else:
            self.target += rows.size * measured.sigma * _shrunk(measured.residuals / measured.sigma)

    def logits(self, weights: Floats) -> Singles:
        own = weights.reshape(self.target.shape).astype(np.float32)
        return self._design @ own.T @ self._outputs

    def sums(self, chances: Singles) -> Floats:
        return np.asarray(self._outputs @ chances.T @ self._design, float)


def _shrunk(noisy: Floats) -> Floats:
    """Empirical Bayes for numbers with noise of variance 1, most of which are near 0."""
    variances = _SPREADS**2 + 1
    likelihood = (
        np.exp(-np.minimum(noisy.reshape(-1, 1) ** 2 / variances / 2, 500)) / variances**0.5
    )
    weights = np.full(variances.size, 1 / variances.size)
    for _ in range(30):
        weights = weights * (likelihood.T @ (1 / (likelihood @ weights))) + 0.2
        weights /= weights.sum()
    kept = likelihood @ (weights * (1 - 1 / variances)) / (likelihood @ weights)
    return np.asarray(noisy * kept.reshape(noisy.shape))
