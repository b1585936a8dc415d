"""Finding a column's commonest words and spellings.

Unlike the answers to a vote, these cells are values from the rows. So a private run finds them
through the curator's thresholds, and no other run publishes one that few units share.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from synthgate.data.codes import words_in
from synthgate.data.declared_types import text_type
from synthgate.data.source import Source
from synthgate.data.text.cell_forms import points_to_a_person
from synthgate.data.text.cells import is_null_word
from synthgate.data.text.numerals import to_floats
from synthgate.data.types import NUMBERS, ColumnType
from synthgate.limits import FEWEST_UNITS

_LONGEST_CODE, _LONGEST_LEVEL = 100, 3
_COMMONEST, _MOST_TWINS = 50, 5

Picker = Callable[[pl.Series], pl.Series]
"""From each cell of a column, on its own, the text to be counted, or null."""
Pickers = Mapping[str, Picker]


@dataclass(frozen=True)
class Common:
    """The texts that were found in one column, commonest first."""

    counts: Mapping[str, float] = field(default_factory=dict)
    publishable: tuple[str, ...] = ()


Search = Callable[[Sequence[Pickers]], dict[str, Common]]
"""Looks through groups of columns. In a private run the columns of a group share one search."""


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


def parted(common: Common, column: ColumnType) -> tuple[Common, list[float]]:
    """What was found without the column's values, and the counts of those that are repeated."""
    cells = pl.Series(list(common.counts), dtype=pl.String)
    values = set(cells.filter(column.parse(cells).is_not_null()))
    words = {cell: rows for cell, rows in common.counts.items() if cell not in values}
    return (
        Common(words, tuple(cell for cell in common.publishable if cell in words)),
        [rows for cell, rows in common.counts.items() if cell in values and rows > 1],
    )


def spelling_picker(column: ColumnType) -> Picker:
    """Picks values as they are written. Zeros abstain, as they do from the vote on places."""
    return partial(_spellings, column)


def _spellings(column: ColumnType, cells: pl.Series) -> pl.Series:
    text = text_type("text").parse(cells)
    return text.set(column.parse(cells).is_null() | to_floats(text).eq_missing(0), None)


def covered(common: Common) -> float:
    """How many cells have one of the commonest spellings, if it is repeated."""
    return sum(_commonest(common).values())


def has_twins(common: Common) -> bool:
    """Whether a few common cells differ only in their zeros, as 250.0 and 250.00 do.

    Among amounts of varying places many would. The 1.10 that follows 1.9 counts as one too.
    """
    cells = [cell for cell in _commonest(common) if "." in cell]
    twins = len(cells) - len({cell.rstrip("0") for cell in cells})
    follows = any(cell.endswith(".10") and f"{cell[:-2]}9" in cells for cell in cells)
    return bool(twins or follows) and twins <= _MOST_TWINS


def _commonest(common: Common) -> dict[str, float]:
    return {cell: rows for cell, rows in list(common.counts.items())[:_COMMONEST] if rows > 1}


def impersonal(texts: Iterable[str]) -> tuple[str, ...]:
    """The texts that are no contact and no person's name, which never go out as codes."""
    cells = pl.Series(list(texts), dtype=pl.String)
    return tuple(cells.filter(~points_to_a_person(cells))) if len(cells) else ()


def exact_search(
    source: Source, unit: str | None = None, *, least: float = 0, shared: bool = False
) -> Search:
    """A search that finds texts in over `least` rows. With `shared`, few units publish none."""

    def search(groups: Sequence[Pickers]) -> dict[str, Common]:
        pickers = {name: picker for group in groups for name, picker in group.items()}
        if not pickers:
            return {}
        tables = source.summarise(partial(_witnessed, pickers, unit), _merged)
        return {name: found(table) for name, table in zip(pickers, tables, strict=True)}

    def found(table: pl.DataFrame) -> Common:
        table = table.filter(pl.col("count") > least)
        table = table.sort("count", "key", descending=[True, False])
        units = pl.col("units").list.len() if unit else pl.col("count")
        common = Common(dict(table.select("key", "count").iter_rows()), tuple(table["key"]))
        if not shared:
            return common
        return replace(common, publishable=impersonal(table.filter(units >= FEWEST_UNITS)["key"]))

    return search


def _witnessed(pickers: Pickers, unit: str | None, frame: pl.DataFrame) -> list[pl.DataFrame]:
    """For each column its texts, each with its rows and with up to FEWEST_UNITS of their units."""
    units = frame[unit] if unit else 0
    return [
        pl.DataFrame({"key": pick(frame[name]), "unit": units})
        .drop_nulls("key")
        .group_by("key")
        .agg(count=pl.len(), units=pl.col("unit").unique().head(FEWEST_UNITS))
        for name, pick in pickers.items()
    ]


def _merged(first: list[pl.DataFrame], second: list[pl.DataFrame]) -> list[pl.DataFrame]:
    units = pl.col("units").explode().unique().head(FEWEST_UNITS)
    return [
        pl.concat(pair).group_by("key").agg(pl.col("count").sum(), units)
        for pair in zip(first, second, strict=True)
    ]
