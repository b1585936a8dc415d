"""What the data folder keeps of each release, so that it can be judged again.

A folder that did not pass is unsigned and has no rows. So the run keeps its own record, and the
files that no gate has passed, encrypted under the signing key: the rows, their dictionary and any
model that would go out with them.
"""

import hmac
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from pydantic import Field, ValidationError

from synthgate.artifacts.attestation import sha256_of
from synthgate.artifacts.findings import Record
from synthgate.artifacts.manifest import Manifest
from synthgate.errors import InputError
from synthgate.gate.evidence import Evidence
from synthgate.jsonable import as_json
from synthgate.limits import MAX_MANIFEST_BYTES
from synthgate.spec.tables import TABLE_NAME
from synthgate.storage import PathLike, atomic_file, data_path, writing_to
from synthgate.storage.home import (
    DATA_STEM,
    DICTIONARY_FILE,
    MANIFEST_FILE,
    MODEL_FILE,
    RUNS_FOLDER,
    name_in_release,
)

_BLOCK_BYTES = 1 << 20


class DataFile(Record):
    name: Annotated[
        str,
        Field(pattern=rf"^({DATA_STEM}(/{TABLE_NAME})?(\.\w+)*|{DICTIONARY_FILE}|{MODEL_FILE})$"),
    ]
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

    @classmethod
    def of(cls, path: Path) -> "DataFile":
        return cls(name=name_in_release(path), sha256=sha256_of(path))


class KeptRun(Record):
    version: Literal[2] = 2
    manifest: Manifest
    evidence: Evidence
    files: tuple[DataFile, ...]
    """The rows that were measured, and then what goes with them. None if no row was drawn."""


class _Versioned(Record):
    version: int


_Stored = TypeVar("_Stored", Manifest, KeptRun)


class KeptRuns:
    def __init__(self, home: PathLike | None) -> None:
        self.folder = data_path(home) / RUNS_FOLDER

    def keep(self, run: KeptRun, files: Sequence[Path], key: Ed25519PrivateKey) -> None:
        """Keep the record, and those of the run's files that are given."""
        with writing_to(self.folder):
            self.folder.mkdir(mode=0o700, exist_ok=True)
        paths = {name_in_release(path): path for path in files}
        for data in run.files:
            if (path := paths.get(data.name)) and not self._copy(data).exists():
                with atomic_file(self._copy(data), confidential=True) as draft:
                    _apply_cipher(path, draft, data, key)
        with atomic_file(self.folder / f"{run.manifest.trace.id}.json", confidential=True) as draft:
            draft.write_text(as_json(run, indent=None), encoding="utf-8")

    def behind(self, folder: Path) -> KeptRun:
        """The record of the run that wrote `folder`, if its manifest still says the same."""
        manifest = _read_manifest(folder / MANIFEST_FILE)
        path = self.folder / f"{manifest.trace.id}.json"
        if manifest.version < 2:
            raise InputError(
                f"{folder} was written by an earlier synthgate, which kept no record to check its "
                "measurements against: make a new release with the new spec."
            )
        try:
            if not re.fullmatch("[0-9a-f]+", manifest.trace.id):
                raise FileNotFoundError
            run = _parse(KeptRun, path.read_bytes(), path)
        except FileNotFoundError:
            raise InputError(
                f"{self.folder} has no record of the run that wrote {folder}, so its measurements "
                "cannot be trusted: set SYNTHGATE_HOME to the data folder that the run used."
            ) from None
        except (OSError, ValidationError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is damaged"
            raise InputError(
                f"Cannot read {path}: {cause}. Restore it, or release again."
            ) from None
        if as_json(manifest) != as_json(run.manifest):
            raise InputError(
                f"{folder / MANIFEST_FILE} is not as its run wrote it, so its measurements cannot "
                "be trusted: restore it, or make a new release."
            )
        return run

    def restore(
        self, data: DataFile, folder: Path, scratch: Path, key: Ed25519PrivateKey
    ) -> Path | None:
        """A copy in `scratch` of that very file, from `folder` or from here."""
        copy = scratch / data.name
        with writing_to(copy):
            copy.parent.mkdir(exist_ok=True)
            if (folder / data.name).is_file():
                shutil.copyfile(folder / data.name, copy)
                if DataFile.of(copy) == data:
                    return copy
            if self._copy(data).is_file():
                _apply_cipher(self._copy(data), copy, data, key)
                if DataFile.of(copy) == data:
                    return copy
        return None

    def _copy(self, data: DataFile) -> Path:
        stem = re.split("[./]", data.name)[0]
        return self.folder / f"{data.sha256}.{'rows' if stem == DATA_STEM else stem}"


def _read_manifest(path: Path) -> Manifest:
    try:
        with path.open("rb") as file:
            return _parse(Manifest, file.read(MAX_MANIFEST_BYTES), path)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Name a folder that `release` wrote."
        ) from error
    except ValidationError:
        raise InputError(f"{path} is not a manifest that this synthgate can read.") from None


def _parse(kind: type[_Stored], content: bytes, path: Path) -> _Stored:
    """The version is read first, so that a later format is not taken for damage."""
    newest = kind.model_fields["version"].default
    if (version := _Versioned.model_validate_json(content).version) > newest:
        raise InputError(
            f"{path} has format version {version}, and this synthgate reads up to {newest}; "
            "upgrade synthgate."
        )
    return kind.model_validate_json(content)


def _apply_cipher(source: Path, target: Path, data: DataFile, key: Ed25519PrivateKey) -> None:
    """AES-CTR, which is its own inverse. Each content has its own key, so a fixed nonce is safe."""
    secret = hmac.digest(key.private_bytes_raw(), f"kept rows {data.sha256}".encode(), "sha256")
    cipher = Cipher(algorithms.AES(secret), modes.CTR(bytes(16))).encryptor()
    with source.open("rb") as plain, target.open("wb") as file:
        while block := plain.read(_BLOCK_BYTES):
            file.write(cipher.update(block))
