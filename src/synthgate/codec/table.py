"""A whole table as cells: encoding, and decoding under a condition."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from synthgate.codec.cells import Cells, Codes, LevelCells, NumberCells
from synthgate.codec.numerics import bootstrap
from synthgate.codec.parts import (
    ColumnPart,
    Sentinel,
    enclosing_regions,
    join_parts,
    off_empty_weekdays,
    on_weekdays,
    sentinel_ticks,
)
from synthgate.codec.stored import Pairs
from synthgate.data.types import ColumnType, Floats
from synthgate.errors import InputError
from synthgate.expressions.regions import Region, Regions, contains
from synthgate.spec.sections import ColumnName

_MAX_BATCH = 200_000
_MAX_FRUITLESS_ROWS = 2_000_000


@dataclass(frozen=True)
class Codec:
    """Cells for each part. Codes have one row a part, in this order, and one column a table row."""

    types: Mapping[ColumnName, ColumnType]
    cells: Pairs[ColumnPart, Cells]
    bounds: Mapping[ColumnName, tuple[float, float]] = field(default_factory=dict)
    """Limits, on the number line, for timestamps that are put together from parts."""
    unlisted: tuple[ColumnName, ...] = ()
    """The columns whose cells yield no finding, as the spec turned it off or gave their levels."""

    def __post_init__(self) -> None:
        for part, cells in self.cells.items():
            column_type = self.types[part.column]
            is_dated = column_type.kind in ("date", "datetime")
            has_day = is_dated and ColumnPart(part.column, "day") in self.cells
            if part.role != "value" and not has_day:
                raise ValueError(f"{part} is not a part of a date")
            if isinstance(cells, NumberCells) != column_type.is_ordered:
                raise ValueError(f"{part} has cells of the wrong kind")
            if not all(0 < s.rows < np.inf and abs(s.ticks) < 2**63 for s in part.sentinels):
                raise ValueError("a sentinel needs rows, and a value that can be stored")

    @property
    def columns(self) -> tuple[str, ...]:
        known = {part.column for part in self.cells}
        return tuple(name for name in self.types if name in known)

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """Of each column of text."""
        return {p.column: c.levels for p, c in self.cells.items() if isinstance(c, LevelCells)}

    @property
    def sizes(self) -> list[int]:
        return [cells.size for cells in self.cells.values()]

    def select(self, names: Collection[str]) -> Self:
        return replace(
            self,
            types={name: each for name, each in self.types.items() if name in names},
            cells={part: each for part, each in self.cells.items() if part.column in names},
            bounds={name: each for name, each in self.bounds.items() if name in names},
        )

    def joined(self, other: Self) -> Self:
        """With other columns, as its last parts."""
        return replace(
            self,
            types={**self.types, **other.types},
            cells={**self.cells, **other.cells},
            bounds={**self.bounds, **other.bounds},
        )

    def independent(
        self, rows: int, rng: np.random.Generator, nulls: Mapping[ColumnPart, float] | None = None
    ) -> pl.DataFrame:
        """Rows in which no part depends on another. `nulls` has the mass of null, if it has any."""
        codes = np.zeros((len(self.cells), rows), np.int32)
        for row, (part, cells) in zip(codes, self.cells.items(), strict=True):
            mass = np.append(cells.totals, [(nulls or {}).get(part, 0.0)] * cells.nullable)
            if mass.any():
                row[:] = rng.choice(mass.size, rows, p=mass / mass.sum())
        return self.decode(codes, rng)

    def sentinels(self, column: str) -> tuple[Sentinel, ...]:
        return next(part.sentinels for part in self.cells if part.column == column)

    def encode(self, frame: pl.DataFrame) -> Codes:
        codes = np.empty((len(self.cells), frame.height), np.int32)
        for row, (part, cells) in zip(codes, self.cells.items(), strict=True):
            row[:] = cells.encode(part.values(frame))
        return codes

    def decode(self, codes: Codes, rng: np.random.Generator) -> pl.DataFrame:
        return self.given(None).decode(codes, rng)

    def bootstrap(self, rows: float, rng: np.random.Generator) -> Self:
        """The codec with masses that another sample of so many rows might have given."""
        cells = {p: replace(c, mass=bootstrap(c.mass, rows, rng)) for p, c in self.cells.items()}
        return replace(self, cells=cells)

    def given(self, within: Regions | None) -> "Condition":
        regions: dict[ColumnPart, Region] = {}
        for name, region in (within or {}).items():
            if ColumnPart(name) in self.cells:
                regions[ColumnPart(name)] = region
                continue
            has_weekday = ColumnPart(name, "weekday") in self.cells
            around = enclosing_regions(region, self.types[name], has_weekday)
            days = [each.day for each in self.sentinels(name)]
            # A sentinel's time of day is not among the clock's cells.
            if any(low <= day <= high for low, high in around["day"].intervals for day in days):
                around = {"day": around["day"]}
            regions |= {ColumnPart(name, role): each for role, each in around.items()}
        weights, narrowed = {}, dict(self.cells)
        for index, (part, cells) in enumerate(self.cells.items()):
            if part in regions:
                weights[index], narrowed[part] = cells.restricted(regions[part])
                if part.role == "clock" and cells.nullable and cells.filled:
                    weights[index][-1] = narrowed[part].mass.sum() / cells.mass.sum()
        return Condition(self, within or {}, weights, narrowed)


@dataclass(frozen=True)
class Condition:
    """A codec under a condition.

    Codes drawn with probability proportional to the model's times `weights`, and then decoded here,
    follow the model's conditional distribution exactly.
    """

    codec: Codec
    within: Regions
    weights: Mapping[int, Floats]
    """For each part that the condition touches, by its index: the share allowed of each cell."""
    narrowed: Mapping[ColumnPart, Cells]

    def decode(self, codes: Codes, rng: np.random.Generator) -> pl.DataFrame:
        """The rows of `codes`, less those whose timestamp came out beside its region."""
        frame = self.rows(codes, rng)
        return frame.filter(contains(self.within, frame)) if self.within else frame

    def share_met(self, codes: Codes, rng: np.random.Generator) -> float:
        """The share of the codes that `decode` keeps."""
        return self.decode(codes, rng).height / int(codes.shape[1])

    def rows(self, codes: Codes, rng: np.random.Generator) -> pl.DataFrame:
        by_part = dict(zip(self.narrowed, codes, strict=True))
        return pl.DataFrame({name: self._column(name, by_part, rng) for name in self.codec.columns})

    def draw(
        self, rows: int, rng: np.random.Generator, draw_codes: Callable[[int], Codes]
    ) -> pl.DataFrame:
        """Exactly `rows` rows, from a function that draws up to so many codes under `weights`."""
        if any(not weights.any() for weights in self.weights.values()):
            raise impossible_condition(self.within)
        return draw_until(rows, self.within, lambda count: self.decode(draw_codes(count), rng))

    def _column(
        self, name: str, codes: Mapping[ColumnPart, Codes], rng: np.random.Generator
    ) -> pl.Series:
        column_type = self.codec.types[name]
        if ColumnPart(name) in codes:
            return self.narrowed[ColumnPart(name)].decode(codes[ColumnPart(name)], column_type, rng)
        days, weekdays, clock = (
            self._numbers(ColumnPart(name, role), codes, rng)
            for role in ("day", "weekday", "clock")
        )
        day_cells = self.codec.cells[ColumnPart(name, "day")]
        assert days is not None
        assert isinstance(day_cells, NumberCells)
        ticks = sentinel_ticks(days, self.codec.sentinels(name), rng)
        days[ticks.is_not_null().to_numpy()] = np.nan
        if weekdays is not None:
            possible = self.codec.cells[ColumnPart(name, "weekday")]
            assert isinstance(possible, NumberCells)
            days = on_weekdays(days, weekdays, day_cells, rng.random(days.size))
            days = off_empty_weekdays(days, possible, day_cells)
        moments = ticks.fill_null(join_parts(days, clock, column_type).to_physical())
        if name in self.codec.bounds:
            ends = column_type.from_numbers(np.array(self.codec.bounds[name]))
            moments = moments.clip(*ends.to_physical())
        return moments.cast(column_type.dtype)

    def _numbers(
        self, part: ColumnPart, codes: Mapping[ColumnPart, Codes], rng: np.random.Generator
    ) -> Floats | None:
        """A calendar part's numbers. Only the day says whether the moment is null."""
        cells = self.narrowed.get(part)
        if not isinstance(cells, NumberCells):
            return None
        drawn, null = codes[part], codes[part] >= cells.filled
        if part.role != "day" and null.any() and cells.mass.any():
            others = rng.choice(cells.filled, drawn.size, p=cells.totals / cells.mass.sum())
            drawn, null = np.where(null, others, drawn), np.zeros_like(null)
        return np.where(null, np.nan, cells.draw_numbers(drawn, rng))


def draw_until(rows: int, within: Regions, attempt: Callable[[int], pl.DataFrame]) -> pl.DataFrame:
    """Exactly `rows` rows from attempts that each give at most as many as they are asked for."""
    frames: list[pl.DataFrame] = []
    tried = found = 0
    while found < rows or not frames:
        if not found and tried >= _MAX_FRUITLESS_ROWS:
            raise impossible_condition(within)
        wanted = (rows - found) * (1 if found == tried else 1.2 * (tried + 1) / (found + 0.5))
        count = int(min(max(wanted, 1), _MAX_BATCH))
        frames.append(attempt(count))
        tried, found = tried + count, found + frames[-1].height
    return pl.concat(frames).head(rows)


def impossible_condition(within: Regions) -> InputError:
    names = ", ".join(repr(name) for name in within)
    return InputError(f"The model gives the condition on {names} no probability; widen it.")
