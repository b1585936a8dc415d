"""The cut points of a column that is a coarser form of a number."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from synthgate.data.types import ColumnType, Floats, Indices, to_numbers
from synthgate.discovery.cells.noisy.sample import SampleRows
from synthgate.discovery.structure.categories.keys import Key, bands_key
from synthgate.discovery.structure.categories.questions import marginal_price
from synthgate.discovery.structure.search import Coder, StructureSearch
from synthgate.privacy.noise import selection_scale

# Round numbers, not tuned.
MOST_BANDS = 20
_MOST_POINTS = 600
_FINEST = 3e-4
"""The share of the rows that it is not worth paying to place on the right side of a cut."""


class Runs(NamedTuple):
    """A column's values as they follow each other along a key, and each one's outermost members."""

    labels: Indices
    firsts: Indices
    lasts: Indices


def runs_along(table: Floats) -> Runs | None:
    """From the rows of each member and value, if every value that shows has one run of members."""
    is_held = table > 0
    labels = np.flatnonzero(is_held.any(axis=0))
    firsts = is_held.argmax(axis=0)[labels]
    lasts = len(is_held) - 1 - is_held[::-1].argmax(axis=0)[labels]
    order = np.argsort(firsts + lasts)
    labels, firsts, lasts = labels[order], firsts[order], lasts[order]
    overlaps = (lasts[:-1] > firsts[1:]) | (firsts[:-1] == lasts[1:])
    return None if labels.size < 2 or overlaps.any() else Runs(labels, firsts, lasts)


def are_clusters(search: StructureSearch, name: str, mass: Floats) -> bool:
    """Whether wide gaps part bands of these masses: the number then depends on the category."""
    public, ends = to_numbers(search.independent[name].drop_nulls()), mass.cumsum() / mass.sum()
    places = ends - np.outer([0.85, 0.15], mass / mass.sum())
    lows, highs = np.quantile(public, places.clip(0, 1))
    widths = highs - lows + search.types[name].step
    return bool(np.mean(lows[1:] - highs[:-1] > 2 * np.maximum(widths[1:], widths[:-1])) > 0.3)


def find_cuts(
    search: StructureSearch, key: Key, runs: Runs, codes: Coder
) -> tuple[Key, float] | None:
    """The bands, and the rows that noise may have put on the wrong side of a cut."""
    (labels, firsts, lasts), filled = runs, runs.labels.size
    curator, name = search.sample.curator, key.column
    finest = (curator.max_rows / (_FINEST * search.sample.rows)) ** 2 / 8
    rho = min(2 * marginal_price(search) / filled, finest)
    scale = selection_scale(curator.max_rows, rho, True) if curator.is_private else 0.1
    ranks = np.append(np.argsort(labels), -1)
    public = to_numbers(search.independent[name].drop_nulls())
    cuts = []
    for rank, (last, first) in enumerate(zip(lasts[:-1], firsts[1:], strict=True)):
        low, high = np.clip([key.lows[last], key.highs[first]], public.min(), public.max())
        points, priors = _cut_points(low, high, search.types[name])
        scores = partial(_scores, name, codes, ranks, rank, points, 1.5 * scale * priors)
        chosen = curator.select(
            search.sample.sealed,
            scores,
            sensitivity=1,
            rho=rho,
            purpose=f"bands of {name}",
            monotonic=True,
        )
        cuts.append(points[chosen])
    if not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
        return None
    return bands_key(name, np.array(cuts)), 2 * scale * len(cuts)


def _cut_points(low: float, high: float, column_type: ColumnType) -> tuple[Floats, Floats]:
    """Where a band may start, at or just above a number, and the logarithm of each one's prior.

    Multiples of 100, of 50, of 10 and so on are equally likely as a class.
    """
    step, span = column_type.step, min(high - low, np.finfo(float).max)
    largest = math.floor(math.log10(max(span, step, 1e-290)))
    priors = {low: -math.log(_MOST_POINTS), high: -math.log(_MOST_POINTS)}
    for power in range(largest - 3, min(largest + 2, 307)):
        for unit in (10.0**power, 5 * 10.0**power):
            if unit >= step * (1 - 1e-9) and span / unit <= _MOST_POINTS:
                multiples = np.arange(np.ceil(low / unit), np.floor(high / unit) + 1) * unit
                prior = -math.log(span / unit + 1)
                priors |= {float(f"{each:.15g}"): prior for each in multiples}
    points = to_numbers(column_type.from_numbers(np.array(list(priors))))
    above = to_numbers(column_type.from_numbers(points + step))
    above = np.maximum(above, np.nextafter(points, np.inf))
    return np.r_[points, above], np.add.outer([0, -1], list(priors.values())).ravel()


def _scores(
    name: str,
    codes: Coder,
    ranks: Indices,
    rank: int,
    points: Floats,
    bonus: Floats,
    rows: SampleRows,
) -> Floats:
    """Less the rows on the wrong side of each point, to which one more row adds 0 or 1."""
    numbers, own = to_numbers(rows.frame[name]), ranks[codes(rows.frame)]
    is_present = ~np.isnan(numbers) & (own >= 0)
    lower, upper = (np.sort(numbers[is_present & side]) for side in (own <= rank, own > rank))
    wrong = lower.size - np.searchsorted(lower, points) + np.searchsorted(upper, points)
    return np.asarray(bonus - wrong)
