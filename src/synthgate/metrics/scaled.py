"""W1 between two tables: each ordered column in its own unit, and scaled by its spread."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.magnitudes import magnitude, mean_and_spread, sentinels_of
from synthgate.data.types import Floats, to_numbers
from synthgate.metrics import wasserstein
from synthgate.metrics.batches import BATCHES, BatchedRows, BatchSums
from synthgate.metrics.bracket import Bracket
from synthgate.metrics.marginals import worst_column
from synthgate.metrics.precision import not_applicable
from synthgate.metrics.sides import Tables
from synthgate.uncertainty.estimate import Estimate

_TIME_UNITS = {"date": "day", "datetime": "s", "time": "s", "duration": "s"}

_NONE: Floats = np.empty(0)


@dataclass(frozen=True, eq=False)
class _Line:
    """A column's values, less null and any that are `left_out`."""

    column: str
    left_out: Floats

    def of(self, frame: pl.DataFrame, rows: BatchedRows) -> BatchedRows:
        line = rows.holding(to_numbers(frame[self.column]))
        is_absent = np.isnan(line.values) | np.isin(line.values, self.left_out)
        return line.take(~is_absent) if is_absent.any() else line


Lines = Mapping[_Line, tuple[BatchedRows, BatchedRows]]


def table_w1(tables: Tables) -> Estimate:
    """Nulls are left to `tv`, which counts them, and so is a column with no real value.

    Sentinels would hide the other values in their spread. A column that has some is measured with
    them and without, and the worse counts.
    """
    lines, problems = {}, {}
    for name in (name for name, column in tables.types.items() if column.is_ordered):
        whole = _Line(name, _NONE)
        real, syn = _in_order(whole, tables)
        if len(real) and (problem := _no_distance(real, syn)):
            problems[name] = Estimate.invalid(problem)
        elif len(real):
            lines[whole] = real, syn
            ordinary = _Line(name, sentinels_of(real.values, syn.values))
            if ordinary.left_out.size and all(map(len, both := _in_order(ordinary, tables))):
                lines[ordinary] = both
    if not lines and not problems:
        return not_applicable("no column holds numbers, dates or times")

    scaled: dict[str, Bracket] = {}
    columns, in_units = {}, {}
    for line, bracket in _brackets(tables, lines).items():
        name = line.column
        spread, deviations = _spread(*lines[line])
        relative = bracket.divided(spread, deviations)
        if name in scaled and not (
            relative.precision.is_enough and relative.upper > scaled[name].upper
        ):
            continue
        declared = tables.request.spec.column(name).unit
        unit = declared or _TIME_UNITS.get(tables.types[name].kind, "1")
        scaled[name] = relative
        columns[name] = relative.estimate(details={"spread": spread, "spread_unit": unit})
        in_units[name] = wasserstein.in_own_units(bracket, *lines[line], unit=unit)
    parts = {"columns": columns | problems, "in_units": in_units | problems}
    details = {"cost": "|x − y|", "scale": "the real column's standard deviation"}
    return worst_column(scaled, parts, next(iter(problems), None), details=details)


def _in_order(line: _Line, tables: Tables) -> tuple[BatchedRows, BatchedRows]:
    real, syn = (line.of(side.frame, side.rows).in_order() for side in (tables.real, tables.syn))
    return real, syn


def _brackets(tables: Tables, lines: Lines) -> dict[_Line, Bracket]:
    if tables.real.source is None and tables.syn.source is None:
        return {line: wasserstein.line_bracket(*both) for line, both in lines.items()}
    knots = {line: wasserstein.knots_of(*both) for line, both in lines.items()}
    real, syn = (side.tallies(partial(_ramps, knots)) for side in (tables.real, tables.syn))
    brackets = {}
    for line, *ramps in zip(lines, real, syn, strict=True):
        whole = wasserstein.bracket_of_ramps(*ramps)
        # Slopes that turn only at knots miss a little of the area; the sample shows how much.
        sampled = wasserstein.line_bracket(*lines[line])
        brackets[line] = replace(whole, raw=whole.raw + max(sampled.raw - sampled.scores[0, 0], 0))
    return brackets


def _no_distance(real: BatchedRows, syn: BatchedRows) -> str | None:
    if not len(syn):
        return "the synthetic table has no value"
    if not all(np.isfinite(side.values[[0, -1]]).all() for side in (real, syn)):
        return "a value is infinite"
    return None


def _ramps(
    knots: Mapping[_Line, Floats], frame: pl.DataFrame, rows: BatchedRows
) -> list[BatchSums]:
    return [wasserstein.ramps(line.of(frame, rows), knots[line]) for line in knots]


def _spread(real: BatchedRows, syn: BatchedRows) -> tuple[float, Floats]:
    """The real standard deviation, and each batch's pull on it as a share of itself.

    A constant has none. The synthetic values' root mean square distance from it then stands in,
    so that a share s of other values scores up to √s, in any unit.
    """
    mean, spread = mean_and_spread(real.values, real.shares)
    if not spread:
        offsets = syn.values - mean
        unit = magnitude(offsets)
        return unit * math.sqrt(syn.shares @ (offsets / unit) ** 2) or 1.0, np.zeros(BATCHES)
    return spread, real.mass.deviations(real.totals(((real.values - mean) / spread) ** 2)) / 2
