"""Sizes past which input is refused. docs/limits.md explains each."""

MAX_COLUMNS = 1_000
MAX_TABLES = 50
MAX_ROWS_PER_UNIT = 100_000
"""In one table, where a person's rows are kept together."""
MAX_PUBLIC_ROWS = 1_000_000
MAX_DECLARED_LEVELS = 100_000
MAX_CELL_BYTES = 1 << 20
MAX_EXPANSION, SMALL_UNPACKED_BYTES = 500, 128 << 20
"""A compressed file may unpack to so many times its size, or else to so many bytes."""
MAX_SPEC_BYTES = 8 << 20
MAX_NESTING = 50
MAX_EXPRESSION_CHARS = 20_000
MAX_MODEL_BYTES = 2 << 30
MAX_MANIFEST_BYTES = 256 << 20
MAX_ATTESTATION_BYTES = 1 << 20

FEWEST_UNITS = 10
"""Without differential privacy, no level, extreme value or cell is kept that fewer units share."""


def sample_rows(columns: int) -> int:
    """How many rows of a table are held in memory for the steps that need rows, not sums."""
    return max(5_000_000 // columns, 100_000)


MAX_ANALYSES = 50
MAX_TERMS = 100
"""Of one regression, with a term for each level but the first."""
MAX_GROUPS, MAX_ESTIMATES = 200, 2_000
"""Of one analysis."""
MAX_SURVIVAL_TIMES = 20
