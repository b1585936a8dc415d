"""Tables in memory: Polars, pandas, Arrow and NumPy."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import safe_name, with_safe_names
from synthgate.data.source import Origin, Source
from synthgate.data.text.cells import DECIMAL, DURATION, LITERAL
from synthgate.data.types import ColumnType, type_of
from synthgate.errors import InputError
from synthgate.io.header import check_names
from synthgate.io.registry import ReadOptions

PANDAS_INDEX = "__index_level_"
"""How the name of a column begins in which pandas has saved an index with no name."""
_LABEL = "The table"
_PLAIN_OBJECTS = (Real, np.bool_, date, datetime, time)


def stored_types(
    schema: Mapping[str, pl.DataType], dropped: tuple[str, ...]
) -> dict[str, ColumnType | None]:
    for name, dtype in schema.items():
        if (dtype.is_nested() or dtype in (pl.Binary, pl.Object)) and name not in dropped:
            raise InputError(
                f"Column {name!r} is of type {dtype.base_type()}, not of single values; "
                "flatten it, or leave it out with --drop."
            )
    return {name: type_of(dtype) for name, dtype in schema.items()}


def open_frame(table: Any, options: ReadOptions) -> Source:
    pandas = sys.modules.get("pandas")
    inferred: list[str] = []
    if isinstance(table, pl.DataFrame):
        frame, origin = table, Origin("polars")
    elif isinstance(table, pl.Series):
        frame, origin = table.to_frame(), Origin("polars", is_vector=True)
    elif isinstance(table, pl.LazyFrame):
        # A query need not give its rows in the same order twice, so it is run once.
        frame, origin = table.collect(), Origin("lazy")
    elif isinstance(table, np.ndarray):
        frame, origin, inferred = _from_numpy(table)
    elif pandas and isinstance(table, pandas.DataFrame | pandas.Series):
        frame, origin, inferred = _from_pandas(table, options)
    elif hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        frame, origin, inferred = _from_arrow(table)
    else:
        raise InputError(
            f"A {type(table).__name__} is not a table; give a path, a pandas, Polars or Arrow "
            "table, or a NumPy array."
        )
    check_names(frame.columns, _LABEL)
    frame = with_safe_names(frame)
    # Polars carries the Arrow types that it does not know, such as pandas' periods, unread.
    if unread := [n for n, dtype in frame.schema.items() if isinstance(dtype, pl.BaseExtension)]:
        read, _, periods = _from_arrow(frame[unread].to_arrow())
        frame, inferred = frame.with_columns(read), inferred + periods
    types = stored_types(frame.schema, options.dropped) | dict.fromkeys(inferred)
    for name, given in origin.dtypes.items():
        if given == "category" and frame.schema[name] == pl.String:
            types[name] = ColumnType("text", "Categorical")
    return replace(Source.of(frame, types), origin=origin)


def _type_name(dtype: object) -> str:
    """A name alone, without a dictionary's index type, which hints at how many levels it has."""
    return re.sub(r", indices=\w+", "", str(dtype))


def _from_arrow(table: Any) -> tuple[pl.DataFrame, Origin, list[str]]:
    import pyarrow as pa

    from synthgate.io.arrow import from_arrow, is_period

    table = pa.table(table)
    check_names(table.schema.names, _LABEL)
    dtypes = {safe_name(field.name): _type_name(field.type) for field in table.schema}
    frame = pl.DataFrame(list(map(from_arrow, table.schema, table.columns)))
    periods = [safe_name(field.name) for field in table.schema if is_period(field)]
    return frame, Origin("arrow", dtypes=dtypes), periods


def _from_numpy(array: np.ndarray) -> tuple[pl.DataFrame, Origin, list[str]]:
    if array.ndim not in (1, 2) or (array.dtype.names and array.ndim == 2):
        raise InputError(f"An array of shape {array.shape} is not a table of rows and columns.")
    if array.dtype.names:
        columns = {safe_name(name): array[name] for name in array.dtype.names}
    else:
        columns = {str(i): x for i, x in enumerate(array.T if array.ndim == 2 else [array])}
    check_names(list(columns), _LABEL)
    origin = Origin(
        "records" if array.dtype.names else "numpy",
        # The width of a string type is that of the longest value, so it is not kept.
        dtypes={n: "str" if x.dtype.kind in "US" else x.dtype.name for n, x in columns.items()},
        is_vector=array.ndim == 1,
    )
    frame = pl.DataFrame({name: _from_vector(name, x) for name, x in columns.items()})
    return frame, origin, [name for name, x in columns.items() if x.dtype == object]


def _from_vector(name: str, values: np.ndarray) -> pl.Series:
    kind = values.dtype.kind
    if isinstance(values, np.ma.MaskedArray):
        return _from_vector(name, values.data).set(pl.Series(np.ma.getmaskarray(values)), None)
    if kind == "O":
        return _object_cells(name, values)
    if kind in "UST":
        return pl.Series((values.astype(str) if kind == "S" else values).tolist(), dtype=pl.String)
    if kind in "mM" and not values.dtype.name.endswith(("[ms]", "[us]", "[ns]", "datetime64[D]")):
        given, values = values, values.astype(f"{kind}8[ms]")
        if np.can_cast(given.dtype, values.dtype):
            values[values.astype(given.dtype) != given] = "NaT"  # it has wrapped around
    if kind not in "biufmM":
        raise InputError(f"Column {name!r} is of type {values.dtype}, which cannot be modelled.")
    return pl.Series(np.ascontiguousarray(values, values.dtype.newbyteorder("=")))


def _object_cells(name: str, values: np.ndarray) -> pl.Series:
    """Objects as text, each on its own, since no one of them may decide the column's type."""

    def text(value: object) -> str | None:
        if isinstance(value, str):
            return LITERAL + value
        if isinstance(value, list | tuple | dict | set | np.ndarray | bytes):
            raise InputError(
                f"Column {name!r} holds a {type(value).__name__}, not single values; "
                "flatten it, or leave it out with --drop."
            )
        written = None if value is None else str(value)
        if written is None or written in ("nan", "NaN", "NaT", "<NA>"):
            return None
        if isinstance(value, Decimal):
            return f"{DECIMAL}{value:f}"
        if isinstance(value, timedelta):
            return duration_cell(value)
        return written if isinstance(value, _PLAIN_OBJECTS) else LITERAL + written

    return pl.Series([text(value) for value in values], dtype=pl.String)


def duration_cell(length: timedelta) -> str:
    """Such as 25:10:00, marked so that a short one is not taken for a time of day."""
    hours, rest = divmod(abs(length), timedelta(hours=1))
    clock = f"{datetime.min + timedelta(0, rest.seconds, rest.microseconds):%M:%S.%f}"
    sign = "-" if length < timedelta(0) else ""
    return f"{DURATION}{sign}{hours}:{clock.removesuffix('000').removesuffix('.000')}"


def _from_pandas(table: Any, options: ReadOptions) -> tuple[pl.DataFrame, Origin, list[str]]:
    for place, name in enumerate(table.index.names if options.strict else ()):
        if name is not None and not table.index.get_level_values(place).is_unique:
            raise InputError(
                f"The index {name!r} repeats, as a person's key would, and an index is not read; "
                "make it a column with reset_index(), or discard it with reset_index(drop=True)."
            )
    is_vector = table.ndim == 1
    table = table.to_frame() if is_vector else table
    names = [safe_name(str(label)) for label in table.columns]
    check_names(names, _LABEL)
    columns = {name: table.iloc[:, place] for place, name in enumerate(names)}
    origin = Origin(
        "pandas",
        labels={
            name: int(label) if isinstance(label, Integral) else float(label)
            for name, label in zip(names, table.columns, strict=True)
            if isinstance(label, Real)
        },
        dtypes={name: _type_name(column.dtype) for name, column in columns.items()},
        is_vector=is_vector,
    )
    inferred = [name for name in names if origin.dtypes[name] == "object"]
    for name in {*inferred} & {*options.dropped}:
        columns[name] = columns[name].astype("string")
    frame = pl.DataFrame({name: _from_series(name, column) for name, column in columns.items()})
    periods = [name for name in names if origin.dtypes[name].startswith("period")]
    return frame, origin, inferred + periods


def _from_series(name: str, column: Any) -> pl.Series:
    import pyarrow as pa

    from synthgate.io.arrow import from_arrow

    if str(column.dtype) == "category":
        levels = column.cat.categories.to_series()
        levels = levels.astype("string") if levels.dtype == object else levels
        codes = pl.Series(column.cat.codes.to_numpy()).cast(pl.UInt32, strict=False)
        return _from_series(name, levels).gather(codes)
    if isinstance(column.dtype, np.dtype):
        return _from_vector(name, column.to_numpy())
    if str(column.dtype).startswith("Sparse"):
        return _from_series(name, column.sparse.to_dense())
    try:
        cells = pa.array(column)
    except (pa.ArrowException, TypeError):
        return _object_cells(name, column.to_numpy(object))
    return from_arrow(pa.field(name, cells.type), cells)
