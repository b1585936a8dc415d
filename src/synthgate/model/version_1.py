"""Reading a model file of version 1, by rearranging its JSON into today's. Its arrays stay."""

from collections.abc import Collection
from dataclasses import fields
from typing import Any

from synthgate.codec.stored import State
from synthgate.data.spelling import Spelling
from synthgate.model.file import digest

Json = dict[str, Any]

_UNHASHED = ("origin", "rows", "seed", "not_modelled", "prefixes", "provenance")


def upgrade(state: State) -> State:
    old = state.fields
    hashed = {key: value for key, value in old.items() if key not in _UNHASHED}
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
    remainders = {
        each["column"]: {"kind": "float", "storage": "Float64"} for each in old.get("sums", ())
    }
    parts = old["codec"]["parts"]
    cells = [(part, _cells(part, number)) for number, part in enumerate(parts)]
    new = old | {
        "name": name,
        "codec": old["codec"] | {"types": types | remainders, "cells": cells},
    }
    # A part has as many cells as its last member's says, and one more for null.
    sizes = [
        int(state.arrays[each["cell"]].max(initial=-1)) + 1 + each["nullable"] for _, each in cells
    ]
    if name == "copula":
        latent = {"shares": _numbered("shares", state.arrays), "correlation": "correlation"}
        flagged = [
            number
            for number, part in enumerate(parts)
            if "step" in part and part["nullable"] and sizes[number] > 2
        ]
        return new | {"latent": latent | {"flagged": flagged}}
    if name == "autoregressive":
        exclusions = [
            {"part": part, "parent": parent, "table": f"exclusion.{number}"}
            for number, (part, parent) in enumerate(old["exclusions"])
        ]
        network = {key: key for key in ("embeddings", "hidden_biases", "weights", "biases")}
        return new | {
            "types": types,
            "sums": [each | {"terms": dict(each["terms"])} for each in old["sums"]],
            "network": network | {"sizes": sizes, "exclusions": exclusions},
        }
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


def _cells(part: Json, number: int) -> Json:
    arrays = {key: f"codec.{number}.{key}" for key in ("cell", "mass", "lows", "highs")}
    return part | arrays | {"kind": "levels" if "levels" in part else "numbers"}


def _numbered(key: str, names: Collection[str]) -> list[str]:
    return [f"{key}.{n}" for n in range(sum(name.startswith(f"{key}.") for name in names))]
