"""Files that are compressed with gzip, bzip2 or xz, or are the only one in a zip archive."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from synthgate.errors import InputError
from synthgate.limits import MAX_EXPANSION, SMALL_UNPACKED_BYTES
from synthgate.storage.home import DATA_STEM

ZIP = ".zip"
_MODULES: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
COMPRESSIONS = (*_MODULES, ZIP)
_ENCRYPTED = 1
"""A bit among the flags of a zip archive's member."""


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSIONS


@contextmanager
def explain_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except NotImplementedError:  # such as the Deflate64 of Windows
        raise InputError(f"{path} is packed in a way that cannot be read; unpack it.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}.") from error


def open_bytes(path: Path) -> io.BufferedReader:
    """The file's contents, unpacked as they are read. Nothing reaches the disk."""
    suffix = path.suffix.lower()
    if suffix == ZIP:
        with zipfile.ZipFile(path) as archive:  # An open member keeps the file open.
            return io.BufferedReader(_Limited(archive.open(zip_member(path)), path))
    if suffix in _MODULES:
        return io.BufferedReader(_Limited(_MODULES[suffix].open(path), path))
    return path.open("rb")


def zip_member(path: Path) -> str:
    """The name of an archive's one file, apart from those that macOS adds."""
    with explain_read_errors(path), zipfile.ZipFile(path) as archive:
        members = [
            each
            for each in archive.infolist()
            if not (each.is_dir() or PurePosixPath(each.filename).name.startswith("."))
        ]
    if len(members) != 1:
        raise InputError(
            f"{path} holds {len(members):,} files, and an archive is read only if it holds one; "
            "unpack it, and name the table."
        )
    if members[0].flag_bits & _ENCRYPTED:
        raise InputError(f"{path} has a password; unpack it, and name the table.")
    return members[0].filename


class _Limited(io.RawIOBase):
    """Stops a small file from unpacking to more than memory or time allows."""

    def __init__(self, file: Any, path: Path) -> None:
        self._file, self._path = file, path
        self._limit = max(SMALL_UNPACKED_BYTES, MAX_EXPANSION * path.stat().st_size)

    def readinto(self, buffer: Any) -> int:
        count: int = self._file.readinto(buffer)
        if self._file.tell() > self._limit:
            raise InputError(
                f"{self._path} unpacks to over {MAX_EXPANSION} times its size, which is the limit "
                f"past {SMALL_UNPACKED_BYTES >> 20} MiB; unpack it yourself if you trust it."
            )
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def tell(self) -> int:
        return int(self._file.tell())

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()


@contextmanager
def compressing(stream: IO[bytes], compression: str, extension: str) -> Iterator[Any]:
    """With no time in it, so that equal rows give equal bytes. The levels favour speed."""
    if compression == ZIP:
        member = zipfile.ZipInfo(DATA_STEM + extension)
        member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
        with (
            zipfile.ZipFile(stream, "w") as archive,
            archive.open(member, "w", force_zip64=True) as packed,
        ):
            yield packed
        return
    openers: dict[str, Any] = {
        ".gz": lambda: gzip.GzipFile("", "wb", compresslevel=3, fileobj=stream, mtime=0),
        ".bz2": lambda: bz2.BZ2File(stream, "wb"),
        ".xz": lambda: lzma.LZMAFile(stream, "wb", preset=1),  # noqa: SIM115
    }
    with openers[compression]() as packed:
        yield packed
