"""Wasserstein-1 of each ordered column (S402-2), in standard deviations of the real values.

Nulls are left to `tv`. A column with sentinels is measured with them and without, and the worse
counts. Under privacy noise the values are clipped, and the synthetic spread stands in for the real
one as far as a noisy measurement allows. Both give way as the noise falls.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import given_name
from synthgate.data.magnitudes import mean_and_spread
from synthgate.data.target import Target
from synthgate.data.text.cells import often_repeat
from synthgate.data.types import Floats, is_ordered, to_numbers
from synthgate.metrics import distances, wasserstein
from synthgate.metrics.batches import BatchedRows, BatchSums
from synthgate.metrics.bracket import Bracket, Family
from synthgate.metrics.comparison import Comparison
from synthgate.metrics.definition import Metric, NoisyQuery, Statistic
from synthgate.metrics.exact import worst_part
from synthgate.metrics.precision import not_applicable
from synthgate.metrics.reference import Reference
from synthgate.metrics.wasserstein import Line, real_spread
from synthgate.privacy.budget import SHARES
from synthgate.uncertainty.estimate import Estimate

_CLIP, _WIDEST_CLIP, _STEPS, _TAIL_STEPS = 5.0, 1e4, 2_000, 200
_PRECISE_NOISE = 1 / 2_500
"""Of a share, times √lines. From here on, a column's variance can be measured to about 4%."""
_FULL_WEIGHT_CELLS = 3_000
"""A column with fewer filled cells counts in proportion: noise would drown it otherwise."""
_CLEARLY = 4
"""Standard deviations of noise."""
_TIME_UNITS = {"date": "day", "datetime": "s", "time": "s", "duration": "s"}
_TOO_WIDE = (
    "a synthetic column is over twice as spread out as the real one, as from outliers, a "
    "wrong unit or bounds that are far too wide"
)


class ScaledW1(Statistic):
    """Values are in synthetic standard deviations from the synthetic mean, clipped to ±`clip`.

    A row at x moves m·W1 by at most E|x − Y|, which is greatest at an end of that range.
    """

    family = Family()
    sums_gaps = True
    rounding = 2 * _CLIP / _STEPS

    def __init__(self, line: Line, reference: Reference, precision: float) -> None:
        """`precision` is how many times less noise there is than `_PRECISE_NOISE`."""
        self.targets, self.line, self.rows = [Target((line.column,))], line, reference.rows
        self.is_precise = precision >= 1
        self.clip = min(_CLIP * max(precision, 1) ** 0.25, _WIDEST_CLIP)
        tail = np.geomspace(_CLIP, self.clip, _TAIL_STEPS)
        self._knots = np.unique(np.r_[-tail, np.linspace(-_CLIP, _CLIP, _STEPS + 1), tail])
        self.features = len(self._knots) + 1

        rows = BatchedRows.together(reference.synthetic.height, reference.weights[1])
        own = line.of(reference.synthetic, rows)
        finite = own.take(np.isfinite(own.values))
        self._centre, spread = mean_and_spread(finite.values, finite.weights)
        # A constant column gets a tiny unit, so that any other real value is clipped.
        self._unit = spread or 1e-12 * abs(self._centre) or math.ulp(0.0)
        scores, shares = self._scores(own.values), own.shares
        order = np.argsort(scores)
        self._median = scores[order[np.searchsorted(shares[order].cumsum(), 0.5)]]
        self._variance = mean_and_spread(scores, shares)[1] ** 2
        self._deviation = self._deviations(scores) @ shares
        self.filled, self.scale = own.mass.total / rows.mass.total, 1.0
        self._most_variance = math.inf
        self._least_filled = min(1.0, _FULL_WEIGHT_CELLS / max(precision, 1) / self.rows)

    @property
    def weight(self) -> float:
        return 1 / max(self.filled, self._least_filled)

    def sums(self, frame: pl.DataFrame, rows: BatchedRows) -> BatchSums:
        line = self._tallied(frame, rows)
        return wasserstein.ramps(line.holding(self._scores(line.values)), self._knots)

    def distance(self, real: Floats, syn: Floats) -> Floats:
        return np.asarray(distances.wasserstein(real, syn) * self.weight / self.scale)

    def sensitivity(self, syn: Floats) -> float:
        return float(max(syn.sum(), 2 * self.clip - syn.sum())) * self.weight / self.scale

    def variance(self, distance: float) -> float:
        """A 1-Lipschitz witness varies by at most E[X²] ≤ E[Y²] + 2·clip·W1."""
        bound = min(1 + 2 * self.clip * distance * self.scale, self.clip**2, self._most_variance)
        return self.weight * bound / self.scale**2

    def check_sums(self, frame: pl.DataFrame, rows: BatchedRows) -> Floats:
        """How much narrower the real values are, and their first three moments.

        The first is half the synthetic absolute deviation from the median, less the real. A row
        moves it by at most `_CLIP`, and each moment by at most clip².
        """
        line = self._tallied(frame, rows)
        scores = self._scores(line.values)
        weights = np.ones(len(line)) if line.weights is None else line.weights
        narrowing = weights @ (self._deviation / 2 - self._deviations(scores))
        moments = self.clip**2 * weights.sum(), self.clip * weights @ scores, weights @ scores**2
        return np.array([narrowing, *moments])

    def learn_scale(self, moments: Floats, sigma: float) -> None:
        """Move the synthetic share of filled cells, and spread, to where the real ones may be."""
        count, doubt = moments[0] / self.clip**2, _CLEARLY * sigma / self.clip**2
        if count <= 2 * doubt:
            return
        self.filled = float(np.clip(self.filled, *(count + np.array([-doubt, doubt])) / self.rows))
        mean, error = moments[1] / self.clip / count, _CLEARLY * sigma / count
        variance = moments[2] / count - mean**2
        self._most_variance = 1 + mean**2 + max(variance + error, 0)
        if self._variance:
            ratio = np.clip(1, *(variance + np.array([-error, error])) / self._variance)
            is_constant = ratio < 1e-12 * (1 + mean**2)
            self.scale = math.sqrt(1 + mean**2 if is_constant else ratio)

    def _tallied(self, frame: pl.DataFrame, rows: BatchedRows) -> BatchedRows:
        """The line. Where values repeat, it has each once, with its rows as its weight."""
        values = frame[self.line.column]
        if rows.batches > 1 or rows.weights is not None or not often_repeat(values):
            return self.line.of(frame, rows)
        distinct, counts = values.alias("value").value_counts().sort("value")
        rows = BatchedRows.together(len(counts), counts.cast(pl.Float64).to_numpy())
        return self.line.of(distinct.to_frame(values.name), rows)

    def _scores(self, numbers: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return ((numbers - self._centre) / self._unit).clip(-self.clip, self.clip)

    def _deviations(self, scores: Floats) -> Floats:
        return np.asarray(np.minimum(np.abs(scores - self._median), _CLIP))


def _statistics(reference: Reference) -> list[ScaledW1]:
    frame = reference.synthetic
    names = [v.name for v in frame if is_ordered(v) and np.isfinite(to_numbers(v)).any()]
    lines = [line for name in names for line in Line.all_of(name, frame)]
    noise = reference.noise * math.sqrt(len(lines))
    return [
        ScaledW1(line, reference, _PRECISE_NOISE / noise if noise else math.inf) for line in lines
    ]


def _calibrate(groups: list[list[ScaledW1]], ask: NoisyQuery) -> None:
    """A synthetic spread that is far too wide would hide its own outliers, or a wrong unit."""
    noisy = ask(
        lambda _, sums: max(each[0] for each in sums),
        _CLIP,
        SHARES.gate["w1 check"],
        "whether the scale of w1 holds",
    )
    for lines, (narrowing,) in zip(groups, noisy.values, strict=True):
        lines[0].problem = _TOO_WIDE if narrowing > _CLEARLY * noisy.sigma else None
    if not (precise := [lines for lines in groups if lines[0].is_precise]):
        return
    most = max(map(len, precise))

    def moments(lines: list[ScaledW1], sums: list[Floats]) -> Floats:
        padded = np.zeros((most, 3))
        if lines[0].is_precise:
            padded[: len(lines)] = np.array(sums)[:, 1:]
        return padded

    noisy = ask(
        moments,
        max(math.sqrt(3 * len(lines)) * (lines[0].clip ** 2 + 1) for lines in precise),
        SHARES.gate["w1"] * SHARES.w1_scale,
        "the spread of each column, for w1",
    )
    for lines, values in zip(groups, noisy.values, strict=True):
        for line, own in zip(lines, values.reshape(-1, 3), strict=False):
            if line.is_precise:
                line.learn_scale(own, noisy.sigma)


def _details(_reference: Reference, lines: list[ScaledW1]) -> dict[str, Any]:
    scale = (
        "the synthetic standard deviation" + lines[0].is_precise * ", moved to the noisy real one"
    )
    sparse = [each.line.column for each in lines if each.filled * each.weight < 0.5]
    return {"scale": scale, "clip": lines[0].clip, "cost": "l1", "sparse": sparse}


def _exact(tables: Comparison) -> Estimate:
    """Unclipped and on no grid, with each column's distance in its own unit beside it."""
    sides, lines, problems = (tables.real, tables.syn), {}, {}
    for name in (name for name, column in tables.types.items() if column.is_ordered):
        for line in Line.all_of(name, *(side.frame for side in sides)):
            real, syn = (line.of(side.frame, side.rows).in_order() for side in sides)
            if len(real) and not (problem := _no_distance(real, syn)):
                lines[line] = real, syn
            elif not line.left_out.size:
                if len(real):
                    problems[given_name(name)] = Estimate.invalid(problem, target=Target((name,)))
                break
    if not lines and not problems:
        return not_applicable("no column holds numbers, dates or times")

    scaled: dict[Target, Bracket] = {}
    columns, in_units = {}, {}
    for line, bracket in _brackets(tables, lines).items():
        name, target = line.column, Target((line.column,))
        spread, deviations = real_spread(*lines[line])
        relative = bracket.divided(spread, deviations)
        if target in scaled and not (
            relative.precision.is_enough and relative.upper > scaled[target].upper
        ):
            continue
        unit = tables.request.spec.column(name).unit or _TIME_UNITS.get(
            tables.types[name].kind, "1"
        )
        scaled[target] = relative
        columns[given_name(name)] = relative.estimate(
            details={"spread": spread, "spread_unit": unit}, target=target
        )
        in_units[given_name(name)] = wasserstein.in_own_units(
            bracket, *lines[line], unit=unit, target=target
        )
    parts = {"columns": columns | problems, "in_units": in_units | problems}
    details = {"cost": "|x − y|", "scale": "the real column's standard deviation"}
    return worst_part(scaled, next(iter(problems.values()), None), parts=parts, details=details)


def _brackets(
    tables: Comparison, lines: dict[Line, tuple[BatchedRows, BatchedRows]]
) -> dict[Line, Bracket]:
    sampled = {line: wasserstein.line_bracket(*both) for line, both in lines.items()}
    if tables.real.source is None and tables.syn.source is None:
        return sampled
    knots = {line: wasserstein.knots_of(*both) for line, both in lines.items()}
    real, syn = (side.sums(partial(_ramps, knots)) for side in (tables.real, tables.syn))
    brackets = {}
    for (line, few), *ramps in zip(sampled.items(), real, syn, strict=True):
        whole = wasserstein.bracket_of_ramps(*ramps)
        # Slopes that turn only at knots miss a little of the area; the sample shows how much.
        brackets[line] = replace(whole, raw=whole.raw + max(few.raw - few.scores[0, 0], 0))
    return brackets


def _ramps(knots: dict[Line, Floats], frame: pl.DataFrame, rows: BatchedRows) -> list[BatchSums]:
    return [wasserstein.ramps(line.of(frame, rows), knots[line]) for line in knots]


def _no_distance(real: BatchedRows, syn: BatchedRows) -> str:
    if not len(syn):
        return "the synthetic table has no value"
    is_finite = all(np.isfinite(side.values[[0, -1]]).all() for side in (real, syn))
    return "" if is_finite else "a value is infinite"


METRIC = Metric(
    "w1",
    "Each number's location and spread",
    _statistics,
    details=_details,
    calibrate=_calibrate,
    needs_all_rows=True,
    exact=_exact,
    least_noise=lambda distance: (_CLIP, 1 + 2 * _CLIP * distance),
)
