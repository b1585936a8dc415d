"""The counted answers to questions about columns, whether exact or noisy."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from synthgate.discovery.types.evidence import ANSWERS, AnswerCounts

Question = tuple[str, str]
"""A column's name, and a key of ANSWERS."""


@dataclass(frozen=True)
class Votes:
    """The count of each answer to one question."""

    counts: Mapping[Any, float]
    floor: float = 0.0
    """A count above this is not noise."""
    hint: float = 0.0
    """The lower bar that the best answer must pass."""

    @property
    def present(self) -> list[Any]:
        """The answers that cells gave, commonest first."""
        ranked = sorted(self.counts, key=lambda answer: -self.counts[answer])
        return [
            answer
            for rank, answer in enumerate(ranked)
            if self.counts[answer] > (self.floor if rank else self.hint)
        ]

    def cells(self, answers: Collection[Any] | None = None) -> float:
        """How many cells gave one of these answers, or any, of those that are present."""
        return sum(self.counts[each] for each in self.present if answers is None or each in answers)


Poll = Callable[[Sequence[Question], float], dict[Question, Votes]]
"""Counts the answers to questions, at the given share of whatever budget is left."""


def exact_poll(tally: AnswerCounts) -> Poll:
    return lambda questions, _share: {
        (name, question): Votes({key: tally[name, question, key] for key in ANSWERS[question]})
        for name, question in questions
    }
