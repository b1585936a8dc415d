"""A number whose place and scale depend on a category, more finely than cells can hold.

A value's position is its category's code plus its quantile in the whole column. Each category has
a histogram of positions, and a generator learns only the value's rank within its category. The
column's own pieces turn quantiles back into values, so its grid, limits and spikes are kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from synthgate.codec.cells import NumberCells, add_steps
from synthgate.codec.stored import Array
from synthgate.data.schema import Column, Domain
from synthgate.data.searching import interpolate, search_sorted
from synthgate.data.types import ColumnType, Floats, Indices, Types, to_numbers
from synthgate.discovery.structure.categories.keys import Key
from synthgate.discovery.structure.categories.questions import (
    Category,
    Coded,
    attempt_likeliest,
    categories_of,
    is_open,
    marginal_price,
    members_of,
    misfits_of,
    most_cells,
    quantile_bins,
)
from synthgate.discovery.structure.relation import Finding, Relation
from synthgate.discovery.structure.search import StructureSearch
from synthgate.expressions.regions import Region, Regions
from synthgate.expressions.syntax import name_text

# Round numbers, not tuned.
_RANKS = 8
_BINS, _WINDOW = 32, 4
_ROUNDS = 4
_FULL_BIN = 3.3
"""In σ: among a category's bins, one with fewer rows may be noise."""
_LIKELY = 0.3
"""Of the rows that would lie outside their category's window by chance, where that is all rows."""
_FEW, _FEW_LIKELY = 5, 0.04
"""The same, for up to so many categories of one size."""
_REACHES = (1, 3)
_LARGEST_SPIKE = 0.2
_MOST_DECIMALS = 6
_ALMOST_ONE = 1 - 1e-9


@dataclass(frozen=True, kw_only=True, eq=False)
class Placement(Relation):
    kind: ClassVar[str] = "placement"

    key: Key
    values: NumberCells
    """The column's own."""
    edges: Array[Floats]
    """Positions, from 0 to the key's size."""
    below: Array[Floats]
    """At each edge, its code plus the share of that category's rows that lie below it."""
    decimals: Array[NDArray[Any]]
    """For each code, or none if the categories share the column's own."""

    def __post_init__(self) -> None:
        if self.edges.shape != self.below.shape or self.decimals.size not in (0, self.key.size):
            raise ValueError("a placement needs a share for each edge, and decimals for each code")
        for points in (self.edges, self.below):
            if (np.diff(points) < 0).any() or not np.allclose(points[[0, -1]], (0, self.key.size)):
                raise ValueError("a placement's edges and shares must rise through its codes")

    def findings(self, types: Types) -> list[Finding]:
        rule = f"{self.key.text} sets the range of {name_text(self.column)}"
        return [Finding(rule, (self.column, *self.inputs), is_check=False)]

    def remainder(self) -> Column:
        domain = Domain(tuple(range(_RANKS)), nullable=None if self.values.nullable else False)
        return Column(ColumnType("integer", "Int64"), domain=domain)

    def forward(self, frame: pl.DataFrame, types: Types) -> pl.Series:
        positions = _positions(self.key, self.column, self.values, frame)
        shares = interpolate(positions, self.edges, self.below) - np.floor(positions)
        ranks = np.floor(shares * _RANKS).clip(0, _RANKS - 1)
        return pl.Series(ranks, nan_to_null=True).cast(pl.Int64)

    def quantiles(self, codes: Indices, shares: Floats) -> Floats:
        """In the whole column, of the values that have these shares of their category below."""
        return np.asarray(interpolate(codes + shares, self.below, self.edges) - codes)

    def backward(self, frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
        codes, ranks, cells = self.key.codes(frame), to_numbers(frame[self.column]), self.values
        shares = (np.nan_to_num(ranks) + rng.uniform(1e-9, _ALMOST_ONE, ranks.size)) / _RANKS
        places = interpolate(
            self.quantiles(codes, shares), _ends(cells), np.arange(cells.filled + 1)
        )
        pieces = np.minimum(places.astype(np.intp), cells.filled - 1)
        lows, highs = cells.lows[pieces].astype(float), cells.highs[pieces].astype(float)
        along = (places - pieces) * cells.widths[pieces]
        numbers = add_steps(lows, np.floor(along), cells.step) if cells.step else lows + along
        if cells.heaps:
            # A uniform choice among sorted draws is a draw, and this one keeps the place roughly.
            draws = np.sort([cells.draw_numbers(pieces, rng) for _ in range(_RANKS)], axis=0)
            choices = ((places - pieces) * _RANKS).astype(np.intp).clip(0, _RANKS - 1)
            numbers = np.choose(choices, draws).astype(float)
        numbers = numbers.clip(lows, highs)
        if self.decimals.size:
            powers = 10.0 ** self.decimals[codes]
            numbers = (np.rint(numbers * powers) / powers).clip(cells.lows[0], cells.highs[-1])
        numbers = np.where(np.isnan(ranks), np.nan, numbers)
        return frame.with_columns(types[self.column].from_numbers(numbers, self.column))

    def enclosing(self, within: Regions, types: Types) -> Regions:
        region = within[self.column]
        ranks = Region(region.null, ((-np.inf, np.inf),) * bool(region.intervals))
        if region.null or self.decimals.size:
            return {self.column: ranks}
        met = np.flatnonzero(self.values.restricted(region)[0][: self.values.filled])
        codes = np.arange(self.key.size)
        ends = _ends(self.values)[[met.min(), met.max() + 1]] if met.size else (0.0, 0.0)
        low, high = (np.interp(codes + end, self.edges, self.below) for end in ends)
        return {self.column: ranks, self.key.column: self.key.region(high > low)}


def _ends(cells: NumberCells) -> Floats:
    """The quantiles at which the pieces meet."""
    return np.r_[0, cells.mass.cumsum()] / cells.mass.sum()


def _positions(key: Key, name: str, cells: NumberCells, frame: pl.DataFrame) -> Floats:
    """NaN for null. Rows with the same value are spread over its quantiles by their own hashes."""
    numbers = to_numbers(frame[name])
    inside = np.nan_to_num(numbers).clip(cells.lows[0], cells.highs[-1])
    pieces = search_sorted(cells.highs[:-1] / 2 + cells.lows[1:] / 2, inside)
    lows, highs = cells.lows[pieces].astype(float), cells.highs[pieces].astype(float)
    spread = (frame.hash_rows(seed=1) % 2**20).to_numpy() / 2**20
    lengths = highs - lows + cells.step
    along = inside.clip(lows, highs) - lows + spread * cells.step
    places = pieces + np.divide(along, lengths, out=spread.copy(), where=lengths > 0)
    quantiles = interpolate(places, np.arange(cells.filled + 1), _ends(cells))
    return np.where(np.isnan(numbers), np.nan, key.codes(frame) + quantiles.clip(0, _ALMOST_ONE))


@dataclass(frozen=True, eq=False)
class _CandidatePlacement:
    by: Category
    bins: Key
    values: NumberCells
    windows: Indices
    """For each member, the number of neighbouring bins that should hold its rows."""
    credit: float

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.by.key.column,)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.bins.column,)

    def misfits(self, coded: Coded) -> int:
        """The rows outside their member's fullest window."""
        shape = self.by.key.size, self.bins.size
        codes = coded(self.by.key.codes) * shape[1] + coded(self.bins.codes)
        table = np.bincount(codes, minlength=shape[0] * shape[1]).reshape(shape)[1:-1, :-1]
        table[:, 0] = 0
        sums = table.cumsum(axis=1)
        ends = np.minimum(np.arange(shape[1] - 1) + self.windows[:, None], shape[1] - 2)
        return int(table.sum() - (np.take_along_axis(sums, ends, 1) - sums).max(axis=1).sum())


def find_placements(search: StructureSearch) -> None:
    attempt_likeliest(
        search, list(_candidates(search)), partial(_attempt, search), "choice of a placement"
    )


def _candidates(search: StructureSearch) -> Iterator[_CandidatePlacement]:
    """Only text and whole numbers of few values are taken for categories."""
    rows, least = search.sample.rows, max(4 * search.noise(1), 50)
    keys = []
    for by in categories_of(search):
        members = by.mass[1:-1]
        is_code = by.key.levels or search.types[by.key.column].kind == "integer"
        fits = by.key.size * _BINS <= most_cells(search)
        if is_code and fits and members[members >= least].sum() >= 0.8 * rows:
            # Cells hold a few categories well, unless these hardly overlap at all.
            shares = members / members.sum()
            is_few = 1 / (shares @ shares) <= _FEW
            widths = np.minimum(shares + 0.07 if is_few else 1.15 * shares + 0.15, 1)
            chance = float(members @ (1 - widths)) / rows
            keys.append((by, widths, _FEW_LIKELY * chance if is_few else _LIKELY * chance**2))
    for name in search.types if keys else ():
        found = members_of(search, name) if is_open(search, name) else None
        if not found or not isinstance(values := found[0], NumberCells):
            continue
        bins = quantile_bins(search, name, _BINS)
        if search.table.domain(name).levels is not None or not bins or bins.key.size < _BINS * 0.7:
            continue
        filled = values.mass.sum()
        for by, widths, credit in keys if bins.mass[1:].max() <= _LARGEST_SPIKE * filled else ():
            if by.key.column != name:
                windows = np.rint(widths * (bins.key.size - 2)).astype(np.intp)
                yield _CandidatePlacement(by, bins.key, values, windows, credit * filled)


def _attempt(search: StructureSearch, candidate: _CandidatePlacement) -> bool:
    key, name, values = candidate.by.key, candidate.bins.column, candidate.values
    purpose = f"range of {name} by {key.column}"
    if misfits_of(search, candidate, candidate.credit / 8, purpose)[0] > 0.8 * candidate.credit:
        return False
    edges, price = np.arange(key.size * _BINS + 1) / _BINS, marginal_price(search) / 2
    finest = max(candidate.by.mass[1:-1].min() / 400, 2.0)
    for done in range(1, _ROUNDS + 1):
        coder = partial(_bin_codes, key, name, values, edges)
        noisy = search.histogram(coder, edges.size, finest, price, purpose)
        counts, sigma = noisy.values[:-1], max(noisy.sigma, 3.0)
        if done < _ROUNDS:
            guesses = _likeliest_windows(counts, sigma) if done == 1 else edges[:0]
            edges = np.union1d(_recut(edges, counts, sigma, values), guesses)
    placement = Placement(
        column=name,
        inputs=(key.column,),
        key=key,
        values=values,
        edges=edges,
        below=_shares_below(edges, counts, sigma),
        decimals=np.empty(0, np.intp),
    )
    return search.accept(_with_decimals(search, placement, candidate.by))


def _bin_codes(
    key: Key, name: str, values: NumberCells, edges: Floats, frame: pl.DataFrame
) -> Indices:
    """Null has the last."""
    return search_sorted(edges, _positions(key, name, values, frame), "right") - 1


def _likeliest_windows(counts: Floats, sigma: float) -> Floats:
    """The ends of the fullest few bins, for categories too small to show in any one of them."""
    table = counts.reshape(-1, _BINS)
    starts = sliding_window_view(table, _WINDOW, axis=1).sum(axis=2).argmax(axis=1)
    codes = np.flatnonzero(table.max(axis=1) < _FULL_BIN * sigma)
    return np.asarray(codes + np.add.outer((0, _WINDOW), starts[codes]) / _BINS).ravel()


def _neighbours(edges: Floats, values: Floats) -> Floats:
    """For each bin, the values of the bins before and after it in its category, or 0."""
    is_inner = edges % 1 > 0
    return np.array([np.r_[0, values[:-1]] * is_inner[:-1], np.r_[values[1:], 0] * is_inner[1:]])


def _recut(edges: Floats, counts: Floats, sigma: float, cells: NumberCells) -> Floats:
    """Full bins are split, and runs of faint ones merged but for those beside a full one.

    The last bin of a stretch is also cut where its rows would end if they were as dense as its
    neighbour's, and a little further out. The next count then shows where they do end.
    """
    codes, is_clear = edges[:-1].astype(np.intp), counts >= _FULL_BIN * sigma
    line = np.repeat(_ends(cells), 2)[1:-1], np.c_[cells.lows, cells.highs + cells.step].ravel()
    line = line[0], np.maximum.accumulate(line[1].astype(float))
    lows, highs = (np.interp(each - codes, *line) for each in (edges[:-1], edges[1:]))
    before, after = _neighbours(edges, is_clear.astype(float)) > 0
    spacing = _neighbours(edges, is_clear * (highs - lows) / np.maximum(counts, 1)).sum(axis=0)
    reach = np.outer(_REACHES, counts * spacing)
    is_end = (before != after) & (counts > sigma) & (reach < 0.9 * (highs - lows))
    ends = codes + np.interp(np.where(before, lows + reach, highs - reach), *line[::-1])
    # Faint bins may hold a tail, which one wide bin would spread over everything beyond it.
    is_kept = is_clear | before | after | (counts > 1.5 * sigma)
    totals = np.bincount(codes, counts * is_clear)[codes]
    parts = np.clip(counts // np.maximum(6 * sigma, totals / _BINS), 1, 8).astype(np.intp)
    parts *= is_kept | np.r_[True, is_kept[:-1]] | (edges[:-1] % 1 == 0)
    bins = np.repeat(np.arange(parts.size), parts)
    shares = (np.arange(bins.size) - (parts.cumsum() - parts)[bins]) / parts[bins]
    return np.unique(np.r_[edges[bins] + shares * np.diff(edges)[bins], ends[is_end], edges[-1]])


def _shares_below(edges: Floats, counts: Floats, sigma: float) -> Floats:
    """A category with no clear bin is like the whole column."""
    codes, is_clear = edges[:-1].astype(np.intp), counts >= _FULL_BIN * sigma
    is_beside = _neighbours(edges, is_clear.astype(float)).sum(axis=0) * (
        np.diff(edges) <= 1 / _BINS
    )
    mass = counts * (counts >= np.choose(is_beside.astype(int), [_FULL_BIN, 2.2, 0]) * sigma)
    mass = np.where(np.bincount(codes, mass)[codes] > 0, mass, np.diff(edges))
    return np.r_[0, (mass / np.bincount(codes, mass)[codes]).cumsum()]


def _with_decimals(search: StructureSearch, placement: Placement, by: Category) -> Placement:
    """Categories of very different sizes may be measured to different numbers of decimals."""
    key, name, cells = placement.key, placement.column, placement.values
    most = search.types[name].decimals or 0
    middles = placement.quantiles(np.arange(1, key.size - 1), np.array(0.5))
    sizes = np.abs(np.interp(middles, _ends(cells)[1:], cells.highs))
    if not 0 < most <= _MOST_DECIMALS or sizes.max() < 3 * sizes.min():
        return placement

    def codes(frame: pl.DataFrame) -> Indices:
        ticks = np.rint(np.nan_to_num(to_numbers(frame[name])).clip(-1e15, 1e15) * 10**most)
        needed = sum(ticks % 10**power != 0 for power in range(1, most + 1))
        return np.asarray(key.codes(frame) * (most + 1) + needed)

    sigma, purpose = by.mass[1:-1].min() / 30, f"decimals of {name} by {key.column}"
    noisy = search.histogram(codes, key.size * (most + 1), sigma, marginal_price(search), purpose)
    is_used = noisy.values.reshape(key.size, -1) > _FULL_BIN * noisy.sigma
    # Where nothing stands out, this is the column's own number.
    return replace(placement, decimals=most - is_used[:, ::-1].argmax(axis=1))
