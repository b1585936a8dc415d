"""Refusing survey weights that are no weights, or that a private run could not bound safely."""

from functools import partial

import numpy as np
import polars as pl

from synthgate.data.dataset import Dataset
from synthgate.data.parsing import parse_frame
from synthgate.data.source import Source
from synthgate.data.types import Types, to_numbers
from synthgate.errors import InputError, suggestion
from synthgate.gate.advice import COMFORT, rounded_up
from synthgate.gate.heavy_rows import excess_shifts
from synthgate.gate.scopes import strata_of
from synthgate.gate.total_weight import weight_sums
from synthgate.privacy.budget import BudgetPlan
from synthgate.privacy.curator import Curator
from synthgate.privacy.weights import HEAVIEST, SLIGHT, NoisyWeights, measure_weights
from synthgate.workflow.checks.proposed import ProposedRun


def check_weights(run: ProposedRun) -> None:
    spec = run.spec
    if (column := spec.evaluation.weights) is None:
        return
    if column not in run.real.names:
        hint = suggestion(column, run.real.names)
        raise InputError(f"evaluation.weights names no column {column!r}.{hint}")
    if column in spec.drop:
        lacking = "is not in the model" if run.model else "is dropped"
        raise InputError(f"evaluation.weights needs the column {column!r}, which {lacking}.")
    if column in (*strata_of(spec), *spec.tolerances.columns, spec.evaluation.target):
        raise InputError(
            f"{column!r} holds the weights, so it is not compared, and cannot be a stratum or a "
            "target, or have tolerances of its own."
        )
    if spec.column(column).placeholder:
        raise InputError(f"{column!r} holds the weights, so it cannot be a placeholder.")
    _require_weights(run.real, run.types, column, "real")
    judged = [run.curator.open().map(partial(_parsed, run.types))]
    _require_whole_population(run, judged[0], column)
    if run.holdout is not None:
        types = run.exact_types(run.holdout)
        _require_weights(run.holdout, types, column, "held-out")
        judged.append(run.holdout.map(partial(_parsed, types)))
    if run.synthetic is not None:
        _require_weights(run.synthetic, run.exact_types(run.synthetic), column, "synthetic")
    if not run.is_private:
        return
    usual = [_usual_weights(run, source, column) for source in judged]
    _require_enough_rows(judged[-1], usual[-1], run.rows_needed)
    for source, own in zip(judged, usual, strict=True):
        _require_safe_bound(run, source, own)


def _parsed(types: Types, frame: pl.DataFrame, _number: int) -> pl.DataFrame:
    return parse_frame(frame, types)


def _require_weights(source: Source, types: Types, column: str, role: str) -> None:
    where = f"The weights in column {column!r} of the {role} table"
    if not types[column].dtype.is_numeric():
        raise InputError(f"{where} must be numbers, but are of the kind {types[column].kind!r}.")
    positive, *faults = source.select([column]).summarise(partial(_faults, column, types))
    kinds = "null or no number", "negative", "infinite, or over 1e100"
    for rows, kind in zip(faults, kinds, strict=True):
        if rows:
            raise InputError(
                f"{where} are {kind} in {rows:,} of its rows: give those rows a weight, which may "
                "be 0, or remove them."
            )
    if not positive:
        raise InputError(f"{where} are all zero; at least one must be positive.")


def _faults(column: str, types: Types, frame: pl.DataFrame) -> np.ndarray:
    weights = to_numbers(parse_frame(frame, {column: types[column]})[column])
    return np.array([weights > 0, np.isnan(weights), weights < 0, weights > HEAVIEST]).sum(axis=1)


def _require_whole_population(run: ProposedRun, kept: Source, column: str) -> None:
    """The run knows only the total of the rows that each unit may keep."""
    if run.spec.privacy.unit_column is None:
        return
    whole = run.real.select([column]).map(partial(_parsed, {column: run.types[column]}))
    ours, total = (each.summarise(partial(weight_sums, column))[1] for each in (kept, whole))
    if (lost := 1 - ours / total) > SLIGHT * run.spec.tolerances.total_weight:
        raise InputError(
            f"The rows that the run would leave out hold {lost:.0%} of the weight in column "
            f"{column!r}, so weighted totals would be that much too low: raise --max-rows, and "
            "give every row its unit."
        )


def _usual_weights(run: ProposedRun, source: Source, column: str) -> NoisyWeights:
    """What the run would find, but for its noise."""
    privacy, real = run.spec.privacy, Curator(Dataset.of(source), max_rows=run.curator.max_rows)
    plan = BudgetPlan.of(privacy.epsilon, privacy.delta, fits=True, has_holdout=False)
    return measure_weights(real, column, plan.suiting(run.spec).weights_rho)


def _require_enough_rows(source: Source, usual: NoisyWeights, needed: int) -> None:
    """A table that would be too small without weights too is told so by the count of its rows."""
    rows, total, squares, _ = source.summarise(partial(weight_sums, usual.column))
    if (worth := min(usual.mass, total**2 / squares)) < needed <= rows:
        more = rounded_up(COMFORT * rows * needed / worth)
        raise InputError(
            f"With the weights in column {usual.column!r}, the {rows:,.0f} rows to be judged "
            f"against count as {worth:,.0f} beside the privacy noise, and no table under "
            f"about {rounded_up(needed):,} can pass. Use about {more:,} rows, trim the largest "
            "weights, or use a larger ε."
        )


def _require_safe_bound(run: ProposedRun, source: Source, usual: NoisyWeights) -> None:
    for name, shift in excess_shifts(source, usual, run.spec, run.maybe_modelled.columns).items():
        raise InputError(
            f"The weights in column {usual.column!r} are too uneven for a private run at this ε. "
            f"It would have to bound them at about {usual.bound:.3g}, and that alone would move "
            f"{name} by {shift:.2g}. Trim the weights to {usual.bound:.3g}, or use more rows or a "
            "larger ε."
        )
