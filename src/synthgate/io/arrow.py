"""Arrow columns as Polars ones, with the types that Polars misreads or lacks."""

import json
from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa

from synthgate.column_names import safe_name
from synthgate.errors import InputError

PARQUET_INTERVAL = "parquet.interval"
"""Parquet's own interval, which Arrow reads as bare bytes."""
EXTENSION_NAME = b"ARROW:extension:name"
_EXTENSION_METADATA = b"ARROW:extension:metadata"

# Polars knows no offset of part of an hour. These zones keep to one all year, so that a local
# midnight stays a midnight; any other becomes UTC. The instants are the same either way.
_ZONES = {
    "+04:30": "Asia/Kabul",
    "+05:30": "Asia/Kolkata",
    "+05:45": "Asia/Kathmandu",
    "+06:30": "Asia/Yangon",
    "+09:30": "Australia/Darwin",
}
_PERIOD_UNITS = {
    "A": "Y",
    "H": "h",
    "min": "m",
    "T": "m",
    "S": "s",
    "L": "ms",
    "U": "us",
    "N": "ns",
}
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_DAY_MS = 86_400_000
_MONTH_DAYS = 30
"""As PostgreSQL and DuckDB count a month of an interval."""


def is_native(field: pa.Field) -> bool:
    """Whether Polars reads such a column of a Parquet file rightly by itself."""
    kind = field.type
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        zone = getattr(kind, "tz", None)
        return kind.unit != "s" and zone == _known_zone(zone)
    return not (_extension(field)[0] or pa.types.is_decimal256(kind) or kind == pa.float16())


def is_period(field: pa.Field) -> bool:
    """Periods are given as text, to be read like a file's dates."""
    return _extension(field)[0] == "pandas.period"


def from_arrow(field: pa.Field, cells: pa.Array | pa.ChunkedArray) -> pl.Series:
    """Each value depends on its own cell and the field alone."""
    name, settings = _extension(field)
    try:
        if name:
            cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
            cells = getattr(cells, "storage", cells)
        values = _EXTENSIONS[name](cells, settings) if name in _EXTENSIONS else _from_storage(cells)
        return values.alias(safe_name(field.name))
    except (pa.ArrowException, pl.exceptions.PolarsError):
        raise InputError(
            f"Column {field.name!r} is of type {field.type}, which cannot be read; convert it."
        ) from None


def _extension(field: pa.Field) -> tuple[str, dict[str, str]]:
    """Until pandas has registered its types, Arrow leaves them in the field's metadata."""
    metadata = field.metadata or {}
    name = getattr(field.type, "extension_name", metadata.get(EXTENSION_NAME, b"").decode())
    if not name.startswith("pandas."):
        return name, {}
    if isinstance(field.type, pa.ExtensionType):
        return name, json.loads(field.type.__arrow_ext_serialize__())
    return name, json.loads(metadata[_EXTENSION_METADATA])


def _from_storage(cells: pa.Array | pa.ChunkedArray) -> pl.Series:
    kind = cells.type
    if pa.types.is_dictionary(kind) and not is_native(values := pa.field("", kind.value_type)):
        chunks = getattr(cells, "chunks", [cells]) or [cells.combine_chunks()]
        return pl.concat(from_arrow(values, each.dictionary.take(each.indices)) for each in chunks)
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        ticks, unit = pl.Series(cells.cast(pa.int64())), kind.unit
        if unit == "s":  # Polars has no seconds, and would let the product wrap around
            ticks, unit = ticks.set(~ticks.is_between(-9 * 10**15, 9 * 10**15), None) * 1_000, "ms"
        is_duration = pa.types.is_duration(kind)
        dtype = pl.Duration(unit) if is_duration else pl.Datetime(unit, _known_zone(kind.tz))
        return ticks.cast(dtype)
    if kind == pa.month_day_nano_interval():
        parts = [
            (p.months, p.days, p.nanoseconds / 1e6) if p else (np.nan,) * 3
            for p in cells.to_pylist()
        ]
        return _durations(np.array(parts, dtype=float).reshape(-1, 3))
    if pa.types.is_decimal256(kind) and kind.precision <= 38:
        cells = cells.cast(pa.decimal128(kind.precision, kind.scale))
    elif pa.types.is_decimal256(kind):
        cells = cells.cast(pa.float64() if kind.scale else pa.string())
    elif kind == pa.float16():
        cells = cells.cast(pa.float32())
    return pl.Series(cells)


def _known_zone(zone: str | None) -> str | None:
    try:
        dtype = pl.Series(pa.array([], pa.timestamp("us", zone))).dtype
    except pl.exceptions.PolarsError:
        return _ZONES.get(zone or "", "UTC")
    return getattr(dtype, "time_zone", None)


def _durations(parts: np.ndarray) -> pl.Series:
    """From rows of months, days and milliseconds."""
    milliseconds = parts @ [_MONTH_DAYS * _DAY_MS, _DAY_MS, 1]
    ticks = pl.Series(np.round(milliseconds * 1_000)).cast(pl.Int64, strict=False)
    return ticks.cast(pl.Duration("us"))


def _parquet_intervals(cells: pa.Array, _settings: dict[str, str]) -> pl.Series:
    raw = pl.Series(cells)
    # The format says unsigned, but DuckDB writes a negative number of days as it is.
    parts = np.frombuffer(b"".join(raw.fill_null(bytes(12))), "<i4").reshape(-1, 3)
    return _durations(np.where(raw.is_null().to_numpy()[:, None], np.nan, parts))


def _uuids(cells: pa.Array, _settings: dict[str, str]) -> pl.Series:
    digits = pl.Series(cells).bin.encode("hex")
    return digits.str.replace(r"^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")


def _periods(cells: pa.Array, settings: dict[str, str]) -> pl.Series:
    """pandas counts periods from 1970. Each is written as pandas does, a week as its first day."""
    ordinals = pl.Series(cells)
    unit, _, anchor = settings["freq"].lstrip("0123456789").partition("-")
    counts = ordinals.fill_null(0).to_numpy()
    if unit == "Q":
        return (ordinals // 4 + 1970).cast(pl.String) + "Q" + (ordinals % 4 + 1).cast(pl.String)
    if unit == "W":
        counts, unit = 7 * counts + (_WEEKDAYS.index(anchor) + 1) % 7 - 10, "D"
    elif unit == "B":
        counts, unit = counts + 2 * ((counts + 3) // 5), "D"
    moments = counts.astype(f"M8[{_PERIOD_UNITS.get(unit, unit)}]")
    text = pl.Series(np.datetime_as_string(moments).tolist(), dtype=pl.String)
    text = text.str.replace(r"T(\d\d)$", "T${1}:00").str.replace("T", " ")
    return text.set(ordinals.is_null(), None)


def _intervals(cells: pa.Array, settings: dict[str, str]) -> pl.Series:
    """As labels, such as `(20, 30]`."""
    left, right = (_from_storage(end).cast(pl.String) for end in cells.flatten())
    opening = "[" if settings["closed"] in ("left", "both") else "("
    closing = "]" if settings["closed"] in ("right", "both") else ")"
    return opening + left + ", " + right + closing


_EXTENSIONS: dict[str, Callable[[pa.Array, dict[str, str]], pl.Series]] = {
    "arrow.uuid": _uuids,
    "arrow.bool8": lambda cells, _: pl.Series(cells).cast(pl.Boolean),
    "pandas.period": _periods,
    "pandas.interval": _intervals,
    PARQUET_INTERVAL: _parquet_intervals,
}
