"""A next step for each fidelity contract that is not met (flow M40-2 and its risk policy)."""

import math

from synthgate.column_names import safe_name
from synthgate.data.target import Target
from synthgate.gate.evidence import Evidence
from synthgate.gate.scopes import Scope
from synthgate.spec.document import toml_value
from synthgate.uncertainty.estimate import Estimate

# Round numbers, not tuned.
_POOLED_ENOUGH_TO_BLAME = 0.02
_HEADROOM = 1.25


def next_step(scope: Scope, estimate: Estimate, evidence: Evidence) -> str:
    if evidence.circumstances.shortfall is not None:
        return evidence.circumstances.shortfall
    if estimate.problem is not None:
        return "Remove the cause, or stop gating this metric; `synthgate evaluate` shows more."
    ends = (*estimate.interval, scope.tolerance)
    *distances, tolerance = (1 - end if scope.is_floor else end for end in ends)
    best, worst = sorted(distances)
    steps = []
    if best >= tolerance or (best > tolerance / 2 and (best + worst) / 2 > tolerance):
        steps.append(_closer_fit(scope, estimate, evidence))
    if best < tolerance:
        steps.append(_narrower_interval(best, worst, tolerance, estimate, evidence))
    spend = evidence.spend
    left = spend.eps_cap - (spend.eps_charged or spend.eps_total) if spend else math.inf
    if evidence.is_private and spend and left < spend.epsilon:
        steps.append(
            f"Only ε = {max(left, 0):g} is left: make a low-fidelity "
            "release with that ε and fewer columns (--drop), keep fewer rows per unit "
            "(--max-rows), or wait for new data."
        )
    return " ".join(steps)


def _narrower_interval(
    best: float, worst: float, tolerance: float, estimate: Estimate, evidence: Evidence
) -> str:
    """Sampling error shrinks as 1/√rows and privacy noise faster, so this errs towards more."""
    truth = (best + min(worst, tolerance)) / 2
    factor = _HEADROOM * ((worst - truth) / (tolerance - truth)) ** 2
    rows = evidence.circumstances.rows
    amount = f"{rounded_up(rows * factor):,} real rows" if rows else f"{factor:.1f} times the rows"
    step = f"About {amount} would settle it."
    budget, spend = estimate.err_budget, evidence.spend
    if evidence.is_private and spend and budget.dp.value:
        sampling, noise = budget.sampling.value or 0.0, budget.dp.value
        allowed = math.hypot(sampling, noise) - _HEADROOM * (worst - tolerance) / 1.96
        if allowed > sampling:
            epsilon = spend.epsilon * noise / math.sqrt(allowed**2 - sampling**2)
            step += f" So might ε = {rounded_up(epsilon * 100) / 100:g}."
    return step


def _closer_fit(scope: Scope, estimate: Estimate, evidence: Evidence) -> str:
    target = estimate.target or Target()
    names, stratum, part = target.columns, target.stratum, str(target.within(None))
    pooled, generator = evidence.circumstances.pooled, evidence.circumstances.generator
    column = toml_value(part)
    share = pooled.get(safe_name(names[0]), 0) if len(names) == 1 else 0
    if scope.metric in ("tv", "covg") and share > _POOLED_ENOUGH_TO_BLAME:
        return (
            f"{share:.0%} of {part} is in levels too rare to publish. Under "
            f"[columns.{column}] declare its public `levels` or roll it up with `prefix`; "
            "or leave it out with --drop."
        )
    if generator == "foreign":
        return _mend_the_table(scope, part)
    more = "a larger ε" if generator == "private" else "more rows"
    if stratum:
        return f"Refit with `target = {toml_value(scope.stratum)}` under [generator], or {more}."
    if len(names) == 2:
        return (
            f"Refit with `target = {toml_value(names[0])}` under [generator], with {more}, or with "
            f"--drop for {names[1]} if it can be derived from other columns."
        )
    if part:
        return (
            f"Declare public `bounds` or `levels` under [columns.{column}] and refit, list "
            f"it in `columns` under [reweight], or use {more}."
        )
    return f"Refit with fewer columns (--drop), declared levels and bounds, or {more}."


def _mend_the_table(scope: Scope, part: str) -> str:
    column = toml_value(part)
    if scope.metric == "w1" and part:
        return (
            f"If {part} is in another unit, declare `unit` and `synthetic_unit` under "
            f"[columns.{column}]. Otherwise map its quantiles: "
            f"synthgate.map_quantiles(synthetic, real, [{column}])."
        )
    if scope.metric == "tv" and part and scope.stratum is None:
        return f"Reweight it: synthgate.reweight(synthetic, real, columns=[{column}]).resample()."
    if scope.metric == "covg" and part:
        return f"Draw more synthetic rows, or refit so that the missing values of {part} appear."
    return f"Refit with a generator that keeps {part or 'the ties between columns'}."


def rounded_up(number: float) -> int:
    """To two significant digits."""
    unit = 10 ** max(math.floor(math.log10(max(number, 1))) - 1, 0)
    return int(math.ceil(number / unit) * unit)
