import os
from typing import Any


def _T(n: str, d: Any) -> Any:
    return type(d)(os.environ.get(n, d))


V = os.environ.get("V")
