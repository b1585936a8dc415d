"""Three outcomes for each contract, and the one criterion for publishing (P402-7)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, Literal

from synthgate.spec.policy import Severity
from synthgate.uncertainty.estimate import Estimate

Outcome = Literal["pass", "fail", "inconclusive"]
Result = Literal[Outcome, "not_applicable"]
Group = Literal["fidelity", "privacy", "contract"]


@dataclass(frozen=True)
class Contract:
    id: str
    name: str
    """Unique in a verdict, where several checks may share one id."""
    group: Group
    title: str
    expression: str
    result: Result
    finding: str
    """What was found, or why the contract does not apply, in plain words."""
    tolerance: float | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    next_step: str | None = None
    severity: Severity = "block"

    @property
    def is_unmet(self) -> bool:
        return self.result in ("fail", "inconclusive")

    @property
    def blocks(self) -> bool:
        return self.is_unmet and self.severity == "block"


@dataclass(frozen=True)
class Verdict:
    result: Outcome
    """What the blocking contracts come to."""
    fidelity_ok: bool
    privacy_ok: bool
    contract_ok: bool
    manifest_signed: bool
    passed: bool
    """Whether the data may be published."""

    @classmethod
    def of(cls, contracts: Sequence[Contract], *, can_sign: bool) -> "Verdict":
        def holds(group: Group) -> bool:
            return not any(contract.blocks for contract in contracts if contract.group == group)

        def was_judged(group: Group) -> bool:
            return any(c.result != "not_applicable" for c in contracts if c.group == group)

        fidelity_ok = was_judged("fidelity") and holds("fidelity")
        privacy_ok = was_judged("privacy") and holds("privacy")
        contract_ok = holds("contract")
        # An evaluation may leave privacy unjudged. Whatever is to be signed may not.
        met = fidelity_ok and contract_ok and (privacy_ok if can_sign else holds("privacy"))
        failed = any(contract.blocks and contract.result == "fail" for contract in contracts)
        manifest_signed = can_sign and met
        return cls(
            "pass" if met else "fail" if failed else "inconclusive",
            fidelity_ok,
            privacy_ok,
            contract_ok,
            manifest_signed,
            passed=fidelity_ok and privacy_ok and contract_ok and manifest_signed,
        )


def judge(estimate: Estimate, tolerance: float, *, is_floor: bool, among: int) -> Outcome:
    """Pass if the whole interval is within the tolerance, and fail if all of it is beyond.

    A release needs every pass, so passes need no correction for multiplicity. Any one failure
    fails it, so the failing end is moved out to the Bonferroni level for `among` contracts.
    """
    sign = -1 if is_floor else 1
    best, worst = sorted(sign * end for end in estimate.interval)
    if estimate.problem is not None or not (math.isfinite(best) and math.isfinite(worst)):
        return "inconclusive"
    if worst <= sign * tolerance:
        return "pass"
    tail, quantile = (1 - estimate.coverage) / 2, NormalDist().inv_cdf
    budget = estimate.err_budget
    random_error = math.hypot(budget.sampling.value or 0.0, budget.dp.value or 0.0)
    allowance = (quantile(tail) - quantile(tail / among)) * random_error
    return "fail" if best - allowance > sign * tolerance else "inconclusive"
