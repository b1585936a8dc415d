"""Sharing work between cores, in ways that stay quick while another program uses one of them."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import polars as pl
from threadpoolctl import threadpool_limits

Tasks = Iterable[Callable[[], Any]]

_lock, _limits, _holders = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small products. BLAS's threads spin while they wait, and all wait for the slowest.

    The limit is the whole process's, so it is lifted only when the last thread has done with it.
    """
    global _holders
    with _lock:
        if not _holders:
            _limits.enter_context(threadpool_limits(1, "blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limits.close()


@contextmanager
def second_thread(*, is_wanted: bool) -> Iterator[Callable[[Tasks], list[Any]]]:
    """Gives a function from short tasks to their results.

    The caller runs the first, and then any that the second thread has not yet started.
    """
    if not is_wanted or pl.thread_pool_size() == 1:
        yield lambda tasks: [task() for task in tasks]
        return

    def run(tasks: Tasks) -> list[Any]:
        first, *others = tasks
        offered = [(task, pool.submit(task)) for task in others]
        return [first(), *(task() if each.cancel() else each.result() for task, each in offered)]

    with ThreadPoolExecutor(1) as pool:
        yield run
