"""The release folder: written whole or not at all, and never over an earlier one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from synthgate.errors import InputError
from synthgate.storage import draft_path, flush_to_disk, require_writable

DATA_STEM = "synthetic"
MANIFEST_FILE = "manifest.synth.json"
REPORT_FILE = "report.html"
ATTESTATION_FILE = "attestation.dsse.json"


def require_unused(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and a release never replaces anything.")
    require_writable(folder.resolve())


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a draft folder, which takes the name `folder` only if the block finishes."""
    target = folder.resolve()
    draft = draft_path(target)
    try:
        draft.mkdir(parents=True)
        yield draft
        for file in draft.iterdir():
            flush_to_disk(file)
        # Both calls fail on a folder that another run has filled in the meantime.
        if target.exists():
            target.rmdir()
        draft.rename(target)
    except OSError as error:
        raise InputError(f"Cannot write the release to {folder}: {error.strerror}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
