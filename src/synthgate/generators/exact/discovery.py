"""A codec from a sample of real rows and what the spec declares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.errors import InputError
from synthgate.generators.codec.cells import Cells, LevelCells, NumberCells, exact_numbers
from synthgate.generators.codec.declared import declared_bounds, declared_levels
from synthgate.generators.codec.parts import Part, calendar_parts
from synthgate.generators.codec.table import Codec
from synthgate.generators.exact.grid import Grid
from synthgate.generators.exact.pieces import pieces_of
from synthgate.generators.exact.sample import MIN_UNITS, Sample, Units, units_in_groups
from synthgate.spec import Spec
from synthgate.spec.columns import ColumnSpec
from synthgate.tables.binning import POOLED
from synthgate.tables.types import ColumnType, Floats, to_numbers

_IDENTIFIER_POOLED = 0.9
_SPARSE = 0.05
"""A column filled in fewer rows than this keeps its nulls, however rare its levels."""
_MAX_MOMENTS = 200
"""A date or timestamp with more values than this is split into day, weekday and time of day."""
_MAX_CODES = 400
"""A column of at most this many values, all common, gets a cell for each."""


@dataclass(frozen=True)
class Discovery:
    codec: Codec
    """Its masses are numbers of rows."""
    frame: pl.DataFrame
    """The sample's rows in the codec's columns, made to obey the spec."""
    pooled: Mapping[str, float]


def discover(
    sample: Sample, types: Mapping[str, ColumnType], spec: Spec, rng: np.random.Generator
) -> Discovery:
    cells: dict[Part, Cells] = {}
    columns, pooled, bounds = {}, {}, {}
    for name, column_type in types.items():
        declared = spec.column(name)
        levels = declared_levels(name, column_type, declared)
        ends = declared_bounds(name, column_type, declared)
        values = _obeying(sample.frame.get_column(name), declared, levels, ends, rng)
        if column_type.is_ordered:
            found = _ordered_parts(values, column_type, sample.units, levels)
            if values.null_count() < values.len() and not all(
                each.filled for each in found.values()
            ):
                found = _too_few_values(values, column_type, ends)
            if ends is not None and Part(name) not in found:
                bounds[name] = (float(to_numbers(ends)[0]), float(to_numbers(ends)[1]))
        else:
            is_public = levels is not None or column_type.kind == "boolean"
            level_cells = _level_cells(values, sample.units, 1 if is_public else MIN_UNITS)
            if POOLED in level_cells.levels:
                pooled[name] = float(level_cells.mass[-1] / values.len())
                if _is_identifier(values, pooled[name], declared):
                    del pooled[name]
                    continue
            found = {Part(name): level_cells}
        cells |= found
        columns[name] = values
    return Discovery(Codec(types, cells, bounds), pl.DataFrame(columns), pooled)


def number_cells(values: pl.Series, column_type: ColumnType, units: Units) -> NumberCells:
    """Spikes, stretches and tails, grouped into as many cells as the rows can support."""
    numbers, null = exact_numbers(values)
    numbers, units = numbers[~null], units[~null]
    grid = Grid.of(numbers, column_type)
    ticks = grid.ticks(numbers)
    pieces = pieces_of(ticks, units)
    lows = grid.numbers(np.array([piece.low for piece in pieces], ticks.dtype))
    highs = grid.numbers(np.array([piece.high for piece in pieces], ticks.dtype))
    mass = np.array([piece.rows for piece in pieces], np.float64)
    most = int(np.clip(0.6 * np.sqrt(numbers.size), 8, 128))
    is_code = mass.size <= _MAX_CODES and (lows == highs).all()
    return NumberCells(
        lows=lows,
        highs=highs,
        step=grid.step,
        cell=np.arange(mass.size) if is_code else _grouped(mass, most),
        mass=mass,
        nullable=bool(null.any()) or not pieces,
    )


def _obeying(
    values: pl.Series,
    declared: ColumnSpec,
    levels: pl.Series | None,
    ends: pl.Series | None,
    rng: np.random.Generator,
) -> pl.Series:
    """Values clipped to their bounds, null outside their levels, and filled in if never null."""
    if values.dtype.is_float():
        finite = values.filter(values.is_finite())
        values = values.fill_nan(None).clip(finite.min() or 0, finite.max() or 0)  # type: ignore[arg-type]
    if ends is not None:
        values = values.clip(ends[:1], ends[1:])
    had_nulls = values.null_count() > 0
    if levels is not None:
        values = values.clone().scatter((~values.is_in(levels.implode())).arg_true(), None)
    if values.null_count() and (declared.nullable is False or not had_nulls):
        known = values.drop_nulls()
        known = known if known.len() else levels if levels is not None else ends  # type: ignore[assignment]
        if known is None:
            raise InputError(
                f"{values.name!r} has no values but is declared never null; declare its levels or "
                "bounds, or drop it."
            )
        values = values.fill_null(known.gather(rng.integers(known.len(), size=values.len())))
    return values


def _is_identifier(values: pl.Series, pooled: float, declared: ColumnSpec) -> bool:
    filled = 1 - values.null_count() / values.len()
    mostly_rare = pooled > _IDENTIFIER_POOLED * filled and filled > _SPARSE
    return mostly_rare and declared.placeholder is not False


def _level_cells(values: pl.Series, units: Units, min_units: int) -> LevelCells:
    rows = pl.DataFrame({"level": values.cast(pl.String), "unit": units}).drop_nulls()
    counts = rows.group_by("level").agg(rows=pl.len(), units=pl.col("unit").n_unique())
    common = counts.filter(pl.col("units") >= min_units, pl.col("level") != POOLED).sort(
        ["rows", "level"], descending=[True, False]
    )
    levels, mass = common["level"].to_list(), common["rows"].to_list()
    if rest := rows.height - sum(mass):
        levels, mass = [*levels, POOLED], [*mass, rest]
    cells = LevelCells.of(tuple(levels), values.null_count() > 0)
    return replace(cells, mass=np.array(mass, np.float64))


def _ordered_parts(
    values: pl.Series, column_type: ColumnType, units: Units, levels: pl.Series | None
) -> dict[Part, Cells]:
    if levels is not None:
        return {Part(values.name): _spikes(values)}
    parts = calendar_parts(values.name, column_type)
    if len(parts) > 1 and values.n_unique() <= _MAX_MOMENTS:
        groups = values.rank("dense").fill_null(0).to_numpy()
        if (units_in_groups(groups, units, groups.max() + 1)[1:] >= MIN_UNITS).all():
            parts = (Part(values.name),)
    found: dict[Part, Cells] = {}
    for part in parts:
        part_values = part.values(values.to_frame())
        if part.role == "weekday":
            found[part] = _spikes(part_values)
        else:
            found[part] = number_cells(part_values, part.type(column_type), units)
    return found


def _spikes(values: pl.Series) -> NumberCells:
    """A cell for every value, however rare: for values that are public."""
    numbers, null = exact_numbers(values)
    points, counts = np.unique(numbers[~null], return_counts=True)
    cells = NumberCells.of(points, points, float(points.dtype.kind != "f"), bool(null.any()))
    return replace(cells, mass=counts.astype(float))


def _too_few_values(
    values: pl.Series, column_type: ColumnType, ends: pl.Series | None
) -> dict[Part, Cells]:
    """Cells that say nothing of the values: uniform within declared bounds, or else null."""
    nullable = values.null_count() > 0
    if ends is None and not nullable:
        raise InputError(
            f"Fewer than {MIN_UNITS} privacy units have a value of {values.name!r}, so its range "
            "would reveal theirs; declare its bounds, or give more rows."
        )
    points = np.empty(0) if ends is None else exact_numbers(ends)[0]
    cells = NumberCells.of(points[:1], points[1:], column_type.step, nullable)
    return {Part(values.name): replace(cells, mass=cells.mass * values.count())}


def _grouped(mass: Floats, most: int) -> NDArray[np.intp]:
    """Cells of about equal mass, but finer in the tails, and with each large spike alone."""
    share = mass / mass.sum()
    weight = np.diff(np.arccos(np.clip(1 - 2 * np.append(0, share.cumsum()), -1, 1)))
    # A spike fills one cell however heavy it is, which leaves more cells for the rest.
    capacity = weight.sum() / most
    for _ in range(20):
        capacity = np.minimum(weight, capacity).sum() / most
    cells = np.empty(mass.size, np.intp)
    cell, load, rows = 0, 0.0, 0.0
    for piece, (own, count, left) in enumerate(
        zip(weight, mass, mass[::-1].cumsum()[::-1], strict=True)
    ):
        if (load + own / 2 > capacity or own > capacity) and min(rows, left) > MIN_UNITS - 0.5:
            cell, load, rows = cell + 1, 0.0, 0.0
        cells[piece], load, rows = cell, load + own, rows + count
    return cells
