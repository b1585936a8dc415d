"""Reading a table as values."""

import polars as pl

from synthgate.column_names import with_given_names
from synthgate.data.codes import merge_codes
from synthgate.discovery.types.exact import parse_exactly
from synthgate.io.reading import TableLike, open_table
from synthgate.spec import SpecLike, load_spec


def read_table(
    table: TableLike, spec: SpecLike = None, *, encoding: str | None = None
) -> pl.DataFrame:
    """A table as a Polars frame, with the types of text cells settled over all rows."""
    spec = load_spec(spec).overridden("input", encoding=encoding)
    source = parse_exactly(open_table(table, spec), spec)
    return with_given_names(
        merge_codes(source.collect(), {n: t for n, t in source.types.items() if t})
    )
