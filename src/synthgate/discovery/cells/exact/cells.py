"""A codec from a sample of real rows and what the spec declares."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import (
    Cells,
    LevelCells,
    NumberCells,
    Numbers,
    decimals_of,
    exact_numbers,
    is_exact_as_floats,
)
from synthgate.codec.declared import DeclaredColumn, calendar_bounds, declared_columns
from synthgate.codec.heaps import Heaps
from synthgate.codec.parts import ColumnPart, Sentinel, calendar_parts
from synthgate.codec.table import Codec
from synthgate.data.binning import POOLED
from synthgate.data.magnitudes import far_values
from synthgate.data.schema import Table
from synthgate.data.searching import search_sorted
from synthgate.data.types import ColumnType, Floats, to_numbers, without_infinities
from synthgate.discovery.cells.calendars import CALENDARS, CalendarSearch, calendar_scores
from synthgate.discovery.cells.exact.pieces import Grid, pieces_of
from synthgate.discovery.cells.exact.sample import OpenSample, Units, units_in_groups
from synthgate.discovery.cells.heaping import HeapSearch, class_counts
from synthgate.discovery.cells.result import DiscoveredCells, IsOff, never_off
from synthgate.errors import InputError
from synthgate.limits import FEWEST_UNITS

_MAX_MOMENTS = 200
"""A date or timestamp with more values than this is split into day, weekday and time of day."""
_CELLS_A_TABLE = 5000
_CODES_A_CELL = 3
"""A column whose values are all common may pass the limit this many times, to get a cell each."""


def exact_cells(
    sample: OpenSample, table: Table, rng: np.random.Generator, is_off: IsOff = never_off
) -> DiscoveredCells:
    declared = declared_columns(table)
    types, bounds = table.types, calendar_bounds(declared)
    cells: dict[ColumnPart, Cells] = {}
    columns, pooled = [], {}
    for column in declared:
        name, units = column.name, sample.units
        given = without_infinities(sample.frame[name])
        known = values = _within_domain(column, given)
        is_nullable = given.has_nulls() if column.nullable is None else column.nullable
        if not is_nullable:
            known, units = _without_nulls(column, values, units)
        if column.type.is_ordered:
            parts = _ordered_parts(column, known, units, cell_limit(len(types)), is_off)
        else:
            levels = _level_cells(column, known, units)
            if POOLED in levels.levels:
                pooled[name] = float(levels.mass[-1] / known.len())
            parts = {ColumnPart(name): levels}
        if values.has_nulls() and not is_nullable:
            # From the cells, and not from other rows: copies would make a rare value common.
            alone = Codec(types, parts, bounds)
            codes = rng.choice(alone.encode(known.to_frame(name)), values.len(), axis=1)
            values = values.fill_null(alone.decode(codes, rng)[name])
        cells |= parts
        columns.append(values.alias(name))
    sample = replace(sample, frame=sample.frame.with_columns(columns))
    return DiscoveredCells(Codec(types, cells, bounds), sample, pooled)


def cell_limit(columns: int) -> int:
    """The most cells for an ordered column: fewer in a wide table, whose fit would be too slow."""
    return int(np.clip(_CELLS_A_TABLE // columns, 16, 128))


def number_cells(
    values: pl.Series, column_type: ColumnType, units: Units, limit: int
) -> NumberCells:
    """Spikes, stretches and tails, grouped into as many cells as the rows can support.

    Each sentinel has a cell of its own, and no say in the grid or the tails of the other values.
    """
    numbers, null = exact_numbers(values)
    numbers, units = numbers[~null], units[~null]
    is_sentinel, is_ordinary = sentinel_rows(numbers, units)
    points, rows = np.unique(numbers[is_sentinel], return_counts=True)
    numbers, units = numbers[is_ordinary], units[is_ordinary]
    grid = Grid.of(numbers, column_type)
    ticks = grid.ticks(numbers)
    pieces = pieces_of(ticks, units)
    lows = grid.numbers(np.array([piece.low for piece in pieces], ticks.dtype))
    highs = grid.numbers(np.array([piece.high for piece in pieces], ticks.dtype))
    mass = np.array([piece.rows for piece in pieces], np.float64)
    most = int(np.clip(0.6 * np.sqrt(numbers.size), 8, limit))
    is_code = mass.size <= _CODES_A_CELL * limit and (lows == highs).all()
    cell = np.arange(mass.size) if is_code else _group_pieces(mass, most)
    places = search_sorted(lows, points)
    starts = np.insert(np.diff(cell, prepend=-1), places, 1)
    return NumberCells(
        lows=np.insert(lows, places, points),
        highs=np.insert(highs, places, points),
        step=grid.step,
        cell=starts.cumsum() - 1,
        mass=np.insert(mass, places, rows),
        nullable=bool(null.any()) or not pieces,
    )


def sentinel_rows(numbers: Numbers, units: Units) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The rows of values that enough units share, far from those of as many other units.

    With them, the ordinary rows. Rare values that lie out among sentinels are neither.
    """
    points, groups, rows = np.unique(numbers, return_inverse=True, return_counts=True)
    is_sentinel = is_far = far_values(points.astype(np.float64), rows)
    if is_far.any():
        is_sentinel = is_far & (units_in_groups(groups, units, points.size) >= FEWEST_UNITS)
        is_sentinel &= np.unique(units[~is_far[groups]]).size >= FEWEST_UNITS
    return is_sentinel[groups], ~(is_far & is_sentinel.any())[groups]


def _within_domain(column: DeclaredColumn, values: pl.Series) -> pl.Series:
    """Values clipped to their bounds; null if outside their levels."""
    if column.bounds is not None:
        values = values.clip(column.bounds[:1], column.bounds[1:])
    if column.levels is not None:
        values = values.clone().scatter((~values.is_in(column.levels.implode())).arg_true(), None)
    return values


def _without_nulls(
    column: DeclaredColumn, values: pl.Series, units: Units
) -> tuple[pl.Series, Units]:
    """The values that are not null, with their units; failing any, the declared ones."""
    if values.count():
        return values.drop_nulls(), units[values.is_not_null().to_numpy()]
    for declared in (column.levels, column.bounds):
        if declared is not None:
            return declared, np.arange(declared.len())
    raise InputError(
        f"{column.name!r} has no usable values but may not be null; declare its levels or "
        "bounds, or drop it."
    )


def _level_cells(column: DeclaredColumn, values: pl.Series, units: Units) -> LevelCells:
    """Levels as declared, or by falling count and then the pooled level if any are too rare."""
    fewest = 1 if column.levels is not None or column.type.kind == "boolean" else FEWEST_UNITS
    rows = pl.DataFrame({"level": values.cast(pl.String), "unit": units}).drop_nulls()
    counts = rows.group_by("level").agg(rows=pl.len(), units=pl.col("unit").n_unique())
    common = counts.filter(pl.col("units") >= fewest, pl.col("level") != POOLED)
    common = common.sort(["rows", "level"], descending=[True, False])
    order = column.levels if column.type.kind == "text" else None
    if order is not None:
        common = common.sort(pl.col("level").cast(pl.Enum(order)))
    levels, mass = common["level"].to_list(), common["rows"].to_list()
    if rest := rows.height - sum(mass):
        levels, mass = [*levels, POOLED], [*mass, rest]
    cells = LevelCells.of(tuple(levels), values.has_nulls())
    return replace(cells, mass=np.array(mass, float), is_ordered=order is not None)


def _ordered_parts(
    column: DeclaredColumn, values: pl.Series, units: Units, most: int, is_off: IsOff
) -> dict[ColumnPart, Cells]:
    whole = ColumnPart(column.name)
    if column.levels is not None:
        return {whole: _spikes(values)}
    if np.count_nonzero(np.bincount(units[values.is_not_null().to_numpy()])) < FEWEST_UNITS:
        return {whole: _uniform_cells(column, values)}
    parts = calendar_parts(column.name, column.type)
    sentinels = _sentinels(values, units) if len(parts) > 1 else ()
    if len(parts) > 1 and values.n_unique() <= _MAX_MOMENTS:
        groups = values.rank("dense").fill_null(0).to_numpy()
        is_common = units_in_groups(groups, units, groups.max() + 1)[1:] >= FEWEST_UNITS
        if is_common.all() and is_exact_as_floats(values.unique(), column.type):
            return {whole: number_cells(values, column.type, units, most)}
    return {
        part: _spikes(part.of(values))
        if part.role == "weekday"
        else _shaped_cells(part, values, part.type(column.type), units, most, is_off)
        for part in calendar_parts(column.name, column.type, sentinels)
    }


def _shaped_cells(
    part: ColumnPart, column: pl.Series, own: ColumnType, units: Units, limit: int, is_off: IsOff
) -> NumberCells:
    """With the calendar or the heaping of the values between the spikes."""
    values = part.of(column)
    cells = number_cells(values, own, units, limit)
    numbers, null = exact_numbers(values)
    numbers, units = numbers[~null], units[~null]
    if own.kind == "date":
        shaped = _on_calendar(cells, numbers)
    else:
        shaped = replace(cells, heaps=_heaps(cells, numbers, units, own))
    return cells if is_off(part, shaped) else shaped


def _on_calendar(cells: NumberCells, days: Floats) -> NumberCells:
    # A tail may have pieces of one day, which no row need have.
    search = CalendarSearch(cells, (cells.lows < cells.highs) | (cells.mass < FEWEST_UNITS))
    days = search.loose(days)
    chosen = int(calendar_scores(days, days.size).argmax())
    if chosen == len(CALENDARS) or days.size < FEWEST_UNITS or not search.is_possible:
        return cells
    shaped = search.on(CALENDARS[chosen])
    if (~CALENDARS[chosen].holds(days)).sum() >= FEWEST_UNITS or not shaped.weights.any():
        return cells
    return shaped.applied(cells, np.arange(cells.mass.size))[0]


def _heaps(
    cells: NumberCells, numbers: Numbers, units: Units, column_type: ColumnType
) -> Heaps | None:
    unit = cells.step and 10.0 ** -decimals_of(cells.step)
    is_time = column_type.kind in ("time", "duration")
    search = HeapSearch(cells, unit, cells.lows < cells.highs, is_time)
    if not search.candidates:
        return None
    ticks, is_loose = search.loose_ticks(numbers)
    # One row of each unit, so that a heap needs as many units as a spike does.
    ticks = ticks[np.unique(units[is_loose], return_index=True)[1]]
    chosen = int(search.scores(ticks, ticks.size, 1.0).argmax())
    # Narrow pieces leave little excess to a subgrid such as hhmm, though it holds every row.
    whole = [each for each in search.candidates if each.span > 1 and each.holds(ticks).all()]
    if not (subgrids := whole[-1:] or search.candidates[chosen : chosen + 1]):
        return None
    family = search.family(subgrids[0])
    pieces = np.arange(cells.mass.size)
    return search.fit(family, class_counts(family, ticks).astype(float), FEWEST_UNITS / 3, pieces)


def _uniform_cells(column: DeclaredColumn, values: pl.Series) -> NumberCells:
    """Cells that say nothing of the values: uniform within declared bounds, or else null."""
    if column.bounds is None and not values.has_nulls():
        raise InputError(
            f"Fewer than {FEWEST_UNITS} privacy units have a value of {column.name!r}, so its "
            "range would reveal theirs; declare its bounds, or give more rows."
        )
    points = np.empty(0) if column.bounds is None else exact_numbers(column.bounds)[0]
    return NumberCells.of(points[:1], points[1:], column.type.step, values.has_nulls())


def _sentinels(moments: pl.Series, units: Units) -> tuple[Sentinel, ...]:
    units, moments = units[moments.is_not_null().to_numpy()], moments.drop_nulls()
    ticks, days = moments.to_physical().to_numpy(), to_numbers(moments.dt.date())
    is_sentinel, is_ordinary = sentinel_rows(ticks, units)
    is_sentinel &= ~np.isin(days, days[is_ordinary])
    points, first, rows = np.unique(ticks[is_sentinel], return_index=True, return_counts=True)
    return tuple(map(Sentinel, days[is_sentinel][first].tolist(), points.tolist(), rows.tolist()))


def _spikes(values: pl.Series) -> NumberCells:
    """A cell for every value, however rare: for values that are public."""
    numbers, null = exact_numbers(values)
    points, counts = np.unique(numbers[~null], return_counts=True)
    cells = NumberCells.of(points, points, float(points.dtype.kind != "f"), bool(null.any()))
    return replace(cells, mass=counts.astype(float))


def _group_pieces(mass: Floats, most: int) -> NDArray[np.intp]:
    """Cells of about equal mass, but finer in the tails, and with each large spike alone."""
    share = mass / mass.sum()
    weight = np.diff(np.arccos(np.clip(1 - 2 * np.append(0, share.cumsum()), -1, 1)))
    # A spike fills one cell however heavy it is, which leaves more cells for the rest.
    capacity = weight.sum() / most
    for _ in range(20):
        capacity = np.minimum(weight, capacity).sum() / most
    cells = np.empty(mass.size, np.intp)
    cell, load, rows = 0, 0.0, 0.0
    onwards = mass[::-1].cumsum()[::-1]
    for piece, (own, count, left) in enumerate(zip(weight, mass, onwards, strict=True)):
        if (load + own / 2 > capacity or own > capacity) and min(rows, left) > FEWEST_UNITS - 0.5:
            cell, load, rows = cell + 1, 0.0, 0.0
        cells[piece], load, rows = cell, load + own, rows + count
    return cells
