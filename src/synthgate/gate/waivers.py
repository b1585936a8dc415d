"""Where a policy asks for less than the defaults do. It is read from the contracts alone."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from synthgate.disclosure.tolerances import TOLERANCES, WIDEST
from synthgate.gate.digits import in_full
from synthgate.gate.scopes import Scope
from synthgate.gate.verdict import Contract, Group, Result
from synthgate.spec.policy import GATED_METRICS, LINK_METRICS, Severity, Tolerances

_SETTINGS = {name: name for name in (*GATED_METRICS, *LINK_METRICS, "n_eff", "reproducibility")} | {
    "weights": "r_min",
    "analysis": "analyses",
}
"""By a contract's name, the key of `[tolerances]` that holds its default."""
_OUTCOMES = {
    "pass": "It was met.",
    "fail": "It was NOT met.",
    "inconclusive": "It was NOT shown to be met.",
    "not_applicable": "It did not apply.",
}


@dataclass(frozen=True)
class Waiver:
    """A contract that does not block, or has a looser tolerance than its default, or both."""

    id: str
    name: str
    group: Group
    severity: Severity
    result: Result
    tolerance: float | None
    default: float | None
    """The default tolerance, if `tolerance` is looser."""
    looser: str | None = None
    """In words, any other setting of its own that asks for less than the default."""

    @property
    def waives_privacy(self) -> bool:
        """Whether `privacy_ok` rests on a policy that is refused today."""
        if self.group != "privacy" or self.result == "not_applicable":
            return False
        is_too_wide = self.default is not None and (self.tolerance or 0) > WIDEST[self.name]
        return self.severity != "block" or is_too_wide

    def __str__(self) -> str:
        changes = [] if self.severity == "block" else [f"is set to {self.severity}"]
        if self.default is not None:
            given, default = in_full(self.tolerance), in_full(self.default)
            changes.append(f"has the tolerance {given} in place of {default}")
        changes += filter(None, [self.looser])
        label = self.name if self.id == self.name else f"{self.name} ({self.id})"
        return f"{label} {' and '.join(changes)}. {_OUTCOMES[self.result]}"


def waivers_of(contracts: Iterable[Contract]) -> tuple[Waiver, ...]:
    found = (
        Waiver(
            *(each.id, each.name, each.group, each.severity, each.result, each.tolerance),
            _stricter_default(each),
            each.evidence.get("looser"),
        )
        for each in contracts
    )
    return tuple(w for w in found if w.default is not None or w.looser or w.severity != "block")


def _stricter_default(contract: Contract) -> float | None:
    # A metric keeps its default within a column, `tv[pay]`, or a stratum, `tv by sex`.
    name = re.split(r"[\[ ]", contract.name)[0]
    default = getattr(Tolerances(), _SETTINGS[name]) if name in _SETTINGS else TOLERANCES.get(name)
    default = contract.evidence.get("default", default)
    if default is None or contract.tolerance is None:
        return None
    is_floor = name in ("n_eff", "weights") or Scope(name, default).is_floor
    is_looser = contract.tolerance < default if is_floor else contract.tolerance > default
    return default if is_looser else None
