"""Numbers that stand for a variable's cells in a trend, and a trend's sums over rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from synthgate.codec.cells import Codes
from synthgate.data.types import Floats
from synthgate.generators.autoregressive.ties import Singles
from synthgate.generators.linked.residuals import Rows, UnitSums, sums_by
from synthgate.generators.linked.variables import Variable

# Round numbers, not tuned.
_RARE, _HEAPED, _MOST_LEVELS, _FAR = 0.03, 0.2, 7, 2.5
_SAME, _FLAT = 0.98, 0.05
"""A score so like an earlier one is left out. No direction counts as flatter than this."""
_SAMPLE_ROWS, _GRID = 10_000, 1024


def scores_of(variable: Variable, shares: Floats) -> Singles:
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
    return np.reshape(found, (-1, variable.size)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class TrendQuery:
    """The products of a variable's scores with those of earlier ones, and with 1.

    Both are whitened by the model's own rows, so that noise harms every direction alike.
    """

    variable: int
    inputs: Mapping[int, Singles]
    """For each earlier variable, by cell and by score. The scores have a mean of 0."""
    whitening: Floats
    """Whole numbers, _GRID times too large."""
    mixing: Singles
    """From the trend's basis to scores whose residuals have a variance of 1."""
    basis: Singles

    @classmethod
    def of(
        cls,
        rows: Rows,
        inputs: Sequence[int],
        variables: Sequence[Variable],
        basis: Singles,
        residuals: Singles,
        most: int,
    ) -> Self:
        """With at most so many scores of the first of the `inputs`."""
        codes, kept = rows.codes[:, :: rows.size // _SAMPLE_ROWS + 1], dict[int, Singles]()
        columns = np.ones((1, codes.shape[1]), np.float32)
        for number in inputs:
            shares = np.bincount(codes[number], minlength=variables[number].size) / codes.shape[1]
            own = []
            for score in scores_of(variables[number], shares):
                values = score[codes[number]]
                if len(columns) > most or values.std() < 1e-3:
                    continue
                score = (score - values.mean()) / values.std()
                if np.abs(columns @ score[codes[number]]).max() < _SAME * codes.shape[1]:
                    columns = np.vstack([columns, score[codes[number]]])
                    own.append(score)
            if own:
                kept[number] = np.ascontiguousarray(np.transpose(own))
        whitening = np.rint(_GRID * _inverse_root(columns @ columns.T / codes.shape[1], _FLAT))
        errors = residuals @ basis.T
        spread = errors.T @ errors / rows.size
        mixing = _inverse_root(spread, _FLAT * np.trace(spread) / len(spread) + 1e-4)
        return cls(rows.variable, kept, whitening, mixing.astype(np.float32), basis)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.basis), len(self.whitening)

    @property
    def outputs(self) -> Singles:
        return self.mixing @ self.basis

    def design(self, codes: Codes) -> Singles:
        """By row and whitened score."""
        return self._scores(codes) @ (self.whitening / _GRID).astype(np.float32)

    def by_unit(self, rows: Rows, residuals: Singles) -> UnitSums:
        scores, counts = self._scores(rows.codes), np.bincount(rows.units)
        errors = ((residuals * each).sum(axis=1) for each in self.outputs)
        sums = (sums_by(rows.units, counts.size, each) @ scores for each in errors)
        # A product of whole numbers is exact, however its terms are grouped.
        lines = np.hstack([np.rint(each * _GRID) @ self.whitening / _GRID**2 for each in sums])
        units = np.arange(counts.size)
        return UnitSums(lines, units, np.zeros_like(units), 1, counts)

    def loadings(self, weights: Floats) -> tuple[Singles, dict[int, Singles]]:
        """What `weights` add to each of the variable's own logits, and to the trend's loadings."""
        plain = (self.whitening / _GRID @ weights.T @ self.mixing).astype(np.float32)
        ends = np.cumsum([1, *(each.shape[1] for each in self.inputs.values())])
        parts = zip(self.inputs.items(), np.split(plain, ends)[1:], strict=False)
        return plain[0] @ self.basis, {number: scores @ own for (number, scores), own in parts}

    def _scores(self, codes: Codes) -> Singles:
        own = (each.take(codes[number], axis=0) for number, each in self.inputs.items())
        return np.hstack([np.ones((codes.shape[1], 1), np.float32), *own])


def _inverse_root(covariance: Singles | Floats, least: float) -> Floats:
    values, vectors = np.linalg.eigh(covariance.astype(float))
    return np.asarray(vectors / np.sqrt(np.maximum(values, least)) @ vectors.T)
