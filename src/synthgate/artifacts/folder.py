"""The release folder: written whole or not at all, and never over an earlier one."""

from contextlib import AbstractContextManager
from pathlib import Path

from synthgate.storage import PathLike, check_folder, whole_folder
from synthgate.storage.names import ATTESTATION_FILE, DATA_STEM, MANIFEST_FILE, REPORT_FILE

__all__ = [
    "ATTESTATION_FILE",
    "DATA_STEM",
    "MANIFEST_FILE",
    "REPORT_FILE",
    "new_folder",
    "require_unused",
]

require_unused = check_folder


def new_folder(folder: PathLike) -> AbstractContextManager[Path]:
    """A draft of the release. The signature arrives last, so a part of one never verifies."""
    return whole_folder(folder, last=ATTESTATION_FILE)
