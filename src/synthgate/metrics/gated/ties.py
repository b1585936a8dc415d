"""The largest change in a correlation between two columns' ranks, levels or null flags."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import polars as pl

from synthgate.data.binning import Binning, Bins, Codes
from synthgate.data.target import Target, View
from synthgate.data.types import Floats
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.bracket import Bracket, Family, brackets_of_scores
from synthgate.metrics.definition import Metric, Statistic
from synthgate.metrics.reference import Reference
from synthgate.threads import in_parallel

_COMMON, _UNCOMMON_VARIANCE = 0.01, 0.1
"""A level with this share has a feature of its own. One that varies less is scaled as a common one,
or a few rows that the reference lacks would pass for a strong tie."""
_NOISE, _LEAST_BOUND, _BOUND = 0.024, 4.0, 50.0
"""A product's bound is the sensitivity, so it is lowered to keep the σ of the result near this."""
_ROWS_PER_BOUND, _HELD_OUT_ROWS_PER_BOUND = 150, 500
"""Nor may a handful of rows decide, least of all where their variance can only be bounded."""
_GONE, _GONE_WEIGHT, _ROWS_TO_WEIGH = 0.05, 1.75, 5_000
"""Correlation understates a tie between categories: risks of 10% and 1% give only 0.2. So one that
is gone counts for more, where the rows are enough to tell."""
_SCALED_DOWN, _MATTERS = 0.5, 1.25
"""Only noise scales a product down this far. A tie matters from that many times the tolerance."""
# Round sizes. The sums of all batches for two blocks take 33 MB.
_RANKS, _FEATURES_PER_BLOCK, _CHUNK, _SCREENED_ROWS = 64, 256, 4_096, 20_000


@dataclass(frozen=True)
class Features:
    """One column's standardised features."""

    name: str
    binning: Binning
    values: Floats
    """[feature, cell]"""
    has_ranks: bool

    @classmethod
    def of(cls, name: str, reference: Reference) -> "Features":
        """Null and the other levels have flags even if the reference lacks them."""
        binning = reference.binning(name, _RANKS, int(1 / _COMMON))
        sides = (
            (reference.frame, reference.frame_weights),
            (reference.synthetic, reference.weights[1]),
        )
        shares, synthetic = (
            (counts := np.bincount(binning.codes(frame[name]), weights, binning.size))
            / counts.sum()
            for frame, weights in sides
        )
        cells, filled = np.eye(binning.size), shares[1:]
        if isinstance(binning, Bins):
            ranks = 2 * filled.cumsum() - filled - filled.sum()
            values = np.array([cells[0], np.r_[0, ranks / (filled.sum() or 1)]])
        else:
            is_own = np.r_[True, np.maximum(shares, synthetic)[1:-1] >= _COMMON, False]
            values = np.vstack([cells[is_own], ~is_own])
        if reference.real is not None:
            values = values[np.ptp(values[:, shares + synthetic > 0], axis=1) > 0]
        centred = values - (values @ shares)[:, None]
        variances = centred**2 @ shares
        spreads = np.sqrt(
            np.where(variances < _COMMON * (1 - _COMMON), _UNCOMMON_VARIANCE, variances)
        )
        has_ranks = isinstance(binning, Bins) and np.count_nonzero(filled) > 2
        return cls(name, binning, centred / spreads[:, None], bool(has_ranks))


class Ties(Statistic):
    """The pairs of columns within a block, or between two. Their products are one item's sums."""

    family = Family(score_range=1.0)

    def __init__(
        self,
        left: Sequence[Features],
        right: Sequence[Features],
        synthetic: pl.DataFrame,
        rows: BatchedRows,
        bound: float,
        gone_weight: float,
    ) -> None:
        self._blocks, self.bound = (left, right), bound
        ours, theirs = (np.repeat(range(len(b)), [len(c.values) for c in b]) for b in self._blocks)
        pairs = (ours[:, None] * len(right) + theirs).ravel()
        places = np.flatnonzero((ours[:, None] < theirs) | (left is not right))
        self._places = places[np.argsort(pairs[places], kind="stable")]
        pairs, self._starts, self._pair = np.unique(
            pairs[self._places], return_index=True, return_inverse=True
        )
        self.features = math.ceil(len(places) / len(pairs))

        ties, squares = (
            self._products(synthetic, rows, power)[0] / rows.mass.total for power in (1, 2)
        )
        strengths = np.maximum.reduceat(abs(ties), self._starts)
        self.targets, weights = [], []
        for pair, strength in zip(pairs.tolist(), strengths.tolist(), strict=True):
            a, b = left[pair // len(right)], right[pair % len(right)]
            is_gone = strength < _GONE + rows.mass.rows**-0.5
            weights.append(gone_weight if is_gone and not (a.has_ranks or b.has_ranks) else 1.0)
            view = View("tie gone" if is_gone else "tie", weights[-1])
            self.targets.append(Target((a.name, b.name), view=view))

        ends = [np.concatenate([abs(c.values).max(axis=1) for c in b]) for b in self._blocks]
        largest = np.outer(*ends).ravel()[self._places]
        self._weights = np.minimum(np.array(weights)[self._pair], bound / np.maximum(largest, 1))
        self._largest = self._weights * largest
        self._ties = abs(ties)
        self._variances = self._weights**2 * (squares - ties**2)

    def unseen(self, tolerance: float) -> Iterator[tuple[float, float, Target]]:
        """Each tie that could be lost within the tolerance, and what its loss would count."""
        is_rare = (self._weights < _SCALED_DOWN) & (self._ties > _MATTERS * tolerance)
        strengths = np.maximum.reduceat(self._ties * is_rare, self._starts)
        counts = np.maximum.reduceat(self._ties * self._weights.clip(max=1), self._starts)
        for place in np.flatnonzero((strengths > 0) & (counts < tolerance)).tolist():
            yield float(strengths[place]), float(counts[place]), self.targets[place]

    def sums(self, frame: pl.DataFrame, rows: BatchedRows) -> BatchSums:
        return BatchSums((self._products(frame, rows) * self._weights)[None], rows.mass)

    def distance(self, real: Floats, syn: Floats) -> Floats:
        return np.maximum.reduceat(abs(real - syn)[0], self._starts)

    def sensitivity(self, syn: Floats) -> float:
        return float((self._largest + abs(syn[0])).max())

    def variance(self, distance: float) -> float:
        """A flag's square is linear in it, so a product's square rises with the product's mean."""
        return float((self._variances + self._largest * distance).max())

    def brackets(self, real: BatchSums, syn: BatchSums) -> list[Bracket]:
        """Each witness is one product and its sign."""
        changes = (real.means - syn.means)[0]
        ends = np.r_[self._starts[1:], len(self._pair)] - 1
        chosen = np.array([np.lexsort((abs(each), self._pair))[ends] for each in changes]).T
        signs = np.where(changes[range(3), chosen] < 0, -1.0, 1.0)[..., None]
        ours, theirs = (signs * side.sums[0].T[chosen] for side in (real, syn))
        return brackets_of_scores(ours, -theirs, real.mass, syn.mass, self.family)

    def _products(self, frame: pl.DataFrame, rows: BatchedRows, power: int = 1) -> Floats:
        """[batch, product]"""
        left, right = self._blocks
        codes = {each.name: frame[each.name].to_numpy() for each in (*left, *right)}

        def values(block: Sequence[Features], chunk: Codes) -> Floats:
            stacked, end = np.empty((sum(len(each.values) for each in block), len(chunk))), 0
            for each in block:
                own = stacked[end : (end := end + len(each.values))]
                (each.values**power).take(codes[each.name][chunk], axis=1, out=own, mode="clip")
            return stacked

        sums = np.zeros((rows.batches, len(self._places)))
        for total, batch in zip(sums, rows.by_batch(), strict=True):
            for start in range(0, len(batch), _CHUNK):
                chunk = batch[start : start + _CHUNK]
                ours = values(left, chunk)
                theirs = ours if left is right else values(right, chunk)
                ours = ours if rows.weights is None else ours * rows.weights[chunk]
                total += (ours @ theirs.T).ravel()[self._places]
        return sums


def _encoded(columns: Sequence[Features], frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        pl.Series(each.name, each.binning.codes(frame[each.name]), pl.UInt8) for each in columns
    )


def ties_of(
    reference: Reference, between: Sequence[tuple[Sequence[str], Sequence[str]]] | None = None
) -> list[Ties]:
    """Of all pairs, or of those `between` some blocks of columns."""
    columns = [Features.of(name, reference) for name in reference.frame.columns]
    columns = [each for each in columns if len(each.values)]
    ends = np.cumsum([len(each.values) for each in columns]) // _FEATURES_PER_BLOCK
    blocks = [
        [c for c, end in zip(columns, ends, strict=True) if end == n] for n in np.unique(ends)
    ]
    rows, encode = reference.fewer_rows, partial(_encoded, columns)
    is_wary = reference.real is None and reference.request.against == "population"
    bound = rows / (_HELD_OUT_ROWS_PER_BOUND if is_wary else _ROWS_PER_BOUND)
    bound = float(np.clip(min(bound, _NOISE / (reference.noise or 1e-9)), _LEAST_BOUND, _BOUND))
    gone_weight = _GONE_WEIGHT if rows >= _ROWS_TO_WEIGH else 1.0
    synthetic, screened = reference.every(_SCREENED_ROWS)
    synthetic = encode(synthetic)
    named = [[[c for c in columns if c.name in side] for side in pair] for pair in between or ()]
    pairs = [
        (left, right)
        for left, right in named or combinations_with_replacement(blocks, 2)
        if left and right and (left is not right or len(left) > 1)
    ]
    found = in_parallel(lambda p: Ties(p[0], p[1], synthetic, screened, bound, gone_weight), pairs)
    for each in found:
        each.encode = encode
    return found


def unseen_tie(reference: Reference, tolerance: float) -> tuple[float, float, Target] | None:
    """The strongest tie of the reference's own rows that rests on too few for the noise."""
    found = (each for ties in ties_of(reference) for each in ties.unseen(tolerance))
    return max(found, key=lambda each: each[0], default=None)


METRIC = Metric(
    "ties",
    "Ties between columns",
    ties_of,
    needs="two columns that vary",
    details=lambda _, found: {"bound": found[0].bound},
    most_parts=20,
    least_noise=lambda distance: (_LEAST_BOUND, 1 + _LEAST_BOUND * distance),
)
