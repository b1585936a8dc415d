"""Where synthgate keeps its own files, and how it writes without losing or exposing any."""

from synthgate.storage.drafts import draft_folder, scratch_folder
from synthgate.storage.home import PathLike, data_folder, data_path, record_real_tables
from synthgate.storage.outputs import (
    atomic_file,
    atomic_folder,
    check_addition,
    check_folder,
    check_output,
    is_same_file,
    is_stream,
    place_new,
    require_writable,
    writing_to,
)

__all__ = [
    "PathLike",
    "atomic_file",
    "atomic_folder",
    "check_addition",
    "check_folder",
    "check_output",
    "data_folder",
    "data_path",
    "draft_folder",
    "is_same_file",
    "is_stream",
    "place_new",
    "record_real_tables",
    "require_writable",
    "scratch_folder",
    "writing_to",
]
