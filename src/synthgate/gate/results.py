"""The gated metrics of one run, by the name of their scope."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import polars as pl

from synthgate.uncertainty.estimate import Estimate, Estimates

NO_COLUMN = "no column is of a kind that it measures"

Remeasure = Callable[[pl.DataFrame], Mapping[str, float]]
"""From public rows to their raw metrics against a fixed table, without noise."""


@dataclass(frozen=True)
class GateResults:
    estimates: dict[str, Estimate] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """The scopes that do not apply, each with the reason."""
    measured: Estimates = field(default_factory=dict)
    """Without noise, every metric that was asked for, with its columns, pairs and strata."""
    remeasure: Remeasure | None = None
    """Against the synthetic table, if its statistics are at hand."""
