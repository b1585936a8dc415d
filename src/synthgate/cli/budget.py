"""`synthgate budget`: show the ledger, set caps, and record spends made with other tools."""

import math
from argparse import Namespace
from typing import Any

from synthgate.cli.commands import attributes, spec_of
from synthgate.cli.output import Exit, print_json, print_table, print_text
from synthgate.column_names import given_names
from synthgate.errors import InputError, suggestion
from synthgate.ledger.balance import (
    DEFAULT_DELTA_CAP,
    DEFAULT_EPS_CAP,
    ROW,
    UNKNOWN,
    BudgetBalance,
    Entry,
    name_key,
)
from synthgate.ledger.ledger import Ledger
from synthgate.spec import Spec

_TOTALS = ("eps_total", "delta_total", "eps_cap", "delta_cap", "eps_left", "delta_left")
_ACCOUNTANT = "adding ρ where a run has one (zCDP), and otherwise ε; δ is added (S402-7)"


def run(arguments: Namespace) -> int:
    ledger = Ledger()
    spec = spec_of(arguments)
    name, columns, unit = _table_facts(arguments, spec)
    change, note = _change_asked(arguments), arguments.note
    if name is None and not columns:
        if change or arguments.unit is not None:
            raise InputError("Say which data set you mean, by its name or with --table FILE.")
        shown = ledger.standings()
    elif change == "rename":
        names = (name,) if name else ledger.standing(None, columns, unit=unit).datasets
        if len(names) > 1:
            raise InputError(f"That table is {' and '.join(names)}: rename each by its name.")
        shown = [ledger.rename(names[0], arguments.rename)]
    elif change == "restatement":
        old, new = arguments.restate_unit
        shown = [ledger.restate_unit(name, columns, old, new, note, unit=unit)]
    elif change == "cap":
        caps = arguments.cap_epsilon, arguments.cap_delta
        shown = [ledger.set_cap(name, columns, *caps, note, unit=unit)]
    elif change == "spend":
        cost = arguments.spend_epsilon, arguments.spend_delta or 0.0
        shown = [
            ledger.spend(name, columns, *cost, "external", note, unit=unit, cohort=spec.cohort)
        ]
    elif columns:
        shown = [ledger.standing(name, columns, unit=unit, cohort=spec.cohort)]
    else:
        shown = [ledger.standing(ledger.recorded(str(name)).dataset, cohort=spec.cohort)]
    if arguments.json:
        datasets = [_as_dict(balance) for balance in shown]
        print_json({"ledger": str(ledger.path), "accountant": _ACCOUNTANT, "datasets": datasets})
    else:
        _print_balances(ledger, shown)
    return Exit.PASS


def charge_of(balance: BudgetBalance) -> dict[str, Any]:
    """Where a run is charged, for the JSON of its summary."""
    return attributes(balance, "datasets", "opens_beside", "notes")


def print_charge(balance: BudgetBalance) -> None:
    if balance.notes:
        print_text("Ledger    " + "\n          ".join(balance.notes))


def _table_facts(arguments: Namespace, spec: Spec) -> tuple[str | None, list[str], str | None]:
    name = spec.name if arguments.dataset is None else arguments.dataset
    unit = given_names(spec.privacy.unit) if arguments.unit is None else arguments.unit
    if unit is not None and not name_key(unit):
        raise InputError(f"--unit needs a column's name or `row`, not {unit!r}.")
    if arguments.table is None:
        return name, [], unit
    # Only --table is worth the time that Polars takes to load.
    from synthgate.workflow.catalogue import with_catalogue
    from synthgate.workflow.related.tables import ledger_facts, open_one

    spec = spec.overridden("privacy", unit=arguments.unit)
    spec = with_catalogue(arguments.table, spec, public=arguments.public)
    if spec.tables:
        return name, *ledger_facts(arguments.table, spec)
    columns = given_names(open_one(arguments.table, spec).names)
    if unit not in (None, ROW, *columns):
        raise InputError(f"--unit names no column {unit!r}.{suggestion(str(unit), columns)}")
    return name, columns, unit


def _change_asked(arguments: Namespace) -> str | None:
    if arguments.spend_delta is not None and arguments.spend_epsilon is None:
        raise InputError("--spend-delta needs --spend-epsilon.")
    asked = {
        "cap": arguments.cap_epsilon is not None or arguments.cap_delta is not None,
        "spend": arguments.spend_epsilon is not None,
        "rename": arguments.rename is not None,
        "restatement": arguments.restate_unit is not None,
    }
    changes = [change for change, is_asked in asked.items() if is_asked]
    if len(changes) > 1:
        raise InputError(f"Make one change at a time, not a {' and a '.join(changes)}.")
    return changes[0] if changes else None


def _as_dict(balance: BudgetBalance) -> dict[str, Any]:
    fields = attributes(balance, "dataset", "joined", *_TOTALS, "attempts", "runs_without_dp")
    fields |= attributes(balance, "accountant", "accountant_parameters")
    totals = balance.totals
    return fields | {
        "largest_epsilon": balance.largest_epsilon(),
        "eps_total_by_cohort": {name: float(totals[name].epsilon) for name in balance.cohorts},
        "eps_total_by_unit": _by_unit(balance),
        "history": balance.history,
    }


def _next_run(balance: BudgetBalance) -> str:
    delta = balance.next_delta
    largest = delta and balance.largest_epsilon(delta)
    room = f"may have up to ε = {largest:g} at δ = {delta!r}" if largest else "would pass the cap"
    if balance.cohort:
        return f"one more run on cohort {balance.cohort} {room}"
    return f"one more run {'that names no cohort ' * bool(balance.cohorts)}{room}"


def _print_cohorts(balance: BudgetBalance) -> None:
    print_text(
        "  The total is the worst cohort's, on the steward's word that nobody is in two. Each "
        "includes the runs that named none."
    )
    for name, total in balance.totals.items():
        whom = f"Cohort {name}" if name else "Anyone else"
        print_text(f"  {whom}: ε = {float(total.epsilon):g}, δ = {float(total.delta):g}")


def _by_unit(balance: BudgetBalance) -> dict[str, float]:
    return {unit or ROW: balance.eps_total_for(unit or ROW) for unit in balance.units}


def _print_balances(ledger: Ledger, shown: list[BudgetBalance]) -> None:
    if not shown:
        print_text(
            f"Nothing has been spent. Each data set starts with a cap of ε = {DEFAULT_EPS_CAP:g}, "
            f"δ = {DEFAULT_DELTA_CAP:g}."
        )
    for balance in shown:
        print_text(
            f"{' + '.join(balance.datasets)}: "
            f"spent ε = {balance.eps_total:g} of {balance.eps_cap:g} and "
            f"δ = {balance.delta_total:g} of {balance.delta_cap:g}; "
            f"{_next_run(balance)}"
        )
        if balance.cohorts:
            _print_cohorts(balance)
        if unbounded := [unit for unit, total in _by_unit(balance).items() if math.isinf(total)]:
            print_text(
                "  The runs protected different units, so that total does not hold for each "
                f"{', nor for each '.join(unbounded)}. If they are the same people, see "
                "--restate-unit."
            )
        if balance.runs_without_dp:
            print_text(
                f"  Runs without differential privacy: {balance.runs_without_dp}. The totals do "
                "not bound what they disclosed."
            )
        if balance.history:
            header = ("entry", "when", "what", "ε", "δ", "ρ", "unit", "outcome", "details")
            print_table(header, map(_history_row, balance.history))
        print_text()
    print_text(f"Totals come from {_ACCOUNTANT}.\nThe ledger is {ledger.path}")


def _history_row(entry: Entry) -> tuple[str, ...]:
    cost = f"{entry.epsilon:g}", f"{entry.delta:g}"
    if entry.kind in ("naming", "rejudge"):
        cost = "", ""
    elif math.isinf(entry.epsilon):
        cost = "∞", ""
    outcome = entry.outcome or ("not finished" if entry.kind in ("release", "fit") else "")
    cohort = entry.cohort and f"cohort {entry.cohort}"
    details = "; ".join(filter(None, (cohort, entry.note, entry.folder, entry.model)))
    unit = (entry.unit or UNKNOWN) if entry.is_counted else ""
    if entry.is_counted and entry.max_rows and unit != ROW:
        unit += f" (up to {entry.max_rows} rows)"
    rho = f"{entry.rho:.3g}" if entry.rho else ""
    return str(entry.number), entry.at, entry.kind, *cost, rho, unit, outcome, details
