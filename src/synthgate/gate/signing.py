"""The user's Ed25519 key."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from synthgate.errors import InputError
from synthgate.storage import PathLike, data_folder, data_path, draft_path, flush_to_disk

KEY_FILE = "signing-key.pem"
_MAX_KEY_BYTES = 1 << 16
_UNREADABLE_KEY = (OSError, ValueError, TypeError, UnsupportedAlgorithm)


def signing_key(home: PathLike | None = None) -> Ed25519PrivateKey:
    """The user's private key, made on first use and readable by its owner alone."""
    path = data_folder(home) / KEY_FILE
    if not path.exists():
        _create_key(path)
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except _UNREADABLE_KEY:
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            f"The signing key {path} is damaged or unreadable: restore it from a backup, or move "
            "it away to start a new key."
        )
    return key


def trusted_key(key: PathLike | None, home: PathLike | None = None) -> Ed25519PublicKey | None:
    """The public key in the PEM file `key`, or else the user's own if there is one."""
    if key is None:
        return signing_key(home).public_key() if (data_path(home) / KEY_FILE).exists() else None
    try:
        with Path(key).open("rb") as file:
            public = serialization.load_pem_public_key(file.read(_MAX_KEY_BYTES))
    except _UNREADABLE_KEY:
        public = None
    if not isinstance(public, Ed25519PublicKey):
        raise InputError(
            f"Cannot read {key} as an Ed25519 public key in PEM, such as `synthgate key` prints."
        )
    return public


def public_pem(key: Ed25519PublicKey) -> str:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def key_id(key: Ed25519PublicKey) -> str:
    """The SHA-256 of the key's DER form."""
    der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).hexdigest()


def _create_key(path: Path) -> None:
    pem = Ed25519PrivateKey.generate().private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    draft = draft_path(path)
    try:
        draft.touch(mode=0o600, exist_ok=False)
        draft.write_bytes(pem)
        flush_to_disk(draft)
        # A link never replaces: of several first runs at once, all end up with the same key.
        with suppress(FileExistsError):
            os.link(draft, path)
    except OSError as error:
        raise InputError(f"Cannot write the signing key {path}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)
