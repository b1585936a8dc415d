"""Column types by a vote of the cells, exact or noisy. With noise, no one row can change them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any

from synthgate.data.declared_types import text_type, with_declared
from synthgate.data.parsing import with_companions
from synthgate.data.source import Origin
from synthgate.data.text import dates, durations
from synthgate.data.text.numerals import EITHER
from synthgate.data.types import MOMENTS, NUMBERS, ColumnType, Spelling, Types
from synthgate.discovery.types.evidence import MANY_PLACES, TRUTH_WORDS, CellTally
from synthgate.discovery.types.families import TypeChoice, choose_type, may_hide_values
from synthgate.discovery.types.votes import CountVotes, Question, VoteCounter, Votes
from synthgate.discovery.types.words import (
    Search,
    find_common_cells,
    with_codes,
    with_labels_as_text,
)
from synthgate.errors import InputError
from synthgate.io.registry import implies_decimal_point
from synthgate.privacy.curator import Curator
from synthgate.spec import Spec

log = logging.getLogger(__name__)

_FAMILY_SHARE = 0.6
"""Of the vote's budget, for its first round. A round number, not tuned."""


def discover_types(curator: Curator, spec: Spec, rho: float) -> dict[str, ColumnType]:
    """Every column's type. The vote spends at most `rho`, and the search for codes its share."""
    known = known_types(curator.types, spec, curator.origin)
    tally = curator.tabulate(partial(CellTally.of, types=open_columns(known, spec)))
    answers = tally.map(CellTally.answers)
    votes, search = VoteCounter(curator, answers, rho), partial(find_common_cells, curator)
    return infer_types(known, votes, search, spec, curator.origin)


def open_columns(
    types: Mapping[str, ColumnType | None], spec: Spec
) -> dict[str, ColumnType | None]:
    """The columns whose type is not yet known in full."""
    return {
        name: known
        for name, known in types.items()
        if known is None
        or may_hide_values(known, spec.column(name))
        or _spelling_questions(known)
        or _precision_questions(known)
    }


def known_types(
    types: Mapping[str, ColumnType | None], spec: Spec, origin: Origin
) -> dict[str, ColumnType | None]:
    """Declared numbers need no vote on their decimal mark where the file or the spec implies it."""
    mark = spec.input.decimal or ("." if implies_decimal_point(origin) else None)
    return {
        name: known.with_spelling(mark=mark)
        if known and known.spelling.from_text and known.kind in NUMBERS and not known.spelling.mark
        else known
        for name, known in with_declared(types, spec).items()
    }


def infer_types(
    known: Mapping[str, ColumnType | None],
    count_votes: CountVotes,
    search: Search,
    spec: Spec,
    origin: Origin,
    like: Types | None = None,
) -> dict[str, ColumnType]:
    """Three rounds of questions, each chosen by the answers so far: kind, spelling, precision.

    Then the commonest cells tell the codes. `like` is a table that this one mirrors, whose spelling
    settles what the cells leave open.
    """
    kinds = [(n, "family") for n, t in known.items() if not t or may_hide_values(t, spec.column(n))]
    objects = [(n, "quoted") for n in known if not known[n] and origin.dtypes.get(n) == "object"]
    votes = count_votes([*kinds, *objects], _FAMILY_SHARE)
    context = _Context(votes, spec, origin, like or {})
    choices = {name: _choice(name, column, context) for name, column in known.items()}
    types = {name: choice.column for name, choice in choices.items()}

    spelling = [(name, ask) for name in types for ask in _spelling_questions(types[name])]
    later = sum(len(_precision_questions(t)) or t.kind == "date" for t in types.values())
    votes |= count_votes(spelling, len(spelling) / max(1, len(spelling) + later))
    for name, column in types.items():
        column = _with_spelling(name, column, context)
        year = spec.column(name).latest_year or context.spelling_like(name).latest_year
        is_dated = year and column.kind in MOMENTS
        types[name] = column.with_spelling(latest_year=year) if is_dated else column

    precision = [(name, ask) for name in types for ask in _precision_questions(types[name])]
    votes |= count_votes(precision, 1)
    for name, column in types.items():
        is_text = column.kind == "text"
        column = choices[name].otherwise if is_text else _with_precision(name, column, context)
        choices[name] = replace(choices[name], column=column)
    types = with_codes(with_labels_as_text(choices, search, context.of), search, context.of, spec)
    return with_companions({name: replace(t, is_settled=True) for name, t in types.items()})


def _choice(name: str, known: ColumnType | None, context: "_Context") -> TypeChoice:
    votes = context.of(name, "family")
    if known and not votes.counts:
        return TypeChoice(known, known)
    if not known and not votes.present and votes.floor:
        log.warning(
            f"Column {name!r} has too few filled cells to tell its type privately, so it is "
            f"taken as text; declare its type under [columns.{name}] if that is wrong."
        )
    if context.of(name, "quoted").present == [True]:
        known = text_type("text")
    return choose_type(votes, known, context.spec.column(name))


def _spelling_questions(column: ColumnType) -> tuple[str, ...]:
    if column.is_settled or not column.spelling.from_text:
        return ()
    if column.kind in NUMBERS and column.spelling.mark is None:
        return ("notation", "affix")
    if column.kind == "boolean" and column.spelling.truth is None:
        return ("truth",)
    if column.kind in MOMENTS and column.spelling.format is None:
        calendar = ("layout", "order", "zeros") if column.kind != "time" else ()
        return (*calendar, "clock") if column.kind != "date" else calendar
    if column.kind == "duration" and column.spelling.format is None:
        return ("span", "hours")
    return ()


def _precision_questions(column: ColumnType) -> tuple[str, ...]:
    if column.is_settled:
        return ()
    if column.kind in ("float", "decimal") and column.decimals is None:
        return (f"places{column.spelling.mark or '.'}",)
    spelling = column.spelling
    is_short = spelling.from_text and "%y" in (spelling.format or "") and not spelling.latest_year
    century = ("decade",) if is_short else ()
    if column.kind == "datetime" and spelling.from_text and column.time_unit == "ns":
        return (*century, "reach")
    if column.kind in ("datetime", "time", "duration") and column.resolution is None:
        return (*century, "resolution")
    return century


@dataclass(frozen=True)
class _Context:
    """The answers so far, and everything else that may settle an ambiguous column."""

    votes: dict[Question, Votes]
    spec: Spec
    origin: Origin
    like: Types

    def of(self, name: str, question: str) -> Votes:
        return self.votes.get((name, question), Votes({}))

    def spelling_like(self, name: str) -> Spelling:
        return self.like[name].spelling if name in self.like else Spelling()

    def anywhere(self, question: str) -> set[Any]:
        """The answers that any column gave beyond doubt."""
        return {
            answer
            for (_, asked), votes in self.votes.items()
            if asked == question
            for answer, count in votes.counts.items()
            if count > votes.floor
        }


def _with_spelling(name: str, column: ColumnType, context: _Context) -> ColumnType:
    if not _spelling_questions(column):
        return column
    if column.kind == "boolean":
        return _with_truth(name, column, context)
    if column.kind in NUMBERS:
        return _with_notation(name, column, context)
    if column.kind == "duration":
        return _with_span(name, column, context)
    return _with_format(name, column, context)


def _with_span(name: str, column: ColumnType, context: _Context) -> ColumnType:
    spans = [span for span in context.of(name, "span").present if span]
    if not spans and not context.of(name, "family").counts:
        return column
    clocks = [span.removeprefix(durations.DAYS) for span in spans] or [":%M:%S"]
    days = durations.DAYS if spans and spans[0] != clocks[0] else ""
    hours = next(iter(context.of(name, "hours").present), "%H")
    return column.with_spelling(format=days + hours + max(clocks, key=durations.CLOCKS.index))


def _with_truth(name: str, column: ColumnType, context: _Context) -> ColumnType:
    words, is_inferred = context.of(name, "truth").present, context.of(name, "family").counts
    letters = {word.lower() for word in words if len(word) == 1}
    # A column of F alone, or of N and T, is more likely a code than a boolean.
    if is_inferred and (not words or letters not in (set(), {"t", "f"}, {"y", "n"})):
        return text_type("text")
    return column.with_spelling(truth=TRUTH_WORDS[words[0]] if words else "true/false")


def _with_notation(name: str, column: ColumnType, context: _Context) -> ColumnType:
    affixes = [affix for affix in context.of(name, "affix").present if affix != "|"]
    if len(affixes) > 1 and context.of(name, "family").counts:
        return text_type("text")
    notations = [notation.split("|") for notation in context.of(name, "notation").present]
    mark = context.spec.input.decimal or _decimal_mark(name, notations, context)
    groups = [sign if group == EITHER else group for group, sign in notations]
    group = next((group for group in groups if group not in ("", mark)), "")
    return column.with_spelling(mark=mark, group=group, affix=affixes[0] if affixes else "|")


def _decimal_mark(name: str, notations: list[list[str]], context: _Context) -> str:
    """The column's own mark, or else the one that the rest of the table agrees on."""
    if own := [mark for group, mark in notations if mark and group != EITHER]:
        return own[0]
    marks = {notation[-1] for notation in context.anywhere("notation") if notation[0] != EITHER}
    marks &= {".", ","}
    if implies_decimal_point(context.origin) or "point" in context.anywhere("family"):
        marks.add(".")
    ambiguous = [mark for group, mark in notations if group == EITHER]
    if len(marks) == 1:
        return marks.pop()
    if not ambiguous or (ambiguous == ["."] and not marks and context.origin.separator != ";"):
        return "."
    if mirrored := context.spelling_like(name).mark:
        return mirrored
    raise InputError(
        f"The numbers in column {name!r} are written like 1{ambiguous[0]}234, which may be a "
        'little over one or over a thousand; set decimal = "." or "," under [input] in the spec.'
    )


def _with_format(name: str, column: ColumnType, context: _Context) -> ColumnType:
    layout = join = clock = zone = ""
    if column.kind != "time":
        usual = "%Y%m%d" if column.storage.startswith(("Int", "UInt", "Float")) else dates.ISO_DATE
        layout = next(iter(context.of(name, "layout").present), usual)
        day_first = _is_day_first(name, layout, context)
        column = column.with_spelling(day_first=day_first)
        layout = layout if day_first else dates.month_first(layout)
        if context.of(name, "zeros").present[:1] == ["bare"]:
            layout = layout.replace("%d", "%-d").replace("%m", "%-m")
    if column.kind != "date":
        clocks = context.of(name, "clock").present or [("T", "%H:%M:%S", "")]
        clock = max((clock for _, clock, _ in clocks), key=dates.CLOCKS.index)
        if layout:
            join = clocks[0][0] or " "
            zone = next((zone for _, _, zone in clocks if zone), "")
    return replace(
        column.with_spelling(format=layout + join + clock + zone),
        time_zone="UTC" if zone else None,
        time_unit="ns" if clock == dates.CLOCKS[-1] else "us",
    )


def _is_day_first(name: str, layout: str, context: _Context) -> bool | None:
    """The column's own order, or else the one that the rest of the table agrees on."""
    votes = context.of(name, "order")
    if context.spec.input.day_first is not None:
        return context.spec.input.day_first
    own = replace(votes, counts={key: votes.counts[key] for key in ("day", "month")})
    if not dates.has_open_order(layout) and max(votes.counts.values()) <= votes.floor:
        # Noise may hide the layout of a sparse column; a hint of its order still saves its cells.
        layouts = context.of(name, "layout")
        is_hidden = max(layouts.counts.values()) <= layouts.floor
        return own.present == ["day"] if own.present and is_hidden else None
    orders = set(own.present) or context.anywhere("order") - {"either"}
    if len(orders) == 1:
        return "day" in orders
    mirrored = context.spelling_like(name).day_first
    if not own.present and mirrored is not None:
        return mirrored
    problem = (
        "have the day first in some rows and the month first in others"
        if own.present
        else "do not show clearly enough whether 03/04/2030 is in March or April"
    )
    raise InputError(
        f"The dates in column {name!r} {problem}; set day_first = true or false under [input] "
        f"in the spec, or a format under [columns.{name}]."
    )


def _with_precision(name: str, column: ColumnType, context: _Context) -> ColumnType:
    for question in _precision_questions(column):
        answers = context.of(name, question).present
        if question == "decade":
            year = _latest_year(name, context.of(name, question))
            column = column.with_spelling(latest_year=year)
        elif question == "reach":  # such as 9999-12-31 23:59:59.9999999
            return replace(column, time_unit="us" if "far" in answers else "ns")
        elif question == "resolution":
            return _with_resolution(column, answers)
        elif answers:
            return _with_places(column, answers, context.of(name, "family").present)
        elif column.kind == "decimal":
            return replace(column, decimals=MANY_PLACES)
    return column


def _latest_year(name: str, votes: Votes) -> int:
    """The end of the century that two-digit years fall in, from the decades that have any.

    Counted from next year, decades 0 to 3 are either to come or 60 to 100 years ago.
    """
    this_year, filled = date.today().year, set(votes.present)
    ahead = next((decade for decade in range(10) if decade not in filled), 10)
    if ahead > 4 or (not ahead and 2 in filled):  # as birth dates are
        return this_year
    if not ahead and 1 not in filled:  # with room for a few years to come that noise hides
        return this_year + (10 if filled & {3, 4} else 20)
    if ahead in (1, 2) and ahead + 1 not in filled and (ahead == 1 or 9 in filled):
        return this_year + 10 * ahead + 10  # as expiry dates are
    if votes.floor:  # the budget is spent, and the exact counts raised no doubt
        return this_year
    raise InputError(
        f"The two-digit years in column {name!r} may be long past or still to come; set "
        f"latest_year under [columns.{name}] in the spec to the last year that they can mean, "
        f"such as {this_year}."
    )


def _with_resolution(column: ColumnType, answers: list[float]) -> ColumnType:
    if column.spelling.from_text and column.time_unit == "ns":
        return column
    if not answers and (pattern := column.spelling.format) and "f" not in pattern:
        answers = [1 if any(field in pattern for field in ("%S", "%T", "%s")) else 60]
    return replace(column, resolution=min(answers, default=None))


def _with_places(
    column: ColumnType, answers: list[tuple[int, int]], families: list[str]
) -> ColumnType:
    needed, written = zip(*answers, strict=True)
    if column.kind == "decimal":
        return replace(column, decimals=18 if MANY_PLACES in written else max(*needed, *written))
    is_whole = not any(needed + written) and not {"point", "long"} & {*families}
    if column.spelling.from_text and families and is_whole:
        return replace(column, kind="integer", storage="Int64")
    if max(needed) == MANY_PLACES:
        return column
    padding = min(written) if column.spelling.from_text else None
    return replace(column, decimals=max(needed)).with_spelling(padding=padding)
