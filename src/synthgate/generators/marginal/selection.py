"""Select, measure and refit, after AIM (McKenna, Mullins, Sheldon and Miklau 2022).

The marginals that may be measured next follow from released values alone.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import combinations, compress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.contingency import Scope, cells_of, count_each
from synthgate.codec.table import Codec
from synthgate.data.types import Floats, Mask
from synthgate.discovery.cells.noisy.sample import SampleRows, SealedSample
from synthgate.discovery.structure.exclusions.broken_cells import broken_cells
from synthgate.discovery.structure.relation import Finding
from synthgate.generators.interface import Task
from synthgate.generators.marginal.empty_sets import EmptySets
from synthgate.generators.marginal.field import (
    MAX_MODEL_CELLS,
    field_cells,
    neighbours_of,
    roots_of,
)
from synthgate.generators.marginal.marginals import Axis, MarginalFit, Query
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.progress import progress

logger = logging.getLogger(__name__)

MARGINALS_PER_VARIABLE = 2.3
"""At a clarity of 1,500, which is that of 40,000 rows and 15 columns at ε = 1."""
_BATCHES = 20
_LEAST_LEFT = 0.5
"""With less than this share of a typical marginal's ρ left, no other is measured."""
_TYPICAL_CELLS = 100
_CHEAPEST = 0.8
"""The least that a marginal costs, as a share of a typical one's ρ."""
_NOISE_DEVIATIONS = 1.3
"""A cell's error counts as a gain beyond this many standard deviations."""
_OFF_TARGET = 0.7
"""The weight of a gain whose marginal lacks the target column."""
_TARGET_PRICE = 2.0
_MISSED_LOOKS = 3
_MISSED_PRICE = 0.3
"""Of a typical marginal's ρ, for one search for rows that the field lacks."""
_MAX_COUNTED = 5e8
"""The most drawn rows times queries that one batch may count."""

CELLS_PER_VARIABLE = 50_000
"""The room in the field for each variable."""
SPARE_CELLS = 3_000_000
"""More room, for pairs with rows that the field lacks: it is often full before they are found."""
MAX_QUERY_CELLS = 1_500
MAX_ORDER = 4
"""The most variables in a marginal."""
MAX_PAIRS = 8_000
"""The most pairs that one batch scores. Each batch draws them afresh."""
MAX_WIDER = 1_500
NARROW = 30
"""Up to this many variables, every pair and widening is tried."""
FEW_CELLS = 40


@dataclass(frozen=True)
class Schedule:
    """About how many marginals are measured, and the ρ for choosing and measuring a typical one."""

    marginals: int
    rho: float
    sigma: float

    @classmethod
    def of(cls, curator: Curator, variables: int, rows: float) -> "Schedule":
        """More marginals, the further the counts stand above the noise."""
        clarity = rows / curator.sigma(math.sqrt(variables), curator.rho_left)
        each = min(MARGINALS_PER_VARIABLE * (clarity / 1500) ** 0.3, 4.0, variables / 3)
        marginals = max(round(each * variables), variables - 1, 1)
        rho = curator.rho_left / marginals
        return cls(marginals, rho, curator.sigma(1, (1 - SHARES.selection) * rho))


@dataclass(frozen=True)
class Selection:
    """Measures, batch by batch, the marginals on which the field is furthest from the rows."""

    sample: SealedSample
    codec: Codec
    schedule: Schedule
    task: Task
    reserve: float = 0.0
    """The ρ that is not for marginals."""

    def improve(self, fit: MarginalFit) -> list[Finding]:
        """Spend what is left of the budget, and list the exclusions. Cells may be split."""
        candidates, settings = CandidateMarginals(fit.axes), self.task.spec.structure
        broken = broken_cells(self.task.checks, self.codec, fit.shares, 3, self.task.rng)
        sets = [(scope, marks) for scope, marks in broken.items() if candidates.admit(scope)]
        sets = list(compress(sets, fit.exclude(sets)))
        # No measurement could move the field toward these rows, so they would be chosen for ever.
        sample = self.sample.mapped(partial(_outside, self.codec, sets)) if sets else self.sample
        reserve = SHARES.empty_sets * sample.curator.rho_left * settings.find
        logger.info("Measuring about %d marginals", self.schedule.marginals)
        with progress("Measuring marginals", self.schedule.marginals) as advance:
            replace(self, sample=sample, reserve=reserve)._spend(fit, candidates, advance)
        found = []
        if reserve:
            sigma, rng = self.schedule.sigma, self.task.rng
            found = EmptySets(sample, self.codec, fit, sigma, settings, rng).settle()
        if (left := sample.curator.rho_left) > 0.9 * reserve > 0:
            schedule = replace(self.schedule, rho=min(self.schedule.rho, left))
            replace(self, sample=sample, schedule=schedule)._spend(fit, candidates, lambda _: None)
        fit.finish()
        return found

    def _spend(
        self, fit: MarginalFit, candidates: "CandidateMarginals", advance: Callable[[float], object]
    ) -> None:
        size = math.ceil(self.schedule.marginals / _BATCHES)
        looks, rng = _MISSED_LOOKS, self.task.rng
        while self._marginals_left >= _LEAST_LEFT and (queries := candidates.queries(rng)):
            while looks and 2 <= self._marginals_left < self.schedule.marginals / 2:
                query = self._missed(candidates.stretching_pairs(queries), fit)
                looks = looks - 1 if query else 0
                if query and candidates.admit_stretching(query.scope):
                    fit.add([(query, *self._measure(query, fit))])
            batch = []
            for query in self._choices(queries, fit):
                if candidates.admit(query.scope):
                    batch.append((query, *self._measure(query, fit)))
                if len(batch) == size:
                    break
            fit.add(batch)
            advance(len(batch))

    @property
    def _target(self) -> str | None:
        return self.task.spec.generator.target

    @property
    def _marginals_left(self) -> float:
        return (self.sample.curator.rho_left - self.reserve) / self.schedule.rho

    def _choices(self, queries: Sequence[Query], fit: MarginalFit) -> Iterator[Query]:
        """Queries with no variable in common, each chosen by the exponential mechanism."""
        gains = self._gains(queries, fit)
        members = np.array([(query.scope * MAX_ORDER)[:MAX_ORDER] for query in queries])
        is_target = np.array([part.column == self._target for part in self.codec.cells])
        weights = np.where(is_target[members].any(axis=1) | ~is_target.any(), 1.0, _OFF_TARGET)
        places = np.arange(len(queries))
        while len(places) and self._marginals_left >= _LEAST_LEFT:
            # The first choices are plain to see, and later ones closer: the price rises as they go.
            price = 1.6 - 1.2 * self._marginals_left / self.schedule.marginals
            index = self.sample.curator.select(
                self.sample.sealed,
                partial(gains.weighted, weights, places),
                sensitivity=1,
                rho=price * SHARES.selection * self.schedule.rho,
                purpose="choice of a marginal",
            )
            query = queries[places[index]]
            yield query
            places = places[~np.isin(members[places], query.scope).any(axis=1)]

    def _missed(self, pairs: Sequence[Query], fit: MarginalFit) -> Query | None:
        """A pair with rows where the field has few, if any stands out: a rare outcome's tie.

        Such rows are too few for `_choices`, but this score is monotonic and 0 for most pairs.
        """
        pairs = [q for q in pairs if q.shape == tuple([fit.field.sizes[v] for v in q.scope])]
        # A measurement in groups can hide such rows, so only one of every cell rules a pair out.
        measured = (each.query for some in fit.measurements.values() for each in some)
        known = {(query.scope, query.shape) for query in measured}
        pairs = [q for q in pairs if (q.scope, q.shape) not in known]
        gains, curator = self._gains(pairs, fit), self.sample.curator
        rho = _MISSED_PRICE * self.schedule.rho
        # The selection's scale is σ/2, so noise passes this about once in eight times.
        bar = (math.log(len(pairs) + 1) + 2) * curator.sigma(1, rho) / 2
        index = curator.select(
            self.sample.sealed,
            lambda rows: np.r_[bar, gains.missed(rows)],
            sensitivity=1,
            rho=rho,
            purpose="choice of a marginal with rows that the model lacks",
            monotonic=True,
        )
        return pairs[index - 1] if index else None

    def _gains(self, queries: Sequence[Query], fit: MarginalFit) -> "Gains":
        drawn = int(np.clip(min(fit.rows, _MAX_COUNTED / (len(queries) or 1)), 4_000, 100_000))
        codes = fit.field.draw(drawn, self.task.rng)
        return Gains(self.codec, queries, codes, fit.rows / drawn, self.schedule.sigma)

    def _measure(self, query: Query, fit: MarginalFit) -> tuple[Floats, float]:
        """The total error Σ cells·σ is least if each marginal's ρ goes as cells^(2/3)."""
        expected = reduce(np.multiply.outer, fit.shares_on(query)) * fit.rows
        cells = np.minimum(expected / self.schedule.sigma, 1).sum()
        price = float(np.clip((cells / _TYPICAL_CELLS) ** (2 / 3), _CHEAPEST, 2.0))
        parts = list(self.codec.cells)
        names = [parts[variable].column for variable in query.scope]
        price *= (1 - SHARES.selection) * (_TARGET_PRICE if self._target in names else 1)
        is_last = self._marginals_left - price < _LEAST_LEFT
        noisy = self.sample.curator.measure(
            self.sample.sealed,
            lambda rows: query.coarse(rows.table(self.codec, query.scope)),
            sensitivity=1,
            rho=self.sample.curator.rho_left - self.reserve
            if is_last
            else price * self.schedule.rho,
            purpose=f"marginal of {', '.join(names)}",
        )
        return noisy.values, noisy.sigma


@dataclass(frozen=True, eq=False)
class Gains:
    """For each query, the error that measuring it could remove: Σ w·max(|real - model| - noise, 0).

    The weight w ≤ 1 is σ over the cell's standard deviation, sampling included. Without it, chance
    differences between full cells would outweigh all the rows of a rare outcome.
    A row moves one cell of `real` by 1, so it moves a gain by at most 1.
    """

    codec: Codec
    queries: Sequence[Query]
    drawn: NDArray[np.int32]
    """Codes drawn from the field, each of which stands for `scale` rows."""
    scale: float
    sigma: float

    def weighted(self, weights: Floats, places: NDArray[np.intp], rows: SampleRows) -> Floats:
        """Some of the gains, times weights of at most 1."""
        gains = rows.cached_scores(self, lambda: self._each(self._gain, rows))
        return (weights * gains)[places]

    def missed(self, rows: SampleRows) -> Floats:
        """The rows beyond twice the model's. One more row raises each by 0 to 1."""
        return self._each(self._excess, rows)

    def _excess(self, real: Floats, model: Floats) -> Floats:
        return np.maximum(real - np.rint(2 * model + self.sigma / 2 + self.scale), 0)

    def _gain(self, real: Floats, model: Floats) -> Floats:
        deviations = np.sqrt(self.sigma**2 + (1 + self.scale) * model)
        errors = np.maximum(np.abs(real - model) - _NOISE_DEVIATIONS * deviations, 0)
        return np.asarray(errors * (self.sigma / deviations))

    def _each(self, score: Callable[[Floats, Floats], Floats], rows: SampleRows) -> Floats:
        """For each query, the sum over its cells of a score of the real rows and the model's."""
        scopes = list(dict.fromkeys(query.scope for query in self.queries))
        if not scopes:
            return np.empty(0)
        real = rows.tables(self.codec, scopes)
        model, starts = count_each(self.drawn, scopes, self.codec.sizes)
        both = np.column_stack([np.concatenate(real, axis=None), self.scale * model])
        fine = {
            scope: both[start:end].reshape(*table.shape, 2)
            for scope, table, start, end in zip(scopes, real, starts, starts[1:], strict=False)
        }
        tables = [query.coarse(fine[query.scope]).reshape(-1, 2) for query in self.queries]
        starts = np.cumsum([0, *map(len, tables[:-1])])
        return np.add.reduceat(score(*np.concatenate(tables).T), starts)


class CandidateMarginals:
    """Variables, pairs, and measured marginals widened by a variable, while the field has room."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self._axes = axes
        self._sizes = [axis.cells.size for axis in axes]
        self._varying = [variable for variable, size in enumerate(self._sizes) if size > 1]
        self._room = min(CELLS_PER_VARIABLE * len(axes), MAX_MODEL_CELLS)
        self._most = min(self._room + SPARE_CELLS, MAX_MODEL_CELLS)
        self._admitted: list[Scope] = []
        self._refused: set[Scope] = set()

    def admit(self, scope: Scope) -> bool:
        """Count `scope` as measured, unless that would make the field too large."""
        fits = self._fits(scope)
        if fits:
            self._admitted.append(scope)
        return fits

    def admit_stretching(self, scope: Scope) -> bool:
        """`admit`, which may take spare room."""
        if self._room < (cells := self._cells_with(scope)) <= self._most:
            self._room = cells
            self._refused.clear()
        self._refused.discard(scope)
        return self.admit(scope)

    def stretching_pairs(self, queries: Sequence[Query]) -> list[Query]:
        """The pairs among `queries`, and the refused ones for which the spare room is enough."""
        offered = [q for q in queries if len(q.scope) == 2 and q.scope not in self._refused]
        refused = sorted(s for s in self._refused if len(s) == 2)
        fitting = (s for s in refused if self._cells_with(s) <= self._most)
        return [*offered, *(self._resolutions(scope)[0] for scope in fitting)]

    def queries(self, rng: np.random.Generator) -> list[Query]:
        near = neighbours_of(self._admitted, len(self._sizes))
        pairs = _at_most(MAX_PAIRS, self._pairs(near), rng)
        scopes = [*pairs, *_at_most(MAX_WIDER, self._wider(near), rng)]
        # Trying them all takes time, so it starts only when the field has proved to be full.
        if self._refused and len(self._varying) <= NARROW:
            scopes = [s for s in scopes if all(near[v].issuperset(s) for v in s) or self._fits(s)]
        scopes += [(variable,) for variable in self._varying]
        return [query for scope in scopes for query in self._resolutions(scope)]

    def _pairs(self, near: list[set[int]]) -> list[Scope]:
        pairs = [pair for pair in combinations(self._varying, 2) if pair not in self._refused]
        if not self._refused or len(self._varying) <= NARROW:
            return list(pairs)
        # Too many to try: those that close a long cycle are the ones that make the field grow.
        roots = roots_of(self._admitted, self._sizes)
        return [(a, b) for a, b in pairs if roots[a] != roots[b] or near[a] & near[b]]

    def _wider(self, near: list[set[int]]) -> list[Scope]:
        bases: set[Scope] = {pair for scope in self._admitted for pair in combinations(scope, 2)}
        bases.update(scope for scope in self._admitted if 2 < len(scope) < MAX_ORDER)
        is_narrow = len(self._varying) <= NARROW
        wider = {
            tuple(sorted({*base, other}))
            for base in bases
            for other in (self._varying if is_narrow else set().union(*(near[v] for v in base)))
        }
        return sorted(
            scope
            for scope in wider - self._refused
            if len(scope) > 2 and cells_of(scope, self._sizes) <= MAX_QUERY_CELLS
        )

    def _fits(self, scope: Scope) -> bool:
        if scope in self._admitted:
            return True
        if self._cells_with(scope) > self._room:
            self._refused.add(scope)
        return scope not in self._refused

    def _cells_with(self, scope: Scope) -> int:
        return field_cells([*self._admitted, scope], self._sizes)

    def _resolutions(self, scope: Scope) -> list[Query]:
        options = zip(*(self._axes[variable].groupings for variable in scope), strict=True)
        queries = [Query(scope, next(options))]
        for groupings in options:
            finer, query = math.prod(queries[-1].shape), Query(scope, groupings)
            if finer > FEW_CELLS and math.prod(query.shape) < finer:
                queries.append(query)
        return queries


def _outside(codec: Codec, sets: Sequence[tuple[Scope, Mask]], frame: pl.DataFrame) -> pl.DataFrame:
    """The rows in none of the sets of cells. Whether a row is kept follows from its own values."""
    codes = codec.encode(frame)
    return frame.filter(
        ~np.any([marks[tuple(codes[list(scope)])] for scope, marks in sets], axis=0)
    )


def _at_most(most: int, scopes: list[Scope], rng: np.random.Generator) -> list[Scope]:
    return [scopes[index] for index in rng.permutation(len(scopes))[:most]]
