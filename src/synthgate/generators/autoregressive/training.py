"""Maximum likelihood for the network, stopped before it overfits."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.data.types import Floats
from synthgate.discovery.cells.exact.sample import Units
from synthgate.generators.autoregressive.adam import Adam
from synthgate.generators.autoregressive.network import Network, Singles, blocks
from synthgate.generators.autoregressive.parameters import Parameters

_RATE = 0.015
_PRIOR_PRECISION = 24.0
_FEWEST_STEPS = 300
_ROWS_A_STEP = 36
_HELD_ONE_IN = 10
_JUDGED_ROWS = 4000
_CHECKS = 12
_PATIENCE = 3
_OVERFIT_COST = 8.0
"""Training rows' advantage in likelihood counts against held-out likelihood: nat for nat at first,
and twice that once it reaches a nat for so many parts."""
_INDIFFERENCE = 0.15
"""Of scores this close, the later is taken: an early network has not yet told real ties apart."""
_MAX_WORK = 4e11
"""Rows seen × cells × hidden units: a minute or two on one core."""
_PENALTY_EVERY = 4


class Penalty(NamedTuple):
    """The term λ·R of the objective, where R is the share of drawn rows that are `broken`."""

    weight: float
    broken: Callable[[Codes], NDArray[np.bool_]]


def train(
    parameters: Parameters,
    codes: Codes,
    units: Units,
    emphasis: Singles,
    penalty: Penalty | None,
    rng: np.random.Generator,
) -> tuple[Network, float, float]:
    """The network, its negative log-likelihood a row on units held out of the descent, and R."""
    network, loss = _early_stopping(parameters, codes, units, emphasis, penalty, rng)
    exact = _calibrate(network, codes)
    if penalty is None:
        return exact, loss, 0.0
    # Where the real rows themselves break a rule, calibration undoes the penalty's work.
    judged = rng.permutation(codes, axis=1)[:, : 4 * _JUDGED_ROWS]
    shares = {
        each: float(penalty.broken(each.draw(_JUDGED_ROWS, rng)).mean())
        for each in (exact, network)
    }
    chosen = min(
        shares,
        key=lambda each: each.negative_log_likelihood(judged) + penalty.weight * shares[each],
    )
    return chosen, loss, shares[chosen]


def _early_stopping(
    parameters: Parameters,
    codes: Codes,
    units: Units,
    emphasis: Singles,
    penalty: Penalty | None,
    rng: np.random.Generator,
) -> tuple[Network, float]:
    is_held = (rng.permutation(units.max() + 1) % _HELD_ONE_IN == 1)[units]
    seen = rng.permutation(codes[:, ~is_held], axis=1)
    held = rng.permutation(codes[:, is_held], axis=1)[:, :_JUDGED_ROWS] if is_held.any() else seen
    best, least, waited = None, math.inf, 0
    for network in _descent(parameters, seen, emphasis, penalty, rng):
        loss = network.negative_log_likelihood(held)
        gap = loss - network.negative_log_likelihood(seen[:, :_JUDGED_ROWS])
        score = loss + gap + _OVERFIT_COST * max(gap, 0) ** 2 / len(codes)
        least = min(least, score)
        if best is None or score < least + _INDIFFERENCE:
            best, waited = (network, loss), 0
        elif (waited := waited + 1) == _PATIENCE:
            break
    assert best is not None
    return best


def _descent(
    parameters: Parameters,
    codes: Codes,
    emphasis: Singles,
    penalty: Penalty | None,
    rng: np.random.Generator,
) -> Iterator[Network]:
    """Networks along the way, each a running average of the latest steps (Polyak averaging)."""
    values, rows = parameters.values, codes.shape[1]
    batch = min(rows, int(np.clip(rows // 8, 64, 256)))
    affordable = _MAX_WORK / (batch * parameters.network(values).weights.size)
    steps = int(min(_FEWEST_STEPS + rows / _ROWS_A_STEP, affordable))
    weights = np.repeat(emphasis[:, None], batch, axis=1)
    # Under the full prior, a few hundred rows could not pull even a strong tie away from 0.
    precision = min(_PRIOR_PRECISION, math.sqrt(rows) / 4)
    adam, average = Adam(values, (0.9, 0.99), 1e-4), values.copy()
    for step, block in zip(range(1, steps + 1), _batches(codes, batch, rng), strict=False):
        network = parameters.network(values)
        gradient = parameters.gradient(network, block, weights)
        parameters.add_prior(gradient, precision * batch / rows)
        if penalty is not None and penalty.weight and step % _PENALTY_EVERY == 0:
            # The score function estimator: ∇E[cost] = E[(cost - its mean)·∇log p].
            drawn = network.draw(batch, rng)
            costs = penalty.weight * penalty.broken(drawn)
            if costs.any():
                pull = (_PENALTY_EVERY * (costs.mean() - costs)).astype(np.float32)
                gradient += parameters.gradient(network, drawn, np.broadcast_to(pull, drawn.shape))
        adam.step(gradient, _RATE * min(1, step / 20, 2 * (1 - step / steps) + 0.02))
        average += (values - average) * max(0.01, 8 / (step + 8))
        if (steps - step) % max(steps // _CHECKS, 1) == 0 and step >= steps // _CHECKS:
            yield parameters.network(average.copy())


def _batches(codes: Codes, size: int, rng: np.random.Generator) -> Iterator[Codes]:
    while True:
        shuffled = codes.take(rng.permutation(codes.shape[1]), axis=1)
        for start in range(0, codes.shape[1] - size + 1, size):
            yield shuffled[:, start : start + size]


def _calibrate(network: Network, codes: Codes) -> Network:
    """The biases moved, by Newton steps, until each cell is expected as often as it occurs."""
    for _ in range(2):
        gaps, information = np.zeros((2, network.biases.size))
        for block in blocks(codes):
            for part, (_, chances) in enumerate(network.walk(block)):
                span, expected = network.spans[part], chances.sum(axis=1)
                gaps[span] += np.bincount(block[part], minlength=len(chances)) - expected
                information[span] += expected - np.einsum("cr,cr->c", chances, chances)
        variances = np.concatenate([logit_variances(information[span]) for span in network.spans])
        moves = (gaps * variances).clip(-1, 1).astype(np.float32)
        network = replace(network, biases=network.biases + moves)
    return network


def logit_variances(information: Floats) -> Floats:
    """A diagonal inverse of a softmax's Fisher information, from its diagonal Σ p(1 - p).

    What one cell gains the others lose, so each of two cells need only account for half.
    """
    information = np.maximum(information, 0) + 0.25
    return np.asarray((1 - information / information.sum()) / information)
