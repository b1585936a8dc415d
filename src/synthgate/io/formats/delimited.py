"""CSV and its relatives. The dialect comes from the header line, and cells stay text."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from synthgate.data.source import Origin, Source
from synthgate.data.text.cells import ESCAPE, escape_formulas, per_distinct
from synthgate.errors import InputError
from synthgate.io.blocks import Block, TextFile
from synthgate.io.csv_parser import (
    NO_SEPARATOR,
    Records,
    ends_in_quotes,
    has_stray_quotes,
    misquoted_line,
    parse,
)
from synthgate.io.dialect import Dialect, read_head
from synthgate.io.header import HEAD_ROWS
from synthgate.io.registry import Batch, FileFormat, OutputColumn, ReadOptions, input_extension
from synthgate.spec.sections import InputSpec

# A round number, not tuned.
_ROW_LIKE = 0.75
"""A cell's lines look like rows when they hold this share of the separators that rows would."""


def read(path: Path, options: ReadOptions) -> Source:
    settings = options.settings
    file = TextFile(path, settings.encoding)
    head = file.head(HEAD_ROWS)
    spaces = input_extension(path).startswith(".txt")
    dialect, skipped = read_head(head, settings, str(path), strict=options.strict, spaces=spaces)
    _check_head(head, skipped, dialect, settings, path)

    blocks = []
    # Text that is well quoted does not end in quotes, and that is much quicker to tell.
    misquoted = lru_cache(1)(partial(misquoted_line, separator=dialect.separator))

    def is_open(text: str) -> bool:
        is_suspect = '"' in text and misquoted(text) is not None
        return is_suspect and ends_in_quotes(text, dialect.separator, dialect.width)

    for block, text in file.blocks(skipped, dialect.width, is_open):
        _check_quotes(misquoted(text) if '"' in text else None, block.first_line, path)
        blocks.append(block)
    blocks = _without_footer(blocks, dialect, settings)
    separator = None if dialect.separator == NO_SEPARATOR else dialect.separator
    return Source(
        dict.fromkeys(dialect.names),
        tuple(partial(_load, block, dialect, settings) for block in blocks),
        Origin(separator=separator),
        places=dialect.places,
    )


def _load(block: Block, dialect: Dialect, settings: InputSpec) -> pl.DataFrame:
    records, named = _records(block, block.read(), dialect, settings), len(dialect.names)
    too_wide = records.counts > dialect.width
    for unnamed in records.cells[:, named:]:
        too_wide |= unnamed.str.contains(r"\S").fill_null(False).to_numpy()
    if too_wide.any():
        row = int(too_wide.argmax())
        line = f"Line {block.first_line + records.first_lines()[row]:,} of {block.file.path}"
        if dialect.separator == " ":
            raise InputError(
                f"{line} does not have the {named} cells that the header names; quote any cell "
                "that holds a space, write NA in an empty one, or set skip_footer under [input]."
            )
        raise InputError(
            f"{line} has {records.counts[row]} cells but the header names {named}; quote any cell "
            f"that holds {dialect.separator!r}, or set separator, skip_rows or skip_footer under "
            "[input]."
        )
    frame = records.cells[:, :named]
    frame.columns = list(dialect.names)
    if named > 1 and (is_empty := records.is_empty).any():
        return frame.filter(~is_empty)
    return frame


def _records(block: Block, text: str, dialect: Dialect, settings: InputSpec) -> Records:
    records = parse(text, dialect.separator, dialect.width)
    may_enclose_rows = not settings.line_breaks and '"' in text
    if may_enclose_rows and records.cells.height < text.count("\n") + (not text.endswith("\n")):
        _refuse_enclosed_rows(text, records, dialect, block.first_line, block.file.path)
    return records


def _without_footer(blocks: list[Block], dialect: Dialect, settings: InputSpec) -> list[Block]:
    remaining = settings.skip_footer or 0
    while remaining:
        *blocks, last = blocks
        text = last.read()
        records = _records(last, text, dialect, settings)
        footer = np.flatnonzero(~records.is_empty.to_numpy())[-remaining:]
        remaining -= len(footer)
        if not remaining or not blocks:
            lines = 0 if remaining else records.first_lines()[footer[0]]
            return [*blocks, replace(last, size=len(text) - len(text.split("\n", lines)[-1]))]
    return blocks


def _check_head(head: str, skipped: int, dialect: Dialect, settings: InputSpec, path: Path) -> None:
    """A quote left open in the header would make names of the rows below it."""
    above = "".join(f"{line}\n" for line in head.split("\n")[:skipped])
    records = parse(above, dialect.separator, dialect.width)
    if records.cells.height < skipped or ends_in_quotes(above, dialect.separator, dialect.width):
        _check_quotes(misquoted_line(above, dialect.separator), 1, path)
        if not settings.line_breaks:
            _refuse_enclosed_rows(above, records, dialect, 1, path)


def _check_quotes(line: int | None, first_line: int, path: Path) -> None:
    if line is not None:
        raise InputError(
            f"Line {first_line + line:,} of {path} has a quote that opens a cell and does not "
            'close at its end; correct it, and write a quote within a quoted cell as "".'
        )


def _refuse_enclosed_rows(
    text: str, records: Records, dialect: Dialect, first_line: int, path: Path
) -> None:
    """Two stray quotes, as in `"5 pipe` and `6"`, are a valid cell with every row between them.

    Cells whose lines look like rows pass only beside another cell of several lines that does not,
    and then only in text with no other stray quote.
    """
    has_prose = False
    suspects = np.zeros(records.cells.height, bool)
    for cells in records.cells:
        breaks = cells.str.count_matches("\n+")
        separators = cells.str.count_matches(dialect.separator, literal=True)
        is_row_like = separators >= _ROW_LIKE * (len(dialect.names) - 1) * breaks
        has_prose |= bool(((breaks > 0) & ~is_row_like).any())
        suspects |= (breaks > 0).fill_null(False).to_numpy()
    if suspects.any() and (not has_prose or has_stray_quotes(text, dialect.separator)):
        row = int(suspects.argmax())
        start, end = first_line + records.first_lines()[row : row + 2]
        raise InputError(
            f"Quotes make one row of lines {start:,} to {end - 1:,} of {path}, which may be "
            "rows of their own; correct the quotes, or set line_breaks = true under [input] in "
            "the spec if they are one."
        )


def write(batches: Iterator[Batch], stream: IO[bytes], settings: InputSpec) -> None:
    for number, batch in enumerate(batches):
        cells = _keep_null_rows(pl.DataFrame({each.values.name: _cells(each) for each in batch}))
        cells.columns = escape_formulas(pl.Series([each.name for each in batch])).to_list()
        text = cells.write_csv(include_header=not number, separator=settings.separator or ",")
        stream.write(text.encode())


def _cells(column: OutputColumn) -> pl.Series:
    values, spelling = column.values, column.type.spelling
    if values.dtype == pl.String:
        return per_distinct(values, escape_formulas)
    is_plain = values.dtype.is_integer() and not spelling.group and spelling.affix == "|"
    return values if is_plain else column.type.spell(values)


def _keep_null_rows(cells: pl.DataFrame) -> pl.DataFrame:
    """Start a row of nulls with `""`, or readers would skip it as an empty row."""
    if not all(column.has_nulls() for column in cells):
        return cells
    is_empty = cells.select(pl.all_horizontal(pl.all().is_null())).to_series()
    return cells.with_columns(cells.to_series().cast(pl.String).set(is_empty, ""))


def _output_settings(extension: str, origin: Origin) -> InputSpec:
    """The input's separator, unless the extension stands for another."""
    separator, was_csv = origin.separator or ",", origin.extension.startswith(".csv")
    if extension.startswith((".tsv", ".tab")):
        separator = "\t"
    elif separator == "\t" and extension.startswith(".csv") and not was_csv:
        separator = ","
    return InputSpec(
        separator=separator, skip_rows=0, header=True, rows_are_data=True, line_breaks=True
    )


FORMAT = FileFormat(
    extensions=(".csv", ".tsv", ".tab", ".txt"),
    read=read,
    write=write,
    output_settings=_output_settings,
    can_be_compressed=True,
    is_line_based=True,
    has_layout=True,
    # People who separate cells with commas write 1.5 and not 1,5.
    implies_decimal_point=lambda origin: origin.separator == ",",
    formula_escape=ESCAPE,
)
