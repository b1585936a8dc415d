"""Whether the private gate's intervals allow for what bounding a table's weights does to it.

Noise hides the heaviest few rows, so the gate has to take them to be like the next ones. This reads
exact rows to see whether they are, so it may only refuse a run.
"""

import math
from collections.abc import Collection
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.source import Source
from synthgate.data.types import Floats, to_numbers
from synthgate.gate.noisy import remeasurer
from synthgate.gate.scopes import TOTAL_WEIGHT, Scope, scopes_of, severity_of
from synthgate.metrics.request import Request
from synthgate.privacy.weights import SLIGHT, NoisyWeights
from synthgate.spec import Spec
from synthgate.spec.policy import Tolerances

_ALLOWANCE = 28
"""Intervals allow for the bound by about this many default tolerances, times its σ on a mean."""
_UNSEEN = 1.2
"""The interval of the total allows for this many times the weight that it cannot see."""
# Round numbers. Cutting this share of the weight moves no distance by more than is slight.
_SLIGHT_CUT, _ROWS = 0.001, 10_000
_BOUNDED = "\0bounded"


def excess_shifts(
    rows: Source, usual: NoisyWeights, spec: Spec, columns: Collection[str]
) -> dict[str, float]:
    """The blocking contracts that the bound alone moves further than is allowed for, and how far.

    `usual` is what a run would find of the weights but for its noise, and `columns` are compared.
    """
    total, cut = rows.summarise(partial(_total_and_cut, usual))
    shifts = {
        Scope(TOTAL_WEIGHT, spec.tolerances.total_weight): (
            abs(usual.total / total - 1),
            _UNSEEN * usual.unseen / total,
        )
    }
    if cut > _SLIGHT_CUT * total:
        few = rows.map(partial(_thinned, usual, total / _ROWS)).collect()
        names = [name for name in few.columns if name in (*columns, usual.column)]
        scopes = [scope for scope in scopes_of(spec) if scope.is_gated]
        remeasure = remeasurer(few.select(names), scopes, Request(spec, 0, "table"))
        found = remeasure(few.with_columns(few[_BOUNDED].alias(usual.column)))
        allowance = _ALLOWANCE * math.hypot(math.sqrt(usual.scatter), usual.misplaced) / usual.mass
        for scope in (scope for scope in scopes if scope.name in found):
            default = _distance(scope, getattr(Tolerances(), scope.metric))
            shifts[scope] = _distance(scope, found[scope.name]), allowance * default
    return {
        scope.name: shift
        for scope, (shift, allowed) in shifts.items()
        if severity_of(spec, scope.contract_id, scope.name) == "block"
        and shift > max(allowed, SLIGHT * _distance(scope, scope.tolerance))
    }


def _distance(scope: Scope, value: float) -> float:
    return 1 - value if scope.is_floor else value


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
