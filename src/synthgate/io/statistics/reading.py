"""Reading a statistics file as cells of text, whose types are then inferred as those of CSV are.

A stored type would tell of the rows: Stata's `compress` picks the narrowest that holds them, and
any one of them may be a code such as `.a`.
"""

import io
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from synthgate.column_names import safe_name
from synthgate.data.declared_types import text_type
from synthgate.data.source import Origin, Source
from synthgate.data.text.cell_forms import holds_contact
from synthgate.data.text.cells import DURATION
from synthgate.data.text.dates import ISO_DATE
from synthgate.data.text.durations import format_durations
from synthgate.data.types import ColumnType, null_outside_calendar
from synthgate.data.variables import LabelledValue, Variable
from synthgate.errors import InputError
from synthgate.io.compression import explain_read_errors, open_bytes
from synthgate.io.header import check_names
from synthgate.io.registry import ReadOptions, input_extension, split_compression
from synthgate.io.statistics.labels import Values, labelled_numbers, number_cells
from synthgate.io.statistics.package import Package, TimeKind, library
from synthgate.spec.sections import ColumnSpec

log = logging.getLogger(__name__)

_TIME_TYPES: dict[TimeKind | None, ColumnType] = {
    "date": text_type("date").with_spelling(format=ISO_DATE),
    "datetime": text_type("datetime").with_spelling(format=f"{ISO_DATE} %H:%M:%S%.f"),
}


def read(package: Package, path: Path, options: ReadOptions) -> Source:
    data, about = _parse(package, path, options.settings.encoding)
    check_names(list(data), str(path))
    labels = _variable_labels(about, options.dropped)
    columns, types, variables = {}, {}, {}
    for given in list(data):
        name, shown = safe_name(given), about.original_variable_types[given] or ""
        is_number = about.readstat_variable_types[given] != "string"
        kind = package.kind_of(shown) if is_number else None
        if is_number:
            declared = options.columns.get(name, ColumnSpec())
            columns[name], values = _numbers(data.pop(given), given, about, package, declared)
        else:
            columns[name], values = _strings(data.pop(given), given, about)
        types[name] = _TIME_TYPES.get(kind) if is_number else ColumnType("text")
        if name not in options.dropped:
            kept = shown if kind else package.kept_format(shown)
            variables[name] = Variable(package.name, is_number, labels.get(given), kept, *values)
    return replace(Source.of(pl.DataFrame(columns), types), origin=Origin(variables=variables))


def _parse(package: Package, path: Path, encoding: str | None) -> tuple[dict[str, list[Any]], Any]:
    pyreadstat = library()
    parser = package.parsers[split_compression(input_extension(path))[0]]
    with explain_read_errors(path), open_bytes(path) as file:
        contents = file.read()
    try:
        if package.is_cut_short(contents):
            raise ValueError("it is cut short; copy or save it again")
        # The library knows few formats of dates, and one far date would make it raise.
        data, about = pyreadstat._readstat_parser.parser_entry_point(
            io.BytesIO(contents),
            parser,
            encoding=encoding,
            user_missing=True,
            disable_datetime_conversion=True,
            output_format="dict",
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OSError) as error:
        reason = str(error).rstrip(".")
        if isinstance(error, UnicodeError) or "encoding" in reason or "character set" in reason:
            reason = "its text is in another encoding; name that with --encoding, such as cp1252"
        raise InputError(f"Cannot read {path} as a file of {package.name}: {reason}.") from None
    return data, about


def _variable_labels(about: Any, dropped: tuple[str, ...]) -> dict[str, str]:
    """They are published, as names are. Stata makes those like `name==Ann Lee` from the rows."""
    labels = {n: t for n, t in about.column_names_to_labels.items() if t and n not in dropped}
    texts = pl.Series(labels.values(), dtype=pl.String)
    quotes_a_value = texts.str.contains("==", literal=True) | holds_contact(texts)
    if withheld := [name for name, flag in zip(labels, quotes_a_value, strict=True) if flag]:
        log.info("These labels may quote a row, and are left out: %s.", ", ".join(withheld))
    return {name: label for name, label in labels.items() if name not in withheld}


def _strings(stored: list[Any], name: str, about: Any) -> tuple[pl.Series, tuple[Values, Values]]:
    """They are read as they are, whatever their labels. An empty one is null."""
    labels = about.variable_value_labels.get(name, {})
    missing = [each["lo"] for each in about.missing_ranges.get(name, ())]
    values = tuple(
        LabelledValue(value, value, labels.get(value), "value" if value in missing else None)
        for value in dict.fromkeys([*labels, *missing])
        if isinstance(value, str)
    )
    return pl.Series(stored, dtype=pl.String).replace("", None), ((), values)


def _numbers(
    stored: list[Any], name: str, about: Any, package: Package, declared: ColumnSpec
) -> tuple[pl.Series, tuple[Values, Values]]:
    letters = None
    if name in about.missing_user_values:
        letters = pl.Series([x if isinstance(x, str) else None for x in stored], dtype=pl.String)
        stored = [None if isinstance(x, str) else x for x in stored]
    numbers = pl.Series(stored, dtype=pl.Float64).fill_nan(None)
    missing: dict[float, str] = {}
    for span in about.missing_ranges.get(name, ()):
        # LOWEST and HIGHEST come as NaN or as infinities.
        low, high = pl.Series([span["lo"], span["hi"]], dtype=pl.Float64).fill_nan(None)
        inside = numbers.filter(numbers.clip(low, high) == numbers).unique().sort()
        missing |= {low: "value"} if low == high else dict.fromkeys(inside, "range")
    labels = {
        value if isinstance(value, str) else float(value): label
        for value, label in about.variable_value_labels.get(name, {}).items()
        if value == value and (package.has_letters or not isinstance(value, str))
    }
    public, values = labelled_numbers(labels, missing, declared) if labels or missing else ((), ())

    is_single = about.readstat_variable_types[name] == "float"  # so that 0.1 stays 0.1
    cells = number_cells(numbers.cast(pl.Float32) if is_single else numbers)
    if kind := package.kind_of(about.original_variable_types[name] or ""):
        times = _times(numbers * package.seconds[kind], kind, package)
        cells = times.zip_with(times.is_not_null(), cells)
    if words := {each.value: each.cell for each in values if not isinstance(each.value, str)}:
        cells = numbers.replace_strict(words, default=cells, return_dtype=pl.String)
    if letters is not None:
        named = {f".{each.value}": each.cell for each in values if isinstance(each.value, str)}
        cells = cells.zip_with(letters.is_null(), ("." + letters).replace(named))
    return cells, (public, values)


def _times(seconds: pl.Series, kind: TimeKind, package: Package) -> pl.Series:
    """To the millisecond, past which a count of seconds since 1582 has little precision."""
    if kind != "duration":
        seconds += package.epoch_seconds
    ticks = (seconds * 1_000).round().cast(pl.Int64, strict=False)
    if kind == "duration":
        ticks = null_outside_calendar(ticks.cast(pl.Duration("ms"))).to_physical()
        text = format_durations(ticks, 1_000, "%H:%M:%S%.f")
        return text.zip_with(ticks.is_between(0, 86_400_000, "left"), DURATION + text)
    moments = null_outside_calendar(ticks.cast(pl.Datetime("ms")))
    return moments.dt.to_string(_TIME_TYPES[kind].spelling.format)
