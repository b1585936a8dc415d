"""Running a Source's partitions on Dask.

Workers only load and summarise, which may be repeated at no cost. Summaries are merged in order
on the client, where any noise is drawn.
"""

import logging
import operator
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any

from synthgate.data.source import Runner, carries_rows
from synthgate.errors import InputError
from synthgate.threads import in_order

log = logging.getLogger(__name__)

# Round numbers, not tuned.
_CONNECT_SECONDS = 10
_POLL_SECONDS = 1.0
_FIRST_WORKER_SECONDS = 10
# By then budget may have been spent, so a worker that is restarting gets longer.
_LOST_WORKERS_SECONDS = 30


def cluster_runner(scheduler: Any) -> Runner:
    """Runs tasks on a Dask client, or on the scheduler at an address."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "A scheduler needs Dask: install synthgate with its [dask] extra."
        ) from None
    if isinstance(scheduler, Client):
        return _Cluster(scheduler).run
    if not (isinstance(scheduler, str) and scheduler.strip()):
        raise InputError(f"The scheduler must be an address or a Dask client, not {scheduler!r}.")
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}.") from None
    cluster = _Cluster(client)
    weakref.finalize(cluster, client.close)
    return cluster.run


class _Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._has_worked = self._has_sent_rows = False

    def run(self, tasks: Sequence[Callable[[], Any]]) -> Iterator[Any]:
        from distributed import KilledWorker

        if not self._has_sent_rows and any(map(carries_rows, tasks)):
            self._has_sent_rows = True
            log.warning(
                "This table is in memory, or was sorted by person here, so its rows are sent "
                "through the scheduler to the workers. They read other files themselves."
            )
        submit = partial(self._client.submit, operator.call, pure=False)
        try:
            yield from in_order(tasks, submit, 3 * max(1, self._threads()), self._result)
        except KilledWorker:
            raise InputError(
                "One partition made several Dask workers die; give them more memory, or run "
                "without --scheduler."
            ) from None
        except (OSError, CancelledError, ImportError) as error:
            reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            raise InputError(
                f"The Dask cluster failed: {reason}. Its scheduler must stay up, and its workers "
                "need the same synthgate and the same files."
            ) from error

    def _threads(self) -> int:
        if self._client.status != "running":
            raise ConnectionError("the connection to its scheduler is closed")
        return sum(self._client.nthreads().values())

    def _result(self, future: Any) -> Any:
        """Workers are looked for once a task is waiting, since that starts adaptive ones."""
        patience = _LOST_WORKERS_SECONDS if self._has_worked else _FIRST_WORKER_SECONDS
        deadline = None
        while not future.done():
            with suppress(TimeoutError):
                future.exception(_POLL_SECONDS)
            if future.done() or self._threads():
                deadline = None
            elif deadline is None:
                log.warning("The scheduler has no workers; waiting %g seconds for one.", patience)
                deadline = time.monotonic() + patience
            elif time.monotonic() > deadline:
                raise InputError(
                    f"The Dask scheduler has no workers{' left' * self._has_worked}: start some "
                    "with `dask worker ADDRESS`, or run without --scheduler."
                )
        self._has_worked = True
        return future.result()
