"""Maximum likelihood for the network, stopped before it overfits."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice
from operator import iadd

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.compiling import compiled_floats
from synthgate.data.types import Floats, Singles
from synthgate.discovery.cells.exact.sample import Units
from synthgate.generators.autoregressive.backpropagation import Backpropagation
from synthgate.generators.autoregressive.network import Network, blocks, logit_variances
from synthgate.generators.autoregressive.parameters import (
    BIASES,
    ECHOES,
    EMBEDDINGS,
    HIDDEN_BIASES,
    TIES,
    WEIGHTS,
    Parameters,
    add_prior,
)
from synthgate.progress import tracked
from synthgate.threads import in_parallel, one_blas_thread, second_thread

_RATE, _BETAS, _EPSILON = 0.015, (0.9, 0.99), 1e-4
_PRIOR_PRECISION = 24.0
_FEWEST_STEPS = 300
_ROWS_A_STEP = 36
_MANY_STEPS = 2000
"""From so many, half the steps do as well with twice the rows and rate. Two threads share one."""
_UPDATES = (EMBEDDINGS,), (HIDDEN_BIASES, WEIGHTS, BIASES, TIES, ECHOES)
"""About equal work for two threads."""
_HELD_ONE_IN = 10
_JUDGED_ROWS = 4000
_CHECKS = 12
_PATIENCE = 3
_OVERFIT_COST = 8.0
"""Training rows' advantage in likelihood counts against held-out likelihood: nat for nat at first,
and twice that once it reaches a nat for so many parts."""
_INDIFFERENCE = 0.15
"""Of scores this close, the later is taken: an early network has not yet told real ties apart."""
_MAX_WORK = 3e11
"""Rows seen × the weights that each is multiplied by: about half a minute on one core."""
_CELLS_A_PART = 20
"""A part's hidden layer takes as long as so many cells."""
_FEW_TIES = 100
"""All ties step at once, so between more features than this each takes smaller steps. That
raised the held-out likelihood of long or very wide tables, and lowered that of small ones."""
_PENALTY_EVERY = 4
_MATCHING_STEPS, _MATCHING_BATCH, _MATCHING_RATE = 60, 512, 0.02
"""Enough for slopes to settle, on eight tables of 1,600 to 6,300 rows."""


@dataclass(frozen=True)
class Trainer:
    parameters: Parameters
    emphasis: Singles
    """How many times each part counts in the likelihood."""
    penalty: float
    """λ in the objective's term λ·R, where R is the share of drawn rows that are `broken`."""
    broken: Callable[[Codes], NDArray[np.bool_]] | None
    rng: np.random.Generator

    @one_blas_thread()
    def train(self, codes: Codes, units: Units) -> tuple[Network, float, float]:
        """The network, its negative log-likelihood a row on units held out of descent, and R."""
        network, loss = self._early_stopping(codes, units)
        exact = _calibrate(self._match_ties(network, codes), codes)
        if self.broken is None:
            return exact, loss, 0.0
        # Where the real rows themselves break a rule, calibration undoes the penalty's work.
        judged = self.rng.permutation(codes, axis=1)[:, : 4 * _JUDGED_ROWS]
        shares = {n: self.broken(n.draw(_JUDGED_ROWS, self.rng)).mean() for n in (exact, network)}
        best = min(
            shares, key=lambda n: n.negative_log_likelihood(judged) + self.penalty * shares[n]
        )
        return best, loss, float(shares[best])

    def _early_stopping(self, codes: Codes, units: Units) -> tuple[Network, float]:
        is_held = (self.rng.permutation(units.max() + 1) % _HELD_ONE_IN == 1)[units]
        seen = held = self.rng.permutation(codes[:, ~is_held], axis=1)
        if is_held.any():
            held = self.rng.permutation(codes[:, is_held], axis=1)[:, :_JUDGED_ROWS]
        best, least, waited = None, math.inf, 0
        for network in self._descent(seen):
            loss = network.negative_log_likelihood(held)
            gap = loss - network.negative_log_likelihood(seen[:, :_JUDGED_ROWS])
            score = loss + gap + _OVERFIT_COST * max(gap, 0) ** 2 / len(network.drawn)
            least = min(least, score)
            if best is None or score < least + _INDIFFERENCE:
                best, waited = (network, loss), 0
            elif (waited := waited + 1) == _PATIENCE:
                break
        assert best is not None
        return best

    def _descent(self, codes: Codes) -> Iterator[Network]:
        """Networks along the way, each a running average of the latest steps (Polyak averaging)."""
        parameters, rows = self.parameters, codes.shape[1]
        network = parameters.network(parameters.values)
        backpropagation = Backpropagation(network)
        adams = [_Adam(each) for each in parameters.values]
        size = min(rows, int(np.clip(rows // 8, 64, 256)))
        (cells, width), features = network.weights.shape, len(parameters.values[TIES])
        work = (cells + _CELLS_A_PART * len(network.drawn)) * width + features**2 / 2
        affordable = _MAX_WORK / (size * work)
        steps = int(min(_FEWEST_STEPS + rows / _ROWS_A_STEP, affordable))
        # The number of halves follows the table and not the machine, so a seed gives one network.
        halves = 2 if steps >= min(_MANY_STEPS, int(affordable)) else 1
        batch, steps = halves * size, steps // halves
        slowing = max(features / _FEW_TIES, 1) if halves > 1 else 1
        weights = np.repeat(self.emphasis[:, None], size, axis=1)
        # Under the full prior, a few hundred rows could not pull even a strong tie away from 0.
        precision = min(_PRIOR_PRECISION, math.sqrt(rows) / 3)

        def update(places: Sequence[int], gradients: list[list[Singles]], rate: float) -> None:
            for place in places:
                gradient = reduce(iadd, (each[place] for each in gradients))
                values = parameters.values[place]
                if terms := parameters.terms.get(place):
                    gradient = terms.gradient(gradient)
                    add_prior(gradient, values, precision * batch / rows)
                elif place == TIES:
                    gradient += parameters.tie_prior.gradient(values, batch)
                adams[place].step(gradient, rate / slowing if place == TIES else rate)
                if terms:
                    terms.fill(network.arrays[place], values)

        batches = islice(_batches(codes, batch, self.rng), steps)
        with second_thread(is_wanted=halves > 1) as run:
            for step, block in enumerate(tracked(batches, "Training the network", steps), 1):
                gradients = run(
                    partial(backpropagation.gradient, half, weights)
                    for half in np.hsplit(block, halves)
                )
                if self.broken and self.penalty and step % _PENALTY_EVERY == 0:
                    # The score function estimator: ∇E[cost] = E[(cost - its mean)·∇log p].
                    drawn = network.draw(batch, self.rng)
                    costs = self.penalty * self.broken(drawn)
                    if costs.any():
                        pull = (_PENALTY_EVERY * (costs.mean() - costs)).astype(np.float32)
                        pulls = np.tile(pull, (len(drawn), 1))
                        gradients.append(backpropagation.gradient(drawn, pulls))
                rate = halves * _RATE * min(1, step / 20, 2 * (1 - step / steps) + 0.02)
                run(partial(update, places, gradients, rate) for places in _UPDATES)
                if (steps - step) % max(steps // _CHECKS, 1) == 0 and step >= steps // _CHECKS:
                    yield parameters.network([each.average.copy() for each in adams])

    def _match_ties(self, network: Network, codes: Codes) -> Network:
        """The ties and biases fitted to all the rows, with the hidden layer left as it is.

        In a small table the hidden layer overfits, and ends the descent, before they have settled.
        A large one has had steps enough, and so few more would only add noise.
        """
        ties, rows = network.ties, codes.shape[1]
        if ties is None or rows > _MATCHING_STEPS * _MATCHING_BATCH:
            return network
        ties = replace(ties, weights=ties.weights.copy())
        network = replace(network, ties=ties, biases=network.biases.copy())
        backpropagation = Backpropagation(network)
        adams = {place: _Adam(network.arrays[place]) for place in (TIES, BIASES)}
        batch = rows // math.ceil(rows / _MATCHING_BATCH)
        weights = np.repeat(self.emphasis[:, None], batch, axis=1)
        # Steps of about a standard error reach what the descent left, and add little noise.
        rate = min(_MATCHING_RATE, rows**-0.5)
        for step, block in enumerate(islice(_batches(codes, batch, self.rng), _MATCHING_STEPS), 1):
            gradient = backpropagation.gradient(block, weights)
            gradient[TIES] += self.parameters.tie_prior.gradient(ties.weights, batch)
            for place, adam in adams.items():
                adam.step(gradient[place], rate * min(step / 5, 1.02 - step / _MATCHING_STEPS))
        return network


def _batches(codes: Codes, size: int, rng: np.random.Generator) -> Iterator[Codes]:
    while True:
        shuffled = codes.take(rng.permutation(codes.shape[1]), axis=1)
        for start in range(0, codes.shape[1] - size + 1, size):
            yield shuffled[:, start : start + size]


def _calibrate(network: Network, codes: Codes) -> Network:
    """The biases moved, by Newton steps, until each cell is expected as often as it occurs."""
    for _ in range(2):
        gaps, information = np.sum(in_parallel(partial(_score, network), blocks(codes)), axis=0)
        variances = np.concatenate([logit_variances(information[span]) for span in network.spans])
        moves = (gaps * variances).clip(-1, 1).astype(np.float32)
        network = replace(network, biases=network.biases + moves)
    return network


def _score(network: Network, codes: Codes) -> Floats:
    """For each bias, the log-likelihood's slope and its Fisher information."""
    found = np.zeros((2, network.biases.size))
    for part, (_, chances) in zip(network.drawn, network.walk(codes), strict=True):
        span, expected = network.spans[part], chances.sum(axis=1)
        found[0, span] = np.bincount(codes[part], minlength=len(chances)) - expected
        found[1, span] = expected - np.einsum("cr,cr->c", chances, chances)
    return found


class _Adam:
    """Adam (Kingma and Ba 2015), which updates an array in place, and its running average."""

    def __init__(self, values: Singles) -> None:
        self.average, self._steps = values.copy(), 0
        arrays = values, self.average, np.zeros_like(values), np.zeros_like(values)
        self._state = [each.reshape(-1, copy=False) for each in arrays]

    def step(self, gradient: Singles, rate: float) -> None:
        self._steps += 1
        (first, second), number = _BETAS, self._steps
        # The sums are kept without their factors 1 - β, which go into these two constants.
        root = ((1 - second) / (1 - second**number)) ** 0.5
        scale = rate * (1 - first) / (1 - first**number) / root
        constants = first, second, scale, _EPSILON / root, max(0.01, 8 / (number + 8))
        _adam_step(np.array(constants, np.float32), gradient.ravel(), *self._state)


@compiled_floats
def _adam_step(
    constants: Singles,
    gradient: Singles,
    values: Singles,
    average: Singles,
    mean: Singles,
    square: Singles,
) -> None:
    first, second, scale, floor, share = constants
    for n in range(len(values)):
        mean[n] = first * mean[n] + gradient[n]
        square[n] = second * square[n] + gradient[n] * gradient[n]
        values[n] -= scale * mean[n] / (np.sqrt(square[n]) + floor)
        average[n] += share * (values[n] - average[n])
