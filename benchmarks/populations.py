"""Pairs of populations whose true distances are known, and rows drawn from them.

Every coordinate is a rising function of its own standard normal variable. So the truth is a
one-dimensional integral, and dependence or weights put on the normals leave it unchanged.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import log_ndtr, ndtr, rel_entr

NODES = np.linspace(-8, 8, 1601)
NODE_WEIGHTS = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()
_FINE_NODES = np.linspace(-8, 8, 160_001)
CLUSTER_ROWS = 10
AUTOCORRELATION = 0.8
TILT = 0.6
MOVING_ROWS, WIDENING = 6, 1.7


def _power_tails(index: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda z: np.sign(z) * index * ((2 * ndtr(-np.abs(z))) ** (-1 / index) - 1) / 1.5


SHAPES = {
    "normal": lambda z: z,
    "lognormal": np.exp,
    "skewed": lambda z: 2 * np.exp(z / 2),
    "tail index 3": _power_tails(3),
    "tail index 8": _power_tails(8),
    "uniform": lambda z: 12**0.5 * ndtr(z),
    "exponential": lambda z: -log_ndtr(-z),
    "two modes": lambda z: 0.4 * z + np.tanh(6 * (z - 0.5)),
    "three modes": lambda z: 0.25 * z + 0.6 * (np.tanh(9 * (z + 0.7)) + np.tanh(9 * (z - 0.3))),
    "sinh": lambda z: np.sinh(z) / 1.8,
}


@dataclass(frozen=True)
class Population:
    shape: str = "normal"
    scales: Sequence[float] = (1.0,)
    """One per coordinate."""
    shift: float = 0.0

    def changed(self, shift: float, stretch: float) -> "Population":
        return replace(self, shift=shift, scales=tuple(stretch * s for s in self.scales))

    def values(self, normals: np.ndarray) -> np.ndarray:
        return SHAPES[self.shape](normals) * np.array(self.scales) + self.shift

    def draw(self, rows: int, design: str, rng: np.random.Generator) -> tuple[np.ndarray, dict]:
        """Rows, and the weights or cluster labels that go with them."""
        normals, extras = rng.standard_normal((rows, len(self.scales))), {}
        if design == "weights":
            normals[:, 0] += TILT
            extras["weights"] = np.exp(-TILT * normals[:, 0])
        elif design == "clusters":
            extras["clusters"] = np.arange(rows) // CLUSTER_ROWS
            shared = rng.standard_normal(normals.shape)[extras["clusters"]]
            normals = (normals + shared) / np.sqrt(2)
        elif design == "blocks":
            normals[1:] *= np.sqrt(1 - AUTOCORRELATION**2)
            normals = lfilter([1], [1, -AUTOCORRELATION], normals, axis=0)
        elif design == "uneven clusters":
            extras["clusters"] = np.cumsum(rng.random(rows) < 1 / 6)
            shared = rng.standard_normal((rows + 1, len(self.scales)))[extras["clusters"]]
            normals = np.sqrt(0.3) * normals + np.sqrt(0.7) * shared
        elif design == "moving blocks":
            earlier = rng.standard_normal((MOVING_ROWS, len(self.scales)))
            window = np.ones(MOVING_ROWS) / np.sqrt(MOVING_ROWS)
            normals = lfilter(window, [1], np.vstack([earlier, normals]), axis=0)[MOVING_ROWS:]
        elif design == "weights for a wide sample":
            normals[:, 0] *= WIDENING
            extras["weights"] = np.exp(-(normals[:, 0] ** 2) * (1 - WIDENING**-2) / 2)
        return self.values(normals), extras

    def on_nodes(self) -> np.ndarray:
        return self.values(NODES[:, None])


def true_w1(real: Population, syn: Population) -> float:
    return float(NODE_WEIGHTS @ np.abs(real.on_nodes() - syn.on_nodes())[:, 0])


def cell_shares(population: Population) -> Callable[[Sequence[float]], np.ndarray]:
    values = population.values(_FINE_NODES[:, None])[:, 0]
    return lambda cuts: np.diff(ndtr(np.interp(cuts, values, _FINE_NODES)), prepend=0, append=1)


DIVERGENCES: dict[str, Callable[[Any, Any], Any]] = {
    "tv": lambda p, q: np.abs(p - q).sum(-1) / 2,
    "js": lambda p, q: (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)).sum(-1) / 2,
    "kl": lambda p, q: rel_entr(q, p).sum(-1),
}


def true_fid(real: Population, syn: Population) -> float:
    x, y = real.on_nodes(), syn.on_nodes()
    means = NODE_WEIGHTS @ x, NODE_WEIGHTS @ y
    spreads = [np.sqrt(NODE_WEIGHTS @ (v - m) ** 2) for v, m in zip((x, y), means, strict=True)]
    return float(np.sum((means[0] - means[1]) ** 2 + (spreads[0] - spreads[1]) ** 2))


def true_mmd2(real: Population, syn: Population, bandwidth: float) -> float:
    def mean_kernel(x: np.ndarray, y: np.ndarray) -> float:
        weights = NODE_WEIGHTS[::4] / NODE_WEIGHTS[::4].sum()
        factors = [
            weights @ np.exp(-(np.subtract.outer(a, b) ** 2) / (2 * bandwidth**2)) @ weights
            for a, b in zip(x[::4].T, y[::4].T, strict=True)
        ]
        return float(np.prod(factors))

    return _discrepancy(mean_kernel, real, syn)


def true_kid(real: Population, syn: Population) -> float:
    def mean_kernel(x: np.ndarray, y: np.ndarray) -> float:
        # The cumulants of x·y/d are sums over coordinates.
        a, b, c = (
            (NODE_WEIGHTS @ x**k) * (NODE_WEIGHTS @ y**k) / x.shape[1] ** k for k in (1, 2, 3)
        )
        mean, variance, third = a.sum() + 1, (b - a**2).sum(), (c - 3 * a * b + 2 * a**3).sum()
        return float(mean**3 + 3 * mean * variance + third)

    return _discrepancy(mean_kernel, real, syn)


def _discrepancy(mean_kernel: Callable[..., float], real: Population, syn: Population) -> float:
    x, y = real.on_nodes(), syn.on_nodes()
    return mean_kernel(x, x) - 2 * mean_kernel(x, y) + mean_kernel(y, y)
