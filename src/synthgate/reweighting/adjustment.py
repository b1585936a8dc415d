"""Moving rows toward chosen margins, by raking and thinning, and onto chosen quantiles.

Thinning keeps a row with a chance in proportion to its weight. Unlike resampling it repeats no
row, so keys stay unique.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.column_names import given_name
from synthgate.data.binning import Codes, binning_of
from synthgate.data.magnitudes import mean_and_spread, sentinels_of
from synthgate.data.types import ColumnType, Floats, Mask, Types, to_numbers
from synthgate.discovery.cells.exact.sample import Units, rows_for_units
from synthgate.errors import InputError
from synthgate.expressions.evaluation import is_true
from synthgate.expressions.syntax import quoted
from synthgate.expressions.typecheck import parse_condition
from synthgate.limits import FEWEST_UNITS
from synthgate.rules.ruleset import level_conditions

# Round numbers, not tuned. A pair has 8 × 8 cells, about as many as a column's 50 levels.
_MOST_SWEEPS, _CONVERGED, _PAIR_GROUPS = 200, 1e-7, 8
_MOST_KNOTS = 1_000


@dataclass(frozen=True)
class Margin:
    codes: Callable[[pl.DataFrame], Codes]
    shares: Floats
    """The share wanted in each cell."""


@dataclass(frozen=True)
class Raking:
    """A row's weight is the product of one factor for each margin, up to a cap."""

    margins: Sequence[Margin]
    factors: Sequence[Floats]
    cap: float
    """No weight is above this, and on the rows raked their mean is 1."""

    def weights(self, frame: pl.DataFrame) -> Floats:
        weights = np.ones(frame.height)
        for margin, factors in zip(self.margins, self.factors, strict=True):
            weights *= factors[margin.codes(frame)]
        return np.minimum(weights, self.cap)

    def worst_gap(self, frame: pl.DataFrame) -> float:
        """The largest total variation that is left between a margin and its target."""
        weights = self.weights(frame)
        gaps = (_shares(m.codes(frame), len(m.shares), weights) - m.shares for m in self.margins)
        return float(max(np.abs(gap).sum() / 2 for gap in gaps))


def rake(frame: pl.DataFrame, margins: Sequence[Margin], max_weight: float) -> Raking:
    """Deming and Stephan's raking. Cells with no row, and the cap, can leave a gap."""
    codes = [margin.codes(frame) for margin in margins]
    factors = [np.ones(len(margin.shares)) for margin in margins]
    uncapped = np.ones(frame.height)
    for _ in range(_MOST_SWEEPS):
        before = np.minimum(uncapped, max_weight)
        for cells, margin, factor in zip(codes, margins, factors, strict=True):
            have = _shares(cells, len(factor), np.minimum(uncapped, max_weight))
            ratios = np.divide(margin.shares, have, out=np.ones_like(have), where=have > 0)
            # A cell that the cap holds back would otherwise grow without end.
            ratios = np.minimum(ratios, max_weight**2 / np.maximum(factor, 1e-12))
            factor *= ratios
            uncapped *= ratios[cells]
            if not uncapped.any():
                raise InputError("No synthetic row is in the cells that the targets ask for.")
        scale, cap = _scale_to_mean_one(uncapped, max_weight)
        factors[0] *= scale
        uncapped *= scale
        if np.abs(np.minimum(uncapped, cap) - before).mean() < _CONVERGED:
            break
    return Raking(margins, factors, cap)


def observed_margin(real: pl.DataFrame, names: Sequence[str]) -> Margin:
    """The shares of the real rows over the cells of one column, or of several together."""
    sizes = (_PAIR_GROUPS, _PAIR_GROUPS) if len(names) > 1 else ()
    binnings = {name: binning_of(real[name], *sizes) for name in names}
    shape = [binning.size for binning in binnings.values()]

    def codes(frame: pl.DataFrame) -> Codes:
        return np.ravel_multi_index([binnings[n].codes(frame[n]) for n in binnings], shape)

    return Margin(codes, _shares(codes(real), int(np.prod(shape))))


def total_margin(
    frame: pl.DataFrame, types: Types, name: str, totals: Mapping[Any, float]
) -> Margin:
    """Counts or shares of a column's levels.

    Shares that add up to less than 1 leave the rest to the other levels. Counts leave those
    levels the share that they have.
    """
    conditions = level_conditions(name, totals, types)
    nodes = [parse_condition(text, types) for text in conditions]

    def codes(rows: pl.DataFrame) -> Codes:
        matches = [is_true(node, rows, types) for node in nodes]
        return np.argmax([*matches, np.ones(rows.height, dtype=bool)], axis=0)

    wanted, have = np.array(list(conditions.values())), _shares(codes(frame), len(conditions) + 1)
    for text, want, share in zip(conditions, wanted, have[:-1], strict=True):
        if want and not share:
            raise InputError(
                f"No synthetic row has {quoted(text)}, so no weight can reach its total."
            )
    if not wanted.sum() and not have[-1]:
        raise InputError(f"The totals of {name!r} are all zero.")
    if wanted.sum() > 1 + 1e-9 or not have[-1]:
        wanted = wanted / wanted.sum() * (1 - have[-1])
    return Margin(codes, np.append(wanted, max(1 - wanted.sum(), 0)))


def _scale_to_mean_one(uncapped: Floats, max_weight: float) -> tuple[float, float]:
    """The scale at which capped weights have mean 1, and the cap, raised only if it must be."""
    cap = max(max_weight, float(len(uncapped) / np.count_nonzero(uncapped)))
    falling = np.sort(uncapped[uncapped > 0])[::-1]
    # With the first k weights at the cap, the others make up the rest of the total.
    scales = (len(uncapped) - cap * np.arange(len(falling))) / np.cumsum(falling[::-1])[::-1]
    return float(scales[np.argmax(scales * falling <= cap * (1 + 1e-9))]), cap


def _shares(codes: Codes, size: int, weights: Floats | None = None) -> Floats:
    counts = np.bincount(codes, weights, minlength=size)
    shares: Floats = counts / counts.sum()
    return shares


@dataclass(frozen=True)
class QuantileMap:
    """Moves a column's values onto another table's quantiles, keeping the order of its rows."""

    column_type: ColumnType
    source: Floats
    """The values to be moved, sorted."""
    knots: Floats
    """The target's quantiles at `places`."""
    places: Floats
    sentinels: Floats
    """They have no rank on either side, and stay as they are."""

    @classmethod
    def between(
        cls,
        source: pl.Series,
        target: pl.Series,
        column_type: ColumnType,
        units: NDArray[np.integer] | None = None,
    ) -> "QuantileMap":
        """`units` numbers the privacy unit of each row of the target, if that is not the row.

        No rare value is copied. A knot is the mean of ten units or more, and the ten most extreme
        units at each end count as no more extreme than the next.
        """
        name = given_name(source.name)
        if not column_type.is_ordered:
            raise InputError(f"The {column_type.kind} column {name!r} has no quantiles.")
        ours, theirs = to_numbers(source), to_numbers(target)
        sentinels = sentinels_of(ours, theirs)
        ours = np.sort(ours[np.isfinite(ours) & ~np.isin(ours, sentinels)])
        rows = np.flatnonzero(np.isfinite(theirs) & ~np.isin(theirs, sentinels))
        rows = rows[np.argsort(theirs[rows], kind="stable")]
        theirs, units = theirs[rows], (rows if units is None else units[rows]).astype(np.intp)
        start = rows_for_units(units, 0, FEWEST_UNITS) or len(rows)
        stop = len(rows) - (rows_for_units(units[::-1], 0, FEWEST_UNITS) or 0)
        edges = _block_edges(units[start:stop], len(rows) // _MOST_KNOTS) + start
        if len(edges) < 2 or not len(ours):
            raise InputError(
                f"{name!r} has too few values to map its quantiles; those of "
                f"{3 * FEWEST_UNITS} privacy units are needed."
            )
        cut, edges = theirs.clip(theirs[start], theirs[stop - 1]), np.r_[0, edges[1:-1], len(rows)]
        knots = np.array([mean_and_spread(cut[a:b])[0] for a, b in pairwise(edges)])
        return cls(column_type, ours, knots, (edges[:-1] + edges[1:]) / (2 * len(rows)), sentinels)

    def apply(self, values: pl.Series, rng: np.random.Generator) -> pl.Series:
        """Tied values are spread at random over the ranks that they share. Nulls stay."""
        numbers = to_numbers(values)
        below = np.searchsorted(self.source, numbers, side="left")
        ranks = rng.uniform(below, np.searchsorted(self.source, numbers, side="right"))
        moved = self.column_type.from_numbers(
            np.interp(ranks / len(self.source), self.places, self.knots)
        )
        stays = pl.Series(np.isnan(numbers) | np.isin(numbers, self.sentinels))
        return values.cast(moved.dtype).zip_with(stays, moved).alias(values.name)


def _block_edges(units: Units, fewest_rows: int) -> Units:
    """Where blocks of enough rows and units begin and end. The last takes what is left over."""
    edges = [0]
    while stop := rows_for_units(units, edges[-1], FEWEST_UNITS):
        edges.append(max(stop, edges[-1] + fewest_rows))
    return np.array([*edges[:-1], len(units)])


@dataclass(frozen=True)
class Adjustment:
    maps: Mapping[str, QuantileMap]
    raking: Raking | None = None
    largest_weight: float = 1.0

    def map_quantiles(self, frame: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
        return frame.with_columns(each.apply(frame[name], rng) for name, each in self.maps.items())

    def thin(self, frame: pl.DataFrame, rng: np.random.Generator) -> Mask:
        """The rows to keep."""
        weights = self.raking.weights(frame) if self.raking else np.ones(frame.height)
        return rng.random(frame.height) * self.largest_weight < weights
