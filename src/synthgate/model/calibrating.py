"""The last step of a fit: measuring the declared analyses and the weights, and steering by them."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.analyses.comparison import designs_of
from synthgate.analyses.design import Design, Question
from synthgate.analyses.exact import fit_exactly
from synthgate.analyses.measurement import Measurement
from synthgate.analyses.private import measure_privately
from synthgate.analyses.questions import variables_of
from synthgate.data.binning import binning_of
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.limits import FEWEST_UNITS
from synthgate.model.model import Model
from synthgate.model.steering import steering
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.reweighting.calibration import Calibration, Features, Targets
from synthgate.sampling.sampler import without_unique_keys
from synthgate.spec import Spec
from synthgate.spec.analyses import AnalysisSpec

log = logging.getLogger(__name__)

# Round numbers, not tuned.
_PILOT_ROWS, _MOST_COLUMNS = 50_000, 100
_HELD, _LEAST_SLACK, _SHARE_SLACK = 0.05, 0.02, 0.1
"""The slack of a cell's share, and of its weight without noise and with one standard error."""
_STEPS = 2**20
_POPULATION = AnalysisSpec(name="of the weights", total="1")


def calibrated(
    model: Model, curator: Curator, spec: Spec, rows: float, rng: np.random.Generator
) -> Model:
    """Spend the rest of the budget. A private model keeps what it measured, for the gate."""
    weights = model.weights if model.weights in curator.table.modelled.columns else None
    if not (spec.analyses or weights):
        return model
    log.info("Measuring the %s", "analyses" if spec.analyses else "weights")
    pilot = without_unique_keys(model).draw(_PILOT_ROWS, rng).frame
    for_answers, for_weights = SHARES.kept_back(spec)
    parts = sum(SHARES.weight_of(each) * (2 if each.by else 1) for each in spec.analyses)
    rho = curator.rho_left * for_answers / (for_answers + for_weights) / (parts or 1)
    measure = partial(_measured, curator, pilot, rows, weights, rng)
    declared = [m for each in spec.analyses for m in measure(each, rho * SHARES.weight_of(each))]
    population = measure(_POPULATION, SHARES.population * curator.rho_left) if weights else []
    model = replace(model, measurements=tuple(declared) if curator.is_private else ())
    if model.arrivals is not None:  # Thinning would change the gaps between the events.
        return model
    steered = [steering(each, model.types, pilot, rows) for each in (*declared, *population)]
    scores, targets = zip(*found, strict=True) if (found := [*filter(None, steered)]) else ((), ())
    named = [
        name for each in scores for name in Design(each.question, model.types).variables.columns
    ]
    names = list(dict.fromkeys([*named, *curator.table.modelled.columns]))[:_MOST_COLUMNS]
    features = Features(scores, {name: binning_of(pilot[name]) for name in names}, weights)
    cells = np.ones(sum(each.size for each in features.cells.values()))
    targets += (Targets(np.nan * cells, _HELD * cells, cells),)
    if weights:
        features, shares = _weighted_shares(features, curator, pilot, rows)
        targets += (shares,)
    joined = Targets(*map(np.concatenate, zip(*(vars(e).values() for e in targets), strict=True)))
    return replace(model, calibration=Calibration.fit(features, joined, pilot, model.types, rows))


def _measured(
    curator: Curator,
    pilot: pl.DataFrame,
    rows: float,
    weights: str | None,
    rng: np.random.Generator,
    analysis: AnalysisSpec,
    rho: float,
) -> list[Measurement]:
    """Of all rows, and of any groups. Each spends `rho`."""
    table: Table = curator.table
    fewest = FEWEST_UNITS * pilot.height / rows
    try:
        variables = variables_of(analysis, table, weights)
        designs = designs_of(variables, table, Source.of(pilot, table.types), max(fewest, 1))
    except InputError as error:
        # The real rows passed these checks, but the noise may have hidden a level.
        return [Measurement(Question(analysis, weights, {}), (str(error).rstrip("."),))]
    if not curator.is_private:
        return [Measurement.exact(d.question, fit_exactly(d, curator.open())) for d in designs]
    return [measure_privately(d, curator, pilot, rows=rows, rho=rho, rng=rng) for d in designs]


def _weighted_shares(
    features: Features, curator: Curator, pilot: pl.DataFrame, rows: float
) -> tuple[Features, Targets]:
    """Each cell's weight, with heavy rows bounded. What that cuts follows the bounded part."""
    weights, columns, rho = features.weights_of(pilot), len(features.cells), curator.rho_left
    bound = _weight_bound(weights, rows / pilot.height, curator.sigma(math.sqrt(columns), rho))
    features = replace(features, bound=bound)
    noisy = curator.measure(
        curator.tabulate(partial(_cell_weights, features)),
        np.asarray,
        sensitivity=_STEPS * math.sqrt(columns),
        rho=rho,
        purpose="weighted share of each column's cells",
    )
    squares = features.weights_of(pilot) ** 2 * rows / pilot.height
    variances = np.concatenate(list(_by_cell(features, pilot, squares)))
    slack = _SHARE_SLACK * (noisy.sigma * bound / _STEPS) ** 2 / variances.clip(1e-9 * bound**2)
    means = noisy.values * bound / _STEPS / rows
    return features, Targets(means, slack + _LEAST_SLACK, np.ones(len(means)))


def _weight_bound(weights: Floats, scale: float, noise: float) -> float:
    """The one that leaves the least error in the weight of a cell with a tenth of the rows."""
    if not noise or not weights.any():
        return 1e3 * float(weights.max()) or 1.0
    choices = np.quantile(weights[weights > 0], 1 - 0.7 ** np.arange(1, 24), method="higher")

    def error(bound: float) -> float:
        cut = (weights - bound).clip(0) / bound
        return bound * math.hypot(
            noise, math.sqrt(0.2 * scale * cut @ cut), 0.01 * scale * cut.sum()
        )

    return float(min(choices, key=error))


def _by_cell(features: Features, frame: pl.DataFrame, values: Floats) -> Iterator[Floats]:
    for name, binning in features.cells.items():
        yield np.bincount(binning.codes(frame[name]), values, binning.size).astype(np.float64)


def _cell_weights(features: Features, frame: pl.DataFrame) -> np.ndarray:
    steps = np.rint(features.weights_of(frame) / (features.bound or 1) * _STEPS)
    return np.concatenate(list(_by_cell(features, frame, steps))).astype(np.int64)
