"""How rare each real row is (its surprisal, in nats), and how often a fresh row equals one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl

from synthgate.data.types import Floats, Indices, Mask
from synthgate.disclosure.rows import MetricSpace, RealNeighbours, dense_ids, units_sharing
from synthgate.threads import in_parallel

# Round numbers, not derived. benchmarks/disclosure.py measures how often fresh rows pass with
# them, and how often leaks fail.
_WINDOW = 20
"""A number's density is taken over this many distinct values around it."""
_DERIVED = 0.8
"""A number that others explain with this R² may be computed from them, and adds no rarity."""
_NEAR_MISSES = 30
_FALSE_ALARM = 0.002


@dataclass(frozen=True)
class Rarity:
    """Arrays are shaped (columns, rows), or by row."""

    values: Indices
    """Equal for equal values."""
    units: Indices
    row_counts: Indices
    """How many units have the whole row."""
    value_counts: Indices
    """How many units have the value."""
    density: Floats
    """The share of the possible values around it that some row has. It is 1 for a level."""
    successors: Sequence[Indices | None]
    """For each column of many numbers, a row with the next possible one, or else the row itself."""

    @classmethod
    def of(cls, columns: Sequence[pl.Series], units: Indices) -> Self:
        values = np.stack(in_parallel(dense_ids, columns))
        value_counts = np.stack(in_parallel(partial(units_sharing, units=units), values))
        row_counts = units_sharing(_hash_terms(values).sum(0), units)
        density, successors = zip(*in_parallel(_density_and_successors, columns), strict=True)
        return cls(values, units, row_counts, value_counts, np.stack(density), successors)

    def by_column(self, rows: Indices | slice, row_counts: Indices | int) -> Floats:
        """The units that make a match are left out of the count of each value.

        A row that two real units share is then exactly as rare as it would be had one of
        them been synthetic, so that such rows show what chance does.
        """
        others = self.value_counts[:, rows] - row_counts + self.density[:, rows]
        return np.log((len(self.units) + 1) / others)

    @cached_property
    def of_rows(self) -> Floats:
        return self.by_column(slice(None), self.row_counts).sum(0)

    @property
    def lacks_duplicates(self) -> bool:
        """Whether real rows equal each other less often than fresh rows would equal them."""
        return bool((self.by_chance & (self.row_counts == 1)).any())

    @cached_property
    def by_chance(self) -> Mask:
        """The rows that as many fresh rows would match.

        A row that two units share is one that either, had it come fresh, would have matched. But
        a table may be free of duplicates by design, with one row for each place and year, say.
        Real rows with one value changed then stand in for fresh ones. That must succeed through
        two columns: through one, it may only find a person's other visits.
        """
        pairs, terms = self.row_counts == 2, _hash_terms(self.values)
        keys, rng = terms.sum(0), np.random.default_rng(0)
        order = np.argsort(keys)
        ordered, hits = keys[order], np.zeros(terms.shape, dtype=bool)
        for hit, term, successors in zip(hits, terms, self.successors, strict=True):
            donors = rng.permutation(len(keys)) if successors is None else successors
            decoys = keys - term + term[donors]
            # Searching for keys in their order is several times quicker.
            found, turns = np.empty_like(order), np.argsort(decoys)
            found[turns] = order[np.searchsorted(ordered, decoys[turns]) % len(keys)]
            is_hit = (keys[found] == decoys) & (self.units[found] != self.units)
            if successors is None:
                is_hit &= self.units[found] != self.units[donors]
            hit[found[is_hit & (self.row_counts[found] == 1)]] = True
        most = pairs.sum() + 3 * math.sqrt(pairs.sum() + 1)
        return hits.any(0) | pairs if (hits.sum(1) > most).sum() > 1 else pairs

    def distinctive_rows(self, space: MetricSpace, neighbours: RealNeighbours) -> Mask:
        """The rows so distinctive that no fresh row should match any of them.

        With independent columns, a pair of rows agrees in more than s nats with a chance of about
        e⁻ˢ. Dependence lengthens that tail, so it is also fitted, as an exponential, to the values
        that real rows share with their nearest neighbours.
        """
        counted, rows = _independent_columns(space, self.density), neighbours.rows
        agrees = self.values[:, rows] == self.values[:, neighbours.nearest]
        is_miss = ~agrees.all(0) & (self.units[rows] != self.units[neighbours.nearest])
        shared = self.by_column(rows, 1 + (agrees & is_miss))
        misses = np.where(agrees & is_miss, shared, 0)[counted].sum(0)
        tail, fresh = np.sort(misses)[-_NEAR_MISSES:], space.synthetic.shape[1] / _FALSE_ALARM
        scale = max(float(tail.mean() - tail[0]), 1.0)
        threshold = max(
            math.log(fresh * len(self.units)),
            tail[0] + scale * math.log(fresh * len(tail) / len(rows)),
        )
        return self.by_column(slice(None), self.row_counts)[counted].sum(0) > threshold


def _hash_terms(values: Indices) -> np.ndarray:
    """Random numbers for the values, whose sum over a row is a key that one swap updates."""
    rng = np.random.default_rng(1)
    return np.stack([rng.integers(2**64, size=v.max() + 1, dtype=np.uint64)[v] for v in values])


def _density_and_successors(column: pl.Series) -> tuple[Floats, Indices | None]:
    """Density and successors. The possible numbers are a step apart, as cents are."""
    rows = np.arange(len(column))
    # Halved, so that no difference overflows.
    numbers = column.to_numpy() / 2 if column.dtype.is_float() else np.full(len(rows), np.nan)
    known = np.flatnonzero(np.isfinite(numbers))
    distinct, first, places = np.unique(numbers[known], return_index=True, return_inverse=True)
    density = np.ones(len(rows))
    if len(distinct) <= _WINDOW:
        return density, None
    gaps = np.diff(distinct)
    # Not the least gap, which one rounding error would set.
    step = np.quantile(gaps, 0.01, method="lower")
    start = (places - _WINDOW // 2).clip(0, len(gaps) - _WINDOW)
    density[known] = step / (distinct[start + _WINDOW] - distinct[start]) * _WINDOW
    has_next = np.append(gaps < 1.5 * step, False)[places]
    rows[known[has_next]] = known[first[places[has_next] + 1]]
    return density.clip(1e-12, 1), rows


def _independent_columns(space: MetricSpace, density: Floats) -> Mask:
    """All columns but the numbers that coarser ones explain, such as a total or a second unit."""
    counted, ordered = np.ones(len(space.names), dtype=bool), np.flatnonzero(space.is_ordered)
    ordered = ordered[np.argsort(-np.log(density[ordered]).mean(1), kind="stable")]
    if len(ordered) < 2 or space.real.shape[1] < 2:
        return counted
    left = np.cov(space.real[ordered])
    variances = left.diagonal().copy()
    for place, column in enumerate(ordered):
        counted[column] = left[place, place] > (1 - _DERIVED) * variances[place]
        if counted[column]:
            left -= np.outer(left[place], left[place]) / left[place, place]
    return counted
