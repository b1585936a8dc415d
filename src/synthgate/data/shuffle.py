"""Regrouping a table's rows into partitions by a number that each row carries."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from synthgate.data.source import CACHE_BYTES, InMemoryPartition, Source
from synthgate.errors import InputError

Piece = tuple[int, int]
"""Where some rows start in the store, and their length in bytes."""
_TIGHT_BYTES = 3
"""Cells of fewer bytes are not worth compressing."""


def regrouped(
    source: Source,
    key: str,
    partitions: int,
    first: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
) -> Source:
    """The rows in so many partitions, by the remainder of `key`. Each keeps its rows' order.

    `first` is called once on each old partition, in order and in this process, to give its rows.
    """
    frames = map(first, source.frames()) if first else source.frames()
    if partitions == len(source.partitions) == 1:
        return (
            replace(source, partitions=tuple(map(InMemoryPartition, frames))) if first else source
        )
    store, pieces = Spool(), [list[Piece]() for _ in range(partitions)]
    for frame in frames:
        groups = frame.group_by((pl.col(key) % partitions).alias("\0group"))
        for (number,), rows in groups:
            pieces[number].append(store.put(rows))
    empty = frame.clear()
    loaders = tuple(Spooled(store, each) if each else InMemoryPartition(empty) for each in pieces)
    return replace(source, partitions=loaders, cached_bytes=0)


class Spool:
    """Memory at first, and then a file with no name. The key to its rows never leaves memory."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(CACHE_BYTES // 8)  # noqa: SIM115
        self._cipher, self._lock = AESGCM(AESGCM.generate_key(256)), threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, rows: pl.DataFrame) -> Piece:
        # In the oldest layout, a few rows do not drag along the text of their whole partition.
        is_tight = rows.estimated_size() < _TIGHT_BYTES * rows.height * rows.width
        packed = rows.write_ipc(
            None,
            compression="uncompressed" if is_tight else "lz4",
            compat_level=pl.CompatLevel.oldest(),
        )
        try:
            with self._lock:
                start = self._file.seek(0, os.SEEK_END)
                sealed = self._cipher.encrypt(_nonce(start), packed.getbuffer(), None)
                return start, self._file.write(sealed)
        except OSError as error:
            raise InputError(
                f"There is no room in {tempfile.gettempdir()} for a temporary file of rows "
                f"({error.strerror}); make room, or set TMPDIR to another folder."
            ) from None

    def get(self, piece: Piece) -> pl.DataFrame:
        with self._lock:
            self._file.seek(piece[0])
            packed = self._file.read(piece[1])
        return pl.read_ipc(self._cipher.decrypt(_nonce(piece[0]), packed, None))


def _nonce(start: int) -> bytes:
    """No two pieces start at one place."""
    return start.to_bytes(12)


@dataclass(frozen=True, eq=False, repr=False)
class Spooled:
    """A partition."""

    store: Spool
    pieces: list[Piece]
    carries_rows = True

    def __call__(self) -> pl.DataFrame:
        return pl.concat(map(self.store.get, self.pieces), rechunk=True)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[pl.DataFrame]]:
        """A cluster's workers cannot see the store, so their task takes its rows along."""
        return InMemoryPartition, (self(),)
