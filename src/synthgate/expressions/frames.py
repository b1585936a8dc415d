"""Handling columns whatever they are called.

Polars reads a name such as `*` or `^a$` as a pattern, even in most methods of a Series.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


def by_position(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """The named columns, as columns 0, 1 and so on."""
    columns = {str(place): frame[name] for place, name in enumerate(names)}
    return pl.DataFrame(columns or None, height=frame.height)


def replaced(frame: pl.DataFrame, columns: Mapping[str, pl.Series]) -> pl.DataFrame:
    return pl.DataFrame(frame.to_dict() | dict(columns))


def overwritten(frame: pl.DataFrame, rows: Mask, source: pl.DataFrame) -> pl.DataFrame:
    """`frame` with the values of the columns of `source` in the given rows."""
    mask = pl.Series(rows)
    return replaced(frame, {v.name: v.zip_with(mask, frame[v.name]) for v in source})


def complete(frame: pl.DataFrame, names: Iterable[str]) -> Mask:
    """The rows with no null in the named columns."""
    return ~any_of([frame[name].is_null().to_numpy() for name in names], frame.height)


def any_of(masks: Iterable[Mask], rows: int) -> Mask:
    marked: Mask = np.logical_or.reduce([np.zeros(rows, dtype=bool), *masks])
    return marked
