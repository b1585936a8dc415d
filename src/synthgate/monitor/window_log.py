"""Where the monitor writes its windows: a line of JSON for each."""

import json
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from synthgate.errors import InputError
from synthgate.jsonable import as_json
from synthgate.monitor.monitor import Report
from synthgate.storage import PathLike, is_stream, writing_to

_LINE_START = b'{"window":'
_LONGEST_LINE = 4 << 20  # A round number, not tuned.


class WindowLog:
    """Standard output, a pipe, or a file that is cut to `length` when it is first written to."""

    def __init__(self, path: PathLike | None) -> None:
        self._target = None if path is None else Path(path)
        self.path = None if path is None or is_stream(path) else Path(path)
        """Only of a file, which can be cut back."""
        self.length = 0
        self._file: IO[bytes] | None = None

    def continues(self, length: int, windows: int) -> bool:
        """Whether the file's first `length` bytes end with that many windows, and more follow."""
        if self.path is None or not self.path.is_file():
            return False
        with writing_to(self.path), self.path.open("rb") as file:
            start = file.seek(max(0, length - _LONGEST_LINE))
            covered, after = file.read(length - start), file.read(len(_LINE_START))
        # A crash may leave zeros where the last bytes were not yet on disk.
        if len(covered) < length - start or not _LINE_START.startswith(after.rstrip(b"\0")):
            return False
        try:
            return not length or json.loads(covered.splitlines()[-1])["window"] == windows - 1
        except (ValueError, KeyError, TypeError, RecursionError):
            return False

    def resume(self, length: int, windows: int) -> None:
        if self.path and length and not self.continues(length, windows):
            raise InputError(
                f"{self.path} lacks windows that the checkpoint covers; restore it, or delete the "
                "checkpoint to start again."
            )
        self.length = length

    def write(self, reports: list[Report]) -> None:
        text = "".join(as_json(report, None) + "\n" for report in reports)
        if self._target is None:
            sys.stdout.write(text)
            sys.stdout.flush()
            return
        with writing_to(self._target):
            file = self._file or self._open(self._target)
            file.write(data := text.encode())
            file.flush()
            if self.path:
                self.length += len(data)
                os.fsync(file.fileno())

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # a write that failed has been reported
                self._file.close()

    def _open(self, target: Path) -> IO[bytes]:
        """Windows hold exact figures of real rows, so only the owner may read a file of them."""
        target.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(target, "ab", opener=partial(os.open, mode=0o600))  # noqa: SIM115
        if self.path:
            self.path.chmod(0o600)
            self._file.truncate(self.length)
        return self._file
