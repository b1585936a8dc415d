"""Tables as they stood at one moment. Each is read once, into the encrypted temporary store."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from synthgate.column_names import safe_name
from synthgate.data.shuffle import Spool
from synthgate.data.source import Origin, Source, partition_rows
from synthgate.data.spooling import spooled_stream
from synthgate.errors import InputError
from synthgate.io.databases.catalogue import StoredTable, listed, table_called
from synthgate.io.databases.connecting import connected, shown
from synthgate.io.databases.engine import Database, Selection, quoted
from synthgate.io.header import check_names
from synthgate.io.registry import ReadOptions
from synthgate.storage import PathLike


@dataclass(frozen=True)
class Snapshot:
    """Of one table."""

    source: Source
    opaque: dict[str, str]
    """The declared type of each column that cannot be released."""

    def open(self, options: ReadOptions) -> Source:
        for name in (name for name in self.opaque if name not in options.dropped):
            raise InputError(
                f"Column {name!r} is of type {self.opaque[name]}, which cannot be modelled; leave "
                "it out with --drop."
            )
        types, whole = dict(self.source.types), []
        for name, stored in self.source.types.items():
            if stored and stored.spelling.from_text:
                if name in options.columns and options.columns[name].type:
                    types[name] = None
                elif stored.kind == "integer" and name not in options.dropped:
                    whole.append(name)
        for frame in self.source.frames() if whole else ():
            for name in whole:
                _require_whole(frame[name])
        return replace(self.source, types=types)


def _require_whole(cells: pl.Series) -> None:
    """SQLite keeps a fraction in a column of integers, and parsing would round it."""
    fractions = cells.filter((cells.cast(pl.Float64, strict=False) % 1).is_between(0, 1, "none"))
    if len(fractions):
        raise InputError(
            f"Column {cells.name!r} is declared to hold whole numbers, but holds {fractions[0]}. "
            f'Under [columns.{cells.name}] in the spec, set type = "float" to keep fractions, or '
            'type = "integer" to round them.'
        )


def catalogue_of(address: PathLike) -> list[StoredTable]:
    """Its tables and views. It reads no row."""
    with connected(address) as database:
        return database.tables()


def row_counts(address: PathLike, tables: Iterable[StoredTable], most: int = 10**7) -> list[int]:
    """Exact up to `most`, and so only for a refusal."""
    with connected(address) as database:
        firsts = (f"SELECT 1 FROM {quoted(*table.path)} LIMIT {most}" for table in tables)
        return [database.rows(f"SELECT count(*) FROM ({each}) AS t")[0][0] for each in firsts]


def only_table(address: PathLike, name: str | None) -> Snapshot:
    """The one that is named, or else the only one that there is."""
    names = [name] if name else [t.name for t in catalogue_of(address) if not t.is_view]
    if len(names) != 1:
        raise InputError(
            f"One table is needed here, and {shown(address)} has {listed(names) or 'none'}; name "
            'a table or a view in the spec, with table = "NAME" under [input].'
        )
    return snapshots(address, names)[0]


def snapshots(address: PathLike, names: Sequence[str]) -> list[Snapshot]:
    with connected(address) as database:
        catalogue, store = database.tables(), Spool()
        tables = [table_called(name, catalogue, shown(address)) for name in names]
        database.begin_snapshot(tables)
        catalogue = database.tables()
        for table in (table for table in tables if table not in catalogue):
            raise InputError(f"The table {table.name} was altered as it was opened; try again.")
        return [_read(database, table, store) for table in tables]


def _read(database: Database, table: StoredTable, store: Spool) -> Snapshot:
    check_names(list(table.columns), f"The table {table.name}")
    chosen = {n: database.selection(quoted(n), t.lower()) for n, t in table.columns.items()}
    cells = ", ".join(f"{each.sql} AS {quoted(name)}" for name, each in chosen.items())
    rows, keys = partition_rows(len(chosen)), [table.key, *(r.columns for r in table.references)]
    batches = database.batches(f"SELECT {cells} FROM {quoted(*table.path)}", rows)
    by_name = {safe_name(name): each for name, each in chosen.items()}
    empty = pl.DataFrame(schema={name: each.dtype or pl.String for name, each in by_name.items()})
    frames = _of_height(rows, (_typed(batch, by_name) for batch in batches), empty)
    types = {name: each.type for name, each in by_name.items()}
    source = Source(types, spooled_stream(frames, store))
    opaque = {
        safe_name(name): table.columns[name]
        for name, each in chosen.items()
        if each.is_opaque and not any(name in key for key in keys)
    }
    return Snapshot(replace(source, origin=Origin("file")), opaque)


def _typed(batch: pl.DataFrame, chosen: dict[str, Selection]) -> pl.DataFrame:
    """A decimal that is NaN becomes null."""
    batch.columns = list(chosen)
    return pl.DataFrame(
        batch[name].cast(each.dtype or pl.String, strict=False) for name, each in chosen.items()
    )


def _of_height(
    rows: int, frames: Iterable[pl.DataFrame], held: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """So that the size of a cell does not decide another row's partition."""
    for frame in frames:
        held = held.vstack(frame)
        while held.height > rows:
            yield held.head(rows).rechunk()
            held = held.slice(rows)
    yield held.rechunk()
