"""Ways to sort rows into cells, so that a row which makes no sense lands where real rows do not.

They are all derived from the synthetic table, so they show nothing of the real one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.binning import Binning, Bins, Codes, binning_of
from synthgate.data.target import ViewKind
from synthgate.data.types import SECONDS_PER_DAY, Floats, is_ordered, to_numbers
from synthgate.metrics.formulas import likely_formulas
from synthgate.metrics.value_codes import BUCKETS, FIRST_VALUE, POOLED_CODE, ValueCodes

_ROWS_PER_CELL = 30
"""Chance leaves at most about half a row of excess in a cell, so at most 0.017 in a view."""
_FEW_VALUES = 20
# Round sizes, which bound the time that a wide table takes.
_MOST_CELLS, _MOST_PAIRS, _MOST_ORDERS, _MOST_LOOKUPS, _SCREENED_ROWS = 1_024, 500, 250, 60, 2_000

_PARTS = {"weekday": 8, "month": 13, "hour": 24, "day": 32, "minute": 60, "second": 60}
_PAIRED_PARTS = ("weekday", "month", "hour")
_GRIDS = np.r_[0, 1 + np.unique(np.gcd(np.arange(21_000), 21_000), return_inverse=True)[1]]
"""A cell for null, and then each remainder's roundest step: the usual ones divide 21,000."""


@dataclass(frozen=True)
class Cells:
    """One view."""

    kind: ViewKind
    columns: tuple[str, ...]
    size: int
    codes: Callable[[pl.DataFrame], NDArray[np.integer] | NDArray[np.bool_]]
    """Of a frame that `Views.encode` made."""
    excused: int | None = None
    """A cell whose rows never count as impossible."""
    parts: tuple[str, ...] = ()


class Views:
    def __init__(self, synthetic: pl.DataFrame, rows: float) -> None:
        """`rows` is the size of the smaller table, which sets the resolution."""
        self._cells = int(np.clip(rows / _ROWS_PER_CELL, 9, _MOST_CELLS))
        self._rows, side = rows, math.isqrt(self._cells)
        self._values = {name: ValueCodes(synthetic[name]) for name in synthetic.columns}
        self._axes = {
            (name, part): _axis(_part(values, part), side)
            for name, values in synthetic.to_dict().items()
            for part in ("", *_parts_of(values))
            if part in ("", *_PAIRED_PARTS)
        }
        self._frame = self.encode(synthetic)
        self._few = self._frame.gather_every(1 + synthetic.height // _SCREENED_ROWS)
        self._ordered = [name for name in self._values if is_ordered(synthetic[name])]

    @property
    def encode(self) -> Callable[[pl.DataFrame], pl.DataFrame]:
        return partial(_encoded, self._values, self._axes)

    def has_levels(self, name: str) -> bool:
        return name not in self._ordered or self._values[name].distinct <= _FEW_VALUES

    def __iter__(self) -> Iterator[Cells]:
        """The plainest first, since the first of equals is the one that is named."""
        yield from self._of_columns()
        yield from self._orders()
        yield from self._formulas()
        yield from islice(self._lookups(), _MOST_LOOKUPS)
        yield from self._pairs()
        if len(names := [name for name in self._values if self._frame[name].has_nulls()]) > 2:
            size = min(2 ** len(names), self._cells - 1 | 1)
            yield Cells("nulls", tuple(names), size, partial(_null_pattern, names, size))

    def _of_columns(self) -> Iterator[Cells]:
        for name, values in self._values.items():
            kept = np.count_nonzero(values.shares * self._rows >= _ROWS_PER_CELL / 2)
            cells = values.coarser(min(int(kept), self._cells), min(self._cells // 2, BUCKETS))
            codes = partial(_looked_up, cells, name)
            yield Cells("value", (name,), int(cells.max()) + 1, codes, POOLED_CODE)
            column = self._frame[name]
            if column.dtype.is_numeric() and not self.has_levels(name):
                yield from self._of_digits(name)
            for part in _parts_of(column):
                size = _PARTS[part] if _PARTS[part] <= self._cells else 10
                codes = partial(_calendar, name, part, size)
                yield Cells("calendar", (name,), size + 1, codes, 0, (part,))

    def _of_digits(self, name: str) -> Iterator[Cells]:
        base = 100 if self._cells >= 100 else 10
        if not self._frame[name].dtype.is_integer():
            yield Cells("decimals", (name,), base + 2, partial(_decimals, name, base), 0)
        if self._cells >= (size := int(_GRIDS.max()) + 1):
            yield Cells("grid", (name,), size, partial(_last_digits, name, _GRIDS), 0)
        yield Cells(
            "digits", (name,), base + 1, partial(_last_digits, name, np.arange(base + 1)), 0
        )

    def _orders(self) -> Iterator[Cells]:
        """The sign of each difference, and its size on the usual side of zero."""
        for a, b in self._likely_pairs([(name, "") for name in self._ordered], _MOST_ORDERS):
            first, second = names = a[0], b[0]
            kinds = {_is_moment(self._few[name]) for name in names}
            gaps = _gap(first, second, self._few)
            if len(kinds) > 1 or not (gaps := gaps[np.isfinite(gaps)]).size:
                continue
            if (gaps > 0).mean() < (gaps < 0).mean():
                first, second, gaps = second, first, -gaps
            for pair in ((second, first), (first, second))[: 1 + bool((gaps < 0).any())]:
                kind: ViewKind = "before" if True in kinds else "below"
                yield Cells(kind, pair, 2, partial(_is_below, *pair), 0)
            narrow, wide = sorted(_spread(_on_one_line(self._few[name])) for name in names)
            # Beside a far wider column, a difference is only that column again.
            if wide < 10 * narrow:
                bins = binning_of(pl.Series(gaps[gaps >= 0]), min(self._cells // 4, 10))
                assert isinstance(bins, Bins)
                codes = partial(_gap_size, first, second, bins)
                yield Cells("gap", (first, second), bins.size, codes, 0)

    def _formulas(self) -> Iterator[Cells]:
        names = [name for name in self._ordered if self._values[name].distinct > 1]
        if len(names) < 3:
            return
        numbers = np.array([to_numbers(self._few[name]) for name in names])
        operations: dict[ViewKind, np.ufunc] = {"sum": np.add, "product": np.multiply}
        for kind, operation in operations.items():
            for places in likely_formulas(numbers, operation):
                columns = tuple(names[place] for place in places)
                codes = partial(_misfit, columns, operation, _spread(numbers[places[0]]) / 100)
                yield Cells(kind, columns, 3, codes, 0)

    def _lookups(self) -> Iterator[Cells]:
        """Rows without their key's usual value, for keys with more levels than a pair has cells."""
        sizes = {
            name: values.distinct
            for name, values in self._values.items()
            if 1 < values.distinct <= min(self._frame.height / 4, len(values.shares))
        }
        keys = [name for name, size in sizes.items() if size >= min(math.isqrt(self._cells), 10)]
        place = {name: number for number, name in enumerate(self._values)}
        pairs = [(key, name) for key in keys for name in sizes if sizes[name] <= sizes[key]]
        pairs.sort(
            key=lambda pair: (pair[0] in self._ordered, abs(place[pair[0]] - place[pair[1]]))
        )
        for key, name in [pair for pair in pairs if pair[0] != pair[1]][: 2 * _MOST_LOOKUPS]:
            own, other = (self._frame[_value_column(each)].to_numpy() for each in (key, name))
            joint = (own.astype(np.uint32) << 16 | other)[np.minimum(own, other) >= FIRST_VALUE]
            joint, counts = np.unique(joint, return_counts=True)
            usual = np.lexsort((counts, joint >> 16))
            usual = usual[np.diff(joint[usual] >> 16, append=-1) != 0]
            if 2 * counts[usual].sum() > counts.sum():
                table = np.zeros(self._values[key].first_bucket + BUCKETS, np.uint16)
                table[joint[usual] >> 16] = joint[usual] & 0xFFFF
                yield Cells("lookup", (key, name), 2, partial(_is_unusual, key, name, table), 0)

    def _pairs(self) -> Iterator[Cells]:
        for a, b in self._likely_pairs(list(self._axes), _MOST_PAIRS):
            codes = partial(_pair_cell, _axis_column(*a), _axis_column(*b), self._axes[b].size)
            size = self._axes[a].size * self._axes[b].size
            yield Cells("pair", (a[0], b[0]), size, codes, parts=(a[1], b[1]))

    def _likely_pairs(
        self, axes: Sequence[tuple[str, str]], most: int
    ) -> list[tuple[tuple[str, str], tuple[str, str]]]:
        """Every pair, or in a wide table the closest together and the most correlated."""
        left, right = np.triu_indices(len(axes), 1)
        kept = np.arange(len(left))
        if len(kept) > most:
            codes = self._few.select(_axis_column(*axis) for axis in axes).to_numpy()
            strengths = abs(np.corrcoef(codes.T)[left, right])
            orders = [np.argsort(each, kind="stable") for each in (right - left, -strengths)]
            kept = np.sort(np.argsort(np.argsort(orders).min(axis=0), kind="stable")[:most])
        return [(axes[left[each]], axes[right[each]]) for each in kept]


def _axis(values: pl.Series, side: int) -> Binning:
    """Finer bins than deciles would take a slight blur for a contradiction."""
    bins = side if values.n_unique() <= 24 else min(side, 10)
    return binning_of(values, bins, side - 1)


def _value_column(name: str) -> str:
    return f"\0value {name}"


def _axis_column(name: str, part: str) -> str:
    return f"\0cell {part} {name}"


def _encoded(
    values: dict[str, ValueCodes], axes: dict[tuple[str, str], Binning], frame: pl.DataFrame
) -> pl.DataFrame:
    return frame.with_columns(
        *(pl.Series(_value_column(name), each.codes(frame[name])) for name, each in values.items()),
        *(
            pl.Series(_axis_column(name, part), cells.codes(_part(frame[name], part)), pl.UInt8)
            for (name, part), cells in axes.items()
        ),
    )


def _is_moment(values: pl.Series) -> bool:
    return values.dtype in (pl.Date, pl.Datetime, pl.Time)


def _parts_of(values: pl.Series) -> list[str]:
    days = ["weekday", "day", "month"] if values.dtype in (pl.Date, pl.Datetime) else []
    return days + (["hour", "minute", "second"] if values.dtype in (pl.Datetime, pl.Time) else [])


def _part(values: pl.Series, part: str) -> pl.Series:
    return getattr(values.dt, part)() if part else values


def _on_one_line(values: pl.Series) -> Floats:
    return to_numbers(values) * SECONDS_PER_DAY if values.dtype == pl.Date else to_numbers(values)


def _spread(numbers: Floats) -> float:
    finite = numbers[np.isfinite(numbers)]
    return float(finite.std()) if finite.size else 0.0


def _looked_up(cells: Codes, name: str, frame: pl.DataFrame) -> Codes:
    return cells.take(frame[_value_column(name)].to_numpy())


def _remainder(numbers: Floats, modulus: int) -> Codes:
    """0 for null, or else 1 more than the remainder of the nearest whole number."""
    whole = np.rint(abs(numbers))
    is_held = whole < 2**53
    return (np.where(is_held, whole, 0).astype(np.intp) % modulus + 1) * is_held


def _last_digits(name: str, cells: Codes, frame: pl.DataFrame) -> Codes:
    """`cells` has the cell of null, and then that of each remainder."""
    return cells.take(_remainder(to_numbers(frame[name]), len(cells) - 1))


def _decimals(name: str, base: int, frame: pl.DataFrame) -> Codes:
    """0 for null or a whole number, 1 for over two decimals, or else the last decimals' cell."""
    numbers = to_numbers(frame[name])
    hundredths = 100 * numbers
    cents = _remainder(hundredths, 100) - 1
    # A number that was once stored in 32 bits keeps that error, as 0.2 does in 0.200000003.
    precision = np.where(numbers == numbers.astype(np.float32), 2e-7, 1e-12)
    has_more = abs(hundredths - np.rint(hundredths)) > precision * abs(hundredths)
    return np.where(has_more, 1, (2 + cents % base) * (cents > 0))


def _calendar(name: str, part: str, size: int, frame: pl.DataFrame) -> Codes:
    return (_part(frame[name], part) % size + 1).fill_null(0).to_numpy()


def _gap(first: str, second: str, frame: pl.DataFrame) -> Floats:
    return _on_one_line(frame[first]) - _on_one_line(frame[second])


def _is_below(first: str, second: str, frame: pl.DataFrame) -> NDArray[np.bool_]:
    return _gap(first, second, frame) < 0


def _gap_size(first: str, second: str, bins: Bins, frame: pl.DataFrame) -> Codes:
    gaps = _gap(first, second, frame)
    return bins.codes(pl.Series(gaps)) * (gaps >= 0)


def _misfit(
    columns: Sequence[str], operation: np.ufunc, slight: float, frame: pl.DataFrame
) -> Codes:
    """0 if the formula holds to a hundredth or has a null, 1 if it is slightly off, or else 2."""
    result, *terms = (to_numbers(frame[name]) for name in columns)
    off = abs(reduce(operation, terms) - result) - 1e-6 * np.minimum(abs(result), 100 * slight)
    return (off > min(slight, 0.01)).astype(np.intp) + (off > slight)


def _is_unusual(
    key: str, name: str, usual: NDArray[np.uint16], frame: pl.DataFrame
) -> NDArray[np.bool_]:
    expected = usual.take(frame[_value_column(key)].to_numpy())
    values = frame[_value_column(name)].to_numpy()
    return np.asarray((values != expected) & (np.minimum(values, expected) >= FIRST_VALUE))


def _pair_cell(first: str, second: str, side: int, frame: pl.DataFrame) -> NDArray[np.uint16]:
    return frame[first].to_numpy() * np.uint16(side) + frame[second].to_numpy()


def _null_pattern(names: Sequence[str], size: int, frame: pl.DataFrame) -> Codes:
    """The flags as a binary number, modulo `size`."""
    codes = np.zeros(frame.height, np.intp)
    for name in names:
        codes = (2 * codes + frame[name].is_null().to_numpy()) % size
    return codes
