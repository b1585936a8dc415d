"""Progress bars for long steps, on a terminal or in a notebook and nowhere else.

A bar shows a share and a time, and never a count. It goes to no logger and no file, since how long
a step takes depends on the real rows.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TextIO, TypeVar

T = TypeVar("T")

_DELAY = 1.0
"""The seconds before a bar appears."""
_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {remaining} left"
_NOTEBOOK_WIDTH = 80
_open: list[Any] = []


@contextmanager
def progress(step: str, total: float) -> Iterator[Callable[[float], object]]:
    """Gives a function to call with how much more is done. The bar is erased at the end."""
    if not total > 0 or (screen := _screen()) is None:
        yield lambda _: None
        return
    # All share one line, since a notebook cannot move up. A step's own steps take it in turn.
    bar = _bar_class()(
        desc=step,
        total=total,
        file=screen,
        position=0,
        leave=False,
        delay=_DELAY,
        miniters=0,
        bar_format=_FORMAT,
        ncols=None if screen is sys.stderr else _NOTEBOOK_WIDTH,
    )
    _open.append(bar)
    try:
        yield lambda more: bar.disable or bar.update(min(more, total - bar.n))
    finally:
        _open[:] = [each for each in _open if each is not bar]
        bar.close()


def tracked(
    items: Iterable[T], step: str, total: float, size: Callable[[T], float] = lambda _: 1
) -> Iterator[T]:
    """The items, whose sizes add up to at most `total`."""
    with progress(step, total) as advance:
        for item in items:
            yield item
            advance(size(item))


def erase_bars() -> None:
    """Make room for a message. A bar comes back when it next moves."""
    for bar in _open:
        bar.clear()


def _screen() -> TextIO | None:
    """A notebook shows standard error as a warning, so there it is standard output."""
    if threading.current_thread() is not threading.main_thread():
        return None
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return sys.stdout
    return sys.stderr if sys.stderr and not sys.stderr.closed and sys.stderr.isatty() else None


@cache
def _bar_class() -> Any:
    """tqdm's own has a thread that would outlive the run, and a lock shared between processes."""
    from tqdm import tqdm

    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    return bar
