"""What is known of the real table's answer to a question."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from synthgate.analyses.design import Question
from synthgate.analyses.exact import Fit
from synthgate.codec.stored import Array
from synthgate.data.types import Floats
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
        if (
            not self.estimates.shape
            == self.errors.shape
            == (len(self.errors), len(self.robust_errors))
        ):
            raise ValueError("each estimate needs its error")

    @property
    def centre(self) -> Floats:
        return np.asarray(np.median(self.estimates, axis=0))


@dataclass(frozen=True)
class Measurement:
    question: Question
    fits: tuple[RealFit | str, ...]
    """For each group its fit, or why it has none."""

    @classmethod
    def exact(cls, question: Question, fits: Sequence[Fit | str]) -> Self:
        return cls(question, tuple(map(_exact, fits)))


def allowed_by(analysis: AnalysisSpec, estimates: Floats, errors: Floats) -> Floats:
    """How far a synthetic estimate may be from each real one. It is never 0."""
    sizes = np.where(np.abs(estimates) < UNKNOWN, np.abs(estimates), 0)
    allowed = np.maximum(
        analysis.standard_errors * errors, max(analysis.relative, _ROUNDING) * sizes
    )
    return np.asarray(allowed.clip(max(analysis.absolute, 1e-300)))


def _exact(fit: Fit | str) -> RealFit | str:
    if isinstance(fit, str):
        return fit
    if fit.support < FEWEST_UNITS:
        return f"an estimate rests on fewer than {FEWEST_UNITS} people"
    return RealFit(fit.parameters, fit.estimates[None], fit.errors[None], fit.robust_errors)
