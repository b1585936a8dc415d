"""Remedies for a synthetic table that misses the real one: reweighting and quantile mapping.

Both read the real rows exactly, so their results are not differentially private.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import safe_name
from synthgate.data.arguments import whole_number
from synthgate.data.source import Origin
from synthgate.data.types import Floats, Types
from synthgate.discovery.schema import exact_schema
from synthgate.discovery.types.exact import parse_like
from synthgate.errors import InputError
from synthgate.io.output_frames import to_input_form
from synthgate.io.reading import TableLike, open_table
from synthgate.reweighting.adjustment import (
    Adjustment,
    QuantileMap,
    observed_margin,
    rake,
    total_margin,
)
from synthgate.rules.ruleset import require_columns
from synthgate.uncertainty.weights import evaluate_weight_effective

REAL_ROWS = 500_000
"""Margins and quantiles come from at most this many of the real rows. It is not tuned."""


@dataclass(frozen=True)
class Reweighted:
    weights: Floats
    """One for each synthetic row, with mean 1."""
    n_eff_weights: float
    W_norm: float
    worst_gap: float
    """The largest total variation left between a weighted margin and its target."""
    _frame: pl.DataFrame = field(repr=False)
    _types: Types = field(repr=False)
    _origin: Origin = field(repr=False)

    def resample(self, rows: int | None = None, seed: int = 0) -> Any:
        """A table without weights, in which each row appears in proportion to its weight.

        Resampling is systematic, so every count is within one of what is expected.
        """
        rows = len(self.weights) if rows is None else whole_number(rows, "The number of rows", 0)
        rng, mass = np.random.default_rng(seed), np.cumsum(self.weights)
        points = (np.arange(rows) + rng.random()) * mass[-1] / max(rows, 1)
        picks = rng.permutation(np.searchsorted(mass[:-1], points, side="right"))
        return to_input_form(self._frame[picks], self._types, self._origin)


def reweight(
    syn: TableLike,
    real: TableLike = None,
    *,
    totals: Mapping[str, Mapping[Any, float]] | None = None,
    columns: Sequence[str | Sequence[str]] | None = None,
    max_weight: float = 10.0,
) -> Reweighted:
    """Weights that bring a synthetic table's margins to those of `real`, or to `totals`.

    `columns` names the columns or pairs to match, by default each that is no identifier. `totals`
    gives counts or shares, as in `{"sex": {"F": 0.51, "M": 0.49}}`.
    """
    if not 1 < max_weight < 1e100:
        raise InputError(f"max_weight must be a number above 1, not {max_weight!r}.")
    source, table = exact_schema(open_table(syn))
    frame, types = source.collect(), table.types
    if frame.is_empty():
        raise InputError("The synthetic table has no rows to weight.")
    margins = []
    if real is not None:
        columns = list(table.modelled.columns) if columns is None else columns
        groups = [_names(group) for group in ([columns] if isinstance(columns, str) else columns)]
        if any(len(group) > 2 for group in groups):
            raise InputError("Reweighting matches single columns and pairs, not larger groups.")
        rows = _real_rows(real, types, [name for group in groups for name in group])
        margins = [observed_margin(rows, group) for group in groups]
    margins += [total_margin(frame, types, str(n), given) for n, given in (totals or {}).items()]
    if not margins:
        raise InputError("There is nothing to reweight toward; give a real table or totals.")
    raking = rake(frame, margins, max_weight)
    weights = raking.weights(frame)
    summary = evaluate_weight_effective(weights)
    gap = raking.worst_gap(frame)
    return Reweighted(
        weights, summary.n_eff_weights, summary.W_norm, gap, frame, types, source.origin
    )


def map_quantiles(
    syn: TableLike, real: TableLike, columns: str | Sequence[str], seed: int = 0
) -> Any:
    """The synthetic table with each of `columns` moved onto the real column's quantiles."""
    source, table = exact_schema(open_table(syn))
    frame, types, names = source.collect(), table.types, _names(columns)
    rows = _real_rows(real, types, names)
    maps = {n: QuantileMap.between(frame[n], rows[n], types[n]) for n in types if n in names}
    moved = Adjustment(maps).map_quantiles(frame, np.random.default_rng(seed))
    return to_input_form(moved, types, source.origin)


def _names(group: Any) -> list[str]:
    return [safe_name(str(n)) for n in (group if isinstance(group, list | tuple) else [group])]


def _real_rows(real: TableLike, types: Types, names: list[str]) -> pl.DataFrame:
    require_columns(names, types, "`columns`")
    source = parse_like(open_table(real), {name: types[name] for name in names})
    rows = source.sample(REAL_ROWS, np.random.default_rng(0))
    if rows.is_empty():
        raise InputError("The real table has no rows, or no column, to match.")
    return rows
