"""Rolling codes up to their leading characters, so that fewer of them are too rare to publish."""

from collections.abc import Mapping

import polars as pl


def roll_up(prefixes: Mapping[str, int], frame: pl.DataFrame) -> pl.DataFrame:
    """Cut each code to its prefix, row by row. Doing it twice changes nothing more."""
    return frame.with_columns(
        pl.col(name).cast(pl.String).str.head(length).cast(frame.schema[name], strict=False)
        for name, length in prefixes.items()
        if name in frame.columns
    )
