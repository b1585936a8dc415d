"""The privacy spent on each data set across runs, and the cap that it may not pass (C40-205)."""

import logging
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from synthgate.errors import BudgetExceededError, InputError, suggestion
from synthgate.ledger.balance import (
    ROW,
    STOPPED_EARLY,
    UNKNOWN,
    BudgetBalance,
    Entry,
    append,
    folded,
    standing_of,
    standings,
    unit_key,
)
from synthgate.ledger.file import edited_entries, is_there, read_entries
from synthgate.ledger.identity import Subject, identify, merge, named
from synthgate.ledger.messages import cap_refusal, explained, unit_refusal
from synthgate.storage import PathLike, data_folder, data_path
from synthgate.storage.names import LEDGER_FILE, MODELS_FOLDER

log = logging.getLogger(__name__)

ACCOUNTANT = "simple composition (S402-7)"
MODEL_EXTENSION = ".synthgate"


@dataclass(frozen=True, kw_only=True)
class Receipt(BudgetBalance):
    """A committed spend, with the data set's standing just after it."""

    entry: int
    epsilon: float
    delta: float

    @property
    def attempt(self) -> int:
        return self.attempts


class Ledger:
    """A table is identified by its declared `name`, or failing that by its `columns` and `unit`.

    A table that is more than one data set, such as a join, is charged to all of them. Its standing
    has all their runs, and the strictest of their caps. `model` is the spend behind a saved model
    that the run uses, which counts whichever ledger it was made on.
    """

    def __init__(self, home: PathLike | None = None) -> None:
        self._home = home
        self.path = data_path(home) / LEDGER_FILE
        self.models = self.path.with_name(MODELS_FOLDER)

    def standings(self) -> list[BudgetBalance]:
        return standings(self._read())

    def standing(
        self,
        name: str | None,
        columns: Iterable[str] = (),
        *,
        unit: str | None = None,
        model: Entry | None = None,
    ) -> BudgetBalance:
        return _admitted(self._read(), Subject(name, tuple(columns), unit, model), None)

    def recorded(self, name: str) -> BudgetBalance:
        """The standing of a data set that must already have a history."""
        return _recorded(self._read(), name)

    def require_room(
        self,
        name: str | None,
        columns: Iterable[str],
        epsilon: float,
        delta: float,
        *,
        unit: str | None = None,
        model: Entry | None = None,
    ) -> BudgetBalance:
        """Raise what `spend` would raise, but write nothing."""
        subject = Subject(name, tuple(columns), unit, model)
        return _admitted(self._read(), subject, (epsilon, delta))

    def spend(
        self,
        name: str | None,
        columns: Iterable[str],
        epsilon: float,
        delta: float,
        kind: Literal["release", "fit", "external"],
        note: str = "",
        *,
        unit: str | None = None,
        max_rows: int | None = None,
        model: Entry | None = None,
    ) -> Receipt:
        """Check the cap and commit, in one step. An infinite ε is listed, but not counted.

        An `external` spend has already happened, so it is recorded even past the cap.
        """
        subject, epsilon = Subject(name, tuple(columns), unit, model), float(epsilon)
        delta = 0.0 if epsilon == math.inf else float(delta)
        _require_valid(epsilon, delta)
        with self._edited() as entries:
            before = _admitted(entries, subject, None if kind == "external" else (epsilon, delta))
            cost = {"epsilon": epsilon, "delta": delta, "max_rows": max_rows, "note": note}
            append(entries, kind, before.datasets, **cost, **_table_of(subject, before))
            receipt = _receipt(entries, entries[-1])
        for message in before.notes:
            log.warning("%s", message)
        if not before.history and not subject.columns:
            log.warning(
                "%r is new to the ledger. Only a spec with that name will be counted with it, "
                "unless its columns are recorded with --table.",
                before.dataset,
            )
        return replace(receipt, opens_beside=before.opens_beside, notes=before.notes)

    def updated(self, receipt: Receipt) -> BudgetBalance:
        """The standing of a spend's data sets now, whatever they have been renamed to."""
        entries = self._read()
        return standing_of(entries, *_entry_of(entries, receipt).datasets)

    def conclude(
        self,
        receipt: Receipt,
        outcome: str,
        folder: PathLike | None = None,
        model_path: PathLike | None = None,
    ) -> None:
        """Record how a run ended and where its results are: the points to roll back to."""
        with self._edited() as entries:
            place, model = (path and str(Path(path).absolute()) for path in (folder, model_path))
            _close(entries, receipt, outcome=outcome, folder=place, model=model)

    def stop_early(self, receipt: Receipt, epsilon_used: float) -> Receipt:
        """Settle a run that ended after nothing but pure ε-DP steps, costing `epsilon_used`.

        Such a run is two adaptive spends, of which the second was never made.
        """
        if not 0 <= epsilon_used <= receipt.epsilon:
            raise AssertionError(f"a run of ε = {receipt.epsilon} cannot have used {epsilon_used}")
        with self._edited() as entries:
            reserved = f"had reserved ε = {receipt.epsilon:g}, δ = {receipt.delta:g}"
            entry = _close(
                entries,
                receipt,
                outcome=STOPPED_EARLY,
                epsilon=float(epsilon_used),
                delta=0.0,
                note=f"{_entry_of(entries, receipt).note} {reserved}".strip(),
            )
            return _receipt(entries, entry)

    def set_cap(
        self,
        name: str | None,
        columns: Iterable[str] = (),
        epsilon: float | None = None,
        delta: float | None = None,
        note: str = "",
        *,
        unit: str | None = None,
    ) -> BudgetBalance:
        """Change either cap or both. The change stays in the history."""
        subject = Subject(name, tuple(columns), unit)
        if epsilon == math.inf:
            raise InputError("A cap on ε must be finite.")
        _require_valid(epsilon or 0.0, delta or 0.0)
        with self._edited() as entries:
            whole = identify(entries, subject)
            for part in (standing_of(entries, dataset) for dataset in whole.datasets):
                append(
                    entries,
                    "cap",
                    part.datasets,
                    epsilon=part.eps_cap if epsilon is None else float(epsilon),
                    delta=part.delta_cap if delta is None else float(delta),
                    note=note,
                    **_table_of(subject, whole),
                )
            return standing_of(entries, *whole.datasets)

    def rename(self, old: str, new: str) -> BudgetBalance:
        """Move a data set's history to another name, joining any that the name already has."""
        with self._edited() as entries:
            merge(entries, _recorded(entries, old).dataset, named(entries, new).dataset)
            return named(entries, new)

    def restate_unit(
        self,
        name: str | None,
        columns: Iterable[str],
        old: str,
        new: str,
        note: str = "",
        *,
        unit: str | None = None,
    ) -> BudgetBalance:
        """Record that the runs so far by the unit `old`, or `unknown`, protect each `new`."""
        if not folded(new) or new == UNKNOWN:
            raise InputError(f"The new unit must be a column's name or `row`, not {new!r}.")
        with self._edited() as entries:
            standing = identify(entries, Subject(name, tuple(columns), unit))
            spends = [entry for entry in standing.history if entry.is_spend]
            runs = [entry for entry in spends if unit_key(entry.unit or UNKNOWN) == unit_key(old)]
            if not runs:
                known = ", ".join(each or UNKNOWN for each in standing.units) or "none"
                raise InputError(
                    f"No run on {standing.dataset!r} has the unit {old!r}; its units are: {known}."
                )
            for entry in runs:
                entries[entry.number - 1] = replace(entry, unit=new)
            numbers = ", ".join(str(entry.number) for entry in runs)
            record = f"the unit of {numbers} was {old}, restated as {new}; {note}".rstrip("; ")
            append(entries, "naming", standing.datasets, note=record)
            return standing_of(entries, *standing.datasets)

    def _read(self) -> list[Entry]:
        return read_entries(self.path) if self._exists() else []

    @contextmanager
    def _edited(self) -> Iterator[list[Entry]]:
        if not self._exists():
            data_folder(self._home)
        with edited_entries(self.path) as entries:
            yield entries

    def _exists(self) -> bool:
        """False only if the data folder can be read, and shows no sign of a ledger that is lost."""
        if is_there(self.path):
            return True
        signs = [str(journal) for journal in self.path.parent.glob(f"{LEDGER_FILE}-*")]
        if self.models.is_dir():
            is_readable = os.access(self.models, os.R_OK)
            if not is_readable or any(self.models.glob(f"*{MODEL_EXTENSION}")):
                signs.insert(0, str(self.models))
        # Another process may have made the ledger, and then these, since the first look.
        if signs and not is_there(self.path):
            raise InputError(
                f"The privacy ledger {self.path} is missing, though {signs[0]} shows that the "
                "folder has been used. Restore the ledger from a backup. To start a new one, move "
                f"{' and '.join(signs)} elsewhere, then record what was spent with `synthgate "
                "budget --table FILE --unit UNIT --spend-epsilon E --spend-delta D`."
            )
        return bool(signs)


def _admitted(
    entries: list[Entry], subject: Subject, cost: tuple[float, float] | None
) -> BudgetBalance:
    """The table's standing, with its notes. Refuses the ε and δ of `cost` if there is no room."""
    recorded = list(entries)
    standing = identify(entries, subject)
    if cost is not None and math.isfinite(cost[0]):
        for other in standing.other_units(subject.unit) if subject.unit else ():
            if other is not None and other != ROW:
                raise BudgetExceededError(unit_refusal(recorded, subject, standing, other))
        if not standing.has_room(*cost):
            raise BudgetExceededError(cap_refusal(recorded, subject, standing, *cost))
    return explained(recorded, subject, standing)


def _table_of(subject: Subject, standing: BudgetBalance) -> dict[str, Any]:
    """The fields by which later tables are matched with an entry."""
    return {
        "columns": subject.columns,
        "unit": subject.unit,
        "is_join": bool(standing.joined),
        "is_anonymous": subject.name is None,
    }


def _recorded(entries: list[Entry], name: str) -> BudgetBalance:
    standing = named(entries, name)
    if not standing.history:
        known = (other.dataset for other in standings(entries))
        raise InputError(f"The ledger has no data set {name!r}.{suggestion(name, known)}")
    return standing


def _entry_of(entries: list[Entry], receipt: Receipt) -> Entry:
    granted = next(entry for entry in receipt.history if entry.number == receipt.entry)
    for entry in entries[receipt.entry - 1 : receipt.entry]:
        if entry.at == granted.at and entry.note.startswith(granted.note):
            return entry
    raise InputError(
        f"The privacy ledger was replaced during the run, and lacks its ε = {receipt.epsilon:g}, "
        f"δ = {receipt.delta:g}: record them with `synthgate budget --spend-epsilon`."
    )


def _close(entries: list[Entry], receipt: Receipt, **fields: Any) -> Entry:
    entry = _entry_of(entries, receipt)
    if entry.outcome is not None:
        raise AssertionError(f"entry {receipt.entry} has already ended")
    entries[entry.number - 1] = replace(entry, **fields)
    return entries[entry.number - 1]


def _receipt(entries: list[Entry], entry: Entry) -> Receipt:
    after = standing_of(entries, *entry.datasets)
    return Receipt(**vars(after), entry=entry.number, epsilon=entry.epsilon, delta=entry.delta)


def _require_valid(epsilon: float, delta: float) -> None:
    if not epsilon >= 0:
        raise InputError(f"ε must be a number from 0 up, not {epsilon}.")
    if not 0 <= delta < 1:
        raise InputError(f"δ must be at least 0 and below 1, not {delta}.")
