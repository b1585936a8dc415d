"""What a report draws besides its verdict: each column's cells, and a map of pairs."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from synthgate.data.binning import Binning, Bins, Codes, Levels, binning_of
from synthgate.data.dataset import units_of
from synthgate.data.target import Target
from synthgate.data.types import NUMBERS, ColumnType, Floats, is_ordered, to_numbers, type_of
from synthgate.metrics.gated.pair_tv import PairTV
from synthgate.metrics.reference import Reference
from synthgate.metrics.request import Request
from synthgate.privacy.weights import split_weights
from synthgate.spec import Spec
from synthgate.uncertainty.estimate import Estimate

# As many as a page can show.
_BINS, _LEVELS, _MAPPED_COLUMNS = 10, 11, 24
_PAIR_ROWS = 50_000


@dataclass(frozen=True)
class Cell:
    label: str
    synthetic: float
    real: float | None = None
    """Absent in a private release, and where too few real units share the cell."""


@dataclass(frozen=True)
class PairMap:
    meaning: str
    columns: tuple[str, ...]
    """Those in the highest-scoring pairs, if there are too many to draw."""
    values: tuple[tuple[float, ...], ...]
    """Row i holds column i against each column before it."""


@dataclass(frozen=True)
class Panels:
    distributions: dict[str, tuple[Cell, ...]]
    pairs: PairMap | None = None
    shuffled_pair_tv: float | None = None
    """The worst pair's score if the synthetic columns were shuffled: a scale for its tolerance."""


def synthetic_panels(synthetic: pl.DataFrame, weights: str | None = None) -> Panels:
    """Panels that read no real row. `weights` names the column of survey weights."""
    synthetic, ours = split_weights(synthetic, weights)
    cells = {each.name: _own_cells(each, ours) for each in synthetic}
    dependence = _dependence(synthetic, ours)
    meaning = "How strongly each pair is tied in the synthetic rows (TV from independence)"
    return Panels(cells, _pair_map(dependence, meaning), max(dependence.values(), default=None))


def compared_panels(
    real: pl.DataFrame,
    synthetic: pl.DataFrame,
    tv: Estimate | None,
    *,
    least_units: int,
    weights: str | None = None,
) -> Panels:
    """Real beside synthetic, showing only what at least `least_units` real units share."""
    (real, theirs), (synthetic, ours) = (split_weights(each, weights) for each in (real, synthetic))
    units = units_of(real)
    cells = {}
    for values in synthetic:
        known = real[values.name]
        binning = _shared_binning(known, values, units, least_units)
        codes = binning.codes(known)
        shares = _shares(codes, theirs, binning.size)
        shown = [
            share if _enough(units[codes == cell], least_units) else None
            for cell, share in enumerate(shares.tolist())
        ]
        labels = _labels(binning, values, (known, units, least_units))
        cells[values.name] = _cells(values, ours, binning, labels, shown)
    pairs = tv.parts.get("pairs", {}).values() if tv else ()
    errors = {p.target.columns: p.raw for p in pairs if p.target and p.problem is None}
    meaning = "How far each pair is from the real rows (TV, before allowing for sampling)"
    shuffled = max(_dependence(synthetic, ours).values(), default=None)
    return Panels(cells, _pair_map(errors, meaning), shuffled)


def _shared_binning(
    real: pl.Series, synthetic: pl.Series, units: np.ndarray, least: int
) -> Binning:
    # A real quantile may be one person's value.
    binning = binning_of(synthetic if least and is_ordered(real) else real, _BINS, _LEVELS)
    if isinstance(binning, Levels):
        codes = binning.codes(real)
        numbered = enumerate(binning.levels, start=1)
        return Levels(
            tuple(level for cell, level in numbered if _enough(units[codes == cell], least))
        )
    numbers = to_numbers(real)
    sides = ((cut, units[numbers <= cut], units[numbers >= cut]) for cut in binning.cuts)
    return Bins(
        tuple(cut for cut, low, high in sides if _enough(low, least) and _enough(high, least))
    )


def _enough(units: np.ndarray, least: int) -> bool:
    return len(units) >= least and (least <= 1 or pl.Series(units).n_unique() >= least)


def _labels(
    binning: Binning, synthetic: pl.Series, real: tuple[pl.Series, np.ndarray, int] | None = None
) -> list[str]:
    """Named by what the cells hold: whole numbers, say, or one value each.

    `real` are the real values, their units, and the fewest units that may change a label.
    """
    column = type_of(synthetic.dtype)
    if isinstance(binning, Levels) or not binning.cuts:
        return binning.labels(column)
    sides = [(synthetic, np.arange(len(synthetic)), 1), *([real] if real else [])]
    cuts, mixed, is_whole = np.array([np.nan, *binning.cuts, np.nan]), set(), True
    for values, units, least in sides:
        numbers, codes = to_numbers(values), binning.codes(values)
        others = numbers != cuts[codes]
        for cell in range(binning.size):
            if _enough(units[others & (codes == cell)], max(least, 1)):
                mixed.add(cell)
        is_whole &= not _enough(units[numbers > np.floor(numbers)], max(least, 1))
    if is_whole and column.kind in NUMBERS:
        column = ColumnType("integer", "Int64")
    held = set(binning.codes(synthetic).tolist())
    if real and not real[2]:
        held |= set(binning.codes(real[0]).tolist())
    return binning.labels(column, {cell - 1 for cell in held - mixed})


def _shares(codes: Codes, weights: Floats | None, size: int) -> Floats:
    counts = np.bincount(codes, weights, size)
    return counts / (counts.sum() or 1)


def _own_cells(synthetic: pl.Series, weights: Floats | None) -> tuple[Cell, ...]:
    binning = binning_of(synthetic, _BINS, _LEVELS, weights)
    return _cells(synthetic, weights, binning, _labels(binning, synthetic))


def _cells(
    synthetic: pl.Series,
    weights: Floats | None,
    binning: Binning,
    labels: list[str],
    real: list[float | None] | None = None,
) -> tuple[Cell, ...]:
    shares = _shares(binning.codes(synthetic), weights, binning.size)
    rows = zip(labels, shares.tolist(), real or [None] * binning.size, strict=True)
    cells = [
        Cell(label, round(share, 4), known and round(known, 2))
        for label, share, known in rows
        if share or known
    ]
    return tuple(cells)


def _dependence(synthetic: pl.DataFrame, weights: Floats | None) -> dict[tuple[str, ...], float]:
    request = Request(Spec(), 0)
    rows, weighed = Reference(synthetic, request, weights=(None, weights)).every(_PAIR_ROWS)
    scores: dict[tuple[str, ...], float] = {}
    blocks = PairTV.all_of(Reference(rows, request, weights=(None, weighed.weights)))
    codes = blocks[0].encode(rows) if blocks and blocks[0].encode else rows
    for pairs in blocks:
        shares = pairs.sums(codes, weighed).sums[:, 0] / weighed.mass.total
        columns = (target.columns for target in pairs.targets)
        scores |= dict(zip(columns, pairs.dependence(shares).tolist(), strict=True))
    return {pair: scores[Target(pair).columns] for pair in combinations(synthetic.columns, 2)}


def _pair_map(scores: Mapping[tuple[str, ...], float], meaning: str) -> PairMap | None:
    if not scores:
        return None
    by_score = sorted(scores, key=lambda pair: -scores[pair])
    chosen = list(dict.fromkeys(name for pair in by_score for name in pair))[:_MAPPED_COLUMNS]
    columns = [name for name in dict.fromkeys(n for pair in scores for n in pair) if name in chosen]
    values = tuple(
        tuple(round(scores.get((a, b), scores.get((b, a), 0.0)), 3) for a in columns[:place])
        for place, b in enumerate(columns)
    )
    return PairMap(meaning, tuple(columns), values)
