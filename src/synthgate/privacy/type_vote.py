"""Column types for a private run."""

from synthgate.privacy.curator import Curator
from synthgate.spec import Spec
from synthgate.tables.types import ColumnType


def settle_types(curator: Curator, spec: Spec, rho: float) -> dict[str, ColumnType]:
    return {name: known or ColumnType("text") for name, known in curator.types.items()}
