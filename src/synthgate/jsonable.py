"""Results as strict JSON, which has no infinity or NaN: those become the strings of their names."""

import json
from typing import Any

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python


def as_json(value: object, indent: int | None = 2) -> str:
    """Dataclasses, pydantic models, NumPy values and plain containers, as JSON text."""
    try:
        return to_json(value, indent=indent, inf_nan_mode="strings", fallback=_from_numpy).decode()
    except PydanticSerializationError:
        # A file's name need not be valid Unicode. Only the slower `json` can escape such a name.
        plain = json.dumps(to_jsonable_python(value, fallback=_from_numpy))
        text = json.dumps(json.loads(plain, parse_constant=str), indent=indent, ensure_ascii=False)
        return text.encode(errors="backslashreplace").decode()


def _from_numpy(value: Any) -> Any:
    return value.tolist()
