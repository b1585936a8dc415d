"""From raw cells to values, each cell on its own, and the codes that stand among them.

Numbers or dates with codes, such as an income of `N`, are one column outside and two within. The
column itself is null where a cell is a code. Its companion holds the code there, VALUE where the
column has a value, and null where the cell was empty.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.column_names import CODE_SUFFIX, given_name
from synthgate.data.binning import POOLED
from synthgate.data.declared_types import text_type
from synthgate.data.source import Source
from synthgate.data.text.cells import is_null_word
from synthgate.data.types import ColumnType, Types

VALUE = "(value)"
_TEXT = text_type("text")


def with_companions(types: Types) -> dict[str, ColumnType]:
    """The types, with a companion after each column that has codes and lacks one."""
    accompanied = {column.code_of for column in types.values()}
    result = {}
    for name, column in types.items():
        result[name] = column
        if column.codes and column.code_of is None and name not in accompanied:
            own = given_name(name) + CODE_SUFFIX
            while own in types or own in result:
                own += CODE_SUFFIX
            result[own] = ColumnType("text", codes=column.codes, code_of=name, is_settled=True)
    return result


def without_codes(types: Types, names: Collection[str]) -> dict[str, ColumnType]:
    """The types without these columns' codes and companions. Among keys, a code is a key too."""
    return {
        name: replace(column, codes=()) if name in names else column
        for name, column in types.items()
        if column.code_of not in names
    }


def companions(types: Types) -> dict[str, str]:
    """The name of each column with codes, by that of its companion."""
    return {name: column.code_of for name, column in types.items() if column.code_of is not None}


def words_in(cells: pl.Series, values: pl.Series) -> pl.Series:
    """The text of the cells that gave no value, and null for the others."""
    words = pl.Series([None], dtype=pl.String).new_from_index(0, len(cells))
    if values.null_count() == cells.null_count():
        return words
    missed = values.is_null()
    return words.scatter(missed.arg_true(), _TEXT.parse(cells.filter(missed)))


def split_codes(
    cells: pl.Series, values: pl.Series, codes: Collection[str]
) -> tuple[pl.Series, pl.Series]:
    """A column's values and its companion's. Another word is POOLED if that is a code, or null."""
    text, value = pl.lit(_TEXT.parse(cells)), pl.lit(values)
    is_code = text.is_in(list(codes)).fill_null(False)
    companion = pl.when(is_code).then(text).when(value.is_not_null()).then(pl.lit(VALUE))
    if POOLED in codes:
        companion = companion.when(~is_null_word(words_in(cells, values))).then(pl.lit(POOLED))
    first, second = pl.select(a=pl.when(~is_code).then(value), b=companion)
    return first, second


def merge_codes(frame: pl.DataFrame, types: Types) -> pl.DataFrame:
    """The rows with each column of values and its companion as one column of text."""
    columns = frame.to_dict()
    for companion, name in companions(types).items():
        if companion in columns:
            code = columns.pop(companion)
            text = types[name].spell(columns[name])
            columns[name] = text.zip_with(text.is_not_null(), code.set(code == VALUE, None))
    return pl.DataFrame(columns)


def reconcile_codes(frame: pl.DataFrame, types: Types, rng: np.random.Generator) -> pl.DataFrame:
    """Drawn rows in which each companion says VALUE exactly where its column has one.

    The column decides. A row that is left without a code takes that of another row with no value.
    """
    columns = frame.to_dict()
    for companion, name in companions(types).items():
        if companion not in columns or name not in columns:
            continue
        code, has_value = columns[companion], columns[name].is_not_null()
        says_value = code.eq_missing(VALUE)
        donors = code.filter(~says_value)
        donors = donors if len(donors) else pl.Series(types[companion].codes[:1])
        needy = (says_value & ~has_value).arg_true()
        code = code.scatter(needy, donors.gather(rng.integers(len(donors), size=len(needy))))
        columns[companion] = code.set(has_value, VALUE)
    return pl.DataFrame(columns) if columns else frame


def with_pooled_code(column: ColumnType) -> ColumnType:
    """The type in which words that are not among its codes are POOLED, and not null."""
    return column if POOLED in column.codes else replace(column, codes=(*column.codes, POOLED))


def parse_frame(frame: pl.DataFrame, types: Types) -> pl.DataFrame:
    """The columns in `types`, each cell parsed on its own. Codes go to their companions."""
    derived = {own: name for own, name in companions(types).items() if own not in frame.columns}
    columns = {name: types[name].parse(frame[name]) for name in types if name not in derived}
    for own, name in derived.items():
        cells = frame[name]
        columns[name], columns[own] = split_codes(cells, columns.get(name, cells), types[own].codes)
    return pl.DataFrame({name: columns[name] for name in types})


def parse_source(source: Source, types: Types) -> Source:
    return replace(source.map_rows(partial(parse_frame, types=types)), types=types)
