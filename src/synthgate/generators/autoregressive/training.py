"""Maximum likelihood for the network, stopped before it overfits.

A cell's embedding and its output weights are each a term of its own plus, in an ordered part, terms
shared with its neighbours. One prior over all terms then makes the network smooth.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Cells, Codes, NumberCells
from synthgate.data.types import Floats
from synthgate.discovery.cells.exact.sample import Units
from synthgate.discovery.structure.exclusions.empty_cells import Exclusion
from synthgate.generators.autoregressive.network import Echoes, Network, blocks
from synthgate.generators.autoregressive.ties import Classes, Singles, TiePrior, Ties
from synthgate.progress import tracked

_WIDTH = 128
_FEW_ROWS = 50_000
"""Below this, half the width did as well, on Adult and twenty smaller tables."""

# A term's scale says how large the prior lets it be. They were chosen by held-out likelihood.
_LEVEL_SCALE = 0.5
_STRETCH_SCALE = 0.12
_SPIKE_SCALE = 0.3
_LONE_SPIKE_SCALE = 4.0
_LINE_SCALE = 3.0
_BUMP_SCALES = {4: 1.0, 10: 1.0, 28: 0.7}
"""By the number of bumps at each resolution."""
_OUTPUT_SCALE = np.float32(0.5)

_RATE, _BETAS, _EPSILON = 0.015, (0.9, 0.99), 1e-4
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
_MAX_WORK = 2.5e11
"""Rows seen × cells × hidden units: about a minute on one core."""
_PENALTY_EVERY = 4
_MATCHING_STEPS, _MATCHING_BATCH, _MATCHING_RATE = 60, 512, 0.02
"""Enough for slopes to settle, on eight tables of 1,600 to 6,300 rows."""


class Parameters:
    """The network as one vector: the terms of E and of W, then the ties, echoes and biases."""

    def __init__(
        self,
        codes: Codes,
        cells: Sequence[Cells],
        exclusions: list[Exclusion],
        effective_rows: float,
        rng: np.random.Generator,
        given: tuple[int, ...] = (),
        echoes: tuple[tuple[int, int, int], ...] = (),
        classes: Classes | None = None,
    ) -> None:
        self._given, self._echoes = given, echoes
        self._sizes = [each.size for each in cells]
        self._exclusions = exclusions
        self._own = np.concatenate([_own_scales(each) for each in cells])[:, None]
        self._width = _WIDTH // 2 if codes.shape[1] < _FEW_ROWS else _WIDTH
        self._shared: list[tuple[slice, slice, Singles]] = []
        """The cells of each ordered part, its shared terms, and the basis from terms to cells."""
        start, terms, all_shares = 0, len(self._own), []
        for each, row in zip(cells, codes, strict=True):
            shares = (np.bincount(row, minlength=each.size) + 0.01) / row.size
            all_shares.append(shares)
            if isinstance(each, NumberCells) and each.filled > 2:
                basis = _smooth_basis(shares, each.filled)
                spans = slice(start, start + each.size), slice(terms, terms + basis.shape[1])
                self._shared.append((*spans, basis))
                terms += basis.shape[1]
            start += each.size
        self._terms = 2 * terms * self._width
        self._ties = Ties.between(cells, all_shares, codes.shape[1], given, classes)
        self.tie_prior = TiePrior.of(self._ties, codes, effective_rows, rng)
        others = self._ties.weights.size + len(cells) * self._width + start
        others += len(echoes) * (self._width + 1)
        self.values = np.zeros(self._terms + others, np.float32)
        tables, _, echo_weights, _, biases = self._split(self.values)
        tables[0] = rng.normal(0, 0.04, tables[0].shape)
        biases[:] = np.log(np.concatenate(all_shares))
        for weights, (part, source, shift) in zip(echo_weights, echoes, strict=True):
            # Its log odds beyond chance, less what the part's earlier echoes have taken.
            is_own = codes[source] + shift < self._sizes[part]
            for _, other, step in (
                e for e in echoes[: echoes.index((part, source, shift))] if e[0] == part
            ):
                is_own &= codes[other] + step != codes[source] + shift
            cells_named = codes[source, is_own] + shift
            hits, chance = (
                (codes[part, is_own] == cells_named).sum(),
                all_shares[part][cells_named].sum(),
            )
            odds = [(each + 1) / (is_own.sum() - each + 1) for each in (hits, chance)]
            weights[-1] = np.log(odds[0] / odds[1])

    def network(self, values: Singles) -> Network:
        tables, ties, echo_weights, hidden_biases, biases = self._split(values)
        both = tables[:, : len(self._own)] * self._own
        for cells, terms, basis in self._shared:
            both[:, cells] += basis @ tables[:, terms]
        both[1] *= _OUTPUT_SCALE
        arrays = both[0], hidden_biases, both[1], biases
        echoes = Echoes(self._echoes, echo_weights) if self._echoes else None
        skips = replace(self._ties, weights=ties)
        return Network(self._sizes, *arrays, self._exclusions, skips, self._given, echoes)

    def gradient(self, network: Network, codes: Codes, weights: Singles) -> Singles:
        """Of the negative log-likelihood, summed with `weights` by part and row."""
        gradient = (np.zeros_like if self._given else np.empty_like)(self.values)
        tables, ties, echo_weights, hidden_biases, biases = self._split(gradient)
        rows, ones = np.arange(codes.shape[1]), np.ones(codes.shape[1], np.float32)
        slopes, all_errors, echoes = {}, {}, network.echoes
        for part, (hidden, errors) in zip(network.drawn, network.walk(codes), strict=True):
            span = network.spans[part]
            errors[codes[part], rows] -= 1
            errors *= weights[part]
            np.matmul(errors, ones, out=biases[span])
            np.matmul(errors, hidden, out=tables[1, span])
            slope = errors.T @ network.weights[span]
            for number, cells, among in echoes.of(part, len(errors), codes) if echoes else ():
                assert echoes is not None
                own = np.zeros(rows.size, np.float32)
                own[among] = errors[cells, among]
                echo_weights[number] = np.append(own @ hidden, own.sum())
                slope += own[:, None] * echoes.weights[number, :-1]
            slope *= hidden > 0
            np.matmul(ones, slope, out=hidden_biases[part])
            slopes[part], all_errors[part] = slope, errors
        ties[:] = self._ties.gradient(codes, all_errors)
        later = np.zeros((rows.size, self._width), np.float32)
        for part, span in reversed(list(enumerate(network.spans))):
            marks = np.zeros((self._sizes[part], rows.size), np.float32)
            marks[codes[part], rows] = 1
            np.matmul(marks, later, out=tables[0, span])
            if part in slopes:
                later += slopes[part]
        tables[1, : len(self._own)] *= _OUTPUT_SCALE
        for columns, terms, basis in self._shared:
            np.matmul(basis.T, tables[:, columns], out=tables[:, terms])
        tables[:, : len(self._own)] *= self._own
        return gradient

    def add_prior(self, gradient: Singles, precision: float, batch: int) -> None:
        """Add the gradient of ½·precision·log(1 + ‖term‖²) for each term, and the ties' prior's.

        Its heavy tails hold weak terms near 0 and leave alone those that a tight tie needs.
        """
        terms, ties, *_ = self._split(self.values)
        pull = precision / (1 + np.einsum("tch,tch->tc", terms, terms))
        for_terms, for_ties, *_ = self._split(gradient)
        for_terms += terms * pull[:, :, None]
        for_ties += self.tie_prior.gradient(ties, batch)

    def _split(self, values: Singles) -> tuple[Singles, Singles, Singles, Singles, Singles]:
        sizes = [self._terms, self._ties.weights.size, len(self._echoes) * (self._width + 1)]
        ends = [*np.cumsum(sizes), -len(self._own)]
        tables, ties, echoes, hidden_biases, biases = np.split(values, ends)
        return (
            tables.reshape(2, -1, self._width),
            ties.reshape(self._ties.weights.shape),
            echoes.reshape(-1, self._width + 1),
            hidden_biases.reshape(-1, self._width),
            biases,
        )


def _own_scales(cells: Cells) -> Singles:
    """How far each cell may differ from the others: a stretch little, and a lone spike freely."""
    scales = np.full(cells.size, _LEVEL_SCALE, np.float32)
    if isinstance(cells, NumberCells) and cells.filled > 2:
        first = cells.starts[:-1]
        is_spike = cells.lows[first] == cells.highs[cells.starts[1:] - 1]
        apart = np.diff(cells.lows.astype(np.float64)) > (cells.widths[:-1] + 0.5) * cells.step
        is_alone = (np.append(apart, False) | np.append(False, apart))[first]
        scales[: cells.filled] = np.select(
            [~is_spike, is_alone], [_STRETCH_SCALE, _LONE_SPIKE_SCALE], _SPIKE_SCALE
        )
    return scales


def _smooth_basis(shares: Floats, filled: int) -> Singles:
    """A line and Gaussian bumps over the cells' order, with mean 0 over the rows."""
    ranks = (shares[:filled].cumsum() - shares[:filled] / 2) / shares[:filled].sum()
    place = ((ranks + np.linspace(0, 1, filled)) / 2)[:, None]
    columns = [_LINE_SCALE * (place - 0.5)]
    for knots, scale in _BUMP_SCALES.items():
        if filled >= 1.5 * knots:
            columns.append(scale * np.exp(-((place * (knots - 1) - np.arange(knots)) ** 2)))
    basis = np.pad(np.hstack(columns), ((0, shares.size - filled), (0, 0)))
    return np.asarray(basis - shares @ basis, np.float32)


@dataclass(frozen=True)
class Trainer:
    parameters: Parameters
    emphasis: Singles
    """How many times each part counts in the likelihood."""
    penalty: float
    """λ in the objective's term λ·R, where R is the share of drawn rows that are `broken`."""
    broken: Callable[[Codes], NDArray[np.bool_]] | None
    rng: np.random.Generator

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
        parameters, values, rows = self.parameters, self.parameters.values, codes.shape[1]
        batch = min(rows, int(np.clip(rows // 8, 64, 256)))
        affordable = _MAX_WORK / (batch * parameters.network(values).weights.size)
        steps = int(min(_FEWEST_STEPS + rows / _ROWS_A_STEP, affordable))
        weights = np.repeat(self.emphasis[:, None], batch, axis=1)
        # Under the full prior, a few hundred rows could not pull even a strong tie away from 0.
        precision = min(_PRIOR_PRECISION, math.sqrt(rows) / 3)
        adam, average = _Adam(values), values.copy()
        blocks = islice(_batches(codes, batch, self.rng), steps)
        for step, block in enumerate(tracked(blocks, "Training the network", steps), 1):
            network = parameters.network(values)
            gradient = parameters.gradient(network, block, weights)
            parameters.add_prior(gradient, precision * batch / rows, batch)
            if self.broken and self.penalty and step % _PENALTY_EVERY == 0:
                # The score function estimator: ∇E[cost] = E[(cost - its mean)·∇log p].
                drawn = network.draw(batch, self.rng)
                costs = self.penalty * self.broken(drawn)
                if costs.any():
                    pull = (_PENALTY_EVERY * (costs.mean() - costs)).astype(np.float32)
                    gradient += parameters.gradient(network, drawn, np.tile(pull, (len(drawn), 1)))
            adam.step(step, gradient, _RATE * min(1, step / 20, 2 * (1 - step / steps) + 0.02))
            average += (values - average) * max(0.01, 8 / (step + 8))
            if (steps - step) % max(steps // _CHECKS, 1) == 0 and step >= steps // _CHECKS:
                yield parameters.network(average.copy())

    def _match_ties(self, network: Network, codes: Codes) -> Network:
        """The ties and biases fitted to all the rows, with the hidden layer left as it is.

        In a small table the hidden layer overfits, and ends the descent, before they have settled.
        A large one has had steps enough, and so few more would only add noise.
        """
        ties, rows = network.ties, codes.shape[1]
        if ties is None or rows > _MATCHING_STEPS * _MATCHING_BATCH:
            return network
        values = np.append(ties.weights, network.biases)
        weights, biases = np.split(values, [ties.weights.size])
        ties = replace(ties, weights=weights.reshape(ties.weights.shape))
        network = replace(network, ties=ties, biases=biases)
        adam, batch = _Adam(values), rows // math.ceil(rows / _MATCHING_BATCH)
        # Steps of about a standard error reach what the descent left, and add little noise.
        rate = min(_MATCHING_RATE, rows**-0.5)
        for step, block in enumerate(islice(_batches(codes, batch, self.rng), _MATCHING_STEPS), 1):
            errors = dict(zip(network.drawn, (c for _, c in network.walk(block)), strict=True))
            for_biases = np.zeros_like(biases)
            for part, each in errors.items():
                each[block[part], np.arange(batch)] -= 1
                each *= self.emphasis[part]
                for_biases[network.spans[part]] = each.sum(axis=1)
            for_ties = ties.gradient(block, errors)
            for_ties += self.parameters.tie_prior.gradient(ties.weights, batch)
            gradient = np.append(for_ties, for_biases)
            adam.step(step, gradient, rate * min(step / 5, 1.02 - step / _MATCHING_STEPS))
        return network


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
            for part, (_, chances) in zip(network.drawn, network.walk(block), strict=True):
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


class _Adam:
    """Adam (Kingma and Ba 2015), which updates the given array in place."""

    def __init__(self, values: Singles) -> None:
        self._values = values
        self._mean, self._square = np.zeros_like(values), np.zeros_like(values)

    def step(self, number: int, gradient: Singles, rate: float) -> None:
        """Move against `gradient`, which is overwritten. Steps are numbered from 1."""
        first, second = _BETAS
        # The sums are kept without their factors 1 - β, which go into these two constants.
        root = ((1 - second) / (1 - second**number)) ** 0.5
        scale = rate * (1 - first) / (1 - first**number) / root
        self._mean *= first
        self._mean += gradient
        gradient *= gradient
        self._square *= second
        self._square += gradient
        np.sqrt(self._square, out=gradient)
        gradient += _EPSILON / root
        np.divide(self._mean, gradient, out=gradient)
        gradient *= scale
        self._values -= gradient
