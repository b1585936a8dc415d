"""Parsed rows, back in the kind of table and the stored types that they came in."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import given_name, with_given_names
from synthgate.data.codes import folded
from synthgate.data.origin import Origin
from synthgate.data.types import MOMENTS, ColumnType, Types


def as_stored(values: pl.Series, column: ColumnType | None) -> pl.Series:
    """Parsed values in the type that the input kept them in. Categories stay String."""
    name, values = values.name, values.alias("")
    if column and column.codes and values.dtype == pl.String and _codes_are_numbers(column):
        return values.cast(getattr(pl, column.storage), strict=False).alias(name)
    if column is None or values.dtype != column.dtype:
        return values.alias(name)
    if column.is_ordered and column.spelling.from_text and column.storage == "String":
        values = column.spell(values)
    elif column.kind == "decimal":
        values = values.cast(pl.Decimal(column.precision, column.decimals or 0))
    elif (
        column.kind in MOMENTS
        and column.spelling.format
        and column.storage != type(values.dtype).__name__
    ):
        coding = pl.String if is_categorical(column) else getattr(pl, column.storage)
        values = column.spell(values).cast(coding)
    elif column.storage == "Null" and not values.count():
        values = values.cast(pl.Null)
    return values.alias(name)


def _codes_are_numbers(column: ColumnType) -> bool:
    """Whether the column was stored as numbers that its codes are among, as 0 is among dates."""
    if not column.storage.startswith(("Int", "UInt", "Float")):
        return False
    is_stored = not column.spelling.from_text or column.kind in MOMENTS
    codes = pl.Series(column.codes).cast(getattr(pl, column.storage), strict=False)
    return is_stored and not codes.has_nulls()


def _objects(values: pl.Series, column: ColumnType | None) -> list[Any]:
    """Python objects, of which codes alone are strings unless all cells were."""
    if not (column and column.codes and values.dtype == pl.String) or column.storage == "String":
        return values.to_list()
    pairs = zip(as_stored(column.parse(values), column), values, strict=True)
    return [code if value is None else value for value, code in pairs]


def is_categorical(column: ColumnType | None) -> bool:
    return column is not None and column.storage in ("Categorical", "Enum")


def to_arrow(frame: pl.DataFrame, types: Types) -> Any:
    """An Arrow table with no metadata, whose categories are those present."""
    import pyarrow as pa

    arrays = []
    for values in frame:
        column = types.get(values.name)
        array = as_stored(values, column).rechunk().to_arrow()
        arrays.append(array.dictionary_encode() if is_categorical(column) else array)
    return pa.table(arrays, names=frame.columns)


def give_back(frame: pl.DataFrame, types: Types, origin: Origin) -> Any:
    """Parsed rows as the kind of table that was given, or as a Polars frame for a file."""
    frame = with_given_names(folded(frame, types))
    types = {given_name(name): stored for name, stored in types.items()}
    if origin.kind == "arrow":
        return _to_arrow_as_given(frame, types, origin)
    frame = pl.DataFrame({v.name: as_stored(v, types.get(v.name)) for v in frame})
    if origin.kind == "pandas":
        return _to_pandas(frame, types, origin)
    if origin.kind in ("numpy", "records"):
        return _to_numpy(frame, types, origin)
    frame = pl.DataFrame({v.name: _with_levels(v, types.get(v.name)) for v in frame})
    if origin.kind == "lazy":
        return frame.lazy()
    return frame.to_series() if origin.is_vector else frame


def _with_levels(values: pl.Series, column: ColumnType | None) -> pl.Series:
    if column is None or not is_categorical(column):
        return values
    values = values.alias("")
    if column.storage == "Enum":
        return values.cast(pl.Enum(values.drop_nulls().unique().sort()))
    return values.cast(pl.Categorical)


def _to_arrow_as_given(frame: pl.DataFrame, types: Types, origin: Origin) -> Any:
    """Polars has fewer string, date and time types than Arrow."""
    import pyarrow as pa

    table = to_arrow(frame, types)
    for place, field in enumerate(table.schema):
        given = origin.dtypes.get(field.name, "")
        target = field.type
        if given in ("string", "string_view") and target == pa.large_string():
            target = pa.type_for_alias(given)
        elif given.startswith("dictionary<values=string") and pa.types.is_dictionary(target):
            target = pa.dictionary(pa.int32(), pa.string())
        elif given.startswith("timestamp[s") and pa.types.is_timestamp(target):
            target = pa.timestamp("s", target.tz)
        elif given.startswith(("date", "time3", "time6", "duration")) and pa.types.is_temporal(
            target
        ):
            target = pa.type_for_alias(given)
        table = table.set_column(place, field.name, table[place].cast(target, safe=False))
    return table


def _to_numpy(frame: pl.DataFrame, types: Types, origin: Origin) -> np.ndarray:
    columns = []
    for values in frame:
        given = origin.dtypes.get(values.name)
        array = values.to_numpy(writable=True)
        if given == "object":
            array = np.array(_objects(values, types.get(values.name)), dtype=object)
        elif given and _can_hold(given, values):
            array = array.astype(given)
        columns.append(array)
    if origin.kind == "records":
        fields = [(name, x.dtype) for name, x in zip(frame.columns, columns, strict=True)]
        return np.rec.fromarrays(columns, dtype=fields).view(np.ndarray)
    return columns[0] if origin.is_vector else np.column_stack(columns)


def _can_hold(given: str, values: pl.Series) -> bool:
    """Whether a NumPy type can hold values that a spec or a placeholder may have changed."""
    if given == "str" or values.dtype == pl.String:
        return given == "str" and values.dtype == pl.String and not values.has_nulls()
    return values.dtype.is_temporal() and given.startswith(("datetime", "timedelta"))


def _to_pandas(frame: pl.DataFrame, types: Types, origin: Origin) -> Any:
    import pandas as pd

    table = pd.DataFrame(
        {
            origin.labels.get(values.name, values.name): _to_series(
                values, types.get(values.name), origin.dtypes.get(values.name, "")
            )
            for values in frame
        }
    )
    return table.iloc[:, 0] if origin.is_vector else table


def _to_series(values: pl.Series, stored: ColumnType | None, given: str) -> Any:
    import pandas as pd

    if given == "object":
        return pd.Series(_objects(values, stored), dtype=object)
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
    is_same_kind = (
        (given.startswith("Float") and dtype.is_float())
        or (given.startswith("str") and dtype == pl.String)
        or (given.startswith("datetime64") and dtype == pl.Datetime)
        or (given.startswith("timedelta64") and dtype == pl.Duration)
    )
    return column.astype(given) if is_same_kind or given == "category" else column
