"""`[reweight]` in a release: aiming a model's rows at the training rows or at public totals.

In a private run the generator's noisy measurements stand in for the training rows.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.data.binning import Codes
from synthgate.data.dataset import UNIT
from synthgate.errors import InputError
from synthgate.model.model import Model
from synthgate.privacy.curator import Curator
from synthgate.reweighting.adjustment import Adjustment
from synthgate.reweighting.quantiles import QuantileMap
from synthgate.reweighting.raking import Margin, observed_margin, raked, total_margin
from synthgate.reweighting.tables import REAL_ROWS
from synthgate.rules.ruleset import require_columns
from synthgate.spec import Spec
from synthgate.spec.reweight import ReweightSpec
from synthgate.uncertainty.weights import WeightSummary, evaluate_weight_effective

_PILOT_ROWS = 50_000


def remedied(
    model: Model, spec: Spec, curator: Curator | None, rng: np.random.Generator
) -> tuple[Model, WeightSummary | None]:
    """The model with the spec's remedies, and a summary of its weights if it has any.

    `curator` holds the training rows, if they are at hand. Private ones are never read.
    """
    asked = spec.reweight
    if not asked.names:
        return model, None
    modelled = [name for name in model.types if name not in model.not_modelled]
    require_columns(asked.names, modelled, "[reweight], among the modelled columns,")
    real = None
    if curator and not curator.is_private:
        real = model.prepare(curator.open().sample(REAL_ROWS, rng))
    # Keys are left out of the pilots, which are larger than a key may allow.
    keyless = replace(model, rules=replace(model.rules, unique=()))
    adjustment = Adjustment(_maps(model, asked, real, rng))
    summary = None
    if asked.columns or asked.totals:
        pilot = replace(keyless, adjustment=adjustment).draw(_PILOT_ROWS, rng).frame
        margins = [_margin(model, names, real) for names in asked.columns]
        margins += [total_margin(pilot, model.types, *given) for given in asked.totals.items()]
        raking = raked(pilot, margins, asked.max_weight)
        weights = raking.weights(pilot)
        adjustment = replace(adjustment, raking=raking, heaviest=float(weights.max()))
        summary = evaluate_weight_effective(weights)
    return replace(model, adjustment=adjustment), summary


def _maps(
    model: Model,
    asked: ReweightSpec,
    real: pl.DataFrame | None,
    rng: np.random.Generator,
) -> dict[str, QuantileMap]:
    maps = {}
    for name in asked.quantiles:
        pilot = model.generator.draw(_PILOT_ROWS, rng)
        target = real
        if target is None:
            weights = raked(pilot, [_margin(model, (name,), None)], asked.max_weight).weights(pilot)
            target = pilot[rng.choice(pilot.height, pilot.height, p=weights / weights.sum())]
        values = pilot[name], target[name]
        units = target[UNIT].to_numpy() if UNIT in target.columns else None
        maps[name] = QuantileMap.between(*values, model.types[name], units)
    return maps


def _margin(model: Model, names: tuple[str, ...], real: pl.DataFrame | None) -> Margin:
    if real is not None:
        return observed_margin(real, names)
    measured: Mapping[str, tuple[Callable[[pl.Series], Codes], np.ndarray]]
    measured = getattr(model.generator, "measured", dict)()
    if len(names) > 1 or names[0] not in measured:
        raise InputError(
            f"The model keeps no measurement of {' with '.join(names)} to reweight toward; "
            "give totals under [reweight] instead."
        )
    codes, counts = measured[names[0]]
    counts = np.maximum(counts, 0)
    return Margin(lambda frame: codes(frame[names[0]]), counts / max(counts.sum(), 1))
