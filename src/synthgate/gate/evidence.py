"""Everything that the contracts are judged on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from synthgate.analyses.results import AnalysisResult
from synthgate.metrics.request import Against
from synthgate.timing.time_base import TimeBase
from synthgate.uncertainty.estimate import Estimate, Estimates
from synthgate.uncertainty.weights import WeightSummary

if TYPE_CHECKING:
    import polars as pl

NO_COLUMN = "no column is of a kind that it measures"

Remeasure = Callable[["pl.DataFrame"], Mapping[str, float]]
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
    rows: float = 0.0
    """With noise, the count of all the real rows, or the sum of their bounded weights."""


@dataclass(frozen=True)
class Spend:
    """What one release cost, and where that leaves its data set. ε is infinite without DP."""

    epsilon: float
    delta: float
    eps_total: float
    delta_total: float
    eps_cap: float
    delta_cap: float
    accountant: str
    eps_charged: float | None = None
    """What the cap binds, if `eps_total` is infinite because runs protected other units."""
    largest_epsilon: float | None = None
    """The most that one more release with this spec and δ may have: 0 if none, None if unknown."""
    rho: float | None = None
    rho_total: float | None = None
    """The same two guarantees in zCDP, which hold outside a chance of δ."""


@dataclass(frozen=True)
class Circumstances:
    """What a next step depends on."""

    generator: Literal["private", "open", "foreign"] = "foreign"
    """Fitted here with or without differential privacy, or another tool's."""
    pooled: Mapping[str, float] = field(default_factory=dict)
    rows: float | None = None
    """How many real rows were given: a noisy count in a private release."""
    shortfall: str | None = None
    """Why the run stopped before fitting, and what would help."""


@dataclass(frozen=True)
class RowBound:
    rows: int
    """The most of one person's rows that were judged."""
    cut: float
    """The share of all rows that this leaves out, going by the synthetic ones."""


@dataclass(frozen=True)
class Evidence:
    metrics: Mapping[str, Estimate]
    """By the name of the scope."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    is_release: bool = False
    held_out: bool = False
    """Whether there are real rows that the generator did not see."""
    against: Against = "population"
    population: Mapping[str, Estimate] = field(default_factory=dict)
    """Beside metrics against the table, the same against its population. None is judged."""
    analyses: tuple[AnalysisResult, ...] = ()
    spend: Spend | None = None
    disclosure: Mapping[str, Estimate] = field(default_factory=dict)
    time_base: TimeBase | None = None
    weights: WeightSummary | None = None
    repeat_deviation: float | None = None
    """The share of the first `repeated_rows` released rows that changed when drawn again."""
    repeated_rows: int = 0
    formulas: Mapping[str, str | None] = field(default_factory=dict)
    """The rules and found equations whose units were checked, each with any clash."""
    violations: Mapping[str, int] = field(default_factory=dict)
    """Rows that break each rule."""
    key_faults: tuple[str, ...] | None = None
    """What is wrong with the keys of related tables, in sentences. None if unchecked."""
    bounds: Mapping[str, RowBound] = field(default_factory=dict)
    """By table, where a private gate read only some of each person's rows."""
    circumstances: Circumstances = field(default_factory=Circumstances)

    @property
    def is_private(self) -> bool:
        return self.spend is not None and self.spend.epsilon < float("inf")
