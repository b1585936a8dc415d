"""From raw cells to values, each cell on its own."""

from dataclasses import replace

import polars as pl

from synthgate.data.codes import companions, split_codes
from synthgate.data.source import Source
from synthgate.data.types import Types


def parse_frame(frame: pl.DataFrame, types: Types) -> pl.DataFrame:
    """The columns in `types`, each cell parsed on its own. Codes go to their companions."""
    derived = {own: name for own, name in companions(types).items() if own not in frame.columns}
    columns = {name: types[name].parse(frame[name]) for name in types if name not in derived}
    for own, name in derived.items():
        cells = frame[name]
        columns[name], columns[own] = split_codes(cells, columns.get(name, cells), types[own].codes)
    return pl.DataFrame({name: columns[name] for name in types})


def parse_source(source: Source, types: Types) -> Source:
    return replace(source.map(lambda frame, _: parse_frame(frame, types)), types=types)
