"""Numbers that stand for a variable's cells in a trend, and a trend's sums over rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.data.types import Floats, Singles
from synthgate.generators.linked.factors import Trend
from synthgate.generators.linked.tally import Tally, scales, sums_by
from synthgate.generators.linked.variables import Variable

# Round numbers, not tuned.
_RARE, _HEAPED, _MOST_LEVELS, _FAR = 0.03, 0.2, 7, 2.5
_SAME, _FLAT = 0.98, 0.3
"""A score so like an earlier one is left out. No direction counts as flatter than this."""
_SAMPLE_ROWS, _GRID = 10_000, 1024


def _scores_of(variable: Variable, shares: Floats) -> Singles:
    """By score and cell: the normal score of the cells in order, and marks of the common others."""
    is_ranked = variable.ordered > 2 and shares[: variable.ordered].max() < 1 - _RARE
    found, marked = [], np.argsort(-shares, kind="stable")[:_MOST_LEVELS]
    if is_ranked:
        own = (shares[: variable.ordered] + 1e-9) / (shares[: variable.ordered] + 1e-9).sum()
        normal = np.array(list(map(NormalDist().inv_cdf, own.cumsum() - own / 2))).clip(-_FAR, _FAR)
        found.append(np.pad(normal - own @ normal, (0, variable.size - own.size)))
        is_heap = (marked == own.argmax()) & (shares[marked] > _HEAPED) & (own.size > 4)
        marked = marked[(marked >= own.size) | is_heap]
    marked = marked[(shares[marked] > _RARE) & (shares[marked] < 1 - _RARE)]
    if shares[marked].sum() > 1 - _RARE:
        marked = marked[:-1]
    found += list(np.arange(variable.size) == marked[:, None])
    for classes in variable.classes or ():
        totals = np.bincount(classes, shares)
        common = np.flatnonzero((totals > _RARE) & (totals < 1 - _RARE))
        found += list(classes == common[1:, None])
    return np.reshape(found, (-1, variable.size)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class TrendQuery:
    """The products of a variable's scores with those of earlier ones.

    The earlier ones are partly whitened by the model's own rows, or what they have in common would
    take up all of a unit's bound.
    """

    variable: int
    basis: Singles
    """By score and cell of the variable."""
    inputs: Mapping[int, Singles]
    """The same for each earlier variable. All scores have a mean of 0 and a variance of 1."""
    whitening: Floats
    """Whole numbers, _GRID times too large."""

    @classmethod
    def of(cls, tally: Tally, variable: int, inputs: Sequence[int], most: float) -> Self | None:
        """With at most so many products, of the first of the `inputs`. None if there are none."""
        codes, variables = tally.codes(variable), tally.walk.steps.variables
        codes = codes[:, :: codes.shape[1] // _SAMPLE_ROWS + 1]
        basis = _standardised(variables[variable], codes[variable])[:_MOST_LEVELS]
        columns, kept = np.zeros((0, codes.shape[1]), np.float32), dict[int, Singles]()
        for number in inputs if basis.size else ():
            own = []
            for score in _standardised(variables[number], codes[number]):
                values, is_full = score[codes[number]], (len(columns) + 1) * len(basis) > most
                if not is_full and np.abs(columns @ values).max(initial=0) < _SAME * values.size:
                    columns = np.vstack([columns, values])
                    own.append(score)
            if own:
                kept[number] = np.array(own)
        if not kept:
            return None
        spreads, vectors = np.linalg.eigh(columns @ columns.T / codes.shape[1])
        whitening = vectors / np.sqrt(np.maximum(spreads, _FLAT)) @ vectors.T
        return cls(variable, basis, kept, np.rint(_GRID * whitening.astype(float)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.basis), len(self.whitening)

    def design(self, codes: Codes) -> Singles:
        """By whitened score and row."""
        return (self.whitening / _GRID).astype(np.float32) @ self._scores(codes)

    def by_unit(self, tally: Tally) -> Floats:
        """For each unit, the sums of its products and then its number of rows."""
        codes, units = tally.codes(self.variable), tally.units(self.variable)
        scores, counts = np.ascontiguousarray(self._scores(codes).T), np.bincount(units)
        own = self.basis.take(codes[self.variable], axis=1)
        sums = (sums_by(units, counts.size, each) @ scores for each in own)
        # A product of whole numbers is exact, so no unit's rounding depends on another's rows.
        whitened = (np.rint(each * _GRID) @ self.whitening / _GRID**2 for each in sums)
        return np.column_stack([*whitened, counts])

    def trend(self, weights: Floats) -> Trend:
        plain = (self.whitening / _GRID @ weights.T).astype(np.float32)
        parts = np.split(plain, np.cumsum([len(each) for each in self.inputs.values()]))
        pairs = zip(self.inputs.items(), parts, strict=False)
        return Trend(self.basis, {number: scores.T @ own for (number, scores), own in pairs})

    def _scores(self, codes: Codes) -> Singles:
        return np.vstack([each.take(codes[number], axis=1) for number, each in self.inputs.items()])


def clipped_sums(by_unit: Floats, clip: float) -> NDArray[np.int64]:
    """FINENESS times their sum, with each unit's scaled to an L2 norm of at most `clip`."""
    norms = np.sqrt(np.square(by_unit).sum(axis=1))
    return np.asarray(np.trunc(by_unit * scales(norms, clip)[:, None]).sum(axis=0), np.int64)


def _standardised(variable: Variable, codes: Codes) -> Singles:
    shares = np.bincount(codes, minlength=variable.size) / codes.size
    scores = _scores_of(variable, shares)
    centred = scores - (scores @ shares)[:, None]
    return np.asarray(centred / np.sqrt(centred**2 @ shares + 1e-9)[:, None], np.float32)
