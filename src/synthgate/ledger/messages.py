"""What the ledger tells the steward: why a spend is refused, and where one lands."""

import shlex
from collections.abc import Iterable
from dataclasses import replace

from synthgate.ledger.balance import (
    ROW,
    UNKNOWN,
    BudgetBalance,
    Entry,
    is_unnamed,
    standing_of,
    standings,
)
from synthgate.ledger.identity import Subject, lookalikes
from synthgate.privacy.sums import exact_sum

_LISTED = 5


def explained(recorded: list[Entry], subject: Subject, standing: BudgetBalance) -> BudgetBalance:
    """The standing with its notes. `recorded` is the ledger before the table was identified."""
    notes = []
    past = [entry for entry in standing.history if entry.number <= len(recorded)]
    merged = {name for entry in past for name in recorded[entry.number - 1].datasets}
    others = tuple(each.dataset for each in standings(recorded) if each.dataset not in merged)
    beside = () if any(entry.is_spend for entry in past) else others
    if beside:
        notes.append(f"{standing.dataset!r} starts a new budget beside {_listed(beside)}.")
    is_first = not any(entry.is_spend for entry in standing_of(past, standing.dataset).history)
    if is_first and (alike := [name for name in lookalikes(recorded, subject) if name in others]):
        notes.append(
            f"This table has the columns or the unit of {_listed(alike)}. If they hold the same "
            f"people, join them: `synthgate budget {shlex.quote(alike[0])} --rename "
            f"{shlex.quote(standing.dataset)}`."
        )
    if standing.joined:
        notes.append(
            f"This table may hold the people of {_listed(standing.datasets)}, so each is charged "
            "and their totals are added. Data sets that have names of their own stay apart."
        )
    if any(entry.kind == "external" for entry in standing.history[len(past) :]):
        notes.append(
            "The model was paid for on another ledger. Its own ε is counted here; record that "
            "ledger's other runs on these people with `synthgate budget --spend-epsilon`."
        )
    if subject.unit not in (None, ROW) and standing.other_units(str(subject.unit)):
        notes.append(_unbounded(recorded, subject, standing))
    return replace(standing, opens_beside=beside, notes=tuple(notes))


def _unbounded(recorded: list[Entry], subject: Subject, standing: BudgetBalance) -> str:
    unit = str(subject.unit)
    old = standing.other_units(unit)[0]
    whom = "have no recorded unit" if old is None else f"protected each {old}"
    return (
        f"Earlier runs {whom}, so no total ε holds for each {unit}, and manifests give it as "
        f"infinite. If {_sameness(old, unit)}, put that on the record: "
        f"`{_restating(recorded, subject, standing, old, unit)}`."
    )


def unit_refusal(recorded: list[Entry], subject: Subject, standing: BudgetBalance, old: str) -> str:
    unit = str(subject.unit)
    # Whoever a run protects, it protects each of their rows.
    choices = [
        f"give the table with that column, and --unit {shlex.quote(old)} (with --max-rows 1 if "
        "each has one row)",
        f"give up the total for each {old} on the record "
        f"({_restating(recorded, subject, standing, old, ROW)})",
        "if these are other people, give both data sets a name (synthgate budget OLD --rename "
        "NAME, and `name` in this table's spec)",
    ]
    if unit != ROW:
        restating = _restating(recorded, subject, standing, old, unit)
        choices.insert(1, f"if {_sameness(old, unit)}, say so ({restating})")
    return (
        f"Earlier runs on data set {_listed(standing.datasets)} protect each {old}. A run by "
        f"{unit} would leave no bound on what they lose, and so pass any cap. Nothing was spent. "
        f"You can {'; or '.join(choices)}."
    )


def cap_refusal(
    recorded: list[Entry], subject: Subject, standing: BudgetBalance, epsilon: float, delta: float
) -> str:
    eps_total = exact_sum([(standing.eps_total, 1), (epsilon, 1)])
    delta_total = exact_sum([(standing.delta_total, 1), (delta, 1)])
    smaller = []
    if epsilon > standing.eps_left:
        smaller.append(f"--epsilon {standing.eps_left:.15g}")
    if delta > standing.delta_left:
        smaller.append(f"--delta {standing.delta_left:.15g}")
    raising = []
    for command, caps in _commands(recorded, subject, standing):
        larger = f" --cap-epsilon {eps_total:.15g}" * (eps_total > caps.eps_cap)
        larger += f" --cap-delta {delta_total:.15g}" * (delta_total > caps.delta_cap)
        raising += [command + larger] if larger else []
    model = shlex.quote(standing.last_model or "MODEL")
    choices = [
        f"sample a saved model again, which is free (synthgate sample {model} -o FILE --rows N)",
        f"raise the cap on the record ({' && '.join(raising)})",
    ]
    if standing.eps_left and standing.delta_left:
        choices.insert(0, f"ask for a smaller budget (at most {' '.join(smaller)})")
    return (
        f"Spending ε = {epsilon:g}, δ = {delta:g} would pass the cap of data set "
        f"{_listed(standing.datasets)} (ε = {standing.eps_cap:g}, δ = {standing.delta_cap:g}), "
        f"which has ε = {standing.eps_left:g}, δ = {standing.delta_left:g} left. Nothing was "
        f"spent. You can {', or '.join(choices)}."
    )


def _sameness(old: str | None, unit: str) -> str:
    if old is None:
        return f"they were all made with --unit {unit}"
    if old == ROW:
        return f"no {unit} had more than one row in them"
    return f"{old} and {unit} identify the same people"


def _restating(
    recorded: list[Entry], subject: Subject, standing: BudgetBalance, old: str | None, new: str
) -> str:
    return " && ".join(
        f"{command} --restate-unit {shlex.quote(old or UNKNOWN)} {shlex.quote(new)}"
        for command, part in _commands(recorded, subject, standing)
        if old in part.units
    )


def _commands(
    recorded: list[Entry], subject: Subject, standing: BudgetBalance
) -> list[tuple[str, BudgetBalance]]:
    """How `synthgate budget` reaches each part of a standing that a refusal leaves unrecorded."""
    parts = [standing_of(recorded, name) for name in standing.datasets]
    is_renamed = any(e.kind == "naming" and e.number > len(recorded) for e in standing.history)
    if all(part.history for part in parts) and not is_renamed:
        return [(f"synthgate budget {shlex.quote(part.dataset)}", part) for part in parts]
    name = "" if is_unnamed(standing.dataset) else f" {shlex.quote(standing.dataset)}"
    unit = "" if subject.unit in (None, ROW) else f" --unit {shlex.quote(str(subject.unit))}"
    return [(f"synthgate budget{name}{unit} --table FILE", standing)]


def _listed(names: Iterable[str]) -> str:
    quoted = [repr(name) for name in names]
    rest = len(quoted) - _LISTED
    return " and ".join(quoted[:_LISTED]) + (f" and {rest} more" if rest > 0 else "")
