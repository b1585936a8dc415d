"""How far a contract is from its tolerance, and a next step for each one of fidelity (M40-2)."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from synthgate.column_names import CODE_SUFFIX, given_name, safe_name
from synthgate.data.joining import rows_of
from synthgate.data.target import Target
from synthgate.gate.evidence import Evidence
from synthgate.gate.scopes import COUNT_COVERAGE, Scope
from synthgate.gate.verdict import Contract
from synthgate.gate.wording import broken_rule
from synthgate.spec import Spec
from synthgate.spec.document import heading, toml_value
from synthgate.uncertainty.estimate import Estimate

# Round numbers, not tuned.
_POOLED_ENOUGH_TO_BLAME = 0.02
_HEADROOM = _NEAR_MISS = 1.25
COMFORT = 3
"""Tables pass comfortably at about this multiple of the size below which none can."""
_IN_A_LINK = re.compile("^the (previous|first|sibling's|change in|step in) ")
"""What `metrics/links.py` puts before a column's name."""


@dataclass(frozen=True)
class Gap:
    """A contract's interval and tolerance as distances, so that less is better for a floor too."""

    best: float
    raw: float
    worst: float
    limit: float

    @classmethod
    def of(cls, contract: Contract) -> "Gap | None":
        """None if it has no interval."""
        found = contract.evidence
        if "interval" not in found:
            return None
        numbers: list[Any] = [*found["interval"], found["raw"], contract.tolerance]
        *ends, raw, limit = (1 - each if found["is_floor"] else each for each in numbers)
        return cls(min(ends), max(raw, 0.0), max(ends), limit)

    @property
    def margin(self) -> float:
        return self.limit - self.worst

    @property
    def ratio(self) -> float:
        """Over 1 if the contract is not met."""
        return self.worst / max(self.limit, 1e-9)


def is_near_miss(blocking: Sequence[Contract]) -> bool:
    """Whether slightly wider tolerances of fidelity would have passed it."""
    return bool(blocking) and all(
        each.group == "fidelity" and (gap := Gap.of(each)) and gap.ratio <= _NEAR_MISS
        for each in blocking
    )


def droppable(target: Target, spec: Spec) -> list[str]:
    """The columns behind a target that are no key, order or count, as `--drop` names them."""
    found = []
    for label in target.columns:
        table, name = target.table, safe_name(label.removesuffix(CODE_SUFFIX))
        if spec.has_links:
            name = _IN_A_LINK.sub("", name)
        while (parts := name.partition("."))[0] in spec.tables and parts[2]:
            table, name = parts[0], parts[2]
        needed = {spec.privacy.order, f"the rows of each {spec.privacy.unit}"}
        if own := spec.tables.get(table):
            needed = {own.order, *(own.key or ()), *map(rows_of, spec.tables)}
            needed = {name} if own.public else needed.union(*own.references.values())
        if name not in needed:
            found.append(f"{table}.{name}" if table else name)
    return list(dict.fromkeys(found))


def more_people(evidence: Evidence) -> str:
    return f"use more people{' or a larger ε' * evidence.is_private}"


def next_step(
    scope: Scope, contract: Contract, estimate: Estimate, evidence: Evidence, spec: Spec
) -> str:
    """It names no ε: what the ledger has left is for the advice on the whole verdict."""
    return fit_or_rows(_closer_fit(scope, estimate, evidence, spec), contract, evidence, spec)


def fit_or_rows(closer_fit: str, contract: Contract, evidence: Evidence, spec: Spec) -> str:
    """That step if the synthetic rows are too far off, and more real ones if it is in doubt."""
    if evidence.circumstances.shortfall is not None:
        return evidence.circumstances.shortfall
    if (gap := Gap.of(contract)) is None:
        return "Remove the cause, or stop gating this metric; `synthgate evaluate` shows more."
    if evidence.against == "table" or gap.best >= gap.limit:
        return closer_fit
    counts_people = spec.tables or (spec.has_links and evidence.is_private)
    more_rows = _more_rows(gap, evidence, "people" if counts_people else "rows")
    if gap.best > gap.limit / 2 and (gap.best + gap.worst) / 2 > gap.limit:
        return f"{closer_fit} {more_rows}"
    return more_rows


def _more_rows(gap: Gap, evidence: Evidence, what: str) -> str:
    """Sampling error shrinks as 1/√rows and privacy noise faster, so this errs towards more."""
    truth = (gap.best + gap.limit) / 2
    factor = _HEADROOM * ((gap.worst - truth) / (gap.limit - truth)) ** 2
    rows = evidence.circumstances.rows
    amount = f"{rounded_up(rows * factor):,} real" if rows else f"{factor:.1f} times the"
    return f"About {amount} {what} would settle it."


def _closer_fit(scope: Scope, estimate: Estimate, evidence: Evidence, spec: Spec) -> str:
    target = estimate.target or Target()
    table, names, part = target.table, target.columns, " × ".join(target.columns)
    pooled, generator = evidence.circumstances.pooled, evidence.circumstances.generator
    columns, rules = heading(table, "columns", part), heading(table, "rules")
    free = [*map(given_name, droppable(target, spec))] if spec.has_links else names
    otherwise = more_people(evidence)
    if free:
        otherwise = f"leave {free[0] if table or free[1:] or names[1:] else 'it'} out with --drop"
    share = pooled.get(safe_name(f"{table}.{part}" if table else part), 0)
    if scope.metric in ("tv", "covg", COUNT_COVERAGE) and share > _POOLED_ENOUGH_TO_BLAME:
        return (
            f"{share:.0%} of {part} is in levels too rare to publish. Under {columns} declare its "
            f"public `levels` or roll it up with `prefix`; or {otherwise}."
        )
    if generator == "foreign":
        return _mend_the_table(scope, target)
    if rule := broken_rule(target):
        return (
            f"If every row must obey it, add {toml_value(rule)} to `checks` under {rules} and "
            f"refit. Otherwise {otherwise}."
        )
    # The generators of rows that belong together have no target.
    if target.stratum and not spec.has_links:
        return f"Refit with `target = {toml_value(scope.stratum)}` under [generator]."
    if names[1:] and spec.has_links:
        return f"Declare what ties {part} under {rules}, or {otherwise}."
    if names[1:]:
        return (
            f"Declare what ties {part} under [rules], refit with `target = "
            f"{toml_value(names[0])}` under [generator], or leave one of them out with --drop."
        )
    if table and any(part in key for key in spec.tables[table].references.values()):
        return f"{part} is a reference, so nothing can be declared of it: {otherwise}."
    if part:
        return f"Declare public `bounds` or `levels` under {columns} and refit, or {otherwise}."
    where = f" in {table}" * bool(table)
    return f"Refit with fewer columns{where} (--drop), or with declared levels and bounds."


def _mend_the_table(scope: Scope, target: Target) -> str:
    part = " × ".join(target.columns)
    column, own = toml_value(part), f"[{toml_value(target.table)}]" * bool(target.table)
    if scope.metric == "w1" and part:
        return (
            f"If {part} is in another unit, declare `unit` and `synthetic_unit` under "
            f"{heading(target.table, 'columns', part)}. Otherwise map its quantiles: "
            f"synthgate.map_quantiles(synthetic{own}, real{own}, [{column}])."
        )
    # Drawing one of several tables again by weights would break their keys.
    if scope.metric == "tv" and part and scope.stratum is None and not own:
        return f"Reweight it: synthgate.reweight(synthetic, real, columns=[{column}]).resample()."
    if scope.metric == "covg" and part:
        return f"Draw more synthetic rows, or refit so that the missing values of {part} appear."
    kept = part or "the ties between columns"
    return f"Refit with a generator that keeps {kept}{f' in {target.table}' * bool(own)}."


def rounded_up(number: float) -> int:
    """To two significant digits."""
    unit = 10 ** max(math.floor(math.log10(max(number, 1))) - 1, 0)
    return int(math.ceil(number / unit) * unit)
