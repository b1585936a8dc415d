"""Parsed rows, back in the kind of table and the stored types that they came in."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.source import Origin
from synthgate.data.types import CATEGORICAL, MOMENTS, ColumnType, Types
from synthgate.io.registry import Batch, OutputColumn, batch_of


def to_input_form(frame: pl.DataFrame, types: Types, origin: Origin) -> Any:
    """Parsed rows as the kind of table that was given, or as a Polars frame for a file."""
    batch = batch_of(frame, types, origin)
    if origin.kind == "arrow":
        return _to_arrow_as_given(batch, origin)
    batch = [OutputColumn(as_stored(each.values, each.type), each.type) for each in batch]
    if origin.kind == "pandas":
        return _to_pandas(batch, origin)
    if origin.kind in ("numpy", "records"):
        return _to_numpy(batch, origin)
    frame = pl.DataFrame({each.name: _with_levels(each.values, each.type) for each in batch})
    if origin.kind == "lazy":
        return frame.lazy()
    return frame.to_series() if origin.is_vector else frame


def as_stored(values: pl.Series, column: ColumnType) -> pl.Series:
    """Parsed values in the type that the input kept them in. Categories stay String."""
    if column.codes and values.dtype == pl.String and _codes_are_numbers(column):
        return values.cast(getattr(pl, column.storage), strict=False)
    if values.dtype != column.dtype:
        return values
    if column.is_ordered and column.spelling.from_text and column.storage == "String":
        return column.spell(values)
    if column.kind == "decimal":
        return values.cast(pl.Decimal(column.precision, column.decimals or 0))
    is_converted = column.storage != type(values.dtype).__name__
    if column.kind in MOMENTS and column.spelling.format and is_converted:
        coding = pl.String if column.storage in CATEGORICAL else getattr(pl, column.storage)
        return column.spell(values).cast(coding)
    return values.cast(pl.Null) if column.storage == "Null" and not values.count() else values


def _codes_are_numbers(column: ColumnType) -> bool:
    """Whether the column was stored as numbers that its codes are among, as 0 is among dates."""
    if not column.storage.startswith(("Int", "UInt", "Float")):
        return False
    is_stored = not column.spelling.from_text or column.kind in MOMENTS
    codes = pl.Series(column.codes).cast(getattr(pl, column.storage), strict=False)
    return is_stored and not codes.has_nulls()


def _objects(values: pl.Series, column: ColumnType) -> list[Any]:
    """Python objects, of which codes alone are strings unless all cells were."""
    if not (column.codes and values.dtype == pl.String) or column.storage == "String":
        return values.to_list()
    pairs = zip(as_stored(column.parse(values), column), values, strict=True)
    return [code if value is None else value for value, code in pairs]


def _categories(values: pl.Series, column: ColumnType) -> pl.Series:
    """The declared levels in their order, and then any others that are present."""
    present = values.cast(pl.String).drop_nulls().unique().sort()
    return pl.Series(column.levels, dtype=pl.String).append(present).unique(maintain_order=True)


def _with_levels(values: pl.Series, column: ColumnType) -> pl.Series:
    if column.storage == "Enum":
        return values.cast(pl.Enum(_categories(values, column)))
    return values.cast(pl.Categorical) if column.storage == "Categorical" else values


def to_arrow(batch: Batch) -> Any:
    """An Arrow table with no metadata, whose categories are those declared or present."""
    import pyarrow as pa
    import pyarrow.compute as pc

    arrays = []
    for column in batch:
        array = as_stored(column.values, column.type).rechunk().to_arrow()
        if column.type.levels:
            levels = _categories(column.values, column.type).to_arrow()
            places = pc.index_in(array, levels)
            array = pa.DictionaryArray.from_arrays(places, levels, ordered=True)
        elif column.type.storage in CATEGORICAL:
            array = array.dictionary_encode()
        arrays.append(array)
    return pa.table(arrays, names=[column.name for column in batch])


def _to_arrow_as_given(batch: Batch, origin: Origin) -> Any:
    """Polars has fewer string, date and time types than Arrow."""
    import pyarrow as pa

    table = to_arrow(batch)
    for place, column in enumerate(batch):
        given, target = origin.dtypes.get(column.values.name, ""), table[place].type
        is_temporal = given.startswith(("date", "time3", "time6", "duration"))
        if given in ("string", "string_view") and target == pa.large_string():
            target = pa.type_for_alias(given)
        elif given.startswith("dictionary<values=string") and pa.types.is_dictionary(target):
            target = pa.dictionary(pa.int32(), pa.string(), target.ordered)
        elif given.startswith("timestamp[s") and pa.types.is_timestamp(target):
            target = pa.timestamp("s", target.tz)
        elif is_temporal and pa.types.is_temporal(target):
            target = pa.type_for_alias(given)
        table = table.set_column(place, column.name, table[place].cast(target, safe=False))
    return table


def _to_numpy(batch: Batch, origin: Origin) -> np.ndarray:
    arrays = {}
    for column in batch:
        given = origin.dtypes.get(column.values.name)
        array = column.values.to_numpy(writable=True)
        if given == "object":
            array = np.array(_objects(column.values, column.type), dtype=object)
        elif given and _can_hold(given, column.values):
            array = array.astype(given)
        arrays[column.name] = array
    columns = list(arrays.values())
    if origin.kind == "records":
        fields = [(name, array.dtype) for name, array in arrays.items()]
        return np.rec.fromarrays(columns, dtype=fields).view(np.ndarray)
    return columns[0] if origin.is_vector else np.column_stack(columns)


def _can_hold(given: str, values: pl.Series) -> bool:
    """Whether a NumPy type can hold values that a spec or a placeholder may have changed."""
    if given == "str" or values.dtype == pl.String:
        return given == "str" and values.dtype == pl.String and not values.has_nulls()
    return values.dtype.is_temporal() and given.startswith(("datetime", "timedelta"))


def _to_pandas(batch: Batch, origin: Origin) -> Any:
    import pandas as pd

    columns = {origin.labels.get(c.values.name, c.name): _to_series(c, origin) for c in batch}
    table = pd.DataFrame(columns)
    return table.iloc[:, 0] if origin.is_vector else table


def _to_series(output: OutputColumn, origin: Origin) -> Any:
    import pandas as pd

    values, given = output.values, origin.dtypes.get(output.values.name, "")
    if given == "object":
        return pd.Series(_objects(values, output.type), dtype=object)
    if given.startswith("period"):
        with suppress(ValueError):  # a pooled level is no period
            return pd.Series(values.cast(pl.String).to_list(), dtype=given)
    if given.endswith("[pyarrow]"):
        array = values.rechunk().to_arrow()
        return pd.Series(array, dtype=pd.ArrowDtype(array.type))
    is_masked = given[:1].isupper() or given == "boolean" or values.has_nulls()
    dtype = values.dtype
    if dtype.is_integer() and is_masked:
        column = pd.Series(values.to_list(), dtype=str(dtype))  # the names agree: Int64, UInt16
    elif dtype == pl.Boolean and is_masked:
        column = pd.Series(values.to_list(), dtype="boolean")
    else:
        column = values.to_pandas(date_as_object=True)
    if given == "category" and output.type.levels:
        levels = _categories(values, output.type).to_list()
        return column.astype(pd.CategoricalDtype(levels, ordered=True))
    is_same_kind = (
        (given.startswith("Float") and dtype.is_float())
        or (given.startswith("str") and dtype == pl.String)
        or (given.startswith("datetime64") and dtype == pl.Datetime)
        or (given.startswith("timedelta64") and dtype == pl.Duration)
    )
    return column.astype(given) if is_same_kind or given == "category" else column
