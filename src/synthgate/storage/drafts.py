"""Folders of unfinished work, which are removed however the run ends.

An exception removes one as it passes. A signal that would end the process removes it first. After
SIGKILL or a power cut, the next run that works in the same place removes it.
"""

import atexit
import errno
import os
import platform
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from synthgate.errors import InputError
from synthgate.storage.home import data_folder

DRAFT_PREFIX = ".synthgate-draft-"

_LOCK_FILE = "lock"
# A round number above a manifest and a report. The rows' size is not known before they are drawn.
_LEAST_FREE_BYTES = 1 << 20
_SIGNALS = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT")]
_unfinished: set[Path] = set()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for rows that no gate has passed, which only this user can enter."""
    try:
        parent = Path(tempfile.gettempdir())
    except FileNotFoundError:  # a read-only container may have no temporary folder
        parent = data_folder().absolute()
    with ExitStack() as stack:
        try:
            require_space(parent)
            folder = stack.enter_context(draft_folder(parent))
        except OSError as error:
            raise InputError(
                f"Cannot write in the temporary folder {parent}: {error.strerror}. "
                "Set TMPDIR to another."
            ) from error
        yield folder


@contextmanager
def draft_folder(parent: Path, mode: int = 0o700) -> Iterator[Path]:
    """An empty folder in a hidden one in `parent`. What is left in it afterwards is removed."""
    remove_abandoned(parent)
    hidden = parent / f"{DRAFT_PREFIX}{secrets.token_hex(8)}"
    with remove_on_failure(hidden):
        hidden.mkdir(mode)
        with (hidden / _LOCK_FILE).open("xb", buffering=0) as lock:
            if _try_lock(lock.fileno()):
                lock.write(_host())
            (hidden / "files").mkdir()
            yield hidden / "files"
        _remove(hidden)


@contextmanager
def remove_on_failure(path: Path) -> Iterator[None]:
    """Remove `path` unless the block finishes.

    Signals that the program handles or ignores, as under nohup, are left to it.
    """
    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in _SIGNALS if is_main and signal.getsignal(each) == signal.SIG_DFL]
    try:
        for each in taken:
            signal.signal(each, _exit_on_signal)
        _unfinished.add(path)
        yield
    except BaseException:
        _remove(path)
        _unfinished.discard(path)  # not reached after a second Ctrl-C, which leaves it to exit
        raise
    else:
        _unfinished.discard(path)
    finally:
        for each in taken:
            if signal.getsignal(each) is _exit_on_signal:
                signal.signal(each, signal.SIG_DFL)


def remove_abandoned(parent: Path) -> None:
    """Remove the drafts in `parent` whose process has died, and so no longer holds their lock.

    A network share may keep each machine's locks to itself, so other machines' drafts stay.
    """
    with suppress(OSError), os.scandir(parent) as entries:
        for draft in [Path(entry) for entry in entries if entry.name.startswith(DRAFT_PREFIX)]:
            with suppress(OSError):
                if draft not in _unfinished and _is_abandoned(draft):
                    _remove(draft)


def require_space(folder: Path) -> None:
    space = shutil.disk_usage(folder)
    if space.total and space.free < _LEAST_FREE_BYTES:  # some network shares report no size
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _is_abandoned(draft: Path) -> bool:
    if sys.platform == "win32" or draft.lstat().st_uid != os.geteuid():
        return False
    with (draft / _LOCK_FILE).open("rb+") as lock:
        # The name is written under the lock, so a draft that is just being made has none yet.
        return lock.read() == _host() and _try_lock(lock.fileno())


def _try_lock(descriptor: int) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:  # another process has it, or the file system has no locks
        return False
    return True


def _host() -> bytes:
    return os.fsencode(f"{platform.node()}\n")


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    # Twice, since a thread or a worker may add a file to a folder that is being emptied.
    for _ in range(2):
        shutil.rmtree(path, ignore_errors=True)


def _exit_on_signal(number: int, _frame: object) -> None:
    _remove_unfinished()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process is not ended by a signal's default action


@atexit.register
def _remove_unfinished() -> None:
    for path in list(_unfinished):
        _remove(path)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_unfinished.clear)
