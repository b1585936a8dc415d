"""The gated metrics of one run, by scope."""

from dataclasses import dataclass, field

from synthgate.uncertainty.estimate import Estimate

NO_COLUMN = "no column is of a kind that it measures"


@dataclass(frozen=True)
class Readings:
    estimates: dict[str, Estimate]
    skipped: dict[str, str] = field(default_factory=dict)
    """The scopes that do not apply, each with the reason."""
