"""After the vote, what the commonest cells decide: which words are codes, and when all is text.

Unlike the answers to a vote, these cells are values from the rows. So a private run finds them
through the curator's thresholds, and no other run publishes one that few units share.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import itemgetter

import polars as pl

from synthgate.data.declared_types import text_type
from synthgate.data.parsing import with_pooled_code, words_in
from synthgate.data.text import dates
from synthgate.data.text.cell_forms import points_to_a_person
from synthgate.data.text.cells import NULL_WORDS, is_null_word
from synthgate.data.text.numerals import to_floats
from synthgate.data.types import NUMBERS, ColumnType
from synthgate.discovery.roles.name_hints import hint_of
from synthgate.discovery.types.families import TypeChoice
from synthgate.discovery.types.votes import Votes
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator, count_keys, merge_key_counts
from synthgate.spec import Spec

# Round numbers, not tuned.
_LONGEST_CODE, _LONGEST_LEVEL = 100, 3
_COMMONEST, _MOST_TWINS, _MOST_WORDS = 50, 5, 10
MOST_LOST = 0.05
"""The share of a column that may be words too rare to keep, or values too fine to keep."""
_ALL = 0.9
"""A share of noisy counts that stands for all the cells."""

Picker = Callable[[pl.Series], pl.Series]
"""From each cell of a column, on its own, the text to be counted, or null."""
Pickers = Mapping[str, Picker]
VotesOn = Callable[[str, str], Votes]
"""The answers that a column gave to a question."""


@dataclass(frozen=True)
class CommonCells:
    """The texts that were found in one column, commonest first."""

    counts: Mapping[str, float]
    publishable: tuple[str, ...]


Search = Callable[[Sequence[Pickers]], dict[str, CommonCells]]
"""`find_common_cells`, of some curator."""


def find_common_cells(
    curator: Curator, groups: Sequence[Pickers], *, least: float = 0, for_release: bool = True
) -> dict[str, CommonCells]:
    """The picked texts that are in over `least` rows, and pass the threshold if there is noise.

    The columns of a group share one search, to save budget. Without `for_release`, all that is
    found is publishable.
    """
    found = {name: CommonCells({}, ()) for group in groups for name in group}
    if not found or (curator.is_private and curator.delta_left <= 0):
        return found
    if not curator.is_private:
        groups = [{name: pick} for group in groups for name, pick in group.items()]
    groups = [group for group in groups if group]
    rho = min(SHARES.code_search, SHARES.code_searches / len(groups)) * curator.rho_left
    delta = SHARES.code_delta * curator.delta_left / len(groups)
    sealed = curator.tabulate(
        partial(_count_picked, groups), lambda a, b: list(map(merge_key_counts, a, b))
    )
    for place, group in enumerate(groups):
        frequent = curator.frequent(
            sealed, itemgetter(place), rho=rho, delta=delta, purpose="codes among values"
        )
        common = pl.DataFrame(
            list(frequent.counts.items()), {"key": pl.String, "count": pl.Float64}, orient="row"
        )
        seen = pl.concat([common, frequent.rare], how="diagonal_relaxed")
        seen = seen.filter(pl.col("count") > least).sort("count", "key", descending=[True, False])
        for number, name in enumerate(group):
            own = seen.filter(pl.col("key").str.starts_with(f"{number} "))
            cells = own["key"].str.strip_prefix(f"{number} ")
            counts = dict(zip(cells, own["count"], strict=True))
            if for_release:
                cells = cells.filter(own["key"].is_in(common["key"].implode()))
                # Contacts and people's names never go out as codes.
                cells = cells.filter(~points_to_a_person(cells)) if len(cells) else cells
            found[name] = CommonCells(counts, tuple(cells))
    return found


def _count_picked(groups: Sequence[Pickers], frame: pl.DataFrame) -> list[pl.DataFrame]:
    """In each group a row counts once, for the first column in which it has a cell to count."""
    tables = []
    for group in groups:
        picked = (pick(frame[name]) for name, pick in group.items())
        keys = [f"{n} " + pl.lit(cells) for n, cells in enumerate(picked) if cells.count()]
        if keys:
            found = count_keys(pl.select(pl.coalesce(keys)).to_series(), frame)
        else:
            found = count_keys(pl.Series(dtype=pl.String), frame.clear())
        tables.append(found.drop_nulls("key"))
    return tables


def with_labels_as_text(
    choices: Mapping[str, TypeChoice], search: Search, votes_on: VotesOn
) -> dict[str, TypeChoice]:
    """The choices, with text for columns of a few common cells whose spelling matters.

    It does where 250.0 stands beside 250.00, in a stored string, and in a label such as +30.
    """
    uneven, labelled = set(), set()
    for name, choice in choices.items():
        column, families = choice.column, votes_on(name, "family").present
        if choice.otherwise.kind != "text" or column.kind not in (*NUMBERS, "time"):
            continue
        places = votes_on(name, "places.").present
        least = min((written for _, written in places), default=0)
        if any(written > max(needed, least) for needed, written in places):
            uneven.add(name)
        is_stored = column.storage == "String" and column.kind != "integer"
        is_styled = column.kind == "time" or "styled" in families
        if is_stored or "signed" in families or (is_styled and choice.words):
            labelled.add(name)
    suspect = [name for name in choices if name in uneven | labelled]
    found = search([{name: partial(_spellings, choices[name].column)} for name in suspect])
    texts = {}
    for name, common in found.items():
        choice = choices[name]
        cells = votes_on(name, f"places{choice.column.spelling.mark}").cells() or choice.values
        repeated = {c: rows for c, rows in islice(common.counts.items(), _COMMONEST) if rows > 1}
        share = sum(repeated.values()) / max(cells, 1)
        was_text = choice.column.storage == "String" and not choice.words
        are_codes = name in uneven and _has_twins([cell for cell in repeated if "." in cell])
        if share >= (0.5 if was_text or are_codes else _ALL if name in labelled else math.inf):
            texts[name] = replace(choice, column=choice.otherwise)
    return {**choices, **texts}


def _spellings(column: ColumnType, cells: pl.Series) -> pl.Series:
    """Picks values as they are written. Zeros abstain, as they do from the vote on places."""
    text = text_type("text").parse(cells)
    return text.set(column.parse(cells).is_null() | to_floats(text).eq_missing(0), None)


def _has_twins(cells: list[str]) -> bool:
    """Whether a few common cells differ only in their zeros, as 250.0 and 250.00 do.

    Among amounts of varying places many would. The 1.10 that follows 1.9 counts as one too.
    """
    twins = len(cells) - len({cell.rstrip("0") for cell in cells})
    follows = any(cell.endswith(".10") and f"{cell[:-2]}9" in cells for cell in cells)
    return bool(twins or follows) and twins <= _MOST_TWINS


def with_codes(
    choices: Mapping[str, TypeChoice], search: Search, votes_on: VotesOn, spec: Spec
) -> dict[str, ColumnType]:
    """Each column with the words that stand among its values, unless they are too varied."""
    sure, unsure = {}, {}
    for name, choice in choices.items():
        column, declared = choice.column, spec.column(name)
        votes = votes_on(name, "family")
        is_stated = declared.settles_words or declared.placeholder or column.is_settled
        if is_stated or not (column.is_ordered and column.spelling.from_text):
            continue
        # The vote takes `NA` in a stored string for null, and 20300231 for a date.
        may_hide_words = column.storage == "String" or column.spelling.format in dates.CODINGS
        if choice.words:
            sure[name] = partial(_levels, column)
        elif not votes.counts or votes.floor or may_hide_words:
            unsure[name] = partial(_words, column, null_words=column.storage == "String")
    found = search([*({name: picker} for name, picker in sure.items()), unsure])
    return {
        name: _with_found_codes(name, each, found.get(name), votes_on, spec)
        for name, each in choices.items()
    }


def _words(column: ColumnType, cells: pl.Series, *, null_words: bool) -> pl.Series:
    """Picks the cells that give no value. `NA` and its like are among them with `null_words`."""
    words = words_in(cells, column.parse(cells))
    if not words.count():
        return words
    is_dropped = (words.str.len_chars() > _LONGEST_CODE).fill_null(True)
    if not null_words:
        is_dropped |= is_null_word(words)
    return words.set(is_dropped, None)


def _levels(column: ColumnType, cells: pl.Series) -> pl.Series:
    """Picks the words, and also numbers so short that they may be levels beside them."""
    words = _words(column, cells, null_words=True)
    if column.kind not in NUMBERS:
        return words
    text = text_type("text").parse(cells)
    return text.zip_with((text.str.len_bytes() <= _LONGEST_LEVEL).fill_null(False), words)


def _with_found_codes(
    name: str, choice: TypeChoice, found: CommonCells | None, votes_on: VotesOn, spec: Spec
) -> ColumnType:
    column, declared = choice.column, spec.column(name).codes
    if declared is not None and column.is_ordered:
        return replace(column, codes=tuple(dict.fromkeys(map(str, declared))))
    if found is None:
        return column
    cells = pl.Series(list(found.counts), dtype=pl.String)
    values = set(cells.filter(column.parse(cells).is_not_null()))
    numerals = [rows for cell, rows in found.counts.items() if cell in values and rows > 1]
    words = {cell: rows for cell, rows in found.counts.items() if cell not in values}
    proper = {word: rows for word, rows in words.items() if word.lower() not in NULL_WORDS}
    varied = choice.words - sum(list(proper.values())[:_MOST_WORDS])
    floor = votes_on(name, "family").floor
    bar = max(MOST_LOST * (choice.values + choice.words), floor)
    if floor and not (hint_of(name).kind or name == spec.privacy.unit):
        # Through noise, a few codes under the threshold look like many words. That must not cost
        # the column its values, unless its name says that they are keys.
        bar = max(bar, choice.values)
    # Strings of digits alone were stored as strings for a reason, as postcodes are.
    are_digits = column.kind == "integer" and column.storage == "String"
    is_other = varied > bar or (are_digits and not (choice.words or words))
    # 0, 1, 2 and 3+ are levels, which would gain nothing from a number line.
    most_levels = 2 * min(len(proper), _MOST_WORDS) + 1
    is_other |= len(numerals) <= most_levels and 0 < choice.values * _ALL < sum(numerals)
    if is_other and choice.otherwise.kind != column.kind:
        return choice.otherwise
    codes = tuple(cell for cell in found.publishable if cell in words)
    # `None` or `-` may be a label beside other words, or in a stored string, which has a null.
    are_labels = column.storage == "String" or not proper.keys().isdisjoint(codes)
    column = replace(column, codes=codes if are_labels else ())
    published = sum(proper.get(code, 0) for code in column.codes)
    others = max(choice.words, sum(proper.values())) - published
    # Dates that were stored as numbers go back as numbers, which have no room for a word.
    has_room = choice.otherwise.spelling.from_text or choice.otherwise.kind not in NUMBERS
    return with_pooled_code(column) if has_room and others >= max(floor, FEWEST_UNITS) else column
