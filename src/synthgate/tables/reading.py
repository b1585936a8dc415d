"""Opening any table as a Source."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from synthgate.spec.document import Spec, SpecLike, load_spec
from synthgate.tables.origin import Origin
from synthgate.tables.settling import settled
from synthgate.tables.source import Source
from synthgate.tables.types import type_of

TableLike = Any


def open_table(
    table: TableLike, spec: Spec | None = None, *, private: bool = False, scheduler: Any = None
) -> Source:
    if isinstance(table, Source):
        return table
    origin = Origin()
    if isinstance(table, str | os.PathLike):
        origin = Origin("file", Path(table).suffix)
        read = pl.read_parquet if origin.extension == ".parquet" else pl.read_csv
        frame = read(Path(table))
    elif isinstance(table, np.ndarray):
        frame = pl.DataFrame({str(i): x for i, x in enumerate(table.reshape(len(table), -1).T)})
    else:
        frame = pl.DataFrame(table)
    return Source({name: type_of(t) for name, t in frame.schema.items()}, (frame.clone,), origin)


def read_table(
    table: TableLike, spec: SpecLike = None, *, encoding: str | None = None
) -> pl.DataFrame:
    spec = load_spec(spec).overridden("input", encoding=encoding)
    return settled(open_table(table, spec), spec).collect()
