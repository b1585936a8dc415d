"""Fitting an analysis to rows that may be read, by Newton's method on sums over partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Self

import numpy as np
import polars as pl

from synthgate.analyses.design import Design
from synthgate.analyses.estimators import Estimator, Rows
from synthgate.data.dataset import UNIT
from synthgate.data.source import Source
from synthgate.data.types import Floats

_MOST_STEPS, _CONVERGED = 30, 1e-7
_ALIASED = 1e-13
"""A term has less than this share of its sum of squares left once the earlier ones are fitted."""


class NoFitError(Exception):
    """Why an analysis has no answer on some rows, as a clause."""


@dataclass(frozen=True)
class Sums:
    """All that one group's estimates and their errors need, at some parameters."""

    score: Floats
    curvature: Floats
    squares: Floats
    """Of the scores, by row."""
    unit_squares: Floats
    """The same by unit, whose rows may depend on each other."""
    residuals: float
    """Their sum of squares, or NaN if it plays no part."""
    rows: int

    @classmethod
    def of(
        cls, estimator: Estimator, rows: Rows, parameters: Floats | None, units: np.ndarray | None
    ) -> Self:
        if parameters is None:
            (scores, slopes), residuals = estimator.start(rows), None
        else:
            scores, slopes = estimator.scores(rows, parameters), estimator.slopes(rows, parameters)
            residuals = estimator.residuals(rows, parameters)
        by_unit, squares = unit_sums(scores, units), scores.T @ scores
        return cls(
            scores.sum(axis=0),
            estimator.curvature(slopes),
            squares,
            squares if units is None else by_unit.T @ by_unit,
            np.nan if residuals is None else float(residuals @ residuals),
            len(rows),
        )

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class Fit:
    parameters: Floats
    estimates: Floats
    errors: Floats
    """The standard errors that R's `glm`, or with weights its `survey` package, would print.

    Where a person's rows are kept together, they are the robust ones."""
    robust_errors: Floats
    """Those that assume only that units are independent."""
    white: Floats
    """The `whitening` of the curvature."""


def fit_exactly(design: Design, source: Source, *, is_strict: bool = True) -> list[Fit | str]:
    """Each group's fit, or why it has none. Unless `is_strict`, odd values are left out."""
    estimator, groups = design.estimator, len(design.question.labels)
    parameters: list[Floats | None] = [None] * groups
    scales: dict[int, Floats] = {}
    fits: dict[int, Fit | str] = {}
    for step in range(_MOST_STEPS):
        sums, odd, height = source.summarise(partial(_sums, design, parameters), _added)
        if odd and is_strict:
            return [_odd_values(design)] * groups
        for group in sorted({*range(groups)} - fits.keys()):
            own, before = sums[group], parameters[group]
            try:
                white = np.eye(1) if estimator.is_total else _white(design, own, step)
            except NoFitError as problem:
                fits[group] = str(problem)
                continue
            inverse = white.T @ white
            change = inverse @ own.score
            after = change if before is None or estimator.is_total else before + change
            scale = scales.setdefault(group, np.sqrt(inverse.diagonal()))
            is_still = np.all(np.abs(change) <= _CONVERGED * (np.abs(after) + scale))
            parameters[group] = after
            if step and (estimator.is_linear or is_still):
                fits[group] = _fit(design, own, after, white, height)
        if len(fits) == groups:
            break
    return [fits.get(group, _NO_LIMIT) for group in range(groups)]


def whitening(curvature: Floats) -> Floats | None:
    """A lower triangular W with W·curvature·Wᵀ = I, or None if the curvature is singular."""
    scales = np.sqrt(curvature.diagonal())
    if not (np.isfinite(curvature).all() and scales.all()):
        return None
    try:
        factor = np.linalg.cholesky(curvature / np.outer(scales, scales))
    except np.linalg.LinAlgError:
        return None
    return None if factor.diagonal().min() ** 2 < _ALIASED else np.linalg.inv(factor) / scales


def errors_of(gradient: Floats, covariance: Floats) -> Floats:
    """From [..., parameter, parameter]."""
    return np.sqrt(((gradient @ covariance) * gradient).sum(axis=-1).clip(0))


_NO_LIMIT = "a coefficient grows without limit, as when a level never or always has the outcome"


def _white(design: Design, sums: Sums, step: int) -> Floats:
    if not sums.rows:
        raise NoFitError("no row has all the values that it needs")
    if (white := whitening(sums.curvature)) is not None:
        return white
    if step:
        raise NoFitError(_NO_LIMIT)
    if design.estimator.is_diagonal:
        raise NoFitError("no row is followed up to the last of its times")
    first = next(n for n in count(1) if whitening(sums.curvature[:n, :n]) is None)
    term = design.terms[first - 1] or "a pooled level"
    raise NoFitError(f"no row has {term}, or it follows from the terms before it")


def _fit(design: Design, sums: Sums, parameters: Floats, white: Floats, height: int) -> Fit | str:
    estimator, inverse = design.estimator, white.T @ white
    plain, robust = (inverse @ each @ inverse for each in (sums.squares, sums.unit_squares))
    if design.question.is_clustered:
        plain = robust
    elif estimator.is_total:  # The table's size is fixed, so only the rows' scatter counts.
        plain, robust = (each - parameters**2 / height for each in (plain, robust))
    elif estimator.is_model_based:
        freedom = max(sums.rows - estimator.size, 1)
        plain = inverse * (1 if np.isnan(sums.residuals) else sums.residuals / freedom)
    errors = [errors_of(estimator.gradient(parameters), each) for each in (plain, robust)]
    if not np.isfinite([estimator.estimates(parameters), *errors]).all():
        return "its numbers are too large to compute with"
    return Fit(parameters, estimator.estimates(parameters), errors[0], errors[1], white)


def _odd_values(design: Design) -> str:
    analysis, outcomes = design.question.analysis, ""
    if analysis.survival:
        outcomes = "some times are negative, some events are neither 0 nor 1, or "
    elif analysis.family == "poisson":
        outcomes = "some outcomes are negative, or "
    elif analysis.family == "binomial":
        outcomes = "some outcomes are not between 0 and 1 and need a condition, or "
    return (
        f"{outcomes}some values are not finite, as the logarithm of 0 is not; `where` can leave "
        "such rows out"
    )


_Pass = tuple[list[Sums], int, int]
"""Each group's sums, the rows with odd values, and all rows."""


def _sums(design: Design, parameters: Sequence[Floats | None], frame: pl.DataFrame) -> _Pass:
    rows, counts, is_odd = design.rows(frame)
    units = frame[UNIT].to_numpy() if UNIT in frame.columns else None
    with np.errstate(all="ignore"):
        sums = [
            Sums.of(design.estimator, rows.take(own), at, None if units is None else units[own])
            for own, at in zip(design.places(frame, counts), parameters, strict=True)
        ]
    return sums, int(is_odd.sum()), frame.height


def _added(first: _Pass, second: _Pass) -> _Pass:
    return list(map(Sums.__add__, first[0], second[0])), first[1] + second[1], first[2] + second[2]


def unit_sums(values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """In the order of the units' numbers. Without them, each row is a unit."""
    if units is None or not len(units):
        return values
    order = np.argsort(units, kind="stable")
    starts = np.flatnonzero(np.r_[True, np.diff(units[order]) != 0])
    return np.add.reduceat(values[order].astype(np.float64), starts)


def for_each_row(by_unit: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """What `unit_sums` gave for each unit, for each of its rows."""
    return by_unit if units is None else by_unit[np.unique(units, return_inverse=True)[1]]
