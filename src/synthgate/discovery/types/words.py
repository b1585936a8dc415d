"""After the vote, what the commonest cells decide: which words are codes, and when all is text."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from synthgate.data.codes import with_pooled_code
from synthgate.data.text import dates
from synthgate.data.text.cells import NULL_WORDS
from synthgate.data.types import NUMBERS, ColumnType
from synthgate.discovery.roles.name_hints import hint_of
from synthgate.discovery.types.common_cells import (
    CommonCells,
    Search,
    has_twins,
    level_picker,
    repeated_cells,
    spelling_picker,
    split_off_values,
    word_picker,
)
from synthgate.discovery.types.families import TypeChoice
from synthgate.discovery.types.votes import Votes
from synthgate.limits import FEWEST_UNITS
from synthgate.spec import Spec

VotesOn = Callable[[str, str], Votes]
"""The answers that a column gave to a question."""

# Round numbers, not tuned.
MOST_LOST = 0.05
"""The share of a column that may be words too rare to keep, or values too fine to keep."""

_MOST_WORDS = 10
_ALL = 0.9
"""A share of noisy counts that stands for all the cells."""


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
    found = search([{name: spelling_picker(choices[name].column)} for name in suspect])
    texts = {}
    for name, common in found.items():
        choice = choices[name]
        cells = votes_on(name, f"places{choice.column.spelling.mark}").cells() or choice.values
        share = repeated_cells(common) / max(cells, 1)
        was_text = choice.column.storage == "String" and not choice.words
        are_codes = name in uneven and has_twins(common)
        if share >= (0.5 if was_text or are_codes else _ALL if name in labelled else math.inf):
            texts[name] = replace(choice, column=choice.otherwise)
    return {**choices, **texts}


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
        if choice.words:
            sure[name] = level_picker(column)
        elif not votes.counts or votes.floor or _may_hide_words(column):
            unsure[name] = word_picker(column, null_words=column.storage == "String")
    found = search([*({name: picker} for name, picker in sure.items()), unsure])
    return {
        name: _with_found_codes(name, each, found.get(name), votes_on, spec)
        for name, each in choices.items()
    }


def _may_hide_words(column: ColumnType) -> bool:
    """The vote takes `NA` in a stored string for null, and 20300231 for a date."""
    return column.storage == "String" or column.spelling.format in dates.CODINGS


def _with_found_codes(
    name: str, choice: TypeChoice, words: CommonCells | None, votes_on: VotesOn, spec: Spec
) -> ColumnType:
    column, declared = choice.column, spec.column(name).codes
    if declared is not None and column.is_ordered:
        return replace(column, codes=tuple(dict.fromkeys(map(str, declared))))
    if words is None:
        return column
    words, numerals = split_off_values(words, column)
    proper = {word: rows for word, rows in words.counts.items() if word.lower() not in NULL_WORDS}
    varied = choice.words - sum(list(proper.values())[:_MOST_WORDS])
    floor = votes_on(name, "family").floor
    bar = max(MOST_LOST * (choice.values + choice.words), floor)
    if floor and not (hint_of(name).kind or name == spec.privacy.unit):
        # Through noise, a few codes under the threshold look like many words. That must not cost
        # the column its values, unless its name says that they are keys.
        bar = max(bar, choice.values)
    # Strings of digits alone were stored as strings for a reason, as postcodes are.
    are_digits = column.kind == "integer" and column.storage == "String"
    is_other = varied > bar or (are_digits and not (choice.words or words.counts))
    # 0, 1, 2 and 3+ are levels, which would gain nothing from a number line.
    most_levels = 2 * min(len(proper), _MOST_WORDS) + 1
    is_other |= len(numerals) <= most_levels and 0 < choice.values * _ALL < sum(numerals)
    if is_other and choice.otherwise.kind != column.kind:
        return choice.otherwise
    # `None` or `-` may be a label beside other words, or in a stored string, which has a null.
    are_labels = column.storage == "String" or not proper.keys().isdisjoint(words.publishable)
    column = replace(column, codes=words.publishable if are_labels else ())
    published = sum(proper.get(code, 0) for code in column.codes)
    others = max(choice.words, sum(proper.values())) - published
    # Dates that were stored as numbers go back as numbers, which have no room for a word.
    has_room = choice.otherwise.spelling.from_text or choice.otherwise.kind not in NUMBERS
    return with_pooled_code(column) if has_room and others >= max(floor, FEWEST_UNITS) else column
