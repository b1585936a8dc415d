"""Finding how a table's rows depend on each other, and dealing them into batches to match."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from synthgate.data.binning import binning_of
from synthgate.data.source import Source
from synthgate.data.types import Floats, to_numbers
from synthgate.errors import InputError
from synthgate.metrics.batches import BATCHES, Batch, BatchedRows
from synthgate.metrics.comparison import BATCH, Side, sample_size
from synthgate.metrics.request import Request
from synthgate.spec import Spec
from synthgate.uncertainty.resampling import block_length

CLUSTER, POSITION = "\0cluster", "\0position"
"""Columns for cluster labels that were given apart from the table, and for the order of rows."""
# A stretch must be long for its neighbours to be independent of it, yet a variance needs several.
# Both are round numbers.
_BLOCKS_PER_STRETCH = 2
_FEWEST_STRETCHES = 8
PROBED_COLUMNS = 32
"""Dependence between rows is judged from this many columns at most."""


@dataclass(frozen=True)
class SampledTable:
    """A table with parsed values and a sample of it, before its rows are dealt into batches."""

    role: str
    source: Source
    frame: pl.DataFrame

    @property
    def is_whole(self) -> bool:
        return self.frame.height < sample_size(self.source)


def sides_in_batches(
    opened: list[SampledTable], names: list[str], units: list[str], request: Request
) -> tuple[list[Side], str]:
    """The real, the synthetic and any held-out side, and their dependence in words.

    `names` are the compared columns, and `units` those that identify a person or an account.
    """
    length = _block_length(opened[:2], names, request.spec)
    rows = min(side.frame.height for side in opened[:2])
    stretches = stretches_for(rows, length) if length > 1 else None
    clusters = [_cluster_column(side.frame, units, request.spec) for side in opened]
    sides = [_in_batches(*each, stretches, request) for each in zip(opened, clusters, strict=True)]
    if any(clusters) or stretches:
        real, syn = (s.rows.holding(_ranks(sides[0].frame, names, s.frame)) for s in sides[:2])
        size = dependent_size(real, syn)
        sides = [replace(side, most_n_eff=size) for side in sides]
    return sides, described(any(clusters), length)


def _cluster_column(frame: pl.DataFrame, units: list[str], spec: Spec) -> str | None:
    """The declared clusters, or else the people or accounts that have several rows."""
    declared = (name for name in (CLUSTER, spec.evaluation.cluster) if name in frame.columns)
    repeated = (name for name in units if name in frame.columns and _repeats(frame[name]))
    return next(declared, None) or next(repeated, None)


def _repeats(values: pl.Series) -> bool:
    present = values.drop_nulls()
    return present.n_unique() < len(present)


def _times(frame: pl.DataFrame, spec: Spec) -> Floats:
    name = spec.time.column or POSITION
    if name not in frame.columns or frame[name].dtype == pl.String:
        raise InputError(f"time.column names {name!r}, which is not a column of times or numbers.")
    return to_numbers(frame[name])


def _block_length(sides: list[SampledTable], names: list[str], spec: Spec) -> int:
    """The block length in rows of the frames, which may be samples."""
    declared = spec.evaluation.block_length
    if isinstance(declared, int):
        sampled = [s.frame.height / s.source.count() for s in sides if not s.is_whole]
        return max(round(declared * min(sampled, default=1)), min(declared, 2))
    if declared is None and spec.time.column is None:
        return 1
    others = [name for name in names if name != spec.time.column]
    ordered = (s.frame[np.argsort(_times(s.frame, spec), kind="stable")] for s in sides)
    return max(block_length(_ranks(frame, others, frame)) for frame in ordered) if others else 1


def _ranks(reference: pl.DataFrame, names: list[str], frame: pl.DataFrame) -> Floats:
    """Columns of any type as small numbers, in which dependence between rows can be seen."""
    columns = [binning_of(reference[name]).codes(frame[name]) for name in names[:PROBED_COLUMNS]]
    return np.array(columns, dtype=np.float64).T


def _in_batches(
    side: SampledTable, cluster: str | None, stretches: int | None, request: Request
) -> Side:
    cuts = time_cuts(_times(side.frame, request.spec), stretches) if stretches else None
    role = side.role

    def deal(frame: pl.DataFrame, number: int) -> pl.DataFrame:
        times = _times(frame, request.spec) if stretches else np.empty(0)
        clusters, rng = frame[cluster] if cluster else None, request.rng(role, number)
        batch = batches_of(frame.height, clusters, times, cuts, request.seed, rng)
        return frame.with_columns(pl.Series(BATCH, batch))

    return Side(deal(side.frame, 0), None if side.is_whole else side.source.map(deal))


def batches_of(
    rows: int,
    clusters: pl.Series | None,
    times: Floats,
    cuts: Floats | None,
    seed: int,
    rng: np.random.Generator,
) -> Batch:
    """By cluster, or else by the stretch of time between `cuts`, or else at random.

    A cluster has one batch in every partition and in both tables. Rows with none stand alone.
    """
    if clusters is not None:
        text = clusters.cast(pl.String)
        batch = (text.hash(seed).to_numpy() % BATCHES).astype(np.uint8)
        batch[text.is_null().to_numpy()] = _at_random(text.null_count(), rng)
        return batch
    if cuts is None:
        return _at_random(rows, rng)
    return np.searchsorted(cuts, times, side="right").astype(np.uint8)


def _at_random(rows: int, rng: np.random.Generator) -> Batch:
    """Batches for independent rows. Few rows are dealt evenly; many even out by chance."""
    if rows > BATCHES**2:
        return rng.integers(BATCHES, size=rows, dtype=np.uint8)
    return rng.permutation(BATCHES).astype(np.uint8)[rng.permutation(rows) % BATCHES]


def stretches_for(rows: int, block_length: int) -> int:
    return min(max(rows // (_BLOCKS_PER_STRETCH * block_length), _FEWEST_STRETCHES), BATCHES)


def time_cuts(times: Floats, stretches: int) -> Floats:
    """Times that cut the rows into stretches of equal size."""
    ordered = np.sort(times)
    return ordered[np.arange(1, stretches) * len(ordered) // stretches]


def dependent_size(real: BatchedRows, syn: BatchedRows) -> float:
    """The smaller side's effective size, over the largest design effect among the columns.

    That is the variance of the difference of the two means, over what independent rows would give.
    """
    effect = 1.0
    for x, y in zip(real.values.T[:PROBED_COLUMNS], syn.values.T, strict=False):
        deviations = real.mass.deviations(real.totals(x)) - syn.mass.deviations(syn.totals(y))
        independent = x.var() / real.mass.rows + y.var() / syn.mass.rows
        ratio = deviations @ deviations / independent if independent else 1.0
        effect = max(effect, ratio) if math.isfinite(ratio) else effect
    return float(min(real.mass.rows, syn.mass.rows) / effect)


def described(clustered: bool, block_length: int) -> str:
    if clustered:
        return "clusters"
    return f"blocks of {block_length} rows in time" if block_length > 1 else "independent rows"
