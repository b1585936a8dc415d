"""One run's spend, and keeping what it bought. Once paid for, nothing here stops the run."""

import logging
import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from synthgate.errors import InputError
from synthgate.ledger.balance import BudgetBalance, Entry, Limits, is_unnamed
from synthgate.ledger.file import MODEL_EXTENSION
from synthgate.ledger.ledger import Ledger, Receipt
from synthgate.model.model import Model
from synthgate.spec import Spec
from synthgate.storage import require_writable
from synthgate.workflow.real_table import RealTable

log = logging.getLogger(__name__)

_OTHERS_WRITE = 0o022


def budget_limits(spec: Spec) -> Limits:
    epsilon, delta = spec.tolerances.eps_total, spec.tolerances.delta_total
    return math.inf if epsilon is None else epsilon, math.inf if delta is None else delta


@dataclass(frozen=True)
class Charge:
    """What the ledger will be asked to record. A model from an earlier run counts too."""

    ledger: Ledger
    real: RealTable
    model: Model | None = None
    tables: tuple[object, ...] = ()
    """The real tables as they were given, by which the ledger may know another cohort's file."""

    @property
    def unit(self) -> str:
        return self.real.unit

    def balance(self) -> BudgetBalance:
        return self.ledger.standing(*self._table, **self._options)

    def require_room(self) -> BudgetBalance:
        return self.ledger.require_room(
            *self._table, *self._cost, limits=self._limits, **self._run_options
        )

    def largest_epsilon(self, balance: BudgetBalance) -> float:
        """The most that one more release with this δ may have, under the cap and the spec."""
        return balance.largest_epsilon(self.real.spec.privacy.delta, self._limits)

    def require_models_folder(self) -> None:
        require_writable(self.ledger.models / f"RUN{MODEL_EXTENSION}")

    def pay(self, kind: Literal["release", "fit"]) -> "Payment":
        run, max_rows = secrets.token_hex(8), self.real.max_rows
        receipt = self.ledger.spend(
            *self._table, *self._cost, kind, run, max_rows=max_rows, **self._run_options
        )
        return Payment(self.ledger, receipt, run)

    @property
    def _table(self) -> tuple[str | None, list[str]]:
        return self.real.spec.name, self.real.names

    @property
    def _cost(self) -> tuple[float, float]:
        return self.real.budget.epsilon, self.real.budget.delta

    @property
    def _limits(self) -> Limits:
        return budget_limits(self.real.spec)

    @property
    def _run_options(self) -> dict[str, Any]:
        return self._options | {"is_zcdp": True, "tables": self.tables}

    @property
    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"unit": self.unit, "cohort": self.real.spec.cohort}
        if self.model is None:
            return options
        paid = self.model.provenance
        entry = Entry(
            0,
            "",
            "external",
            (paid.dataset,) if paid.dataset and not is_unnamed(paid.dataset) else (),
            epsilon=paid.epsilon,
            delta=paid.delta,
            note=paid.run or "",
            unit=paid.unit,
            max_rows=paid.max_rows,
        )
        return options | {"model": entry}


@dataclass
class Payment:
    ledger: Ledger
    receipt: Receipt
    run: str
    model_path: Path | None = None

    def keep(self, model: Model) -> None:
        """Save the model in the data folder, for its owner alone."""
        folder = self.ledger.models
        path = folder / f"{self.run}{MODEL_EXTENSION}"
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            # Some shares have no modes. Stewards who share a ledger share its models folder too.
            with suppress(OSError):
                if not self.ledger.path.stat().st_mode & _OTHERS_WRITE:
                    folder.chmod(0o700)
            model.save(path)
        except (InputError, OSError) as error:
            log.warning("The model could not be kept in the data folder. %s", error)
            return
        with suppress(OSError):
            path.chmod(0o600)
        self.model_path = path

    def standing(self) -> BudgetBalance:
        """With whatever other runs have spent since, if the ledger can still be read."""
        with _ledger_may_fail():
            return self.ledger.updated(self.receipt)
        return self.receipt

    def stop_early(self, epsilon_used: float) -> None:
        with _ledger_may_fail():
            self.receipt = self.ledger.stop_early(self.receipt, epsilon_used)

    def conclude(self, outcome: str, folder: Path | None = None) -> None:
        with _ledger_may_fail():
            self.ledger.conclude(self.receipt, outcome, folder, self.model_path)

    @contextmanager
    def accounting_for_errors(self) -> Iterator[None]:
        """An error in the block goes on the record, and says where the model is."""
        try:
            yield
        except InputError as error:
            self.conclude("error")
            if self.model_path is None:
                raise
            raise InputError(
                f"{error} The model is kept as {self.model_path}, and sampling it is free."
            ) from error


@contextmanager
def _ledger_may_fail() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        log.warning("The run goes on, though its entry in the ledger stays unfinished. %s", error)
