"""The cells in which every value breaks a check. It reads no real row."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl

from synthgate.codec.contingency import Scope, cells_of, rake
from synthgate.codec.table import Codec
from synthgate.data.types import Floats, Mask
from synthgate.expressions.evaluation import is_false
from synthgate.expressions.syntax import Node, columns_of

# Round numbers, not tuned.
_DRAWS = (1, 7, 56)
"""Rows drawn in each cell, in rounds. A cell leaves as soon as one of its rows obeys the check."""
_MAX_CELLS = 40_000
_RAKES = 50
_MISFIT = 0.03


def broken_cells(
    checks: Sequence[Node],
    codec: Codec,
    shares: Sequence[Floats],
    widest: int,
    rng: np.random.Generator,
) -> dict[Scope, Mask]:
    """For the checks on two to `widest` columns, the cells in which no drawn row obeys them.

    A check is passed over if the other cells cannot hold each variable's `shares`. An equation
    between numbers is one such: drawn values hardly ever meet it, even in cells where some could.
    """
    variables = {p.column: v for v, p in enumerate(codec.cells) if p.role in ("value", "day")}
    names, sizes, draws = [part.column for part in codec.cells], codec.sizes, sum(_DRAWS)

    @cache
    def values(variable: int) -> pl.Series:
        """So many values from each cell in turn. A date's other parts are drawn at random."""
        own = codec.select([names[variable]])
        cells = np.arange(sizes[variable], dtype=np.int32).repeat(draws)
        codes = [
            cells if part.role in ("value", "day") else rng.integers(each.size, size=cells.size)
            for part, each in own.cells.items()
        ]
        return own.decode(np.array(codes, np.int32), rng).to_series()

    found: dict[Scope, Mask] = {}
    for check in checks:
        columns = columns_of(check)
        if not (1 < len(columns) <= widest and variables.keys() >= set(columns)):
            continue
        scope = tuple(sorted(variables[name] for name in columns))
        if cells_of(scope, sizes) > _MAX_CELLS:
            continue
        marks = np.ones([sizes[variable] for variable in scope], bool)
        for start, count in zip(np.cumsum([0, *_DRAWS[:-1]]), _DRAWS, strict=True):
            places = np.nonzero(marks)
            picks = (np.add.outer(draws * cells + start, np.arange(count)) for cells in places)
            frame = pl.DataFrame([values(v)[p.ravel()] for v, p in zip(scope, picks, strict=True)])
            marks[places] = is_false(check, frame, codec.types).reshape(-1, count).all(axis=1)
        marks |= found.get(scope, False)
        if marks.any() and leaves_room(marks, [shares[variable] for variable in scope]):
            found[scope] = marks
    return found


def leaves_room(marks: Mask, margins: Sequence[Floats]) -> bool:
    """Whether a table with nothing in the marked cells can have about these margins."""
    table = rake((~marks).astype(float), margins, _RAKES)
    sums = (
        np.moveaxis(table, axis, 0).reshape(len(m), -1).sum(1) for axis, m in enumerate(margins)
    )
    return all(np.abs(now - m).sum() / 2 <= _MISFIT for now, m in zip(sums, margins, strict=True))
