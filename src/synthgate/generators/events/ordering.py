"""Exchanging whole rows between events until a series has its autocorrelation.

This is constrained randomisation by simulated annealing (Schreiber 1998). No row changes, so every
distribution and every tie between columns stays. The ties to the time are held too, as counts by
stretch of time, hour and weekday.
"""

from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from synthgate.compiling import compiled
from synthgate.data.binning import binning_of
from synthgate.data.event_time import Micros, hour_of_week
from synthgate.data.types import Floats, Indices
from synthgate.generators.events.autocorrelation import Autocorrelation
from synthgate.metrics.series import Series, codes_of
from synthgate.progress import tracked

Scores = NDArray[np.float32]
"""By [feature, slot], and NaN where there is no row."""

# These were tuned on made-up series of 5,000 rows, none of which is in the tests.
_TEMPERATURES = np.geomspace(6, 0.05, 100)
"""One for each sweep."""
_NEAR_ENOUGH = 2.0
"""Rows stay as they are if no sum pulls harder. A number's first lag is then within about 7%."""
_TIES = 0.3
"""The weight of a χ² against the ties to the time. Above a temperature of 1 it rises with it."""
_CURVES = 4
_ROWS_A_STRETCH, _MOST_STRETCHES = 300, 32
_CLEAR = 4
"""A column is tied to a part of the time if its χ² is so many standard deviations high."""


class Goals(NamedTuple):
    """Sums, each of which costs its weight times the square of its miss beyond the slack."""

    misses: Floats
    slacks: Floats
    weights: Floats

    @property
    def pull(self) -> float:
        """The most that any of them gains by coming 1 nearer."""
        return float((2 * self.weights * (np.abs(self.misses) - self.slacks)).max())


class Ordering:
    """Each block of events takes up where the last left off."""

    def __init__(self, wanted: Autocorrelation) -> None:
        self._wanted = wanted
        self._last = Series(
            wanted.features, np.empty(0, np.int64), np.empty((len(wanted.features), 0), np.uint8)
        )

    def order(
        self, rows: pl.DataFrame, places: Micros, local: Micros, rng: np.random.Generator
    ) -> Indices:
        """For each event, its row. Each starts with its own, at a place after the last's."""
        features, lags, last = self._wanted.features, np.array(self._wanted.lags), self._last
        codes, fixed = codes_of(features, rows), last.places.size
        whole = Series(features, np.r_[last.places, places], np.c_[last.codes, codes])
        # A gap that no lag spans is closed up.
        slots = np.diff(whole.places, prepend=whole.places[0] - lags[-1])
        slots = slots.clip(1, lags[-1] + 1).cumsum()
        scores = np.full((len(features), slots[-1] + lags[-1] + 1), np.nan, np.float32)
        scores[:, slots] = [each.of(own) for each, own in zip(features, whole.codes, strict=True)]
        goals = self._goals(Series(features, slots, whole.codes))
        order, kept = np.arange(rows.height), slice(-lags[-1], None)
        if rows.height > 1 and goals.pull > _NEAR_ENOUGH:
            order = _annealed(slots[fixed:], scores, lags, goals, _ties(rows, local), rng)
        ordered = np.c_[last.codes, codes[:, order]]
        self._last = Series(features, whole.places[kept], ordered[:, kept])
        return order

    def _goals(self, series: Series) -> Goals:
        wanted = self._wanted
        sums, pairs = series.sums(wanted.lags)
        ratios, errors = 1 - np.array(wanted.correlations), np.array(wanted.errors)
        scales = np.outer(wanted.spreads, pairs)
        slacks = 0.03 * ratios + errors
        slacks[:, 0] = 0.01 * ratios[:, 0]
        weights = pairs / (ratios + 0.02) / scales.clip(1) ** 2
        weights[:, 0] *= 4
        return Goals((sums - ratios * scales).ravel(), (slacks * scales).ravel(), weights.ravel())


def _annealed(
    slots: Indices,
    scores: Scores,
    lags: Indices,
    goals: Goals,
    ties: tuple[Indices, Indices, Goals],
    rng: np.random.Generator,
) -> Indices:
    curves = [_curve(scores[:, slots], rng) for _ in range(_CURVES)]
    events, (cells, groups, counts) = np.arange(slots.size), ties
    sweeps = tracked(_TEMPERATURES, "Ordering the series", len(_TEMPERATURES))
    for temperature, curve in zip(sweeps, cycle(curves)):
        pairs = curve[_near_pairs(slots.size, rng)]
        allowed = rng.exponential(temperature, slots.size)
        held = counts._replace(weights=counts.weights * max(temperature, 1))
        _sweep(pairs, allowed, events, slots, scores, lags, goals, cells, groups, held)
    return np.argsort(events)


def _ties(rows: pl.DataFrame, local: Micros) -> tuple[Indices, Indices, Goals]:
    """By [row, tie] and [event, tie], two numbers whose sum is the place of a count."""
    cells, groups, counts = [], [], [np.empty(0)]
    for own, group, table in _tables(rows, local):
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / rows.height
        freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
        if ((table - expected) ** 2 / expected).sum() > freedom + _CLEAR * np.sqrt(2 * freedom + 1):
            cells.append(own * table.shape[1] + sum(map(len, counts)))
            groups.append(group)
            counts.append(table.ravel().astype(np.float64))
    held = np.concatenate(counts)
    by_row = (np.array(each, np.intp).reshape(-1, rows.height).T.copy() for each in (cells, groups))
    return next(by_row), next(by_row), Goals(0 * held, np.sqrt(held), _TIES / (held + 1))


def _tables(rows: pl.DataFrame, local: Micros) -> Iterator[tuple[Indices, Indices, Indices]]:
    """Each column's cells, the groups of each part of the time, and their counts."""
    count = min(rows.height // _ROWS_A_STRETCH + 1, _MOST_STRETCHES)
    parts = np.arange(rows.height) * count // rows.height, *np.divmod(hour_of_week(local), 24)
    groups = [np.unique(each, return_inverse=True)[1] for each in parts]
    for values in rows:
        cells = np.unique(binning_of(values, 8, 24).codes(values), return_inverse=True)[1]
        for group in groups:
            shape = cells.max() + 1, group.max() + 1
            table = np.bincount(cells * shape[1] + group, minlength=np.prod(shape))
            yield cells, group, table.reshape(shape)


def _curve(scores: Scores, rng: np.random.Generator) -> Indices:
    """The rows along a Z-order curve through shifted ranks, on which neighbours are alike."""
    count, key = scores.shape[1], np.zeros(scores.shape[1], np.int64)
    order = rng.permutation(count)
    ranks = np.argsort(np.argsort(rng.permutation(scores)[:, order], kind="stable"))
    levels = ranks * 128 // count + rng.integers(128, size=(len(scores), 1))
    for bits in [*(own >> shift & 1 for shift in range(7, -1, -1) for own in levels)][:62]:
        key = 2 * key + bits
    return order[np.argsort(key)]


def _near_pairs(count: int, rng: np.random.Generator) -> Indices:
    """[pair, side]: places whose distance is uniform in its logarithm."""
    first = rng.permutation(count)
    return np.c_[first, (first + (count ** rng.random(count)).astype(np.intp)) % count]


@compiled
def _sweep(
    pairs: Indices,
    allowed: Floats,
    events: Indices,
    slots: Indices,
    scores: Scores,
    lags: Indices,
    goals: Goals,
    cells: Indices,
    groups: Indices,
    ties: Goals,
) -> None:
    """Swap each pair of rows if that costs no more than allowed. `events` says where each is."""
    (misses, slacks, weights), (off, spare, firmness) = goals, ties
    changes, own = np.zeros(misses.size), scores.ravel()
    for pair in range(len(pairs)):
        first, second = pairs[pair, 0], pairs[pair, 1]
        here, there = events[first], events[second]
        cost, goal = -allowed[pair], 0
        for start in range(0, own.size, scores.shape[1]):
            one, other = start + slots[here], start + slots[there]
            a, b = own[one], own[other]
            for place in range(lags.size):
                lag = lags[place]
                change = _gain(own[one - lag], a, b) + _gain(own[one + lag], a, b)
                change += _gain(own[other - lag], b, a) + _gain(own[other + lag], b, a)
                # Two rows that are that far apart stay each other's neighbours.
                changes[goal] = change + 2 * _difference(a, b) * (abs(one - other) == lag)
                cost += weights[goal] * _growth(misses[goal], slacks[goal], changes[goal])
                goal += 1
        for tie in range(cells.shape[1] * (cost <= 0)):
            for row, sign in ((first, 1), (second, -1)):
                left = cells[row, tie] + groups[here, tie]
                joined = cells[row, tie] + groups[there, tie]
                if left != joined and cells[first, tie] != cells[second, tie]:
                    cost += firmness[left] * _growth(off[left], spare[left], -sign)
                    cost += firmness[joined] * _growth(off[joined], spare[joined], sign)
        if cost > 0:
            continue
        events[first], events[second] = there, here
        misses += changes
        for start in range(0, own.size, scores.shape[1]):
            one, other = start + slots[here], start + slots[there]
            own[one], own[other] = own[other], own[one]
        for tie in range(cells.shape[1]):
            for row, sign in ((first, 1), (second, -1)):
                off[cells[row, tie] + groups[here, tie]] -= sign
                off[cells[row, tie] + groups[there, tie]] += sign


@njit(inline="always")
def _difference(a: float, b: float) -> float:
    """`fmax` turns NaN into 0."""
    return min(float(np.fmax((a - b) * (a - b), 0.0)), 1.0)


@njit(inline="always")
def _gain(neighbour: float, old: float, new: float) -> float:
    return _difference(neighbour, new) - _difference(neighbour, old)


@njit(inline="always")
def _growth(miss: float, slack: float, change: float) -> float:
    """Of the square of a miss beyond its slack."""
    before, after = max(abs(miss) - slack, 0.0), max(abs(miss + change) - slack, 0.0)
    return after * after - before * before
