"""The few shapes that a contract takes."""

from dataclasses import dataclass
from typing import Any

from synthgate.gate.digits import in_full, span
from synthgate.gate.verdict import Contract, Group, Result, judge
from synthgate.uncertainty.estimate import UNDERSTATED, Estimate


@dataclass(frozen=True)
class Clause:
    """A contract before it is judged."""

    id: str
    name: str
    group: Group
    title: str
    expression: str
    tolerance: float | None = None

    def settled(
        self, result: Result, finding: str, next_step: str | None = None, **evidence: Any
    ) -> Contract:
        is_unmet = result in ("fail", "inconclusive")
        return Contract(
            **vars(self),
            result=result,
            finding=finding,
            evidence=evidence,
            next_step=next_step if is_unmet else None,
        )

    def not_applicable(self, reason: str) -> Contract:
        return self.settled("not_applicable", f"Does not apply: {reason}.")

    def asserted(self, holds: bool, finding: str, next_step: str, **evidence: Any) -> Contract:
        return self.settled("pass" if holds else "fail", finding, next_step, **evidence)

    def measured(
        self, estimate: Estimate, next_step: str, *, is_floor: bool = False, among: int = 1
    ) -> Contract:
        """Judge an interval against this clause's tolerance."""
        assert self.tolerance is not None
        if estimate.problem is not None:
            return self.settled("inconclusive", f"Not measured: {estimate.problem}.", next_step)
        result = judge(estimate, self.tolerance, is_floor=is_floor, among=among)
        if result == "pass" and (doubt := estimate.details.get(UNDERSTATED)):
            return self.settled("inconclusive", f"Not shown: {doubt}.", next_step)
        low, high = estimate.interval
        found = span(estimate.interval, self.tolerance)
        where = f", worst in {estimate.worst}" if estimate.worst else ""
        side = "at least" if is_floor else "at most"
        finding = f"{found}{where}; it must be {side} {in_full(self.tolerance)}."
        if note := estimate.details.get("note"):
            finding += f" {note}"
        return self.settled(
            result,
            finding,
            next_step,
            value=estimate.value,
            U=estimate.U,
            interval=(low, high),
            raw=estimate.raw,
            unit=estimate.unit,
            is_floor=is_floor,
            worst=estimate.worst,
        )
