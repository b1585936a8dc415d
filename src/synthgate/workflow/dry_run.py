"""What this many rows can be expected to settle, and tolerances that they could meet.

This reads real rows without noise: it is for the steward's eyes only.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from synthgate.data.binning import POOLED
from synthgate.data.dataset import UNIT, Dataset
from synthgate.data.prefixes import prefixes_of, roll_up
from synthgate.data.source import Source
from synthgate.data.types import Types, type_of
from synthgate.discovery.cells.noisy.budget import rows_per_level
from synthgate.discovery.roles.identifiers import identifier_columns
from synthgate.discovery.types.exact import settled
from synthgate.errors import BudgetExceededError, InputError
from synthgate.gate.exact import exact_readings
from synthgate.gate.measuring import measured_by_unit, without_conversions
from synthgate.gate.noisy import noisy_readings
from synthgate.gate.scopes import Scope
from synthgate.gate.verdict import Outcome, judge
from synthgate.ledger.balance import BudgetBalance
from synthgate.ledger.ledger import Ledger
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy.budget import SHARES
from synthgate.privacy.coins import Coins
from synthgate.privacy.curator import Account, Curator, Noisy, Sealed
from synthgate.uncertainty.estimate import Estimate
from synthgate.workflow.checks.columns import check_columns
from synthgate.workflow.evidence import require_a_chance
from synthgate.workflow.fit import fit_shortfall
from synthgate.workflow.plan import ReleasePlan

log = logging.getLogger(__name__)

S = TypeVar("S")

_VACUOUS = 0.75
_REHEARSALS, _QUANTILE, _MARGIN = 10, 0.95, 0.25


@dataclass(frozen=True)
class Expectation:
    """How a generator as good as the real rows themselves would fare."""

    name: str
    tolerance: float
    interval: tuple[float, float]
    result: Outcome
    recommended: float | None
    """The 95th percentile of the judged end, real against real, plus a quarter as margin.

    None if that is so wide that a gate set to it would judge nothing.
    """


@dataclass(frozen=True)
class Forecast:
    dataset: str
    epsilon: float
    delta: float
    eps_left: float
    delta_left: float
    affordable: bool
    rows: int
    held_out_rows: int
    shortfall: str | None
    rows_per_level: int | None
    pooled: dict[str, float]
    """By column, the share of rows whose level is too rare to be learnt."""
    not_modelled: dict[str, str]
    expected: tuple[Expectation, ...]
    refusal: str | None
    """Why it is not `affordable`."""
    standing: BudgetBalance
    confidential: bool = True

    @property
    def recommended_spec(self) -> str:
        """Tolerances as TOML, ready to paste."""
        lines = [
            f"{each.name} = {each.recommended:g}"
            for each in self.expected
            if each.name.isidentifier() and each.recommended is not None
        ]
        note = (
            "# Derived from private rows, outside any privacy budget: round them before publishing."
        )
        return "\n".join([note, "[tolerances]", *lines])


def forecast(order: ReleasePlan, ledger: Ledger) -> Forecast:
    intake, budget = order.intake, order.budget
    types = intake.check_cells(intake.table.select(intake.types))
    standing, refusal = order.standing(ledger), _refusal(order, ledger)
    rows = intake.rows
    held_out = (
        round(rows * SHARES.held_out_units)
        if order.holdout is None
        else order.holdout.summarise(len)
    )
    real, not_modelled = _real_rows(order)
    least = _rows_per_level(order, real, rows) if order.fits else None
    reference = _pooled(real, order, (least or 0) * real.height / (rows * order.training_share))
    pooled = {
        name: share
        for name, dtype in real.schema.items()
        if dtype == pl.String and (share := float((reference[name] == POOLED).sum()) / real.height)
    }
    return Forecast(
        standing.dataset,
        budget.epsilon,
        budget.delta,
        standing.eps_left,
        standing.delta_left,
        refusal is None,
        rows,
        held_out,
        _shortfall(order, types, rows, held_out),
        least,
        pooled,
        not_modelled,
        _expectations(order, real, reference),
        refusal,
        standing,
    )


def _refusal(order: ReleasePlan, ledger: Ledger) -> str | None:
    try:
        require_a_chance(order, order.require_room(ledger), None)
    except BudgetExceededError as error:
        return str(error)
    return None


class _Rehearsal(Curator):
    """Reports the noise that a private run would have, and adds none. It spends nothing."""

    def measure(self, sealed: Sealed[S], statistic: Callable[[S], ArrayLike], **cost: Any) -> Noisy:
        exact = Curator(self._dataset, Account("rehearsal", math.inf))
        sigma = self.sigma(cost["sensitivity"], cost["rho"])
        return Noisy(exact.measure(sealed, statistic, **cost).values, sigma)

    def select(self, sealed: Sealed[S], scores: Callable[[S], ArrayLike], **cost: Any) -> int:
        return Curator(self._dataset, Account("rehearsal", math.inf)).select(sealed, scores, **cost)


def _shortfall(order: ReleasePlan, types: Types, rows: int, held_out: int) -> str | None:
    unclear = _unclear_columns(order, types)
    if not order.intake.private:
        return unclear
    fitted_on = rows * order.training_share
    undiscoverable = (
        fit_shortfall(order.intake, order.budget, types, fitted_on) if order.fits else None
    )
    return " ".join(filter(None, [undiscoverable, unclear, order.too_few_rows(held_out)])) or None


def _unclear_columns(order: ReleasePlan, types: Types) -> str | None:
    try:
        if order.model is None:
            account, kept = order.budget.training, order.training_share
            check_columns(order.intake, types, account, kept, fits=order.fits)
    except InputError as error:
        return f"The run would stop before it spends. {error}"
    return None


def _real_rows(order: ReleasePlan) -> tuple[pl.DataFrame, dict[str, str]]:
    intake, spec, sample = order.intake, order.intake.spec, order.intake.sample
    released = replace(intake.table, partitions=(sample.clone,)).select(intake.types)
    parsed = settled(released, spec).collect()
    not_modelled = identifier_columns(parsed, spec)
    columns = [each for each in roll_up(prefixes_of(spec), parsed) if each.name not in not_modelled]
    units = [sample[UNIT]] if UNIT in sample.columns else []
    return pl.DataFrame([*columns, *units]), not_modelled


def _rows_per_level(order: ReleasePlan, real: pl.DataFrame, rows: int) -> int:
    intake, account = order.intake, order.budget.training
    if not intake.private:
        return FEWEST_UNITS
    types = {name: type_of(dtype) for name, dtype in real.schema.items() if name != UNIT}
    budget = account.rho, account.delta, intake.max_rows or 1
    return rows_per_level(types, intake.spec, *budget, rows * order.training_share)


def _pooled(real: pl.DataFrame, order: ReleasePlan, least_rows: float) -> pl.DataFrame:
    """The real rows with the levels that a generator could not learn pooled."""
    columns = []
    for values in real:
        if values.dtype == pl.String and not order.intake.spec.column(values.name).levels:
            counts = values.alias("level").drop_nulls().value_counts()
            rare = counts.filter(pl.col("count") < least_rows)["level"]
            values = values.replace(rare, POOLED).alias(values.name)
        columns.append(values)
    return pl.DataFrame(columns)


def _expectations(
    order: ReleasePlan, real: pl.DataFrame, pooled: pl.DataFrame
) -> tuple[Expectation, ...]:
    rehearsals = 3 if real.height * real.width > 500_000 else _REHEARSALS
    log.info("Rehearsing the gate on real rows")
    runs = [_rehearse(order, real, pooled, order.intake.seed + run) for run in range(rehearsals)]
    return tuple(
        _expectation(scope, estimates)
        for scope in order.scopes
        if (estimates := [run[scope.name] for run in runs if scope.name in run])
    )


def _rehearse(
    order: ReleasePlan, real: pl.DataFrame, pooled: pl.DataFrame, seed: int
) -> dict[str, Estimate]:
    """The gate on a split of the real rows, with the larger part in the synthetic table's place."""
    coins = Coins.seeded(seed)
    stand_in = _sides(pooled, coins)[0].open().collect().drop(UNIT, strict=False)
    if stand_in.is_empty():
        return {}
    holdout = _sides(real, coins)[1]
    scopes = [scope for scope in order.scopes if scope.stratum in (None, *stand_in.columns)]
    if order.intake.private:
        curator = _Rehearsal(holdout._dataset, order.budget.holdout, order.intake.max_rows or 1)
        return noisy_readings(curator, stand_in, scopes, is_sample=False, seed=seed).estimates
    held, spec = holdout.open().collect(), without_conversions(order.intake.spec)
    if held.is_empty():
        return {}
    return exact_readings(measured_by_unit(held, stand_in, spec, seed), scopes, spec).estimates


def _expectation(scope: Scope, estimates: list[Estimate]) -> Expectation:
    def distance(estimate: Estimate) -> float:
        return 1 - estimate.interval[0] if scope.is_floor else estimate.interval[1]

    if invalid := [each for each in estimates if each.problem is not None]:
        return Expectation(scope.name, scope.tolerance, invalid[0].interval, "inconclusive", None)
    typical = sorted(estimates, key=distance)[len(estimates) // 2]
    reach = (1 + _MARGIN) * float(np.quantile([distance(each) for each in estimates], _QUANTILE))
    reach = math.ceil(100 * reach) / 100
    return Expectation(
        scope.name,
        scope.tolerance,
        typical.interval,
        judge(typical, scope.tolerance, is_floor=scope.is_floor, among=1),
        round(1 - reach if scope.is_floor else reach, 2) if reach <= _VACUOUS else None,
    )


def _sides(rows: pl.DataFrame, coins: Coins) -> tuple[Curator, Curator]:
    return Curator(Dataset.of(Source.of(rows, {}))).split(coins, SHARES.held_out_units)
