"""What each cell says about its column's type.

A column is asked questions, each with a fixed list of possible answers. A cell gives at most one
answer to a question, and that answer depends on the cell alone. So one row added or removed moves
the counts of any one question by at most 1, which is what the private vote relies on.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.text import dates, durations
from synthgate.data.text.cells import (
    DECIMAL,
    DURATION,
    LITERAL,
    MARKERS,
    TRUTH_PAIRS,
    is_null_word,
    often_repeat,
)
from synthgate.data.text.numerals import AFFIXES, NOTATIONS, Numerals, to_floats
from synthgate.data.types import (
    MOMENTS,
    NUMBERS,
    TICKS_PER_SECOND,
    ColumnType,
    null_outside_calendar,
)

AnswerCounts = Counter[tuple[str, str, Any]]
"""Cells by column, question and answer."""
Counts = NDArray[np.integer]
OpenTypes = Mapping[str, ColumnType | None]

ROWS = ("", "rows", None)
"""The key in `AnswerCounts` of the number of rows."""
MANY_PLACES = 10
"""Stands for this many decimal places or more: the values are continuous."""
_RESOLUTIONS = (86_400, 3_600, 1_800, 900, 300, 60, 1, 1e-3, 1e-6, 1e-9)
_PLACES = tuple(product(range(MANY_PLACES + 1), repeat=2))
TRUTH_WORDS = {
    spell(word): spell(pair)
    for spell, pair in product((str.title, str.upper, str.lower), TRUTH_PAIRS)
    for word in pair.split("/")
}
"""The spelling that each word belongs to, such as `Yes/No` for `No`."""

# "either" is 1.234, whose point may group thousands; "long" is an integer too long for Int64.
# An "integer" is short, or one of the numbers that people put for no date; others are "large".
INTEGER_FAMILIES = ("integer", "large", *dates.CODINGS, dates.EITHER_CODING)
NUMBER_FAMILIES = (*INTEGER_FAMILIES, "point", "either", "styled", "signed", "long", "decimal")
ANSWERS: Mapping[str, Sequence[Any]] = {
    "family": ("text", "code", *NUMBER_FAMILIES, "boolean", *MOMENTS, "duration"),
    # Whether a Python object is a string.
    "quoted": (True, False),
    "truth": tuple(TRUTH_WORDS),
    "notation": tuple(NOTATIONS)[1:],
    "affix": AFFIXES,
    # (needed, written): 1.50 needs one place. Asked for each decimal mark that 1.234 may have.
    "places.": _PLACES,
    "places,": _PLACES,
    "layout": dates.LAYOUTS,
    "order": ("day", "month", "either"),
    "decade": range(10),
    "zeros": ("padded", "bare"),
    "clock": tuple(product(("", *dates.JOINS), dates.CLOCKS, dates.ZONES)),
    # How a duration is written after its hours; empty for a number of seconds.
    "span": ("", *map("".join, product(("", durations.DAYS), durations.CLOCKS))),
    "hours": ("%H", "%-H"),
    # Whether nanoseconds can count as far as a timestamp.
    "reach": ("near", "far"),
    "resolution": _RESOLUTIONS,
}

_PLAIN = r"^-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?$"
_EITHER = r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$"
# A leading zero marks a code, and a plus before many digits a telephone number.
_CODE = r"^[-+]?0[0-9]|^\+[0-9 ]{7,}$"
_LETTERED_CODE = r"^[A-Za-z]{1,3}[0-9]"
_SHORT = 10_000
# Round numbers that bound memory, not tuned.
_FEW_CELLS, _MOST_WAITING = 10_000, 1_000_000
_NO_DATES = [10_101, *(digit * (10**width // 9) for digit in (8, 9) for width in range(5, 15))]


def count_answers(frame: pl.DataFrame, types: OpenTypes) -> AnswerCounts:
    """The answers of the cells of the columns in `types` to every question that fits them."""
    return CellTally.of(frame, types).answers()


@dataclass(frozen=True)
class CellTally:
    """`count_answers` over partitions, in which a cell that many of them hold is asked once."""

    types: OpenTypes
    asked: AnswerCounts
    waiting: Mapping[str, pl.DataFrame]
    """For a column, cells that have not been asked yet, and the count of each."""

    @classmethod
    def of(cls, frame: pl.DataFrame, types: OpenTypes) -> "CellTally":
        total: AnswerCounts = Counter({ROWS: frame.height})
        waiting = {}
        for name, known in types.items():
            values = frame[name].alias("cell")
            answers = _ColumnAnswers(name, total)
            if known and known.kind in NUMBERS and values.dtype.is_numeric():
                answers.add_stored_numbers(values.drop_nulls())
            elif values.dtype.is_temporal():
                answers.add_resolutions(null_outside_calendar(values), None)
            else:
                cells = ColumnType("text").parse(values).drop_nulls()
                if len(cells) > _FEW_CELLS and not often_repeat(cells):
                    answers.add_text(cells, np.ones(len(cells), np.int64), known)
                else:
                    waiting[name] = cells.value_counts().cast({"count": pl.Int64})
        return cls(types, total, waiting)

    def __add__(self, other: "CellTally") -> "CellTally":
        waiting = {**self.waiting, **other.waiting}
        for name in self.waiting.keys() & other.waiting.keys():
            waiting[name] = self.waiting[name].vstack(other.waiting[name])
        both = CellTally(self.types, self.asked + other.asked, waiting)
        is_full = sum(map(len, waiting.values())) > _MOST_WAITING
        return CellTally(self.types, both.answers(), {}) if is_full else both

    def answers(self) -> AnswerCounts:
        total = self.asked.copy()
        for name, counts in self.waiting.items():
            cells, rows = counts.group_by("cell").sum() if counts.n_chunks() > 1 else counts
            _ColumnAnswers(name, total).add_text(cells, rows.to_numpy(), self.types[name])
        return +total


class _ColumnAnswers:
    """Counts the answers of one column's distinct cells. `rows` says how often each occurs."""

    def __init__(self, name: str, total: AnswerCounts) -> None:
        self._name, self._total = name, total

    def add(self, question: str, answer: Hashable, rows: Counts) -> None:
        self._total[self._name, question, answer] += int(rows.sum())

    def add_each(self, question: str, answers: pl.Series, rows: Counts) -> None:
        for answer in answers.drop_nulls().unique():
            self.add(question, answer, rows[_mask(answers == answer)])

    def add_text(self, cells: pl.Series, rows: Counts, known: ColumnType | None) -> None:
        """Offer the cells to one family after another; each passes on those it does not take."""
        if not len(cells):
            return
        cells = cells.str.strip_chars()
        quoted = _mask(cells.str.starts_with(LITERAL))
        self.add("quoted", True, rows[quoted])
        self.add("quoted", False, rows[~quoted])
        cells = cells.str.strip_prefix(LITERAL).str.strip_chars() if quoted.any() else cells
        families = [self._plain_numbers, self._nulls, self._booleans, self._padded_dates]
        families += [self._dates, self._durations, self._decimals, self._numerals, self._codes]
        if known is not None and known.kind != "text":
            cells = cells.str.strip_chars_start(MARKERS)
            if known.kind in MOMENTS:
                families = [self._dates]
            elif known.kind == "duration":
                families = [self._durations, self._seconds]
            elif known.kind in NUMBERS:
                families = [self._plain_numbers, self._numerals]
        for take in families:
            left = ~take(cells, rows)
            if not left.any():
                return
            cells, rows = _kept(cells, rows, left)
        self.add("family", "text", rows)

    def add_stored_numbers(self, values: pl.Series) -> None:
        numbers = values.to_numpy() if values.dtype.is_float() else to_floats(values).to_numpy()
        numbers = numbers[~np.isnan(numbers)]
        is_whole = numbers == np.round(numbers)
        self._add_integers(numbers[is_whole], np.ones(is_whole.sum(), np.int64))
        self.add("family", "point", ~is_whole)
        if not values.dtype.is_integer():
            self.add_places("places.", numbers, None, None)

    def _add_integers(self, numbers: NDArray[Any], rows: Counts) -> None:
        is_short = np.abs(numbers) < _SHORT
        self.add("family", "integer", rows[is_short])
        if is_short.all():
            return
        whole = np.clip(numbers[~is_short].astype(np.float64), -1, 1e15).astype(np.int64)
        rows, left = rows[~is_short], np.ones(len(whole), bool)
        # Such as 20200100, whose day is not known.
        in_part = dates.codings_of(whole // 10**4 * 100 + 1)[dates.MONTH] & (whole % 100 == 0)
        in_part &= whole // 100 % 100 <= 12
        families = {"integer": np.isin(whole, _NO_DATES) | in_part, **dates.codings_of(whole)}
        for family, fits in families.items():
            self.add("family", family, rows[fits & left])
            left &= ~fits
        self.add("family", "large", rows[left])

    def _codes(self, cells: pl.Series, rows: Counts) -> NDArray[np.bool_]:
        taken = _mask(cells.str.contains(f"{_CODE}|{_LETTERED_CODE}"))
        self.add("family", "code", rows[taken])
        return taken

    def _padded_dates(self, cells: pl.Series, rows: Counts) -> NDArray[np.bool_]:
        """Such as 01312030."""
        taken = _mask(cells.str.contains("^0[1-9][0-9]{6}$"))
        if not taken.any():
            return taken
        whole = cells.filter(taken).cast(pl.Int64).to_numpy()
        fits = np.any([*dates.codings_of(whole).values()], axis=0)
        taken[taken] = fits
        self._add_integers(whole[fits], rows[taken])
        return taken

    def _nulls(self, cells: pl.Series, _rows: Counts) -> NDArray[np.bool_]:
        return _mask(is_null_word(cells))

    def _booleans(self, cells: pl.Series, rows: Counts) -> NDArray[np.bool_]:
        taken = _mask(cells.is_in(list(TRUTH_WORDS)))
        self.add("family", "boolean", rows[taken])
        self.add_each("truth", cells.filter(taken), rows[taken])
        return taken

    def _plain_numbers(self, cells: pl.Series, rows: Counts) -> NDArray[np.bool_]:
        taken = _mask(cells.str.contains(_PLAIN))
        if not taken.any():
            return taken
        cells, rows = _kept(cells, rows, taken)
        written = _digits_after_point(cells)
        if (either := written == 3).any():
            either[either] = _mask(cells.filter(either).str.contains(_EITHER))
        numbers = to_floats(cells).to_numpy()
        # pandas writes the dates of a column with nulls as 20300131.0.
        dated = (written == 1) & (numbers >= 1e5) & (numbers < 1e15) & (numbers == numbers.round())
        if dated.any():
            codings = dates.codings_of(numbers[dated].astype(np.int64))
            dated[dated] = np.any([*codings.values()], axis=0)
        point = (written > 0) & ~either & ~dated
        fits = written == 0
        fits[fits] = _mask(cells.filter(fits).cast(pl.Int64, strict=False).is_not_null())
        self._add_integers(numbers[fits | dated], rows[fits | dated])
        self.add("family", "long", rows[(written == 0) & ~fits])
        for family, notation, chosen in (("point", "|.", point), ("either", "?|.", either)):
            self.add("family", family, rows[chosen])
            self.add("notation", notation, rows[chosen])
        self.add("affix", "|", rows)
        codes = _places_codes(numbers, written)
        self._add_codes("places.", codes, rows)
        self._add_codes("places,", np.where(either, 0, codes), rows)
        return taken

    def _decimals(self, cells: pl.Series, rows: Counts) -> NDArray[np.bool_]:
        taken = _mask(cells.str.starts_with(DECIMAL))
        if taken.any():
            plain, rows = cells.filter(taken).str.strip_prefix(DECIMAL), rows[taken]
            self.add("family", "decimal", rows)
            self.add_places("places.", to_floats(plain).to_numpy(), _written_places(plain), rows)
        return taken

    def _numerals(self, cells: pl.Series, rows: Counts) -> NDArray[np.bool_]:
        infinite = _mask(cells.str.contains("(?i)^[-+]?inf(inity)?$"))
        self.add("family", "point", rows[infinite])
        taken = _mask(~cells.str.contains(f"{_CODE}|^[^\\d]*$|[A-DF-Za-df-z]"))
        if not taken.any():
            return infinite
        taken[taken] = _mask(Numerals.of(cells.filter(taken)).notation.is_not_null())
        if taken.any():
            numerals, rows = Numerals.of(cells.filter(taken)), rows[taken]
            is_bare = (numerals.affix == "|") & numerals.notation.is_in(["|", "|.", "?|."])
            scientific = _mask(is_bare & (numerals.exponent != ""))
            self.add("family", "point", rows[scientific])
            signed = _mask(cells.filter(taken).str.starts_with("+"))
            self.add("family", "styled", rows[~scientific & ~signed])
            self.add("family", "signed", rows[~scientific & signed])
            self.add_each("notation", numerals.notation.replace("|", None), rows)
            self.add_each("affix", numerals.affix, rows)
            for mark in ".,":
                plain = numerals.plain(mark)
                numbers = to_floats(plain).to_numpy()
                self.add_places(f"places{mark}", numbers, _written_places(plain), rows)
        return taken | infinite

    def _dates(self, cells: pl.Series, rows: Counts) -> NDArray[np.bool_]:
        taken = np.zeros(len(cells), dtype=bool)
        for spelling, places in dates.by_spelling(cells):
            taken[places] = self._dates_alike(spelling, cells[places], rows[places])
        return taken

    def _durations(self, cells: pl.Series, rows: Counts) -> NDArray[np.bool_]:
        return self._add_durations(cells.str.strip_prefix(DURATION), rows, "duration")

    def _add_durations(self, cells: pl.Series, rows: Counts, family: str) -> NDArray[np.bool_]:
        """A time of day answers these questions too, since it may prove to be a short duration."""
        taken = _mask(cells.str.contains(":", literal=True))
        if not taken.any():
            return taken
        parts = durations.duration_parts(cells.filter(taken))
        is_duration = _mask(parts["hours"].is_not_null())
        taken[taken] = is_duration
        parts, rows = parts.filter(is_duration), rows[taken]
        self.add_each("span", durations.clocks_of(parts), rows)
        self.add("hours", "%H", rows[_mask(parts["hours"].str.contains("^0."))])
        self.add("hours", "%-H", rows[_mask(parts["hours"].str.len_bytes() == 1)])
        if family == "duration":
            self.add("family", family, rows)
            self._add_seconds(durations.seconds_of(parts), rows)
        return taken

    def _seconds(self, cells: pl.Series, rows: Counts) -> NDArray[np.bool_]:
        seconds = to_floats(cells)
        taken = _mask(seconds.is_finite())
        self.add("span", "", rows[taken])
        self._add_seconds(seconds.filter(taken), rows[taken])
        return taken

    def _add_seconds(self, seconds: pl.Series, rows: Counts) -> None:
        self.add_resolutions(ColumnType("duration").from_numbers(seconds.to_numpy()), rows)

    def _dates_alike(
        self, spelling: dates.DateParts, cells: pl.Series, rows: Counts
    ) -> NDArray[np.bool_]:
        layout, clock = spelling.layout, spelling.clock
        dtype = pl.Datetime("us") if layout else pl.Time()
        values = dates.read_as(cells, spelling.pattern(day_first=True), dtype)
        if dates.has_open_order(layout):
            mirrored = dates.read_as(cells, spelling.pattern(day_first=False), dtype)
            day, month = _mask(values.is_not_null()), _mask(mirrored.is_not_null())
            self.add("order", "day", rows[day & ~month])
            self.add("order", "month", rows[month & ~day])
            self.add("order", "either", rows[day & month])
            values = values.zip_with(values.is_not_null(), mirrored)
        valid = _mask(values.is_not_null())
        cells, values, rows = cells.filter(valid), values.filter(valid), rows[valid]
        self.add("family", "time" if not layout else "datetime" if clock else "date", rows)
        if layout:
            self.add("layout", layout, rows)
            bare = _mask(cells.str.contains(r"^[^:]*\b[0-9](?:[-/., ]|$)"))
            self.add("zeros", "bare", rows[bare])
            padded = _mask(cells.str.contains(r"^[^:]*\b0[0-9](?:[-/., A-Za-z])"))
            self.add("zeros", "padded", rows[padded & ~bare])
            if "%y" in layout:
                self.add_each("decade", dates.decades_ahead(values.dt.year()), rows)
            near = _mask(values.dt.year().is_between(*dates.NANOSECOND_YEARS))
            self.add("reach", "near", rows[near])
            self.add("reach", "far", rows[~near])
        else:
            self._add_durations(cells, rows, "time")
        if clock:
            self.add("clock", (spelling.join, clock, spelling.zone), rows)
        self.add_resolutions(values, rows)
        return valid

    def add_places(
        self, question: str, numbers: NDArray[Any], written: Counts | None, rows: Counts | None
    ) -> None:
        self._add_codes(question, _places_codes(numbers, written), rows)

    def add_resolutions(self, values: pl.Series, rows: Counts | None) -> None:
        per_second = TICKS_PER_SECOND[getattr(values.dtype, "time_unit", "ns")]
        ticks = values.to_physical().drop_nulls().to_numpy()
        strides = [max(1, round(seconds * per_second)) for seconds in _RESOLUTIONS]
        # Each stride divides the one before, so the misses count up to the first that fits.
        self._add_codes("resolution", np.sum([ticks % stride != 0 for stride in strides], 0), rows)

    def _add_codes(self, question: str, codes: Counts, rows: Counts | None) -> None:
        """A code is the place of an answer in ANSWERS, or −1 for none."""
        counts = np.bincount(codes + 1, rows)[1:]
        for code in np.flatnonzero(counts).tolist():
            self.add(question, ANSWERS[question][code], counts[code])


def _mask(chosen: pl.Series) -> NDArray[np.bool_]:
    return (chosen.fill_null(False) if chosen.has_nulls() else chosen).to_numpy(writable=True)


def _kept(cells: pl.Series, rows: Counts, chosen: NDArray[np.bool_]) -> tuple[pl.Series, Counts]:
    return (cells, rows) if chosen.all() else (cells.filter(chosen), rows[chosen])


def _places_codes(numbers: NDArray[Any], written: Counts | None) -> Counts:
    """Places needed, allowing for the last-digit error of arithmetic such as 0.1 + 0.2.

    Zeros abstain: a spike of them would outvote the few cells that have a precision.
    """
    votes = np.isfinite(numbers) & (numbers != 0)
    needed, left = np.full(len(numbers), MANY_PLACES), np.flatnonzero(votes)
    wide = numbers[left].astype(np.float64)
    slack = np.abs(wide) * np.finfo(numbers.dtype).eps
    for places in range(MANY_PLACES):
        if (fits := np.abs(np.round(wide, places) - wide) <= slack).any():
            needed[left[fits]] = places
            left, wide, slack = left[~fits], wide[~fits], slack[~fits]
    shown = needed if written is None else np.minimum(written, MANY_PLACES)
    return np.where(votes, needed * (MANY_PLACES + 1) + shown, -1)


def _digits_after_point(plain: pl.Series) -> Counts:
    places = plain.str.len_bytes() - plain.str.find(".", literal=True) - 1
    return places.fill_null(0).to_numpy().astype(np.int64)


def _written_places(plain: pl.Series) -> Counts:
    """An exponent says nothing of them."""
    return _digits_after_point(plain) * ~_mask(plain.str.contains("[eE]"))
