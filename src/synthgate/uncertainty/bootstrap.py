"""The bootstrap (S40E-7), with percentile or BCa bands."""

import json
import math
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from synthgate.data.arguments import one_number, whole_number
from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.storage import PathLike, atomic_file, check_output
from synthgate.uncertainty.blocks import block_length
from synthgate.uncertainty.components import budget_with
from synthgate.uncertainty.coverage import (
    SampledEstimate,
    coverage_factor,
    expanded_estimate,
    standard_deviation,
    with_quantile_band,
)
from synthgate.uncertainty.estimate import Component, ErrorBudget
from synthgate.uncertainty.resampling import Indices, SamplingDesign, plain_resamples
from synthgate.uncertainty.user_table import RowStatistic, Statistic, UserTable
from synthgate.uncertainty.weights import checked_weights, effective_size

Band = Literal["percentile", "bca"]

FORMAT_VERSION = 1
_JACKKNIFE_GROUPS = 200  # A round number, not tuned.
_REDUCTIONS = (np.mean, np.median, np.sum, np.std, np.var)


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
    _check_options(metrics, band, coverage)
    if save is not None:
        if Path(save).suffix != ".npz":
            raise InputError(f"Cannot save resamples as {save}; name a file that ends in .npz.")
        check_output(save, force=force, inputs=[ds_syn])
    rows = UserTable.of(ds_syn)
    if weights is not None:
        weights = checked_weights(rows.column(weights, "weights"), len(rows))
    length = block_length(rows.numbers()) if block == "auto" else 1 if block is None else block
    design = SamplingDesign(
        len(rows),
        rows.codes(strata, "strata"),
        rows.codes(clusters, "clusters"),
        whole_number(length, "block", 1),
    )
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
        symmetric = expanded_estimate(
            value,
            budget_with(ErrorBudget(), component, source),
            method="bootstrap",
            coverage=coverage,
            dof=dof,
            unit=unit,
            n_eff=n_eff,
            details=details,
        )
        ends = [-z, z]
        if band == "bca" and source.value:
            ends = _bca_ends(ends, measure, design, value, samples)
        results[measure.name] = with_quantile_band(
            symmetric, samples, [NormalDist().cdf(end) for end in ends]
        )
    if save is not None:
        with atomic_file(save, force=force, confidential=True) as draft:
            _save(draft, results, details, design.resamples(count, np.random.default_rng(seed)))
    return results


def _check_options(metrics: Any, band: str, coverage: float) -> None:
    if not (isinstance(metrics, Mapping) and metrics and all(map(callable, metrics.values()))):
        raise InputError("metrics must map names to functions, such as {'mean': numpy.mean}.")
    if band not in ("percentile", "bca"):
        raise InputError(f"band must be 'percentile' or 'bca', not {band!r}.")
    coverage_factor(coverage)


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
    return np.array(
        [
            [measure(chosen, offset) for measure in measures]
            for chosen, offset in zip(resamples, offsets, strict=True)
        ]
    ).T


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


def _save(
    path: Path,
    results: Mapping[str, SampledEstimate],
    details: dict[str, Any],
    resamples: Iterable[Indices],
) -> None:
    """Write what `numpy.load` reads, one resample at a time."""
    summary = {
        "version": FORMAT_VERSION,
        "settings": json.dumps(details),
        "names": [str(name) for name in results],
        "samples": [result.samples for result in results.values()],
        "intervals": [result.interval for result in results.values()],
    }
    with zipfile.ZipFile(path, "w") as archive:

        def write(name: str, array: Any) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)

        for name, array in summary.items():
            write(name, array)
        for number, chosen in enumerate(resamples):
            write(f"rows_{number}", chosen.astype(np.min_scalar_type(chosen.max())))
