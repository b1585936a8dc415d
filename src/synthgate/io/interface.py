"""What a file format states about itself, and what its reader and its writer are given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import polars as pl

from synthgate.column_names import given_name, with_safe_names
from synthgate.data.codes import merge_codes
from synthgate.data.origin import Origin
from synthgate.data.source import Source
from synthgate.data.types import ColumnType, Types, type_of
from synthgate.spec.input import InputSpec


@dataclass(frozen=True)
class ReadOptions:
    settings: InputSpec
    dropped: tuple[str, ...]
    """The columns that may be of any type, since they are left out."""
    unit: str | None
    """The column that identifies a person, if one does."""
    strict: bool
    """Whether to refuse a header that might be a row, and an index that might be a person's key."""


@dataclass(frozen=True)
class OutputColumn:
    values: pl.Series
    """Parsed values, or text if the column has codes among them."""
    type: ColumnType

    @property
    def name(self) -> str:
        """As the user wrote it. Polars may take it for a pattern, so it is given to data last."""
        return given_name(self.values.name)


Batch = list[OutputColumn]


def batch_of(frame: pl.DataFrame, types: Types) -> Batch:
    """Parsed rows as the columns that the user knows, with codes back among their values."""
    columns = merge_codes(with_safe_names(frame), types)
    return [OutputColumn(each, types.get(each.name) or type_of(each.dtype)) for each in columns]


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """Its module is imported by every run, so it imports a heavy library only where it is used."""

    extensions: tuple[str, ...]
    """Those that it reads and writes, in lower case."""
    read_only_extensions: tuple[str, ...] = ()
    """Output for such a file gets the first of `extensions`."""
    read: Callable[[Path, ReadOptions], Source]
    """Gives the cells as they are stored. No row may change how another is read."""
    write: Callable[[Iterator[Batch], IO[bytes], InputSpec], None]
    """Writes one or more batches, in the layout that `output_settings` gave."""
    output_settings: Callable[[str, Origin], InputSpec] = lambda _extension, _origin: InputSpec()
    """The layout of an output, which reads it back with nothing left to guess."""
    can_be_gzipped: bool = False
    is_line_based: bool = False
    """Whether it can be followed line by line as it grows."""
    has_layout: bool = False
    """Whether people put titles, totals and notes around the table."""
    implies_decimal_point: Callable[[Origin], bool] = lambda _origin: True
    """Whether 1.234 in its text is known to be a little over one."""
    max_rows: int | None = None
    formula_escape: str | None = None
    """What its writer puts before text that a spreadsheet would run."""
