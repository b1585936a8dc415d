"""The privacy spent on each data set across runs, and the cap that it may not pass (C40-205)."""

import logging
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from synthgate.errors import BudgetExceededError, InputError, suggestion
from synthgate.ledger.balance import (
    NO_LIMITS,
    ROW,
    STOPPED_EARLY,
    UNKNOWN,
    BudgetBalance,
    Entry,
    Limits,
    append_entry,
    balance_of,
    balances,
    name_key,
    unit_key,
)
from synthgate.ledger.cohorts import file_stamps, find_cohort, require_own_people
from synthgate.ledger.file import editing_entries, read_entries
from synthgate.ledger.identity import TableFacts, find_dataset, identify, merge
from synthgate.ledger.messages import cap_refusal, unit_refusal, with_notes
from synthgate.privacy.cost import Cost
from synthgate.storage import PathLike, data_path
from synthgate.storage.home import LEDGER_FILE, MODELS_FOLDER

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Receipt(BudgetBalance):
    """A committed spend, with the data set's balance just after it."""

    entry: int
    epsilon: float
    delta: float

    @property
    def cost(self) -> Cost:
        return next(entry.cost for entry in self.history if entry.number == self.entry)


class Ledger:
    """A table is identified by its declared `name`, or failing that by its `columns` and `unit`.

    A table that is more than one data set, such as a join, is charged to all of them. Its balance
    has all their runs, and the strictest of their caps. `model` is the spend behind a saved model
    that the run uses, which counts whichever ledger it was made on. `is_zcdp` says that the run
    keeps to `Cost.of_run`, as ours do, so that its ρ is added rather than its ε. `tables` are
    what a run on a `cohort` reads; of those that are files, the path and the time are recorded.
    """

    def __init__(self, home: PathLike | None = None) -> None:
        self.path = data_path(home) / LEDGER_FILE
        self.models = self.path.with_name(MODELS_FOLDER)

    def standings(self) -> list[BudgetBalance]:
        return balances(read_entries(self.path))

    def standing(
        self,
        name: str | None,
        columns: Iterable[str] = (),
        *,
        unit: str | None = None,
        model: Entry | None = None,
        cohort: str | None = None,
    ) -> BudgetBalance:
        table = TableFacts(name, tuple(columns), unit, model, cohort)
        return _checked_balance(read_entries(self.path), table, None)

    def recorded(self, name: str) -> BudgetBalance:
        """The balance of a data set that must already have a history."""
        return _existing_balance(read_entries(self.path), name)

    def require_room(
        self,
        name: str | None,
        columns: Iterable[str],
        epsilon: float,
        delta: float,
        *,
        unit: str | None = None,
        model: Entry | None = None,
        cohort: str | None = None,
        tables: Iterable[object] = (),
        is_zcdp: bool = False,
        limits: Limits = NO_LIMITS,
    ) -> BudgetBalance:
        """Raise what `spend` would raise, but write nothing. Its advice keeps within `limits`."""
        table = TableFacts(name, tuple(columns), unit, model, cohort, file_stamps(tables))
        return _checked_balance(
            read_entries(self.path), table, _cost(epsilon, delta, is_zcdp), limits
        )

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
        cohort: str | None = None,
        tables: Iterable[object] = (),
        is_zcdp: bool = False,
    ) -> Receipt:
        """Check the cap and commit, in one step. An infinite ε is listed, but not counted.

        An `external` spend has already happened, so it is recorded even past the cap.
        """
        table = TableFacts(name, tuple(columns), unit, model, cohort, file_stamps(tables))
        cost = _cost(epsilon, delta, is_zcdp)
        with editing_entries(self.path) as entries:
            before = _checked_balance(entries, table, None if kind == "external" else cost)
            fields = asdict(cost) | _matching_fields(table, before)
            if before.cohort:
                fields |= {"cohort": before.cohort, "files": table.files}
            append_entry(entries, kind, before.datasets, max_rows=max_rows, note=note, **fields)
            receipt = _receipt(entries, entries[-1])
        for message in before.notes:
            log.warning("%s", message)
        if not before.history and not table.columns:
            log.warning(
                "%r is new to the ledger. Only a spec with that name will be counted with it, "
                "unless its columns are recorded with --table.",
                before.dataset,
            )
        return replace(receipt, opens_beside=before.opens_beside, notes=before.notes)

    def updated(self, receipt: Receipt) -> BudgetBalance:
        """The balance of a spend's data sets now, whatever they have been renamed to."""
        entries = read_entries(self.path)
        return _balance_for(entries, _entry_of(entries, receipt))

    def standing_of_run(self, run: str) -> BudgetBalance:
        entries = read_entries(self.path)
        return _balance_for(entries, _release_of(entries, run))

    def record_rejudging(self, run: str, trace: str) -> tuple[Receipt, int]:
        """Note, at no cost, that a release is judged again. Also gives how often it has been."""
        with editing_entries(self.path) as entries:
            datasets, again = _release_of(entries, run).datasets, f" judges {run} again"
            append_entry(entries, "rejudge", datasets, note=trace + again)
            count = sum(each.kind == "rejudge" and again in each.note for each in entries)
            return _receipt(entries, entries[-1]), count

    def conclude(
        self,
        receipt: Receipt,
        outcome: str,
        folder: PathLike | None = None,
        model_path: PathLike | None = None,
    ) -> None:
        """Record how a run ended and where its results are: the points to roll back to."""
        with editing_entries(self.path) as entries:
            place, model = (path and str(Path(path).absolute()) for path in (folder, model_path))
            _finish_entry(entries, receipt, outcome=outcome, folder=place, model=model)

    def stop_early(self, receipt: Receipt, epsilon_used: float) -> Receipt:
        """Settle a run that ended after nothing but pure ε-DP steps, costing `epsilon_used`.

        Such a run is two adaptive spends, of which the second was never made.
        """
        if not 0 <= epsilon_used <= receipt.epsilon:
            raise AssertionError(f"a run of ε = {receipt.epsilon} cannot have used {epsilon_used}")
        with editing_entries(self.path) as entries:
            reserved = f"had reserved ε = {receipt.epsilon:g}, δ = {receipt.delta:g}"
            note = f"{_entry_of(entries, receipt).note} {reserved}".strip()
            # ε-DP gives ε²/2-zCDP (Bun and Steinke 2016).
            rho = epsilon_used**2 / 2 if receipt.cost.rho else 0.0
            cost = asdict(Cost(float(epsilon_used), 0.0, rho))
            entry = _finish_entry(entries, receipt, outcome=STOPPED_EARLY, note=note, **cost)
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
        table = TableFacts(name, tuple(columns), unit)
        if epsilon == math.inf:
            raise InputError("A cap on ε must be finite.")
        _require_valid(epsilon or 0.0, delta or 0.0)
        with editing_entries(self.path) as entries:
            whole = identify(entries, table)
            fields = _matching_fields(table, whole)
            for part in (balance_of(entries, dataset) for dataset in whole.datasets):
                fields["epsilon"] = part.eps_cap if epsilon is None else float(epsilon)
                fields["delta"] = part.delta_cap if delta is None else float(delta)
                append_entry(entries, "cap", part.datasets, note=note, **fields)
            return balance_of(entries, *whole.datasets)

    def rename(self, old: str, new: str) -> BudgetBalance:
        """Move a data set's history to another name, joining any that the name already has."""
        with editing_entries(self.path) as entries:
            source = _existing_balance(entries, old).dataset
            merge(entries, source, find_dataset(entries, new).dataset)
            return find_dataset(entries, new)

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
        if not name_key(new) or new == UNKNOWN:
            raise InputError(f"The new unit must be a column's name or `row`, not {new!r}.")
        with editing_entries(self.path) as entries:
            balance = identify(entries, TableFacts(name, tuple(columns), unit))
            spends = [entry for entry in balance.history if entry.is_spend]
            runs = [entry for entry in spends if unit_key(entry.unit or UNKNOWN) == unit_key(old)]
            if not runs:
                known = ", ".join(each or UNKNOWN for each in balance.units) or "none"
                raise InputError(
                    f"No run on {balance.dataset!r} has the unit {old!r}; its units are: {known}."
                )
            for entry in runs:
                entries[entry.number - 1] = replace(entry, unit=new)
            numbers = ", ".join(str(entry.number) for entry in runs)
            record = f"the unit of {numbers} was {old}, restated as {new}; {note}".rstrip("; ")
            append_entry(entries, "naming", balance.datasets, note=record)
            return balance_of(entries, *balance.datasets)


def _cost(epsilon: float, delta: float, is_zcdp: bool) -> Cost:
    epsilon, delta = float(epsilon), 0.0 if epsilon == math.inf else float(delta)
    _require_valid(epsilon, delta)
    return Cost.of_run(epsilon, delta) if is_zcdp else Cost(epsilon, delta)


def _checked_balance(
    entries: list[Entry], table: TableFacts, cost: Cost | None, limits: Limits = NO_LIMITS
) -> BudgetBalance:
    """The table's balance, with its notes. Refuses a `cost` for which there is no room."""
    recorded = list(entries)
    balance = identify(entries, table)
    if cost is not None and math.isfinite(cost.epsilon):
        for other in balance.other_units(table.unit) if table.unit else ():
            if other is not None and other != ROW:
                raise BudgetExceededError(unit_refusal(recorded, table, balance, other))
        require_own_people(balance, table.files, table.model)
        if not balance.allows(cost):
            raise BudgetExceededError(cap_refusal(recorded, table, balance, cost, limits))
    return with_notes(recorded, table, balance)


def _matching_fields(table: TableFacts, balance: BudgetBalance) -> dict[str, Any]:
    """The fields by which later tables are matched with an entry."""
    return {
        "columns": table.columns,
        "unit": table.unit,
        "is_join": bool(balance.joined),
        "is_anonymous": table.name is None,
    }


def _existing_balance(entries: list[Entry], name: str) -> BudgetBalance:
    balance = find_dataset(entries, name)
    if not balance.history:
        known = (other.dataset for other in balances(entries))
        raise InputError(f"The ledger has no data set {name!r}.{suggestion(name, known)}")
    return balance


def _release_of(entries: list[Entry], run: str) -> Entry:
    for entry in entries:
        if entry.kind == "release" and entry.note.startswith(run):
            return entry
    raise InputError(f"The privacy ledger lacks the run {run}: restore the ledger that has it.")


def _entry_of(entries: list[Entry], receipt: Receipt) -> Entry:
    granted = next(entry for entry in receipt.history if entry.number == receipt.entry)
    for entry in entries[receipt.entry - 1 : receipt.entry]:
        if entry.at == granted.at and entry.note.startswith(granted.note):
            return entry
    raise InputError(
        f"The privacy ledger was replaced during the run, and lacks its ε = {receipt.epsilon:g}, "
        f"δ = {receipt.delta:g}: record them with `synthgate budget --spend-epsilon`."
    )


def _finish_entry(entries: list[Entry], receipt: Receipt, **fields: Any) -> Entry:
    entry = _entry_of(entries, receipt)
    if entry.outcome is not None:
        raise AssertionError(f"entry {receipt.entry} has already ended")
    entries[entry.number - 1] = replace(entry, **fields)
    return entries[entry.number - 1]


def _balance_for(entries: list[Entry], entry: Entry) -> BudgetBalance:
    balance = balance_of(entries, *entry.datasets)
    return replace(balance, cohort=find_cohort(balance, entry.cohort))


def _receipt(entries: list[Entry], entry: Entry) -> Receipt:
    after = _balance_for(entries, entry)
    return Receipt(**vars(after), entry=entry.number, epsilon=entry.epsilon, delta=entry.delta)


def _require_valid(epsilon: float, delta: float) -> None:
    if not epsilon >= 0:
        raise InputError(f"ε must be a number from 0 up, not {epsilon}.")
    if not 0 <= delta < 1:
        raise InputError(f"δ must be at least 0 and below 1, not {delta}.")
