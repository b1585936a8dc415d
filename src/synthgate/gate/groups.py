"""Which statistic each scope takes, over which groups of rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from synthgate.data.binning import Binning, binning_of
from synthgate.data.types import type_of
from synthgate.gate.scopes import GATE_METRICS, Scope
from synthgate.gate.statistics import ColumnTV, KernelMMD, PairTV, ScaledW1, Statistic, Uncovered

_FINE_PAIR_ROWS, _FINE_GROUPS, _COARSE_GROUPS = 2_000, 8, 4
_REMEASURED_ROWS = 50_000


@dataclass(frozen=True)
class Group:
    """All rows, or those in one cell of a stratum column."""

    label: str
    rows: float
    """How many rows will be scored in it."""
    stratum: tuple[str, Binning, int] | None = None
    rows_sigma: float = 0.0

    def of(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self.stratum is None:
            return frame
        column, binning, cell = self.stratum
        return frame.filter(pl.Series(binning.codes(frame[column]) == cell))


Plan = dict[Scope, list[tuple[Group, Statistic]]]


def groups_of(reference: pl.DataFrame, stratum: str | None) -> list[Group]:
    """Groups that share no row, and between them hold every row that a table could have."""
    if stratum is None:
        return [Group("", reference.height)]
    values = reference[stratum]
    binning = binning_of(values)
    counts = np.bincount(binning.codes(values), minlength=binning.size).tolist()
    return [
        Group(f"{stratum} = {label}", counts[cell], (stratum, binning, cell))
        for cell, label in enumerate(binning.labels(type_of(values.dtype)))
    ]


def planned(
    scopes: Sequence[Scope],
    groups: Mapping[str | None, list[Group]],
    reference: pl.DataFrame,
    rng: np.random.Generator,
) -> Plan:
    """The scopes that apply to the reference, each with a statistic for every group it has."""
    plan: Plan = {}
    for scope in scopes:
        for group in groups[scope.stratum]:
            if statistic := _statistic(scope, group, reference, rng):
                plan.setdefault(scope, []).append((group, statistic))
    return plan


def remeasurer(
    reference: pl.DataFrame, scopes: Sequence[Scope], seed: int
) -> Callable[[pl.DataFrame], dict[str, float]]:
    """A function from a table to its raw gate metrics against the reference, without noise."""

    @cache
    def plan() -> Plan:
        thinned = reference.gather_every(1 + reference.height // _REMEASURED_ROWS)
        known = (None, *thinned.columns)
        gated = [each for each in scopes if each.metric in GATE_METRICS and each.stratum in known]
        groups = {scope.stratum: groups_of(thinned, scope.stratum) for scope in gated}
        return planned(gated, groups, thinned, np.random.default_rng(seed))

    def remeasure(frame: pl.DataFrame) -> dict[str, float]:
        distances = {
            scope: max(statistic.distance(group.of(frame)) for group, statistic in parts)
            for scope, parts in plan().items()
        }
        return {scope.name: 1 - d if scope.is_floor else d for scope, d in distances.items()}

    return remeasure


def _statistic(
    scope: Scope, group: Group, reference: pl.DataFrame, rng: np.random.Generator
) -> Statistic | None:
    synthetic = group.of(reference)
    columns = [synthetic[name] for name in scope.columns_among(synthetic.columns)]
    if scope.metric == "w1":
        columns = [values for values in columns if ScaledW1.applies_to(values)]
    if synthetic.is_empty() or len(columns) < (2 if scope.metric == "pair_tv" else 1):
        return None
    frame = pl.DataFrame(columns)
    match scope.metric:
        case "tv":
            return ColumnTV(frame)
        case "w1":
            return ScaledW1(frame, group.rows)
        case "pair_tv":
            return PairTV(frame, _FINE_GROUPS if group.rows >= _FINE_PAIR_ROWS else _COARSE_GROUPS)
        case "mmd":
            return KernelMMD(frame, rng)
    return Uncovered(frame)
