"""Four attackers who hold the synthetic table, each tried on training and on held-out rows.

`spaces` are those of the table under test, and then of any refits of its generator.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import polars as pl

from synthgate.data.target import Target
from synthgate.data.types import Indices, Mask
from synthgate.disclosure.encoding import Keys
from synthgate.disclosure.neighbours import Codes, nearest_without
from synthgate.disclosure.risk import attack_risk, worst_risk
from synthgate.disclosure.rows import MetricSpace, RealNeighbours, RowSplit, is_among, units_sharing
from synthgate.uncertainty.estimate import Estimate

# Round numbers, not derived. benchmarks/disclosure.py measures how often fresh rows pass with
# them, and how often leaks fail.
_DESCRIPTIONS = 4
_CELLS = 64
"""A description places a number in one of this many parts of its column's range."""
_SPECIFIC = 0.95
"""A description grows until it tells apart this share of the rows that all columns would."""
_ROWS_TO_TELL_APART = 200_000
_GOOD_GUESS = 0.025
"""A guess at a number succeeds within this share of its column's range."""
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def membership_inference(
    spaces: Sequence[MetricSpace], sides: RowSplit, targets: Indices, neighbours: RealNeighbours
) -> Estimate:
    """Takes a row for a training row if the synthetic table comes closer to it than real rows do.

    The risk is 2·AUC − 1, and AUC − ½ is the difference of the two sides' mean ranks.
    """
    distances = np.stack([space.nearest_synthetic(targets)[1] for space in spaces])
    ranks = pl.Series(neighbours.closeness(distances, neighbours.first).ravel()).rank().to_numpy()
    scores = (ranks.reshape(distances.shape) - 0.5) / len(ranks)
    return attack_risk(scores, targets, sides, scale=2)


def singling_out(
    spaces: Sequence[MetricSpace], sides: RowSplit, rng: np.random.Generator
) -> Estimate:
    """Describes synthetic rows by some of their values, hoping to fit exactly one real unit.

    Descriptions are tried on both sides together, so that their sizes need no correction.
    """
    real_rows = len(sides.units)
    cells = _cells(spaces[0], spaces[0].real)
    judged = cells[:, :: real_rows // _ROWS_TO_TELL_APART + 1]
    enough = _SPECIFIC * _count_distinct(_descriptions(judged))
    scores = np.zeros((len(spaces), real_rows))
    for _ in range(_DESCRIPTIONS):
        columns = _enough_columns(judged, enough, rng)
        real = _descriptions(cells[columns])
        is_alone = units_sharing(real, sides.units) == 1
        for score, space in zip(scores, spaces, strict=True):
            part = space.on(columns)
            score += is_among(real, _descriptions(_cells(part, part.synthetic))) & is_alone
    return attack_risk(scores / _DESCRIPTIONS, np.arange(real_rows), sides)


def linkability(spaces: Sequence[MetricSpace], sides: RowSplit, targets: Indices) -> Estimate:
    """Holds a row's columns in two separate halves, and joins them through the synthetic table.

    It succeeds if the synthetic row nearest to one half is also as near as any to the other.
    """
    order = by_number_of_values(spaces[0].real)
    return attack_risk([is_linked(space, targets, order) for space in spaces], targets, sides)


def attribute_inference(
    spaces: Sequence[MetricSpace], sides: RowSplit, targets: Indices, secrets: Indices
) -> Estimate:
    """Knows all of a row but one secret, and reads that from the nearest synthetic row."""
    guessed = np.stack([_is_guessed(space, targets, secrets) for space in spaces], axis=1)
    return worst_risk(
        {
            Target((spaces[0].names[secret],)): attack_risk(
                scores, targets, sides, rivals=len(secrets)
            )
            for secret, scores in zip(secrets, guessed, strict=True)
        }
    )


def by_number_of_values(codes: Codes) -> Indices:
    """Columns that are dealt in this order give two halves that can each tell rows apart."""
    return np.argsort([-np.count_nonzero(np.bincount(c - c.min())) for c in codes])


def is_linked(space: MetricSpace, targets: Indices, order: Indices) -> Mask:
    halves = space.on(order[::2]), space.on(order[1::2])
    found = [half.nearest_synthetic(targets) for half in halves]
    linked = np.zeros(len(targets), dtype=bool)
    for half, (_, least), (through, _) in zip(halves, found, reversed(found), strict=True):
        linked |= half.gaps(half.real[:, targets], half.synthetic[:, through]).sum(0) == least
    return linked


def _is_guessed(space: MetricSpace, targets: Indices, secrets: Indices) -> Mask:
    """Shaped (secrets, targets)."""
    known = space.real.take(targets, axis=1)
    nearest = nearest_without(known, space.synthetic, *space.metric, secrets)
    errors = []
    for secret, rows in zip(secrets, nearest, strict=True):
        column = space.on(secret[None])
        errors.append(column.gaps(known[[secret]], column.synthetic[:, rows])[0])
    return np.stack(errors) <= _GOOD_GUESS * 2 * space.mismatch


def _cells(space: MetricSpace, codes: Codes) -> Codes:
    """Rounding puts a range's ends, where spikes often are, in the middle of a cell."""
    widths = np.where(space.is_ordered, max(2 * space.mismatch // _CELLS, 1), 1).astype(np.int16)
    return (codes + widths[:, None] // 2) // widths[:, None]


def _enough_columns(cells: Codes, enough: float, rng: np.random.Generator) -> Indices:
    """Random columns, as few as give `enough` distinct descriptions."""
    order = rng.permutation(len(cells))
    keys = np.zeros(cells.shape[1], dtype=np.uint64)
    for count, column in enumerate(order, 1):
        keys = _extend(keys, cells[column])
        if _count_distinct(keys) >= enough:
            return order[:count]
    return order


def _descriptions(cells: Codes) -> Keys:
    return reduce(_extend, cells, np.zeros(cells.shape[1], dtype=np.uint64))


def _extend(keys: Keys, cells: Codes) -> Keys:
    return keys * _HASH_MULTIPLIER + cells.astype(np.uint16)


def _count_distinct(keys: Keys) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(keys))))
