"""Combinations of cells that no real row has, though chance would fill them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes, NumberCells
from synthgate.codec.contingency import count
from synthgate.codec.stored import Array
from synthgate.codec.table import Codec
from synthgate.data.types import Floats, Mask
from synthgate.discovery.cells.exact.sample import OpenSample, units_in_groups
from synthgate.discovery.structure.exclusions.blocks import Block, blocks_among, cut_at, named_sets
from synthgate.discovery.structure.exclusions.broken_cells import broken_cells
from synthgate.discovery.structure.relation import Finding
from synthgate.expressions.syntax import Node
from synthgate.limits import FEWEST_UNITS
from synthgate.spec.sections import StructureSpec

# Round numbers, not tuned.
_SURPRISING_UNITS = 8
"""An absence is believed if independence would have put this many units there: odds of e⁻⁸."""
_FAINT = 0.25
"""Under noise, a cell seems empty if it has less than this share of what chance would give."""
_EDGE = 3
"""An end is sharp if so many cells or pieces beside it hold enough units."""
_MAX_PARENTS = 8
_LEAST_SHARE = 0.002
"""An exclusion is not worth its time if independence would break it in fewer rows than this."""
_LISTED_SHARE, _LISTED_UNITS = 0.01, 40
"""Nor worth listing if it would do so in fewer than these."""


@dataclass(frozen=True, eq=False)
class Exclusion:
    """Cells of a part that never go with certain cells of an earlier one."""

    part: int
    parent: int
    table: Array[Mask]
    """By the part's cell and the parent's."""


def by_chance(counts: Floats) -> Floats:
    """The table that two independent variables with the same margins would give."""
    return np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum())


def empty_cells(counts: Floats, sigma: float, ordered: tuple[int, int] = (0, 0)) -> Mask:
    """The cells of a pair's table that seem to be empty, and not by chance.

    With noise they are only candidates, which another count must confirm. Without, `counts` are of
    units, and `ordered` says how many of each variable's cells lie along a number line.
    """
    expected = by_chance(counts)
    if sigma:
        return (counts <= sigma) & (counts < _FAINT * expected)
    return _absent(counts, expected, ordered[1]) | _absent(counts.T, expected.T, ordered[0]).T


def _absent(counts: Floats, expected: Floats, ordered: int) -> Mask:
    """The empty cells of each row that has no rare cell, and those beyond a row's sharp ends.

    Where nothing is seen rarely, next to nothing is still unseen (Good 1953). It also means that
    no exclusion, nor a gap in one, singles out a few units.
    """

    def surprising(marks: Mask, expected: Floats) -> Mask:
        return np.asarray(marks & ((expected * marks).sum(axis=1) >= _SURPRISING_UNITS)[:, None])

    absent = surprising(_settled(counts), expected)
    for inward in (slice(ordered), slice(ordered - 1, None, -1)) if ordered else ():
        so_far = counts[:, inward].cumsum(axis=1)
        beyond = so_far == 0
        edge = np.minimum(beyond.sum(axis=1) + _EDGE, ordered) - 1
        is_sharp = so_far[np.arange(len(counts)), edge] >= FEWEST_UNITS
        absent[:, inward] |= surprising(beyond & is_sharp[:, None], expected[:, inward])
    return absent


def _settled(counts: Floats) -> Mask:
    empty = counts == 0
    return np.asarray(empty & (empty | (counts >= FEWEST_UNITS)).all(axis=1)[:, None])


def find_exclusions(
    codec: Codec, sample: OpenSample, settings: StructureSpec
) -> tuple[Codec, list[Exclusion], list[Finding]]:
    """Among all pairs, in cells that are cut where a condition ends. Each part lists one pair."""
    if not settings.find:
        return codec, [], []
    pairs = list(_pairs(codec, sample, settings))
    finer = _cut_at_conditions(codec, [b for each in pairs for b in each.blocks], sample)
    if finer.sizes != codec.sizes:
        codec, pairs = finer, list(_pairs(finer, sample, settings))
    exclusions: list[Exclusion] = []
    findings = []
    for each in pairs:
        if not exclusions or exclusions[-1].part != each.part:
            least = max(_LISTED_UNITS, _LISTED_SHARE * each.expected.sum())
            findings += [found for m, found in each.sets if each.expected[m].sum() >= least]
        exclusions.append(Exclusion(each.part, each.parent, np.any([m for m, _ in each.sets], 0)))
    return codec, exclusions, findings


class _Pair(NamedTuple):
    part: int
    parent: int
    expected: Floats
    blocks: list[Block]
    sets: list[tuple[Mask, Finding]]


def _pairs(codec: Codec, sample: OpenSample, settings: StructureSpec) -> Iterator[_Pair]:
    """For each part, the earlier ones with which it leaves most empty, the strongest first."""
    codes, sizes, parts = codec.encode(sample.frame), codec.sizes, list(codec.cells)
    ordered = [cells.filled * isinstance(cells, NumberCells) for cells in codec.cells.values()]
    for part, size in enumerate(sizes):
        candidates = []
        for parent in range(part):
            flat = codes[part] * sizes[parent] + codes[parent]
            lines = ordered[part], ordered[parent]
            # Rows are quicker to count than units, and rule out nearly every pair.
            rows = np.bincount(flat, minlength=size * sizes[parent]).reshape(size, -1)
            if not (_may_surprise(rows) and empty_cells(rows.astype(float), 0, lines).any()):
                continue
            counts = units_in_groups(flat, sample.units, rows.size).astype(float).reshape(size, -1)
            empty, expected = empty_cells(counts, 0, lines), by_chance(counts)
            if (share := expected[empty].sum() / counts.sum()) > _LEAST_SHARE:
                candidates.append((-share, parent, empty, counts))
        for _, parent, empty, counts in sorted(candidates, key=lambda c: c[:2])[:_MAX_PARENTS]:
            pair, expected = (parts[part], parts[parent]), by_chance(counts)
            # A block may also cross lines too short for their empty cells to surprise, but no more.
            barred = np.where(_settled(counts) | _settled(counts.T).T, 0.0, 1e12)
            blocks = list(blocks_among(empty, barred, expected, pair, codec))
            if sets := named_sets(empty, blocks, pair, codec, settings):
                yield _Pair(part, parent, expected, blocks, sets)


def _may_surprise(counts: NDArray[np.intp]) -> bool:
    """A quick test that `empty_cells` cannot do without: some line's empty cells surprise."""
    down, across, empty = counts.sum(axis=1), counts.sum(axis=0), counts == 0
    most = max((empty @ across * down).max(), (down @ empty * across).max())
    return bool(most >= _SURPRISING_UNITS * down.sum())


def _cut_at_conditions(codec: Codec, blocks: Sequence[Block], sample: OpenSample) -> Codec:
    """The codec with a cell starting at each piece where the rows beside a block begin."""
    finer = dict(codec.cells)
    one_each = sample.frame[np.unique(sample.units, return_index=True)[1]]
    for block in blocks:
        for axis, side in enumerate(block.sides):
            if side.is_cut:
                part, way = block.parts[axis], 1 if side.kind == "below" else -1
                edge = np.flatnonzero(block.rows_by_piece(axis, codec, sample.frame))[::way][:_EDGE]
                # An edge that only a few units mark would single them out.
                if block.rows_by_piece(axis, codec, one_each)[edge].sum() >= FEWEST_UNITS:
                    finer[part] = cut_at(finer[part], edge[0] + (side.kind == "from"))
    return replace(codec, cells=finer)


def exclusions_of_checks(
    checks: Sequence[Node], codec: Codec, codes: Codes, rng: np.random.Generator
) -> list[Exclusion]:
    """The cells that break checks on two columns, unless a model must learn from rows in them."""
    sizes = codec.sizes
    shares = [count(codes, (v,), sizes) / codes.shape[1] for v in range(len(sizes))]
    return [
        Exclusion(part, parent, np.ascontiguousarray(marks.T))
        for (parent, part), marks in broken_cells(checks, codec, shares, 2, rng).items()
        if not marks[codes[parent], codes[part]].any()
    ]
