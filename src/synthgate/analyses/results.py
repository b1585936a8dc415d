"""What an analysis gave on the real rows and on the synthetic ones."""

from dataclasses import dataclass
from typing import Literal

Interval = tuple[float, float]
Standing = Literal["within", "beyond", "unsettled", "too small"]
"""Against its tolerance. A group that is too small to settle is not checked."""


@dataclass(frozen=True)
class Answer:
    """One estimate. What could not be worked out, or may not be shown, is None."""

    term: str
    """Such as `mean`, `age` or `sex = 'm'`."""
    group: str | None
    """Such as `region = North`. None for all rows."""
    standing: Standing
    synthetic: float | None = None
    synthetic_se: float | None = None
    """The standard error that the recipient's software would print."""
    real: float | None = None
    """With its noise, in a private release."""
    real_se: float | None = None
    real_interval: Interval | None = None
    """Where the real table's own estimate lies, at 95%. Without noise it is a point."""
    population_interval: Interval | None = None
    """The same with the sampling of the real rows added: the honest 95% interval."""
    allowed: float | None = None
    """How far apart the two estimates may be."""

    gap: float = 0.0
    """How far apart they are, as a share of that."""

    @property
    def is_checked(self) -> bool:
        return self.standing != "too small"

    def __str__(self) -> str:
        return f"{self.term} where {self.group}" if self.group else self.term


@dataclass(frozen=True)
class AnalysisResult:
    name: str
    question: str
    """The analysis in words, with the level that each category is compared with."""
    answers: tuple[Answer, ...] = ()
    gap: Interval | None = None
    """The largest difference between the two tables' estimates, as a share of what is allowed."""
    worst: str | None = None
    problem: str | None = None
    """Why there is no gap."""

    @property
    def unchecked_groups(self) -> list[str]:
        small = (each.group for each in self.answers if not each.is_checked)
        return list(dict.fromkeys(filter(None, small)))
