"""Empty parts of a pair's table that a rule can state: no row is in both of two sets of cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import Cells, NumberCells
from synthgate.codec.parts import ColumnPart
from synthgate.codec.table import Codec
from synthgate.data.types import Floats, Mask
from synthgate.discovery.structure.listing import never_together
from synthgate.discovery.structure.relation import Finding
from synthgate.expressions.syntax import name_text, value_text
from synthgate.spec.sections import StructureSpec

Kind = Literal["null", "filled", "below", "from", "only", "except"]

# Round numbers, not tuned.
_ROW_COST = 20
"""A row that a block takes in outweighs so many that chance would put in its empty cells."""
_PLAIN = 1.1
"""How much a side that tests only for null is preferred."""
_LEAST_COVER = 0.2
"""Of the rows that chance would put in all of a pair's empty cells."""
_MAX_SINGLES = 64
_MAX_NAMED = 8

_NULL_TESTS = ("null", "filled")
_OPPOSITES: dict[Kind, Kind] = {"null": "filled", "below": "from", "only": "except"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


@dataclass(frozen=True)
class Side:
    """A set of one variable's cells. Only that of kind `null` holds null."""

    kind: Kind
    member: int = 0
    """The first level or piece of the cell that it is below, from, only or except."""

    @property
    def is_cut(self) -> bool:
        return self.kind in ("below", "from")

    def marks(self, cells: Cells) -> Mask:
        places = np.arange(cells.size)
        if self.kind in _NULL_TESTS:
            return np.asarray((places < cells.filled) == (self.kind == "filled"))
        cell = cells.cell[self.member]
        marks = places < cell if self.is_cut else places == cell
        return np.asarray((marks == (self.kind in ("below", "only"))) & (places < cells.filled))

    def opposite(self) -> "Side":
        return Side(_OPPOSITES[self.kind], self.member)

    def text(self, part: ColumnPart, codec: Codec) -> str:
        name, cells, of = name_text(part.column), codec.cells[part], codec.types[part.column]
        if self.kind in _NULL_TESTS:
            return f"{name} is {'not ' * (self.kind == 'filled')}null"
        if self.kind == "except" and cells.filled == 2:
            other = Side("only", int(cells.starts[1 - cells.cell[self.member]]))
            if other in _sides(part, codec):
                return other.text(part, codec)
        if isinstance(cells, NumberCells):
            low = cells.lows[self.member : self.member + 1]
            is_plain = (low.dtype.kind != "f" and of.kind == "integer") or of.kind == "duration"
            values = low.tolist() if is_plain else part.type(of).from_numbers(low * 1.0).cast(str)
        else:
            values = cells.levels[self.member : cells.starts[cells.cell[self.member] + 1]]
        texts = [value if of.kind == "boolean" else value_text(value, of) for value in values]
        if len(texts) > 1:
            return f"{name} {'not ' * (self.kind == 'except')}in ({', '.join(texts)})"
        sign = {"below": "<", "from": ">=", "only": "=", "except": "!="}[self.kind]
        return f"{name} {sign} {texts[0]}"


@dataclass(frozen=True)
class Block:
    parts: tuple[ColumnPart, ColumnPart]
    sides: tuple[Side, Side]

    def marks(self, codec: Codec) -> Mask:
        pairs = zip(self.sides, self.parts, strict=True)
        return np.outer(*(side.marks(codec.cells[part]) for side, part in pairs))

    def rows_by_piece(self, axis: int, codec: Codec, frame: pl.DataFrame) -> NDArray[np.intp]:
        """For each piece of one variable, its rows that are on the other variable's side."""
        part, other = self.parts[axis], self.parts[1 - axis]
        cells, other_cells = codec.cells[part], codec.cells[other]
        inside = self.sides[1 - axis].marks(other_cells)[other_cells.encode(other.values(frame))]
        pieces = replace(cells, cell=np.arange(cells.cell.size))
        codes = pieces.encode(part.values(frame))[inside]
        return np.bincount(codes, minlength=pieces.size)[: pieces.filled]

    def finding(self, codec: Codec) -> Finding:
        """Of the two ways round, the one that reads best: it ends on a value, or on null."""
        order = ("below", "from", "null", "only", "filled", "except")
        pairs = zip(self.sides, self.parts, strict=True)
        (given, first), (never, second) = sorted(pairs, key=lambda pair: order.index(pair[0].kind))
        rule = f"if {given.text(first, codec)} then {never.opposite().text(second, codec)}"
        return Finding(rule, (first.column, second.column))


def cut_at(cells: Cells, member: int) -> Cells:
    """With a cell that starts at this level or piece."""
    starts = np.isin(np.arange(cells.cell.size), [*cells.starts, member])
    return replace(cells, cell=starts.cumsum() - 1)


def named_sets(
    empty: Mask,
    blocks: Sequence[Block],
    parts: tuple[ColumnPart, ColumnPart],
    codec: Codec,
    settings: StructureSpec,
) -> list[tuple[Mask, Finding]]:
    """The cells of each block and the other `empty` ones, less those that the spec turns off."""
    sets = [(block.marks(codec), block.finding(codec)) for block in blocks]
    sets.append((empty & ~np.any([marks for marks, _ in sets], axis=0), _summary(parts)))
    return [(m, f) for m, f in sets if m.any() and not settings.turns_off(f.columns, [f.rule])]


def _summary(parts: tuple[ColumnPart, ColumnPart]) -> Finding:
    names = [
        name_text(p.column) if p.role == "value" else f"the {p.role} of {p.column}" for p in parts
    ]
    return never_together(names, tuple(dict.fromkeys(part.column for part in parts)))


def blocks_among(
    empty: Mask,
    counts: Floats,
    expected: Floats,
    parts: tuple[ColumnPart, ColumnPart],
    codec: Codec,
) -> Iterator[Block]:
    """The few blocks that each cover much of the `empty` cells, largest first.

    A block may take in other cells if they have few `counts`. Two cuts make no block: any two
    numbers that rise together have empty corners.
    """
    firsts, seconds = (_sides(part, codec) for part in parts)
    if not (firsts and seconds and empty.any()):
        return
    rows, columns = (
        np.array([side.marks(codec.cells[part]) for side in sides], float)
        for sides, part in zip((firsts, seconds), parts, strict=True)
    )
    is_corner = np.outer([side.is_cut for side in firsts], [side.is_cut for side in seconds])
    plain = [
        np.where([side.kind in _NULL_TESTS for side in own], _PLAIN, 1) for own in (firsts, seconds)
    ]
    # `if a then x = 1` would mislead if the rows with `a` hardly have that value either.
    is_vacuous = _are_rare(firsts, codec.cells[parts[0]], counts @ columns.T, expected @ columns.T)
    is_vacuous |= _are_rare(
        seconds, codec.cells[parts[1]], counts.T @ rows.T, expected.T @ rows.T
    ).T
    weights, costs = (
        np.outer(plain[0], plain[1]) * ~(is_corner | is_vacuous),
        _ROW_COST * counts * ~empty,
    )
    left, least = expected.copy(), _LEAST_COVER * expected[empty].sum()
    while True:
        scores = weights * (rows @ (left - costs) @ columns.T)
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        block = Block(parts, (firsts[row], seconds[column]))
        marks = block.marks(codec)
        if scores[row, column] <= 0 or left[marks & empty].sum() < least:
            return
        left[marks] = 0
        yield block


def _are_rare(sides: Sequence[Side], cells: Cells, counts: Floats, expected: Floats) -> Mask:
    """For each side that leaves one value out, the other sides with which that value is rare."""
    left_out = np.array([s.opposite().marks(cells) * (s.kind == "except") for s in sides], float)
    return np.asarray(left_out @ counts < left_out @ expected / 2)


def _sides(part: ColumnPart, codec: Codec) -> list[Side]:
    """The sets that a short condition names, the plainest first."""
    cells = codec.cells[part]
    if part.role not in ("value", "day") or not cells.filled:
        return []
    sides = [Side("null"), Side("filled")] * cells.nullable
    starts, ends = cells.starts[:-1], cells.starts[1:]
    is_single, cuts = ends - starts <= _MAX_NAMED, starts[:0]
    if isinstance(cells, NumberCells):
        is_single, cuts = cells.lows[starts] == cells.highs[ends - 1], starts[1:]
        is_single &= codec.types[part.column].kind != "datetime"
    singles = starts[is_single][np.argsort(-cells.totals[is_single], kind="stable")[:_MAX_SINGLES]]
    if cells.filled > 1:
        sides += [Side(kind, int(m)) for kind in ("only", "except") for m in singles]
    # A cut beside the first or last value says no more than naming that value does.
    cuts = cuts[int(is_single[0]) : cuts.size - int(is_single[-1])]
    return sides + [Side(kind, int(m)) for kind in ("below", "from") for m in cuts]
