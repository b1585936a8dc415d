"""The gated metrics of one run, by scope."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from synthgate.uncertainty.estimate import Estimate

NO_COLUMN = "no column is of a kind that it measures"


@dataclass(frozen=True)
class Readings:
    estimates: dict[str, Estimate]
    skipped: dict[str, str] = field(default_factory=dict)
    """The scopes that do not apply, each with the reason."""


def worst_of(estimates: Mapping[str, Estimate], *, is_floor: bool) -> Estimate:
    """An interval for the worst of several parts. One part without an interval spoils it."""
    for label, estimate in estimates.items():
        if estimate.problem is not None:
            return replace(estimate, worst=label)
    worse = min if is_floor else max
    low, high = (worse(each.interval[end] for each in estimates.values()) for end in (0, 1))
    label = worse(estimates, key=lambda label: estimates[label].interval[0 if is_floor else 1])
    worst = estimates[label]
    return Estimate.between(
        low,
        high,
        raw=worse(each.raw for each in estimates.values()),
        err_budget=worst.err_budget,
        method=worst.method,
        domain=worst.domain,
        unit=worst.unit,
        n_eff=worst.n_eff,
        worst=label,
        details=worst.details | {"among": len(estimates)},
    )
