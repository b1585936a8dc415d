"""Wasserstein-1 on a line (S402-2): the area between two distribution functions.

A witness is piecewise linear with slopes ±1 between knots. Its mean is linear in one ramp per
stretch between knots, so sums of ramps are all that a partition has to report.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.magnitudes import magnitude, mean_and_spread, sentinels_of
from synthgate.data.searching import search_sorted
from synthgate.data.types import Floats, to_numbers
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.bracket import Bracket, Family, brackets
from synthgate.metrics.distances import wasserstein
from synthgate.uncertainty.estimate import Estimate

KNOTS = 128
_FEWEST_FOR_TAIL = 100
# A tail has no mean below index 1. In simulations the intervals still held at 1.5.
_HEAVIEST_TAIL = 1.4


@dataclass(frozen=True, eq=False)
class Line:
    """A column's values, less null and any that are `left_out`."""

    column: str
    left_out: Floats

    @classmethod
    def all_of(cls, column: str, *frames: pl.DataFrame) -> list["Line"]:
        """Sentinels would hide the other values in their spread, so those get a line too."""
        sentinels = sentinels_of(*(to_numbers(frame[column]) for frame in frames))
        return [cls(column, sentinels[:0]), *[cls(column, sentinels)] * bool(sentinels.size)]

    def of(self, frame: pl.DataFrame, rows: BatchedRows) -> BatchedRows:
        line = rows.holding(to_numbers(frame[self.column]))
        is_absent = np.isnan(line.values) | np.isin(line.values, self.left_out)
        return line.take(~is_absent) if is_absent.any() else line


def real_spread(real: BatchedRows, syn: BatchedRows) -> tuple[float, Floats]:
    """The real standard deviation, and each batch's pull on it as a share of itself.

    A constant has none. The synthetic values' root mean square distance from it then stands in,
    so that a share s of other values scores up to √s, in any unit.
    """
    mean, spread = mean_and_spread(real.values, real.shares)
    if not spread:
        offsets = syn.values - mean
        unit = magnitude(offsets)
        return unit * math.sqrt(syn.shares @ (offsets / unit) ** 2) or 1.0, np.zeros(real.batches)
    return spread, real.mass.deviations(real.totals(((real.values - mean) / spread) ** 2)) / 2


def line_w1(real: BatchedRows, syn: BatchedRows) -> Estimate:
    """The distance between two columns of numbers, in their own unit."""
    # The batches of independent rows are random, so they need not move with the values.
    x, y = (
        side.holding(np.sort(side.values))
        if side.weights is None and side.most_n_eff == math.inf
        else side.in_order()
        for side in (real, syn)
    )
    return in_own_units(line_bracket(x, y), x, y, details={"cost": "|x − y|"})


def area_between(real: BatchedRows, syn: BatchedRows) -> float:
    """The exact distance between two samples that are in order."""
    if real.weights is None and syn.weights is None and len(real) == len(syn):
        return float(np.abs(real.values - syn.values).mean())
    values = np.concatenate([real.values, syn.values])
    order = np.argsort(values, kind="stable")  # It merges the two runs in linear time.
    difference = np.cumsum(np.concatenate([real.shares, -syn.shares])[order[:-1]])
    return float(np.abs(difference) @ np.diff(values[order]))


def knots_of(real: BatchedRows, syn: BatchedRows) -> Floats:
    """Quantiles of both samples, which are in order."""
    steps = np.linspace(0, 1, KNOTS // 2)
    picks = [
        side.values[(steps * (len(side) - 1)).astype(int)] for side in (real, syn) if len(side)
    ]
    return np.unique(np.concatenate(picks))


def ramps(rows: BatchedRows, knots: Floats) -> BatchSums:
    """How far rows reach into each stretch between knots, and beyond the outermost two."""
    stretch = search_sorted(knots, rows.values)
    starts = np.concatenate([knots[:1], knots])
    reach = rows.values - starts[stretch]
    cells = rows.batch.astype(np.intp) * len(starts) + stretch
    ending, partial = (
        np.bincount(cells, amounts, rows.batches * len(starts)).reshape(1, rows.batches, -1)
        for amounts in (rows.weights, reach if rows.weights is None else reach * rows.weights)
    )
    passing = np.cumsum(ending[..., ::-1], axis=-1)[..., ::-1] - ending
    widths: Floats = np.diff(starts, append=knots[-1])
    return BatchSums(widths * passing + partial, rows.mass)


def bracket_of_ramps(real: BatchSums, syn: BatchSums) -> Bracket:
    """The difference of the means is a witness too.

    The fitted one may turn in an empty gap between two modes, and then understates its own error.
    """
    ours, theirs = real.means[:, 0], syn.means[:, 0]
    shift = (theirs - ours).sum(axis=-1)
    slopes = np.full(real.means.shape, 1.0 if shift[0] >= 0 else -1.0)
    (plain,) = brackets(real, syn, lambda *_: (-slopes, slopes), Family(), np.abs(shift))
    return replace(
        brackets(real, syn, _slopes, Family(), wasserstein(ours, theirs))[0], plain=plain
    )


def line_bracket(real: BatchedRows, syn: BatchedRows) -> Bracket:
    """The bracket of two samples that are in order."""
    knots = knots_of(real, syn)
    bracket = bracket_of_ramps(ramps(real, knots), ramps(syn, knots))
    return replace(bracket, raw=area_between(real, syn))


def in_own_units(bracket: Bracket, real: BatchedRows, syn: BatchedRows, **rest: Any) -> Estimate:
    """The estimate, unless the tail of either ordered sample is too heavy for any interval."""
    index = min(_tail_index(side.values) for side in (real, syn))
    if index < _HEAVIEST_TAIL:
        problem = f"the tails are so heavy (index below {index:.2f}) that no valid interval exists"
        return Estimate.invalid(problem, raw=bracket.raw, **rest)
    return bracket.estimate(**rest)


def _slopes(real: BatchSums, syn: BatchSums) -> tuple[Floats, Floats]:
    slopes = np.where(syn.means >= real.means, 1.0, -1.0)
    return -slopes, slopes


def _tail_index(ordered: Floats) -> float:
    """A generous bound on the index, from Hill's estimate on the √n farthest values."""
    if len(ordered) < _FEWEST_FOR_TAIL:
        return math.inf
    count = math.isqrt(len(ordered))
    ends = np.concatenate([ordered[: count + 1], ordered[-count - 1 :]])
    farthest = np.sort(np.abs(ends - ordered[len(ordered) // 2]))[-count - 1 :]
    if not 0 < farthest[0] < farthest[-1]:
        return math.inf
    return float(1 / np.log(farthest[1:] / farthest[0]).mean() / (1 - 1.5 / math.sqrt(count)))
