"""The privacy spent on each data set across runs, and the cap that it may not pass (C40-205)."""

import logging
import math
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from synthgate.errors import BudgetExceededError, InputError, suggestion
from synthgate.privacy.ledger_file import edited_entries, read_entries
from synthgate.privacy.standing import (
    STOPPED_EARLY,
    UNNAMED,
    Entry,
    Kind,
    Standing,
    folded,
    is_same_table,
    is_unnamed,
    standings,
)
from synthgate.storage import PathLike, data_folder, data_path

log = logging.getLogger(__name__)

ACCOUNTANT = "simple composition (S402-7)"
FILE_NAME = "ledger.sqlite"


@dataclass(frozen=True)
class Receipt(Standing):
    """A committed spend, with the data set's standing just after it."""

    entry: int
    epsilon: float
    delta: float

    @property
    def attempt(self) -> int:
        return self.attempts


class Ledger:
    """A table is identified by its declared `name`, or failing that by its `columns`.

    A table that is more than one data set, such as a join, is charged to all of them, and its
    standing is that of the one with the least left.
    """

    def __init__(self, home: PathLike | None = None) -> None:
        self._home = home
        self.path = data_path(home) / FILE_NAME

    def standings(self) -> list[Standing]:
        return standings(read_entries(self.path))

    def standing(self, name: str | None, columns: Iterable[str] = ()) -> Standing:
        return _tightest(_identify(read_entries(self.path), name, tuple(columns)))

    def recorded(self, name: str) -> Standing:
        """The standing of a data set that must already have a history."""
        return _recorded(read_entries(self.path), name)

    def require_room(
        self, name: str | None, columns: Iterable[str], epsilon: float, delta: float
    ) -> Standing:
        """Raise what `spend` would raise, but write nothing."""
        datasets = _identify(read_entries(self.path), name, tuple(columns))
        _require_room(datasets, epsilon, delta)
        return _tightest(datasets)

    def spend(
        self,
        name: str | None,
        columns: Iterable[str],
        epsilon: float,
        delta: float,
        kind: Literal["release", "fit", "external"],
        note: str = "",
    ) -> Receipt:
        """Check the cap and commit, in one step. An infinite ε is listed, but not counted.

        An `external` spend has already happened, so it is recorded even past the cap.
        """
        columns, epsilon = tuple(columns), float(epsilon)
        delta = 0.0 if epsilon == math.inf else float(delta)
        _require_valid(epsilon, delta)
        with edited_entries(self._writable_path()) as entries:
            datasets = _identify(entries, name, columns)
            if kind != "external":
                _require_room(datasets, epsilon, delta)
            _explain_identity(entries, datasets, columns)
            names = tuple(standing.dataset for standing in datasets)
            _append(entries, kind, names, columns=columns, epsilon=epsilon, delta=delta, note=note)
            return _receipt(entries, entries[-1])

    def conclude(
        self,
        receipt: Receipt,
        outcome: str,
        folder: PathLike | None = None,
        model_path: PathLike | None = None,
    ) -> None:
        """Record how a run ended and where its results are: the points to roll back to."""
        with edited_entries(self.path) as entries:
            place, model = (path and str(Path(path).absolute()) for path in (folder, model_path))
            _close(entries, receipt, outcome=outcome, folder=place, model=model)

    def stop_early(self, receipt: Receipt, epsilon_used: float) -> Receipt:
        """Settle a run that ended after nothing but pure ε-DP steps, costing `epsilon_used`.

        Such a run is two adaptive spends, of which the second was never made.
        """
        if not 0 <= epsilon_used <= receipt.epsilon:
            raise AssertionError(f"a run of ε = {receipt.epsilon} cannot have used {epsilon_used}")
        with edited_entries(self.path) as entries:
            reserved = f"had reserved ε = {receipt.epsilon:g}, δ = {receipt.delta:g}"
            entry = _close(
                entries,
                receipt,
                outcome=STOPPED_EARLY,
                epsilon=float(epsilon_used),
                delta=0.0,
                note=f"{entries[receipt.entry - 1].note} {reserved}".strip(),
            )
            return _receipt(entries, entry)

    def set_cap(
        self,
        name: str | None,
        columns: Iterable[str] = (),
        epsilon: float | None = None,
        delta: float | None = None,
        note: str = "",
    ) -> Standing:
        """Change either cap or both. The change stays in the history."""
        columns = tuple(columns)
        if epsilon == math.inf:
            raise InputError("A cap on ε must be finite.")
        _require_valid(epsilon or 0.0, delta or 0.0)
        with edited_entries(self._writable_path()) as entries:
            for standing in _identify(entries, name, columns):
                _append(
                    entries,
                    "cap",
                    (standing.dataset,),
                    columns=columns,
                    epsilon=standing.eps_cap if epsilon is None else float(epsilon),
                    delta=standing.delta_cap if delta is None else float(delta),
                    note=note,
                )
            return _tightest(_identify(entries, name, columns))

    def rename(self, old: str, new: str) -> Standing:
        """Move a data set's history to another name, joining any that the name already has."""
        with edited_entries(self._writable_path()) as entries:
            _move(entries, _recorded(entries, old).dataset, _named(entries, new).dataset)
            return _named(entries, new)

    def _writable_path(self) -> Path:
        return data_folder(self._home) / FILE_NAME


def _identify(entries: list[Entry], name: str | None, columns: tuple[str, ...]) -> list[Standing]:
    """The data sets that a table is. In `entries`, a name takes over its unnamed past."""
    matches = [standing for standing in standings(entries) if is_same_table(columns, standing)]
    if name is None:
        return matches or [Standing(f"{UNNAMED}{len(entries) + 1}", ())]
    dataset = _named(entries, name).dataset
    for match in matches:
        if is_unnamed(match.dataset) and match.dataset != dataset:
            _move(entries, match.dataset, dataset)
    return [_named(entries, name)]


def _named(entries: list[Entry], name: str) -> Standing:
    if not folded(name):
        raise InputError(f"A data set's name needs a letter or a digit, unlike {name!r}.")
    same = (standing for standing in standings(entries) if folded(standing.dataset) == folded(name))
    return next(same, Standing(name, ()))


def _recorded(entries: list[Entry], name: str) -> Standing:
    standing = _named(entries, name)
    if not standing.history:
        known = (other.dataset for other in standings(entries))
        raise InputError(f"The ledger has no data set {name!r}.{suggestion(name, known)}")
    return standing


def _move(entries: list[Entry], old: str, new: str) -> None:
    for index, entry in enumerate(entries):
        names = dict.fromkeys(new if dataset == old else dataset for dataset in entry.datasets)
        entries[index] = replace(entry, datasets=tuple(names))
    _append(entries, "naming", (new,), note=f"took over the history of {old}")


def _append(entries: list[Entry], kind: Kind, datasets: tuple[str, ...], **fields: Any) -> None:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    entries.append(Entry(len(entries) + 1, now, kind, datasets, **fields))


def _close(entries: list[Entry], receipt: Receipt, **fields: Any) -> Entry:
    index = receipt.entry - 1
    if entries[index].outcome is not None:
        raise AssertionError(f"entry {receipt.entry} has already ended")
    entries[index] = replace(entries[index], **fields)
    return entries[index]


def _receipt(entries: list[Entry], entry: Entry) -> Receipt:
    after = _tightest([_named(entries, dataset) for dataset in entry.datasets])
    return Receipt(after.dataset, after.history, entry.number, entry.epsilon, entry.delta)


def _tightest(datasets: list[Standing]) -> Standing:
    return min(datasets, key=lambda standing: (standing.eps_left, standing.delta_left))


def _require_valid(epsilon: float, delta: float) -> None:
    if not epsilon >= 0:
        raise InputError(f"ε must be a number from 0 up, not {epsilon}.")
    if not 0 <= delta < 1:
        raise InputError(f"δ must be at least 0 and below 1, not {delta}.")


def _require_room(datasets: list[Standing], epsilon: float, delta: float) -> None:
    for standing in datasets:
        if not standing.has_room(epsilon, delta):
            raise BudgetExceededError(_refusal(standing, epsilon, delta))


def _refusal(standing: Standing, epsilon: float, delta: float) -> str:
    is_new = is_unnamed(standing.dataset) and not standing.history
    subject = "--table FILE" if is_new else shlex.quote(standing.dataset)
    smaller, larger = [], []
    if epsilon > standing.eps_left:
        smaller.append(f"--epsilon {standing.eps_left:.15g}")
        larger.append(f"--cap-epsilon {standing.eps_total + epsilon:.15g}")
    if delta > standing.delta_left:
        smaller.append(f"--delta {standing.delta_left:.15g}")
        larger.append(f"--cap-delta {standing.delta_total + delta:.15g}")
    model = shlex.quote(standing.last_model or "MODEL")
    choices = [
        f"sample a saved model again, which is free (synthgate sample {model} -o FILE --rows N)",
        f"raise the cap on the record (synthgate budget {subject} {' '.join(larger)})",
    ]
    if standing.eps_left and standing.delta_left:
        choices.insert(0, f"ask for a smaller budget (at most {' '.join(smaller)})")
    return (
        f"Spending ε = {epsilon:g}, δ = {delta:g} would pass the cap of data set "
        f"{standing.dataset!r} (ε = {standing.eps_cap:g}, δ = {standing.delta_cap:g}), which has "
        f"ε = {standing.eps_left:g}, δ = {standing.delta_left:g} left. Nothing was spent. "
        f"You can {', or '.join(choices)}."
    )


def _explain_identity(
    entries: list[Entry], charged: list[Standing], columns: tuple[str, ...]
) -> None:
    """Say so when a spend lands somewhere that the user may not expect."""
    if len(charged) > 1:
        log.warning(
            "This table has the columns of %s, so each is charged. To charge one, give its name "
            "in the spec.",
            " and ".join(repr(standing.dataset) for standing in charged),
        )
    elif not charged[0].history and not columns:
        log.warning(
            "%r is new to the ledger. Only a spec with that name will be counted with it, unless "
            "its columns are recorded with --table.",
            charged[0].dataset,
        )
    elif not charged[0].history:
        for other in standings(entries):
            if is_same_table(columns, other):
                log.warning(
                    "%r starts a new budget, though it has the columns of %r. If they hold the "
                    "same people, join them with `synthgate budget --rename`.",
                    charged[0].dataset,
                    other.dataset,
                )
                return
