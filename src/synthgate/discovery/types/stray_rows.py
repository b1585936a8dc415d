"""Refusing rows that are not records: totals, notes, and more headers than one.

Every person has a part in a total, so no privacy unit bounds what it tells. The check reads the
rows exactly: it may refuse a run, and never changes what is read.
"""

import operator
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import NoReturn

import polars as pl

from synthgate.data.source import Source
from synthgate.data.text.cell_forms import PERSONAL, forms_of
from synthgate.data.text.cells import is_null_word, tidy_cells
from synthgate.data.types import ColumnType, Types
from synthgate.discovery.types.totals import (
    TOTAL_LABEL,
    PartitionSums,
    RowBlock,
    find_total,
    partition_sums,
)
from synthgate.errors import InputError
from synthgate.io.registry import origin_format
from synthgate.spec.sections import InputSpec

Row = Sequence[str]
"""Cells as text, empty where they are null."""

# Round numbers, not tuned.
_END_ROWS = 1_000
_MAX_HEADERS = 3
_MAX_TITLES = 10
_MAX_NOTES = 30
_RARE = 0.1
_NOT_CELLS = ("List", "Array", "Struct", "Binary", "Object")
_DIGIT = re.compile(r"\d")
_LETTER = re.compile(r"[^\W\d]")
_WORDS = re.compile(r"[^\W\d]{2}|```|\x1a")  # DOS programs end a file with Ctrl-Z
_NOTE_MARK = re.compile(r"[*#©†]|[^\W\d][\w ()]{0,24}(?::(?:\s|$)|：)")
_SUBTOTAL = r"(?i)^\s*(?:sub-?|grand )totals?:?\s*$"


@dataclass(frozen=True)
class _Summary:
    head: pl.DataFrame
    tail: pl.DataFrame
    parts: list[PartitionSums]
    labelled: tuple[int, pl.DataFrame] | None
    """The first row that repeats the header or calls itself a subtotal, and its index."""

    @property
    def height(self) -> int:
        return sum(part.height for part in self.parts)

    def __add__(self, later: "_Summary") -> "_Summary":
        moved = later.labelled and (self.height + later.labelled[0], later.labelled[1])
        return _Summary(
            _copy_of(pl.concat([self.head, later.head]).head(_END_ROWS)),
            _copy_of(pl.concat([self.tail, later.tail]).tail(_END_ROWS)),
            self.parts + later.parts,
            self.labelled or moved,
        )


def refuse_stray_rows(source: Source, types: Types, settings: InputSpec) -> None:
    """One pass over the cells of `source`, which have been found to be of `types`."""
    types = {n: t for n, t in types.items() if n in source.types and t.storage not in _NOT_CELLS}
    if settings.rows_are_data or not types:
        return
    summarise = partial(_summary, types=types, partitions=len(source.partitions))
    summary = source.select(types).summarise(summarise)
    has_layout = origin_format(source.origin).has_layout

    def refuse(row: int, cells: pl.DataFrame, what: str, setting: str | None = None) -> NoReturn:
        remedy = (has_layout and setting) or "Delete it and any like it"
        raise InputError(
            f"Row {row + 1:,} of the {summary.height:,} below the header, "
            f"{_excerpt(_rows(cells)[0])}, seems to be no record but {what}. {remedy}; or, if all "
            "rows are records, set rows_are_data = true under [input]."
        )

    # A value's label is a word, but of no header or note.
    is_worded = not any(each.is_number for each in source.origin.variables.values())
    if is_worded and (headers := _extra_headers(summary.head)):
        remedy = _choice_of_header(source, _rows(summary.head[:headers]), settings)
        refuse(0, summary.head[0], "a header, or units or questions below one", remedy)
    if source.places and (row := _later_header(summary.head)):
        remedy = _choice_of_header(source, _rows(summary.head[: row + 1]), settings, row)
        refuse(row, summary.head[row], "the header", remedy)

    closing = _closing_rows(summary.tail, summary.height) if is_worded else 0
    what = "totals or notes"
    head, tail = RowBlock(summary.head, types), RowBlock(summary.tail, types)
    if total := find_total(source.select(types), summary.parts, head, tail):
        sums = f"the sums or means of other rows in {', '.join(map(repr, total.columns[:3]))}"
        if not total.is_closing:
            remedy = f"Under [input] in the spec set {_keeping_header(source, 1, settings)}"
            refuse(total.row, total.cells, sums, None if total.row else remedy)
        if summary.height - total.row >= closing:
            closing, what = summary.height - total.row, sums
    if closing and settings.skip_footer != 0:
        setting = f"skip_footer = {(settings.skip_footer or 0) + closing}"
        remedy = f"Set {setting} under [input] in the spec to leave such rows out"
        refuse(summary.height - closing, summary.tail[-closing], what, remedy)
    if summary.labelled and summary.labelled[0] < summary.height - closing:
        refuse(*summary.labelled, "a subtotal, or the header again")


def _keeping_header(source: Source, rows: int, settings: InputSpec) -> str:
    """The setting that leaves out the first `rows` rows, and the blank lines among them."""
    places = source.places
    count = places[rows] - places[0] if rows < len(places) else settings.skip_after_header + rows
    return f"skip_after_header = {count} if the column names are {_excerpt(source.names)}"


def _choice_of_header(
    source: Source, extra: Sequence[Row], settings: InputSpec, known: int = 0
) -> str:
    """Names are published, so each setting comes with the names it gives, the likeliest first."""
    keeping, places = _keeping_header(source, len(extra), settings), source.places
    if len(places) <= len(extra):
        return f"Under [input] in the spec set {keeping}"
    rows, steps = [source.names, *extra], [b - a for a, b in pairwise(places)]
    steps[0] -= settings.skip_after_header
    # A blank line sets a title apart.
    titles = [row for row in range(len(extra)) if steps[row] > 1 or _is_title(rows[row])]
    lower = max([known, *titles])
    moving = f"skip_rows = {places[lower + 1]}"
    if settings.skip_after_header:
        moving += " in place of skip_after_header"
    moving += f" if the column names are {_excerpt(extra[lower])}"
    first, second = (moving, keeping) if known or titles else (keeping, moving)
    return f"Column names are published: under [input] in the spec set {first}, or {second}"


def _is_title(row: Row) -> bool:
    """Whether it points to a person, or begins with a label such as `Report for:`."""
    return row[0].endswith(":") or bool(forms_of(pl.Series(row)).is_in(PERSONAL).any())


def _excerpt(row: Row) -> str:
    return repr(", ".join(filter(None, row))[:60])


def _summary(frame: pl.DataFrame, types: Types, partitions: int) -> _Summary:
    head, tail = _copy_of(frame.head(_END_ROWS)), _copy_of(frame.tail(_END_ROWS))
    return _Summary(head, tail, [partition_sums(frame, types, partitions)], _labelled_row(frame))


def _copy_of(rows: pl.DataFrame) -> pl.DataFrame:
    """A slice would keep its whole partition in memory."""
    return rows[list(range(rows.height))] if rows.height else rows


def _labelled_row(frame: pl.DataFrame) -> tuple[int, pl.DataFrame] | None:
    texts = [cells for cells in frame if cells.dtype == pl.String]
    if not texts or frame.width < 2:
        return None
    found = texts[0].str.contains(_SUBTOTAL)
    if len(texts) == frame.width:
        named = [cells == cells.name for cells in texts[:4]]
        # Files that are joined keep their byte-order marks, which hide a quote from the parser.
        marked = [f"\ufeff{quote}{texts[0].name}{quote}" for quote in ("", '"')]
        named[0] |= texts[0].is_in(marked)
        repeats = reduce(operator.and_, named)
        # Names that are common, or that other rows hold too, are levels.
        if max(each.sum() for each in named) == repeats.sum() <= _RARE * frame.height:
            found |= repeats
    return next(((row, frame[row]) for row in found.arg_true()), None)


def _texts(cells: pl.Series) -> list[str]:
    text = tidy_cells(ColumnType("text").parse(cells))
    return text.set(is_null_word(text), "").to_list()


def _rows(frame: pl.DataFrame) -> list[Row]:
    texts = _texts(pl.concat(ColumnType("text").parse(cells) for cells in frame))
    return [texts[row :: frame.height] for row in range(frame.height)]


def _shape(cell: str) -> str:
    """`Ann Lee` and `Bo Chan` have one shape, as do `P12` and `P345`."""
    shape = re.sub(r"[^\W\d]+", lambda word: "A" if word[0][0].isupper() else "a", cell[:200])
    return re.sub(r"[-+]?\d+(?:[.,]\d+)*", "9", shape)


def _is_unforeseen(value: str, others: Counter[str]) -> bool:
    """Whether it is new where new values are rare. Their share is Good and Turing's estimate."""
    singles = sum(count == 1 for count in others.values())
    return value not in others and singles + 1 <= _RARE * (others.total() + 1)


def _extra_headers(head: pl.DataFrame) -> int:
    """How many of the first rows hold only words, and ones unlike those below them."""
    for row in range(min(_MAX_HEADERS, head.height - 3)):
        below = head[min(_MAX_HEADERS, max(row + 1, head.height - 3)) :]
        if not _is_header(head[row], below):
            return row
    return max(0, min(_MAX_HEADERS, head.height - 3))


def _later_header(head: pl.DataFrame) -> int | None:
    """A full row of names below lines that could pass for records, such as `Date,2030-01-31,v2`."""
    below = head[_MAX_TITLES:]
    for row, cells in enumerate(_rows(head[1:_MAX_TITLES]), start=1):
        is_full = len(set(cells)) == len(cells) and all(map(_LETTER.search, cells))
        is_new = is_full and not any(c in set(_texts(o)) for c, o in zip(cells, below, strict=True))
        if is_new and _is_header(head[row], below):
            return row
    return None


def _is_header(row: pl.DataFrame, below: pl.DataFrame) -> bool:
    found: defaultdict[str, list[str]] = defaultdict(list)
    for own, others in zip(row, below, strict=True):
        (cell,) = _texts(own)
        if cell and own.dtype != pl.String:
            return False
        # NA is no gap in a header.
        if cell or not tidy_cells(ColumnType("text").parse(own)).count():
            found[_likeness(cell, Counter(_texts(others)))].append(cell)
        if found["value"] or 2 * len(found["usual"]) > row.width:
            return False
    # A record may say "unknown" several times, but beside usual cells.
    odd = len(set(found["odd"]) if found["usual"] else found["odd"])
    new, gaps = len(found["new"]), len(found["gap"])
    # An odd cell is stronger evidence than a new level or a gap.
    return (odd > 0 or new > 2) and 3 * odd + 2 * (new + gaps) >= 5


def _likeness(cell: str, cells: Counter[str]) -> str:
    """How a cell compares with the others of its column. Empty where that tells nothing."""
    if not cell:
        return "gap" if not cells[""] and _RARE * (cells.total() + 1) >= 1 else ""
    shapes: Counter[str] = Counter()
    for other, count in cells.items():
        shapes[_shape(other)] += count
    if _DIGIT.search(cell) and (shapes[_shape(cell)] or not _LETTER.search(cell)):
        return "value"
    if cell in cells:
        return "usual"
    words = sum(count for other, count in cells.items() if other and not _DIGIT.search(other))
    is_among_figures = len(cells) > 2 and words <= _RARE * (cells.total() - cells[""])
    if _is_unforeseen(_shape(cell), shapes) or (is_among_figures and not _DIGIT.search(cell)):
        return "odd"
    return "new" if _is_unforeseen(cell, cells) else ""


def _closing_rows(tail: pl.DataFrame, height: int) -> int:
    """How many of the last rows are notes, a count, or a row that is labelled as a total."""
    rows = _rows(tail.tail(max(2 * _MAX_NOTES, min(250, 20_000 // tail.width))))
    sparse = max(1, tail.width // 2)
    first = len(rows) - 1
    while first > max(1, len(rows) - _MAX_NOTES) and (
        _filled(rows[first]) <= sparse or _NOTE_MARK.match(rows[first][0])
    ):
        first -= 1
    for row in range(max(1, first), len(rows)):
        own, above, count = rows[row], rows[:row], height - len(rows) + row
        if any(own) and (
            _is_total(own, above) or _is_note(own, above) or _is_trailer(own, above, count)
        ):
            return len(rows) - row
    return 0


def _is_note(row: Row, above: Sequence[Row]) -> bool:
    """Two signs of three: a mark such as `Source:`, empty cells, and a shape of its own."""
    text = _first(row)
    place = row.index(text)
    if not _WORDS.search(text) or (_DIGIT.search(text) and " " not in text):
        return False
    shapes = Counter(_shape(other[place]) for other in above)
    is_sparse = _filled(row) <= max(1, len(row) // 2) and _filled(row) < min(map(_filled, above))
    is_marked = _NOTE_MARK.match(text) and not any(_NOTE_MARK.match(o[place]) for o in above)
    if is_marked and is_sparse:
        return True
    is_lone = _filled(row) == 1 < len(row) and (is_sparse or len(text.split()) > 2)
    return bool(is_marked or is_lone) and _is_unforeseen(_shape(text), shapes)


def _is_trailer(row: Row, above: Sequence[Row], count: int) -> bool:
    """A label of its own shape, then the `count` of rows, with or without header and trailer."""
    label, *rest = row
    shapes = Counter(_shape(other[0]) for other in above)
    if not _LETTER.search(label) or not _is_unforeseen(_shape(label), shapes):
        return False
    counts = {str(count + extra) for extra in range(3)}
    numbering = {str(count + extra) for extra in range(-1, 2)}
    return any(
        cell.lstrip("0") in counts and before.lstrip("0") not in numbering
        for cell, before in zip(rest, above[-1][1:], strict=True)
    )


def _is_total(row: Row, above: Sequence[Row]) -> bool:
    """`Total Fitness` may be a customer, so a longer label counts only in a row with gaps."""
    label = _first(row)
    match = TOTAL_LABEL.match(label)
    if not match or len(row) < 2 or any(label in other for other in above):
        return False
    return match[0] == label or all(_filled(row) < _filled(other) for other in above[-5:])


def _first(row: Row) -> str:
    return next(filter(None, row))


def _filled(row: Row) -> int:
    return sum(map(bool, row))
