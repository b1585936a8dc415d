"""The file formats, found by extension. A new one is a module with a `FORMAT`, and a line here."""

from functools import cache
from importlib import import_module
from pathlib import Path

from synthgate.data.origin import Origin
from synthgate.errors import InputError
from synthgate.io.interface import FileFormat
from synthgate.storage import PathLike

_MODULES = (
    "synthgate.io.formats.delimited",
    "synthgate.io.formats.json_lines",
    "synthgate.io.formats.parquet",
    "synthgate.io.formats.workbook",
)
GZIP = ".gz"
PARTS_EXTENSION = ".parquet"
"""Of the files in a folder that holds one table."""


@cache
def formats(*, writable: bool = False) -> dict[str, FileFormat]:
    """The format of each extension that can be read, or else written."""
    found = {}
    for module in _MODULES:
        each: FileFormat = import_module(module).FORMAT
        for extension in each.extensions + (() if writable else each.read_only_extensions):
            found[extension] = each
            if each.can_be_gzipped:
                found[extension + GZIP] = each
    return found


def extension_of(path: PathLike) -> str:
    """In lower case, and with what comes before a closing `.gz`."""
    path = Path(path)
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() + suffix if suffix == GZIP else suffix


def input_format(path: PathLike) -> FileFormat:
    if found := formats().get(extension_of(path)):
        return found
    raise InputError(
        f"Cannot tell the format of {path} from its extension; use {_choices(formats())}."
    )


def output_format(path: PathLike) -> FileFormat:
    """It also refuses a path before any work is done for it."""
    writable = formats(writable=True)
    if found := writable.get(extension_of(path)):
        return found
    raise InputError(
        f"Cannot tell which format to write {path} in; end its name in {_choices(writable)}."
    )


def origin_format(origin: Origin) -> FileFormat:
    """The format that a table came in, and so that of its release."""
    return output_format(f"synthetic{origin.extension}")


def implies_decimal_point(origin: Origin) -> bool:
    return origin_format(origin).implies_decimal_point(origin)


def is_table_part(path: PathLike) -> bool:
    """Whether a file is named like those of a folder that holds one table."""
    return extension_of(path) in formats()[PARTS_EXTENSION].extensions


def _choices(known: dict[str, FileFormat]) -> str:
    gzipped = [extension for extension in known if extension + GZIP in known]
    others = [extension for extension, each in known.items() if not each.can_be_gzipped]
    return f"{_either(gzipped)} (with or without {GZIP}), {_either(others)}"


def _either(words: list[str]) -> str:
    return " or ".join(", ".join(words).rsplit(", ", 1))
