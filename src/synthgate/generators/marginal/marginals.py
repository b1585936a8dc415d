"""Marginals, on cells merged to suit the noise, and the field that agrees with them best."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.cells import Cells, LevelCells, NumberCells
from synthgate.codec.contingency import Scope, project, rake, spread
from synthgate.codec.features import COMMON
from synthgate.codec.table import Codec
from synthgate.data.types import Floats, Mask
from synthgate.discovery.cells.noisy.denoise import denoise, nonnegative
from synthgate.discovery.cells.noisy.histogram import NoisyCounts, sums_by
from synthgate.discovery.cells.noisy.searches import NoisyCells
from synthgate.discovery.structure.exclusions.blocks import cut_at
from synthgate.generators.marginal.field import MAX_MODEL_CELLS, MarkovField, field_cells
from synthgate.metrics.distances import kullback_leibler

RESOLUTIONS = (8, 5)
"""The numbers of groups at which an ordered variable can be measured, besides all its cells."""
CELL_SIGMAS = 4.0
"""Cells are merged until they hold this many σ of rows."""
_LEVEL_CELLS = 64
_NUMBER_CELLS = 16
_ROWS_TO_DOUBLE = 5_000
"""From this many σ of rows, numbers get twice the cells."""
_SLOPE_KEPT = 0.7
_LONG_TAIL = 0.3
"""An end cell that spans this share of a number's range is cut again, at these shares of it."""
_TAIL_SHARES = np.array([1 / 4, 1 / 16])

_SLACK = 0.02
"""In σ: cells with fewer rows are hardly corrected."""
_NUDGES = 8
_OUTLIER_RAKES = 12
_FINAL_SWEEPS = 8


class Grouping:
    """Runs of neighbouring cells, and then null, or any so many more, each on its own."""

    def __init__(self, runs: NDArray[np.intp], nullable: int, *, has_order: bool = True) -> None:
        self.groups = _with_null(runs, nullable)
        """Each cell's group."""
        self.starts = np.flatnonzero(np.diff(self.groups, prepend=-1))
        self.size = len(self.starts)
        self.interpolation = np.eye(self.size)[self.groups]
        """From a value for each group to one for each cell, sloping toward the next groups."""
        if has_order and 1 < (count := self.size - nullable) < len(runs):
            places = np.arange(len(runs))
            middles = np.bincount(runs, places) / np.bincount(runs)
            slopes = _SLOPE_KEPT * np.gradient(np.eye(count), middles, axis=0)[runs]
            self.interpolation[places, :count] += (places - middles[runs])[:, None] * slopes


@dataclass(frozen=True)
class Axis:
    """One variable of the joint model."""

    cells: Cells
    tally: NoisyCounts
    """What discovery counted in each cell."""
    noisy: NoisyCells
    """What it counted of each level or piece."""
    groupings: tuple[Grouping, ...]
    """All its cells, one for each resolution, and the last of those with rare levels together."""

    @classmethod
    def of(cls, noisy: NoisyCells, sigma: float, rows: float) -> "Axis":
        """Cells that stand well clear of the noise `sigma` of the marginals to come."""
        cells = noisy.cells
        is_levels = isinstance(cells, LevelCells)
        most = _LEVEL_CELLS if is_levels else _NUMBER_CELLS * (1 + (rows > _ROWS_TO_DOUBLE * sigma))
        least = CELL_SIGMAS * sigma
        starts = np.diff(runs(cells.mass, most, least), prepend=-1) > 0
        # A sentinel has its own ties to other columns, however few its rows.
        starts |= np.isin(np.arange(starts.size), np.add.outer(noisy.sentinels, (0, 1)))
        if isinstance(cells, NumberCells) and cells.filled:
            starts |= _tail_starts(cells, starts, least)
        return cls.on(replace(cells, cell=starts.cumsum() - 1), noisy)

    @property
    def member_variances(self) -> Floats:
        return self.noisy.tally.variances[: self.noisy.cells.filled]

    @classmethod
    def on(cls, grouped: Cells, noisy: NoisyCells) -> "Axis":
        """With these cells, which merge those of `noisy`."""
        cells, is_levels = noisy.cells, isinstance(noisy.cells, LevelCells)
        tally = noisy.tally.summed(_with_null(grouped.cell, cells.nullable))
        guesses = np.r_[_shape_variances(grouped, noisy.bins), [0.0] * cells.nullable]
        tally = replace(tally, variances=tally.variances + guesses)
        each_alone = Grouping(np.arange(grouped.filled), cells.nullable)
        if is_levels:
            last = Grouping(_rare_together(grouped.totals), cells.nullable, has_order=False)
            coarser = [each_alone] * len(RESOLUTIONS)
        else:
            coarser = [Grouping(runs(grouped.totals, n), cells.nullable) for n in RESOLUTIONS]
            last = coarser[-1]
        groupings = (each_alone, *coarser, last)
        return cls(grouped, tally, noisy, groupings)


def _rare_together(mass: Floats) -> NDArray[np.intp]:
    """Runs of rare levels, which may share a tie that none of them has the rows to show."""
    is_rare = mass < COMMON * mass.sum()
    return np.cumsum(~(is_rare & np.r_[False, is_rare[:-1]])) - 1


def _tail_starts(cells: NumberCells, starts: Mask, least: float) -> Mask:
    """Finer cells toward the end of a long tail, where the rows of a rare outcome may all lie."""
    added, edges = np.zeros(starts.size, bool), np.flatnonzero(starts)
    lows, highs = cells.lows / 2, cells.highs / 2
    ends = np.arange(np.r_[edges, starts.size][1]), np.arange(edges[-1], starts.size)[::-1]
    for is_low, members in zip((True, False), ends, strict=True):
        if highs[members].max() - lows[members].min() < _LONG_TAIL * (highs[-1] - lows[0]):
            continue
        outward = cells.mass[members].cumsum()
        for rows in outward[-1] * _TAIL_SHARES:
            place = np.abs(outward - rows).argmin()
            if least <= outward[place] <= outward[-1] / 2:
                added[members[place] + is_low] = True
    return added


def runs(mass: Floats, groups: int, least: float = 0.0) -> NDArray[np.intp]:
    """About `groups` runs of equal mass, `least` or more; a heavier member is a run of its own."""
    if len(mass) <= groups:
        is_heavy, unit = mass >= least / 4, max(least / 4, 1e-9)
    else:
        is_heavy = np.zeros(len(mass), bool)
        for _ in range(6):
            unit = max(mass[~is_heavy].sum() / max(groups - is_heavy.sum(), 1), least, 1e-9)
            is_heavy = mass >= unit
    starts = np.zeros(len(mass), bool)
    breaks = np.flatnonzero(is_heavy | np.r_[True, is_heavy[:-1]][: len(mass)])
    for start, end in pairwise([*breaks, len(mass)]):
        stretch = mass[start:end]
        total = stretch.sum()
        if is_heavy[start] or total >= unit / 4:
            parts = 1 if is_heavy[start] else max(round(total / unit), 1)
            labels = np.floor((stretch.cumsum() - stretch / 2) / total * parts)
            starts[start:end] = np.diff(np.minimum(labels, parts - 1), prepend=-1) > 0
    return np.maximum(starts.cumsum() - 1, 0)


def _shape_variances(cells: Cells, bins: NDArray[np.intp]) -> Floats:
    """Each cell's variance from cutting bins by a guessed shape. Fuller bins hide more."""
    is_part = bins >= 0
    parts = np.zeros((cells.filled, bins.max(initial=0) + 1))
    np.add.at(parts, (cells.cell[is_part], bins[is_part]), cells.mass[is_part])
    wholes = parts.sum(axis=0)
    return (parts * (wholes - parts)) @ wholes / (wholes.sum() or 1)


def _with_null(groups: NDArray[np.intp], nullable: int) -> NDArray[np.intp]:
    return np.r_[groups, groups.max(initial=-1) + 1 + np.arange(int(nullable))]


@dataclass(frozen=True, eq=False)
class Query:
    """A marginal, on groups of its variables' cells."""

    scope: Scope
    groupings: tuple[Grouping, ...]

    @cached_property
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
        self._held: dict[Scope, list[tuple[Mask, float]]] = {}
        """Sets of a factor's cells, each with the share of rows that it was counted to hold."""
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
        wider = [s for s in self.measurements if any(len(b) > 1 and {*b} < {*s} for b in blank)]
        if wider:
            # Their targets were shrunk toward a field that knew less of the new marginals.
            self.field.sweep(lambda s, now: self._correction(s in blank and s not in wider, s, now))
            for scope in wider:
                self.measurements[scope][:] = map(self._denoise, self.measurements[scope])
        self.field.sweep(partial(self._correction, 1.0, smooth=True), 2)

    def exclude(self, sets: Sequence[tuple[Scope, Mask]]) -> list[bool]:
        """Give each set of cells no mass, and say which: none may leave a variable's cell empty."""
        if not sets:
            return []
        factors = dict(self.field.factors)
        for scope, marks in sets:
            host = self._factor_over(scope)
            factors[host] = factors.get(host, 1.0) * spread(np.where(marks, 0.0, 1.0), scope, host)
        field = MarkovField(self.field.sizes, factors)
        margins = (field.marginal((variable,)) for variable in range(len(self.axes)))
        if np.isfinite(field.log_mass) and all(margin.all() for margin in margins):
            self.field = field
            field.sweep(partial(self._correction, 0.0), _FINAL_SWEEPS)
            return [True] * len(sets)
        half = len(sets) // 2
        return self.exclude(sets[:half]) + self.exclude(sets[half:]) if half else [False]

    def hold(self, scope: Scope, marks: Mask, rows: float) -> None:
        """Keep so many rows in a set of cells within a measured marginal. Splits come first."""
        host = self._factor_over(scope)
        marks = (
            spread(marks.astype(float), scope, host) * np.ones(self.field.factors[host].shape) > 0
        )
        self._held.setdefault(host, []).append((marks, min(rows / self.rows, 0.5)))

    def _factor_over(self, scope: Scope) -> Scope:
        return min((s for s in self.field.factors if {*scope} <= {*s}), key=len, default=scope)

    def split(self, variable: int, member: int) -> bool:
        """Let a cell start at this member, and say whether the field has room for that."""
        old = self.axes[variable].cells
        new = Axis.on(cut_at(old, member), self.axes[variable].noisy)
        sizes = [new.cells.size if v == variable else n for v, n in enumerate(self.field.sizes)]
        if field_cells(self.field.factors, sizes) > MAX_MODEL_CELLS:
            return False
        parents = old.cell[new.cells.starts[:-1]]
        self.axes = [new if v == variable else axis for v, axis in enumerate(self.axes)]
        factors = dict(self.field.factors)
        for scope in filter(lambda scope: variable in scope, self.field.factors):
            axis = scope.index(variable)
            factors[scope] = factors[scope].take(_with_null(parents, old.nullable), axis)
            for index, each in enumerate(self.measurements.get(scope, ())):
                groupings = list(each.query.groupings)
                groups, has_order = groupings[axis].groups[parents], isinstance(old, NumberCells)
                groupings[axis] = Grouping(groups, old.nullable, has_order=has_order)
                query = Query(scope, tuple(groupings))
                self.measurements[scope][index] = replace(each, query=query)
        self.field = MarkovField(sizes, factors)
        self.margins[variable] = self._combine_margins(variable)
        self.shares[variable] = shares_of(self.margins[variable])
        self.field.sweep(partial(self._correction, 0.0))
        return True

    def codec_like(self, codec: Codec) -> Codec:
        """The codec with each variable's present cells."""
        cells = (axis.cells for axis in self.axes)
        return replace(codec, cells=dict(zip(codec.cells, cells, strict=True)))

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
        for each in self.measurements.get(scope, ()) if step else ():
            if smooth and each.target.size < current.size:
                change *= np.exp(each.query.smooth(np.log(self._ratios(each, current * change, 1))))
            change *= each.query.fine(self._ratios(each, current * change, _SLACK) ** step)
        for marks, share in self._held.get(scope, ()):
            now = current * change
            change[marks] *= share / (1 - share) * now[~marks].sum() / max(now[marks].sum(), 1e-12)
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
        expected = _around_outliers(
            expected,
            measurement.noisy / self.rows,
            measurement.sigma / self.rows,
            self.shares_on(query),
        )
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


def _around_outliers(
    expected: Floats, noisy: Floats, sigma: float, margins: Sequence[Floats]
) -> Floats:
    """A prior in which a faint cell that proves full takes its rows from the rest of its margins.

    Most of a rare outcome may lie in one such cell, and the noise hides that the others are empty.
    """
    is_outlier = (expected < sigma) & (
        noisy - expected > sigma * math.sqrt(1.5 + 2 * math.log(noisy.size))
    )
    for _ in range(_OUTLIER_RAKES * is_outlier.any()):
        expected = rake(np.where(is_outlier, noisy, expected), margins, 1)
    return expected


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
