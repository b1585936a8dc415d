"""Handling columns whatever they are called.

Polars reads a name such as `*` or `^a$` as a pattern, even in most methods of a Series.
"""

from collections.abc import Iterable, Mapping

import polars as pl

from synthgate.expressions.evaluation import Mask as Mask
from synthgate.expressions.evaluation import any_of as any_of


def by_position(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """The named columns, as columns 0, 1 and so on."""
    columns = {str(place): frame[name] for place, name in enumerate(names)}
    return pl.DataFrame(columns or None, height=frame.height)


def replaced(frame: pl.DataFrame, columns: Mapping[str, pl.Series]) -> pl.DataFrame:
    return pl.DataFrame(frame.to_dict() | dict(columns))
