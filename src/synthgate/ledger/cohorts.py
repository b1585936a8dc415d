"""Which cohort a run is charged to, and the signs that its people are another cohort's."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from synthgate.errors import BudgetExceededError, InputError
from synthgate.ledger.balance import BudgetBalance, Entry, name_key


def find_cohort(balance: BudgetBalance, name: str | None) -> str | None:
    """The cohort with that name in any spelling, or else a new one. A join has none."""
    if name is not None and not name_key(name):
        raise InputError(f"A cohort's name needs a letter or a digit, unlike {name!r}.")
    if name is None or balance.joined:
        return None
    return next((known for known in balance.cohorts if name_key(known) == name_key(name)), name)


def file_stamps(tables: Iterable[object]) -> tuple[tuple[str, int], ...]:
    """The path of each table that has one, and when it was last written, in nanoseconds.

    A size or a hash would catch copies too, but would put a fact about the rows in the ledger.
    """
    stamps = {}
    for table in tables:
        if isinstance(table, str | os.PathLike):
            with suppress(OSError):  # A pattern or a URL is no file.
                path = Path(table).resolve()
                stamps[str(path)] = max(p.stat().st_mtime_ns for p in (path, *path.rglob("*")))
    return tuple(stamps.items())


def require_own_people(
    balance: BudgetBalance, files: Iterable[tuple[str, int]], model: Entry | None
) -> None:
    """Refuse a run that is given the file or the model of another cohort."""
    if balance.cohort is None:
        return
    for entry in (entry for entry in balance.history if entry.is_counted):
        if entry.cohort is None or name_key(entry.cohort) == name_key(balance.cohort):
            continue
        if model and model.note and model.note == entry.note:
            sign, remedy = "The model was fitted on", "fit a model on this cohort's rows"
        elif same := set(files) & set(entry.files):
            sign = f"{min(same)[0]} has not changed since it was used as"
            remedy = "give the file that holds this cohort's people"
        else:
            continue
        raise BudgetExceededError(
            f"{sign} cohort {entry.cohort!r}, so it cannot be cohort {balance.cohort!r} too: "
            f"nobody may be in two. Nothing was spent. You can {remedy}, or set `cohort` back to "
            f"{entry.cohort!r}, or take `cohort` out of the spec."
        )
