"""Other networks that the same number of rows might have given, from the network alone.

The output layer is drawn from its Laplace approximation, with the Fisher information factored into
one for the hidden layer and one for the cells (Ritter, Botev and Barber 2018).
"""

from dataclasses import replace

import numpy as np

from synthgate.data.types import Floats
from synthgate.generators.autoregressive.network import ROWS_AT_ONCE, Network, Singles
from synthgate.generators.autoregressive.training import logit_variances
from synthgate.generators.copula.pair_fit import groups_of

_WIDENING = 1.25
"""For what the approximation leaves out: the hidden layer's own uncertainty, and misfit."""
_ROWS_A_DIRECTION = 50


def replicate_networks(
    network: Network, rows: float, count: int, rng: np.random.Generator
) -> list[Network]:
    weights = np.repeat(network.weights[None], count, axis=0)
    biases = np.repeat(network.biases[None], count, axis=0)
    codes = network.draw(ROWS_AT_ONCE, rng)
    for span, (hidden, chances) in zip(network.spans, network.walk(codes), strict=True):
        directions = _whitening(hidden, int(rows // _ROWS_A_DIRECTION))
        # Single cells have too few rows for their ties to earlier parts to be learnt one by one.
        groups = groups_of(chances.mean(axis=1, dtype=np.float64))
        grouped = (groups == np.arange(groups.max() + 1)[:, None]).astype(np.float32) @ chances
        spread = _spread(grouped, rows, 4 * len(directions))[:, None]
        ties = (rng.standard_normal((count, len(grouped), len(directions))) * spread) @ directions
        own = rng.standard_normal((count, len(chances))) * _spread(chances, rows, 1)
        weights[:, span] += ties[:, groups]
        biases[:, span] += own - (ties @ hidden.mean(axis=0))[:, groups]
    return [replace(network, weights=w, biases=b) for w, b in zip(weights, biases, strict=True)]


def _spread(chances: Singles, rows: float, prior: float) -> Floats:
    information = rows * (chances * (1 - chances)).mean(axis=1, dtype=np.float64)
    return _WIDENING * np.sqrt(logit_variances(information + prior))


def _whitening(hidden: Singles, most: int) -> Floats:
    """The hidden layer's main directions, scaled so that each has variance 1 over the rows."""
    variances, vectors = np.linalg.eigh(np.cov(hidden, rowvar=False))
    kept = np.flatnonzero(variances > max(1e-4 * variances[-1], 1e-9))[::-1][:most]
    return np.asarray((vectors[:, kept] / np.sqrt(variances[kept])).T)
