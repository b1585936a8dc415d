"""Where a table came from, so that output can be given in the same form."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from synthgate.spec.section import ColumnName

DELIMITED = (".csv", ".tsv", ".tab", ".txt")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def extension_of(path: Path) -> str:
    """In lower case, and with what comes before a closing `.gz`."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() + suffix if suffix == ".gz" else suffix


@dataclass(frozen=True)
class Origin:
    """The form of a table. It holds no row's value, no list of levels and no file metadata."""

    kind: Literal["file", "pandas", "polars", "lazy", "arrow", "numpy", "records"] = "polars"
    extension: str = ".parquet"
    separator: str | None = None
    """Between the cells of a delimited file."""
    labels: dict[ColumnName, int | float] = field(default_factory=dict)
    """The pandas labels that were numbers, by column name."""
    dtypes: dict[ColumnName, str] = field(default_factory=dict)
    """The names of pandas, NumPy or Arrow types, by column name."""
    is_vector: bool = False
    """Whether it was a Series or a 1-D array."""

    @property
    def implies_decimal_point(self) -> bool:
        """Programs, and people who separate cells with commas, write 1.5 and not 1,5."""
        return self.separator == "," or not self.extension.startswith(DELIMITED)

    @property
    def has_layout(self) -> bool:
        """Whether it is a file in which people put titles, totals and notes around the table."""
        return self.kind == "file" and self.extension.startswith(DELIMITED + WORKBOOKS)
