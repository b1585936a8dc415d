"""Each part's cell given the parts before it, through one shared hidden layer.

This is NADE (Larochelle and Murray 2011) with a softmax and a hidden bias for each part:

    P(cell of part j | earlier cells) = softmax(W_j · relu(c_j + Σ_{i<j} E_i[cell of i]) + b_j)

Skip connections (`Ties`) add to the logits.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import islice
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.codec.numerics import balanced_uniforms, draw_cells
from synthgate.codec.stored import Array
from synthgate.data.types import Floats, Singles
from synthgate.discovery.structure.exclusions.empty_cells import Exclusion
from synthgate.generators.autoregressive.ties import Ties, spans_of
from synthgate.threads import in_parallel

EXCLUDED = np.float32(-40)
"""Added to the logit of an excluded cell. It is finite, so that some cell is always left."""
FAINTEST = -60.0
"""A floor on logits that keeps out subnormal numbers, which are very slow."""
ROWS_AT_ONCE = 2048
"""Up to the first whose square holds the rows of a block."""

TRIAL_ROWS = 4096
_MAX_TRIAL_ROWS = 1 << 18
_ROUNDS = 6
_EFFECTIVE_ROWS = 1000
_EFFICIENT = 0.2
"""The share of rows accepted at which further tilting is not worth its time."""
_NEGLIGIBLE = 1e-12
"""A cell less likely than this is excluded, or as good as."""


@dataclass(frozen=True, eq=False)
class Echoes:
    """Each adds w·hidden + b to the logit of the cell that an earlier part points to.

    One weight so keeps "the same as before" for any number of cells.
    """

    links: tuple[tuple[int, int, int], ...]
    """The part, the one that points, and how many cells further on."""
    weights: Array[Singles]
    """For each, w and then b."""

    def of(
        self, part: int, size: int, codes: Codes
    ) -> Iterator[tuple[int, NDArray[np.integer], NDArray[np.intp]]]:
        """Each echo of a part, with the cells that it points to and their rows."""
        for number, (own, source, shift) in enumerate(self.links):
            if own == part:
                rows = np.flatnonzero(codes[source] + shift < size)
                yield number, codes[source, rows] + shift, rows


@dataclass(frozen=True, eq=False)
class Network:
    """The cells of all parts are stacked, in order, along the first axis of E, W and b."""

    sizes: list[int]
    embeddings: Array[Singles]
    hidden_biases: Array[Singles]
    weights: Array[Singles]
    biases: Array[Singles]
    exclusions: list[Exclusion]
    ties: Ties | None = None
    given: tuple[int, ...] = ()
    """The parts that are only read, and have no logits."""
    echoes: Echoes | None = None

    def __post_init__(self) -> None:
        cells, width = sum(self.sizes), self.weights.shape[-1]
        shapes = [(cells, width), (len(self.sizes), width), (cells, width), (cells,)]
        if [array.shape for array in self.arrays[:4]] != shapes:
            raise ValueError("the weights do not match the cells")
        if self.ties and [each.shape[1] for each in self.ties.features] != self.sizes:
            raise ValueError("the features do not match the cells")
        for each in self.exclusions:
            shape = self.sizes[each.part], self.sizes[each.parent]
            if not 0 <= each.parent < each.part or each.table.shape != shape:
                raise ValueError("an exclusion must match its part and an earlier one")

    @property
    def arrays(self) -> list[Singles]:
        ties = [self.ties.weights] if self.ties else []
        echoes = [self.echoes.weights] if self.echoes else []
        return [self.embeddings, self.hidden_biases, self.weights, self.biases, *ties, *echoes]

    @cached_property
    def drawn(self) -> list[int]:
        return [part for part in range(len(self.sizes)) if part not in self.given]

    @cached_property
    def spans(self) -> list[slice]:
        return spans_of(self.sizes)

    @cached_property
    def exclusions_by_part(self) -> list[list[tuple[int, NDArray[np.uint16]]]]:
        """Each parent, and 1 for what it excludes, by its cell and the part's."""
        found: list[list[tuple[int, NDArray[np.uint16]]]] = [[] for _ in self.sizes]
        for each in self.exclusions:
            found[each.part].append((each.parent, each.table.T.astype(np.uint16, order="C")))
        return found

    def walk(self, codes: Codes) -> Iterator[tuple[Singles, Singles]]:
        """For each drawn part: the hidden layer by row, and the probabilities by cell and row."""
        for hidden, logits in self.logits(codes):
            np.exp(np.maximum(logits, FAINTEST, out=logits), out=logits)
            logits *= 1 / logits.sum(axis=0)
            yield hidden, logits

    def logits(self, codes: Codes) -> Iterator[tuple[Singles, Singles]]:
        """The same before the softmax, with 0 as each row's largest logit.

        A part's codes are read only after it is yielded, so the caller may draw them meanwhile.
        """
        context = np.zeros((codes.shape[1], self.weights.shape[1]), np.float32)
        ties = self.ties
        inputs = np.empty((len(ties.weights) if ties else 0, codes.shape[1]), np.float32)
        for part, span in enumerate(self.spans):
            if part not in self.given:
                hidden = context + self.hidden_biases[part]
                np.maximum(hidden, 0, out=hidden)
                yield hidden, self._logits_of(part, hidden, inputs, codes)
            context += self.embeddings[span].take(codes[part], axis=0)
            if ties:
                inputs[ties.spans[part]] = ties.features[part].take(codes[part], axis=1)

    def _logits_of(self, part: int, hidden: Singles, inputs: Singles, codes: Codes) -> Singles:
        span, ties, echoes = self.spans[part], self.ties, self.echoes
        logits: Singles = self.weights[span] @ hidden.T
        logits += self.biases[span, None]
        if ties:
            features, own = ties.features[part], ties.spans[part]
            logits += np.dot(features.T, ties.weights[own, : own.start] @ inputs[: own.start])
        for number, cells, rows in echoes.of(part, len(logits), codes) if echoes else ():
            assert echoes is not None
            weights = echoes.weights[number]
            logits[cells, rows] += (hidden @ weights[:-1])[rows] + weights[-1]
        if exclusions := self.exclusions_by_part[part]:
            counts = reduce(iadd, (table.take(codes[n], axis=0) for n, table in exclusions))
            logits += counts.T.copy() * EXCLUDED
        logits -= logits.max(axis=0)
        return logits

    def negative_log_likelihood(self, codes: Codes) -> float:
        """The rows' mean negative log-likelihood, in nats."""

        def total(block: Codes) -> float:
            rows, walk = np.arange(block.shape[1]), zip(self.drawn, self.walk(block), strict=True)
            own = [chances[block[part], rows] for part, (_, chances) in walk]
            return -float(np.log(np.maximum(own, 1e-6)).sum(dtype=float))

        return sum(in_parallel(total, blocks(codes))) / codes.shape[1]

    def draw(self, rows: int, rng: np.random.Generator) -> Codes:
        codes = np.empty((len(self.sizes), rows), np.int32)
        # Models of format 1 have no ties, and a seed must give the rows that it always gave.
        numbers = _balanced_uniforms if self.ties else _plain_uniforms
        uniforms = (list(islice(numbers(b.shape[1], rng), len(codes))) for b in blocks(codes))
        in_parallel(self._draw_block, blocks(codes), uniforms)
        return codes

    def _draw_block(self, codes: Codes, uniforms: list[Singles]) -> None:
        for part, (_, logits) in enumerate(self.logits(codes)):
            codes[part] = draw_cells(np.exp(logits, out=logits), uniforms[part])


def blocks(codes: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Views of few enough rows for their hidden layer to stay in the processor's cache."""
    for start in range(0, codes.shape[1], ROWS_AT_ONCE):
        yield codes[:, start : start + ROWS_AT_ONCE]


def logit_variances(information: Floats) -> Floats:
    """A diagonal inverse of a softmax's Fisher information, from its diagonal Σ p(1 - p).

    What one cell gains the others lose, so each of two cells need only account for half.
    """
    information = np.maximum(information, 0) + 0.25
    return np.asarray((1 - information / information.sum()) / information)


def _plain_uniforms(rows: int, rng: np.random.Generator) -> Iterator[Singles]:
    while True:
        yield 1 - rng.random(rows, np.float32)


def _balanced_uniforms(rows: int, rng: np.random.Generator) -> Iterator[Singles]:
    return ((1 - each).astype(np.float32) for each in balanced_uniforms(rows, rng))


@dataclass(frozen=True)
class ImportanceSampler:
    """Draws from the network under a condition, with a learnt proposal.

    A part that the condition touches is drawn from its allowed cells. Earlier parts are tilted
    toward the cells that go with the condition, by the cross-entropy method (Rubinstein 1997).
    Each row's weight undoes both, so the tilts affect only the speed.
    """

    network: Network
    allowed: Mapping[int, Floats]
    """The share allowed of each cell, for the parts that the condition touches."""
    tilts: list[Floats]

    @classmethod
    def fit(
        cls,
        network: Network,
        allowed: Mapping[int, Floats],
        meets: Callable[[Codes], NDArray[np.bool_]],
        wanted: int,
        rng: np.random.Generator,
    ) -> "ImportanceSampler | None":
        """Tilts worth learning for `wanted` rows; None if no row meets the condition.

        `meets` judges what the cells cannot.
        """
        sampler = cls(network, allowed, _reachable(network, allowed))
        if not all(tilt.any() for tilt in sampler.tilts):
            return None
        rows, rounds = TRIAL_ROWS, 0
        while rounds < _ROUNDS:
            codes, weights = sampler.draw(rows, rng)
            weights *= meets(codes)
            hits = np.flatnonzero(weights)
            if hits.size < 10 and rows < _MAX_TRIAL_ROWS:
                rows *= 4
                continue
            if not hits.size:
                return sampler if rounds else None
            if weights.mean() / weights.max() > min(_EFFICIENT, wanted / (4 * TRIAL_ROWS)):
                break
            sampler, rounds = sampler._update_tilts(codes[:, hits], weights[hits]), rounds + 1
            effective = weights.sum() ** 2 / (weights @ weights)
            rows = int(np.clip(rows * _EFFECTIVE_ROWS / effective, TRIAL_ROWS, 4 * TRIAL_ROWS))
        return sampler

    def draw(self, rows: int, rng: np.random.Generator) -> tuple[Codes, Floats]:
        """Codes and their weights, whose mean is the chance of the allowed cells."""
        codes, weights = np.empty((len(self.tilts), rows), np.int32), []
        for block in blocks(codes):
            weight = np.ones(block.shape[1])
            for part, (_, chances) in enumerate(self.network.walk(block)):
                proposal = self._proposal(part, chances)
                block[part] = draw_cells(proposal, 1 - rng.random(weight.size, np.float32))
                weight *= proposal[-1] / np.maximum(self.tilts[part][block[part]], 1e-30)
            weights.append(weight)
        return codes, np.concatenate(weights)

    def _proposal(self, part: int, chances: Singles) -> Singles:
        chances *= chances > _NEGLIGIBLE
        chances *= (self.tilts[part] * self.allowed.get(part, 1)).astype(np.float32)[:, None]
        return chances

    def _update_tilts(self, codes: Codes, weights: Floats) -> "ImportanceSampler":
        """One step of iterative scaling toward the weighted rows, where they show a real gap."""
        weights = weights / weights.max()
        weights *= weights.sum() / (weights @ weights)
        expected = [np.zeros(size) for size in self.network.sizes]
        for block, (weight,) in zip(blocks(codes), blocks(weights[None]), strict=True):
            for part, (_, chances) in enumerate(self.network.walk(block)):
                proposal = self._proposal(part, chances)
                expected[part] += proposal @ (weight / proposal.sum(axis=0).clip(1e-30))
        tilts = []
        for tilt, row, mean in zip(self.tilts, codes, expected, strict=True):
            seen = np.bincount(row, weights, mean.size)
            chi_square = ((seen - mean) ** 2 / (mean + 0.5)).sum()
            noise = (mean / (mean + 0.5)).sum()
            trust = max(0, 1 - 1.5 * noise / max(chi_square, 1e-9))
            moved = tilt * ((seen + 0.5) / (mean + 0.5)) ** trust
            tilts.append(moved / moved.max())
        return ImportanceSampler(self.network, self.allowed, tilts)


def _reachable(network: Network, allowed: Mapping[int, Floats]) -> list[Floats]:
    """1 for each cell from which the exclusions leave a way to meet the condition, else 0."""
    reachable = [np.ones(size) * (allowed.get(i, 1.0) > 0) for i, size in enumerate(network.sizes)]
    for exclusion in sorted(network.exclusions, key=lambda exclusion: -exclusion.part):
        reachable[exclusion.parent] *= (~exclusion.table[reachable[exclusion.part] > 0]).any(axis=0)
    return reachable
