"""Types from exact rows: to read a table, to read one like another, and to check before a spend."""

import logging
import math
import operator
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from synthgate.column_names import with_given_names
from synthgate.data.dataset import UNIT, Dataset
from synthgate.data.matching import match_columns
from synthgate.data.parsing import companions, merge_codes, parse_source, with_pooled_code
from synthgate.data.source import Source
from synthgate.data.text.numerals import EITHER
from synthgate.data.types import NUMBERS, ColumnType, Types
from synthgate.discovery.types.evidence import ROWS, CellTally
from synthgate.discovery.types.inference import infer_types, known_types, open_columns
from synthgate.discovery.types.stray_rows import refuse_stray_rows
from synthgate.discovery.types.unreadable_cells import (
    count_unreadable,
    refuse_lost_to_noise,
    report_unreadable,
)
from synthgate.discovery.types.votes import Question, VoteCounter, Votes
from synthgate.discovery.types.words import CommonCells, Pickers, find_common_cells
from synthgate.errors import InputError
from synthgate.io.reading import TableLike, open_table
from synthgate.io.registry import origin_format
from synthgate.privacy.curator import Curator, Sealed
from synthgate.privacy.noise import gaussian_sigma
from synthgate.privacy.units import unit_labels
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.spec.sections import PrivacySpec

log = logging.getLogger(__name__)

# What a noisy vote can be relied on to see: this share of a column's cells if that is so many σ,
# and any share that is so many more. Round numbers, not tuned.
_PRIVATE_SHARE = 0.2
_PRIVATE_SIGMAS, _SURE_SIGMAS = 6, 12
_LIKELY_SIGMAS = 5
"""It is likely to see an answer of so many σ."""
_SEARCH_SIGMAS = 11
"""Of a search's own σ: its threshold of under 7, and 2 for bad luck, in four fifths of the rows."""
_FULL_SEARCHES = 4
"""More searches than these share the budget of so many."""

_ALLOWANCES_TO_READ = 8
"""A table that is to be in memory anyway may keep more of its cells there between passes."""

_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(?:(?:birth)?(?:date|day)|dob|datetime|timestamp)(?![a-z]))|[a-z]Date"
)
_SERIAL_DAYS = (5_000, 73_050)
"""From 1913 to 2099, as a spreadsheet counts."""


def read_table(
    table: TableLike, spec: SpecLike = None, *, encoding: str | None = None
) -> pl.DataFrame:
    """A table as a Polars frame, with the types of text cells settled over all rows."""
    spec = load_spec(spec).overridden("input", encoding=encoding)
    source = open_table(table, spec).cached(_ALLOWANCES_TO_READ)
    types = _exact_types(source, spec)
    return with_given_names(merge_codes(parse_source(source, types).collect(), types))


def parse_exactly(source: Source, spec: Spec | None = None) -> Source:
    """The table parsed, with each type settled exactly over all rows."""
    source = source.cached()
    return _cached_in_place(parse_source(source, _exact_types(source, spec or Spec())))


def check_readable(source: Source, spec: Spec | None = None, *, noise: float = 0) -> Types:
    """Raise now whatever reading the table would raise later, when budget has been spent.

    It reads the rows exactly, so its messages and the types it returns are for the steward alone.
    Dropped columns are not read. It overlooks what a vote with σ = `noise` may.
    """
    spec = spec or Spec()
    released = source.select(name for name in source.names if name not in spec.drop)
    if spec.privacy.unit_column in source.names:
        source = source.map(partial(_with_units, spec.privacy))
    return _exact_types(released, spec, noise=noise, people=source)


def _with_units(privacy: PrivacySpec, frame: pl.DataFrame, _partition: int) -> pl.DataFrame:
    units = unit_labels(frame[str(privacy.unit)], exact=privacy.unit_spelling == "exact")
    frame = frame.with_columns(units.alias(UNIT))
    return frame.drop_nulls(UNIT) if privacy.drop_rows_without_unit else frame


def parse_like(other: Source, types: Types, spec: Spec | None = None) -> Source:
    """Another table with the columns of `types`, in those types wherever no value is damaged."""
    coded = companions(types)
    derived = [name for own, name in coded.items() if own not in other.names]
    other = match_columns(other, {**types, **dict.fromkeys(derived)}).cached()
    plain = {name: real for name, real in types.items() if name not in coded}
    found = _own_types(other.select(plain), plain, spec or Spec()) if plain else {}
    own = {name: found[name] for name in plain}
    unlike = {
        name: real.with_spelling(from_text=True)
        for name, real in plain.items()
        if _number_line(own[name]) != _number_line(real)
    }
    suspect = {n: t for n, t in own.items() if t.codes} | unlike
    strict = {n: replace(t, codes=()) for n, t in suspect.items() if not types[n].codes}
    for name, (count, example) in count_unreadable(other, strict).items():
        raise InputError(
            f"Column {name!r} is of type {types[name].kind} in the real table, but {count:,} of "
            f"the other table's cells are not, such as {example!r:.60}; correct or blank them."
        )
    own = {name: replace(column, codes=types[name].codes) for name, column in own.items()}
    values = _cached_in_place(
        parse_source(other, {**own, **unlike, **{n: with_pooled_code(types[n]) for n in coded}})
    )
    differing = {n: real for n, real in plain.items() if values.types[n] != real}
    damaged = values.summarise(partial(_damaged_columns, types=differing), operator.or_)
    return _cached_in_place(
        parse_source(values, {n: own[n] if n in damaged else types[n] for n in types})
    )


def _cached_in_place(source: Source) -> Source:
    """Cached in place of the cache that it was made from, which nobody else holds."""
    return replace(source, cached_bytes=0).cached()


def _own_types(other: Source, types: Types, spec: Spec) -> dict[str, ColumnType]:
    """The types that the other table's cells need. A declared integer would round its 1.5."""
    loose = {name for name in spec.columns if name in types and types[name].kind in NUMBERS}
    known: dict[str, ColumnType | None] = {}
    for name, real in types.items():
        stored = other.types[name]
        if real.kind == "text":
            from_text = real.spelling.from_text or not stored or stored.spelling.from_text
            known[name] = replace(real, is_settled=True).with_spelling(from_text=from_text)
        else:  # stored strings may spell dates or numbers
            known[name] = None if name in loose or not stored or stored.kind == "text" else stored
    columns = {name: column for name, column in spec.columns.items() if name not in loose}
    spec = spec.model_copy(update={"columns": columns})
    return _exact_types(replace(other, types=known), spec, like=types)


def _number_line(column: ColumnType) -> str:
    return "number" if column.kind in NUMBERS else column.kind.removesuffix("time") or "time"


def _damaged_columns(frame: pl.DataFrame, types: Types) -> set[str]:
    """The columns in which `types` would round or lose a value."""
    damaged = set()
    for name, column in types.items():
        before = frame[name]
        after = column.parse(before)
        is_exact = column.kind in ("integer", "decimal")
        if after.null_count() > before.null_count() or (
            is_exact and not after.cast(before.dtype, strict=False).equals(before)
        ):
            damaged.add(name)
    return damaged


def _exact_types(
    source: Source,
    spec: Spec,
    like: Types | None = None,
    noise: float = 0,
    people: Source | None = None,
) -> dict[str, ColumnType]:
    """Given `people`, the same rows with any UNIT, the codes are those that a run could publish."""
    known = known_types(source.types, spec, source.origin)
    counts = source.summarise(partial(CellTally.of, types=open_columns(known, spec))).answers()
    if not counts[ROWS]:
        raise InputError(f"The {'other ' if like else ''}table has column names but no rows.")
    curator = Curator(Dataset.of(people or source))
    exact = VoteCounter(curator, Sealed(counts), math.inf)

    def count_votes(questions: Sequence[Question], share: float) -> dict[Question, Votes]:
        found = exact(questions, share)
        return {key: _visible_votes(noise, key[1], votes) for key, votes in found.items()}

    def search(groups: Sequence[Pickers]) -> dict[str, CommonCells]:
        least = rows_per_code(noise, len(source.names), sum(map(bool, groups)))
        return find_common_cells(curator, groups, least=least, for_release=people is not None)

    types = infer_types(known, count_votes, search, spec, source.origin, like)
    plain = {name: types[name] for name in known}
    if like is None or origin_format(source.origin).has_layout:
        refuse_stray_rows(source, plain, spec.input)
    if like is None:
        _warn_of_serial_dates(source, plain)
    if noise:
        refuse_lost_to_noise(replace(source, types=known), plain, counts, noise)
    report_unreadable(replace(source, types=known), plain, counts, spec)
    return types


def vote_noise(columns: int, rho: float, max_rows: int = 1) -> float:
    """About the σ of the vote's counts, for `check_readable`. A date column asks four questions."""
    return gaussian_sigma(math.sqrt(max(columns, 4)) * max_rows, rho / 2)


def rows_per_code(noise: float, columns: int, searches: int) -> float:
    """The rows with which a private run can be relied on to find a word.

    `noise` is that of a vote on all the columns, or four, at the budget of one full search.
    """
    sigma = noise / math.sqrt(max(columns, 4))
    return _SEARCH_SIGMAS * sigma * math.sqrt(max(searches / _FULL_SEARCHES, 1))


def _visible_votes(noise: float, question: str, votes: Votes) -> Votes:
    """Exact votes without the rare answers, and the thin evidence, that noise would hide."""
    floor = _PRIVATE_SIGMAS * noise
    if question == "family" or question.startswith("places"):
        return replace(votes, floor=_LIKELY_SIGMAS * noise)
    if not noise or question not in ("order", "notation"):
        return votes
    bar = min(max(floor, _PRIVATE_SHARE * sum(votes.counts.values())), _SURE_SIGMAS * noise)
    hidden = [
        a for a, n in votes.counts.items() if n <= bar and not a.startswith(("either", EITHER))
    ]
    return Votes({**votes.counts, **dict.fromkeys(hidden, 0)})


def _warn_of_serial_dates(source: Source, types: Types) -> None:
    """They stay numbers, since spreadsheets, SAS and R each count from a different day."""
    named = {
        name: column
        for name, column in types.items()
        if source.types[name] is None and column.kind in NUMBERS and _DATE_NAME.search(name)
    }
    for frame in parse_source(source, named).frames() if named else ():
        named = {n: t for n, t in named.items() if frame[n].is_between(*_SERIAL_DAYS).all()}
        if not named:
            return
    for name in named:
        log.warning(
            f"Column {name!r} seems to hold dates as serial numbers, which are read and "
            "written as numbers; format them as dates in the file to have them read as dates."
        )
