"""Measured marginals, and the field that agrees with them best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from synthgate.generators.marginal.denoise import nonnegative, posterior_mean
from synthgate.generators.marginal.field import Field, project, spread
from synthgate.generators.marginal.grouping import Axis, Grouping
from synthgate.generators.marginal.histogram import Tally
from synthgate.generators.marginal.triangulation import Scope
from synthgate.tables.types import Floats

SLACK = 0.02
FINAL_SWEEPS = 8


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


@dataclass(frozen=True)
class Measurement:
    query: Query
    noisy: Floats
    sigma: float
    target: Floats
    """The shares that the field is fitted to: the noisy counts, denoised."""


class Fit:
    """A field that is kept close to a growing set of measurements."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = axes
        self.measurements: dict[Scope, list[Measurement]] = {}
        self.margins = [axis.tally for axis in axes]
        """The best estimate of each variable's counts, from all that measured it."""
        self.rows = _total(self.margins)
        self.shares = [shares_of(margin) for margin in self.margins]
        self.field = Field(
            [axis.cells.size for axis in axes],
            {(variable,): shares for variable, shares in enumerate(self.shares)},
        )

    def add(self, batch: Sequence[tuple[Query, Floats, float]]) -> None:
        """Take in queries with their noisy counts and σ, and refit."""
        blank = {query.scope: query.fine(np.ones(query.shape)) for query, _, _ in batch}
        self.field = Field(self.field.sizes, blank | self.field.factors)
        for query, noisy, sigma in batch:
            expected = query.coarse(self.field.marginal(query.scope))
            expected = expected + 1e-3 * self._raked(query, np.ones(noisy.shape))
            target = posterior_mean(noisy, expected * self.rows, sigma)
            earlier = self.measurements.setdefault(query.scope, [])
            earlier.append(Measurement(query, noisy, sigma, target))
        self._reconcile({variable for query, _, _ in batch for variable in query.scope})
        self.field.sweep(partial(self._correction, 1.0), 2)

    def finish(self) -> None:
        """Shortening steps settle on a compromise between targets that noise has set at odds."""
        for sweep in range(FINAL_SWEEPS):
            self.field.sweep(partial(self._correction, 2 / (2 + sweep)))
        self.field.sweep(partial(self._correction, 0.0), 3)

    def divergence(self) -> float:
        """The mean of KL(target ‖ field) over the marginals, which each step of the fit lowers."""
        pairs = [(self.field.marginal((v,)), shares) for v, shares in enumerate(self.shares)]
        for scope, measurements in self.measurements.items():
            marginal = self.field.marginal(scope)
            pairs += [(each.query.coarse(marginal), each.target) for each in measurements]
        terms = [np.vdot(t, np.log((t + 1e-12) / (model + 1e-12))) for model, t in pairs]
        return max(float(np.mean(terms)), 0.0) if terms else 0.0

    def _correction(self, step: float, scope: Scope, current: Floats) -> Floats:
        if len(scope) == 1:
            return self.shares[scope[0]] / np.maximum(current, 1e-300)
        change = np.ones(current.shape)
        for each in self.measurements[scope] if step else ():
            # Differences far below the noise are not worth a large factor.
            slack = SLACK * each.sigma / self.rows
            ratios = (each.target + slack) / (each.query.coarse(current * change) + slack)
            change *= each.query.fine(ratios**step)
        return change

    def _reconcile(self, variables: set[int]) -> None:
        """Pool what is known of these variables' margins, and bring the targets into line."""
        for variable in variables:
            self.margins[variable] = self._pooled(variable)
            self.shares[variable] = shares_of(self.margins[variable])
        for scope, measurements in self.measurements.items():
            if variables.intersection(scope):
                measurements[:] = [
                    replace(each, target=self._raked(each.query, each.target))
                    for each in measurements
                ]

    def _pooled(self, variable: int) -> Tally:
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
        return Tally(covariance @ weighted, np.diag(covariance))

    def _raked(self, query: Query, table: Floats) -> Floats:
        pairs = zip(query.scope, query.groupings, strict=True)
        return raked(table, [np.bincount(each.groups, self.shares[v]) for v, each in pairs])


def raked(table: Floats, margins: Sequence[Floats], times: int = 4) -> Floats:
    """The table scaled along each axis in turn toward that axis's margin."""
    axes = tuple(range(table.ndim))
    for _ in range(times):
        for axis, margin in enumerate(margins):
            now = np.maximum(project(table, axes, (axis,)), 1e-300)
            table = table * spread(margin / now, (axis,), axes)
    return table


def shares_of(tally: Tally) -> Floats:
    """Shares that are all above zero, so that every cell can be a condition."""
    counts = np.maximum(nonnegative(tally.counts), 0.05)
    return counts / counts.sum()


def _total(margins: Sequence[Tally]) -> float:
    if not margins:
        return 1.0
    totals = [margin.counts.sum() for margin in margins]
    precisions = [1 / margin.variances.sum() for margin in margins]
    return max(float(np.average(totals, weights=precisions)), 1.0)


def fit_to(field: Field, targets: Mapping[Scope, Floats]) -> Field:
    """A copy of the field moved to nearby targets, one a factor. One-way targets hold best."""

    def correction(widest: float, scope: Scope, current: Floats) -> Floats:
        if len(scope) > widest:
            return np.ones(current.shape)
        return (targets[scope] + 1e-9) / (current + 1e-9)

    moved = Field(field.sizes, field.factors)
    moved.sweep(partial(correction, np.inf))
    moved.sweep(partial(correction, 1), 2)
    return moved
