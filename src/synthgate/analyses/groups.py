"""One group's synthetic estimates beside its real ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from synthgate.analyses.exact import Fit
from synthgate.analyses.measurement import UNKNOWN, RealFit, allowed_by
from synthgate.analyses.results import Answer, Standing
from synthgate.column_names import given_name
from synthgate.data.types import Floats
from synthgate.spec.analyses import AnalysisSpec
from synthgate.uncertainty.coverage import coverage_factor

_UPPER, _FALSE_ALARM = 0.96, 0.01
"""The quantile of the gap that is its upper end, and the chance that the lower end is too high."""
_NOISY = 0.8
"""A group may go unchecked if noise alone can take this share of its tolerance."""
_FARTHEST = 1e6


@dataclass(frozen=True)
class Group:
    label: str | None
    terms: Sequence[str | None]
    real: RealFit | str
    synthetic: Fit | str
    analysis: AnalysisSpec
    among: int
    """How many estimates the whole analysis has."""
    is_withheld: bool = False
    """Whether the real figures stay out of the results. Its gaps are then rounded up."""

    @property
    def first_term(self) -> str:
        return given_name(next(filter(None, self.terms)))

    def allowed(self, real: RealFit) -> Floats:
        """[draw, term]"""
        return allowed_by(self.analysis, real.estimates, real.errors)

    def gaps(self, real: RealFit, values: Floats) -> Floats:
        """[draw, term]: each difference as a share of what is allowed."""
        differences = np.abs(values - real.estimates) * [term is not None for term in self.terms]
        with np.errstate(over="ignore"):
            gaps = (differences / self.allowed(real)).clip(max=_FARTHEST)
        return np.asarray(np.ceil(gaps * 10) / 10 if self.is_withheld else gaps)

    @cached_property
    def worst(self) -> Floats:
        """The largest gap in each draw."""
        assert isinstance(self.real, RealFit)
        if isinstance(self.synthetic, str):
            return np.full(len(self.real.estimates), _FARTHEST)
        return np.asarray(self.gaps(self.real, self.synthetic.estimates).max(axis=1))

    @cached_property
    def least(self) -> Floats:
        """For each term, the gap that it clearly has. This only tells a failure from a doubt.

        Wide noise puts some estimate far off in every draw, so the draws must agree on the side.
        They are too few for so far a quantile, which is taken from a nearer one as for a normal.
        """
        real, fit, normal = self.real, self.synthetic, NormalDist()
        assert isinstance(real, RealFit)
        if isinstance(fit, str):
            return np.full(len(self.terms), _FARTHEST)
        sides = np.sign(fit.estimates - real.estimates) * np.sign(fit.estimates - real.centre)
        gaps = self.gaps(real, fit.estimates) * sides * (np.abs(real.estimates) < UNKNOWN)
        near, middle = np.quantile(gaps, [0.1, 0.5], axis=0)
        reach = normal.inv_cdf(_FALSE_ALARM / self.among) / normal.inv_cdf(0.1)
        return np.asarray((middle - reach * (middle - near)).clip(0))

    @property
    def is_noisy(self) -> bool:
        assert isinstance(self.real, RealFit)
        return bool(np.quantile(self.gaps(self.real, self.real.centre).max(axis=1), 0.99) > _NOISY)

    @property
    def worst_answer(self) -> str:
        assert isinstance(self.real, RealFit)
        assert isinstance(self.synthetic, Fit)
        gaps = np.quantile(self.gaps(self.real, self.synthetic.estimates), _UPPER, axis=0)
        place = max((n for n, term in enumerate(self.terms) if term), key=gaps.__getitem__)
        return str(Answer(given_name(self.terms[place] or ""), self.label, "within"))

    def answers(self, *, is_checked: bool) -> list[Answer]:
        answers = [
            self._answer(place, given_name(term))
            for place, term in enumerate(self.terms)
            if term is not None
        ]
        return answers if is_checked else [replace(a, standing="too small") for a in answers]

    def _answer(self, place: int, term: str) -> Answer:
        real, fit, answer = self.real, self.synthetic, Answer(term, self.label, "unsettled")
        if isinstance(fit, Fit):
            value, error = float(fit.estimates[place]), float(fit.errors[place])
            answer = replace(answer, synthetic=value, synthetic_se=error)
        if isinstance(real, str):
            return answer
        standing: Standing = "beyond"
        if isinstance(fit, Fit):
            gaps = self.gaps(real, fit.estimates)[:, place]
            low, high = self.least[place], upper_end(gaps)
            answer = replace(answer, gap=float(np.median(gaps)))
            standing = "within" if high <= 1 else "beyond" if low > 1 else "unsettled"
        draws, centre = real.estimates[:, place], float(real.centre[place])
        is_unknown = np.abs(draws) >= UNKNOWN
        if self.is_withheld or is_unknown.mean() > 0.025:
            return replace(answer, standing=standing)
        low, high = np.quantile(draws[~is_unknown], [0.025, 0.975]).tolist()
        reach = coverage_factor() * float(real.robust_errors[place])
        below, above = np.hypot([centre - low, high - centre], reach).tolist()
        return replace(
            answer,
            standing=standing,
            real=centre,
            real_se=float(np.median(real.errors[:, place])),
            real_interval=(low, high),
            population_interval=(centre - below, centre + above),
            allowed=float(np.median(self.allowed(real)[:, place])),
        )


def upper_end(gaps: Floats) -> float:
    return float(np.quantile(gaps, _UPPER))
