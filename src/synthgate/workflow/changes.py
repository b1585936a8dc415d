"""The dry run's search for the smallest change that makes a pass likely.

What is declared here is read from the real rows. It is rehearsed, but never handed on as an option
or a line of a spec: a spec is public, and a level that one person has would give them away.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from synthgate.column_names import safe_name
from synthgate.discovery.structure.relation import Finding
from synthgate.errors import InputError
from synthgate.gate.advice import is_near_miss
from synthgate.model.related import Tables
from synthgate.spec import Spec
from synthgate.spec.document import heading, toml_value
from synthgate.spec.sections import ColumnSpec
from synthgate.workflow.advice import LIKELY, Advice, Miss, changed
from synthgate.workflow.payment import Charge
from synthgate.workflow.plan import ReleasePlan
from synthgate.workflow.rehearsal import Rehearsals, rehearse

log = logging.getLogger(__name__)

# Round numbers, not tuned.
_WITHIN, _MOST_RUNS, _ROUNDS = 0.15, 6, 3
_MOST_LEVELS, _MOST_NUMBERS = 1_000, 200


class Search:
    """It tries changes in order of what they give up, until it has used its `runs`."""

    def __init__(self, plan: ReleasePlan, charge: Charge, first: Rehearsals, runs: int) -> None:
        self.plan, self.charge, self.first, self.runs = plan, charge, first, runs
        self.tried: list[Advice] = []

    def changes(self, rows: Tables, findings: Sequence[Finding]) -> list[Advice]:
        """Each one that was rehearsed, with its chance. `rows` are by table."""
        miss = self._miss(self.plan, self.first)
        blamed = list(dict.fromkeys(n for each in miss.blocking for n in miss.blamed(each)))
        if self.plan.fits:
            for text, plan in _declarations(self.plan, blamed, rows, findings):
                self._try(Advice(text), plan)
        for options in self._single_options(miss):
            if self._try_options(options).chance.value >= LIKELY:
                return self.tried
        options = {}
        for _ in range(_ROUNDS):
            step = miss.advice()
            if "no_dp" in (step.options or {}):
                return [*self.tried, step]
            # A rehearsal is free, so it is worth trying what is too doubtful to pay for.
            is_fit = self.plan.fits and not miss.evidence.circumstances.shortfall
            if not (
                more := miss.closer_fit()[0] if is_fit and miss.is_about_fidelity else step.options
            ):
                break
            options = options | more
            done = self._try_options(options)
            if done.chance.value >= LIKELY or not done.runs:
                break
            miss = self._miss(changed(self.plan, **options), done)
        return self.tried

    def _single_options(self, miss: Miss) -> Iterator[dict[str, Any]]:
        """Those that spend no more ε."""
        if not miss.is_about_fidelity:
            return
        more = miss.more_rows()
        if more and is_near_miss(miss.blocking):
            yield more
        parts = [miss.blamed(each) for each in miss.blocking]
        for name in parts[0][:1] if parts else ():
            if all(name in part for part in parts) and miss.may_drop([name]):
                yield miss.dropping([name]) | more

    def _try_options(self, options: dict[str, Any]) -> Rehearsals:
        if options in (each.options for each in self.tried):
            return Rehearsals()
        return self._try(Advice.to_run_with(options), changed(self.plan, **options))

    def _try(self, advice: Advice, plan: ReleasePlan) -> Rehearsals:
        if self.runs <= 0:
            self.tried += [advice] if advice.options else []
            return Rehearsals()
        log.info("Trying: %s", advice.text)
        most = min(self.runs, _MOST_RUNS)
        try:
            done = rehearse(plan, self.charge, most=most, within=_WITHIN, wanted=LIKELY - 0.2)
        except InputError:
            return Rehearsals()
        self.runs -= len(done.runs)
        self.tried.append(replace(advice, chance=round(done.chance.value, 2)))
        return done

    def _miss(self, plan: ReleasePlan, done: Rehearsals) -> Miss:
        """The rehearsal that missed in the commonest way."""
        missed = [run for run in done.runs if not run.passed] or done.runs
        ways = Counter(
            (each.name, each.evidence.get("worst")) for r in missed for each in r.blocking
        )
        run = max(
            missed, key=lambda r: sum(ways[c.name, c.evidence.get("worst")] for c in r.blocking)
        )
        return Miss(
            plan, self.charge, self.charge.balance(), run.evidence, run.contracts, run.table
        )


def _declarations(
    plan: ReleasePlan, blamed: Sequence[str], rows: Tables, findings: Sequence[Finding]
) -> Iterator[tuple[str, ReleasePlan]]:
    """The levels, bounds and rules of the columns to blame, all at once."""
    spec, asked = plan.real.spec, []
    for label in blamed:
        table, _, name = label.partition(".") if spec.tables else ("", "", label)
        column = spec.column(name, table)
        if name in rows.get(table, ()) and not (column.levels or column.bounds or column.prefix):
            for key, values in _domain(rows[table][name].drop_nulls()).items():
                spec = _declaring(spec, table, name, column.model_copy(update={key: values}))
                asked.append(f"`{key}` under {heading(table, 'columns', name)}")
    rules = [
        each.rule
        for each in findings
        if each.is_check and each.share == 1 and {*map(safe_name, each.columns)} <= {*blamed}
    ]
    asked += [f"the rule {toml_value(rule)}" for rule in rules]
    if asked:
        spec = spec.overridden("rules", checks=(*spec.rules.checks, *rules))
        text = f"Declare {', '.join(asked)}, from a public source such as a code book."
        yield text, replace(plan, real=replace(plan.real, spec=spec))


def _declaring(spec: Spec, table: str, name: str, column: ColumnSpec) -> Spec:
    if not table:
        return spec.model_copy(update={"columns": spec.columns | {name: column}})
    own = spec.tables[table]
    own = own.model_copy(update={"columns": own.columns | {name: column}})
    return spec.model_copy(update={"tables": spec.tables | {table: own}})


def _domain(values: pl.Series) -> dict[str, tuple[Any, ...]]:
    is_text = values.dtype == pl.String
    if values.dtype.is_float():
        values = values.filter(values.is_finite())
    if values.n_unique() < 3 or not (is_text or values.dtype.is_numeric()):
        return {}
    if values.n_unique() <= (_MOST_LEVELS if is_text else _MOST_NUMBERS):
        return {"levels": tuple(values.unique().sort())}
    return {} if is_text else {"bounds": (values.min(), values.max())}
