"""Finding a column's commonest words and spellings.

Unlike the answers to a vote, these cells are values from the rows. So a private run finds them
through the curator's thresholds, and no other run publishes one that few units share.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import polars as pl

from synthgate.data.codes import words_in
from synthgate.data.declared_types import text_type
from synthgate.data.text.cell_forms import points_to_a_person
from synthgate.data.text.cells import is_null_word
from synthgate.data.text.numerals import to_floats
from synthgate.data.types import NUMBERS, ColumnType
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator, count_keys, merge_key_counts

# Round numbers, not tuned.
_LONGEST_CODE, _LONGEST_LEVEL = 100, 3
_COMMONEST, _MOST_TWINS = 50, 5

Picker = Callable[[pl.Series], pl.Series]
"""From each cell of a column, on its own, the text to be counted, or null."""
Pickers = Mapping[str, Picker]


@dataclass(frozen=True)
class CommonCells:
    """The texts that were found in one column, commonest first."""

    counts: Mapping[str, float]
    publishable: tuple[str, ...]


Search = Callable[[Sequence[Pickers]], dict[str, CommonCells]]
"""`find_common_cells`, of some curator."""


def word_picker(column: ColumnType, *, null_words: bool) -> Picker:
    """Picks the cells that give no value. `NA` and its like are among them with `null_words`."""
    return partial(_words, column, null_words)


def _words(column: ColumnType, null_words: bool, cells: pl.Series) -> pl.Series:
    words = words_in(cells, column.parse(cells))
    is_dropped = (words.str.len_chars() > _LONGEST_CODE).fill_null(True)
    if not null_words and words.count():
        is_dropped |= is_null_word(words)
    return words.set(is_dropped, None)


def level_picker(column: ColumnType) -> Picker:
    """Picks the words, and also numbers so short that they may be levels beside them."""
    return partial(_levels, column)


def _levels(column: ColumnType, cells: pl.Series) -> pl.Series:
    words = _words(column, True, cells)
    if column.kind not in NUMBERS:
        return words
    text = text_type("text").parse(cells)
    return text.zip_with((text.str.len_bytes() <= _LONGEST_LEVEL).fill_null(False), words)


def split_off_values(common: CommonCells, column: ColumnType) -> tuple[CommonCells, list[float]]:
    """What was found without the column's values, and the counts of those that are repeated."""
    cells = pl.Series(list(common.counts), dtype=pl.String)
    values = set(cells.filter(column.parse(cells).is_not_null()))
    words = {cell: rows for cell, rows in common.counts.items() if cell not in values}
    return (
        CommonCells(words, tuple(cell for cell in common.publishable if cell in words)),
        [rows for cell, rows in common.counts.items() if cell in values and rows > 1],
    )


def spelling_picker(column: ColumnType) -> Picker:
    """Picks values as they are written. Zeros abstain, as they do from the vote on places."""
    return partial(_spellings, column)


def _spellings(column: ColumnType, cells: pl.Series) -> pl.Series:
    text = text_type("text").parse(cells)
    return text.set(column.parse(cells).is_null() | to_floats(text).eq_missing(0), None)


def repeated_cells(common: CommonCells) -> float:
    """How many cells have one of the commonest spellings, if it is repeated."""
    return sum(_commonest(common).values())


def has_twins(common: CommonCells) -> bool:
    """Whether a few common cells differ only in their zeros, as 250.0 and 250.00 do.

    Among amounts of varying places many would. The 1.10 that follows 1.9 counts as one too.
    """
    cells = [cell for cell in _commonest(common) if "." in cell]
    twins = len(cells) - len({cell.rstrip("0") for cell in cells})
    follows = any(cell.endswith(".10") and f"{cell[:-2]}9" in cells for cell in cells)
    return bool(twins or follows) and twins <= _MOST_TWINS


def _commonest(common: CommonCells) -> dict[str, float]:
    return {cell: rows for cell, rows in list(common.counts.items())[:_COMMONEST] if rows > 1}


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
                cells = _impersonal(cells.filter(own["key"].is_in(common["key"].implode())))
            found[name] = CommonCells(counts, tuple(cells))
    return found


def _count_picked(groups: Sequence[Pickers], frame: pl.DataFrame) -> list[pl.DataFrame]:
    """In each group a row counts once, for the first column in which it has a cell to count."""
    tables = []
    for group in groups:
        picked = (pick(frame[name]) for name, pick in group.items())
        keys = pl.coalesce(f"{number} " + pl.lit(cells) for number, cells in enumerate(picked))
        tables.append(count_keys(pl.select(keys).to_series(), frame).drop_nulls("key"))
    return tables


def _impersonal(cells: pl.Series) -> pl.Series:
    """The cells that are no contact and no person's name, which never go out as codes."""
    return cells.filter(~points_to_a_person(cells)) if len(cells) else cells
