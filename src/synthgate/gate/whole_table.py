"""Distances to the whole real table, and what they imply about the population behind it.

Both tables are fixed, so the distance between them has no sampling error. A model that has seen the
real rows may be closer to them than to their population, but by no more than they are to it.
"""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.gate.evidence import Remeasure
from synthgate.gate.scopes import scopes_of
from synthgate.metrics.definition import gated_metric
from synthgate.metrics.looks import resampled
from synthgate.privacy.weights import split_weights
from synthgate.spec import Spec
from synthgate.uncertainty.coverage import coverage_factor
from synthgate.uncertainty.estimate import FIXED, Component, ErrorBudget, Estimate, Estimates

# Round sizes. Five samples give their mean to a tenth, and the margin allows for that.
_ROWS, _SAMPLES, _MARGIN = 2_000, 5, 3.0
_WHOLE_ROWS = 50_000
"""Beyond this, some exact metrics read a sample of the rows."""


def between_tables(estimate: Estimate, rows_each: float = 1.0) -> Estimate:
    """An exact estimate about two populations, as the plain distance between the two tables.

    With weights, it takes `rows_each` rows to be worth one.
    """
    if estimate.problem is not None or (estimate.n_eff or 0) * rows_each > _WHOLE_ROWS:
        return estimate
    parts = {
        kind: {name: between_tables(part, rows_each) for name, part in named.items()}
        for kind, named in estimate.parts.items()
    }
    raw = estimate.raw
    fixed = Estimate.between(raw, raw, raw=raw, err_budget=FIXED, domain=estimate.domain)
    kept = {key: getattr(estimate, key) for key in ("unit", "n_eff", "details", "target")}
    return replace(fixed, parts=parts, **kept)


def to_population(
    estimates: Estimates, synthetic: pl.DataFrame, remeasure: Remeasure, spec: Spec, seed: int
) -> dict[str, Estimate]:
    """By the triangle inequality, with the synthetic table standing in for the population.

    `remeasure` gives a sample's distance to that table. It shrinks as 1/√rows.
    """
    scopes = {scope.name: scope for scope in scopes_of(spec) if scope.is_gated}
    valid = {n: each for n, each in estimates.items() if n in scopes and each.problem is None}
    if not valid:
        return {}
    rows = max(each.n_eff or 1 for each in valid.values())
    size, rng = max(1, min(round(rows), _ROWS)), np.random.default_rng([seed, 4])
    plain, weights = split_weights(synthetic, spec.evaluation.weights)
    samples = [remeasure(resampled(plain, weights, size, rng)) for _ in range(_SAMPLES)]
    record = {"B": _SAMPLES, "seed": seed, "rng": "PCG64", "n_eff": rows}
    widened = {}
    for name, estimate in valid.items():
        if name in samples[0]:
            scores = np.array([each[name] for each in samples])
            distances = (1 - scores if scopes[name].is_floor else scores) * math.sqrt(
                min(size / rows, 1)
            )
            # Kinds of row that a sample lacks may hold a share of 3/rows (the rule of three).
            reach = float(distances.mean() + _MARGIN * distances.std(ddof=1)) + 3 / rows
            variance = gated_metric(scopes[name].metric).unseen_variance
            reach += coverage_factor() * math.sqrt(variance / rows)
            sampling = Component("bootstrap", reach / coverage_factor(), record)
            budget = ErrorBudget(sampling=sampling, dp=estimate.err_budget.dp)
            low, high = estimate.interval
            kept = {
                key: getattr(estimate, key)
                for key in ("domain", "unit", "n_eff", "details", "target")
            }
            widened[name] = Estimate.between(
                low - reach, high + reach, raw=estimate.raw, err_budget=budget, **kept
            )
    return widened
