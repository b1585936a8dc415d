"""How far a contract is from its tolerance, and a next step for each one of fidelity (M40-2)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from synthgate.column_names import safe_name
from synthgate.data.target import Target
from synthgate.gate.evidence import Evidence
from synthgate.gate.scopes import COUNT_COVERAGE, Scope
from synthgate.gate.verdict import Contract
from synthgate.gate.wording import broken_rule
from synthgate.spec.document import toml_value
from synthgate.uncertainty.estimate import Estimate

# Round numbers, not tuned.
_POOLED_ENOUGH_TO_BLAME = 0.02
_HEADROOM = _NEAR_MISS = 1.25
COMFORT = 3
"""Tables pass comfortably at about this multiple of the size below which none can."""


@dataclass(frozen=True)
class Gap:
    """A contract's interval and tolerance as distances, so that less is better for a floor too."""

    best: float
    raw: float
    worst: float
    limit: float

    @classmethod
    def of(cls, contract: Contract) -> "Gap | None":
        """None if it has no interval."""
        found = contract.evidence
        if "interval" not in found:
            return None
        numbers: list[Any] = [*found["interval"], found["raw"], contract.tolerance]
        *ends, raw, limit = (1 - each if found["is_floor"] else each for each in numbers)
        return cls(min(ends), max(raw, 0.0), max(ends), limit)

    @property
    def margin(self) -> float:
        return self.limit - self.worst

    @property
    def ratio(self) -> float:
        """Over 1 if the contract is not met."""
        return self.worst / max(self.limit, 1e-9)


def is_near_miss(blocking: Sequence[Contract]) -> bool:
    """Whether slightly wider tolerances of fidelity would have passed it."""
    return bool(blocking) and all(
        each.group == "fidelity" and (gap := Gap.of(each)) and gap.ratio <= _NEAR_MISS
        for each in blocking
    )


def next_step(scope: Scope, contract: Contract, estimate: Estimate, evidence: Evidence) -> str:
    """It names no ε: what the ledger has left is for the advice on the whole verdict."""
    if evidence.circumstances.shortfall is not None:
        return evidence.circumstances.shortfall
    if (gap := Gap.of(contract)) is None:
        return "Remove the cause, or stop gating this metric; `synthgate evaluate` shows more."
    if evidence.against == "table" or gap.best >= gap.limit:
        return _closer_fit(scope, estimate, evidence)
    more_rows = _more_rows(gap, evidence)
    if gap.best > gap.limit / 2 and (gap.best + gap.worst) / 2 > gap.limit:
        return f"{_closer_fit(scope, estimate, evidence)} {more_rows}"
    return more_rows


def _more_rows(gap: Gap, evidence: Evidence) -> str:
    """Sampling error shrinks as 1/√rows and privacy noise faster, so this errs towards more."""
    truth = (gap.best + gap.limit) / 2
    factor = _HEADROOM * ((gap.worst - truth) / (gap.limit - truth)) ** 2
    rows = evidence.circumstances.rows
    amount = f"{rounded_up(rows * factor):,} real rows" if rows else f"{factor:.1f} times the rows"
    return f"About {amount} would settle it."


def _closer_fit(scope: Scope, estimate: Estimate, evidence: Evidence) -> str:
    target = estimate.target or Target()
    names, stratum, part = target.columns, target.stratum, str(target.within(None))
    pooled, generator = evidence.circumstances.pooled, evidence.circumstances.generator
    column = toml_value(part)
    share = pooled.get(safe_name(names[0]), 0) if len(names) == 1 else 0
    if scope.metric in ("tv", "covg", COUNT_COVERAGE) and share > _POOLED_ENOUGH_TO_BLAME:
        return (
            f"{share:.0%} of {part} is in levels too rare to publish. Under "
            f"[columns.{column}] declare its public `levels` or roll it up with `prefix`; "
            "or leave it out with --drop."
        )
    if generator == "foreign":
        return _mend_the_table(scope, part)
    if rule := broken_rule(target):
        return (
            f"If every row must obey it, add {toml_value(rule)} to `checks` under [rules] and "
            f"refit. Otherwise leave {names[0]} out with --drop."
        )
    if stratum:
        return f"Refit with `target = {toml_value(scope.stratum)}` under [generator]."
    if len(names) > 1:
        return (
            f"Declare what ties {part} under [rules], refit with `target = "
            f"{toml_value(names[0])}` under [generator], or leave one of them out with --drop."
        )
    if part:
        return (
            f"Declare public `bounds` or `levels` under [columns.{column}] and refit, or leave "
            "it out with --drop."
        )
    return "Refit with fewer columns (--drop), or with declared levels and bounds."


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
