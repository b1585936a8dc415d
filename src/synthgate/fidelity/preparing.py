"""From two tables as given to two that can be compared.

Types and units are brought into line, identifiers left out, and each row gets its weight and batch.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.errors import InputError, suggestion
from synthgate.fidelity import dealing
from synthgate.fidelity.arrays import Arrays
from synthgate.fidelity.batches import Sample
from synthgate.fidelity.request import Given, Request
from synthgate.fidelity.sides import BATCH, WEIGHT, Side, Tables, sample_size
from synthgate.spec import Spec
from synthgate.tables.binning import binning_of
from synthgate.tables.identifiers import identifier_columns, identifies_unit
from synthgate.tables.reading import open_table
from synthgate.tables.settling import conformed, matched, settled
from synthgate.tables.source import Source
from synthgate.tables.types import ColumnType, Floats, to_numbers
from synthgate.tables.units import conversion_log, harmonised
from synthgate.uncertainty.blocks import block_length
from synthgate.uncertainty.checks import non_negative_array

_CLUSTER, _POSITION = "\0cluster", "\0position"
_NUMBER = ColumnType("float", "Float64")


@dataclass(frozen=True)
class _Opened:
    """A table with parsed values, before its rows are dealt into batches."""

    role: str
    source: Source
    frame: pl.DataFrame

    @property
    def is_whole(self) -> bool:
        return self.frame.height < sample_size(self.source)


def tables_of(real: Given, syn: Given, holdout: Any, request: Request) -> Tables:
    spec = request.spec
    source = open_table(real.rows, spec)
    source = settled(source.select(n for n in source.names if n not in spec.drop), spec)
    first = _opened(real, source, request)
    left_out = _left_out(first.frame, source.names, spec)
    types = {n: t for n, t in source.types.items() if t is not None and n not in left_out}
    if not types:
        raise InputError(f"No column is left to compare: {left_out}.")

    stored = open_table(syn.rows, spec)
    synthetic = _conformed(stored, types, spec).map(
        lambda frame, _: harmonised(frame, spec.columns)
    )
    opened = [first, _opened(syn, synthetic, request)]
    _check_names(spec, list(types), [*source.names, *synthetic.names])
    if holdout is not None:
        held = Given("held-out", holdout)
        opened.append(_opened(held, _conformed(open_table(holdout, spec), types, spec), request))

    single = [n for n, t in matched(stored, types).types.items() if t and t.storage == "Float32"]
    opened = [_in_single_precision(side, single) for side in opened]

    length = _block_length(opened[:2], types, spec)
    rows = min(side.frame.height for side in opened[:2])
    stretches = dealing.stretches_for(rows, length) if length > 1 else None
    clusters = [_cluster_column(side.frame, left_out, spec) for side in opened]
    sides = [_dealt(*each, stretches, request) for each in zip(opened, clusters, strict=True)]
    clustered = any(clusters)
    if clustered or stretches:
        probe = partial(_ranks, sides[0].frame, types)
        size = dealing.dependent_size(*(s.rows.holding(probe(s.frame)) for s in sides[:2]))
        sides = [replace(side, most_n_eff=size) for side in sides]
    details = {
        "domain": list(types),
        "rows": {"real": sides[0].height, "synthetic": sides[1].height},
        "dependence": dealing.described(clustered, length),
        "left_out": left_out,
        "conversions": conversion_log(spec.columns),
    }
    return Tables(sides[0], sides[1], types, request, details, sides[2] if sides[2:] else None)


def tables_of_arrays(arrays: Arrays) -> Tables:
    """Arrays as tables whose columns are named by number, for the metrics that go by column."""
    types = {str(number): _NUMBER for number in range(arrays.dimensions)}

    def side(rows: Sample) -> Side:
        values = rows.values.astype(np.float32) if arrays.is_single else rows.values
        columns = dict(zip(types, values.T, strict=True)) | {BATCH: rows.batch}
        frame = pl.DataFrame(columns, nan_to_null=True)
        if rows.weights is not None:
            frame = frame.with_columns(pl.Series(WEIGHT, rows.weights)).filter(rows.weights > 0)
        return Side(frame, most_n_eff=rows.most_n_eff)

    real, syn = side(arrays.real), side(arrays.syn)
    return Tables(real, syn, types, arrays.request, arrays.details, has_pairs=False)


def _left_out(frame: pl.DataFrame, names: list[str], spec: Spec) -> dict[str, str]:
    data = pl.DataFrame({name: frame.get_column(name) for name in names})
    reasons = identifier_columns(data, spec)
    for name in (*spec.evaluation.strata, spec.evaluation.target):
        reasons.pop(str(name), None)
    roles = {
        spec.evaluation.weights: "it holds the weights",
        spec.evaluation.cluster: "it names the clusters",
    }
    return reasons | {name: roles[name] for name in names if name in roles}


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


def _conformed(source: Source, types: Mapping[str, ColumnType], spec: Spec) -> Source:
    """The compared columns in the real table's types, and any of weights or clusters."""
    own = [n for n in source.names if n in (spec.evaluation.weights, spec.evaluation.cluster)]
    own_types = settled(source.select(own), spec).types if own else {}
    return conformed(source, {**types, **{n: t for n, t in own_types.items() if t}}, spec)


def _opened(side: Given, source: Source, request: Request) -> _Opened:
    spec = request.spec
    needs_positions = spec.evaluation.block_length not in (None, 1) and spec.time.column is None
    if needs_positions or side.weights is not None or side.clusters is not None:
        heights = source.summarise(lambda frame: [frame.height])
        rows = sum(heights)
        given = {WEIGHT: side.checked_weights(rows), _CLUSTER: side.checked_clusters(rows)}
        columns = [pl.Series(name, values) for name, values in given.items() if values is not None]
        source = source.map(partial(_attached, columns, np.cumsum([0, *heights]).tolist()))
    if side.weights is None and spec.evaluation.weights in source.names:
        source = source.map(partial(_with_weights, spec.evaluation.weights, side.role))
    source = source.map(_without_weightless)
    frame = source.sample(sample_size(source), request.rng("sample", side.role))
    if frame.is_empty():
        raise InputError(f"The {side.role} table has no rows with any weight; give at least one.")
    return _Opened(side.role, source, frame)


def _in_single_precision(side: _Opened, names: list[str]) -> _Opened:
    """A 0.1 that the synthetic table stores in 32 bits is to equal the real table's 0.1."""

    def rounded(frame: pl.DataFrame, _number: int = 0) -> pl.DataFrame:
        return pl.DataFrame(
            {
                c.name: c.cast(pl.Float32) if c.name in names and c.dtype == pl.Float64 else c
                for c in frame.iter_columns()
            }
        )

    return _Opened(side.role, side.source.map(rounded), rounded(side.frame)) if names else side


def _attached(
    columns: list[pl.Series], starts: list[int], frame: pl.DataFrame, number: int
) -> pl.DataFrame:
    positions = pl.Series(_POSITION, np.arange(starts[number], starts[number + 1]))
    return frame.with_columns(positions, *(c.slice(starts[number], frame.height) for c in columns))


def _with_weights(name: str, role: str, frame: pl.DataFrame, _number: int) -> pl.DataFrame:
    weights = frame.get_column(name).alias(WEIGHT).cast(pl.Float64, strict=False)
    if not weights.is_empty():
        non_negative_array(weights.to_numpy(), f"the {role} weights in column {name!r}")
    return frame.with_columns(weights)


def _without_weightless(frame: pl.DataFrame, _number: int) -> pl.DataFrame:
    """A row of no weight must neither shape a bin nor cover a cell."""
    return frame.filter(frame.get_column(WEIGHT) > 0) if WEIGHT in frame.columns else frame


def _cluster_column(frame: pl.DataFrame, left_out: Iterable[str], spec: Spec) -> str | None:
    """The declared clusters, or else the people or accounts that have several rows."""
    for name in (_CLUSTER, spec.evaluation.cluster):
        if name in frame.columns:
            return name
    units = (name for name in left_out if name == spec.privacy.unit or identifies_unit(name))
    return next((name for name in units if name in frame.columns and _repeats(frame[name])), None)


def _repeats(values: pl.Series) -> bool:
    present = values.alias("").drop_nulls()
    return present.n_unique() < len(present)


def _times(frame: pl.DataFrame, spec: Spec) -> Floats:
    name = spec.time.column or _POSITION
    if name not in frame.columns or frame.get_column(name).dtype == pl.String:
        raise InputError(f"time.column names {name!r}, which is not a column of times or numbers.")
    return to_numbers(frame.get_column(name))


def _block_length(sides: list[_Opened], types: Mapping[str, ColumnType], spec: Spec) -> int:
    """The block length in rows of the frames, which may be samples."""
    declared = spec.evaluation.block_length
    if isinstance(declared, int):
        heights = [s.frame.height / s.source.summarise(len) for s in sides if not s.is_whole]
        return max(round(declared * min(heights, default=1)), min(declared, 2))
    if declared is None and spec.time.column is None:
        return 1
    others = [name for name in types if name != spec.time.column]
    ordered = (s.frame[np.argsort(_times(s.frame, spec), kind="stable")] for s in sides)
    return max(block_length(_ranks(frame, others, frame)) for frame in ordered) if others else 1


def _ranks(reference: pl.DataFrame, names: Iterable[str], frame: pl.DataFrame) -> Floats:
    """Columns of any type as small numbers, in which dependence between rows can be seen."""
    columns = [
        binning_of(reference.get_column(name)).codes(frame.get_column(name))
        for name in list(names)[: dealing.PROBED_COLUMNS]
    ]
    return np.array(columns, dtype=np.float64).T


def _dealt(side: _Opened, cluster: str | None, stretches: int | None, request: Request) -> Side:
    cuts = dealing.time_cuts(_times(side.frame, request.spec), stretches) if stretches else None
    deal = partial(_with_batches, side.role, cluster, cuts, request)
    return Side(deal(side.frame, 0), None if side.is_whole else side.source.map(deal))


def _with_batches(
    role: str,
    cluster: str | None,
    cuts: Floats | None,
    request: Request,
    frame: pl.DataFrame,
    number: int,
) -> pl.DataFrame:
    rng = request.rng(role, number)
    if cluster is not None:
        batch = dealing.by_cluster(frame.get_column(cluster), request.seed, rng)
    elif cuts is not None:
        batch = dealing.by_time(_times(frame, request.spec), cuts)
    else:
        batch = dealing.at_random(frame.height, rng)
    return frame.with_columns(pl.Series(BATCH, batch))
