"""Rolling codes up to their leading characters, so that fewer of them are too rare to publish."""

from collections.abc import Mapping

import polars as pl

from synthgate.generators.codec.parts import unnamed
from synthgate.generators.rules.frames import replaced
from synthgate.spec import Spec


def prefixes_of(spec: Spec) -> dict[str, int]:
    return {name: column.prefix for name, column in spec.columns.items() if column.prefix}


def roll_up(prefixes: Mapping[str, int], frame: pl.DataFrame) -> pl.DataFrame:
    """Cut each code to its prefix, row by row. Doing it twice changes nothing more."""
    codes = {name: unnamed(frame, name) for name in prefixes if name in frame.columns}
    cut = {name: codes[name].cast(pl.String).str.head(prefixes[name]) for name in codes}
    return replaced(frame, {name: cut[name].cast(codes[name].dtype, strict=False) for name in cut})
