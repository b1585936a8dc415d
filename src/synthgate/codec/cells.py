"""The cells of one variable: levels, or ordered stretches of the number line.

Either kind is a list of members, each in one cell and with a mass that says how often it is drawn
within that cell. Null, where allowed, is one more cell at the end.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field, PlainSerializer

from synthgate.codec.heaps import Heaps
from synthgate.codec.numerics import draw_members
from synthgate.codec.stored import Array, dump_fields
from synthgate.data.binning import POOLED
from synthgate.data.searching import search_sorted
from synthgate.data.types import ColumnType, Floats, to_numbers
from synthgate.expressions.regions import Region, union

Codes = NDArray[np.int32]
Numbers = NDArray[Any]
"""Values on the number line: int64 or uint64 for integers, which keeps every digit, else floats."""

_MAX_LOOKUP = 1 << 17
_FAR_STEPS = 10
"""A gap after a spike is wide from this many steps."""


def exact_numbers(values: pl.Series) -> tuple[Numbers, NDArray[np.bool_]]:
    """Values on the number line with 0 for null, and where the nulls are."""
    if values.dtype.is_integer() and values.dtype not in (pl.Int128, pl.UInt128):
        wide = values if values.dtype == pl.UInt64 else values.cast(pl.Int64)
        return wide.fill_null(0).to_numpy(), values.is_null().to_numpy()
    numbers = to_numbers(values)
    null = np.isnan(numbers)
    return np.where(null, 0.0, numbers) if null.any() else numbers, null


def is_exact_as_floats(values: pl.Series, column_type: ColumnType) -> bool:
    """Whether values come back from the number line with every digit."""
    return column_type.from_numbers(to_numbers(values)).equals(values)


def decimals_of(step: float) -> int:
    return len(np.format_float_positional(step, 12, fractional=False).partition(".")[2])


def add_steps(numbers: Numbers, steps: Numbers, step: float) -> Numbers:
    """The numbers so many steps up, free of the error that adding binary fractions leaves."""
    if numbers.dtype.kind != "f":
        return numbers + steps.astype(numbers.dtype) * numbers.dtype.type(step)
    values = numbers + steps * step
    tidy = np.round(values, decimals_of(step))
    return np.where(np.abs(tidy - values) < 1e-3 * step, tidy, values)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Members:
    cell: Array[NDArray[Any]]
    """Each member's cell: it starts at 0 and rises by 0 or 1."""
    mass: Array[Floats]
    """Each member's weight. Only ratios within a cell matter."""
    nullable: bool

    def _check(self, members: int) -> None:
        if not (self.cell.shape == self.mass.shape == (members,) and self.size):
            raise ValueError("cells need one cell and one mass a member")
        if self.cell.dtype.kind not in "iu":
            raise ValueError("cells must have whole numbers")
        if members and (self.cell[0] or not np.isin(np.diff(self.cell), (0, 1)).all()):
            raise ValueError("cells must be numbered in order")
        if not (np.isfinite(self.mass) & (self.mass >= 0)).all():
            raise ValueError("masses must be finite and not negative")

    @property
    def filled(self) -> int:
        """The number of cells that hold values, which is also the code of null."""
        return int(self.cell[-1]) + 1 if self.cell.size else 0

    @property
    def size(self) -> int:
        return self.filled + self.nullable

    @cached_property
    def starts(self) -> NDArray[np.intp]:
        """Cell c holds the members from starts[c] up to starts[c + 1]."""
        return np.searchsorted(self.cell, np.arange(self.filled + 1))

    @property
    def totals(self) -> Floats:
        return np.bincount(self.cell, self.mass, self.filled).astype(np.float64)

    def _draw(self, codes: Codes, rng: np.random.Generator) -> NDArray[np.intp]:
        return draw_members(self.mass, self.starts, np.minimum(codes, self.filled - 1), rng)

    def _shares(self, part: "_Members", region: Region) -> Floats:
        shares = part.totals / np.maximum(self.totals, np.finfo(float).tiny)
        return np.append(shares, [float(region.null)] * self.nullable)


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelCells(_Members):
    """Levels as text. Others count as POOLED if it is a level, else as null, else as the first."""

    levels: tuple[str, ...]
    is_ordered: bool = False
    """Whether the levels are in their declared order, in which neighbours may be alike."""
    kind: Literal["levels"] = "levels"

    def __post_init__(self) -> None:
        self._check(len(self.levels))
        if len(set(self.levels)) < len(self.levels):
            raise ValueError("levels must be distinct")

    @classmethod
    def of(cls, levels: tuple[str, ...], nullable: bool) -> Self:
        """One cell a level."""
        count = len(levels)
        return cls(levels=levels, cell=np.arange(count), mass=np.ones(count), nullable=nullable)

    def encode(self, values: pl.Series) -> Codes:
        null = self.filled if self.nullable else 0
        other = self.cell[self.levels.index(POOLED)] if POOLED in self.levels else null
        known = values.cast(pl.String).cast(pl.Enum(self.levels), strict=False)
        members = known.to_physical().cast(pl.Int32).fill_null(len(self.levels)).to_numpy()
        codes: Codes = np.append(self.cell, other).astype(np.int32)[members]
        if values.null_count():
            codes[values.is_null().to_numpy()] = null
        return codes

    def decode(self, codes: Codes, column_type: ColumnType, rng: np.random.Generator) -> pl.Series:
        levels = pl.Series([*self.levels, None], dtype=pl.String)
        if column_type.kind == "boolean":
            levels = levels == "true"
        members = self._draw(codes, rng) if self.levels else codes
        return levels.gather(np.where(codes < self.filled, members, len(self.levels)))

    def restricted(self, region: Region) -> tuple[Floats, Self]:
        """The share of each cell that lies in `region`, and cells that decode only into it."""
        allowed = [(level in region.levels) != region.excluding for level in self.levels]
        part = replace(self, mass=self.mass * allowed)
        return self._shares(part, region), part


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberCells(_Members):
    """Sorted, disjoint pieces of the number line, inside each of which values are uniform.

    Piece i holds lows[i], lows[i] + step, ... up to highs[i]; with a step of 0, the whole interval.
    A spike is a piece of one value, and several pieces to a cell give it a shape or a tail. A value
    in no piece counts in the piece below it, or in the first; but a spike, which may be a sentinel,
    takes only the nearer half of a wide gap. Null, where not allowed, counts in the first cell.
    """

    lows: Array[Numbers]
    highs: Array[Numbers]
    step: float
    heaps: Heaps | None = None
    """With them, the values of a piece are drawn by their weights, if it has any."""
    moved: float = 0.0
    """The share of the real values that lie between the pieces, if it stands out from the noise."""
    kind: Literal["numbers"] = "numbers"

    def __post_init__(self) -> None:
        self._check(self.lows.size)
        if self.lows.shape != self.highs.shape or self.lows.dtype != self.highs.dtype:
            raise ValueError("pieces need a low and a high end of one type")
        finite = np.isfinite(self.lows).all() and np.isfinite(self.highs).all()
        if not (finite and 0 <= self.step < np.inf and (self.lows <= self.highs).all()):
            raise ValueError("pieces must be finite, with their ends in order")
        if not 0 <= self.moved <= 1:
            raise ValueError("a share must be from 0 to 1")
        if (self.lows[1:] < self.highs[:-1]).any():
            raise ValueError("pieces must be sorted and disjoint")

    @classmethod
    def of(cls, lows: Numbers, highs: Numbers, step: float, nullable: bool) -> Self:
        """One cell a piece."""
        cell, mass = np.arange(lows.size), np.ones(lows.size)
        return cls(lows=lows, highs=highs, step=step, cell=cell, mass=mass, nullable=nullable)

    def pieces(self, numbers: Numbers) -> NDArray[np.intp]:
        """The piece in which each number counts.

        The two ways round a number that is halfway between steps differently, so the choice of way
        must depend on the cells alone, and never on the rows or on how many they are.
        """
        if self._lookup is None:
            return self._search_pieces(numbers)
        first, last = self.lows[0], self.lows[-1]
        places = (np.clip(numbers, first, last) - float(first)) / self.step
        places += 0.5
        return self._lookup[places.astype(np.intp)].astype(np.intp)

    def _search_pieces(self, numbers: Numbers) -> NDArray[np.intp]:
        whole = numbers.dtype == self.lows.dtype and numbers.dtype.kind != "f"
        ends, starts = self.highs[:-1], self.lows[1:]
        cuts = starts if whole else starts - self.step / 2
        is_far = (self.lows[:-1] == ends) & (starts / 2 - ends / 2 > _FAR_STEPS / 2 * self.step)
        halfway = ends // 2 + starts // 2 if whole else ends / 2 + starts / 2
        cuts = np.where(is_far & (halfway > ends), halfway, cuts)
        return search_sorted(cuts, numbers, "right")

    @cached_property
    def _lookup(self) -> NDArray[np.unsignedinteger[Any]] | None:
        """The piece of each point of a short grid: ten times as fast as searching."""
        first, last = float(self.lows[0]), float(self.lows[-1])
        points = (last - first) / self.step + 2 if self.step else np.inf
        if points > _MAX_LOOKUP or abs(last) > 2**52 * self.step:
            return None
        if (np.abs(((self.lows - first) / self.step + 0.5) % 1 - 0.5) > 0.01).any():
            return None  # A sentinel may lie off the grid of the other values.
        pieces = self._search_pieces(first + self.step * np.arange(int(points)))
        return pieces.astype(np.min_scalar_type(self.lows.size))

    def encode(self, values: pl.Series) -> Codes:
        numbers, null = exact_numbers(values)
        if not self.filled:
            return np.zeros(numbers.size, np.int32)
        codes: Codes = self.cell.astype(np.int32)[self.pieces(numbers)]
        codes[null] = self.filled if self.nullable else 0
        return codes

    def decode(self, codes: Codes, column_type: ColumnType, rng: np.random.Generator) -> pl.Series:
        numbers, null = self.draw_numbers(codes, rng), codes >= self.filled
        if numbers.dtype.kind == "f" or column_type.kind != "integer":
            return column_type.from_numbers(np.where(null, np.nan, numbers))
        return pl.Series(numbers).scatter(np.flatnonzero(null), None).cast(column_type.dtype)

    def draw_numbers(self, codes: Codes, rng: np.random.Generator) -> Numbers:
        """A number in each of the cells; an arbitrary one for null."""
        if not self.filled:
            return np.zeros(codes.size, self.lows.dtype)
        pieces = self._draw(codes, rng)
        lows, highs = self.lows[pieces], self.highs[pieces]
        if (self.lows == self.highs).all():
            return lows
        place = rng.random(codes.size)
        if not self.step:
            return np.clip(lows * (1 - place) + highs * place, lows, highs)
        steps = np.floor(place * self.widths[pieces])
        numbers = add_steps(lows, steps, self.step)
        if self.heaps:
            heaped = self._is_heaped[pieces]
            ticks = self.heaps.draw(self.lows, self.highs, pieces[heaped], rng)
            numbers[heaped] = add_steps(np.zeros_like(numbers[heaped]), ticks, self.heaps.unit)
        return np.clip(numbers, lows, highs)

    @cached_property
    def _is_heaped(self) -> NDArray[np.bool_]:
        assert self.heaps
        return np.asarray((self.lows < self.highs) & self.heaps.weigh(self.lows, self.highs).any(1))

    @cached_property
    def widths(self) -> Floats:
        """The values in each piece, or its length if they are continuous."""
        lengths = self.highs - self.lows
        if lengths.dtype.kind == "i":
            lengths = lengths.view(np.uint64)
        return np.rint(lengths / self.step) + 1 if self.step else lengths.astype(np.float64)

    def restricted(self, region: Region) -> tuple[Floats, Self]:
        """The share of each cell that lies in `region`, and cells that decode only into it."""
        if not self.filled:
            return self._shares(self, region), self
        found = [self._overlap(low, high) for low, high in union([region]).intervals if low <= high]
        # A cell that misses the region keeps one value, of no mass, so that numbering holds.
        met = np.concatenate([np.empty(0, np.intp), *(pieces for pieces, *_ in found)])
        missed = self.starts[np.setdiff1d(np.arange(self.filled), self.cell[met])]
        found.append((missed, self.lows[missed], self.lows[missed], np.zeros(missed.size)))
        pieces, lows, highs, share = (np.concatenate(column) for column in zip(*found, strict=True))
        order = np.argsort(pieces, kind="stable")
        part = replace(
            self,
            lows=lows[order],
            highs=highs[order],
            cell=self.cell[pieces][order],
            mass=(self.mass[pieces] * share)[order],
        )
        return self._shares(part, region), part

    def _overlap(self, low: float, high: float) -> tuple[Numbers, Numbers, Numbers, Floats]:
        """The pieces that meet an interval, their ends inside it, and the share left of each."""
        pieces = np.flatnonzero((self.highs >= low) & (self.lows <= high))
        lows, highs, widths = self.lows[pieces], self.highs[pieces], self.widths[pieces]
        if not self.step:
            lows, highs = np.maximum(lows, low), np.minimum(highs, high)
            share = np.divide(highs - lows, widths, out=np.ones(pieces.size), where=widths > 0)
            return pieces, lows, highs, share
        first = np.rint((np.maximum(lows, low) - lows) / self.step)
        first += add_steps(lows, first, self.step) < low
        last = np.where(highs <= high, widths - 1, np.rint((high - lows) / self.step))
        last -= add_steps(lows, last, self.step) > high
        kept = first <= last
        ends = [add_steps(lows[kept], steps[kept], self.step) for steps in (first, last)]
        pieces, share = pieces[kept], ((last - first + 1) / widths)[kept]
        if self.heaps:
            left, whole = self.heaps.weigh(*ends), self.heaps.weigh(lows[kept], highs[kept])
            np.divide(left.sum(1), whole.sum(1), out=share, where=self._is_heaped[pieces])
        return pieces, ends[0], ends[1], share


Cells = Annotated[
    LevelCells | NumberCells, Field(discriminator="kind"), PlainSerializer(dump_fields)
]
