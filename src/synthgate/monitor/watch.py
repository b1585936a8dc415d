"""Running a monitor from a pipe or a file to JSON Lines, so that it can be killed and resumed.

A checkpoint holds the monitor's state with the lengths of the input read and the output written.
It is saved after the output is on disk; on resuming, output past that length is cut and redone.
"""

import json
import logging
import os
import sys
from contextlib import closing, suppress
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Any

from pydantic import BeforeValidator, NonNegativeInt, TypeAdapter

from synthgate.errors import InputError
from synthgate.io.feed import Feed, open_feed
from synthgate.io.reading import TableLike
from synthgate.io.stream_layout import Layout, layout_of, split_lines
from synthgate.jsonable import as_json
from synthgate.monitor.monitor import Monitor, MonitorState, Report, Totals
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.storage import (
    PathLike,
    atomic_file,
    check_output,
    is_same_file,
    is_stream,
    writing_to,
)

log = logging.getLogger(__name__)

_MALFORMED_SHOWN = 5  # A round number, not tuned.
_LINE_START = b'{"window":'
_LONGEST_LINE = 4 << 20  # A round number, not tuned.

VERSION = 2
"""Of the checkpoint. Version 1 did not name its output, and its layout had two fields more."""
_START = b'{"version":'


def watch(
    reference: TableLike,
    stream: PathLike | None = None,
    output: PathLike | None = None,
    *,
    spec: SpecLike = None,
    follow: bool = False,
    checkpoint: PathLike | None = None,
    force: bool = False,
) -> Totals:
    """Judge a CSV or JSON Lines stream, and write a line of JSON for each window.

    `stream` and `output` default to standard input and output. `follow` waits for a file to grow.
    An `output` that exists is continued from its `checkpoint`, or else replaced only with `force`.
    """
    spec = load_spec(spec)
    with open_feed(stream, follow, spec.input.encoding) as feed, closing(WindowLog(output)) as sink:
        inputs = [reference, stream, *spec.files]
        if feed.is_file and stream in (None, "-"):
            inputs.append("/dev/stdin")
        _check_paths(output, checkpoint, force, inputs)
        run = _StreamRun(Monitor(reference, spec), feed, sink, spec, checkpoint)
        if not run.resume() and output is not None:
            check_output(output, force=force)
        # Saved before the first window is written, so that no kill leaves an output with no claim.
        start: str | None = run.checkpoint_text()
        for text in feed:
            reports = run.take(text)
            if run.layout:
                if start:
                    run.save(start)
                    start = None
                sink.write(reports)
                run.save()
        # No checkpoint covers these last windows, so a later run with more rows replaces them.
        # Standard output cannot be taken back: there they wait in the checkpoint instead.
        is_final = sink.path is not None or checkpoint is None
        reports = run.take(feed.rest) + run.monitor.finish() if is_final else []
        if run.layout is None:
            raise InputError(f"There is nothing to read in {feed.label}.")
        sink.write(reports)
    if waiting := run.monitor.waiting:
        log.info("The last %s rows were not judged: they fill no window.", f"{waiting:,}")
    return run.monitor.totals


def _every_field(layout: dict[str, Any]) -> dict[str, Any]:
    """A default must not stand in for a field that the file has lost."""
    return {field.name: layout[field.name] for field in fields(Layout)}


@dataclass(frozen=True)
class Checkpoint:
    version: int
    fingerprint: str
    read: NonNegativeInt
    """Bytes of the input."""
    mark: str
    """A digest of the last of those bytes."""
    written: NonNegativeInt
    """Bytes of the output."""
    layout: Annotated[Layout, BeforeValidator(_every_field)] | None
    monitor: MonitorState
    output: str | None = None


def _read_checkpoint(path: Path, monitor: Monitor, feed: Feed) -> Checkpoint:
    """It is refused unless it is whole, and was made by such a monitor from the same stream."""

    def mismatch(problem: str) -> InputError:
        return InputError(f"The checkpoint {path} {problem}; delete it to start again.")

    try:
        with path.open("rb") as file:  # another file may be of any size
            content = json.loads(file.read() if file.peek().startswith(_START) else "")
        if (version := content["version"]) not in (1, VERSION):
            raise mismatch(f"has version {version!r:.20}, which a later synthgate wrote")
        saved = TypeAdapter(Checkpoint).validate_python(content)
        if saved.fingerprint != monitor.fingerprint:
            raise mismatch("was made with another reference or other settings")
        if saved.mark != feed.mark(saved.read):
            raise mismatch(f"was made from a stream other than {feed.label}")
        if not monitor.can_resume(saved.monitor):
            raise ValueError("its state does not fit its fingerprint")
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(
            f"{path} is not a readable checkpoint, and is left as it is; name another file, or "
            "delete it to start again."
        ) from error
    return saved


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


class _StreamRun:
    def __init__(
        self, monitor: Monitor, feed: Feed, sink: WindowLog, spec: Spec, checkpoint: PathLike | None
    ) -> None:
        self.monitor, self._feed, self._sink, self._spec = monitor, feed, sink, spec
        self._checkpoint = None if checkpoint is None else Path(checkpoint)
        self._output = str(sink.path.resolve()) if sink.path else None
        self.layout: Layout | None = None
        self._shown = 0

    def take(self, text: str) -> list[Report]:
        lines = split_lines(text)
        if self.layout is None and len(lines):
            wanted = self.monitor.columns
            self.layout, above = layout_of(lines, wanted, self._spec.input, self._feed.label)
            lines = lines[above:]
        if self.layout is None or lines.is_empty():
            return []
        cells, is_record, is_malformed = self.layout.cells(lines)
        for line in lines.filter(is_malformed).head(_MALFORMED_SHOWN - self._shown):
            log.warning("Skipping a line that is not one whole record: %r", line[:120])
            self._shown += 1
        is_record = is_record[is_record | is_malformed]
        return self.monitor.push_cells(cells, is_record, self.layout.mark)

    def checkpoint_text(self) -> str:
        monitor, feed = self.monitor, self._feed
        place = feed.offset, feed.mark(feed.offset), self._sink.length, self.layout
        saved = Checkpoint(VERSION, monitor.fingerprint, *place, monitor.state, self._output)
        return as_json(saved, None)

    def save(self, text: str | None = None) -> None:
        if self._checkpoint is not None:
            with atomic_file(self._checkpoint, force=True, confidential=True) as draft:
                draft.write_text(text or self.checkpoint_text(), encoding="utf-8")

    def resume(self) -> bool:
        """Take up a checkpoint if there is one, and say whether the output is its own."""
        if self._checkpoint is None or not self._checkpoint.exists():
            return False
        saved = _read_checkpoint(self._checkpoint, self.monitor, self._feed)
        self.monitor.state, windows = saved.monitor, saved.monitor.totals.windows
        # A pipe brings new rows, under a header of their own.
        if self._feed.is_file:
            self._feed.seek(saved.read)
            self.layout = saved.layout
        sink = self._sink
        if sink.path and saved.written and not sink.continues(saved.written, windows):
            raise InputError(
                f"{sink.path} lacks windows that the checkpoint covers; restore it, or delete the "
                "checkpoint to start again."
            )
        sink.length = saved.written
        log.info("Resuming after window %d", windows - 1)
        is_named = saved.version == 1 or saved.output == self._output
        return bool(saved.written) or (is_named and sink.continues(0, windows))


def _check_paths(
    output: PathLike | None, checkpoint: PathLike | None, force: bool, inputs: list[object]
) -> None:
    """A checkpoint that exists is read before anything is written, and may claim the output."""
    if checkpoint is not None:
        check_output(checkpoint, force=True, inputs=inputs)
        if is_stream(checkpoint) or is_same_file(checkpoint, output):
            raise InputError(
                f"Cannot keep a checkpoint in {checkpoint}; give it a file of its own."
            )
    if output is not None:
        is_resumed = checkpoint is not None and Path(checkpoint).exists()
        check_output(output, force=force or is_resumed, inputs=inputs)
