"""Counting the cells' answers to questions about their columns, through a curator."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from synthgate.discovery.types.evidence import ANSWERS, AnswerCounts
from synthgate.privacy.curator import Curator, Sealed

# Round numbers, not tuned.
_FALSE_ANSWER = 1e-5
"""The chance that noise alone makes any answer in a round look present."""
_FALSE_LEADER = 5e-3
"""The chance that noise alone gives a best answer to a question that no cell answered."""
_NOISE_SIGMAS = 3.0
_FIRST_SHARE = 0.65
"""Of a round's budget. The rest is spent only on the questions that the first count left close."""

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


CountVotes = Callable[[Sequence[Question], float], dict[Question, Votes]]
"""Counts the answers to questions, at the given share of whatever budget is left."""


class VoteCounter:
    """A `CountVotes` that spends at most `rho` in all."""

    def __init__(self, curator: Curator, sealed: Sealed[AnswerCounts], rho: float) -> None:
        self._curator, self._sealed, self._rho, self._share_left = curator, sealed, rho, 1.0

    def __call__(self, questions: Sequence[Question], share: float) -> dict[Question, Votes]:
        if not questions:
            return {}
        share *= self._share_left
        answers = sum(len(ANSWERS[question]) for _, question in questions)
        z = _sigmas_for(_FALSE_ANSWER, answers)
        counts, sigma = self._measure(questions, _FIRST_SHARE * share)
        sigmas = dict.fromkeys(questions, sigma)
        if close := [key for key in questions if sigma and _is_close(counts[key] / sigma, z)]:
            again, second = self._measure(close, (1 - _FIRST_SHARE) * share)
            weight = sigma**2 / (sigma**2 + second**2)
            for key in close:
                counts[key] = counts[key] + weight * (again[key] - counts[key])
                sigmas[key] = second * math.sqrt(weight)
        return {
            key: Votes(
                dict(zip(ANSWERS[key[1]], counts[key].tolist(), strict=True)),
                floor=z * sigmas[key],
                hint=_sigmas_for(_FALSE_LEADER, len(counts[key])) * sigmas[key],
            )
            for key in questions
        }

    def _measure(
        self, questions: Sequence[Question], share: float
    ) -> tuple[dict[Question, np.ndarray], float]:
        """A row adds 1 to at most one answer of each of q questions: its L2 sensitivity is √q."""
        keys = [(name, ask, answer) for name, ask in questions for answer in ANSWERS[ask]]
        noisy = self._curator.measure(
            self._sealed,
            lambda counts: np.array([counts[key] for key in keys], dtype=np.int64),
            sensitivity=math.sqrt(len(questions)),
            rho=share * self._rho,
            purpose="column types",
        )
        self._share_left -= share
        ends = np.cumsum([len(ANSWERS[ask]) for _, ask in questions])
        return dict(zip(questions, np.split(noisy.values, ends[:-1]), strict=True)), noisy.sigma


def _sigmas_for(chance: float, answers: int) -> float:
    return -NormalDist().inv_cdf(chance / answers)


def _is_close(scores: np.ndarray, z: float) -> bool:
    """Whether no answer is sure, or one is neither sure nor plainly noise. Scores are in σ."""
    return bool(scores.max() <= z or ((scores > _NOISE_SIGMAS) & (scores <= z)).any())
