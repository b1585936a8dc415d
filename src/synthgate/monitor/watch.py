"""Running a monitor from a pipe or a file to JSON Lines, so that it can be killed and resumed.

A checkpoint holds the monitor's state with the lengths of the input read and the output written.
It is saved after the output is on disk; on resuming, output past that length is cut and redone.
"""

import logging
from contextlib import closing
from pathlib import Path

from synthgate.errors import InputError
from synthgate.io.feed import Feed, open_feed
from synthgate.io.reading import TableLike
from synthgate.io.records import Layout, layout_of, split_lines
from synthgate.jsonable import as_json
from synthgate.monitor.checkpoint import VERSION, Checkpoint, read_checkpoint
from synthgate.monitor.monitor import Monitor, Report, Totals
from synthgate.monitor.window_log import WindowLog
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.storage import PathLike, atomic_file, check_output, is_same_file, is_stream

log = logging.getLogger(__name__)

_MALFORMED_SHOWN = 5  # A round number, not tuned.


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
    if run.monitor.waiting:
        log.info(
            "The last %s rows were not judged: they fill no window.", f"{run.monitor.waiting:,}"
        )
    return run.monitor.totals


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
        saved = Checkpoint(
            VERSION,
            self.monitor.fingerprint,
            self._feed.offset,
            self._feed.mark(self._feed.offset),
            self._sink.length,
            self.layout,
            self.monitor.state,
            self._output,
        )
        return as_json(saved, None)

    def save(self, text: str | None = None) -> None:
        if self._checkpoint is not None:
            with atomic_file(self._checkpoint, force=True, confidential=True) as draft:
                draft.write_text(text or self.checkpoint_text(), encoding="utf-8")

    def resume(self) -> bool:
        """Take up a checkpoint if there is one, and say whether the output is its own."""
        if self._checkpoint is None or not self._checkpoint.exists():
            return False
        saved = read_checkpoint(self._checkpoint, self.monitor, self._feed)
        self.monitor.state, windows = saved.monitor, saved.monitor.totals.windows
        # A pipe brings new rows, under a header of their own.
        if self._feed.is_file:
            self._feed.seek(saved.read)
            self.layout = saved.layout
        self._sink.resume(saved.written, windows)
        log.info("Resuming after window %d", windows - 1)
        is_named = saved.version == 1 or saved.output == self._output
        return bool(saved.written) or (is_named and self._sink.continues(0, windows))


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
