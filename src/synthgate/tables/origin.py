"""Where a table came from, so that output can be given in the same form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Origin:
    """The form of a table. It holds no row's value, no list of levels and no file metadata."""

    kind: Literal["file", "pandas", "polars", "lazy", "arrow", "numpy"] = "polars"
    extension: str = ".parquet"
    separator: str | None = None
    """Between the cells of a delimited file."""
    labels: dict[str, int | float] = field(default_factory=dict)
    """The pandas labels that were numbers, by column name."""
    dtypes: dict[str, str] = field(default_factory=dict)
    """The names of pandas or NumPy types, by column name."""
    is_vector: bool = False
    """Whether it was a Series or a 1-D array."""

    @classmethod
    def restore(cls, fields: Mapping[str, Any]) -> "Origin":
        """The inverse of `dataclasses.asdict`."""
        return cls(**fields)
