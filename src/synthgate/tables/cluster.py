"""Running a Source's partitions on Dask.

Workers only load and summarise, which may be repeated at no cost. Summaries are merged in order
on the client, where any noise is drawn.
"""

import operator
import shutil
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from synthgate.errors import InputError
from synthgate.storage import PathLike, draft_path, require_writable
from synthgate.tables.source import Runner, Source, in_order
from synthgate.tables.types import Types
from synthgate.tables.writing import write_table

_CONNECT_SECONDS = 10


def cluster_runner(scheduler: Any) -> Runner:
    """Runs tasks on a Dask client, or on the scheduler at an address."""
    if not isinstance(scheduler, str):
        return partial(_run_on, scheduler)
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "A scheduler needs Dask: install synthgate with its [dask] extra."
        ) from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}.") from None
    runner = partial(_run_on, client)
    weakref.finalize(runner, client.close)
    return runner


def _run_on(client: Any, tasks: Sequence[Callable[[], Any]]) -> Iterator[Any]:
    threads = sum(client.nthreads().values())
    submit = partial(client.submit, operator.call, pure=False)
    return in_order(tasks, submit, window=3 * max(1, threads))


def write_partitions(source: Source, folder: PathLike, types: Types) -> None:
    """Write each partition as a Parquet file where it is loaded. The folder appears when whole."""
    target = Path(folder).absolute()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"Cannot write {target}: it exists, and is not an empty folder.")
    require_writable(target)
    draft = draft_path(target)

    def write(frame: pl.DataFrame, number: int) -> pl.DataFrame:
        write_table([frame], draft / f"part-{number:06}.parquet", types)
        return frame.clear()

    try:
        source.map(write).summarise(len)
        for abandoned in draft.glob(".draft-*"):  # left by a worker that died while writing
            abandoned.unlink()
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
