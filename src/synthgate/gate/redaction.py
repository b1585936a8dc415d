"""What a release folder may show of an exact estimate."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from synthgate.column_names import given_name
from synthgate.data.dataset import units_of
from synthgate.data.target import Stratum
from synthgate.limits import FEWEST_UNITS
from synthgate.uncertainty.estimate import Estimate

# Cells, ranges and scales are real data.
_PUBLISHABLE_DETAILS = frozenset(
    {"among", "B", "S", "seed", "rng", "kernel", "cost", "n_eff", "unit", "block_length", "target"}
) | {"verbatim_rows", "folds", "bins", "cells_from", "groups", "features", "support", "scale"}


def shared_strata(real: pl.DataFrame, columns: Collection[str]) -> set[Stratum]:
    """The levels of these columns that enough real units share to be named."""
    found = set()
    for column in set(columns) & set(real.columns):
        sizes = pl.DataFrame({"level": real[column], "unit": units_of(real)}).group_by("level")
        shared = sizes.n_unique().filter(pl.col("unit") >= FEWEST_UNITS)["level"]
        found |= {Stratum(column, level) for level in shared.cast(pl.String)}
    return found


def redacted(estimate: Estimate, columns: Collection[str], strata: Collection[Stratum]) -> Estimate:
    """The estimate with no real value or error text, and no name but these columns and strata."""
    if estimate.problem is not None:
        return Estimate.invalid("no valid interval exists; `synthgate evaluate` says why")
    budget = estimate.err_budget
    parts: dict[str, Any] = {
        name: replace(part, details=_kept(part.details)) for name, part in budget.items()
    }
    target = estimate.target
    if target and target.stratum not in strata:
        target = target.within(None)
    return replace(
        estimate,
        details=_kept(estimate.details),
        err_budget=replace(budget, **parts),
        target=target if target and {*target.columns} <= {*map(given_name, columns)} else None,
        parts={},
    )


def _kept(details: Mapping[str, object]) -> dict[str, object]:
    kept = {key: value for key, value in details.items() if key in _PUBLISHABLE_DETAILS}
    if "bandwidth" in details:  # In full, it would be the distance between two real rows.
        kept["bandwidth"] = float(f"{details['bandwidth']:.2g}")
    return kept
