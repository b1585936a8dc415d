"""What the searches for relations with a category share: the keys, and the questions about them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Protocol, TypeVar

import numpy as np
import polars as pl

from synthgate.codec.cells import Cells, LevelCells
from synthgate.codec.parts import ColumnPart
from synthgate.data.binning import POOLED
from synthgate.data.types import Floats, Indices, to_numbers
from synthgate.discovery.structure.categories.keys import Key, bands_key
from synthgate.discovery.structure.search import MOST_FAILURES, Coder, StructureSearch
from synthgate.limits import FEWEST_UNITS

Coded = Callable[[Coder], Indices]
"""Applies a coder to the rows at hand, and remembers the result."""

# Round numbers, not tuned. They bound the time of a search.
_MOST_CANDIDATES = 1_500
_MOST_CODES_SCORED = 2e7
_MOST_NOISY_CELLS, _MOST_EXACT_CELLS = 40_000, 2_000_000
_FEWER_UNITS = 3_000
_MARGINALS_A_COLUMN = 2.3


@dataclass(frozen=True, eq=False)
class Category:
    key: Key
    mass: Floats
    """The rows expected at each of the key's codes."""


def members_of(search: StructureSearch, name: str) -> tuple[Cells, Floats] | None:
    """A column's cells with one level or piece to a cell, and the rows in each, null's last."""
    cells = search.cells.codec.cells.get(ColumnPart(name))
    if cells is None or not cells.filled:
        return None
    if not isinstance(cells, LevelCells):
        largest = max(abs(float(cells.lows[0])), abs(float(cells.highs[-1])))
        if largest > 2**50 * (cells.step or 1):
            return None
    noisy = search.cells.noisy.get(ColumnPart(name))
    nulls = noisy.tally.counts[-1] if noisy else search.sample.rows - cells.mass.sum()
    mass = np.append(cells.mass, [max(nulls, 0.0)] * cells.nullable)
    return replace(cells, cell=np.arange(cells.mass.size)), mass


def is_single(cells: Cells) -> np.ndarray:
    """Which members are one value each."""
    if isinstance(cells, LevelCells):
        return np.array(cells.levels, object) != POOLED
    return np.asarray(cells.lows == cells.highs)


def categories_of(search: StructureSearch) -> Iterator[Category]:
    """The columns whose common levels or spikes hold most of their values."""
    for name, column_type in search.types.items():
        if search.settings.turns_off([name]) or not (found := members_of(search, name)):
            continue
        cells, nulls = found[0], found[1][found[0].filled :].sum()
        common = is_single(cells) & (cells.mass >= max(FEWEST_UNITS, 2 * search.noise(1)))
        if common.sum() < 2 or cells.mass[common].sum() < cells.mass.sum() / 2:
            continue
        if isinstance(cells, LevelCells):
            key = Key(name, levels=tuple(np.array(cells.levels, object)[common]))
        else:
            points = to_numbers(column_type.from_numbers(cells.lows[common]))
            if (np.diff(points) <= 0).any():
                continue
            rounding = 0.499 * min(column_type.step, np.diff(points).min())
            key = Key(name, lows=points, highs=points.copy(), rounding=rounding)
        yield Category(key, np.r_[nulls, cells.mass[common], cells.mass[~common].sum()])


def expected(search: StructureSearch, key: Key) -> Category:
    """The key with the masses that the public rows give it."""
    rows = search.independent
    shares = np.bincount(key.codes(rows), minlength=key.size) / rows.height
    return Category(key, shares * search.sample.rows)


def quantile_bins(search: StructureSearch, name: str, bins: int) -> Category | None:
    """An ordered column in about so many bins of equal mass."""
    if not search.types[name].is_ordered or search.settings.turns_off([name]):
        return None
    numbers = np.sort(to_numbers(search.independent[name].drop_nulls()))
    if not numbers.size:
        return None
    cuts = np.unique(numbers[np.arange(bins) * numbers.size // bins])[1:]
    return expected(search, bands_key(name, cuts)) if cuts.size else None


def is_open(search: StructureSearch, name: str) -> bool:
    return search.is_free(name) and not search.settings.turns_off([name])


def resolution(search: StructureSearch) -> float:
    """The lead, in rows, that a choice can see at a quarter of the price of a question."""
    return max(10 * search.noise(1), 0.005 * search.sample.rows, 2.0 * FEWEST_UNITS)


def marginal_price(search: StructureSearch) -> float:
    """About the ρ of one of the marginals that a generator would measure."""
    return search.sample.curator.rho_left / (_MARGINALS_A_COLUMN * max(len(search.types), 4))


def most_cells(search: StructureSearch) -> int:
    return _MOST_NOISY_CELLS if search.sample.curator.is_private else _MOST_EXACT_CELLS


class CandidateRelation(Protocol):
    """A relation that may hold. Everything about it is public, but for `misfits`."""

    @property
    def inputs(self) -> tuple[str, ...]: ...

    @property
    def outputs(self) -> tuple[str, ...]: ...

    @property
    def credit(self) -> float:
        """Its score if no row breaks it: a part of the rows that would by chance."""

    def misfits(self, coded: Coded) -> int:
        """The rows that break the best relation of its form. One more row adds 0 or 1."""


C = TypeVar("C", bound=CandidateRelation)


def attempt_likeliest(
    search: StructureSearch, candidates: list[C], attempt: Callable[[C], bool], purpose: str
) -> None:
    """`attempt` the likeliest candidates in turn, until none is likely or several have failed.

    Of too many, those whose columns stand closest together in the table are tried.
    """
    places = {name: place for place, name in enumerate(search.types)}

    def reach(each: C) -> int:
        own = [places[name] for name in (*each.inputs, *each.outputs)]
        return (max(own) - min(own)) // len(own)

    candidates = sorted(candidates, key=reach)[:_MOST_CANDIDATES]
    is_long = len(candidates) * search.sample.rows > _MOST_CODES_SCORED
    sample = search.thinned(_FEWER_UNITS) if is_long else search.sample
    share = sample.rows / search.sample.rows
    within = max(resolution(search) * share, 10 * search.noise(1))
    candidates = [each for each in candidates if each.credit * share >= within / 3]

    def score(frame: pl.DataFrame) -> Floats:
        coded = cache(partial(_apply, frame))
        return np.array([each.credit * share - each.misfits(coded) for each in candidates])

    scores = sample.sealed.map(lambda rows: score(rows.frame))
    failures = MOST_FAILURES * (1 if sample.curator.is_private else 10)
    is_possible = partial(_is_possible, search)
    search.attempt_best(scores, candidates, is_possible, attempt, within, purpose, failures)


def misfits_of(
    search: StructureSearch, candidate: CandidateRelation, sigma: float, purpose: str
) -> tuple[float, float]:
    """Their number among all rows, and its noise, which is `sigma` or more."""
    sigma = max(sigma, math.sqrt(2) * search.noise(1), 1.0)
    noisy = search.count(lambda frame: [candidate.misfits(partial(_apply, frame))], sigma, purpose)
    return max(float(noisy.values[0]), 0.0), noisy.sigma


def _apply(frame: pl.DataFrame, coder: Coder) -> Indices:
    return coder(frame)


def _is_possible(search: StructureSearch, candidate: CandidateRelation) -> bool:
    return all(search.can_rewrite(name, candidate.inputs) for name in candidate.outputs)
