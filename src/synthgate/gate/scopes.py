"""Which metrics a spec gates, over which columns and strata, and within what tolerance."""

from collections.abc import Iterable
from dataclasses import dataclass

from synthgate.column_names import given_name
from synthgate.metrics.definition import gated_metric
from synthgate.spec import Spec
from synthgate.spec.policy import GATED_METRICS, PartTolerances, Severity

EVENT_METRICS = ("w1_interarrival", "autocorrelation", "hourly_profile", "weekly_profile")
EXACT_METRICS = ("js", "kl", "mmd2", "fid", "kid", "detection", "utility_gap", *EVENT_METRICS)
"""Judged only if given a tolerance. They read real rows without noise."""
COUNT_COVERAGE = "covg_count"
"""Judged only if given a tolerance, but measured in every run, with noise or without."""
TOTAL_WEIGHT = "total_weight"
"""Measured and judged wherever both tables have survey weights."""


@dataclass(frozen=True)
class Scope:
    metric: str
    tolerance: float
    column: str | None = None
    """The one column judged, which has a tolerance of its own."""
    stratum: str | None = None
    """The column within each of whose levels the metric is judged."""
    without: tuple[str, ...] = ()
    """Columns that are judged on their own instead."""

    @property
    def name(self) -> str:
        if self.column is not None:
            return given_name(f"{self.metric}[{self.column}]")
        return given_name(
            self.metric if self.stratum is None else f"{self.metric} by {self.stratum}"
        )

    @property
    def contract_id(self) -> str:
        if self.is_floor:
            return "C40-202"
        return (
            "C40-201" if self.metric in (*GATED_METRICS, TOTAL_WEIGHT, "mmd2", "fid") else "C40E-1"
        )

    @property
    def title(self) -> str:
        title = gated_metric(self.metric).title if self.is_gated else self.metric
        title = "Coverage of the real levels, by count" if title == COUNT_COVERAGE else title
        if self.column is not None:
            return given_name(f"{title}: {self.column}")
        return given_name(title if self.stratum is None else f"{title}, by {self.stratum}")

    @property
    def is_floor(self) -> bool:
        return (
            gated_metric(self.metric).is_floor if self.is_gated else self.metric == COUNT_COVERAGE
        )

    @property
    def is_gated(self) -> bool:
        """Whether it is judged by default, and can be measured with privacy noise."""
        return self.metric in GATED_METRICS

    def columns_among(self, names: Iterable[str]) -> list[str]:
        if self.column is not None:
            return [name for name in names if name == self.column]
        return [name for name in names if name != self.stratum and name not in self.without]


def strata_of(spec: Spec) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*spec.evaluation.strata, *spec.tolerances.strata]))


def scopes_of(spec: Spec) -> list[Scope]:
    tolerances, scopes = spec.tolerances, []
    for metric in (*GATED_METRICS, COUNT_COVERAGE, *EXACT_METRICS):
        default = getattr(tolerances, metric)
        if default is None:
            continue
        own = {
            column: tolerance
            for column, part in tolerances.columns.items()
            if (tolerance := getattr(part, metric, None)) is not None
        }
        scopes.append(Scope(metric, default, without=tuple(own)))
        scopes += [Scope(metric, tolerance, column=column) for column, tolerance in own.items()]
        for stratum in strata_of(spec):
            declared = getattr(tolerances.strata.get(stratum), metric, None)
            if declared is not None or metric in PartTolerances.model_fields:
                tolerance = default if declared is None else declared
                scopes.append(Scope(metric, tolerance, stratum=stratum))
    return scopes


def severity_of(spec: Spec, contract_id: str, name: str) -> Severity:
    by_id = {own.id: own.severity for own in spec.contracts} | spec.severity
    return spec.severity.get(name, by_id.get(contract_id, "block"))


def is_stated(scope: Scope, spec: Spec) -> bool:
    """Whether the spec itself gives this tolerance, as opposed to a default."""
    if scope.stratum is not None:
        return getattr(spec.tolerances.strata.get(scope.stratum), scope.metric, None) is not None
    return scope.column is not None or scope.metric in spec.tolerances.model_fields_set
