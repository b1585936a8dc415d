"""Finding how a table's rows depend on each other, and dealing them into batches to match."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.binning import binning_of
from synthgate.data.source import Source
from synthgate.data.types import Floats, to_numbers
from synthgate.errors import InputError
from synthgate.metrics import batch_assignment as dealing
from synthgate.metrics.comparison import BATCH, Side, sample_size
from synthgate.metrics.request import Request
from synthgate.spec import Spec
from synthgate.uncertainty.blocks import block_length

CLUSTER, POSITION = "\0cluster", "\0position"
"""Columns for cluster labels that were given apart from the table, and for the order of rows."""


@dataclass(frozen=True)
class Opened:
    """A table with parsed values and a sample of it, before its rows are dealt into batches."""

    role: str
    source: Source
    frame: pl.DataFrame

    @property
    def is_whole(self) -> bool:
        return self.frame.height < sample_size(self.source)


def dealt_sides(
    opened: list[Opened], names: list[str], units: list[str], request: Request
) -> tuple[list[Side], str]:
    """The real, the synthetic and any held-out side, and their dependence in words.

    `names` are the compared columns, and `units` those that identify a person or an account.
    """
    length = _block_length(opened[:2], names, request.spec)
    rows = min(side.frame.height for side in opened[:2])
    stretches = dealing.stretches_for(rows, length) if length > 1 else None
    clusters = [_cluster_column(side.frame, units, request.spec) for side in opened]
    sides = [_dealt(*each, stretches, request) for each in zip(opened, clusters, strict=True)]
    if any(clusters) or stretches:
        real, syn = (s.rows.holding(_ranks(sides[0].frame, names, s.frame)) for s in sides[:2])
        size = dealing.dependent_size(real, syn)
        sides = [replace(side, most_n_eff=size) for side in sides]
    return sides, dealing.described(any(clusters), length)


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


def _block_length(sides: list[Opened], names: list[str], spec: Spec) -> int:
    """The block length in rows of the frames, which may be samples."""
    declared = spec.evaluation.block_length
    if isinstance(declared, int):
        sampled = [s.frame.height / s.source.summarise(len) for s in sides if not s.is_whole]
        return max(round(declared * min(sampled, default=1)), min(declared, 2))
    if declared is None and spec.time.column is None:
        return 1
    others = [name for name in names if name != spec.time.column]
    ordered = (s.frame[np.argsort(_times(s.frame, spec), kind="stable")] for s in sides)
    return max(block_length(_ranks(frame, others, frame)) for frame in ordered) if others else 1


def _ranks(reference: pl.DataFrame, names: list[str], frame: pl.DataFrame) -> Floats:
    """Columns of any type as small numbers, in which dependence between rows can be seen."""
    columns = [
        binning_of(reference[name]).codes(frame[name]) for name in names[: dealing.PROBED_COLUMNS]
    ]
    return np.array(columns, dtype=np.float64).T


def _dealt(side: Opened, cluster: str | None, stretches: int | None, request: Request) -> Side:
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
        batch = dealing.by_cluster(frame[cluster], request.seed, rng)
    elif cuts is not None:
        batch = dealing.by_time(_times(frame, request.spec), cuts)
    else:
        batch = dealing.at_random(frame.height, rng)
    return frame.with_columns(pl.Series(BATCH, batch))
