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

from synthgate.column_names import given_names
from synthgate.data.binning import POOLED
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.discovery.structure.relation import Finding
from synthgate.errors import BudgetExceededError
from synthgate.gate.scopes import Scope
from synthgate.gate.verdict import Outcome, judge
from synthgate.ledger.balance import BudgetBalance
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Account, Curator, Noisy, Sealed
from synthgate.privacy.units import Coins
from synthgate.uncertainty.estimate import Estimate
from synthgate.workflow.candidate import Candidate
from synthgate.workflow.checks.run import Preview, preview_run
from synthgate.workflow.exact_structure import exact_findings
from synthgate.workflow.payment import Charge
from synthgate.workflow.plan import ReleasePlan
from synthgate.workflow.spending import require_a_chance

log = logging.getLogger(__name__)

S = TypeVar("S")

# Round numbers, not tuned.
_VACUOUS, _QUANTILE, _MARGIN = 0.75, 0.95, 0.25
_REHEARSALS, _FEWEST_REHEARSALS, _MANY_CELLS = 10, 3, 500_000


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
    structure: tuple[Finding, ...] = ()
    """What the exact rows obey. A private run finds only what stands out from its noise."""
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


def forecast(plan: ReleasePlan, charge: Charge) -> Forecast:
    budget, preview = plan.real.budget, preview_run(plan.proposed)
    balance, refusal = charge.balance(), _refusal(plan, charge)
    rows, real, least = preview.rows, preview.sample, preview.rows_per_level
    held_out = plan.holdout.summarise(len) if plan.holdout else rows
    stand_in = _pooled(preview, (least or 0) * real.height / (rows * plan.training_share))
    pooled = {
        values.name: share
        for values in stand_in
        if values.dtype == pl.String and (share := float((values == POOLED).sum()) / real.height)
    }
    problems = [*preview.problems, plan.too_few_rows(held_out) if budget.has_noise else None]
    return Forecast(
        balance.dataset,
        budget.epsilon,
        budget.delta,
        balance.eps_left,
        balance.delta_left,
        refusal is None,
        rows,
        held_out,
        " ".join(filter(None, problems)) or None,
        least,
        given_names(pooled),
        given_names({name: each.reason for name, each in preview.table.placeholders.items()}),
        _expectations(plan, preview, stand_in),
        refusal,
        balance,
        tuple(exact_findings(real, preview.table, plan.real.spec) if plan.proposed.fits else ()),
    )


def _refusal(plan: ReleasePlan, charge: Charge) -> str | None:
    try:
        require_a_chance(plan, charge, charge.require_room(), None)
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


def _pooled(preview: Preview, least_rows: float) -> pl.DataFrame:
    """The real rows with the levels that a generator could not learn pooled."""
    columns = []
    for values in preview.sample:
        if values.dtype == pl.String and not preview.table.domain(values.name).levels:
            counts = values.alias("level").drop_nulls().value_counts()
            values = values.replace(counts.filter(pl.col("count") < least_rows)["level"], POOLED)
        columns.append(values)
    return pl.DataFrame(columns)


def _expectations(
    plan: ReleasePlan, preview: Preview, pooled: pl.DataFrame
) -> tuple[Expectation, ...]:
    rehearsals = _FEWEST_REHEARSALS if pooled.height * pooled.width > _MANY_CELLS else _REHEARSALS
    log.info("Rehearsing the gate on real rows")
    runs = [_rehearse(plan, preview, pooled, plan.real.seed + run) for run in range(rehearsals)]
    return tuple(
        _expectation(scope, estimates)
        for scope in plan.scopes
        if (estimates := [run[scope.name] for run in runs if scope.name in run])
    )


def _rehearse(
    plan: ReleasePlan, preview: Preview, pooled: pl.DataFrame, seed: int
) -> dict[str, Estimate]:
    """The gate on a split of the real rows, with the larger part in the synthetic table's place."""
    real, table, share = plan.real, preview.table.modelled, SHARES.held_out_units

    def sides(rows: pl.DataFrame) -> tuple[Curator, Curator]:
        dataset = Dataset.of(Source.of(rows, table.types), table)
        curator = _Rehearsal(dataset, max_rows=real.max_rows or 1)
        return curator.split(Coins.seeded(seed), share)

    stand_in = sides(pooled)[0].open().select(table.columns)
    if not table.columns or not stand_in.summarise(len):
        return {}
    holdout = sides(preview.sample)[1].spending(Account("rehearsal", real.budget.gate_rho))
    pipeline = replace(plan.pipeline, seed=seed, is_split=True, against="population")
    return pipeline.gate(Candidate.of(stand_in, table, seed), holdout).estimates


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
