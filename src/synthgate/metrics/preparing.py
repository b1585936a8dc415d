"""From two tables as given to two that can be compared.

Types and units are brought into line, identifiers left out, and each row gets its weight.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.arguments import non_negative_array
from synthgate.data.dataset import UNIT
from synthgate.data.matching import match_columns
from synthgate.data.measurement_units import conversion_log, convert_units
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import ColumnType, Types
from synthgate.discovery.roles.identifiers import identifies_unit
from synthgate.discovery.schema import exact_schema, uncompared_columns
from synthgate.discovery.types.exact import parse_exactly, parse_like
from synthgate.errors import InputError, suggestion
from synthgate.io.reading import open_table
from synthgate.metrics.arrays import Arrays
from synthgate.metrics.batches import BatchedRows
from synthgate.metrics.comparison import BATCH, WEIGHT, Comparison, Side, sample_size
from synthgate.metrics.dependence import CLUSTER, POSITION, SampledTable, sides_in_batches
from synthgate.metrics.request import Given, Request
from synthgate.spec import Spec

_NUMBER = ColumnType("float", "Float64")


def tables_of(real: Given, syn: Given, holdout: Any, request: Request) -> Comparison:
    """Tables of any kind, in the real one's types and units."""
    spec = request.spec
    source = open_table(real.rows, spec)
    source, table = exact_schema(source.select(n for n in source.names if n not in spec.drop), spec)
    types, units = _compared(table, spec)
    beside = [spec.evaluation.weights, spec.evaluation.cluster, *units]
    stored = open_table(syn.rows, spec, like=source.origin)
    synthetic = _conformed(stored, types, beside, spec)
    sources = [source, synthetic.map(lambda frame, _: convert_units(frame, spec.columns))]
    if holdout is not None:
        held_out = open_table(holdout, spec, like=source.origin)
        sources.append(_conformed(held_out, types, beside, spec))
    sides = (real, syn, Given("held-out", holdout))
    given = [replace(side, rows=rows) for side, rows in zip(sides, sources, strict=False)]
    return comparison_of(given, table, request, single_precision(stored, types))


def single_precision(stored: Source, types: Types) -> list[str]:
    """Those of the columns that a table, as it was given, holds in 32 bits."""
    found = match_columns(stored, {n: t for n, t in types.items() if not t.code_of}).types
    return [name for name, kind in found.items() if kind and kind.storage == "Float32"]


def comparison_of(
    given: Sequence[Given], table: Table, request: Request, single: Sequence[str] = ()
) -> Comparison:
    """The real, the synthetic and any held-out Source, all with values of `table`'s types.

    The synthetic table stored the columns of `single` in 32 bits.
    """
    spec = request.spec
    types, units = _compared(table, spec)
    _check_names(spec, list(types), [name for side in given[:2] for name in side.rows.names])
    rounded = partial(_in_single_precision, single)
    opened = [_opened(side, side.rows.map(rounded), request) for side in given]
    sides, dependence = sides_in_batches(opened, list(types), [UNIT, *units], request)
    details = {
        "domain": list(types),
        "rows": {"real": sides[0].height, "synthetic": sides[1].height},
        "dependence": dependence,
        "left_out": uncompared_columns(table, spec),
        "conversions": conversion_log(spec.columns),
    }
    return Comparison(sides[0], sides[1], types, request, details, sides[2] if sides[2:] else None)


def tables_of_arrays(arrays: Arrays) -> Comparison:
    """Arrays as tables whose columns are named by number, for the metrics that go by column."""
    types = {str(number): _NUMBER for number in range(arrays.dimensions)}

    def side(rows: BatchedRows) -> Side:
        values = rows.values.astype(np.float32) if arrays.is_single else rows.values
        columns = dict(zip(types, values.T, strict=True)) | {BATCH: rows.batch}
        frame = pl.DataFrame(columns, nan_to_null=True)
        if rows.weights is not None:
            frame = frame.with_columns(pl.Series(WEIGHT, rows.weights)).filter(rows.weights > 0)
        return Side(frame, most_n_eff=rows.most_n_eff)

    real, syn = side(arrays.real), side(arrays.syn)
    return Comparison(real, syn, types, arrays.request, arrays.details, has_pairs=False)


def _compared(table: Table, spec: Spec) -> tuple[dict[str, ColumnType], list[str]]:
    """The types of the compared columns, and those left out that identify a person or account."""
    left_out = uncompared_columns(table, spec)
    types = {name: stored for name, stored in table.types.items() if name not in left_out}
    if not types:
        raise InputError(
            f"No column is left to compare, since {', '.join(map(repr, left_out))} are left out; "
            "set `placeholder = false` under [columns.NAME] to measure one."
        )
    return types, [name for name in left_out if name == table.unit or identifies_unit(name)]


def _check_names(spec: Spec, compared: list[str], present: list[str]) -> None:
    settings = spec.evaluation
    for setting, name, names in [
        ("weights", settings.weights, present),
        ("cluster", settings.cluster, present),
        ("target", settings.target, compared),
        *(("strata", stratum, compared) for stratum in settings.strata),
    ]:
        if name is not None and name not in names:
            raise InputError(
                f"evaluation.{setting} names {name!r}, but there is no such column to use."
                + suggestion(name, names)
            )


def _conformed(
    source: Source, types: Mapping[str, ColumnType], beside: list[str | None], spec: Spec
) -> Source:
    """The compared columns in the real table's types, and any of those `beside` in their own."""
    own = [name for name in source.names if name in beside]
    own_types = parse_exactly(source.select(own), spec).types if own else {}
    return parse_like(source, {**types, **{n: t for n, t in own_types.items() if t}}, spec)


def _opened(side: Given, source: Source, request: Request) -> SampledTable:
    spec = request.spec
    needs_positions = spec.evaluation.block_length not in (None, 1) and spec.time.column is None
    if needs_positions or side.weights is not None or side.clusters is not None:
        heights = source.summarise(lambda frame: [frame.height])
        rows = sum(heights)
        given = {WEIGHT: side.checked_weights(rows), CLUSTER: side.checked_clusters(rows)}
        columns = [pl.Series(name, values) for name, values in given.items() if values is not None]
        source = source.map(partial(_attached, columns, np.cumsum([0, *heights]).tolist()))
    if side.weights is None and spec.evaluation.weights in source.names:
        source = source.map(partial(_with_weights, spec.evaluation.weights, side.role))
    source = source.map(_without_weightless)
    frame = source.sample(sample_size(source), request.rng("sample", side.role))
    if frame.is_empty():
        raise InputError(f"The {side.role} table has no rows with any weight; give at least one.")
    return SampledTable(side.role, source, frame)


def _in_single_precision(names: Sequence[str], frame: pl.DataFrame, _number: int) -> pl.DataFrame:
    """A 0.1 that the synthetic table stores in 32 bits is to equal the real table's 0.1."""
    return frame.cast({name: pl.Float32 for name in names if frame.schema.get(name) == pl.Float64})


def _attached(
    columns: list[pl.Series], starts: list[int], frame: pl.DataFrame, number: int
) -> pl.DataFrame:
    positions = pl.Series(POSITION, np.arange(starts[number], starts[number + 1]))
    return frame.with_columns(positions, *(c.slice(starts[number], frame.height) for c in columns))


def _with_weights(name: str, role: str, frame: pl.DataFrame, _number: int) -> pl.DataFrame:
    weights = frame[name].alias(WEIGHT).cast(pl.Float64, strict=False)
    if not weights.is_empty():
        non_negative_array(weights.to_numpy(), f"the {role} weights in column {name!r}")
    return frame.with_columns(weights)


def _without_weightless(frame: pl.DataFrame, _number: int) -> pl.DataFrame:
    """A row of no weight must neither shape a bin nor cover a cell."""
    return frame.filter(frame[WEIGHT] > 0) if WEIGHT in frame.columns else frame
