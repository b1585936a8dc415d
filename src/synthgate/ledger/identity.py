"""Which data sets a table is, and what becomes of their histories when one takes a name."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from synthgate.errors import InputError
from synthgate.ledger.balance import (
    ROW,
    UNNAMED,
    BudgetBalance,
    Entry,
    append,
    folded,
    is_unnamed,
    standing_of,
    standings,
)

# Unrelated tables share these names, so they link two runs only if both give them as the unit.
_GENERIC = {"id", "uid", "uuid", "guid", "key", "code", "name", "number", "no", "ref", "index"}


@dataclass(frozen=True)
class Subject:
    """What the ledger is told of a table. All of it is public."""

    name: str | None
    columns: tuple[str, ...] = ()
    unit: str | None = None
    model: Entry | None = None
    """The spend that paid for a saved model, under the data set's name then, if any."""


def identify(entries: list[Entry], subject: Subject) -> BudgetBalance:
    """The table's standing, with `entries` changed as its name and its model call for."""
    run = subject.model.note if subject.model else None
    payers = [name for entry in entries if run and entry.note == run for name in entry.datasets]
    name = subject.name
    if name is None:
        name = next((payer for payer in payers if not is_unnamed(payer)), None)
    names = lookalikes(entries, subject) if name is None else _with_name(entries, subject, name)
    if subject.model is not None:
        names = _with_model(entries, subject, subject.model, names)
    return standing_of(entries, *(names or [f"{UNNAMED}{len(entries) + 1}"]))


def named(entries: list[Entry], name: str) -> BudgetBalance:
    if not folded(name):
        raise InputError(f"A data set's name needs a letter or a digit, unlike {name!r}.")
    same = (standing for standing in standings(entries) if folded(standing.dataset) == folded(name))
    return next(same, BudgetBalance(name, ()))


def lookalikes(entries: list[Entry], subject: Subject) -> list[str]:
    """The data sets that the table would be charged to if it had no name."""
    return _distinct(_by_columns(entries, subject), _by_unit(entries, subject, generic=True))


def merge(entries: list[Entry], old: str, new: str) -> None:
    """Move the history of `old` to `new`. The stricter of their caps holds."""
    sides = [standing_of(entries, name) for name in (old, new)]
    if not all(any(entry.is_spend for entry in side.history) for side in sides):
        # A name that has spent nothing stands for the other's people, so a default does not bind.
        sides = [side for side in sides if any(entry.kind == "cap" for entry in side.history)]
    for index, entry in enumerate(entries):
        names = dict.fromkeys(new if dataset == old else dataset for dataset in entry.datasets)
        entries[index] = replace(entry, datasets=tuple(names))
    append(entries, "naming", (new,), note=f"took over the history of {old}")
    _keep_stricter_cap(entries, new, sides)


def _with_name(entries: list[Entry], subject: Subject, name: str) -> list[str]:
    """A name sets a table apart from other names, but not from runs that had none."""
    own = named(entries, name)
    alike, linked = _by_columns(entries, subject), _by_unit(entries, subject, generic=False)
    partners = {dataset for entry in own.history if entry.is_join for dataset in entry.datasets}
    others = [
        other
        for other in _distinct(alike, linked)
        if other != own.dataset and (is_unnamed(other) or (other in partners and other in alike))
    ]
    closest = alike or linked
    if len(closest) == 1 and closest[0] in others and is_unnamed(closest[0]):
        merge(entries, closest[0], own.dataset)
        others.remove(closest[0])
    if not any(entry.is_spend for entry in own.history):
        for other in alike:
            if other != own.dataset and not is_unnamed(other):
                _share_anonymous_runs(entries, subject, other, own.dataset)
    return [own.dataset, *others]


def _share_anonymous_runs(entries: list[Entry], subject: Subject, holder: str, name: str) -> None:
    """Give `name` the table's own past, which `holder` took over along with another table's."""
    standing, columns = standing_of(entries, holder), _folded(subject.columns)
    if all(_is_mostly(layout, columns) for layout in _layouts(standing)):
        return
    runs = [
        entry
        for entry in standing.history
        if entry.is_spend and entry.is_anonymous and name not in entry.datasets
        if _is_same_table(columns, [_folded(entry.columns)])
    ]
    if runs:
        own = standing_of(entries, name)
        for entry in runs:
            entries[entry.number - 1] = replace(entry, datasets=(*entry.datasets, name))
        append(entries, "naming", (name,), note=f"shares its earlier runs with {holder}")
        _keep_stricter_cap(entries, name, [standing, own] if own.history else [standing])


def _with_model(entries: list[Entry], subject: Subject, paid: Entry, names: list[str]) -> list[str]:
    """Count the model's spend once against the table, and the table against whoever paid for it."""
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
    if subject.name is None:
        for elsewhere in (named(entries, name) for name in paid.datasets):
            if elsewhere.history or not names:
                names = _distinct(names, [elsewhere.dataset])
    names = names or [f"{UNNAMED}{len(entries) + 1}"]
    cost = {field: getattr(paid, field) for field in ("epsilon", "delta", "unit", "max_rows")}
    append(entries, "external", tuple(names), note=paid.note, is_join=len(names) > 1, **cost)
    return names


def _keep_stricter_cap(entries: list[Entry], name: str, sides: list[BudgetBalance]) -> None:
    if not sides:
        return
    standing = standing_of(entries, name)
    epsilon, delta = min(side.eps_cap for side in sides), min(side.delta_cap for side in sides)
    if (epsilon, delta) != (standing.eps_cap, standing.delta_cap):
        append(entries, "cap", (name,), epsilon=epsilon, delta=delta, note="the stricter cap holds")


def _by_columns(entries: list[Entry], subject: Subject) -> list[str]:
    """A join's columns speak for its data sets only where their own columns do not."""
    columns = unexplained = _folded(subject.columns)
    names = []
    for standing in standings(entries):
        if _is_same_table(columns, layouts := _layouts(standing)):
            names.append(standing.dataset)
            unexplained = unexplained.difference(*layouts)
    for entry in entries:
        layout = _folded(entry.columns) if entry.is_join else set()
        if layout & unexplained and _is_same_table(columns, [layout]):
            names += entry.datasets
    return _distinct(names)


def _by_unit(entries: list[Entry], subject: Subject, *, generic: bool) -> list[str]:
    """Where either table has the column that the other takes as its unit."""
    unit = _unit_column(subject.unit)
    columns = _folded(subject.columns) | unit
    names: list[str] = []
    for entry in entries:
        theirs = _unit_column(entry.unit)
        shared = (unit & _folded(entry.columns)) | (theirs & columns)
        if not entry.is_join and (shared - _GENERIC or (generic and unit & theirs)):
            names += entry.datasets
    return _distinct(names)


def _is_same_table(columns: set[str], layouts: list[set[str]]) -> bool:
    """Whether over half of the columns are recorded, or a recorded table only gained columns."""
    is_wider = any(layout and layout <= columns for layout in layouts)
    return is_wider or _is_mostly(columns, set().union(*layouts))


def _is_mostly(columns: set[str], known: set[str]) -> bool:
    return 2 * len(columns & known) > len(columns)


def _layouts(standing: BudgetBalance) -> list[set[str]]:
    own = {entry.columns for entry in standing.history if entry.columns and not entry.is_join}
    return [_folded(columns) for columns in own]


def _unit_column(unit: str | None) -> set[str]:
    return set() if unit is None or unit == ROW else {folded(unit)}


def _folded(columns: Iterable[str]) -> set[str]:
    return {folded(column) for column in columns}


def _distinct(*groups: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))
