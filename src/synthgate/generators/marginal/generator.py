"""A graphical model fitted to noisy marginals. It never sees a row."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np
import polars as pl

from synthgate.codec.cells import Cells, Codes, LevelCells, NumberCells
from synthgate.codec.contingency import Scope, count, rake
from synthgate.codec.features import features_of
from synthgate.codec.numerics import balanced_uniforms, plain_uniforms
from synthgate.codec.parts import ColumnPart
from synthgate.codec.stored import Array, Pairs
from synthgate.codec.table import Codec, Condition, impossible_condition
from synthgate.data.binning import POOLED
from synthgate.data.types import Floats
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.discovery.structure.relation import Finding
from synthgate.expressions.regions import Regions
from synthgate.generators.interface import Broken, Generator, Objective, Task
from synthgate.generators.marginal.correlations import (
    commonest,
    correlation_budget,
    feature_room,
    measure_gaps,
)
from synthgate.generators.marginal.field import MarkovField
from synthgate.generators.marginal.marginals import Axis, MarginalFit, fit_to
from synthgate.generators.marginal.selection import Schedule, Selection
from synthgate.generators.marginal.tilts import Tilt, TiltedSampler, check_tilts, fit_tilts

_UNSEEN_SIGMAS = 1.5
_PROBES = 20_000
_MOST_BALANCED = 40_000
"""Chance moves the shares of more rows too little to be worth the slower draws."""
# These were tuned on twelve public tables of 1,600 to 21,000 rows at ε = 3.
_PAIRS_PER_MARGINAL = 1.5
"""With no more pairs of variables than this, the marginals cover the ties."""
_LEAST_GAP = 0.025
"""Smaller errors in correlations are not worth the slower draws."""


@dataclass(frozen=True)
class ParameterUncertainty:
    """Variances of shares that the privacy noise causes, and the rows behind the sampling error."""

    units: float
    """The number of independent rows: as few as the privacy units can be."""
    members: list[Array[Floats]]
    """For each variable, of its levels or pieces."""
    marginals: Pairs[Scope, Array[Floats]]
    """For each factor, of its cells."""

    def __post_init__(self) -> None:
        variances = [*self.members, *self.marginals.values()]
        if not self.units >= 1 or any((each < 0).any() for each in variances):
            raise ValueError("there must be a unit, and no variance below zero")

    @classmethod
    def of(cls, fit: MarginalFit, max_rows: int) -> "ParameterUncertainty":
        marginals: dict[Scope, Floats] = {(v,): m.variances for v, m in enumerate(fit.margins)}
        for scope, measurements in fit.measurements.items():
            shape = fit.field.factors[scope].shape
            finest = max(measurements, key=lambda measurement: measurement.noisy.size)
            noise = finest.sigma**2 * finest.noisy.size / np.prod(shape)
            marginals.setdefault(scope, np.full(shape, noise))
        for scope, factor in fit.field.factors.items():
            marginals.setdefault(scope, np.zeros(factor.shape))
        return cls(
            max(fit.rows / max_rows, 1.0),
            [axis.member_variances / fit.rows**2 for axis in fit.axes],
            {scope: variances / fit.rows**2 for scope, variances in marginals.items()},
        )

    def replicate(
        self, codec: Codec, field: MarkovField, rng: np.random.Generator
    ) -> tuple[Codec, MarkovField]:
        """A parametric bootstrap of the measured shares, to which the field is refitted."""
        cells = {}
        targets: dict[Scope, Floats] = {}
        for variable, (part, old) in enumerate(codec.cells.items()):
            cells[part], targets[variable,] = self._variable(variable, old, field, rng)
        for scope in field.factors.keys() - targets.keys():
            shares = self._redraw(field.marginal(scope), self.marginals[scope], rng)
            targets[scope] = rake(shares, [targets[variable,] for variable in scope])
        return replace(codec, cells=cells), fit_to(field, targets)

    def _variable(
        self, variable: int, cells: Cells, field: MarkovField, rng: np.random.Generator
    ) -> tuple[Cells, Floats]:
        fitted = field.marginal((variable,))
        shares = self._redraw(fitted, self.marginals[variable,], rng)
        if not cells.filled:
            return cells, shares
        members = cells.mass * (fitted[: cells.filled] / cells.totals)[cells.cell]
        moved = replace(cells, mass=self._redraw(members, self.members[variable], rng))
        mass = moved.mass * (shares[: cells.filled] / moved.totals)[cells.cell]
        if isinstance(cells, NumberCells):
            mass = _shift_mean(cells, mass, self.members[variable], rng)
        moved = replace(cells, mass=mass)
        return moved, np.r_[moved.totals, shares[cells.filled :]]

    def _redraw(self, shares: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        """Gamma draws with these means, and the variance of sampling and noise together."""
        shares = np.maximum(shares, 1e-12)
        # A share cannot be doubted by much more than its size and still be drawn above zero.
        variances = np.minimum(shares / self.units + noise, 2 * shares**2)
        drawn = rng.gamma(shares**2 / variances, variances / shares) + 1e-15
        return drawn / drawn.sum()


def _shift_mean(
    cells: NumberCells, mass: Floats, noise: Floats, rng: np.random.Generator
) -> Floats:
    """The masses tilted to move the mean by what no count shows: tails and shapes inside bins."""
    middles = cells.lows / 2 + cells.highs / 2
    scale = np.ptp(middles)
    if not scale:
        return mass
    places = (middles - middles[0]) / scale
    places -= np.average(places, weights=mass)
    variance = np.average(places**2, weights=mass)
    spans = np.bincount(cells.cell, mass * (cells.highs / scale - cells.lows / scale))
    # Rows too few to stand out from the noise may lie beyond either end.
    unseen = _UNSEEN_SIGMAS**2 * np.bincount(cells.cell, noise).min() * np.abs(places).max() ** 2
    shift = rng.normal(0, np.sqrt(unseen + np.sum(spans**2)))
    tilted = mass * np.exp(np.clip(shift * places / max(variance, 1e-12), -3, 3))
    return tilted * (mass.sum() / tilted.sum())


@dataclass(frozen=True, kw_only=True)
class MarginalGenerator(Generator):
    name: ClassVar[str] = "marginal"

    field: MarkovField
    uncertainty: ParameterUncertainty
    counts: list[Array[Floats]]
    """For each variable, the measured rows in each cell."""
    tilts: tuple[Tilt, ...] = ()
    """One for each variable, or none if the field needs no more ties."""
    found: tuple[Finding, ...] = ()
    is_balanced: bool = False
    """Not so in models of format 1, for which a seed must give the rows that it always gave."""

    def __post_init__(self) -> None:
        factors, sizes = self.field.factors, self.codec.sizes
        if self.field.sizes != sizes or any((v,) not in factors for v in range(len(sizes))):
            raise ValueError("each variable needs a factor")
        if any((f < 0).any() for f in factors.values()) or not math.isfinite(self.field.log_mass):
            raise ValueError("the factors must give the field some mass, and none below zero")
        noise = [self.uncertainty.marginals[scope] for scope in factors]
        tables = [*noise, *self.uncertainty.members, *self.counts]
        shapes = [each.shape for each in factors.values()]
        shapes += [cells.mass.shape for cells in self.codec.cells.values()] + [(n,) for n in sizes]
        if [table.shape for table in tables] != shapes:
            raise ValueError("the counts or their variances do not match the cells")
        if self.tilts:
            check_tilts(self.tilts, self.field)
        if not self.pooled:
            # From the field, which has seen more measurements than discovery had.
            object.__setattr__(self, "pooled", dict(self._pooled_shares()))

    @classmethod
    def from_cells(cls, cells: DiscoveredCells, task: Task) -> Self:
        sample, settings = cells.sealed, task.spec.generator
        schedule = Schedule.of(sample.curator, len(cells.noisy), sample.rows)
        axes = {p: Axis.of(noisy, schedule.sigma, sample.rows) for p, noisy in cells.noisy.items()}
        # With the longest axes last, NumPy's inner loops over a clique are longest.
        axes = dict(sorted(axes.items(), key=lambda item: item[1].cells.size))
        codec = replace(cells.codec, cells={part: axis.cells for part, axis in axes.items()})
        fit = MarginalFit(list(axes.values()))
        reserve = 0.0
        if math.comb(len(axes), 2) > _PAIRS_PER_MARGINAL * schedule.marginals:
            reserve = correlation_budget(sample, _features(codec, fit))
        # Fewer marginals are measured, each as well as before.
        marginals = round(schedule.marginals * (1 - reserve / sample.curator.rho_left))
        rest = replace(sample, curator=sample.curator.reserving(reserve))
        schedule = replace(schedule, marginals=marginals)
        found = Selection(rest, codec, schedule, task).improve(fit)
        codec = fit.codec_like(codec)
        tilts = _weak_ties(replace(sample, rows=fit.rows), codec, fit, task.rng) if reserve else ()
        broken = 0.0
        if task.broken is not None:
            fit.field = _apply_penalty(codec, fit.field, task.broken, settings.penalty, task.rng)
            codes = _sampler(tilts, fit.field, fit.field).draw(_PROBES, task.rng)
            broken = float(task.broken(codec.decode(codes, task.rng)).mean())
        return cls(
            codec=codec,
            objective=Objective("kl", fit.divergence(), settings.penalty, broken),
            hidden=cells.hidden,
            field=fit.field,
            found=tuple(found),
            uncertainty=ParameterUncertainty.of(fit, sample.curator.max_rows),
            counts=[task.rows * shares for shares in fit.shares],
            tilts=tilts,
            is_balanced=True,
        )

    def findings(self) -> list[Finding]:
        return [*self.found, *super().findings()]

    def measured(self) -> Mapping[str, tuple[Callable[[pl.Series], Codes], Floats]]:
        return {
            part.column: (partial(_encode, part, cells), counts)
            for (part, cells), counts in zip(self.codec.cells.items(), self.counts, strict=True)
            if part.role in ("value", "day")
        }

    def draw(
        self, rows: int, rng: np.random.Generator, within: Regions | None = None
    ) -> pl.DataFrame:
        condition = self.codec.given(within)
        field = self._given(condition)
        if field.log_mass == -math.inf:
            raise impossible_condition(condition.within)
        sampler = self._sampler if field is self.field else _sampler(self.tilts, self.field, field)
        is_balanced = self.is_balanced and rows <= _MOST_BALANCED
        uniforms = balanced_uniforms if is_balanced else plain_uniforms
        return condition.draw(rows, rng, partial(sampler.draw, rng=rng, uniforms=uniforms))

    def probability(self, within: Regions, rng: np.random.Generator) -> float:
        condition = self.codec.given(within)
        field = self._given(condition)
        chance = math.exp(field.log_mass - self.field.log_mass)
        if not chance:
            return chance
        if self.tilts:
            _, weights = TiltedSampler(self.tilts, self.field, field).weighted(_PROBES, rng)
            chance = min(chance * float(weights.mean()), 1.0)
        if all(ColumnPart(name) in self.codec.cells for name in within):
            return chance
        codes = _sampler(self.tilts, self.field, field).draw(_PROBES, rng)
        return chance * condition.share_met(codes, rng)

    def replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        return [self._replicate(rng) for _ in range(count)]

    def _replicate(self, rng: np.random.Generator) -> Self:
        codec, field = self.uncertainty.replicate(self.codec, self.field, rng)
        tilts = tuple(tilt.replicate(rng) for tilt in self.tilts)
        return replace(self, codec=codec, field=field, tilts=tilts)

    def _pooled_shares(self) -> Iterator[tuple[str, float]]:
        for variable, (part, cells) in enumerate(self.codec.cells.items()):
            if isinstance(cells, LevelCells) and POOLED in cells.levels:
                member = cells.levels.index(POOLED)
                cell = cells.cell[member]
                share = self.field.marginal((variable,))[cell] / cells.totals[cell]
                yield part.column, float(share * cells.mass[member])

    @property
    def draws_in_halves(self) -> bool:
        return bool(self.tilts)

    @cached_property
    def _sampler(self) -> MarkovField | TiltedSampler:
        return _sampler(self.tilts, self.field, self.field)

    def _given(self, condition: Condition) -> MarkovField:
        if not condition.weights:
            return self.field
        factors = self.field.factors
        allowed = {(v,): factors[v,] * weights for v, weights in condition.weights.items()}
        return MarkovField(self.field.sizes, factors | allowed)


def _encode(part: ColumnPart, cells: Cells, values: pl.Series) -> Codes:
    return cells.encode(part.of(values))


def _sampler(
    tilts: tuple[Tilt, ...], field: MarkovField, given: MarkovField
) -> MarkovField | TiltedSampler:
    return TiltedSampler(tilts, field, given) if tilts else given


def _features(codec: Codec, fit: MarginalFit) -> list[Floats]:
    return list(map(features_of, codec.cells.values(), fit.shares))


def _weak_ties(
    sample: SealedSample, codec: Codec, fit: MarginalFit, rng: np.random.Generator
) -> tuple[Tilt, ...]:
    """Measure all correlations, and tilt the field by what it lacks of them."""
    features = commonest(_features(codec, fit), feature_room(sample, sample.curator.rho_left))
    if sum(len(each) > 0 for each in features) < 2:
        return ()
    gaps = measure_gaps(sample, codec, features, fit.field.draw(2 * _PROBES, rng))
    if np.abs(gaps.estimates).max() < _LEAST_GAP:
        return ()
    return tuple(fit_tilts(fit.field, features, gaps, rng))


def _apply_penalty(
    codec: Codec, field: MarkovField, broken: Broken, penalty: float, rng: np.random.Generator
) -> MarkovField:
    """The field with the marginals of q ∝ p·exp(-λ·broken), which minimises KL(q ‖ p) + λ·R(q)."""
    codes = field.draw(_PROBES, rng)
    offenders = codes[:, broken(codec.decode(codes, rng))]
    if not (penalty and 0 < offenders.shape[1] < _PROBES):
        return field
    overall = offenders.shape[1] / _PROBES
    targets = {}
    for scope in field.factors:
        # One more row at the overall rate keeps a cell that was never drawn as it is.
        drawn = count(codes, scope, field.sizes) + 1
        rate = (count(offenders, scope, field.sizes) + overall) / drawn
        shares = field.marginal(scope) * (1 + rate * np.expm1(-penalty))
        targets[scope] = shares / shares.sum()
    return fit_to(field, targets)
