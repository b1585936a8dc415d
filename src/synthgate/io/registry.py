"""What a file format states about itself, and the formats by extension.

A new one is a module with a `FORMAT`, and a line here.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import IO

import polars as pl

from synthgate.column_names import given_name, with_safe_names
from synthgate.data.parsing import merge_codes
from synthgate.data.source import Origin, Source
from synthgate.data.types import ColumnType, Types, type_of
from synthgate.data.variables import Variable
from synthgate.errors import InputError
from synthgate.io.compression import COMPRESSIONS, ZIP, zip_member
from synthgate.spec.sections import ColumnSpec, InputSpec
from synthgate.storage import PathLike

_MODULES = (
    "synthgate.io.formats.delimited",
    "synthgate.io.formats.json_lines",
    "synthgate.io.formats.json_array",
    "synthgate.io.formats.stata",
    "synthgate.io.formats.spss",
    "synthgate.io.formats.sas",
    "synthgate.io.formats.parquet",
    "synthgate.io.formats.feather",
    "synthgate.io.formats.workbook",
)
PARTS_EXTENSION = ".parquet"
"""Of the files in a folder that holds one table."""


@dataclass(frozen=True)
class ReadOptions:
    settings: InputSpec
    dropped: tuple[str, ...]
    """The columns that may be of any type, since they are left out."""
    unit: str | None
    """The column that identifies a person, if one does."""
    strict: bool
    """Whether to refuse a header that might be a row, and an index that might be a person's key."""
    columns: Mapping[str, ColumnSpec] = field(default_factory=dict)


@dataclass(frozen=True)
class OutputColumn:
    values: pl.Series
    """Parsed values, or text if the column has codes among them."""
    type: ColumnType
    variable: Variable | None = None

    @property
    def name(self) -> str:
        """As the user wrote it. Polars may take it for a pattern, so it is given to data last."""
        return given_name(self.values.name)


Batch = list[OutputColumn]


def batch_of(frame: pl.DataFrame, types: Types, origin: Origin) -> Batch:
    """Parsed rows as the columns that the user knows, with codes back among their values."""
    columns = merge_codes(with_safe_names(frame), types)
    return [
        OutputColumn(c, types.get(c.name) or type_of(c.dtype), origin.variables.get(c.name))
        for c in columns
    ]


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
    can_be_compressed: bool = False
    is_line_based: bool = False
    """Whether it can be followed line by line as it grows."""
    has_layout: bool = False
    """Whether people put titles, totals and notes around the table."""
    implies_decimal_point: Callable[[Origin], bool] = lambda _origin: True
    """Whether 1.234 in its text is known to be a little over one."""
    max_rows: int | None = None
    formula_escape: str | None = None
    """What its writer puts before text that a spreadsheet would run."""


@cache
def formats(*, writable: bool = False) -> dict[str, FileFormat]:
    """The format of each extension that can be read, or else written."""
    found = {}
    for module in _MODULES:
        each: FileFormat = import_module(module).FORMAT
        for extension in each.extensions + (() if writable else each.read_only_extensions):
            found[extension] = each
            if each.can_be_compressed:
                found |= {extension + compression: each for compression in COMPRESSIONS}
    return found


def extension_of(path: PathLike) -> str:
    """In lower case, and with what comes before that of a compression, as in `.csv.gz`."""
    path = Path(path)
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() + suffix if suffix in COMPRESSIONS else suffix


def input_extension(path: Path) -> str:
    """That of a file which can be read. A zip archive's comes from the file within."""
    extension = extension_of(path)
    if extension.endswith(ZIP):
        extension = extension_of(member := zip_member(path)) + ZIP
        if extension not in formats():
            raise InputError(f"{member!r} cannot be read from within {path}; unpack it.")
    if extension not in formats():
        choices = _choices(formats())
        raise InputError(f"Cannot tell the format of {path} from its extension; use {choices}.")
    return extension


def output_extension(extension: str) -> str:
    """That of the output for an input of this one. It keeps any compression."""
    if extension in formats(writable=True):
        return extension
    return formats()[extension].extensions[0] + split_compression(extension)[1]


def split_compression(extension: str) -> tuple[str, str]:
    compression = next(filter(extension.endswith, COMPRESSIONS), "")
    return extension.removesuffix(compression), compression


def stream_formats() -> list[str]:
    """The names of the formats that can be written without end."""
    known = formats(writable=True)
    return [e[1:] for e, each in known.items() if each.is_line_based and e in each.extensions]


def output_format(path: PathLike) -> FileFormat:
    """It also refuses a path before any work is done for it."""
    if found := formats(writable=True).get(extension_of(path)):
        return found
    choices = _choices(formats(writable=True))
    raise InputError(f"Cannot tell which format to write {path} in; end its name in {choices}.")


def origin_format(origin: Origin) -> FileFormat:
    """The format that a table came in, and so that of its release."""
    return output_format(f"synthetic{origin.extension}")


def implies_decimal_point(origin: Origin) -> bool:
    return origin_format(origin).implies_decimal_point(origin)


def is_table_part(path: PathLike) -> bool:
    """Whether a file is named like those of a folder that holds one table."""
    return extension_of(path) in formats()[PARTS_EXTENSION].extensions


def _choices(known: dict[str, FileFormat]) -> str:
    packed = [extension for extension in known if extension + ZIP in known]
    others = [extension for extension, each in known.items() if not each.can_be_compressed]
    return f"{_either(packed)} (alone or before {_either([*COMPRESSIONS])}), {_either(others)}"


def _either(words: list[str]) -> str:
    return " or ".join(", ".join(words).rsplit(", ", 1))
