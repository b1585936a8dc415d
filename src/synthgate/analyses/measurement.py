"""What is known of the real table's answer to a question."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from synthgate.analyses.design import Design, Question
from synthgate.analyses.exact import Fit, fit_exactly
from synthgate.analyses.support import rests_on_few
from synthgate.analyses.tails import DRAWS
from synthgate.codec.stored import Array
from synthgate.data.source import Source
from synthgate.data.types import Floats, Types
from synthgate.limits import FEWEST_UNITS
from synthgate.spec.analyses import AnalysisSpec

UNKNOWN = 1e150
"""The estimates in a draw of the noise under which the real rows have no finite answer."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class RealFit:
    """One group's. With noise, each draw is an answer that could be the real one."""

    parameters: Array[Floats]
    estimates: Array[Floats]
    """[draw, term]. Without noise there is one draw."""
    errors: Array[Floats]
    """[draw, term]: their standard errors."""
    robust_errors: Array[Floats]

    def __post_init__(self) -> None:
        shape = (len(self.errors), len(self.robust_errors))
        if not (self.estimates.shape == self.errors.shape == shape and all(shape)):
            raise ValueError("each estimate needs its error")
        if not all(np.isfinite(each).all() for each in vars(self).values()):
            raise ValueError("a figure is not finite")

    @property
    def centre(self) -> Floats:
        return centre_of(self.estimates, self.errors)


@dataclass(frozen=True)
class Measurement:
    question: Question
    fits: tuple[RealFit | str, ...]
    """For each group its fit, or why it has none."""

    @classmethod
    def exact(cls, design: Design, source: Source) -> Self:
        fits = map(_exact, fit_exactly(design, source), rests_on_few(design, source))
        return cls(design.question, tuple(fits))

    @property
    def problem(self) -> str | None:
        """Why its first group has no fit."""
        return self.fits[0] if isinstance(self.fits[0], str) else None

    def try_out(self, frame: pl.DataFrame, types: Types) -> None:
        """Raise if it does not fit its question, or the question does not fit such rows."""
        if not self.fits or len(self.fits) != len(self.question.labels):
            raise ValueError("each group needs a fit")
        if self.question.groups is None and self.problem is not None:
            return
        design = Design(self.question, types)
        design.split(frame)
        sizes = {each.estimates.shape for each in self.fits if isinstance(each, RealFit)}
        if sizes - {(DRAWS, len(design.terms))} or not any(design.terms):
            raise ValueError("each term needs its draws")


def centre_of(draws: Floats, errors: Floats) -> Floats:
    """The median, with each draw weighted by its precision.

    A draw with far rows has large standard errors too, and so is hard to miss.
    """
    usual = np.median(errors, axis=0).clip(1e-100)
    precisions = 1 / ((errors / usual).clip(0.3, 1e3) ** 2).mean(axis=1)
    return np.asarray(np.quantile(draws, 0.5, axis=0, weights=precisions, method="inverted_cdf"))


def allowed_by(analysis: AnalysisSpec, estimates: Floats, errors: Floats) -> Floats:
    """How far a synthetic estimate may be from each real one. It is never 0."""
    sizes = np.where(np.abs(estimates) < UNKNOWN, np.abs(estimates), 0)
    allowed = np.maximum(
        analysis.standard_errors * errors, max(analysis.relative, _ROUNDING) * sizes
    )
    return np.asarray(allowed.clip(max(analysis.absolute, 1e-300)))


def _exact(fit: Fit | str, is_few: bool) -> RealFit | str:
    if isinstance(fit, str):
        return fit
    if is_few:
        return f"an estimate rests on fewer than {FEWEST_UNITS} people"
    return RealFit(fit.parameters, fit.estimates[None], fit.errors[None], fit.robust_errors)
