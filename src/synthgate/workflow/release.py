"""Flow M40-2: spend, split, fit, draw, measure, judge, and sign only what passes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, overload

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from synthgate.artifacts.kept_runs import DataFile
from synthgate.artifacts.manifest import Manifest, Trace
from synthgate.artifacts.report.page import render, render_summary
from synthgate.artifacts.report.wording import RESULTS
from synthgate.artifacts.signing import signing_key
from synthgate.data.types import Types
from synthgate.errors import InputError, NotVerifiedError
from synthgate.gate.contracts.decision import assert_synth_contract
from synthgate.gate.evidence import Evidence
from synthgate.gate.verdict import Outcome, Verdict
from synthgate.io.reading import TableLike
from synthgate.ledger.balance import ROW, BudgetBalance
from synthgate.ledger.ledger import Ledger
from synthgate.model.model import Model, load_model
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.storage import PathLike, check_folder, record_real_tables, scratch_folder
from synthgate.uncertainty.estimate import Estimates
from synthgate.workflow.advice import Advice, Miss
from synthgate.workflow.attempt import draw_from_given_model, run_attempt
from synthgate.workflow.catalogue import TableNames
from synthgate.workflow.dry_run import Forecast, forecast
from synthgate.workflow.load import in_kind
from synthgate.workflow.payment import Charge
from synthgate.workflow.plan import (
    ReleasePlan,
    check_options,
    check_rows,
    check_space,
    plan_release,
)
from synthgate.workflow.publishing import files_of, keep_run, manifest_of, write_folder
from synthgate.workflow.real_table import open_real
from synthgate.workflow.released_rows import Forms, forms_of, refuse_repeat, released_rows
from synthgate.workflow.spending import require_a_chance, spend_of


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
    standing: BudgetBalance
    """Where the ledger charged it. This names other data sets, so it is not in the manifest."""
    advice: Advice | None = None
    """What to do next, if it was not signed."""
    home: PathLike | None = None
    forms: Forms = field(default_factory=dict)

    @cached_property
    def synthetic(self) -> Any:
        """The signed rows, in the kind of table that was given. Related ones are a dictionary."""
        if not self:
            advice = f" {self.advice.text}" if self.advice else ""
            raise NotVerifiedError(
                f"The release was not signed ({self.result}), so it has no rows.{advice}"
            )
        return released_rows(self.folder, None, self.home, self.forms, self.manifest.trace.id)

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
        shown = (c for c in self.manifest.contracts if c.is_unmet or "interval" in c.evidence)
        rows = [[each.name, RESULTS[each.result], each.finding] for each in shown]
        step = "Its rows are in .synthetic." if self else self.advice.text if self.advice else ""
        heading = f"{self.folder}: {'signed' if self else f'not signed ({self.result})'}"
        summary = render_summary(heading, [[["contract", "result", "finding"], *rows], step])
        return summary + render(self.manifest, embedded=True)


@overload
def release(
    real: TableLike, output: PathLike, *, dry_run: Literal[False] = ..., **options: Any
) -> Release: ...
@overload
def release(
    real: TableLike, output: PathLike | None = ..., *, dry_run: Literal[True], **options: Any
) -> Forecast: ...
def release(  # type: ignore[misc]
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
    order: str | None = None,
    table: TableNames = None,
    public: TableNames = None,
    max_rows: int | None = None,
    drop: str | Sequence[str] | None = None,
    seed: int | None = None,
    dry_run: bool = False,
    scheduler: Any = None,
    home: PathLike | None = None,
) -> Release | Forecast:
    """Write a release folder to `output`, and return a `Release`. The options are the command's.

    With `dry_run` it returns a `Forecast`, and spends and writes nothing.
    """
    check_options(real, no_dp=no_dp, rows=rows, model=model, synthetic=synthetic, holdout=holdout)
    if output is not None:
        refuse_repeat(output)
        check_folder(output, inputs=[real, synthetic, holdout, model], home=home)
    elif not dry_run:
        raise InputError("A release needs a folder to be written to: give one with -o.")
    given = model if model is None or isinstance(model, Model) else load_model(model)
    spec = load_spec(spec)
    if given is not None and not (unit or spec.privacy.unit):
        unit = given.provenance.unit
        max_rows = max_rows or (None if no_dp else given.provenance.max_rows)
    if (given is not None or synthetic is not None) and (
        unit or spec.privacy.unit or (given and given.related)
    ):
        spec, order = _as_made(spec, order, given)
    opened = open_real(
        real,
        spec,
        epsilon=epsilon,
        delta=delta,
        no_dp=no_dp,
        unit=unit,
        order=order,
        table=table,
        public=public,
        max_rows=max_rows,
        drop=drop,
        seed=seed,
        scheduler=scheduler,
        fits=given is None,
        has_holdout=holdout is not None,
    )
    plan = plan_release(opened, rows=rows, model=given, synthetic=synthetic, holdout=holdout)
    charge = Charge(Ledger(home), plan.real, given, (real, holdout))
    if dry_run or output is None:
        return forecast(plan, charge)
    types = check_rows(plan)
    record_real_tables([real, holdout], home)
    return _carry_out(plan, charge, types, Path(output), home=home)


def _as_made(spec: Spec, order: str | None, model: Model | None) -> tuple[Spec, str | None]:
    """Rows from elsewhere have histories only if a model of ours kept them."""
    if model and model.related:
        raise InputError("--model is for one table: fit and gate related ones in one release.")
    keeps = model is not None and model.generator.keeps_histories
    made = model.generator.order if model and keeps else None  # type: ignore[attr-defined]
    if (order or spec.privacy.order) not in (None, made):
        raise InputError(
            "These rows were not made with that --order: fit them in the release, or judge them "
            "with `synthgate evaluate`."
        )
    is_by_row = model is not None and model.provenance.unit == ROW
    return spec if is_by_row else spec.overridden("generator", histories=keeps), made


def _carry_out(
    plan: ReleasePlan, charge: Charge, types: Types | None, folder: Path, home: PathLike | None
) -> Release:
    spec, started = plan.real.spec, datetime.now(UTC).isoformat(timespec="seconds")
    before = charge.require_room()
    if plan.fits:
        charge.require_models_folder()
    key = signing_key(home)
    with scratch_folder() as scratch:
        check_space(plan, scratch, folder)
        drawn = draw_from_given_model(plan, scratch)
        require_a_chance(plan, charge, before, drawn)
        payment = charge.pay("release")
        charged = payment.receipt
        with payment.accounting_for_errors():
            attempt = run_attempt(plan, payment, types, scratch, drawn)
            if attempt.candidate is None:
                payment.stop_early(plan.real.budget.counting)
            after, paid = payment.standing(), payment.receipt
            uses_model = attempt.candidate is not None
            attempt = attempt.with_spend(spend_of(charge, after, paid.cost, uses_model=uses_model))
            decision = assert_synth_contract(attempt.evidence, spec)
            given = spec.model_dump(mode="json", exclude_defaults=True)
            trace = Trace(id=payment.run, started=started, attempt=charged.attempts, spec=given)
            manifest = manifest_of(plan, attempt, decision, after, key, trace)
            spare = charge.ledger.path.with_name("releases") / payment.run
            files = in_kind(charge.tables[0], files_of(attempt, spec, scratch), manifest, scratch)
            problem = _write_somewhere(folder, spare, manifest, files, key)
            keep_run(manifest, attempt.evidence, [*map(DataFile.of, files)], files, key, home)
    if attempt.candidate is not None:
        payment.conclude(decision.result, spare if problem else folder)
    if problem:
        raise InputError(f"{problem} The release ({decision.result}) is in {spare} instead.")
    passed = before.last_pass and before.last_pass.folder
    last_pass = Path(passed) if passed else None
    standing = replace(after, opens_beside=charged.opens_beside, notes=charged.notes)
    miss = Miss(plan, charge, after, attempt.evidence, decision.contracts, attempt.table)
    advice = None if decision else miss.advice()
    model_path, forms = payment.model_path, forms_of(attempt.candidate, plan.real.source.origin)
    return Release(
        folder, manifest, attempt.evidence, model_path, last_pass, standing, advice, home, forms
    )


def _write_somewhere(
    folder: Path,
    spare: Path,
    manifest: Manifest,
    files: Sequence[Path],
    key: Ed25519PrivateKey,
) -> InputError | None:
    """Gives the reason if the release had to go to `spare`."""
    try:
        write_folder(folder, manifest, files, key)
    except InputError as problem:
        try:
            write_folder(spare, manifest, files, key)
        except InputError:
            raise problem from None
        return problem
    return None
