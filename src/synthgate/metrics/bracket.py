"""The witness bracket: an interval for any distance that is a supremum over witness functions.

The distance is the greatest value of E_real f + E_syn g over pairs (f, g) from some family. The
witness fitted on all rows overshoots it; one fitted on half and scored on the other half
undershoots it. The truth lies between, give or take the standard error of the scores. The worst of
many distances is a supremum too, so choosing the worst is part of fitting the witness.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from synthgate.data.target import Target
from synthgate.data.types import Floats
from synthgate.metrics.batches import BatchSums, Mass
from synthgate.metrics.precision import NON_NEGATIVE, Precision, bias_within, standard_error
from synthgate.uncertainty.estimate import Estimate

Witness = Callable[[BatchSums, BatchSums], tuple[Floats, Floats]]
"""Scores [item, 3, feature] for each side: fitted on all rows, and on each half."""

_ALL, _FIRST, _SECOND = range(3)
# When both halves happen to choose the same one of several equal items or witnesses, the crossed
# score has a longer tail than its variance suggests. This allowance was tuned on the settings of
# benchmarks/coverage.py.
_WARINESS = 1.15


@dataclass(frozen=True)
class Family:
    """What the bracket must know of a kind of distance."""

    domain: tuple[float, float] = NON_NEGATIVE
    score_range: float = 0.0
    """How far a row of a kind never seen could move the distance, per share of such rows."""
    is_squared: bool = False
    """Whether it grows with the square of a small difference, as JS and KL do."""


@dataclass(frozen=True)
class Bracket:
    """One distance, as its three witnesses see it."""

    raw: float
    scores: Floats
    """[witness, rows]: each of the three witnesses' value on all rows and on each half."""
    deviations: Floats
    """[witness, batch]"""
    precision: Precision
    family: Family
    plain: "Bracket | None" = None
    """Of a witness that is not fitted. The distance is at least its score, so it bounds the end."""

    @property
    def floor(self) -> float:
        return self.family.score_range * self.precision.unseen

    @cached_property
    def upper(self) -> float:
        """This end needs no correction for multiplicity: the truly worst item has one too."""
        upper = self.raw + self.precision.margin(self.deviations[_ALL], self.floor)
        fitted = np.trace(self.scores)
        if self.family.is_squared and fitted > 0:
            # Near zero only the distance's root is normal, and (√raw + k·s)² has the term k²s².
            # All three witnesses estimate s², since any one of them may happen to be flat.
            upper += self.precision.k**2 * np.sum(self.deviations**2) / (4 * fitted)
        return max(float(upper), self.plain.upper) if self.plain else float(upper)

    def divided(self, scale: float, relative_deviations: Floats) -> "Bracket":
        """The distance as a multiple of a scale that was estimated from the same batches."""
        deviations = (self.deviations - self.raw * relative_deviations) / scale
        plain = self.plain and self.plain.divided(scale, relative_deviations)
        return replace(
            self,
            raw=self.raw / scale,
            scores=self.scores / scale,
            deviations=deviations,
            plain=plain,
        )

    def estimate(self, **rest: Any) -> Estimate:
        if not self.precision.is_enough:
            return self.precision.too_few(self.raw, **rest)
        return _estimate(self, [self], rest)


def brackets_of_scores(
    real: Floats, syn: Floats, real_mass: Mass, syn_mass: Mass, family: Family
) -> list[Bracket]:
    """A bracket per item, from each side's total scores [item, witness, batch]."""
    precision = Precision.of(real_mass, syn_mass)
    scores = real_mass.means(real) + syn_mass.means(syn)
    # Adding before squaring is right for independent sides, and cancels what paired batches share.
    deviations = real_mass.deviations(real) + syn_mass.deviations(syn)
    return [
        Bracket(max(float(values[_ALL, _ALL]), 0.0), values, pulls, precision, family)
        for values, pulls in zip(scores, deviations, strict=True)
    ]


def brackets(
    real: BatchSums, syn: BatchSums, witness: Witness, family: Family, raw: Floats
) -> list[Bracket]:
    """A bracket per item, for witnesses that are linear in the summed features."""
    scores = [
        own @ side.sums.swapaxes(1, 2)
        for own, side in zip(witness(real, syn), (real, syn), strict=True)
    ]
    found = brackets_of_scores(scores[0], scores[1], real.mass, syn.mass, family)
    return [replace(each, raw=max(float(x), 0.0)) for each, x in zip(found, raw, strict=True)]


def worst_estimate(items: Mapping[Target, Bracket], **rest: Any) -> Estimate:
    """The greatest of several distances, and its target. Near ties go to the earlier item."""
    greatest = max(item.raw for item in items.values())
    for target, item in items.items():
        if not item.precision.is_enough:
            return item.precision.too_few(greatest, target=target, **rest)
    target = next(each for each, item in items.items() if not item.raw < greatest * (1 - 1e-9))
    return _estimate(items[target], list(items.values()), rest | {"target": target})


def _lower_end(worst: Bracket, items: Sequence[Bracket]) -> tuple[float, float]:
    """The score of each half's choice of item and witness on the other half, and the end below."""
    first, second = (
        max(items, key=lambda item: item.scores[half, half]) for half in (_FIRST, _SECOND)
    )
    crossed = (first.scores[_FIRST, _SECOND] + second.scores[_SECOND, _FIRST]) / 2
    one, other = first.deviations[_FIRST], second.deviations[_SECOND]
    margin = worst.precision.margin(-(one + other) / 2, worst.floor)
    if sum(item.upper > worst.raw for item in items) > 1:
        margin *= _WARINESS
    if worst.family.is_squared:
        # A noisy witness costs the crossed score about two thirds of the gap. A little is returned.
        return crossed, crossed + max(worst.raw - crossed, 0) / 8 - margin
    # Each half scores the other's witness, so where witnesses are noise the two scores err
    # together. That matters most when the distance is nil, and is phased out as the end clears 0.
    noise = worst.precision.k * standard_error(one - other)
    usual = crossed - math.hypot(margin, noise / 2)
    wary = crossed - _WARINESS * math.hypot(margin, noise)
    return crossed, min(usual, 2 * wary)


def _estimate(worst: Bracket, items: Sequence[Bracket], rest: dict[str, Any]) -> Estimate:
    crossed, lower = _lower_end(worst, items)
    estimate = worst.precision.estimate(
        min(lower, worst.raw),
        float(np.max([item.upper for item in items])),
        raw=worst.raw,
        error=math.hypot(standard_error(worst.deviations[_ALL]), worst.floor / worst.precision.k),
        bias=bias_within(worst.raw - max(crossed, worst.family.domain[0]), "the witness bracket"),
        domain=worst.family.domain,
        **rest,
    )
    return _at_zero(estimate) if worst.raw == 0 and estimate.problem is None else estimate


def _at_zero(estimate: Estimate) -> Estimate:
    """Where the two sides agree exactly the value is 0, and all the doubt lies above it."""
    return replace(estimate, value=0.0).with_interval(*estimate.interval)
