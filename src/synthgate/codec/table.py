"""A whole table as cells: encoding, decoding under a condition, and the stored form."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.codec.cells import Cells, Codes, LevelCells, NumberCells
from synthgate.codec.parts import (
    Part,
    Role,
    Sentinel,
    enclosing,
    joined,
    on_weekdays,
    sentinel_ticks,
)
from synthgate.codec.state import State
from synthgate.data.types import ColumnType, Floats
from synthgate.errors import InputError
from synthgate.expressions.regions import Region, Regions, contains

_MAX_BATCH = 200_000
_MAX_FRUITLESS_ROWS = 2_000_000


@dataclass(frozen=True)
class Codec:
    """Cells for each part. Codes have one row a part, in this order, and one column a table row."""

    types: Mapping[str, ColumnType]
    cells: Mapping[Part, Cells]
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Limits, on the number line, for timestamps that are put together from parts."""

    @property
    def columns(self) -> tuple[str, ...]:
        known = {part.column for part in self.cells}
        return tuple(name for name in self.types if name in known)

    @property
    def sizes(self) -> list[int]:
        return [cells.size for cells in self.cells.values()]

    def sentinels(self, column: str) -> tuple[Sentinel, ...]:
        return next(part.sentinels for part in self.cells if part.column == column)

    def encode(self, frame: pl.DataFrame) -> Codes:
        codes = np.empty((len(self.cells), frame.height), np.int32)
        for row, (part, cells) in zip(codes, self.cells.items(), strict=True):
            row[:] = cells.encode(part.values(frame))
        return codes

    def decode(self, codes: Codes, rng: np.random.Generator) -> pl.DataFrame:
        return self.given(None).decode(codes, rng)

    def with_masses(self, change: Callable[[Floats], Floats]) -> Self:
        cells = {part: replace(old, mass=change(old.mass)) for part, old in self.cells.items()}
        return replace(self, cells=cells)

    def given(self, within: Regions | None) -> "Condition":
        regions: dict[Part, Region] = {}
        for name, region in (within or {}).items():
            if Part(name) in self.cells:
                regions[Part(name)] = region
                continue
            around = enclosing(region, self.types[name], Part(name, "weekday") in self.cells)
            # A sentinel's time of day is not among the clock's cells.
            days = [each.day for each in self.sentinels(name)]
            is_met = any(
                low <= day <= high for low, high in around["day"].intervals for day in days
            )
            roles = ["day"] if is_met else around
            regions |= {Part(name, role): around[role] for role in around if role in roles}
        weights, narrowed = {}, dict(self.cells)
        for index, (part, cells) in enumerate(self.cells.items()):
            if part in regions:
                weights[index], narrowed[part] = cells.restricted(regions[part])
                if part.role == "clock" and cells.nullable and cells.filled:
                    weights[index][-1] = narrowed[part].mass.sum() / cells.mass.sum()
        return Condition(self, within or {}, weights, narrowed)

    def state(self) -> State:
        parts = []
        arrays: dict[str, NDArray[Any]] = {}
        for index, (part, cells) in enumerate(self.cells.items()):
            entry: dict[str, Any] = {"column": part.column, "role": part.role}
            if part.sentinels:
                entry["sentinels"] = [list(each) for each in part.sentinels]
            stored = {"cell": cells.cell, "mass": cells.mass}
            if isinstance(cells, LevelCells):
                entry["levels"] = list(cells.levels)
            else:
                entry["step"] = float(cells.step)
                stored |= {"lows": cells.lows, "highs": cells.highs}
            parts.append(entry | {"nullable": bool(cells.nullable)})
            arrays |= {f"codec.{index}.{key}": array for key, array in stored.items()}
        bounds = {name: list(ends) for name, ends in self.bounds.items()}
        return State({"codec": {"parts": parts, "bounds": bounds}}, arrays)

    @classmethod
    def restore(cls, state: State, types: Mapping[str, ColumnType]) -> Self:
        """The codec in a generator's state. Raises ValueError or KeyError if it is damaged."""
        found: dict[Part, Cells] = {}
        for index, entry in enumerate(state.settings["codec"]["parts"]):
            listed = entry.get("sentinels", ())
            sentinels = tuple(Sentinel(float(d), int(t), float(n)) for d, t, n in listed)
            if not all(0 < each.rows < np.inf and abs(each.ticks) < 2**63 for each in sentinels):
                raise ValueError("a sentinel needs rows, and a value that can be stored")
            part, prefix = Part(entry["column"], entry["role"], sentinels), f"codec.{index}."
            column_type = types[part.column]
            fits = part.role == "value" or column_type.kind in ("date", "datetime")
            if not fits or part.role not in get_args(Role) or part in found:
                raise ValueError(f"{part} is not a part of its column")
            shared = {key: state.arrays[prefix + key] for key in ("cell", "mass")}
            if column_type.is_ordered:
                shared |= {key: state.arrays[prefix + key] for key in ("lows", "highs")}
                found[part] = NumberCells(**shared, step=entry["step"], nullable=entry["nullable"])
            else:
                levels = tuple(entry["levels"])
                found[part] = LevelCells(**shared, levels=levels, nullable=entry["nullable"])
        if any(part.role != "value" and Part(part.column, "day") not in found for part in found):
            raise ValueError("a weekday or a clock has no day")
        stored = state.settings["codec"]["bounds"]
        return cls(types, found, {name: (float(a), float(b)) for name, (a, b) in stored.items()})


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
    narrowed: Mapping[Part, Cells]

    def decode(self, codes: Codes, rng: np.random.Generator) -> pl.DataFrame:
        """The rows of `codes`, less those whose timestamp came out beside its region."""
        frame = self.rows(codes, rng)
        return frame.filter(contains(self.within, frame)) if self.within else frame

    def rows(self, codes: Codes, rng: np.random.Generator) -> pl.DataFrame:
        by_part = dict(zip(self.narrowed, codes, strict=True))
        return pl.DataFrame({name: self._column(name, by_part, rng) for name in self.codec.columns})

    def draw(
        self, rows: int, rng: np.random.Generator, draw_codes: Callable[[int], Codes]
    ) -> pl.DataFrame:
        """Exactly `rows` rows, from a function that draws up to so many codes under `weights`."""
        if not self.narrowed:
            return pl.DataFrame(height=rows)
        if any(not weights.any() for weights in self.weights.values()):
            raise impossible(self.within)
        return gathered(rows, self.within, lambda count: self.decode(draw_codes(count), rng))

    def _column(
        self, name: str, codes: Mapping[Part, Codes], rng: np.random.Generator
    ) -> pl.Series:
        column_type = self.codec.types[name]
        if Part(name) in codes:
            return self.narrowed[Part(name)].decode(codes[Part(name)], column_type, rng)
        days, weekdays, clock = (
            self._numbers(Part(name, role), codes, rng) for role in ("day", "weekday", "clock")
        )
        day_cells = self.codec.cells[Part(name, "day")]
        assert days is not None
        assert isinstance(day_cells, NumberCells)
        ticks = sentinel_ticks(days, self.codec.sentinels(name), rng)
        days[ticks.is_not_null().to_numpy()] = np.nan
        if weekdays is not None:
            days = on_weekdays(days, weekdays, day_cells, rng.random(days.size))
        moments = ticks.fill_null(joined(days, clock, column_type).to_physical())
        if name in self.codec.bounds:
            ends = column_type.from_numbers(np.array(self.codec.bounds[name]))
            moments = moments.clip(*ends.to_physical())
        return moments.cast(column_type.dtype)

    def _numbers(
        self, part: Part, codes: Mapping[Part, Codes], rng: np.random.Generator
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


def gathered(rows: int, within: Regions, attempt: Callable[[int], pl.DataFrame]) -> pl.DataFrame:
    """Exactly `rows` rows from attempts that each give at most as many as they are asked for."""
    frames: list[pl.DataFrame] = []
    tried = found = 0
    while found < rows or not frames:
        if not found and tried >= _MAX_FRUITLESS_ROWS:
            raise impossible(within)
        wanted = (rows - found) * (1 if found == tried else 1.2 * (tried + 1) / (found + 0.5))
        count = int(min(max(wanted, 1), _MAX_BATCH))
        frames.append(attempt(count))
        tried, found = tried + count, found + frames[-1].height
    return pl.concat(frames).head(rows)


def impossible(within: Regions) -> InputError:
    names = ", ".join(repr(name) for name in within)
    return InputError(f"The model gives the condition on {names} no probability; widen it.")
