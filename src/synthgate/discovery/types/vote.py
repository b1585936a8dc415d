"""Column types by a noisy vote of the cells, so that no one row can change them."""

import math
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from statistics import NormalDist

import numpy as np
import polars as pl

from synthgate.data.dataset import UNIT
from synthgate.data.declared_types import with_declared
from synthgate.data.types import ColumnType
from synthgate.discovery.types.common_cells import Common, Pickers, Search, exact_search, impersonal
from synthgate.discovery.types.evidence import ANSWERS, AnswerCounts, tally
from synthgate.discovery.types.inference import infer_types, known_from_context, open_columns
from synthgate.discovery.types.votes import Question, Votes
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator, Sealed
from synthgate.privacy.noise import gaussian_sigma
from synthgate.spec import Spec

_FALSE_ANSWER = 1e-5
"""The chance that noise alone makes any answer in a round look present."""
_FALSE_LEADER = 5e-3
"""The chance that noise alone gives a best answer to a question that no cell answered."""
_NOISE_SIGMAS = 3.0
_FIRST_SHARE = 0.65
"""Of a round's budget. The rest is spent only on the questions that the first count left close."""


def settle_types(curator: Curator, spec: Spec, rho: float) -> dict[str, ColumnType]:
    """Every column's type. The vote spends at most `rho`, and the search for codes its share."""
    known = known_from_context(with_declared(curator.types, spec), spec, curator.origin)
    poll = _NoisyPoll(
        curator, curator.tabulate(partial(tally, types=open_columns(known, spec))), rho
    )
    return infer_types(known, poll, _search(curator), spec, curator.origin)


def vote_noise(columns: int, rho: float, max_rows: int = 1) -> float:
    """About the σ of the vote's counts, for `check_readable`. A date column asks four questions."""
    return gaussian_sigma(math.sqrt(max(columns, 4)) * max_rows, rho / 2)


def _search(curator: Curator) -> Search:
    if curator.is_private:
        return partial(_noisy_search, curator)
    rows = curator.open()
    has_units = UNIT in rows.partitions[0]().columns
    return exact_search(rows, UNIT if has_units else None, shared=True)


def _noisy_search(curator: Curator, groups: Sequence[Pickers]) -> dict[str, Common]:
    """The cells that pass the curator's threshold. Without δ to pay for one, none is found."""
    groups = [group for group in groups if group]
    found: dict[str, dict[str, float]] = {name: {} for group in groups for name in group}
    if groups and curator.delta_left > 0:
        rho = min(SHARES.code_search, SHARES.code_searches / len(groups)) * curator.rho_left
        delta = SHARES.code_delta * curator.delta_left / len(groups)
        sealed = curator.tabulate(partial(_key_counts, groups), _added)
        for place, group in enumerate(groups):
            frequent = curator.frequent(
                sealed, itemgetter(place), rho=rho, delta=delta, purpose="codes among values"
            )
            for key, count in frequent.counts.items():
                number, _, cell = str(key).partition(" ")
                found[list(group)[int(number)]][cell] = count
    return {name: Common(counts, impersonal(counts)) for name, counts in found.items()}


def _key_counts(groups: Sequence[Pickers], frame: pl.DataFrame) -> list[pl.DataFrame]:
    """In each group a row counts once, for the first column in which it has a cell to count."""
    tables = []
    for group in groups:
        picked = (pick(frame[name]) for name, pick in group.items())
        keys = pl.coalesce(f"{number} " + pl.lit(cells) for number, cells in enumerate(picked))
        tables.append(pl.select(key=keys).drop_nulls().group_by("key").len("count"))
    return tables


def _added(first: list[pl.DataFrame], second: list[pl.DataFrame]) -> list[pl.DataFrame]:
    return [pl.concat(pair).group_by("key").sum() for pair in zip(first, second, strict=True)]


class _NoisyPoll:
    def __init__(self, curator: Curator, sealed: Sealed[AnswerCounts], rho: float) -> None:
        self._curator, self._sealed, self._rho_left = curator, sealed, rho

    def __call__(self, questions: Sequence[Question], share: float) -> dict[Question, Votes]:
        if not questions:
            return {}
        rho = share * self._rho_left
        answers = sum(len(ANSWERS[question]) for _, question in questions)
        z = _sigmas_for(_FALSE_ANSWER, answers)
        counts, sigma = self._measure(questions, _FIRST_SHARE * rho)
        sigmas = dict.fromkeys(questions, sigma)
        if close := [key for key in questions if sigma and _is_close(counts[key] / sigma, z)]:
            again, second = self._measure(close, (1 - _FIRST_SHARE) * rho)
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
        self, questions: Sequence[Question], rho: float
    ) -> tuple[dict[Question, np.ndarray], float]:
        """A row adds 1 to at most one answer of each of q questions: its L2 sensitivity is √q."""
        keys = [(name, ask, answer) for name, ask in questions for answer in ANSWERS[ask]]
        noisy = self._curator.measure(
            self._sealed,
            lambda counts: np.array([counts[key] for key in keys], dtype=np.int64),
            sensitivity=math.sqrt(len(questions)),
            rho=rho,
            purpose="column types",
        )
        self._rho_left -= rho if self._curator.is_private else 0
        ends = np.cumsum([len(ANSWERS[ask]) for _, ask in questions])
        return dict(zip(questions, np.split(noisy.values, ends[:-1]), strict=True)), noisy.sigma


def _sigmas_for(chance: float, answers: int) -> float:
    return -NormalDist().inv_cdf(chance / answers)


def _is_close(scores: np.ndarray, z: float) -> bool:
    """Whether no answer is sure, or one is neither sure nor plainly noise. Scores are in σ."""
    return bool(scores.max() <= z or ((scores > _NOISE_SIGMAS) & (scores <= z)).any())
