"""Batches drawn a little ahead of their reader, and no further (P402-10)."""

import math
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from synthgate.errors import InputError

# Round numbers, not tuned.
_LARGEST_BATCH = 50_000
_SLICES_PER_SECOND = 20
_RATES = (1e-6, 1e12)


def batch_rows(rate: float | None) -> int:
    """How many rows to draw at once for a stream of `rate` rows a second."""
    return _LARGEST_BATCH if rate is None else int(min(max(1000, rate), _LARGEST_BATCH))


def stream(
    batches: Iterable[pl.DataFrame], *, rate: float | None = None, ahead: int = 2
) -> Generator[pl.DataFrame, None, None]:
    """The batches, drawn on a thread at most `ahead` before the reader.

    With `rate`, they are cut into slices that come at so many rows a second. A reader that falls
    behind gets no burst when it returns. Closing the iterator stops the drawing.
    """
    if rate is not None and not _RATES[0] <= rate <= _RATES[1]:
        raise InputError(
            f"The rate must be a positive number of rows a second, from {_RATES[0]:g} to "
            f"{_RATES[1]:g}, not {rate}."
        )
    if ahead < 1:
        raise InputError(f"A stream draws at least 1 batch ahead, not {ahead}.")
    drawn = _prefetch(iter(batches), ahead)
    return drawn if rate is None else _limit_rate(drawn, rate)


def _prefetch(batches: Iterator[pl.DataFrame], ahead: int) -> Generator[pl.DataFrame, None, None]:
    thread = ThreadPoolExecutor(1, "synthgate-stream")
    try:
        queue = deque(thread.submit(next, batches, None) for _ in range(ahead))
        while (batch := queue.popleft().result()) is not None:
            queue.append(thread.submit(next, batches, None))
            yield batch
    finally:
        thread.shutdown(cancel_futures=True)


def _limit_rate(
    batches: Iterable[pl.DataFrame], rate: float
) -> Generator[pl.DataFrame, None, None]:
    due = -math.inf
    for batch in batches:
        for rows in batch.iter_slices(math.ceil(rate / _SLICES_PER_SECOND)):
            now = time.monotonic()
            time.sleep(max(due - now, 0))
            # A delay of under a second is made up, and a longer one is not.
            due = (due if now - due < 1 else now) + rows.height / rate
            yield rows
