"""Checking a release folder against a key that the reader already trusts."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import AliasPath, BaseModel, Field, ValidationError

from synthgate.analyses.results import AnalysisResult
from synthgate.artifacts.attestation import AttestationError, attested_digests, files_in, sha256_of
from synthgate.artifacts.rejudging import Rejudging
from synthgate.artifacts.signing import key_id, trusted_key
from synthgate.artifacts.unchecked import unchecked_of
from synthgate.errors import InputError
from synthgate.gate.verdict import Contract
from synthgate.gate.waivers import Waiver, waivers_of
from synthgate.limits import MAX_ATTESTATION_BYTES
from synthgate.storage import PathLike
from synthgate.storage.home import ATTESTATION_FILE, DATA_STEM, MANIFEST_FILE, REPORT_FILE

_NEWEST_MANIFEST = 2
_LEFT_BY_FILE_MANAGERS = re.compile(r"\.DS_Store|\._.*|(eh)?thumbs\.db|desktop\.ini", re.IGNORECASE)


@dataclass(frozen=True)
class Verification:
    """True only if the folder is, byte for byte, a passing release signed by the trusted key."""

    ok: bool
    problems: tuple[str, ...]
    key_id: str | None
    files: tuple[str, ...] = ()
    privacy: dict[str, Any] | None = None
    """The signed manifest's `epsilon`, `delta` and `unit`."""
    waivers: tuple[Waiver, ...] = ()
    """Each contract that its policy lowered to warn or info, or gave a looser tolerance."""
    privacy_waived: bool = False
    """Whether an earlier synthgate signed it without holding it to the privacy contracts."""
    rejudged: Rejudging | None = None
    """The first policy and verdict, if this policy was chosen after the result was seen."""
    unchecked: dict[str, list[str]] = field(default_factory=dict)
    """By declared analysis, the groups that were too small to be checked."""

    def __bool__(self) -> bool:
        return self.ok


class _PrivacySummary(BaseModel):
    epsilon: Any
    delta: Any
    unit: str


class _ManifestSummary(BaseModel):
    """The part of a manifest that is reported."""

    version: int = 1
    result: str = Field(validation_alias=AliasPath("verdict", "result"))
    privacy: _PrivacySummary
    contracts: tuple[Contract, ...] = ()
    rejudged: Rejudging | None = None
    analyses: tuple[AnalysisResult, ...] = ()


def verify(
    folder: PathLike, key: PathLike | None = None, *, home: PathLike | None = None
) -> Verification:
    """Check a release against the public key in the PEM file `key`, or else the user's own.

    A key inside the folder is never looked for: whoever changed the files could have put it there.
    """
    path = Path(folder)
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where it may not look
        raise InputError(f"{path} is not a release folder that you can read.")
    public = trusted_key(key, home)
    if public is None:
        return Verification(False, ("No key is trusted: pass the sender's with --key.",), None)
    try:
        return _verify(path, public)
    except AttestationError as error:
        return Verification(False, (str(error),), key_id(public))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _verify(folder: Path, public: Ed25519PublicKey) -> Verification:
    envelope = folder / ATTESTATION_FILE
    if not envelope.is_file():
        raise AttestationError(f"{ATTESTATION_FILE} is missing: only a passing release has one.")
    if envelope.stat().st_size > MAX_ATTESTATION_BYTES:
        raise AttestationError(f"{ATTESTATION_FILE} is too large to be an attestation.")
    digests = attested_digests(envelope.read_bytes(), public)
    if problems := tuple(_file_problems(folder, digests)):
        return Verification(False, problems, key_id(public))
    manifest = _passing_manifest((folder / MANIFEST_FILE).read_bytes(), digests[MANIFEST_FILE])
    privacy, waivers = manifest.privacy.model_dump(), waivers_of(manifest.contracts)
    is_waived = any(waiver.waives_privacy for waiver in waivers)
    return Verification(
        True,
        (),
        key_id(public),
        tuple(digests),
        privacy,
        waivers,
        is_waived,
        manifest.rejudged,
        unchecked_of(manifest.analyses),
    )


def _file_problems(folder: Path, digests: dict[str, str]) -> Iterator[str]:
    has_data = any(name.startswith((f"{DATA_STEM}.", f"{DATA_STEM}/")) for name in digests)
    if not (has_data and {MANIFEST_FILE, REPORT_FILE} <= digests.keys()):
        yield "The attestation does not cover the data, the manifest and the report."
    present = {name: path for name, path in files_in(folder).items() if name != ATTESTATION_FILE}
    for name in sorted(present.keys() | digests.keys()):
        if name not in present:
            yield f"{name} is missing."
        elif name not in digests and _LEFT_BY_FILE_MANAGERS.fullmatch(present[name].name):
            # Such a file can hold anything, so its name alone does not excuse it.
            yield (
                f"{name} was added after signing. macOS and Windows leave hidden files of this "
                f"name in folders that they show or copy: delete {present[name]} and verify again."
            )
        elif name not in digests:
            yield f"{name} was added after signing."
        elif present[name].is_symlink() or not present[name].is_file():
            yield f"{name} is not a plain file."
        elif sha256_of(present[name]) != digests[name]:
            yield f"{name} was changed after signing."


def _passing_manifest(content: bytes, digest: str) -> _ManifestSummary:
    # The file is read a second time here, so these bytes are checked again before use.
    if hashlib.sha256(content).hexdigest() != digest:
        raise AttestationError(f"{MANIFEST_FILE} was changed after signing.")
    try:
        manifest = _ManifestSummary.model_validate_json(content)
    except ValidationError:
        raise AttestationError(f"{MANIFEST_FILE} is not a synthgate manifest.") from None
    if manifest.version > _NEWEST_MANIFEST:
        raise AttestationError(
            f"The manifest has version {manifest.version}, which may hold waivers that this "
            "synthgate cannot read: upgrade it."
        )
    if manifest.result != "pass":
        raise AttestationError(f"The manifest's verdict is {manifest.result!r}, not a pass.")
    return manifest
