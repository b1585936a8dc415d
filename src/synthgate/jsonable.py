"""Results as strict JSON, which has no infinity or NaN: those become the strings of their names."""

from typing import Any

from pydantic_core import to_json


def as_json(value: object, indent: int | None = 2) -> str:
    """Dataclasses, pydantic models, NumPy values and plain containers, as JSON text."""
    return to_json(value, indent=indent, inf_nan_mode="strings", fallback=_from_numpy).decode()


def _from_numpy(value: Any) -> Any:
    return value.tolist()
