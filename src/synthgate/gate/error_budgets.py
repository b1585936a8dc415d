"""Completing each metric's budget with what its own rows cannot show: model, clock and scenario.

Each source is turned up on public rows and the metric is measured again, so nothing here reads a
private row or spends any budget. The sources are independent of each other and of the held-out
rows and their noise, which the estimates already carry (P40E-6).
"""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from synthgate.data.event_time import DAY_US, SECOND_US, TICKS_PER_SECOND, EventAxis
from synthgate.data.measurement_units import conversion
from synthgate.data.types import ColumnType, Floats, is_ordered
from synthgate.errors import InputError, suggestion
from synthgate.gate.evidence import Remeasure
from synthgate.gate.scopes import scopes_of
from synthgate.model.model import Model
from synthgate.sampling.sampler import without_autocorrelation, without_unique_keys
from synthgate.spec import Spec
from synthgate.uncertainty.combining import with_component
from synthgate.uncertainty.estimate import Component, Estimate
from synthgate.uncertainty.scenarios import shift_column, shift_share

Components = dict[str, Component]

# Round sizes, which keep u_model to under a second on Adult.
_REPLICATES, _CONTROLS = 4, 3
_DRAWN_CELLS, _FEWEST_ROWS, _MOST_ROWS = 60_000, 2_000, 15_000
# Sources are moved by this many standard deviations, about as far as an interval reaches: a
# column that is not the worst at one may well be at two.
_REACH = 2.0


def check_scenarios(spec: Spec, types: Mapping[str, ColumnType | None]) -> None:
    """Refuse a declared scenario that cannot be applied, before any budget is spent."""
    declared = spec.uncertainty
    for name in (*declared.scenario, *declared.conditions):
        if name not in types:
            raise InputError(
                f"[uncertainty] names {name!r}, which is not a column.{suggestion(name, types)}"
            )
    for name in declared.scenario:
        if (stored := types[name]) is not None and not stored.is_ordered:
            raise InputError(
                f"Column {name!r} has no level to move; declare how its shares vary under "
                "[uncertainty.conditions]."
            )


def complete_budgets(
    estimates: Mapping[str, Estimate],
    synthetic: pl.DataFrame,
    remeasure: Remeasure,
    *,
    spec: Spec,
    seed: int,
    against_itself: bool,
    model: Model | None = None,
    u_time: float | None = None,
    repaired: int = 0,
    rejected: int = 0,
) -> dict[str, Estimate]:
    """The estimates with u_model, u_align and u_env, and intervals widened to match.

    `remeasure` scores a table like `synthetic` against the reference, which `against_itself` says
    is `synthetic`; its scores must then be unsquared distances, or coverage. `u_time` is u(T_arr)
    in seconds; `repaired` and `rejected` are the rule counts.
    """
    floors = {scope.name for scope in scopes_of(spec) if scope.is_floor}
    again = _Remeasurement(estimates, synthetic, remeasure, against_itself, seed, floors)
    sources = {}
    if model is not None:
        logging.getLogger(__name__).info("Measuring the model's own uncertainty")
        sources["model"] = _of_model(again, model, repaired, rejected)
    if u_time is not None:
        sources["align"] = _of_time_base(again, spec, u_time)
    if spec.uncertainty.scenario or spec.uncertainty.conditions:
        sources["env"] = _of_scenarios(again, spec)
    completed = dict(estimates)
    unmeasured = Component.absent("this metric is not measured again on varied rows")
    for source, components in sources.items():
        for name, estimate in completed.items():
            completed[name] = with_component(estimate, source, components.get(name, unmeasured))
    return completed


@dataclass(frozen=True)
class _Remeasurement:
    """How far each metric moves when the synthetic rows do.

    Against the table itself a distance sits at its kink at zero and has no slope. But by the
    triangle inequality its distance from any other table moves no further than the table does, so
    there a move is measured as a distance.
    """

    estimates: Mapping[str, Estimate]
    synthetic: pl.DataFrame
    remeasure: Remeasure
    at_kink: bool
    seed: int
    floors: set[str]
    """The metrics that are 1 less a distance."""

    def scores(self, frames: Iterable[pl.DataFrame]) -> dict[str, Floats]:
        """Per metric, one score for each frame."""
        measured = [self.remeasure(frame) for frame in frames]
        scores = {
            name: np.array([each.get(name, np.nan) for each in measured])
            for name in self.estimates
            if any(name in each for each in measured)
        }
        return {name: 1 - each if name in self.floors else each for name, each in scores.items()}

    @cached_property
    def unmoved(self) -> dict[str, Floats]:
        return self.scores([self.synthetic])

    def response(
        self, moved: Callable[[float], pl.DataFrame | None], sd: float
    ) -> dict[str, float]:
        """Each metric's move for one standard deviation of a source, the larger way of the two."""
        frames = [moved(sign * _REACH * sd) for sign in (-1, 1)]
        if frames[0] is None or frames[1] is None:
            # No row shows what such a level is like, but it displaces no more than its share.
            return dict.fromkeys(self.unmoved, sd)
        moves = {}
        for name, scores in self.scores([frames[0], frames[1]]).items():
            before = self.unmoved.get(name, np.nan)
            move = np.sqrt(abs(scores**2 - before**2)) if self.at_kink else abs(scores - before)
            moves[name] = float(move.max()) / _REACH
        return moves


def _of_model(again: _Remeasurement, model: Model, repaired: int, rejected: int) -> Components:
    """S40E-2 by simulation: tables from replicate models, against controls from the model itself.

    The controls show what drawing rows alone does, which belongs to u_sampling and is taken out.
    """
    rng, columns = np.random.default_rng([again.seed, 2]), again.synthetic.columns
    rows = min(max(_DRAWN_CELLS // len(columns), _FEWEST_ROWS), _MOST_ROWS)
    model = without_unique_keys(model)
    models = [*model.replicates(_REPLICATES, rng), *[model] * _CONTROLS]
    frames = (without_autocorrelation(each).draw(rows, rng).frame for each in models)
    scores = again.scores(pl.DataFrame([f[name] for name in columns]) for f in frames)

    # What the rules did is in the metric's value already. How many rows they touched is a matter
    # of chance, and each such row moves a distance by about its share of the table.
    attempts = again.synthetic.height + rejected
    touched = min((repaired + rejected) / attempts, 1.0)
    u_rules = math.sqrt(touched * (1 - touched) / attempts)
    details = {
        "equation": "S40E-2",
        "S": _REPLICATES,
        "rows": rows,
        "seed": again.seed,
        "rng": "PCG64",
        "bounded": again.at_kink,
        "repaired": repaired,
        "rejected": rejected,
        "u_rules": u_rules,
    }
    components = {}
    for name, values in scores.items():
        u_fit = _beyond_controls(values[:_REPLICATES], values[_REPLICATES:], again.at_kink)
        components[name] = Component("posterior", math.hypot(u_fit, u_rules), details)
    return components


def _beyond_controls(replicates: Floats, controls: Floats, at_kink: bool) -> float:
    """The spread that the replicates add. It is never put below what so few draws can resolve."""
    noise = controls.var(ddof=1)
    resolution = noise * (1 / len(replicates) + 1 / len(controls))
    added = replicates.var(ddof=1) - noise
    # A fit's error adds between nothing and its own size to a distance. That it adds something is
    # in the measured value already; how much is taken as uniform over that range (GUM 4.3.7).
    bounded = (np.mean(replicates**2) - np.mean(controls**2)) / 12 if at_kink else 0.0
    return math.sqrt(np.max([added, bounded, resolution]))


def _of_time_base(again: _Remeasurement, spec: Spec, u_time: float) -> Components:
    """S40E-5: the metric's response to moving the time column by u(T_arr)."""
    column, frame = spec.time.column, again.synthetic
    details = {"equation": "S40E-5", "u_T_arr": u_time, "column": column}
    if column is None or column not in frame.columns:
        unaffected = details | {"sensitivity": "none: no time column is measured"}
        return dict.fromkeys(again.estimates, Component("analytic", 0.0, unaffected))
    values = frame[column]
    if values.dtype.is_numeric():
        per_second: float = TICKS_PER_SECOND[EventAxis.of(values, spec).unit]
        if unit := spec.column(column).unit:
            with suppress(InputError):  # C40E-6 fails a unit that is not one of time.
                per_second = conversion("s", unit).scale
    else:
        per_second = SECOND_US / DAY_US if values.dtype == pl.Date else 1
    moves = _shift_response(again, column, u_time * per_second)
    return {name: Component("analytic", move, details) for name, move in moves.items()}


def _of_scenarios(again: _Remeasurement, spec: Spec) -> Components:
    """u_env² = J·Cov(c)·Jᵀ, with the correlations in Cov(c) at their declared bound."""
    declared, frame = spec.uncertainty, again.synthetic
    responses = {
        column: _shift_response(again, column, sd)
        for column, sd in declared.scenario.items()
        if column in frame.columns
    }
    for column in declared.conditions.keys() & set(frame.columns):
        for level, sd in declared.conditions[column].items():
            moved = partial(shift_share, frame, column, level)
            responses[f"{column} = {level}"] = again.response(moved, sd)
    stated_in = {
        column: "day" if dtype == pl.Date else "s"
        for column, dtype in frame.schema.items()
        if column in declared.scenario and dtype.is_temporal()
    }
    components = {}
    for name in again.unmoved:
        moves = {source: responses[source].get(name, math.nan) for source in sorted(responses)}
        together, apart = sum(moves.values()), math.hypot(*moves.values())
        u = math.sqrt(declared.correlation * together**2 + (1 - declared.correlation) * apart**2)
        details = {
            "equation": "S40E-1",
            "correlation_bound": declared.correlation,
            "contributions": moves,
            "stated_in": stated_in,
        }
        components[name] = Component("analytic", u, details)
    return components


def _shift_response(again: _Remeasurement, column: str, sd: float) -> dict[str, float]:
    if not is_ordered(again.synthetic[column]):
        # Only a private vote on its type gets this far. An unknown move must not pass for none.
        return dict.fromkeys(again.unmoved, math.nan)
    rng = np.random.default_rng([again.seed, 3])
    return again.response(lambda amount: shift_column(again.synthetic, column, amount, rng), sd)
