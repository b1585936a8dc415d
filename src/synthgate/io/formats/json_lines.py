"""JSON Lines. Cells are read as text, since each record states its own types."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from synthgate.column_names import given_name, with_safe_names
from synthgate.data.source import Source
from synthgate.data.text.cells import tidy_cells
from synthgate.data.types import ColumnType
from synthgate.errors import InputError
from synthgate.io.blocks import Block, TextFile
from synthgate.io.header import check_names
from synthgate.io.output_frames import as_stored
from synthgate.io.registry import Batch, FileFormat, OutputColumn, ReadOptions
from synthgate.limits import FEWEST_UNITS, MAX_NESTING
from synthgate.spec.sections import InputSpec

log = logging.getLogger(__name__)

Keys = tuple[str, ...]

# Round numbers, not tuned.
_MANY_UNITS = 2 * FEWEST_UNITS
_MOST_KEY_LISTS = 100_000
# Python writes these three constants bare, though JSON has none of them.
_STRING_OR_CONSTANT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|NaN|-?Infinity')
DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_LIST_THEM = "list the keys to read as names = [...] under [input] in the spec."


def read(path: Path, options: ReadOptions) -> Source:
    file = TextFile(path, options.settings.encoding)
    return source_of([block for block, _ in file.blocks()], options)


def source_of(blocks: Sequence[Block], options: ReadOptions) -> Source:
    """The table whose records are the lines of these blocks."""
    unit = options.unit and given_name(options.unit)
    names = options.settings.names or _shared_keys(blocks, unit)
    check_names(names, str(blocks[0].file.path))
    return Source(dict.fromkeys(names), tuple(partial(_load, block, names) for block in blocks))


def json_cells(text: str, names: Iterable[str]) -> pl.DataFrame:
    """The cells under these keys, of lines that are not `too_deep`. A fault is Polars' error."""
    schema = dict.fromkeys(names, pl.String)
    if not text.strip(" \t\n"):
        return with_safe_names(pl.DataFrame(schema=schema))
    if "NaN" in text or "Infinity" in text:
        text = _STRING_OR_CONSTANT.sub(lambda match: match[1] or f'"{match[0]}"', text)
    return with_safe_names(pl.read_ndjson(text.encode(), schema=schema))


def too_deep(lines: pl.Series) -> pl.Series:
    """The lines whose nesting might exhaust a parser's stack."""
    deep = (lines.str.count_matches(r"[\[{]") > MAX_NESTING).to_numpy(writable=True)
    for index in np.flatnonzero(deep):
        brackets = re.findall(r"[][{}]", re.sub(r'"(?:[^"\\]|\\.)*+"?', "", lines[int(index)]))
        depths = accumulate(1 if bracket in "[{" else -1 for bracket in brackets)
        deep[index] = max(depths, default=0) > MAX_NESTING
    return pl.Series(deep)


def _shared_keys(blocks: Sequence[Block], unit: str | None) -> Keys:
    """The keys that many units have. A key is a cell of its record, and names are published.

    A key is left out or read only where one unit more or less could not change that, and the
    same goes for their order: two files that differ by a unit and are both accepted agree.
    """
    path = blocks[0].file.path
    lists, votes = _key_lists(blocks, unit)
    total = votes.unique("unit")["count"].sum()
    if not total:
        raise InputError(f"{path} is empty.")
    # Counts past _MANY_UNITS do not matter here.
    counts = _units_by(votes.group_by("list").head(_MANY_UNITS), lists)
    kept = {key for key, count in counts.items() if count >= min(_MANY_UNITS, total)}
    for key, count in counts.items():
        if key not in kept and count >= min(FEWEST_UNITS, total / 2):
            raise InputError(
                f"Few records of {path} have the key {key!r:.60}, and it would be published as a "
                f"column name; {_LIST_THEM}"
            )
    if len(kept) < len(counts):
        log.warning(
            f"Keys that fewer than {FEWEST_UNITS} units of {path} have are left out; to keep one, "
            + _LIST_THEM
        )
    check_names(list(kept), str(path))

    places: dict[Keys, int] = {}
    own = ([key for key in keys if key in kept] for keys in lists)
    support = _units_by(votes, [[str(places.setdefault(tuple(k), len(places)))] for k in own])
    most = max(support.values())
    orders = {
        (*keys, *sorted(kept.difference(keys)))
        for keys, place in places.items()
        if support[str(place)] == most
    }
    if len(orders) > 1 or most < min(FEWEST_UNITS, total / 2):
        raise InputError(f"The records of {path} agree on no order of their keys; {_LIST_THEM}")
    return orders.pop()


def _key_lists(blocks: Sequence[Block], unit: str | None) -> tuple[list[Keys], pl.DataFrame]:
    """The lists of keys that records have, and which units have each.

    Where each record is a unit, those of a block with one list stand as one, with their count.
    """
    lists: dict[Keys, int] = {}
    votes = []
    for number, block in enumerate(blocks):
        found = [lists.setdefault(tuple(record), len(lists)) for record in _records(block)]
        if len(lists) > _MOST_KEY_LISTS:
            raise InputError(f"The records of {block.file.path} differ in their keys; {_LIST_THEM}")
        frame = pl.DataFrame({"list": found}, {"list": pl.Int64})
        if unit is None:
            group = pl.col("list") * len(blocks) + number
            votes.append(frame.group_by("list").len("count").with_columns(unit=group))
        else:
            # At least as many spellings count as one unit here as anywhere later.
            labels = tidy_cells(_load(block, [unit]).to_series()).str.to_lowercase()
            labels = labels.cast(pl.Float64, strict=False).cast(pl.String).fill_null(labels)
            votes.append(frame.with_columns(unit=labels.hash(), count=1).unique())
    return list(lists), pl.concat(votes)


def _units_by(votes: pl.DataFrame, labels: Sequence[Sequence[str]]) -> dict[str, int]:
    """How many units have each label, given the labels of each list of keys."""
    of_list = pl.Series("label", labels, dtype=pl.List(pl.String))
    pairs = votes.with_columns(of_list.gather(votes["list"])).explode("label").drop_nulls("label")
    counts = pairs.unique(["label", "unit"]).group_by("label").agg(pl.col("count").sum())
    return dict(counts.sort("label").iter_rows())


def _records(block: Block) -> Iterator[dict[str, object]]:
    for number, line in enumerate(_read_within_nesting_limit(block).split("\n"), block.first_line):
        if not line.strip(" \t"):
            continue
        try:
            record = DECODER.decode(line)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"Line {number:,} of {block.file.path} is not a JSON object; JSON Lines has one "
                "object on each line. If the file is one array, end its name in .json."
            )
        yield record


def _read_within_nesting_limit(block: Block) -> str:
    text = block.read()
    if (deep := too_deep(pl.Series([text]).str.split("\n").explode())).any():
        raise InputError(
            f"Line {block.first_line + deep.arg_true()[0]:,} of {block.file.path} nests deeper "
            f"than the limit of {MAX_NESTING} levels."
        )
    return text


def _load(block: Block, names: Sequence[str]) -> pl.DataFrame:
    try:
        return json_cells(_read_within_nesting_limit(block), names)
    except pl.exceptions.PolarsError as error:
        for _ in _records(block):
            pass  # raises, naming the line, unless Python is the more lenient
        reason = str(error).splitlines()[0]
        if "InvalidNumber" in reason:
            raise InputError(
                f"{block.file.path} has a number too large to be read; write it in quotes."
            ) from None
        raise InputError(f"{block.file.path} is not valid JSON Lines: {reason:.100}.") from None


def write(batches: Iterator[Batch], stream: IO[bytes], _settings: InputSpec) -> None:
    for batch in batches:
        stream.write(lines_of(batch).encode())


def lines_of(batch: Batch) -> str:
    if not any(column.type.codes for column in batch):
        return pl.DataFrame({c.name: _values(c.values, c.type) for c in batch}).write_ndjson()
    members = (pl.lit(_members(column)) for column in batch)
    return str(pl.select(("{" + pl.concat_str(members, separator=",") + "}\n").str.join()).item())


def _members(column: OutputColumn) -> pl.Series:
    """`"name":value` for each row, where a number stays a number and its code a string."""

    def encode(cells: pl.Series) -> pl.Series:
        objects = pl.DataFrame({column.name: cells}).to_struct("").struct.json_encode()
        return objects.str.strip_prefix("{").str.strip_suffix("}")

    if not column.type.codes:
        return encode(_values(column.values, column.type))
    values, codes = column.type.parse(column.values), as_stored(column.values, column.type)
    return encode(_values(values, column.type)).zip_with(values.is_not_null(), encode(codes))


def _values(values: pl.Series, column: ColumnType) -> pl.Series:
    """Numbers and true or false as themselves, unless JSON would lose their spelling or value."""
    if values.dtype.is_temporal() or (column.is_ordered and column.storage == "String"):
        stored = as_stored(values, column)
        return stored if stored.dtype.is_numeric() else column.spell(values)
    is_worded = values.dtype == pl.Boolean and not column.spelling.says_true_and_false
    is_infinite = values.dtype.is_float() and values.is_infinite().any()
    return column.spell(values) if is_worded or is_infinite else values


FORMAT = FileFormat(
    extensions=(".jsonl", ".ndjson"),
    read=read,
    write=write,
    can_be_compressed=True,
    is_line_based=True,
)
