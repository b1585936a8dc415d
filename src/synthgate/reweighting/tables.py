"""Remedies for a synthetic table that misses the real one: reweighting and quantile mapping.

Both read the real rows exactly, so their results are not differentially private.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from synthgate.column_names import safe_name
from synthgate.data.source import Source
from synthgate.data.types import Floats
from synthgate.discovery.roles.identifiers import identifier_columns
from synthgate.discovery.types.exact import conformed, settled
from synthgate.errors import InputError
from synthgate.io.reading import TableLike, open_table
from synthgate.io.writing import give_back
from synthgate.reweighting.adjustment import Adjustment
from synthgate.reweighting.quantiles import QuantileMap
from synthgate.reweighting.raking import observed_margin, rake, total_margin
from synthgate.rules.ruleset import require_columns
from synthgate.spec import Spec
from synthgate.uncertainty.checks import whole_number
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
    _table: Source = field(repr=False)

    def resample(self, rows: int | None = None, seed: int = 0) -> Any:
        """A table without weights, in which each row appears in proportion to its weight.

        Resampling is systematic, so every count is within one of what is expected.
        """
        rows = len(self.weights) if rows is None else whole_number(rows, "The number of rows", 0)
        rng, mass = np.random.default_rng(seed), np.cumsum(self.weights)
        points = (np.arange(rows) + rng.random()) * mass[-1] / max(rows, 1)
        picks = rng.permutation(np.searchsorted(mass[:-1], points, side="right"))
        return _given_back(self._table.collect()[picks], self._table)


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
    table = settled(open_table(syn))
    frame, types = table.collect(), _types(table)
    if frame.is_empty():
        raise InputError("The synthetic table has no rows to weight.")
    margins = []
    if real is not None:
        if columns is None:
            identifiers = identifier_columns(frame, Spec())
            columns = [name for name in types if name not in identifiers]
        groups = [_names(group) for group in ([columns] if isinstance(columns, str) else columns)]
        if any(len(group) > 2 for group in groups):
            raise InputError("Reweighting matches single columns and pairs, not larger groups.")
        rows = _real_rows(real, table, [name for group in groups for name in group])
        margins = [observed_margin(rows, group) for group in groups]
    margins += [total_margin(frame, types, str(n), given) for n, given in (totals or {}).items()]
    if not margins:
        raise InputError("There is nothing to reweight toward; give a real table or totals.")
    raking = rake(frame, margins, max_weight)
    weights = raking.weights(frame)
    summary = evaluate_weight_effective(weights)
    gap = raking.worst_gap(frame)
    return Reweighted(weights, summary.n_eff_weights, summary.W_norm, gap, table)


def map_quantiles(
    syn: TableLike, real: TableLike, columns: str | Sequence[str], seed: int = 0
) -> Any:
    """The synthetic table with each of `columns` moved onto the real column's quantiles."""
    table, names, rng = settled(open_table(syn)), _names(columns), np.random.default_rng(seed)
    frame, rows = table.collect(), _real_rows(real, table, names)
    maps = {
        name: QuantileMap.between(frame[name], rows[name], stored)
        for name, stored in _types(table).items()
        if name in names
    }
    return _given_back(Adjustment(maps).map_quantiles(frame, rng), table)


def _names(group: Any) -> list[str]:
    return [safe_name(str(n)) for n in (group if isinstance(group, list | tuple) else [group])]


def _types(table: Source) -> dict[str, Any]:
    return dict(table.types)


def _real_rows(real: TableLike, syn: Source, names: list[str]) -> pl.DataFrame:
    require_columns(names, syn.types, "`columns`")
    types = {name: _types(syn)[name] for name in names}
    rows = conformed(open_table(real), types).sample(REAL_ROWS, np.random.default_rng(0))
    if rows.is_empty():
        raise InputError("The real table has no rows, or no column, to match.")
    return rows


def _given_back(frame: pl.DataFrame, table: Source) -> Any:
    return give_back(frame, _types(table), table.origin)
