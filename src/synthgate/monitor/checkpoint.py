"""A monitor's progress on disk, from which a later run carries on."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, NonNegativeInt, TypeAdapter

from synthgate.errors import InputError
from synthgate.io.feed import Feed
from synthgate.io.records import Layout
from synthgate.monitor.monitor import Monitor, MonitorState

VERSION = 2
"""Version 1 did not name its output, and its layout had two fields more."""
_START = b'{"version":'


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


def read_checkpoint(path: Path, monitor: Monitor, feed: Feed) -> Checkpoint:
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
