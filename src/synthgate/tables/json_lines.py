"""JSON Lines. Cells are read as text, since each record states its own types."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, islice
from pathlib import Path

import polars as pl

from synthgate.errors import InputError
from synthgate.limits import MAX_COLUMNS, MAX_NESTING
from synthgate.spec.input import InputSpec
from synthgate.tables.blocks import Block, TextFile, index_blocks
from synthgate.tables.header import check_names
from synthgate.tables.origin import Origin, extension_of
from synthgate.tables.source import Source

log = logging.getLogger(__name__)

_SURVEYED_RECORDS = 1_000
_AGREEMENT = 0.8
# Python writes these three constants bare, though JSON has none of them.
_STRING_OR_CONSTANT = re.compile(rb'("(?:[^"\\\n]|\\.)*+"?)|NaN|-?Infinity')


def open_json_lines(path: Path, settings: InputSpec, private: bool) -> Source:
    blocks, _ = index_blocks(TextFile(path, settings.encoding))
    names = list(settings.names or (_agreed_keys(blocks[0]) if private else _all_keys(blocks)))
    check_names(names, str(path))
    return Source(
        dict.fromkeys(names),
        tuple(partial(_load, block, names) for block in blocks),
        Origin("file", extension_of(path)),
    )


def _all_keys(blocks: Iterable[Block]) -> Iterable[str]:
    keys: dict[str, None] = {}
    for block in blocks:
        for record in _keys_by_record(block):
            keys.update(dict.fromkeys(record))
            if len(keys) > MAX_COLUMNS:
                return keys
    return keys


def _agreed_keys(block: Block) -> Iterable[str]:
    """The keys that most records share, in their order. A key is a cell, and names are published.

    Two files that differ by a record and are both accepted have the same keys.
    """
    survey = Counter(islice(_keys_by_record(block), _SURVEYED_RECORDS))
    keys, count = next(iter(survey.most_common(1)), ((), 0))
    if survey and count < max(2, _AGREEMENT * survey.total()):
        raise InputError(
            f"The records of {block.file.path} differ in their keys, and a rare key would be "
            "published as a column name; list the keys as names = [...] under [input] in the spec."
        )
    if any(set(other) - set(keys) for other in survey):
        log.warning(f"Keys that few records of {block.file.path} have are left out.")
    return keys


def _keys_by_record(block: Block) -> Iterator[tuple[str, ...]]:
    for number, line in enumerate(_shallow(block).split(b"\n")):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"Line {block.first_line() + number:,} of {block.file.path} is not a JSON object; "
                "JSON Lines has one object on each line."
            )
        yield tuple(record)


def _shallow(block: Block) -> bytes:
    """The block, unless its nesting would exhaust a parser's stack."""
    data = block.read()
    lines = pl.Series([data.decode()]).str.split("\n").explode()
    for line in lines.filter(lines.str.count_matches(r"[\[{]") > MAX_NESTING):
        brackets = re.findall(r"[][{}]", re.sub(r'"(?:[^"\\]|\\.)*+"?', "", line))
        if max(accumulate(1 if b in "[{" else -1 for b in brackets), default=0) > MAX_NESTING:
            raise InputError(
                f"A line of {block.file.path} nests deeper than the limit of {MAX_NESTING} levels."
            )
    return data


def _load(block: Block, names: list[str]) -> pl.DataFrame:
    data, schema = _shallow(block), dict.fromkeys(names, pl.String)
    if not data.strip():
        return pl.DataFrame(schema=schema)
    if b"NaN" in data or b"Infinity" in data:
        data = _STRING_OR_CONSTANT.sub(lambda match: match[1] or b'"%b"' % match[0], data)
    try:
        return pl.read_ndjson(data, schema=schema)
    except pl.exceptions.PolarsError as error:
        for _ in _keys_by_record(block):
            pass  # raises, naming the line, unless Python is the more lenient
        reason = str(error).splitlines()[0]
        raise InputError(f"{block.file.path} is not valid JSON Lines: {reason:.100}.") from None
