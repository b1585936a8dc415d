"""Refusing survey weights that are no weights, or that a private run could not bound safely."""

import math
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.dataset import Dataset
from synthgate.data.parsing import parse_frame
from synthgate.data.source import Source
from synthgate.data.types import Floats, Types, to_numbers
from synthgate.errors import InputError, suggestion
from synthgate.gate.advice import rounded_up
from synthgate.gate.noisy import remeasurer
from synthgate.gate.scopes import TOTAL_WEIGHT, Scope, scopes_of, severity_of, strata_of
from synthgate.metrics.request import Request
from synthgate.privacy.budget import BudgetPlan
from synthgate.privacy.curator import Curator
from synthgate.privacy.weights import HEAVIEST, NoisyWeights, measure_weights
from synthgate.spec.policy import Tolerances
from synthgate.workflow.checks.proposed import ProposedRun

_ALLOWANCE = 20
"""Intervals allow for the bound by about this many default tolerances, times its σ on a mean."""
_SLIGHT, _SLIGHT_IN_STRATA = 1 / 10, 1 / 3
"""Of a tolerance: no table is refused for a smaller shift."""
# Round numbers. Cutting this share of the weight moves no distance by more than is slight.
_SLIGHT_CUT, _ROWS = 0.001, 10_000
_BOUNDED = "\0bounded"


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
    if run.holdout is not None:
        types = run.exact_types(run.holdout)
        _require_weights(run.holdout, types, column, "held-out")
        judged.append(run.holdout.map(partial(_parsed, types)))
    if run.synthetic is not None:
        _require_weights(run.synthetic, run.exact_types(run.synthetic), column, "synthetic")
    if not run.is_private:
        return
    for source in judged:
        usual = _usual_weights(run, source, column)
        _require_safe_bound(run, source, usual)
    _require_enough_rows(usual, run.rows_needed)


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


def _usual_weights(run: ProposedRun, source: Source, column: str) -> NoisyWeights:
    """What the run would find, but for its noise."""
    privacy, real = run.spec.privacy, Curator(Dataset.of(source), max_rows=run.curator.max_rows)
    plan = BudgetPlan.of(privacy.epsilon, privacy.delta, fits=True, has_holdout=False)
    return measure_weights(real, column, plan.with_weights().weights_rho)


def _require_enough_rows(usual: NoisyWeights, needed: int) -> None:
    """A table that would be too small without weights too is told so by the count of its rows."""
    if usual.mass < needed <= usual.rows:
        more = rounded_up(usual.rows * needed / usual.mass)
        raise InputError(
            f"With the weights in column {usual.column!r}, the {usual.rows:,.0f} rows to be judged "
            f"against count as {usual.mass:,.0f} beside the privacy noise, and no table under "
            f"about {rounded_up(needed):,} can pass. Use well over {more:,} rows, trim the largest "
            "weights, or use a larger ε."
        )


def _require_safe_bound(run: ProposedRun, source: Source, usual: NoisyWeights) -> None:
    """Noise hides the heaviest few rows, so the gate has to take them to be like the next ones.

    This refuses a table in which they are further from that than the intervals allow.
    """
    spec, column = run.spec, usual.column
    total, cut = source.summarise(partial(_total_and_cut, usual))
    allowance = _ALLOWANCE * math.hypot(math.sqrt(usual.scatter), usual.misplaced) / usual.mass
    shifts = {Scope(TOTAL_WEIGHT, spec.tolerances.total_weight): abs(usual.total / total - 1)}
    if cut > _SLIGHT_CUT * total:
        rows = source.map(partial(_thinned, usual, total / _ROWS)).collect()
        names = [name for name in run.maybe_modelled.columns if name in rows.columns]
        scopes = [scope for scope in scopes_of(spec) if scope.is_gated]
        remeasure = remeasurer(rows.select(names), scopes, Request(spec, 0, "table"))
        found = remeasure(rows.with_columns(rows[_BOUNDED].alias(column)))
        shifts |= {s: abs(found[s.name] - s.is_floor) for s in scopes if s.name in found}
    for scope, shift in shifts.items():
        default = abs(getattr(Tolerances(), scope.metric) - scope.is_floor)
        slight = (_SLIGHT_IN_STRATA if scope.stratum else _SLIGHT) * abs(
            scope.tolerance - scope.is_floor
        )
        is_blocking = severity_of(spec, scope.contract_id, scope.name) == "block"
        if is_blocking and shift > max(allowance * default, slight):
            raise InputError(
                f"The weights in column {column!r} are too uneven for a private run at this ε. It "
                f"would have to bound them at about {usual.bound:.3g}, and that alone would move "
                f"{scope.name} by {shift:.2g}. Trim the weights to {usual.bound:.3g}, or use a "
                "larger ε."
            )


def _total_and_cut(usual: NoisyWeights, frame: pl.DataFrame) -> Floats:
    weights = to_numbers(frame[usual.column])
    return np.array([weights.sum(), (weights - usual.bound).clip(0).sum()])


def _thinned(usual: NoisyWeights, least: float, frame: pl.DataFrame, number: int) -> pl.DataFrame:
    """A lighter row than `least` is kept with a chance in proportion, and then weighs that much."""
    weights = to_numbers(frame[usual.column])
    chances = np.clip(weights / least, 1e-12, 1)
    both = {usual.column: weights / chances, _BOUNDED: usual.bounded(frame) / chances}
    is_kept = np.random.default_rng(number).random(frame.height) < chances
    return frame.with_columns(pl.DataFrame(both)).filter(is_kept)
