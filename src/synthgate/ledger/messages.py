"""What the ledger tells the steward: why a spend is refused, and where one lands."""

import shlex
from collections.abc import Iterable
from dataclasses import replace

from synthgate.ledger.balance import (
    ROW,
    UNKNOWN,
    BudgetBalance,
    Entry,
    Limits,
    balance_of,
    balances,
    is_unnamed,
)
from synthgate.ledger.identity import TableFacts, matching_datasets
from synthgate.privacy.cost import Cost

_MOST_LISTED = 5  # A round number, not tuned.


def with_notes(recorded: list[Entry], table: TableFacts, balance: BudgetBalance) -> BudgetBalance:
    """The balance with its notes. `recorded` is the ledger before the table was identified."""
    notes = []
    past = [entry for entry in balance.history if entry.number <= len(recorded)]
    merged = {name for entry in past for name in recorded[entry.number - 1].datasets}
    others = tuple(each.dataset for each in balances(recorded) if each.dataset not in merged)
    beside = () if any(entry.is_spend for entry in past) else others
    if beside:
        notes.append(f"{balance.dataset!r} starts a new budget beside {_quoted(beside)}.")
    is_first = not any(entry.is_spend for entry in balance_of(past, balance.dataset).history)
    matching = matching_datasets(recorded, table) if is_first else []
    if alike := [name for name in matching if name in others]:
        notes.append(
            f"This table has the columns or the unit of {_quoted(alike)}. If they hold the same "
            f"people, join them: `synthgate budget {shlex.quote(alike[0])} --rename "
            f"{shlex.quote(balance.dataset)}`."
        )
    if balance.joined:
        notes.append(
            f"This table may hold the people of {_quoted(balance.datasets)}, so each is charged "
            "and their totals are added. Data sets that have names of their own stay apart."
        )
    if table.cohort and not balance.cohort:
        notes.append("A cohort is of one data set, so this run counts in every cohort of each.")
    elif balance.cohort and balance.cohorts and balance.cohort not in balance.cohorts:
        notes.append(
            f"Cohort {balance.cohort!r} starts a total of its own, on your word that nobody in it "
            f"is in {_quoted(balance.cohorts[::-1])}."
        )
    if any(entry.kind == "external" for entry in balance.history[len(past) :]):
        notes.append(
            "The model was paid for on another ledger. Its own ε is counted here; record that "
            "ledger's other runs on these people with `synthgate budget --spend-epsilon`."
        )
    unit = table.unit or ROW
    if unit != ROW and (other_units := balance.other_units(unit)):
        old = other_units[0]
        whom = "have no recorded unit" if old is None else f"protected each {old}"
        notes.append(
            f"Earlier runs {whom}, so no total ε holds for each {unit}, and manifests give it as "
            f"infinite. If {_condition_to_restate(old, unit)}, put that on the record: "
            f"`{_restate_command(recorded, table, balance, old, unit)}`."
        )
    return replace(balance, opens_beside=beside, notes=tuple(notes))


def unit_refusal(recorded: list[Entry], table: TableFacts, balance: BudgetBalance, old: str) -> str:
    unit = str(table.unit)
    # Whoever a run protects, it protects each of their rows.
    choices = [
        f"give the table with that column, and --unit {shlex.quote(old)} (with --max-rows 1 if "
        "each has one row)",
        f"give up the total for each {old} on the record "
        f"({_restate_command(recorded, table, balance, old, ROW)})",
        "if these are other people, give both data sets a name (synthgate budget OLD --rename "
        "NAME, and `name` in this table's spec)",
    ]
    if unit != ROW:
        restating = _restate_command(recorded, table, balance, old, unit)
        choices.insert(1, f"if {_condition_to_restate(old, unit)}, say so ({restating})")
    return (
        f"Earlier runs on data set {_quoted(balance.datasets)} protect each {old}. A run by "
        f"{unit} would leave no bound on what they lose, and so pass any cap. Nothing was spent. "
        f"You can {'; or '.join(choices)}."
    )


def cap_refusal(
    recorded: list[Entry], table: TableFacts, balance: BudgetBalance, cost: Cost, limits: Limits
) -> str:
    epsilon, delta = balance.cap_needed(cost)
    raising = []
    for command, caps in _budget_commands(recorded, table, balance):
        larger = f" --cap-epsilon {_in_full(epsilon)}" * (epsilon > caps.eps_cap)
        larger += f" --cap-delta {_in_full(delta)}" * (delta > caps.delta_cap)
        raising += [command + larger] if larger else []
    model = shlex.quote(balance.last_model or "MODEL")
    choices = [
        f"sample a saved model again, which is free (synthgate sample {model} -o FILE --rows N)",
        f"raise the cap on the record ({' && '.join(raising)})",
    ]
    if smaller := _smaller_budget(balance, cost, limits, is_delta_over=delta > balance.delta_cap):
        choices.insert(0, f"ask for a smaller budget ({smaller})")
    return (
        f"Spending ε = {cost.epsilon:g}, δ = {cost.delta:g} would take data set "
        f"{_quoted(balance.datasets)} to ε = {epsilon:g}, δ = {delta:g}, and so pass the cap "
        f"(ε = {balance.eps_cap:g}, δ = {balance.delta_cap:g}). Nothing was spent. "
        f"You can {', or '.join(choices)}."
    )


def _smaller_budget(
    balance: BudgetBalance, cost: Cost, limits: Limits, *, is_delta_over: bool
) -> str | None:
    delta = balance.next_delta if is_delta_over else cost.delta
    largest = balance.eps_left
    if cost.rho:
        largest = delta and balance.largest_epsilon(delta, limits)
    if not largest or (is_delta_over and not delta):
        return None
    options = [f"--delta {_in_full(delta)}"] * is_delta_over
    options += [f"at most --epsilon {_in_full(largest)}"] * (largest < cost.epsilon)
    return " and ".join(options)


def _in_full(number: float) -> str:
    """Digits that read back as the same number."""
    return repr(number).removesuffix(".0")


def _condition_to_restate(old: str | None, unit: str) -> str:
    if old is None:
        return f"they were all made with --unit {unit}"
    if old == ROW:
        return f"no {unit} had more than one row in them"
    return f"{old} and {unit} identify the same people"


def _restate_command(
    recorded: list[Entry], table: TableFacts, balance: BudgetBalance, old: str | None, new: str
) -> str:
    return " && ".join(
        f"{command} --restate-unit {shlex.quote(old or UNKNOWN)} {shlex.quote(new)}"
        for command, part in _budget_commands(recorded, table, balance)
        if old in part.units
    )


def _budget_commands(
    recorded: list[Entry], table: TableFacts, balance: BudgetBalance
) -> list[tuple[str, BudgetBalance]]:
    """How `synthgate budget` reaches each part of a balance that a refusal leaves unrecorded."""
    parts = [balance_of(recorded, name) for name in balance.datasets]
    is_renamed = any(e.kind == "naming" and e.number > len(recorded) for e in balance.history)
    if all(part.history for part in parts) and not is_renamed:
        return [(f"synthgate budget {shlex.quote(part.dataset)}", part) for part in parts]
    name = "" if is_unnamed(balance.dataset) else f" {shlex.quote(balance.dataset)}"
    unit = "" if table.unit in (None, ROW) else f" --unit {shlex.quote(str(table.unit))}"
    return [(f"synthgate budget{name}{unit} --table FILE", balance)]


def _quoted(names: Iterable[str]) -> str:
    quoted = [repr(name) for name in names]
    rest = len(quoted) - _MOST_LISTED
    return " and ".join(quoted[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")
