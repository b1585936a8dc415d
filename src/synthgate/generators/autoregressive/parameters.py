"""The network as one vector of parameters, and the likelihood's gradient in them.

A cell's embedding and its output weights are each a term of its own plus, in an ordered part, terms
shared with its neighbours. One prior over all terms then makes the network smooth.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synthgate.codec.cells import Cells, Codes, NumberCells
from synthgate.data.types import Floats
from synthgate.generators.autoregressive.network import Exclusion, Network, Singles

_WIDTH = 128
_MANY_PARTS = 40

# A term's scale says how large the prior lets it be. They were chosen by held-out likelihood.
_LEVEL_SCALE = 0.5
_STRETCH_SCALE = 0.12
_SPIKE_SCALE = 0.3
_LONE_SPIKE_SCALE = 4.0
_LINE_SCALE = 3.0
_BUMP_SCALES = {4: 1.0, 10: 1.0, 28: 0.7}
"""By the number of bumps at each resolution."""
_OUTPUT_SCALE = np.float32(0.5)


class _Shared(NamedTuple):
    cells: slice
    terms: slice
    basis: Singles


class Parameters:
    """`values` holds the terms of E and of W, which have the prior, and then the biases."""

    def __init__(
        self,
        codes: Codes,
        cells: Sequence[Cells],
        exclusions: list[Exclusion],
        rng: np.random.Generator,
    ) -> None:
        self._sizes = [each.size for each in cells]
        self._exclusions = exclusions
        self._own = np.concatenate([_own_scales(each) for each in cells])[:, None]
        self._width = _WIDTH if len(cells) <= _MANY_PARTS else 2 * _WIDTH
        self._shared: list[_Shared] = []
        start, terms, log_shares = 0, len(self._own), []
        for each, row in zip(cells, codes, strict=True):
            shares = (np.bincount(row, minlength=each.size) + 0.01) / row.size
            log_shares.append(np.log(shares))
            if isinstance(each, NumberCells) and each.filled > 2:
                basis = _smooth_basis(shares, each.filled)
                spans = slice(start, start + each.size), slice(terms, terms + basis.shape[1])
                self._shared.append(_Shared(*spans, basis))
                terms += basis.shape[1]
            start += each.size
        self._terms = 2 * terms * self._width
        self.values = np.zeros(self._terms + len(cells) * self._width + start, np.float32)
        tables, _, biases = self._split(self.values)
        tables[0] = rng.normal(0, 0.04, tables[0].shape)
        biases[:] = np.concatenate(log_shares)

    def network(self, values: Singles) -> Network:
        tables, hidden_biases, biases = self._split(values)
        both = tables[:, : len(self._own)] * self._own
        for cells, terms, basis in self._shared:
            both[:, cells] += basis @ tables[:, terms]
        both[1] *= _OUTPUT_SCALE
        return Network(self._sizes, both[0], hidden_biases, both[1], biases, self._exclusions)

    def gradient(self, network: Network, codes: Codes, weights: Singles) -> Singles:
        """Of the negative log-likelihood, summed with `weights` by part and row."""
        gradient = np.empty_like(self.values)
        tables, hidden_biases, biases = self._split(gradient)
        rows, ones = np.arange(codes.shape[1]), np.ones(codes.shape[1], np.float32)
        slopes = []
        for part, (hidden, errors) in enumerate(network.walk(codes)):
            span = network.spans[part]
            errors[codes[part], rows] -= 1
            errors *= weights[part]
            np.matmul(errors, ones, out=biases[span])
            np.matmul(errors, hidden, out=tables[1, span])
            slope = errors.T @ network.weights[span]
            slope *= hidden > 0
            np.matmul(ones, slope, out=hidden_biases[part])
            slopes.append(slope)
        later = np.zeros_like(slopes[0])
        for part, span in reversed(list(enumerate(network.spans))):
            marks = np.zeros((self._sizes[part], rows.size), np.float32)
            marks[codes[part], rows] = 1
            np.matmul(marks, later, out=tables[0, span])
            later += slopes[part]
        tables[1, : len(self._own)] *= _OUTPUT_SCALE
        for cells, terms, basis in self._shared:
            np.matmul(basis.T, tables[:, cells], out=tables[:, terms])
        tables[:, : len(self._own)] *= self._own
        return gradient

    def add_prior(self, gradient: Singles, precision: float) -> None:
        """Add the gradient of ½·precision·log(1 + ‖term‖²), summed over the terms.

        Its heavy tails hold weak terms near 0 and leave alone those that a tight tie needs.
        """
        terms = self._split(self.values)[0]
        pull = precision / (1 + np.einsum("tch,tch->tc", terms, terms))
        self._split(gradient)[0][...] += terms * pull[:, :, None]

    def _split(self, values: Singles) -> tuple[Singles, Singles, Singles]:
        tables, hidden_biases, biases = np.split(values, [self._terms, -len(self._own)])
        return tables.reshape(2, -1, self._width), hidden_biases.reshape(-1, self._width), biases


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
