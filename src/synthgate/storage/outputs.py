"""What may be written where, and writing it whole or not at all.

A place is checked before work is done or budget is spent, and again when it is written.
"""

import logging
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from synthgate.errors import InputError
from synthgate.storage.drafts import (
    DRAFT_PREFIX,
    draft_folder,
    remove_abandoned,
    remove_on_failure,
    require_space,
    scratch_folder,
)
from synthgate.storage.home import (
    ATTESTATION_FILE,
    KEY_FILE,
    LEDGER_FILE,
    MANIFEST_FILE,
    MODELS_FOLDER,
    REAL_TABLES_FILE,
    RUNS_FOLDER,
    PathLike,
    data_paths,
    real_tables,
)

log = logging.getLogger(__name__)

_OWNER_ONLY = 0o600
_RUN_MODEL = re.compile(r"[0-9a-f]{16}\.synthgate", re.IGNORECASE)
_KEY_OR_DATABASE = re.compile(
    rb"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----|SQLite format 3\0|.{8}DUCK.\0"
)


def check_output(
    path: PathLike, *, force: bool, inputs: Iterable[object] = (), home: PathLike | None = None
) -> None:
    """Refuse an output file before any work is done, or any budget spent, for it.

    `inputs` are what the run reads; those that are not paths are passed over.
    """
    with writing_to(path):
        if is_stream(path):
            _require_unread(path, Path(path), inputs)
            _require_permission(path)
            return
        target = file_target(path, force=force, inputs=inputs, home=home)
        if _is_kept_model(target, home):
            raise _refusal(path, "that folder is for the models that synthgate keeps")
        _try_writing(path, target)


def check_folder(
    path: PathLike, *, inputs: Iterable[object] = (), home: PathLike | None = None
) -> None:
    """Refuse an output folder that is not new or empty, or that cannot be filled."""
    with writing_to(path):
        target = resolve_output(path)
        taken = f"{path} already exists, and is not an empty folder"
        if target.exists() and not target.is_dir():
            raise InputError(f"{taken}; name a new one.")
        remove_abandoned(target)
        if target.exists() and (held := min(os.listdir(target), default=None)):  # noqa: PTH208
            raise InputError(f"{taken}: it holds {held}. Name a new folder.")
        _require_unread(path, target, inputs)
        _require_unreserved(path, target, home)
        file = target / ATTESTATION_FILE
        _try_writing(path, file)
        require_space(existing_parent(file))


def check_addition(path: PathLike, home: PathLike | None = None) -> None:
    """Refuse a database file, old or new, that is synthgate's own or lies in a release."""
    with writing_to(path):
        _require_unreserved(path, resolve_output(path), home)


def file_target(
    path: PathLike, *, force: bool, inputs: Iterable[object] = (), home: PathLike | None = None
) -> Path:
    """Where writing to `path` leads, once links are followed, if a file may be put there."""
    target = resolve_output(path)
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise InputError(f"Cannot write {path}: it is a folder; name a file.")
    _require_unread(path, target, inputs)
    _require_unreserved(path, target, home)
    if not target.exists():
        return target
    if not target.is_file():
        raise _refusal(path, "it is a disk or a socket, not a file")
    if _is_kept_model(target, home) or _is_key_or_database(target):
        raise _refusal(path, "a private key, a database or a kept model is never replaced")
    if any(_is_within(target, table) for each in data_paths(home) for table in real_tables(each)):
        raise _refusal(path, "it is a real table that synthgate has fitted or released")
    if not force:
        raise InputError(
            f"{path} already exists; name another file, or replace it with --force "
            "(in Python, force=True)."
        )
    _require_permission(path)
    # In a sticky folder such as /tmp, only a file's owner or the folder's may replace it.
    folder = target.parent.stat()
    owners = (0, folder.st_uid, target.stat().st_uid)
    if folder.st_mode & stat.S_ISVTX and os.geteuid() not in owners:
        raise _refusal(path, "it belongs to another user")
    return target


def require_writable(path: Path) -> None:
    """Refuse a place for a file of synthgate's own."""
    with writing_to(path):
        _try_writing(path, resolve_output(path))


@contextmanager
def writing_to(path: PathLike) -> Iterator[None]:
    """Report what the system refuses, such as a full disk, as an error about `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def resolve_output(path: PathLike) -> Path:
    """The absolute path with no links. A link to nothing may be to a disk that is not mounted."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise InputError(f"Cannot write {path!r}: that is not the name of a file or a folder.")
    given = Path(path).absolute()
    for each in (given, *given.parents):
        if each.is_symlink() and not each.exists():
            raise _refusal(path, f"{each} is a link to {each.readlink()}, which does not exist")
    return given.resolve()


def existing_parent(target: Path) -> Path:
    return next((parent for parent in target.parents if parent.exists()), target)


def is_stream(path: PathLike) -> bool:
    """Whether it is a pipe, or a device such as /dev/null: written to, and never replaced."""
    try:
        mode = Path(path).stat().st_mode
    except (OSError, TypeError, ValueError):
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)


def is_same_file(first: object, second: object) -> bool:
    """Whether both are paths, and lead to one file, by any link or spelling."""
    if not (isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike)):
        return False
    with suppress(OSError, ValueError):
        return Path(first).samefile(second)
    with suppress(OSError, ValueError):
        return os.path.realpath(first) == os.path.realpath(second)
    return False


def _try_writing(path: PathLike, target: Path) -> None:
    """Make the same names in a draft, since only the file system knows which it will take."""
    parent = existing_parent(target)
    if not parent.is_dir():
        raise InputError(f"Cannot write {path}: {parent} is not a folder.")
    try:
        with draft_folder(parent) as draft:
            trial = draft / target.relative_to(parent)
            trial.parent.mkdir(parents=True, exist_ok=True)
            trial.touch()
    except PermissionError as error:
        raise InputError(f"Cannot write {path}: the folder {parent} is not writable.") from error


def _is_within(path: Path, other: object) -> bool:
    return any(is_same_file(each, other) for each in (path, *path.parents))


def _require_unread(path: PathLike, target: Path, inputs: Iterable[object]) -> None:
    for each in inputs:
        if is_same_file(target, each):
            raise _refusal(path, "this run reads it")
        if not (isinstance(each, str | os.PathLike) and each and os.path.isdir(each)):  # noqa: PTH112
            continue
        # A folder's file may be a link to one outside it, and the other way round.
        linked = target.is_file() and any(is_same_file(target, f) for f in Path(each).rglob("*"))
        parent = Path(path).parent
        if linked or _is_within(target, each) or _is_within(resolve_output(parent), each):
            raise _refusal(path, f"it is in the folder {each}, and this run reads it")


def _require_unreserved(path: PathLike, target: Path, home: PathLike | None) -> None:
    """The key and the ledger are known by name, so those of any data folder are safe."""
    parent = existing_parent(target)
    added = target.parts[len(parent.parts) :]
    for name in map(str.casefold, (Path(path).name, target.name, *added)):
        # SQLite's journal and other side files add a suffix to the ledger's name.
        if name in (KEY_FILE, REAL_TABLES_FILE) or name.startswith(LEDGER_FILE):
            raise _refusal(path, f"{name} is the name of a file in synthgate's data folder")
    for folder in data_paths(home):
        for name in (MODELS_FOLDER, RUNS_FOLDER, KEY_FILE, LEDGER_FILE):
            if _is_within(Path(os.path.realpath(folder / name)), target):
                raise _refusal(path, f"synthgate's data folder, {folder}, needs that place")
    if all((parent / name).exists() for name in (ATTESTATION_FILE, MANIFEST_FILE)):
        raise _refusal(path, f"{parent} is a signed release, which would no longer verify")


def _is_kept_model(target: Path, home: PathLike | None) -> bool:
    folder = target.parent
    if any(is_same_file(folder, each / MODELS_FOLDER) for each in data_paths(home)):
        return True
    own = (folder.parent / name for name in (LEDGER_FILE, KEY_FILE))
    is_ours = _RUN_MODEL.fullmatch(target.name) or any(map(os.path.lexists, own))
    return folder.name.casefold() == MODELS_FOLDER and bool(is_ours)


def _is_key_or_database(target: Path) -> bool:
    """A link to a key or a ledger, or a backup of one, may have any name."""
    with target.open("rb") as file:
        return bool(_KEY_OR_DATABASE.match(file.read(64)))


def _require_permission(path: PathLike) -> None:
    if not os.access(path, os.W_OK):
        raise _refusal(path, "it is write-protected")


def _refusal(path: PathLike, reason: str) -> InputError:
    return InputError(f"Cannot write {path}: {reason}. Name another place.")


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
            target = folder / file.name
            if file.is_dir() and not os.path.lexists(target):
                _flush_to_disk(file)
                file.rename(target)
            elif file.is_dir() or not place_new(file, target):
                raise InputError(f"{target} appeared during the run, and is left as it is.")
            placed.enter_context(remove_on_failure(target))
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
    if file.is_dir():
        for each in file.iterdir():
            _flush_to_disk(each)
        _flush_names(file)
        return
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())


def _flush_names(folder: Path) -> None:
    with suppress(OSError):  # not every system can flush a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
