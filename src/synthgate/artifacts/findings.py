"""What a release and an evaluation both record, in the form in which it is saved and drawn."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from synthgate.analyses.results import AnalysisResult
from synthgate.column_names import given_names
from synthgate.data.target import Target
from synthgate.gate.panels import Panels
from synthgate.gate.verdict import Contract, Verdict
from synthgate.gate.waivers import Waiver, waivers_of
from synthgate.metrics.request import Against
from synthgate.timing.time_base import TimeBase, named_estimates
from synthgate.uncertainty.estimate import Estimate, Method
from synthgate.uncertainty.manifest import emit_uncertainty_manifest


class Record(BaseModel):
    """JSON has no infinity or NaN, so those are written as the strings of their names."""

    model_config = ConfigDict(
        frozen=True, ser_json_inf_nan="strings", use_attribute_docstrings=True, defer_build=True
    )

    def with_given_names(self) -> Self:
        """The record with each column's name as the user wrote it."""
        fields = self.model_dump()
        given = given_names(fields)
        return self if repr(given) == repr(fields) else self.model_validate(given)


class BudgetEntry(Record):
    """One component of an uncertainty budget, or the reason that it does not apply."""

    method: Method | None = None
    value: float | None = None
    details: dict[str, Any] = {}
    reason: str | None = None


class MetricRecord(Record):
    value: float
    u: float
    """The combined standard uncertainty u_c."""
    k: float
    U: float
    interval: tuple[float, float]
    raw: float
    """The textbook number; in a private release, with its noise."""
    coverage: float
    method: Method
    unit: str
    n_eff: float | None
    worst: str | None
    target: Target | None = None
    """What `worst` names, by its parts."""
    problem: str | None
    details: dict[str, Any]
    err_budget: dict[str, BudgetEntry]
    covariance: float
    largest: str | None
    """The component that adds most to `u`."""
    remedy: str | None
    parts: dict[str, dict[str, "PartRecord"]] = {}

    @classmethod
    def of(cls, estimate: Estimate) -> "MetricRecord":
        parts = {
            kind: {name: PartRecord.of(part) for name, part in named.items()}
            for kind, named in estimate.parts.items()
        }
        fields = vars(estimate) | emit_uncertainty_manifest(estimate)
        return cls.model_validate(fields | {"parts": parts, "worst": estimate.worst})


class PartRecord(Record):
    """One column, pair or stratum of a metric. Only an evaluation has these."""

    value: float
    interval: tuple[float, float]
    raw: float
    unit: str
    worst: str | None
    problem: str | None
    missed: list[str] = []
    """For coverage, the cells that the synthetic rows lack."""

    @classmethod
    def of(cls, estimate: Estimate) -> "PartRecord":
        return cls(
            **vars(estimate), worst=estimate.worst, missed=list(estimate.details.get("missed", ()))
        )


class Timing(Record):
    """The time base, in seconds."""

    reason: str | None = None
    """Why there is none."""
    offset: float | None = None
    skew: float | None = None
    J: float | None = None
    T_arr_form1: float | None = None
    T_arr_form2: float | None = None
    delta_form: float | None = None
    u_T_arr: float | None = None
    U: dict[str, float] = {}
    """The expanded uncertainty of each of the values."""
    steps: list[dict[str, float]] = []
    outliers: list[dict[str, float]] = []

    @classmethod
    def of(cls, base: TimeBase | None) -> "Timing":
        if base is None:
            return cls(reason="no clock or path is declared")
        named = named_estimates(base.clock, base.arrival)
        fields = vars(base) | {"U": {name: each.U for name, each in named.items()}}
        if clock := base.clock:
            fields |= {"steps": [*map(vars, clock.steps)], "outliers": [*map(vars, clock.outliers)]}
        return cls.model_validate(fields)


class Findings(Record):
    verdict: Verdict
    contracts: tuple[Contract, ...]
    waivers: tuple[Waiver, ...] = Field(
        default_factory=lambda fields: waivers_of(fields.get("contracts", ()))
    )
    """Each contract that the policy lowered to warn or info, or gave a looser tolerance."""
    against: Against = "population"
    """What the metrics compare the synthetic rows with: the whole real table, or its population."""
    metrics: dict[str, MetricRecord]
    population: dict[str, MetricRecord] = {}
    """Beside metrics against the table, the same against its population. None is judged."""
    analyses: tuple[AnalysisResult, ...] = ()
    """Each declared analysis, with its estimates on both tables."""
    disclosure: dict[str, MetricRecord]
    """Risks to training rows over those to held-out rows. Empty with differential privacy."""
    timing: Timing
    panels: Panels | None


class Assessment(Findings):
    """What `evaluate` found. It shows real values, and is confidential."""

    version: int = 2
    confidential: bool = True
    held_out: bool
    rows: dict[str, int]
    left_out: dict[str, str]
    seed: int


def metrics_of(estimates: Mapping[str, Estimate]) -> dict[str, MetricRecord]:
    return {name: MetricRecord.of(estimate) for name, estimate in estimates.items()}
