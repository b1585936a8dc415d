"""Measured marginals, and the field that agrees with them best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.contingency import Scope, project, spread
from synthgate.data.types import Floats
from synthgate.discovery.cells.noisy.denoise import denoise, nonnegative
from synthgate.discovery.cells.noisy.histogram import NoisyCounts, sums_by
from synthgate.generators.marginal.field import MarkovField
from synthgate.generators.marginal.grouping import Axis, Grouping
from synthgate.metrics.distances import kullback_leibler

_SLACK = 0.02
"""In σ: cells with fewer rows are hardly corrected."""
_NUDGES = 8
_FINAL_SWEEPS = 8


@dataclass(frozen=True, eq=False)
class Query:
    """A marginal, on groups of its variables' cells."""

    scope: Scope
    groupings: tuple[Grouping, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([grouping.size for grouping in self.groupings])

    def coarse(self, table: NDArray) -> NDArray:
        """A table over cells, summed over groups."""
        for axis, grouping in enumerate(self.groupings):
            if grouping.size < table.shape[axis]:
                table = np.add.reduceat(table, grouping.starts, axis)
        return table

    def fine(self, table: Floats) -> Floats:
        """A table over groups, repeated over their cells."""
        return table[np.ix_(*(grouping.groups for grouping in self.groupings))]

    def smooth(self, table: Floats) -> Floats:
        """A table over groups, interpolated over their cells."""
        for grouping in self.groupings:
            table = np.tensordot(table, grouping.interpolation, (0, 1))
        return table


@dataclass(frozen=True)
class Measurement:
    query: Query
    noisy: Floats
    sigma: float
    target: Floats
    """The shares that the field is fitted to: the noisy counts, denoised."""


class MarginalFit:
    """A field that is kept close to a growing set of measurements."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = axes
        self.measurements: dict[Scope, list[Measurement]] = {}
        self.rows = self._total()
        self.margins = [self._combine_margins(variable) for variable in range(len(axes))]
        """The best estimate of each variable's counts, from all that measured it."""
        self.shares = [shares_of(margin) for margin in self.margins]
        self.field = MarkovField(
            [axis.cells.size for axis in axes],
            {(variable,): shares for variable, shares in enumerate(self.shares)},
        )

    def add(self, batch: Sequence[tuple[Query, Floats, float]]) -> None:
        """Take in queries with their noisy counts and σ, and refit."""
        blank = {query.scope: query.fine(np.ones(query.shape)) for query, _, _ in batch}
        self.field = MarkovField(self.field.sizes, blank | self.field.factors)
        for query, noisy, sigma in batch:
            earlier = self.measurements.setdefault(query.scope, [])
            earlier.append(Measurement(query, noisy, sigma, noisy))
        variables = {variable for scope in blank for variable in scope}
        self.rows = self._total()
        for variable in variables:
            self.margins[variable] = self._combine_margins(variable)
            self.shares[variable] = shares_of(self.margins[variable])
        for scope, measurements in self.measurements.items():
            # Denoising the earlier ones again lets repeated measurements add up their evidence.
            if scope in blank:
                measurements[:] = map(self._denoise, measurements)
            elif variables.intersection(scope):
                measurements[:] = (self._match_margins(each, each.target) for each in measurements)
        self.field.sweep(partial(self._correction, 1.0, smooth=True), 2)

    def finish(self) -> None:
        """Shortening steps settle on a compromise between targets that noise has set at odds."""
        for sweep in range(_FINAL_SWEEPS):
            self.field.sweep(partial(self._correction, 2 / (2 + sweep)))
        self.field.sweep(partial(self._correction, 0.0), 3)

    def shares_on(self, query: Query) -> list[Floats]:
        """The best estimate of each of the query's margins."""
        pairs = zip(query.scope, query.groupings, strict=True)
        return [sums_by(grouping.groups, self.shares[v]) for v, grouping in pairs]

    def divergence(self) -> float:
        """The mean of KL(target ‖ field) over the marginals, which each step of the fit lowers."""
        pairs = [(self.field.marginal((v,)), shares) for v, shares in enumerate(self.shares)]
        for scope, measurements in self.measurements.items():
            marginal = self.field.marginal(scope)
            pairs += [(each.query.coarse(marginal), each.target) for each in measurements]
        terms = [kullback_leibler(target.ravel(), model.ravel(), 1e-12) for model, target in pairs]
        return max(float(np.mean(terms)), 0.0)

    def _correction(
        self, step: float, scope: Scope, current: Floats, smooth: bool = False
    ) -> Floats:
        """With `smooth`, a tie measured on groups is spread over their cells as a trend."""
        if len(scope) == 1:
            return self.shares[scope[0]] / np.maximum(current, 1e-300)
        change = np.ones(current.shape)
        for each in self.measurements[scope] if step else ():
            if smooth and each.target.size < current.size:
                change *= np.exp(each.query.smooth(np.log(self._ratios(each, current * change, 1))))
            change *= each.query.fine(self._ratios(each, current * change, _SLACK) ** step)
        return change

    def _ratios(self, measurement: Measurement, current: Floats, sigmas: float) -> Floats:
        """Target over field, drawn toward 1 in cells that hold less than so many σ of rows."""
        slack = sigmas * measurement.sigma / self.rows
        return (measurement.target + slack) / (measurement.query.coarse(current) + slack)

    def _denoise(self, measurement: Measurement) -> Measurement:
        """The measurement with a new target, taking the field as the prior."""
        query = measurement.query
        independent = reduce(np.multiply.outer, self.shares_on(query))
        expected = query.coarse(self.field.marginal(query.scope)) + 1e-3 * independent
        counts = denoise(measurement.noisy, expected * self.rows, measurement.sigma)
        return self._match_margins(measurement, counts / self.rows)

    def _match_margins(self, measurement: Measurement, target: Floats) -> Measurement:
        margins = self.shares_on(measurement.query)
        target = shift_to_margins(target, margins, measurement.sigma / self.rows)
        return replace(measurement, target=rake(target, margins, 1))

    def _combine_margins(self, variable: int) -> NoisyCounts:
        """Weighted least squares over discovery's counts and every measurement's margin."""
        tally = self.axes[variable].tally
        precision, weighted = np.diag(1 / tally.variances), tally.counts / tally.variances
        for scope, measurements in self.measurements.items():
            for each in measurements if variable in scope else ():
                margin = project(each.noisy, scope, (variable,))
                weight = margin.size / each.noisy.size / each.sigma**2
                groups = each.query.groupings[scope.index(variable)].groups
                precision += weight * (groups[:, None] == groups)
                weighted += weight * margin[groups]
        covariance = np.linalg.inv(precision)
        counts, with_total = covariance @ weighted, covariance.sum(axis=1)
        # The counts must add up to the rows, and those known least well give way most.
        counts += with_total / with_total.sum() * (self.rows - counts.sum())
        return NoisyCounts(counts, np.diag(covariance))

    def _total(self) -> float:
        """The number of rows, from the sum of every table that was measured."""
        sums = [(axis.tally.counts.sum(), axis.tally.variances.sum()) for axis in self.axes]
        for measurements in self.measurements.values():
            sums += [(each.noisy.sum(), each.noisy.size * each.sigma**2) for each in measurements]
        totals, variances = np.array(sums).T
        return max(float(np.average(totals, weights=1 / variances)), 1.0)


def shift_to_margins(table: Floats, margins: Sequence[Floats], sigma: float) -> Floats:
    """The table moved toward its margins, each cell in proportion to its variance.

    Scaling would put the whole of a margin's error on its largest cell, which is known as well as
    any. A cell below the noise is taken to be uncertain by about its own size.
    """
    axes = tuple(range(table.ndim))
    for _ in range(_NUDGES):
        for axis, margin in enumerate(margins):
            variances = 1 / (sigma**-2 + (table + 1e-30) ** -2)
            gap = margin - project(table, axes, (axis,))
            steps = spread(gap / project(variances, axes, (axis,)), (axis,), axes)
            table = np.clip(table + steps * variances, table / 3, table * 3)
    return table


def rake(table: Floats, margins: Sequence[Floats], times: int = 4) -> Floats:
    """The table scaled along each axis in turn toward that axis's margin."""
    axes = tuple(range(table.ndim))
    for _ in range(times):
        for axis, margin in enumerate(margins):
            now = np.maximum(project(table, axes, (axis,)), 1e-300)
            table = table * spread(margin / now, (axis,), axes)
    return table


def shares_of(tally: NoisyCounts) -> Floats:
    """Shares that are all above zero, so that every cell can be a condition."""
    counts = np.maximum(nonnegative(tally.counts), 0.05)
    return counts / counts.sum()


def fit_to(field: MarkovField, targets: Mapping[Scope, Floats]) -> MarkovField:
    """A copy of the field moved to nearby targets, one a factor. One-way targets hold best."""

    def correction(widest: float, scope: Scope, current: Floats) -> Floats:
        if len(scope) > widest:
            return np.ones(current.shape)
        return (targets[scope] + 1e-9) / (current + 1e-9)

    moved = MarkovField(field.sizes, field.factors)
    moved.sweep(partial(correction, np.inf))
    moved.sweep(partial(correction, 1), 2)
    return moved
