"""W1 between two tables: each ordered column in its own unit, and scaled by its spread."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.fidelity import wasserstein
from synthgate.fidelity.batches import BATCHES, Sample, Tally
from synthgate.fidelity.bracket import Bracket
from synthgate.fidelity.marginals import worst_column
from synthgate.fidelity.scatter import not_applicable
from synthgate.fidelity.sides import Tables
from synthgate.tables.types import Floats, to_numbers
from synthgate.uncertainty.estimate import Estimate

_TIME_UNITS = {"date": "day", "datetime": "s", "time": "s", "duration": "s"}

Lines = Mapping[str, tuple[Sample, Sample]]


def table_w1(tables: Tables) -> Estimate:
    """Nulls are left to `tv`, which counts them, and so is a column with no real value."""
    lines, problems = {}, {}
    for name in (name for name, column in tables.types.items() if column.is_ordered):
        real, syn = (_present(s.frame, s.rows, name).in_order() for s in (tables.real, tables.syn))
        if len(real) and (problem := _no_distance(real, syn)):
            problems[name] = Estimate.invalid(problem)
        elif len(real):
            lines[name] = real, syn
    if not lines and not problems:
        return not_applicable("no column holds numbers, dates or times")

    scaled, columns, in_units = {}, {}, {}
    for name, bracket in _brackets(tables, lines).items():
        declared = tables.request.spec.column(name).unit
        unit = declared or _TIME_UNITS.get(tables.types[name].kind, "1")
        spread, deviations = _spread(*lines[name])
        scaled[name] = bracket.divided(spread, deviations)
        columns[name] = scaled[name].estimate(details={"spread": spread, "spread_unit": unit})
        in_units[name] = wasserstein.in_own_units(bracket, *lines[name], unit=unit)
    parts = {"columns": columns | problems, "in_units": in_units | problems}
    details = {"cost": "|x − y|", "scale": "the real column's standard deviation"}
    return worst_column(scaled, parts, next(iter(problems), None), details=details)


def _brackets(tables: Tables, lines: Lines) -> dict[str, Bracket]:
    if tables.real.source is None and tables.syn.source is None:
        return {name: wasserstein.line_bracket(*both) for name, both in lines.items()}
    knots = {name: wasserstein.knots_of(*both) for name, both in lines.items()}
    real, syn = (side.tallies(partial(_ramps, knots)) for side in (tables.real, tables.syn))
    brackets = {}
    for name, *ramps in zip(lines, real, syn, strict=True):
        whole = wasserstein.bracket_of_ramps(*ramps)
        # Slopes that turn only at knots miss a little of the area; the sample shows how much.
        sampled = wasserstein.line_bracket(*lines[name])
        brackets[name] = replace(whole, raw=whole.raw + max(sampled.raw - sampled.scores[0, 0], 0))
    return brackets


def _present(frame: pl.DataFrame, rows: Sample, name: str) -> Sample:
    values = frame.get_column(name)
    line = rows.holding(to_numbers(values))
    return line.take(~np.isnan(line.values)) if values.has_nulls() else line


def _no_distance(real: Sample, syn: Sample) -> str | None:
    if not len(syn):
        return "the synthetic table has no value"
    if not all(np.isfinite(side.values[[0, -1]]).all() for side in (real, syn)):
        return "a value is infinite"
    return None


def _ramps(knots: Mapping[str, Floats], frame: pl.DataFrame, rows: Sample) -> list[Tally]:
    return [wasserstein.ramps(_present(frame, rows, name), knots[name]) for name in knots]


def _spread(real: Sample, syn: Sample) -> tuple[float, Floats]:
    """The real standard deviation, and each batch's pull on it as a share of itself.

    A constant has none. The synthetic values' root mean square distance from it then stands in,
    so that a share s of other values scores up to √s, in any unit.
    """
    if real.values[0] == real.values[-1]:
        return math.sqrt(syn.shares @ (syn.values - real.values[0]) ** 2) or 1.0, np.zeros(BATCHES)
    squares = (real.values - real.shares @ real.values) ** 2
    variance = float(real.shares @ squares)
    return math.sqrt(variance), real.mass.deviations(real.totals(squares)) / (2 * variance)
