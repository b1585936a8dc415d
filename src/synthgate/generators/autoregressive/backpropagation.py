"""The gradient of the network's likelihood, in one pass from the last part to the first.

Each part's embedding is taken off the context in turn, so only one hidden layer is ever held, and
it stays in the processor's cache. Logits are by row and cell here.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.compiling import compiled_floats
from synthgate.data.types import Singles
from synthgate.generators.autoregressive.network import EXCLUDED, FAINTEST, Network

Pairs = NDArray[np.intp]

_BAND = 128
"""Ties fill only a triangle, so they are multiplied so many rows at a time."""


@dataclass(frozen=True)
class _Drawn:
    """What the compiled loops need of one part."""

    part: int
    echoes: slice
    sources: Pairs
    """For each echo, the part that points and how many cells further on."""
    parents: Pairs
    """For each exclusion, its parent and where that parent's cells start in `excluded`."""
    excluded: Singles
    """By a parent's cell and the part's own."""

    @classmethod
    def of(cls, network: Network, part: int) -> "_Drawn":
        links = np.array(network.echoes.links if network.echoes else (), np.intp).reshape(-1, 3)
        echoes = slice(*links[:, 0].searchsorted([part, part + 1]))
        parents, tables = [], [np.empty((0, network.sizes[part]), np.float32)]
        for parent, table in network.exclusions_by_part[part]:
            parents.append((parent, sum(map(len, tables))))
            tables.append(table * EXCLUDED)
        pairs = links[echoes, 1:].copy(), np.array(parents, np.intp).reshape(-1, 2)
        return cls(part, echoes, *pairs, np.vstack(tables))


class Backpropagation:
    def __init__(self, network: Network) -> None:
        """Its weights may change in place between calls. Its echoes are in the order of parts."""
        self.network = network
        self._drawn = [_Drawn.of(network, part) for part in reversed(network.drawn)]
        self._starts = np.array([[span.start] for span in network.spans], np.int32)
        assert network.ties is not None
        first, end = network.ties.spans[network.drawn[0]].start, len(network.ties.weights)
        self._bands = [slice(n, n + _BAND) for n in range(first, end, _BAND)]

    def gradient(self, codes: Codes, weights: Singles) -> list[Singles]:
        """Of the negative log-likelihood, summed with `weights` by part and row.

        It is for the embeddings, hidden biases, weights, biases, ties and echoes, in that order.
        """
        network, ties, width = self.network, self.network.ties, self.network.weights.shape[1]
        assert ties is not None
        echoes = network.echoes.weights if network.echoes else np.empty((0, width + 1), np.float32)
        found = [np.zeros_like(each) for each in (*network.arrays[:5], echoes)]
        for_embeddings, for_hidden_biases, for_weights, for_biases, for_ties, for_echoes = found
        codes = np.ascontiguousarray(codes, np.int32)
        cells, end = codes + self._starts, len(codes)
        context, later, hidden, slopes = np.zeros((4, codes.shape[1], width), np.float32)
        _add_embeddings(context, network.embeddings, cells)
        inputs = ties.inputs(codes)
        outputs, for_outputs = np.empty_like(inputs), np.zeros_like(inputs)
        for band in self._bands:
            np.matmul(ties.weights[band, : band.stop], inputs[: band.stop], out=outputs[band])
        for each in self._drawn:
            part, span, own = each.part, network.spans[each.part], ties.spans[each.part]
            _spread(later, cells[part:end], for_embeddings)
            _step_back(
                context, network.embeddings, cells[part:end], network.hidden_biases[part], hidden
            )
            echoing = codes, hidden, each.sources, echoes[each.echoes]
            errors = np.dot(hidden, network.weights[span].T)
            skips = np.dot(outputs[own].T, ties.features[part])
            _add_to_logits(
                errors, skips, network.biases[span], each.parents, each.excluded, *echoing
            )
            _to_errors(np.exp(errors, out=errors), codes[part], weights[part], for_biases[span])
            np.dot(errors.T, hidden, out=for_weights[span])
            np.dot(ties.features[part], errors.T, out=for_outputs[own])
            np.dot(errors, network.weights[span], out=slopes)
            _pass_back(
                errors, slopes, later, for_hidden_biases[part], for_echoes[each.echoes], *echoing
            )
            end = part
        _spread(later, cells[:end], for_embeddings)
        for band in self._bands:
            np.matmul(for_outputs[band], inputs[: band.stop].T, out=for_ties[band, : band.stop])
        for_ties *= ties.is_used
        return found


@compiled_floats
def _add_embeddings(context: Singles, embeddings: Singles, cells: Codes) -> None:
    for row in range(len(context)):
        for cell in cells[:, row]:
            for unit in range(context.shape[1]):
                context[row, unit] += embeddings[cell, unit]


@compiled_floats
def _step_back(
    context: Singles, embeddings: Singles, cells: Codes, biases: Singles, hidden: Singles
) -> None:
    """Take these cells off the context, and fill in the hidden layer that came before them."""
    for row in range(len(context)):
        for cell in cells[:, row]:
            for unit in range(len(biases)):
                context[row, unit] -= embeddings[cell, unit]
        for unit in range(len(biases)):
            hidden[row, unit] = max(context[row, unit] + biases[unit], np.float32(0))


@compiled_floats
def _spread(later: Singles, cells: Codes, for_embeddings: Singles) -> None:
    """A cell's embedding has the gradient of all the later parts' hidden layers."""
    for part in range(len(cells)):
        for row, cell in enumerate(cells[part]):
            for unit in range(later.shape[1]):
                for_embeddings[cell, unit] += later[row, unit]


@compiled_floats
def _add_to_logits(
    logits: Singles,
    skips: Singles,
    biases: Singles,
    parents: Pairs,
    excluded: Singles,
    codes: Codes,
    hidden: Singles,
    sources: Pairs,
    echoes: Singles,
) -> None:
    """Complete them as `Network.logits` does."""
    size, width = len(biases), hidden.shape[1]
    for row in range(len(logits)):
        for cell in range(size):
            logits[row, cell] += skips[row, cell] + biases[cell]
        for number in range(len(parents)):
            place = parents[number, 1] + codes[parents[number, 0], row]
            for cell in range(size):
                logits[row, cell] += excluded[place, cell]
        for number in range(len(sources)):
            named = codes[sources[number, 0], row] + sources[number, 1]
            if named < size:
                echo = echoes[number, width]
                for unit in range(width):
                    echo += echoes[number, unit] * hidden[row, unit]
                logits[row, named] += echo
        largest = logits[row, 0]
        for cell in range(size):
            largest = max(largest, logits[row, cell])
        for cell in range(size):
            logits[row, cell] = max(logits[row, cell] - largest, np.float32(FAINTEST))


@compiled_floats
def _to_errors(odds: Singles, codes: Codes, weights: Singles, sums: Singles) -> None:
    """In place, each row's weight times its chances less the mark of its own cell."""
    for row in range(len(odds)):
        total = np.float32(0)
        for cell in range(len(sums)):
            total += odds[row, cell]
        odds[row, codes[row]] -= total
        scale = weights[row] / total
        for cell in range(len(sums)):
            odds[row, cell] *= scale
            sums[cell] += odds[row, cell]


@compiled_floats
def _pass_back(
    errors: Singles,
    slopes: Singles,
    later: Singles,
    for_biases: Singles,
    for_echoes: Singles,
    codes: Codes,
    hidden: Singles,
    sources: Pairs,
    echoes: Singles,
) -> None:
    """Add the echoes to the hidden layer's slopes, and those of its active units to `later`."""
    width = hidden.shape[1]
    for row in range(len(errors)):
        for number in range(len(sources)):
            named = codes[sources[number, 0], row] + sources[number, 1]
            if named < errors.shape[1]:
                error = errors[row, named]
                for_echoes[number, width] += error
                for unit in range(width):
                    for_echoes[number, unit] += error * hidden[row, unit]
                    slopes[row, unit] += error * echoes[number, unit]
        for unit in range(width):
            slope = slopes[row, unit] * np.float32(hidden[row, unit] > 0)
            for_biases[unit] += slope
            later[row, unit] += slope
