"""TV, JS and KL between two tables, column by column, and TV pair by pair."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from synthgate.data.binning import LEVELS, Binning, Bins
from synthgate.data.target import Target
from synthgate.data.types import ColumnType
from synthgate.metrics import divergences
from synthgate.metrics.batches import BatchSums
from synthgate.metrics.bracket import Bracket, worst_estimate
from synthgate.metrics.pairs import GROUPS, coarse_binnings, pair_name, pair_tallies
from synthgate.metrics.sides import Tables
from synthgate.uncertainty.estimate import Estimate


def table_tv(tables: Tables) -> Estimate:
    binnings = tables.fenced_binnings
    by_column, columns = {}, {}
    for name, tallies in tables.cell_tallies(binnings).items():
        ordered = isinstance(binnings[name], Bins)
        (by_column[name],) = divergences.total_variation(*tallies, ordered)
        details = _cells(binnings[name], tables.types[name], *tallies)
        columns[name] = by_column[name].estimate(details=details)
    parts = {"columns": columns, "overall": {"columns": worst_estimate(by_column)}}

    by_pair: dict[str, Bracket] = {}
    if tables.has_pairs and len(tables.types) > 1:
        parts["pairs"] = {}
        for pairs, real, syn in pair_tallies(tables, coarse_binnings(tables)):
            for pair, bracket in zip(pairs, divergences.total_variation(real, syn), strict=True):
                by_pair[pair_name(pair)] = bracket
                parts["pairs"][pair_name(pair)] = bracket.estimate(details={"columns": list(pair)})
        parts["overall"]["pairs"] = worst_estimate(by_pair, details={"groups": GROUPS})
    details = _bins_rule(tables) | {"pair_groups": GROUPS}
    # A column that happens to have a pair's name must not hide that pair.
    everything = by_column | {f"{n} " if n in by_column else n: b for n, b in by_pair.items()}
    return worst_estimate(everything, details=details, parts=parts)


def table_js(tables: Tables) -> Estimate:
    by_column, columns = {}, {}
    for name, tallies in tables.cell_tallies(tables.binnings).items():
        (by_column[name],) = divergences.jensen_shannon(*tallies)
        details = _cells(tables.binnings[name], tables.types[name], *tallies)
        columns[name] = by_column[name].estimate(unit="nat", details=details)
    return worst_column(by_column, {"columns": columns}, unit="nat", details=_bins_rule(tables))


def table_kl(tables: Tables) -> Estimate:
    by_column, columns, unbounded = {}, {}, {}
    for name, tallies in tables.cell_tallies(tables.binnings).items():
        support = {
            "unsupported_mass": divergences.unsupported_mass(*tallies),
            "smoothed": divergences.smoothed_kl(*tallies),
        }
        details = _cells(tables.binnings[name], tables.types[name], *tallies) | support
        if support["unsupported_mass"]:
            unbounded[name] = support
            problem = (
                f"{support['unsupported_mass']:.2%} of the synthetic rows fall where no real row "
                "does, so no valid interval exists; gate on js"
            )
            columns[name] = Estimate.invalid(problem, raw=math.inf, unit="nat", details=details)
        else:
            (by_column[name],) = divergences.kullback_leibler(*tallies)
            columns[name] = by_column[name].estimate(unit="nat", details=details)
    worst = max(unbounded, key=lambda name: unbounded[name]["smoothed"], default=None)
    details = _bins_rule(tables) | ({} if worst is None else unbounded[worst])
    return worst_column(by_column, {"columns": columns}, unit="nat", details=details, broken=worst)


def worst_column(
    by_column: Mapping[str, Bracket],
    parts: dict[str, dict[str, Estimate]],
    broken: str | None = None,
    **rest: Any,
) -> Estimate:
    """The worst column, which is `broken` if that names one without an estimate."""
    if broken is None:
        return worst_estimate(by_column, parts=parts, **rest)
    part = parts["columns"][broken]
    problem = f"in column {broken!r}, {part.problem}"
    return Estimate.invalid(problem, raw=part.raw, target=_named(broken), parts=parts, **rest)


def _bins_rule(tables: Tables) -> dict[str, Any]:
    bins = tables.request.spec.evaluation.bins
    return {
        "bins": f"as declared, or {bins} quantile bins, or {LEVELS} levels and the rest; and null"
    }


def _cells(binning: Binning, column: ColumnType, real: BatchSums, syn: BatchSums) -> dict[str, Any]:
    p, q = real.means[0, 0], syn.means[0, 0]
    used = np.flatnonzero(p + q)
    labels = binning.labels(column)
    cells = {
        "cells": [labels[i] for i in used],
        "real": p[used].tolist(),
        "synthetic": q[used].tolist(),
    }
    return cells | ({"cuts": list(binning.cuts)} if isinstance(binning, Bins) else {})


def _named(label: str | None) -> Target | None:
    return Target((label,)) if label else None
