"""The user's Ed25519 key."""

import hashlib
import logging
import os
import time
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from synthgate.errors import InputError
from synthgate.storage import PathLike, data_folder, data_path, draft_folder, place_new
from synthgate.storage.home import KEY_FILE

log = logging.getLogger(__name__)

_NOT_A_KEY = (ValueError, TypeError, UnsupportedAlgorithm)
# Round numbers, not tuned.
_MAX_KEY_BYTES = 1 << 16
_CREATION_SECONDS = 1


def signing_key(home: PathLike | None = None) -> Ed25519PrivateKey:
    """The user's private key, made on first use and readable by its owner alone."""
    path = data_folder(home) / KEY_FILE
    if not _exists(path):
        _create_key(path)
    # Without hard links, a key that another run is making is empty for a moment.
    if not _content(path):
        time.sleep(_CREATION_SECONDS)
    pem = _content(path)
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except _NOT_A_KEY:
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            f"The signing key {path} is damaged, or is not an Ed25519 key in PEM without a "
            "password: restore it from a backup, or move it away to start a new key."
        )
    return key


def trusted_key(key: PathLike | None, home: PathLike | None = None) -> Ed25519PublicKey | None:
    """The public key in the PEM file `key`, or else the user's own if there is one."""
    if key is None:
        return signing_key(home).public_key() if _exists(data_path(home) / KEY_FILE) else None
    pem = _content(Path(key))
    try:
        public = serialization.load_pem_public_key(pem)
    except _NOT_A_KEY:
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


def _exists(path: Path) -> bool:
    """A key that is out of reach, or a link to a disk that is not mounted, is not a missing key."""
    try:
        path.lstat()
    except FileNotFoundError:
        return False
    except OSError as error:
        raise InputError(f"Cannot read the key {path}: {error.strerror}.") from error
    return True


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_KEY_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read the key {path}: {error.strerror}.") from error


def _create_key(path: Path) -> None:
    pem = Ed25519PrivateKey.generate().private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    try:
        with draft_folder(path.parent) as folder:
            draft = folder / path.name
            draft.touch(mode=0o600)
            draft.write_bytes(pem)
            # Of several first runs at once, all end up with the key of the one that came first.
            place_new(draft, path)
        is_exposed = os.name == "posix" and path.stat().st_mode & 0o077
    except OSError as error:
        raise InputError(f"Cannot write the signing key {path}: {error.strerror}.") from error
    if is_exposed:
        log.warning(
            "The file system of %s ignores permissions, so whoever can reach it can read the "
            "signing key. If others can, set SYNTHGATE_HOME to a folder of your own.",
            path.parent,
        )
