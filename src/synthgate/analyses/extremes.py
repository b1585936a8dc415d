"""Whether a few rows decide an analysis. Privacy noise hides so few, so it could not be checked."""

from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.analyses.design import Design
from synthgate.analyses.estimators import Rows
from synthgate.analyses.exact import Fit, fit_exactly
from synthgate.analyses.measurement import allowed_by
from synthgate.analyses.tails import lengths_of
from synthgate.data.source import Source
from synthgate.data.types import Floats
from synthgate.expressions.evaluation import Mask

HIDDEN_ROWS = 20
"""About twice the noise on a count of rows, at ε = 3."""
_MOST_MOVE = 0.55
"""Of the tolerance. Beyond it, wrong passes began on the public tables of benchmarks/analyses.py."""


class _Winsorised(Design):
    """The design in which no row's score or leverage is longer than the next after the longest."""

    def __init__(self, design: Design, fit: Fit, source: Source) -> None:
        vars(self).update(vars(design))
        self._fit = fit
        longest = source.summarise(
            lambda frame: _longest(self._lengths(design.split(frame)[0])), _merged
        )
        self._limits = longest[:, :1]

    def _lengths(self, rows: Rows) -> Floats:
        estimator, (at, white) = self.estimator, (self._fit.parameters, self._fit.white)
        with np.errstate(all="ignore"):
            scores, slopes = (
                each(rows, at) @ white.T for each in (estimator.scores, estimator.slopes)
            )
            return np.array(
                [lengths_of(scores), lengths_of(slopes) ** 2 * (not estimator.is_total)]
            )

    def rows(self, frame: pl.DataFrame) -> tuple[Rows, Mask, Mask]:
        rows, counts, is_odd = super().rows(frame)
        lengths = self._lengths(rows)
        shares = np.where(lengths > self._limits, self._limits / lengths.clip(1e-300), 1.0)
        return replace(rows, weights=rows.weights * shares.min(axis=0)), counts, is_odd


def decided_by_extremes(design: Design, fit: Fit, source: Source) -> str | None:
    """The term that moves most, if any moves far, once the most extreme rows count for no more."""
    (calmer,) = fit_exactly(_Winsorised(design, fit, source), source)
    if isinstance(calmer, str):
        return "answer"
    allowed = allowed_by(design.question.analysis, fit.estimates, fit.errors)
    moves = np.abs(calmer.estimates - fit.estimates) / allowed * [*map(bool, design.terms)]
    return design.terms[moves.argmax()] if moves.max() > _MOST_MOVE else None


def _longest(lengths: Floats) -> Floats:
    return np.sort(np.c_[np.zeros((2, HIDDEN_ROWS + 1)), lengths])[:, -HIDDEN_ROWS - 1 :]


def _merged(first: Floats, second: Floats) -> Floats:
    return _longest(np.c_[first, second])
