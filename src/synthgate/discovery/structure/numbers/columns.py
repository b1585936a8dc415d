"""What is public about each ordered column once its cells are known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from synthgate.codec.cells import NumberCells, exact_numbers
from synthgate.codec.declared import declared_bounds, storable_range
from synthgate.codec.table import Codec
from synthgate.data.magnitudes import mean_and_spread, sentinels_of
from synthgate.data.schema import Domain
from synthgate.data.types import SECONDS_PER_DAY, ColumnType, Floats, Types, to_numbers
from synthgate.discovery.structure.relation import Finding
from synthgate.discovery.structure.search import StructureSearch
from synthgate.expressions.syntax import name_text, value_text

Stored = int | float
"""A value as its column stores it: a date or a time in ticks, since floats would lose digits."""

_FEWEST_VALUES = 80
"""Of the independent rows: with fewer, a column's spread is too rough. A round number."""
_LARGEST = 1e100
"""Products and squares of such numbers are still floats."""
_CENTRAL_SPREADS = 2.56
"""The standard deviations between a normal distribution's first and last decile."""


@dataclass(frozen=True, eq=False)
class NumberColumn:
    name: str
    place: int
    """In the table."""
    type: ColumnType
    domain: Domain
    codec: Codec
    """Of this column alone."""
    drawn: pl.Series
    """Its values in the independent rows."""

    @cached_property
    def sentinels(self) -> tuple[Stored, ...]:
        numbers = to_numbers(self.drawn)
        return stored_values(self.drawn.filter(np.isin(numbers, sentinels_of(numbers))))

    @cached_property
    def values(self) -> Floats:
        return self.numbers(self.drawn)

    @cached_property
    def present(self) -> Floats:
        return self.values[~np.isnan(self.values)]

    @cached_property
    def spread(self) -> float:
        return spread_of(self.present)

    def numbers(self, values: pl.Series) -> Floats:
        """Values on the number line, with NaN for null and for sentinels."""
        return to_numbers(without(values, self.sentinels))

    @property
    def unit(self) -> float:
        """What 1 on its number line is worth, where all times count in seconds."""
        return SECONDS_PER_DAY if self.type.kind == "date" else 1.0

    @property
    def grid(self) -> tuple[float, float]:
        """The step between its values, and an origin within a step of zero."""
        cells, *others = self.codec.cells.values()
        if others or not isinstance(cells, NumberCells) or cells.step <= self.type.step:
            return self.type.step, 0.0
        return cells.step, round(float(self.present.min()) % cells.step, 9) % cells.step

    @property
    def is_nullable(self) -> bool:
        return next(iter(self.codec.cells.values())).nullable

    @cached_property
    def nats(self) -> float:
        """How long the description of one value is."""
        parts = (each for each in self.codec.cells.values() if isinstance(each, NumberCells))
        return sum(value_nats(cells, cells) for cells in parts if cells.filled > 1)

    @cached_property
    def limits(self) -> tuple[float, float]:
        """What a derived value may be: well beyond the range, but of no new sign."""
        least, most = float(self.present.min()), float(self.present.max())
        reach = 0 if self.type.kind == "time" else 4 * (most - least)
        low, high = least - reach, most + reach
        low = max(low, self.grid[1]) if least >= 0 else low
        ends = declared_bounds(self.name, self.type, self.domain)
        if ends is None and self.type.kind == "integer":
            ends = storable_range(self.type)
        if ends is not None:
            least, most = exact_numbers(ends)[0].tolist()
            low, high = max(low, least), min(high, most)
        return float(low), float(high)


def number_columns(search: StructureSearch) -> list[NumberColumn]:
    """The ordered columns that vary, and whose every step a float can hold."""
    found = []
    for place, (name, stored) in enumerate(search.types.items()):
        if stored.is_ordered and not stored.codes:
            codec, drawn = search.cells.codec.select([name]), search.independent[name]
            column = NumberColumn(name, place, stored, search.table.domain(name), codec, drawn)
            present = column.present
            largest = 2**51 * stored.step if stored.kind == "integer" else _LARGEST
            if present.size >= _FEWEST_VALUES and np.abs(present).max() < largest:
                found += [column] if np.ptp(present) > 1 / _LARGEST else []
    return found


def stored_values(values: pl.Series) -> tuple[Stored, ...]:
    return tuple(as_stored(values).unique().sort())


def as_stored(values: pl.Series) -> pl.Series:
    if values.dtype.is_temporal():
        return values.to_physical()
    return values if values.dtype.is_integer() else values.cast(pl.Float64)


def without(values: pl.Series, sentinels: Sequence[Stored]) -> pl.Series:
    """The values with null for each sentinel."""
    for sentinel in sentinels:
        values = values.clone().scatter((as_stored(values) == sentinel).arg_true(), None)
    return values


def spread_of(values: Floats) -> float:
    """The standard deviation of some finite numbers, but less where long tails inflate it."""
    deviation = mean_and_spread(values)[1]
    return min(
        deviation, float(np.ptp(np.quantile(values, [0.1, 0.9]))) / _CENTRAL_SPREADS or np.inf
    )


def value_nats(cells: NumberCells, column: NumberCells) -> float:
    """The entropy of the values, taking continuous ones to a billionth of the column's range."""
    resolution = 1e-9 * (float(column.highs[-1]) - float(column.lows[0]))
    values = cells.widths if cells.step else np.maximum(cells.widths / resolution, 1)
    return entropy(cells.mass) + float(cells.mass @ np.log(values) / cells.mass.sum())


def entropy(mass: Floats) -> float:
    shares = mass[mass > 0] / mass.sum()
    return float(-shares @ np.log(shares))


def unless_sentinels(
    finding: Finding, sentinels: Mapping[str, Sequence[Stored]], types: Types
) -> Finding:
    """A check that passes the rows with a sentinel, in which no relation holds."""
    tests = [
        f"{name_text(name)} = {value_text(value, types[name])}"
        for name in finding.columns
        if finding.is_check and name in sentinels
        for value in pl.Series(sentinels[name], strict=False).cast(types[name].dtype).cast(str)
    ]
    return replace(finding, rule=" or ".join([finding.rule, *tests]))
