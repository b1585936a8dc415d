"""Moving a column's values onto another table's quantiles, keeping the order of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from synthgate.errors import InputError
from synthgate.generators.codec.parts import unnamed
from synthgate.generators.rules.frames import replaced
from synthgate.limits import FEWEST_UNITS
from synthgate.tables.types import ColumnType, Floats, to_numbers

_MOST_KNOTS = 1_000


@dataclass(frozen=True)
class QuantileMap:
    column_type: ColumnType
    source: Floats
    """The values to be moved, sorted."""
    knots: Floats
    """The target's quantiles at evenly spaced ranks."""

    @classmethod
    def between(
        cls, source: pl.Series, target: pl.Series, column_type: ColumnType, max_rows: int = 1
    ) -> "QuantileMap":
        """No real extreme is copied: the ends are cut, and a knot averages ten units or more."""
        if not column_type.is_ordered:
            raise InputError(f"The {column_type.kind} column {source.name!r} has no quantiles.")
        ours, theirs = (np.sort(v[np.isfinite(v)]) for v in map(to_numbers, (source, target)))
        fewest = FEWEST_UNITS * max_rows
        if len(theirs) < 2 * fewest or not len(ours):
            raise InputError(
                f"{source.name!r} has too few values to map its quantiles; {2 * fewest} are needed."
            )
        cut = theirs.clip(theirs[fewest - 1], theirs[-fewest])
        blocks = np.array_split(cut, min(len(cut) // fewest, _MOST_KNOTS))
        means = [block[0] + (block - block[0]).mean() for block in blocks]
        return cls(column_type, ours, np.array(means))

    def applied(self, values: pl.Series, rng: np.random.Generator) -> pl.Series:
        """Tied values are spread at random over the ranks that they share. Nulls stay."""
        numbers = to_numbers(values)
        below = np.searchsorted(self.source, numbers, side="left")
        ranks = rng.uniform(below, np.searchsorted(self.source, numbers, side="right"))
        places = (np.arange(len(self.knots)) + 0.5) / len(self.knots)
        moved = np.interp(ranks / len(self.source), places, self.knots)
        return self.column_type.from_numbers(
            np.where(np.isnan(numbers), np.nan, moved), values.name
        )


def mapped(
    frame: pl.DataFrame, maps: Mapping[str, QuantileMap], rng: np.random.Generator
) -> pl.DataFrame:
    return replaced(frame, {n: each.applied(unnamed(frame, n), rng) for n, each in maps.items()})
