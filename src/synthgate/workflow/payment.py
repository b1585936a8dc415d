"""One run's spend, and keeping what it bought. Once paid for, nothing here stops the run."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from synthgate.errors import InputError
from synthgate.ledger.balance import BudgetBalance
from synthgate.ledger.ledger import MODEL_EXTENSION, Ledger, Receipt
from synthgate.model.model import Model
from synthgate.storage import require_writable

log = logging.getLogger(__name__)

_OTHERS_WRITE = 0o022


def new_run_id() -> str:
    return secrets.token_hex(8)


def check_models_folder(ledger: Ledger) -> None:
    require_writable(ledger.models / f"RUN{MODEL_EXTENSION}")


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
