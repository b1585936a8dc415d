"""Sharing work between cores, in ways that stay quick while another program uses one of them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from functools import partial
from itertools import repeat, takewhile
from operator import is_not, methodcaller
from typing import Any, TypeVar

import polars as pl
from threadpoolctl import threadpool_limits

T = TypeVar("T")
Tasks = Iterable[Callable[[], Any]]

_MAX_THREADS = 4
"""A round number that bounds memory."""
_RESULT = methodcaller("result")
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


def in_order(
    tasks: Iterable[Callable[[], T]],
    submit: Callable,
    window: int,
    result: Callable[[Any], T] = _RESULT,
) -> Iterator[T]:
    """The results of tasks given to `submit`, of which at most `window` are under way or unread."""
    pending: deque = deque()
    for task in tasks:
        pending.append(submit(task))
        if len(pending) >= window:
            yield result(pending.popleft())
    while pending:
        yield result(pending.popleft())


def run_locally(tasks: Sequence[Callable[[], T]]) -> Iterator[T]:
    """The results of the tasks, in order, from the cores that Polars uses."""
    threads = min(len(tasks), pl.thread_pool_size(), _MAX_THREADS)
    with one_blas_thread() if len(tasks) > 1 else nullcontext():
        if threads <= 1:
            yield from (task() for task in tasks)
            return
        with ThreadPoolExecutor(threads) as pool:
            yield from in_order(tasks, pool.submit, threads + 1)


def in_parallel(function: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """As `map`, on the cores that Polars uses."""
    return list(lazily_in_parallel(function, *arguments))


def lazily_in_parallel(function: Callable[..., T], *arguments: Iterable[Any]) -> Iterator[T]:
    """The same, with only a few results held at once. Each call has NumPy's error settings."""
    calls = zip(*arguments, strict=True)
    return run_locally([partial(copy_context().run, function, *each) for each in calls])


@contextmanager
def one_ahead(items: Iterator[T]) -> Iterator[Iterator[T]]:
    """Gives the same items, none of them None. Each is made while the one before is being used.

    BLAS has one thread throughout. Otherwise one side would set that limit at any point of the
    other's work, and the order of its sums would depend on timing.
    """
    pool = ThreadPoolExecutor(1)
    tasks: Tasks = repeat(partial(copy_context().run, next, items, None))
    with one_blas_thread():
        try:
            yield takewhile(partial(is_not, None), in_order(tasks, pool.submit, 2))
        finally:
            pool.shutdown(cancel_futures=True)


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
