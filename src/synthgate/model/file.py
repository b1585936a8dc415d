"""The model file: a zip of one JSON document and plain NumPy arrays. Nothing in it is code."""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.stored import State, adapter
from synthgate.data.types import ColumnType, Spelling
from synthgate.discovery.structure.numbers.columns import stored_values
from synthgate.discovery.structure.numbers.equation_text import linear_rule
from synthgate.errors import InputError
from synthgate.limits import MAX_MODEL_BYTES
from synthgate.storage import PathLike, atomic_file

Json = dict[str, Any]

FORMAT = "synthgate-model"
VERSION = 2

_DOCUMENT = "model.json"
# Parsed JSON takes many times its own size in memory.
_MAX_DOCUMENT_BYTES = MAX_MODEL_BYTES // 8
_UNHASHED_IN_VERSION_1 = ("origin", "rows", "seed", "not_modelled", "prefixes", "provenance")


def digest(state: State) -> str:
    """A hash of parameters that a round trip through the file does not change."""
    hashed = hashlib.sha256(_as_bytes(state.fields))
    for name, array in sorted(state.arrays.items()):
        hashed.update(_as_bytes([name, array.dtype.str, array.shape]) + array.tobytes())
    return f"sha256:{hashed.hexdigest()}"


def write_state(state: State, path: PathLike, *, force: bool, confidential: bool) -> None:
    document = {"format": FORMAT, "version": VERSION, "digest": digest(state)}
    members = {_DOCUMENT: _as_bytes(document | {"model": state.fields})}
    for name, array in state.arrays.items():
        content = io.BytesIO()
        np.save(content, array, allow_pickle=False)
        members[f"{name}.npy"] = content.getvalue()
    _require_within_limits({name: len(content) for name, content in members.items()}, path)
    whole = atomic_file(path, force=force, confidential=confidential)
    with whole as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, member in members.items():
            # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED, compresslevel=1)


def read_state(path: PathLike) -> tuple[State, int]:
    """What the file holds, and the version of its format."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    with file, refusing_damage(path), zipfile.ZipFile(file) as archive:
        members = {member.filename: member for member in archive.infolist()}
        _require_within_limits({name: member.file_size for name, member in members.items()}, path)
        document = json.loads(_content(archive, members.pop(_DOCUMENT)))
        if document["format"] != FORMAT or document["version"] < 1:
            raise ValueError("another format")
        if document["version"] > VERSION:
            raise _RefusedError(
                f"The model {path} has format version {document['version']!r:.20}, and this "
                f"synthgate reads up to {VERSION}; upgrade synthgate."
            )
        arrays = {
            name.removesuffix(".npy"): _array(_content(archive, member))
            for name, member in members.items()
        }
        state = State(document["model"], arrays)
        if digest(state) != document["digest"]:
            raise ValueError("changed since it was written")
        return state, document["version"]


class _RefusedError(InputError):
    """A model file that cannot be used for a reason other than damage."""


@contextmanager
def refusing_damage(path: PathLike) -> Iterator[None]:
    """The file may come from anyone, so whatever its content makes go wrong is bad input."""
    try:
        yield
    except _RefusedError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise InputError(
            f"{path} is not a synthgate model, or is damaged; "
            "use a file that `synthgate fit` wrote."
        ) from error


def _require_within_limits(sizes: dict[str, int], path: PathLike) -> None:
    if sum(sizes.values()) > MAX_MODEL_BYTES or sizes[_DOCUMENT] > _MAX_DOCUMENT_BYTES:
        raise _RefusedError(
            f"The model {path} is over the limit of {MAX_MODEL_BYTES >> 20:,} MiB unpacked, "
            f"or {_MAX_DOCUMENT_BYTES >> 20:,} MiB for its levels and keys."
        )


def _content(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Deflate, read to a stated size, is the one method that cannot unpack past that size."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("another compression")
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def _array(content: bytes) -> NDArray[Any]:
    """NumPy would allocate whatever the header claims, so the claim is checked first."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if not dtype.itemsize or math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError("an array of the wrong size")
    array: NDArray[Any] = np.load(io.BytesIO(content), allow_pickle=False)
    return array


def _as_bytes(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def from_version_1(state: State) -> State:
    """A file of version 1, with its JSON rearranged into today's. Its arrays stay."""
    old = state.fields
    hashed = {key: value for key, value in old.items() if key not in _UNHASHED_IN_VERSION_1}
    types = {column["name"]: _column_type(column) for column in old["columns"]}
    learnt = {name: each for name, each in types.items() if name not in old["placeholders"]}
    arrivals = old["arrivals"]
    changed = {
        "types": types,
        "generator": _generator(old["generator"], learnt, state),
        "rules": {key: old[key] for key in ("checks", "allowed", "unique")},
        "repair_targets": dict(old["repairs"]),
        "arrivals": arrivals and arrivals | {"types": {n: types[n] for n in arrivals["types"]}},
        "version_1_ref": digest(State(hashed, state.arrays)),
    }
    return State(old | changed, state.arrays)


def _column_type(column: Json) -> Json:
    names = [each.name for each in fields(Spelling)]
    return column | {"spelling": {name: column[name] for name in names if name in column}}


def _generator(generator: Json, types: Json, state: State) -> Json:
    name, old = generator["name"], generator["settings"]
    if name == "none":
        return {"name": name}
    remainders = [each["column"] for each in old.get("sums", ())]
    learnt = types | {name: {"kind": "float", "storage": "Float64"} for name in remainders}
    parts = old["codec"]["parts"]
    cells = [(part, _cells(part, number)) for number, part in enumerate(parts)]
    new = old | {"name": name, "codec": old["codec"] | {"types": learnt, "cells": cells}}
    # A part has as many cells as its last member's says, and one more for null.
    sizes = [int(state.arrays[c["cell"]].max(initial=-1)) + 1 + c["nullable"] for _, c in cells]
    if name == "copula":
        latent = {"shares": _numbered("shares", state.arrays), "correlation": "correlation"}
        nullable = [n for n, part in enumerate(parts) if "step" in part and part["nullable"]]
        flagged = [number for number in nullable if sizes[number] > 2]
        return new | {"latent": latent | {"flagged": flagged}}
    if name == "autoregressive":
        exclusions = [
            {"part": part, "parent": parent, "table": f"exclusion.{number}"}
            for number, (part, parent) in enumerate(old["exclusions"])
        ]
        network = {key: key for key in ("embeddings", "hidden_biases", "weights", "biases")}
        new |= {"network": network | {"sizes": sizes, "exclusions": exclusions}}
        if not remainders:
            return new
        around = {
            "inner": new,
            "relations": [_equation(each, types) for each in old["sums"]],
            "types": types,
        }
        return {key: new[key] for key in ("objective", "pooled")} | around | {"name": "structured"}
    factors, noise = (
        list(zip(old["scopes"], _numbered(key, state.arrays), strict=True))
        for key in ("factor", "noise")
    )
    members = _numbered("member_noise", state.arrays)
    return new | {
        "field": {"sizes": sizes, "factors": factors},
        "uncertainty": {"units": old["units"], "members": members, "marginals": noise},
        "counts": _numbered("counts", state.arrays),
    }


def _equation(old: Json, types: Json) -> Json:
    """A sum, whose remainder counted from its origin. Its sentinels were on the number line."""
    known, terms = adapter(dict[str, ColumnType]).validate_python(types), dict(old["terms"])
    name = old["column"]
    sentinels = known[name].from_numbers(np.array(old.get("sentinels", ())))
    return old | {
        "kind": "equation",
        "inputs": list(terms),
        "rule": linear_rule(name, terms, old["origin"] if old["step"] else 0, known),
        "sentinels": {name: stored_values(sentinels)},
        "nulls_as_zero": True,
    }


def _cells(part: Json, number: int) -> Json:
    arrays = {key: f"codec.{number}.{key}" for key in ("cell", "mass", "lows", "highs")}
    return part | arrays | {"kind": "levels" if "levels" in part else "numbers"}


def _numbered(key: str, names: Collection[str]) -> list[str]:
    return [f"{key}.{n}" for n in range(sum(name.startswith(f"{key}.") for name in names))]
