"""A DSSE envelope around an in-toto Statement v1, whose subjects are the files of a release."""

import base64
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, Field, ValidationError

from synthgate.artifacts.signing import key_id
from synthgate.storage.home import DATA_STEM

PAYLOAD_TYPE = "application/vnd.in-toto+json"
PREDICATE_TYPE = "urn:synthgate:release:v1"


class AttestationError(Exception):
    """The envelope is malformed, of another kind, or not signed by the trusted key."""


class _Signature(BaseModel):
    keyid: str = ""
    sig: str


class _Envelope(BaseModel):
    payloadType: str
    payload: str
    signatures: list[_Signature] = Field(max_length=100)


class _Subject(BaseModel):
    name: str
    digest: dict[str, str]


class _Statement(BaseModel):
    type: Literal["https://in-toto.io/Statement/v1"] = Field(alias="_type")
    subject: list[_Subject]
    predicateType: str
    predicate: dict[str, Any] = {}


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> dict[str, Path]:
    """By its name in an attestation, all that a release folder holds."""
    found = {path.name: path for path in folder.iterdir()}
    tables = folder / DATA_STEM
    if tables.is_dir() and not tables.is_symlink() and any(tables.iterdir()):
        found |= {f"{DATA_STEM}/{path.name}": path for path in found.pop(DATA_STEM).iterdir()}
    return dict(sorted(found.items()))


def attest(files: Mapping[str, Path], predicate: dict[str, Any], key: Ed25519PrivateKey) -> str:
    """The envelope, as JSON, that vouches for `files` under these names."""
    statement = _Statement(
        _type="https://in-toto.io/Statement/v1",
        subject=[_Subject(name=n, digest={"sha256": sha256_of(file)}) for n, file in files.items()],
        predicateType=PREDICATE_TYPE,
        predicate=predicate,
    )
    body = statement.model_dump_json(by_alias=True).encode()
    signed = _encode(key.sign(_bytes_to_sign(body)))
    signature = _Signature(keyid=key_id(key.public_key()), sig=signed)
    envelope = _Envelope(payloadType=PAYLOAD_TYPE, payload=_encode(body), signatures=[signature])
    return envelope.model_dump_json(indent=2)


def attested_digests(envelope_json: bytes, key: Ed25519PublicKey) -> dict[str, str]:
    """Each subject's SHA-256 by file name, read only from bytes that `key` signed."""
    try:
        envelope = _Envelope.model_validate_json(envelope_json)
        body = _decode(envelope.payload)
        signatures = [_decode(signature.sig) for signature in envelope.signatures]
    except ValueError:
        raise AttestationError("The attestation is not a well-formed DSSE envelope.") from None
    if envelope.payloadType != PAYLOAD_TYPE:
        raise AttestationError("The attestation does not hold an in-toto statement.")
    if not any(_is_valid(signature, body, key) for signature in signatures):
        raise AttestationError(
            f"The attestation is not signed by the trusted key {key_id(key)[:16]}, or it was "
            "changed. Pass the sender's public key with --key."
        )
    try:
        statement = _Statement.model_validate_json(body)
    except ValidationError:
        raise AttestationError("The signed payload is not an in-toto Statement v1.") from None
    if statement.predicateType != PREDICATE_TYPE:
        raise AttestationError("The signed statement is not about a synthgate release.")
    return {subject.name: subject.digest.get("sha256", "") for subject in statement.subject}


def _bytes_to_sign(body: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(body), body)


def _is_valid(signature: bytes, body: bytes, key: Ed25519PublicKey) -> bool:
    try:
        key.verify(signature, _bytes_to_sign(body))
    except InvalidSignature:
        return False
    return True


def _encode(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _decode(text: str) -> bytes:
    """DSSE allows both the standard and the URL-safe alphabet."""
    return base64.b64decode(text, altchars=b"-_", validate=True)
