"""`[reweight]` in a release: aiming a model's rows at the training rows or at public totals.

In a private run the generator's noisy measurements stand in for the training rows.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.data.dataset import units_of
from synthgate.errors import InputError
from synthgate.model.model import Model
from synthgate.privacy.curator import Curator
from synthgate.reweighting.adjustment import (
    Adjustment,
    Margin,
    QuantileMap,
    observed_margin,
    rake,
    total_margin,
)
from synthgate.reweighting.tables import REAL_ROWS
from synthgate.rules.ruleset import require_columns
from synthgate.sampling.sampler import without_unique_keys
from synthgate.spec import Spec
from synthgate.uncertainty.weights import WeightSummary, evaluate_weight_effective

_PILOT_ROWS = 50_000
"""A round number, not tuned. It gives each share a standard error of at most 0.0023."""


def adjust_model(
    model: Model, spec: Spec, curator: Curator | None, rng: np.random.Generator
) -> tuple[Model, WeightSummary | None]:
    """The model adjusted as `[reweight]` asks, and a summary of its weights if it has any.

    `curator` holds the training rows, if they are at hand. Private ones are never read.
    """
    asked = spec.reweight
    if not asked.names:
        return model, None
    modelled = [name for name in model.types if name not in model.placeholders]
    require_columns(asked.names, modelled, "[reweight], among the modelled columns,")
    real = None
    if curator and not curator.is_private:
        real = model.prepare(curator.open().sample(REAL_ROWS, rng))
    maps = {n: _quantile_map(model, n, real, asked.max_weight, rng) for n in asked.quantiles}
    model = replace(model, adjustment=Adjustment(maps))
    if not (asked.columns or asked.totals):
        return model, None
    pilot = without_unique_keys(model).draw(_PILOT_ROWS, rng).frame
    margins = [
        _noisy_margin(model, names) if real is None else observed_margin(real, names)
        for names in asked.columns
    ]
    margins += [total_margin(pilot, model.types, *given) for given in asked.totals.items()]
    raking = rake(pilot, margins, asked.max_weight)
    weights = raking.weights(pilot)
    adjustment = Adjustment(maps, raking, float(weights.max()))
    return replace(model, adjustment=adjustment), evaluate_weight_effective(weights)


def _quantile_map(
    model: Model, name: str, real: pl.DataFrame | None, max_weight: float, rng: np.random.Generator
) -> QuantileMap:
    pilot, target = model.generator.draw(_PILOT_ROWS, rng), real
    if target is None:
        weights = rake(pilot, [_noisy_margin(model, (name,))], max_weight).weights(pilot)
        target = pilot[rng.choice(pilot.height, pilot.height, p=weights / weights.sum())]
    return QuantileMap.between(pilot[name], target[name], model.types[name], units_of(target))


def _noisy_margin(model: Model, names: tuple[str, ...]) -> Margin:
    measured = model.generator.measured()
    if len(names) > 1 or names[0] not in measured:
        raise InputError(
            f"The model keeps no measurement of {' with '.join(names)} to reweight toward; "
            "give totals under [reweight] instead."
        )
    codes, counts = measured[names[0]]
    counts = np.maximum(counts, 0)
    return Margin(lambda rows: codes(rows[names[0]]).astype(np.intp), counts / max(counts.sum(), 1))
