"""Putting a release's tables into a database: the recipient's, or the release's own file."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from synthgate.artifacts.dictionary import Dictionary
from synthgate.artifacts.manifest import Manifest
from synthgate.artifacts.verification import Verification, verify
from synthgate.column_names import given_name, given_names
from synthgate.data.declared_types import text_type, with_declared
from synthgate.data.layout import Layout
from synthgate.data.parsing import parse_frame
from synthgate.data.source import Origin, Source
from synthgate.data.types import MOMENTS
from synthgate.discovery.types.exact import parse_exactly
from synthgate.discovery.types.unreadable_cells import count_unreadable
from synthgate.errors import InputError, NotVerifiedError
from synthgate.io.databases.catalogue import Reference
from synthgate.io.databases.connecting import ENGINES, engine_of, is_database, is_server
from synthgate.io.databases.writing import NewTable, create_tables
from synthgate.io.folders import find_tables
from synthgate.io.reading import open_table
from synthgate.io.registry import extension_of, output_format
from synthgate.spec import Spec, load_spec
from synthgate.spec.sections import ColumnSpec, InputSpec
from synthgate.storage import PathLike, check_addition
from synthgate.storage.home import DATA_STEM, DICTIONARY_FILE, MANIFEST_FILE, name_in_release

log = logging.getLogger(__name__)


def load(
    folder: PathLike,
    database: PathLike,
    *,
    key: PathLike | None = None,
    table: str | None = None,
    home: PathLike | None = None,
) -> dict[str, int]:
    """Verify a release, and create its tables in one transaction. Gives the rows of each.

    `database` is a PostgreSQL URL, or a SQLite or DuckDB file, which is made if it is not there.
    `key` is as for `verify`, and `table` names the table of a release that has only one.
    """
    return load_verified(folder, verify(folder, key, home=home), database, table, home)


def load_verified(
    folder: PathLike,
    verification: Verification,
    database: PathLike,
    table: str | None,
    home: PathLike | None = None,
) -> dict[str, int]:
    if not verification:
        problems = " ".join(verification.problems)
        raise NotVerifiedError(f"{folder} does not verify, so nothing was loaded. {problems}")
    if not is_database(database):
        raise InputError(
            f"{database} is not a database: give a postgresql:// URL, or a file whose name ends "
            f"in one of {', '.join(ENGINES)}."
        )
    if not is_server(database):
        check_addition(database, home)
    manifest = Manifest.model_validate_json(Path(folder, MANIFEST_FILE).read_bytes())
    tables = list(tables_in(Path(folder), verification.files, manifest))
    if table is not None:
        if tables[1:] or not table:
            raise InputError("--table gives a name to the table of a release that has only one.")
        tables = [replace(tables[0], name=table)]
    return create_tables(database, tables)


def in_kind(real: object, files: list[Path], manifest: Manifest, scratch: Path) -> list[Path]:
    """A release's files, with its tables in one database file if the real ones were."""
    if not (files and is_database(real)) or is_server(real):
        return files
    packed = scratch / f"{DATA_STEM}{Path(real).suffix.lower()}"
    names = [name_in_release(file) for file in files]
    try:
        create_tables(packed, list(tables_in(scratch, names, manifest)), engine_of(real))
    except InputError as error:  # The budget is spent, and the rows are as good in Parquet.
        log.warning("The synthetic tables stay Parquet files. %s", error)
        return files
    return [packed, *(f for f, name in zip(files, names, strict=True) if not _is_data(name))]


def _is_data(name: str) -> bool:
    return name.startswith(DATA_STEM)


def tables_in(folder: Path, files: Sequence[str], manifest: Manifest) -> Iterator[NewTable]:
    """Parents first."""
    spec, kinds = load_spec(manifest.trace.spec), _kinds(folder, files, manifest)
    data = folder / next(filter(_is_data, files)).partition("/")[0]
    if not spec.tables:
        keys = (k for k in spec.rules.unique if all(spec.column(n).nullable is False for n in k))
        rows = _values(data, spec, kinds)
        yield NewTable(spec.input.table or DATA_STEM, rows, given_names(next(keys, ())))
        return
    records = {record.name: record for record in manifest.dataset.tables}
    called = {n: (each.input and each.input.table) or n for n, each in spec.tables.items()}
    for name, (_, file) in find_tables(data, Layout.of(spec.tables).tables).items():
        stated, record = spec.tables[name], records[name]
        own = Spec(input=stated.input or spec.input, columns=spec.columns | stated.columns)
        prefix = f"{name}."
        its = {n.removeprefix(prefix): kind for n, kind in kinds.items() if n.startswith(prefix)}
        references = tuple(
            Reference(called[other], columns, records[other].key)
            for other, columns in record.references.items()
        )
        yield NewTable(called[name], _values(file, own, its), record.key, references)


def _kinds(folder: Path, files: Sequence[str], manifest: Manifest) -> dict[str, str | None]:
    """By column. The cells show how dates are written, and words among numbers make them text."""
    kinds = {
        each.name: None if each.type in MOMENTS and not each.is_empty else each.type
        for each in manifest.dataset.columns
    }
    if DICTIONARY_FILE in files:
        for entry in Dictionary.model_validate_json(
            (folder / DICTIONARY_FILE).read_bytes()
        ).columns:
            if pl.Series(entry.codes, dtype=pl.String).cast(pl.Float64, strict=False).has_nulls():
                kinds[f"{entry.table}.{entry.name}" if entry.table else entry.name] = "text"
    return kinds


def _values(file: object, spec: Spec, kinds: Mapping[str, str | None]) -> Source:
    """Stored values as they are. Text is parsed, but in no column where a cell would be lost."""
    layout = InputSpec()
    if isinstance(file, Path) and not is_database(file):
        layout = output_format(file).output_settings(extension_of(file), Origin())
    said = spec.input.model_dump(include={"decimal", "day_first", "separator"})
    reading = Spec(input=layout.model_copy(update=said))
    cells = open_table(file, reading)
    names = [n for n, stored in cells.types.items() if not stored or stored.spelling.from_text]
    if not names:
        return cells
    columns = {
        name: ColumnSpec.model_validate(
            spec.column(name).model_dump(include={"type", "format", "latest_year"})
            | ({"type": kind} if (kind := kinds.get(given_name(name))) else {})
        )
        for name in names
    }
    reading, text = reading.model_copy(update={"columns": columns}), cells.select(names)
    text = replace(text, types=with_declared(text.types, reading))
    types = dict.fromkeys(names, text_type("text")) | {n: t for n, t in text.types.items() if t}
    if text.summarise(len):
        found = parse_exactly(text, reading).types
        types = {name: replace(found[name] or types[name], codes=()) for name in names}
    types |= dict.fromkeys(count_unreadable(text, types), text_type("text"))
    return cells.map(lambda frame, _: frame.with_columns(parse_frame(frame, types)))
