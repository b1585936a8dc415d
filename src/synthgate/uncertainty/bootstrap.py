"""The bootstrap (S40E-7), with percentile or BCa bands."""

import inspect
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
import polars as pl

from synthgate.column_names import with_safe_names
from synthgate.data.arguments import float_array, one_number, whole_number
from synthgate.data.types import Floats, Indices, is_ordered, to_numbers
from synthgate.discovery.types.exact import read_table
from synthgate.errors import InputError, suggestion
from synthgate.storage import PathLike, atomic_file, check_output
from synthgate.uncertainty.coverage import (
    Reporting,
    SampledEstimate,
    coverage_factor,
    standard_deviation,
    with_quantile_band,
)
from synthgate.uncertainty.estimate import Component
from synthgate.uncertainty.resampling import (
    SamplingDesign,
    block_length,
    in_proportion,
    plain_resamples,
)
from synthgate.uncertainty.weights import checked_weights, effective_size

Band = Literal["percentile", "bca"]

FORMAT_VERSION = 1
_JACKKNIFE_GROUPS = 200  # A round number, not tuned.
_REDUCTIONS = (np.mean, np.median, np.sum, np.std, np.var)

Statistic = Callable[..., Any]


def bootstrap_metrics(
    ds_syn: Any,
    metrics: Mapping[str, Statistic],
    B: int = 1_000,
    seed: int = 0,
    *,
    weights: Any = None,
    strata: Any = None,
    clusters: Any = None,
    block: int | Literal["auto"] | None = None,
    band: Band = "percentile",
    coverage: float = 0.95,
    unit: str = "1",
    component: str = "sampling",
    save: PathLike | None = None,
    force: bool = False,
) -> dict[str, SampledEstimate]:
    """Each metric of the rows, with its spread over the same `B` resamples.

    A metric is a function of a table of the kind given. `weights`, `strata` and `clusters` are
    column names or one value per row; `block` is a length, for rows in time order. `save` names
    an `.npz` file for the resamples and the intervals, which only `force` replaces.
    """
    count, seed = whole_number(B, "B", 2), whole_number(seed, "seed", 0)
    if not (isinstance(metrics, Mapping) and metrics and all(map(callable, metrics.values()))):
        raise InputError("metrics must map names to functions, such as {'mean': numpy.mean}.")
    if band not in ("percentile", "bca"):
        raise InputError(f"band must be 'percentile' or 'bca', not {band!r}.")
    coverage_factor(coverage)
    if save is not None:
        if Path(save).suffix != ".npz":
            raise InputError(f"Cannot save resamples as {save}; name a file that ends in .npz.")
        check_output(save, force=force, inputs=[ds_syn])
    rows = UserTable.of(ds_syn)
    if weights is not None:
        weights = checked_weights(rows.column(weights, "weights"), len(rows))
    length = block_length(rows.numbers()) if block == "auto" else 1 if block is None else block
    groups = rows.codes(strata, "strata"), rows.codes(clusters, "clusters")
    design = SamplingDesign(len(rows), *groups, whole_number(length, "block", 1))
    measures = [RowStatistic(name, statistic, rows, weights) for name, statistic in metrics.items()]
    values = [measure.of_all_rows() for measure in measures]
    n_eff = float(design.units)
    if weights is not None:
        n_eff = effective_size(np.bincount(design.unit_of_row, weights).astype(float))
    dof = max(min(design.dof, n_eff - 1), 1)
    # Resampling n units understates a variance by dof / n, and t is wider than z: the band's
    # levels make up for both (Hesterberg 2015, the expanded percentile interval).
    z = coverage_factor(coverage, dof) * math.sqrt(design.units / design.dof)
    details = {
        "equation": "S40E-7",
        "B": count,
        "seed": seed,
        "rng": "PCG64",
        "scheme": design.scheme,
        "weighted": weights is not None,
        "block": design.block,
        "band": band,
        "n_eff": n_eff,
    }

    results = {}
    replicates = _replicates(measures, design, count, seed)
    for measure, value, samples in zip(measures, values, replicates, strict=True):
        _require_finite(measure.name, samples)
        source = Component("bootstrap", standard_deviation(samples), details)
        symmetric = Reporting(coverage, unit, component).symmetric(value, source, dof)
        ends = [-z, z]
        if band == "bca" and source.value:
            ends = _bca_ends(ends, measure, design, value, samples)
        levels = [NormalDist().cdf(end) for end in ends]
        results[measure.name] = with_quantile_band(symmetric, samples, levels)
    if save is not None:
        with atomic_file(save, force=force, confidential=True) as draft:
            _save(draft, results, design.resamples(count, np.random.default_rng(seed)))
    return results


@dataclass(frozen=True)
class UserTable:
    """Takes a user's rows without changing what kind of table they are in."""

    table: Any

    @classmethod
    def of(cls, table: Any) -> "UserTable":
        if isinstance(table, str | os.PathLike | pl.LazyFrame):
            table = read_table(table)
        elif not isinstance(table, pl.DataFrame | pl.Series) and not hasattr(table, "take"):
            table = np.asarray(table)
        if getattr(table, "shape", None) == () or 0 in getattr(table, "shape", [len(table)]):
            raise InputError("There are no rows to resample; give a table or an array of rows.")
        return cls(table)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def is_table(self) -> bool:
        """Whether it has named columns, unlike an array or a series."""
        return hasattr(type(self.table), "columns")

    def take(self, rows: Indices) -> Any:
        if isinstance(self.table, pl.DataFrame | pl.Series):
            return self.table[rows]
        if isinstance(self.table, np.ndarray):
            return self.table.take(rows, axis=0)
        taken = self.table.take(rows)
        # Repeated labels would make pandas multiply rows when it aligns two columns.
        return taken.reset_index(drop=True) if hasattr(taken, "reset_index") else taken

    def column(self, given: Any, role: str) -> Any:
        """The values of the column that `given` names, or else `given` itself."""
        if not isinstance(given, str):
            return given
        names = getattr(self.table, "column_names", getattr(self.table, "columns", ()))
        if given not in names:
            hint = suggestion(given, map(str, names))
            raise InputError(f"{role} names {given!r}, which is not a column.{hint}")
        return self.table[given]

    def codes(self, given: Any, role: str) -> Indices | None:
        """Labels as codes from 0, with a missing label as a group of its own."""
        if given is None:
            return None
        labels = pl.Series(role, self.column(given, role), strict=False)
        if len(labels) != len(self):
            raise InputError(
                f"There are {len(labels)} labels in {role} for {len(self)} rows; give one per row."
            )
        ranks = labels.cast(pl.String).rank("dense").fill_null(0).to_numpy()
        return np.unique(ranks, return_inverse=True)[1]

    def numbers(self) -> Floats:
        """The ordered and boolean columns side by side."""
        if not self.is_table:
            return float_array(self.table, "The series")
        columns = [
            to_numbers(column)
            for column in with_safe_names(read_table(self.table))
            if is_ordered(column) or column.dtype == pl.Boolean
        ]
        if not columns:
            raise InputError("A block length needs a column of numbers; give block a length.")
        return np.column_stack(columns)


@dataclass(frozen=True)
class RowStatistic:
    """A user's statistic of chosen rows, with their weights if there are any."""

    name: str
    statistic: Statistic
    rows: UserTable
    weights: Floats | None

    def __call__(self, chosen: Indices, offset: float = 0.5) -> float:
        """A statistic with no `weights` argument gets rows repeated in proportion to theirs."""
        statistic, options = self.statistic, {}
        if self.weights is not None:
            weights = self.weights[chosen]
            if not weights.any():
                return math.nan
            if self._weighted_form:
                statistic, options = self._weighted_form, {"weights": weights}
            else:
                chosen = chosen[in_proportion(weights, offset)]
        return one_number(statistic(self.rows.take(chosen), **options), self.name)

    def of_all_rows(self) -> float:
        everything = np.arange(len(self.rows))
        if self.weights is None or self._weighted_form:
            value = self(everything)
        else:
            # Averaging over where the repetition starts takes out its rounding.
            values = np.array([self(everything, start) for start in (np.arange(256) + 0.5) / 256])
            value = float(values[0] + np.mean(values - values[0]))
        if not math.isfinite(value):
            raise InputError(
                f"{self.name} is {'NaN' if math.isnan(value) else value} on the rows given; "
                "remove any NaN from them, or make the function allow for it."
            )
        return value

    @cached_property
    def _weighted_form(self) -> Statistic | None:
        """The form of the statistic that takes weights, if it has one."""
        if self.statistic is np.mean and np.ndim(self.rows.table) == 1:
            return np.average
        with suppress(ValueError):  # Some built-in functions have no signature.
            if "weights" in inspect.signature(self.statistic).parameters:
                return self.statistic
        return None


def _require_finite(name: str, samples: Floats) -> None:
    if failed := np.count_nonzero(~np.isfinite(samples)):
        raise InputError(
            f"{name} is NaN or infinite on {failed} of {len(samples)} resamples; "
            "if it needs a rare group of rows, resample within strata."
        )


def _replicates(
    measures: list[RowStatistic], design: SamplingDesign, count: int, seed: int
) -> Floats:
    """One row of `count` values per measure, all from the same resamples."""
    table, weighted = measures[0].rows.table, measures[0].weights is not None
    if design.scheme == "plain" and not weighted and type(table) is np.ndarray:
        return np.array([_replicates_of_array(measure, table, count, seed) for measure in measures])
    offsets = np.random.default_rng([seed, 1]).random(count)
    resamples = design.resamples(count, np.random.default_rng(seed))
    draws = zip(resamples, offsets, strict=True)
    return np.array([[measure(*draw) for measure in measures] for draw in draws]).T


def _replicates_of_array(measure: RowStatistic, array: Any, count: int, seed: int) -> list[float]:
    """The same resamples as the general path, gathered in batches and without row numbers."""
    statistic = measure.statistic
    values: list[float] = []
    for batch in plain_resamples(array, count, np.random.default_rng(seed)):
        if statistic in _REDUCTIONS:
            values += statistic(batch.reshape(len(batch), -1), axis=1).astype(float).tolist()
        else:
            values += [one_number(statistic(resample), measure.name) for resample in batch]
    return values


def _bca_ends(
    ends: list[float], measure: RowStatistic, design: SamplingDesign, value: float, samples: Floats
) -> list[float]:
    """Normal scores of the band's ends, moved for bias and skew (Efron 1987, BCa)."""
    below = float(np.mean(samples < value) + np.mean(samples == value) / 2)
    if not 0 < below < 1:
        raise InputError(
            f"Every resample of {measure.name} lies on one side of its value, so its bias cannot "
            "be corrected; use band='percentile'."
        )
    bias = NormalDist().inv_cdf(below)
    # Leaving out groups of units shows the same skew as leaving out each, at a bounded cost.
    groups = min(design.units, _JACKKNIFE_GROUPS)
    group_of_row = np.random.default_rng(0).permutation(design.units)[design.unit_of_row] % groups
    left_out = np.array([measure(np.flatnonzero(group_of_row != each)) for each in range(groups)])
    _require_finite(measure.name, left_out)
    scale = standard_deviation(left_out) * math.sqrt(groups - 1)
    acceleration = np.sum(((left_out.mean() - left_out) / scale) ** 3) / 6 if scale else 0.0
    return [bias + (bias + end) / max(1 - acceleration * (bias + end), 1e-9) for end in ends]


def _save(path: Path, results: Mapping[str, SampledEstimate], resamples: Iterable[Indices]) -> None:
    """Write what `numpy.load` reads, one resample at a time."""
    summary: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "settings": json.dumps(next(iter(results.values())).details),
        "names": [str(name) for name in results],
        "samples": [result.samples for result in results.values()],
        "intervals": [result.interval for result in results.values()],
    }
    rows = (
        (f"rows_{number}", chosen.astype(np.min_scalar_type(chosen.max())))
        for number, chosen in enumerate(resamples)
    )
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in chain(summary.items(), rows):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
