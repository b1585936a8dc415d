"""An analysis with its most extreme rows, or people, counting for no more than the next."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.analyses.design import Design
from synthgate.analyses.estimators import Rows
from synthgate.analyses.exact import Fit, fit_exactly, for_each_row, unit_sums
from synthgate.analyses.measurement import allowed_by
from synthgate.analyses.support import people_behind
from synthgate.analyses.tails import lengths_of
from synthgate.data.source import Source
from synthgate.data.types import Floats, Mask

HIDDEN_ROWS = 20
"""About twice the noise on a count of rows, at ε = 3."""
_SMALLEST_GROUP = 5 * HIDDEN_ROWS
_MOST_MOVE = 0.55
"""Of the tolerance. Beyond it, wrong passes began on the tables of benchmarks/analyses.py."""


class _Winsorised(Design):
    """The `count` longest scores, and as many leverages, are cut by lower weights.

    `fit` is that of all rows, even if the design has groups.
    """

    def __init__(self, design: Design, fit: Fit, source: Source, count: int) -> None:
        vars(self).update(vars(design))
        self._fit = fit
        longest = source.summarise(
            lambda frame: _longest(count, self._lengths(design.counted(frame))),
            partial(_longest, count),
        )
        self._limits = np.where(longest[:, :1] > 0, longest[:, :1], np.inf)

    def _lengths(self, rows: Rows) -> Floats:
        """[score or leverage, row or person]"""
        estimator, at, white = self.estimator, self._fit.parameters, self._fit.white
        with np.errstate(all="ignore"):
            scores, slopes = estimator.scores(rows, at), estimator.slopes(rows, at)
            pulls = unit_sums(scores @ white.T, rows.units)
            leverages = lengths_of(slopes @ white.T) ** 2 * (not estimator.is_total)
            return np.array([lengths_of(pulls), unit_sums(leverages, rows.units)])

    def rows(self, frame: pl.DataFrame) -> tuple[Rows, Mask, Mask]:
        rows, counts, is_odd = super().rows(frame)
        counted, shares = rows.take(counts), np.ones(len(rows))
        excess = (self._lengths(counted) / self._limits).clip(1).max(axis=0)
        shares[counts] = 1 / for_each_row(excess, counted.units)
        return replace(rows, weights=rows.weights * shares), counts, is_odd


def winsorised(
    design: Design, fits: Sequence[Fit | str], source: Source, count: int
) -> list[Fit | str]:
    """The fits again. Those of groups are left as they are."""
    if design.question.groups is not None or isinstance(fit := fits[0], str):
        return list(fits)
    return fit_exactly(_Winsorised(design, fit, source, count), source, is_strict=False)


def decided_by_extremes(design: Design, whole: Fit, source: Source) -> str | None:
    """An estimate that the table's few most extreme rows move far. Privacy noise would hide them.

    `whole` is the fit of all rows. Groups so small that the noise shows in them are passed over.
    """
    labels = design.question.labels
    fits = [whole] if design.question.groups is None else fit_exactly(design, source)
    calmer = fit_exactly(_Winsorised(design, whole, source, HIDDEN_ROWS), source, is_strict=False)
    sizes = people_behind(design, source).min(axis=1)
    for label, fit, calm, people in zip(labels, fits, calmer, sizes, strict=True):
        if isinstance(fit, str) or (label and people < _SMALLEST_GROUP):
            continue
        where = f" where {label}" if label else ""
        if isinstance(calm, str):
            return f"answer{where}"
        allowed = allowed_by(design.variables.analysis, fit.estimates, fit.errors)
        moves = np.abs(calm.estimates - fit.estimates) / allowed * [*map(bool, design.terms)]
        if moves.max() > _MOST_MOVE:
            return f"{design.terms[moves.argmax()]}{where}"
    return None


def _longest(count: int, *lengths: Floats) -> Floats:
    return np.sort(np.hstack([np.zeros((2, count + 1)), *lengths]))[:, -count - 1 :]
