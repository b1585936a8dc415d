"""A generator or a codec as plain data."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class State:
    """A generator as plain data, for the model file."""

    settings: dict[str, Any]
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
