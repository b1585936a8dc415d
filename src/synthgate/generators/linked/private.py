"""Fitting the factors under differential privacy, in a few rounds.

Each round measures what the model so far gets wrong in the real rows, each given its real past: in
some tables that are chosen for it, or along trends. The model is then moved to mend that, on
sequences that it draws itself.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.contingency import Scope
from synthgate.data.types import Floats
from synthgate.discovery.cells.noisy.denoise import nonnegative
from synthgate.generators.autoregressive.ties import Singles
from synthgate.generators.linked.choosing import Options, RealWalk, choose, choose_step
from synthgate.generators.linked.factors import Factors, Trend
from synthgate.generators.linked.pilot import Pilot
from synthgate.generators.linked.queries import Candidates, Query
from synthgate.generators.linked.residuals import FINENESS, Rows
from synthgate.generators.linked.scores import TrendQuery, scores_of
from synthgate.generators.linked.tmp import _T, V
from synthgate.generators.linked.updating import Measurement, update
from synthgate.generators.linked.variables import Steps
from synthgate.generators.linked.walk import Walk
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator, Sealed
from synthgate.privacy.units import Coins

logger = logging.getLogger(__name__)

# Tuned on the fielding records of baseball players, the panel nlswork and OULAD.
_ROUNDS = _T("RO", "F1,T1,T1,T1,A1").split(",")
_COSTS = {"F": _T("CF", 0.4), "L": _T("CL", 1.0), "T": 1.0, "A": _T("CA", 0.4)}
_CHOSEN = _T("CH", 0.7)
_WHOLE_UNITS, _WHOLE_ROWS = _T("CU", 0.75), _T("CR", 0.8)
"""The bound leaves whole a unit at this quantile of rows, whose residuals are at that quantile."""
_ROW_WEIGHT = 0.3
"""The share of that bound which counts the rows."""
_TREND_ERROR, _MOST_SCORES = _T("TE", 0.3), 128
"""The noise in a trend, as a share of the residuals' spread, at which it takes no more scores."""
_A_STEP = 0.03
_RARELY_DRAWN = 0.03
_MOST_STEPS = 1_000
"""A round simulates only once if sequences are longer."""


class PrivateFit:
    def __init__(
        self,
        curator: Curator,
        real: Sealed[RealWalk],
        steps: Steps,
        priors: dict[int, Floats],
        pilot: Pilot,
        rng: np.random.Generator,
    ) -> None:
        """`priors` are each drawn variable's counts, as discovery left them."""
        self._curator, self._real, self._steps = curator, real, steps
        self._pilot, self._rng = pilot, rng
        self._shares = {number: _shares(counts) for number, counts in priors.items()}
        tables: dict[Scope, Singles] = {
            (n,): np.log(each).astype(np.float32) for n, each in self._shares.items()
        }
        self._model = Factors([each.size for each in steps.variables], tables)
        self._measured: dict[int, list[Measurement]] = {number: [] for number in steps.drawn}
        self._simulate(self._model)

    def run(self) -> Factors:
        """Spend what is left of the budget."""
        units = np.unique(self._pilot.units[self._pilot.counts > 0]).size
        variables = [
            number
            for number, rows in self._rows.items()
            if self._model.sizes[number] > 1 and rows.sizes.size > _RARELY_DRAWN * units
        ]
        costs = _COSTS | {"T": math.ceil(_CHOSEN * len(variables)) / max(len(variables), 1)}
        logger.info("Measuring the residuals of %d variables", len(variables))
        for place, kinds in enumerate(_ROUNDS if variables else ()):
            left = sum(costs[kind] for later in _ROUNDS[place:] for kind in later[:-1])
            rho = self._curator.rho_left / (left * len(variables))
            candidates = Candidates(self._steps, self._walk)
            known = [number for number in variables if self._rows[number].size]
            if "T" in kinds:
                for query in self._chosen(candidates, known, rho):
                    self._measure(query, (1 - SHARES.selection) * rho)
            for number in known:
                if "F" in kinds:
                    self._measure(candidates.first(number), costs["F"] * rho)
                if "A" in kinds:
                    self._measure(candidates.alone(number), costs["A"] * rho)
                if "L" in kinds and (trend := self._trend(candidates, number, costs["L"] * rho)):
                    self._measure(trend, costs["L"] * rho)
            times = 1 if self._pilot.counts.max() > _MOST_STEPS else int(kinds[-1])
            self._move(
                candidates, times, _A_STEP * rho * ("L" in kinds), is_last=place == len(_ROUNDS) - 1
            )
        return replace(self._model, errors=self._errors())

    def _simulate(self, model: Factors) -> None:
        pilot = self._pilot
        walk = Walk(self._steps, pilot.parents, pilot.counts)
        self._walk = walk.draw(model, self._rng, for_fitting=True)
        self._rows = {n: Rows.of(walk, pilot.units, n) for n in self._steps.drawn}

    def _sigma(self, rows: Rows, rho: float) -> float:
        """About the noise, in real rows, of a sum to which each row adds a length of 1."""
        bound = float(np.quantile(rows.sizes, _WHOLE_UNITS))
        kept = np.minimum(rows.sizes, np.sqrt(bound * rows.sizes)).sum() / rows.size
        return self._curator.sigma(math.sqrt(bound), rho) / kept

    def _chosen(self, candidates: Candidates, variables: Sequence[int], rho: float) -> list[Query]:
        options = {}
        for number in variables:
            earlier = [m.query for m in self._measured[number] if isinstance(m.query, Query)]
            rows, queries = self._rows[number], candidates.of(number, earlier)
            options[number] = Options(queries, rows, self._pilot.scale, self._sigma(rows, rho))
        count, coins = math.ceil(_CHOSEN * len(variables)), Coins(self._rng.bytes(32))
        price = SHARES.selection * rho
        return choose(self._curator, self._real, self._model, options, count, price, coins)

    def _trend(self, candidates: Candidates, number: int, rho: float) -> TrendQuery | None:
        """Over its own column's past first, then the rest of the row, and then all else."""
        variables, rows = self._steps.variables, self._rows[number]
        own, known = variables[number], self._model.trends.get(number)
        basis = known.basis if known else scores_of(own, self._shares[number])
        most = _TREND_ERROR * rows.size * self._pilot.scale / self._sigma(rows, rho)
        if not basis.size or (most := min(most / len(basis), _MOST_SCORES)) < 2:
            return None

        def turn(other: int) -> tuple[bool, ...]:
            each = variables[other]
            is_past = each.column is not None and other < self._steps.drawn[0]
            return each.column != own.column, each.is_memory, is_past, each.column is None

        firsts = {each.first for each in self._steps.columns if each.name != own.column}
        inputs = sorted((n for n in candidates.earlier(number) if n not in firsts), key=turn)
        query = TrendQuery.of(
            rows, inputs, variables, basis, rows.residuals(self._model), int(most)
        )
        return query if query.inputs else None

    def _measure(self, query: Query | TrendQuery, rho: float) -> None:
        model, rows = self._model, self._rows[query.variable]
        sums = query.by_unit(rows, rows.residuals(model))
        lengths = sums.lengths(0)[sums.rows > 0] / np.sqrt(rows.sizes)
        size = float(np.quantile(rows.sizes, _WHOLE_UNITS))
        bound = max(float(np.quantile(lengths, _WHOLE_ROWS)), 0.5) * math.sqrt(size)
        weight = _ROW_WEIGHT * bound / size

        def clipped(real: RealWalk) -> NDArray[np.int64]:
            own = real.rows(query.variable)
            return query.by_unit(own, own.residuals(model)).clipped(bound, weight)

        names = query.scope if isinstance(query, Query) else (query.variable,)
        noisy = self._curator.measure(
            self._real,
            clipped,
            sensitivity=FINENESS * bound,
            rho=min(rho, self._curator.rho_left),
            purpose=f"residuals of {', '.join(self._steps.variables[n].name for n in names)}",
        )
        total = max(noisy.values[-1] / weight, FINENESS * rows.size * self._pilot.scale / 5)
        residuals = noisy.values[:-1].reshape(query.shape) / total
        if V:
            print(
                [self._steps.variables[n].name for n in names],
                type(query).__name__,
                query.shape,
                getattr(query, "relation", None) is not None,
                round(bound, 1),
                round(total / FINENESS),
                round(noisy.sigma / total, 4),
                "tv",
                round(abs(residuals).sum() / 2, 3),
                "rms",
                round((residuals**2).mean() ** 0.5 / noisy.sigma * total, 1),
            )
        kept = [each for each in self._measured[query.variable] if not _is_like(each.query, query)]
        new = Measurement(query, noisy.sigma / total, residuals, np.zeros(query.shape))
        self._measured[query.variable] = [*kept, new]

    def _move(self, candidates: Candidates, times: int, rho: float, *, is_last: bool) -> None:
        """The rows that a variable depends on change as the others move, so it may take turns."""
        old, moved = self._model, dict[int, list[Measurement]]()
        for number, own in self._measured.items():
            if any(each.residuals is not None for each in own):
                alone, moved[number] = candidates.alone(number), list(own)
                if not any(_is_like(each.query, alone) for each in own):
                    sigma = 3 * max(each.sigma for each in own if isinstance(each.query, Query))
                    moved[number].append(Measurement(alone, sigma, None, np.zeros(alone.shape)))
        for turn in range(times):
            for number, own in moved.items():
                if not (rows := self._rows[number]).size:
                    continue
                before = [each.weights for each in own]
                update(rows, rows.logits(old), own)
                if rho:
                    models = self._model, _moved(old, own)
                    step = choose_step(self._curator, self._real, models, rows, rho)
                    if V:
                        print("step", self._steps.variables[number].name, step)
                    for each, start in zip(own, before, strict=True):
                        each.weights = start + step * (each.weights - start)
            self._model = _moved(old, [each for own in moved.values() for each in own])
            if not (is_last and turn == times - 1):
                self._simulate(self._model)
        for each in (each for own in moved.values() for each in own):
            each.residuals, each.weights = None, np.zeros(each.query.shape)

    def _errors(self) -> dict[Scope, Singles]:
        """Of each variable's own table: sampling by unit, and the noise of its best measurement."""
        errors: dict[Scope, Singles] = {}
        for number, shares in self._shares.items():
            units = max(self._rows[number].sizes.size * self._pilot.scale, 1)
            noise = min((each.sigma for each in self._measured[number]), default=0.01)
            spread = np.sqrt(1 / (units * shares) + (noise / shares) ** 2)
            errors[number,] = spread.clip(0, 1).astype(np.float32)
        return errors


def _is_like(first: Query | TrendQuery, second: Query | TrendQuery) -> bool:
    if isinstance(first, Query) and isinstance(second, Query):
        return (first.scope, first.shape) == (second.scope, second.shape)
    return type(first) is type(second)


def _moved(model: Factors, measurements: Sequence[Measurement]) -> Factors:
    tables, trends = dict(model.tables), dict(model.trends)
    for each in measurements:
        query, number = each.query, each.query.variable
        if isinstance(query, Query):
            change = each.weights.astype(np.float32).ravel()[query.groups()]
            tables[query.scope] = tables.get(query.scope, np.float32(0)) + change
            continue
        constant, added = query.loadings(each.weights)
        old = trends[number].loadings if number in trends else {}
        tables[number,] = tables[number,] + constant
        trends[number] = Trend(query.basis, old | {n: old.get(n, 0) + a for n, a in added.items()})
    return Factors(model.sizes, tables, trends)


def _shares(counts: Floats) -> Floats:
    shares = nonnegative(counts)
    shares = np.maximum(shares / (shares.sum() or 1), 1e-5)
    return np.asarray(shares / shares.sum())
