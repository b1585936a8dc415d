"""Writing a file or a folder whole or not at all."""

import logging
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from synthgate.errors import InputError
from synthgate.storage.drafts import DRAFT_PREFIX, draft_folder, remove_on_failure, scratch_folder
from synthgate.storage.home import PathLike
from synthgate.storage.outputs import (
    existing_parent,
    file_target,
    is_stream,
    resolve_output,
    writing_to,
)

log = logging.getLogger(__name__)

_OWNER_ONLY = 0o600


@contextmanager
def atomic_file(
    path: PathLike, *, force: bool = False, confidential: bool = False
) -> Iterator[Path]:
    """Yield a path to write to. It takes the name `path` only if the block finishes.

    Only `force` replaces a file. A `confidential` one can be read by its owner alone.
    """
    with writing_to(path):
        if is_stream(path):
            with scratch_folder() as folder:
                yield (draft := folder / Path(path).name)
                with draft.open("rb") as file, Path(path).open("wb") as stream:
                    shutil.copyfileobj(file, stream)
            return
        target = file_target(path, force=force)
        with draft_folder(existing_parent(target)) as folder:
            draft = folder / target.name
            draft.touch(_OWNER_ONLY if confidential else 0o666)
            yield draft
            target.parent.mkdir(parents=True, exist_ok=True)
            if force and target.exists():
                _flush_to_disk(draft)
                _copy_permissions(target, draft, confidential)
                draft.replace(target)
            elif not place_new(draft, target):
                raise InputError(f"{path} appeared during the run, and is left as it is.")
        _flush_names(target.parent)


@contextmanager
def atomic_folder(path: PathLike, *, last: str = "", shared: bool = False) -> Iterator[Path]:
    """Yield a folder to fill. Its files appear in `path` only if the block finishes.

    A new folder appears at once. An existing one stays itself, with its mode and its owner, and
    gets the file named `last` after the others. Other users' processes can reach a `shared` draft
    as far as the umask lets them.
    """
    with writing_to(path):
        target = resolve_output(path)
        parent = target if target.is_dir() else existing_parent(target)
        with draft_folder(parent, 0o777 if shared else 0o700) as draft:
            yield draft
            files = sorted(draft.iterdir(), key=lambda file: (file.name == last, file.name))
            if target.exists():
                _move_into(target, files)
            else:
                for file in files:
                    _flush_to_disk(file)
                target.parent.mkdir(parents=True, exist_ok=True)
                draft.rename(target)
        _flush_names(target)
        _flush_names(target.parent)


def place_new(draft: Path, target: Path) -> bool:
    """Give a finished file the name `target`, unless that is taken. Says whether it did.

    Renaming would replace a file that has just appeared, and linking does not. Without hard links,
    the name is first taken by an empty file, which a reader may see for a moment.
    """
    _flush_to_disk(draft)
    try:
        os.link(draft, target)
    except FileExistsError:
        return False
    except OSError:
        try:
            target.touch(_OWNER_ONLY, exist_ok=False)
        except FileExistsError:
            return False
        with remove_on_failure(target):
            draft.replace(target)
    return True


def _move_into(folder: Path, files: list[Path]) -> None:
    others = [each.name for each in folder.iterdir() if not each.name.startswith(DRAFT_PREFIX)]
    with ExitStack() as placed:
        for file in files:
            if not place_new(file, folder / file.name):
                raise InputError(
                    f"{folder / file.name} appeared during the run, and is left as it is."
                )
            placed.enter_context(remove_on_failure(folder / file.name))
    if others:
        log.warning("%s appeared in %s during the run; move it out.", min(others), folder)


def _copy_permissions(old: Path, new: Path, confidential: bool) -> None:
    """Nobody may read the new file who could not read the old one."""
    before = old.stat()
    mode = stat.S_IMODE(before.st_mode) & (_OWNER_ONLY if confidential else 0o777)
    if not confidential:
        with suppress(OSError):  # for an access control list; some file systems have no modes
            shutil.copystat(old, new)
            os.utime(new)
        for owner, group in ((-1, before.st_gid), (before.st_uid, -1)):
            with suppress(OSError, AttributeError):  # not every user may, and Windows cannot
                os.chown(new, owner, group)
        if new.stat().st_gid != before.st_gid:
            mode &= ~stat.S_IRWXG
    if stat.S_IMODE(new.stat().st_mode) != mode:
        with suppress(PermissionError):  # as on FAT, where all files have one mode
            new.chmod(mode)


def _flush_to_disk(file: Path) -> None:
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())


def _flush_names(folder: Path) -> None:
    with suppress(OSError):  # not every system can flush a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
