"""The last step of a fit: measuring the declared analyses and the weights, and steering by them."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.analyses.comparison import designs_of
from synthgate.analyses.design import Design, Question
from synthgate.analyses.measurement import Measurement
from synthgate.analyses.private import measure_privately, share_for_all_rows
from synthgate.analyses.questions import variables_of
from synthgate.data.binning import Binning, binning_of
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.errors import InputError
from synthgate.limits import FEWEST_UNITS
from synthgate.model.model import Model
from synthgate.model.steering import steering
from synthgate.model.weighting import exact_shares, noisy_shares, pooling_for
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.privacy.weights import measure_weights, weights_in, weights_of
from synthgate.reweighting.calibration import Calibration, Features, Targets
from synthgate.sampling.sampler import without_unique_keys
from synthgate.spec import Spec
from synthgate.spec.analyses import AnalysisSpec

log = logging.getLogger(__name__)

# Round numbers, not tuned.
_PILOT_ROWS, _MOST_COLUMNS = 50_000, 100
_HELD = 0.05
"""The slack of a cell's share."""


def calibrated(
    model: Model, curator: Curator, spec: Spec, rows: float, rng: np.random.Generator
) -> Model:
    """Spend the rest of the budget. A private model keeps what it measured, for the gate."""
    weights = model.weights if model.weights in curator.table.modelled.columns else None
    if not (spec.analyses or weights):
        return model
    log.info("Measuring the %s", "analyses" if spec.analyses else "weights")
    pilot = without_unique_keys(model).draw(_PILOT_ROWS, rng).frame
    kept_back = SHARES.kept_back(spec)
    for_answers, for_weights, for_shares = (
        share and share * curator.rho_left / sum(kept_back) for share in kept_back
    )
    names = [name for name in curator.table.modelled.columns if name != weights]
    # Noise may have left a model with no weights to speak of, and the gate then fails it.
    is_weighted, pooling = bool(weights and weights_of(pilot, weights).any()), None
    if weights and curator.is_private:
        real = measure_weights(curator, weights, for_weights)
        model = replace(model, real_weights=real)
        if is_weighted and model.arrivals is None:
            cells = _cells(names, pilot, weights)
            pooling = pooling_for(pilot, cells, real, curator.sigma(1, for_shares))
    parts = sum(SHARES.weight_of(each) * (2 if each.by else 1) for each in spec.analyses)
    measure, rho = (
        partial(_measured, curator, pilot, rows, weights, rng),
        for_answers / (parts or 1),
    )
    declared = [m for each in spec.analyses for m in measure(each, rho * SHARES.weight_of(each))]
    model = replace(model, measurements=tuple(declared) if curator.is_private else ())
    if model.arrivals or model.generator.keeps_histories:  # Thinning would leave gaps in them.
        return model
    pilot = pooling.applied(pilot, model.types) if pooling else pilot
    steered = [steering(each, model.types, pilot, rows) for each in declared]
    scores, targets = zip(*found, strict=True) if (found := [*filter(None, steered)]) else ((), ())
    named = [
        name for each in scores for name in Design(each.question, model.types).variables.columns
    ]
    weights = weights if is_weighted else None
    cells = _cells([name for name in (*named, *names) if name != weights], pilot, weights)
    if not cells:
        return model
    ones = np.ones(sum(each.size for each in cells.values()))
    targets += (Targets(np.nan * ones, _HELD * ones, ones),)
    if pooling:
        targets += (noisy_shares(cells, curator, pilot, pooling, real.total, rows),)
    elif weights:
        targets += (exact_shares(cells, curator, weights, rows),)
    joined = Targets(*map(np.concatenate, zip(*(vars(e).values() for e in targets), strict=True)))
    calibration = Calibration.fit(
        Features(scores, cells, weights), joined, pilot, model.types, rows
    )
    return replace(model, calibration=replace(calibration, pooling=pooling))


def _cells(names: list[str], pilot: pl.DataFrame, weights: str | None) -> dict[str, Binning]:
    own = weights_in(pilot, weights)
    kept = list(dict.fromkeys(names))[:_MOST_COLUMNS]
    return {name: binning_of(pilot[name], weights=own) for name in kept}


def _measured(
    curator: Curator,
    pilot: pl.DataFrame,
    rows: float,
    weights: str | None,
    rng: np.random.Generator,
    analysis: AnalysisSpec,
    rho: float,
) -> list[Measurement]:
    """Of all rows, and of any groups. They spend `rho` each, on average."""
    table: Table = curator.table
    fewest = FEWEST_UNITS * pilot.height / rows
    try:
        variables = variables_of(analysis, table, weights)
        designs = designs_of(variables, table, Source.of(pilot, table.types), max(fewest, 1))
    except InputError as error:
        # The real rows passed these checks, but the noise may have hidden a level.
        problem = f"the model's rows cannot answer it. {error}".rstrip(".")
        return [Measurement(Question(analysis, weights, {}), (problem,))]
    if not curator.is_private:
        return [Measurement.exact(d, curator.open()) for d in designs]
    first = rho
    if designs[1:]:
        first = 2 * rho * share_for_all_rows(designs[0], pilot, rows, curator.sigma(1, rho))
    return [
        measure_privately(design, curator, pilot, rows=rows, rho=own, rng=rng)
        for design, own in zip(designs, (first, 2 * rho - first), strict=False)
    ]
