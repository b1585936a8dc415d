"""The share of the real support that the synthetic data reaches (S402-5).

The synthetic rows are taken as given, so the doubt is only in how much of the real population
lies where they do not.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from synthgate.data.binning import Levels, binning_of
from synthgate.data.types import Floats
from synthgate.limits import MAX_DECLARED_LEVELS
from synthgate.metrics.batches import BatchedRows, BatchSums, Mass
from synthgate.metrics.bracket import Bracket, Family, brackets_of_scores, worst_estimate
from synthgate.metrics.pairs import GROUPS, SIZE, coarse_binnings, pair_name, pair_tallies
from synthgate.metrics.precision import SHARE, not_applicable
from synthgate.metrics.sides import Tables
from synthgate.uncertainty.estimate import Estimate

NEIGHBOURS = 5
NEIGHBOUR_ROWS = 5_000
_MOST_NAMED = 50
_ROWS_PER_STEP = 256
_MISSED = Family(SHARE, score_range=1.0)


def by_levels(tables: Tables) -> Estimate:
    """Per column: every level of text, and every bin of numbers, dates or times."""
    binnings = {
        name: binning_of(tables.real.frame[name], levels=MAX_DECLARED_LEVELS)
        if isinstance(usual, Levels)
        else usual
        for name, usual in tables.fenced_binnings.items()
    }
    missed, columns = {}, {}
    for name, (real, syn) in tables.cell_tallies(binnings).items():
        absent = syn.sums.sum(axis=1) == 0
        # The last cell of text holds the pooled level, which stands for no level in particular.
        absent[:, -1] |= isinstance(binnings[name], Levels)
        (missed[name],) = _missed_mass(real, absent)
        labels = binnings[name].labels(tables.types[name])
        details = _named(real.sums[0].sum(axis=0), absent[0], labels.__getitem__)
        columns[name] = _complement(missed[name].estimate(details=details))
    return _least(missed, {"columns": columns}, {"support": "levels and bins, by mass"})


def by_grid(tables: Tables) -> Estimate:
    """Per pair of columns: every cell of a coarse grid."""
    if len(tables.types) < 2:
        return not_applicable("a grid needs two columns")
    binnings = coarse_binnings(tables)
    labels = {name: binning.labels(tables.types[name]) for name, binning in binnings.items()}
    missed, parts = {}, {}
    for pairs, real, syn in pair_tallies(tables, binnings, pooled_apart=True):
        absent, masses = syn.sums.sum(axis=1) == 0, real.sums.sum(axis=1)
        for item, bracket in enumerate(_missed_mass(real, absent)):
            name, (one, other) = pair_name(pairs[item]), (labels[n] for n in pairs[item])

            def label(cell: int, one: list[str] = one, other: list[str] = other) -> str:
                return pair_name((one[cell // SIZE], other[cell % SIZE]))

            details = _named(masses[item], absent[item], label) | {"columns": list(pairs[item])}
            missed[name], parts[name] = bracket, _complement(bracket.estimate(details=details))
    return _least(missed, {"pairs": parts}, {"support": f"{GROUPS} groups a column, by mass"})


def by_neighbours(
    real: BatchedRows, syn: BatchedRows, name_row: Callable[[int], object], rng: np.random.Generator
) -> Estimate:
    """The share of real rows that have a synthetic row as near as their fifth real neighbour.

    With equal numbers of rows, equal distributions score about 0.97 (Naeem and others 2020).
    """
    places = real.holding(np.arange(len(real), dtype=np.float64)).take(real.shares > 0)
    syn = syn.take(syn.shares > 0)
    rows = min(len(places), len(syn), NEIGHBOUR_ROWS)
    chosen = places.at_most(rows, rng).values.astype(np.intp)
    real, syn = real.take(chosen), syn.at_most(rows, rng)
    if rows - np.bincount(real.batch).max() < NEIGHBOURS:
        return Estimate.invalid(f"each real row needs {NEIGHBOURS} independent neighbours")
    absent = _is_unreached(real, syn)
    details = {
        "support": f"balls out to {NEIGHBOURS} real neighbours, Euclidean, by mass",
        "rows_used": [rows, rows],
    } | _named(real.shares, absent, lambda row: name_row(int(chosen[row])))
    (bracket,) = _brackets(real.totals(absent.astype(np.float64))[None], real.mass)
    return _complement(bracket.estimate(details=details))


def _is_unreached(real: BatchedRows, syn: BatchedRows) -> Any:
    centre = np.median(real.values, axis=0)
    x, y = real.values - centre, syn.values - centre
    x_norms, y_norms = np.einsum("ij,ij->i", x, x), np.einsum("ij,ij->i", y, y)
    unreached = np.empty(len(x), dtype=bool)
    for start in range(0, len(x), _ROWS_PER_STEP):
        # Squared distances, less the step's own norms, which cancel in the comparison.
        step = slice(start, start + _ROWS_PER_STEP)
        to_real = x_norms - 2 * x[step] @ x.T
        to_real[real.batch[step, None] == real.batch] = np.inf
        radii = np.partition(to_real, NEIGHBOURS - 1, axis=1)[:, NEIGHBOURS - 1]
        nearest = (y_norms - 2 * x[step] @ y.T).min(axis=1)
        unreached[step] = nearest > radii + 1e-12 * x_norms[step]
    return unreached


def _missed_mass(real: BatchSums, absent: Any) -> list[Bracket]:
    return _brackets(np.einsum("ibc,ic->ib", real.sums, absent), real.mass)


def _brackets(missed: Floats, mass: Mass) -> list[Bracket]:
    """From the missed weight [item, batch]. Nothing is fitted, so the three witnesses are one."""
    scores = np.repeat(missed[:, None], 3, axis=1)
    return brackets_of_scores(scores, np.zeros_like(scores), mass, mass, _MISSED)


def _named(masses: Floats, absent: Any, label: Callable[[int], object]) -> dict[str, Any]:
    missed = np.flatnonzero(absent & (masses > 0))
    heaviest = missed[np.argsort(-masses[missed], kind="stable")[:_MOST_NAMED]]
    return {
        "by_count": 1 - len(missed) / np.count_nonzero(masses),
        "missed": [label(cell) for cell in heaviest.tolist()],
        "missed_count": len(missed),
    }


def _least(
    missed: dict[str, Bracket], parts: dict[str, dict[str, Estimate]], details: dict[str, Any]
) -> Estimate:
    (items,) = parts.values()
    named = {name: item.details["missed"] for name, item in items.items() if item.details["missed"]}
    by_count = min(item.details["by_count"] for item in items.values())
    details = details | {"by_count": by_count, "missed": named}
    return _complement(worst_estimate(missed, details=details, parts=parts))


def _complement(missed: Estimate) -> Estimate:
    low, high = missed.interval
    return replace(missed, value=1 - missed.value, raw=1 - missed.raw, interval=(1 - high, 1 - low))
