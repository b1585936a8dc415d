"""What a release would spend, its chance of a pass, and what would raise that.

This reads real rows without noise: it is for the steward's eyes only.
"""

import logging
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import polars as pl

from synthgate.analyses.questions import (
    SURELY_FOUND,
    groups_in,
    level_counts,
    levels_under,
    variables_of,
)
from synthgate.artifacts.report.page import render_summary
from synthgate.column_names import given_names
from synthgate.data.source import Source
from synthgate.discovery.structure.relation import Finding
from synthgate.errors import BudgetExceededError, InputError
from synthgate.gate.advice import Gap
from synthgate.gate.verdict import Contract, Result
from synthgate.ledger.balance import BudgetBalance
from synthgate.limits import MAX_GROUPS
from synthgate.model.related import named_findings
from synthgate.spec.policy import Tolerances
from synthgate.workflow.advice import LIKELY, Advice
from synthgate.workflow.changes import Search
from synthgate.workflow.checks.analyses import real_views
from synthgate.workflow.checks.run import Preview
from synthgate.workflow.exact_structure import exact_findings
from synthgate.workflow.forecast_text import DRY_RUN, forecast_parts
from synthgate.workflow.payment import Charge
from synthgate.workflow.plan import ReleasePlan
from synthgate.workflow.real_table import RealTable
from synthgate.workflow.rehearsal import Rehearsals, rehearse
from synthgate.workflow.related.checks import preview_all
from synthgate.workflow.spending import require_a_chance

log = logging.getLogger(__name__)

_WITHIN = 0.1
"""The standard uncertainty at which the chance is known well enough."""
_MOST_RUNS, _WORK, _CELLS_A_PAIR = 20, 20_000_000, 500
"""Larger tables get fewer rehearsals. A pair of columns takes about as long as that many cells."""
_WITHOUT_NOISE = 3
"""How many times as long a run takes with the disclosure tests and their generator."""
_LINKED_RUNS = 3
_RISK, _WIDEST = 0.03, 2
"""A wider tolerance is missed by that share of runs, and is at most that many times the default."""


@dataclass(frozen=True)
class Expectation:
    """How one contract fared in the middle one of the rehearsals."""

    name: str
    tolerance: float | None
    interval: tuple[float, float] | None
    result: Result
    recommended: float | None
    """A tolerance of fidelity that nearly every run would meet, and never a tighter one.

    None if it would be too wide to tell good data from bad.
    """
    worst: str | None
    """The column or pair that was named most often."""
    passes: int
    next_step: str | None


@dataclass(frozen=True)
class Forecast:
    dataset: str
    epsilon: float
    delta: float
    eps_left: float
    delta_left: float
    largest_epsilon: float
    """That one run may have, under the cap and the spec."""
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
    structure: tuple[Finding, ...]
    """What the exact rows obey. A private run finds only what stands out from its noise."""
    chance: float
    """That the release would be signed."""
    rehearsals: int
    changes: tuple[Advice, ...]
    """What was tried to raise the chance, smallest first."""
    advice: Advice | None
    """The first of them that can be typed and makes a pass likely, or else the best."""
    unchecked: dict[str, list[str]]
    """By analysis, the groups that a release is not sure to settle, and so may not check."""
    counted: str = "rows"
    """What `rows`, `held_out_rows` and `rows_per_level` count: rows, or people."""
    confidential: bool = True

    @property
    def is_likely(self) -> bool:
        return self.chance >= LIKELY

    @property
    def widened(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for each in self.expected:
            key = "analyses" if each.name.startswith("analysis ") else each.name
            if key.isidentifier() and each.recommended and each.recommended != each.tolerance:
                found[key] = max(each.recommended, found.get(key, 0))
        return found

    @property
    def recommended_spec(self) -> str:
        """The tolerances that would have to be wider, as TOML."""
        note = "# Derived from private rows, outside any privacy budget. Each line is a waiver."
        lines = (f"{name} = {tolerance:g}" for name, tolerance in self.widened.items())
        return "\n".join([note, "[tolerances]", *lines])

    def _repr_html_(self) -> str:
        return render_summary(DRY_RUN, forecast_parts(self))


def forecast(plan: ReleasePlan, charge: Charge) -> Forecast:
    budget, previews = plan.real.budget, preview_all(plan.real, plan.proposed)
    preview, balance = next(iter(previews.values())), charge.balance()
    rows = judged = preview.rows
    refusal, problems = _refusal(plan, charge), [p for e in previews.values() for p in e.problems]
    if isinstance(plan.holdout, Source) and not plan.real.spec.has_links:
        judged = plan.holdout.count()
    elif plan.holdout is not None:
        judged = plan.real.counted(plan.real.curator_of(plan.holdout)).open().count()
    structure = _structure(plan, previews) if plan.fits else []
    most, done = _most_runs(plan, previews), Rehearsals()
    if not problems:
        log.info("Rehearsing the release, up to %d times", most)
        try:
            done = rehearse(plan, charge, most=most, within=_WITHIN)
        except InputError as error:
            problems.append(f"The run would stop before it spends. {error}")
    problems += {
        f"A rehearsal stopped after the spend. {run.error}" for run in done.runs if run.error
    }
    problems += filter(None, [plan.too_few_rows(judged) if budget.has_noise else None])
    chance, changes = 0.0 if refusal else round(done.chance.value, 2), []
    if chance < LIKELY and done.runs and not refusal:
        samples = {name: each.sample for name, each in previews.items()}
        changes = Search(plan, charge, done, most).changes(samples, structure)
    return Forecast(
        balance.dataset,
        budget.epsilon,
        budget.delta,
        balance.eps_left,
        balance.delta_left,
        charge.largest_epsilon(balance),
        refusal is None,
        rows,
        judged,
        " ".join(problems) or None,
        preview.rows_per_level,
        _by_column({t: _pooled(each, plan.training_share) for t, each in previews.items()}),
        _by_column(
            {
                t: {n: p.reason for n, p in each.table.placeholders.items()}
                for t, each in previews.items()
            }
        ),
        tuple(filter(None, (_expectation(name, done) for name in done.contracts))),
        refusal,
        balance,
        tuple(structure),
        chance,
        len(done.runs),
        tuple(changes),
        _best(changes, chance),
        _unchecked(plan.real, previews, done),
        "people" if plan.real.counts_people else "rows",
    )


def _by_column(tables: dict[str, dict[str, Any]]) -> dict[str, Any]:
    named = {f"{t}.{n}" if t else n: each for t, own in tables.items() for n, each in own.items()}
    return dict(given_names(named))


def _refusal(plan: ReleasePlan, charge: Charge) -> str | None:
    try:
        require_a_chance(plan, charge, charge.require_room(), None)
    except BudgetExceededError as error:
        return str(error)
    return None


def _structure(plan: ReleasePlan, previews: dict[str, Preview]) -> list[Finding]:
    """Within each table's rows."""
    spec, related = plan.real.spec, plan.real.related
    if related is None:
        return exact_findings(previews[""].sample, previews[""].table, spec)
    plans = related.plans(spec)
    return [
        finding
        for name, each in previews.items()
        for finding in named_findings(
            name, exact_findings(each.sample, each.table, plans[name].spec), each.table.columns
        )
    ]


def _most_runs(plan: ReleasePlan, previews: dict[str, Preview]) -> int:
    work = 0.0
    for name, preview in previews.items():
        rows, columns = preview.rows, preview.sample.width
        if plan.real.spec.has_links:  # A preview may have one row of each person.
            rows = plan.real.curator.on(name).open().count()
        work += columns * (rows + _CELLS_A_PAIR * columns / 2)
    work *= 1 if plan.real.budget.has_noise else _WITHOUT_NOISE
    if plan.real.spec.has_links:
        return _LINKED_RUNS if work < _WORK / _LINKED_RUNS else 1
    return int(min(max(_WORK / max(work, 1), 1), _MOST_RUNS))


def _pooled(preview: Preview, training_share: float) -> dict[str, float]:
    real, shares = preview.sample, {}
    least = (preview.rows_per_level or 0) * real.height / max(preview.rows * training_share, 1)
    for values in real:
        if values.dtype == pl.String and not preview.table.domain(values.name).levels:
            counts = values.alias("level").drop_nulls().value_counts()["count"]
            if rare := int(counts.filter(counts < least).sum()):
                shares[values.name] = rare / real.height
    return shares


def _unchecked(
    real: RealTable, previews: dict[str, Preview], done: Rehearsals
) -> dict[str, list[str]]:
    """The real groups, less those that nearly every rehearsal checked, and the rare levels."""
    found, results = {}, [each for run in done.runs for each in run.evidence.analyses]
    spec, preview = real.spec, next(iter(previews.values()))
    tables = {name: each.table for name, each in previews.items()}
    by_person = real_views(real, tables) if results and spec.has_links else None
    for analysis in spec.analyses if results else ():
        own = [each.answers for each in results if each.name == analysis.name]
        checked = Counter(g for each in own for g in {a.group for a in each if a.is_checked})
        table, rows = preview.table, Source.of(preview.sample, {})
        fewest = (preview.rows_per_level or 0) * preview.sample.height / preview.rows
        if by_person:
            view = by_person[0].rows_for(analysis, by_person[1])
            table, rows = view.table, view.open()
            fewest = previews.get(view.name, preview).rows_per_level or 0
        counts = level_counts(variables_of(analysis, table, spec.evaluation.weights), rows)
        groups = [each for each in groups_in(counts) if checked[each] < LIKELY * len(own)]
        found[analysis.name] = groups + levels_under(SURELY_FOUND * fewest, counts)
    return {name: groups[:MAX_GROUPS] for name, groups in found.items() if groups}


def _expectation(name: str, done: Rehearsals) -> Expectation | None:
    """None for a contract that has no interval and always held."""
    results = done.contracts[name]
    if not any(Gap.of(each) or each.is_unmet for each in results):
        return None
    typical = sorted(results, key=_badness)[len(results) // 2]
    return Expectation(
        name,
        typical.tolerance,
        typical.evidence.get("interval"),
        typical.result,
        _recommended(typical, done),
        Counter(each.evidence.get("worst") for each in results).most_common(1)[0][0],
        sum(each.result == "pass" for each in results),
        typical.next_step,
    )


def _badness(contract: Contract) -> tuple[bool, float]:
    return contract.is_unmet, gap.worst if (gap := Gap.of(contract)) else math.inf


def _recommended(contract: Contract, done: Rehearsals) -> float | None:
    gap, margins = Gap.of(contract), done.margins(contract.name)
    if contract.group != "fidelity" or gap is None or margins is None:
        return None
    lacking = margins.lacking(_RISK)
    if lacking <= 0 or done.chance.value >= LIKELY or contract.severity != "block":
        return contract.tolerance
    is_floor, default = contract.evidence["is_floor"], getattr(Tolerances(), contract.name, None)
    usual = gap.limit if default is None else 1 - default if is_floor else default
    limit = math.ceil(100 * (gap.limit + lacking)) / 100
    if limit > _WIDEST * max(usual, gap.limit):
        return None
    return round(1 - limit, 2) if is_floor else limit


def _best(changes: list[Advice], chance: float) -> Advice | None:
    """A change that was not rehearsed ranks just under those that are likely to pass."""

    def promise(advice: Advice) -> float:
        return LIKELY - 0.01 if advice.chance is None else min(advice.chance, LIKELY)

    better = (each for each in changes if each.options and promise(each) > chance)
    return max(better, key=promise, default=None)
