"""Asking a curator about sequences. Every answer counts units, so a unit moves it by 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from synthgate.data.sequences import Sequences
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator, Sealed
from synthgate.privacy.units import thinned

T = TypeVar("T")
Breaks = Callable[[T, Sequences], NDArray[np.bool_]]
"""Marks the rows that break a candidate, each from its own unit's rows alone."""

# Round numbers, not tuned.
_SAMPLE_ROWS, _SAMPLE_CELLS = 300_000, 12_000_000
_ODDS = 5.0
"""A choice errs by more than it was asked to with a chance of about exp(-5)."""
_PRECISION = 0.01
"""The noise that is worth paying for, as a share of the units that chance would make break."""
_CLEAR, _SLIPS = 8.0, 0.005
"""Chance must make so many σ of units break a rule. Real ones may, for that share of them."""
_DOUBTS, _SLIGHT = (2.0, 4.0), 0.04
"""The σ that are allowed for the noise: the more, as long as they are so slight a share."""
_MOST_FAILURES = 3


@dataclass(frozen=True)
class Questions:
    curator: Curator
    sealed: Sealed[Sequences]
    """A bounded sample of whole units."""
    units: float
    """About how many it has."""
    rho: float
    """What was left when the questions began."""

    @classmethod
    def about(cls, view: Curator, units: float, rows: float) -> Self:
        """`view` has each parent's rows in order. The two numbers are public guesses."""
        most = min(_SAMPLE_ROWS, _SAMPLE_CELLS / max(len(view.table.columns), 1))
        # Even very long sequences leave the units that an answer needs.
        rate = min(max(most / max(rows, 1), 4 * FEWEST_UNITS / max(units, 1)), 1.0)
        sealed = view.tabulate(lambda frame: [thinned(frame, rate, "questions")])
        sample = sealed.map(lambda frames: Sequences(pl.concat(frames, rechunk=True)))
        return cls(view.by_unit(), sample, units * rate, view.rho_left)

    def mapped(self, transform: Callable[[pl.DataFrame], pl.DataFrame]) -> Self:
        """With each unit's rows changed, by its own values alone."""
        return replace(self, sealed=self.sealed.map(lambda rows: Sequences(transform(rows.frame))))

    def count(
        self, counter: Callable[[Sequences], ArrayLike], size: int, sigma: float, purpose: str
    ) -> tuple[NDArray[np.float64], float]:
        """So many counts, each of which a unit moves by at most 1, and the σ that they got."""
        root = math.sqrt(size)
        noisy = self.curator.measure(
            self.sealed,
            lambda rows: np.asarray(counter(rows), np.int64),
            sensitivity=root,
            rho=self._price(sigma / root),
            purpose=purpose,
        )
        return noisy.values, noisy.sigma

    def best(self, scores: Callable[[Sequences], ArrayLike], within: float, purpose: str) -> int:
        """One more unit must raise each score by 0 to 1, or lower each by 0 to 1."""
        return self.curator.select(
            self.sealed,
            scores,
            sensitivity=1,
            rho=self._price(within / _ODDS),
            purpose=purpose,
            monotonic=True,
        )

    def obeyed(
        self,
        candidates: Sequence[T],
        breaks: Breaks[T],
        by_chance: Sequence[float],
        purpose: str,
        is_implied: Callable[[T, T], bool] = lambda _found, _other: False,
    ) -> list[T]:
        """Those that hardly any unit breaks, where so many would by chance. Ties go by order."""
        sigmas = [self.curator.sigma(1, self._price(_PRECISION * each)) for each in by_chance]
        among = [n for n, s in enumerate(sigmas) if by_chance[n] >= max(_CLEAR * s, FEWEST_UNITS)]
        exact = self.sealed.map(
            lambda rows: {n: rows.units_with(breaks(candidates[n], rows)) for n in among}
        )
        found, failures = [], 0
        while among and failures < _MOST_FAILURES and self._can_afford:
            bars = np.array([by_chance[n] / _CLEAR for n in among])
            index = self.curator.select(
                exact,
                partial(_margins, among, bars),
                sensitivity=1,
                rho=self._price(float(np.median(bars)) / (_ODDS + math.log(len(among)))),
                purpose=purpose,
                monotonic=True,
            )
            if not index:
                break
            place = among.pop(index - 1)
            noisy = self.curator.measure(
                exact,
                lambda counts, place=place: counts[place],  # type: ignore[misc]
                sensitivity=1,
                rho=self._price(_PRECISION * by_chance[place]),
                purpose=purpose,
            )
            doubt = np.clip(_SLIGHT * by_chance[place], *np.multiply(_DOUBTS, noisy.sigma))
            if noisy.values <= doubt + _SLIPS * by_chance[place]:
                found.append(candidates[place])
                among = [n for n in among if not is_implied(found[-1], candidates[n])]
            else:
                failures += self.curator.is_private
        return found

    @property
    def _can_afford(self) -> bool:
        return self.curator.rho_left >= (1 - SHARES.sequences) * self.rho

    def _price(self, sigma: float) -> float:
        """The ρ of a count with that noise, or the most that a question may cost."""
        return min(0.5 / max(sigma, 1) ** 2, SHARES.sequence_question * self.rho)


def _margins(among: list[int], bars: NDArray[np.float64], counts: dict[int, int]) -> list[float]:
    """The score of no candidate, and then that of each."""
    return [0.0, *(bar - counts[n] for n, bar in zip(among, bars.tolist(), strict=True))]
