"""Fitting a model to real rows, on the ledger's record."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from synthgate.data.measurement_units import unit_table
from synthgate.data.types import Types
from synthgate.discovery.cells.noisy.budget import shortfall
from synthgate.discovery.schema import discover_schema
from synthgate.errors import InputError
from synthgate.io.reading import TableLike
from synthgate.ledger.balance import ROW
from synthgate.ledger.ledger import Ledger, Receipt
from synthgate.model.checks import check_plan, named_placeholders
from synthgate.model.fitting import fit_model
from synthgate.model.model import Model, Provenance
from synthgate.privacy.budget import BudgetPlan
from synthgate.privacy.curator import Curator
from synthgate.spec import SpecLike, load_spec
from synthgate.storage import PathLike, check_output, record_real_tables
from synthgate.workflow.checks.columns import check_columns
from synthgate.workflow.checks.feasibility import require_feasible
from synthgate.workflow.intake import Intake, take_in
from synthgate.workflow.payment import Payment, check_models_folder, new_run_id

log = logging.getLogger(__name__)


def fit(
    real: TableLike,
    output: PathLike | None = None,
    *,
    spec: SpecLike = None,
    epsilon: float | None = None,
    delta: float | None = None,
    no_dp: bool = False,
    unit: str | None = None,
    max_rows: int | None = None,
    drop: str | Sequence[str] | None = None,
    seed: int | None = None,
    force: bool = False,
    scheduler: Any = None,
    home: PathLike | None = None,
) -> Model:
    """Fit a model to every row of `real`, at ε = 3 and δ = 1e-9 unless told otherwise.

    The spend is recorded first. A private model is also kept in the data folder, so that what was
    paid for is not lost.
    """
    options: dict[str, Any] = {"epsilon": epsilon, "delta": delta, "no_dp": no_dp, "unit": unit}
    options |= {"drop": drop, "max_rows": max_rows, "seed": seed, "scheduler": scheduler}
    return fit_on_record(real, output, spec=spec, force=force, home=home, **options)[0]


def fit_on_record(
    real: TableLike,
    output: PathLike | None,
    *,
    spec: SpecLike,
    force: bool,
    home: PathLike | None = None,
    **options: Any,
) -> tuple[Model, Receipt]:
    """`fit`, with the ledger's receipt. `options` are those of `take_in`."""
    spec, ledger, run = load_spec(spec), Ledger(home), new_run_id()
    if output is not None:
        check_output(output, force=force, inputs=[real, *spec.files], home=home)
    intake = take_in(real, spec, **options)
    budget, unit = intake.budget(), intake.unit_column or ROW
    spend = intake.spec.name, intake.table.names, budget.epsilon, budget.delta
    require_feasible(intake, check_fit(intake, budget, kept=1.0), draws=False, rows=None)
    intake.forget_sample()
    if intake.private:
        check_models_folder(ledger)
    record_real_tables([real], home)
    receipt = ledger.spend(*spend, "fit", run, unit=unit, max_rows=intake.max_rows)
    payment = Payment(ledger, receipt, run)
    with payment.accounting_for_errors():
        curator = intake.released(intake.everyone).spending(budget.training)
        count = float(curator.count(budget.training.epsilon).values)
        model, _ = fitted(curator, intake, receipt, run, rows=count, kept=1.0)
        if intake.private:
            payment.keep(model)
        if output is not None:
            model.save(output, force=force)
    payment.conclude("fitted")
    return model, receipt


def check_fit(intake: Intake, budget: BudgetPlan, *, kept: float) -> Types:
    """Refuse, for free, a fit that cannot succeed on the `kept` share of the rows.

    It gives the exact types, for further refusals and nothing else.
    """
    spec = intake.spec
    types = intake.check_cells(intake.table.select(intake.types))
    check_plan(types, spec, private=intake.private, unit_column=intake.unit_column)
    unit_table(spec.columns)
    # Like an unreadable file, this stops the run with a message that only the steward sees.
    if intake.private:
        rows = kept * intake.rows
        if problem := fit_shortfall(intake, budget, types, rows):
            raise InputError(problem)
    check_columns(intake, types, budget.training, kept)
    return types


def fit_shortfall(intake: Intake, budget: BudgetPlan, types: Types, rows: float) -> str | None:
    """Which columns need declaring, if the rows are too few to discover their values privately."""
    account, spec = budget.training, intake.spec
    placeholders = named_placeholders(types, spec, intake.unit_column)
    learnt = {name: stored for name, stored in types.items() if name not in placeholders}
    return shortfall(learnt, rows, spec, account.rho, account.delta, intake.max_rows or 1)


def fitted(
    curator: Curator, intake: Intake, receipt: Receipt, run: str, *, rows: float, kept: float
) -> tuple[Model, Curator]:
    """Spend the rest of the curator's budget on a model. Also gives the parsed rows' curator."""
    log.info("Choosing the types of %d columns", len(intake.types))
    parsed = discover_schema(curator, intake.spec, rows=max(rows, 1.0), seed=intake.seed)
    log.info("Fitting the model%s", f" at ε = {receipt.epsilon:g}" if intake.private else "")
    model = fit_model(parsed, intake.spec, rows=max(rows, 1.0), seed=intake.seed, kept=kept)
    provenance = Provenance(
        receipt.dataset,
        receipt.epsilon,
        receipt.delta if math.isfinite(receipt.epsilon) else 0.0,
        intake.unit_column or ROW,
        curator.max_rows,
        tuple(curator.account.events),
        run,
    )
    return replace(model, provenance=provenance), parsed
