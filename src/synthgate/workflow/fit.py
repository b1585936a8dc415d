"""Fitting a model to real rows, on the ledger's record."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from synthgate.column_names import given_name
from synthgate.data.types import Types
from synthgate.discovery.schema import discover_schema, in_types_of
from synthgate.io.reading import TableLike
from synthgate.ledger.ledger import Ledger, Receipt
from synthgate.model.calibrating import calibrated_by_person
from synthgate.model.fitting import fit_model
from synthgate.model.model import Model, Provenance
from synthgate.model.related_fitting import RelatedFit
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.spec import SpecLike, load_spec
from synthgate.storage import PathLike, check_output, record_real_tables
from synthgate.workflow.catalogue import TableNames
from synthgate.workflow.checks.proposed import ProposedRun
from synthgate.workflow.payment import Charge, Payment
from synthgate.workflow.real_table import RealTable, open_real
from synthgate.workflow.related.checks import check_all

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
    order: str | None = None,
    table: TableNames = None,
    public: TableNames = None,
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
    options |= {"order": order, "table": table, "public": public}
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
    """`fit`, with the ledger's receipt. `options` are those of `open_real`."""
    spec, ledger = load_spec(spec), Ledger(home)
    if output is not None:
        check_output(output, force=force, inputs=[real, *spec.files], home=home)
    table = open_real(real, spec, **options)
    charge, account = Charge(ledger, table, tables=(real,)), table.budget.training
    run = ProposedRun(table.source, table.counted(table.curator), table.spec, account, draws=False)
    types = check_all(table, run)
    del run
    if table.budget.has_noise:
        charge.require_models_folder()
    record_real_tables([real], home)
    payment = charge.pay("fit")
    with payment.accounting_for_errors():
        curator = table.released(table.curator).spending(account)
        count = float(table.counted(curator).count(account.epsilon).values)
        model, _ = discover_and_fit(curator, table, payment, types, rows=count)
        if table.budget.has_noise:
            payment.keep(model)
        if output is not None:
            model.save(output, force=force)
    payment.conclude("fitted")
    return model, payment.receipt


def discover_and_fit(
    curator: Curator,
    real: RealTable,
    payment: Payment | None,
    types: Types | None,
    *,
    rows: float,
    share: float = 1.0,
) -> tuple[Model, Curator]:
    """Spend the rest of the curator's budget on a model. Also gives the curator of the values.

    `types` are those that the checks found, and `share` is the curator's share of the real rows.
    """
    spec, seed, rows, paid = real.spec, real.seed, max(rows, 1.0), real.budget
    at = f" at ε = {paid.epsilon:g}" if curator.is_private else ""
    if related := real.related:
        log.info("Fitting %d tables%s", len(related.layout.private), at)
        kept_back = sum(SHARES.kept_back(spec)) * curator.rho_left if curator.is_private else 0.0
        own = curator.reserving(kept_back)
        fitting = RelatedFit(own, related.layout, related.plans(spec), related.public, rows, seed)
        model, values = fitting.run(), fitting.values.spending(curator.account)
        model = calibrated_by_person(model, values, spec, np.random.default_rng([seed, 8]))
    else:
        log.info("Choosing the types of %d columns", len(real.types))
        values = some = discover_schema(
            real.counted(curator), spec, rows=rows, seed=seed, types=types
        )
        everyone = None
        if spec.keeps_histories:
            everyone = values = in_types_of(some.table, curator, None, finite=True)
        log.info("Fitting the model%s", at)
        model = fit_model(some, spec, rows=rows, seed=seed, kept=share, everyone=everyone)
    _note_losses(model)
    provenance = Provenance(
        payment.receipt.dataset if payment else None,
        paid.epsilon,
        paid.delta if curator.is_private else 0.0,
        given_name(real.unit),
        real.max_rows if spec.has_links else curator.max_rows,
        tuple(curator.account.events),
        payment.run if payment else None,
    )
    return replace(model, provenance=provenance), values


def _note_losses(model: Model) -> None:
    if hidden := [f"{name!r} (up to {share:.1%} of rows)" for name, share in model.hidden.items()]:
        log.warning(
            "The noise may hide rare values of %s. Declaring a column's levels keeps them.",
            ", ".join(hidden),
        )
    if fresh := [f"{name!r} ({why})" for name, why in model.made_up.items()]:
        log.warning("Not modelled, and filled with fresh values: %s.", given_name("; ".join(fresh)))
