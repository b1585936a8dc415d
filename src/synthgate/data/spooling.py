"""Keeping the cells of a text file or a database between passes, so that it is read only once."""

import shutil
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import polars as pl

from synthgate.data.shuffle import Spool, Spooled
from synthgate.data.source import InMemoryPartition, Partition, Source, by_row
from synthgate.data.text.cells import dictionary_encoded, often_repeat
from synthgate.threads import in_order, run_locally

_ROOM = 4
"""The temporary folder must have room for so many times the cells. A round number, not tuned."""

_Packed = tuple[pl.DataFrame, pl.DataFrame]


def spooled(source: Source) -> Source:
    """The same rows from an encrypted spool, unless there is no room for one."""
    spool, loaders, room = Spool(), [], _free_bytes() / _ROOM / len(source.partitions)

    def store(load: Partition) -> Partition | None:
        places, words = _packed(load)
        fits = places.estimated_size() + words.estimated_size() <= room
        return _stored(spool, places, words) if fits else None

    for loader in run_locally([partial(store, load) for load in source.partitions]):
        if loader is None:
            return source
        loaders.append(loader)
    return replace(source, partitions=tuple(loaders))


def spooled_stream(frames: Iterable[pl.DataFrame], spool: Spool) -> tuple[Partition, ...]:
    """For rows that can be read only once. Each frame is stored while the next is being read."""

    def store(load: Partition) -> Partition:
        return _stored(spool, *_packed(load))

    with ThreadPoolExecutor(1) as pool:
        tasks = (partial(store, InMemoryPartition(frame)) for frame in frames)
        return tuple(in_order(tasks, pool.submit, 2))


def _stored(spool: Spool, places: pl.DataFrame, words: pl.DataFrame) -> Partition:
    ours, theirs = (Spooled(spool, [spool.put(each)]) for each in (places, words))
    return by_row(partial(_unpacked, theirs), ours)


def _free_bytes() -> int:
    try:
        return shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:  # a read-only container may have no temporary folder
        return 0


def _packed(load: Partition) -> _Packed:
    """Each column that repeats as places in a list, and one row that holds those lists."""
    columns, lists = load().to_dict(), {}
    for name, cells in columns.items():
        if cells.dtype == pl.String and often_repeat(cells):
            distinct, places = dictionary_encoded(cells)
            columns[name], lists[name] = places.shrink_dtype(), distinct.implode()
    return pl.DataFrame(columns), pl.DataFrame(lists)


def _unpacked(words: Partition, places: pl.DataFrame) -> pl.DataFrame:
    columns = places.to_dict()
    for lists in words():
        columns[lists.name] = lists[0].gather(columns[lists.name])
    return pl.DataFrame(columns)
