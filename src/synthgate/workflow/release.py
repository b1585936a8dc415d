"""Flow M40-2: spend, split, fit, draw, measure, judge, and sign only what passes."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from synthgate.errors import InputError
from synthgate.gate.contracts.decision import assert_synth_contract
from synthgate.gate.evidence import Circumstances, Evidence, Spend
from synthgate.gate.folder import require_unused
from synthgate.gate.manifest import Manifest, Trace
from synthgate.gate.signing import signing_key
from synthgate.gate.verdict import Outcome, Verdict
from synthgate.generators.model import Model, load_model
from synthgate.generators.plan import check_plan
from synthgate.privacy.curator import Curator
from synthgate.privacy.ledger import ACCOUNTANT, Ledger, Receipt
from synthgate.privacy.split import HOLDOUT_SHARE, split
from synthgate.privacy.standing import Standing
from synthgate.report.page import render
from synthgate.spec import SpecLike, load_spec
from synthgate.storage import PathLike
from synthgate.tables.reading import TableLike
from synthgate.uncertainty.estimate import Estimate, Estimates
from synthgate.workflow.candidate import drawn_candidate, given_candidate, repeat_deviation
from synthgate.workflow.fit import check_fit, fitted, kept_model, new_run_id
from synthgate.workflow.forecast import forecast, too_few_rows
from synthgate.workflow.intake import take_in
from synthgate.workflow.judging import Measurements, measure_openly, measure_privately
from synthgate.workflow.order import Order, check_options, placed_order, require_own_budget
from synthgate.workflow.publishing import Trial, manifest_of, write_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Release:
    """True only if it passed and was signed."""

    folder: Path
    manifest: Manifest
    evidence: Evidence
    model_path: Path | None
    """The fitted model, kept in the data folder. Sampling it again is free."""
    last_pass: Path | None
    """The data set's latest passing release before this one, to fall back on."""

    @property
    def verdict(self) -> Verdict:
        return self.manifest.verdict

    @property
    def result(self) -> Outcome:
        return self.verdict.result

    @property
    def metrics(self) -> Estimates:
        return self.evidence.metrics

    def __bool__(self) -> bool:
        return self.verdict.passed

    def __repr__(self) -> str:
        return f"<Release {self.folder}: {self.result}>"

    def _repr_html_(self) -> str:
        return render(self.manifest, embedded=True)


def release(
    real: TableLike,
    output: PathLike | None = None,
    *,
    spec: SpecLike = None,
    epsilon: float | None = None,
    delta: float | None = None,
    no_dp: bool = False,
    rows: int | None = None,
    model: Model | PathLike | None = None,
    synthetic: TableLike | None = None,
    holdout: TableLike | None = None,
    unit: str | None = None,
    max_rows: int | None = None,
    drop: str | Sequence[str] | None = None,
    seed: int | None = None,
    dry_run: bool = False,
    scheduler: Any = None,
    home: PathLike | None = None,
) -> Any:
    """Write a release folder to `output`, and return a `Release`. The options are the command's.

    With `dry_run` it returns a `Forecast`, and spends and writes nothing.
    """
    check_options(real, no_dp=no_dp, rows=rows, model=model, synthetic=synthetic, holdout=holdout)
    if output is not None:
        require_unused(Path(output))
    elif not dry_run:
        raise InputError("A release needs a folder to be written to: give one with -o.")
    given = model if model is None or isinstance(model, Model) else load_model(model)
    spec = load_spec(spec)
    if given and given.provenance.unit != "row" and not (unit or spec.privacy.unit):
        unit, max_rows = (
            given.provenance.unit,
            max_rows or (None if no_dp else given.provenance.max_rows),
        )
    intake = take_in(
        real,
        spec,
        epsilon=epsilon,
        delta=delta,
        no_dp=no_dp,
        unit=unit or ("row" if given and not spec.privacy.unit else None),
        max_rows=max_rows,
        drop=drop,
        seed=seed,
        scheduler=scheduler,
    )
    order = placed_order(intake, rows=rows, model=given, synthetic=synthetic, holdout=holdout)
    ledger = Ledger(home)
    if dry_run or output is None:
        return forecast(order, ledger)
    if order.fits:
        check_fit(order.intake, order.allocation, kept=order.training_share)
    elif not intake.private:
        types = order.intake.check_cells(intake.table.select(order.intake.types))
        check_plan(types, spec, private=False, unit_column=intake.unit_column)
    return _carry_out(order, Path(output), ledger, home)


def _carry_out(order: Order, folder: Path, ledger: Ledger, home: PathLike | None) -> Release:
    intake, run = order.intake, new_run_id()
    started = datetime.now(UTC).isoformat(timespec="seconds")
    before = ledger.standing(order.dataset_name, intake.table.names)
    require_own_budget(order, before)
    key = signing_key(home)
    receipt = _spend(order, ledger, before, run)
    attempt = receipt.attempt
    with TemporaryDirectory(prefix="synthgate-") as scratch:
        trial = _try(order, receipt, run, Path(scratch), home)
        if trial.candidate is None:
            accounts = (order.allocation.training, order.allocation.holdout)
            receipt = ledger.stop_early(receipt, sum(account.epsilon for account in accounts))
        after = ledger.standing(order.dataset_name, intake.table.names)
        evidence = _evidence(order, trial, receipt, after)
        decision = assert_synth_contract(evidence, intake.spec)
        given = intake.spec.model_dump(mode="json", exclude_defaults=True)
        trace = Trace(id=run, started=started, attempt=attempt, spec=given)
        manifest = manifest_of(order, trial, evidence, decision, after, key, trace)
        write_folder(folder, manifest, trial.candidate, key)
    if trial.candidate is not None:
        ledger.conclude(receipt, decision.result, folder, trial.model_path)
    last_pass = before.last_pass and before.last_pass.folder
    return Release(
        folder, manifest, evidence, trial.model_path, Path(last_pass) if last_pass else None
    )


def _spend(order: Order, ledger: Ledger, standing: Standing, run: str) -> Receipt:
    identity, allocation = (order.dataset_name, order.intake.table.names), order.allocation
    epsilon, delta = order.unrecorded_model(standing)
    if epsilon and order.model:
        if order.intake.private:
            ledger.require_room(*identity, epsilon + allocation.epsilon, delta + allocation.delta)
        ledger.spend(*identity, epsilon, delta, "external", order.model.provenance.run or "")
    return ledger.spend(*identity, allocation.epsilon, allocation.delta, "release", run)


def _try(order: Order, receipt: Receipt, run: str, scratch: Path, home: PathLike | None) -> Trial:
    intake, spec, seed = order.intake, order.intake.spec, order.intake.seed
    training, holdout = _curators(order)
    counted = holdout if holdout and intake.private and not order.fits else training
    count = max(float(counted.count(counted.account.epsilon).values), 1.0)
    real_rows = count / order.training_share
    if order.splits and holdout and not intake.private:
        real_rows = count + float(holdout.count(0).values)
    if intake.private and (order.splits or not order.fits):
        held_out = real_rows * HOLDOUT_SHARE if order.splits else count
        if shortfall := too_few_rows(order, held_out):
            log.warning("Stopping before the budget goes on a model. %s", shortfall)
            metrics = {scope.name: Estimate.invalid("too few rows") for scope in order.scopes}
            return Trial(Measurements(metrics), Circumstances("private", shortfall=shortfall))

    model, model_path, parsed, deviation = order.model, None, None, None
    if order.fits:
        model, parsed = fitted(
            training, intake, receipt, run, rows=count, kept=order.training_share
        )
        model_path = kept_model(model, home)
    if model is None:
        assert order.synthetic is not None
        candidate = given_candidate(order.synthetic, training, spec, seed=seed, scratch=scratch)
        circumstances = Circumstances("foreign", rows=real_rows)
    else:
        rows = order.rows or (round(real_rows) if order.fits else model.rows)
        candidate = drawn_candidate(
            model,
            rows,
            spec,
            seed=seed,
            training=parsed,
            origin=intake.table.origin,
            scratch=scratch,
        )
        deviation = repeat_deviation(model, rows, scratch, seed)
        kind: Literal["private", "open"] = (
            "open" if math.isinf(model.provenance.epsilon) else "private"
        )
        circumstances = Circumstances(kind, model.pooled, real_rows)
    if intake.private:
        assert holdout is not None
        measurements = measure_privately(order, candidate, holdout)
    else:
        measurements = measure_openly(order, candidate, training, holdout)
    return Trial(measurements, circumstances, candidate, model_path, deviation)


def _curators(order: Order) -> tuple[Curator, Curator | None]:
    intake, coins = order.intake, order.intake.coins()
    training = intake.by_unit(intake.table, coins)
    holdout = None if order.holdout is None else intake.by_unit(order.holdout, intake.coins())
    if order.splits:
        training, holdout = split(training.cached(), coins)
    limit, allocation = intake.max_rows or 1, order.allocation
    held = None if holdout is None else Curator(holdout, allocation.holdout, limit)
    return Curator(training, allocation.training, limit), held


def _evidence(order: Order, trial: Trial, receipt: Receipt, standing: Standing) -> Evidence:
    epsilon, delta = receipt.epsilon, receipt.delta if order.intake.private else 0.0
    if order.model is not None and trial.candidate is not None and order.intake.private:
        epsilon, delta = (
            epsilon + order.model.provenance.epsilon,
            delta + order.model.provenance.delta,
        )
    total = standing.eps_total if order.intake.private else math.inf
    spend = Spend(
        epsilon,
        delta,
        total,
        standing.delta_total,
        standing.eps_cap,
        standing.delta_cap,
        ACCOUNTANT,
    )
    found, candidate = trial.measurements, trial.candidate
    return Evidence(
        found.metrics,
        found.skipped,
        is_release=True,
        held_out=order.splits or order.holdout is not None,
        spend=spend,
        disclosure=found.disclosure,
        time_base=order.time_base,
        weights=candidate.weights if candidate else None,
        repeat_deviation=trial.repeat_deviation,
        violations=candidate.violations if candidate else {},
        circumstances=trial.circumstances,
    )
