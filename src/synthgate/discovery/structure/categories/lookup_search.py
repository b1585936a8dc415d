"""The search for columns that a category decides: a code, a calendar part, a band or two codes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
import polars as pl

from synthgate.codec.cells import Cells
from synthgate.data.types import Floats, Indices
from synthgate.discovery.cells.noisy.denoise import nonnegative
from synthgate.discovery.significance import CLEAR
from synthgate.discovery.structure.categories.bands import (
    MOST_BANDS,
    Runs,
    are_clusters,
    find_cuts,
    runs_along,
)
from synthgate.discovery.structure.categories.calendar import calendar_categories
from synthgate.discovery.structure.categories.keys import Key, joint_codes
from synthgate.discovery.structure.categories.lookup import Lookup
from synthgate.discovery.structure.categories.questions import (
    Category,
    Coded,
    attempt_likeliest,
    categories_of,
    expected,
    is_open,
    is_single,
    marginal_price,
    members_of,
    misfits_of,
    most_cells,
    quantile_bins,
    resolution,
)
from synthgate.discovery.structure.search import StructureSearch
from synthgate.limits import FEWEST_UNITS

# Round numbers, not tuned.
_LIKELY, _TOLERATED = 0.2, 0.04
"""Of the rows that chance would misfit: a candidate with fewer is looked at, and is accepted."""
_MOST_UNKNOWN = 0.05
"""With more of the rows on lines that are not known, a generator learns the column too."""
_MOST_RARE = 0.12
_ROWS_A_LINE = 30
_BINS = 64
_FEWEST_VALUES_OF_A_PAIR = 8
_FEWEST_RANGES = 5
"""So many bands can be kept as the ranges of a category instead."""


@dataclass(frozen=True, eq=False)
class _Target:
    name: str
    values: Cells
    mass: Floats

    def codes(self, frame: pl.DataFrame) -> Indices:
        return self.values.encode(frame[self.name]).astype(np.intp)


@dataclass(frozen=True, eq=False)
class _CandidateLookup:
    by: tuple[Category, ...]
    target: _Target
    chance: float
    """The rows that would misfit if the columns were independent."""
    credit: float = 0.0
    blur: float = 0.0
    """If the key is bins of a number, the rows that misfit because a cut lies inside a bin."""

    @property
    def keys(self) -> tuple[Key, ...]:
        return tuple(each.key for each in self.by)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(key.column for key in self.keys)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.target.name,)

    @property
    def is_by_number(self) -> bool:
        return not (self.keys[0].levels or self.keys[0].part)

    def misfits(self, coded: Coded) -> int:
        """The rows that lack their member's commonest value. Null is no member and no value."""
        shape = [*(key.size for key in self.keys), self.target.values.size]
        codes = coded(self.target.codes)
        for axis, key in enumerate(self.keys):
            codes = codes + coded(key.codes) * math.prod(shape[axis + 1 :])
        table = np.bincount(codes, minlength=math.prod(shape)).reshape(shape)
        table = table[(*[slice(1, -1)] * len(self.keys), slice(self.target.values.filled))]
        return int(table.sum() - table.max(axis=-1).sum())


def find_lookups(search: StructureSearch) -> None:
    attempt_likeliest(
        search, list(_candidates(search)), partial(_attempt, search, set()), "choice of a lookup"
    )


def _candidates(search: StructureSearch) -> Iterator[_CandidateLookup]:
    targets = list(_targets(search))
    if not targets:
        return
    rows, within, limit = search.sample.rows, resolution(search), most_cells(search)
    # Fractions with many values are a quantity, whose cells would mix what each value decides.
    fractions = {name for name, each in search.types.items() if each.step < 1 and each.is_ordered}
    own = [c for c in categories_of(search) if c.key.size <= _BINS or c.key.column not in fractions]
    count = int(np.clip(rows / _ROWS_A_LINE, 2, _BINS))
    few = {
        each.key.column for each in own if each.key.size <= MOST_BANDS and each.mass[-1] < within
    }
    binned = [quantile_bins(search, name, count) for name in search.types if name not in few]
    bins = [each for each in binned if each and each.key.size > count / 4]
    texts = [each for each in own if each.key.levels]
    pairs = [p for p in combinations(texts[:MOST_BANDS], 2) if _lines(p) * _ROWS_A_LINE < rows]
    singles = [(each,) for each in (*own, *calendar_categories(search), *bins)]
    sizes = np.array([each.values.size for each in targets])
    filled = np.array([each.values.mass.sum() for each in targets])
    largest = np.array([each.values.mass.max() for each in targets])
    are_numbers = np.array([each.values.kind == "numbers" for each in targets])
    are_bands = np.array([is_single(each.values).all() for each in targets]) & (sizes <= MOST_BANDS)
    for by in (*singles, *pairs):
        covered = math.prod(each.mass[1:-1].sum() / rows for each in by)
        top = math.prod(each.mass[1:-1].max() / rows for each in by) * rows
        lines, is_binned = _lines(by), by[0] in bins
        chances = np.minimum(covered * (filled - largest), covered * rows - top)
        fits = (chances >= 2 * within) & (lines * sizes <= limit)
        # All the rows of a member have one value, so no value can be rarer than every member.
        fits &= top * filled / rows <= 1.2 * largest + within
        # Text is learnt better by itself than through a number of which many values are rare.
        fits &= are_numbers | bool(by[0].key.levels) | (by[0].mass[-1] < _MOST_RARE * rows)
        fits &= are_bands | (not is_binned)
        fits &= (are_numbers & (sizes >= _FEWEST_VALUES_OF_A_PAIR)) | (len(by) == 1)
        # The smaller key is the surer one; of two codings, the number keeps its order.
        rank = (1 - math.log2(lines) / 20) * (0.8 if by[0].key.levels else 1) / len(by)
        for index in np.flatnonzero(fits):
            target, chance = targets[index], float(chances[index])
            if all(each.key.column != target.name for each in by):
                blur = is_binned * (target.values.filled - 1) * covered * rows / (lines - 2) / 4
                credit = min(_LIKELY * chance, 8 * within) * rank + min(blur, _LIKELY * chance)
                yield _CandidateLookup(by, target, chance, credit, blur)


def _lines(by: tuple[Category, ...]) -> int:
    return math.prod(each.key.size for each in by)


def _targets(search: StructureSearch) -> Iterator[_Target]:
    for name in search.types:
        if is_open(search, name) and (found := members_of(search, name)):
            values, mass = found
            if values.mass[is_single(values)].sum() >= values.mass.sum() / 2:
                yield _Target(name, values, mass)


def _attempt(search: StructureSearch, unbanded: set[str], candidate: _CandidateLookup) -> bool:
    """False for a failure. A number whose bands failed once is `unbanded`, and not tried again."""
    target, name = candidate.target, candidate.inputs[0]
    if candidate.blur and name in unbanded:
        return True
    if not (counted := _misfits(search, candidate, 2 * candidate.blur)):
        return False
    if candidate.blur:
        finest = search.sample.curator.sigma(1, marginal_price(search))
        count = int(np.clip(search.sample.rows / (10 * max(finest, 4)), 2, _BINS))
        candidate = replace(candidate, by=(quantile_bins(search, name, count) or candidate.by[0],))
    table, sigma = _table(search, candidate)
    found = None
    if runs := _runs_of_bands(candidate, table):
        # A value that the noise hides would be lost.
        is_whole = runs.labels.size == target.values.filled
        if not is_whole or are_clusters(search, name, target.mass[runs.labels]):
            return False
        if not (found := _as_bands(search, candidate, runs, table[0])):
            unbanded.add(name)
    if not (found or candidate.blur):
        found = _as_lookup(search, candidate, table, sigma, *counted)
    return found is not None and search.accept(found)


def _runs_of_bands(candidate: _CandidateLookup, table: Floats) -> Runs | None:
    """Bands are worth their cuts where a table would leave some of a number's values open."""
    by, filled = candidate.by[0], candidate.target.values.filled
    if not candidate.is_by_number or filled > MOST_BANDS:
        return None
    has_gaps = by.mass[-1] >= FEWEST_UNITS or not table[1:-1].sum(axis=1).all()
    is_worth = candidate.blur or (has_gaps and by.key.size > 2 * filled)
    return runs_along(table[1:-1, :filled]) if is_worth else None


def _as_lookup(
    search: StructureSearch,
    candidate: _CandidateLookup,
    table: Floats,
    sigma: float,
    misfits: float,
    noise: float,
) -> Lookup | None:
    by, values = candidate.by[0], candidate.target.values
    explained = table[:, : values.filled].sum(axis=0)
    varying = explained.sum() - explained.max()
    mixed = explained.sum() - table[:, : values.filled].max(axis=1).sum()
    if varying < resolution(search) or misfits > _TOLERATED * varying + 2 * noise:
        return None
    if candidate.is_by_number:
        # If rare values are drawn as common ones, what they decide would be drawn too seldom.
        drawn = by.mass[table.sum(axis=1) > 0].sum()
        if (1 - _MOST_UNKNOWN) * drawn > table.sum() + misfits + 2 * sigma * math.sqrt(len(table)):
            return None
        # A quantity with many values may nearly tell a name by chance, as a distance does a route.
        is_name = values.kind == "levels" and by.key.size > MOST_BANDS
        if is_name and max(mixed, misfits - noise) > _TOLERATED / 8 * explained.sum():
            return None
    is_evident = misfits - mixed >= max(CLEAR * noise, FEWEST_UNITS)
    return _lookup(search, candidate, table, sigma, (misfits - mixed) * is_evident)


def _misfits(
    search: StructureSearch, candidate: _CandidateLookup, blur: float
) -> tuple[float, float] | None:
    """Their number and its noise, unless they are too many. `blur` of them are no exceptions.

    A rough count rejects most candidates. A closer one, if it is cheap, shows a few exceptions.
    """
    chance, purpose = candidate.chance, f"exceptions of {candidate.target.name}"
    rough = _TOLERATED / 3 * chance
    close = max(search.sample.curator.sigma(1, marginal_price(search) / 5), rough / 7)
    for sigma in (rough, close) if close < rough / 2 else (rough,):
        misfits, noise = misfits_of(search, candidate, sigma, purpose)
        if misfits > _TOLERATED * chance + blur + 2 * noise:
            return None
    return misfits, noise


def _table(search: StructureSearch, candidate: _CandidateLookup) -> tuple[Floats, float]:
    """The rows of each line and value where they stand out from the noise, and that noise."""
    keys, target, lines = candidate.keys, candidate.target, _lines(candidate.by)
    size, mass = target.values.size, candidate.by[0].mass
    smallest = mass[1:-1][mass[1:-1] > 0].min() if len(keys) == 1 else FEWEST_UNITS
    if mass[0] >= resolution(search):
        # Null has a line too, which says whether the value is null with its key.
        smallest = min(smallest, mass[0])
    noisy = search.histogram(
        lambda frame: joint_codes(keys, frame) * size + target.codes(frame),
        lines * size,
        smallest / (20 if candidate.blur else 8),
        marginal_price(search),
        f"lookup of {target.name}",
    )
    counts, sigma = noisy.values.reshape(lines, size), noisy.sigma
    # The largest of n normal draws is near √(2 ln n).
    is_evident = counts > (math.sqrt(2 * math.log(counts.size)) + 1) * sigma
    if len(keys) == 1 and not candidate.blur:
        # A member has rows, so its value need only stand clear of the others.
        second, first = np.sort(counts[1:-1], axis=1)[:, -2:].T
        is_clear = (first - second > sigma) & (first > mass[1:-1] / 2)
        is_evident[1:-1] |= (counts[1:-1] == first[:, None]) & is_clear[:, None]
    table = counts * is_evident
    # No misfit was counted among null and the other values, which may well have any value.
    inner = np.zeros([key.size for key in keys], bool)
    inner[(slice(1, -1),) * len(keys)] = True
    is_sure = inner.ravel()
    if len(keys) == 1:
        is_sure |= table.max(axis=1) >= 0.95 * np.maximum(mass - 2 * sigma, table.sum(axis=1))
    return table * is_sure[:, None], sigma


def _as_bands(
    search: StructureSearch, candidate: _CandidateLookup, runs: Runs, of_null: Floats
) -> Lookup | None:
    target, labels = candidate.target, runs.labels
    found = find_cuts(search, candidate.keys[0], runs, target.codes)
    if found is None:
        return None
    category, blur = expected(search, found[0]), found[1]
    banded = replace(candidate, by=(category,))
    if not (counted := _misfits(search, banded, blur)):
        return None
    misfits, noise = counted
    if noise and labels.size >= _FEWEST_RANGES:
        # Ranges that hardly overlap pass for bands, and noisy cuts would then shift their shares.
        misfits, noise = misfits_of(
            search, banded, _TOLERATED / 16 * banded.chance, "overlap of bands"
        )
        if misfits > 2.5 * noise:
            return None
    lines = np.zeros((category.key.size, of_null.size))
    lines[0] = of_null
    lines[np.arange(1, labels.size + 1), labels] = target.mass[labels]
    is_evident = misfits - blur >= max(CLEAR * noise, FEWEST_UNITS)
    return _lookup(search, banded, lines, noise, misfits * is_evident)


def _lookup(
    search: StructureSearch,
    candidate: _CandidateLookup,
    table: Floats,
    sigma: float,
    exceptions: float,
) -> Lookup:
    target, rows = candidate.target, search.sample.rows
    filled, mass = target.values.filled, candidate.by[0].mass
    left = target.mass - table.sum(axis=0)
    floors = np.maximum(CLEAR * math.hypot(sigma, search.noise(1)), FEWEST_UNITS)
    is_pair = len(candidate.by) > 1
    unknown = rows if is_pair else float(mass[~table.any(axis=1)].sum())
    # Nulls that the key does not decide are left to the generator, with their ties.
    is_mixed = table[:, filled:].any(axis=1) & table[:, :filled].any(axis=1)
    keeps_nulls = bool(is_mixed.any() or left[filled:].sum() > floors)
    table[is_mixed, filled:] = 0
    repairs = keeps_nulls or unknown > _MOST_UNKNOWN * rows
    if exceptions and repairs:
        left = _exceptional_values(search, candidate, table, exceptions)
    # What the known lines leave of the column's own distribution, evened out where it is faint.
    left = nonnegative(left)
    is_faint = left < (FEWEST_UNITS if not sigma else 0)
    faint = max(left[is_faint].sum(), 1.0) * target.mass / target.mass.sum()
    table = np.vstack([table, left * ~is_faint + faint * (is_faint.any() or not left.any())])
    if keeps_nulls:
        table[-1, filled:], table[-1, :filled] = 0, table[-1, :filled] + 1e-9 * target.mass[:filled]
    lines, entries = np.nonzero(table)
    order = np.lexsort((-table[lines, entries], lines))
    return Lookup(
        column=target.name,
        inputs=candidate.inputs,
        keys=candidate.keys,
        values=target.values,
        starts=np.searchsorted(lines, np.arange(len(table) + 1)),
        entries=entries[order],
        weights=table[lines, entries][order],
        exceptions=min(exceptions / rows, 0.5),
        repairs=repairs,
        keeps_nulls=keeps_nulls,
    )


def _exceptional_values(
    search: StructureSearch, candidate: _CandidateLookup, table: Floats, rows: float
) -> Floats:
    """The rows of each value, among so many that do not follow their known line."""
    target, is_exception = candidate.target, (table == 0) & table.any(axis=1, keepdims=True)
    size = target.values.size

    def codes(frame: pl.DataFrame) -> Indices:
        own = target.codes(frame)
        return np.where(is_exception[joint_codes(candidate.keys, frame), own], own, size)

    price, purpose = marginal_price(search) / 2, f"exceptions of {target.name}"
    return search.histogram(codes, size + 1, rows / 20, price, purpose).values[:size]
