"""Running a monitor from a pipe or a file to JSON Lines, so that it can be killed and resumed.

A checkpoint holds the monitor's state with the lengths of the input read and the output written.
It is saved after the output is on disk; on resuming, output past that length is cut and redone.
"""

import json
import logging
from contextlib import closing
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from synthgate.errors import InputError
from synthgate.io.feed import Feed, open_feed
from synthgate.io.reading import TableLike
from synthgate.io.records import Layout, layout_of, split_lines
from synthgate.jsonable import as_json
from synthgate.monitor.monitor import Monitor, Report, Totals
from synthgate.monitor.window_log import WindowLog
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.storage import PathLike, check_output, is_same_file, is_stream, written_whole

log = logging.getLogger(__name__)

CHECKPOINT_VERSION = 2
"""Version 1 did not name its output, and its layout had two fields more."""
_CHECKPOINT_START = b'{"version":'
_MALFORMED_SHOWN = 5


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
        run = _Run(Monitor(reference, spec), feed, sink, spec, checkpoint)
        if not run.resume() and output is not None:
            check_output(output, force=force)
        # Saved before the first window is written, so that no kill leaves an output with no claim.
        start: str | None = run.state()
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


class _Run:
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
            wanted = list(self.monitor.types)
            self.layout, above = layout_of(lines, wanted, self._spec.input, self._feed.label)
            lines = lines[above:]
        if self.layout is None or lines.is_empty():
            return []
        cells, is_record, is_malformed = self.layout.cells(lines)
        for line in lines.filter(is_malformed).head(_MALFORMED_SHOWN - self._shown):
            log.warning("Skipping a line that is not one whole record: %r", line[:120])
            self._shown += 1
        return self.monitor.push_cells(cells, is_record[is_record | is_malformed], self.layout.mark)

    def state(self) -> str:
        saved = {
            "version": CHECKPOINT_VERSION,
            "fingerprint": self.monitor.fingerprint,
            "read": self._feed.offset,
            "mark": self._feed.mark(self._feed.offset),
            "output": self._output,
            "written": self._sink.length,
            "layout": self.layout and asdict(self.layout),
            "monitor": self.monitor.state(),
        }
        return as_json(saved, None)

    def save(self, state: str | None = None) -> None:
        if self._checkpoint is not None:
            with written_whole(self._checkpoint, force=True, confidential=True) as draft:
                draft.write_text(state or self.state(), encoding="utf-8")

    def resume(self) -> bool:
        """Take up a checkpoint if there is one, and say whether the output is its own."""
        if self._checkpoint is None or not self._checkpoint.exists():
            return False
        try:
            with self._checkpoint.open("rb") as file:  # another file may be of any size
                is_checkpoint = file.peek().startswith(_CHECKPOINT_START)
                saved = json.loads(file.read() if is_checkpoint else "")
            if mismatch := self._mismatch(saved):
                raise InputError(
                    f"The checkpoint {self._checkpoint} {mismatch}; delete it to start again."
                )
            self.monitor.restore(saved["monitor"])
            # A pipe brings new rows, under a header of their own.
            if self._feed.is_file:
                self._feed.seek(saved["read"])
                layout = saved["layout"]
                self.layout = layout and Layout(*(layout[each.name] for each in fields(Layout)))
            written, windows = int(saved["written"]), self.monitor.totals.windows
            self._sink.resume(written, windows)
            log.info("Resuming after window %d", windows - 1)
            is_named = saved.get("output", self._output) == self._output
            return bool(written) or (is_named and self._sink.continues(0, windows))
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{self._checkpoint} is not a readable checkpoint, and is left as it is; name "
                "another file, or delete it to start again."
            ) from error

    def _mismatch(self, saved: dict[str, Any]) -> str | None:
        if saved["version"] not in (1, CHECKPOINT_VERSION):
            return f"has version {saved['version']!r:.20}, which a later synthgate wrote"
        if saved["fingerprint"] != self.monitor.fingerprint:
            return "was made with another reference or other settings"
        if saved["mark"] != self._feed.mark(saved["read"]):
            return f"was made from a stream other than {self._feed.label}"
        return None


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
