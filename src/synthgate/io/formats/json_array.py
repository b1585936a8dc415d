"""A JSON array of objects. Each is put on a line of its own, and read as JSON Lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from synthgate.data.source import Source
from synthgate.errors import InputError
from synthgate.io.blocks import BLOCK_BYTES, Block, TextFile
from synthgate.io.formats.json_lines import DECODER, lines_of, source_of
from synthgate.io.registry import Batch, FileFormat, ReadOptions
from synthgate.limits import MAX_NESTING
from synthgate.spec.sections import InputSpec

_OPENING = re.compile(r"\s*\[\s*")
_COMMA = re.compile(r"\s*,\s*")
_CLOSING = re.compile(r"\s*\]\s*\Z")


@dataclass(frozen=True)
class _HeldBlock(Block):
    text: str = field(repr=False)
    carries_rows = True

    def read(self) -> str:
        return self.text


def read(path: Path, options: ReadOptions) -> Source:
    file = TextFile(path, options.settings.encoding)
    with file.explain_errors(), file.open() as stream:
        text = stream.read()
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    groups: list[list[str]] = [[]]
    size = 0
    for line in _objects(text, path):
        if size > BLOCK_BYTES * len(groups):
            groups.append([])
        groups[-1].append(line)
        size += len(line)
    blocks, first = [], 1
    for lines in groups:
        blocks.append(_HeldBlock(file, 0, 0, first, (0, 0), "\n".join(lines)))
        first += len(lines)
    return source_of(blocks, options)


def _objects(text: str, path: Path) -> Iterator[str]:
    """The text of each, on one line. A line break is never within a JSON string."""
    gap, end = _OPENING.match(text), 0
    if gap is None:
        raise InputError(
            f"{path} is not a JSON array of objects. If it has an object on each line, end its "
            'name in .jsonl; from pandas, save it with orient="records".'
        )
    if _CLOSING.match(text, gap.end()):
        return
    try:
        while gap:
            record, end = DECODER.raw_decode(text, gap.end())
            if not isinstance(record, dict):
                raise json.JSONDecodeError("Expecting an object", text, gap.end())
            yield text[gap.end() : end].replace("\n", " ")
            gap = _COMMA.match(text, end)
        if not _CLOSING.match(text, end):
            raise json.JSONDecodeError("Expecting ',', or ']' and nothing more", text, end)
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not a JSON array of objects. {error}.") from None
    except RecursionError:
        raise InputError(f"{path} nests deeper than the limit of {MAX_NESTING} levels.") from None


def write(batches: Iterator[Batch], stream: IO[bytes], _settings: InputSpec) -> None:
    stream.write(b"[")
    gap = "\n"
    for lines in filter(None, map(lines_of, batches)):
        stream.write((gap + lines.removesuffix("\n").replace("\n", ",\n")).encode())
        gap = ",\n"
    stream.write(b"\n]\n")


FORMAT = FileFormat(extensions=(".json",), read=read, write=write, can_be_compressed=True)
