"""The network's free parameters, and their prior.

A cell's embedding and its output weights are each a term of its own plus, in an ordered part, terms
shared with its neighbours. One prior over all terms then makes the network smooth.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from synthgate.codec.cells import Cells, Codes, NumberCells
from synthgate.compiling import compiled_floats
from synthgate.data.types import Floats, Singles
from synthgate.discovery.structure.exclusions.empty_cells import Exclusion
from synthgate.generators.autoregressive.network import Echoes, Network
from synthgate.generators.autoregressive.ties import Classes, TiePrior, Ties, spans_of

EMBEDDINGS, HIDDEN_BIASES, WEIGHTS, BIASES, TIES, ECHOES = range(6)
"""Places in `Network.arrays`."""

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
_OUTPUT_SCALE = 0.5


class Terms:
    """The linear map from terms to the rows that some parts have in E or in W."""

    def __init__(
        self, cells: Sequence[Cells], shares: Sequence[Floats], parts: Iterable[int], scale: float
    ) -> None:
        spans = spans_of([each.size for each in cells])
        own = {part: cells[part] for part in parts}
        self._rows = np.r_[tuple(spans[part] for part in own)]
        self._scales = scale * np.concatenate([_own_scales(each) for each in own.values()])[:, None]
        self._shared: list[tuple[slice, slice, Singles]] = []
        """The cells of each ordered part, its shared terms, and the basis from terms to cells."""
        self.count = self._rows.size
        for part, each in own.items():
            if isinstance(each, NumberCells) and each.filled > 2:
                basis = scale * _smooth_basis(shares[part], each.filled)
                terms = slice(self.count, self.count + basis.shape[1])
                self._shared.append((spans[part], terms, basis))
                self.count = terms.stop

    def fill(self, table: Singles, terms: Singles) -> None:
        table[self._rows] = terms[: self._rows.size] * self._scales
        for cells, shared, basis in self._shared:
            table[cells] += basis @ terms[shared]

    def gradient(self, for_table: Singles) -> Singles:
        found = np.empty((self.count, for_table.shape[1]), np.float32)
        np.multiply(for_table[self._rows], self._scales, out=found[: self._rows.size])
        for cells, shared, basis in self._shared:
            np.matmul(basis.T, for_table[cells], out=found[shared])
        return found


class Parameters:
    """`values` are as `Network.arrays`, with terms in the places of E and W."""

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
        self._given, self._echoes, self._exclusions = given, echoes, exclusions
        self._sizes = [each.size for each in cells]
        parts, rows = range(len(cells)), codes.shape[1]
        width = _WIDTH // 2 if rows < _FEW_ROWS else _WIDTH
        shares = [(np.bincount(codes[n], minlength=cells[n].size) + 0.01) / rows for n in parts]
        self.terms = {
            EMBEDDINGS: Terms(cells, shares, parts, 1.0),
            WEIGHTS: Terms(cells, shares, (n for n in parts if n not in given), _OUTPUT_SCALE),
        }
        self._ties = Ties.between(cells, shares, rows, given, classes)
        self.tie_prior = TiePrior.of(self._ties, codes, effective_rows, rng)
        values = [
            rng.normal(0, 0.04, (self.terms[EMBEDDINGS].count, width)),
            np.zeros((len(cells), width)),
            np.zeros((self.terms[WEIGHTS].count, width)),
            np.log(np.concatenate(shares)),
            self._ties.weights,
            np.pad(_echo_odds(echoes, codes, shares)[:, None], ((0, 0), (width, 0))),
        ]
        self.values: list[Singles] = [each.astype(np.float32) for each in values]

    def network(self, values: Sequence[Singles]) -> Network:
        """It shares all but E and W with `values`."""
        arrays = list(values)
        for place, terms in self.terms.items():
            arrays[place] = np.zeros((sum(self._sizes), values[place].shape[1]), np.float32)
            terms.fill(arrays[place], values[place])
        embeddings, hidden_biases, weights, biases, ties, echoes = arrays
        return Network(
            self._sizes,
            embeddings,
            hidden_biases,
            weights,
            biases,
            self._exclusions,
            replace(self._ties, weights=ties),
            self._given,
            Echoes(self._echoes, echoes) if self._echoes else None,
        )


@compiled_floats
def add_prior(gradient: Singles, terms: Singles, precision: float) -> None:
    """Add the gradient of ½·precision·log(1 + ‖term‖²) for each term.

    Its heavy tails hold weak terms near 0 and leave alone those that a tight tie needs.
    """
    for term in range(len(terms)):
        square = np.float32(1)
        for unit in range(terms.shape[1]):
            square += terms[term, unit] * terms[term, unit]
        pull = np.float32(precision) / square
        for unit in range(terms.shape[1]):
            gradient[term, unit] += pull * terms[term, unit]


def _echo_odds(
    echoes: Sequence[tuple[int, int, int]], codes: Codes, shares: Sequence[Floats]
) -> Floats:
    """Each echo's log odds beyond chance, less what its part's earlier echoes have taken."""
    found = []
    for number, (part, source, shift) in enumerate(echoes):
        is_own = codes[source] + shift < shares[part].size
        for _, other, step in (each for each in echoes[:number] if each[0] == part):
            is_own &= codes[other] + step != codes[source] + shift
        named = codes[source, is_own] + shift
        hits, chance = (codes[part, is_own] == named).sum(), shares[part][named].sum()
        odds = [(each + 1) / (named.size - each + 1) for each in (hits, chance)]
        found.append(np.log(odds[0] / odds[1]))
    return np.array(found)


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
