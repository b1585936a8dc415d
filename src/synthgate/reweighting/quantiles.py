"""Moving a column's values onto another table's quantiles, keeping the order of its rows."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.column_names import given_name
from synthgate.data.magnitudes import mean_and_spread, sentinels_of
from synthgate.data.types import ColumnType, Floats, to_numbers
from synthgate.discovery.cells.exact.sample import Units, rows_for_units
from synthgate.errors import InputError
from synthgate.limits import FEWEST_UNITS

_MOST_KNOTS = 1_000
"""A round number, not tuned."""


@dataclass(frozen=True)
class QuantileMap:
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
