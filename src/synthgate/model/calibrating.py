"""The last step of a fit: measuring the declared analyses and the weights, and steering by them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.analyses.comparison import designs_of
from synthgate.analyses.design import Design, Question
from synthgate.analyses.measurement import Measurement
from synthgate.analyses.private import measure_privately, share_for_all_rows
from synthgate.analyses.questions import variables_of
from synthgate.analyses.views import Views
from synthgate.data.binning import Binning, binning_of
from synthgate.data.dataset import UNIT
from synthgate.data.schema import ONLY_TABLE, Table
from synthgate.data.source import Source
from synthgate.data.types import Types
from synthgate.errors import InputError
from synthgate.limits import FEWEST_UNITS
from synthgate.model.model import Model
from synthgate.model.steering import steering
from synthgate.model.weighting import exact_shares, noisy_shares, pooling_for
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.privacy.weights import measure_weights, weights_in, weights_of
from synthgate.reweighting.calibration import Calibration, Features, Scores, Targets
from synthgate.reweighting.people import Flats, PeopleCalibration
from synthgate.sampling.placeholders import distinct_values
from synthgate.sampling.sampler import keys_to_track, without_autocorrelation, without_unique_keys
from synthgate.spec import Spec
from synthgate.spec.analyses import AnalysisSpec

log = logging.getLogger(__name__)

# Round numbers, not tuned.
_PILOT_ROWS, _MOST_COLUMNS = 50_000, 100
_HELD = 0.05
"""The slack of a cell's share."""
_PILOT_PEOPLE, _MOST_LINKED_ROWS, _KEYS_A_ROW = 30_000, 300_000, 50


def calibrated(
    model: Model, curator: Curator, spec: Spec, rows: float, rng: np.random.Generator
) -> Model:
    """Spend the rest of the budget. A private model keeps what it measured, for the gate."""
    weights = model.weights if model.weights in curator.table.modelled.columns else None
    if not (spec.analyses or weights):
        return model
    log.info("Measuring the %s", "analyses" if spec.analyses else "weights")
    pilot = without_autocorrelation(without_unique_keys(model)).draw(_PILOT_ROWS, rng).frame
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
    declared = _all_measured(
        partial(_measured, curator, pilot, rows, weights, rng), spec, for_answers
    )
    model = replace(model, measurements=tuple(declared) if curator.is_private else ())
    if model.arrivals:  # Thinning would leave gaps in them.
        return model
    pilot = pooling.applied(pilot, model.types) if pooling else pilot
    scores, targets, named = _steering(declared, model.types, pilot, rows)
    weights = weights if is_weighted else None
    cells = _cells([name for name in (*named, *names) if name != weights], pilot, weights)
    if not cells:
        return model
    targets += (_held(cells),)
    if pooling:
        targets += (noisy_shares(cells, curator, pilot, pooling, real.total, rows),)
    elif weights:
        targets += (exact_shares(cells, curator, weights, rows),)
    calibration = Calibration.fit(
        Features(scores, cells, weights), Targets.joined(targets), pilot, model.types, rows
    )
    return replace(model, calibration=replace(calibration, pooling=pooling))


def calibrated_by_person(
    model: Model, curator: Curator, spec: Spec, rng: np.random.Generator
) -> Model:
    """`calibrated` for histories and related tables. `curator` has all of each person's rows."""
    if not spec.analyses:
        return model
    log.info("Measuring the analyses")
    views = Views.of(curator, model.related.joiner if model.related else None)
    flats = _pilot_people(model, spec, rng)
    scale = model.rows / max(next(iter(flats.values()))[0].height, 1)

    def measure(analysis: AnalysisSpec, rho: float) -> list[Measurement]:
        try:
            real = views.rows_for(analysis, curator)
        except InputError as error:
            return [_unanswered(analysis, None, error)]
        pilot = flats[real.name][0]
        return _measured(real, pilot, pilot.height * scale, None, rng, analysis, rho, views)

    declared = _all_measured(measure, spec, curator.rho_left)
    model = replace(model, measurements=tuple(declared) if curator.is_private else ())
    people = scale * pl.concat(frame[UNIT] for frame, _ in flats.values()).n_unique()
    features, targets = {}, list[Targets]()
    for name, (pilot, types) in flats.items():
        own = [each for each in declared if each.question.table == name]
        scores, wanted, named = _steering(own, types, pilot, people)
        if pilot.height and (cells := _cells([*named, *views.own_columns(name)], pilot, None)):
            features[name] = Features(scores, cells)
            targets += [*wanted, _held(cells)]
    if not (any(each.scores for each in features.values()) and _has_spare_keys(model)):
        return model
    calibration = PeopleCalibration.fit(features, Targets.joined(targets), flats, people)
    return replace(model, people_calibration=calibration)


def _pilot_people(model: Model, spec: Spec, rng: np.random.Generator) -> Flats:
    """The root's first."""
    plain = without_unique_keys(model)
    if (related := model.related) is None:
        frame = plain.draw(min(max(_PILOT_ROWS, 4 * model.rows), _MOST_LINKED_ROWS), rng).frame
        units = frame[str(spec.privacy.unit)].rle_id().alias(UNIT)
        return {ONLY_TABLE: (frame.with_columns(units), model.types)}
    people = min(_PILOT_PEOPLE, max(round(_MOST_LINKED_ROWS / related.rows_each), 1))
    return related.flats(related.by_person(next(plain.tables(people, rng))))


def _has_spare_keys(model: Model) -> bool:
    """The people who are left out use up keys too, of which a narrow type has few."""
    related, needed = model.related, _KEYS_A_ROW * model.rows
    if related and keys_to_track(model, model.rows):
        return False
    makers = (model, *(related.tables.values() if related else ()))
    needed *= round(related.rows_each) if related else 1
    return all(
        distinct_values(fresh, maker.types[name]) >= needed
        for maker in makers
        for name, fresh in maker.placeholders.items()
        if fresh.kind == "identifier"
    )


def _steering(
    measurements: Sequence[Measurement], types: Types, pilot: pl.DataFrame, rows: float
) -> tuple[tuple[Scores, ...], tuple[Targets, ...], list[str]]:
    """With the columns that the scores read."""
    found = [*filter(None, (steering(each, types, pilot, rows) for each in measurements))]
    scores, targets = zip(*found, strict=True) if found else ((), ())
    named = [name for each in scores for name in Design(each.question, types).variables.columns]
    return scores, targets, named


def _held(cells: dict[str, Binning]) -> Targets:
    ones = np.ones(sum(each.size for each in cells.values()))
    return Targets(np.nan * ones, _HELD * ones, ones)


def _all_measured(
    measure: Callable[[AnalysisSpec, float], list[Measurement]], spec: Spec, rho: float
) -> list[Measurement]:
    parts = sum(SHARES.weight_of(each) * (2 if each.by else 1) for each in spec.analyses)
    return [
        m for each in spec.analyses for m in measure(each, rho / parts * SHARES.weight_of(each))
    ]


def _unanswered(analysis: AnalysisSpec, weights: str | None, error: InputError) -> Measurement:
    """The real rows passed the same checks, but the noise may have hidden a level."""
    problem = f"the model's rows cannot answer it. {error}".rstrip(".")
    return Measurement(Question(analysis, weights, {}), (problem,))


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
    views: Views | None = None,
) -> list[Measurement]:
    """Of all rows, and of any groups. They spend `rho` each, on average."""
    table: Table = curator.table
    try:
        if pilot.is_empty():
            raise InputError("It has none in that table.")
        fewest, about = FEWEST_UNITS * pilot.height / rows, curator.name if views else None
        variables = variables_of(analysis, table, weights)
        designs = designs_of(variables, table, Source.of(pilot, table.types), max(fewest, 1), about)
    except InputError as error:
        return [_unanswered(analysis, weights, error)]
    if not curator.is_private:
        return [Measurement.exact(d, curator.open()) for d in designs]
    first, is_apart = rho, bool(views and views.has_one_group_each(curator.name, variables))
    if designs[1:]:
        first = 2 * rho * share_for_all_rows(designs[0], pilot, rows, curator.sigma(1, rho))
    return [
        measure_privately(
            design, curator, pilot, rows=rows, rho=own, rng=rng, has_one_group_each=is_apart
        )
        for design, own in zip(designs, (first, 2 * rho - first), strict=False)
    ]
