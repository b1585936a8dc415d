"""C40-206 and C40E-6: the declared units agree wherever columns meet in a formula."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from synthgate.data.measurement_units import (
    base_unit,
    combined_unit,
    conversion,
    conversion_log,
    unit_table,
)
from synthgate.discovery.structure.relation import Finding
from synthgate.errors import InputError
from synthgate.expressions.syntax import Apply, Node, parse, quoted
from synthgate.expressions.typecheck import unit_of
from synthgate.gate.contracts.builders import Clause
from synthgate.gate.evidence import Evidence
from synthgate.gate.verdict import Contract
from synthgate.spec import Spec
from synthgate.spec.sections import ColumnSpec


def dimension_contracts(evidence: Evidence, spec: Spec) -> Iterator[Contract]:
    yield _formulas(evidence, spec)
    yield _sources(evidence, spec)


def checked_formulas(
    spec: Spec, columns: Collection[str], findings: Iterable[Finding]
) -> dict[str, str | None]:
    """Each rule, and each equation that the fit found, with its clash of units if it has one.

    That one column stays below another may be chance, so a found order says nothing of units. A
    found equation holds any factor or offset that it needs, so only its dimensions are checked.
    """
    units = {name: column.unit for name, column in spec.columns.items() if column.unit}
    if not units:
        return {}
    in_si = Spec(columns={name: ColumnSpec(unit=base_unit(unit)) for name, unit in units.items()})
    checks = {
        each.rule: partial(unit_of, tree, in_si, quoted(each.rule))
        for each in findings
        if each.is_check and units.keys() & set(each.columns)
        if _is_equation(tree := parse(each.rule, columns))
    }
    for text in spec.rules.checks:
        checks[text] = partial(unit_of, parse(text, columns), spec, quoted(text))
    return {text: _problem(check) for text, check in checks.items()}


def _is_equation(tree: Node) -> bool:
    return isinstance(tree, Apply) and tree.op == "="


def _problem(check: Callable[[], object]) -> str | None:
    try:
        check()
    except InputError as error:
        return str(error)
    return None


def _formulas(evidence: Evidence, spec: Spec) -> Contract:
    clause = Clause("C40-206", "units", "contract", "Units agree", "check_dim(expr) = true")
    remedy = "Correct the units under [columns], or the rule."
    try:
        table, conversions = unit_table(spec.columns), conversion_log(spec.columns)
    except InputError as error:
        return clause.settled("fail", str(error), remedy)
    if not table:
        return clause.not_applicable("no column declares a unit")
    clashes = " ".join(filter(None, evidence.formulas.values()))
    finding = (
        f"{len(table)} column(s) have a unit, {len(conversions)} were converted, and they agree in "
        f"{len(evidence.formulas)} rule(s) and equation(s)."
    )
    facts = {"units": table, "conversions": conversions, "formulas": list(evidence.formulas)}
    return clause.asserted(not clashes, clashes or finding, remedy, **facts)


def _sources(evidence: Evidence, spec: Spec) -> Contract:
    """A source of uncertainty is added to a column, so it must be in that column's unit."""
    expression = "check_dim(y − f(x)) = pass"
    clause = Clause("C40E-6", "budget_units", "contract", "Budgets add like units", expression)
    checks: dict[str, Callable[[], object]] = {}
    column, ticks = spec.time.column, spec.time.unit
    if evidence.time_base and column and (unit := spec.column(column).unit):
        what = f"The time column {column!r}, which u(T_arr) moves,"
        checks[what] = partial(conversion, unit, "s", what)
        if ticks:
            what = f"`unit` under [time] and [columns.{column}]"
            checks[what] = partial(combined_unit, "+", unit, ticks, what)
    valid = {name: each for name, each in evidence.metrics.items() if each.problem is None}
    for name, estimate in valid.items():
        for source, part in estimate.err_budget.items():
            if (own := part.details.get("unit", estimate.unit)) != estimate.unit:
                what = f"u_{source} of {name}"
                checks[what] = partial(combined_unit, "+", estimate.unit, own, what)
            for moved, stated_in in part.details.get("stated_in", {}).items():
                what = f"the scenario of {moved!r}"
                checks[what] = partial(combined_unit, "+", spec.column(moved).unit, stated_in, what)
    if not (checks or valid):
        return clause.not_applicable("no metric has an interval")
    clashes = " ".join(filter(None, map(_problem, checks.values())))
    return clause.asserted(
        not clashes,
        clashes or "Each source is in the unit of what it moves.",
        "Correct or remove that column's unit under [columns]. Dates are counted in days, and "
        "timestamps, times and durations in seconds.",
    )
