"""Fitting the factors under differential privacy: select, measure, simulate and correct.

Each unit's part in a table of counts is scaled down to a bound in the L2 norm, so a person whose
rows fall in many cells counts for more than a few rows of theirs would. The model is corrected
until the sequences that it draws, scaled down in the same way, give the counts that were measured.
That removes most of the bias of the bound, and any drift from one row to the next.
"""

import logging
import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from synthgate.codec.contingency import Scope, flat_codes
from synthgate.data.types import Floats, Singles
from synthgate.discovery.cells.noisy.denoise import denoise, nonnegative
from synthgate.discovery.cells.noisy.histogram import NoisyCounts
from synthgate.discovery.significance import EVIDENT
from synthgate.generators.linked.choosing import choose
from synthgate.generators.linked.factors import Factors
from synthgate.generators.linked.pilot import Pilot
from synthgate.generators.linked.queries import Candidates, Query
from synthgate.generators.linked.tally import FINENESS, Tally, sums_by
from synthgate.generators.linked.trends import TrendFit
from synthgate.generators.linked.variables import COUNT, Steps
from synthgate.generators.linked.walk import RULED_OUT, Walk
from synthgate.generators.marginal.marginals import CELL_SIGMAS
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator, Sealed
from synthgate.progress import tracked

logger = logging.getLogger(__name__)

# These were tuned on the fielding records of baseball players, the panel nlswork and OULAD.
_PER_VARIABLE = 2.6
"""The tables chosen for each variable, where the units are 1,000 times the noise."""
_BIAS = 0.15
"""The error that clipping is taken to leave in a table, for each share of its rows that it cuts."""
_STEP, _ROUNDS_A_BATCH, _LAST_ROUNDS = 0.7, 2, 9
_RARELY_DRAWN = 0.03
_LEAN = 0.3
"""How far a share in the rows that discovery read may be from that in all rows, for its size."""
_LEAN_AT_START, _ONE_START = 3.0, 0.9
"""Where so many start from one value, as counters do, another must stand out from the noise."""
_NONE = 1e-9
"""The share of a cell that is to stay empty."""
_PRIOR_ROWS = 10.0
_BATCH = 0.5
"""That share of the variables each get a table before the model is corrected again."""
_MARGINS_AT, _TREND_AT, _MARGIN_COST, _TREND_COST, _END_COST = 0.2, 0.45, 0.4, 0.7, 0.3
"""Each is measured after that share of the chosen tables. The costs are in tables."""
_AT_ENDS, _AT_ENDS_COST = 2, 0.35
"""Last, each variable gets so many tables of its ties within the first and the last row."""
_MOST_STEPS = 10_000
"""Positions walked in all. Very long sequences are simulated fewer times."""
_QUANTILES = (0.5, 0.6, 0.7, 0.8, 0.87, 0.93, 0.97, 0.99)


@dataclass
class _Measurement:
    query: Query
    clip: float
    noisy: Floats
    sigma: float
    counts: Floats
    """Denoised."""
    groups: NDArray[np.integer]
    unclipped: Floats = field(default_factory=lambda: np.ones(1))
    """What undoes the clipping of each count, going by the model's own rows."""


@dataclass(frozen=True)
class _Schedule:
    """How the budget is divided among tables."""

    variables: list[int]
    firsts: list[Query]
    """Measured before any is chosen."""
    batches: list[int]
    """How many tables each chooses."""
    ends: int
    """How many variables have a table of `Candidates.ends`."""
    at_ends: int
    """The same of `Candidates.at_ends`."""
    rho: float
    """Of one table."""
    every: int
    """The rounds of correction from one simulation to the next."""


class PrivateFit:
    def __init__(
        self,
        curator: Curator,
        real: Sealed[Tally],
        steps: Steps,
        priors: dict[int, NoisyCounts],
        pilot: Pilot,
        rng: np.random.Generator,
    ) -> None:
        """`priors` are each drawn variable's counts, as discovery left them."""
        self._curator, self._real, self._steps = curator, real, steps
        self._priors, self._pilot, self._rng = priors, pilot, rng
        self._margins = {number: _shares(each.counts) for number, each in priors.items()}
        sizes = [each.size for each in steps.variables]
        tables: dict[Scope, Singles] = {
            (n,): np.log(each).astype(np.float32) for n, each in self._margins.items()
        }
        self.model = Factors(sizes, dict(tables))
        self._measured: dict[int, list[_Measurement]] = {number: [] for number in steps.drawn}
        self._trends: dict[int, TrendFit] = {}
        self._tally = self._simulated()
        self._candidates = Candidates(steps, self._tally.walk)

    def run(self) -> Factors:
        """Spend what is left of the budget."""
        if (schedule := self._schedule()) is None:
            return self.model
        about = sum(schedule.batches) + 3 * len(schedule.variables)
        logger.info("Measuring about %d tables of counts", about)
        for query in schedule.firsts:
            self._measure(query, schedule.rho, is_first=True)
        self._improve([_STEP] * (_ROUNDS_A_BATCH + 1), schedule.every)
        batches = range(len(schedule.batches))
        for batch in tracked(batches, "Measuring counts", len(batches)):
            self._measure_batch(schedule, batch)
            self._improve([_STEP] * _ROUNDS_A_BATCH, schedule.every)
        for _ in range(_AT_ENDS if schedule.at_ends else 0):
            options = [q for n in self._with_rows(schedule) for q in self._candidates.at_ends(n)]
            self._measure_worst(options, schedule.at_ends, _AT_ENDS_COST * schedule.rho)
            self._improve([_STEP] * _ROUNDS_A_BATCH, schedule.every)
        steps = [_STEP * 4 / (4 + number) for number in range(_LAST_ROUNDS)]
        self._improve(steps, schedule.every, is_last=True)
        return replace(self.model, errors=self._errors())

    def _schedule(self) -> _Schedule | None:
        """There is none if no variable is worth measuring."""
        units = np.unique(self._tally.units(COUNT)).size
        variables = [
            number
            for number in self._steps.drawn
            if self.model.sizes[number] > 1
            and np.unique(self._tally.units(number)).size > _RARELY_DRAWN * units
        ]
        if not variables:
            return None
        noise = self._curator.sigma(math.sqrt(len(variables)), self._curator.rho_left)
        clarity = units * self._pilot.scale / noise
        each = float(np.clip(_PER_VARIABLE * (clarity / 1_000) ** 0.35, 1, 7))
        chosen = max(round(each * len(variables)), 1)
        ends = sum(self._candidates.ends(number) is not None for number in variables)
        at_ends = sum(bool(self._candidates.at_ends(number)) for number in variables)
        tables = chosen + (1 + _TREND_COST + _MARGIN_COST) * len(variables) + _END_COST * ends
        tables += _AT_ENDS_COST * _AT_ENDS * at_ends
        rough = self._curator.rho_left / tables
        firsts = [
            q for n in variables for q in self._candidates.first(n, self._most_cells(n, rough))
        ]
        batches = math.ceil(chosen / math.ceil(len(variables) * _BATCH))
        rounds = _ROUNDS_A_BATCH * (batches + 1) + _LAST_ROUNDS
        return _Schedule(
            variables=variables,
            firsts=firsts,
            batches=list(map(len, np.array_split(range(chosen), batches))),
            ends=ends,
            at_ends=at_ends,
            rho=self._curator.rho_left / (tables + len(firsts) - len(variables)),
            every=math.ceil(rounds * int(self._pilot.counts.max()) / _MOST_STEPS),
        )

    def _measure_batch(self, schedule: _Schedule, batch: int) -> None:
        """Its chosen tables, and the margins, trends and ends if their turn has come."""
        if batch == 1:
            self._candidates = Candidates(self._steps, self._tally.walk)
        known, rho, batches = self._with_rows(schedule), schedule.rho, schedule.batches
        self._measure_worst([q for n in known for q in self._options(n)], batches[batch], rho)
        if batch == int(_MARGINS_AT * len(batches)):
            for number in known:
                margin = self._candidates.margin(number, self._most_cells(number, rho) / 10)
                self._measure(margin, _MARGIN_COST * rho)
        if batch == int(_TREND_AT * len(batches)):
            self._measure_trends(known, _TREND_COST * rho)
            for query in [*filter(None, map(self._candidates.ends, known))][: schedule.ends]:
                self._measure(query, _END_COST * rho)

    def _with_rows(self, schedule: _Schedule) -> list[int]:
        """Its variables that some of the latest simulated rows draw."""
        return [number for number in schedule.variables if self._tally.sizes(number).size]

    def _simulated(self) -> Tally:
        pilot = self._pilot
        walk = Walk(self._steps, pilot.parents, self._steps.possible(pilot.parents, pilot.counts))
        return Tally(walk.draw(self.model, self._rng, for_fitting=True), pilot.units)

    def _most_cells(self, variable: int, rho: float) -> float:
        """Among which a variable's rows can be spread, and stand well clear of the noise."""
        units = self._tally.sizes(variable).size * self._pilot.scale
        return units / (CELL_SIGMAS * self._curator.sigma(1, rho))

    def _options(self, variable: int) -> list[Query]:
        measured = (each.query for each in self._measured[variable])
        return self._candidates.of(variable, [each for each in measured if not each.skips_first])

    def _measure_worst(self, queries: list[Query], count: int, rho: float) -> None:
        """At most so many, each of which costs `rho` with its choice."""
        sigma = self._curator.sigma(1, (1 - SHARES.selection) * rho)
        settings = {"scale": self._pilot.scale, "sigma": sigma, "rho": SHARES.selection * rho}
        for query in choose(self._curator, self._real, self._tally, queries, count, **settings):
            self._measure(query, (1 - SHARES.selection) * rho)

    def _measure_trends(self, variables: list[int], rho: float) -> None:
        for number in variables:
            inputs, scale = self._candidates.for_trend(number), self._pilot.scale
            own = min(rho, self._curator.rho_left)
            fit = TrendFit.measured(
                self._curator, self._real, self._tally, number, inputs, scale, own
            )
            if fit is not None:
                self._trends[number] = fit

    def _clip(self, query: Query, rho: float, *, is_first: bool) -> float:
        """The bound with the least noise and bias together, going by the model's own rows."""
        units, cells = self._tally.counted(query)
        norms, rows = self._tally.norms(query), np.bincount(units)
        # The model's rows are not yet as alike as the real ones may be.
        if is_first and self._steps.variables[query.variable].classes is None:
            norms = np.sqrt(norms * rows)
        norms, rows = norms[rows > 0], rows[rows > 0]
        if not rows.size:
            return 1.0
        clips = np.quantile(norms, _QUANTILES)
        kept = np.minimum(clips[:, None] / norms, 1) @ rows
        sigmas = np.unique(cells).size * self._curator.sigma(1, rho)
        noise = 0.4 * sigmas * clips / (self._pilot.scale * kept)
        return float(clips[np.argmin(noise**2 + (_BIAS * (1 - kept / rows.sum())) ** 2)])

    def _measure(self, query: Query, rho: float, *, is_first: bool = False) -> None:
        tally, names = self._tally, [self._steps.variables[v].name for v in query.scope]
        clip = self._clip(query, rho, is_first=is_first)
        noisy = self._curator.measure(
            self._real,
            lambda real: real.clipped(query, clip),
            sensitivity=FINENESS * clip,
            rho=min(rho, self._curator.rho_left),
            purpose=f"counts of {', '.join(names)}",
        )
        counts, sigma = noisy.values.reshape(query.shape) / FINENESS, noisy.sigma / FINENESS
        model = (tally.clipped(query, clip) / FINENESS + 0.3).reshape(query.shape)
        model *= max(counts.sum(), model.sum() * self._pilot.scale / 2) / model.sum()
        measurement = _Measurement(
            query, clip, counts, sigma, denoise(counts, model, sigma), query.groups()
        )
        self._measured[query.variable].append(measurement)
        shape = [self.model.sizes[v] for v in query.scope]
        empty = {query.scope: np.zeros(shape, np.float32)}
        self.model = replace(self.model, tables=empty | self.model.tables)

    def _improve(self, steps: list[float], every: int, *, is_last: bool = False) -> None:
        for number, step in enumerate(steps):
            for variable, measurements in self._measured.items():
                if measurements and number % 3 == 0:
                    self._unclip(measurements)
                    self._margins[variable] = self._margin(variable)
                if measurements:
                    self._correct(variable, step, smooth=not is_last)
            if (len(steps) - 1 - number) % every == 0 and not (
                is_last and number == len(steps) - 1
            ):
                self._tally = self._simulated()

    def _unclip(self, measurements: list[_Measurement]) -> None:
        for each in measurements:
            whole = np.bincount(self._tally.counted(each.query)[1], minlength=each.query.size)
            clipped = self._tally.clipped(each.query, each.clip) / FINENESS
            usual = (whole.sum() + 1) / (clipped.sum() + 1)
            ratios = (whole + 3 * _PRIOR_ROWS * usual) / (clipped + 3 * _PRIOR_ROWS)
            ratios = ratios.reshape(each.query.shape)
            each.unclipped = (
                ratios
                if each.unclipped.ndim == 1 and each.unclipped.size == 1
                else (each.unclipped + ratios) / 2
            )

    def _margin(self, variable: int) -> Floats:
        """Weighted least squares over discovery's shares and every measurement's."""
        prior = self._priors[variable]
        total = max(prior.counts.sum(), 1)
        shares = prior.counts / total
        lean = _LEAN * (np.bincount(self._tally.units(variable)).max(initial=1) > 1)
        # Discovery read all rows, which say little of where a column starts.
        is_start = any(variable in c.direct and c.course.later for c in self._steps.columns)
        lean = _LEAN_AT_START if is_start else lean
        variances = prior.variances / total**2 + (lean * shares) ** 2 + 1e-10
        precision, weighted = np.diag(1 / variances), shares / variances
        for each in self._measured[variable]:
            if (own := each.query.own) is not None and not each.query.skips_first:
                rows = (each.counts * each.unclipped).sum()
                margin = (each.noisy * each.unclipped / rows).reshape(-1, own.size).sum(axis=0)
                noise = (
                    ((each.sigma * each.unclipped / rows) ** 2).reshape(-1, own.size).sum(axis=0)
                )
                noise += (2 * _BIAS * (1 - each.counts.sum() / rows) * margin) ** 2
                precision += (own.groups[:, None] == own.groups) / noise[own.groups]
                weighted += (margin / noise)[own.groups]
        covariance = np.linalg.inv(precision)
        found, with_total = covariance @ weighted, covariance.sum(axis=1)
        found += with_total / with_total.sum() * (1 - found.sum())
        if is_start and found.max() > _ONE_START:
            found *= found > EVIDENT * np.sqrt(covariance.diagonal())
            return _shares(found, _NONE)
        return _shares(found)

    def _correct(self, variable: int, step: float, *, smooth: bool) -> None:
        """One step of proportional fitting for each of a variable's tables, on the latest rows."""
        rows, walk = self._tally.rows(variable), self._tally.walk
        codes = self._tally.codes(variable)
        if not (count := codes.shape[1]):
            return
        logits = self.model.logits_of(variable, codes)
        if variable in walk.ruled_out:
            logits += RULED_OUT * walk.ruled_out[variable][rows]
        logits -= logits[np.arange(count), codes[variable]][:, None]
        chances = np.exp(logits.clip(-40, 25))
        ones, cells = np.ones(count, np.float32), np.ones(logits.shape[1], np.float32)
        if fit := self._trends.get(variable):
            change = fit.step(self._tally, chances / (chances @ cells)[:, None], step)
            chances *= np.exp(change)
            self.model.trends[variable] = fit.trend
        for measurement in (*self._measured[variable], None):
            scope = measurement.query.scope if measurement else (variable,)
            table, flat = self.model.tables[scope], flat_codes(codes, scope[:-1], self.model.sizes)
            sums = sums_by(flat, table.size // cells.size, ones / (chances @ cells)) @ chances
            if measurement:
                wanted = self._change(measurement, sums, smooth)
            else:
                slack = np.where(self._margins[variable] < 10 * _NONE, _NONE, 0.1)
                wanted = np.log((self._margins[variable] * count + slack) / (sums[0] + slack))
            change = (step * wanted.clip(-3, 3)).astype(np.float32)
            table += change
            np.clip(table, -25, 25, out=table)
            chances *= np.exp(change).reshape(-1, cells.size).take(flat, axis=0)

    def _change(self, measurement: _Measurement, sums: Singles, smooth: bool) -> Floats:
        """Only the ties are corrected: the margins of the target are made those of the model."""
        query, groups = measurement.query, measurement.groups
        expected = np.bincount(groups.ravel(), sums.ravel(), query.size).reshape(query.shape)
        target = measurement.counts * measurement.unclipped
        counted = slice(int(query.skips_first), None)
        target = target * (expected[counted].sum() / max(target[counted].sum(), 1e-9))
        target[: counted.start] = expected[: counted.start]
        target = target * (expected > 0) + 1e-9
        last = tuple(range(len(query.given), target.ndim))
        for _ in range(4):
            if query.own and target.ndim > 1:
                others = tuple(range(target.ndim - 1))
                target *= (expected.sum(others) + 1e-9) / target.sum(others)
            blocks: list[tuple[slice, ...]] = [()]
            if query.relation:
                at = (slice(None),) * len(query.given)
                blocks = [(*at, slice(1)), (*at, slice(1, None))]
            for block in blocks:
                wanted = expected[block].sum(last, keepdims=True) + 1e-9
                target[block] *= wanted / target[block].sum(last, keepdims=True)
        slack = 0.02 * measurement.sigma / self._pilot.scale
        change = np.log((target + slack) / (expected + slack))
        if (
            smooth
            and not any(each.scope[1:] for each in query.features)
            and query.size < groups.size
        ):
            return query.smooth(change.clip(-2, 2))
        return np.asarray(change.ravel()[groups])

    def _errors(self) -> dict[Scope, Singles]:
        """Of each variable's own table: sampling by unit, and the noise of its best measurement."""
        errors: dict[Scope, Singles] = {}
        for variable, shares in self._margins.items():
            units = max(np.unique(self._tally.units(variable)).size * self._pilot.scale, 1)
            noise = min(
                (each.sigma / each.counts.sum() for each in self._measured[variable]), default=0.01
            )
            errors[variable,] = (
                np.sqrt(1 / (units * shares) + (noise / shares) ** 2).clip(0, 1).astype(np.float32)
            )
        return errors


def _shares(counts: Floats, least: float = 1e-5) -> Floats:
    shares = nonnegative(counts)
    shares = np.maximum(shares / (shares.sum() or 1), least)
    return np.asarray(shares / shares.sum())
