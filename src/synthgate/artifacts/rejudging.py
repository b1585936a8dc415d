"""What a release says of itself when its policy was chosen after its result was seen."""

import json
from dataclasses import dataclass
from typing import Any

from synthgate.gate.verdict import Outcome

NOTICE = "The policy was chosen after the result was seen."


@dataclass(frozen=True)
class Judgement:
    """One earlier verdict on the same measurements."""

    trace: str
    result: Outcome
    unmet: tuple[str, ...]
    """The blocking contracts that were not met."""
    policy: dict[str, Any]
    """Where it differed from the defaults."""


@dataclass(frozen=True)
class Rejudging:
    first: Judgement
    """Under the policy that was set before anything was measured."""
    count: int
    """How many policies have been tried on these measurements since, this one included."""
    at: str
    notice: str = NOTICE

    def __str__(self) -> str:
        first = self.first
        policy = json.dumps(first.policy, ensure_ascii=False) if first.policy else "the default one"
        unmet = f" ({', '.join(first.unmet)} not met)" if first.unmet else ""
        tried = f" {self.count} policies have been tried since." if self.count > 1 else ""
        return (
            f"{NOTICE} The first verdict was {first.result}{unmet}, and the first policy was "
            f"{policy}.{tried}"
        )
