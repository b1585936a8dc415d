"""Where a table came from, so that output can be given in the same form."""

from dataclasses import dataclass, field
from typing import Literal

from synthgate.spec.section import ColumnName


@dataclass(frozen=True)
class Origin:
    """The form of a table. It holds no row's value, no list of levels and no file metadata."""

    kind: Literal["file", "pandas", "polars", "lazy", "arrow", "numpy", "records"] = "polars"
    extension: str = ".parquet"
    """Of the file that output goes to by default. `synthgate.io.registry` knows its format."""
    separator: str | None = None
    """Between the cells of a delimited file."""
    labels: dict[ColumnName, int | float] = field(default_factory=dict)
    """The pandas labels that were numbers, by column name."""
    dtypes: dict[ColumnName, str] = field(default_factory=dict)
    """The names of pandas, NumPy or Arrow types, by column name."""
    is_vector: bool = False
    """Whether it was a Series or a 1-D array."""
