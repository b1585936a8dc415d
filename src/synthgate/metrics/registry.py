"""Each metric's name, and how it is measured on arrays and on tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from synthgate.data.target import Target
from synthgate.data.types import to_numbers
from synthgate.metrics import (
    coverage,
    divergences,
    frechet,
    kernels,
    learning,
    transport,
)
from synthgate.metrics.arrays import Arrays
from synthgate.metrics.batches import BatchedRows
from synthgate.metrics.bracket import Bracket, worst_estimate
from synthgate.metrics.cells import PAIR_GROUPS
from synthgate.metrics.comparison import Comparison
from synthgate.metrics.definition import gated_metric
from synthgate.metrics.embedding import DESCRIPTION, Embedding
from synthgate.metrics.exact import brackets_of, exact_estimate
from synthgate.metrics.gated import mmd, pair_tv, tv
from synthgate.metrics.precision import not_applicable
from synthgate.metrics.preparing import tables_of_arrays
from synthgate.metrics.wasserstein import line_w1
from synthgate.spec.policy import GATED_METRICS
from synthgate.uncertainty.estimate import Estimate

# Round sizes, which keep a kernel on a table under a second.
EMBEDDED_ROWS = 8_000
_EMBEDDED_CELLS = 20_000_000

OnArrays = Callable[[Arrays], Estimate]
OnTables = Callable[[Comparison], Estimate]


@dataclass(frozen=True)
class Measure:
    on_arrays: OnArrays
    on_tables: OnTables
    is_floor: bool = False


def _w1(arrays: Arrays) -> Estimate:
    if arrays.dimensions > 1:
        return transport.exact_w1(arrays)
    return line_w1(*(side.holding(side.values[:, 0]) for side in (arrays.real, arrays.syn)))


def _covg(arrays: Arrays) -> Estimate:
    if arrays.dimensions > 1:
        return _if_finite(coverage.by_neighbours, arrays)
    return _GATED["covg"].on_arrays(arrays)


def _if_finite(measure: OnArrays, arrays: Arrays) -> Estimate:
    for role, side in (("real", arrays.real), ("synthetic", arrays.syn)):
        if not np.isfinite([side.values.min(), side.values.max()]).all():
            row = int(np.isfinite(side.values).all(axis=1).argmin())
            return Estimate.invalid(f"{role} row {row} holds NaN or an infinite value")
    return measure(arrays)


def _embedded(measure: OnArrays, tables: Comparison) -> Estimate:
    """Measure a bounded sample of rows of any type, in an embedding scaled by the real table."""
    space = Embedding.of(tables.reference)
    rows = min(EMBEDDED_ROWS, _EMBEDDED_CELLS // space.dimensions)
    rng = tables.request.rng("embedding")
    chosen = [side.rows.at_most(rows, rng) for side in (tables.real, tables.syn)]
    real = tables.real.described(chosen[0], space.vectors)
    syn = tables.syn.described(chosen[1], space.vectors)
    # Levels that no row has would only cost time.
    used = np.union1d([0], np.flatnonzero(real.values.any(axis=0) | syn.values.any(axis=0)))
    real, syn = (side.holding(side.values.take(used, axis=1)) for side in (real, syn))
    estimate = measure(Arrays(real, syn, tables.request, {}, chosen[0].values.astype(int).tolist()))
    return replace(estimate, details=estimate.details | {"embedding": DESCRIPTION})


def _as_features(measure: OnArrays, tables: Comparison) -> Estimate:
    """Measure a table whose columns are the features of an embedding."""
    if not all(column.dtype.is_numeric() for column in tables.types.values()):
        return not_applicable("it compares embeddings, and not every column is a number")
    sides: list[BatchedRows] = [
        side.rows.holding(np.column_stack([to_numbers(side.frame[n]) for n in tables.types]))
        for side in (tables.real, tables.syn)
    ]
    return _if_finite(measure, Arrays(sides[0], sides[1], tables.request, {}, ()))


def _by_column(measure: OnTables, is_floor: bool = False) -> Measure:
    return Measure(lambda arrays: measure(tables_of_arrays(arrays)), measure, is_floor)


def _by_row(measure: OnArrays, is_features: bool = False, is_floor: bool = False) -> Measure:
    from_tables = _as_features if is_features else _embedded
    return Measure(partial(_if_finite, measure), partial(from_tables, measure), is_floor)


def _tv_with_pairs(tables: Comparison) -> Estimate:
    """The worst of the columns and of their pairs. The gate judges the two apart."""
    reference, overall = tables.reference, {}
    everything: dict[Target, Bracket] = {}
    parts: dict[str, dict[str, Estimate]] = {}
    for kind, metric in (("columns", tv.METRIC), ("pairs", pair_tv.METRIC))[: 1 + tables.has_pairs]:
        if statistics := metric.statistics(reference):
            found, own = brackets_of(metric, statistics, tables)
            overall[kind] = worst_estimate(found, details=metric.details(reference, statistics))
            everything, parts = everything | found, parts | own
    details = reference.cells_rule | {"pair_groups": PAIR_GROUPS}
    return worst_estimate(everything, details=details, parts=parts | {"overall": overall})


def _mmd(arrays: Arrays) -> Estimate:
    return kernels.unsquared(kernels.mmd2(arrays, mmd.BANDWIDTH_SCALE))


_GATED = {
    metric.name: _by_column(partial(exact_estimate, metric), metric.is_floor)
    for metric in map(gated_metric, GATED_METRICS)
}
METRICS = _GATED | {
    "w1": replace(_GATED["w1"], on_arrays=partial(_if_finite, _w1)),
    "w1_sliced": _by_row(transport.sliced_w1),
    "w1_exact": _by_row(transport.exact_w1),
    "tv": _by_column(_tv_with_pairs),
    "js": _by_column(divergences.table_js),
    "kl": _by_column(divergences.table_kl),
    "mmd": replace(_GATED["mmd"], on_arrays=partial(_if_finite, _mmd)),
    "mmd2": _by_row(kernels.mmd2),
    "fid": _by_row(frechet.fid, is_features=True),
    "kid": _by_row(kernels.kid, is_features=True),
    "covg": replace(_GATED["covg"], on_arrays=_covg),
    "covg_grid": _by_column(coverage.by_grid, is_floor=True),
    "covg_neighbours": _by_row(coverage.by_neighbours, is_floor=True),
    "detection": _by_column(learning.detection),
    "utility_gap": _by_column(learning.utility_gap),
}
