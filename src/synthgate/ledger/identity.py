"""Which data sets a table is, and what becomes of their histories when one takes a name."""

from collections.abc import Iterable
from dataclasses import replace

from pydantic.dataclasses import dataclass

from synthgate.errors import InputError
from synthgate.ledger.balance import (
    ROW,
    UNNAMED,
    BudgetBalance,
    Entry,
    GivenName,
    append_entry,
    balance_of,
    balances,
    is_unnamed,
    name_key,
)
from synthgate.ledger.cohorts import find_cohort

# Unrelated tables share these names, so they link two runs only if both give them as the unit.
_GENERIC = {"id", "uid", "uuid", "guid", "key", "code", "name", "number", "no", "ref", "index"}


@dataclass(frozen=True)
class TableFacts:
    """What the ledger is told of a table. All of it is public."""

    name: str | None
    columns: tuple[GivenName, ...] = ()
    unit: GivenName | None = None
    model: Entry | None = None
    """The spend that paid for a saved model, under the data set's name then, if any."""
    cohort: str | None = None
    files: tuple[tuple[str, int], ...] = ()


def identify(entries: list[Entry], table: TableFacts) -> BudgetBalance:
    """The table's balance, with `entries` changed as its name and its model call for."""
    run = table.model.note if table.model else None
    payers = [name for entry in entries if run and entry.note == run for name in entry.datasets]
    name = table.name
    if name is None:
        name = next((payer for payer in payers if not is_unnamed(payer)), None)
    if name is None:
        names = matching_datasets(entries, table)
    else:
        names = _datasets_of_name(entries, table, name)
    if table.model is not None:
        names = _charge_model(entries, table, table.model, names)
    balance = balance_of(entries, *(names or [_new_name(entries)]))
    return replace(balance, cohort=find_cohort(balance, table.cohort))


def find_dataset(entries: list[Entry], name: str) -> BudgetBalance:
    """The data set with that name in any spelling, or else a new one."""
    if not name_key(name):
        raise InputError(f"A data set's name needs a letter or a digit, unlike {name!r}.")
    same = (balance for balance in balances(entries) if name_key(balance.dataset) == name_key(name))
    return next(same, BudgetBalance(name, ()))


def matching_datasets(entries: list[Entry], table: TableFacts) -> list[str]:
    """The data sets that the table would be charged to if it had no name."""
    return _distinct(_by_columns(entries, table), _by_unit(entries, table, generic=True))


def merge(entries: list[Entry], old: str, new: str) -> None:
    """Move the history of `old` to `new`. The stricter of their caps holds."""
    sides = [balance_of(entries, name) for name in (old, new)]
    note = f"took over the history of {old}"
    # Nobody has given their word that a cohort of one shares no one with a cohort of the other.
    if old != new and all(any(entry.cohort for entry in side.history) for side in sides):
        note += ", whose runs now count in every cohort"
        for entry in sides[0].history:
            entries[entry.number - 1] = replace(entry, cohort=None)
    if not all(any(entry.is_spend for entry in side.history) for side in sides):
        # A name that has spent nothing stands for the other's people, so a default does not bind.
        sides = [side for side in sides if any(entry.kind == "cap" for entry in side.history)]
    for index, entry in enumerate(entries):
        names = dict.fromkeys(new if dataset == old else dataset for dataset in entry.datasets)
        entries[index] = replace(entry, datasets=tuple(names))
    append_entry(entries, "naming", (new,), note=note)
    if sides:
        _keep_stricter_cap(entries, new, sides)


def _datasets_of_name(entries: list[Entry], table: TableFacts, name: str) -> list[str]:
    """A name sets a table apart from other names, but not from runs that had none."""
    own = find_dataset(entries, name)
    alike, linked = _by_columns(entries, table), _by_unit(entries, table, generic=False)
    partners = {dataset for entry in own.history if entry.is_join for dataset in entry.datasets}
    related = [other for other in _distinct(alike, linked) if other != own.dataset]
    others = [each for each in related if is_unnamed(each) or (each in partners and each in alike)]
    closest = alike or linked
    if len(closest) == 1 and closest[0] in others and is_unnamed(closest[0]):
        merge(entries, closest[0], own.dataset)
        others.remove(closest[0])
    if not any(entry.is_spend for entry in own.history):
        for other in alike:
            if other != own.dataset and not is_unnamed(other):
                _share_anonymous_runs(entries, table, other, own.dataset)
    return [own.dataset, *others]


def _share_anonymous_runs(entries: list[Entry], table: TableFacts, holder: str, name: str) -> None:
    """Give `name` the table's own past, which `holder` took over along with another table's."""
    balance, columns = balance_of(entries, holder), _name_keys(table.columns)
    if all(_is_mostly(known, columns) for known in _column_sets(balance)):
        return
    runs = [
        entry
        for entry in balance.history
        if entry.is_spend and entry.is_anonymous and name not in entry.datasets
        if _is_same_table(columns, [_name_keys(entry.columns)])
    ]
    if runs:
        own = balance_of(entries, name)
        for entry in runs:
            entries[entry.number - 1] = replace(entry, datasets=(*entry.datasets, name))
        append_entry(entries, "naming", (name,), note=f"shares its earlier runs with {holder}")
        _keep_stricter_cap(entries, name, [balance, own] if own.history else [balance])


def _charge_model(
    entries: list[Entry], table: TableFacts, paid: Entry, names: list[str]
) -> list[str]:
    """Count the model's spend once against the table, and the table against whoever paid."""
    for entry in entries:
        if paid.note and entry.note == paid.note:
            names = _distinct(names, entry.datasets)
            entries[entry.number - 1] = replace(
                entry,
                datasets=tuple(_distinct(entry.datasets, names[:1])),
                unit=entry.unit or paid.unit,
                max_rows=entry.max_rows or paid.max_rows,
            )
            return names
    if table.name is None:
        for elsewhere in (find_dataset(entries, name) for name in paid.datasets):
            if elsewhere.history or not names:
                names = _distinct(names, [elsewhere.dataset])
    names = names or [_new_name(entries)]
    cost = {field: getattr(paid, field) for field in ("epsilon", "delta", "unit", "max_rows")}
    append_entry(entries, "external", tuple(names), note=paid.note, is_join=len(names) > 1, **cost)
    return names


def _new_name(entries: list[Entry]) -> str:
    return f"{UNNAMED}{len(entries) + 1}"


def _keep_stricter_cap(entries: list[Entry], name: str, sides: list[BudgetBalance]) -> None:
    balance = balance_of(entries, name)
    epsilon, delta = min(side.eps_cap for side in sides), min(side.delta_cap for side in sides)
    if (epsilon, delta) != (balance.eps_cap, balance.delta_cap):
        append_entry(
            entries, "cap", (name,), epsilon=epsilon, delta=delta, note="the stricter cap holds"
        )


def _by_columns(entries: list[Entry], table: TableFacts) -> list[str]:
    """A join's columns speak for its data sets only where their own columns do not."""
    columns = unexplained = _name_keys(table.columns)
    names = []
    for balance in balances(entries):
        if _is_same_table(columns, column_sets := _column_sets(balance)):
            names.append(balance.dataset)
            unexplained = unexplained.difference(*column_sets)
    for entry in entries:
        known = _name_keys(entry.columns) if entry.is_join else set()
        if known & unexplained and _is_same_table(columns, [known]):
            names += entry.datasets
    return _distinct(names)


def _by_unit(entries: list[Entry], table: TableFacts, *, generic: bool) -> list[str]:
    """Where either table has the column that the other takes as its unit."""
    unit = _unit_column(table.unit)
    columns = _name_keys(table.columns) | unit
    names: list[str] = []
    for entry in entries:
        theirs = _unit_column(entry.unit)
        shared = (unit & _name_keys(entry.columns)) | (theirs & columns)
        if not entry.is_join and (shared - _GENERIC or (generic and unit & theirs)):
            names += entry.datasets
    return _distinct(names)


def _is_same_table(columns: set[str], column_sets: list[set[str]]) -> bool:
    """Whether over half of the columns are recorded, or a recorded table only gained columns."""
    is_wider = any(known and known <= columns for known in column_sets)
    return is_wider or _is_mostly(columns, set().union(*column_sets))


def _is_mostly(columns: set[str], known: set[str]) -> bool:
    return 2 * len(columns & known) > len(columns)


def _column_sets(balance: BudgetBalance) -> list[set[str]]:
    own = {entry.columns for entry in balance.history if entry.columns and not entry.is_join}
    return [_name_keys(columns) for columns in own]


def _unit_column(unit: str | None) -> set[str]:
    return set() if unit is None or unit == ROW else {name_key(unit)}


def _name_keys(columns: Iterable[str]) -> set[str]:
    return {name_key(column) for column in columns}


def _distinct(*groups: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))
