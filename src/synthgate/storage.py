"""Where synthgate keeps its own files, and how any file is written whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_data_path

from synthgate.errors import InputError

PathLike = str | os.PathLike[str]


def data_path(home: PathLike | None = None) -> Path:
    """The folder of the ledger, the key and kept models: `home`, SYNTHGATE_HOME or the user's."""
    return Path(home or os.environ.get("SYNTHGATE_HOME") or user_data_path("synthgate", False))


def data_folder(home: PathLike | None = None) -> Path:
    """`data_path`, made if it is not there."""
    folder = data_path(home)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {folder} as the data folder: {error.strerror}.") from error
    return folder


def require_writable(path: Path) -> None:
    """Refuse an output path before any work is done, or any budget spent, for it."""
    existing = next(parent for parent in path.absolute().parents if parent.exists())
    if not existing.is_dir():
        raise InputError(f"Cannot write {path}: {existing} is not a folder.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: the folder {existing} is not writable.")


def is_same_file(first: object, second: object) -> bool:
    """Whether both are paths, and lead to one file."""
    if not (isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike)):
        return False
    return Path(first).resolve() == Path(second).resolve()


def draft_path(path: Path) -> Path:
    """A hidden sibling of `path` with the same extensions, so that renaming it is atomic."""
    return path.with_name(f".draft-{secrets.token_hex(4)}-{path.name}")


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def written_whole(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to. It replaces `path` only if the block finishes."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"Cannot write {target}: it is a folder.")
    draft = draft_path(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            flush_to_disk(draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error
