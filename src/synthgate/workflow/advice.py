"""One next step for a whole release that is not signed.

It reads the spec, the ledger and what the manifest publishes, and never a real row.
"""

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from synthgate.column_names import given_name, safe_name
from synthgate.data.parsing import companions
from synthgate.data.schema import Table
from synthgate.errors import BudgetExceededError, InputError
from synthgate.gate.advice import Gap, droppable, is_near_miss, rounded_up
from synthgate.gate.evidence import Evidence
from synthgate.gate.verdict import Contract
from synthgate.ledger.balance import DEFAULT_EPS_CAP, BudgetBalance
from synthgate.model.checks import check_spec, generator_name
from synthgate.spec.document import toml_value
from synthgate.workflow.payment import Charge
from synthgate.workflow.plan import ReleasePlan, refuse_exact_metrics
from synthgate.workflow.real_table import check_column_names
from synthgate.workflow.spending import require_a_chance

# On public tables of 2,000 to 10,000 rows, the judged end of an interval falls about as 1/√ε.
# The next run aims this far inside each tolerance, since fits vary. See benchmarks/advice.py.
_HEADROOM = 1.25
_DOUBT = 1.1
"""A column is dropped unless the most ε should bring it this far inside."""
_UNKNOWN_RATIO = 1.2
"""Taken for a metric with no interval, and at the least for what a dropped column hid."""
_FEW_COLUMNS = 10
_MORE_ROWS, _ENOUGH_ROWS = 4, 40_000
"""Drawing four times the rows halves their own sampling error, which is slight beyond this many."""
LIKELY = 0.8
"""The chance of a pass beyond which no change is looked for."""


@dataclass(frozen=True)
class Advice:
    text: str
    options: dict[str, Any] | None = None
    """Keywords of `release` that replace the last run's. None if no option would do."""
    chance: float | None = None
    """Of a pass, if a dry run rehearsed it."""

    @property
    def is_likely(self) -> bool:
        return (self.chance or 0) >= LIKELY

    @classmethod
    def to_run_with(cls, options: dict[str, Any]) -> "Advice":
        without = "out --no-dp, and with" if "no_dp" in options else ""
        return cls(f"Run it with{without} {_typed(options)}", options)


@dataclass(frozen=True)
class Miss:
    """A run that was not signed, and what it left of the budget."""

    plan: ReleasePlan
    charge: Charge
    balance: BudgetBalance
    evidence: Evidence
    contracts: Sequence[Contract]
    table: Table | None
    """The synthetic one. There is none if the run stopped at the row count."""

    @property
    def blocking(self) -> list[Contract]:
        """The worst first."""
        return sorted((each for each in self.contracts if each.blocks), key=_ratio, reverse=True)

    @property
    def is_about_fidelity(self) -> bool:
        """Other contracts may be unsettled too, for want of an interval, but none has failed."""
        others = [each for each in self.blocking if each.group != "fidelity"]
        return len(others) < len(self.blocking) and all(each.result != "fail" for each in others)

    @property
    def _more(self) -> str:
        return "more people" if self.plan.real.spec.has_links else "more real rows"

    @property
    def _width(self) -> int:
        """How many columns are modelled."""
        if related := self.plan.real.related:
            return related.width(self.plan.real.spec)
        return len(self.table.modelled.columns) if self.table else 0

    def advice(self) -> Advice:
        groups = {each.group for each in self.blocking}
        if self.evidence.circumstances.shortfall:
            if epsilon := self._epsilon_for_the_rows():
                return Advice.to_run_with({"epsilon": epsilon} | self.more_rows())
            return _nothing(self.most_epsilon(), f"It needs {self._more}, or wider tolerances.")
        if not self.plan.fits or self._needs_more_held_out_rows():
            return _nothing()
        if "privacy" in groups and not self.plan.real.budget.has_noise:
            return self._with_noise()
        return self._for_fidelity() if self.is_about_fidelity else _nothing()

    def _with_noise(self) -> Advice:
        """Differential privacy bounds the risk that the disclosure tests could not rule out."""
        spec = self.plan.real.spec
        private = changed(self.plan, epsilon=spec.privacy.epsilon)
        try:
            refuse_exact_metrics(spec)
            if self.plan.real.related:
                generator_name(spec, private=True)
            else:
                check_spec(self.table or Table({}), spec, private=True)
        except InputError:
            return _nothing()
        if epsilon := replace(self, plan=private)._epsilon_for_the_rows(spec.privacy.epsilon):
            return Advice.to_run_with({"no_dp": False, "epsilon": epsilon} | self.more_rows())
        return _nothing()

    def _epsilon_for_the_rows(self, least: float = 0.0) -> float:
        """The least at which so many rows usually pass, or else the most, or 0 if it is no use."""
        rows, most = self.evidence.circumstances.rows or 0, self.most_epsilon()
        if self.plan.real.spec.evaluation.weights:
            rows = max(
                (each.n_eff for each in self.evidence.metrics.values() if each.n_eff), default=rows
            )
        for epsilon in _ladder(most)[::-1]:
            plan = changed(self.plan, epsilon=epsilon)
            if epsilon >= least and rows >= plan.rows_that_usually_pass:
                return epsilon
            if epsilon == most and rows >= 2 * plan.rows_needed(plan.against):
                return epsilon
        return 0.0

    def _for_fidelity(self) -> Advice:
        now, most = self.plan.real.budget.epsilon, self.most_epsilon()
        options, ratio = self.closer_fit()
        if math.isinf(now):
            is_enough = "drop" in options or (options and is_near_miss(self.blocking))
            return Advice.to_run_with(options) if is_enough and ratio < _DOUBT else _nothing()
        if now * ratio**2 >= most:
            return _nothing(most, f"Take the steps above, or use fewer columns or {self._more}.")
        # ρ grows about as ε², so this leaves as much again for a run that mends what is left.
        half = math.floor(2 * most / math.sqrt(2)) / 2
        if max(now, now * ratio**2) < half:
            options["epsilon"] = min(options["epsilon"], half)
        return Advice.to_run_with(options)

    def closer_fit(self) -> tuple[dict[str, Any], float]:
        """Options for the next run, and the worst ratio to expect without its dropped columns."""
        now, most = self.plan.real.budget.epsilon, self.most_epsilon()
        reach = math.sqrt(most / now) if math.isfinite(now) else 1.0
        drop: list[str] = []
        for contract in self.blocking:
            names = self.blamed(contract)
            if not {*names} & {*drop} and _ratio(contract) * _DOUBT > reach:
                drop += [name for name in names if self.may_drop([*drop, name])][:1]
        judged = [c for c in self.contracts if c.group == "fidelity" and c.severity == "block"]
        ratios = (self._ratio_without(drop, c) for c in judged if c.blocks or Gap.of(c))
        ratio, options = max(ratios, default=1.0), self.dropping(drop) | self.more_rows()
        if most:
            wanted = now * (max(ratio, _UNKNOWN_RATIO * bool(drop)) * _HEADROOM) ** 2
            options["epsilon"] = min(_round_up(wanted), most)
        return options, ratio

    def _ratio_without(self, drop: Sequence[str], contract: Contract) -> float:
        """A guess at the next worst part, which is not published.

        It is close behind in a wide table, unless several contracts name the same column.
        """
        width = self._width
        blames = [
            sum(n in self.blamed(c) for c in self.blocking)
            for n in self.blamed(contract)
            if n in drop
        ]
        return _ratio(contract) * (width / (width + _FEW_COLUMNS)) ** max(blames, default=0)

    def _needs_more_held_out_rows(self) -> bool:
        """Whether sampling error alone, which no fit can lessen, spans a tolerance."""
        if self.plan.holdout is None:
            return False
        return any(
            2 * (self.evidence.metrics[each.name].err_budget.sampling.value or 0) > gap.limit
            for each in self.blocking
            if (gap := Gap.of(each)) and each.name in self.evidence.metrics
        )

    def more_rows(self) -> dict[str, Any]:
        """The option that draws more, unless enough are drawn already."""
        spec, real = self.plan.real.spec, self.evidence.circumstances.rows or 0
        # More rows could run out of keys or crowd the events, and a holdout's error would remain.
        if spec.rules.unique or spec.time.column or self.plan.holdout or self.plan.synthetic:
            return {}
        if spec.has_links or any(each.total for each in spec.analyses):
            return {}
        rows = int(min(rounded_up(_MORE_ROWS * real), _ENOUGH_ROWS, self.plan.most_rows))
        return {"rows": rows} if rows > 1.5 * (self.plan.rows or real) else {}

    def dropping(self, names: Sequence[str]) -> dict[str, Any]:
        """The option that drops these too."""
        return {"drop": [*map(given_name, (*self.plan.real.spec.drop, *names))]} if names else {}

    def most_epsilon(self) -> float:
        """The most that the ledger and the spec allow one more run, or 0."""
        budget = self.plan.real.budget
        if not budget.has_noise:
            return 0.0
        highest = min(
            self.charge.largest_epsilon(self.balance), max(DEFAULT_EPS_CAP, 2 * budget.epsilon)
        )
        return next(filter(self._is_allowed, _ladder(highest)), 0.0)

    def _is_allowed(self, epsilon: float) -> bool:
        """By the spec's own contracts."""
        plan = changed(self.plan, epsilon=epsilon)
        try:
            require_a_chance(plan, replace(self.charge, real=plan.real), self.balance, None)
        except (BudgetExceededError, InputError):
            return False
        return True

    def blamed(self, contract: Contract) -> list[str]:
        """The columns of its worst part. First come those that other contracts name too."""
        named = Counter(name for each in self.evidence.metrics for name in self._columns(each))
        pooled = self.evidence.circumstances.pooled
        return sorted(self._columns(contract.name), key=lambda n: (-named[n], -pooled.get(n, 0)))

    def _columns(self, metric: str) -> list[str]:
        estimate = self.evidence.metrics.get(metric)
        if estimate is None or estimate.target is None or self.table is None:
            return []
        if self.plan.real.spec.has_links:
            return droppable(estimate.target, self.plan.real.spec)
        coded = companions(self.table.types)
        return [coded.get(name, name) for name in map(safe_name, estimate.target.columns)]

    def may_drop(self, names: Sequence[str]) -> bool:
        """Whether the spec can do without them, and most of the table is left."""
        real, table = self.plan.real, self.table
        if table is None or 3 * len(names) > self._width:
            return False
        spec, coded = real.spec.dropping(names), companions(table.types)
        rest = table.select(name for name in table.columns if coded.get(name, name) not in names)
        try:
            if real.related:
                real.related.check(spec)
            else:
                check_column_names(spec, real.source.names)
                check_spec(rest, spec, private=real.budget.has_noise)
        except InputError:
            return False
        return True


def changed(
    plan: ReleasePlan,
    *,
    epsilon: float | None = None,
    drop: Iterable[str] = (),
    rows: int | None = None,
) -> ReleasePlan:
    """The plan as it would be with those options."""
    real = plan.real
    spec, budget = real.spec.overridden("privacy", epsilon=epsilon).dropping([*drop]), real.budget
    if epsilon is not None:
        has_holdout = plan.holdout is not None
        budget = budget.of(
            epsilon, spec.privacy.delta, fits=plan.model is None, has_holdout=has_holdout
        ).suiting(spec)
    return replace(plan, real=replace(real, spec=spec, budget=budget), rows=rows or plan.rows)


def _typed(options: dict[str, Any]) -> str:
    """Options as words of the command."""
    words, in_spec = [], ""
    if names := options.get("drop"):
        joined = ",".join(names)
        if joined.split(",") != [name.strip() for name in names] or not joined.isprintable():
            in_spec = f"`drop = {toml_value(names)}` in the spec"
        else:
            words.append(f"--drop{'=' if joined.startswith('-') else ' '}{shlex.quote(joined)}")
    words += [f"--{key} {options[key]:.10g}" for key in ("epsilon", "rows") if key in options]
    return " and ".join(filter(None, [" ".join(words), in_spec]))


def _nothing(epsilon: float | None = None, instead: str = "Take the steps above.") -> Advice:
    left = "" if epsilon is None else f" at ε = {epsilon:g}" if epsilon else ", and no ε is left"
    return Advice(f"No option is likely to get it signed{left}. {instead}")


def _ratio(contract: Contract) -> float:
    return gap.ratio if (gap := Gap.of(contract)) else _UNKNOWN_RATIO


def _round_up(epsilon: float) -> float:
    return math.ceil(2 * epsilon) / 2 if epsilon > 1 else math.ceil(10 * epsilon) / 10


def _ladder(highest: float) -> list[float]:
    """Round values of ε, from the highest down."""
    top = math.floor(10 * highest)
    return [tenths / 10 for tenths in range(top, 0, -1) if tenths == top or tenths % 5 == 0]
