"""One estimate for the worst of several."""

from collections.abc import Mapping
from dataclasses import replace

from synthgate.data.target import Target
from synthgate.uncertainty.estimate import Estimate


def worst_of(estimates: Mapping[Target, Estimate], *, is_floor: bool = False) -> Estimate:
    """The largest, or with `is_floor` the smallest. One part without an interval spoils it.

    It is named after the part that is most surely bad, and otherwise the one that may be worst.
    """
    for target, estimate in estimates.items():
        if estimate.problem is not None:
            return replace(estimate, target=target)
    worse = min if is_floor else max
    low, high = (worse(each.interval[end] for each in estimates.values()) for end in (0, 1))
    target = worse(
        estimates, key=lambda target: estimates[target].interval[:: -1 if is_floor else 1]
    )
    worst = estimates[target]
    return Estimate.between(
        low,
        high,
        raw=worse(each.raw for each in estimates.values()),
        err_budget=worst.err_budget,
        method=worst.method,
        domain=worst.domain,
        unit=worst.unit,
        n_eff=worst.n_eff,
        target=target,
        details=worst.details | {"among": len(estimates)},
    )
