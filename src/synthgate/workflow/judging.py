"""Measuring a candidate against held-out rows, with privacy noise or without."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.codes import companions
from synthgate.data.dataset import UNIT
from synthgate.data.parsing import parse_frame
from synthgate.data.prefixes import prefixes_of, roll_up
from synthgate.data.schema import Table
from synthgate.data.types import ColumnType, Types, type_of, without_infinities
from synthgate.discovery.types.vote import settle_types
from synthgate.gate.error_budgets import complete_budgets
from synthgate.gate.exact import exact_readings, publishable
from synthgate.gate.groups import remeasurer
from synthgate.gate.measuring import measured_by_unit, without_conversions
from synthgate.gate.noisy import noisy_readings
from synthgate.gate.panels import Panels, compared_panels, synthetic_panels
from synthgate.gate.scopes import scopes_of, strata_of
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.spec import Spec
from synthgate.uncertainty.estimate import Estimate, Estimates
from synthgate.workflow.candidate import Candidate, sample_rows
from synthgate.workflow.plan import ReleasePlan

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measurements:
    metrics: dict[str, Estimate]
    skipped: dict[str, str] = field(default_factory=dict)
    disclosure: dict[str, Estimate] = field(default_factory=dict)
    panels: Panels | None = None


def measure_privately(order: ReleasePlan, candidate: Candidate, holdout: Curator) -> Measurements:
    log.info("Measuring against the held-out rows, with privacy noise")
    reference = candidate.gated
    scopes = [scope for scope in order.scopes if scope.stratum in (None, *reference.columns)]
    if not reference.width:
        return Measurements({})
    readings = noisy_readings(
        _like(candidate, order, holdout),
        reference,
        scopes,
        is_sample=reference.height < candidate.rows,
        seed=order.intake.seed,
    )
    metrics = _completed(readings.estimates, order, candidate)
    return Measurements(metrics, readings.skipped, panels=synthetic_panels(reference))


def measure_openly(
    order: ReleasePlan, candidate: Candidate, training: Curator, holdout: Curator | None
) -> Measurements:
    """Exact metrics and disclosure tests, cut down to what a release folder may show."""
    # Numba takes a fifth of a second to load, which a private release need not wait for.
    from synthgate.disclosure.assess import assess_disclosure

    spec, seed = without_conversions(order.intake.spec), order.intake.seed
    rng, limit = np.random.default_rng(seed), sample_rows(len(candidate.types))
    training_rows = _like(candidate, order, training).open()
    train = training_rows.sample(limit, rng)
    held = None if holdout is None else _like(candidate, order, holdout).open().sample(limit, rng)
    real, reference = train if held is None else held, candidate.gated
    if real.is_empty() or not reference.width:
        return Measurements({})

    log.info("Measuring against the %s rows", "real" if held is None else "held-out")
    if order.splits and spec.evaluation.block_length is None:
        # Rows that were held out by independent coins need no blocks, even in a stream of events.
        spec = spec.overridden("evaluation", block_length=1)
    measured = measured_by_unit(real, reference, _typed_as(spec, reference), seed)
    readings = exact_readings(measured, scopes_of(spec), spec)
    risks = assess_disclosure(
        train,
        held,
        candidate.whole(),
        seed=seed,
        spec=spec,
        identifiers=candidate.not_modelled,
        train_rows=training_rows.summarise(len),
    )
    for name, estimate in (readings.estimates | risks).items():
        if estimate.problem is not None and held is not None:
            log.warning("%s has no valid interval: %s.", name, estimate.problem)
    shown = partial(publishable, labels=_labels(candidate, order, real))
    return Measurements(
        _completed(
            {name: shown(each) for name, each in readings.estimates.items()}, order, candidate
        ),
        readings.skipped,
        {name: shown(risk) for name, risk in risks.items()},
        compared_panels(real, reference, measured["tv"], least_units=FEWEST_UNITS),
    )


def _like(candidate: Candidate, order: ReleasePlan, real: Curator) -> Curator:
    """Real rows in the candidate's types, with its codes rolled up."""
    model, spec, types = candidate.model, order.intake.spec, dict(candidate.real_types)
    if order.model is not None or (real.account.side == "holdout" and not order.splits):
        # The types were chosen on another file, and this one may spell its values otherwise.
        own = settle_types(real, spec, SHARES.types * real.rho_left)
        plain = [name for name in types if name not in companions(types)]
        types |= {name: own[name] for name in plain if _is_alike(own[name], types[name])}
    if model is None:
        return real.mapped(
            Table.declared(types, spec), partial(_as_given, types, prefixes_of(spec))
        )
    return real.mapped(Table.declared(types, spec), partial(_as_modelled, types, model.prefixes))


def _typed_as(spec: Spec, rows: pl.DataFrame) -> Spec:
    """The spec with the types of parsed rows declared, so that a sample cannot vote otherwise."""
    declared = {
        name: spec.column(name).model_copy(update={"type": type_of(dtype).kind, "codes": None})
        for name, dtype in rows.schema.items()
    }
    return spec.model_copy(update={"columns": spec.columns | declared})


def _is_alike(first: ColumnType, second: ColumnType) -> bool:
    return first.kind == second.kind or (first.dtype.is_numeric() and second.dtype.is_numeric())


def _as_given(types: Types, prefixes: Mapping[str, int], frame: pl.DataFrame) -> pl.DataFrame:
    return roll_up(prefixes, parse_frame(frame, types))


def _as_modelled(types: Types, prefixes: Mapping[str, int], frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([without_infinities(each) for each in _as_given(types, prefixes, frame)])


def _labels(candidate: Candidate, order: ReleasePlan, real: pl.DataFrame) -> set[str]:
    """Column names, and the strata that enough real units share to be named."""
    labels = set(candidate.types)
    for column in set(strata_of(order.intake.spec)) & set(real.columns):
        units = real[UNIT] if UNIT in real.columns else pl.int_range(real.height, eager=True)
        sizes = pl.DataFrame({"level": real[column], "unit": units}).group_by("level").n_unique()
        shared = sizes.filter(pl.col("unit") >= FEWEST_UNITS)["level"].cast(pl.String)
        labels |= {f"{column} = {level}" for level in shared}
    return labels


def _completed(
    estimates: Estimates, order: ReleasePlan, candidate: Candidate
) -> dict[str, Estimate]:
    seed = order.intake.seed
    return complete_budgets(
        estimates,
        candidate.sample,
        remeasurer(candidate.gated, order.scopes, seed),
        spec=order.intake.spec,
        seed=seed,
        against_itself=True,
        model=candidate.model,
        u_time=order.time_base.u_T_arr if order.time_base else None,
        repaired=round(candidate.counts.repaired * candidate.sample.height / candidate.rows),
        rejected=round(candidate.counts.rejected * candidate.sample.height / candidate.rows),
    )
