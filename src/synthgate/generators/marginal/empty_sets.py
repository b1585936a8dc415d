"""The last measurement: how many rows lie in sets of cells that the marginals left nearly empty.

Each cell of a marginal has its own noise, so a large empty set keeps much false mass. One count of
the whole set has the noise of one cell.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, compress

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Codes
from synthgate.codec.contingency import Scope
from synthgate.codec.parts import ColumnPart
from synthgate.codec.table import Codec
from synthgate.data.types import Floats, Mask
from synthgate.discovery.cells.noisy.sample import SampleRows, SealedSample
from synthgate.discovery.significance import CREDIBLE
from synthgate.discovery.structure.exclusions.blocks import Block, Side, blocks_among, named_sets
from synthgate.discovery.structure.exclusions.empty_cells import by_chance, empty_cells
from synthgate.discovery.structure.relation import Finding
from synthgate.generators.marginal.marginals import MarginalFit
from synthgate.spec.sections import StructureSpec

# Round numbers, not tuned.
_FIRM = 25.0
"""A set is excluded only if chance would put this many σ of rows there."""
_CLEARLY_EMPTY = 0.1
"""A cell is clearly empty below this share of what chance gives, if that is σ or more."""
_PROBES = 20_000
_MAX_SETS = 64
_MAX_CUTS = 3
_CUT_SHARE = 0.2
"""Of the ρ that is left, for placing one cut."""
_CUT_COST = 3
"""A cut moves on while the values beyond it have under a third of the rows that chance gives."""
_WHOLE = 256
"""The whole number that stands for one row."""


@dataclass(frozen=True)
class EmptySet:
    pair: Scope
    marks: Mask
    finding: Finding
    rows: float
    """In the model."""
    expected: float
    """If the two variables were independent."""


@dataclass
class EmptySets:
    sample: SealedSample
    codec: Codec
    fit: MarginalFit
    sigma: float
    """Of a typical marginal."""
    settings: StructureSpec
    rng: np.random.Generator

    def settle(self) -> list[Finding]:
        """Spend the rest of the budget on the sets, if there are any, and fit their counts."""
        blocks = {pair: list(self._blocks(pair)) for pair in self._pairs()}
        self._place_cuts(blocks)
        sets = [each for pair, own in blocks.items() for each in self._sets(pair, own)]
        sets = [each for each in sets if each.rows > self._noise or self._is_firm(each.expected)]
        sets = sorted(sets, key=lambda each: -each.rows - each.expected / 20)[:_MAX_SETS]
        if not sets:
            return []
        is_firm = [self._is_firm(each.expected) for each in sets]
        noisy = self.sample.curator.measure(
            self.sample.sealed,
            partial(_rows_in, self.codec, sets),
            sensitivity=_WHOLE,
            rho=self.sample.curator.rho_left,
            purpose="rows in combinations that seem not to occur",
        )
        sigma, empty = noisy.sigma / _WHOLE, []
        # The model's own rows show how much of a row each set loses to the sets that overlap it.
        inside, weights = _weighed(sets, dict(enumerate(self.fit.field.draw(_PROBES, self.rng))))
        each_row = [(weights[marked].sum() + _WHOLE) / (marked.sum() + 1) for marked in inside]
        for each, count, firm in zip(sets, noisy.values / each_row, is_firm, strict=True):
            is_evident = count > CREDIBLE * sigma
            if firm and not is_evident:
                empty.append(each)
            else:
                rows = count if is_evident else min(each.rows, max(count, sigma / 2))
                self.fit.hold(each.pair, each.marks, rows)
        kept = self.fit.exclude([(each.pair, each.marks) for each in empty])
        return list(dict.fromkeys(each.finding for each in compress(empty, kept)))

    @property
    def _noise(self) -> float:
        return self.sample.curator.sigma(1, self.sample.curator.rho_left)

    def _is_firm(self, expected: float) -> bool:
        return expected >= _FIRM * self._noise

    def _pairs(self) -> list[Scope]:
        return sorted({pair for scope in self.fit.measurements for pair in combinations(scope, 2)})

    def _tables(self, pair: Scope) -> tuple[Mask, Floats, Floats]:
        """The cells that seem empty, the model's rows, and those that chance gives."""
        counts = self.fit.field.marginal(pair) * self.fit.rows
        # What a check has excluded is no finding.
        is_open = counts > 0
        return empty_cells(counts, self.sigma) & is_open, counts, by_chance(counts) * is_open

    def _parts(self, pair: Scope) -> tuple[ColumnPart, ColumnPart]:
        parts = list(self.codec.cells)
        return parts[pair[0]], parts[pair[1]]

    def _blocks(self, pair: Scope) -> Iterator[Block]:
        empty, counts, expected = self._tables(pair)
        parts = self._parts(pair)
        is_off = self.settings.turns_off(part.column for part in parts)
        if self._is_firm(2 * expected[empty].sum()) and not is_off:
            yield from blocks_among(empty, counts, expected, parts, self.codec)

    def _sets(self, pair: Scope, blocks: Sequence[Block]) -> Iterator[EmptySet]:
        """The blocks, and the other cells that seem empty."""
        empty, counts, expected = self._tables(pair)
        named = named_sets(empty, blocks, self._parts(pair), self.codec, self.settings)
        # Scattered cells are counted in two sets, since the real rows are mostly in the doubtful.
        is_clear = (expected > self.sigma) & (counts < _CLEARLY_EMPTY * expected)
        for marks, finding in named:
            for own in [marks] if finding.is_check else [marks & is_clear, marks & ~is_clear]:
                yield EmptySet(pair, own, finding, counts[own].sum(), expected[own].sum())

    def _place_cuts(self, blocks: dict[Scope, list[Block]]) -> None:
        """Move the cuts of the largest blocks from a cell's edge to the best piece's."""
        cuts = [
            (self._tables(pair)[2][block.marks(self.codec)].sum(), pair, index, axis)
            for pair, own in blocks.items()
            for index, block in enumerate(own)
            for axis, side in enumerate(block.sides)
            if side.is_cut
        ]
        for expected, pair, index, axis in sorted(cuts, reverse=True)[:_MAX_CUTS]:
            if not self._is_firm(expected):
                break
            block = blocks[pair][index]
            sides = list(block.sides)
            sides[axis] = self._best_cut(block, axis, self.fit.shares[pair[1 - axis]])
            if self.fit.split(pair[axis], sides[axis].member):
                blocks[pair][index] = replace(block, sides=(sides[0], sides[1]))
                self.codec = self.fit.codec_like(self.codec)

    def _best_cut(self, block: Block, axis: int, other_shares: Floats) -> Side:
        """A cut scores a public sum less the rows in its block, so a row lowers it by 0 or 1."""
        side, part, other = block.sides[axis], block.parts[axis], block.parts[1 - axis]
        cells = self.codec.cells[part]
        share = other_shares[block.sides[1 - axis].marks(self.codec.cells[other])].sum()
        cell, sign = cells.cell[side.member], 1 if side.kind == "below" else -1
        first, last = cells.starts[np.clip([cell - 2, cell + 2], 0, cells.filled)]
        members = np.arange(max(first, 1), min(last + 1, cells.cell.size))

        def scores(rows: SampleRows) -> Floats:
            real = block.rows_by_piece(axis, self.codec, rows.frame)
            # Rounded apart from the rows, so that a row moves a score by exactly 1.
            sums = np.rint(cells.mass.cumsum() * share / _CUT_COST) - real.cumsum()
            return np.asarray(sign * sums[members - 1] + (sign < 0) * sums[-1])

        index = self.sample.curator.select(
            self.sample.sealed,
            scores,
            sensitivity=1,
            rho=_CUT_SHARE * self.sample.curator.rho_left,
            purpose=f"the value of {part.column} at which {other.column} changes",
            monotonic=True,
        )
        return Side(side.kind, int(members[index]))


def _rows_in(codec: Codec, sets: Sequence[EmptySet], rows: SampleRows) -> NDArray[np.int64]:
    """Each set's rows, times _WHOLE. A row in m sets counts 1/√m in each, so its L2 norm is 1.

    Few real rows are in any, so all the sets are counted for the price of one.
    """
    parts = list(codec.cells.items())
    used = {variable for each in sets for variable in each.pair}
    codes = {v: parts[v][1].encode(parts[v][0].values(rows.frame)) for v in used}
    inside, weights = _weighed(sets, codes)
    return np.array([weights[marked].sum() for marked in inside], np.int64)


def _weighed(
    sets: Sequence[EmptySet], codes: Mapping[int, Codes]
) -> tuple[Mask, NDArray[np.int64]]:
    """For each set, the rows in it; and what each row counts for."""
    inside = np.array([each.marks[codes[each.pair[0]], codes[each.pair[1]]] for each in sets])
    weights = np.array([math.isqrt(_WHOLE**2 // max(m, 1)) for m in range(len(sets) + 1)])
    return inside, weights[inside.sum(axis=0)]
